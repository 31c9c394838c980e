"""Least squares from moments, in the least precision and the fewest passes that give 12 digits.

Each pass replaces the response by the residual of the best coefficients so far. The first of
those may come from a sample, so that one pass is usually enough even for a near-perfect fit.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.design.problem import Problem
from plumbfit.kernels.block import SMALL_CELLS, Combination, Precision
from plumbfit.kernels.doubled import EPS, Array, Doubled, Mask, nearest, two_sum
from plumbfit.kernels.moments import Moments, Recipe, moments
from plumbfit.solvers.dependence import resolve
from plumbfit.solvers.factor import RANK_TOLERANCE, Factor, exact_factor, plain_factor, raw_lengths
from plumbfit.solvers.solution import (
    Extent,
    Solution,
    column_norms,
    digits_of,
    norm,
    unshift,
    unshifted_root,
)
from plumbfit.solvers.units import check_units

TOLERANCE = 1e-12
_EXACT_TOLERANCE = 1e-14  # once in double-double, the last digits cost little
_MOST_PASSES = 8
_SAMPLE_ROWS = 400  # and two more for each column
_SUMMED_ROWS = 4096  # the kernels add at most this many rows in float64
_MOST_OFFSET = 32  # a computed column this much larger than its spread needs its low-order part
_MOST_CANCELLATION = 100  # in a float64 sum that is to keep 14 digits


@dataclass(slots=True)
class Columns:
    """What the first pass showed of the columns, before any guess replaced the response."""

    moments: Moments
    lengths: Array  # of the shifted columns, the response last
    first: int  # the first position in the model
    factor: Factor
    unit_stderr: Array
    rounded: Mask | None  # the computed columns


class Estimate:
    """The coefficients that one pass gives, and bounds on their errors."""

    __slots__ = (
        "cancellation", "coef", "coef_error", "effects", "is_exact_fit", "low", "residual_norm",
        "shifted", "stop_error", "sum_error",
    )  # fmt: skip

    def __init__(self, columns: Columns, found: Moments, recipe: Recipe) -> None:
        factor, shift, lengths = columns.factor, found.shift, columns.lengths[:-1]
        root, exact = factor.root, recipe.precision == Precision.EXACT
        products: Any = found.products if exact else found.products.hi
        effects = root @ products[-1, :-1]
        step = effects @ root
        squares = found.products.hi.item(-1)
        rss = max(0.0, float(nearest(products[-1, -1] - effects @ effects)))
        step_size = size = norm(nearest(step) * lengths)
        self.shifted, self.low, self.effects = nearest(step), step.lo if exact else None, effects
        if recipe.guess is not None:
            start = -recipe.guess[:-1]
            self.shifted, error = two_sum(start, self.shifted)
            self.low = error + step.lo if exact else error
            gram = columns.moments.products if exact else columns.moments.products.hi
            self.effects = effects + root @ (start @ gram[:-1, :-1])
            size = norm(self.shifted * lengths)
        self.coef = unshift(self.shifted, self.low, shift)

        # Errors in the fitted values: from solving, and from forming the residuals.
        n, spread = found.n_rows, math.sqrt(factor.amplification)
        solving = (
            factor.roundoff * spread * (step_size + math.sqrt(squares * min(1, _SUMMED_ROWS / n)))
        )
        forming = 0.0
        if recipe.guess is not None:
            raw_size = size + norm(self.shifted * shift[:-1]) * lengths.item(0)
            forming = (EPS * size, EPS * raw_size / 2**20, EPS**2 * raw_size)[recipe.precision]
            forming /= n**0.25
        if columns.rounded is not None and not recipe.precision:
            sizes = np.append(self.shifted, 1.0) * (columns.lengths + np.abs(shift) * lengths[0])
            forming += EPS * norm(sizes[columns.rounded]) / n**0.25
        noise = solving + forming
        rss_error = factor.roundoff * (step_size**2 + squares * spread)
        rss_error += forming * (2 * math.sqrt(rss) + forming)

        # Slopes are judged together in the units of their columns, and the intercept beside them.
        root_weight = lengths.item(0)
        slopes = math.sqrt(max(0.0, size**2 - (self.shifted.item(0) * root_weight) ** 2))
        floor = EPS * (size + math.sqrt(squares)) + 1e-300
        slope_error = spread * noise / (slopes + floor) if factor.rank > 1 - columns.first else 0.0
        intercept_error = columns.unit_stderr.item(0) * noise * root_weight
        if recipe.guess is None and not exact:
            intercept_error += EPS * abs(shift.item(-1)) * root_weight
        own = abs(self.coef.item(0)) * root_weight + floor
        uncertainty = columns.unit_stderr.item(0) * math.sqrt(rss) * root_weight
        self.coef_error = max(slope_error, intercept_error / (own + slopes))
        self.stop_error = max(slope_error, intercept_error / (own + (uncertainty + slopes) / 100))

        self.is_exact_fit = n == factor.rank
        self.sum_error = rss_error / (2 * rss) if rss else math.inf
        ceiling = 1024 * EPS * (size + math.sqrt(squares) + abs(shift.item(-1)) * root_weight)
        if rss <= ceiling**2 and not self.is_exact_fit:
            self.is_exact_fit = rss + rss_error <= self._rounding(columns, ceiling) ** 2
        if self.is_exact_fit:
            rss = self.sum_error = 0.0
        self.residual_norm = math.sqrt(rss)
        self.cancellation = size / self.residual_norm if rss else math.inf

    def _rounding(self, columns: Columns, ceiling: float) -> float:
        """The residual length that rounding the data to float64 can account for."""
        raw = raw_lengths(columns.moments)[:-1]
        response = ceiling / (1024 * EPS)
        return min(ceiling, EPS * (response + np.abs(self.shifted[1:]).dot(raw[1:])))

    def meets(self, tolerance: float) -> bool:
        return self.stop_error <= tolerance and self.sum_error <= tolerance

    @property
    def guess(self) -> Array:
        return np.append(-self.shifted, 1.0)


def least_squares(problem: Problem, collinear: str) -> Solution:
    recipe, columns, best = _first_recipe(problem), None, math.inf
    for number in range(_MOST_PASSES):
        found = problem.moments(recipe)
        if columns is None:
            columns = examine(problem, found, recipe)
        if columns is None or (recipe.precision < Precision.EXACT and _error(columns) > TOLERANCE):
            recipe, columns = _exact_recipe(found, recipe), None
            continue
        estimate = Estimate(columns, found, recipe)
        if recipe.precision == Precision.EXACT:
            error = max(estimate.stop_error, min(estimate.sum_error, 1e300))
            if error <= _EXACT_TOLERANCE or not error < best / 4:
                break
            best, precision = error, Precision.EXACT
        elif estimate.meets(TOLERANCE):
            break
        else:
            precision = Precision(recipe.precision + 1) if number else Precision.EXACT_RESIDUALS
        if precision == Precision.EXACT != recipe.precision:
            columns = None
        recipe = Recipe(recipe.centred, found.shift, estimate.guess, precision, columns is not None)
    assert columns is not None
    return conclude(columns, estimate, collinear)


def examine(problem: Problem, found: Moments, recipe: Recipe) -> Columns | None:
    """Factorise the terms. None if these moments are not good enough for that."""
    gram, first = found.products.hi, int(not problem.design.intercept)
    lengths = np.sqrt(gram.diagonal())
    sizes = lengths.tolist()
    if not (min(sizes) > 1e-30 and sum(sizes) < 1e30):
        check_units(Extent.of(found))
    if recipe.precision == Precision.EXACT:
        if recipe.guess is None and _off_centre(found).any():
            return None
        noise = RANK_TOLERANCE * raw_lengths(found)[:-1]
        factor: Factor | None = exact_factor(found.products[:-1, :-1], lengths[:-1], noise, first)
    else:
        factor = plain_factor(gram[:-1, :-1], lengths[:-1], first)
        # A column that differs from a constant only by its rounding is dependent, however well
        # the shifted columns are conditioned.
        if factor and recipe.centred:
            offsets = norm(found.shift[:-1] / lengths[:-1]) * sizes[0]
            if RANK_TOLERANCE * offsets * math.sqrt(factor.amplification * len(sizes)) > 0.5:
                return None
    if factor is None:
        return None
    unit_stderr = column_norms(unshifted_root(factor.root, found.shift))
    return Columns(found, lengths, first, factor, unit_stderr, problem.design.rounded)


def rounded_offset(columns: Columns) -> float:
    """How many times its spread the largest computed term is. Its rounding grows by as much."""
    rounded = columns.rounded
    if rounded is None:
        return 0.0
    offsets = np.abs(columns.moments.shift) * columns.lengths[0] / (columns.lengths + 1e-300)
    return float(offsets[:-1][rounded[:-1]].max(initial=0))


def _error(columns: Columns) -> float:
    """Of a float64 factor, against the exact terms."""
    return math.inf if rounded_offset(columns) > _MOST_OFFSET else columns.factor.error


def _off_centre(found: Moments) -> Any:
    """Shifted columns that the weights leave nearly constant, although they are not."""
    gram = found.products.hi
    moved = found.shift + gram[0] / gram[0, 0]
    nearly = gram[0] ** 2 > (1 - 1e-6) * gram[0, 0] * gram.diagonal()
    return nearly & (found.shift != 0) & (np.abs(found.shift) > 4 * np.abs(moved))


def _exact_recipe(found: Moments, recipe: Recipe) -> Recipe:
    gram, off = found.products.hi, _off_centre(found)
    off[-1] &= recipe.guess is None
    shift = np.where(off, found.shift + gram[0] / gram[0, 0], found.shift)
    return Recipe(recipe.centred, shift, precision=Precision.EXACT)


def _first_recipe(problem: Problem) -> Recipe:
    design, n_rows = problem.design, problem.source.n_rows
    recipe = Recipe(design.intercept)
    if n_rows is None:  # reading costs far more than exact arithmetic
        recipe.precision = Precision.EXACT
        return recipe
    size = _SAMPLE_ROWS + 2 * design.width
    if n_rows * design.width <= SMALL_CELLS or n_rows < 8 * size:
        return recipe
    sample = problem.sample(size)
    if sample is None:
        return recipe
    found, _ = moments(sample, recipe, compiled=True)
    lengths = np.sqrt(found.products.hi.diagonal())
    if found.n_rows < size // 2 + design.width:
        return recipe
    if not (lengths.min() > 1e-30 and lengths.max() < 1e30):
        return Recipe(design.intercept, found.shift)
    columns = examine(problem, found, recipe)
    # A sample looks worse conditioned than the whole, by about this much.
    excess = (1 - math.sqrt(design.width / found.n_rows)) ** -2
    if columns is None or _error(columns) > TOLERANCE * excess:
        return _exact_recipe(found, recipe)
    estimate = Estimate(columns, found, recipe)
    # Large offsets show in the error of the sample's intercept.
    is_benign = estimate.cancellation < _MOST_CANCELLATION and estimate.stop_error < TOLERANCE / 4
    precision = Precision.PLAIN if is_benign else Precision.EXACT_RESIDUALS
    return Recipe(design.intercept, found.shift, estimate.guess, precision)


def conclude(columns: Columns, estimate: Estimate, collinear: str) -> Solution:
    factor, found = columns.factor, columns.moments
    shifted = Doubled.zeros(len(found.shift))
    shifted.hi[-1], shifted.hi[:-1] = 1.0, -estimate.shifted
    if estimate.low is not None:
        shifted.lo[:-1] = -estimate.low
    explained = norm(nearest(estimate.effects)[1:])
    if (
        estimate.is_exact_fit
        and explained <= 4 * EPS * abs(found.shift.item(-1)) * columns.lengths[0]
    ):
        explained = 0.0  # the response is constant, but for its rounding
    size = norm(estimate.shifted * columns.lengths[:-1])
    exact = size > _MOST_CANCELLATION * explained > 0 or rounded_offset(columns) > _MOST_OFFSET
    cancels = estimate.cancellation > 100 * _MOST_CANCELLATION and not estimate.is_exact_fit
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
        Extent.of(found),
    )
    if factor.null is not None:
        resolve(solution, factor, columns.lengths[:-1], raw_lengths(found)[:-1], collinear)
    return solution
