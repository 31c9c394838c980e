"""Sums of rows within groups. `tiles` describes the layout."""

from typing import Any

import numpy as np

from plumbfit.kernels.compiled.gather import gather
from plumbfit.kernels.compiled.jit import kernel
from plumbfit.kernels.compiled.vector import LANES


@kernel
def group_totals(
    parts: Any,
    work: Any,
    ahead: Any,
    at: Any,
    values: int,
    shift: Any,
    codes: Any,
    factors: Any,
    sums: Any,
) -> None:
    """Add factors[i] * (row i - shift) to sums[codes[i]]."""
    n_rows, step, n_coded = len(codes), work.shape[1] - LANES, (len(work) // 2 - 1 - values) // 2
    for start in range(0, n_rows, step):
        count = min(step, n_rows - start)
        gather(parts, start, count, n_rows, work, ahead)
        for i in range(count):
            factor, target = factors[start + i], sums[codes[start + i]]
            target[0] += factor
            for row in range(len(at)):
                j = np.uintp(at[row])
                target[j] += factor * (work[row + 1, i] - shift[j])
            for row in range(values, values + n_coded):
                if work[row + n_coded, i] >= 0:
                    target[int(work[row + n_coded, i])] += factor * work[row, i]
