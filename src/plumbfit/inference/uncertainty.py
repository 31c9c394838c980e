"""The standard error of a predicted mean, and whether a row lies beyond the fit's data."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from plumbfit.design.base import Design
from plumbfit.inference.covariance import Covariance
from plumbfit.inference.distributions import f_critical
from plumbfit.kernels.block import Block
from plumbfit.kernels.doubled import Array, Mask
from plumbfit.solvers.solution import Solution
from plumbfit.solvers.working import Coordinates
from plumbfit.sources.base import Batch

_RARE = 0.01  # the chance that one of n more Gaussian rows would be called unusual
_STRIP_CELLS = 2**18


class Uncertainty:
    def __init__(
        self,
        solution: Solution,
        covariance: Covariance,
        ranges: Mapping[str, list[float]],
        design: Design,
    ) -> None:
        self._extent, self._covariance, self._ranges = solution.extent, covariance, ranges
        self._at = None if solution.root is None else Coordinates(solution)
        n, p = solution.extent.n_rows, solution.rank - design.intercept
        shares = solution.extent.lengths**2 / solution.extent.total_weight
        factors = [
            design.terms[name] for name in getattr(design, "factors", ()) if name in design.terms
        ]
        left = [n * (1 - shares[span].sum()) for span in factors]
        self._smallest_reference = min((rows for rows in left if rows > 1e-6), default=n)
        self.most_leverage = math.inf
        if 0 < p < n - 1:
            self.most_leverage = (
                1 + p * (n + 1) / (n - p) * f_critical(max(_RARE / n, 1e-15), p, n - p)
            ) / n

    def of(self, batch: Batch, block: Block) -> tuple[Array, Array, Mask]:
        """The standard errors, the leverages at the mean weight, and the extrapolated rows."""
        at, covariance = self._at, self._covariance
        outside = self._outside(batch, block)
        if at is None:
            return np.full(block.n_rows, np.nan), np.full(block.n_rows, np.nan), outside
        squares = at.quadratic(block)
        if covariance.middle is None:
            stderr = np.sqrt(squares) * covariance.unit
        else:
            step = max(64, _STRIP_CELLS // block.width)
            strips = (block.take(slice(i, i + step)) for i in range(0, block.n_rows, step))
            stderr = np.concatenate(
                [[], *(covariance.errors(at.whiten(strip)) for strip in strips)]
            )
        leverage = squares / self._extent.n_rows
        outside |= leverage > self.most_leverage + self._allowance(block)
        return stderr / math.sqrt(at.total_weight), leverage, outside

    def _outside(self, batch: Batch, block: Block) -> Mask:
        """A basis such as a spline is judged by its own column, and plain terms by theirs."""
        outside = np.zeros(block.n_rows, dtype=np.bool_)
        for name, (low, high) in self._ranges.items():
            outside |= (batch.columns[name] < low) | (batch.columns[name] > high)
        given = {id(column) for column in batch.columns.values()}
        start, positions = 0, block.dense_positions
        for part in block.dense:
            values = part.T if part.ndim == 2 else part[None]
            at = positions[start : start + len(values), None]
            if id(part) in given:
                # In this order of the axes, NumPy's loops run along the rows.
                is_out = np.less(values, self._extent.minimum[at], order="C")
                is_out |= np.greater(values, self._extent.maximum[at], order="C")
                outside |= is_out[0] if len(values) == 1 else np.logical_or.reduce(is_out)
            start += len(values)
        return outside if block.sparse is None else outside | self._sparse_outside(block.sparse)

    def _sparse_outside(self, matrix: Any) -> Mask:
        """A zero that is not stored is outside a range that does not reach 0."""
        low, high = self._extent.minimum[1:-1], self._extent.maximum[1:-1]
        n_rows, at, needs_entry = matrix.shape[0], matrix.indices, (low > 0) | (high < 0)
        rows = np.repeat(np.arange(n_rows), np.diff(matrix.indptr))
        outside = np.bincount(rows[needs_entry[at]], minlength=n_rows) < needs_entry.sum()
        outside[rows[(matrix.data < low[at]) | (matrix.data > high[at])]] = True
        return outside

    def _allowance(self, block: Block) -> Array | float:
        """A row of a small group has high leverage just for being in it."""
        if not block.coded:
            return 0.0
        extent = self._extent
        sizes = np.maximum(extent.lengths**2 * (extent.n_rows / extent.total_weight), 1.0)
        sizes[-1] = self._smallest_reference  # a row at a reference level has position -1
        indicators = [sizes[coded.positions] for coded in block.coded if coded.values is None]
        return 3 * len(block.coded) / np.min(indicators, axis=0) if indicators else 0.0
