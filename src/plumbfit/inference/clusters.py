"""The meat of a clustered covariance: scores are summed within clusters, which may span batches."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from plumbfit.design.screening import sentence
from plumbfit.errors import DataError
from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import Array, Indices
from plumbfit.solvers.working import Passes, Rows
from plumbfit.sources.base import Categories, Role, describe
from plumbfit.sources.columns import factorise


class _Totals:
    """The summed scores of one column's clusters. Each batch may have labels of its own."""

    def __init__(self, rank: int) -> None:
        self.sums: Array = np.zeros((0, rank))
        self.sizes: Indices = np.zeros(0, dtype=np.intp)
        self._labels: Sequence[Hashable] | None = None
        self._numbers: dict[Hashable, int] = {}

    def add(self, labels: Sequence[Hashable], sums: Array, sizes: Indices) -> Indices:
        """Gives the number that each label has among all clusters."""
        if self._labels is None:
            self._labels, self.sums, self.sizes = labels, sums, sizes
        elif labels is self._labels and not self._numbers:
            self.sums += sums
            self.sizes += sizes
        else:
            known = self._numbers = self._numbers or {
                label: i for i, label in enumerate(self._labels)
            }
            numbers = np.array([known.setdefault(label, len(known)) for label in labels], np.intp)
            more = len(known) - len(self.sizes)
            self.sums, self.sizes = (
                np.pad(self.sums, [(0, more), (0, 0)]),
                np.pad(self.sizes, (0, more)),
            )
            self.sums[numbers] += sums
            self.sizes[numbers] += sizes
            return numbers
        return np.arange(len(labels))


def _labels_of(passes: Passes, rows: Rows, role: Role) -> Categories:
    assert rows.batch is not None
    column = passes.problem.side(rows.batch, role)[rows.index]
    column = column if isinstance(column, Categories) else factorise(column)
    if column.codes.min(initial=0) < 0:
        row = rows.batch.locate(int(rows.numbers()[np.argmin(column.codes)]))
        raise DataError(
            f"{sentence(describe(passes.problem.keys[role]))} has no label in {row}. Every row "
            "that is used needs a cluster: give it one, or leave the row out."
        )
    return column


def _squares(sums: Array, n_clusters: int) -> Array:
    return sums.T @ sums * (n_clusters / (n_clusters - 1))


def cluster_meat(
    passes: Passes, line: Combination, slope: Callable[[Array], Array]
) -> tuple[Array, list[int]]:
    """In working coordinates, with the number of clusters by each column."""
    roles = [role for role in (Role.CLUSTER, Role.SECOND_CLUSTER) if role in passes.problem.keys]

    def work(rows: Rows, residuals: Array) -> tuple[list[Any], Any]:
        scores = rows.weighted(slope(residuals))
        columns = [_labels_of(passes, rows, role) for role in roles]
        own = [
            (c.labels, rows.group_totals(c.codes, len(c.labels), scores), c.counts())
            for c in columns
        ]
        if len(columns) == 1:
            return own, None
        width = max(1, len(columns[1].labels))
        pairs, codes = np.unique(
            columns[0].codes.astype(np.intp) * width + columns[1].codes, return_inverse=True
        )
        return own, (*np.divmod(pairs, width), rows.group_totals(codes, len(pairs), scores))

    totals = [_Totals(passes.coordinates.rank) for _ in roles]
    keys, parts = [], []
    for own, both in passes.map(line, work):
        numbers = [total.add(*found) for total, found in zip(totals, own, strict=True)]
        if both is not None:
            keys.append(numbers[0][both[0]] << 32 | numbers[1][both[1]])
            parts.append(both[2])

    counts = [int(np.count_nonzero(total.sizes)) for total in totals]
    if min(counts) < 2:
        raise DataError(
            f"{sentence(describe(passes.problem.keys[roles[counts.index(min(counts))]]))} puts all "
            'rows in one cluster. Clustered errors need at least two; otherwise use cov="HC3".'
        )
    meat = sum(_squares(total.sums, n) for total, n in zip(totals, counts, strict=True))
    if keys:
        pairs = np.unique(np.concatenate(keys))
        sums = np.zeros((len(pairs), passes.coordinates.rank))
        for key, part in zip(keys, parts, strict=True):
            sums[np.searchsorted(pairs, key)] += part
        meat = meat - _squares(sums, len(pairs))
    return np.asarray(meat), counts
