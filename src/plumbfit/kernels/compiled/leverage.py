"""The squared length of each row once it is whitened. `tiles` describes the layout."""

from typing import Any

import numpy as np

from plumbfit.kernels.compiled.gather import gather, prefetch
from plumbfit.kernels.compiled.jit import helper, kernel
from plumbfit.kernels.compiled.tiles import fill
from plumbfit.kernels.compiled.vector import LANES, load, multiply_add, splat, store


@helper
def _columns_in_use(root: Any, k: int, at: Any) -> int:
    """A triangular root has nothing in the later columns."""
    for last in range(len(at), 0, -1):
        for m in range(k, k + 4):
            if root[m, at[last - 1]]:
                return last
    return 0


@kernel
def squared_lengths(
    parts: Any, work: Any, ahead: Any, at: Any, values: int, shift: Any, root: Any, result: Any
) -> None:
    """|root (z - shift)|² for each row z, in float64. `root` has a multiple of four rows."""
    tile, n_rows, step = work[: len(work) // 2], len(result), work.shape[1] - LANES
    out, sums = len(tile) - 1, work[len(work) // 2 :]
    n_coded = (out - values) // 2
    for start in range(0, n_rows, step):
        count = min(step, n_rows - start)
        gather(parts, start, count, n_rows, work, ahead)
        for row in range(1, len(at) + 1):
            origin = splat(shift[at[row - 1]])
            for i in range(0, count, LANES):
                prefetch(ahead[row, 0] + i * ahead[row, 1])
                store(tile, row, i, load(tile, row, i) - origin)
        fill(tile, out, count, 0.0)
        for k in range(0, len(root), 4):
            last = _columns_in_use(root, k, at)
            for m in range(4):
                fill(sums, m, count, root[k + m, 0])
                for row in range(values, values + n_coded):
                    for i in range(count):
                        if tile[row + n_coded, i] >= 0:
                            sums[m, i] += root[k + m, int(tile[row + n_coded, i])] * tile[row, i]
            for i in range(0, count, LANES):
                a, b, c, d = load(sums, 0, i), load(sums, 1, i), load(sums, 2, i), load(sums, 3, i)
                for row in range(last):
                    x, j = load(tile, row + 1, i), np.uintp(at[row])
                    a, b = (
                        multiply_add(splat(root[k, j]), x, a),
                        multiply_add(splat(root[k + 1, j]), x, b),
                    )
                    c, d = (
                        multiply_add(splat(root[k + 2, j]), x, c),
                        multiply_add(splat(root[k + 3, j]), x, d),
                    )
                store(tile, out, i, load(tile, out, i) + ((a * a + b * b) + (c * c + d * d)))
        source, target = tile[out], result[start:]
        for i in range(count):
            target[i] = source[i]
