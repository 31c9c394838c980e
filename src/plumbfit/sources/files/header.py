"""Find the header among a file's first rows, and the delimiter that splits them."""

from __future__ import annotations

import contextlib
import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from plumbfit.errors import DataError, count
from plumbfit.sources import numerals
from plumbfit.sources.options import ReadOptions

SPACES, WIDE_SPACES = " ", "  "  # any run of blanks; two or more, which lets a cell hold one
HEAD_ROWS = 200
_HEAD_BYTES = 2**20
_DELIMITERS = (",", ";", "\t", "|", SPACES, WIDE_SPACES)
_RULE = re.compile(r"[-=+|:\s]*[-=]{3}[-=+|:\s]*")
_COMMENT = re.compile(r"# |```|\x1a")  # or a code fence, or the end-of-file mark of DOS
_MOST_TITLE_ROWS = 100

Row = tuple[int, list[str]]  # the number of its last line, from 1, and its cells


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """The rows that hold something, with the spaces around their cells removed."""
    if delimiter == WIDE_SPACES:
        lines, delimiter = (re.sub(r"\s{2,}", "\t", line.strip()) for line in lines), "\t"
    elif delimiter == SPACES:
        lines = (line.strip().replace("\t", " ") for line in lines)
    lines = list(lines)
    dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True}
    reader, start = csv.reader(lines, **dialect), 0
    for row in reader:
        if reader.line_num > start + 1:  # a quote that is not closed would swallow rows
            next(csv.reader(lines[start : reader.line_num], strict=True, **dialect))
        start = reader.line_num
        cells = [cell.strip() for cell in row]
        text = "".join(cells)
        if text and not (("---" in text or "===" in text) and _is_rule(cells)):
            yield reader.line_num, cells


def bare_rows(text: str, delimiter: str) -> list[list[str]] | None:
    """What `split_rows` gives, sooner, if each line is a row that has no quotes and no blanks."""
    if '"' in text or "---" in text or "===" in text or delimiter.isspace():
        return None
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    if lines != text.split():
        return None
    rows = [line.split(delimiter) for line in lines]
    return rows if all(map(any, rows)) else None


def _is_rule(cells: list[str]) -> bool:
    return all(_RULE.fullmatch(cell[:1000]) for cell in cells if cell)


def is_prose(cells: list[str]) -> bool:
    """Whether a row could be a note, such as the source under a table."""
    return len(cells) == 1 and " " in cells[0] and not numerals.LOOKS_LIKE.match(cells[0])


def is_comment(cells: list[str], delimiter: str) -> bool:
    return bool(_COMMENT.match(cells[0])) or (delimiter == SPACES and cells[0] == "#")


@dataclass(frozen=True, slots=True)
class Header:
    names: list[str]
    line: int  # the data start after this one
    rows: list[list[str]]  # the first of them
    score: tuple[float, ...]


def find_header(rows: list[Row], named: Collection[str]) -> Header:
    """The row with most of the `named` columns or, among equals, that best fits the rows below."""
    if not rows:
        return Header([], 0, [], ())
    widths = _widths(rows)
    width, n_agreeing = Counter(widths).most_common(1)[0]
    filled = max(sum(map(bool, cells)) for _, cells in rows[-20:])
    agreement = n_agreeing / len(widths)

    def candidate(index: int) -> Header:
        line, names = rows[index]
        names = [name if name in named else unicodedata.normalize("NFC", name) for name in names]
        if names[0] == "#" and len(names) == width + 1:  # as numpy.savetxt writes a header
            names = names[1:]
        elif names[0].startswith("#") and names[0] not in named and names[0][1:].strip() in named:
            names = [names[0][1:].strip(), *names[1:]]
        is_full = 2 * sum(map(bool, names)) > min(filled, width)
        matches = len(set(names).intersection(named))
        score = (
            matches,
            len(names) == width,
            width > 1,
            agreement > 0.5,
            is_full,
            agreement,
            -index,
        )
        return Header(names, line, [cells for _, cells in rows[index + 1 :]], score)

    if _is_unbeatable(first := candidate(0), named):
        return first
    return max(map(candidate, range(min(len(rows), _MOST_TITLE_ROWS))), key=lambda h: h.score)


def _widths(rows: list[Row]) -> list[int]:
    """Of the later half of the rows. Notes do not count, or their words would speak for spaces."""
    table = [cells for _, cells in rows if len(cells) > 1 or not _COMMENT.match(cells[0])]
    if len(table) > 2 and is_prose(table[-1]):
        table.pop()
    return [len(cells) for cells in table[len(table) // 2 :]] or [1]


def _is_unbeatable(header: Header, named: Collection[str]) -> bool:
    return header.score[:-1] == (len(named), True, True, True, True, 1)


def with_given_names(header: Header, options: ReadOptions, title: str) -> Header:
    """Apply the `columns` option. A first row that has numbers is data, not a header."""
    if not header.names:
        raise DataError(f"{title} is empty. It needs a row of column names, then the data.")
    numeric = [bool(numerals.LOOKS_LIKE.fullmatch(name)) for name in header.names if name]
    if options.columns is None:
        if all(numeric) and not header.score[0]:
            raise DataError(
                f"{title} starts with numbers, not with a row of column names. "
                'Add one, or name the columns in order, as in columns=["x", "y"].'
            )
        return header
    names = list(options.columns)
    if len(names) != len(header.names):
        raise DataError(
            f"{title} has {count(len(header.names), 'column')}, but the columns option names "
            f"{len(names)}. Name them all, in order."
        )
    if any(numeric):
        return Header(names, header.line - 1, [header.names, *header.rows], header.score)
    return Header(names, header.line, header.rows, header.score)


def first_lines(data: bytes, most: int) -> list[bytes]:
    stream = io.BytesIO(data)
    lines = list(islice(stream, 11))
    if lines:  # of very long lines, fewer will do
        lines += islice(stream, max(0, min(most, 11 * _HEAD_BYTES // stream.tell()) - 11))
    return lines[:most]


def sniff(data: bytes, options: ReadOptions, named: Collection[str]) -> tuple[str, Header]:
    """The delimiter under which the best header is found, and that header."""
    found, text = {}, b"".join(first_lines(data, HEAD_ROWS)).decode()
    for delimiter in [options.delimiter] if options.delimiter else _DELIMITERS:
        rows: list[Row] = list(enumerate(bare_rows(text, delimiter) or (), 1))
        if not rows:  # some lines may be empty, and some cells take several
            lines = map(bytes.decode, first_lines(data, 10 * HEAD_ROWS))
            with contextlib.suppress(csv.Error):  # reported with its line when the rows are read
                rows.extend(islice(split_rows(lines, delimiter), HEAD_ROWS))
        found[delimiter] = find_header(rows, named)
        if _is_unbeatable(found[delimiter], named):
            break
    best = max(found, key=lambda delimiter: found[delimiter].score[:-1])
    return best, found[best]


def decimal_hint(header: Header, delimiter: str) -> str:
    """What the first rows show of the decimal mark; see `numerals.read`."""
    shown = numerals.marks_shown(header.rows)
    if shown == {","} and delimiter == ",":  # "1,5" in quotes may as well be a list
        return "?"
    if len(shown) == 1:
        return shown.pop()
    return "?" if delimiter == ";" and len(header.names) > 1 else ""
