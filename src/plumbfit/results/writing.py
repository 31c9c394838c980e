"""Write a table that comes in pieces, whole or not at all."""

from __future__ import annotations

import contextlib
import gzip
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from plumbfit.errors import DataError, OptionError, printable, quoted
from plumbfit.results.atomic import replacing
from plumbfit.sources import numerals

Frames = Iterator[pl.DataFrame]

_NOT_WRITTEN = (
    ".xlsx", ".xls", ".ods", ".json", ".jsonl", ".ndjson", ".arrow", ".feather", ".ipc",
    ".zip", ".bz2", ".xz", ".zst",
)  # fmt: skip
_STARTS_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = rf"^\s*(?:[-+]|{numerals.LOOKS_LIKE.pattern})\s*$"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"


def writer_for(path: str | None) -> Callable[[Frames], None]:
    """The format goes by the file's name. Without one, CSV goes to standard output."""
    name = (path or "").lower()
    if path == "":
        raise OptionError("The output's name is empty. Name a file, or - for standard output.")
    if name.removesuffix(".gz").endswith(_NOT_WRITTEN) or name.endswith(".parquet.gz"):
        raise OptionError(
            f"{printable(path)} cannot be written. End its name in .csv, .tsv or .parquet."
        )

    def write(frames: Frames) -> None:
        with contextlib.ExitStack() as stack:
            stream: Any = stack.enter_context(_held_back() if path is None else replacing(path))
            if name.endswith(".parquet"):
                _write_parquet(frames, stream)
                return
            if name.endswith(".gz"):
                stream = stack.enter_context(gzip.GzipFile("", "wb", 3, stream))
            separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
            _write_text(frames, stream, separator, path is None and sys.stdout.isatty())

    return write


@contextlib.contextmanager
def _held_back() -> Iterator[IO[bytes]]:
    """Standard output gets nothing until all is well: it is often sent on to a file."""
    with tempfile.SpooledTemporaryFile(max_size=2**25) as spool:
        yield spool
        spool.seek(0)
        shutil.copyfileobj(spool, sys.stdout.buffer)


def _as_text(cells: pl.Series, for_terminal: bool) -> pl.Series:
    """An apostrophe in front keeps a spreadsheet from running a cell as a formula."""
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        raise DataError(
            f"Column {quoted(cells.name)} is a {cells.dtype}, which CSV cannot hold. "
            "Write a .parquet file."
        )
    if cells.dtype == pl.Duration:
        return cells.dt.to_string()
    if not isinstance(cells.dtype, pl.String | pl.Categorical | pl.Enum):
        return cells
    cells = cells.cast(pl.String).replace("", None)
    if for_terminal:
        cells = cells.str.replace_all(_CONTROL, "\ufffd")
    suspects = cells.str.contains(_STARTS_FORMULA).arg_true()
    risky = suspects.filter(~cells[suspects].str.contains(_SIGNED_NUMBER))
    return cells.scatter(risky, "'" + cells[risky]) if len(risky) else cells


def _write_text(frames: Frames, stream: IO[bytes], separator: str, for_terminal: bool) -> None:
    for number, frame in enumerate(frames):
        names = [pl.Series(str(j), [name]) for j, name in enumerate(frame.columns)]
        for columns in ([] if number else [names]) + [frame.get_columns()]:
            text = io.BytesIO()
            safe = pl.DataFrame([_as_text(column, for_terminal) for column in columns])
            safe.write_csv(text, include_header=False, separator=separator)
            stream.write(text.getbuffer())


def _write_parquet(frames: Frames, stream: IO[bytes]) -> None:
    """polars cannot append to Parquet, so the pieces wait on disk."""
    with tempfile.TemporaryDirectory(prefix="plumbfit-") as folder:
        parts, empty = [], None
        for number, frame in enumerate(frames):
            parts.append(Path(folder, f"{number}.arrow"))
            frame.write_ipc(parts[-1])
            empty = frame.clear() if empty is None else _common(empty, frame.clear())
        assert empty is not None
        for part in parts:
            if pl.scan_ipc(part, glob=False).collect_schema() != empty.schema:
                pl.read_ipc(part.read_bytes()).cast(empty.schema).write_ipc(part)
        try:
            pl.scan_ipc(parts, glob=False).sink_parquet(stream)
        except pl.exceptions.ComputeError as error:  # which is how polars reports a full disk
            if code := re.search(r"\(os error (\d+)\)", str(error)):
                raise OSError(int(code[1]), os.strerror(int(code[1]))) from None
            raise


def _common(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    """No rows, in types that hold the values of both: input files may differ in theirs."""
    if first.schema == second.schema:
        return first

    def common(a: pl.Series, b: pl.Series) -> pl.Series:
        try:
            return pl.concat([a.to_frame("a"), b.to_frame("a")], how="vertical_relaxed").to_series()
        except pl.exceptions.PolarsError:
            return a.cast(pl.String)

    return pl.DataFrame(dict(zip(first.columns, map(common, first, second), strict=True)))
