"""Loops over a matrix in compressed sparse rows, whose column j is position j + 1."""

from typing import Any

import numpy as np

from plumbfit.kernels.compiled import exact
from plumbfit.kernels.compiled.jit import kernel
from plumbfit.kernels.compiled.vector import greater, lesser

_STRIP = 32
_ROWS_PER_FLUSH = 4096


@kernel
def add_products(matrix: Any, coef: Any, coef_low: Any, is_exact: bool, hi: Any, lo: Any) -> None:
    """Add each row times the coefficients to `hi`, or to `hi + lo`."""
    starts, columns, values = matrix
    for i in range(len(hi)):
        total, low = hi[i], lo[i] if is_exact else 0.0
        for entry in range(np.uintp(starts[i]), np.uintp(starts[i + 1])):
            j = np.uintp(columns[entry] + 1)
            if is_exact:
                total, low = exact.add_product(total, low, coef[j], coef_low[j], values[entry], 0.0)
            else:
                total += coef[j] * values[entry]
        if is_exact:
            total, lo[i] = exact.two_sum(total, low)
        hi[i] = total


@kernel
def add_borders(matrix: Any, weights: Any, dense: Any, last_low: Any, own: Any, sums: Any) -> None:
    """For each column: its products with the ones, itself, the last row of `dense` and the rest.

    `sums` gets their high and low parts. Unless the last row has a low part, they first run for a
    while in float64, in `own`, after the column's count, its least and its greatest value.
    """
    (starts, columns, values), (hi, lo), n_rows = matrix, sums, dense.shape[1]
    for begin in range(0, n_rows, _ROWS_PER_FLUSH):
        for i in range(begin, min(begin + _ROWS_PER_FLUSH, n_rows)):
            weight, last = weights[i] if len(weights) else 1.0, dense[-1, i]
            for entry in range(np.uintp(starts[i]), np.uintp(starts[i + (weight != 0)])):
                x, j = values[entry], np.uintp(columns[entry])
                own[j, 0] += 1
                own[j, 1], own[j, 2] = lesser(x, own[j, 1]), greater(x, own[j, 2])
                if len(last_low):
                    a, a_low = exact.multiply(x, 0.0, weight, 0.0)
                    for k, (b, b_low) in enumerate(((1.0, 0.0), (x, 0.0), (last, last_low[i]))):
                        total, low = exact.add_product(hi[j, k], lo[j, k], a, a_low, b, b_low)
                        hi[j, k], lo[j, k] = exact.tidy(total, low)
                    continue
                own[j, 3] += x * weight
                own[j, 4] += x * weight * x
                own[j, 5] += x * weight * last
                for k in range(len(dense) - 1):
                    own[j, np.uintp(6 + k)] += x * weight * dense[k, i]
        for column in range(len(own)):
            for k in range(hi.shape[1]):
                exact.add_at(hi, lo, column, k, own[column, 3 + k], 0.0)
                own[column, 3 + k] = 0.0


@kernel
def add_pairs(
    matrix: Any, weights: Any, first: int, stop: int, is_exact: bool, hi: Any, lo: Any
) -> None:
    """The products of the columns from `first` to `stop` with all earlier ones, by position."""
    starts, columns, values = matrix
    one = np.uintp(1)
    for i in range(len(starts) - 1):
        weight = weights[i] if len(weights) else 1.0
        if weight == 0:
            continue
        begin = np.uintp(starts[i])
        for entry in range(begin + one, np.uintp(starts[i + 1])):
            j = columns[entry]
            if j >= stop:
                break
            if j < first:
                continue
            row, row_low = hi[j + 1], lo[j + 1]
            if is_exact:
                a, a_low = exact.multiply(values[entry], 0.0, weight, 0.0)
                for other in range(begin, entry):
                    k = np.uintp(columns[other] + 1)
                    total, low = exact.add_product(row[k], row_low[k], a, a_low, values[other], 0.0)
                    row[k], row_low[k] = exact.two_sum(total, low)
            else:
                a = values[entry] * weight
                for other in range(begin, entry):
                    row[np.uintp(columns[other] + 1)] += a * values[other]


@kernel
def mirror(square: Any, first: int, stop: int) -> None:
    """Copy the rows from `first` to `stop` of the lower triangle to the upper one."""
    for top in range(first, stop, _STRIP):
        bottom = min(top + _STRIP, stop)
        for k in range(bottom):
            for j in range(max(top, k + 1), bottom):
                square[np.uintp(k), np.uintp(j)] = square[np.uintp(j), np.uintp(k)]
