"""The exact weighted median of the absolute residuals, without holding them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import Array
from plumbfit.kernels.quantiles import added, order_statistics
from plumbfit.solvers.working import MOST_HELD, Passes, Rows

_MOST_COLLECTED = 2**16  # from one batch
_HALF = np.array([0.5 - 1e-13, 0.5 + 1e-13])  # where the weight splits evenly, take both sides


@dataclass(frozen=True, slots=True)
class _Collected:
    """Sizes with their weights, in parts; or None, once ties have made them too many."""

    parts: list[tuple[Array, Any]] | None

    def __add__(self, other: _Collected) -> _Collected:
        if self.parts is None or other.parts is None:
            return _Collected(None)
        parts = self.parts + other.parts
        return _Collected(parts if sum(len(sizes) for sizes, _ in parts) <= 2 * MOST_HELD else None)


class Bracket:
    """Rides on another pass. It finds the median if that lies between two bounds."""

    def __init__(self, low: float = 0.0, high: float = np.inf) -> None:
        self.low, self.high = low, high

    def __call__(self, rows: Rows, residuals: Array) -> tuple[Array, _Collected]:
        sizes = np.abs(residuals)
        under = sizes < self.low
        inside = np.flatnonzero((sizes <= self.high) ^ under)
        if rows.weights is None:
            totals, weights = [np.count_nonzero(under), len(sizes)], None
        else:
            totals, weights = (
                [(rows.weights * under).sum(), rows.weights.sum()],
                rows.weights[inside],
            )
        parts = [(sizes[inside], weights)] if len(inside) <= _MOST_COLLECTED else None
        return np.array(totals), _Collected(parts)

    @staticmethod
    def median(passes: Passes, found: tuple[Array, _Collected]) -> float | None:
        (below, total), parts = found[0], found[1].parts
        if passes.fold is not None:
            below, total = below + passes.fold.totals[1], total + passes.fold.totals[2]
        if parts is None:
            return None
        values, ranks = np.concatenate([part[0] for part in parts]), _HALF * total - below
        if parts[0][1] is None:
            places = np.ceil(ranks).astype(np.intp) - 1
            values.sort()
        else:
            order = values.argsort()
            weights = np.concatenate([part[1] for part in parts])[order]
            values, places = values[order], np.searchsorted(weights.cumsum(), ranks)
        if ranks[0] <= 0 or places[1] >= len(values):
            return None
        return float(values[places[0]] / 2 + values[places[1]] / 2)


def median_size(passes: Passes, line: Combination) -> float:
    """One pass over few rows, or two over many."""
    if passes.n_rows <= _MOST_COLLECTED:
        found = Bracket.median(passes, passes.sum(line, Bracket()))
        if found is not None:
            return found
    plan = order_statistics(lambda total: _HALF * total)
    results: Any = None
    while True:
        try:
            summarise = plan.send(results)
        except StopIteration as stop:
            return float(stop.value.mean())

        def work(rows: Rows, residuals: Array, summarise: Any = summarise) -> Any:
            return summarise(np.abs(residuals), rows.weights) if len(residuals) else None

        results = passes.reduce(line, work, added)
