"""The loss as two coefficients move away from a fit and the others stay."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plumbfit.inference.pointwise import Sweep, Values
from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import Array, Doubled
from plumbfit.losses import Loss, Squared

MOST_ROWS = 3000


class Landscape:
    """Exact for the squared loss, and for any other on up to `MOST_ROWS` rows.

    On more, the height and the slope at the fit are exact, and a sample gives the rest.
    """

    def __init__(self, sweep: Sweep, positions: Sequence[int], loss: Loss, n_rows: int) -> None:
        width, share = sweep.problem.design.width, MOST_ROWS / n_rows
        picks = [
            Combination(np.zeros(width), Doubled.of(1.0 * (np.arange(width) == j)))
            for j in positions
        ]

        def work(values: Values) -> tuple[Any, ...]:
            r, n = values.residual, len(values.residual)
            weights = np.ones(n) if values.block.weights is None else values.block.weights
            columns = np.array([pick(values.block) for pick in picks])
            weighed = columns * weights
            rng = np.random.default_rng(values.batch.rows.start)
            some = rng.integers(max(n, 1), size=math.ceil(n * share)) if share < 1 else np.arange(n)
            return (
                values.signature(),
                np.einsum("i,i->", loss(r), weights),
                -np.einsum("ji,i->j", weighed, loss.slope(r)),
                np.einsum("ji,ki->jk", weighed, columns),
                np.vstack([columns[:, some], r[some], weights[some] * (n / max(len(some), 1))]),
            )

        signatures, heights, slopes, grams, samples = zip(*sweep.map(work), strict=True)
        self.signature = np.sum(signatures, axis=0)
        self.height, self._slope, self._gram = sum(heights), sum(slopes), sum(grams)
        self._loss, self._sample = loss, np.hstack(samples)
        self.is_quadratic = isinstance(loss, Squared)
        self.is_exact = self.is_quadratic or share >= 1
        # A move of each coefficient that changes the fitted values by about a residual.
        unit = sweep.solution.residual_norm or sweep.solution.explained_norm or 1.0
        lengths = np.sqrt(np.diag(self._gram))
        self.reach = unit / np.where(lengths > 0, lengths, unit)

    def __call__(self, moves: Array) -> Array:
        """The loss after each move: a pair along the last axis of a grid."""
        plane = self.height + moves @ self._slope
        if self.is_quadratic:
            return plane + np.einsum("...j,jk,...k->...", moves, self._gram, moves)
        columns, (r, weights) = self._sample[:2], self._sample[2:]
        rise = np.array(
            [(self._loss(r - row @ columns) - self._loss(r)) @ weights for row in moves]
        )
        return plane + rise + moves @ (columns @ (self._loss.slope(r) * weights))
