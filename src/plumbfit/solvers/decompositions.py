"""Least squares on a whole matrix: by QR, by SVD, and by the products of its rows."""

from __future__ import annotations

import math

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from plumbfit.errors import SolverError
from plumbfit.kernels.doubled import EPS, Array, Doubled
from plumbfit.kernels.memory import check_memory
from plumbfit.solvers import triangles
from plumbfit.solvers.dependence import N_PROBES, least_norm, relations
from plumbfit.solvers.factor import RANK_TOLERANCE, amplification, exact_factor, plain_factor
from plumbfit.solvers.solution import norm, unit_errors
from plumbfit.solvers.whole import SMALLER_MATRIX, Answer, Whole

MOST_EXACT_COLUMNS = 1500  # whose moments are still small when rows are fewer
_MOST_SPREAD = 250  # powers of two between columns, for moments that neither overflow nor vanish
_MOST_ROW_AMPLIFICATION = 1e6  # one correction then leaves 12 digits


def cannot_solve(solver: str) -> SolverError:
    return SolverError(
        f'solver="{solver}" cannot solve this problem: the columns depend on each other, or so '
        'nearly that no digit would be right. Use solver="auto", which handles both.'
    )


def _random_vectors(size: int) -> Array:
    return np.random.default_rng(0).standard_normal((N_PROBES, size))


def _triangle(whole: Whole) -> Array:
    check_memory(2 * whole.xy.size, "The QR factorisation", SMALLER_MATRIX)
    return triangles.triangle(whole.xy.T)


def by_qr(whole: Whole) -> Answer:
    """Householder QR of [X y]."""
    p, n = whole.x.shape
    if p + whole.intercept > n:
        raise cannot_solve("qr")
    triangle = np.zeros((p + 1, p + 1))
    triangle[: min(n, p + 1)] = _triangle(whole)
    if not triangle.diagonal()[:p].all():
        raise cannot_solve("qr")
    root = lapack.dtrtri(triangle[:p, :p])[0].T if p else np.zeros((0, 0))
    if not (np.abs(root) @ whole.noise < 1).all():
        raise cannot_solve("qr")
    slopes = lapack.dtrtrs(triangle[:p, :p], triangle[:p, p])[0] if p else np.zeros(0)
    condition = math.sqrt(amplification(root * whole.lengths, p))
    return Answer(slopes, p, abs(triangle.item(p, p)), condition, root)


def by_rows(whole: Whole) -> Answer | None:
    """The shortest exact fit, from the products of the rows. None unless they are well apart."""
    check_memory(3 * len(whole.y) ** 2, "The rows' products", "Use fewer rows.")
    gram, ones = whole.x.T @ whole.x, whole.ones / whole.all_lengths[0]
    if whole.intercept:  # centring took this direction out
        gram += np.outer(ones, ones * gram.trace() / len(gram))
    lengths = np.sqrt(gram.diagonal())
    factor = plain_factor(gram, lengths, 0)
    if factor is None or factor.amplification > _MOST_ROW_AMPLIFICATION:
        return None
    condition = math.sqrt(factor.amplification)
    if 100 * condition * norm(whole.noise) > lengths.min():
        return None

    def shortest(targets: Array) -> Array:
        return targets @ factor.root.T @ factor.root @ whole.x.T

    # One product gives both the correction to the slopes and the null vectors.
    start = np.vstack([shortest(whole.y), _random_vectors(len(whole.x))])
    misses = start @ whole.x
    misses[0] -= whole.y
    found = start - shortest(misses)
    if whole.lengths.max() > 1e3 * whole.lengths.min():  # long columns get tiny, rounded entries
        found[1:] -= shortest(found[1:] @ whole.x)
    rank, everything = len(gram) - whole.intercept, np.arange(len(whole.x))
    return Answer(found[0], rank, 0.0, condition, null=found[1:], undetermined=everything)


class Spectrum:
    """The SVD of columns scaled to unit length, so that the rank does not depend on their units."""

    def __init__(self, x: Array, lengths: Array, noise: Array, most_rank: int) -> None:
        check_memory(3 * x.size + 4 * min(x.shape) ** 2, "The SVD", "Use fewer rows or columns.")
        self.scale = np.where(lengths > noise, lengths, np.inf)
        v, values, u = np.linalg.svd(x / self.scale[:, None], full_matrices=False)
        floor = np.maximum((noise / self.scale) @ np.abs(v), 4 * EPS * values.max(initial=0))
        kept = np.flatnonzero(values > floor)[:most_rank]
        self.v, self.values, self.u, self.rank = v[:, kept], values[kept], u[kept], len(kept)
        self.root = (self.v / self.values).T / self.scale
        self.condition = float(self.values[0] / self.values[-1]) if self.rank else 1.0
        null = _random_vectors(len(x)) if self.rank < len(x) else np.zeros((N_PROBES, len(x)))
        for _ in range(2 * (self.rank < len(x))):
            null -= null @ self.v @ self.v.T
        self.is_open = np.abs(null).max(axis=0) > min(1e-3, 1e3 * EPS * self.condition)
        self.null = null * self.is_open / np.where(self.scale < np.inf, self.scale, 1.0)

    def shortest(self, slopes: Array, nudge: float = 0.0) -> Array:
        """For each row of slopes, the shortest that fit alike, in the columns' own units."""
        is_open = self.is_open
        if not is_open.any():
            return slopes
        # The open slopes are held only by the part of the row space that the others do not fill.
        basis, sizes = self.v[is_open], np.where(self.scale < np.inf, self.scale, 0.0)[is_open]
        if not is_open.all():
            basis = linalg.svd(basis, full_matrices=False)[0][
                :, : self.rank - int((~is_open).sum())
            ]
        if nudge:
            noise = np.random.default_rng(1).standard_normal(basis.shape)
            basis = basis + noise * nudge / math.sqrt(len(basis))
        result = slopes.copy()
        result[:, is_open] = _shortest(basis * sizes[:, None], (slopes[:, is_open] * sizes) @ basis)
        return result


def pseudo_inverse(matrix: Array) -> Array:
    if not matrix.size:
        return np.zeros(matrix.shape[::-1])
    sizes = np.abs(matrix).max(axis=0)
    if sizes.max() > 2.0**1000:  # the lengths would overflow
        return pseudo_inverse(matrix / 2**24) / 2**24
    lengths = sizes * np.linalg.norm(matrix / np.where(sizes > 0, sizes, 1.0), axis=0)
    spectrum = Spectrum(matrix.T, lengths, RANK_TOLERANCE * lengths, len(matrix))
    root = spectrum.shortest(spectrum.root)
    if spectrum.rank and spectrum.is_open.any() and len(lengths) <= MOST_EXACT_COLUMNS:
        # Where columns in unequal units depend on each other, float64 can lose every digit.
        nudged = spectrum.shortest(spectrum.root, EPS * spectrum.condition)
        is_sensitive = (
            np.abs((nudged - root) * lengths).max() > 1e-12 * np.abs(root * lengths).max()
        )
        if is_sensitive and lengths.max() < 2.0**_MOST_SPREAD * lengths[lengths > 0].min():
            unit = np.ldexp(1.0, -np.frexp(lengths.max())[1])
            return _exact_pseudo_inverse(matrix * unit, lengths * unit) * unit
    return root.T @ spectrum.u


def _exact_pseudo_inverse(matrix: Array, lengths: Array) -> Array:
    """From double-double moments, as `fit` does, with an empty column for the intercept."""
    columns, lengths = Doubled.of(np.insert(matrix, 0, 0.0, axis=1)), np.append(0.0, lengths)
    factor = exact_factor(columns.T @ columns, lengths, RANK_TOLERANCE * lengths, 1)
    inverse = columns @ factor.root.T @ factor.root
    if factor.null is not None:
        relations(
            factor,
            np.zeros(len(lengths)),
            unit_errors(factor.root.hi, np.zeros(len(lengths) + 1)),
            lengths,
            lengths,
        )
        inverse = least_norm(inverse, factor)
    return inverse.hi.T[1:].copy()


def by_svd(whole: Whole, collinear: str) -> Answer:
    """The pseudo-inverse solution."""
    p, n = whole.x.shape
    xy = _triangle(whole).T if n > p + 1 else whole.xy
    spectrum = Spectrum(xy[:-1], whole.lengths, whole.noise, n - whole.intercept)
    effects, root = spectrum.u @ xy[-1], spectrum.root
    slopes, residual = effects @ root, norm(xy[-1] - effects @ spectrum.u)
    answer = Answer(slopes, spectrum.rank, residual, spectrum.condition, root)
    if spectrum.rank == p:
        return answer
    answer.null, answer.undetermined = spectrum.null, np.flatnonzero(spectrum.is_open)
    if collinear == "drop":
        _drop_later(answer, spectrum.v, effects / spectrum.values, spectrum.values, spectrum.scale)
        return answer
    answer.slopes = spectrum.shortest(slopes[None])[0]
    # Unequal units make that step more sensitive than the condition shows, so measure it.
    nudged = spectrum.shortest(slopes[None], EPS * spectrum.condition)[0]
    change = norm((nudged - answer.slopes) * whole.lengths)
    answer.error = change and 4 * change / norm(answer.slopes * whole.lengths)
    return answer


def _shortest(matrix: Array, targets: Array) -> Array:
    """The shortest b with b @ matrix = targets. Sorting the rows keeps the small ones accurate."""
    result = np.zeros((len(targets), len(matrix)))
    if targets.size:
        order = np.argsort(-np.abs(matrix).max(axis=1), kind="stable")
        q, r, pivots = linalg.qr(matrix[order], mode="economic", pivoting=True, check_finite=False)
        solved = linalg.solve_triangular(r, targets.T[pivots], trans="T", check_finite=False)
        result[:, order] = (q @ solved).T
    return result


def _drop_later(answer: Answer, v: Array, targets: Array, values: Array, scale: Array) -> None:
    """Keep each column that adds a direction to the earlier ones; `v` has their coordinates."""
    basis = np.zeros((answer.rank, answer.rank))
    kept: list[int] = []
    tolerance = min(1e-4, 1e3 * EPS * answer.condition)
    for j, row in enumerate(v):
        if len(kept) == answer.rank:
            break
        rest = row - basis @ row @ basis
        if norm(rest) > tolerance:
            rest -= basis @ rest @ basis
            basis[len(kept)] = rest / norm(rest)
            kept.append(j)
    inverse = np.linalg.pinv(v[kept], rtol=0)
    answer.slopes[:] = 0.0
    answer.slopes[kept] = targets @ inverse / scale[kept]
    answer.root = np.zeros((answer.rank, len(v)))
    answer.root[:, kept] = inverse / values[:, None] / scale[kept]
    answer.dropped = np.setdiff1d(np.arange(len(v)), kept)
    answer.condition *= max(1.0, float(np.linalg.norm(inverse, 2))) if kept else 1.0
