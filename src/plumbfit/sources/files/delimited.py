"""CSV and its relatives.

polars parses the large pieces that are strictly regular. Any other goes through the `csv` module.
"""

from __future__ import annotations

import contextlib
import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import accumulate, chain, islice, zip_longest
from typing import Any

from plumbfit.errors import DataError, count, quoted
from plumbfit.kernels.threads import ordered_map
from plumbfit.sources import numerals
from plumbfit.sources.files import header
from plumbfit.sources.files.decoding import text_pieces
from plumbfit.sources.files.file import File
from plumbfit.sources.files.regularity import count_byte
from plumbfit.sources.options import ReadOptions
from plumbfit.sources.streams import Piece, StreamTable, handed_over
from plumbfit.sources.text import Cells, ColumnReader

_SMALL_BYTES = 2**16  # Python splits so few sooner than polars can start
_TAIL_BYTES = 2**14
_TOTALS = ("total", "totals", "sum", "mean", "average")
_TOTAL = re.compile(rf"(?i)(grand )?({'|'.join(_TOTALS)}):?")
Text = tuple[bytes, float]  # a piece, and the share of the file that is done with it


def _lines(data: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="\n")


def _texts(file: File, encoding: str | None) -> Iterator[Text]:
    with file.open() as (stream, stored):
        for data in text_pieces(stream, encoding, file.title):
            yield data, stored.tell() / (file.size or 1)


def refuse_totals(last_rows: list[list[str]], title: str) -> None:
    """A row of totals under a table would be fitted as if it were data."""
    *above, last = [row for row in last_rows if not header.is_prose(row)] or [[]]
    first = next((cell for cell in last if cell), "")
    if _TOTAL.fullmatch(first) and not any(first in row for row in above):
        raise DataError(
            f"{title} ends in a row called {quoted(first)}, which looks like a summary of the "
            "others. Delete it, or rename it if it is data."
        )


class DelimitedTable(StreamTable):
    typed = False
    if_repeated = 'Rename one, or name all the columns in order with columns=["a", "b", ...].'

    def __init__(self, file: File, options: ReadOptions, named: Collection[str]) -> None:
        self.file, self.options, self.title = file, options, file.title
        texts = _texts(file, options.encoding)
        first, _ = opening = next(texts, (b"", 1.0))
        self.delimiter, found = header.sniff(first, options, named)
        if not found.names and b'"' in first:
            raise _unsplittable(f"The first row of {self.title}")
        found = header.with_given_names(found, options, self.title)
        self.names, self._header_line = found.names, found.line
        self._data_start = sum(map(len, islice(io.BytesIO(first), found.line)))
        self.decimal_hint = header.decimal_hint(found, self.delimiter)
        self._line_counts = [0]  # before each piece
        # The first pass takes these, since a table lives on for as long as one of its batches.
        self._begun: Iterator[Text] | None = chain(handed_over([opening]), texts)
        self._first_rows = found.rows
        self._starts_plain: list[bool] = []

    def check_unchanged(self) -> None:
        if self.file.has_changed():
            raise self.changed(self.title)

    def _texts(self) -> Iterator[Text]:
        return _texts(self.file, self.options.encoding)

    def pieces(self, readers: Mapping[str, ColumnReader], everything: bool) -> Iterator[Piece]:
        places = {name: self.names.index(name) for name in readers}
        used = list(range(len(self.names))) if everything else sorted(places.values()) or [0]
        is_small = self.file.size < _SMALL_BYTES and not (everything or self.file.is_compressed)
        # Only the fastest way to read a column is chosen here; its reader still has the last word.
        floats = set() if everything or is_small else self._floats(places, readers)
        first_rows, self._first_rows = self._first_rows, []

        def parse(item: tuple[int, Text]) -> Piece:
            number, (data, share) = item
            start = self._data_start if number == 0 else 0
            if share == 1:
                self._check_end(data[max(start, len(data) - _TAIL_BYTES) :])
            if is_small:
                rows = self._even_rows(data[start:], first_rows if number == 0 else [])
                columns: dict[int, Any] = {j: Cells([row[j] for row in rows]) for j in used if rows}
                columns = columns or self._parse_any(data[start:], used, number, Cells)
            else:
                from plumbfit.sources.files import regular

                columns = regular.parse(
                    data, start, self.delimiter, len(self.names), used, floats
                ) or self._parse_any(data[start:], used, number, regular.text_column)
            n_rows = len(columns[used[0]])
            return Piece(
                {name: columns[j] for name, j in places.items()},
                n_rows,
                lambda row: self._locate(number, row, n_rows),
                share,
                list(columns.values()) if everything else None,
            )

        texts, self._begun = enumerate(self._begun or self._texts()), None
        yield parse(next(texts))
        first_rows = []
        yield from ordered_map(parse, texts, ahead=2)

    def _floats(self, places: Mapping[str, int], readers: Mapping[str, ColumnReader]) -> set[int]:
        """The columns that are likely to hold nothing but plain numbers."""
        if not self._starts_plain:
            columns = zip_longest([""] * len(self.names), *self._first_rows, fillvalue="")
            self._starts_plain = list(map(numerals.is_plain, columns))
        return {
            j for name, j in places.items() if self._starts_plain[j] and readers[name].takes_floats
        }

    def _check_end(self, end: bytes) -> None:
        letters = end.translate(None, b"0123456789.-").lower().decode("latin-1")
        if not any(word in letters for word in _TOTALS):
            return
        tail = end.decode(errors="ignore")
        with contextlib.suppress(csv.Error):  # the tail may start inside a quoted cell
            rows = [cells for _, cells in header.split_rows(tail.splitlines(), self.delimiter)]
            refuse_totals(rows, self.title)

    def _rows(self, data: bytes, number: int) -> Iterator[header.Row]:
        """The rows of a piece, each as long as the header."""
        width, line = len(self.names), 0
        waiting: list[header.Row] = []  # prose is a footnote only if no row comes after it
        try:
            for line, cells in header.split_rows(_lines(data), self.delimiter):
                if len(cells) != width and header.is_comment(cells, self.delimiter):
                    continue
                waiting.append((line, cells))
                if len(cells) == width or not header.is_prose(cells):
                    yield from (self._padded(row, number) for row in waiting)
                    waiting.clear()
        except csv.Error:
            raise _unsplittable(f"The row after {self._line(number, line)}") from None

    def _padded(self, row: header.Row, number: int) -> header.Row:
        (line, cells), width = row, len(self.names)
        if any(cells[width:]):
            remedy = "Quote cells that hold the delimiter, or give every column a name."
            if len(cells) == width + 1 and cells[0] == "1":
                remedy += " In R, write the table with row.names=FALSE."
        elif len(cells) < width and self.delimiter.startswith(" "):
            remedy = "Write NA for a missing value."
        else:
            return line, cells + [""] * (width - len(cells))
        raise DataError(
            f"The header has {count(width, 'cell')}, but {self._line(number, line)} "
            f"has {len(cells)}. {remedy}"
        )

    def _even_rows(self, data: bytes, known: list[list[str]]) -> list[list[str]]:
        """The rows, if each is one line and as long as the header. `known` may be all of them."""
        if len(known) != data.count(b"\n") + (not data.endswith(b"\n")) or self.options.columns:
            known = header.bare_rows(data.decode(), self.delimiter) or []
        return known if set(map(len, known)) == {len(self.names)} else []

    def _parse_any(
        self, data: bytes, used: list[int], number: int, column: Callable[[Any], Any]
    ) -> dict[int, Any]:
        rows = [[cells[j] for j in used] for _, cells in self._rows(data, number)]
        return {j: column([row[k] for row in rows]) for k, j in enumerate(used)}

    def _lines_before(self, number: int) -> int:
        """Lines are counted only when a message needs one."""
        if len(self._line_counts) <= number:
            texts = islice(self._texts(), number)
            self._line_counts = [0, *accumulate(_count_lines(data) for data, _ in texts)]
        return self._line_counts[number] or self._header_line

    def _line(self, number: int, line: int) -> str:
        return f"line {line + self._lines_before(number):,} of {self.title}"

    def _locate(self, number: int, row: int, n_rows: int) -> str:
        if self._lines_before(number + 1) - self._lines_before(number) == n_rows:
            return self._line(number, row + 1)
        data = next(islice(self._texts(), number, None))[0]
        rows = self._rows(data[self._data_start :] if number == 0 else data, number)
        return self._line(number, next(islice(rows, row, None), (row + 1,))[0])


def _count_lines(data: bytes) -> int:
    return count_byte(data, ord("\n")) + (not data.endswith(b"\n"))


def _unsplittable(row: str) -> DataError:
    return DataError(
        f"{row} cannot be split into cells. Look there for a quote that is not closed, "
        f"a stray line break, or a cell of over {csv.field_size_limit():,} characters."
    )
