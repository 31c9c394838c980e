"""Bring rows together: a whole source in memory, and several columns of labels as one."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from plumbfit.kernels.doubled import Indices
from plumbfit.kernels.memory import check_memory
from plumbfit.sources.base import Batch, Categories, MemorySource, Source
from plumbfit.sources.columns import factorise
from plumbfit.sources.text import canonical


def in_memory(batch: Batch) -> MemorySource:
    return MemorySource(batch.columns, len(batch.rows), batch.place)


def collect(source: Source) -> MemorySource:
    """For work that needs all rows at once."""
    if isinstance(source, MemorySource):
        return source
    batches, cells = [], 0
    for batch in source.batches():
        batches.append(batch)
        cells += len(batch.rows) * len(batch.columns)  # joining them copies all, some as 4 bytes
        check_memory(cells / 2, "Holding all rows at once", "Use fewer rows or columns.")
    return stacked(batches)


def _finder(batch: Batch) -> Callable[[int], str]:
    """Names the batch's rows without keeping its columns alive."""
    return Batch({}, batch.rows, batch.locate).place


def stacked(batches: Sequence[Batch]) -> MemorySource:
    starts = [0, *accumulate(len(batch.rows) for batch in batches)]
    finders = list(map(_finder, batches))

    def locate(row: int) -> str:
        number = bisect.bisect_right(starts, row) - 1
        return finders[number](row - starts[number])

    columns = {key: joined_column([b.columns[key] for b in batches]) for key in batches[0].columns}
    return MemorySource(columns, starts[-1], locate)


def some_rows(batch: Batch, rows: Indices) -> MemorySource:
    columns = {key: column[rows] for key, column in batch.columns.items()}
    place = _finder(batch)
    return MemorySource(columns, len(rows), lambda row: place(int(rows[row])))


def joined_column(parts: list[Any]) -> Any:
    """Labels keep the user's order for as long as each part only adds to those before it."""
    if not isinstance(parts[0], Categories):
        return np.concatenate(parts)
    known: dict[Hashable, int] = {}
    codes = [numbered(part, lambda label: known.setdefault(label, len(known))) for part in parts]
    labels: list[Any] = list(known)
    is_ordered = bool(labels) and all(
        part.ordered and list(part.labels) == labels[: len(part.labels)]
        for part in parts
        if part.labels
    )
    if {type(label) for part in parts for label in part.labels} == {int, float}:
        labels = list(map(float, labels))
    return Categories(np.concatenate(codes), labels, is_ordered)


def numbered(column: Categories, number_of: Callable[[Any], int]) -> Indices:
    """Each row's number, given that of each label. A gap gets -1."""
    return np.array([*map(number_of, column.labels), -1], dtype=np.int32)[column.codes]


def sorted_order(labels: Sequence[Any], is_ordered: bool) -> list[int] | None:
    """The numbers of the labels from first to last, or None if they are in order already."""
    try:
        if is_ordered or sorted(labels) == labels:
            return None
        return sorted(range(len(labels)), key=labels.__getitem__)
    except TypeError:  # numbers beside text
        return sorted(range(len(labels)), key=lambda k: str(labels[k]))


def in_order(column: Categories) -> Categories:
    """With its labels sorted, unless the user has ordered them, and with none that no row has."""
    is_used, order = column.counts() > 0, sorted_order(column.labels, column.ordered)
    if order is None and is_used.all():
        return column
    kept = np.flatnonzero(is_used) if order is None else np.array(order)[is_used[order]]
    numbers = np.full(len(column.labels) + 1, -1, dtype=np.int32)
    numbers[kept] = np.arange(len(kept))
    return Categories(numbers[column.codes], [column.labels[k] for k in kept.tolist()])


def rows_by_label(column: Categories) -> Iterator[tuple[Hashable, Indices]]:
    """The rows of each label that has any, and first those of None for the gaps."""
    codes = column.codes.astype(np.int16) if len(column.labels) < 2**15 else column.codes
    order = np.argsort(codes, kind="stable")  # which counts, for a narrow type
    bounds = [0, *np.searchsorted(codes[order], np.arange(len(column.labels) + 1)).tolist()]
    for label, start, stop in zip([None, *column.labels], bounds, bounds[1:], strict=False):
        if start < stop:
            yield label, order[start:stop]


def as_labels(column: Any) -> Categories:
    return column if isinstance(column, Categories) else factorise(column)


def crossed(columns: Sequence[Any]) -> Categories:
    """One column as it is. Of several, the tuples that occur; a gap in any is a gap."""
    first, *others = map(as_labels, columns)
    if not others:
        return first
    found = Categories(first.codes, [(label,) for label in first.labels])
    for other in others:
        size, rows = len(other.labels), np.flatnonzero((found.codes >= 0) & (other.codes >= 0))
        pairs = factorise(found.codes[rows].astype(np.int64) * size + other.codes[rows])
        codes = np.full(len(found), -1, dtype=np.int32)
        codes[rows] = pairs.codes
        earlier: Any = found.labels
        numbers: Any = pairs.labels
        labels = [(*earlier[pair // size], other.labels[pair % size]) for pair in numbers]
        found = Categories(codes, labels)
    return found


@dataclass(slots=True)
class Groups:
    """The groups that some columns make. With several columns, a label is a tuple."""

    labels: Sequence[Any]
    orders: list[Sequence[Hashable] | None]  # of each column's labels, where the user gave one
    unlabelled: int  # rows in no group

    def in_order(self) -> tuple[Groups, list[int] | None]:
        """With the old numbers from first to last, or None if nothing has moved."""
        keys = self.labels
        if keys is self.orders[0]:
            return self, None
        if len(self.orders) == 1:
            keys = _ranks(keys, self.orders[0])
        elif keys:
            columns = zip(*keys, strict=True)
            keys = list(zip(*map(_ranks, columns, self.orders), strict=True))
        order = sorted_order(keys, False)
        moved = self if order is None else replace(self, labels=[self.labels[k] for k in order])
        return moved, order


def _ranks(labels: Sequence[Any], order: Sequence[Hashable] | None) -> Sequence[Any]:
    """What the labels sort by: the user's order, else the numbers that all of them spell."""
    if order is not None:
        return list(map({label: k for k, label in enumerate(order)}.get, labels))
    if not labels or not isinstance(labels[0], str) or isinstance(canonical(labels[0]), str):
        return labels
    numbers = list(map(canonical, labels))
    return labels if str in map(type, numbers) else numbers


def groups_in(columns: Sequence[Any]) -> tuple[Groups, Indices]:
    """With the number of each row's group, which is negative for a gap."""
    columns = list(map(as_labels, columns))
    found = crossed(columns)
    orders = [column.labels if column.ordered else None for column in columns]
    return Groups(found.labels, orders, int(np.count_nonzero(found.codes < 0))), found.codes
