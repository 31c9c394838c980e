"""Powers above 2, under which small residuals are lost in the rounding of large ones.

A term that rests only on small residuals, such as that of a rare level, is left alone at first.
It is then minimised over just the rows that it moves, in their own unit.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import EPS, Array
from plumbfit.losses import Power
from plumbfit.solvers.newton import Objective, Point, finish, minimise
from plumbfit.solvers.working import Passes, Rows

_FLAT = 1e-6  # of the greatest curvature along any direction
_QUIET = 1e-4  # of the greatest curvature of any row


@dataclass
class _Stage(Objective):
    """The loss along some directions, summed over only the rows that those move."""

    directions: Array | None = None  # orthonormal columns in whitened coordinates, or None for all
    doubt: float = 0.0  # how far rounding may hide the minimum along flat directions, in `unit`

    def _along(self, rows: Rows) -> Array:
        whitened = self.passes.coordinates.whiten(rows.block)
        return whitened if self.directions is None else self.directions.T @ whitened

    def scaled(self, rows: Rows, residuals: Array) -> Array:
        r = super().scaled(rows, residuals)
        if self.directions is None:
            return r
        return np.where(np.abs(self._along(rows)).max(axis=0) > 1e-7, r, 0.0)

    def at(self, line: Combination) -> Point:
        point, at = super().at(line), self.passes.coordinates
        assert point.hessian is not None
        if not np.isfinite(point.hessian).all() or not point.curvatures:
            return point
        basis = at.whitener.T if self.directions is None else at.whitener.T @ self.directions
        values, vectors = np.linalg.eigh(basis.T @ point.hessian @ basis)
        if self.directions is None and values[0] >= _FLAT * values[-1]:
            self.doubt = 0.0
            return point
        spread = max(1.0, values[-1] / point.curvatures) * (1.0 if at.whitens else at.amplification)
        noise = 64 * EPS * point.slopes * math.sqrt(spread)
        basis, values = basis @ vectors, np.maximum(values, 16 * EPS * values[-1])
        is_flat, descent = values < _FLAT * values[-1], point.descent @ basis
        descent[is_flat & (np.abs(descent) <= noise)] = 0.0
        self.doubt = noise / values[0] if is_flat[0] else 0.0
        whitened = (
            vectors @ descent if self.directions is None else self.directions @ vectors @ descent
        )
        point.descent = np.linalg.solve(at.whitener, whitened)
        step = basis @ (descent / values)
        point.solve = lambda _: step
        return point

    def unfelt(self, line: Combination) -> Array:
        """Those of the directions that move none of the rows with the most curvature."""

        def curvatures(rows: Rows, r: Array) -> Array:
            return rows.weighted(self.loss.curvature(self.scaled(rows, r)))

        most = self.passes.largest(line, curvatures)

        def work(rows: Rows, r: Array) -> Array:
            loud = self._along(rows)[:, curvatures(rows, r) >= _QUIET * most]
            return loud @ loud.T

        values, vectors = np.linalg.eigh(self.passes.sum(line, work))
        vectors = vectors[:, values < 1e-13 * values[-1]]
        return vectors if self.directions is None else self.directions @ vectors


def _rests_on_zeros(stage: _Stage, point: Point) -> bool:
    """Without an intercept, a row of zeros, which nothing moves, may drown out all the others."""
    if stage.passes.problem.design.intercept:
        return False
    assert point.hessian is not None
    whitener = stage.passes.coordinates.whitener
    return bool(stage.doubt or np.vdot(whitener @ point.hessian, whitener) < point.curvatures / 100)


def solve_high_power(
    passes: Passes, loss: Power, line: Combination, unit: float
) -> tuple[Combination, float, float]:
    """The minimum, its error in a fitted value, and the size of residual that decides it."""
    stage, error, usual = _Stage(passes, loss, unit), 0.0, 0.0
    while True:  # each stage has fewer rows or directions than the last
        found = minimise(stage, line)
        if stage.directions is None and _rests_on_zeros(stage, found.point):
            stage.directions, line = np.eye(passes.coordinates.rank), found.point.line
            stage.unit = stage.largest(line) or stage.unit
            continue
        line, error = finish(stage, found), error + found.error
        usual = usual or min(found.point.scale, stage.unit)
        if not stage.doubt:
            return line, error, usual
        directions = stage.unfelt(line)
        if not directions.size:
            return line, error + min(stage.doubt, 1.0) * stage.unit, usual
        stage.directions = directions
        stage.unit = stage.largest(line)
        if stage.unit <= 4 * EPS * usual:
            return line, error, usual
