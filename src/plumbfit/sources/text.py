"""Decide what a column of text holds (numbers, dates, truth values or labels), and read it so."""

from __future__ import annotations

import contextlib
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable
from itertools import islice
from typing import Any

import numpy as np

from plumbfit.errors import DataError, quoted
from plumbfit.sources import dates, numerals
from plumbfit.sources.base import Categories, Want
from plumbfit.sources.columns import (
    holds_dates,
    library_of,
    plain_floats,
    read_column,
    relabel,
    without_unused,
)
from plumbfit.sources.options import ReadOptions

# Missing in any column. The second set are words that may well be a label, such as a dose "None".
MARKS = frozenset(
    ["", "NA", "N/A", "n/a", "N/a", "#N/A", "#NA", "#N/A N/A", "<NA>", "NaN", "nan", "-nan", "NaT",
     "NULL", "null", "\\N"]
)  # fmt: skip
_MARKS_AMONG_NUMBERS = frozenset(
    ["na", "n.a.", "n.a", "n/a", "#n/a", "nan", "null", "none", "missing", ".", "?", "-", "--",
     "–", "—"]
)  # fmt: skip
_TRUTH = {"true": 1.0, "false": 0.0}
_SAMPLE = 1000  # distinct cells that decide a column's kind
_CODE = re.compile(r"[A-Z]{2}")


def canonical(label: Hashable) -> Hashable:
    """The number or truth value that a label spells. One with a leading zero stays text."""
    if not isinstance(label, str):
        return label
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,30})", label):
        return int(label)
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,30})\.[0-9]+", label):
        return float(label)
    return bool(_TRUTH[label.lower()]) if label.lower() in _TRUTH else label


def _tidy(label: str) -> str:
    """An accent is the same whether it is stored with its letter or after it."""
    return unicodedata.normalize("NFC", label.strip())


class Cells(tuple[str, ...]):
    """A column of a text file that is too small to be worth polars' time."""


class ColumnReader:
    """Reads one column, batch after batch, and holds later batches to what earlier ones showed."""

    def __init__(
        self,
        name: str,
        want: Want,
        options: ReadOptions,
        typed: bool = True,
        decimal_hint: str = "",
        in_pieces: bool = False,
    ) -> None:
        """Where the data are not `typed`, labels that all spell numbers are taken as numbers.

        `decimal_hint` is what the rest of the file suggests; see `numerals.read`. A categorical
        that comes `in_pieces` keeps its unused levels, so that a code means the same in each piece.
        """
        self._in_pieces = in_pieces
        self._assumed: str | None = None  # the decimal mark under which numbers have been read
        self._all_codes: bool | None = None  # the labels so far have two capital letters
        self.name, self._want, self._options, self._typed = name, want, options, typed
        self.kind = "labels" if want is Want.LABELS else None
        self.decimal, self._decimal_hint = options.decimal, decimal_hint
        self._numbered: bool | None = None  # the labels are numbers that a file could only spell
        self._dayfirst = options.dayfirst
        given = options.na_values
        # Naming the empty cell, or nothing, is the way to say that no other word is missing.
        is_whole_list = given is not None and (not given or "" in given)
        self._marks = MARKS
        if given is not None:
            self._marks = frozenset(["", *given]) | (frozenset() if is_whole_list else MARKS)
        self._loose_marks = frozenset() if is_whole_list else _MARKS_AMONG_NUMBERS

    @property
    def mark(self) -> str:
        """The decimal mark, as far as it is known; see `numerals.read`."""
        return self.decimal or self._decimal_hint

    @property
    def takes_floats(self) -> bool:
        """Whether a cell such as 1.234 or NaN may be read as Python would."""
        return self.kind in (None, "numbers") and self.mark in ("", ".") and "NaN" in self._marks

    def begin_file(self, typed: bool, decimal_hint: str) -> None:
        """Each file has a decimal mark of its own. One that leaves it open follows the last."""
        self._typed, self._decimal_hint, self._assumed = typed, decimal_hint, None
        if decimal_hint != "?":
            self.decimal = self._options.decimal

    def values_in(self, cells: Iterable[Any], most: int) -> list[Any]:
        """The first cells that are not gaps."""
        values = (c for c in cells if c == c and not (type(c) is str and self._is_gap(c.strip())))
        return list(islice(values, most))

    def settle(self, values: list[Any]) -> None:
        """Decide the kind ahead of the pieces, any one of which may be too small to show it."""
        # 7 is one value, whether its file was parsed as floats or as text.
        values = [int(v) if type(v) is float and v.is_integer() else v for v in values]
        cells = np.fromiter(values, dtype=object, count=len(values))
        column = read_column(cells, f"Column {quoted(self.name)}")
        if self.kind is None and isinstance(column, Categories):
            labels = [_tidy(str(label)) for label in column.labels]
            self.kind = self._decide(labels, column)
            if self.kind == "labels":
                self._numbered, self._all_codes = False, all(map(_CODE.fullmatch, labels))
        self.kind = self.kind or ("dates" if holds_dates(cells) else "numbers")

    def _read_plain(self, cells: Any) -> Any:
        """A polars series of plainly written numbers and gaps, as floats. Else None."""
        if self.kind not in (None, "numbers"):
            return None
        numbers = numerals.read_plain(cells, self.mark)
        if numbers is None or numbers.null_count() == len(numbers):
            return None
        if "NaN" not in self._marks:
            numbers = numbers.fill_nan(None)
        others = cells.filter(numbers.is_null()).drop_nulls().unique()
        return numbers if all(self._is_gap(cell.strip()) for cell in others) else None

    def _read_listed(self, cells: Cells) -> Any:
        """The same for the cells of a small file, which are an array of text otherwise."""
        numbers = None
        if self.takes_floats:
            numbers = numerals.read_listed(cells)
            if numbers is None:
                numbers = numerals.read_listed(["" if self._is_gap(c) else c for c in cells])
        return np.array(cells, dtype=object) if numbers is None else numbers

    def _without_sentinels(self, numbers: Any) -> Any:
        """Numbers that `na_values` names, such as -999, made missing."""
        sentinels = []
        for text in self._options.na_values or ():
            with contextlib.suppress(ValueError):
                sentinels.append(float(text.replace(",", ".") if self.mark == "," else text))
        if not sentinels:
            return numbers
        return np.where(np.isin(numbers[:], sentinels), np.nan, numbers[:])

    def read(self, values: Any, locate: Callable[[int], str]) -> Any:
        """Numbers, or `Categories` with the marks for missing values taken out."""
        if type(values) is Cells:
            values = self._read_listed(values)
        column = None if self.kind == "labels" else plain_floats(values)
        if column is not None:
            self.kind, self._assumed = self.kind or "numbers", self.mark or "."
            column = self._without_sentinels(column) if self._options.na_values else column
        else:
            column = self._read(values, locate)
            if self.kind == "numbers" and holds_dates(values):
                self.kind = "dates"
        if self._want is Want.DATES and self.kind == "numbers" and not self._typed:
            for row in np.flatnonzero(~np.isnan(column[:]))[:1].tolist():
                raise DataError(
                    f"Column {quoted(self.name)} held dates in the fit, but has a number in "
                    f"{locate(row)}. Programs count days from different starts, so write dates."
                )
        return column

    def _read(self, values: Any, locate: Callable[[int], str]) -> Any:
        if library_of(values) == "polars" and str(values.dtype) == "String":
            numbers = self._read_plain(values)
            values = values if numbers is None else numbers
        as_labels = self.kind == "labels"
        column = read_column(values, f"Column {quoted(self.name)}", as_labels, locate)
        if not isinstance(column, Categories):
            self.kind, self._assumed = self.kind or "numbers", self.mark or "."
            return self._without_sentinels(column)
        if column.ordered and not self._want.is_numeric:
            return column if self._in_pieces else without_unused(column)
        is_text = not column.labels or isinstance(column.labels[0], str)
        if as_labels and not is_text and not self._in_pieces:  # no file can have spelled them
            return column
        column = self._read_text(column, locate)
        return column if isinstance(column, Categories) else self._without_sentinels(column)

    def _read_text(self, column: Categories, locate: Callable[[int], str]) -> Any:
        cells = [_tidy(label) if isinstance(label, str) else label for label in column.labels]

        def cell_at(index: int) -> str:
            row = int(np.argmax(column.codes == index))
            return f"Column {quoted(self.name)} has {quoted(cells[index])} in {locate(row)}"

        if self.kind is None:
            self.kind = self._decide(cells, column)
        if self.kind == "labels":
            return relabel(column, self._labels(cells, cell_at))
        texts = [None if self._is_gap(str(cell)) else str(cell) for cell in cells]
        self.kind = self.kind or "numbers"
        if not any(texts):
            return np.full(len(column), np.nan)
        values = self._convert(texts, cell_at)
        for index in np.flatnonzero(np.isnan(values)).tolist():
            if texts[index] is not None:
                raise DataError(self._stray(cell_at(index), texts[index]))
        return np.append(values, np.nan)[column.codes]

    def _is_gap(self, cell: str) -> bool:
        return cell in self._marks or cell.lower() in self._loose_marks

    def _decide(self, cells: list[Any], column: Categories) -> str | None:
        """The kind that at least half of the cells, or of the distinct cells, are of."""
        step = 1 + len(cells) // _SAMPLE
        if len(column) > _SAMPLE and not self._want.is_numeric and self._are_words(cells[::step]):
            return "labels"  # however often each occurs
        counts = column.counts().tolist()
        pairs = zip(map(str, cells[::step]), counts[::step], strict=True)
        sample = [(cell, rows) for cell, rows in pairs if rows and not self._is_gap(cell)]
        if not sample:
            return None
        tests: dict[str, Callable[[str], Any]] = {
            "numbers": numerals.LOOKS_LIKE.fullmatch,
            "dates": dates.LOOKS_LIKE.match,
        }
        for kind, test in tests.items():
            matches = [rows for cell, rows in sample if test(cell)]
            if 2 * len(matches) >= len(sample) or 2 * sum(matches) >= sum(n for _, n in sample):
                return kind
        if all(cell.lower() in _TRUTH for cell, _ in sample):
            return "truth values"
        return "numbers" if self._want.is_numeric else "labels"

    def _are_words(self, cells: list[Any]) -> bool:
        def is_word(cell: str) -> bool:
            is_value = numerals.LOOKS_LIKE.fullmatch(cell) or dates.LOOKS_LIKE.match(cell)
            return not (is_value or self._is_gap(cell) or cell.lower() in _TRUTH)

        return bool(cells) and all(map(is_word, map(str, cells)))

    def _convert(self, texts: list[str | None], cell_at: Callable[[int], str]) -> Any:
        """NaN where a text is not of the column's kind."""
        if self.kind == "truth values":
            return np.array([_TRUTH.get((text or "").lower(), np.nan) for text in texts])
        if self.kind == "dates":
            values, self._dayfirst = dates.read(texts, self._dayfirst, cell_at)
            return values
        values, shown = numerals.read(texts, self.decimal, self._decimal_hint, cell_at)
        if shown and self._assumed not in (None, "?", shown):
            index = next((i for i, text in enumerate(texts) if shown in (text or "")), 0)
            raise DataError(
                f"{cell_at(index)}, but the rows above were read with the decimal mark "
                f'"{self._assumed}". Correct the cell, or pass decimal="{shown}".'
            )
        self.decimal, self._assumed = shown, shown or self.mark or "."
        return values

    def _labels(self, cells: list[Any], cell_at: Callable[[int], str]) -> list[Any]:
        labels = [None if cell in self._marks else cell for cell in cells]
        if any(labels) and self._all_codes is not False:
            self._all_codes = all(_CODE.fullmatch(str(label)) for label in labels if label)
        is_open = "NA" in self._marks and "NA" not in (self._options.na_values or ())
        if self._all_codes and is_open and "NA" in cells:
            raise DataError(
                f"{cell_at(cells.index('NA'))}. Among two-letter codes that could be a code "
                'or a missing value. Pass na_values=[""] to keep it as a code, or '
                'na_values=["NA"] to read it as missing.'
            )
        if self._typed and self._numbered is None and any(label is not None for label in labels):
            self._numbered = not any(isinstance(label, str) for label in labels)
        # One file may hold as numbers the labels that another holds as text.
        if self._numbered is False:
            return [None if label is None else str(label) for label in labels]
        if not self._typed or (self._numbered and str in map(type, labels)):
            is_comma = self.mark == ","
            numbers = [
                canonical(label.replace(",", ".") if is_comma and type(label) is str else label)
                for label in labels
            ]
            if self._numbered is None and any(labels):
                self._numbered = not any(isinstance(number, str) for number in numbers)
            if self._numbered:
                return [
                    old if isinstance(new, str) else new
                    for old, new in zip(labels, numbers, strict=True)
                ]
        return labels

    def _stray(self, where: str, cell: str | None) -> str:
        ways = f"Correct the cell, or read it as missing with na_values=[{quoted(cell)}]"
        if self._want.is_numeric:
            return f"{where}, where {self.kind} are needed. {ways}."
        name = self.name if self.name.isidentifier() else f"`{self.name}`"
        return (
            f"{where}, but otherwise holds {self.kind}. {ways}, "
            f"or write C({name}) if the column is a factor."
        )
