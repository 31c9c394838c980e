"""Batches of columns, and the sources that give them."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeVar

import numpy as np

from plumbfit.errors import DataError, quoted, suggestion
from plumbfit.kernels.doubled import Indices
from plumbfit.kernels.threads import cached_property, ordered_map

Result = TypeVar("Result")

_LEAST_CELLS = 2**19  # in a batch: fewer would not pay for the hand-over to a thread
_MOST_CELLS = 2**23
_MOST_COPIED_CELLS = 2**20
_BATCHES = 4  # at least this many where the data allow, to keep threads evenly busy


class Want(Enum):
    """How a column is to be read."""

    ANY = "any"  # numbers if that is what it holds, else labels
    NUMBERS = "numbers"
    DATES = "dates"  # as numbers, but a file must spell them as dates
    LABELS = "labels"

    @property
    def is_numeric(self) -> bool:
        return self in (Want.NUMBERS, Want.DATES)


class Role(Enum):
    """Keys of columns that were passed as arguments, and so have no name in the data."""

    __hash__ = object.__hash__  # Enum's own runs as Python, and small fits feel it

    X = "X"
    Y = "y"
    WEIGHTS = "weights"
    FREQUENCY = "frequency"
    SIGMA = "sigma"
    CLUSTER = "cluster"
    SECOND_CLUSTER = "second cluster"
    FOLD = "folds"


CLUSTERS = (Role.CLUSTER, Role.SECOND_CLUSTER)
LABELLING = (*CLUSTERS, Role.FOLD)


def describe(key: Hashable) -> str:
    """A column's key as a message names it."""
    return key.value if isinstance(key, Role) else f"column {quoted(key)}"


@dataclass(slots=True)
class Categories:
    """A column of labels: row i holds `labels[codes[i]]`, and a negative code is missing."""

    codes: Indices
    labels: Sequence[Hashable]
    ordered: bool = False  # the order of `labels` is the user's own

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Categories:
        return Categories(self.codes[rows], self.labels, self.ordered)

    def counts(self) -> Indices:
        """The number of rows with each label."""
        return np.bincount(self.codes + np.intp(1), minlength=len(self.labels) + 1)[1:]

    def in_use(self) -> Indices:
        return np.flatnonzero(self.counts())


@dataclass(slots=True)
class Deferred:
    """Numbers that must be copied to be read, which is done a batch at a time."""

    length: int
    read: Callable[[slice], Any]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice) -> Any:
        return self.read(rows)


def by_position(row: int) -> str:
    return f"row {row}"


@dataclass(slots=True)
class Batch:
    """Some rows. A column is a NumPy array, in which NaN is missing, or `Categories`."""

    columns: Mapping[Hashable, Any]
    rows: range  # their numbers in the source
    locate: Callable[[int], str] = by_position  # a row number, as the user would look for it

    def place(self, index: int) -> str:
        return self.locate(self.rows[index])


class Source(ABC):
    """Rows that can be passed over any number of times."""

    n_rows: int | None = None  # known only for rows in memory
    factors: Mapping[Hashable, int]  # the columns of labels, with the count of labels met so far

    @abstractmethod
    def batches(self, width: int = 1, copies: bool = False) -> Iterator[Batch]:
        """At least one batch. The work on each has `width` columns, and perhaps `copies` them."""

    @abstractmethod
    def map(
        self, work: Callable[[Batch], Result], width: int = 1, copies: bool = False
    ) -> Iterator[Result]:
        """The result of `work` on each batch, in order."""

    def reduce(
        self,
        work: Callable[[Batch], Result],
        merge: Callable[[Result, Result], Result],
        width: int = 1,
        copies: bool = False,
    ) -> Result:
        """One pass. The order of merging is fixed, so the thread count never changes a bit."""
        return functools.reduce(merge, self.map(work, width, copies))

    def gather(self, work: Callable[[Batch], dict[str, Any]], width: int) -> dict[str, Any]:
        """The columns that `work` gives for each batch, joined."""
        first, *more = self.map(work, width, copies=True)
        if not more:
            return first
        return {name: np.concatenate([part[name] for part in (first, *more)]) for name in first}

    def walk(
        self,
        step: Callable[[Result, Batch], Result],
        state: Result,
        width: int = 1,
        until: Callable[[Result], bool] | None = None,
    ) -> Result:
        """Carry a small state through the batches in turn. It may stop once `until` holds."""
        for batch in self.batches(width, copies=True):
            state = step(state, batch)
            if until is not None and until(state):
                break
        return state

    def sample(self, size: int) -> Batch | None:
        """About `size` rows from all over the source, if they can be had without a pass."""
        return None


class RemoteSource(Source):
    """Rows in other processes. Work runs there on a copy, and only what it returns comes back.

    Row numbers are unique and in order, but need not start at 0 or be consecutive.
    """

    stated_rows: int | None = None  # the row count, where it is known without a pass

    @abstractmethod
    def column(self, work: Callable[[Batch], Any], width: int, copies: bool) -> Any:
        """The number that `work` gives for each row, as a lazy column that stays there."""


class MemorySource(Source):
    n_rows: int

    def __init__(
        self,
        columns: Mapping[Hashable, Any],
        n_rows: int,
        locate: Callable[[int], str] = by_position,
    ) -> None:
        self.columns, self.n_rows, self.locate = columns, n_rows, locate
        self.factors = {}
        self._deferred = False
        for name, column in columns.items():
            if type(column) is Categories:
                self.factors[name] = len(column.labels)
            elif type(column) is Deferred:
                self._deferred = True

    def batches(self, width: int = 1, copies: bool = False) -> Iterator[Batch]:
        return map(self._batch, self._split(width, copies))

    def map(
        self, work: Callable[[Batch], Result], width: int = 1, copies: bool = False
    ) -> Iterator[Result]:
        if self.n_rows * width < _LEAST_CELLS:
            return iter((work(self.whole()),))
        return ordered_map(lambda rows: work(self._batch(rows)), self._split(width, copies))

    def gather(self, work: Callable[[Batch], dict[str, Any]], width: int) -> dict[str, Any]:
        if self.n_rows * width < _LEAST_CELLS:
            return work(self.whole())
        joined: dict[str, Any] = {}

        def fill(batch: Batch) -> None:  # while the part is in the cache, and on every thread
            for name, part in work(batch).items():
                whole = joined.setdefault(name, np.empty(self.n_rows, part.dtype))
                whole[batch.rows.start : batch.rows.stop] = part

        self.reduce(fill, lambda *_: None, width, copies=True)
        return joined

    def sample(self, size: int) -> Batch:
        # An odd step does not fall in with data that alternate.
        return self._batch(range(0, self.n_rows, self.n_rows // size | 1))

    def whole(self) -> Batch:
        if self._deferred:
            return self._batch(range(self.n_rows))
        return Batch(self.columns, range(self.n_rows), self.locate)

    def _batch(self, rows: range) -> Batch:
        part = slice(rows.start, rows.stop, rows.step)
        return Batch(
            {name: column[part] for name, column in self.columns.items()}, rows, self.locate
        )

    def _split(self, width: int, copies: bool) -> list[range]:
        n = self.n_rows
        if n * width < _LEAST_CELLS:
            return [range(n)]
        most = _MOST_COPIED_CELLS if copies or self._deferred else _MOST_CELLS
        cells = min(max(n * width // _BATCHES, _LEAST_CELLS), most)
        # Each batch gives a square of moments, which must stay small beside the batch itself.
        side = width + sum(self.factors.values())
        cells = max(cells, min((1 if self._deferred else 12) * side**2, n * width // 2))
        parts = -(-n * width // cells)
        parts = min(n, parts + parts % 2)
        return [range(n * i // parts, n * (i + 1) // parts) for i in range(parts)]


class Table(ABC):
    """Data with named columns, none of which has been read yet."""

    names: Sequence[Hashable]
    index: Any = None  # of a pandas frame
    dates: frozenset[str] = frozenset()  # the columns that have been found to hold dates
    is_remote = False  # its source is a `RemoteSource`, and takes extra columns unread
    title = "The data"
    if_repeated = "Rename or remove one."

    @cached_property
    def _by_text(self) -> dict[str, list[Hashable]]:
        found: dict[str, list[Hashable]] = {}
        for name in self.names:
            found.setdefault(str(name), []).append(name)
        return found

    def find(self, name: Hashable) -> Hashable:
        """The one column of this name."""
        matches = self._by_text.get(str(name), [])
        if len(matches) > 1:
            raise DataError(
                f"{self.title}: there are {len(matches)} columns named {quoted(name)}. "
                + self.if_repeated
            )
        if not matches:
            advice = suggestion(name, self.names)
            if name in getattr(self.index, "names", ()):
                advice = "It is in the index, so pass data.reset_index()."
            raise DataError(f"{self.title}: there is no column {quoted(name)}. {advice}")
        return matches[0]

    @abstractmethod
    def select(self, wants: Mapping[Any, Want], extra: Mapping[Hashable, Any]) -> Source:
        """A source of the wanted columns, and of `extra` ones that the caller has as arrays.

        A float among those stands for every row.
        """
