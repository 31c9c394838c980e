"""Huber, power and the user's own losses: where Newton's method starts, and Huber's scale."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass

import numpy as np

from plumbfit.errors import ConvergenceError
from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import EPS, Doubled
from plumbfit.losses import Huber, Power, SmoothLoss
from plumbfit.solvers.folding import folded
from plumbfit.solvers.medians import Bracket, median_size
from plumbfit.solvers.newton import TOLERANCE, Minimum, Objective, finish, minimise
from plumbfit.solvers.powers import solve_high_power
from plumbfit.solvers.working import MOST_HELD, Passes

HUBER_THRESHOLD = 1.345  # in units of the scale: 95% efficient on Gaussian noise
MAD_OF_GAUSSIAN = 0.6745  # to the digits that MASS::rlm uses
UNIT_HUBER = Huber(1.0)

_ROUGH = 1e-2  # a tolerance for fits that are only a start for another
_MOST_SCALES = 200


@dataclass(slots=True)
class Optimum:
    line: Combination
    error: float  # in a fitted value
    scale: float = math.nan  # Huber's, where it was estimated
    is_unique: bool = True
    usual: float = 0.0  # a residual's size, to judge the error by where the coefficients are 0
    tie: float = 0.0  # of a vertex: residuals up to this size may be only its rounding


def subsample(passes: Passes, line: Combination) -> Passes | None:
    """A share of the rows that is worth fitting first, if there are that many."""
    size = int(max(10 * math.sqrt(passes.n_rows), 40 * passes.coordinates.rank, 2000))
    if passes.n_rows < 6 * size:
        return None
    sample = passes.sample(line, size)
    return sample if sample.n_rows > passes.coordinates.rank else None


def change_threshold(objective: Objective, found: Minimum, threshold: float) -> Combination:
    """Give a Huber objective a new threshold. If no row changes sides, this is its new minimum."""
    point = found.point
    assert point.drift is not None
    drift = point.newton(point.drift) * (threshold / objective.unit - 1)
    line = objective.moved(point, found.step + drift)
    objective.unit = threshold
    return line


def largest_residual(passes: Passes, line: Combination) -> float:
    return passes.largest(line, lambda _, r: np.abs(r))


def solve_smooth(passes: Passes, loss: SmoothLoss, line: Combination) -> Optimum:
    """Starts from the least squares `line`."""
    if isinstance(loss, Huber):
        sample = subsample(passes, line)
        if loss.delta is None:
            start = sample and _with_scale(sample, line, None, _ROUGH)
            if start and not start.scale:
                start.scale = median_size(passes, start.line) / MAD_OF_GAUSSIAN or math.nan
            if start and start.scale > 0:
                start = _closer(passes, start)
                return _with_scale(passes, start.line, start.scale, TOLERANCE, 1e-3)
            return _with_scale(passes, line, None, TOLERANCE)
        if sample is not None:
            line = _with_threshold(sample, line, loss.delta, median_size(sample, line), _ROUGH).line
        return _with_threshold(
            passes, line, loss.delta, median_size(sample or passes, line), TOLERANCE
        )
    # A high power rests on the few largest residuals, so a sample would be no guide to it.
    unit = largest_residual(passes, line) if isinstance(loss, Power) else 1.0
    if isinstance(loss, Power) and loss.k > 2:
        line, error, usual = solve_high_power(passes, loss, line, unit)
        return Optimum(line, error, usual=usual)
    objective = Objective(passes, loss, unit)
    found = minimise(objective, line)
    return Optimum(finish(objective, found), found.error, usual=_usual(objective, found))


def _usual(objective: Objective, found: Minimum) -> float:
    scale = found.point.scale
    if isinstance(objective.loss, Huber | Power):
        return min(scale, objective.unit)
    return scale if scale < math.inf else 0.0


def _closer(passes: Passes, start: Optimum) -> Optimum:
    """In two passes, most often the solution itself. The caller checks it on all rows."""
    if passes.coordinates.whitens:
        return start
    first = _with_scale(passes, start.line, start.scale, 0.5)
    margin = min(first.error / 3, first.scale * min(0.07, 1e5 / passes.n_rows))
    if not first.scale:
        return start
    near = folded(
        passes, first.line, HUBER_THRESHOLD * first.scale, MAD_OF_GAUSSIAN * first.scale, margin
    )
    with contextlib.suppress(ConvergenceError):
        found = (
            _with_scale(near, first.line, first.scale, TOLERANCE / 100) if near.n_rows else first
        )
        if abs(found.scale - first.scale) < 4 * margin:
            return found
    return first


def _with_threshold(
    passes: Passes, line: Combination, delta: float, usual: float, tolerance: float
) -> Optimum:
    """A threshold far below the `usual` residual leaves Newton few rows, so it falls in stages."""
    floor = 16 * passes.coordinates.rounding(line)
    objective = Objective(passes, UNIT_HUBER, max(delta, usual / 2))
    while objective.unit > delta:
        found = minimise(objective, line, _ROUGH, 30)
        lower = objective.unit / 8
        line = change_threshold(objective, found, lower if lower > max(delta, floor) else delta)
        floor = 16 * passes.coordinates.rounding(line)
    if delta > 1e30 * usual > 0:  # keeps the residuals' squares from vanishing in this unit
        objective.loss, objective.unit = Huber(min(delta / usual, 1e300)), usual
    found = minimise(objective, line, tolerance)
    return Optimum(
        finish(objective, found) if tolerance == TOLERANCE else found.point.line,
        found.error,
        usual=_usual(objective, found),
    )


def _with_scale(
    passes: Passes, line: Combination, scale: float | None, tolerance: float, change: float = 0.03
) -> Optimum:
    """The scale s at which the fit's median |residual| is 0.6745 s, by secant steps on s.

    `change` is the share by which `scale` is expected to be off.
    """
    at = passes.coordinates
    if scale is None:
        scale = median_size(passes, line) / MAD_OF_GAUSSIAN
    if scale <= at.rounding(line):
        return Optimum(line, 0.0, 0.0)
    objective = Objective(passes, UNIT_HUBER, HUBER_THRESHOLD * scale)
    low, high, earlier, first_scale = 0.0, math.inf, None, scale
    for _ in range(_MOST_SCALES):
        reach = min(max(3 * change, 100 / passes.n_rows), 0.04, MOST_HELD / passes.n_rows)
        reach = reach if passes.is_large else 1.0
        middle = MAD_OF_GAUSSIAN * scale
        objective.also = Bracket(
            middle * (1 - reach), middle * (1 + reach) if reach < 1 else math.inf
        )
        found = minimise(objective, line, max(tolerance, min(change / 2, 0.02)))
        median = Bracket.median(passes, found.point.extra)
        if median is None and passes.fold is not None:
            break
        if median is None:
            median = median_size(passes, found.point.line)
        gap, rounding = median / MAD_OF_GAUSSIAN - scale, at.rounding(found.point.line)
        noise = 0.0 if found.point.line.exact else 16 * math.ulp(at.size(found.point.line))
        if max(abs(gap), found.error) <= tolerance * scale + noise and scale > rounding:
            # A scale that is on its way to 0 also ends in steps that rounding hides.
            if scale < 1e4 * noise and (exact := _on_plane(passes, _at_zero(objective, found))):
                return exact
            return Optimum(
                finish(objective, found), found.error + abs(gap), scale + gap, usual=scale
            )
        if abs(gap) > 10 * found.error:  # then its sign can be trusted
            low, high = (scale, high) if gap > 0 else (low, scale)

        following = scale + gap
        if earlier is not None and earlier[0] != scale and abs(gap) > found.error:
            rate = (gap - earlier[1]) / (scale - earlier[0])
            following = scale - gap / rate if rate < 0 else scale + 4 * gap
        if following <= 1e-6 * scale or scale <= rounding:
            plane = _at_zero(objective, found)
            if exact := _on_plane(passes, plane):
                return exact
            # The plane y = 0 has no rounding, so that no approach to it would pass that test.
            if scale < EPS * first_scale and at.rounding(plane) < rounding / 100:
                zero = zero_line(plane)
                if not median_size(passes, zero):
                    return Optimum(zero, 0.0, 0.0)
        following = min(
            max(following, min(scale / 16, scale + gap), scale / 1e4), 4 * max(scale, scale + gap)
        )
        if not low <= following <= high:
            following = math.sqrt(low * high) if low and high < math.inf else scale + gap
        earlier, change = (scale, gap), abs(following / scale - 1)
        scale, line = following, change_threshold(objective, found, HUBER_THRESHOLD * following)
    raise ConvergenceError(
        "The scale for Huber's loss did not settle. Give the threshold yourself, as in "
        'loss=Huber(delta=1), or use loss="absolute".'
    )


def _at_zero(objective: Objective, found: Minimum) -> Combination:
    return change_threshold(Objective(objective.passes, UNIT_HUBER, objective.unit), found, 0.0)


def _on_plane(passes: Passes, plane: Combination) -> Optimum | None:
    """If most rows lie on one plane, the median is in proportion to the scale, which is then 0."""
    if median_size(passes, plane) > 4 * passes.coordinates.rounding(plane):
        return None
    return Optimum(_through(passes, plane), 0.0, 0.0)


def zero_line(like: Combination) -> Combination:
    coef = np.append(np.zeros(len(like.shift) - 1), 1.0)
    return Combination(np.append(like.shift[:-1], 0.0), Doubled.of(coef), like.exact)


def _through(passes: Passes, plane: Combination) -> Combination:
    """One more step toward the rows that lie on the plane, which polishes the last digits."""
    objective = Objective(passes, UNIT_HUBER, 64 * passes.coordinates.rounding(plane))
    point = objective.at(plane)
    assert point.drift is not None
    return objective.moved(point, point.newton(point.descent - point.drift))
