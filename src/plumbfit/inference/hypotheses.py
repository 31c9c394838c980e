"""Wald tests of linear restrictions, and sums of squares for the analysis of variance."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg

from plumbfit.design.base import Design
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.errors import ArgumentTypeError, OptionError, quoted
from plumbfit.inference import restrictions
from plumbfit.inference.covariance import Covariance
from plumbfit.inference.distributions import Test
from plumbfit.kernels.doubled import EPS, Array, Doubled, nearest
from plumbfit.solvers.solution import Solution


def _orthonormal(directions: Any, values: Any) -> tuple[Array, Array]:
    """Recombine contrasts, each with the ones before it, until their directions are orthonormal.

    In double-double, a second round repairs what float64 lost to the condition in the first.
    """
    for _ in range(2 if isinstance(directions, Doubled) else 1):
        triangle = np.linalg.qr(nearest(directions), mode="r")
        mixing = linalg.solve_triangular(triangle, np.eye(len(triangle)), check_finite=False)
        directions, values = directions @ mixing, values @ mixing
    return nearest(directions), nearest(values)


def _contrasted(solution: Solution, contrasts: Any, constants: Any = 0.0) -> tuple[Array, Array]:
    """Orthonormal directions for contrasts of the shifted coefficients, and their estimates."""
    root, coef = solution.whitening, -solution.residual.coef[:-1]
    if isinstance(root, Doubled):
        return _orthonormal(root @ contrasts.T, contrasts @ coef + constants)
    contrasts = nearest(contrasts)
    return _orthonormal(root @ contrasts.T, contrasts @ coef.hi + nearest(constants))


def is_rounding(solution: Solution, effects: Any) -> Any:
    """Whether these roots of sums of squares are only the rounding of an exact fit.

    Over a standard error of 0, they would look certain.
    """
    extent, line = solution.extent, solution.residual
    sizes = extent.lengths + np.abs(line.shift) * math.sqrt(extent.total_weight)
    return (effects <= 4 * EPS * np.abs(line.coef.hi).dot(sizes)) & (solution.residual_norm == 0)


def _wald(
    name: str, solution: Solution, covariance: Covariance, contrasts: Any, constants: Any = 0.0
) -> Test:
    directions, estimates = _contrasted(solution, contrasts, constants)
    df = len(estimates)
    if is_rounding(solution, np.abs(estimates).max()):
        return Test.f(name, math.nan, df, covariance.df)
    scaled = estimates / np.float64(covariance.unit)
    value = scaled.dot(scaled)
    if covariance.middle is not None:
        variances, axes = np.linalg.eigh(directions.T @ covariance.middle @ directions)
        # With fewer clusters than restrictions, some combination has no variance to be judged by.
        is_usable = (
            variances[0] > 1e-12 * variances[-1]
            and not np.isnan(covariance.errors(directions)).any()
        )
        value = ((scaled @ axes) ** 2 / variances).sum() if is_usable else math.nan
    return Test.f(name, value / df, df, covariance.df)


def _require_root(solution: Solution) -> None:
    dependence = solution.dependence
    if solution.root is None or (dependence is not None and dependence.null is None):
        raise OptionError(
            'With dependent columns, this needs a fit by solver="auto" that has more rows than '
            "columns. Remove the redundant terms; see fit.findings."
        )


def estimable(solution: Solution, positions: Sequence[int]) -> Array:
    """A basis of the contrasts among these coefficients that the data determine."""
    basis, dependence = np.eye(len(positions)), solution.dependence
    if dependence is not None and dependence.null is not None and len(positions):
        lengths = solution.extent.lengths[:-1]
        sizes = np.where(lengths > 0, lengths, 1.0)
        null = dependence.null * sizes
        null /= np.abs(null).max(axis=1, keepdims=True)
        _, values, axes = np.linalg.svd(
            null[:, positions], full_matrices=len(null) < len(positions)
        )
        basis = axes[int((values > 1e-9).sum()) :] * sizes[positions]
    contrasts = np.zeros((len(basis), len(solution.coef)))
    contrasts[:, positions] = basis
    return contrasts


def all_zero(
    name: str, solution: Solution, covariance: Covariance, positions: Sequence[int]
) -> Test:
    _require_root(solution)
    contrasts = estimable(solution, list(positions))
    if not len(contrasts):
        return Test(name, math.nan, math.nan, 0, covariance.df)
    return _wald(name, solution, covariance, contrasts)


def all_slopes(solution: Solution, covariance: Covariance) -> float:
    """The F statistic for all terms together, for a sandwich covariance."""
    if solution.dependence is not None and solution.dependence.null is None:
        return math.nan
    return all_zero("", solution, covariance, range(1, len(solution.coef))).statistic


def test(design: Design, solution: Solution, covariance: Covariance, hypothesis: Any) -> Test:
    texts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if (
        not isinstance(texts, list | tuple)
        or not texts
        or not all(isinstance(t, str) for t in texts)
    ):
        raise ArgumentTypeError(
            'A hypothesis is text, such as "a = b" or a term\'s name, or a list of such texts.'
        )
    name, terms = ", ".join(texts), design.terms
    wanted = [restrictions.spelled(re.sub(r"==?\s*0\s*$", "", text), terms) for text in texts]
    if all(wanted):
        positions = sorted({j for term in filter(None, wanted) for j in terms[term]})
        found = all_zero(name, solution, covariance, positions)
        if not found.df:
            raise _undetermined(name)
        return found

    first = int(not design.intercept)
    numbers = {term: [j - first for j in span] for term, span in terms.items()}
    rows = np.vstack([restrictions.read(text, design.names[first:], numbers) for text in texts])
    if not len(rows):
        raise _undetermined(name)
    matrix = _independent(np.pad(rows, [(0, 0), (first, 0)]), name)
    if solution.root is None:
        raise _undetermined(name)
    # The user's intercept is the shifted one, plus the response's shift, less the terms' shifts.
    shift: Any = solution.residual.shift
    intercepts: Any = Doubled.of(matrix[:, :1])
    contrasts = -(intercepts * shift[:-1]) + matrix[:, :-1]
    if solution.dependence is not None:
        if np.isnan(solution.coef).any():
            is_open = matrix[:, :-1][:, solution.dependence.undetermined].any()
        else:
            probes = np.array([probe.coef.hi for probe in solution.dependence.probes]).T
            is_open = (
                np.abs(contrasts.hi @ probes) > 1e-8 * np.abs(contrasts.hi) @ np.abs(probes)
            ).any()
        if is_open:
            raise _undetermined(name)
    constants = intercepts[:, 0] * shift[-1] + matrix[:, -1]
    return _wald(name, solution, covariance, contrasts, constants)


def _undetermined(name: str) -> OptionError:
    return OptionError(
        f"The data cannot test {quoted(name)}, because its terms depend on others. "
        "Remove the redundant terms; see fit.findings."
    )


def _independent(matrix: Array, name: str) -> Array:
    """Without the restrictions that follow from the others."""
    sizes = np.abs(matrix).max(axis=0)
    scaled = matrix / np.where(sizes > 0, sizes, 1.0)
    scaled /= np.abs(scaled[:, :-1]).max(axis=1, keepdims=True)
    rank = np.linalg.matrix_rank(scaled[:, :-1])
    if np.linalg.matrix_rank(scaled) > rank:
        raise OptionError(f"The restrictions in {quoted(name)} contradict each other.")
    return matrix[np.sort(linalg.qr(scaled[:, :-1].T, mode="r", pivoting=True)[1][:rank])]


def sequential_sums(design: Design, solution: Solution) -> list[tuple[int, float]]:
    """For each term, the degrees of freedom and root sum of squares it adds to the earlier ones."""
    _require_root(solution)
    root, coef = solution.whitening, -solution.residual.coef[:-1]
    is_kept: Any = nearest(root).any(axis=0)
    if solution.dependence is not None and solution.dependence.null is not None:
        dependent = np.flatnonzero(~is_kept)[-len(solution.dependence.null) :]
        null = solution.dependence.null
        coef = coef - coef[dependent] / null[np.arange(len(null)), dependent] @ null
    backwards = np.flatnonzero(is_kept)[::-1]
    effects = np.zeros(len(is_kept))
    values = coef[backwards] if isinstance(root, Doubled) else coef.hi[backwards]
    effects[backwards] = _orthonormal(root[:, backwards], values)[1]
    return [
        (int(is_kept[span].sum()), math.hypot(*effects[span])) for span in design.terms.values()
    ]


def marginal_sums(design: Design, solution: Solution) -> list[tuple[int, float]]:
    """Type II: what each term adds to all those that do not contain it."""
    _require_root(solution)
    spans = list(design.terms.values())
    terms: list[Any] = (
        list(map(set, design.formula.terms)) if isinstance(design, FormulaDesign) else []
    )

    def dropping(positions: list[int]) -> tuple[int, float]:
        contrasts = estimable(solution, positions)
        if not len(contrasts):
            return 0, 0.0
        return len(contrasts), math.hypot(*_contrasted(solution, contrasts)[1])

    found = []
    for number, span in enumerate(spans):
        above = [
            j
            for other, own in zip(terms, spans, strict=False)
            if terms[number] < other
            for j in own
        ]
        (df, size), (df_above, size_above) = dropping([*above, *span]), dropping(above)
        rest = math.sqrt(max(0.0, 1 - (size_above / size) ** 2)) if size and df > df_above else 0.0
        found.append((df - df_above, size * rest))
    return found
