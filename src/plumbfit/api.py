"""The public functions: check the options once, then run the plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from plumbfit.design import setup
from plumbfit.design.problem import Problem
from plumbfit.errors import (
    ArgumentTypeError,
    CollinearityError,
    DataError,
    OptionError,
    check_choice,
    quoted,
)
from plumbfit.inference import smearing
from plumbfit.inference.findings import describe_dependence
from plumbfit.kernels.doubled import Array
from plumbfit.results.fit import Fit
from plumbfit.results.record import Record, Settings
from plumbfit.solvers.routes import SOLVERS, solve
from plumbfit.solvers.units import in_safe_units
from plumbfit.sources import arrays
from plumbfit.sources.base import Role
from plumbfit.sources.options import read_options

Functions = Mapping[str, Callable[..., Any]]


@np.errstate(all="ignore")
def fit(
    X: Any = None,
    y: Any = None,
    *,
    formula: str | None = None,
    data: Any = None,
    intercept: bool | None = None,
    weights: Any = None,
    missing: str = "drop",
    collinear: str = "min-norm",
    solver: str = "auto",
    functions: Functions | None = None,
    **reading: Any,
) -> Fit:
    """Fit a linear model, as `fit("y ~ a + b", data)` or as `fit(X, y)`.

    Args:
        X: A formula, or the terms as an array, a list of rows or a frame.
        y: After a formula, the data: a frame, a dict of columns or a file. After X, the response.
        intercept: Whether to fit one. The default is yes, unless the formula has `0 +`.
        weights: Precision weights, as an array or a column's name. Weight 0 removes a row.
        missing: "drop" leaves out incomplete rows and counts them; "error" refuses them.
        collinear: For columns that depend on each other, "min-norm" gives the pseudo-inverse
            solution, "drop" leaves out the later ones, and "error" refuses them.
        solver: "auto", or one of the textbook routes "normal", "qr" and "svd".
        functions: Basis functions of your own for the formula, by name.
        reading: For files and text: sheet, encoding, delimiter, decimal, na_values, dayfirst
            and columns.
    """
    options = read_options(reading, fit)
    check_choice("missing", missing, ("drop", "error"))
    check_choice("collinear", collinear, ("min-norm", "drop", "error"))
    check_choice("solver", solver, SOLVERS)
    if intercept not in (None, True, False):
        raise OptionError(f"intercept must be True or False, not {quoted(intercept)}.")
    sides = {} if weights is None else {Role.WEIGHTS: weights}
    if isinstance(X, str) and formula is None:
        formula, X = X, None
        if data is None:
            data, y = y, None
    if X is None and y is None and isinstance(formula, str) and data is not None:
        wanted = None if intercept is None else bool(intercept)
        rows = setup.for_formula(formula, data, sides, wanted, _checked(functions), options)
    elif formula is None and data is None and X is not None and y is not None:
        if reading or functions:
            raise OptionError(f"{next(iter(reading), 'functions')} applies only with a formula.")
        rows = setup.for_arrays(X, y, sides, intercept is None or bool(intercept))
    else:
        raise ArgumentTypeError(
            'fit takes a formula and its data, as in fit("y ~ x", data), or X and y, as in fit(X, y).'
        )

    problem = Problem(rows.source, rows.design, rows.keys.get(Role.WEIGHTS), missing == "error")
    solution = in_safe_units(lambda problem: solve(problem, solver, collinear), problem)
    design = problem.design
    if collinear == "error" and solution.dependence is not None:
        raise CollinearityError(
            f"{describe_dependence(design, solution.dependence)} Remove the redundant terms, or "
            'pass collinear="drop" or collinear="min-norm".'
        )
    named_weights = weights if isinstance(weights, str) else weights is not None
    settings = Settings(solver, collinear, named_weights, rows.index is not None)
    assert problem.dropped is not None
    record = Record(design, solution, problem.dropped, settings)
    if formula is not None and (log := smearing.logarithm(design)):
        record.smearing = smearing.smearing_factor(problem, solution.residual, log)
    return Fit(record)


def _checked(functions: Any) -> Functions:
    if functions is None:
        return {}
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise ArgumentTypeError('functions must map names to functions, as in {"f": numpy.tanh}.')
    for name in ("C", "I", "offset"):
        if name in functions:
            raise OptionError(
                f"{name} is part of the formula language. Give your function another name."
            )
    return dict(functions)


def load(path: str | os.PathLike[str], *, functions: Functions | None = None) -> Fit:
    """Read a model that `Fit.save` wrote. Pass again any `functions` that its formula uses."""
    from plumbfit.results import model_file

    return Fit(model_file.load(path, _checked(functions)))


@np.errstate(all="ignore")
def pinv(A: Any) -> Array:
    """The Moore-Penrose pseudo-inverse of a matrix, with the rank rule that `fit` uses."""
    from plumbfit.solvers.decompositions import pseudo_inverse

    parts, _, n_rows = arrays.read_matrix(A, what="A")
    matrix = np.column_stack([np.empty((n_rows, 0)), *(part[:] for part in parts.values())])
    matrix = matrix.astype(np.float64, copy=False)
    if len(bad := np.argwhere(~np.isfinite(matrix))):
        row, column = bad[0]
        raise DataError(
            f"A is {matrix[row, column]} in row {row}, column {column}. It must be finite."
        )
    return pseudo_inverse(matrix)
