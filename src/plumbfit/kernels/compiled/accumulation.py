"""The pass that sums cross-products. `tiles` describes the layout."""

import math
from typing import Any

import numpy as np

from plumbfit.kernels.compiled import exact, products
from plumbfit.kernels.compiled.gather import gather
from plumbfit.kernels.compiled.jit import helper, kernel
from plumbfit.kernels.compiled.tiles import (
    LEAST,
    MOST,
    ON_TRIAL,
    SHIFT,
    combine_tile,
    constant_term,
    fill,
)
from plumbfit.kernels.compiled.vector import (
    LANES,
    biased_exponent,
    fma,
    greater,
    lane,
    lesser,
    load,
    mantissa,
    splat,
    sqrt,
    store,
    turn,
    where_positive,
)

_ROWS_PER_FLUSH = 4096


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
    tile: Any, low: Any, values: int, count: int, is_exact: bool, coded: Any, hi: Any, lo: Any
) -> None:
    """Add each coded entry's products into the row of totals that its position names.

    One total may take a term from every row in turn, so these sums are always double-double. An
    indicator's square is left out, since it equals its product with the ones.
    """
    (turned, has_values), n_coded = coded, (len(tile) - 1 - values) // 2
    for row in range(0, values, LANES):
        for i in range(0, count, LANES):
            turn(tile, row, i, turned, row)
            if is_exact:
                turn(low, row, i, turned, values + row)
    for row in range(values, values + n_coded):
        own, own_low, positions, roots = tile[row], low[row], tile[row + n_coded], tile[0]
        for k in range(0, values, LANES):
            for i in range(count):
                if positions[i] < 0 or roots[i] == 0:
                    continue
                j, a, a_low = values + int(positions[i]), own[i], own_low[i] if is_exact else 0.0
                z, z_low = load(turned, i, k), load(turned, i, values + k)
                total, rest = load(hi, j, k), load(lo, j, k)
                total, rest = exact.add_product(total, rest, splat(a), splat(a_low), z, z_low)
                total, rest = exact.tidy(total, rest)
                store(hi, j, k, total)
                store(lo, j, k, rest)
        for other in range(values, row + has_values[row - values]):
            theirs, theirs_low, their_positions = tile[other], low[other], tile[other + n_coded]
            for i in range(count):
                if min(positions[i], their_positions[i]) < 0 or roots[i] == 0:
                    continue
                a_low, b_low = (own_low[i], theirs_low[i]) if is_exact else (0.0, 0.0)
                term, term_low = exact.multiply(own[i], a_low, theirs[i], b_low)
                later = np.uintp(values + int(max(positions[i], their_positions[i])))
                cell = later, np.uintp(values + int(min(positions[i], their_positions[i])))
                hi[cell], lo[cell] = exact.add(hi[cell], lo[cell], term, term_low)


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
    coded: Any,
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
    n_skipped, log_weights, constant = 0, 0.0, constant_term(at, line, precision > 0)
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
            combine_tile(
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
            _add_coded(tile, low, values, count, is_exact, coded, hi, lo)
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
