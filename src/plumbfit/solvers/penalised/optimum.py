"""The minimum of rss + sum(ridge b²) + 2 sum(threshold |b|).

Coordinate descent finds which slopes are not 0, and their signs. Newton's method then solves for
those exactly, since with the signs fixed the objective is a quadratic. The duality gap decides
whether that was the minimum.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.errors import ConvergenceError
from plumbfit.kernels.doubled import EPS, Array, Doubled, Indices, Mask, nearest
from plumbfit.solvers.penalised import dual
from plumbfit.solvers.penalised.squares import (
    MOST_FACTORED,
    FromMoments,
    FromRows,
    Inverse,
    Squares,
)
from plumbfit.solvers.solution import dot, norm

GAP = 1e-14  # of the objective, beyond what rounding explains
_PATH_GAP = 1e-8
_ROUGH_GAP = 1e-5
_ENOUGH = 1e-12  # the relative error of a ridge fit beyond which another way has a turn
_MOST_ROUNDS = 300
_MOST_STEPS = 30
_FEWEST_CANDIDATES = 50
_SWEPT_CELLS = 2**26  # of work for one call of coordinate descent, before Newton has a turn


@dataclass(slots=True)
class Optimum:
    slopes: Any  # `Doubled` where the squares are exact
    rss: float
    gap: float
    error: float  # the length of the slopes' errors, each times the length of its column
    is_unique: bool


class Objective:
    def __init__(
        self, squares: Squares, scales: Array, ridge: float, lasso: float, positive: bool
    ) -> None:
        self.squares, self.positive = squares, positive
        self.ridges, self.thresholds = ridge * scales**2, (lasso / 2) * scales
        self.has_corners, self._is_strict = positive or lasso > 0, ridge > 0
        self.sizes = np.sqrt(squares.lengths[:-1] ** 2 + self.ridges)
        self._scales, self._ridge = scales, ridge
        self._inverse: tuple[Indices, Inverse] | None = None

    def penalty(self, slopes: Array) -> float:
        return dot(self.ridges * slopes, slopes) + 2 * dot(self.thresholds, np.abs(slopes))

    def _at(self, slopes: Any) -> tuple[Any, float]:
        return self.squares.at(Doubled.of(slopes) if self.squares.is_exact else slopes)

    def _gap(self, slopes: Array, gradient: Array, rss: float) -> tuple[float, float, Array]:
        from plumbfit.kernels.compiled import coordinate

        noise = self.squares.noise(slopes, rss) + 4 * EPS * (np.abs(gradient) + self.thresholds)
        noise = np.minimum(noise, 1e300)
        terms = self.thresholds, self.ridges, noise
        gap, value = coordinate.gap(gradient, slopes, rss, terms, self.positive)
        return gap, value, noise

    def _excess(self, gradient: Array) -> Array:
        return (gradient if self.positive else np.abs(gradient)) - self.thresholds

    def _candidates(self, slopes: Array, gradient: Array) -> Indices:
        """The slopes that are not 0, and those that pull hardest to leave it."""
        free, n_used = self.squares.free, int(np.count_nonzero(slopes))
        size = n_used + max(n_used // 2, _FEWEST_CANDIDATES)
        if not isinstance(self.squares, FromRows) or size >= np.count_nonzero(free):
            return free.nonzero()[0]
        scores = np.where(free, self._excess(gradient) / self.sizes, -np.inf)
        scores[slopes != 0] = np.inf
        return np.sort(np.argpartition(-scores, size)[:size])

    def _descend(
        self, slopes: Array, gradient: Array, rss: float, noise: Array, tolerance: float
    ) -> Array:
        slopes, which = slopes.copy(), self._candidates(slopes, gradient)
        n_parts = -(-len(which) // MOST_FACTORED) if isinstance(self.squares, FromRows) else 1
        for part in range(n_parts):
            if part:
                gradient, rss = self.squares.at(slopes)
            some = which[part::n_parts]
            stages = self.thresholds[some][None], self.ridges[some][None]
            start = slopes[some], gradient[some], rss, noise[some]
            slopes[some] = descend(
                self.squares.gram(some), start, stages, self.positive, tolerance
            )[0][0]
        return slopes

    def approach(self, slopes: Array, tolerance: float, most_rounds: int) -> tuple[Array, bool]:
        """By coordinate descent alone. Gives also whether that reached the tolerance."""
        for _ in range(most_rounds):
            gradient, rss = self._at(slopes)
            gradient = nearest(gradient)
            gap, value, noise = self._gap(slopes, gradient, rss)
            if gap <= tolerance * value:
                return slopes, True
            slopes = self._descend(
                slopes, gradient, rss, noise, max(tolerance, gap / value / 100) / 2
            )
        return slopes, False

    def _inverse_on(self, which: Indices) -> Inverse:
        if self._inverse is None or which.tobytes() != self._inverse[0].tobytes():
            self._inverse = which, self.squares.inverse(which, self.ridges[which])
        return self._inverse[1]

    def _newton(self, start: Array) -> tuple[Any, Any, float, float]:
        """The minimum with these signs, or with fewer; its gradient, rss and last step's size."""
        slopes: Any = Doubled.of(start.copy()) if self.squares.is_exact else start.copy()
        (gradient, rss), size, steps = self._at(slopes), math.inf, 0
        while steps < _MOST_STEPS:
            plain = nearest(slopes)
            which = (plain != 0 if self.has_corners else self.squares.free).nonzero()[0]
            if not len(which):
                return slopes, gradient, rss, 0.0
            inverse, own, signs = self._inverse_on(which), slopes[which], np.sign(plain[which])
            pull = gradient[which] - own * self.ridges[which] - self.thresholds[which] * signs
            step = inverse.solve(pull)
            target = own + step
            crosses: Mask = nearest(target) * signs <= 0
            if self.has_corners and crosses.any():
                slopes = self._short_of(plain, which, nearest(target), crosses, rss)
                (gradient, rss), size = self._at(slopes), math.inf
                continue
            slopes[which], earlier, steps = target, size, steps + 1
            (gradient, rss), size = self._at(slopes), norm(nearest(step) * self.sizes[which])
            least = (EPS / 1e3 if self.squares.is_exact else EPS) * norm(
                nearest(slopes) * self.sizes
            )
            if size * min(1.0, inverse.error) <= 100 * least * (inverse.error < 1) or size <= least:
                break
            if size > earlier / 2:
                break
        return slopes, gradient, rss, size

    def _short_of(
        self, slopes: Array, which: Indices, target: Array, crosses: Mask, rss: float
    ) -> Any:
        """Set the slopes that would change sign to 0 if that is better; else stop at the first."""
        own, moved = slopes[which], slopes.copy()
        moved[which] = np.where(crosses, 0.0, target)
        if not self._at(moved)[1] + self.penalty(moved) < rss + self.penalty(slopes):
            shares = np.where(crosses, own / (own - target), np.inf)
            stepped = own + shares.min() * (target - own)
            moved[which] = np.where((shares > shares.min()) & (stepped * own > 0), stepped, 0.0)
        return Doubled.of(moved) if self.squares.is_exact else moved

    def _ridge_alone(self, start: Array) -> Optimum:
        squares, found = self.squares, []
        if isinstance(squares, FromRows) and squares.has_few_rows:
            found.append(self._optimum(*dual.solve(squares.rows, self.ridges)))
            if self._is_enough(found[0]) or not squares.rows.is_sparse:
                return found[0]
        slopes, _, rss, step = self._newton(start)
        found.append(Optimum(slopes, rss, 0.0, self._error(nearest(slopes), step, rss), True))
        if isinstance(squares, FromMoments) and squares.is_exact and not self._is_enough(found[0]):
            found.append(self._optimum(*squares.dependent_ridge(self._scales, self._ridge)))
        return min(found, key=self._relative_error)

    def _optimum(self, slopes: Any, relative_error: float) -> Optimum:
        error = relative_error * (norm(nearest(slopes) * self.sizes) + 1e-300)
        return Optimum(slopes, self.squares.at(slopes)[1], 0.0, error, True)

    def _relative_error(self, found: Optimum) -> float:
        error = found.error / (norm(nearest(found.slopes) * self.sizes) + 1e-300)
        return math.inf if math.isnan(error) else error

    def _is_enough(self, found: Optimum) -> bool:
        return self._relative_error(found) < _ENOUGH

    def minimise(self, start: Array) -> Optimum:
        if not self.has_corners:
            return self._ridge_alone(start)
        if isinstance(self.squares, FromRows):
            slopes = self.approach(start, _ROUGH_GAP, 30)[0]
        else:  # all slopes are swept at once, and Newton finishes what is left
            gradient, rss = self._at(start)
            noise = self.squares.noise(start, rss)
            slopes = self._descend(start, nearest(gradient), rss, noise, _ROUGH_GAP)
        for _ in range(_MOST_ROUNDS):
            found, gradient, rss, step = self._newton(slopes)
            slopes, gradient = nearest(found), nearest(gradient)
            gap, value, noise = self._gap(slopes, gradient, rss)
            margins = ((self._excess(gradient) / noise)[(slopes == 0) & self.squares.free]).tolist()
            if gap <= GAP * value and not max(margins, default=0) > 1:
                error = self._error(slopes, step, rss)
                return Optimum(found, rss, gap, error, self._is_unique(slopes, margins))
            slopes = self._descend(slopes, gradient, rss, noise, _PATH_GAP)
        raise ConvergenceError(
            f"The penalised fit did not converge in {_MOST_ROUNDS} rounds, because some columns "
            "very nearly depend on each other. Use standardize=True, a larger penalty, or a ridge."
        )

    def _error(self, slopes: Array, step: float, rss: float) -> float:
        if self._inverse is None or not slopes.any():
            return 0.0
        which, inverse = self._inverse
        if inverse.is_singular and self._is_strict:
            return math.inf
        if math.isnan(inverse.error):
            # Steps do not show the part of the gradient's rounding that repeats itself.
            rounding = EPS * math.sqrt(rss / self.squares.n_rows)
            signs = np.random.default_rng(0).choice([-1.0, 1.0], len(which))
            drift = inverse.solve(self.squares.lengths[which] * signs) * self.sizes[which]
            return math.inf if inverse.is_singular else 10 * step + norm(drift) * rounding
        lengths = self.squares.lengths
        pulled = lengths[-1] * (lengths[which] / self.sizes[which]).max()
        return inverse.error * (norm(slopes * self.sizes) + pulled)

    def _is_unique(self, slopes: Array, margins: list[float]) -> bool:
        """Whether the columns that are in the fit, or on the verge of it, are independent.

        `margins` say how far each free slope at 0 is from leaving it, in units of the noise.
        """
        if self._is_strict:
            return True
        verge = slopes != 0
        if max(margins, default=-math.inf) > -10:
            verge[~verge & self.squares.free] = np.array(margins) > -10
        which = verge.nonzero()[0]
        if not 0 < len(which) <= self.squares.n_rows:
            return not len(which)
        return not self._inverse_on(which).is_singular


def descend(
    gram: Array,
    start: tuple[Array, Array, float, Array],
    stages: tuple[Array, Array],
    positive: bool,
    tolerance: float,
) -> tuple[Array, Mask]:
    """From slopes, their gradient, rss and noise: the slopes at each stage, and which got there."""
    from plumbfit.kernels.compiled import coordinate

    slopes, gradient, rss, noise = start
    path, reached = np.empty(stages[0].shape), np.zeros(len(stages[0]), dtype=np.bool_)
    stages = np.ascontiguousarray(stages[0]), np.ascontiguousarray(stages[1])
    checks = min(max(_SWEPT_CELLS // (gram.size + 1), 20), 100)
    coordinate.descend(
        gram, gradient, slopes, rss, stages, noise, positive, tolerance, checks, path, reached
    )
    return path, reached


def largest_lasso(squares: Squares, scales: Array) -> float:
    """The least lasso at which all slopes are 0."""
    zeros = np.zeros(len(scales))
    gradient = nearest(squares.at(Doubled.of(zeros) if squares.is_exact else zeros)[0])
    return 2 * float((np.abs(gradient) / scales).max(initial=0, where=squares.free))


def start_for(squares: Squares, scales: Array, ridge: float, lasso: float, positive: bool) -> Array:
    slopes = np.zeros(len(scales))
    if lasso > 0 and isinstance(squares, FromRows):
        # Stronger penalties first keep the slopes that are not 0 fewer than the rows.
        value = largest_lasso(squares, scales) / 4
        for _ in range(20):
            if value < 2 * lasso:
                break
            slopes = Objective(squares, scales, ridge, value, positive).approach(slopes, 1e-2, 3)[0]
            value /= 4
    return slopes


def path(squares: Squares, scales: Array, ridges: Array, lassos: Array, positive: bool) -> Array:
    """The slopes at each pair of penalties, in float64, each started from the one before."""
    if not positive and not lassos.any():
        found = squares.ridge_path(scales, ridges)
        if found is not None:
            return found
    found, reached = np.zeros((len(ridges), len(scales))), np.zeros(len(ridges), dtype=np.bool_)
    is_rows, slopes = isinstance(squares, FromRows), np.zeros(len(scales))
    if not is_rows:
        which, (gradient, rss) = np.flatnonzero(squares.free), squares.at(slopes)
        start = slopes[which], gradient[which], rss, squares.noise(slopes, rss)[which]
        stages = np.outer(lassos / 2, scales[which]), np.outer(ridges, scales[which] ** 2)
        found[:, which], reached = descend(squares.gram(which), start, stages, positive, _PATH_GAP)
    for k in np.flatnonzero(~reached).tolist():
        objective, is_near = Objective(squares, scales, ridges[k], lassos[k], positive), False
        slopes = found[k - 1] if k else found[0]
        if is_rows and objective.has_corners:
            slopes, is_near = objective.approach(slopes, _ROUGH_GAP, 6)
        found[k] = slopes if is_near else objective.minimise(slopes).slopes
    return found
