"""From the moments of one pass to coefficients, with bounds on their rounding errors."""

from __future__ import annotations

import math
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
    column_norms,
    digits_of,
    norm,
    times,
    unshift,
    unshifted_root,
)
from plumbfit.solvers.units import check_units

_SUMMED_ROWS = 4096  # the kernels add at most this many rows in float64
MOST_OFFSET = 32  # a computed column this much larger than its spread needs its low-order part
MOST_CANCELLATION = 100  # in a float64 sum that is to keep 14 digits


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
        "shifted", "size", "stop_error", "sum_error",
    )  # fmt: skip

    def __init__(self, columns: Columns, found: Moments, recipe: Recipe) -> None:
        factor, shift, lengths = columns.factor, found.shift, columns.lengths[:-1]
        root, exact = factor.root, recipe.precision == Precision.EXACT
        products: Any = found.products if exact else found.products.hi
        effects = times(root, products[-1, :-1])
        step = times(root.T, effects)
        squares = found.products.hi.item(-1)
        rss = max(0.0, float(nearest(products[-1, -1] - effects.dot(effects))))
        step_size = size = norm(nearest(step) * lengths)
        self.shifted, self.low, self.effects = nearest(step), step.lo if exact else None, effects
        if recipe.guess is not None:
            start = -recipe.guess[:-1]
            self.shifted, error = two_sum(start, self.shifted)
            self.low = error + step.lo if exact else error
            gram = columns.moments.products if exact else columns.moments.products.hi
            self.effects = effects + times(root, times(gram[:-1, :-1], start))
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
        self.size, self.residual_norm = size, math.sqrt(rss)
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
        guess = np.empty(len(self.shifted) + 1)
        guess[:-1], guess[-1] = -self.shifted, 1.0
        return guess


def examine(problem: Problem, found: Moments, recipe: Recipe) -> Columns | None:
    """Factorise the terms. None if these moments are not good enough for that."""
    gram, first = found.products.hi, int(not problem.design.intercept)
    lengths = np.sqrt(gram.diagonal())
    sizes = lengths.tolist()
    if not (min(sizes) > 1e-30 and sum(sizes) < 1e30):
        check_units(Extent.of(found))
    if recipe.precision == Precision.EXACT:
        noise = RANK_TOLERANCE * raw_lengths(found)[:-1]
        factor: Factor | None = exact_factor(found.products[:-1, :-1], lengths[:-1], noise, first)
    else:
        is_large = (problem.source.n_rows or SMALL_CELLS) * len(sizes) > SMALL_CELLS
        factor = plain_factor(gram[:-1, :-1], lengths[:-1], first, is_large)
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


def conclude(columns: Columns, estimate: Estimate, collinear: str) -> Solution:
    factor, found = columns.factor, columns.moments
    shifted = Doubled(estimate.guess, np.zeros(len(found.shift)))
    if estimate.low is not None:
        shifted.lo[:-1] = -estimate.low
    explained = norm(nearest(estimate.effects)[1:])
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
        Extent.of(found),
    )
    if factor.null is not None:
        resolve(solution, factor, columns.lengths[:-1], raw_lengths(found)[:-1], collinear)
    return solution
