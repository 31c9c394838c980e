"""Refuse work that cannot fit in memory, before the system ends the process for it."""

import math
import os
import sys

from plumbfit.errors import NotEnoughMemoryError

FEWER_COLUMNS = "Use fewer terms or levels, or absorb a large factor as in y ~ x | id."

_LEAST_CHECKED = 2**28  # bytes; asking the system would slow smaller jobs


def check_memory(n_numbers: float, what: str, way_out: str = FEWER_COLUMNS) -> None:
    """Raise unless so many more float64 numbers fit. Count only those that are surely needed."""
    needed = 8 * n_numbers
    if needed >= _LEAST_CHECKED and needed > (room := _room()):
        raise NotEnoughMemoryError(
            f"{what} would take at least {needed / 2**30:,.2f} GiB more memory, and this process "
            f"can have only {max(room, 0) / 2**30:,.2f} GiB more. {way_out}"
        )


def _room() -> float:
    """In bytes. Other processes are not counted, since they may give way."""
    if sys.platform == "win32":  # which refuses an allocation that it cannot honour
        return math.inf
    import resource

    from plumbfit.kernels.cgroups import memory_limit

    page = resource.getpagesize()
    try:
        with open("/proc/self/statm") as usage:
            mapped, resident, shared, _, _, data, _ = (int(n) * page for n in usage.read().split())
    except OSError:
        mapped = resident = shared = data = 0
    room = min(os.sysconf("SC_PHYS_PAGES") * page, memory_limit()) - (resident - shared)
    for kind, used in [(resource.RLIMIT_AS, mapped), (resource.RLIMIT_DATA, data)]:
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            room = min(room, limit - used)
    return room
