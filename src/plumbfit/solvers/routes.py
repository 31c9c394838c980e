"""Choose the route to a least squares solution, from the options and the shape alone."""

from __future__ import annotations

from plumbfit.design.problem import Problem
from plumbfit.kernels.block import Precision
from plumbfit.kernels.moments import Recipe
from plumbfit.solvers.decompositions import by_qr, by_rows, by_svd, cannot_solve
from plumbfit.solvers.estimate import Estimate, conclude, examine
from plumbfit.solvers.least_squares import least_squares
from plumbfit.solvers.solution import Solution
from plumbfit.solvers.whole import Whole

SOLVERS = ("auto", "normal", "qr", "svd")

_MOST_EXACT_WIDE = 1500  # columns whose moments are still small when rows are fewer


def solve(problem: Problem, solver: str, collinear: str) -> Solution:
    design, n_rows = problem.design, problem.source.n_rows
    is_wide = (
        n_rows is not None and not design.is_open and design.width - 2 + design.intercept > n_rows
    )
    if solver == "auto" and not is_wide:
        return least_squares(problem, collinear)
    if solver == "normal":
        solution = None if is_wide else _normal_equation(problem)
    elif solver == "auto":
        rows = Whole(problem)
        answer = None if collinear == "drop" else by_rows(rows)
        if answer is None and design.width <= _MOST_EXACT_WIDE:
            return least_squares(problem, collinear)
        return rows.solution(answer or by_svd(rows, collinear))
    else:
        rows = Whole(problem)
        solution = rows.solution(by_qr(rows) if solver == "qr" else by_svd(rows, collinear))
    if solution is None or solution.digits < 1:
        raise cannot_solve(solver)
    return solution


def _normal_equation(problem: Problem) -> Solution | None:
    """One Cholesky factorisation in float64. The residuals get a pass, as their sum would cancel."""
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
