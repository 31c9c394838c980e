"""Near the minimum of a Huber loss, few rows can change sides. The others are folded into sums."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.kernels.block import Block, Combination
from plumbfit.kernels.doubled import Array
from plumbfit.solvers.working import MOST_HELD, Passes, Rows


@dataclass(slots=True)
class Fold:
    """The rows that are left out, as they were at `line`. Together they are a quadratic."""

    line: Combination
    kept: Any  # the positions of the working columns
    gram: Array  # of the rows within the threshold
    inside: Array  # Z'r over those
    outside: Array  # Z' sign(r) over the others
    totals: Array  # of weight: within the threshold, below the median, and in all

    def add_to(self, line: Combination, unit: float, sums: Array, products: Array) -> None:
        """Add their share to what `Objective.at` found on the rows in memory."""
        step = self.line.coef.hi - line.coef.hi
        step[0] += line.shift[-1] - self.line.shift[-1]
        step = step[self.kept] / unit
        inside = self.inside / unit - self.gram @ step
        value = -step @ ((self.inside / unit + inside) / 2 + self.outside)
        sums += [value, self.totals[2] - self.totals[0] / 2, self.totals[0]]
        products += np.column_stack([self.gram, inside + self.outside, inside])


def folded(
    passes: Passes, line: Combination, threshold: float, median: float, margin: float
) -> Passes:
    """Hold the rows whose residual is within `margin` of the threshold or the median in size.

    Where ties make those too many, some are lost, so the result is only ever a start.
    """
    share = min(0.2, MOST_HELD / passes.n_rows)

    def work(rows: Rows, r: Array) -> tuple[Array, Array, list[Block]]:
        sizes = np.abs(r)
        is_far = (np.abs(sizes - threshold) > margin) & (np.abs(sizes - median) > margin)
        weights = rows.weighted(is_far.astype(np.float64))
        inside = weights * (sizes < threshold)
        totals = np.array([inside.sum(), (weights * (sizes < median)).sum(), weights.sum()])
        products = rows.products(inside, inside * r, np.copysign(weights - inside, r))
        return (
            totals,
            products,
            [rows.block.take(np.flatnonzero(~is_far)[: 1 + int(len(r) * share)])],
        )

    totals, products, near = passes.sum(line, work)
    held = passes.holding(near)
    held.fold = Fold(
        line, passes.coordinates.kept, products[:, :-2], products[:, -2], products[:, -1], totals
    )
    return held
