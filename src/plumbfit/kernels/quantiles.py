"""Exact order statistics of values that come in blocks, in few passes and bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from plumbfit.kernels.doubled import Array

# A plan of passes. It yields a function of one block's values and weights, and is sent that
# function's results on all blocks, merged by `added`.
Plan: TypeAlias = Generator[Callable[[Array, Array | None], Any], Any, Any]

_SKETCH = 2048  # points that stand for one block, in the first pass
_MOST_POINTS = 2**19  # in a summary; more are thinned to an eighth of this
_MOST_NARROWINGS = 3  # ties at the ends of a bracket can keep it from shrinking


def added(first: Any, second: Any) -> Any:
    """Two summaries as one. None is that of no rows."""
    return second if first is None else first if second is None else first + second


def _sorted(values: Array, weights: Array | None) -> tuple[Array, Array]:
    """The values in order, and the weight up to and including each."""
    if weights is None:
        return np.sort(values), np.arange(1.0, len(values) + 1)
    order = np.argsort(values)
    return values[order], np.cumsum(weights[order])


@dataclass(frozen=True, slots=True)
class _Points:
    """The values within a bracket. Once thinned, each stands also for those just below it."""

    values: Array
    weights: Array
    under: float = 0.0  # the weight below the bracket
    slack: float = 0.0  # the most weight that thinning hides below any value
    is_bounded: bool = True

    def __add__(self, other: _Points) -> _Points:
        values, weights = (
            np.append(self.values, other.values),
            np.append(self.weights, other.weights),
        )
        slack = self.slack + other.slack
        if self.is_bounded and len(values) > _MOST_POINTS:
            values, weights, more = _thinned(values, weights, _MOST_POINTS // 8)
            slack += more
        return _Points(values, weights, self.under + other.under, slack, self.is_bounded)

    def at(self, ranks: Any) -> Any:
        values, below = _sorted(self.values, self.weights)
        return values[np.minimum(np.searchsorted(below + self.under, ranks), len(values) - 1)]

    def brackets(self, ranks: Any) -> Any:
        """The least and the greatest that the value at each rank can be."""
        return self.at(np.add.outer(ranks, [-1.01 * self.slack, self.slack / 100]))


def _thinned(values: Array, weights: Array | None, size: int) -> tuple[Array, Array, float]:
    """Evenly spaced order statistics, the weight that each stands for, and the most it hides."""
    values, below = _sorted(values, weights)
    if len(values) <= size:
        return values, np.diff(below, prepend=0.0), 0.0
    picks = np.searchsorted(below, np.linspace(0, below[-1], size))
    picks = picks[np.append(True, picks[1:] > picks[:-1])]
    return values[picks], np.diff(below[picks], prepend=0.0), below[-1] / (size - 1)


def _sketch(values: Array, weights: Array | None) -> _Points:
    values, weights, slack = _thinned(values, weights, _SKETCH)
    return _Points(values, weights, slack=slack)


def _collect(brackets: Any, is_bounded: bool, values: Array, weights: Array | None) -> Any:
    found = np.empty(len(brackets), dtype=object)  # which adds up item by item
    for k, (low, high) in enumerate(brackets):
        under, inside = values < low, (values >= low) & (values <= high)
        distinct, codes = np.unique(values[inside], return_inverse=True)  # ties take no room
        shares = np.bincount(codes, None if weights is None else weights[inside])
        before = np.count_nonzero(under) if weights is None else weights[under].sum()
        found[k] = _Points(distinct, shares.astype(np.float64), float(before), 0.0, is_bounded)
    return found


def order_statistics(ranks_for: Callable[[float], Array]) -> Plan:
    """The least values with at least each rank's weight at or below them.

    `ranks_for` is given the total weight, which without weights is the count of values. This takes
    two passes up to some hundred million values, and three beyond.
    """
    sketch = yield _sketch
    ranks = ranks_for(float(sketch.weights.sum()))
    brackets, is_exact, narrowings = sketch.brackets(ranks), not sketch.slack, 0
    while not is_exact:
        found = yield partial(_collect, brackets, narrowings < _MOST_NARROWINGS)
        brackets = np.array([own.brackets(rank) for own, rank in zip(found, ranks, strict=True)])
        is_exact, narrowings = not any(own.slack for own in found), narrowings + 1
    return brackets[:, 0]


def quantiles(levels: Array) -> Plan:
    """Quantiles by linear interpolation, as NumPy and R give by default. Weights are counts."""
    fractions = []

    def ranks_for(total: float) -> Array:
        whole, fraction = np.divmod((total - 1) * levels, 1.0)
        fractions.append(fraction)
        return np.concatenate([whole + 1, np.minimum(whole + 2, total)])

    lower, upper = np.split((yield from order_statistics(ranks_for)), 2)
    return lower + fractions[0] * (upper - lower)
