"""A way for a face to watch long passes."""

from collections.abc import Callable
from contextvars import ContextVar

# Called after each piece of a file with the share of the pass that is done, if that is known.
watcher: ContextVar[Callable[[float | None], None] | None] = ContextVar("watcher", default=None)


def report(share: float | None) -> None:
    if watch := watcher.get():
        watch(share)
