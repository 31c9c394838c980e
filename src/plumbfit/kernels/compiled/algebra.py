"""Linear algebra on small matrices in double-double."""

import math
from typing import Any

import numpy as np

from plumbfit.kernels.compiled import exact
from plumbfit.kernels.compiled.jit import helper, kernel, plain
from plumbfit.kernels.doubled import Array, Doubled, Mask


@helper
def _add_multiple(hi: Any, lo: Any, a: float, a_low: float, row: Any, row_low: Any) -> None:
    for i in range(len(hi)):
        total, low = exact.add_product(hi[i], lo[i], a, a_low, row[i], row_low[i])
        hi[i], lo[i] = exact.two_sum(total, low)


@kernel
def _add(a: Any, a_low: Any, b: Any, b_low: Any, hi: Any, lo: Any) -> None:
    for j in range(hi.shape[0]):
        for k in range(hi.shape[1]):
            hi[j, k], lo[j, k] = exact.add(a[j, k], a_low[j, k], b[j, k], b_low[j, k])


def add(a: Doubled, b: Doubled) -> Doubled:
    """The sum of two matrices, without the temporaries of `a + b`."""
    total = Doubled(np.empty(a.hi.shape), np.empty(a.hi.shape))
    _add(*map(plain, (a.hi, a.lo, b.hi, b.lo)), total.hi, total.lo)
    return total


@kernel
def _multiply(a: Any, a_low: Any, b: Any, b_low: Any, hi: Any, lo: Any) -> None:
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            if a[i, k] != 0:
                _add_multiple(hi[i], lo[i], a[i, k], a_low[i, k], b[k], b_low[k])


def multiply(a: Doubled, b: Doubled) -> Doubled:
    """`a @ b` for matrices and vectors."""
    shape = a.hi.shape[:-1] + b.hi.shape[1:]
    if b.hi.ndim == 1:
        a, b = b, (a.T if a.hi.ndim == 2 else a[:, None])
    if a.hi.ndim == 1:
        a = a[None, :]
    product = Doubled.zeros(len(a.hi), b.hi.shape[1])
    _multiply(*map(plain, (a.hi, a.lo, b.hi, b.lo)), product.hi, product.lo)
    return Doubled(product.hi.reshape(shape), product.lo.reshape(shape))


@kernel
def _cholesky(
    gram: Any, gram_low: Any, noise: Any, r: Any, r_low: Any, v: Any, v_low: Any, kept: Any
) -> None:
    # `r` holds the factor on both sides of the diagonal, so that both substitutions run along
    # rows, and the reciprocals of its diagonal on it.
    for j in range(len(gram)):
        c, c_low = v[j], v_low[j]
        for k in range(j + 1):
            c[k], c_low[k] = gram[j, k], gram_low[j, k]
        for k in range(j):
            a, a_low = exact.multiply(c[k], c_low[k], r[k, k], r_low[k, k])
            c[k], c_low[k] = -a, -a_low
            r[j, k], r_low[j, k] = r[k, j], r_low[k, j] = a, a_low
            if a != 0:
                rest = slice(k + 1, j + 1)
                _add_multiple(c[rest], c_low[rest], -a, -a_low, r[k][rest], r_low[k][rest])
                # The line above took a * r[k, j] = a² from the pivot, c[j].
        pivot, pivot_low = c[j], c_low[j]

        tolerance = noise[j]
        for k in range(j - 1, -1, -1):
            a, a_low = exact.multiply(c[k], c_low[k], r[k, k], r_low[k, k])
            c[k], c_low[k] = a, a_low
            tolerance += abs(a) * noise[k]
            if a != 0:
                _add_multiple(c[:k], c_low[:k], -a, -a_low, r[k], r_low[k])
        c[j], c_low[j] = 1.0, 0.0

        kept[j] = pivot > tolerance * tolerance
        if kept[j]:
            # One Newton step takes 1 / sqrt(pivot) from float64 to double-double.
            guess = 1 / math.sqrt(pivot)
            a, a_low = exact.multiply(guess, 0.0, guess, 0.0)
            a, a_low = exact.multiply(a, a_low, pivot, pivot_low)
            error = (1 - a) - a_low
            r[j, j], r_low[j, j] = exact.two_sum(guess, guess * error * (0.5 + 0.375 * error))
            for k in range(j + 1):
                c[k], c_low[k] = exact.multiply(c[k], c_low[k], r[j, j], r_low[j, j])


def inverse_cholesky(gram: Doubled, noise: Array) -> tuple[Doubled, Mask]:
    """Factorise column by column, passing over those that depend on earlier ones.

    Row j of the result is the combination of columns up to j that is orthogonal to the earlier
    ones. Where its length exceeds the `noise` of the columns in it, the column is kept and the
    row scaled to unit length. Elsewhere it is a null vector with a 1 at j.
    """
    size = len(noise)
    factor, rows = Doubled.zeros(size, size), Doubled.zeros(size, size)
    kept = np.zeros(size, dtype=np.bool_)
    _cholesky(*map(plain, (gram.hi, gram.lo, noise)), factor.hi, factor.lo, rows.hi, rows.lo, kept)
    return rows, kept


@kernel
def plain_inverse_cholesky(a: Any, root: Any) -> bool:
    """Into `root`, which must be zero, the inverse of the lower factor of `a`, which is spoilt.

    LAPACK is as quick, but its threads then spin for a tenth of a second on the cores that the
    next pass needs.
    """
    for j in range(len(a)):
        row, inverse = a[j][j:], root[j]
        inverse[j] = 1.0
        for k in range(j):
            share, earlier, earlier_inverse = a[k, j], a[k][j:], root[k]
            for i in range(len(row)):
                row[i] -= share * earlier[i]
            for i in range(k + 1):
                inverse[i] -= share * earlier_inverse[i]
        if not row[0] > 0:
            return False
        scale = 1 / math.sqrt(row[0])
        for i in range(len(row)):
            row[i] *= scale
        for i in range(j + 1):
            inverse[i] *= scale
    return True
