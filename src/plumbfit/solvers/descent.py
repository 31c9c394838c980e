"""Gradient descent: full batch, mini-batch or stochastic, with or without momentum."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from plumbfit.errors import ConvergenceError
from plumbfit.kernels.block import Block, Combination
from plumbfit.kernels.doubled import EPS, Array, Doubled, nearest
from plumbfit.kernels.moments import totals
from plumbfit.losses import Power, SmoothLoss, Squared
from plumbfit.solvers.descent_settings import GradientDescent, History, Recorder
from plumbfit.solvers.newton import Objective, Point, derivatives
from plumbfit.solvers.smooth import Optimum, largest_residual
from plumbfit.solvers.solution import Solution, norm, times, unshift
from plumbfit.solvers.working import Passes, Rows

_BLOWN_UP = 1e8  # times the first loss


class Descent:
    """The variables are the coefficients of (column - centre) / spread, by position."""

    def __init__(
        self, passes: Passes, loss: SmoothLoss, settings: GradientDescent, first: Solution
    ) -> None:
        self.passes, self.loss, self.settings = passes, loss, settings
        at = passes.coordinates
        self.first = int(not passes.problem.design.intercept)
        self.centre, self.spread = np.zeros(len(at.shift) + 1), np.ones(len(at.shift))
        self.active = np.arange(len(at.shift)) >= self.first
        if settings.standardize:
            self.centre = first.residual.shift
            self.active = np.isin(np.arange(len(at.shift)), at.kept)
            self.spread = np.where(self.active, at.spreads, 1.0)
        self.unit = 1.0  # residuals are divided by this, where the loss allows it
        if settings.learning_rate is None and isinstance(loss, Power | Squared):
            self.unit = largest_residual(passes, self.line(0 * self.spread)) or 1.0
        self.recorder = Recorder(len(self.spread))

    def line(self, v: Array) -> Combination:
        return Combination(self.centre, Doubled.of(np.append(-v / self.spread, 1.0)))

    def at(self, line: Combination) -> Point:
        """As `Objective.at`, in this class's variables."""

        def work(rows: Rows, residuals: Array) -> tuple[Array, Array]:
            r = residuals / self.unit
            slope, curvature = self._derivatives(r)
            sums = np.array(
                [rows.total(self.loss(r)), rows.total(np.abs(slope)), rows.total(curvature)]
            )
            return sums, totals(rows.block, self.centre, rows.weighted(slope))

        (value, slopes, curvatures), descent = self.passes.sum(line, work)
        scale = self.unit * slopes / curvatures if curvatures > 0 else math.inf
        return Point(
            line,
            value,
            descent * self.active / self.spread,
            scale,
            slopes,
            curvatures,
            extra=descent,
        )

    def _derivatives(self, r: Array) -> tuple[Array, Array]:
        if self.settings.learning_rate is None:
            return derivatives(self.loss, r)
        return self.loss.slope(r), derivatives(self.loss, r)[1]

    def moved(self, point: Point, step: Array) -> Combination:
        coef = point.line.coef.hi - np.append(step * self.unit / self.spread, 0.0)
        return Combination(self.centre, Doubled.of(coef))

    search = Objective.search

    def run(self) -> tuple[Optimum, History, bool]:
        settings = self.settings
        start = self.at(self.line(0 * self.spread))
        if settings.batch_size is not None:
            points = self._in_batches(start)
        else:
            points = (
                self._searching(start) if settings.learning_rate is None else self._fixed(start)
            )
        last = settings.max_steps if settings.steps is None else settings.steps
        point, step = start, 0
        while True:
            self._record(step, point)
            error = self._distance(point)
            size = self.passes.coordinates.size(self._recentred(point.line)) + min(
                point.scale, self.unit * 1e-3
            )
            converged = error <= settings.tolerance * size + 8 * EPS * self._reach(point.line)
            blown_up = settings.steps is None and point.value > _BLOWN_UP * abs(start.value) > 0
            if blown_up or not math.isfinite(point.value + norm(point.descent)):
                rate = settings.learning_rate
                advice = (
                    "Check the loss"
                    if rate is None
                    else f"Lower learning_rate from {rate:g}, or leave it out"
                )
                raise self._failure(
                    f"diverged: the loss grew to {self.recorder.history().loss[-1]:.3g} by step {step}",
                    advice,
                )
            if step == last or (converged and settings.steps is None):
                break
            point, step = (
                point if converged and settings.learning_rate is None else next(points),
                step + 1,
            )
        if not converged and settings.steps is None:
            if settings.learning_rate is None:
                advice = (
                    'Raise max_steps or, if the terms are strongly correlated, use solver="auto"'
                )
            else:
                advice = "Raise max_steps, leave out learning_rate, or pass steps to accept an unfinished fit"
            raise self._failure(f"did not converge in {last:,} steps", advice)
        return Optimum(point.line, error), self.recorder.history(), converged

    def _failure(self, what: str, advice: str) -> ConvergenceError:
        return ConvergenceError(f"Gradient descent {what}. {advice}.", self.recorder.history())

    def _reach(self, line: Combination) -> float:
        """The size of the terms in a residual, whose rounding no step can get under."""
        at = self.passes.coordinates
        return float(
            np.abs(line.coef.hi[:-1]).dot(at.spreads + np.abs(at.shift - self.centre[:-1]))
        )

    def _recentred(self, line: Combination) -> Combination:
        coef = line.coef.hi.copy()
        coef[0] = 0.0
        return Combination(line.shift, Doubled.of(coef))

    def _distance(self, point: Point) -> float:
        """To the optimum, in fitted values: the whitened gradient over the mean curvature."""
        at = self.passes.coordinates
        shifted = point.extra + (self.centre[:-1] - at.shift) * point.extra[0]
        gradient = norm(times(nearest(at.root), shifted))
        if not gradient:
            return 0.0
        return self.unit * gradient / point.curvatures if point.curvatures > 0 else math.inf

    def _record(self, step: int, point: Point) -> None:
        # Back from the unit of the residuals and the weights' mean of 1.
        degree = self.loss.k if isinstance(self.loss, Power) else 2.0
        factor = self.passes.coordinates.mean_weight * np.float64(self.unit) ** degree
        gradient = (point.extra + self.centre[:-1] * point.extra[0])[self.first :]
        coef = unshift(-point.line.coef.hi[:-1], None, self.centre)[self.first :] + 0.0
        self.recorder.add(step, point.value * factor, norm(gradient) * factor / self.unit, coef)

    def _rate(self, n_rows: int) -> float:
        """The user's learning rate, for a sum over rows whose weights have a mean of 1."""
        rate = self.settings.learning_rate or 0.0
        return (
            rate / n_rows
            if self.settings.standardize
            else rate * self.passes.coordinates.mean_weight
        )

    def _fixed(self, point: Point) -> Iterator[Point]:
        velocity, rate = 0 * point.descent, self._rate(self.passes.n_rows)
        while True:
            velocity = (self.settings.momentum or 0.0) * velocity + rate * point.descent
            yield (point := self.at(self.moved(point, velocity)))

    def _searching(self, point: Point) -> Iterator[Point]:
        """Each step goes to the lowest point along its direction."""
        direction = point.descent
        length = 1 / max(point.curvatures, self.passes.n_rows * 1e-6)
        while True:
            following, t = self.search(point, direction * length, 0.01)  # type: ignore[misc]
            new, old, momentum = following.descent, point.descent, self.settings.momentum
            if momentum is None:  # Polak and Ribière's, which ends a quadratic in p steps
                momentum = max(0.0, new.dot(new - old) / old.dot(old))
            direction, length = new + momentum * direction, length * (t or 1.0)
            if not direction.dot(new) > 0 or not t:
                direction = new
            yield (point := following)
            if isinstance(self.loss, Power) and 0 < point.value < 1e-30:
                self.unit *= point.value ** (1 / self.loss.k)
                point = self.at(point.line)
                direction, length = point.descent, 1 / point.curvatures

    def _shuffled(
        self, line: Combination, rng: np.random.Generator
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Each batch's rows as variables, with their residuals at `line` and their weights."""
        for rows, residuals in self.passes.map(line, lambda rows, r: (rows, r)):
            order = rng.permutation(len(residuals))
            z = self._variables(rows.block).T[order]
            yield (
                z,
                residuals[order] / self.unit,
                np.ones(len(z)) if rows.weights is None else rows.weights[order],
            )

    def _variables(self, block: Block) -> Array:
        return (block.columns()[:-1] - self.centre[:-1, None]) * (self.active / self.spread)[
            :, None
        ]

    def _in_batches(self, point: Point) -> Iterator[Point]:
        """Without a learning rate, each update is corrected by the last full gradient (SVRG).

        That takes the noise out as the fit nears the optimum, so that it really converges.
        """
        settings, n = self.settings, self.passes.n_rows
        size, momentum = min(settings.batch_size or n, n), settings.momentum or 0.0
        rng, velocity = np.random.default_rng(settings.seed), 0 * point.descent
        corrects, rate = settings.learning_rate is None, self._rate(size)
        if corrects:
            usual = norm(self.active * (self.passes.coordinates.spreads / self.spread)) ** 2
            rate = (
                (1 - momentum) * n / (2 * max(point.curvatures, n * 1e-3) * usual * (1 + size / 4))
            )
        while True:
            change, mean = 0 * velocity, point.descent / n
            for z, residuals, weights in self._shuffled(point.line, rng):
                anchors = self.loss.slope(residuals) if corrects else 0 * residuals
                for start in range(0, len(z), size):
                    part = slice(start, start + size)
                    slopes = self.loss.slope(residuals[part] - z[part].dot(change)) - anchors[part]
                    descent = (slopes * weights[part]).dot(z[part])
                    velocity = momentum * velocity + rate * (
                        descent + len(slopes) * mean if corrects else descent
                    )
                    change += velocity
            following = self.at(self.moved(point, change))
            if corrects:
                # For a convex loss, a gradient that points back this hard means an overshoot.
                gained = (point.descent + following.descent).dot(change)
                if not (gained > 0 and following.value <= point.value + 1e-9 * abs(point.value)):
                    following, rate, velocity = point, rate / 3, 0 * change
                    velocity[:] = 0.0
                elif following.descent.dot(change) > 0.3 * point.descent.dot(change):
                    rate *= 1.5
            yield (point := following)
