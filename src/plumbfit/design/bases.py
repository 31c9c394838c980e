"""The functions that a formula can apply to one column, beyond plain maths.

Each is a frozen class whose fields are its arguments after the column. `learn` is a plan of
passes that gives its state, a list of numbers that is then frozen and saved with the model.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from plumbfit.errors import count
from plumbfit.kernels.doubled import Array
from plumbfit.kernels.quantiles import Plan, quantiles

MAX_DEGREE = 30
MAX_COLUMNS = 1000  # of one basis

_OUTER = [0, 1, -2, -1]
_RAW_POINTS = 1024  # a block this small is its own summary


class BasisError(ValueError):
    """The caller adds the place in the formula."""


def _check_whole(name: str, value: Any, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        raise BasisError(f"{name} must be a whole number from {least} to {most}")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


@dataclass(frozen=True)
class Basis:
    is_exact: ClassVar[bool] = False  # given Doubled values, gives Doubled columns

    @property
    def suffixes(self) -> Sequence[object] | None:
        """What follows each column's name in brackets. None for a single, plain column."""
        return None

    @property
    def state_size(self) -> int:
        return 0

    def learn(self) -> Plan:
        raise NotImplementedError

    def accepts(self, state: Sequence[float]) -> bool:
        """Whether `columns` can work with a state that was read from a file."""
        return len(state) == self.state_size and all(map(math.isfinite, state))

    def columns(self, x: Any, state: Sequence[float]) -> list[Any]:
        raise NotImplementedError


def _recurrence(x: Array, weights: Array, steps: int) -> tuple[list[float], list[float]]:
    """The three-term recurrence of the polynomials orthonormal on these points (Lanczos)."""
    vectors = [np.sqrt(weights / weights.sum())]
    centres: list[float] = []
    lengths: list[float] = []
    floor = 1e-13 * np.abs(x).max()
    while True:
        following = x * vectors[-1]
        centres.append(float(following @ vectors[-1]))
        if len(lengths) == steps:
            break
        for vector in vectors[-2:] + vectors:
            following -= (following @ vector) * vector
        size = np.abs(following).max()
        length = size and size * math.sqrt((following / size) @ (following / size))
        if length <= floor:  # no more distinct points
            break
        lengths.append(float(length))
        vectors.append(following / length)
    return centres, lengths


def _orthogonal(degree: int) -> Plan:
    """The total weight, an origin, and the recurrence about it, from one pass.

    Each block is replaced by the Gauss rule that has the same moments up to twice the degree.
    """

    def summarise(x: Array, weights: Array | None) -> list[tuple[float, Array, Array, Array]]:
        weights = np.ones(len(x)) if weights is None else weights
        origin, distinct = float(x[len(x) // 2]), _some_distinct(x, degree + 1)
        if len(x) <= _RAW_POINTS:
            return [(origin, x - origin, weights, distinct)]
        centres, lengths = _recurrence(x - origin, weights, len(distinct) - 1)
        nodes, vectors = np.linalg.eigh(np.diag(centres) + np.diag(lengths, -1))
        return [(origin, nodes, weights.sum() * vectors[0] ** 2, distinct)]

    origins, nodes, shares, distinct = zip(*(yield summarise), strict=True)
    origin, weights = origins[0], np.concatenate(shares)
    points = np.concatenate([x + (own - origin) for own, x in zip(origins, nodes, strict=True)])
    # Rounding in the rules would pass for further points, so those are counted, not inferred.
    steps = len(_some_distinct(np.concatenate(distinct), degree + 1)) - 1
    centres, lengths = _recurrence(points, weights, steps)
    return float(weights.sum()), origin, centres[:degree] or centres, lengths


def _some_distinct(x: Array, most: int) -> Array:
    found = np.unique(x[:_RAW_POINTS])
    return (found if len(found) >= most else np.unique(x))[:most]


@dataclass(frozen=True)
class Center(Basis):
    is_exact = True
    state_size = 2

    def learn(self) -> Plan:
        _, origin, centres, _ = yield from _orthogonal(0)
        return [origin, centres[0]]

    def columns(self, x: Any, state: Sequence[float]) -> list[Any]:
        return [x - state[0] - state[1]]


@dataclass(frozen=True)
class Scale(Basis):
    is_exact = True
    state_size = 3

    def learn(self) -> Plan:
        n, origin, centres, lengths = yield from _orthogonal(1)
        if not lengths:
            raise BasisError("the column is constant, so it cannot be scaled. Remove the term")
        return [origin, centres[0], lengths[0] * math.sqrt(n / (n - 1))]

    def columns(self, x: Any, state: Sequence[float]) -> list[Any]:
        return [(x - state[0] - state[1]) / state[2]]


@dataclass(frozen=True)
class Poly(Basis):
    degree: int = 1
    raw: bool = False

    is_exact = True

    def __post_init__(self) -> None:
        _check_whole("degree", self.degree, 1, MAX_DEGREE)
        if type(self.raw) is not bool:
            raise BasisError("raw must be True or False")

    @property
    def suffixes(self) -> range:
        return range(self.degree) if self.raw else range(1, self.degree + 1)  # as in formulaic

    @property
    def state_size(self) -> int:
        return 0 if self.raw else 2 + 2 * self.degree

    def learn(self) -> Plan:
        n, origin, centres, lengths = yield from _orthogonal(self.degree)
        if len(lengths) < self.degree:
            distinct = count(len(lengths) + 1, "distinct value")
            raise BasisError(f"the column has only {distinct}. Use a degree below that")
        return [origin, 1 / math.sqrt(n), *centres, *lengths]

    def columns(self, x: Any, state: Sequence[float]) -> list[Any]:
        if self.raw:
            columns = [x]
            for _ in range(self.degree - 1):
                columns.append(columns[-1] * x)
            return columns
        x, columns = x - state[0], [0.0, state[1]]
        lengths = [0.0, *state[2 + self.degree :]]
        for k, centre in enumerate(state[2 : 2 + self.degree]):
            columns.append(((x - centre) * columns[-1] - columns[-2] * lengths[k]) / lengths[k + 1])
        return columns[2:]


@dataclass(frozen=True)
class BSpline(Basis):
    """R's `bs`. Beyond the boundary knots the outer polynomials go on."""

    df: int | None = None
    knots: list[float] | None = None
    degree: int = 3
    lower_bound: float | None = None
    upper_bound: float | None = None

    def __post_init__(self) -> None:
        _check_whole("degree", self.degree, 1, MAX_DEGREE)
        if self.df is not None:
            _check_whole("df", self.df, self._without_knots, MAX_COLUMNS)
            if self.knots is not None:
                raise BasisError("give df or knots, not both")
        if self.knots is not None:
            if not isinstance(self.knots, list) or not all(map(_is_number, self.knots)):
                raise BasisError("knots must be a list of numbers, such as [10, 20]")
            _check_whole("the count of knots", len(self.knots), 0, MAX_COLUMNS)
        if not all(b is None or _is_number(b) for b in (self.lower_bound, self.upper_bound)):
            raise BasisError("lower_bound and upper_bound must be numbers")

    @property
    def _without_knots(self) -> int:
        return self.degree

    @property
    def suffixes(self) -> range:
        return range(1, 1 + (self.df or self._without_knots + len(self.knots or ())))

    @property
    def state_size(self) -> int:
        return len(self.suffixes) - self._without_knots + 2

    def learn(self) -> Plan:
        size = self.state_size if self.knots is None else 2
        low = -np.inf if self.lower_bound is None else self.lower_bound
        high = np.inf if self.upper_bound is None else self.upper_bound
        if not low < high:
            raise BasisError("lower_bound must be below upper_bound")
        found = yield from _within(quantiles(np.linspace(0, 1, size)), low, high)
        low, high = (low if low > -np.inf else found[0]), (high if high < np.inf else found[-1])
        inner = found[1:-1] if self.knots is None else np.sort(self.knots)
        if not low < high:
            raise BasisError("the column is constant. Remove the term")
        if len(inner) and not (low < inner[0] and inner[-1] < high):
            raise BasisError(
                f"the knots must lie strictly between {low:g} and {high:g}, but they run from "
                f"{inner[0]:g} to {inner[-1]:g}. Give knots=[...] inside that range"
            )
        return [float(knot) for knot in (low, *inner, high)]

    def accepts(self, state: Sequence[float]) -> bool:
        is_sorted = super().accepts(state) and list(state) == sorted(state)
        return is_sorted and state[0] < state[1] and state[-2] < state[-1]

    def columns(self, x: Any, state: Sequence[float]) -> list[Any]:
        return list(self._values(x, state))

    def _knots(self, state: Sequence[float]) -> Array:
        return np.array([*[state[0]] * self.degree, *state, *[state[-1]] * self.degree], float)

    def _values(self, x: Any, state: Sequence[float]) -> Array:
        from plumbfit.kernels.compiled.splines import b_splines

        return b_splines(x, self._knots(state), self.degree)[1:]


def _within(plan: Plan, low: float, high: float) -> Plan:
    """The same plan on the values between two bounds."""
    results: Any = None
    while True:
        try:
            summarise = plan.send(results)
        except StopIteration as stop:
            return stop.value

        def inside(x: Array, weights: Array | None, summarise: Any = summarise) -> Any:
            rows = (x >= low) & (x <= high)
            if not rows.any():
                return None
            return summarise(x[rows], None if weights is None else weights[rows])

        results = yield inside
        if results is None:
            raise BasisError("no value lies between lower_bound and upper_bound")


@dataclass(frozen=True)
class NaturalSpline(BSpline):
    """R's `ns`: a cubic spline that is straight beyond the boundary knots."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.degree != 3:
            raise BasisError("a natural spline is always cubic. Use bs for another degree")

    @property
    def _without_knots(self) -> int:
        return 1

    def columns(self, x: Any, state: Sequence[float]) -> list[Any]:
        # A second derivative holds the square of the units, which could overflow.
        unit = np.ldexp(1.0, -math.frexp(state[-1] - state[0])[1])
        x, state = x * unit, [knot * unit for knot in state]
        knots, ends = self._knots(state), (state[0], state[-1])
        # A derivative is a spline too, and its first and last coefficients are its end values.
        steps = np.diff(np.eye(len(state) + 2)[1:])
        slopes = 3 * steps[:, _OUTER] / (knots[4:-1] - knots[1:-4])[_OUTER]
        bends = np.diff(slopes)[:, [0, -1]] / [state[1] - ends[0], ends[1] - state[-2]]
        straight_at_ends = np.linalg.qr(bends, mode="complete")[0][:, 2:]
        inside = np.clip(x, *ends)
        values = self._values(inside, state)
        beyond = np.flatnonzero(x != inside)
        excess = (x - inside)[beyond]
        values[:, beyond] += excess * slopes[:, np.where(excess < 0, 0, -1)]
        return list(np.einsum("jk,ji->ki", straight_at_ends, values))


@dataclass(frozen=True)
class Fourier(Basis):
    period: float
    order: int = 1

    def __post_init__(self) -> None:
        if not _is_number(self.period) or self.period <= 0:
            raise BasisError("period must be a positive number, in the units of the column")
        _check_whole("order", self.order, 1, MAX_COLUMNS // 2)

    @property
    def suffixes(self) -> list[str]:
        return [f"{wave}{k}" for k in range(1, self.order + 1) for wave in ("sin", "cos")]

    def columns(self, x: Any, state: Sequence[float]) -> list[Any]:
        from scipy.special import cosdg, sindg

        # Remainders are exact, so timestamps keep their phase. In degrees, a wave that is zero at
        # every row comes out as 0, not as rounding noise that would be fitted.
        phase = np.fmod(x, self.period)
        angles = (360 * (k * phase) / self.period for k in range(1, self.order + 1))
        return [wave(angle) for angle in angles for wave in (sindg, cosdg)]


BASES: dict[str, type[Basis]] = {
    "center": Center,
    "scale": Scale,
    "poly": Poly,
    "bs": BSpline,
    "ns": NaturalSpline,
    "fourier": Fourier,
}
