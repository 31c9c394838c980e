"""The meat of a clustered covariance: scores are summed within clusters, which may span batches."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from plumbfit.design.screening import sentence
from plumbfit.errors import DataError
from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import Array, Indices
from plumbfit.kernels.memory import check_memory
from plumbfit.solvers.working import Passes, Rows
from plumbfit.sources.base import CLUSTERS, Categories, Role, describe
from plumbfit.sources.columns import factorise


def _check_room(n_clusters: int, n_columns: int) -> None:
    way_out = 'Use fewer clusters or columns, or cov="HC3".'
    check_memory(n_clusters * n_columns, "The scores of the clusters", way_out)


class _Totals:
    """The summed scores of one column's clusters. Each batch may have labels of its own."""

    def __init__(self, labels: Sequence[Hashable], sums: Array, sizes: Indices) -> None:
        self.labels, self.sums, self.sizes = labels, sums, sizes
        self._numbers: dict[Hashable, int] | None = None  # once these labels are its own

    def add(self, other: _Totals) -> Indices:
        """Gives the number that each of the other's labels has here."""
        if other.labels is self.labels:
            self.sums += other.sums
            self.sizes += other.sizes
            return np.arange(len(self.labels))
        known = self._numbers = self._numbers or {label: i for i, label in enumerate(self.labels)}
        numbers = np.array([known.setdefault(label, len(known)) for label in other.labels], np.intp)
        if more := len(known) - len(self.sizes):
            _check_room(len(known), self.sums.shape[1])
            self.labels = list(known)
            self.sums = np.pad(self.sums, [(0, more), (0, 0)])
            self.sizes = np.pad(self.sizes, (0, more))
        self.sums[numbers] += other.sums
        self.sizes[numbers] += other.sizes
        return numbers


@dataclass(slots=True)
class _Scores:
    """The totals by each column and, for two, by each pair of their labels."""

    totals: list[_Totals]
    pairs: list[tuple[Indices, Array]]  # runs of distinct keys, with their sums

    def merge(self, other: _Scores) -> _Scores:
        numbers = [own.add(theirs) for own, theirs in zip(self.totals, other.totals, strict=True)]
        for keys, sums in other.pairs:
            self.pairs.append((numbers[0][keys >> 32] << 32 | numbers[1][keys % 2**32], sums))
        # Pooling only once the runs have doubled keeps both the memory and the sorting small.
        if self.pairs and sum(len(keys) for keys, _ in self.pairs) >= 2 * len(self.pairs[0][0]):
            self.pairs = [self.pooled()]
        return self

    def pooled(self) -> tuple[Indices, Array]:
        distinct = np.unique(np.concatenate([keys for keys, _ in self.pairs]))
        _check_room(len(distinct), self.pairs[0][1].shape[1])
        total = np.zeros((len(distinct), self.pairs[0][1].shape[1]))
        for keys, sums in self.pairs:
            total[np.searchsorted(distinct, keys)] += sums
        return distinct, total


def _labels_of(passes: Passes, rows: Rows, role: Role) -> Categories:
    assert rows.batch is not None
    column = passes.problem.side(rows.batch, role)[rows.index]
    column = column if isinstance(column, Categories) else factorise(column)
    if column.codes.min(initial=0) < 0:
        row = rows.batch.locate(int(rows.numbers(np.argmin(column.codes))))
        raise DataError(
            f"{sentence(describe(passes.problem.keys[role]))} has no label in {row}. Every row "
            "that is used needs a cluster: give it one, or leave the row out."
        )
    return column


def _squares(sums: Array, n_clusters: int) -> Array:
    return sums.T @ sums * (n_clusters / (n_clusters - 1))


def cluster_meat(
    passes: Passes, line: Combination, slope: Callable[[Array], Array], by_fewest: bool
) -> tuple[Array, list[int]]:
    """In working coordinates, with the number of clusters by each column.

    Each part of a two-way sum is corrected for its own count of clusters or, `by_fewest`, all for
    the least count, as fixest does.
    """
    roles = [role for role in CLUSTERS if role in passes.problem.keys]

    def work(rows: Rows, residuals: Array) -> _Scores:
        scores = rows.weighted(slope(residuals))
        columns = [_labels_of(passes, rows, role) for role in roles]
        _check_room(sum(len(c.labels) for c in columns), rows.coordinates.rank)
        own = [
            _Totals(c.labels, rows.group_totals(c.codes, len(c.labels), scores), c.counts())
            for c in columns
        ]
        if len(columns) == 1:
            return _Scores(own, [])
        keys, codes = np.unique(
            columns[0].codes.astype(np.intp) << 32 | columns[1].codes, return_inverse=True
        )
        _check_room(len(keys), rows.coordinates.rank)
        return _Scores(own, [(keys, rows.group_totals(codes, len(keys), scores))])

    found = passes.reduce(line, work, _Scores.merge)
    totals = found.totals
    counts = [int(np.count_nonzero(total.sizes)) for total in totals]
    if min(counts) < 2:
        raise DataError(
            f"{sentence(describe(passes.problem.keys[roles[counts.index(min(counts))]]))} puts all "
            'rows in one cluster. Clustered errors need at least two; otherwise use cov="HC3".'
        )
    sizes = [min(counts)] * 3 if by_fewest else [*counts, 0]
    meat = sum(_squares(total.sums, n) for total, n in zip(totals, sizes, strict=False))
    if found.pairs:
        keys, sums = found.pooled()
        meat = meat - _squares(sums, sizes[-1] or len(keys))
    return np.asarray(meat), counts
