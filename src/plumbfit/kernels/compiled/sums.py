"""Double-double moments of many small sets of packed rows: groups, and sliding windows.

A state is one row of a 2-D array. With `side` the width rounded up to whole vectors, it holds the
shift, then for each column `side` high parts and `side` low parts of its products. Only products
with that column or earlier ones are formed.
"""

from typing import Any

import numpy as np

from plumbfit.kernels.compiled import exact
from plumbfit.kernels.compiled.jit import helper, inlined, kernel
from plumbfit.kernels.compiled.vector import LANES, load, splat, store

STRETCH = 32  # rows between the sums that a window keeps of its older part
# The states in a window's scratch space.
_EMPTY, _NEWER, _OLDER = 0, 1, 2
CHECKPOINTS = _OLDER + STRETCH


def side_of(width: int) -> int:
    return -(-width // LANES) * LANES


@helper
def _start(states: Any, k: int, rows: Any, i: int, centred: bool) -> None:
    """Row i is the shift. It is in every set that uses it, so a wild one harms no other set."""
    for j in range(0, states.shape[1], LANES):
        store(states, k, j, splat(0.0))
    for j in range(1, rows.shape[1] * centred):
        states[k, j] = rows[i, j]


@inlined
def _add_row(states: Any, old: int, new: int, packed: Any, i: int, z: Any) -> None:
    """State `new` becomes state `old` with row i added. `z` is scratch space."""
    rows, lows, weights = packed
    side, zero = z.shape[1], splat(0.0)
    for k in range(0, side, LANES):
        shift = load(states, old, k)
        store(states, new, k, shift)
        a, a_low = exact.two_sum(load(rows, i, k), -shift)
        if len(lows):
            a, a_low = exact.two_sum(a, a_low + load(lows, i, k))
        store(z, 0, k, a)
        store(z, 1, k, a_low)
        if len(weights):
            a, a_low = exact.multiply(a, a_low, splat(weights[i]), zero)
        store(z, 2, k, a)
        store(z, 3, k, a_low)
    for k in range(0, side, LANES):
        b, b_low = load(z, 0, k), load(z, 1, k)
        for j in range(k, rows.shape[1]):
            at = (2 * j + 1) * side + k
            total, low = exact.add_product(
                load(states, old, at),
                load(states, old, at + side),
                splat(z[2, np.uintp(j)]),
                splat(z[3, np.uintp(j)]),
                b,
                b_low,
            )
            total, low = exact.tidy(total, low)
            store(states, new, at, total)
            store(states, new, at + side, low)


@kernel
def add_groups(packed: Any, bounds: Any, numbers: Any, centred: bool, z: Any, states: Any) -> None:
    """Add the rows from `bounds[k]` to `bounds[k + 1]` to the state `numbers[k]`."""
    for k in range(len(numbers)):
        if bounds[k] < bounds[k + 1] and states[numbers[k], z.shape[1]] == 0:
            _start(states, numbers[k], packed[0], bounds[k], centred)
        for i in range(bounds[k], bounds[k + 1]):
            _add_row(states, numbers[k], numbers[k], packed, i, z)


@helper
def _join(sums: Any, a: int, b: int, side: int, width: int, states: Any, into: int) -> None:
    for k in range(0, side, LANES):
        store(states, into, k, load(sums, a, k))
        for j in range(k, width):
            at = (2 * j + 1) * side + k
            total, low = exact.two_sum(load(sums, a, at), load(sums, b, at))
            store(states, into, at, total)
            store(
                states, into, at + side, low + (load(sums, a, at + side) + load(sums, b, at + side))
            )


@helper
def add_windows(
    packed: Any, starts: Any, stops: Any, centred: bool, z: Any, sums: Any, place: Any, states: Any
) -> None:
    """One state for each window, at a cost that does not grow with its length.

    A window is an older part, summed backwards from a middle row, and a newer part, summed
    forwards. No row is ever subtracted, so one that has left leaves no trace. Of the backward sums
    only every STRETCH-th is kept, and those between are formed again when their turn comes.
    `place` carries the oldest row, the middle, the newest row and the stretch between calls.
    """
    oldest, middle, newest, stretch = place[0], place[1], place[2], place[3]
    side, width = z.shape[1], packed[0].shape[1]
    for k in range(len(starts)):
        start, stop = starts[k], stops[k]
        if start >= stop:
            _start(states, k, packed[0], 0, False)
            continue
        if not oldest <= start < middle or stop < newest:
            oldest, middle, newest, stretch = start, stop, stop, -1
            _start(sums, _EMPTY, packed[0], stop - 1, centred)
            _start(sums, _NEWER, packed[0], stop - 1, centred)
            old = _EMPTY
            for back in range((stop - start - 1) // STRETCH * STRETCH):
                new = CHECKPOINTS + back // STRETCH
                _add_row(sums, old, new, packed, stop - 1 - back, z)
                old = new
        while newest < stop:
            _add_row(sums, _NEWER, _NEWER, packed, newest, z)
            newest += 1
        back = middle - 1 - start
        if back // STRETCH != stretch:
            stretch = back // STRETCH
            old = CHECKPOINTS + stretch - 1 if stretch else _EMPTY
            for j in range(min(STRETCH, middle - oldest - stretch * STRETCH)):
                _add_row(sums, old, _OLDER + j, packed, middle - 1 - stretch * STRETCH - j, z)
                old = _OLDER + j
        _join(sums, _OLDER + back % STRETCH, _NEWER, side, width, states, k)
    place[0], place[1], place[2], place[3] = oldest, middle, newest, stretch
