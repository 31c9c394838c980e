"""Losses as plain values. Calling one on residuals gives each row's loss."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from plumbfit.errors import ArgumentTypeError, OptionError, check_choice, quoted
from plumbfit.kernels.doubled import Array

LEAST_POWER, MOST_POWER = 1.5, 1000


@runtime_checkable
class SmoothLoss(Protocol):
    """A convex loss of the residual r = y - prediction. Each method maps an array to an array."""

    def __call__(self, r: Array) -> Array: ...

    def slope(self, r: Array) -> Array:
        """The first derivative."""

    def curvature(self, r: Array) -> Array:
        """The second derivative, which is never negative."""


def _floats(r: Any) -> Array:
    return np.asarray(r, dtype=np.float64)


def _set_number(loss: object, name: str) -> float:
    value = getattr(loss, name)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name} must be a number, not {quoted(value)}.")
    object.__setattr__(loss, name, float(value))
    return float(value)


@dataclass(frozen=True)
class Squared:
    """r²: least squares."""

    def __call__(self, r: Any) -> Array:
        return _floats(r) ** 2

    def slope(self, r: Any) -> Array:
        return 2 * _floats(r)

    def curvature(self, r: Any) -> Array:
        return np.full(np.shape(r), 2.0)


@dataclass(frozen=True)
class Huber:
    """r²/2 up to `delta`, which is in the units of y, and straight beyond it.

    Without a delta, a fit uses 1.345 times a robust estimate of the residuals' scale.
    """

    delta: float | None = None

    def __post_init__(self) -> None:
        if self.delta is not None and not 0 < _set_number(self, "delta") < math.inf:
            raise OptionError(
                f"delta must be a positive number in the units of y, not {self.delta:g}. "
                'As delta shrinks to 0 the fit becomes that of loss="absolute".'
            )

    @property
    def _threshold(self) -> float:
        if self.delta is None:
            raise OptionError(
                "Only a fit can estimate Huber's threshold. Give one, as in Huber(delta=1), "
                "or use fit.loss."
            )
        return self.delta

    def __call__(self, r: Any) -> Array:
        slope = self.slope(r)
        return slope * (_floats(r) - slope / 2)

    def slope(self, r: Any) -> Array:
        return np.minimum(np.maximum(r, -self._threshold), self._threshold)

    def curvature(self, r: Any) -> Array:
        return (np.abs(r) <= self._threshold).astype(np.float64)


@dataclass(frozen=True)
class Power:
    """|r|^k, for any k from 1.5 up."""

    k: float

    def __post_init__(self) -> None:
        if not LEAST_POWER <= _set_number(self, "k") <= MOST_POWER:
            hint = ' For k = 1, use loss="absolute".' if self.k < LEAST_POWER else ""
            raise OptionError(
                f"k must be from {LEAST_POWER} to {MOST_POWER}, not {self.k:g}.{hint}"
            )

    def __call__(self, r: Any) -> Array:
        return np.abs(_floats(r)) ** self.k

    def slope(self, r: Any) -> Array:
        return np.copysign(self.k * np.abs(_floats(r)) ** (self.k - 1), r)

    @np.errstate(divide="ignore")
    def curvature(self, r: Any) -> Array:
        return self.k * (self.k - 1) * np.abs(_floats(r)) ** (self.k - 2)


@dataclass(frozen=True)
class Quantile:
    """tau·r above the fit and (1 - tau)·|r| below it, so that a share tau of rows lie below."""

    tau: float

    def __post_init__(self) -> None:
        if not 0 < _set_number(self, "tau") < 1:
            hint = f" For {self.tau:g}%, write {self.tau / 100:g}." if 1 < self.tau < 100 else ""
            raise OptionError(f"tau must lie strictly between 0 and 1, not {self.tau:g}.{hint}")

    def __call__(self, r: Any) -> Array:
        return self.slope(r) * _floats(r)

    def slope(self, r: Any) -> Array:
        """0 at the corner, where there is no derivative."""
        return self.tau * (_floats(r) > 0) - (1 - self.tau) * (_floats(r) < 0)


@dataclass(frozen=True)
class Absolute:
    """|r|: the fit is the conditional median."""

    def __call__(self, r: Any) -> Array:
        return np.abs(_floats(r))

    def slope(self, r: Any) -> Array:
        """0 at the corner, where there is no derivative."""
        return np.sign(_floats(r))

    @property
    def tau(self) -> float:
        return 0.5


Loss = SmoothLoss | Quantile | Absolute

BUILT_IN = (Squared, Huber, Power, Quantile, Absolute)
SQUARED = Squared()
_BY_NAME: dict[str, Loss] = {"squared": SQUARED, "absolute": Absolute(), "huber": Huber()}


def as_loss(value: Any) -> Loss:
    """The loss that the option `loss` names."""
    if isinstance(value, str):
        if value in _BY_NAME:
            return _BY_NAME[value]
        if value.replace("_", "-").replace(" ", "-") == "mean-error":
            raise OptionError(
                "The mean error has no minimum: errors of opposite sign cancel, and raising the "
                'line lowers it without end. Use loss="absolute" or loss="squared".'
            )
        if value in ("quantile", "power"):
            example = "Quantile(0.9)" if value == "quantile" else "Power(4)"
            raise OptionError(f"This loss needs a number, as in loss=plumbfit.{example}.")
        check_choice("loss", value, tuple(_BY_NAME))
    if isinstance(value, type) or not isinstance(value, SmoothLoss | Quantile | Absolute):
        raise ArgumentTypeError(
            f"loss={quoted(value)} is not a loss. Give a name, a value such as Huber(delta=1), or "
            "an object of your own that can be called and has slope and curvature methods."
        )
    if isinstance(value, BUILT_IN) and type(value) not in BUILT_IN:
        raise ArgumentTypeError(
            f"{type(value).__name__} inherits from a built-in loss, whose solver would ignore your "
            "changes. Write it as a class of its own, with slope and curvature methods."
        )
    return value
