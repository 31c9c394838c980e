"""SciPy's sparse matrices and arrays, as rows that are never made dense."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.errors import DataError
from plumbfit.kernels.doubled import Array, Indices
from plumbfit.sources.base import Batch, MemorySource, Result


def is_sparse(values: object) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(values)


@dataclass(slots=True)
class SparseRows:
    matrix: Any  # compressed rows of float64, with each row's columns in order and none twice

    ndim = 2

    @staticmethod
    def of(values: Any, what: str) -> SparseRows:
        from scipy.sparse import csr_array

        if values.dtype.kind not in "fiub" or values.ndim > 2:
            raise DataError(
                f"{what} must be a matrix of real numbers, but it has the type {values.dtype} and "
                f"the shape {values.shape}. Convert it."
            )
        # Entries that are stored twice add up, which a narrow type would not survive.
        values = values.astype(np.float64, copy=False)
        matrix = csr_array(values.reshape(-1, 1) if values.ndim == 1 else values)
        try:  # the kernels trust the indices
            matrix.check_format()
        except ValueError as error:
            raise DataError(
                f"{what} is not a valid sparse matrix: {error}. Build it again."
            ) from None
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return SparseRows(matrix)

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def __getitem__(self, rows: Any) -> SparseRows:
        return SparseRows(self.matrix[rows])

    def faults(self, rows: Indices) -> tuple[Array, Indices]:
        """For each of these rows, a value that is not finite (else 0), and its column."""
        some = self.matrix[rows].tocoo()
        values, columns = np.zeros(len(rows)), np.zeros(len(rows), dtype=np.intp)
        for is_bad in (np.isnan(some.data), np.isinf(some.data)):
            values[some.row[is_bad]], columns[some.row[is_bad]] = (
                some.data[is_bad],
                some.col[is_bad],
            )
        return values[:, None], columns


class SparseSource(MemorySource):
    """Each batch would give a large square of moments, so the kernels share out the work."""

    def map(
        self, work: Callable[[Batch], Result], width: int = 1, copies: bool = False
    ) -> Iterator[Result]:
        return super().map(work, width, copies) if copies else iter((work(self.whole()),))
