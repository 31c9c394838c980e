"""Spreadsheet workbooks."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

import fastexcel
import polars as pl

from plumbfit.errors import DataError, printable, quoted, suggestion
from plumbfit.sources import numerals
from plumbfit.sources.files import header
from plumbfit.sources.files.delimited import refuse_totals
from plumbfit.sources.files.file import File
from plumbfit.sources.options import ReadOptions
from plumbfit.sources.streams import Piece, StreamTable
from plumbfit.sources.text import ColumnReader

# Without a handler, it would print remarks on parts that hold no data, such as a sheet's colours.
logging.getLogger("calamine").addHandler(logging.NullHandler())


class WorkbookTable(StreamTable):
    """Without the `sheet` option, the first sheet that has the named columns."""

    typed = False
    if_repeated = 'Rename one, or name all the columns in order with columns=["a", "b", ...].'

    def __init__(self, file: File, options: ReadOptions, named: Collection[str]) -> None:
        self.options, self.title = options, file.title
        with file.open() as (stream, _):
            content = stream.read()
        try:
            self._book = fastexcel.read_excel(content)
        except fastexcel.FastExcelError:
            raise DataError(
                f"{file.title} is not a workbook, or is damaged. If it is an archive, unpack it."
            ) from None
        found, self._sheet, cells, filled = self._best_sheet(named)
        self.title = f"{file.title}, sheet {quoted(self._sheet)}"
        found = header.with_given_names(found, options, self.title)
        self.names = found.names
        self._rows = [i for i in filled if i >= found.line]
        while self._rows and cells.width > 1 and _is_footnote(cells.row(self._rows[-1]), found):
            self._rows.pop()
        self._cells = cells[self._rows] if self._rows else cells.clear()
        refuse_totals([list(row) for row in self._cells.tail(header.HEAD_ROWS).rows()], self.title)
        # Of the types that a sheet can be loaded as, only this one leaves out text such as "1.5".
        self._truths = self._load(self._sheet, "boolean")[self._rows] if self._rows else self._cells
        typed_in = [
            [cell for cell, truth in zip(cells, truths, strict=True) if truth is None]
            for cells, truths in zip(found.rows, self._truths.iter_rows(), strict=False)
        ]
        self.decimal_hint = header.decimal_hint(replace(found, rows=typed_in), "")

    def _best_sheet(
        self, named: Collection[str]
    ) -> tuple[header.Header, str, pl.DataFrame, list[int]]:
        """Its header, its name, its cells as text, and the rows that hold something."""
        candidates = []
        for sheet in self._sheets():
            cells = self._load(sheet, "string").select(pl.all().str.strip_chars().fill_null(""))
            filled = []
            if cells.width:
                filled = cells.select(pl.any_horizontal(pl.all() != ""))[:, 0].arg_true().to_list()
            rows = [(i + 1, list(cells.row(i))) for i in filled[: header.HEAD_ROWS]]
            found = header.find_header(rows, named)
            candidates.append((found, sheet, cells, filled))
            if found.score[:1] == (len(named),):
                break
        return max(candidates, key=lambda candidate: candidate[0].score[:1])

    def _sheets(self) -> list[str]:
        names, wanted = self._book.sheet_names, self.options.sheet
        if wanted is None and names:
            return names
        if wanted in names:
            return [str(wanted)]
        if str(wanted).isdecimal() and int(str(wanted)) < len(names):
            return [names[int(str(wanted))]]
        raise DataError(f"{self.title} has no sheet {quoted(wanted)}. {suggestion(wanted, names)}")

    def _load(self, sheet: str, kind: Any) -> pl.DataFrame:
        try:
            return self._book.load_sheet(
                sheet, header_row=None, skip_rows=0, dtypes=kind
            ).to_polars()
        except fastexcel.FastExcelError as error:
            reason = printable(str(error).partition("\n")[0])
            raise DataError(f"{self.title} is damaged ({reason}). Get a new copy.") from None

    def pieces(self, readers: Mapping[str, ColumnReader], everything: bool) -> Iterator[Piece]:
        values = self._load(self._sheet, "float")[self._rows] if self._rows else None

        def column(j: int, reader: ColumnReader | None = None) -> pl.Series:
            cells = self._cells.to_series(j)
            cells = cells.str.replace(r"^([0-9]{4}-[0-9]{2}-[0-9]{2}) 00:00:00$", "$1")
            if values is None:
                return cells
            # Loaded as text, a number is cut to nine decimals.
            numbers = values.to_series(j).cast(pl.String).str.replace(r"\.0$", "")
            is_number = self._truths.to_series(j).is_not_null() & cells.str.contains("[0-9]")
            if reader and reader.kind != "labels" and _has_marks(cells.filter(~is_number), reader):
                numbers = pl.Series(
                    [text and _without_mark(text) for text in numbers], dtype=pl.String
                )
            return numbers.zip_with(is_number, cells)

        yield Piece(
            {name: column(self.names.index(name), reader) for name, reader in readers.items()},
            len(self._rows),
            lambda row: f"row {self._rows[row] + 1} of {self.title}",
            1.0,
            [column(j) for j in range(len(self.names))] if everything else None,
        )


def _is_footnote(row: tuple[str, ...], found: header.Header) -> bool:
    """Prose alone in the table's first column."""
    first = next(j for j, name in enumerate(found.names) if name)
    alone = [cell for cell in row if cell] == [row[first]]
    return alone and header.is_prose([row[first]])


def _has_marks(texts: pl.Series, reader: ColumnReader) -> bool:
    """Whether numbers typed as text may be read with another decimal mark than the point."""
    with_commas = texts.filter(texts.str.contains(",", literal=True))
    return reader.mark == "," or any(map(numerals.LOOKS_LIKE.fullmatch, with_commas))


def _without_mark(number: str) -> str:
    """1.234 as 1234e-3, which means the same under either decimal mark."""
    if "." not in number:
        return number
    sign, digits, exponent = Decimal(number).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
