"""Quantile and absolute losses: an exact vertex, from few passes and few rows in memory.

Newton's method on a slightly rounded loss comes close. The rows near that fit are then kept, and
all others folded into one linear term (after Portnoy and Koenker 1997). The simplex method solves
this small problem, and a pass checks that no folded row has changed sides.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plumbfit.errors import ConvergenceError
from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import EPS, Array, Indices, Mask
from plumbfit.solvers.medians import median_size
from plumbfit.solvers.newton import resolution
from plumbfit.solvers.rounded import Widths, approach, enough, from_nearby
from plumbfit.solvers.simplex import NO_MINIMUM, Simplex, length
from plumbfit.solvers.smooth import Optimum, subsample, zero_line
from plumbfit.solvers.solution import times
from plumbfit.solvers.working import Passes, Rows

_BAND = 1.6  # rows are kept up to this many times the rounding's half-width
_MOST_ROUNDS = 200


def solve_quantile(passes: Passes, tau: float, line: Combination) -> Optimum:
    """A later fit on the same passes is taken to be for a nearby tau, from the first one's line."""
    at, wanted, known = passes.coordinates, enough(passes), passes.widths
    if passes.n_rows <= 4 * wanted:
        width, n_near = math.inf, 0
    elif known and known.band and (near := from_nearby(passes, tau, line, known.band)):
        (line, n_near), width = near, known.band
    else:
        sample = subsample(passes, line)
        width = (known and known.above_ties) or median_size(sample or passes, line)
        passes.widths = known or Widths(width or 1.0)
        if sample is not None:
            sample.widths, some = (
                Widths(passes.widths.usual),
                max(enough(sample), sample.n_rows // 8),
            )
            line, width, _ = approach(sample, tau, line, width, some)
            width = sample.widths.above_ties or width
        line, width, n_near = approach(passes, tau, line, width, wanted)
    share = min(1.0, 2 * wanted / max(n_near, 1))
    if not known and width < math.inf and share == 1:
        passes.widths.band = width
    for _ in range(_MOST_ROUNDS):
        found = _exact(_Band(passes, tau, line, width), share)
        if isinstance(found, Optimum):
            return found
        # The plane y = 0 has no rounding, so that no approach to it would ever be near enough.
        line = zero_line(found) if at.rounding(found) < 1e-12 * at.rounding(line) else found
    raise ConvergenceError(NO_MINIMUM)


def _is_drawn(numbers: Indices, share: float) -> Mask:
    """By multiples of the golden ratio, in integers: row numbers may be too long for floats."""
    return numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) < share * 2.0**64


class _Held(NamedTuple):
    """Rows for the simplex method."""

    x: Array  # whitened, with one column for each row
    residuals: Array
    weights: Array
    slopes: Array  # that they would have if folded
    numbers: Indices

    @staticmethod
    def joined(parts: list[_Held]) -> _Held:
        if len(parts) == 1:
            return parts[0]
        columns: list[Any] = [np.concatenate(same, axis=-1) for same in zip(*parts, strict=True)]
        return _Held(*columns)


@dataclass(slots=True)
class _Band:
    """The rows about `line`. Within `width` of it, a folded row has the rounded loss's slope."""

    passes: Passes
    tau: float
    line: Combination
    width: float

    def _slopes(self, rows: Rows, residuals: Array) -> Array:
        return rows.weighted((residuals / (2 * self.width)).clip(-0.5, 0.5) + (self.tau - 0.5))

    def _hold(self, rows: Rows, residuals: Array, index: Indices) -> list[_Held]:
        some, r = rows if len(index) == len(residuals) else rows.take(index), residuals[index]
        weights = np.ones(len(index)) if some.weights is None else some.weights
        x = self.passes.coordinates.whiten(some.block)
        return [_Held(x, r, weights, self._slopes(some, r), rows.numbers(index))]

    def split(self, share: float) -> tuple[Array, _Held]:
        """The pull of the folded rows, and a `share` of the near ones, which may be ties."""
        at = self.passes.coordinates

        def work(rows: Rows, residuals: Array) -> tuple[Array, list[_Held]]:
            near = np.flatnonzero(np.abs(residuals) <= _BAND * self.width)
            if share < 1:
                near = near[_is_drawn(rows.numbers(near), share)]
            held = self._hold(rows, residuals, near)
            if len(near) == len(residuals):
                return np.zeros(at.rank), held
            slopes = self._slopes(rows, residuals)
            slopes[near] = 0.0
            return rows.products(None, slopes)[:, 0], held

        pull, parts = self.passes.sum(self.line, work)
        return times(at.whitener, pull), _Held.joined(parts)

    def misplaced(self, found: Combination, kept: Indices) -> _Held | None:
        """Folded rows whose slope is wrong for the side of `found` that they lie on."""
        passes, at, width = self.passes, self.passes.coordinates, self.width
        zero = 16 * at.rank * (resolution(at, found) + EPS * width)
        most, kept = max(enough(passes), len(kept)), np.sort(np.append(kept, 2**63 - 1))

        def work(rows: Rows, before: Array) -> list[_Held]:
            after = rows.residuals(found)
            wrong = np.flatnonzero(
                ((after > zero) & (before < width)) | ((after < -zero) & (before > -width))
            )
            numbers = rows.numbers(wrong)
            wrong = wrong[kept[kept.searchsorted(numbers)] != numbers]
            if not len(wrong):
                return []
            quota = 1 + most * len(before) // passes.n_rows
            if len(wrong) > quota:  # those that the fit met first on its way
                reached = np.abs(before[wrong] / (before[wrong] - after[wrong] + zero))
                wrong = wrong[np.argpartition(reached, quota)[:quota]]
            return self._hold(rows, before, wrong)

        parts = passes.sum(self.line, work)
        return _Held.joined(parts) if parts else None


def _exact(band: _Band, share: float) -> Optimum | Combination:
    """The vertex, or else a better start."""
    at = band.passes.coordinates
    pull, held = band.split(share)
    simplex = Simplex(band.tau, held.x, held.residuals, held.weights, pull, band.passes.n_rows)
    kept, rounding = held.numbers, at.rounding(band.line)
    if band.width < math.inf:
        rounding = min(rounding, resolution(at, band.line) + 64 * EPS * band.width)

    # Ties can make the band far narrower than the gap to the next row.
    beyond = max(1e30 * band.width, min(1e6 * at.response_range, 1e290))

    def line_at(theta: Array) -> Combination:
        return at.moved(band.line, times(at.whitener.T, theta))

    def is_far(theta: Array) -> bool:
        """Residuals carry the rounding of the line they were taken from."""
        return band.width == math.inf and at.rounding(band.line) > 64 * at.rounding(line_at(theta))

    for _ in range(_MOST_ROUNDS):
        if not simplex.solve(rounding, is_far):
            return line_at(simplex.theta)
        theta = simplex.theta
        if simplex.ray is not None:
            theta = theta + simplex.ray * (beyond / np.abs(simplex.ray).max())
        found = line_at(theta)
        wrong = band.misplaced(found, kept) if band.width < math.inf else None
        if wrong is None:
            if simplex.ray is not None:
                break
            tie = 16 * resolution(at, band.line) + 1e-10 * length(theta)
            error = 4 * EPS * at.size(found) * at.rank
            return Optimum(found, error, is_unique=simplex.is_unique(), tie=tie)
        kept, pull = np.append(kept, wrong.numbers), simplex.pull - wrong.x @ wrong.slopes
        simplex.extend(wrong.x, wrong.residuals, wrong.weights, pull)
    raise ConvergenceError(NO_MINIMUM)
