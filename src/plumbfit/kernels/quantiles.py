"""Exact order statistics of values that come in blocks, in two passes and little memory."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, TypeAlias

import numpy as np

from plumbfit.kernels.doubled import Array

# A plan of passes. It yields a function of one block's values and weights, and is sent the list
# of that function's results on all blocks.
Plan: TypeAlias = Generator[Callable[[Array, Array | None], Any], list[Any], Any]

_SKETCH = 2048


def _sorted(values: Array, weights: Array | None) -> tuple[Array, Array]:
    """The values in order, and the weight up to and including each."""
    if weights is None:
        return np.sort(values), np.arange(1.0, len(values) + 1)
    order = np.argsort(values)
    return values[order], np.cumsum(weights[order])


def _sketch(values: Array, weights: Array | None) -> tuple[Array, Array, float]:
    """Evenly spaced order statistics, the weight that each stands for, and the most it hides."""
    values, below = _sorted(values, weights)
    if len(values) <= _SKETCH:
        return values, np.diff(below, prepend=0.0), 0.0
    picks = np.unique(np.searchsorted(below, np.linspace(0, below[-1], _SKETCH)))
    return values[picks], np.diff(below[picks], prepend=0.0), below[-1] / (_SKETCH - 1)


def order_statistics(ranks_for: Callable[[float], Array]) -> Plan:
    """The least values with at least each rank's weight at or below them.

    `ranks_for` is given the total weight, which without weights is the count of values.
    """
    sketches = yield _sketch
    values, below = _sorted(*(np.concatenate([s[i] for s in sketches]) for i in (0, 1)))
    ranks, slack = ranks_for(float(below[-1])), sum(s[2] for s in sketches)

    def find(values: Array, below: Array, ranks: Any) -> Any:
        return values[np.minimum(np.searchsorted(below, ranks), len(values) - 1)]

    if not slack:
        return find(values, below, ranks)
    lows, highs = (
        find(values, below, ranks - 1.01 * slack),
        find(values, below, ranks + slack / 100),
    )

    def collect(values: Array, weights: Array | None) -> list[tuple[float, Array, Array]]:
        found = []
        for low, high in zip(lows, highs, strict=True):
            under, inside = values < low, (values >= low) & (values <= high)
            distinct, codes = np.unique(values[inside], return_inverse=True)  # ties take no room
            shares = np.bincount(codes, None if weights is None else weights[inside])
            before = np.count_nonzero(under) if weights is None else weights[under].sum()
            found.append((float(before), distinct, shares.astype(np.float64)))
        return found

    results = []
    for rank, parts in zip(ranks, zip(*(yield collect), strict=True), strict=True):
        values, below = _sorted(*(np.concatenate([part[i] for part in parts]) for i in (1, 2)))
        results.append(find(values, below + sum(part[0] for part in parts), rank))
    return np.array(results)


def quantiles(levels: Array) -> Plan:
    """Quantiles by linear interpolation, as NumPy and R give by default. Weights are counts."""
    fractions = []

    def ranks_for(total: float) -> Array:
        whole, fraction = np.divmod((total - 1) * levels, 1.0)
        fractions.append(fraction)
        return np.concatenate([whole + 1, np.minimum(whole + 2, total)])

    lower, upper = np.split((yield from order_statistics(ranks_for)), 2)
    return lower + fractions[0] * (upper - lower)
