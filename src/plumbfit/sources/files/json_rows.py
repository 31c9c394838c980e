"""JSON Lines, or one array of objects, as a frame."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator

import numpy as np
import polars as pl

from plumbfit.errors import DataError
from plumbfit.sources.files.decoding import text_pieces
from plumbfit.sources.files.file import File

_POLARS_DEPTH = 16  # its time grows steeply with nesting, and at last its stack overflows
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def scan(file: File, encoding: str | None, is_array: bool) -> pl.LazyFrame:
    with file.open() as (stream, _):
        text = b"".join(text_pieces(stream, encoding, file.title))
    if _depth(text) <= _POLARS_DEPTH:
        # A type guessed from the first rows would lose a decimal that comes later.
        read = pl.read_json if is_array else pl.read_ndjson
        with contextlib.suppress(pl.exceptions.PolarsError):
            return read(text, infer_schema_length=None).lazy()
    # polars refuses NaN as Python writes it and keys of mixed types, and names no line.
    records = list(_records(text, is_array, file.title))
    columns = {
        name: [_cell(record.get(name)) for record in records]
        for name in dict.fromkeys(name for record in records for name in record)
    }
    try:
        return pl.LazyFrame(columns, schema=dict.fromkeys(columns, pl.String))
    except UnicodeEncodeError as error:
        raise DataError(
            f"{file.title} has the escape {error.object[error.start]!a}, which is only half of a "
            "character. Remove it, or export the text again."
        ) from None


def _depth(text: bytes) -> int:
    """How deep the brackets outside strings are nested."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = text.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = np.frombuffer(b"".join(marks.split(b'"')[::2]), dtype=np.uint8)
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    return int(np.where(opens, 1, -1).cumsum().max(initial=0))


def _cell(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _records(text: bytes, is_array: bool, title: str) -> Iterator[dict[str, object]]:
    for before, part in enumerate([text] if is_array else text.split(b"\n")):
        try:
            records = json.loads(part) if is_array else [json.loads(part)] if part.strip() else []
            if not all(isinstance(record, dict) for record in records):
                raise json.JSONDecodeError("Expecting an object", "", 0)
        except json.JSONDecodeError as error:
            raise DataError(
                f"Line {before + error.lineno:,} of {title} cannot be read ({error.msg}). "
                "JSON data must be one whole object on each line, or one array of objects."
            ) from None
        except (RecursionError, ValueError):
            raise DataError(
                f"{title if is_array else f'Line {before + 1:,} of {title}'} has a value nested "
                "hundreds deep, or a number of thousands of digits. Leave that key out."
            ) from None
        yield from records
