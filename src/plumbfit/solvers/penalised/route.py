"""A penalised fit from start to end: from moments where they are small, else from the rows."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from plumbfit.design.problem import Problem
from plumbfit.errors import ConvergenceError
from plumbfit.kernels.block import SMALL_CELLS, Precision
from plumbfit.kernels.doubled import EPS, Array, nearest
from plumbfit.kernels.moments import Moments, Recipe, rough_centre
from plumbfit.solvers.centred import Centred
from plumbfit.solvers.decompositions import MOST_EXACT_COLUMNS
from plumbfit.solvers.estimate import MOST_CANCELLATION, MOST_OFFSET
from plumbfit.solvers.least_squares import TOLERANCE
from plumbfit.solvers.penalised import validation
from plumbfit.solvers.penalised.optimum import Objective, start_for
from plumbfit.solvers.penalised.scales import unequal_terms
from plumbfit.solvers.penalised.settings import Path, Penalty, Request
from plumbfit.solvers.penalised.squares import FromMoments, FromRows, Squares
from plumbfit.solvers.routes import gather_if_wide, is_iterative, is_wide
from plumbfit.solvers.solution import Extent, Solution, digits_of, norm, unshift
from plumbfit.solvers.units import refuse_extremes
from plumbfit.sources.base import MemorySource

_FEWEST_DIGITS = 6


def solve_penalised(problem: Problem, request: Request) -> tuple[Solution, Penalty]:
    gather_if_wide(problem)
    if request.is_validated and problem.source.n_rows is not None:
        validation.check_counts(request, problem.source.n_rows, 2)
    if is_wide(problem) or is_iterative(problem):
        return _from_rows(problem, request)
    return _from_moments(problem, request)


def _from_rows(problem: Problem, request: Request) -> tuple[Solution, Penalty]:
    rows, path = Centred(problem), None
    squares = FromRows(rows)
    if request.is_validated:
        assert isinstance(problem.source, MemorySource)
        batch = problem.source.whole()
        codes = validation.folds_of(problem, request, batch).codes[rows.rows]
        problem.refuse_unlabelled(batch, rows.rows[codes < 0])
        validation.check_counts(request, len(codes), len(np.unique(codes)))
        ridge, lasso, path = validation.choose(squares, validation.from_rows(rows, codes), request)
        request = replace(request, ridge=ridge, lasso=lasso)
    has_moments = problem.design.width <= MOST_EXACT_COLUMNS
    try:
        solution, penalty = _conclude(problem, squares, rows.extent, request, path)
        if solution.digits >= (10 if has_moments else _FEWEST_DIGITS if penalty.is_unique else 0):
            return solution, penalty
    except ConvergenceError:
        if not has_moments:
            raise
    if has_moments:
        return _exactly(problem, Recipe(rows.intercept), request, path)
    raise ConvergenceError(
        f"Fewer than {_FEWEST_DIGITS} digits of the coefficients would be right: the penalty is "
        "too small for columns so alike or so unequal in size. Raise it, or use standardize=True."
    )


def _from_moments(problem: Problem, request: Request) -> tuple[Solution, Penalty]:
    design, n_rows, path = problem.design, problem.source.n_rows, None
    recipe = Recipe(design.intercept, precision=Precision(2 * (n_rows is None)))
    is_large = (n_rows or 0) * design.width > SMALL_CELLS
    if (is_large or request.is_validated) and (sample := problem.sample(400)):
        recipe.shift = rough_centre(sample, design.intercept)
    if request.is_validated:
        parts = problem.moments_by(recipe, functools.partial(validation.folds_of, problem, request))
        found = functools.reduce(Moments.merge, parts)
        validation.check_counts(request, found.n_rows, len(parts))
    else:
        found = problem.moments(recipe)
    extent = Extent.of(found, np.empty(0))
    diagonal = found.products.hi.diagonal().tolist()
    if not 1e-60 < min(diagonal) <= sum(diagonal) < 1e60:
        refuse_extremes(extent)
    squares = FromMoments(found, design.intercept, False)
    if request.is_validated:
        folds = validation.from_moments(parts, found, design.intercept)
        ridge, lasso, path = validation.choose(squares, folds, request)
        request = replace(request, ridge=ridge, lasso=lasso)

    if not squares.cancels and not _has_rounded_offset(problem, squares):
        try:
            solution, penalty = _conclude(problem, squares, extent, request, path)
            size = squares.lengths[-1] + norm(solution.coef[1:] * squares.lengths[:-1])
            is_close = EPS * size**2 > TOLERANCE * solution.residual_norm**2
            if solution.digits >= 12 and not is_close and penalty.is_unique:
                return solution, penalty
        except ConvergenceError:
            pass
    if recipe.precision is Precision.EXACT:
        return _conclude(problem, FromMoments(found, design.intercept, True), extent, request, path)
    return _exactly(problem, Recipe(design.intercept, found.shift), request, path)


def _has_rounded_offset(problem: Problem, squares: Squares) -> bool:
    rounded = problem.design.rounded
    if rounded is None:
        return False
    return bool((squares.raw > MOST_OFFSET * squares.lengths)[rounded[1:]].any())


def _exactly(
    problem: Problem, recipe: Recipe, request: Request, path: Path | None
) -> tuple[Solution, Penalty]:
    found = problem.moments(replace(recipe, precision=Precision.EXACT))
    squares = FromMoments(found, problem.design.intercept, True)
    return _conclude(problem, squares, Extent.of(found, np.empty(0)), request, path)


def _conclude(
    problem: Problem, squares: Squares, extent: Extent, request: Request, path: Path | None
) -> tuple[Solution, Penalty]:
    assert request.ridge is not None and request.lasso is not None
    terms = squares.scales(request.standardize), request.ridge, request.lasso, request.positive
    objective = Objective(squares, *terms)
    found = objective.minimise(start_for(squares, *terms))
    slopes: Array = nearest(found.slopes)
    line, intercept = squares.line(found.slopes), problem.design.intercept
    coef = unshift(-line.coef.hi[:-1], -line.coef.lo[:-1] if squares.is_exact else None, line.shift)

    root_weight, total = math.sqrt(squares.total_weight), squares.lengths.item(-1)
    size, rss = norm(slopes * objective.sizes), math.sqrt(found.rss)
    error = found.error / size if size else 0.0
    if intercept and size:  # errors in the slopes reach the intercept through the means
        reach = norm((squares.raw[:-1] / objective.sizes)[slopes != 0])
        error *= max(1.0, reach * size / (size + abs(coef.item(0)) * root_weight))
    parts = norm(slopes * squares.lengths[:-1])
    if rss <= 4 * EPS * (squares.raw.item(-1) + parts):
        rss = 0.0
    explained = math.sqrt(max(0.0, (total - rss) * (total + rss))) if size else 0.0
    is_rounded = _has_rounded_offset(problem, squares)
    cancels = bool(parts > MOST_CANCELLATION * explained > 0 or is_rounded or line.exact)
    line.exact = cancels or bool(0 < 100 * MOST_CANCELLATION * rss < parts)
    extent.lengths = np.concatenate(([root_weight], squares.lengths))
    rank = min(int(np.count_nonzero(slopes)) + intercept, extent.n_rows)
    solution = Solution(
        coef + 0.0, line, cancels, None, np.full(len(coef), np.nan), rank, explained, rss,
        digits_of(error), extent,
    )  # fmt: skip
    if path is not None:
        path = replace(path, coef=path.coef[:, not intercept :])
    penalty = Penalty(
        request.ridge, request.lasso, request.standardize, request.positive,
        objective.penalty(slopes), found.gap, found.is_unique,
        unequal_terms(squares, found.slopes, request), path,
    )  # fmt: skip
    return solution, penalty
