"""Double-double arithmetic on NumPy arrays: a value is the unevaluated sum of two floats."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]

EPS = 2.0**-52
_HALF_BIT = np.int64(1 << 26)
_LEADING_BITS = np.int64(-(1 << 27))


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum and its exact error (Knuth). The compiled kernels share this function."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _halves(a: Array) -> tuple[Array, Array]:
    # Rounding the bit pattern, unlike Veltkamp's multiplication, does not overflow near 1e300.
    upper = ((a.view(np.int64) + _HALF_BIT) & _LEADING_BITS).view(np.float64)
    return upper, a - upper


def two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded product and its exact error (Dekker)."""
    product = a * b
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


@dataclass(slots=True)
class Doubled:
    """An array with about 32 significant digits. `hi` alone is the nearest float64."""

    hi: Array
    lo: Array

    __array_ufunc__ = None  # keeps `array + doubled` from being taken apart by NumPy

    @staticmethod
    def of(value: Doubled | Array | float) -> Doubled:
        if isinstance(value, Doubled):
            return value
        hi = np.asarray(value, dtype=np.float64)
        return Doubled(hi, np.zeros(hi.shape))

    @staticmethod
    def zeros(*shape: int) -> Doubled:
        return Doubled(np.zeros(shape), np.zeros(shape))

    @property
    def T(self) -> Doubled:
        return Doubled(self.hi.T, self.lo.T)

    def copy(self) -> Doubled:
        return Doubled(self.hi.copy(), self.lo.copy())

    def __getitem__(self, index: Any) -> Doubled:
        return Doubled(self.hi[index], self.lo[index])

    def __setitem__(self, index: Any, value: Doubled) -> None:
        self.hi[index], self.lo[index] = value.hi, value.lo

    def __neg__(self) -> Doubled:
        return Doubled(-self.hi, -self.lo)

    def __add__(self, other: Doubled | Array | float) -> Doubled:
        other = Doubled.of(other)
        total, error = two_sum(self.hi, other.hi)
        return Doubled(*two_sum(total, error + (self.lo + other.lo)))

    def __sub__(self, other: Doubled | Array | float) -> Doubled:
        return self + -other

    def __mul__(self, other: Doubled | Array | float) -> Doubled:
        other = Doubled.of(other)
        product, error = two_product(self.hi, other.hi)
        return Doubled(*two_sum(product, error + (self.hi * other.lo + self.lo * other.hi)))

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Doubled | Array | float) -> Doubled:
        other = Doubled.of(other)
        quotient = self.hi / other.hi
        return Doubled(*two_sum(quotient, (self - other * quotient).hi / other.hi))

    def __matmul__(self, other: Doubled | Array) -> Doubled:
        from plumbfit.kernels.compiled.algebra import multiply

        return multiply(self, Doubled.of(other))

    dot = __matmul__

    def __rmatmul__(self, other: Array) -> Doubled:
        return Doubled.of(other) @ self

    def scaled(self, power_of_two: Array | float) -> Doubled:
        return Doubled(self.hi * power_of_two, self.lo * power_of_two)


def nearest(value: Doubled | Array) -> Array:
    return value.hi if isinstance(value, Doubled) else value
