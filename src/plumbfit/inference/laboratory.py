"""For calibration: the lack-of-fit test, and reading a curve backwards."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plumbfit.errors import DataError
from plumbfit.inference.distributions import Test
from plumbfit.kernels.doubled import Array
from plumbfit.solvers.solution import Solution
from plumbfit.solvers.working import Passes, Rows

_GRID = 257
_OUTER_STEPS = 2.0 ** np.arange(-8, 40, 0.25)  # beyond the range, in units of its width
_SHARES = 2.0 ** -np.arange(0.5, 40, 0.5)

Curve = Callable[[Array], tuple[Array, Array]]


def _row_keys(rows: Rows) -> Array:
    """A 64-bit hash that is equal for rows with equal terms."""
    block = rows.block.without_response()
    columns = list(block.dense_columns()[1:])
    for coded in block.coded:
        columns += [coded.positions] + ([] if coded.values is None else [coded.values])
    if block.sparse is not None:
        columns += list((block.sparse @ np.random.default_rng(0).random((block.width - 1, 2))).T)
    keys = np.zeros(block.n_rows, dtype=np.uint64)
    for column in columns:
        keys ^= (column.astype(np.float64) + 0.0).view(np.uint64)
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            keys = (keys ^ keys >> 31) * np.uint64(multiplier)
    return keys  # type: ignore[return-value]


def _pooled(keys: Array, weights: Array, values: Array) -> tuple[Array, Array, Array, float]:
    """Each distinct key's weight and mean, and the sum of squares within keys."""
    distinct, codes = np.unique(keys, return_inverse=True)
    totals: Any = np.bincount(codes, weights)
    means = np.bincount(codes, weights * values) / totals
    return distinct, totals, means, float(weights @ np.square(values - means[codes]))


def lack_of_fit(passes: Passes, solution: Solution) -> Test:
    """Compare the scatter of repeated measurements with their distance from the fit."""
    unit = solution.residual_norm / math.sqrt(solution.extent.total_weight) or 1.0

    def work(rows: Rows, r: Array) -> list[tuple[Array, Array, Array, float]]:
        return [_pooled(_row_keys(rows), rows.weighted(np.ones(len(r))), r / unit)]

    parts = passes.sum(solution.residual, work)
    keys, totals, means, pure = _pooled(
        *(np.concatenate([part[k] for part in parts]) for k in range(3))
    )
    pure += sum(part[3] for part in parts)
    df, df_pure = len(keys) - solution.rank, solution.extent.n_rows - len(keys)
    if not df_pure:
        raise DataError(
            "The lack-of-fit test needs repeated measurements, but no two rows have the same "
            "terms. To look for a bend without them, use diagnose."
        )
    if df < 1:
        raise DataError(
            f"The lack-of-fit test needs more than {len(keys):,} distinct rows of terms, as the "
            "model passes through all their means. Use fewer terms, or measure at more points."
        )
    value = float(totals @ np.square(means) / df / np.float64(pure / df_pure))
    return Test.f("Lack of fit", value if solution.residual_norm else math.nan, df, df_pure)


def _monotone_grid(curve: Curve, low: float, high: float) -> tuple[Array, float]:
    """Points from the range outward, as far as the curve keeps its direction; and that sign."""
    steps = (high - low) * _OUTER_STEPS
    # A logarithm or a root ends at 0, which may be much nearer than the first step.
    below, above = np.append(low - steps, low * _SHARES), np.append(high + steps, high * _SHARES)
    below, above = np.unique(below[below < low]), np.unique(above[above > high])
    grid = np.concatenate([below, np.linspace(low, high, _GRID), above])
    means, first, last = curve(grid)[0], len(below), len(below) + _GRID - 1
    sign = np.sign(means[last] - means[first])
    changes = sign * np.diff(means)
    if not (changes[first:last] > 0).all():
        raise DataError(
            "The fitted curve is flat or turns within the range of the data, so a response does "
            "not point to one value. Fit only the part of the range where it rises or falls."
        )
    rounding = 1e-13 * np.abs(means[[first, last]]).max()  # points near 0 may tie
    turns = np.flatnonzero(~(changes >= -rounding) | ~np.isfinite(changes))
    start = turns[turns < first].max(initial=-1) + 1
    return grid[start : turns[turns >= last].min(initial=len(changes)) + 1], sign


def invert(
    curve: Curve,
    low: float,
    high: float,
    y: Array,
    noise: Array,
    critical: float,
) -> tuple[Array, Array, Array, Array]:
    """The x at which the curve gives y, its standard error, and its interval (Fieller's).

    `curve` gives means and their standard errors. `noise` is the standard error of each y. The
    interval is the stretch around x whose band holds y. If that has no end on one side, it takes
    in every x whose band holds y.
    """
    grid, sign = _monotone_grid(curve, low, high)
    means, errors = curve(grid)

    def excess(mean: Array, error: Array, target: Array, spread: Array, side: int) -> Array:
        return sign * (mean - target) + (side * critical * np.hypot(error, spread) if side else 0.0)

    def crossing(side: int, outermost: bool = False) -> Array:
        """Where the mean (0), or an edge of the band, reaches y."""
        cells = np.empty(len(y), dtype=np.intp)
        for start in range(0, len(y), 1024):
            part = slice(start, start + 1024)
            past = excess(means, errors, y[part, None], noise[part, None], side) > 0
            if (side < 0) == outermost:
                cells[part] = len(grid) - 1 - past[:, ::-1].argmin(axis=1)
            else:
                cells[part] = past.argmax(axis=1) - 1
        is_found = (cells >= 0) & (cells < len(grid) - 1)
        left, right = grid[cells * is_found], grid[cells * is_found + 1]
        for _ in range(60):
            middle = left + (right - left) / 2
            past = excess(*curve(middle), y, noise, side) > 0
            left, right = np.where(past, left, middle), np.where(past, middle, right)
        return np.where(is_found, left, -side * math.inf if side else math.nan)

    x = crossing(0)
    step = 1e-6 * np.maximum(high - low, np.abs(x - low))
    step = np.minimum(step, 1e-4 * np.minimum(x - grid[0], grid[-1] - x))
    slope = (curve(x + step)[0] - curve(x - step)[0]) / ((x + step) - (x - step))
    bounds = np.array([crossing(1), crossing(-1)])
    if (is_endless := np.isinf(bounds).any(axis=0)).any():
        bounds = np.where(is_endless, [crossing(1, True), crossing(-1, True)], bounds)
    bounds[:, np.isnan(x * critical * noise)] = np.nan
    return x, np.hypot(curve(x)[1], noise) / np.abs(slope), bounds[0], bounds[1]
