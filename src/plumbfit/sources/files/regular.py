"""Delimited text that is strictly regular, which polars parses.

polars would pass over a row with extra cells, or swallow the rows between two stray quotes, so its
result counts only once the text has been checked.
"""

from __future__ import annotations

import contextlib

import polars as pl

from plumbfit.sources.files.regularity import count_byte, count_regular_rows


def parse(
    data: bytes, start: int, delimiter: str, width: int, used: list[int], floats: set[int]
) -> dict[int, pl.Series] | None:
    """The `used` columns of the lines from byte `start` on, or None if they are not regular."""
    if start >= len(data) or delimiter.startswith(" "):
        return None
    has_quotes, frame = data.find(b'"', start) >= 0, None
    parsed = sorted({*used, width - 1})  # a short row shows as a gap in the last column
    for as_floats in (floats, set()) if floats else (floats,):
        schema = {str(j): pl.Float64 if j in as_floats else pl.String for j in range(width)}
        # OSError: polars takes text that starts with x^ for a compressed stream.
        with contextlib.suppress(pl.exceptions.PolarsError, OSError):
            frame = pl.read_csv(
                data,
                has_header=False,
                separator=delimiter,
                quote_char='"' if has_quotes else None,
                skip_lines=data.count(b"\n", 0, start),
                schema=schema,
                columns=parsed if len(parsed) < width else None,
            )
            break
    if frame is None:
        return None
    columns = dict(zip(parsed, frame.get_columns(), strict=True))
    rows = memoryview(data)[start:]
    if _may_have_blank(list(columns.values())):
        return None
    if has_quotes or columns[width - 1].has_nulls():
        is_regular = len(frame) == count_regular_rows(rows, ord(delimiter), width, has_quotes)
    else:  # given all columns, polars refuses long rows itself
        n_cuts = len(frame) * (width - 1)
        is_regular = len(parsed) == width or count_byte(rows, ord(delimiter)) == n_cuts
    return {j: columns[j].rechunk() for j in used} if is_regular else None


def text_column(cells: list[str]) -> pl.Series:
    return pl.Series(cells, dtype=pl.String)


def _may_have_blank(columns: list[pl.Series]) -> bool:
    """Whether a row is empty in all of these columns."""
    if any(column.dtype == pl.Float64 and not column.null_count() for column in columns):
        return False
    blank = None
    for column in columns:
        if column.dtype == pl.String:
            empty = column.str.strip_chars(" \t-=").fill_null("") == ""
        else:
            empty = column.is_null()
        blank = empty if blank is None else blank & empty
        if not blank.any():
            return False
    return True
