"""Loops over a matrix in compressed sparse rows, whose column j is position j + 1."""

from typing import Any

import numpy as np

from plumbfit.kernels.compiled import exact
from plumbfit.kernels.compiled.jit import kernel

_STRIP = 32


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
def add_borders(matrix: Any, weights: Any, dense: Any, last_low: Any, sums: Any, seen: Any) -> None:
    """For each column: its products with the ones, with itself and with each row of `dense`.

    These sums may take a term from every row, so they are double-double: `sums[j]` holds the high
    and the low part of each in turn. `seen[j]` gets the column's count, least and greatest value.
    """
    starts, columns, values = matrix
    for i in range(dense.shape[1]):
        weight = weights[i] if len(weights) else 1.0
        if weight == 0:
            continue
        for entry in range(np.uintp(starts[i]), np.uintp(starts[i + 1])):
            x, own, facts = (
                values[entry],
                sums[np.uintp(columns[entry])],
                seen[np.uintp(columns[entry])],
            )
            facts[0], facts[1], facts[2] = facts[0] + 1, min(facts[1], x), max(facts[2], x)
            a, a_low = exact.multiply(x, 0.0, weight, 0.0)
            for k in range(len(dense) + 2):
                b = 1.0 if k == 0 else x if k == 1 else dense[k - 2, i]
                b_low = last_low[i] if len(last_low) and k == len(dense) + 1 else 0.0
                total, low = exact.add_product(own[2 * k], own[2 * k + 1], a, a_low, b, b_low)
                own[2 * k], own[2 * k + 1] = exact.tidy(total, low)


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
