"""Come close to a quantile fit, by Newton's method on its loss with the corner rounded."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import Array
from plumbfit.losses import Huber
from plumbfit.solvers.newton import Objective, Point, minimise, resolution
from plumbfit.solvers.smooth import change_threshold
from plumbfit.solvers.solution import times
from plumbfit.solvers.working import Passes

_CLOSE = 0.4  # a Newton step, in half-widths, that is taken without checking where it leads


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


def enough(passes: Passes) -> int:
    """How many rows near the fit are enough to hold the exact one among them."""
    return int(max(400, 16 * passes.coordinates.rank, min(3 * math.sqrt(passes.n_rows), 20_000)))


@dataclass(slots=True)
class Widths:
    """What one fit has learned of the residuals' sizes, for those that follow it."""

    usual: float
    band: float = 0.0  # within which there were just enough rows
    above_ties: float = 0.0  # if ties made those too many: the last width that shed some


@dataclass
class _Narrow(Objective):
    """The rounded loss. Its points also count the rows within the rounding.

    Where there are few of those, as in a rare level, Newton would step far beyond all its rows.
    So every direction gets some of the curvature that evenly dense residuals would give.
    """

    @staticmethod
    def of(passes: Passes, tau: float, width: float) -> _Narrow:
        objective = _Narrow(passes, _Rounded(tilt=2 * tau - 1), width)
        objective.also = lambda _, r: np.count_nonzero(np.abs(r) <= objective.unit)
        return objective

    def at(self, line: Combination) -> Point:
        point, passes = super().at(line), self.passes
        assert point.hessian is not None
        even = passes.n_rows * self.unit / (2 * passes.widths.usual)
        least, whitener = min(point.curvatures, even) / 10, passes.coordinates.whitener
        step = point.newton(point.descent)
        if not step.dot(point.descent) < least * passes.coordinates.distance(step) ** 2:
            return point
        values, axes = np.linalg.eigh(whitener @ point.hessian @ whitener.T)
        axes, values = axes.T @ whitener, np.maximum(values, least)
        point.solve = lambda vector: times(axes.T, times(axes, vector) / values)
        return point


def from_nearby(
    passes: Passes, tau: float, line: Combination, width: float
) -> tuple[Combination, int] | None:
    """Where the residuals are evenly dense, a Newton step or two go all the way."""
    objective = _Narrow.of(passes, tau, width)
    found = minimise(objective, line, _CLOSE, 4)
    is_near = found.converged and found.point.extra > enough(passes) / 4
    return (objective.moved(found.point, found.step), found.point.extra) if is_near else None


def approach(
    passes: Passes, tau: float, line: Combination, width: float, wanted: int
) -> tuple[Combination, float, int]:
    """Narrow the rounding until about `wanted` rows lie within it, or those that do are ties."""
    at = passes.coordinates

    def floor() -> float:
        return 1e4 * resolution(at, line)

    objective = _Narrow.of(passes, tau, max(width, floor(), 1e-290))
    earlier, narrowest, last_gain = math.inf, objective.unit * 1e-20, 0.0
    while True:
        found = minimise(objective, line, _CLOSE, 15)
        line, n_near = objective.moved(found.point, found.step), found.point.extra
        if n_near <= 1.5 * wanted or objective.unit <= max(2 * floor(), narrowest):
            passes.widths.above_ties = last_gain if n_near > 1.5 * wanted else 0.0
            return line, objective.unit, n_near
        ratio = 1 / 32
        if n_near <= 0.7 * earlier:
            ratio, last_gain = max(wanted / n_near, 1 / 16), objective.unit
        line = change_threshold(objective, found, max(objective.unit * ratio, floor()))
        earlier = n_near
