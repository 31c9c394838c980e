"""One table over many files, of which only one is open at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from plumbfit.errors import DataError, listing, printable, quoted
from plumbfit.sources.base import Batch, Want
from plumbfit.sources.files.listing import Entry, Listing
from plumbfit.sources.joining import in_runs
from plumbfit.sources.options import ReadOptions
from plumbfit.sources.streams import Piece, StreamTable
from plumbfit.sources.text import ColumnReader, canonical

# Small files share a batch. With so many rows, a factor that looks like an id in the first batch
# has more levels than a formula can take anyway.
_LEAST_ROWS = 2**14
_DECIDING_CELLS = 2000


def _numbered(names: Sequence[Hashable]) -> list[tuple[Hashable, int]]:
    """Tells apart columns that have the same name, or none."""
    seen: Counter[Hashable] = Counter()
    found = []
    for name in names:
        found.append((name, seen[name]))
        seen[name] += 1
    return found


def _key_type(values: set[str | None]) -> Any:
    numbers = [canonical(value) for value in values if value is not None]
    if all(type(number) is int and abs(number) < 2**63 for number in numbers):
        return pl.Int64
    return pl.Float64 if {*map(type, numbers)} in ({float}, {int, float}) else pl.String


class ManyTable(StreamTable):
    def __init__(
        self, files: Listing, options: ReadOptions, open_file: Callable[[str], StreamTable]
    ) -> None:
        self._files, self.options, self._open_file = files, options, open_file
        self.title, self._stamps = files.title, files.stamps()
        first = open_file(files.entries[0].path)
        self.if_repeated, self._first_title = first.if_repeated, first.title
        self.names = self._names(first, files.entries[0])
        self._key_types = {
            key: _key_type({entry.keys.get(key) for entry in files.entries})
            for key in {key for entry in files.entries for key in entry.keys}
        }

    def check_unchanged(self) -> None:
        now, before = self._files.stamps(), self._stamps
        for path in before | now:
            if now.get(path) != before.get(path):
                what = "changed" if path in before else "appeared"
                raise self.changed(printable(path), what if path in now else "vanished")

    @staticmethod
    def _names(table: StreamTable, entry: Entry) -> list[Hashable]:
        return [*table.names, *(key for key in entry.keys if key not in table.names)]

    def _check_columns(self, table: StreamTable, names: Sequence[Hashable]) -> None:
        """A column without a name does not count: a delimiter at the end of a line makes one."""
        wanted, own = Counter(filter(None, self.names)), Counter(filter(None, names))
        differences = {"lacks": wanted - own, "also has": own - wanted}
        if how := [
            f"{verb} {listing(map(quoted, some))}" for verb, some in differences.items() if some
        ]:
            raise DataError(
                f"{table.title} has other columns than {self._first_title}: it "
                f"{', and '.join(how)}. All files must have the same columns. Correct it, or "
                "leave it out with a narrower glob."
            )

    def _arranged(
        self, table: StreamTable, names: Sequence[Hashable], columns: Sequence[pl.Series]
    ) -> list[pl.Series]:
        """A file's columns in the order of the first file's."""
        own = dict(zip(_numbered(names), columns, strict=True))
        gaps = pl.Series([None]).new_from_index(0, len(columns[0]))
        arranged = [own.pop(name, gaps) for name in _numbered(self.names)]
        if any(cell not in (None, "") for column in own.values() for cell in column.unique()):
            raise DataError(
                f"{table.title} has values in a column without a name, which {self._first_title} "
                "lacks. Remove that column, or add it to all files."
            )
        return arranged

    def _file_pieces(
        self, entry: Entry, readers: Mapping[str, ColumnReader], everything: bool
    ) -> Iterator[Piece]:
        table = self._open_file(entry.path)
        names = self._names(table, entry)
        self._check_columns(table, names)
        for reader in readers.values():
            reader.begin_file(table.typed, table.decimal_hint)
        own = {name: reader for name, reader in readers.items() if name in table.names}
        keys = [key for key in entry.keys if key not in table.names]
        for piece in table.pieces(own, everything):
            added = {
                key: pl.Series(key, [entry.keys[key]], pl.String)
                .cast(self._key_types[key])
                .new_from_index(0, piece.n_rows)
                for key in keys
                if everything or key in readers
            }
            piece.columns = {**piece.columns, **added}
            if piece.everything is not None:
                columns = [*piece.everything, *added.values()]
                piece.everything = self._arranged(table, names, columns)
            yield piece

    def pieces(self, readers: Mapping[str, ColumnReader], everything: bool) -> Iterator[Piece]:
        entries, done = self._files.entries, 0
        sizes = [self._stamps.get(entry.path, (0,))[0] + 1 for entry in entries]
        total = sum(sizes)
        for entry, size in zip(entries, sizes, strict=True):
            for piece in self._file_pieces(entry, readers, everything):
                piece.share = (done + size * (piece.share or 0)) / total
                yield piece
            done += size

    def readers(self, wants: Mapping[str, Want]) -> dict[str, ColumnReader]:
        """The first values settle a column's kind, over however many files they are spread."""
        readers = super().readers(wants)
        waiting = {name: reader for name, reader in readers.items() if reader.kind is None}
        cells: dict[str, list[Any]] = {name: [] for name in waiting}
        for piece in self.pieces(dict(waiting), False) if waiting else ():
            for name, reader in list(waiting.items()):
                column = piece.columns[name]
                if isinstance(column, pl.Series):
                    if isinstance(column.dtype, pl.Enum) and wants[name] is Want.ANY:
                        reader.kind = "labels"
                    column = column.drop_nulls()
                cells[name] += reader.values_in(column, _DECIDING_CELLS)
                if len(cells[name]) >= _DECIDING_CELLS:
                    del waiting[name]
            if not waiting:
                break
        for name, found in cells.items():
            readers[name].settle(found)
        return readers

    def batches(self, readers: Mapping[str, ColumnReader]) -> Iterator[Batch]:
        return in_runs(super().batches(readers), _LEAST_ROWS)
