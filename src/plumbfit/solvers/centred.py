"""All rows as an operator, for problems too wide for their moments. Sparse terms stay sparse."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plumbfit.design.problem import Problem
from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import Array, Doubled, Indices
from plumbfit.kernels.memory import check_memory
from plumbfit.solvers.estimate import MOST_OFFSET
from plumbfit.solvers.factor import RANK_TOLERANCE
from plumbfit.solvers.solution import Extent, dot
from plumbfit.solvers.units import refuse_extremes
from plumbfit.sources.base import MemorySource


class Centred:
    """The terms and the response less their weighted means, if the model has an intercept.

    Attributes:
        means: Of the columns of `x`, which stay to be taken off, and last of `y`.
        lengths: Of the centred terms, and last of the response.
        raw: The same before centring.
        stored: The same after the shift alone, as `x` and `y` hold them.
        free: The terms that are not constant.
    """

    def __init__(self, problem: Problem) -> None:
        assert isinstance(problem.source, MemorySource)
        self.intercept, width = problem.design.intercept, problem.design.width
        batch = problem.source.whole()
        block = problem.block(batch)
        self.is_sparse = block.sparse is not None
        if self.is_sparse:
            x, y = block.sparse, block.dense[-1]
        elif len(block.dense) == 2 and block.dense[0].ndim == 2 and not block.coded:
            x, y = block.dense
        else:
            columns = block.columns()
            x, y = columns[1:-1].T, columns[-1] * columns[0]
        usable = block.usable((x @ np.full(width - 2, 1e-300) + y)[None])
        self.rows = np.flatnonzero(usable)
        problem.accept(len(self.rows), problem.inspect(batch, np.flatnonzero(~usable)))
        weights = np.ones(len(y)) if block.weights is None else block.weights.astype(np.float64)
        if not usable.all():
            x, y, weights = x[self.rows], y[self.rows], weights[self.rows]
        x, y = x.tocsc() if self.is_sparse else x, y.astype(np.float64)

        low, high = (
            np.concatenate([[1.0], _flat(pick(x, axis=0)), [pick(y)]]) for pick in (np.min, np.max)
        )
        total, logs = float(weights.sum()), float(np.log(weights).sum())
        self.extent = Extent(len(y), total, logs, low, high)
        refuse_extremes(self.extent)
        self.shift = np.zeros(width)
        if self.intercept:
            self.shift[-1] = np.clip(dot(weights, y) / total, low[-1], high[-1])
            self.shift[1:-1] = np.clip(weights @ x / total, low[1:-1], high[1:-1])
        if self.is_sparse:  # only a column that stores every row can have a large offset
            counts = np.diff(x.indptr)
            self.shift[1:-1] *= counts == len(y)
            if self.shift[1:-1].any():
                x.data -= np.repeat(self.shift[1:-1], counts)
        check_memory(0 if self.is_sparse else x.size, "A centred copy of X")
        self.x = x if self.is_sparse else np.subtract(x, self.shift[1:-1], dtype=np.float64)
        self.y = y - self.shift[-1]
        self._weigh(weights)
        self.extent.lengths = np.append(math.sqrt(total), self.lengths)

    def _weigh(self, weights: Array) -> None:
        x, total = self.x, float(weights.sum())
        self.weights, self.total_weight, self.n_rows = weights, total, np.count_nonzero(weights)
        self.means = np.append(weights @ x, dot(weights, self.y)) * (self.intercept / total)
        means = self.means[:-1]
        if self.is_sparse:
            of_entry, own = np.repeat(np.arange(len(means)), np.diff(x.indptr)), weights[x.indices]
            rest = np.maximum(total - np.bincount(of_entry, own, len(means)), 0.0)
            rest[np.bincount(of_entry, own > 0, len(means)) == self.n_rows] = 0.0
            squares = np.bincount(of_entry, own * (x.data - means[of_entry]) ** 2, len(means))
            squares = squares + rest * means**2  # a count of no entries is an integer array
        else:
            before = np.einsum("ij,ij,i->j", x, x, weights)
            squares = before - total * means**2
            squares[squares < 1e-12 * before] = 0.0
        self.lengths = np.sqrt(np.append(squares, dot(weights, (self.y - self.means[-1]) ** 2)))
        self.raw = np.hypot(self.lengths, (self.shift[1:] + self.means) * math.sqrt(total))
        self.stored = np.hypot(self.lengths, self.means * math.sqrt(total))
        self.free = (self.lengths > RANK_TOLERANCE * self.raw)[:-1]

    def without(self, rows: Indices) -> Centred:
        """The other rows, centred by themselves. Residuals are still given for all."""
        others, weights = copy.copy(self), self.weights.copy()
        weights[rows] = 0.0
        others._weigh(weights)
        return others

    def fitted(self, slopes: Array) -> Array:
        used = np.flatnonzero(slopes)
        is_few = len(used) * 20 < len(slopes)
        values = self.x[:, used] @ slopes[used] if is_few else self.x @ slopes
        return values - dot(self.means[:-1], slopes)

    @property
    def target(self) -> Array:
        """The response, centred and times the root weights."""
        return (self.y - self.means[-1]) * np.sqrt(self.weights)

    def residuals(self, slopes: Array) -> Array:
        return self.y - self.means[-1] - self.fitted(slopes)

    def transposed(self, values: Array) -> Array:
        """X' values, without the weights."""
        return values @ self.x - self.means[:-1] * values.sum()

    def columns(self, which: Indices) -> Array:
        """Dense terms, centred and times the root weights."""
        return (self.x.take(which, axis=1) - self.means[which]) * np.sqrt(self.weights)[:, None]

    def gram(self, which: Indices) -> Array:
        if not self.is_sparse:
            some = self.columns(which)
            return some.T @ some
        some, means = self.x[:, which], self.means[which]
        gram = (some.T @ some.multiply(self.weights[:, None])).toarray(order="C")
        gram -= np.outer(means * self.total_weight, means)
        np.fill_diagonal(gram, self.lengths[which] ** 2)
        return gram

    def row_gram(self, scales: Array) -> Array:
        """The products of the rows, centred, times the root weights and each term's scale."""
        roots = np.sqrt(self.weights)
        if not self.is_sparse:
            some = (self.x - self.means[:-1]) * scales
            return (some @ some.T) * roots * roots[:, None]
        some, means = self.x.multiply(scales).tocsr(), self.means[:-1] * scales
        border = some @ means - dot(means, means) / 2
        return ((some @ some.T).toarray() - border - border[:, None]) * roots * roots[:, None]

    def normal_product(self, which: Indices) -> Callable[[Array], Array]:
        """X'WX times a vector, for some of the terms."""
        some, means = self.x[:, which], self.means[which]

        def product(vector: Array) -> Array:
            values = (some @ vector - dot(means, vector)) * self.weights
            return values @ some - means * values.sum()

        return product

    def line(self, slopes: Array) -> Combination:
        """The response minus the fitted value."""
        constant = dot(self.means[:-1], slopes) - self.means[-1]
        coef = Doubled.of(np.concatenate([[constant], -slopes, [1.0]]))
        # Sparse rows are not shifted as they are read, so an offset cancels in their sum.
        cancels = self.is_sparse and (self.raw > MOST_OFFSET * self.stored)[:-1][slopes != 0].any()
        return Combination(self.shift, coef, bool(cancels))


def _flat(values: Any) -> Array:
    return values.toarray().ravel() if hasattr(values, "toarray") else values
