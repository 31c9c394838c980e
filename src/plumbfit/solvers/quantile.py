"""Quantile and absolute losses: an exact vertex, from few passes and few rows in memory.

Newton's method on a slightly rounded loss comes close. The rows near that fit are then kept, and
all others folded into one linear term (after Portnoy and Koenker 1997). The simplex method solves
this small problem, and a pass checks that no folded row has changed sides.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.errors import ConvergenceError
from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import EPS, Array, Indices
from plumbfit.losses import Huber
from plumbfit.solvers.medians import median_size
from plumbfit.solvers.newton import Objective, minimise
from plumbfit.solvers.simplex import Simplex
from plumbfit.solvers.smooth import Optimum, change_threshold, subsample
from plumbfit.solvers.solution import times
from plumbfit.solvers.working import Passes, Rows

_BAND = 1.6  # rows are kept up to this many times the rounding's half-width
_MOST_ROUNDS = 200


@dataclass(frozen=True)
class _Rounded(Huber):
    """Twice the quantile loss, with its corner rounded between -1 and 1."""

    delta: float = 1.0
    tilt: float = 0.0

    def __call__(self, r: Any) -> Array:
        inside = super().slope(r)
        return (inside + self.tilt) * r - inside * inside / 2

    def slope(self, r: Any) -> Array:
        return super().slope(r) + self.tilt


def _enough(passes: Passes) -> int:
    """How many rows near the fit are enough to hold the exact one among them."""
    return int(max(400, 16 * passes.coordinates.rank, min(3 * math.sqrt(passes.n_rows), 20_000)))


def solve_quantile(passes: Passes, tau: float, line: Combination) -> Optimum:
    at = passes.coordinates
    if passes.n_rows <= 4 * _enough(passes):
        width, share = math.inf, 1.0
    else:
        sample = subsample(passes, line)
        width = median_size(sample or passes, line)
        if sample is not None:
            line, width, _ = _approach(
                sample, tau, line, width, max(_enough(sample), sample.n_rows // 8)
            )
        line, width, n_near = _approach(passes, tau, line, width, _enough(passes))
        share = min(1.0, 2 * _enough(passes) / max(n_near, 1))
    for _ in range(_MOST_ROUNDS):
        found, is_unique = _exact(passes, tau, line, width, share)
        # Residuals carry the rounding of the line they were taken from, so a far start is redone.
        if at.rounding(line) <= 64 * at.rounding(found) or width < math.inf:
            break
        line = found
    return Optimum(found, 4 * EPS * at.size(found) * at.rank, is_unique=is_unique)


def _approach(
    passes: Passes, tau: float, line: Combination, width: float, wanted: int
) -> tuple[Combination, float, int]:
    """Narrow the rounding until about `wanted` rows lie within it, or those that do are ties."""
    at = passes.coordinates

    def floor() -> float:
        return 1e4 * at.rounding(line)

    objective = Objective(passes, _Rounded(tilt=2 * tau - 1), max(width, floor(), 1e-200))
    objective.also = lambda _, r: np.count_nonzero(np.abs(r) <= objective.unit)
    earlier, narrowest = math.inf, objective.unit * 1e-20
    while True:
        found = minimise(objective, line, 0.1, 15)
        line, n_near = objective.moved(found.point, found.step), found.point.extra
        if n_near <= 1.5 * wanted or objective.unit <= max(2 * floor(), narrowest):
            return line, objective.unit, n_near
        ratio = 1 / 32 if n_near > 0.7 * earlier else max(wanted / n_near, 1 / 8)
        line, earlier = (
            change_threshold(objective, found, max(objective.unit * ratio, floor())),
            n_near,
        )


def _is_drawn(numbers: Indices, share: float) -> Any:
    return numbers * (math.sqrt(5) - 1) / 2 % 1 < share


def _exact(
    passes: Passes, tau: float, line: Combination, width: float, share: float
) -> tuple[Combination, bool]:
    """Of the rows within the band, a `share` is kept. The others, being ties, need not be."""
    at = passes.coordinates

    def folded_slopes(rows: Rows, residuals: Array) -> Array:
        return rows.weighted((residuals / (2 * width)).clip(-0.5, 0.5) + (tau - 0.5))

    def collect(rows: Rows, residuals: Array, index: Indices) -> list[tuple[Any, ...]]:
        some = rows.take(index)
        weights = np.ones(len(index)) if some.weights is None else some.weights
        slopes = folded_slopes(some, residuals[index])
        return [(at.whiten(some.block), residuals[index], weights, slopes, rows.numbers()[index])]

    def split(rows: Rows, residuals: Array) -> tuple[Any, ...]:
        near = np.flatnonzero(np.abs(residuals) <= _BAND * width)
        if share < 1:
            near = near[_is_drawn(rows.numbers()[near], share)]
        if len(near) == len(residuals):
            return np.zeros(at.rank), collect(rows, residuals, near)
        slopes = folded_slopes(rows, residuals)
        slopes[near] = 0.0
        return rows.products(None, slopes)[:, 0], collect(rows, residuals, near)

    def joined(parts: list[tuple[Any, ...]]) -> list[Any]:
        return [np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)]

    pull, parts = passes.sum(line, split)
    x, y, weights, _, kept = joined(parts)
    simplex = Simplex(tau, x, y, weights, times(at.whitener, pull), passes.n_rows)
    for _ in range(_MOST_ROUNDS):
        simplex.solve(at.rounding(line))
        theta = simplex.theta
        if simplex.ray is not None:
            theta = theta + simplex.ray * (1e30 * width / np.abs(simplex.ray).max())
        found = at.moved(line, times(at.whitener.T, theta))
        if width == math.inf:
            break
        zero = 16 * at.rank * (at.rounding(found) + EPS * width)
        most = max(_enough(passes), len(kept))

        def misplaced(
            rows: Rows,
            before: Array,
            found: Any = found,
            zero: float = zero,
            most: int = most,
            kept: Any = kept,
        ) -> list[Any]:
            after = found(rows.block)
            wrong = np.flatnonzero(
                ((after > zero) & (before < width)) | ((after < -zero) & (before > -width))
            )
            wrong = wrong[~np.isin(rows.numbers()[wrong], kept)] if len(wrong) else wrong
            quota = 1 + most * len(before) // passes.n_rows
            if len(wrong) > quota:  # those that the fit met first on its way
                reached = np.abs(before[wrong] / (before[wrong] - after[wrong] + zero))
                wrong = wrong[np.argpartition(reached, quota)[:quota]]
            return collect(rows, before, wrong)

        x, y, weights, slopes, numbers = joined(passes.sum(line, misplaced))
        if not len(y):
            break
        kept = np.append(kept, numbers)
        simplex.extend(x, y, weights, simplex.pull - x @ slopes)
    if simplex.ray is not None or (width < math.inf and len(y)):
        raise ConvergenceError(
            "The quantile fit did not reach its minimum. Remove terms that nearly repeat others."
        )
    return found, simplex.is_unique()
