"""From the moments of one pass to coefficients, with bounds on their rounding errors."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.design.problem import Problem
from plumbfit.kernels.block import SMALL_CELLS, Combination, Precision
from plumbfit.kernels.doubled import EPS, Array, Doubled, Mask, nearest, two_sum
from plumbfit.kernels.moments import Moments, Recipe
from plumbfit.solvers.dependence import resolve
from plumbfit.solvers.factor import RANK_TOLERANCE, Factor, exact_factor, plain_factor, raw_lengths
from plumbfit.solvers.solution import (
    Extent,
    Solution,
    digits_of,
    norm,
    times,
    unit_errors,
    unshift,
)
from plumbfit.solvers.units import check_units

_ONE = np.ones(1)
_SUMMED_ROWS = 4096  # the kernels add at most this many rows in float64
_DRIFTING_ROWS = 100
_MOST_DRIFT = 8.0
MOST_OFFSET = 32  # a computed column this much larger than its spread needs its low-order part
MOST_CANCELLATION = 100  # in a float64 sum that is to keep 14 digits
MOST_ROUNDING = 1024 * EPS  # of the response: a longer residual is never called rounding


@dataclass(slots=True)
class Columns:
    """What the first pass showed of the columns, before any guess replaced the response."""

    moments: Moments
    lengths: Array  # of the shifted columns, the response last
    first: int  # the first position in the model
    factor: Factor
    unit_stderr: Array
    rounded: Mask | None  # the computed columns
    drift: float = 1.0  # how many times `factor.roundoff` the sums may be off


class Estimate:
    """The coefficients that one pass gives, and bounds on their errors.

    Attributes:
        coef: Of the user's columns. `shifted + low` are those of the shifted columns.
        effects: The fitted values in an orthonormal basis, the intercept's direction first.
        size: The length of the coefficients, each times the length of its shifted column.
        coef_error: The relative error behind `digits`.
        stop_error: The one that decides on another pass. It is stricter with an intercept that is
            small beside the slopes, and milder with one far below its own standard error.
        sum_error: The relative error of `residual_norm`.
        cancellation: How many times larger than the residuals the terms that form them are.
    """

    __slots__ = (
        "cancellation", "coef", "coef_error", "effects", "is_exact_fit", "low", "residual_norm",
        "shifted", "size", "stop_error", "sum_error",
    )  # fmt: skip

    def __init__(self, columns: Columns, found: Moments, recipe: Recipe) -> None:
        factor, n_rows = columns.factor, found.n_rows
        step_size, rss = self._solve(columns, found, recipe)

        # Errors in the fitted values come from solving, and from forming the residuals.
        squares, spread = found.products.hi.item(-1), math.sqrt(factor.amplification)
        summed = math.sqrt(squares * min(1, _SUMMED_ROWS / n_rows))
        roundoff = factor.roundoff * columns.drift
        solving = roundoff * spread * (step_size + summed)
        forming = self._forming_error(columns, found.shift, recipe) / n_rows**0.25
        rss_error = roundoff * (step_size**2 + squares * spread)
        rss_error += forming * (2 * math.sqrt(rss) + forming)

        scale = self.size + math.sqrt(squares)
        offset = abs(found.shift.item(-1)) * columns.lengths.item(0)
        # Only float64 without a guess adds the response's shift to the intercept inexactly.
        is_rounded = recipe.guess is None and recipe.precision is not Precision.EXACT
        self._judge_coef(columns, solving + forming, EPS * offset * is_rounded, scale, rss)
        self._judge_residuals(columns, rss, rss_error, scale + offset)

    def _solve(self, columns: Columns, found: Moments, recipe: Recipe) -> tuple[float, float]:
        """Step from the guess to the solution. Gives the step's size and the sum of squares."""
        root, lengths = columns.factor.root, columns.lengths[:-1]
        exact = recipe.precision is Precision.EXACT
        products: Any = found.products if exact else found.products.hi
        effects = times(root, products[-1, :-1])
        step = times(root.T, effects)
        self.shifted, self.low, self.effects = nearest(step), step.lo if exact else None, effects
        step_size = self.size = norm(self.shifted * lengths)
        if recipe.guess is not None:
            start = -recipe.guess[:-1]
            self.shifted, error = two_sum(start, self.shifted)
            self.low = error + step.lo if exact else error
            gram = columns.moments.products if exact else columns.moments.products.hi
            self.effects = effects + times(root, times(gram[:-1, :-1], start))
            self.size = norm(self.shifted * lengths)
        self.coef = unshift(self.shifted, self.low, found.shift)
        return step_size, max(0.0, float(nearest(products[-1, -1] - effects.dot(effects))))

    def _forming_error(self, columns: Columns, shift: Array, recipe: Recipe) -> float:
        """The length of the rounding errors in the last column of the pass."""
        error, lengths = 0.0, columns.lengths
        if recipe.guess is not None:
            raw_size = self.size + norm(self.shifted * shift[:-1]) * lengths.item(0)
            error = (EPS * self.size, EPS * raw_size / 2**20, EPS**2 * raw_size)[recipe.precision]
        if columns.rounded is not None and recipe.precision is Precision.PLAIN:
            sizes = np.append(self.shifted, 1.0) * (lengths + np.abs(shift) * lengths[0])
            error += EPS * norm(sizes[columns.rounded])
        return error

    def _judge_coef(
        self, columns: Columns, noise: float, intercept_noise: float, scale: float, rss: float
    ) -> None:
        """Slopes are judged together, in their columns' units, and the intercept beside them."""
        factor, root_weight = columns.factor, columns.lengths.item(0)
        floor = EPS * scale + 1e-300
        slopes = math.sqrt(max(0.0, self.size**2 - (self.shifted.item(0) * root_weight) ** 2))
        slope_error = 0.0
        if factor.rank > 1 - columns.first:
            slope_error = math.sqrt(factor.amplification) * noise / (slopes + floor)
        reach = columns.unit_stderr.item(0) * root_weight
        intercept, error = abs(self.coef.item(0)) * root_weight + floor, reach * noise
        error += intercept_noise
        self.coef_error = max(slope_error, error / (intercept + slopes))
        uncertainty = reach * math.sqrt(rss)
        self.stop_error = max(slope_error, error / (intercept + (uncertainty + slopes) / 100))

    def _judge_residuals(self, columns: Columns, rss: float, error: float, response: float) -> None:
        """A fit is exact if rounding the data to float64 can account for its residuals."""
        ceiling = MOST_ROUNDING * response
        self.is_exact_fit = columns.moments.n_rows == columns.factor.rank
        if rss <= ceiling**2 and not self.is_exact_fit:
            terms = np.abs(self.shifted[1:]).dot(raw_lengths(columns.moments)[1:-1])
            self.is_exact_fit = rss + error <= min(ceiling, EPS * (response + terms)) ** 2
        if self.is_exact_fit:
            rss = self.sum_error = 0.0
        else:
            self.sum_error = error / (2 * rss) if rss else math.inf
        self.residual_norm = math.sqrt(rss)
        self.cancellation = self.size / self.residual_norm if rss else math.inf

    def meets(self, tolerance: float) -> bool:
        return self.stop_error <= tolerance and self.sum_error <= tolerance

    @property
    def guess(self) -> Array:
        return np.concatenate((-self.shifted, _ONE))


def examine(problem: Problem, found: Moments, recipe: Recipe) -> Columns | None:
    """Factorise the terms. None if these moments are not good enough for that."""
    gram, first = found.products.hi, int(not problem.design.intercept)
    lengths = np.sqrt(gram.diagonal())
    sizes, drift = lengths.tolist(), 1.0
    if not (min(sizes) > 1e-30 and sum(sizes) < 1e30):
        check_units(Extent.of(found, lengths))
    factor: Factor | None = problem.factors.get(recipe.precision) if problem.factors else None
    if recipe.precision is Precision.EXACT:
        noise = RANK_TOLERANCE * raw_lengths(found)[:-1]
        factor = factor or exact_factor(found.products[:-1, :-1], lengths[:-1], noise, first)
    else:
        is_large = (problem.source.n_rows or SMALL_CELLS) * len(sizes) > SMALL_CELLS
        factor = factor or plain_factor(gram[:-1, :-1], lengths[:-1], first, is_large)
        if not is_large and found.n_rows > _DRIFTING_ROWS:
            # BLAS adds long runs in order, and the errors of values that repeat do not cancel.
            drift = min(_MOST_DRIFT, math.sqrt(found.n_rows / _DRIFTING_ROWS))
        # A column that differs from a constant only by its rounding is dependent, however well
        # the shifted columns are conditioned.
        if factor is not None and recipe.centred:
            offsets = (
                math.hypot(*map(operator.truediv, found.shift.tolist(), sizes[:-1])) * sizes[0]
            )
            if RANK_TOLERANCE * offsets * math.sqrt(factor.amplification * len(sizes)) > 0.5:
                return None
    if factor is None:
        return None
    if problem.factors is not None:
        problem.factors[recipe.precision] = factor
    unit_stderr = unit_errors(factor.root, found.shift)
    return Columns(found, lengths, first, factor, unit_stderr, problem.design.rounded, drift)


def rounded_offset(columns: Columns) -> float:
    """How many times its spread the largest computed term is. Its rounding grows by as much."""
    rounded = columns.rounded
    if rounded is None:
        return 0.0
    offsets = np.abs(columns.moments.shift) * columns.lengths[0] / (columns.lengths + 1e-300)
    return float(offsets[:-1][rounded[:-1]].max(initial=0))


def conclude(columns: Columns, estimate: Estimate, collinear: str) -> Solution:
    factor, found = columns.factor, columns.moments
    shifted = Doubled(estimate.guess, np.zeros(len(found.shift)))
    if estimate.low is not None:
        shifted.lo[:-1] = -estimate.low
    explained = math.hypot(*nearest(estimate.effects).tolist()[1:])
    if (
        estimate.is_exact_fit
        and explained <= 4 * EPS * abs(found.shift.item(-1)) * columns.lengths[0]
    ):
        explained = 0.0  # the response is constant, but for its rounding
    exact = (
        estimate.size > MOST_CANCELLATION * explained > 0 or rounded_offset(columns) > MOST_OFFSET
    )
    cancels = estimate.cancellation > 100 * MOST_CANCELLATION and not estimate.is_exact_fit
    solution = Solution(
        estimate.coef,
        Combination(found.shift, shifted, exact or cancels),
        exact,
        factor.root,
        columns.unit_stderr,
        factor.rank,
        explained,
        estimate.residual_norm,
        digits_of(estimate.coef_error),
        Extent.of(found, columns.lengths),
    )
    if factor.null is not None:
        resolve(solution, factor, columns.lengths[:-1], raw_lengths(found)[:-1], collinear)
    return solution
