"""One shared pool of threads, on which kernels run without the interpreter lock."""

import functools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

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
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, _quota()))


@functools.cache
def _quota() -> float:
    from plumbfit.kernels.cgroups import cpu_limit

    return cpu_limit()


@functools.cache
def _pool(size: int) -> Any:
    from concurrent.futures import ThreadPoolExecutor

    # Kernels look for values that are not finite themselves, so NumPy need not warn of them.
    return ThreadPoolExecutor(size, _NAME, initializer=lambda: np.seterr(all="ignore"))


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _start(work: Callable[[Item], Result], item: Item, size: int) -> Any:
    from concurrent.futures import Future

    try:
        return _pool(size).submit(work, item)
    except RuntimeError as error:
        # Python closes every pool when the main thread ends, though others may still be fitting.
        if "shutdown" not in str(error):
            raise
    done: Future[Result] = Future()
    done.set_result(work(item))
    return done


def ordered_map(
    work: Callable[[Item], Result], items: Iterable[Item], ahead: int | None = None
) -> Iterator[Result]:
    """`map` on the pool, with at most `ahead` items started beyond the one that is awaited."""
    size = thread_count()
    # A task that waited for other tasks could leave no thread to run them.
    if size == 1 or threading.current_thread().name.startswith(_NAME):
        yield from map(work, items)
        return
    pending: deque[Any] = deque()
    try:
        for item in items:
            pending.append(_start(work, item, size))
            if len(pending) > (size + 1 if ahead is None else ahead):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


class cached_property(functools.cached_property[Result]):
    """Without the lock that all instances share in Python 3.11.

    That lock makes batches wait for each other, and a forked child may inherit it held.
    """

    if not TYPE_CHECKING:

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return instance.__dict__.setdefault(self.attrname, self.func(instance))
