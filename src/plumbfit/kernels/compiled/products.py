"""Cross-products of the rows of a tile, in float64 or in double-double."""

from itertools import product
from typing import Any

import numba
from numba.core import cgutils
from numba.extending import intrinsic

from plumbfit.kernels.compiled import exact
from plumbfit.kernels.compiled.jit import helper
from plumbfit.kernels.compiled.vector import (
    LANES,
    REGISTERS,
    VECTOR,
    address,
    call,
    deinterleave,
    even_lanes,
    lane,
    load,
    odd_lanes,
    splat,
)

SIDE = 4  # products are formed in squares of SIDE × SIDE
_HEIGHT = SIDE if REGISTERS >= 32 else SIDE // 2  # rows of a square that fit the registers
_PANEL = 128  # tile rows that stay in the second-level cache while the others pass by
_FOLDS = LANES.bit_length() - 1


def _square_kernel(on_diagonal: bool) -> Any:
    @intrinsic
    def add_square(_: Any, tile: Any, j: Any, k: Any, length: Any, sums: Any, slot: Any) -> Any:
        """Add the dot products of tile rows j... with rows k... to `sums[slot]`."""

        def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
            array, j, k, length, totals, slot = args
            number = j.type

            def read(first: Any, offset: int, at: Any) -> Any:
                row = builder.add(first, number(offset))
                return builder.load(address(context, builder, tile, array, row, at), align=8)

            for top in range(0, SIDE, _HEIGHT):
                rows = range(top, top + _HEIGHT)
                cells = {
                    cell: cgutils.alloca_once_value(builder, VECTOR(None))
                    for cell in product(rows, range(SIDE))
                }
                with cgutils.for_range_slice(builder, number(0), length, number(LANES)) as (at, _):
                    left = {a: read(j, a, at) for a in rows}
                    for b in range(SIDE):
                        right = read(k, b, at)
                        for a in rows:
                            if b <= a or not on_diagonal:
                                total = builder.load(cells[a, b])
                                total = call(builder, "fmuladd", left[a], right, total)
                                builder.store(total, cells[a, b])
                folded = [builder.load(cell) for cell in cells.values()]
                for _ in range(_FOLDS):
                    pairs = zip(folded[::2], folded[1::2], strict=True)
                    folded = [builder.fadd(*deinterleave(builder, *pair)) for pair in pairs]
                for i, value in enumerate(folded):
                    column = number(top * SIDE + i * LANES)
                    target = address(context, builder, sums, totals, slot, column)
                    builder.store(builder.fadd(builder.load(target, align=8), value), target, 8)

        return numba.void(tile, numba.intp, numba.intp, numba.intp, sums, numba.intp), lower

    return add_square


_add_square, _add_diagonal_square = _square_kernel(False), _square_kernel(True)


@helper
def add_plain(tile: Any, first: int, stop: int, length: int, sums: Any) -> None:
    """Add the products of rows `first` to `stop` with all rows up to them, square by square."""
    for panel in range(0, stop, _PANEL):
        for j in range(max(first, panel), stop, SIDE):
            base = j // SIDE * (j // SIDE + 1) // 2
            for k in range(panel, min(j, panel + _PANEL), SIDE):
                _add_square(tile, j, k, length, sums, base + k // SIDE)
            if j < panel + _PANEL:
                _add_diagonal_square(tile, j, j, length, sums, base + j // SIDE)


@helper
def flush(sums: Any, first: int, stop: int, hi: Any, lo: Any) -> None:
    """Move float64 sums into the double-double totals, before their rounding errors grow."""
    for j in range(first, stop):
        base = j // SIDE * (j // SIDE + 1) // 2
        for k in range(j + 1):
            slot, cell = base + k // SIDE, j % SIDE * SIDE + k % SIDE
            hi[j, k], error = exact.two_sum(hi[j, k], sums[slot, cell])
            lo[j, k] += error
            sums[slot, cell] = 0.0


@helper
def _fold(a: Any, a_low: Any, b: Any, b_low: Any) -> Any:
    """The sums of neighbouring lanes: a's in the first half of the result, b's in the second."""
    return exact.add(
        even_lanes(a, b), even_lanes(a_low, b_low), odd_lanes(a, b), odd_lanes(a_low, b_low)
    )


@helper
def add_exact(tile: Any, low: Any, first: int, stop: int, length: int, hi: Any, lo: Any) -> None:
    """As `add_plain`, in double-double and straight into the totals."""
    for k in range(0, stop, SIDE):
        for j in range(max(first, k), stop):
            a = a_low = b = b_low = c = c_low = d = d_low = splat(0.0)
            for i in range(0, length, LANES):
                v, w = load(tile, j, i), load(low, j, i)
                a, a_low = exact.add_product(a, a_low, v, w, load(tile, k, i), load(low, k, i))
                u, u_low = load(tile, k + 1, i), load(low, k + 1, i)
                b, b_low = exact.add_product(b, b_low, v, w, u, u_low)
                u, u_low = load(tile, k + 2, i), load(low, k + 2, i)
                c, c_low = exact.add_product(c, c_low, v, w, u, u_low)
                u, u_low = load(tile, k + 3, i), load(low, k + 3, i)
                d, d_low = exact.add_product(d, d_low, v, w, u, u_low)
            a, a_low = _fold(a, a_low, b, b_low)
            c, c_low = _fold(c, c_low, d, d_low)
            if LANES > 2:
                a, a_low = _fold(a, a_low, c, c_low)
            if LANES > 4:
                a, a_low = _fold(a, a_low, a, a_low)
            for i in range(SIDE):
                total, rest = (a, a_low) if i < LANES else (c, c_low)
                exact.add_at(hi, lo, j, k + i, lane(total, i % LANES), lane(rest, i % LANES))
