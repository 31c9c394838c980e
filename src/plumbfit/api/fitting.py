"""`fit`, from its arguments to its result."""

from __future__ import annotations

from typing import Any

import numpy as np

from plumbfit.api.plan import Functions, make_plan
from plumbfit.api.running import run
from plumbfit.design import setup
from plumbfit.design.problem import Problem
from plumbfit.errors import ArgumentTypeError, OptionError
from plumbfit.losses import Loss
from plumbfit.results.fit import Fit
from plumbfit.solvers.descent_settings import GradientDescent
from plumbfit.sources import arrays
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
    ridge: float | str = 0,
    lasso: float | str = 0,
    standardize: bool = False,
    positive: bool = False,
    folds: Any = None,
    seed: int | None = None,
    functions: Functions | None = None,
    **reading: Any,
) -> Fit | Any:
    """Fit a linear model, as `fit("y ~ a + b", data)` or as `fit(X, y)`.

    Args:
        X: A formula, or the terms as an array, a sparse matrix, a list of rows or a frame.
        y: After a formula, the data: a frame, a dict of columns or a file. After X, the response;
            several columns of responses give `Fits`.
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
        ridge: Adds this times the sum of the squared slopes to the objective, or "cv" chooses it.
        lasso: The same for the sum of their sizes, which sets some slopes to exactly 0.
        standardize: Penalise the slopes in standard units. They are still reported in yours.
        positive: Keep every slope at or above 0.
        folds: For "cv": how many (5 by default), or each row's fold as an array or a column's name.
        seed: For drawing the folds.
        functions: Basis functions of your own for the formula, by name.
        reading: For files and text: sheet, encoding, delimiter, decimal, na_values, dayfirst
            and columns.
    """
    if isinstance(y, str) and "~" in y and not (isinstance(X, str) and "~" in X):
        raise ArgumentTypeError("The formula comes first and the data second: fit(formula, data).")
    if isinstance(X, str) and formula is None:
        formula, X = X, None
        if data is None:
            data, y = y, None
    plan = make_plan(
        read_options(reading, fit), formula if isinstance(formula, str) else None,
        intercept=intercept, weights=weights, frequency=frequency, sigma=sigma, loss=loss, cov=cov,
        cluster=cluster, lags=lags, missing=missing, collinear=collinear, solver=solver,
        ridge=ridge, lasso=lasso, standardize=standardize, positive=positive, folds=folds,
        seed=seed, functions=functions,
    )  # fmt: skip
    if X is None and y is None and isinstance(formula, str) and data is not None:
        rows = setup.for_formula(
            formula, data, plan.sides, plan.intercept, plan.functions, plan.reading
        )
    elif formula is None and data is None and X is not None and y is not None:
        if reading or functions:
            raise OptionError(f"{next(iter(reading), 'functions')} applies only with a formula.")
        if getattr(y, "ndim", 2) != 1 and (responses := arrays.responses(y)):
            from plumbfit.api.responses import fit_responses

            return fit_responses(X, y, responses, plan)
        rows = setup.for_arrays(X, y, plan.sides, plan.intercept is not False)
    else:
        raise ArgumentTypeError(
            'fit takes a formula and data, as in fit("y ~ x", data), or X and y, as in fit(X, y).'
        )

    problem = Problem(rows.source, rows.design, rows.keys, plan.refuses_missing)
    return Fit(run(problem, plan, rows.index is not None))
