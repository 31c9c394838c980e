"""Weighted cross-products of a block: small, mergeable, and all that least squares needs."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from plumbfit.kernels.block import Block, Precision
from plumbfit.kernels.doubled import Array, Doubled, Indices
from plumbfit.kernels.memory import check_memory

_SHIFT_SAMPLE = 255
_LEAST_CHECKED_WIDTH = 1000
_STRIP = 2500
NO_ROWS: Indices = np.empty(0, dtype=np.intp)


@dataclass(slots=True)
class Recipe:
    """What one pass accumulates."""

    centred: bool = True
    shift: Array | None = None  # None lets each block choose its own
    guess: Array | None = None  # a combination of the shifted columns that replaces the last one
    precision: Precision = Precision.PLAIN
    last_only: int = 0  # if not 0, only the products with so many last columns are needed


@dataclass(slots=True)
class Moments:
    """Z'WZ for Z = [1, terms - shift, response - shift], and the range of each dense column."""

    products: Doubled
    shift: Array
    minimum: Array
    maximum: Array
    n_rows: int
    log_weights: float
    labels: tuple[Hashable, ...] = ()  # of the terms, where blocks may differ in their levels

    def merge(self, other: Moments) -> Moments:
        from plumbfit.kernels.compiled.algebra import add

        first = self
        if other.labels is not first.labels and other.labels != first.labels:
            labels = tuple(dict.fromkeys(first.labels + other.labels))
            first, other = first.select(labels), other.select(labels)
        if not first.n_rows or not other.n_rows:
            return first if first.n_rows else other
        if other.shift is not first.shift and not np.array_equal(other.shift, first.shift):
            # The heavier part keeps its shift, so that a few odd rows cannot set it for all.
            if other.products.hi[0, 0] > 2 * first.products.hi[0, 0]:
                first, other = other, first
            other = other.shifted_to(first.shift)
        check_memory(2 * first.products.hi.size, "The columns' products")
        return Moments(
            add(first.products, other.products),
            first.shift,
            np.minimum(first.minimum, other.minimum),
            np.maximum(first.maximum, other.maximum),
            first.n_rows + other.n_rows,
            first.log_weights + other.log_weights,
            first.labels,
        )

    def shifted_to(self, shift: Array) -> Moments:
        moved = np.flatnonzero(shift != self.shift)
        step = Doubled.of(self.shift[moved]) - shift[moved]
        products = self.products.copy()
        products[moved] = products[moved] + step[:, None] * products[:1]
        products[:, moved] = products[:, moved] + products[:, :1] * step[None, :]
        return replace(self, products=products, shift=shift)

    def centred_shift(self) -> Array:
        """Moved to the mean, for shifted columns that the weights leave nearly constant."""
        gram = self.products.hi
        nearly = gram[0] ** 2 > (1 - 1e-6) * gram[0, 0] * gram.diagonal()
        return np.where(nearly & (self.shift != 0), self.shift + gram[0] / gram[0, 0], self.shift)

    def in_units(self, units: Array) -> Moments:
        """Those of `Block.in_units`."""
        scale = np.append(1.0, units[1:])
        return replace(
            self,
            products=self.products.scaled(np.outer(scale * units[0], scale)),
            shift=self.shift * scale,
            minimum=self.minimum * scale,
            maximum=self.maximum * scale,
            log_weights=self.log_weights + self.n_rows * math.log(units[0]),
        )

    def at(self, positions: Indices) -> Moments:
        products = self.products[positions[:, None], positions]
        vectors = self.shift[positions], self.minimum[positions], self.maximum[positions]
        return Moments(products, *vectors, self.n_rows, self.log_weights)

    def select(self, labels: tuple[Hashable, ...]) -> Moments:
        """The moments with these terms, in this order. One that no row had is all zeros."""
        check_memory(2 * len(labels) ** 2, "The columns' products")
        known = {label: position for position, label in enumerate(self.labels, 1)}
        positions = np.array([0, *(known.get(label, -1) for label in labels), len(known) + 1])
        found, absent = self.at(positions), positions < 0
        for part in (found.products.hi, found.products.lo):
            part[absent] = part[:, absent] = 0.0
        found.shift[absent] = found.minimum[absent] = found.maximum[absent] = 0.0
        found.labels = labels
        return found


def moments(block: Block, recipe: Recipe, compiled: bool = False) -> tuple[Moments, Indices]:
    """The moments of the usable rows, and the numbers of the others.

    A row is usable when all its values are finite and its weight is positive. A small block goes
    through NumPy unless `compiled` says that a large pass follows, which BLAS's threads would slow.
    """
    if block.width > _LEAST_CHECKED_WIDTH:
        # Both parts of the result, and of the kernel's own sums, which sparse rows go without.
        check_memory((4 if block.sparse is None else 2) * block.width**2, "The columns' products")
    needs_kernel = recipe.precision is Precision.EXACT or (
        block.coded and any(coded.low is not None for coded in block.coded)
    )
    if block.is_small and not needs_kernel and not compiled:
        return _small_moments(block, recipe)
    shift = rough_centre(block, recipe.centred) if recipe.shift is None else recipe.shift
    if block.sparse is not None:
        from plumbfit.kernels.sparse import sparse_moments

        return sparse_moments(block, shift, recipe)
    from plumbfit.kernels.compiled.launch import accumulate

    products, minimum, maximum, log_weights, skipped = accumulate(block, shift, recipe)
    n_rows = block.n_rows - len(skipped)
    return Moments(products, shift, minimum, maximum, n_rows, log_weights, block.labels), skipped


def totals(block: Block, shift: Array, values: Array) -> Array:
    """(Z - shift)' values, for the ones and terms Z of a block that has a response and no gaps."""
    width = block.width - 1
    if block.is_small:
        return block.shifted(shift[:width]).dot(values)
    block = block.without_response().with_columns([values], None)
    found, skipped = moments(block, Recipe(shift=np.append(shift[:width], 0.0), last_only=True))
    return found.products.hi[-1, :-1] * (np.nan if len(skipped) else 1.0)


def rough_centre(block: Block, centred: bool) -> Array:
    """Medians of a few rows: near the mean, and unmoved by a wild value."""
    shift = np.zeros(block.width)
    if centred and block.n_rows:
        values = block.take(slice(None, None, 1 + block.n_rows // _SHIFT_SAMPLE)).dense_columns()
        values = np.compress(np.isfinite(values).all(axis=0), values[1:], axis=1)
        if values.size:
            values.sort()
            shift[block.dense_positions] = values[:, values.shape[1] // 2]
    return shift


def _ranges(z: Array) -> tuple[Array, Array]:
    if not z.size:
        return np.full(len(z), np.inf), np.full(len(z), -np.inf)
    return np.minimum.reduce(z, 1), np.maximum.reduce(z, 1)


def _small_moments(block: Block, recipe: Recipe) -> tuple[Moments, Indices]:
    z, weights, skipped = block.columns(), block.weights, NO_ROWS
    if weights is not None:
        weights = weights.astype(np.float64, copy=False)
    minimum, maximum = _ranges(z)
    if not math.isfinite(minimum.dot(maximum)) or weights is not None:
        usable = block.usable(z)
        if not usable.all():
            z, skipped = np.compress(usable, z, axis=1), np.flatnonzero(~usable)
            weights = None if weights is None else weights[usable]
            minimum, maximum = _ranges(z)

    shift = recipe.shift
    if shift is None and recipe.centred and z.size:
        is_long = weights is None and block.n_rows > _STRIP
        some = z[:, :: z.shape[1] // _SHIFT_SAMPLE | 1] if is_long else z
        totals = some.dot(some[0] if weights is None else weights)
        shift = totals / totals.item(0)
        if minimum.item(-1) == maximum.item(-1):  # a constant response must shift to exactly 0
            shift[-1] = minimum[-1]
        shift[0] = 0.0
        if block.at is not None:
            shift, means = np.zeros(block.width), shift
            shift[block.at] = means[block.at]
    elif shift is None:
        shift = np.zeros(block.width)
    if recipe.guess is None:
        z -= shift[:, None]
    else:
        residuals = _residuals(z, shift, recipe.guess, np.maximum(-minimum, maximum))
        for column, low in block.lows:
            residuals += recipe.guess[block.dense_positions[column]] * np.delete(low, skipped)
        z -= shift[:, None]
        z[-1] = residuals
    log_weights = 0.0
    if weights is not None:
        z *= np.sqrt(weights)
        log_weights = float(np.log(weights).sum())
    products = Doubled(own_products(z), np.zeros((block.width, block.width)))
    result = Moments(products, shift, minimum, maximum, z.shape[1], log_weights, block.labels)
    return result, skipped


def _residuals(z: Array, shift: Array, guess: Array, sizes: Array) -> Array:
    """`guess @ (z - shift)`, with errors about 2^-20 of float64's, from NumPy alone.

    The leading parts of the values and of the guess lie on grids whose products all share one
    grid, so their sum is exact (Ozaki). What is left is small, and so is its rounding.
    """
    sizes = np.maximum(sizes, np.abs(shift))
    exponents = np.frexp(sizes)[1]
    top = math.frexp(np.abs(guess).dot(sizes))[1]
    value_grid, guess_grid = np.ldexp(1.5, exponents + 28), np.ldexp(1.5, top + 28 - exponents)
    guess_high = (guess + guess_grid) - guess_grid
    shift_high = (shift + value_grid) - value_grid
    high = z + value_grid[:, None]
    high -= value_grid[:, None]
    low = z - high
    low -= (shift - shift_high)[:, None]
    high -= shift_high[:, None]
    return guess_high.dot(high) + ((guess - guess_high).dot(high) + guess.dot(low))


def cross_products(left: Array, right: Array) -> Array:
    """`left @ right.T`. For few rows, BLAS has a quicker routine, which it uses on short strips."""
    if left.shape[1] <= _STRIP or len(left) > 20:
        return left.dot(right.T)
    strips = (slice(start, start + _STRIP) for start in range(0, left.shape[1], _STRIP))
    return functools.reduce(np.add, (left[:, strip] @ right[:, strip].T for strip in strips))


def own_products(z: Array) -> Array:
    """`z @ z.T`."""
    if z.shape[1] <= _STRIP or len(z) > 20:
        return z.dot(z.T)
    # Leaving out a row keeps NumPy from BLAS's symmetric routine, which is slow on thin strips.
    products = np.zeros((len(z), len(z)))
    products[1:] = cross_products(z[1:], z)
    products[0] = products[:, 0]
    products[0, 0] = z[0].dot(z[0])
    return products
