"""The usable rows of a problem in memory, side by side in an order of the caller's choice."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from plumbfit.design.problem import Problem, Survey
from plumbfit.design.screening import Dropped
from plumbfit.kernels.doubled import Array, Indices, Mask
from plumbfit.kernels.memory import check_memory
from plumbfit.sources.base import Batch, Role

_SPARE_ROWS = 8  # the kernels read whole vectors, which may reach past the last row


@dataclass(slots=True)
class Packed:
    rows: Array  # [1, terms, response]
    lows: Array  # their low-order parts, or empty
    weights: Array  # with the frequencies multiplied in, or empty
    counts: Array | None  # the frequencies
    usable_before: Indices | None  # for each place, if some rows were left out
    dropped: Dropped

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.rows, self.lows, self.weights

    def among_usable(self, places: Indices) -> Indices:
        return places if self.usable_before is None else self.usable_before[places]

    def nobs(self, starts: Indices, stops: Indices) -> Array | Indices:
        """Between places among the usable rows, with each counted as often as it occurs."""
        if self.counts is None:
            return stops - starts
        before = np.append(0.0, self.counts.cumsum())
        return before[stops] - before[starts]


def pack(problem: Problem, places: Indices) -> Packed:
    """Row i goes to `places[i]`, and the gaps that unusable rows leave are closed."""
    from plumbfit.kernels.compiled import launch

    design, n_rows = problem.design, len(places)
    check_memory(n_rows * design.width, "The rows of these fits")
    rows = np.empty((n_rows + _SPARE_ROWS, design.width))
    rows[n_rows:] = 0.0
    lows = np.zeros((len(rows) * design.copies, design.width))
    weights = np.empty(n_rows * problem.is_weighted)
    counts = np.empty(n_rows) if Role.FREQUENCY in problem.keys else None
    usable: Mask = np.ones(n_rows, dtype=np.bool_)

    def work(batch: Batch) -> Survey:
        block, own = problem.block(batch, exact=True), places[batch.rows.start : batch.rows.stop]
        is_skipped = launch.pack(block, own, rows, lows)
        if block.weights is not None:
            weights[own] = block.weights
            is_skipped |= ~((block.weights > 0) & (block.weights < np.inf))
        if counts is not None:
            counts[own] = problem.side(batch, Role.FREQUENCY)
        skipped = np.flatnonzero(is_skipped)
        usable[own[skipped]] = False
        return problem.inspect(batch, skipped)

    dropped = problem.reduce(work, Survey.merge).dropped
    if not dropped.missing and not dropped.zero_weight:
        return Packed(rows, lows, weights, counts, None, dropped)
    with_spare = np.append(usable, np.ones(_SPARE_ROWS, dtype=np.bool_))
    return Packed(
        np.compress(with_spare, rows, axis=0),
        np.compress(with_spare, lows, axis=0) if len(lows) else lows,
        weights[usable] if len(weights) else weights,
        None if counts is None else counts[usable],
        np.append(0, usable.cumsum()),
        dropped,
    )
