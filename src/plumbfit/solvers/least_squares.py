"""Least squares from moments, in the least precision and the fewest passes that give 12 digits.

Each pass replaces the response by the residual of the best coefficients so far. The first of
those may come from a sample, so that one pass is usually enough even for a near-perfect fit.
"""

from __future__ import annotations

import math
import operator

import numpy as np

from plumbfit.design.problem import Problem
from plumbfit.errors import SolverError
from plumbfit.kernels.block import SMALL_CELLS, Combination, Precision
from plumbfit.kernels.doubled import EPS, Doubled
from plumbfit.kernels.memory import check_memory
from plumbfit.kernels.moments import Moments, Recipe, moments, rough_centre
from plumbfit.kernels.threads import thread_count
from plumbfit.solvers.estimate import (
    MOST_CANCELLATION,
    MOST_OFFSET,
    Columns,
    Estimate,
    conclude,
    examine,
    rounded_offset,
)
from plumbfit.solvers.solution import Solution
from plumbfit.sources.base import Batch

TOLERANCE = 1e-12
_FACTOR_TOLERANCE = TOLERANCE / 2  # repeated rows repeat their rounding errors, which then add up
_EXACT_TOLERANCE = 1e-14  # once in double-double, the last digits cost little
_LEAST_GAIN = 4  # a double-double pass that gains less than this is the last
_MOST_PASSES = 12
_WIDEST_SAMPLE = 500  # beyond this, a second factorisation costs more than a second pass
_SAMPLE_ROWS = 400  # and two more for each column


def least_squares(problem: Problem, collinear: str) -> Solution:
    _check_room(problem)
    recipe = _first_recipe(problem)
    found = problem.moments(recipe)
    # A sample chose the shift without regard to the weights.
    is_off = recipe.precision is Precision.EXACT and (found.centred_shift() != found.shift).any()
    columns = None if is_off else examine(problem, found, recipe)
    if columns is not None and recipe.precision is Precision.EXACT:
        return conclude(columns, _refined(problem, columns, recipe), collinear)

    if columns is None or _error(columns) > _FACTOR_TOLERANCE:
        recipe = _exact_recipe(found, recipe)
    else:
        estimate = Estimate(columns, found, recipe)
        if not estimate.meets(TOLERANCE):
            if _lacks_only_the_sum(columns, estimate):
                estimate.residual_norm = _residual_norm(problem, found, estimate)
                return conclude(columns, estimate, collinear)
            estimate = _corrected(problem, columns, estimate, Precision.EXACT_RESIDUALS)
        if estimate.meets(TOLERANCE):
            return conclude(columns, estimate, collinear)
        recipe = Recipe(recipe.centred, found.shift, estimate.guess, Precision.EXACT)
    columns = examine(problem, problem.moments(recipe), recipe)
    assert columns is not None  # double-double always gives a factor
    return conclude(columns, _refined(problem, columns, recipe), collinear)


def _check_room(problem: Problem) -> None:
    """Before the pass, whose batches would each find room for their own products alone."""
    width = problem.design.width
    if width > _WIDEST_SAMPLE and problem.has_rows and not problem.is_sparse:
        in_flight = min(thread_count(), 2)  # a pass over so many columns has at least two batches
        check_memory((2 + 2 * in_flight) * width**2, f"The products of {width - 2:,} columns")


def _lacks_only_the_sum(columns: Columns, estimate: Estimate) -> bool:
    """The coefficients have a digit to spare, and residuals formed in float64 keep 12."""
    is_settled = estimate.stop_error <= TOLERANCE / 10
    return is_settled and columns.rounded is None and estimate.cancellation * EPS < TOLERANCE / 2


def _residual_norm(problem: Problem, found: Moments, estimate: Estimate) -> float:
    """A light pass, for a close fit whose sum of squares cancelled in the moments."""
    line = Combination(found.shift, Doubled(estimate.guess, np.zeros(len(found.shift))))

    def work(batch: Batch) -> float:
        block = problem.block(batch)
        squares = np.square(line(block))
        if block.weights is not None:
            squares *= block.weights
        total = np.add.reduce(squares)
        return total if total < math.inf else squares[np.isfinite(squares)].sum()

    return math.sqrt(problem.reduce(work, operator.add))


def _corrected(
    problem: Problem, columns: Columns, estimate: Estimate, precision: Precision
) -> Estimate:
    """One more pass, over the residuals of this estimate."""
    recipe = Recipe(
        problem.design.intercept, columns.moments.shift, estimate.guess, precision, last_only=True
    )
    return Estimate(columns, problem.moments(recipe), recipe)


def _refined(problem: Problem, columns: Columns, recipe: Recipe) -> Estimate:
    """Correct the solution of double-double moments for as long as that helps."""
    estimate, best = Estimate(columns, columns.moments, recipe), math.inf
    if not problem.has_rows:
        if estimate.sum_error > 0.1:  # the residuals are lost in the rounding of the moments
            estimate.residual_norm, estimate.is_exact_fit = 0.0, True
        return estimate
    for _ in range(_MOST_PASSES):
        error = max(estimate.stop_error, min(estimate.sum_error, 1e300))
        if error <= _EXACT_TOLERANCE or error >= best / _LEAST_GAIN:
            return estimate
        estimate, best = _corrected(problem, columns, estimate, Precision.EXACT), error
    if estimate.meets(TOLERANCE):
        return estimate
    raise SolverError(
        f"Least squares did not converge in {_MOST_PASSES} passes, because some columns very "
        "nearly depend on each other. Remove one of the similar terms."
    )


def _error(columns: Columns) -> float:
    """Of a float64 factor, against the exact terms."""
    return math.inf if rounded_offset(columns) > MOST_OFFSET else columns.factor.error


def _exact_recipe(found: Moments, recipe: Recipe) -> Recipe:
    shift = found.centred_shift()
    if recipe.guess is not None:  # then the last column was not the response
        shift[-1] = found.shift[-1]
    return Recipe(recipe.centred, shift, precision=Precision.EXACT)


def _first_recipe(problem: Problem) -> Recipe:
    design, n_rows = problem.design, problem.source.n_rows
    recipe = Recipe(design.intercept)
    if n_rows is None:  # reading costs far more than exact arithmetic
        recipe.precision = Precision.EXACT
        return recipe
    size = _SAMPLE_ROWS + 2 * design.width
    sample = problem.sample(min(size, n_rows)) if n_rows * design.width > SMALL_CELLS else None
    if sample is None:
        return recipe
    recipe.shift = rough_centre(sample, recipe.centred)
    if n_rows < 8 * size or design.width > _WIDEST_SAMPLE:
        return recipe
    found, _ = moments(sample, recipe, compiled=True)
    lengths = np.sqrt(found.products.hi.diagonal())
    if found.n_rows < size // 2 + design.width or not 1e-30 < lengths.min() <= lengths.max() < 1e30:
        return recipe
    columns = examine(problem, found, recipe)
    # A sample looks worse conditioned than the whole, by about this much.
    excess = (1 - math.sqrt(design.width / found.n_rows)) ** -2
    if columns is None or _error(columns) > _FACTOR_TOLERANCE * excess:
        return _exact_recipe(found, recipe)
    estimate = Estimate(columns, found, recipe)
    # Large offsets show in the error of the sample's intercept, which overstates the pass's.
    is_benign = estimate.cancellation < MOST_CANCELLATION and estimate.stop_error < TOLERANCE
    precision = Precision.PLAIN if is_benign else Precision.EXACT_RESIDUALS
    return Recipe(design.intercept, found.shift, estimate.guess, precision)
