"""Put rows side by side, in a chosen order. `tiles` describes the layout that they come from."""

from typing import Any

import numpy as np

from plumbfit.kernels.block import MISSING
from plumbfit.kernels.compiled.gather import gather, prefetch
from plumbfit.kernels.compiled.jit import inlined, kernel
from plumbfit.kernels.compiled.vector import LANES

_AHEAD = 24  # rows, whose place is fetched while earlier ones are copied


@kernel
def sort_codes(codes: Any, bounds: Any, places: Any) -> None:
    """A stable counting sort. Code k gets places `bounds[k]` to `bounds[k + 1]`; gaps come last.

    `bounds` must be zero, and three longer than the count of codes.
    """
    gap = len(bounds) - 3
    for code in codes:
        bounds[np.uintp((code if code >= 0 else gap) + 2)] += 1
    for k in range(2, len(bounds)):
        bounds[k] += bounds[k - 1]
    for i in range(len(codes)):
        own = np.uintp((codes[i] if codes[i] >= 0 else gap) + 1)
        places[i] = bounds[own]
        bounds[own] += 1


@inlined
def _copy_row(tile: Any, i: int, at: Any, values: int, codes: Any, rows: Any, place: Any) -> float:
    """Gives 0, or NaN if the row is not finite."""
    check, n_coded = 0.0, (len(tile) - 1 - values) // 2
    if n_coded:
        for j in range(rows.shape[1]):
            rows[place, j] = 0.0
    for k in range(len(at)):
        rows[place, np.uintp(at[k])] = tile[k + 1, i]
        check += tile[k + 1, i] * 0.0
    for k in range(values, values + n_coded):
        j = int(codes[k + n_coded, i])
        check += np.nan if j == MISSING else tile[k, i] * 0.0
        if j >= 0:
            rows[place, j] = tile[k, i]
    return check


@kernel
def pack(
    parts: Any,
    work: Any,
    ahead: Any,
    at: Any,
    values: int,
    places: Any,
    rows: Any,
    lows: Any,
    skipped: Any,
) -> None:
    """Row i goes to `rows[places[i]]`, and its low-order parts to `lows` unless that is empty."""
    tile, low = work[: len(work) // 2], work[len(work) // 2 :]
    n_rows, step = len(places), work.shape[1] - LANES
    first, size = np.intp(rows.ctypes.data), rows.shape[1] * 8
    for start in range(0, n_rows, step):
        count = min(step, n_rows - start)
        gather(parts, start, count, n_rows, work, ahead)
        for i in range(count):
            place = np.uintp(places[start + i])
            later = first + places[min(start + i + _AHEAD, n_rows - 1)] * size
            for line in range(0, size + 63, 64):
                prefetch(later + min(line, size - 1))
            skipped[start + i] = _copy_row(tile, i, at, values, tile, rows, place) != 0
            rows[place, 0] = 1.0
            if len(lows):
                _copy_row(low, i, at, values, tile, lows, place)


@kernel
def search_within(values: Any, limits: Any, bounds: Any, found: Any) -> None:
    """For each row, the first in its group whose value exceeds its limit.

    The values rise within each group, and so, nearly always, do the limits.
    """
    for group in range(len(bounds) - 1):
        k = bounds[group]
        for i in range(bounds[group], bounds[group + 1]):
            while k > bounds[group] and values[k - 1] > limits[i]:
                k -= 1
            while k < bounds[group + 1] and values[k] <= limits[i]:
                k += 1
            found[i] = k


@kernel
def number_keys(keys: Any, slots: Any, codes: Any, firsts: Any) -> int:
    """Number the distinct keys in the order of their first rows, which `firsts` gets.

    `slots` is a hash table of a key and its number plus one in each row. Its length is a power of
    two, and it must be zero. Gives the count, or -1 if `firsts` is too short.
    """
    count, mask = 0, np.uint64(len(slots) - 1)
    for i in range(len(keys)):
        slot = (np.uint64(keys[i]) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
        while slots[slot, 1] and slots[slot, 0] != keys[i]:
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot, 1]:
            if count == len(firsts):
                return -1
            firsts[count], count = i, count + 1
            slots[slot, 0], slots[slot, 1] = keys[i], count
        codes[i] = slots[slot, 1] - 1
    return count
