"""Whatever polars can scan: Parquet, Arrow, JSON Lines, and the user's own lazy frames."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice

import polars as pl

from plumbfit.errors import DataError, printable
from plumbfit.sources.files import json_rows
from plumbfit.sources.files.file import File
from plumbfit.sources.forks import check_polars
from plumbfit.sources.options import ReadOptions
from plumbfit.sources.streams import Piece, StreamTable
from plumbfit.sources.text import ColumnReader

_PIECE_CELLS = 2**20
_LEAST_PIECE_ROWS = 2**14
_SMALL_BYTES = 2**23
_READ_AHEAD = "POLARS_ROW_GROUP_PREFETCH_SIZE"
_SETTING = threading.RLock()  # held only while polars runs, so no forked child gets as far


class LazyTable(StreamTable):
    def __init__(
        self, scan: Callable[[], pl.LazyFrame], options: ReadOptions, file: File | None = None
    ) -> None:
        check_polars()
        self.options, self._file = options, file
        self.title = file.title if file else "The data"
        with self._errors():
            self._frame = scan()
            self.names = self._frame.collect_schema().names()

    def check_unchanged(self) -> None:
        if self._file and self._file.has_changed():
            raise self.changed(self.title)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            reason = printable(str(error).partition("\n")[0][:200])
            raise DataError(
                f"{self.title} cannot be read ({reason}). Check that it is whole and undamaged."
            ) from None

    def pieces(self, readers: Mapping[str, ColumnReader], everything: bool) -> Iterator[Piece]:
        places = list(range(len(self.names)) if everything else map(self.names.index, readers))
        query = self._frame.select(pl.nth(places or [0]))
        size = max(_LEAST_PIECE_ROWS, _PIECE_CELLS // (len(places) or 1))
        start = 0
        with self._errors():
            if self._file and self._file.size < _SMALL_BYTES:
                frame = query.head(size + 1).collect()  # few bytes may still hold many rows
                if len(frame) <= size:
                    yield replace(self._piece(frame, 0, readers, everything), share=1.0)
                    return
            # A file states its row count, but a lazy frame would have to be run for it.
            n_rows = self._frame.select(pl.len()).collect().item() if self._file else None
            for frame in _frames(query, size):
                piece = self._piece(frame, start, readers, everything)
                start += len(frame)
                piece.share = None if n_rows is None else (start + 1) / (n_rows + 1)
                yield piece
        if not start:
            yield self._piece(pl.DataFrame(schema=query.collect_schema()), 0, readers, everything)

    def _piece(
        self, frame: pl.DataFrame, start: int, readers: Mapping[str, ColumnReader], everything: bool
    ) -> Piece:
        where = f" of {self.title}" if self._file else ""
        return Piece(
            {name: frame.get_column(name) for name in readers},
            len(frame),
            lambda row: f"row {start + row}{where}",
            everything=frame.get_columns() if everything else None,
        )


def _begun(query: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """Left alone, polars reads hundreds of MiB ahead. Only the environment can tell it not to."""
    with _SETTING:
        is_ours = _READ_AHEAD not in os.environ
        os.environ.setdefault(_READ_AHEAD, str(pl.thread_pool_size()))
        try:
            frames = iter(query.collect_batches())
            first = list(islice(frames, 1))
        finally:
            if is_ours:
                del os.environ[_READ_AHEAD]
    while first:
        yield first.pop()
    yield from frames


def _frames(query: pl.LazyFrame, most_rows: int) -> Iterator[pl.DataFrame]:
    """As polars reads them, which takes no copy, unless they are very short or very long."""
    waiting: list[pl.DataFrame] = []
    for frame in _begun(query):
        waiting.append(frame)
        if sum(map(len, waiting)) >= most_rows // 2:
            whole, waiting = pl.concat(waiting), []
            yield from whole.iter_slices(-(-len(whole) // max(1, len(whole) // most_rows)))
    if sum(map(len, waiting)):
        yield pl.concat(waiting)


def scan(file: File, kind: str, encoding: str | None = None) -> pl.LazyFrame:
    """`kind` is one of those in `formats`."""
    if kind == "parquet":
        return pl.scan_parquet(file.content(), glob=False, hive_partitioning=False)
    if kind == "arrow":
        return pl.scan_ipc(file.content(), glob=False)
    if kind == "arrow stream":
        return pl.read_ipc_stream(file.content()).lazy()
    return json_rows.scan(file, encoding, kind == "json")
