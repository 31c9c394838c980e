"""A file that can be opened again for each pass."""

from __future__ import annotations

import contextlib
import gzip
import os
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from plumbfit.errors import DataError, MissingFileError, printable, suggestion

_GZIP = b"\x1f\x8b"
_START_BYTES = 256
_SMALL_BYTES = 2**20  # polars scans so few sooner from memory than from a path


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class File:
    def __init__(self, source: Any) -> None:
        """From a path, "-" for standard input, or an open file."""
        if hasattr(source, "read"):
            self.title = printable(getattr(source, "name", "The file"))
            self.path = self._spool(source)
        elif isinstance(source, str) and source == "-":
            if sys.stdin is None:
                raise DataError("Standard input is closed. Pipe a table to it, or name a file.")
            self.title, self.path = "Standard input", self._spool(sys.stdin.buffer)
        else:
            self.title, self.path = printable(os.fspath(source)[:300]), Path(source)
            with self._errors():
                self.path = self.path.expanduser()
                if not os.path.isfile(self.path):  # a pipe can be read only once
                    with self.path.open("rb") as pipe:
                        self.path = self._spool(pipe)
        with self._errors(), open(self.path, "rb", buffering=0) as stored:
            self._stamp = self.size, _ = _stamp(os.fstat(stored.fileno()))
            self.start = stored.read(_START_BYTES)
        self.is_compressed = self.start.startswith(_GZIP)
        if self.is_compressed:
            with self.open() as (stream, _):
                self.start = stream.read(_START_BYTES)

    def _spool(self, stream: Any) -> Path:
        with tempfile.NamedTemporaryFile(prefix="plumbfit-", delete=False) as copy:
            weakref.finalize(self, os.unlink, copy.name)
            if isinstance(stream.read(0), str):
                copy.writelines(line.encode(errors="surrogateescape") for line in stream)
            else:
                shutil.copyfileobj(stream, copy)
        return Path(copy.name)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            names = os.listdir(self.path.parent) if self.path.parent.is_dir() else []
            nearest = suggestion(self.path.name, names[:10_000])
            hint = nearest if nearest.startswith("Did") else "Check the path."
            raise MissingFileError(f"There is no file {self.title}. {hint}") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(f"{self.title} is damaged ({error}). Get a new copy.") from None
        except OSError as error:
            raise DataError(f"{self.title} cannot be read: {error.strerror}.") from None

    @contextlib.contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The content, and the file as it is stored."""
        with self._errors(), self.path.open("rb") as stored:
            content: Any = gzip.GzipFile(fileobj=stored) if self.is_compressed else stored
            yield content, stored

    def content(self) -> Path | bytes:
        """What a library that wants the whole file can open."""
        if not self.is_compressed and self.size > _SMALL_BYTES:
            return self.path
        with self.open() as (stream, _):
            return stream.read()

    def has_changed(self) -> bool:
        with self._errors():
            return _stamp(os.stat(self.path)) != self._stamp
