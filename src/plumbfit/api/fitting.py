"""`fit`, from its arguments to its result."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plumbfit.api.plan import Functions, Plan, checked_functions, make_plan
from plumbfit.design import setup
from plumbfit.design.problem import Problem
from plumbfit.errors import (
    ArgumentTypeError,
    CollinearityError,
    OptionError,
    check_choice,
    quoted,
)
from plumbfit.inference import sandwich, smearing
from plumbfit.inference.covariance import Covariance
from plumbfit.inference.findings import describe_dependence
from plumbfit.losses import Loss, Squared
from plumbfit.results.fit import Fit
from plumbfit.results.record import Record, Settings
from plumbfit.solvers.descent_settings import GradientDescent
from plumbfit.solvers.other_losses import solve_loss, with_least_norm
from plumbfit.solvers.routes import solve
from plumbfit.solvers.units import in_safe_units
from plumbfit.solvers.working import Passes
from plumbfit.sources.options import read_options


@np.errstate(all="ignore")
def fit(
    X: Any = None,
    y: Any = None,
    *,
    formula: str | None = None,
    data: Any = None,
    intercept: bool | None = None,
    weights: Any = None,
    frequency: Any = None,
    sigma: Any = None,
    loss: str | Loss = "squared",
    cov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    missing: str = "drop",
    collinear: str = "min-norm",
    solver: str | GradientDescent = "auto",
    functions: Functions | None = None,
    **reading: Any,
) -> Fit:
    """Fit a linear model, as `fit("y ~ a + b", data)` or as `fit(X, y)`.

    Args:
        X: A formula, or the terms as an array, a list of rows or a frame.
        y: After a formula, the data: a frame, a dict of columns or a file. After X, the response.
        intercept: Whether to fit one. The default is yes, unless the formula has `0 +`.
        weights: Precision weights, as an array or a column's name. Weight 0 removes a row.
        frequency: How often each row occurs. The result is that of the repeated rows.
        sigma: Known standard deviations of the response, in place of weights.
        loss: "squared", "absolute", "huber", Huber(delta=), Quantile(tau), Power(k), or your own.
        cov: The standard errors: the loss's usual ones, "none", "HC0" to "HC3", "cluster" or "HAC".
        cluster: One or two columns of labels, for clustered errors.
        lags: For cov="HAC", how many rows apart errors may be correlated.
        missing: "drop" leaves out incomplete rows and counts them; "error" refuses them.
        collinear: For columns that depend on each other, "min-norm" gives the pseudo-inverse
            solution, "drop" leaves out the later ones, and "error" refuses them.
        solver: "auto", GradientDescent(...), or the textbook routes "normal", "qr" and "svd".
        functions: Basis functions of your own for the formula, by name.
        reading: For files and text: sheet, encoding, delimiter, decimal, na_values, dayfirst
            and columns.
    """
    options = read_options(reading, fit)
    check_choice("missing", missing, ("drop", "error"))
    plan = make_plan(loss, solver, collinear, cov, lags, cluster, weights, frequency, sigma)
    if intercept is not None and not isinstance(intercept, bool | np.bool_):
        raise OptionError(f"intercept must be True or False, not {quoted(intercept)}.")
    if isinstance(y, str) and "~" in y and not (isinstance(X, str) and "~" in X):
        raise ArgumentTypeError("The formula comes first and the data second: fit(formula, data).")
    if isinstance(X, str) and formula is None:
        formula, X = X, None
        if data is None:
            data, y = y, None
    if X is None and y is None and isinstance(formula, str) and data is not None:
        wanted = None if intercept is None else bool(intercept)
        rows = setup.for_formula(
            formula, data, plan.sides, wanted, checked_functions(functions), options
        )
    elif formula is None and data is None and X is not None and y is not None:
        if reading or functions:
            raise OptionError(f"{next(iter(reading), 'functions')} applies only with a formula.")
        rows = setup.for_arrays(X, y, plan.sides, intercept is None or bool(intercept))
    else:
        raise ArgumentTypeError(
            'fit takes a formula and data, as in fit("y ~ x", data), or X and y, as in fit(X, y).'
        )

    problem = Problem(rows.source, rows.design, rows.keys, missing == "error")
    return Fit(_run(problem, plan, rows.index is not None))


def _run(problem: Problem, plan: Plan, pandas: bool) -> Record:
    descent = plan.solver if isinstance(plan.solver, GradientDescent) else None
    solver = plan.solver if isinstance(plan.solver, str) else "auto"
    is_closed_form = descent is None and isinstance(plan.loss, Squared)
    # Other solvers work on the independent columns, and choose among equal fits afterwards.
    collinear = plan.collinear if is_closed_form else "drop"
    solution = in_safe_units(lambda problem: solve(problem, solver, collinear), problem)
    design, survey = problem.design, problem.survey
    assert survey is not None
    if plan.collinear == "error" and solution.dependence is not None:
        raise CollinearityError(
            f"{describe_dependence(design, solution.dependence)} Remove the redundant terms, or "
            'pass collinear="drop" or collinear="min-norm".'
        )
    sides = {role.value: v if isinstance(v, str) else "" for role, v in plan.sides.items()}
    settings = Settings("gradient descent" if descent else solver, plan.collinear, sides, pandas)
    record = Record(
        design, solution, survey.dropped, settings, solution.extent.n_rows, survey.ranges
    )
    if not is_closed_form or plan.cov != "classical":
        nobs = record.n_used if survey.counted is None else int(survey.counted[0])
        _go_on(problem, plan, record, descent, nobs)
    if survey.counted is not None:
        extent = record.solution.extent
        extent.n_rows, extent.log_weights = int(survey.counted[0]), float(survey.counted[1])
    if design.copies and (log := smearing.logarithm(design)):
        # A quantile of the logarithm is the logarithm of the quantile, and needs no correction.
        is_mean = settings.loss not in ("absolute", "quantile")
        record.smearing = (
            smearing.smearing_factor(problem, record.solution.residual, log) if is_mean else 1.0
        )
    return record


def _go_on(
    problem: Problem, plan: Plan, record: Record, descent: GradientDescent | None, nobs: int
) -> None:
    """The passes after least squares: for another loss or solver, and for the covariance."""
    first, df, passes = record.solution, nobs - record.solution.rank, None
    if descent is not None or not isinstance(plan.loss, Squared):
        record.settings.set_loss(plan.loss)
        passes = Passes.after(problem, first)
        record.solution, record.outcome = solve_loss(passes, first, plan.loss, descent)
    if plan.cov == "none" or (record.outcome is not None and not record.outcome.converged):
        record.covariance = Covariance("none", math.nan, df)
    elif plan.cov == "known":
        record.covariance = Covariance("known", 1.0, math.inf)
    elif first.root is None:
        record.covariance = Covariance(plan.cov, math.nan, df)
    elif plan.cov != "classical":
        passes = passes or Passes.after(problem, first)
        loss = record.loss or plan.loss
        record.covariance = sandwich.estimate(
            passes, record.solution, loss, plan.cov, nobs, plan.lags
        )
    if record.outcome is not None and first.dependence is not None:
        is_textbook = descent is not None and not descent.standardize
        record.solution = with_least_norm(
            problem, record.solution, plan.collinear, keep=is_textbook
        )
