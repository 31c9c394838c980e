"""Gradient descent: full batch, mini-batch or stochastic, with or without momentum."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from plumbfit.errors import ConvergenceError
from plumbfit.kernels.block import Block, Combination
from plumbfit.kernels.doubled import EPS, Array, Doubled, nearest
from plumbfit.kernels.moments import totals
from plumbfit.losses import Huber, Power, SmoothLoss, Squared
from plumbfit.solvers.descent_settings import GradientDescent, History, Recorder
from plumbfit.solvers.newton import Objective, Point, Surface, derivatives
from plumbfit.solvers.smooth import Optimum, largest_residual
from plumbfit.solvers.solution import Solution, norm, times, unshift
from plumbfit.solvers.working import Passes, Rows

_BLOWN_UP = 1e8  # times the first loss

_Sweep = tuple[Array, Array, np.random.Generator]  # the change so far, the velocity, the shuffler


class Descent(Surface):
    """The variables are the coefficients of (column - centre - mean) / spread, by position.

    Lines go by `centre`, which is what the least squares pass took off, and only near the mean.
    """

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
            self.active = np.bincount(at.kept, minlength=len(at.shift)) > 0
            self.spread = np.where(self.active, at.spreads, 1.0)
        self.mean = np.zeros(len(at.shift))
        self.start = Combination(self.centre, Doubled.of(np.append(0 * self.spread, 1.0)))
        if settings.standardize and not self.first:
            self._centre_exactly()
        self.unit = 1.0  # a learning rate, like the user's own loss, is tied to the units of y
        if settings.learning_rate is None and isinstance(loss, Power | Squared | Huber):
            self.unit = largest_residual(passes, self.start) or 1.0
            if isinstance(loss, Huber) and loss.delta is not None:
                self.unit = min(self.unit, loss.delta)
                self.loss = Huber(min(loss.delta / self.unit, 1e300))
        self.recorder = Recorder(len(self.spread))
        self._is_working = settings.standardize and not at.whitens and at.rank == len(at.shift)
        self._gram: Array | None = None
        self._measured: Point | None = None  # the last that came from a pass
        if self._is_working and isinstance(loss, Squared):
            self._gram = passes.sum(
                self.start, lambda rows, _: rows.products(rows.weights, gram=True)
            )

    def _centre_exactly(self) -> None:
        def work(rows: Rows, r: Array) -> Array:
            weights = rows.weighted(np.ones(len(r)))
            return np.append(totals(rows.block, self.centre, weights), rows.total(r))

        sums = self.passes.sum(self.start, work)
        means = sums / sums[0]
        self.mean[1:], self.start.coef.hi[0] = (means[:-1] * self.active)[1:], -means[-1]
        self.spread *= np.sqrt(np.maximum(1 - (self.mean / self.spread) ** 2, 1e-12))

    def _in_variables(self, descent: Array) -> Array:
        return (descent - self.mean * descent.item(0)) * self.active / self.spread

    def at(self, line: Combination) -> Point:
        """As `Objective.at`, in this class's variables."""
        if (point := self._without_pass(line)) is None:
            point = self._measured = self._by_pass(line)
        return point

    def _without_pass(self, line: Combination) -> Point | None:
        """The gradient of squares is linear, so the columns' products carry it to another line.

        Gives None once that would cancel too many digits of the last pass.
        """
        if self._gram is None or (known := self._measured) is None:
            return None
        change = (line.coef.hi - known.line.coef.hi)[:-1]
        change[0] -= line.shift[-1] - known.line.shift[-1]
        change /= self.unit
        descent = known.extra + 2 * times(self._gram, change)
        value = known.value + change.dot(known.extra + descent) / 2
        scaled = self._in_variables(descent)
        if not (value > 1e-3 * known.value > 0 and norm(scaled) > 1e-5 * norm(known.descent)):
            return None
        share = math.sqrt(value / known.value)
        sizes = share * known.scale, share * known.slopes, known.curvatures
        return Point(line, value, scaled, *sizes, extra=descent)

    def _by_pass(self, line: Combination) -> Point:
        def work(rows: Rows, residuals: Array) -> tuple[Array, Array]:
            r = residuals / self.unit
            slope, curvature = self._derivatives(r)
            sums = np.array(
                [rows.total(self.loss(r)), rows.total(np.abs(slope)), rows.total(curvature)]
            )
            if self._is_working and rows.block.is_small:
                return sums, rows.columns.dot(rows.weighted(slope))
            return sums, totals(rows.block, self.centre, rows.weighted(slope))

        (value, slopes, curvatures), descent = self.passes.sum(line, work)
        scale = self.unit * slopes / curvatures if curvatures > 0 else math.inf
        scaled = self._in_variables(descent)
        return Point(line, value, scaled, scale, slopes, curvatures, extra=descent)

    def _derivatives(self, r: Array) -> tuple[Array, Array]:
        if self.settings.learning_rate is None:
            return derivatives(self.loss, r)
        return self.loss.slope(r), derivatives(self.loss, r)[1]

    def moved(self, point: Point, step: Array) -> Combination:
        coef, shift = point.line.coef.hi.copy(), point.line.shift.copy()
        change = step * self.unit / self.spread
        change[0] -= change.dot(self.mean)
        coef[:-1] -= change
        if self.settings.standardize and not self.first:
            # A wild response leaves the mean far from the fit, which would cost the others digits.
            shift[-1] -= coef[0]
            coef[0] += shift[-1] - point.line.shift[-1]
        return Combination(shift, Doubled.of(coef))

    def run(self) -> tuple[Optimum, History, bool]:
        """The last iterate, the way there, and whether that is the optimum."""
        settings, point = self.settings, self.at(self.start)
        if settings.batch_size is not None:
            points = self._in_batches(point)
        elif settings.learning_rate is None:
            points = self._searching(point)
        else:
            points = self._fixed(point)
        is_open = settings.steps is None
        last = settings.max_steps if settings.steps is None else settings.steps
        ceiling = _BLOWN_UP * abs(point.value) if is_open and point.value else math.inf
        for step in range(last + 1):
            self._record(step, point)
            if point.value > ceiling or not math.isfinite(point.value + norm(point.descent)):
                raise self._diverged(step)
            converged = self._has_converged(point)
            if step == last or (converged and is_open):
                break
            if not converged or settings.learning_rate is not None:
                point = next(points)
        if is_open and not converged:
            raise self._unfinished()
        error = self._distance(point)
        if converged and error and not isinstance(self.loss, Squared):
            error = max(error, self._newton_distance(point))
        found = Optimum(point.line, error, usual=self._usual(point))
        return found, self.recorder.history(), converged

    def _diverged(self, step: int) -> ConvergenceError:
        rate, loss = self.settings.learning_rate, self.recorder.history().loss[-1]
        advice = f"Lower learning_rate from {rate:g}, or leave it out" if rate else "Check the loss"
        return self._failure(f"diverged: the loss grew to {loss:.3g} by step {step}", advice)

    def _unfinished(self) -> ConvergenceError:
        advice = "Raise max_steps, leave out learning_rate, or pass steps to accept the last step"
        if self.settings.learning_rate is None:
            advice = 'Raise max_steps or, for correlated terms and rare levels, use solver="auto"'
        return self._failure(f"did not converge in {self.settings.max_steps:,} steps", advice)

    def _failure(self, what: str, advice: str) -> ConvergenceError:
        return ConvergenceError(f"Gradient descent {what}. {advice}.", self.recorder.history())

    def _usual(self, point: Point) -> float:
        return min(point.scale, self.unit) / 1e3

    def _has_converged(self, point: Point) -> bool:
        at, coef = self.passes.coordinates, np.abs(point.line.coef.hi[:-1])
        spreads = self.spread if self.settings.standardize else at.spreads
        size = coef[1:].dot(spreads[1:]) + self._usual(point)
        # No step can get under the rounding of the terms in a residual.
        rounding = 8 * EPS * coef.dot(at.spreads + np.abs(at.shift - self.centre[:-1]))
        return bool(self._distance(point) <= self.settings.tolerance * size + rounding)

    def _newton_distance(self, point: Point) -> float:
        """The mean curvature hides flat directions, where a small gradient is still far off."""
        at, line = self.passes.coordinates, point.line
        there = Objective(self.passes, self.loss, self.unit).at(line)
        # Under a power, Newton's step covers as little as 1 / (k - 1) of the way.
        factor = max(self.loss.k - 1, 1) if isinstance(self.loss, Power) else 1
        return factor * self.unit * at.distance(there.newton(there.descent))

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
        coef = unshift(-point.line.coef.hi[:-1], None, point.line.shift)[self.first :] + 0.0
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
            following, t = self.search(point, direction * length, 0.01)
            new, old, momentum = following.descent, point.descent, self.settings.momentum
            if momentum is None:  # Polak and Ribière's, which ends a quadratic in p steps
                momentum = max(0.0, new.dot(new - old) / old.dot(old))
            direction, length = new + momentum * direction, length * (t or 1.0)
            if not direction.dot(new) > 0 or not t:
                direction = new
            yield following
            point = self.rescaled(following)
            if point is not following:
                direction, length = point.descent, 1 / point.curvatures

    def _epoch(self, point: Point, sweep: _Sweep, size: int, rate: float) -> _Sweep:
        """One update for each `size` rows, which are shuffled within each batch of the source."""
        corrects, momentum = self.settings.learning_rate is None, self.settings.momentum or 0.0
        mean = point.descent / self.passes.n_rows

        def step(sweep: _Sweep, rows: Rows, residuals: Array) -> _Sweep:
            change, velocity, rng = sweep
            order = rng.permutation(len(residuals))
            z, residuals = self._variables(rows.block).T[order], residuals[order] / self.unit
            weights = np.ones(len(z)) if rows.weights is None else rows.weights[order]
            anchors = self.loss.slope(residuals) if corrects else 0 * residuals
            for start in range(0, len(z), size):
                part = slice(start, start + size)
                slopes = self.loss.slope(residuals[part] - z[part].dot(change)) - anchors[part]
                descent = (slopes * weights[part]).dot(z[part])
                velocity = momentum * velocity + rate * (
                    descent + len(slopes) * mean if corrects else descent
                )
                change += velocity
            return change, velocity, rng

        return self.passes.walk(point.line, step, sweep)

    def _variables(self, block: Block) -> Array:
        factors = self.active / self.spread
        return (block.shifted(self.centre[:-1]) - self.mean[:, None]) * factors[:, None]

    def _in_batches(self, point: Point) -> Iterator[Point]:
        """Without a learning rate, each update is corrected by the last full gradient (SVRG).

        That takes the noise out as the fit nears the optimum, so that it really converges.
        """
        settings, n = self.settings, self.passes.n_rows
        size, momentum = min(settings.batch_size or n, n), settings.momentum or 0.0
        rng, velocity = np.random.default_rng(settings.seed), 0 * point.descent
        corrects, rate = settings.learning_rate is None, self._rate(size)
        if corrects:
            spreads = self.spread if settings.standardize else self.passes.coordinates.spreads
            usual = norm(self.active * (spreads / self.spread)) ** 2
            rate = (
                (1 - momentum) * n / (2 * max(point.curvatures, n * 1e-3) * usual * (1 + size / 4))
            )
        while True:
            change, velocity, rng = self._epoch(point, (0 * velocity, velocity, rng), size, rate)
            following = self.at(self.moved(point, change))
            if corrects:
                # For a convex loss, a gradient that points back this hard means an overshoot.
                gained = (point.descent + following.descent).dot(change)
                if not (gained > 0 and following.value <= point.value + 1e-9 * abs(point.value)):
                    following, rate, velocity = point, rate / 3, np.zeros(len(change))
                elif following.descent.dot(change) > 0.3 * point.descent.dot(change):
                    rate *= 1.5
            yield (point := following)
