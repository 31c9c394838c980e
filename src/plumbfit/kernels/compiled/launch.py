"""Lay out a block and its scratch space for the tile kernels, and call them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from plumbfit.kernels.block import Block, Combination, Precision
from plumbfit.kernels.compiled import accumulation, tiles
from plumbfit.kernels.compiled.gather import KINDS
from plumbfit.kernels.compiled.products import SIDE
from plumbfit.kernels.compiled.vector import LANES
from plumbfit.kernels.doubled import Array, Doubled, Indices, Mask

if TYPE_CHECKING:
    from plumbfit.kernels.moments import Recipe

_LINE_DOUBLES = 8  # per cache line
_TILE_LENGTH = 256
_ONES = np.ones(1)


def aligned_zeros(rows: int, columns: int) -> Array:
    spare = np.zeros(rows * columns + _LINE_DOUBLES)
    start = -spare.ctypes.data // 8 % _LINE_DOUBLES
    return spare[start : start + rows * columns].reshape(rows, columns)


class _Layout:
    """Where each of a block's arrays goes in a tile; `tiles` describes the rows."""

    def __init__(self, block: Block, with_weights: bool, length: int = _TILE_LENGTH) -> None:
        self.at = block.dense_positions.astype(np.intp, copy=False)
        n_coded = len(block.coded)
        step = max(SIDE, LANES)
        self.values = (len(self.at) + step) // step * step
        self.height = self.values + 2 * n_coded + 1
        # The spare vector at the end also keeps the rows apart in the cache's sets.
        length = min(length, (block.n_rows // LANES + 1) * LANES)
        self.work = aligned_zeros(2 * self.height, length + LANES)
        self.ranges = np.zeros((self.height, 2 * tiles.ON_TRIAL))
        self.ahead = np.zeros((2 * self.height, 2), dtype=np.intp)
        self.ahead[:, 0] = self.work.ctypes.data

        self._arrays: list[NDArray[Any]] = []  # keeps converted copies alive
        self._parts: list[tuple[int, ...]] = []
        if with_weights:
            self._add(block.weights, 0)
        row = 1
        for part in block.dense:
            row += self._add(part, row)
        for column, low in block.lows:
            self._add(low, self.height + 1 + column)
        for row, coded in enumerate(block.coded, self.values):
            ones = np.broadcast_to(_ONES, block.n_rows)
            self._add(ones if coded.values is None else coded.values, row)
            self._add(coded.low, self.height + row)
            self._add(coded.positions, row + n_coded)
        self.parts = np.array(self._parts, dtype=np.intp).reshape(-1, 6)

    def _add(self, array: NDArray[Any] | None, row: int) -> int:
        if array is None:
            return 0
        if array.dtype not in KINDS:
            array = array.astype(np.float64)
        self._arrays.append(array)
        n_columns, column_step = (array.shape[1], array.strides[1]) if array.ndim > 1 else (1, 0)
        start, kind = array.ctypes.data, KINDS[array.dtype]
        self._parts.append((start, array.strides[0], column_step, n_columns, kind, row))
        return n_columns


def _coded_part(shift: Array, layout: _Layout) -> Array:
    """What the kernels would pass over, since they shift only dense columns."""
    part = shift.copy()
    part[layout.at] = 0.0
    return part


def combine(block: Block, line: Combination, result: Array) -> Array:
    layout = _Layout(block, with_weights=False)
    if block.coded and (moved := _coded_part(line.shift, layout)).any():
        line = line.about(line.shift - moved)
    table = np.array([line.shift, line.coef.hi, line.coef.lo])
    tiles.combine(
        layout.parts,
        layout.work,
        layout.ahead,
        layout.at,
        layout.values,
        table,
        line.exact,
        layout.ranges,
        result,
    )
    return result


def squared_lengths(block: Block, shift: Array, root: Array) -> Array:
    """|root (z - shift)|² for each row z. A response, if the block has one, is passed over."""
    from plumbfit.kernels.compiled import leverage

    layout = _Layout(block.without_response() if block.width > len(shift) else block, False)
    padded, result = np.zeros((len(root) + -len(root) % 4, len(shift))), np.empty(block.n_rows)
    padded[: len(root)] = root
    if block.coded:
        padded[:, 0] -= padded @ _coded_part(shift, layout)
    leverage.squared_lengths(
        layout.parts, layout.work, layout.ahead, layout.at, layout.values, shift.copy(),
        padded, result,
    )  # fmt: skip
    return result


def group_totals(
    block: Block, shift: Array, codes: Indices, n_groups: int, factors: Array
) -> Array:
    """Each group's sum of factors[i] * (z[i] - shift), for a block with a response and no gaps."""
    from plumbfit.kernels.compiled import groups

    layout, sums = _Layout(block.without_response(), False), np.zeros((n_groups, len(shift)))
    groups.group_totals(
        layout.parts, layout.work, layout.ahead, layout.at, layout.values, shift.copy(),
        codes.astype(np.intp), np.require(factors, np.float64, ["C", "W"]), sums,
    )  # fmt: skip
    return sums


def pack(block: Block, places: Indices, rows: Array, lows: Array) -> Mask:
    """Copy row i to `rows[places[i]]`. Gives the rows that are not finite."""
    from plumbfit.kernels.compiled import packing

    layout, skipped = _Layout(block, False), np.empty(block.n_rows, dtype=np.bool_)
    packing.pack(
        layout.parts, layout.work, layout.ahead, layout.at, layout.values, places, rows, lows,
        skipped,
    )  # fmt: skip
    return skipped


def sort_codes(codes: Indices, n_codes: int) -> tuple[Indices, Indices]:
    """Where each code's rows start once sorted, and each row's place. Gaps come last."""
    from plumbfit.kernels.compiled import packing

    bounds, places = np.zeros(n_codes + 3, dtype=np.intp), np.empty(len(codes), dtype=np.intp)
    packing.sort_codes(np.require(codes, np.int32, ["C", "W"]), bounds, places)
    return bounds[: n_codes + 1], places


def number_keys(keys: NDArray[np.int64]) -> tuple[Indices, Indices]:
    """A code for each row, the same for equal keys, and the first row of each code."""
    from plumbfit.kernels.compiled import packing

    keys, codes, most = np.ascontiguousarray(keys).view(), np.empty(len(keys), np.int32), 256
    keys.setflags(write=False)  # as polars gives them; numba would compile for each kind
    while True:
        slots, firsts = np.zeros((4 * most, 2), dtype=np.int64), np.empty(most, dtype=np.intp)
        if (count := packing.number_keys(keys, slots, codes, firsts)) >= 0:
            return codes, firsts[:count]
        most *= 4


def accumulate(
    block: Block, shift: Array, recipe: Recipe
) -> tuple[Doubled, Array, Array, float, Indices]:
    """Cross-products, minima, maxima, the sum of log weights, and the rows that were skipped."""
    # Exact sums take longer to fold across lanes, which a longer tile pays for less often.
    long = recipe.precision == Precision.EXACT and block.width < 128
    length = _TILE_LENGTH * 2 if long else _TILE_LENGTH
    if recipe.last_only and block.width > 128:  # then only the sweeps count, so stay in cache
        length = _TILE_LENGTH // 8
    layout = _Layout(block, with_weights=True, length=length)
    n_dense, values, width = len(layout.at), layout.values, block.width
    assert layout.at[-1] == width - 1, "the last column must be dense"
    line = np.zeros((3, width))
    line[tiles.SHIFT] = shift
    if recipe.guess is None:
        line[tiles.COEF, -1] = 1.0
    else:
        line[tiles.COEF] = recipe.guess

    size = values + (width if block.coded else 0)
    hi, lo = (aligned_zeros(size, -(-size // _LINE_DOUBLES) * _LINE_DOUBLES) for _ in range(2))
    squares = values // SIDE
    sums = aligned_zeros(squares * (squares + 1) // 2, SIDE * SIDE)
    turned = aligned_zeros(layout.work.shape[1] if block.coded else 0, 2 * values)
    ranges = layout.ranges[:, : tiles.ON_TRIAL]
    ranges[:, :LANES], ranges[:, LANES:] = np.inf, -np.inf
    has_values = np.array([coded.values is not None for coded in block.coded], dtype=np.intp)
    skipped = np.zeros(block.n_rows, dtype=np.bool_)
    first = (n_dense + 1 - recipe.last_only) // SIDE * SIDE if recipe.last_only else 0
    n_skipped, log_weights = accumulation.accumulate(
        layout.parts, layout.work, layout.ahead, layout.at, values, line, int(recipe.precision),
        block.weights is not None, first, sums, (turned, has_values), layout.ranges, hi, lo,
        skipped,
    )  # fmt: skip

    order = np.arange(values, values + width)
    order[0], order[layout.at] = 0, np.arange(1, n_dense + 1)
    minimum, maximum = np.ones(width), np.ones(width)
    if block.coded:  # these share the range of their values, which is all that scaling needs
        coded, is_indicator = ranges[values : values + len(block.coded)], np.ones(width, np.bool_)
        for entry, extremes in zip(block.coded, coded, strict=True):
            if entry.values is not None:
                used = entry.positions[entry.positions >= 0]
                minimum[used], maximum[used] = extremes[:LANES].min(), extremes[LANES:].max()
                is_indicator[used] = False
        own = values + np.flatnonzero(is_indicator)
        hi[own, own], lo[own, own] = hi[own, 0], lo[own, 0]
    products = Doubled(np.empty((width, width)), np.empty((width, width)))
    accumulation.arrange(hi, lo, order, products.hi, products.lo)
    minimum[layout.at] = np.minimum.reduce(ranges[1 : n_dense + 1, :LANES], axis=1)
    maximum[layout.at] = np.maximum.reduce(ranges[1 : n_dense + 1, LANES:], axis=1)
    return products, minimum, maximum, log_weights, skipped[: n_skipped and None].nonzero()[0]
