"""CSV and its relatives.

polars parses the pieces that are strictly regular. It would pass over a row with extra cells, or
swallow the rows between two stray quotes, so any other piece goes through the `csv` module.
"""

from __future__ import annotations

import contextlib
import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import accumulate, islice
from typing import Any

import polars as pl

from plumbfit.errors import DataError, count, quoted
from plumbfit.kernels.threads import ordered_map
from plumbfit.sources.files import header
from plumbfit.sources.files.decoding import text_pieces
from plumbfit.sources.files.file import File
from plumbfit.sources.files.regularity import count_byte, count_regular_rows
from plumbfit.sources.options import ReadOptions
from plumbfit.sources.streams import Piece, StreamTable
from plumbfit.sources.text import ColumnReader

_HEAD_BYTES = 2**20
_TAIL_BYTES = 2**14
_TOTALS = ("total", "totals", "sum", "mean", "average")
_TOTAL = re.compile(rf"(?i)(grand )?({'|'.join(_TOTALS)}):?")
_PLAIN_NUMBER = re.compile(r"[-+0-9.eE]*")


def _lines(data: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="\n")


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
        with contextlib.closing(self._texts()) as texts:  # type: ignore[type-var]
            first = next(texts, (b"", 1.0))[0]
        lines, size = [], 0
        for line in islice(_lines(first), 10 * header.HEAD_ROWS):
            lines.append(line)
            size += len(line)
            if size > _HEAD_BYTES and len(lines) > 10:
                break
        self.delimiter, found = header.sniff(lines, options, named)
        if not found.names and '"' in "".join(lines):
            raise _unsplittable(f"The first row of {self.title}")
        found = header.with_given_names(found, options, self.title)
        # The first rows are not kept, since a table lives on for as long as one of its batches.
        self.names, self._header_line = found.names, found.line
        self._data_start = len("".join(lines[: found.line]).encode())
        self.decimal_hint = header.decimal_hint(found, self.delimiter)
        self._line_counts = [0]  # before each piece
        self._starts_plain = [
            bool(_PLAIN_NUMBER.fullmatch("".join([row[j] for row in found.rows if j < len(row)])))
            for j in range(len(self.names))
        ]

    def check_unchanged(self) -> None:
        if self.file.has_changed():
            raise self.changed(self.title)

    def _texts(self) -> Iterator[tuple[bytes, float]]:
        size = self.file.stamp()[0]
        with self.file.open() as (stream, stored):
            for data in text_pieces(stream, self.options.encoding, self.title):
                yield data, stored.tell() / size

    def pieces(self, readers: Mapping[str, ColumnReader], everything: bool) -> Iterator[Piece]:
        places = {name: self.names.index(name) for name in readers}
        # Only the fastest way to read a column is chosen here; its reader still has the last word.
        floats = {
            j for name, j in places.items() if not everything and self._is_plain(j, readers[name])
        }
        used = list(range(len(self.names))) if everything else sorted(places.values()) or [0]

        def parse(item: tuple[int, tuple[bytes, float]]) -> Piece:
            number, (data, share) = item
            data = data[self._data_start :] if number == 0 else data
            if share == 1:
                self._check_end(data)
            columns = self._parse_regular(data, used, floats) or self._parse_any(data, used, number)
            n_rows = len(columns[used[0]])
            return Piece(
                {name: columns[j] for name, j in places.items()},
                n_rows,
                lambda row: self._locate(number, row, n_rows),
                share,
                list(columns.values()) if everything else None,
            )

        texts = enumerate(self._texts())
        yield parse(next(texts))
        yield from ordered_map(parse, texts, ahead=2)

    def _is_plain(self, j: int, reader: ColumnReader) -> bool:
        is_numeric = reader.kind in (None, "numbers") and reader.mark in ("", ".")
        return is_numeric and self._starts_plain[j]

    def _check_end(self, data: bytes) -> None:
        tail = data[-_TAIL_BYTES:].decode(errors="ignore")
        if not any(map(tail.lower().__contains__, _TOTALS)):
            return
        with contextlib.suppress(csv.Error):  # the tail may start inside a quoted cell
            rows = [cells for _, cells in header.split_rows(tail.splitlines(), self.delimiter)]
            refuse_totals(rows, self.title)

    def _parse_regular(
        self, data: bytes, used: list[int], floats: set[int]
    ) -> dict[int, Any] | None:
        if not data or self.delimiter.startswith(" "):
            return None
        width, delimiter, has_quotes = len(self.names), ord(self.delimiter), b'"' in data
        parsed = sorted({*used, width - 1})  # a short row shows as a gap in the last column
        frame = None
        for as_floats in (floats, set()) if floats else (floats,):
            schema = {str(j): pl.Float64 if j in as_floats else pl.String for j in range(width)}
            # OSError: polars takes text that starts with x^ for a compressed stream.
            with contextlib.suppress(pl.exceptions.PolarsError, OSError):
                frame = pl.read_csv(
                    data,
                    has_header=False,
                    separator=self.delimiter,
                    quote_char='"' if has_quotes else None,
                    schema=schema,
                    columns=parsed if len(parsed) < width else None,
                )
                break
        if frame is None or _may_have_blank(frame):
            return None
        if has_quotes or frame[:, -1].has_nulls():
            is_regular = len(frame) == count_regular_rows(data, delimiter, width)
        else:  # given all columns, polars refuses long rows itself
            n_cuts = len(frame) * (width - 1)
            is_regular = len(parsed) == width or count_byte(data, delimiter) == n_cuts
        return {j: frame[str(j)] for j in used} if is_regular else None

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
        elif len(cells) < width and self.delimiter.startswith(" "):
            remedy = "Write NA for a missing value."
        else:
            return line, cells + [""] * (width - len(cells))
        raise DataError(
            f"The header has {count(width, 'cell')}, but {self._line(number, line)} "
            f"has {len(cells)}. {remedy}"
        )

    def _parse_any(self, data: bytes, used: list[int], number: int) -> dict[int, Any]:
        rows = [[cells[j] for j in used] for _, cells in self._rows(data, number)]
        columns = zip(*rows, strict=True) if rows else [()] * len(used)
        return {
            j: pl.Series(cells, dtype=pl.String) for j, cells in zip(used, columns, strict=True)
        }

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


def _may_have_blank(frame: pl.DataFrame) -> bool:
    """Whether a row is empty in all of these columns."""
    if any(column.dtype == pl.Float64 and not column.null_count() for column in frame):
        return False
    blank = None
    for column in frame:
        if column.dtype == pl.String:
            empty = column.str.strip_chars(" \t-=").fill_null("") == ""
        else:
            empty = column.is_null()
        blank = empty if blank is None else blank & empty
        if not blank.any():
            return False
    return True
