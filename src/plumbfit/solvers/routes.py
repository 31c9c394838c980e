"""Choose the route to a least squares solution, from the options and the shape alone."""

from __future__ import annotations

import math

import numpy as np

from plumbfit.design.problem import Problem
from plumbfit.errors import SolverError
from plumbfit.kernels.block import Precision
from plumbfit.kernels.moments import Recipe
from plumbfit.solvers.decompositions import MOST_EXACT_COLUMNS, by_qr, by_rows, by_svd, cannot_solve
from plumbfit.solvers.estimate import Estimate, conclude, examine
from plumbfit.solvers.least_squares import TOLERANCE, least_squares
from plumbfit.solvers.solution import Solution
from plumbfit.solvers.whole import Whole
from plumbfit.sources.base import RemoteSource
from plumbfit.sources.collecting import collect

SOLVERS = ("auto", "normal", "qr", "svd")
MOST_SPARSE_COLUMNS = 4000  # whose moments are formed

_CHEAP_WIDTH = 500  # whose moments cost less than finding out whether the rows are fewer
_NO_SIGNAL = 1e-12  # the length of the fitted values, relative to the residuals


def solve(problem: Problem, solver: str, collinear: str) -> Solution:
    n_rows, design = problem.source.n_rows, problem.design
    is_narrow = not design.is_open and design.width <= min(n_rows or 0, _CHEAP_WIDTH)
    if is_narrow and solver == "auto":  # the usual case, in which a small fit feels every step
        return least_squares(problem, collinear)
    if not isinstance(problem.source, RemoteSource):
        gather_if_wide(problem)
        return _solve(problem, solver, collinear)
    if solver in ("qr", "svd"):
        raise SolverError(
            f'solver="{solver}" needs all rows in memory, and these are in Dask. Use solver="auto".'
        )
    _refuse_wide(problem, problem.source.stated_rows)
    solution = _solve(problem, solver, collinear)
    _refuse_wide(problem, solution.extent.n_rows)
    return solution


def _refuse_wide(problem: Problem, n_rows: int | None) -> None:
    n_columns = problem.design.width - 2 + problem.design.intercept
    if n_rows and n_columns > n_rows:
        raise SolverError(
            f"There are more columns ({n_columns:,}) than rows ({n_rows:,}), and such a fit needs "
            "its rows in memory. Call compute() on the Dask data first."
        )


def gather_if_wide(problem: Problem) -> None:
    """Where columns outnumber rows, hold the rows and settle the levels, so that `is_wide` sees."""
    source = problem.source
    if not problem.has_rows or isinstance(source, RemoteSource):
        return
    width, n_rows = problem.design.width, source.n_rows
    if problem.design.is_open and n_rows is not None:  # levels alone are no reason to read ahead
        width += sum(source.factors.values())
    if width <= _CHEAP_WIDTH:
        return
    if n_rows is None:
        n_rows = source.walk(lambda n, batch: n + len(batch.rows), 0, until=lambda n: n >= width)
    if n_rows < width:
        problem.source = collect(source)
        problem.settle_levels()


def is_wide(problem: Problem) -> bool:
    """Dense rows in memory, that are fewer than the coefficients."""
    design, n_rows = problem.design, problem.source.n_rows
    if n_rows is None or design.is_open or problem.is_sparse:
        return False
    return design.width - 2 + design.intercept > n_rows


def is_iterative(problem: Problem) -> bool:
    return problem.design.width - 2 > MOST_SPARSE_COLUMNS and problem.is_sparse


def _solve(problem: Problem, solver: str, collinear: str) -> Solution:
    if is_iterative(problem):
        from plumbfit.solvers.iterative import by_iteration

        return by_iteration(problem)
    if solver == "auto":
        return _wide(problem, collinear) if is_wide(problem) else least_squares(problem, collinear)
    if solver == "normal":
        solution = None if is_wide(problem) else _normal_equation(problem)
    else:
        rows = Whole(problem)
        solution = rows.solution(by_qr(rows) if solver == "qr" else by_svd(rows, collinear))
    if solution is None or _is_lost(solution):
        raise cannot_solve(solver)
    return solution


def _is_lost(solution: Solution) -> bool:
    # Slopes that are zero but for rounding have no correct digit, and yet are the answer.
    is_zero = solution.explained_norm <= _NO_SIGNAL * solution.residual_norm
    return solution.digits < 1 and not (is_zero and solution.dependence is None)


def _wide(problem: Problem, collinear: str) -> Solution:
    """More coefficients than rows."""
    has_moments = problem.design.width <= MOST_EXACT_COLUMNS
    if has_moments and collinear == "drop":
        return least_squares(problem, collinear)
    rows = Whole(problem)
    answer = None if collinear == "drop" else by_rows(rows)
    # A slope that no null vector moves is determined after all, and may have a standard error.
    if (
        has_moments
        and answer
        and answer.null is not None
        and np.abs(answer.null).max(axis=0).min() < 1e-8
    ):
        answer = None
    solution = None if answer is None else rows.solution(answer)
    if has_moments and (solution is None or solution.digits < -math.log10(TOLERANCE)):
        return least_squares(problem, collinear)
    solution = solution or rows.solution(by_svd(rows, collinear))
    if _is_lost(solution):
        raise SolverError(
            "No digit of the coefficients would be right: there are more columns than rows, and "
            "they are too alike or too unequal in size. Centre and scale them, or use at most "
            f"{MOST_EXACT_COLUMNS - 2:,}."
        )
    return solution


def _normal_equation(problem: Problem) -> Solution | None:
    """One Cholesky factorisation in float64, and a pass for the residuals, whose sum cancels."""
    recipe = Recipe(problem.design.intercept)
    found = problem.moments(recipe)
    columns = examine(problem, found, recipe)
    if columns is None or columns.factor.error > 0.1:
        return None
    estimate = Estimate(columns, found, recipe)
    again = Recipe(recipe.centred, found.shift, estimate.guess, Precision.EXACT_RESIDUALS, True)
    check = Estimate(columns, problem.moments(again), again)
    estimate.residual_norm, estimate.is_exact_fit = check.residual_norm, check.is_exact_fit
    return conclude(columns, estimate, "error")
