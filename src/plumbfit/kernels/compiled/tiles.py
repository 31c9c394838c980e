"""Passes over a block, a cache-sized tile at a time.

A tile holds each column of a few hundred rows in one of its own rows, so that every step runs on
whole vectors. Its layout is:

    0                   the weights, then their square roots
    1 to n_dense        the dense columns
    ...                 zeros, up to `values`
    from `values`       the value of each coded entry, then the position of each
    last                the combination of the columns

`low` has the same layout, and holds low-order parts when the pass is exact.
"""

import math
from typing import Any

import numpy as np

from plumbfit.kernels.block import MISSING
from plumbfit.kernels.compiled import exact, products
from plumbfit.kernels.compiled.gather import gather, prefetch
from plumbfit.kernels.compiled.jit import helper, kernel
from plumbfit.kernels.compiled.vector import (
    LANES,
    biased_exponent,
    fma,
    greater,
    lane,
    lesser,
    load,
    mantissa,
    multiply_add,
    splat,
    sqrt,
    store,
    turn,
    where_positive,
)

_ROWS_PER_FLUSH = 4096

# Rows of the `line` array: a combination by position.
SHIFT, COEF, COEF_LOW = range(3)
# Columns of the `ranges` array, which has a vector of each for every tile row.
LEAST, MOST, ON_TRIAL = 0, LANES, 2 * LANES


@helper
def fill(tile: Any, row: int, length: int, value: float) -> None:
    for i in range(0, length, LANES):
        store(tile, row, i, splat(value))


@helper
def _constant(at: Any, line: Any, is_exact: bool) -> Any:
    """Double-double has digits to spare, so there the shifts can all go into the constant."""
    constant, low = line[COEF, 0], line[COEF_LOW, 0]
    for j in at[: len(at) * is_exact]:
        term = exact.multiply(line[COEF, j], line[COEF_LOW, j], -line[SHIFT, j], 0.0)
        constant, low = exact.add(constant, low, term[0], term[1])
    return constant, low


@helper
def _combine(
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
    constant = _constant(at, line, is_exact)
    for start in range(0, n_rows, step):
        count = min(step, n_rows - start)
        gather(parts, start, count, n_rows, work, ahead)
        _combine(tile, low, at, values, count, line, constant, is_exact, ahead, ranges, False)
        source, target = tile[-1], result[start:]
        for i in range(count):
            target[i] = source[i]


@helper
def _root_weights(tile: Any, low: Any, count: int, weighted: bool, is_exact: bool) -> Any:
    """Turn row 0 into root weights, 0 for unusable rows. Gives their count and sum of log w."""
    zero, one = splat(0.0), splat(1.0)
    for i in range(count, count + LANES):
        tile[-1, i] = np.nan
    n_usable, exponents, mantissas = zero, zero, one
    for i in range(0, count, LANES):
        weight = load(tile, 0, i) if weighted else one
        check = load(tile, len(tile) - 1, i) * zero + weight * zero + weight
        root = weight
        if weighted:
            root = sqrt(weight)
            # A logarithm per row would cost more than the rest of a narrow pass.
            factor = where_positive(check, root, one)
            exponents = exponents + (biased_exponent(factor) - splat(1023.0))
            mantissas = mantissas * mantissa(factor)
        store(tile, 0, i, where_positive(check, root, zero))
        if is_exact:
            root_low = fma(-root, root, weight) / (root + root)
            store(low, 0, i, where_positive(check, root_low, zero))
        n_usable = n_usable + where_positive(check, one, zero)
    total, logs, product = 0.0, 0.0, 1.0
    for i in range(LANES):
        total += lane(n_usable, i)
        logs += lane(exponents, i)
        product *= lane(mantissas, i)
    return int(total), 2 * (logs * math.log(2.0) + math.log(product)) if weighted else 0.0


@helper
def _weigh(
    tile: Any, low: Any, row: int, into: int, shift: float, count: int, mode: Any, ranges: Any
) -> None:
    """Shift a row, multiply it by the root weights, and note its range."""
    weighted, is_exact = mode
    zero, nan, origin = splat(0.0), splat(np.nan), splat(shift)
    least, most = load(ranges, row, LEAST), load(ranges, row, MOST)
    for i in range(0, count, LANES):
        root, x = load(tile, 0, i), load(tile, row, i)
        seen = where_positive(root, x, nan)
        least, most = lesser(seen, least), greater(seen, most)
        if is_exact:
            z, z_low = exact.add(x, load(low, row, i), -origin, zero)
            if weighted:
                z, z_low = exact.multiply(z, z_low, root, load(low, 0, i))
            store(low, into, i, where_positive(root, z_low, zero))
        else:
            z = (x - origin) * root
        store(tile, into, i, where_positive(root, z, zero))
    store(ranges, row, LEAST, least)
    store(ranges, row, MOST, most)


@helper
def _accept_trial(tile: Any, n_dense: int, count: int, ranges: Any) -> bool:
    """Finish a tile that was shifted in the hope that it has no gaps, if that proved true."""
    zero = check = splat(0.0)
    for i in range(0, count, LANES):
        combination = load(tile, len(tile) - 1, i)
        check = check + combination * zero
        store(tile, n_dense, i, combination)
    for i in range(LANES):
        if lane(check, i) != 0:
            return False
    for row in range(1, n_dense + 1):
        store(ranges, row, LEAST, load(ranges, row, ON_TRIAL + LEAST))
        store(ranges, row, MOST, load(ranges, row, ON_TRIAL + MOST))
    return True


@helper
def _add_coded(
    tile: Any, low: Any, values: int, count: int, is_exact: bool, turned: Any, hi: Any, lo: Any
) -> None:
    """Add each coded entry's products into the row of totals that its position names.

    One total may take a term from every row in turn, so these sums are always double-double.
    """
    n_coded = (len(tile) - 1 - values) // 2
    for row in range(0, values, LANES):
        for i in range(0, count, LANES):
            turn(tile, row, i, turned, row)
            if is_exact:
                turn(low, row, i, turned, values + row)
    for row in range(values, values + n_coded):
        for i in range(count):
            if tile[row + n_coded, i] < 0 or tile[0, i] == 0:
                continue
            j = values + int(tile[row + n_coded, i])
            a, a_low = tile[row, i], low[row, i] if is_exact else 0.0
            for k in range(0, values, LANES):
                z, z_low = load(turned, i, k), load(turned, i, values + k)
                total, rest = load(hi, j, k), load(lo, j, k)
                total, rest = exact.add_product(total, rest, splat(a), splat(a_low), z, z_low)
                total, rest = exact.two_sum(total, rest)
                store(hi, j, k, total)
                store(lo, j, k, rest)
            for other in range(values, row + 1):
                k = values + int(tile[other + n_coded, i])
                if k >= values:
                    b_low = low[other, i] if is_exact else 0.0
                    term = exact.multiply(a, a_low, tile[other, i], b_low)
                    exact.add_at(hi, lo, max(j, k), min(j, k), term[0], term[1])


@kernel
def accumulate(
    parts: Any,
    work: Any,
    ahead: Any,
    at: Any,
    values: int,
    line: Any,
    precision: int,
    weighted: bool,
    first: int,
    sums: Any,
    turned: Any,
    ranges: Any,
    hi: Any,
    lo: Any,
    skipped: Any,
) -> Any:
    """Add the cross-products to `hi + lo`, with the combination in place of the last column.

    Totals are by tile row up to `values`, and by `values + position` for coded columns. Only the
    dense rows from `first` on are formed. Gives the count of skipped rows and the sum of log w.
    """
    tile, low = work[: len(work) // 2], work[len(work) // 2 :]
    n_rows, step, n_dense, out = len(skipped), work.shape[1] - LANES, len(at), len(tile) - 1
    n_coded, is_exact = (out - values) // 2, precision == 2
    mode = weighted, is_exact
    n_skipped, log_weights, constant = 0, 0.0, _constant(at, line, precision > 0)
    fill(tile, 0, step, 1.0)
    # The usual tile is full, has no weights or gaps, and takes one sweep where others take two.
    is_usual = not weighted and not is_exact
    for start in range(0, n_rows, step):
        count = min(step, n_rows - start)
        is_usual &= count == step
        while True:
            if is_exact:
                for row in range(1, values + n_coded):
                    fill(low, row, count, 0.0)
            gather(parts, start, count, n_rows, work, ahead)
            _combine(
                tile, low, at, values, count, line, constant, precision > 0, ahead, ranges, is_usual
            )
            if not is_usual or _accept_trial(tile, n_dense, count, ranges):
                break
            is_usual = False

        if not is_usual:
            n_usable, logs = _root_weights(tile, low, count, weighted, is_exact)
            log_weights += logs
            if n_usable < count:
                n_skipped += count - n_usable
                for i in range(count):
                    skipped[start + i] = tile[0, i] == 0
            for row in range(1, n_dense + 1):
                _weigh(tile, low, row, row, line[SHIFT, at[row - 1]], count, mode, ranges)
            # The response was there for its range; the combination now takes its place.
            _weigh(tile, low, out, n_dense, 0.0, count, mode, ranges)
        for row in range(values, values + n_coded):
            _weigh(tile, low, row, row, 0.0, count, mode, ranges)

        if is_exact:
            products.add_exact(tile, low, first, n_dense + 1, count, hi, lo)
        else:
            products.add_plain(tile, first, n_dense + 1, count, sums)
            if (start + step) % _ROWS_PER_FLUSH == 0 or start + count == n_rows:
                products.flush(sums, first, n_dense + 1, hi, lo)
        if n_coded:
            _add_coded(tile, low, values, count, is_exact, turned, hi, lo)
    return n_skipped, log_weights


@kernel
def arrange(hi: Any, lo: Any, order: Any, out_hi: Any, out_lo: Any) -> None:
    """Spread the lower triangle of totals into a symmetric matrix by position."""
    for j in range(len(order)):
        for k in range(j + 1):
            row, column = max(order[j], order[k]), min(order[j], order[k])
            total, low = exact.two_sum(hi[row, column], lo[row, column])
            out_hi[j, k] = out_hi[k, j] = total
            out_lo[j, k] = out_lo[k, j] = low
