"""The limits that Linux's control groups put on this process, as in a container.

Python's own counts ignore them, and joblib, which does not, takes longer to import than a fit.
"""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_ROOT = Path("/sys/fs/cgroup")


def cpu_limit() -> float:
    """In cores. Infinite if there is none."""
    layouts = [["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]]
    return min((quota / period for quota, period in _settings("cpu", layouts)), default=math.inf)


def memory_limit() -> float:
    """In bytes. Infinite if there is none."""
    layouts = [["memory.max"], ["memory.limit_in_bytes"]]
    return min((size for (size,) in _settings("memory", layouts)), default=math.inf)


def _settings(controller: str, layouts: list[list[str]]) -> Iterator[list[int]]:
    """The numbers in each group's files, which versions 2 and 1 lay out differently."""
    for folder in _folders(controller):
        for names in layouts:
            with contextlib.suppress(OSError):
                words = [word for name in names for word in (folder / name).read_text().split()]
                if words and all(map(str.isdecimal, words)):  # no limit is "max" or -1
                    yield list(map(int, words))


def _folders(controller: str) -> Iterator[Path]:
    """Of this process's group and of those above it, whose limits hold too."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = PurePosixPath(path.lstrip("/"))
                top = _ROOT / controller if controllers else _ROOT
                yield from (top / part for part in (group, *group.parents))
