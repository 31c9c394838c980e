"""The rows in working coordinates, for every pass after the least squares one.

That first fit has found the rank and a factor. The working columns are the independent terms,
shifted; or, where those are too ill conditioned for float64, their orthonormal combinations,
formed in double-double. Either way, what is built on them can use plain arithmetic.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from plumbfit.design.problem import Problem, Result
from plumbfit.design.screening import NOTHING
from plumbfit.kernels.block import SMALL_CELLS, Block, Combination, concatenate
from plumbfit.kernels.doubled import EPS, Array, Doubled, Indices, nearest
from plumbfit.kernels.moments import Recipe, cross_products, moments
from plumbfit.kernels.threads import cached_property
from plumbfit.solvers.factor import amplification
from plumbfit.solvers.solution import Solution, norm, unshift
from plumbfit.sources.base import Batch, Role

MOST_HELD = 2**20  # rows that a pass may bring back, however many there are

_MOST_AMPLIFICATION = 1e5
_LEAST_WEIGHT = 1e-100  # lets a row of weight 0 still add to the other columns' totals


class Coordinates:
    def __init__(self, solution: Solution) -> None:
        assert solution.root is not None
        extent = self._extent = solution.extent
        self.shift, self.total_weight = solution.residual.shift[:-1], extent.total_weight
        self.mean_weight = extent.total_weight / extent.n_rows
        self.spreads = extent.lengths[:-1] / math.sqrt(extent.total_weight)
        # Scaled so that each whitened column has a weighted mean square of 1.
        self.root: Any = solution.whitening * math.sqrt(extent.total_weight)
        plain, sizes = nearest(self.root), self.spreads
        self.rank, self.kept = len(plain), np.arange(len(sizes))
        self.amplification = amplification(plain * sizes, self.rank)
        if self.rank < len(sizes):
            self.kept = np.flatnonzero(plain.any(axis=0))
            plain, sizes = plain[:, self.kept], sizes[self.kept]
        self.whitens = (
            len(self.kept) != self.rank
            or solution.exact_predictions
            or not all(1e-50 < size < 1e50 for size in sizes.tolist())
            or self.amplification > _MOST_AMPLIFICATION
        )
        # From working coordinates to whitened ones, and the size of each working column.
        self.whitener = np.eye(self.rank) if self.whitens else plain
        self.sizes = np.ones(self.rank) if self.whitens else sizes

    def whiten(self, block: Block) -> Array:
        """The orthonormal columns, one in each row of the result."""
        terms = block.without_response() if block.width > len(self.shift) else block
        if self.whitens:
            exact, out = Doubled.of(self.root), np.empty((self.rank, block.n_rows))
            for k in range(self.rank):
                Combination(self.shift, exact[k], exact=True)(terms, out[k])
            return out
        root = nearest(self.root)
        if terms.at is None:
            return root.dot(terms.shifted(self.shift))
        columns, dense = terms.dense_columns(), np.append(0, terms.at)
        columns -= self.shift[dense, None]
        out = root[:, dense] @ columns
        for coded in terms.coded:
            values = (coded.positions >= 0) * (1.0 if coded.values is None else coded.values)
            out += root[:, np.maximum(coded.positions, 0)] * values
        if terms.sparse is not None:
            out += (terms.sparse @ root[:, 1:].T).T
        return out

    def quadratic(self, block: Block) -> Array:
        """The squared length of each whitened row."""
        if block.sparse is not None and not block.is_small and block.n_rows > 1:
            return np.concatenate([self.quadratic(block.take(some)) for some in block.strips()])
        if self.whitens or block.is_small or block.sparse is not None:
            q = self.whiten(block)
            return np.einsum("ji,ji->i", q, q)
        from plumbfit.kernels.compiled.launch import squared_lengths

        return squared_lengths(block, self.shift, nearest(self.root))

    def moved(self, line: Combination, step: Array) -> Combination:
        """The residual line after a step in working coordinates."""
        change: Any = (Doubled.zeros if self.whitens else np.zeros)(len(line.shift))
        if self.whitens:
            change[:-1] = step @ Doubled.of(self.root)
            return Combination(line.shift, line.coef - change, True)
        change[self.kept] = step
        coef, shift = line.coef.hi - change, line.shift.copy()
        # A wild response can leave the shift far from the fit, which would cost the others digits.
        shift[-1] -= coef[0]
        coef[0] += shift[-1] - line.shift[-1]
        return Combination(shift, Doubled(coef, np.zeros(len(coef))))

    def size(self, line: Combination) -> float:
        """The usual size of the terms that make up a fitted value."""
        return float(np.abs(line.coef.hi[:-1]).dot(self.spreads))

    def peak(self, line: Combination) -> float:
        """The largest of those terms in any row, such as that of a rare level."""
        low, high = (
            ends[:-1] - self.shift for ends in (self._extent.minimum, self._extent.maximum)
        )
        return float(np.abs(line.coef.hi[:-1] * np.maximum(-low, high)).max())

    @property
    def response_range(self) -> float:
        return self._extent.maximum.item(-1) - self._extent.minimum.item(-1)

    def rounding(self, line: Combination) -> float:
        """Residuals up to this size may be only the rounding of the data or of their sum."""
        sizes = np.abs(line.coef.hi)
        total = sizes[:-1].dot(self.spreads) + sizes.dot(np.abs(line.shift))
        return 2 * EPS * float(total) + 1e-300

    def distance(self, step: Array) -> float:
        """About how far a step moves a fitted value."""
        scaled = step * self.sizes
        if 1e-100 < (length := norm(scaled)) < 1e100:
            return length
        unit = np.abs(scaled).max(initial=0)
        return unit * norm(scaled / unit) if 0 < unit < math.inf else float(unit)


@dataclass
class Rows:
    """The usable rows of one batch. Weights are scaled to a mean of 1 over all rows."""

    coordinates: Coordinates
    block: Block
    weights: Array | None  # with the frequencies multiplied in
    counts: Array | None  # the frequencies
    batch: Batch | None = None
    # Of these rows in the batch.
    index: Indices | slice = field(default_factory=lambda: slice(None))

    @cached_property
    def columns(self) -> Array:
        """The working columns, one in each row."""
        at = self.coordinates
        if at.whitens:
            return at.whiten(self.block)
        return self._shifted if at.rank == len(at.shift) else self._shifted[at.kept]

    @cached_property
    def _shifted(self) -> Array:
        return self.block.shifted(self.coordinates.shift)

    def residuals(self, line: Combination) -> Array:
        """`line` on each row, from the columns that a small block keeps for the next time."""
        shift, coef = line.shift, line.coef.hi
        is_own = shift[:-1].tobytes() == self.coordinates.shift.tobytes() and coef.item(-1) == 1
        if line.exact or not is_own or not self.block.is_small:
            return line(self.block)
        values = self.block.dense[-1]
        values = np.subtract(values if values.ndim == 1 else values[:, -1], shift[-1], dtype=float)
        values += np.einsum("j,ji->i", coef[:-1], self._shifted)
        return values

    def quadratic(self) -> Array:
        """As `Coordinates.quadratic`."""
        at = self.coordinates
        if at.whitens or not self.block.is_small:
            return at.quadratic(self.block)
        q = at.whitener.dot(self.columns)
        return np.einsum("ji,ji->i", q, q)

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def total(self, values: Array) -> float:
        return float(np.add.reduce(self.weighted(values)))

    def products(self, weights: Array | None, *vectors: Array, gram: bool = False) -> Array:
        """Z' [diag(weights) Z, vectors] for the working columns Z.

        Without weights, the first part is left out unless `gram` asks for Z'Z.
        """
        at, gram = self.coordinates, gram or weights is not None
        if at.whitens or self.block.is_small:
            z = self.columns
            right = np.empty((gram * len(z) + len(vectors), z.shape[1]))
            if gram:
                np.multiply(z, 1.0 if weights is None else weights, out=right[: len(z)])
            for k, vector in enumerate(vectors, gram * len(z)):
                right[k] = vector
            return cross_products(z, right)
        if weights is not None:
            weights = np.maximum(weights, _LEAST_WEIGHT)
            vectors = tuple(vector / weights for vector in vectors)
        n_terms, added = len(at.shift), vectors
        if self.block.at is not None and not vectors:
            # The kernel takes the last dense column for the last position, which a level is not.
            added = (np.broadcast_to(0.0, self.block.n_rows),)
        block = self.block.without_response().with_columns(added, weights)
        shift = np.append(at.shift, np.zeros(len(added)))
        found, skipped = moments(block, Recipe(shift=shift, last_only=0 if gram else len(vectors)))
        wanted = np.append(at.kept if gram else at.kept[:0], n_terms + np.arange(len(vectors)))
        return found.products.hi[at.kept[:, None], wanted] * (np.nan if len(skipped) else 1.0)

    def group_totals(self, codes: Indices, n_groups: int, values: Array) -> Array:
        """Z' values within each group, one group in each row of the result."""
        at = self.coordinates
        if at.whitens or self.block.is_small:
            sums = [np.bincount(codes, column * values, n_groups) for column in self.columns]
            return np.array(sums, dtype=np.float64).reshape(at.rank, n_groups).T
        if self.block.sparse is None:
            from plumbfit.kernels.compiled.launch import group_totals
        else:
            from plumbfit.kernels.sparse import group_totals

        totals = group_totals(self.block, at.shift, codes, n_groups, values)
        return totals if at.rank == len(at.shift) else totals[:, at.kept]

    def take(self, index: Any) -> Rows:
        weights, counts = (None if v is None else v[index] for v in (self.weights, self.counts))
        return Rows(self.coordinates, self.block.take(index), weights, counts)

    def numbers(self, some: Any) -> Any:
        """Of some of these rows, in the source."""
        assert self.batch is not None
        return self.batch.rows.start + (some if isinstance(self.index, slice) else self.index[some])


Work = Callable[[Rows, Array], Result]  # takes rows and their residuals


def _add(a: Any, b: Any) -> Any:
    return tuple(map(_add, a, b)) if isinstance(a, tuple) else a + b


class Passes:
    """Passes over a problem's usable rows, or over some that are held in memory."""

    fold: Any = None  # a `folding.Fold` of the rows that are not held
    widths: Any = None  # the `rounded.Widths` that a fit to these rows has found

    def __init__(
        self, problem: Problem, coordinates: Coordinates, n_rows: int, held: Rows | None = None
    ) -> None:
        self.problem, self.coordinates, self.n_rows, self._held = problem, coordinates, n_rows, held

    @property
    def is_large(self) -> bool:
        return self._held is None

    @staticmethod
    def after(problem: Problem, solution: Solution) -> Passes:
        passes = Passes(problem, Coordinates(solution), solution.extent.n_rows)
        n_rows = problem.source.n_rows
        if n_rows is not None and n_rows * problem.design.width <= SMALL_CELLS:
            (batch,) = problem.source.batches(problem.design.width)
            is_whole = problem.survey is not None and problem.survey.dropped is NOTHING
            if is_whole and not problem.is_weighted:
                passes._held = passes._rows(solution.residual, batch)
            else:
                passes._held = passes._usable(solution.residual, batch)[0]
        return passes

    def _rows(self, line: Combination, batch: Batch) -> Rows:
        block = self.problem.block(batch, line.exact or self.coordinates.whitens)
        return Rows(self.coordinates, block, None, None, batch)

    def _usable(self, line: Combination, batch: Batch) -> tuple[Rows, Array]:
        block = (rows := self._rows(line, batch)).block
        residuals, counts = rows.residuals(line), self.problem.side(batch, Role.FREQUENCY)
        if block.weights is not None or not math.isfinite(np.einsum("i->", residuals)):
            usable = block.usable(residuals[None])
            if not usable.all():
                index = np.flatnonzero(usable)
                rows = Rows(self.coordinates, block.take(index), None, None, batch, index)
                residuals = residuals[index]
        if rows.block.weights is not None:
            rows.weights = rows.block.weights / np.float64(self.coordinates.mean_weight)
        if counts is not None:
            rows.counts = counts[rows.index].astype(np.float64)
        return rows, residuals

    def map(self, line: Combination, work: Work[Result]) -> Iterator[Result]:
        """Brings every batch's result to the caller. Where results can merge, use `reduce`."""
        if self._held is not None:
            return iter([work(self._held, self._held.residuals(line))])
        return self.problem.map(lambda batch: work(*self._usable(line, batch)), copies=True)

    def reduce(
        self, line: Combination, work: Work[Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """`merge` is given the results for neighbouring stretches of rows, the earlier first."""
        if self._held is not None:
            return work(self._held, self._held.residuals(line))
        return self.problem.reduce(lambda batch: work(*self._usable(line, batch)), merge, True)

    def sum(self, line: Combination, work: Work[Any]) -> Any:
        """The total of `work` over all batches. A tuple is added up item by item."""
        return self.reduce(line, work, _add)

    def largest(self, line: Combination, sizes: Work[Array]) -> float:
        return float(self.reduce(line, lambda rows, r: sizes(rows, r).max(initial=0), max))

    def walk(
        self, line: Combination, step: Callable[[Result, Rows, Array], Result], state: Result
    ) -> Result:
        """Carry a small state through the batches in turn."""
        if self._held is not None:
            return step(state, self._held, self._held.residuals(line))
        return self.problem.source.walk(
            lambda state, batch: step(state, *self._usable(line, batch)),
            state,
            self.problem.design.width,
        )

    def sample(self, line: Combination, size: int) -> Passes:
        """About `size` rows, drawn at random but always the same."""

        def draw(batch: Batch) -> tuple[Block, Array]:
            n = len(batch.rows)
            rng = np.random.default_rng(batch.rows.start)
            index = np.sort(rng.integers(max(n, 1), size=math.ceil(n * size / self.n_rows)))
            index = index[np.diff(index, prepend=-1) > 0]  # far sooner than np.unique
            some = Batch(
                {key: column[index] for key, column in batch.columns.items()}, range(len(index))
            )
            block = self.problem.block(some, self.coordinates.whitens)
            usable = np.flatnonzero(block.usable(line(block)[None]))
            counts = self.problem.side(some, Role.FREQUENCY)
            return block.take(usable), np.ones(len(usable)) if counts is None else counts[usable]

        blocks, counts = zip(*self.problem.reduce(lambda b: [draw(b)], operator.iadd), strict=True)
        return self.holding(blocks, np.concatenate(counts))

    def holding(self, blocks: Sequence[Block], counts: Array | None = None) -> Passes:
        at, block = self.coordinates, concatenate(blocks)
        weights = None if block.weights is None else block.weights / at.mean_weight
        return Passes(self.problem, at, block.n_rows, Rows(at, block, weights, counts))


def with_line(solution: Solution, line: Combination) -> Solution:
    """The same solution with other coefficients."""
    coef = -line.coef[:-1]
    raw = unshift(coef.hi, coef.lo, line.shift)
    return replace(solution, coef=raw, residual=line, exact_predictions=line.exact)
