"""The exact minimum of a quantile loss on rows in memory, by the simplex method with long steps.

A vertex is a set of rows, as many as there are columns, that the fit passes through. Each step
frees one of them and follows that edge past any number of rows, to the lowest point on it
(Barrodale and Roberts). Ties are broken by a tiny fixed noise, which the answer does not include.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable

import numpy as np

from plumbfit.errors import ConvergenceError
from plumbfit.kernels.compiled.jit import plain
from plumbfit.kernels.compiled.vertices import FREE, descend
from plumbfit.kernels.doubled import EPS, Array
from plumbfit.solvers.solution import times

_REFRESH = 64  # steps between computing the updated quantities anew
_NOISES = (1e-7, 1e-10, 1e-13)
_LEAST_NOISE = 1e-11  # beside the coefficients, below which the steps could go round in circles
_FIRST_NOISE = np.random.default_rng(0).random(2048) - 0.5
NO_MINIMUM = "The quantile fit did not reach its minimum. Remove terms that nearly repeat others."


def _noise(size: int) -> Array:
    if size <= len(_FIRST_NOISE):  # starting a generator takes as long as a step
        return _FIRST_NOISE[:size]
    return np.random.default_rng(0).random(size) - 0.5


def length(theta: Array) -> float:
    """Unlike `norm`, this never overflows."""
    return math.hypot(*theta.tolist())


class Simplex:
    """Minimises sum(w * loss(y - x' theta)) - pull' theta. `x` has one column for each row."""

    def __init__(
        self, tau: float, x: Array, y: Array, weights: Array, pull: Array, total_weight: float
    ) -> None:
        self.tau, self.x, self.y, self.weights, self.pull = float(tau), x, y, weights, pull
        self.vertex = np.full(len(x), FREE)
        self.theta = np.zeros(len(x))
        self.ray: Array | None = None  # a direction in which these rows set no bound
        self._slack = 16 * EPS * np.sqrt(total_weight)  # the rounding of a gradient's entries

    def extend(self, x: Array, y: Array, weights: Array, pull: Array) -> None:
        self.x, self.pull = np.hstack([self.x, x]), pull
        self.y, self.weights = np.append(self.y, y), np.append(self.weights, weights)

    def solve(self, rounding: float, is_far: Callable[[Array], bool]) -> bool:
        """Sets `theta`, or `ray`. Residuals within `rounding` count as zero.

        Gives False at a `theta` that is too large to get exactly, which `is_far` may also say.
        """
        sizes = np.abs(self.y - times(self.x.T, self.theta))
        sizes = np.sort(sizes[sizes > rounding])
        usual = sizes[len(sizes) // 2] if len(sizes) else 1e9 * rounding
        for share in _NOISES:
            self._perturb(share * usual)
            self._descend()
            if self.ray is not None:
                return True
            self.theta = self._corner(self.y)
            if is_far(self.theta):
                return False
            residuals = self.y - times(self.x.T, self.theta)
            wrong = np.flatnonzero(residuals * self._signs < -rounding)
            if not len(wrong):
                return True
            reach = 1 + np.abs(self._inverse @ self.x[:, wrong]).sum(axis=0)
            allowed = reach * (rounding + 4 * EPS * (usual + length(self.theta)))
            if (np.abs(residuals[wrong]) <= allowed).all():
                return True
        return self._amplitude <= share * usual

    def _perturb(self, amplitude: float) -> None:
        self._amplitude, self._target = amplitude, self.y + _noise(len(self.y)) * amplitude

    def is_unique(self) -> bool:
        """If the minimum is not a single point, a slight tilt one way or the other moves it."""
        if self._steepness < -1e4:
            return True
        tilt = np.random.default_rng(1).standard_normal(len(self.x)) * 1e3 * self._slack
        for sign in (1, -1):
            other = copy.copy(self)
            other.vertex, other.pull = self.vertex.copy(), self.pull + sign * tilt
            other._descend()
            if other.ray is not None:
                return False
            moved = np.abs(other._corner(self.y) - self.theta).max()
            if moved > np.abs(self._target - self.y).max() + 1e-9 * np.abs(self.theta).max():
                return False
        return True

    def _corner(self, values: Array) -> Array:
        """The point at which the rows of the vertex have these values. Free places stay put."""
        wanted = np.where(self.vertex == FREE, self.theta, values[self.vertex])
        theta = times(self._inverse.T, wanted)
        return theta + times(self._inverse.T, wanted - times(self._basis.T, theta))

    def _refresh(self) -> None:
        held = self.vertex != FREE
        self._basis = np.eye(len(self.x))
        self._basis[:, held] = self.x[:, self.vertex[held]]
        self._inverse = np.linalg.inv(self._basis)  # its rows are the edges
        corner = self._corner(self._target)
        if self._amplitude < _LEAST_NOISE * length(corner):  # ties would be broken by rounding
            self._perturb(4 * _LEAST_NOISE * length(corner))
            corner = self._corner(self._target)
        self._residuals = self._target - times(self.x.T, corner)
        self._signs = np.where(self._residuals < 0, -1.0, 1.0)
        self._signs[self.vertex[held]] = 0.0
        slopes = (self._signs / 2 + (self.tau - 0.5)) * np.abs(self._signs)
        self._descent = self.pull + times(self.x, slopes * self.weights)

    def _descend(self) -> None:
        self.ray = None
        if not len(self.y):
            self.ray = self.pull + self._slack
            return
        given = self.tau, self._slack, *map(plain, (self.x, self.weights))
        scratch = np.empty((3, len(self.y))), np.empty(len(self.y), dtype=np.intp)
        steps_left, was_at_end = 1000 + 200 * len(self.x) + len(self.y), False
        while steps_left > 0:
            self._refresh()
            state = self.vertex, self._inverse, self._residuals, self._signs, self._descent
            n_steps, self._steepness, place, sign = descend(*given, state, *scratch, _REFRESH)
            if sign:
                self.theta, self.ray = self._corner(self._target), sign * self._inverse[place]
            if not n_steps:
                return
            if was_at_end:  # and that was not the minimum after all: rounding has decided a tie
                self._perturb(8 * self._amplitude)
            steps_left, was_at_end = steps_left - n_steps, self._steepness <= 1
        raise ConvergenceError(NO_MINIMUM)
