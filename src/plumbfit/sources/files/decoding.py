"""A text file as pieces of UTF-8 that end at the end of a row."""

from __future__ import annotations

import io
import logging
from collections.abc import Iterator
from typing import IO, Any

from plumbfit.errors import DataError
from plumbfit.sources.files.regularity import count_byte

PIECE_BYTES = 30 * 2**20
_MOST_QUOTED_LINES = 1000  # in one cell
_ENCODINGS = ["utf-8", "windows-1252"]

# Without a handler, it would print that it replaced characters, in text that is refused here.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def _undecodable(title: str, encoding: str | None) -> DataError:
    expected = encoding or "UTF-8, UTF-16 with a byte order mark, or Windows-1252"
    return DataError(
        f"{title} is not text in {expected}. "
        'If it is a table, name its encoding, as in encoding="cp1250".'
    )


def _as_utf8(data: bytes, title: str) -> bytes:
    if data.isascii():
        return data
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(data, user_encodings=_ENCODINGS)
    if decoded.original_encoding not in _ENCODINGS or decoded.contains_replacement_characters:
        raise _undecodable(title, None)
    return (decoded.unicode_markup or "").encode()


def _marked_encoding(start: bytes) -> str | None:
    if start.isascii():
        return None
    from bs4.dammit import EncodingDetector

    return EncodingDetector.strip_byte_order_mark(start)[1]


def _whole_lines(reader: Any) -> Any:
    if not isinstance(reader, io.BufferedReader):
        return reader.read(PIECE_BYTES) + reader.readline()
    # Looking ahead for the end of the line saves a copy of the piece.
    start = reader.tell()
    reader.seek(PIECE_BYTES, io.SEEK_CUR)
    size = PIECE_BYTES + len(reader.readline())
    reader.seek(start)
    return reader.read(size)


def _count_quotes(piece: str | bytes) -> int:
    return piece.count('"') if isinstance(piece, str) else count_byte(piece, ord('"'))


def text_pieces(stream: IO[bytes], encoding: str | None, title: str) -> Iterator[bytes]:
    encoding = encoding or _marked_encoding(stream.read(4))
    stream.seek(0)
    reader: Any = io.TextIOWrapper(stream, encoding, newline="") if encoding else stream
    quote = '"' if encoding else b'"'
    try:
        while piece := _whole_lines(reader):
            quotes = _count_quotes(piece) if quote in piece else 0
            rest: list[Any] = []
            while quotes % 2 and len(rest) < _MOST_QUOTED_LINES:  # a cell goes on past the line
                rest.append(reader.readline())
                quotes += rest[-1].count(quote)
            piece = piece[:0].join([piece, *rest]) if rest else piece
            data = piece.removeprefix("\ufeff").encode() if encoding else _as_utf8(piece, title)
            if b"\0" in data[:4096]:
                raise _undecodable(title, encoding)
            yield data if b"\n" in data else data.replace(b"\r", b"\n")
    except UnicodeError:
        raise _undecodable(title, encoding) from None
    finally:
        if encoding and not stream.closed:
            reader.detach()
