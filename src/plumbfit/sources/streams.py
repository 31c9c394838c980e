"""Tables that are read a piece at a time, and so may be larger than memory."""

from __future__ import annotations

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from plumbfit.errors import DataError
from plumbfit.kernels.threads import ordered_map
from plumbfit.sources import progress
from plumbfit.sources.base import (
    Batch,
    Categories,
    MemorySource,
    Result,
    Source,
    Table,
    Want,
    describe,
)
from plumbfit.sources.columns import without_unused
from plumbfit.sources.frames import check_length
from plumbfit.sources.options import ReadOptions
from plumbfit.sources.text import ColumnReader

_MOST_KEPT_CELLS = 2**25  # rows that take several passes stay in memory up to this size


@dataclass(slots=True)
class Piece:
    columns: Mapping[str, Any]  # polars series or `Cells`, by the name that was asked for
    n_rows: int
    locate: Callable[[int], str]  # a row within this piece
    share: float | None = None  # of the table, once this piece is done
    everything: list[Any] | None = None  # all columns in order, if those were asked for


class StreamTable(Table):
    options: ReadOptions
    typed = True
    decimal_hint = ""
    _share: float | None = None  # of the table that the pass under way has read

    @abstractmethod
    def pieces(self, readers: Mapping[str, ColumnReader], everything: bool) -> Iterator[Piece]:
        """At least one piece, with a column for each reader."""

    def check_unchanged(self) -> None:
        """Raise if the data are not as they were when the table was opened."""

    @staticmethod
    def changed(title: str, how: str = "changed") -> DataError:
        return DataError(f"{title} {how} while the data were being read. Run this again.")

    def readers(self, wants: Mapping[str, Want]) -> dict[str, ColumnReader]:
        for name in wants:
            self.find(name)
        return {
            name: ColumnReader(
                name, want, self.options, self.typed, self.decimal_hint, in_pieces=True
            )
            for name, want in wants.items()
        }

    def read(
        self, wants: Mapping[str, Want], everything: bool = False
    ) -> Iterator[tuple[Batch, Piece]]:
        """One pass."""
        return self._read(self.readers(wants), everything)

    def batches(self, readers: Mapping[str, ColumnReader]) -> Iterator[Batch]:
        return (batch for batch, _ in self._read(readers, False))

    def _read(
        self, readers: Mapping[str, ColumnReader], everything: bool
    ) -> Iterator[tuple[Batch, Piece]]:
        try:
            yield from self._convert(
                {name: copy.copy(r) for name, r in readers.items()}, everything
            )
        except DataError:
            self.check_unchanged()  # a file that is being written looks damaged
            raise
        self.check_unchanged()

    def _convert(
        self, readers: Mapping[str, ColumnReader], everything: bool
    ) -> Iterator[tuple[Batch, Piece]]:
        start = 0
        for piece in self.pieces(readers, everything):
            columns: dict[Hashable, Any] = {
                name: _whole(reader.read(piece.columns[name], piece.locate))
                for name, reader in readers.items()
            }
            self.dates = frozenset(name for name in readers if readers[name].kind == "dates")
            rows, self._share = range(start, start + piece.n_rows), piece.share
            yield Batch(columns, rows, _from(start, piece.locate)), piece
            start = rows.stop
            progress.report(piece.share)

    def select(self, wants: Mapping[Any, Want], extra: Mapping[Hashable, Any]) -> Source:
        readers = self.readers(wants)
        constants = {key: value for key, value in extra.items() if type(value) is float}
        extra = {key: column for key, column in extra.items() if key not in constants}

        def one_pass() -> Iterator[Batch]:
            stop = 0
            for batch in self.batches(readers):
                stop = batch.rows.stop
                if all(len(column) >= stop for column in extra.values()):
                    given = {key: column[batch.rows.start : stop] for key, column in extra.items()}
                    given |= {key: np.full(len(batch.rows), v) for key, v in constants.items()}
                    yield Batch({**batch.columns, **given}, batch.rows, batch.locate)
            for key, column in extra.items():
                check_length(len(column), describe(key), stop, self.title)

        batches = one_pass()
        first, *more = islice(batches, 2)
        if not more:
            columns = {name: _compact(column) for name, column in first.columns.items()}
            return MemorySource(columns, len(first.rows), first.locate)
        cells = more[0].rows.stop * len(first.columns) / self._share if self._share else math.inf
        begun = chain(handed_over([first, *more]), batches)
        return StreamSource(first, begun, one_pass, self.check_unchanged, cells)


def handed_over(items: list[Result]) -> Iterator[Result]:
    """Unlike a list's own iterator, this holds on to none that it has given."""
    while items:
        yield items.pop(0)


def _whole(column: Any) -> Any:
    return column if isinstance(column, Categories) else column[:]


def _compact(column: Any) -> Any:
    return without_unused(column) if isinstance(column, Categories) and column.ordered else column


def _from(start: int, locate: Callable[[int], str]) -> Callable[[int], str]:
    return lambda row: locate(row - start)


class StreamSource(Source):
    def __init__(
        self,
        first: Batch,
        begun: Iterator[Batch],
        one_pass: Callable[[], Iterator[Batch]],
        check_unchanged: Callable[[], None],
        cells: float,
    ) -> None:
        """`begun` is a pass that has been started, to see its columns and guess its `cells`."""
        self.factors = {
            name: len(column.labels)
            for name, column in first.columns.items()
            if isinstance(column, Categories)
        }
        self._begun: Iterator[Batch] | None = begun
        self._one_pass, self._check_unchanged = one_pass, check_unchanged
        self._cells = 2 * cells  # nothing shows yet that there will be a second pass
        self._kept: list[Batch] | None = None

    def batches(self, width: int = 1, copies: bool = False) -> Iterator[Batch]:
        self._check_unchanged()
        if self._kept is not None:
            yield from self._kept
            return
        batches, self._begun = self._begun or self._one_pass(), None
        keep = self._cells <= _MOST_KEPT_CELLS
        kept, cells = [], 0
        for batch in batches:
            cells += len(batch.rows) * len(batch.columns)
            keep &= cells <= _MOST_KEPT_CELLS
            if keep:
                kept.append(batch)
            yield batch
        self._cells, self._kept = cells, kept if keep else None

    def map(
        self, work: Callable[[Batch], Result], width: int = 1, copies: bool = False
    ) -> Iterator[Result]:
        return ordered_map(work, self.batches(), ahead=1)
