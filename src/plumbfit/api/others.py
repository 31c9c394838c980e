"""The smaller public functions."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from plumbfit.api.plan import Functions, checked_functions
from plumbfit.design import setup
from plumbfit.design.problem import Problem
from plumbfit.errors import (
    DataError,
    listing,
)
from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import Array, Doubled
from plumbfit.kernels.moments import Recipe, totals
from plumbfit.losses import Loss, as_loss
from plumbfit.results.fit import Fit
from plumbfit.sources import arrays
from plumbfit.sources.base import Batch, Role
from plumbfit.sources.options import DEFAULTS


def load(path: str | os.PathLike[str], *, functions: Functions | None = None) -> Fit:
    """Read a model that `Fit.save` wrote. Pass again any `functions` that its formula uses."""
    from plumbfit.results import model_file

    return Fit(model_file.load(path, checked_functions(functions)))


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


def _evaluate(
    X: Any, y: Any, coef: Any, loss: Any, weights: Any, intercept: bool | None
) -> tuple[float, Array]:
    loss, coef = as_loss(loss), arrays.read_vector(coef, "coef")[:].astype(np.float64)
    sides = {} if weights is None else {Role.WEIGHTS: weights}
    if isinstance(X, str):
        rows = setup.for_formula(X, y, sides, intercept, {}, DEFAULTS)
    else:
        rows = setup.for_arrays(X, y, sides, intercept is not False)
        if intercept is None:
            rows.design.intercept = len(coef) != rows.design.width - 2
    problem = Problem(rows.source, rows.design, rows.keys)
    problem.moments(Recipe())  # checks the rows, and settles the levels
    first, width = int(not problem.design.intercept), problem.design.width
    if len(coef) != width - 1 - first or not np.isfinite(coef).all():
        names = listing(problem.design.names[first:])
        raise DataError(
            f"coef must be {width - 1 - first} finite numbers, for {names}. It has {len(coef)}."
        )
    line = Combination(np.zeros(width), Doubled.of(np.concatenate([[0.0] * first, -coef, [1.0]])))

    def work(batch: Batch) -> Array:
        block = problem.block(batch)
        block = block.take(np.flatnonzero(block.usable(line(block)[None])))
        r, w = line(block), 1.0 if block.weights is None else block.weights
        return np.append((loss(r) * w).sum(), -totals(block, line.shift, loss.slope(r) * w))

    found = problem.reduce(work, lambda a, b: a + b, copies=True)
    return float(found[0]), found[1 + first :] + 0.0


@np.errstate(all="ignore")
def objective(
    X: Any,
    y: Any,
    coef: Any,
    loss: str | Loss = "squared",
    *,
    weights: Any = None,
    intercept: bool | None = None,
) -> float:
    """The loss summed over the rows, at any coefficients. Takes X and y, or a formula and data.

    With X, the first coefficient is the intercept if there is one more than X has columns.
    """
    return _evaluate(X, y, coef, loss, weights, intercept)[0]


@np.errstate(all="ignore")
def gradient(
    X: Any,
    y: Any,
    coef: Any,
    loss: str | Loss = "squared",
    *,
    weights: Any = None,
    intercept: bool | None = None,
) -> Array:
    """The gradient of `objective` in the coefficients: 2X'(X coef - y) for the squared loss."""
    return _evaluate(X, y, coef, loss, weights, intercept)[1]
