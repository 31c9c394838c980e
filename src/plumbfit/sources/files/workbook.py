"""Spreadsheet workbooks."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import fastexcel
import polars as pl

from plumbfit.errors import DataError, printable, quoted, suggestion
from plumbfit.sources.files import header
from plumbfit.sources.files.delimited import refuse_totals
from plumbfit.sources.files.file import File
from plumbfit.sources.options import ReadOptions
from plumbfit.sources.streams import Piece, StreamTable
from plumbfit.sources.text import ColumnReader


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
        best = None
        for sheet in self._sheets():
            cells = self._load(sheet, "string").select(pl.all().str.strip_chars().fill_null(""))
            filled = cells.select(pl.any_horizontal(pl.all() != "")) if cells.width else None
            numbers = [] if filled is None else filled.to_series().arg_true().to_list()
            rows = [(i + 1, list(cells.row(i))) for i in numbers[: header.HEAD_ROWS]]
            found = header.find_header(rows, named)
            if best is None or found.score[:1] > best[0].score[:1]:
                best = found, sheet, cells, numbers
            if found.score[:1] == (len(named),):
                break
        assert best is not None
        found, self._sheet, cells, numbers = best
        self.title = f"{file.title}, sheet {quoted(self._sheet)}"
        found = header.with_given_names(found, options, self.title)
        self.names = found.names
        self._rows = [i for i in numbers if i >= found.line]
        self._cells = cells[self._rows] if self._rows else cells.clear()
        if self._rows:
            above = [cell for row in self._cells[-50:-1].rows() for cell in row]
            refuse_totals(list(self._cells.row(-1)), above, self.title)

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
        numbers = self._load(self._sheet, "float")[self._rows] if self._rows else None

        def column(j: int) -> pl.Series:
            cells = self._cells.to_series(j)
            cells = cells.str.replace(r"^([0-9]{4}-[0-9]{2}-[0-9]{2}) 00:00:00$", "$1")
            if numbers is None:
                return cells
            # As text, a number is cut to nine decimals. Text such as 007 must stay as it is.
            full = numbers.to_series(j).cast(pl.String).str.replace(r"\.0$", "")
            is_number = cells.str.contains(r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$") & full.is_not_null()
            return full.zip_with(is_number, cells)

        yield Piece(
            {name: column(self.names.index(name)) for name in readers},
            len(self._rows),
            lambda row: f"row {self._rows[row] + 1} of {self.title}",
            1.0,
            [column(j) for j in range(len(self.names))] if everything else None,
        )
