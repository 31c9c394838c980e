"""Choose a penalty by cross-validation."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from plumbfit.design.problem import Problem
from plumbfit.errors import DataError, OptionError, count
from plumbfit.kernels.doubled import Array, Indices
from plumbfit.kernels.moments import Moments
from plumbfit.solvers.centred import Centred
from plumbfit.solvers.penalised import optimum
from plumbfit.solvers.penalised.settings import MOST_FOLDS, Path, Request
from plumbfit.solvers.penalised.squares import FromMoments, FromRows, Squares
from plumbfit.sources.base import Batch, Categories, Role
from plumbfit.sources.collecting import as_labels

_N_VALUES = 100
_N_SLOW_VALUES = 25  # where each takes an iteration of its own
_N_SECOND_VALUES = 7  # ridges, where the lasso is searched at each
_N_SHUFFLES = 1021


@dataclass(slots=True)
class Fold:
    others: Squares
    weight: float
    errors: Callable[[Array], Array]  # its sum of squares, for each row of slopes


@functools.lru_cache(maxsize=4)
def _shuffles(n_folds: int, seed: int) -> Indices:
    table = np.tile(np.arange(n_folds, dtype=np.int32), (_N_SHUFFLES, 1))
    return np.random.default_rng(seed).permuted(table, axis=1)


def folds_of(problem: Problem, request: Request, batch: Batch) -> Categories:
    """Each run of so many rows goes to all folds, shuffled, whichever batches they come in."""
    if not request.n_folds:
        return as_labels(problem.side(batch, Role.FOLD))
    size, (first, stop) = request.n_folds, (batch.rows.start, batch.rows.stop)
    runs = np.arange(first // size, stop // size + 1, dtype=np.uint64) * np.uint64(
        0x9E3779B97F4A7C15
    )
    codes = _shuffles(size, request.seed)[((runs ^ runs >> 29) * runs >> 32) % _N_SHUFFLES].ravel()
    return Categories(codes[first % size : first % size + len(batch.rows)], range(size))


def check_counts(request: Request, n_rows: int, n_folds: int) -> None:
    if request.n_folds > n_rows:
        raise OptionError(
            f"{request.n_folds:,} folds need as many rows, but there are only {n_rows:,}. Use "
            "fewer folds, or give the penalty as a number."
        )
    if not 2 <= n_folds <= MOST_FOLDS:
        raise DataError(
            f"The rows that are used fall into {count(n_folds, 'fold')}, and cross-validation "
            f"takes from 2 to {MOST_FOLDS:,}. Check the folds."
        )


def from_moments(parts: list[Moments], total: Moments, intercept: bool) -> Iterator[Fold]:
    for part in parts:
        own = part.products if part.shift is total.shift else part.shifted_to(total.shift).products
        rest = replace(total, products=total.products - own, n_rows=total.n_rows - part.n_rows)
        # What is left of a column that only this fold has is rounding.
        is_gone = rest.products.hi.diagonal() < 1e-24 * total.products.hi.diagonal()
        if is_gone.any():
            rest.products.hi[is_gone] = rest.products.hi[:, is_gone] = 0.0
        others = FromMoments(rest, intercept, False)

        def errors(path: Array, others: FromMoments = others, own: Array = own.hi) -> Array:
            lines = np.ones((len(own), len(path)))
            lines[0], lines[1:-1] = path.dot(others.means[:-1]) - others.means[-1], -path.T
            return np.maximum(np.einsum("jk,jk->k", own.dot(lines), lines), 0.0)

        yield Fold(others, own.hi.item(0), errors)


def from_rows(rows: Centred, codes: Indices) -> Iterator[Fold]:
    for code in np.unique(codes):
        own = np.flatnonzero(codes == code)
        others = rows.without(own)

        def errors(path: Array, others: Centred = others, own: Indices = own) -> Array:
            fitted = rows.x[own] @ path.T - path @ others.means[:-1]
            return rows.weights[own] @ np.square((rows.y[own] - others.means[-1])[:, None] - fitted)

        yield Fold(FromRows(others), float(rows.weights[own].sum()), errors)


def _n_values(squares: Squares, request: Request) -> int:
    if not isinstance(squares, FromRows) or not squares.rows.is_sparse:
        return _N_VALUES
    is_ridge = request.lasso == 0 and not request.positive
    return _N_VALUES if is_ridge and squares.has_few_rows else _N_SLOW_VALUES


def _falling(first: float, last: float, size: int) -> Array:
    """As `np.geomspace`, in a tenth of the time."""
    return first * math.exp((math.log(last) - math.log(first)) / (size - 1)) ** np.arange(size)


def _grid(squares: Squares, request: Request, parameter: str, size: int) -> Array:
    """From a penalty that leaves nothing of the slopes to one that hardly touches any."""
    scales = squares.scales(request.standardize)
    sizes = (squares.lengths[:-1] / scales)[squares.free]
    if not len(sizes):
        return np.ones(1)
    if parameter == "ridge":
        return _falling(1e3 * np.square(sizes).sum(), 1e-6 * sizes.min() ** 2, size)
    top = optimum.largest_lasso(squares, scales) or 1.0
    if len(sizes) >= squares.n_rows:
        return _falling(top, top / 100, size)
    return _falling(top, top * 1e-4 * max(sizes.min() / sizes.max(), 1e-8), size)


def choose(whole: Squares, folds: Iterator[Fold], request: Request) -> tuple[float, float, Path]:
    """The ridge and the lasso with the least error on held-out rows."""
    parameter = "lasso" if request.lasso is None else "ridge"
    values = _grid(whole, request, parameter, _n_values(whole, request))
    if request.lasso is not None:
        searches = [(values, np.full(len(values), request.lasso))]
    elif request.ridge is not None:
        searches = [(np.full(len(values), request.ridge), values)]
    else:
        ridges = _grid(whole, request, "ridge", _N_SECOND_VALUES + 3)[3:]
        searches = [(np.full(len(values), ridge), values) for ridge in ridges.tolist() or [1.0]]

    def solve(squares: Squares, ridges: Array, lassos: Array) -> Array:
        # The objective is a sum over the rows, so fewer rows get a smaller penalty.
        share, scales = (
            squares.total_weight / whole.total_weight,
            squares.scales(request.standardize),
        )
        return optimum.path(squares, scales, ridges * share, lassos * share, request.positive)

    found = [(f.weight, [f.errors(solve(f.others, *search)) for search in searches]) for f in folds]
    weights, sums = (np.array(column) for column in zip(*found, strict=True))
    errors = sums.sum(axis=0) / weights.sum()
    search, best = np.unravel_index(np.argmin(errors), errors.shape)
    scatter = np.square(sums[:, search] / weights[:, None] - errors[search])
    stderr = np.sqrt(weights @ scatter / weights.sum()) / math.sqrt(len(weights) - 1)
    slopes, means = solve(whole, *searches[search]), whole.centre
    coef = np.column_stack([means[-1] - slopes @ means[:-1], slopes])
    ridges, lassos = searches[search]
    path = Path(parameter, values, errors[search], stderr, coef, len(weights))
    return float(ridges[best]), float(lassos[best]), path
