"""Least squares for sparse terms too many for their moments, by SciPy's LSMR."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsmr

from plumbfit.design.problem import Problem
from plumbfit.errors import ConvergenceError
from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import EPS, Array, Doubled
from plumbfit.solvers.centred import Centred
from plumbfit.solvers.estimate import MOST_ROUNDING
from plumbfit.solvers.solution import Dependence, Solution, digits_of, dot, norm, unshift

_MOST_STEPS = 20_000
_OPTIMAL = 1e-11  # the cosine between the residuals and any column
_LOST = 1e-6  # of a planted coefficient, beyond which the data do not determine it
_MOST_ROUNDS = 4

Product = Callable[[Array], Array]


def _lsmr(forward: Product, backward: Product, size: int, target: Array, tolerance: float) -> Array:
    operator = LinearOperator((len(target), size), forward, backward, dtype=np.float64)
    found, reason = lsmr(operator, target, 0, tolerance, tolerance, 0, _MOST_STEPS)[:2]
    if reason == 7:
        raise _no_convergence()
    return found


def _no_convergence() -> ConvergenceError:
    return ConvergenceError(
        "The iterative solver for a sparse X this wide did not reach the optimum, because some "
        "columns very nearly depend on each other. Remove those, or add a small ridge."
    )


class _Scaled:
    """The columns at unit length, which is the preconditioner."""

    def __init__(self, rows: Centred) -> None:
        self.rows, self.roots = rows, np.sqrt(rows.weights)
        self.scales = np.where(rows.free, 1 / rows.lengths[:-1], 0.0)

    def forward(self, vector: Array) -> Array:
        return self.rows.fitted(vector * self.scales) * self.roots

    def backward(self, values: Array) -> Array:
        return self.rows.transposed(values * self.roots) * self.scales

    def solve(self, target: Array) -> tuple[Array, float]:
        """Gives also the size of a further step, once the optimality condition holds."""
        size = len(self.scales)
        found = _lsmr(self.forward, self.backward, size, target, 1e-15)
        for _ in range(_MOST_ROUNDS):
            rest = target - self.forward(found)
            allowed = _OPTIMAL * norm(rest) + 100 * self.rounding(found, target)
            is_optimal = np.abs(self.backward(rest)).max() <= allowed
            tolerance = 1e-15 if norm(rest) > 1e-6 * norm(target) else 1e-3
            step = _lsmr(self.forward, self.backward, size, rest, tolerance)
            found += step
            if is_optimal:
                return found, norm(step)
        raise _no_convergence()

    def rounding(self, vector: Array, target: Array) -> float:
        return EPS * (norm(vector * self.scales * self.rows.stored[:-1]) + norm(target))


def by_iteration(problem: Problem) -> Solution:
    """The shortest solution. Solving for planted coefficients shows the error, and what is open."""
    rows = Centred(problem)
    scaled, extent = _Scaled(rows), rows.extent
    target = rows.target
    found, step = scaled.solve(target)
    planted = np.random.default_rng(0).standard_normal(len(found)) * rows.free
    lost = planted - scaled.solve(scaled.forward(planted))[0]
    is_open, slopes = np.abs(lost) > _LOST, found * scaled.scales
    error = max(step / (norm(found) + 1e-300), norm(lost * ~is_open) / (norm(planted) + 1e-300))
    if is_open.any():
        slopes, change = _shortest(rows, slopes, is_open)
        if change > _OPTIMAL:  # unequal columns: mend the fit, and shorten what that adds
            slopes += scaled.solve(rows.residuals(slopes) * scaled.roots)[0] * scaled.scales
            slopes, change = _shortest(rows, slopes, is_open)
        error = max(error, change)

    line, residuals = rows.line(slopes), rows.residuals(slopes)
    rss = math.sqrt(dot(rows.weights * residuals, residuals))
    if rss <= min(
        16 * scaled.rounding(found, target) + EPS * rows.raw[-1], MOST_ROUNDING * rows.raw[-1]
    ):
        rss = 0.0
    explained = norm(rows.fitted(slopes) * scaled.roots)
    rank = min(extent.n_rows, int(rows.free.sum()) + rows.intercept)
    solution = Solution(
        unshift(-line.coef.hi[:-1], None, line.shift), line, line.exact, None,
        np.full(len(slopes) + 1, np.nan), rank, explained, rss, digits_of(10 * error), extent,
    )  # fmt: skip
    if is_open.any() or not rows.free.all():
        solution.dependence = _dependence(rows, lost * is_open * scaled.scales)
    return solution


def _shortest(rows: Centred, slopes: Array, is_open: Array) -> tuple[Array, float]:
    """The part of the open slopes that lies in the space of the rows, and its relative error."""

    def forward(values: Array) -> Array:
        return rows.transposed(values) * is_open

    def backward(vector: Array) -> Array:
        return rows.fitted(vector * is_open)

    null, step = slopes * is_open, slopes
    for _ in range(2):  # the second step measures the error of the first
        step = forward(_lsmr(forward, backward, len(rows.y), null, 1e-15))
        null -= step
    # What is taken off should change no fitted value, which a far larger column makes hard.
    slopes, lengths = slopes - null, rows.lengths[:-1]
    error = norm(step * lengths) + norm(rows.fitted(null) * np.sqrt(rows.weights))
    return slopes, error / (norm(slopes * lengths) + 1e-300)


def _dependence(rows: Centred, null: Array) -> Dependence:
    """`null` is one random combination of the varying terms that vanishes."""
    spreads = rows.lengths[:-1] / math.sqrt(rows.total_weight)
    probe = null / (1e-6 * np.abs(null * spreads).max() + 1e-300)
    means = (rows.shift[1:] + rows.means)[:-1]
    probe[~rows.free] = 1e9 / np.maximum(np.abs(means), 1e-3)[~rows.free]
    constant = -dot(probe, rows.means[:-1])
    involved = np.append(abs(dot(probe, means)) > 1 and rows.intercept, probe != 0)
    line = Combination(rows.shift[:-1], Doubled.of(np.append(constant, probe)), True)
    return Dependence([np.flatnonzero(involved)], involved, [line])
