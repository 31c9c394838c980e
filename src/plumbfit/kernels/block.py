"""A block of rows as the kernels see it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plumbfit.kernels.doubled import Array, Doubled, Indices, Mask
from plumbfit.kernels.memory import check_memory

NO_COLUMN = -1  # the row is at a reference level
MISSING = -2  # the row has no level

# Up to this many cells NumPy takes well under a millisecond, so numba is not worth loading.
SMALL_CELLS = 2**17
_LONG = 2000  # rows, from which a sweep over a column costs more than a call of NumPy
# The types that the compiled kernels read in place. Others are converted a batch at a time.
DIRECT_TYPES = tuple(map(np.dtype, ["f8", "f4", "i8", "i4", "?"]))


class Precision(IntEnum):
    PLAIN = 0
    EXACT_RESIDUALS = 1  # the last column is formed in double-double, the products in float64
    EXACT = 2


@dataclass(slots=True)
class Coded:
    """Columns of which each row fills at most one: indicators, or indicators times a value."""

    positions: Indices
    values: Array | None = None
    low: Array | None = None


@dataclass(slots=True)
class Block:
    """Rows of the matrix [1, terms..., response], without that matrix being built.

    A position is a column number in that matrix. `dense` holds 1-D columns and 2-D groups of
    columns, in any layout and numeric type; the last of them is the response, if there is one.
    """

    n_rows: int
    width: int
    dense: Sequence[NDArray[Any]]
    weights: NDArray[Any] | None = None
    at: Indices | None = None  # positions of the dense columns, if not 1, 2, 3...
    lows: Sequence[tuple[int, Array]] = ()  # low-order parts, by dense column number
    coded: Sequence[Coded] = ()
    labels: tuple[Hashable, ...] = ()  # of the terms, while blocks may differ in their levels
    sparse: Any = None  # SciPy's compressed rows, for the positions from 1 on

    @property
    def is_small(self) -> bool:
        return self.n_rows * self.width <= SMALL_CELLS

    @property
    def dense_positions(self) -> Indices:
        return np.arange(1, self.width) if self.at is None else self.at

    def take(self, rows: slice | Indices | Mask) -> Block:
        def part(values: Any) -> Any:
            return None if values is None else values[rows]

        dense = [columns[rows] for columns in self.dense]
        coded = [Coded(c.positions[rows], part(c.values), part(c.low)) for c in self.coded]
        return replace(
            self,
            n_rows=len(dense[0] if dense else np.arange(self.n_rows)[rows]),
            dense=dense,
            weights=part(self.weights),
            lows=[(column, low[rows]) for column, low in self.lows],
            coded=coded,
            sparse=part(self.sparse),
        )

    def strips(self) -> list[slice]:
        """Runs of rows that are small even when dense."""
        step = max(1, SMALL_CELLS // self.width)
        return [slice(start, start + step) for start in range(0, max(self.n_rows, 1), step)]

    def without_response(self) -> Block:
        last = self.dense[-1]
        dense = [*self.dense[:-1], *([last[:, :-1]] if last.ndim == 2 else [])]
        at, n_dense = None if self.at is None else self.at[:-1], len(self.dense_positions) - 1
        lows = [(column, low) for column, low in self.lows if column < n_dense]
        return Block(
            self.n_rows, self.width - 1, dense, self.weights, at, lows, self.coded, (), self.sparse
        )

    def with_columns(self, columns: Sequence[Array], weights: Array | None) -> Block:
        """With more dense columns at the end, and other weights."""
        width = self.width + len(columns)
        at = None if self.at is None else np.append(self.at, np.arange(self.width, width))
        dense = [*self.dense, *columns]
        return Block(self.n_rows, width, dense, weights, at, self.lows, self.coded, (), self.sparse)

    def dense_columns(self) -> Array:
        """A float64 copy of the ones and the dense columns, one in each row of the result."""
        columns = np.empty((self.width if self.at is None else len(self.at) + 1, self.n_rows))
        columns[0].fill(1.0)
        start = 1
        for part in self.dense:
            stop = start + (1 if part.ndim == 1 else part.shape[1])
            columns[start:stop] = part.T
            start = stop
        return columns

    def columns(self) -> Array:
        """The whole matrix, transposed. For small blocks, and for solvers that need it whole."""
        if self.at is None:
            return self.dense_columns()
        check_memory(self.width * self.n_rows, "A column for each level")
        columns = np.zeros((self.width, self.n_rows))
        columns[np.append(0, self.at)] = self.dense_columns()
        for coded in self.coded:
            values = np.ones(self.n_rows) if coded.values is None else coded.values
            rows = np.flatnonzero(coded.positions >= 0)
            columns[coded.positions[rows], rows] = values[rows]
            columns[0, (coded.positions == MISSING) | ~np.isfinite(values)] = np.nan
        if (sparse := self.sparse) is not None:
            rows = np.repeat(np.arange(self.n_rows), np.diff(sparse.indptr))
            columns[sparse.indices + 1, rows] = sparse.data
        return columns

    def shifted(self, shift: Array) -> Array:
        """The first rows of `columns`, as many as there are shifts, less those."""
        if self.at is not None or self.n_rows < _LONG:
            columns = self.columns()[: len(shift)]
            columns -= shift[:, None]
            return columns
        columns, start = np.empty((len(shift), self.n_rows)), 1
        columns[0] = 1.0
        for part in self.dense:
            rows = (part[None] if part.ndim == 1 else part.T)[: len(shift) - start]
            stop = start + len(rows)
            np.subtract(rows, shift[start:stop, None], out=columns[start:stop])
            start = stop
        return columns

    def usable(self, columns: Array) -> Mask:
        """The rows whose `columns` are all finite and whose weight is positive."""
        rows: Any = np.isfinite(columns).all(axis=0)
        if self.weights is not None:
            rows &= (self.weights > 0) & (self.weights < np.inf)
        return rows

    def in_units(self, units: Array) -> Block:
        """Every column times a power of two; `units[0]` applies to the weights."""
        by_column = units[self.dense_positions]
        coded = []
        for c in self.coded:
            unit = units[np.maximum(c.positions, 0)]
            values = unit if c.values is None else c.values * unit
            coded.append(Coded(c.positions, values, None if c.low is None else c.low * unit))
        if (sparse := self.sparse) is not None:
            sparse = sparse.copy()
            sparse.data *= units[sparse.indices + 1]
        return replace(
            self,
            sparse=sparse,
            dense=[self.dense_columns()[1:].T * by_column],
            weights=None if self.weights is None else self.weights * units[0],
            lows=[(column, low * by_column[column]) for column, low in self.lows],
            coded=coded,
        )


def concatenate(blocks: Sequence[Block]) -> Block:
    """The rows of blocks that have the same columns."""

    def join(parts: Sequence[Any]) -> Any:
        return None if parts[0] is None else np.concatenate(parts)

    first, sparse = blocks[0], None
    if first.sparse is not None:
        from scipy.sparse import vstack

        sparse = vstack([block.sparse for block in blocks], format="csr")
    return replace(
        first,
        sparse=sparse,
        n_rows=sum(block.n_rows for block in blocks),
        dense=[join(same) for same in zip(*(block.dense for block in blocks), strict=True)],
        weights=join([block.weights for block in blocks]),
        lows=[(j, join([b.lows[i][1] for b in blocks])) for i, (j, _) in enumerate(first.lows)],
        coded=[
            Coded(
                *(join([getattr(c, name) for c in same]) for name in ("positions", "values", "low"))
            )
            for same in zip(*(block.coded for block in blocks), strict=True)
        ],
    )


@dataclass(slots=True)
class Combination:
    """The sum over positions j of `coef[j] * (column j - shift[j])`; column 0 is all ones."""

    shift: Array
    coef: Doubled
    exact: bool = False  # float64 would lose too much to cancellation

    def about(self, shift: Array) -> Combination:
        """The same values, written with other shifts."""
        coef = self.coef.copy()
        coef[0] = coef[0] + coef @ (Doubled.of(shift) - self.shift)
        return Combination(shift, coef, self.exact)

    def __call__(self, block: Block, out: Array | None = None) -> Array:
        """One value per row, not finite where an input is not."""
        out = np.empty(block.n_rows) if out is None else out
        if self.exact or not block.is_small:
            if block.sparse is None:
                from plumbfit.kernels.compiled.launch import combine
            else:
                from plumbfit.kernels.sparse import combine  # type: ignore[assignment]

            return combine(block, self, out)
        # Unlike some BLAS, einsum does not skip a zero coefficient, which would hide a gap.
        return np.einsum("j,ji->i", self.coef.hi, block.shifted(self.shift), out=out)
