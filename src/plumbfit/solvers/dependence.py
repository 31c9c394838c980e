"""Choose among the solutions of a problem whose columns depend on each other."""

from __future__ import annotations

import math

import numpy as np

from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import Array, Doubled, Indices, Mask
from plumbfit.solvers.factor import RANK_TOLERANCE, Factor
from plumbfit.solvers.solution import Dependence, Solution

N_PROBES = 2
_PROBE_TOLERANCE = 1e-8  # relative to the usual size of the terms in a probe
_LARGEST_TIE = 1e4


def resolve(solution: Solution, factor: Factor, lengths: Array, raw: Array, collinear: str) -> None:
    """Complete a solution that has 0 for each dependent column.

    `lengths` and `raw` are those of the columns after and before their shift.
    """
    assert factor.null is not None
    null, own, shift = factor.null, _dependent(factor), solution.residual.shift[:-1]
    involved = relations(factor, shift, solution.unit_stderr, lengths, raw)
    undetermined = np.asarray(involved.any(axis=0))
    if collinear == "drop":
        solution.coef[own] = np.nan
        undetermined = np.zeros_like(undetermined)
        undetermined[own] = True
    else:
        shifted = least_norm(-solution.residual.coef[:-1], factor)
        solution.residual.coef[:-1] = -shifted
        solution.coef = shifted.hi.copy()
        solution.coef[0] = (shifted[0] + solution.residual.shift[-1] - shifted @ shift).hi
        if np.abs(shifted.hi) @ lengths > 100 * solution.explained_norm > 0:
            solution.exact_predictions = solution.residual.exact = True
    solution.unit_stderr[undetermined] = np.nan
    found = probes(null.hi, shift, lengths, raw, solution.extent.total_weight)
    solution.dependence = Dependence(_linked(involved), undetermined, found, null.hi)


def _dependent(factor: Factor) -> Indices:
    """Null vector i has 1 at the i-th of these positions, where all the others have 0."""
    assert factor.null is not None and factor.kept is not None
    return np.flatnonzero(~factor.kept)[-len(factor.null.hi) :]


def relations(factor: Factor, shift: Array, unit_stderr: Array, lengths: Array, raw: Array) -> Mask:
    """For each null vector, the positions that take part. Clears the noise from the others."""
    assert factor.null is not None and factor.kept is not None
    null, own = factor.null, _dependent(factor)
    noise = RANK_TOLERANCE * np.abs(null.hi) @ raw

    # A coefficient takes part in a relation if rounding noise cannot explain its multiplier.
    multipliers = np.abs(null.hi)
    multipliers[:, 0] = np.abs((null[:, 0] - null @ shift).hi)
    involved = (multipliers > noise[:, None] * unit_stderr) & factor.kept
    involved[np.arange(len(own)), own] = True
    # The rest are set to zero, or a column in tiny units would turn noise into a large share.
    negligible = ~involved & (np.abs(null.hi) * lengths <= noise[:, None])
    negligible[:, 0] = False
    null[negligible] = Doubled.zeros(1)
    return involved


def least_norm(coef: Doubled, factor: Factor) -> Doubled:
    """To `coef`, or to each of its rows, add the null vector that makes the slopes shortest."""
    from plumbfit.kernels.compiled.algebra import inverse_cholesky

    assert factor.null is not None
    null, own = factor.null.copy(), _dependent(factor)
    # Exchanging columns keeps the multipliers small, and so the equations below well conditioned.
    while True:
        sizes = np.abs(null.hi[:, 1:])
        row, column = np.unravel_index(np.argmax(sizes), sizes.shape)
        if sizes[row, column] <= _LARGEST_TIE:
            break
        own[row] = column + 1
        pivot = null[row] / null[row, own[row]]
        rows = np.flatnonzero(null.hi[:, own[row]])
        null[rows] = null[rows] - null[rows, own[row]][:, None] * pivot
        null[row] = pivot
    coef = coef - coef[..., own] @ null
    others = np.setdiff1d(np.flatnonzero(null.hi.any(axis=0)), np.append(own, 0))
    ties = null[:, others]

    def solve(gram: Doubled, right: Doubled) -> Doubled:
        size = len(gram.hi)
        root, _ = inverse_cholesky(gram + np.eye(size), np.zeros(size))
        return right @ root.T @ root

    if len(own) <= len(others):
        amounts = solve(ties @ ties.T, coef[..., others] @ ties.T)
    else:
        amounts = solve(ties.T @ ties, coef[..., others]) @ ties.T
    return coef - amounts @ null


def _linked(involved: Mask) -> list[Indices]:
    """Relations that share a term are told as one. The intercept alone links nothing."""
    group = np.arange(involved.shape[1])
    for relation in involved[:, 1:]:
        met = group[1:][relation]
        group[np.isin(group, met)] = met.min()
    of_relation = group[1 + involved[:, 1:].argmax(axis=1)]
    return [np.flatnonzero(involved[of_relation == g].any(axis=0)) for g in np.unique(of_relation)]


def probes(
    null: Array, shift: Array, lengths: Array, raw: Array, total_weight: float
) -> list[Combination]:
    """A few fixed random mixtures of the null vectors, each in units of its own tolerance."""
    usual = (_PROBE_TOLERANCE * lengths + RANK_TOLERANCE * 16 * raw) / math.sqrt(total_weight)
    tolerances = np.abs(null) @ usual
    # A column of zeros has no usual size: any value in it is new.
    tolerances = np.where(tolerances > 0, tolerances, 1e-100)
    mixtures = np.random.default_rng(0).uniform(0.5, 1, (N_PROBES, len(null)))
    mixtures[1:, 1::2] *= -1
    vectors = mixtures / math.sqrt(len(null)) / tolerances @ null
    return [Combination(shift, Doubled.of(vector)) for vector in vectors[: len(null)]]
