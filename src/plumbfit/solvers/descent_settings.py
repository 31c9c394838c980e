"""The settings of gradient descent, and the record of its steps."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.errors import OptionError, quoted
from plumbfit.kernels.doubled import Array, Indices

_MOST_ENTRIES = 2048
_MOST_CELLS = 2**20


@dataclass(frozen=True, kw_only=True)
class GradientDescent:
    """Fit a smooth loss by gradient descent, from slopes of 0.

    Args:
        learning_rate: Without one, each step's length is found for you.
        batch_size: Rows for each update: all by default, or 1 for stochastic descent. A step is
            then one pass over the shuffled rows.
        momentum: The share of the last update that is added to the next. The default is 0, or
            the best share for each step if no learning rate and no batch size are given.
        standardize: Work on standardised columns and the mean loss, from the mean of y. If False,
            start from 0, and let each update be the textbook's: minus the learning rate times the
            gradient of the batch's summed loss.
        steps: Take exactly this many steps, and accept the result whether it has converged or not.
        max_steps: Without `steps`, raise an error after this many.
        tolerance: Stop when the fitted values are this close to the optimum, for their size.
        seed: For shuffling.
    """

    learning_rate: float | None = None
    batch_size: int | None = None
    momentum: float | None = None
    standardize: bool = True
    steps: int | None = None
    max_steps: int = 10_000
    tolerance: float = 1e-11
    seed: int = 0

    def __post_init__(self) -> None:
        def check(name: str, kind: Any, low: float, high: float, rule: str) -> None:
            value = getattr(self, name)
            if value is None and getattr(GradientDescent, name) is None:
                return
            if isinstance(value, bool) or not isinstance(value, kind) or not low <= value < high:
                raise OptionError(f"{name} must be {rule}, not {quoted(value)}.")

        tiny = math.ulp(0)
        check("learning_rate", numbers.Real, tiny, math.inf, "a positive number")
        check("momentum", numbers.Real, 0, 1, "at least 0 and below 1")
        check("tolerance", numbers.Real, tiny, 1, "between 0 and 1")
        for name, least in (("batch_size", 1), ("max_steps", 1), ("steps", 0), ("seed", 0)):
            check(name, numbers.Integral, least, math.inf, f"a whole number from {least} up")
        if self.standardize not in (True, False):
            raise OptionError(f"standardize must be True or False, not {quoted(self.standardize)}.")


@dataclass(frozen=True)
class History:
    """One entry for each step from 0; a long run keeps evenly spaced ones, and the last."""

    step: Indices
    loss: Array
    gradient_norm: Array
    weights: Array  # the coefficients, in the user's units

    def __len__(self) -> int:
        return len(self.step)


class Recorder:
    def __init__(self, n_coef: int) -> None:
        self._capacity = min(_MOST_ENTRIES, max(16, _MOST_CELLS // n_coef))
        self._entries: list[tuple[int, float, float, Array]] = []
        self._stride = 1

    def add(self, step: int, loss: float, gradient_norm: float, weights: Array) -> None:
        if self._entries and self._entries[-1][0] % self._stride:
            self._entries.pop()
        if len(self._entries) == self._capacity:
            self._entries, self._stride = self._entries[::2], 2 * self._stride
        self._entries.append((step, loss, gradient_norm, weights))

    def history(self) -> History:
        arrays = [np.array(values) for values in zip(*self._entries, strict=True)]
        for array in arrays:
            array.setflags(write=False)
        return History(*arrays)
