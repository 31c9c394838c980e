"""Check that delimited text is strictly regular, on masks with one bit for each byte."""

from typing import Any

import numpy as np

_NEWLINE, _QUOTE = b'\n"'
_CHUNK = 2**18  # bytes whose comparisons stay in cache


def count_byte(data: bytes | memoryview, byte: int) -> int:
    """As `bytes.count`, ten times faster."""
    text = np.frombuffer(data, dtype=np.uint8)
    chunks = (text[start : start + _CHUNK] for start in range(0, len(text), _CHUNK))
    return sum(int(np.count_nonzero(chunk == byte)) for chunk in chunks)


def count_regular_rows(
    data: bytes | memoryview, delimiter: int, width: int, has_quotes: bool = True
) -> int:
    """The number of rows, if each has `width` cells and quotes open only whole cells. Else 0."""
    if not data:
        return 0
    wanted = (delimiter, _NEWLINE, _QUOTE) if has_quotes else (delimiter, _NEWLINE)
    cuts, ends, *quotes = _masks(np.frombuffer(data, dtype=np.uint8), wanted)
    if data[-1] != _NEWLINE:
        ends[len(data) // 64] |= np.uint64(1 << len(data) % 64)
    if quotes:
        inside = _between(quotes[0])
        marks = cuts | ends | quotes[0]
        after_mark = marks << 1 | np.append(np.uint64(1), marks[:-1] >> 63)
        if inside[-1] >> 63 or (quotes[0] & inside & ~after_mark).any():
            return 0
        cuts &= ~inside
        ends &= ~inside

    n_rows = int(np.bitwise_count(ends).sum())
    words = np.flatnonzero(ends != 0)
    ends, cuts_there = ends[words], cuts[words]
    cuts_so_far = np.cumsum(np.bitwise_count(cuts), dtype=np.int64)[words]
    rows_before = np.cumsum(np.bitwise_count(ends), dtype=np.int64) - np.bitwise_count(ends)
    # By the end of each row, exactly so many delimiters must have gone by.
    surplus = cuts_so_far - rows_before * (width - 1)
    while len(ends):
        surplus -= width - 1
        if (surplus != np.bitwise_count(cuts_there & (ends ^ -ends))).any():
            return 0
        ends &= ends - 1  # on to the next row that ends in the same word
        more = np.flatnonzero(ends != 0)
        ends, cuts_there, surplus = ends[more], cuts_there[more], surplus[more]
    return n_rows


def _masks(text: Any, wanted: tuple[int, ...]) -> Any:
    masks = np.zeros((len(wanted), 8 * (len(text) // 64 + 1)), dtype=np.uint8)
    for start in range(0, len(text), _CHUNK):
        for mask, byte in zip(masks, wanted, strict=True):
            bits = np.packbits(text[start : start + _CHUNK] == byte, bitorder="little")
            mask[start // 8 : start // 8 + len(bits)] = bits
    return masks.view("<u8")


def _between(quotes: Any) -> Any:
    """The bits from each opening quote up to its closing one: a running parity."""
    inside = quotes.copy()
    for step in (1, 2, 4, 8, 16, 32):
        inside ^= inside << step
    inside[1:] ^= -np.bitwise_xor.accumulate(inside[:-1] >> 63)
    return inside
