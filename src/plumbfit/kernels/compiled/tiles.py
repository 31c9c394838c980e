"""The layout of a tile, and the pass that forms a combination of the columns.

A tile holds each column of a few hundred rows in one of its own rows, so that every step runs on
whole vectors. Its layout is:

    0                   the weights, then their square roots
    1 to n_dense        the dense columns
    ...                 zeros, up to `values`
    from `values`       the value of each coded entry, then the position of each
    last                the combination of the columns

`low` has the same layout, and holds low-order parts when the pass is exact.
"""

from typing import Any

import numpy as np

from plumbfit.kernels.block import MISSING
from plumbfit.kernels.compiled import exact
from plumbfit.kernels.compiled.gather import gather, prefetch
from plumbfit.kernels.compiled.jit import helper, kernel
from plumbfit.kernels.compiled.vector import (
    LANES,
    greater,
    lesser,
    load,
    multiply_add,
    splat,
    store,
)

# Rows of the `line` array: a combination by position.
SHIFT, COEF, COEF_LOW = range(3)
# Columns of the `ranges` array, which has a vector of each for every tile row.
LEAST, MOST, ON_TRIAL = 0, LANES, 2 * LANES


@helper
def fill(tile: Any, row: int, length: int, value: float) -> None:
    for i in range(0, length, LANES):
        store(tile, row, i, splat(value))


@helper
def constant_term(at: Any, line: Any, is_exact: bool) -> Any:
    """Double-double has digits to spare, so there the shifts can all go into the constant."""
    constant, low = line[COEF, 0], line[COEF_LOW, 0]
    for j in at[: len(at) * is_exact]:
        term = exact.multiply(line[COEF, j], line[COEF_LOW, j], -line[SHIFT, j], 0.0)
        constant, low = exact.add(constant, low, term[0], term[1])
    return constant, low


@helper
def combine_tile(
    tile: Any,
    low: Any,
    at: Any,
    values: int,
    count: int,
    line: Any,
    constant: Any,
    is_exact: bool,
    ahead: Any,
    ranges: Any,
    also_shift: bool,
) -> None:
    """Put the combination in the tile's last row. Any value that is not finite shows there.

    In the same sweep it can `also_shift` the dense rows, and note their ranges on trial.
    """
    out = len(tile) - 1
    n_coded = (out - values) // 2
    fill(tile, out, count, constant[0])
    if is_exact:
        fill(low, out, count, constant[1])
    for row in range(1, len(at) + 1):
        j = at[row - 1]
        coef, coef_low, shift = (
            splat(line[COEF, j]),
            splat(line[COEF_LOW, j]),
            splat(line[SHIFT, j]),
        )
        following, step = ahead[row, 0], ahead[row, 1]
        least, most = load(ranges, row, LEAST), load(ranges, row, MOST)
        for i in range(0, count, LANES):
            prefetch(following + i * step)
            x, total = load(tile, row, i), load(tile, out, i)
            if is_exact:
                rest = load(low, out, i)
                total, rest = exact.add_product(total, rest, coef, coef_low, x, load(low, row, i))
                store(low, out, i, rest)
            else:
                total = multiply_add(coef, x - shift, total)
            store(tile, out, i, total)
            if also_shift:
                least, most = lesser(x, least), greater(x, most)
                store(tile, row, i, x - shift)
        store(ranges, row, ON_TRIAL + LEAST, least)
        store(ranges, row, ON_TRIAL + MOST, most)

    for row in range(values, values + n_coded):
        for i in range(count):
            j = int(tile[row + n_coded, i])
            a, a_low = (line[COEF, j], line[COEF_LOW, j]) if j >= 0 else (0.0, 0.0)
            a = np.nan if j == MISSING else a
            if is_exact:
                tile[out, i], low[out, i] = exact.add_product(
                    tile[out, i], low[out, i], a, a_low, tile[row, i], low[row, i]
                )
            else:
                tile[out, i] += a * tile[row, i]

    if is_exact:
        for i in range(0, count, LANES):
            total, rest = exact.two_sum(load(tile, out, i), load(low, out, i))
            store(tile, out, i, total)
            store(low, out, i, rest)


@kernel
def combine(
    parts: Any,
    work: Any,
    ahead: Any,
    at: Any,
    values: int,
    line: Any,
    is_exact: bool,
    ranges: Any,
    result: Any,
) -> None:
    tile, low = work[: len(work) // 2], work[len(work) // 2 :]
    n_rows, step = len(result), work.shape[1] - LANES
    constant = constant_term(at, line, is_exact)
    for start in range(0, n_rows, step):
        count = min(step, n_rows - start)
        gather(parts, start, count, n_rows, work, ahead)
        combine_tile(tile, low, at, values, count, line, constant, is_exact, ahead, ranges, False)
        source, target = tile[-1], result[start:]
        for i in range(count):
            target[i] = source[i]
