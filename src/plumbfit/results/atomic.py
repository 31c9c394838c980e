"""Write a file so that it is either whole or as it was."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from plumbfit.errors import WriteError, printable


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A stream whose content takes the place of `path` if the block ends without an error."""
    try:
        target = Path(path).expanduser()
        if target.exists() and not target.is_file():  # a pipe or a device cannot be replaced
            with target.open("wb") as stream:
                yield stream
            return
        target = target.resolve()  # through a link, not over it
        if target.exists() and not os.access(target, os.W_OK):  # renaming would not ask
            raise PermissionError(errno.EACCES, "It is read-only")
        draft = target.with_name(f".plumbfit-{os.urandom(6).hex()}.tmp")
        try:
            with draft.open("xb") as stream:
                if target.exists():
                    shutil.copymode(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        if isinstance(error, BrokenPipeError | ValueError):
            raise
        raise WriteError(
            f"{printable(path)} cannot be written: {error.strerror or error}. Nothing was changed. "
            "Check that its folder exists and has room, and that you may write there."
        ) from None
