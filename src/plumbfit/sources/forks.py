"""polars waits for ever in a forked child, once the parent has started polars' threads."""

import contextlib
import functools
import os
import re
import time
from pathlib import Path

from plumbfit.errors import ForkError

_FORKED_WITHOUT_EXEC = 0x40  # among the flags that Linux keeps for a process
_WORKER = re.compile(r"polars-\d+")
_NAMING_SECONDS = 0.1  # a new thread takes a moment to name itself


def check_polars() -> None:
    """Call this before any work that polars may give to its threads."""
    _check(os.getpid())


@functools.cache
def _check(pid: int) -> None:
    # A hook at the fork would miss a child that is the first to import plumbfit.
    if _is_forked() and not _has_workers():
        raise ForkError(
            "This needs polars, which hangs in a process that was forked after polars had been "
            'used. Start the process with multiprocessing.get_context("spawn"), or pass NumPy '
            "arrays."
        )


def _is_forked() -> bool:
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:  # other systems spawn by default
        return False
    return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


def _has_workers() -> bool:
    import polars as pl

    before = len(_thread_names())
    pl.thread_pool_size()  # starts them, unless polars believes that they are running
    if len(_thread_names()) > before:
        return True
    if not any(map(_WORKER.match, _thread_names())):
        time.sleep(_NAMING_SECONDS)
    return any(map(_WORKER.match, _thread_names()))


def _thread_names() -> list[str]:
    names = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # it has just ended
            names.append((task / "comm").read_text(errors="replace"))
    return names
