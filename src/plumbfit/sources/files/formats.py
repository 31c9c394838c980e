"""Recognise the formats that polars scans, by a file's first bytes."""

from __future__ import annotations

from plumbfit.sources.files.file import File

_SIGNATURES = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff\xff\xff\xff": "arrow stream"}
TYPED = tuple(_SIGNATURES.values())


def format_of(file: File) -> str | None:
    for signature, name in _SIGNATURES.items():
        if file.start.startswith(signature):
            return name
    opening = b"".join(file.start.translate(None, b"\0\xef\xbb\xbf\xff\xfe").split())
    return "json" if opening.startswith(b'[{"') else "jsonl" if opening.startswith(b'{"') else None
