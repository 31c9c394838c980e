"""The sum of squares as a function of the slopes, from moments or from the rows themselves."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import EPS, Array, Doubled, Indices, Mask, nearest
from plumbfit.kernels.moments import Moments
from plumbfit.solvers.centred import Centred
from plumbfit.solvers.factor import RANK_TOLERANCE, Factor, exact_factor, plain_factor, raw_lengths
from plumbfit.solvers.penalised import dependent, dual
from plumbfit.solvers.solution import dot, times

MOST_FACTORED = 2000  # columns of a Gram matrix that is formed from rows
_DAMPING, _EXACT_DAMPING = 1e-10, 1e-22  # of the diagonal, where a system is singular


@dataclass(slots=True)
class Inverse:
    """Of the Gram matrix of some terms, with their ridges on its diagonal."""

    solve: Callable[[Any], Any]
    error: float  # relative, from rounding. NaN if only the size of further steps can tell
    is_singular: bool = False  # and so damped


class Squares(ABC):
    """Slopes and gradients are `Doubled` where `is_exact`. The intercept is always at its best."""

    is_exact = False
    n_rows: int
    total_weight: float
    lengths: Array  # of the centred terms, and last of the response
    raw: Array  # the same before centring
    centre: Array  # the means of the terms, and last of the response; 0 without an intercept
    free: Mask  # the terms that are not constant

    @abstractmethod
    def at(self, slopes: Any) -> tuple[Any, float]:
        """X'Wr, which is minus half the gradient, and the sum of squares."""

    @abstractmethod
    def gram(self, which: Indices) -> Array: ...

    @abstractmethod
    def inverse(self, which: Indices, ridges: Array) -> Inverse: ...

    @abstractmethod
    def line(self, slopes: Any) -> Combination:
        """The response minus the fitted value."""

    def ridge_path(self, scales: Array, values: Array) -> Array | None:
        """The slopes for each ridge, if there is a quicker way than one by one."""
        return None

    def noise(self, slopes: Array, rss: float) -> Array:
        """How far rounding, in the data or here, may have moved each entry of X'Wr."""
        size = self.lengths.item(-1) + dot(np.abs(slopes), self.lengths[:-1])
        own = self.lengths[:-1] * (size * (4 * EPS) ** (1 + self.is_exact))
        return np.where(self.free, own + self.raw[:-1] * (EPS * math.sqrt(rss)), np.inf)

    def scales(self, standardize: bool) -> Array:
        """The unit in which each slope is penalised."""
        if not standardize:
            return np.ones(len(self.free))
        return np.where(self.free, self.lengths[:-1] / math.sqrt(self.total_weight), 1.0)


def _from_factor(factor: Factor, is_singular: bool) -> Inverse:
    root = factor.root
    return Inverse(lambda vector: times(root.T, times(root, vector)), factor.error, is_singular)


def _plain_inverse(gram: Array, ridges: Array) -> Inverse:
    """Spoils `gram`."""
    diagonal, damping = gram.diagonal() + ridges, 0.0
    while True:
        gram.flat[:: len(gram) + 1] = diagonal * (1 + damping)
        factor = plain_factor(gram, np.sqrt(diagonal), 0, True)
        if factor is not None and (damping or factor.error < 1e-3):
            return _from_factor(factor, damping > 0)
        damping = damping * 100 or _DAMPING


class FromMoments(Squares):
    def __init__(self, found: Moments, intercept: bool, is_exact: bool) -> None:
        self.is_exact, self.n_rows, self.shift = is_exact, found.n_rows, found.shift
        products: Any = found.products if is_exact else found.products.hi
        self.total_weight = found.products.hi.item(0)
        self.means = products[0, 1:] / products[0, 0] * float(intercept)
        self.centre = nearest(self.means) + found.shift[1:]
        self._products = products[1:, 1:] - products[1:, :1] * self.means[None, :]
        before, squares = found.products.hi.diagonal()[1:], nearest(self._products).diagonal()
        self.lengths, self.raw = np.sqrt(np.abs(squares)), raw_lengths(found)[1:]
        self.cancels = bool((before > 100 * squares).any())  # in centring
        least = RANK_TOLERANCE * self.raw if is_exact else 1e-7 * np.sqrt(before)
        self.free = (self.lengths > np.maximum(least, RANK_TOLERANCE * self.raw))[:-1]

    def at(self, slopes: Any) -> tuple[Any, float]:
        products = self._products
        right = products[-1, :-1]
        gradient = right - times(products[:-1, :-1], slopes)
        return gradient, max(0.0, float(nearest(products[-1, -1] - (right + gradient).dot(slopes))))

    def gram(self, which: Indices) -> Array:
        return nearest(self._products).take(which, axis=0).take(which, axis=1)

    def inverse(self, which: Indices, ridges: Array) -> Inverse:
        if not self.is_exact:
            return _plain_inverse(self.gram(which), ridges)
        gram = self._products[which[:, None], which] + np.diag(ridges)
        lengths = np.sqrt(gram.hi.diagonal())
        noise = np.where(ridges > 0, 16 * EPS * lengths, RANK_TOLERANCE * self.raw[which])
        factor = exact_factor(gram, lengths, noise, 0)
        if factor.null is None:
            return _from_factor(factor, False)
        damped = gram + np.diag(_EXACT_DAMPING * lengths**2 + 100 * noise**2)
        return _from_factor(exact_factor(damped, lengths, 0 * noise, 0), True)

    def dependent_ridge(self, scales: Array, ridge: float) -> tuple[Doubled, float]:
        return dependent.solve(self._products, self.raw, np.flatnonzero(self.free), scales, ridge)

    def line(self, slopes: Any) -> Combination:
        coef = Doubled.zeros(len(self.shift))
        own: Any = coef if self.is_exact else coef.hi
        own[0], own[1:-1] = self.means[:-1].dot(slopes) - self.means[-1], -slopes
        coef.hi[-1] = 1.0
        return Combination(self.shift, coef)

    def ridge_path(self, scales: Array, values: Array) -> Array:
        which, path = np.flatnonzero(self.free), np.zeros((len(values), len(scales)))
        lengths, units = self.lengths[which], scales[which]
        gram, right = self.gram(which), nearest(self._products)[-1, which]
        sizes = lengths / units
        if not len(which) or sizes.max() < 100 * sizes.min():
            squares, axes = np.linalg.eigh(gram / units / units[:, None])
        else:  # the small eigenvalues survive in a square root of the matrix
            squares, axes = np.linalg.eigh(gram / lengths / lengths[:, None])
            root = np.sqrt(squares.clip(0))[:, None] * axes.T * sizes
            axes, singular, _ = np.linalg.svd(root.T)
            squares = singular**2
        shares = (right / units) @ axes / (np.maximum(squares, 0.0) + values[:, None])
        path[:, which] = shares.dot(axes.T / units)
        return path


class FromRows(Squares):
    """Never forms a square larger than MOST_FACTORED columns, or than the rows."""

    def __init__(self, rows: Centred) -> None:
        self.rows, self.n_rows, self.total_weight = rows, int(rows.n_rows), rows.total_weight
        self.centre = rows.shift[1:] + rows.means
        self.lengths, self.raw, self.free = rows.lengths, rows.raw, rows.free
        self.has_few_rows = not rows.is_sparse or len(rows.y) <= MOST_FACTORED

    def at(self, slopes: Array) -> tuple[Array, float]:
        residuals = self.rows.residuals(slopes)
        weighted = residuals * self.rows.weights
        return self.rows.transposed(weighted), dot(weighted, residuals)

    def noise(self, slopes: Array, rss: float) -> Array:
        if not self.rows.is_sparse:
            return super().noise(slopes, rss)
        offsets = dot(np.abs(slopes), self.rows.stored[:-1]) + self.lengths[-1]
        return super().noise(slopes, rss) + 16 * EPS * offsets * self.lengths[:-1]

    def gram(self, which: Indices) -> Array:
        return self.rows.gram(which)

    def line(self, slopes: Array) -> Combination:
        return self.rows.line(slopes)

    def inverse(self, which: Indices, ridges: Array) -> Inverse:
        if ridges[0] > 0 and len(which) > self.n_rows and not self.rows.is_sparse:
            return self._through_rows(which, ridges)
        if len(which) <= max(MOST_FACTORED, 0 if self.rows.is_sparse else self.n_rows):
            return _plain_inverse(self.gram(which), ridges)
        return self._by_iteration(which, ridges)

    def _through_rows(self, which: Indices, ridges: Array) -> Inverse:
        """Woodbury's identity, which needs a square as large as the rows."""
        roots, some = np.sqrt(ridges), self.rows.columns(which)
        some /= roots
        inner = _plain_inverse(some @ some.T, np.ones(len(some)))

        def solve(vector: Array) -> Array:
            vector = vector / roots
            return (vector - inner.solve(some @ vector) @ some) / roots

        return Inverse(solve, math.nan, inner.is_singular)

    def _by_iteration(self, which: Indices, ridges: Array) -> Inverse:
        from scipy.sparse.linalg import LinearOperator, cg

        product, size = self.rows.normal_product(which), len(which)
        scales = 1 / np.sqrt(self.lengths[which] ** 2 + ridges)
        added = ridges * scales**2 + (0.0 if ridges[0] else _DAMPING)
        operator = LinearOperator(
            (size, size), lambda v: product(v * scales) * scales + added * v, dtype=np.float64
        )
        return Inverse(
            lambda vector: cg(operator, vector * scales, rtol=1e-7, maxiter=2000)[0] * scales,
            math.nan,
        )

    def ridge_path(self, scales: Array, values: Array) -> Array | None:
        return dual.path(self.rows, scales, values) if self.has_few_rows else None
