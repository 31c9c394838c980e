"""The triangular factor of a Householder QR. Those of two sets of rows stack into that of both."""

from __future__ import annotations

import functools

import numpy as np
from scipy.linalg import lapack

from plumbfit.design.problem import Problem
from plumbfit.kernels.block import SMALL_CELLS
from plumbfit.kernels.doubled import Array, Mask
from plumbfit.kernels.memory import check_memory
from plumbfit.sources.base import Batch

_STRIP_CELLS = 2**13  # LAPACK wakes its threads for more, which costs more than it gains


def triangle(rows: Array) -> Array:
    """Narrow rows go in strips that stay in the cache, whose triangles are then stacked."""
    width = rows.shape[1]
    step = _STRIP_CELLS // width
    while step > 8 * width and len(rows) > 2 * step:
        whole = len(rows) // step * step
        strips = rows[:whole].T.reshape(width, -1, step).transpose(1, 2, 0)
        rows = np.concatenate([np.reshape(np.linalg.qr(strips, "r"), (-1, width)), rows[whole:]])
    packed = lapack.dgeqrf(rows, 64 * width)[0][:width] if len(rows) else rows
    return packed * _upper(*packed.shape)


@functools.lru_cache(maxsize=4)
def _upper(height: int, width: int) -> Mask:
    return ~np.tri(height, width, -1, np.bool_)


def in_one_pass(problem: Problem, shift: Array) -> Array:
    """Of the model's shifted, weighted columns and the response. There must be enough rows."""
    first, width = int(not problem.design.intercept), len(shift)
    step = max(SMALL_CELLS // width, 8 * width)
    check_memory(24 * width**2, "The QR factorisation", 'Use solver="auto", or fewer columns.')

    def merge(*triangles: Array) -> Array:
        return triangle(np.concatenate(triangles))

    def work(batch: Batch) -> Array:
        block, found = problem.block(batch), [np.empty((0, width - first))]
        for start in range(0, block.n_rows, step):
            some = block.take(slice(start, start + step))
            columns = some.shifted(shift)
            if not (usable := some.usable(columns)).all():
                columns = np.compress(usable, columns, axis=1)
            if some.weights is not None:
                columns *= np.sqrt(some.weights[usable], dtype=np.float64)
            found.append(triangle(columns[first:].T))
            found = [merge(*found)] if len(found) > 8 else found
        return merge(*found)

    return problem.reduce(work, merge)
