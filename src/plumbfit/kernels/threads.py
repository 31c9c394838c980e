"""One shared pool of threads, on which kernels run without the interpreter lock."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, TypeVar

import numpy as np

from plumbfit.errors import OptionError

Item = TypeVar("Item")
Result = TypeVar("Result")

_NAME = "plumbfit"


def thread_count() -> int:
    """PLUMBFIT_THREADS if set, or else the cores that this process may use."""
    if setting := os.environ.get("PLUMBFIT_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise OptionError(f"PLUMBFIT_THREADS is {setting!r}. Set it to 1 or more, or unset it.")
        return int(setting)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _pool(size: int) -> Any:
    from concurrent.futures import ThreadPoolExecutor

    # Kernels look for values that are not finite themselves, so NumPy need not warn of them.
    return ThreadPoolExecutor(size, _NAME, initializer=lambda: np.seterr(all="ignore"))


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def ordered_map(
    work: Callable[[Item], Result], items: Iterable[Item], ahead: int | None = None
) -> Iterator[Result]:
    """`map` on the pool, with at most `ahead` items started beyond the one that is awaited."""
    size = thread_count()
    if size == 1 or threading.current_thread().name.startswith(_NAME):
        yield from map(work, items)
        return
    pending: deque[Any] = deque()
    try:
        for item in items:
            pending.append(_pool(size).submit(work, item))
            if len(pending) > (size + 1 if ahead is None else ahead):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
