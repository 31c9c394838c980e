"""Double-double operations inside kernels, on doubles and on vectors alike."""

from typing import Any

from plumbfit.kernels import doubled
from plumbfit.kernels.compiled.jit import helper
from plumbfit.kernels.compiled.vector import fma

two_sum = helper(doubled.two_sum)


@helper
def tidy(large: Any, small: Any) -> Any:
    """`two_sum` in half the steps, where the order of size is known."""
    total = large + small
    return total, small - (total - large)


@helper
def add(a: Any, a_low: Any, b: Any, b_low: Any) -> Any:
    total, error = two_sum(a, b)
    return two_sum(total, error + (a_low + b_low))


@helper
def multiply(a: Any, a_low: Any, b: Any, b_low: Any) -> Any:
    product = a * b
    return tidy(product, fma(a, b_low, fma(a_low, b, fma(a, b, -product))))


@helper
def add_product(total: Any, low: Any, a: Any, a_low: Any, b: Any, b_low: Any) -> Any:
    """total + a * b. The low part is left to grow: call `two_sum` after a few dozen terms."""
    new = total + a * b
    absorbed = new - total
    rest = fma(a, b_low, fma(a_low, b, fma(a, b, -absorbed)))
    return new, low + ((total - (new - absorbed)) + rest)


@helper
def add_at(hi: Any, lo: Any, row: int, column: int, value: float, low: float) -> None:
    hi[row, column], lo[row, column] = add(hi[row, column], lo[row, column], value, low)
