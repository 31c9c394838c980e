"""Solve many small least squares problems in double-double, one in each lane of a vector.

A tile has one problem in each column. Its rows are a state, as `sums` describes it, and then
scratch space. The factorisation is L D L', with the response as its last column, so that the last
row of the inverse of L is minus the coefficients and the last pivot is the sum of squares.
"""

import math
from typing import Any

import numpy as np

from plumbfit.kernels.compiled import exact, sums
from plumbfit.kernels.compiled.jit import helper, kernel
from plumbfit.kernels.compiled.vector import (
    LANES,
    fma,
    greater,
    lesser,
    load,
    splat,
    sqrt,
    store,
    turn,
    where_positive,
)
from plumbfit.kernels.doubled import EPS

TILE = 32  # problems; a few vectors, so that their steps overlap
# Rows of the results. The coefficients follow by position, and then their standard errors.
NOBS, RANK, SIGMA, R2, ANCHOR, COEF = range(6)
# Rows of `facts`, each with an entry for every column.
N_FACTS = 10
_RAW, _LENGTH, _NOISE, _INVERSE, _INVERSE_LOW, _CONSTANT, _CONSTANT_LOW, _UNIT, _PIVOT = range(9)
_CANCELS = 9  # positive if the terms are far larger than their sum
# Rows of a problem's `spare`, which predictions need. For most problems it stays zero.
N_SPARE = 3
_SOLUTION, _PROBE, _LOWS = range(N_SPARE)
_LARGEST = 1e140  # length of a column; beyond it, products overflow
_LEAST = 1e-100  # below it, the low-order parts of products vanish


@helper
def _size(a: Any) -> Any:
    return greater(a, -a)


@helper
def _eliminate(tile: Any, lower: Any, inverse: Any, facts: Any, j: int, width: int) -> None:
    """Row j of L and of its inverse, and the pivot. Low parts are `width` rows after high ones."""
    side, zero = len(tile) // (2 * width + 1), splat(0.0)
    own, row = (2 * j + 1) * side, 2 * j * width
    for k in range(j + 1):
        other = 2 * k * width
        for i in range(0, TILE, LANES):
            a, a_low = load(tile, own + k, i), load(tile, own + side + k, i)
            for m in range(k):
                b, b_low = load(tile, own + m, i), load(tile, own + side + m, i)
                c, c_low = load(lower, other + m, i), load(lower, other + width + m, i)
                a, a_low = exact.add_product(a, a_low, b, b_low, c, c_low)
            a, a_low = exact.two_sum(a, a_low)
            store(tile, own + k, i, a)
            store(tile, own + side + k, i, a_low)
            if k < j:  # `lower` holds minus L
                b, b_low = load(facts[_INVERSE], k, i), load(facts[_INVERSE_LOW], k, i)
                a, a_low = exact.multiply(-a, -a_low, b, b_low)
                store(lower, row + k, i, a)
                store(lower, row + width + k, i, a_low)
    for k in range(j):
        for i in range(0, TILE, LANES):
            a, a_low = load(lower, row + k, i), load(lower, row + width + k, i)
            for m in range(k + 1, j):
                b, b_low = load(lower, row + m, i), load(lower, row + width + m, i)
                other = 2 * m * width + k
                c, c_low = load(inverse, other, i), load(inverse, other + width, i)
                a, a_low = exact.add_product(a, a_low, b, b_low, c, c_low)
            a, a_low = exact.two_sum(a, a_low)
            store(inverse, row + k, i, a)
            store(inverse, row + width + k, i, a_low)
    for i in range(0, TILE, LANES):
        store(inverse, row + j, i, splat(1.0))
        store(inverse, row + width + j, i, zero)
        store(facts[_PIVOT], j, i, load(tile, own + j, i))


@helper
def _judge(tile: Any, inverse: Any, facts: Any, j: int, first: int, tolerance: float) -> None:
    """Whether column j counts, by the rank rule, and what row j of the inverse is unshifted."""
    width, zero, one = facts.shape[1], splat(0.0), splat(1.0)
    side, row = len(tile) // (2 * width + 1), 2 * j * width
    for i in range(0, TILE, LANES):
        noise, a, a_low = zero, load(inverse, row, i), load(inverse, row + width, i)
        for k in range(j + 1):
            v, v_low = load(inverse, row + k, i), load(inverse, row + width + k, i)
            noise = noise + _size(v) * load(facts[_RAW], k, i)
            a, a_low = exact.add_product(a, a_low, v, v_low, -load(tile, k, i), zero)
        a, a_low = exact.two_sum(a, a_low)
        store(facts[_CONSTANT], j, i, a)
        store(facts[_CONSTANT_LOW], j, i, a_low)
        noise = noise * splat(tolerance)
        store(facts[_NOISE], j, i, noise)
        pivot, low = load(facts[_PIVOT], j, i), load(tile, (2 * j + 2) * side + j, i)
        counts, guess = pivot - noise * noise if j >= first else zero, one / pivot
        rest = guess * fma(-guess, low, fma(-guess, pivot, one))
        store(facts[_INVERSE], j, i, where_positive(counts, guess, zero))
        store(facts[_INVERSE_LOW], j, i, where_positive(counts, rest, zero))


@helper
def _measure(tile: Any, facts: Any) -> None:
    """Each column's length, as it is and before its shift. The latter is infinite if unsafe."""
    width = facts.shape[1]
    side = len(tile) // (2 * width + 1)
    for j in range(width):
        own = (2 * j + 1) * side
        for i in range(0, TILE, LANES):
            shift, total, square = load(tile, j, i), load(tile, own, i), load(tile, own + j, i)
            more = shift * (total + total + shift * load(tile, side, i))
            store(facts[_LENGTH], j, i, sqrt(square))
            raw = sqrt(square + greater(more, splat(0.0)))
            # A column whose squares have vanished differs from zeros in its other products.
            trace = _size(shift)
            for k in range(width):
                trace = trace + _size(load(tile, (2 * max(j, k) + 1) * side + min(j, k), i))
            if_short = where_positive(trace, splat(np.inf), raw)
            store(facts[_RAW], j, i, where_positive(splat(_LEAST) - raw, if_short, raw))


@helper
def _conclude(tile: Any, lower: Any, inverse: Any, facts: Any, out: Any, at: int) -> None:
    width, zero, one, nan = facts.shape[1], splat(0.0), splat(1.0), splat(np.nan)
    last = width - 1
    row = 2 * last * width
    for i in range(0, TILE, LANES):
        raw = load(facts[_RAW], last, i)
        rank, explained, terms, size, anchor, all_raw = zero, zero, raw, raw, zero, raw
        for k in range(last):
            rank = rank + where_positive(load(facts[_INVERSE], k, i), one, zero)
            v, share = load(inverse, row + k, i), load(lower, row + k, i)
            size = size + _size(v) * load(facts[_LENGTH], k, i)
            terms = terms + _size(v) * load(facts[_RAW], k, i)
            all_raw = all_raw + load(facts[_RAW], k, i)
            anchor = anchor - load(inverse, row + width + k, i) * load(tile, k, i)
            if k:
                explained = explained + share * (share * load(facts[_PIVOT], k, i))
            store(out, COEF + k, at + i, zero - v)
        store(out, COEF, at + i, zero - load(facts[_CONSTANT], last, i))
        # What keeps predictions near the shift exact, although the coefficients are rounded.
        store(out, ANCHOR, at + i, anchor - load(facts[_CONSTANT_LOW], last, i))
        store(facts[_CANCELS], 0, i, size - raw - splat(256.0) * load(facts[_LENGTH], last, i))

        # As for a single fit, residuals that the rounding of the data can explain are 0.
        rounding = splat(2 * EPS) * lesser(terms, splat(512.0) * size)
        df, rss = load(out, NOBS, at + i) - rank, load(facts[_PIVOT], last, i)
        rss = where_positive(df, where_positive(rss - rounding * rounding, rss, zero), zero)
        total, least = explained + rss, splat(4 * EPS) * raw
        varies = where_positive(rss, one, explained - least * least)
        store(out, R2, at + i, where_positive(varies, explained / total, nan))
        sigma = where_positive(df, sqrt(rss / df), nan)
        store(out, SIGMA, at + i, sigma)
        store(out, RANK, at + i, where_positive(splat(_LARGEST) - all_raw, rank, nan))
        for k in range(last):
            variance = zero
            for j in range(k, last):
                v = load(inverse, 2 * j * width + k, i) if k else load(facts[_CONSTANT], j, i)
                variance = variance + v * (v * load(facts[_INVERSE], j, i))
            unit = sqrt(variance)
            store(facts[_UNIT], k, i, unit)
            store(out, COEF + last + k, at + i, unit * sigma)


@helper
def _leave_open(
    inverse: Any, facts: Any, i: int, first: int, out: Any, at: int, spare: Any
) -> None:
    """For a problem without full rank: NaN for the coefficients that its rows do not determine.

    `spare` gets one of its solutions, and a combination that is beyond ±1 on a row whose
    prediction is not determined.
    """
    width = facts.shape[1]
    last = width - 1
    for k in range(last):
        spare[_SOLUTION, k] = out[COEF + k, at]
    for j in range(first, last):
        if facts[_INVERSE, j, i] != 0:
            continue
        noise, usual = facts[_NOISE, j, i], 0.0
        for k in range(j + 1):
            usual += abs(inverse[2 * j * width + k, i]) * facts[_LENGTH, k, i]
        allowed = (1e-8 * usual + 16 * noise) / facts[_LENGTH, 0, i] + 1e-100
        for k in range(first, j + 1):
            v = inverse[2 * j * width + k, i] if k else facts[_CONSTANT, j, i]
            spare[_PROBE, k] += v / (allowed * math.sqrt(j + 2))
            if k == j or abs(v) > noise * facts[_UNIT, k, i]:
                out[COEF + k, at] = out[COEF + last + k, at] = np.nan


@helper
def _keep_lows(tile: Any, inverse: Any, i: int, width: int, spare: Any) -> None:
    """What rounding took from the slopes, as a combination that is 0 at the shift."""
    for k in range(1, width - 1):
        spare[_LOWS, k] = -inverse[(2 * width - 1) * width + k, i]
        spare[_LOWS, 0] -= spare[_LOWS, k] * tile[k, i]


@helper
def _solve_tile(states: Any, start: int, scratch: Any, rule: Any, results: Any, at: int) -> None:
    (tile, lower, inverse, facts), (first, tolerance), (out, spare) = scratch, rule, results
    width = facts.shape[1]
    for i in range(0, TILE, LANES):
        for j in range(0, states.shape[1], LANES):
            turn(states, start + i, j, tile, i)
    _measure(tile, facts)
    for j in range(width):
        _eliminate(tile, lower, inverse, facts, j, width)
        _judge(tile, inverse, facts, j, first, tolerance)
    _conclude(tile, lower, inverse, facts, out, at)
    full = width - 1 - first
    for i in range(TILE):
        if not out[NOBS, at + i] >= full or math.isnan(out[RANK, at + i]):
            for k in range(SIGMA, len(out)):
                out[k, at + i] = np.nan
            continue
        if facts[_CANCELS, 0, i] > 0:
            _keep_lows(tile, inverse, i, width, spare[at + i])
        if out[RANK, at + i] < full:
            _leave_open(inverse, facts, i, first, out, at + i, spare[at + i])


@kernel
def solve(states: Any, scratch: Any, rule: Any, results: Any, at: int) -> None:
    """Solve a whole number of tiles of states, into the columns of the results from `at` on.

    `rule` is the first position in the model and the rank tolerance. The row NOBS must be filled.
    """
    for start in range(0, len(states), TILE):
        _solve_tile(states, start, scratch, rule, results, at + start)


@kernel
def solve_windows(
    packed: Any, starts: Any, stops: Any, room: Any, scratch: Any, rule: Any, results: Any, at: int
) -> None:
    z, kept, place, states = room
    for k in range(0, len(starts), TILE):
        some = slice(k, k + TILE)
        sums.add_windows(packed, starts[some], stops[some], rule[0] == 0, z, kept, place, states)
        _solve_tile(states, 0, scratch, rule, results, at + k)


@kernel
def predict(rows: Any, lows: Any, numbers: Any, results: Any, full: int, values: Any) -> None:
    """Each packed row's prediction by the fit with its number, or NaN if that is negative."""
    out, spares, slots = results
    for i in range(len(numbers)):
        k = numbers[i]
        if k < 0:
            values[i] = np.nan
            continue
        is_open, spare = out[RANK, k] < full, spares[slots[i]]
        total, low, probe = out[ANCHOR, k], 0.0, 0.0
        for j in range(spare.shape[1]):
            coef = spare[_SOLUTION, j] if is_open else out[COEF + j, k]
            x, x_low = rows[i, j], lows[i, j] if len(lows) else 0.0
            total, low = exact.add_product(total, low, coef, 0.0, x, x_low)
            low += spare[_LOWS, j] * x
            probe += spare[_PROBE, j] * x if is_open else 0.0
        values[i] = total + low if abs(probe) <= 1 else np.nan
