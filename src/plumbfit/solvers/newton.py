"""Damped Newton steps for a smooth convex loss, each from one pass."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.errors import ConvergenceError
from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import EPS, Array
from plumbfit.losses import Huber, Power, SmoothLoss
from plumbfit.solvers.factor import inverse_cholesky
from plumbfit.solvers.solution import dot, times
from plumbfit.solvers.working import Coordinates, Passes, Rows

TOLERANCE = 1e-10  # of a step, relative to the residuals; the error after it is far smaller
MOST_STEPS = 500
_MOST_TRIALS = 60
_LEAST_DAMPING = 1e-4


@dataclass(slots=True)
class Point:
    """The loss and its derivatives at one set of coefficients, in working coordinates."""

    line: Combination
    value: float
    descent: Array  # minus the gradient
    scale: float  # the size of residual that the loss responds to
    slopes: float  # the total of |slope|
    curvatures: float
    hessian: Array | None = None
    drift: Array | None = None  # how `descent` changes with the logarithm of Huber's threshold
    extra: Any = None
    solve: Callable[[Array], Array] | None = None

    def newton(self, vector: Array) -> Array:
        """The inverse of the Hessian times a vector."""
        assert self.hessian is not None
        self.solve = self.solve or _inverse_of(self.hessian)
        return self.solve(vector)


class Surface(ABC):
    """A convex loss over the coefficients, in some coordinates."""

    passes: Passes
    loss: SmoothLoss
    unit: float  # residuals are divided by this, and steps are measured in it

    @abstractmethod
    def at(self, line: Combination) -> Point: ...

    @abstractmethod
    def moved(self, point: Point, step: Array) -> Combination: ...

    def search(self, start: Point, step: Array, slack: float = 0.9) -> tuple[Point, float]:
        """A multiple of `step` at which the slope along it has fallen to `slack` of its start.

        It goes by slopes, since one wild row can hide all change in the loss itself.
        """
        initial = start.descent.dot(step)
        highest = start.value + 1e-9 * (abs(start.value) + start.slopes)
        low, high, t, best = (0.0, 1.0), (math.inf, 0.0), 1.0, (start, 0.0)
        for _ in range(_MOST_TRIALS):
            point = self.at(self.moved(start, t * step))
            left = point.descent.dot(step) / initial
            # A high power's slope can overflow, and an own loss's value can be mere rounding.
            rose = not point.value <= highest and (left < 0 or isinstance(self.loss, Power))
            if -min(slack, 0.5) <= left <= slack and not rose:
                return point, t
            if left > 0 and not rose:
                low, best = (t, left), (point, t)
            else:
                high = t, left
            width = high[0] - low[0]
            if width == math.inf:
                t *= min(1 / (1 - left), 1e3) if left < 0.999 else 1e3
            elif width < 1e-9 * high[0]:
                break
            else:
                share = low[1] / (low[1] - high[1]) if -math.inf < high[1] < low[1] else 0.0
                most = 0.9 if low[0] == 0 else 0.5 + 0.4 * share
                if rose and not low[0] and left < 0:  # where the tangents meet, as at a corner
                    share = min(
                        share, ((start.value - point.value) / (initial * t) - left) / (1 - left)
                    )
                t = low[0] + width * min(max(share, 0.1), most)
        return best

    def scaled(self, rows: Rows, residuals: Array) -> Array:
        """The residuals as the loss is given them."""
        return residuals * (1 / self.unit)

    def largest(self, line: Combination) -> float:
        return self.unit * self.passes.largest(line, lambda rows, r: np.abs(self.scaled(rows, r)))

    def rescaled(self, point: Point) -> Point:
        """The same point, in a smaller unit if the residuals under a power have shrunk far."""
        if not isinstance(self.loss, Power):
            return point
        k, share = self.loss.k, 1.0
        if k < 2:  # the corner that `derivatives` rounds must stay far below the usual residual
            usual = (point.slopes / self.passes.n_rows) ** (1 / (k - 1))
            share = usual if 0 < usual < 1e-3 else 1.0
        elif 0 < point.value < 1e-30:
            share = point.value ** (1 / k)
        elif not point.value:  # every row's loss has underflowed, or the fit is exact
            share = self.largest(point.line) / self.unit or 1.0
        if share == 1:
            return point
        self.unit *= share
        return self.at(point.line)


@dataclass
class Objective(Surface):
    """A loss summed over rows, with its Hessian, in working coordinates."""

    passes: Passes
    loss: SmoothLoss
    unit: float = 1.0
    damping: float = _LEAST_DAMPING  # how much curvature to lend rows where the loss is straight
    also: Callable[[Rows, Array], Any] | None = None  # more work for the same pass
    _share_inside: float = 0.01

    def at(self, line: Combination) -> Point:
        loss = self.loss
        tilt = getattr(loss, "tilt", 0.0)  # the slope at 0 of a rounded quantile loss

        def work(rows: Rows, residuals: Array) -> tuple[Any, ...]:
            r = self.scaled(rows, residuals)
            slope, curvature = derivatives(loss, r)
            vectors = [rows.weighted(slope)]
            if isinstance(loss, Huber):  # up to a constant, and without forming it row by row
                value: Any = dot(vectors[0], r) - dot(vectors[0], slope) / 2
                value += tilt and tilt * vectors[0].sum()
            else:
                value = rows.total(loss(r))
            sums = np.array([value, np.abs(vectors[0]).sum(), rows.total(curvature)])
            extra = self.also(rows, residuals) if self.also else 0
            if isinstance(loss, Huber):
                vectors.append(rows.weighted(curvature * r))
            return (
                sums,
                rows.products(rows.weighted(self._damped(r, slope, curvature)), *vectors),
                extra,
            )

        sums, products, extra = self.passes.sum(line, work)
        if self.passes.fold is not None:
            self.passes.fold.add_to(line, self.unit, sums, products)
        value, slopes, curvatures = sums.tolist()
        self._share_inside = max(curvatures, 1.0) / self.passes.n_rows
        scale = self.unit * slopes / curvatures if curvatures > 0 else math.inf
        rank = len(products)
        descent = products[:, rank]
        return Point(
            line,
            value,
            descent,
            scale,
            slopes,
            curvatures,
            products[:, :rank],
            descent - products[:, -1],
            extra,
        )

    def _damped(self, r: Array, slope: Array, curvature: Array) -> Array:
        if isinstance(self.loss, Power):
            return curvature
        if self.damping == _LEAST_DAMPING and self.passes.is_large and isinstance(self.loss, Huber):
            return np.maximum(curvature, _LEAST_DAMPING * self._share_inside)
        size = np.abs(slope)  # at full damping this is reweighted least squares, which is safe
        return np.maximum(curvature, size * self.damping / (np.abs(r) + size / 1e3 + 1e-300))

    def moved(self, point: Point, step: Array) -> Combination:
        return self.passes.coordinates.moved(point.line, step * self.unit)


def derivatives(loss: SmoothLoss, r: Array) -> tuple[Array, Array]:
    if isinstance(loss, Power):  # whose residuals come scaled to at most about 1
        size = np.maximum(np.abs(r), 1e-13 if loss.k < 2 else 0.0)
        shared = loss.k * size ** (loss.k - 2)
        return shared * r, shared * (loss.k - 1)
    return loss.slope(r), loss.curvature(r)


def _inverse_of(hessian: Array) -> Callable[[Array], Array]:
    """Solves with a matrix that may be singular, where some terms rest on rows of no curvature."""
    squares = np.array([square if square > 0 else 1.0 for square in hessian.diagonal().tolist()])
    for ridge in (4 * EPS, 1e-12, 1e-8, 1e-4, 1.0) if math.isfinite(hessian.sum()) else ():
        damped = hessian.copy()
        damped.ravel()[:: len(damped) + 1] += ridge * squares
        if (root := inverse_cholesky(damped, len(damped) > 64)) is not None:
            return lambda vector: times(root.T, times(root, vector))
    raise ConvergenceError(
        "The loss or its derivatives are not finite on these residuals. Check the loss, or "
        "express the response in other units."
    )


@dataclass(slots=True)
class Minimum:
    point: Point  # the last that was evaluated
    step: Array  # the Newton step from there
    error: float  # the distance to the true minimum, in the units of y
    converged: bool


def resolution(at: Coordinates, line: Combination) -> float:
    """Residuals closer than this are ties. Offsets hardly count, being taken out exactly."""
    return min(at.rounding(line), 64 * EPS * at.size(line) * (1e-8 if line.exact else 1) + 1e-300)


def minimise(
    objective: Objective,
    line: Combination,
    tolerance: float = TOLERANCE,
    most_steps: int = MOST_STEPS,
) -> Minimum:
    """Stops when the Newton step, which is 0 just where the gradient is, is within `tolerance`."""
    at, loss = objective.passes.coordinates, objective.loss
    point, least, stalled = objective.at(line), math.inf, 0
    for _ in range(most_steps):
        step = point.newton(point.descent)
        distance = at.distance(step) * objective.unit
        # Sums in double-double are exact, but a residual is still rounded to float64.
        floor = 8 * EPS * (0.0 if point.line.exact else at.size(point.line))
        imbalance = np.abs(point.descent / at.sizes).max() / point.slopes
        if isinstance(loss, Huber | Power):
            scale = min(point.scale, objective.unit)
        else:  # far out on a nearly straight loss, the curvature says nothing of the scale
            scale = point.scale if imbalance <= tolerance else 0.0
        if distance <= floor or (distance <= tolerance * scale < math.inf):
            return Minimum(point, step, distance, True)
        stalled, least = (0, distance) if distance < least / 2 else (stalled + 1, least)
        # Rows of great weight or leverage magnify the rounding, so a long stall is allowed more.
        noise = resolution(at, point.line) * (8 if stalled < 30 else 1e4)
        if stalled > 3 and (imbalance < 64 * EPS or distance <= noise):
            return Minimum(point, 0 * step, distance, True)  # the loss is flat here, up to rounding
        if isinstance(loss, Power) and loss.k > 2:
            # Newton's step for the k-norm, which is nearly quadratic where the power is not.
            step = step / max(
                1 - (1 - 2 / loss.k) * point.descent.dot(step) / point.value, 1 / loss.k
            )
        following, t = objective.search(point, step)
        damping = objective.damping * (10 if t < 0.3 else 0.1 if t >= 1 else 1)
        objective.damping = min(max(damping, _LEAST_DAMPING), 1.0)
        point = objective.rescaled(following)
    return Minimum(point, 0 * step, distance, False)


def finish(objective: Objective, found: Minimum) -> Combination:
    if not found.converged:
        raise ConvergenceError(
            f"Newton's method did not converge in {MOST_STEPS} steps. Check that the loss is "
            "convex and has a minimum, and that its slope and curvature are its derivatives."
        )
    return objective.moved(found.point, found.step)
