"""The values of B-splines, by de Boor's recurrence. SciPy's would hold the interpreter's lock."""

from typing import Any

import numpy as np

from plumbfit.kernels.compiled.jit import kernel, plain
from plumbfit.kernels.doubled import Array

_STRIP = 256  # rows that go through the recurrence side by side


@kernel
def _evaluate(x: Any, knots: Any, degree: int, spans: Any, work: Any, out: Any) -> None:
    values, near = work[: degree + 1], work[degree + 1 :]  # `near` has the knots around each row
    for start in range(0, len(x), _STRIP):
        strip = x[start : start + _STRIP]
        for i in range(len(strip)):
            spans[i] = 0
        for knot in knots[degree + 1 : -degree - 1]:
            for i in range(len(strip)):
                spans[i] += strip[i] >= knot
        for k in range(2 * degree):
            for i in range(len(strip)):
                near[k, i] = knots[np.uintp(spans[i] + k + 1)]
        for i in range(len(strip)):
            values[0, i] = 1.0
        for order in range(1, degree + 1):
            carried = values[order]
            for i in range(len(strip)):
                carried[i] = 0.0
            for k in range(order):
                own, left, right = values[k], near[degree + k - order], near[degree + k]
                for i in range(len(strip)):
                    share = own[i] / (right[i] - left[i])
                    own[i] = carried[i] + share * (right[i] - strip[i])
                    carried[i] = share * (strip[i] - left[i])
        for j in range(len(out)):
            column = out[j][start : start + _STRIP]
            for i in range(len(strip)):
                column[i] = 0.0 if strip[i] == strip[i] else np.nan
        for k in range(degree + 1):
            for i in range(len(strip)):
                out[np.uintp(spans[i] + k), np.uintp(start + i)] = values[k, i]


def b_splines(x: Any, knots: Array, degree: int) -> Array:
    """One spline in each row of the result. The outer knots must be repeated `degree` times."""
    out, work = np.empty((len(knots) - degree - 1, len(x))), np.empty((3 * degree + 1, _STRIP))
    _evaluate(plain(np.asarray(x, np.float64)), knots, degree, np.empty(_STRIP, np.intp), work, out)
    return out
