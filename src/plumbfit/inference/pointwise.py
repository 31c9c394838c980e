"""A fit's values for each row, a batch at a time, so that nothing as long as the data is kept."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.problem import Problem, Result
from plumbfit.inference.sandwich import FULL_LEVERAGE
from plumbfit.kernels.block import Block
from plumbfit.kernels.doubled import Array, Indices, Mask
from plumbfit.kernels.threads import cached_property
from plumbfit.solvers.solution import Solution
from plumbfit.solvers.working import Coordinates
from plumbfit.sources.base import Batch, Categories, Role
from plumbfit.sources.collecting import in_order

_ROUNDING = 1e-13  # relative to the largest terms of a residual
_ITERATED = 1e-9  # the same, for a solver that leaves no factor to judge it by


class Sweep:
    """Passes over the usable rows. Unlike `Passes`, it also serves a fit that has no factor."""

    def __init__(
        self, problem: Problem, solution: Solution, has_leverage: bool, is_squared: bool
    ) -> None:
        self.problem, self.solution = problem, solution
        self.coordinates = Coordinates(solution) if has_leverage else None
        df = solution.extent.n_rows - solution.rank
        self.standardizes = bool(has_leverage and is_squared and df and solution.residual_norm)
        self.sigma = solution.residual_norm / math.sqrt(df) if self.standardizes else math.nan
        # What an exact fit leaves is rounding, and its pattern would mean nothing.
        sizes = np.maximum(np.abs(solution.extent.minimum), np.abs(solution.extent.maximum))
        self.largest_terms = np.nansum(np.abs(solution.residual.coef.hi[1:]) * sizes[1:])
        self._rounding = 0.0 if solution.residual_norm else _ROUNDING * self.largest_terms
        self._is_kept: Mask | None = None  # by row number

    def leave_out_singletons(self, n_used: int) -> None:
        """If these are the fit's own rows. An effect fits a singleton exactly, whatever it is."""
        design, absorbed = self.problem.design, self.problem.design.absorbed
        if absorbed is None or not absorbed.singletons:
            return
        from plumbfit.solvers.absorbed.panel import Panel

        assert isinstance(design, FormulaDesign)

        def work(values: Values) -> tuple[Any, ...]:
            levels = np.array(absorbed._numbers(values.batch, design.formula.absorbed), np.int32)
            return values.batch.rows.stop, values.numbers, values.counts, levels[:, values.index]

        stops, numbers, counts, levels = zip(*self.map(work), strict=True)
        rows = np.concatenate(numbers)
        if len(rows) != n_used + absorbed.singletons:
            return
        pairs = zip(np.hstack(levels), absorbed.effects, strict=True)
        factors = [in_order(Categories(codes, effect.labels)) for codes, effect in pairs]
        frequency = None if counts[0] is None else np.concatenate(counts)
        is_single, _ = Panel(factors, frequency).singletons(frequency)
        if np.count_nonzero(is_single) == absorbed.singletons:
            self._is_kept = np.ones(stops[-1], dtype=np.bool_)
            self._is_kept[rows[is_single]] = False

    def map(self, work: Callable[[Values], Result]) -> Iterator[Result]:
        line, at = self.solution.residual, self.coordinates

        def on_batch(batch: Batch) -> Result:
            block = self.problem.block(batch, line.exact or (at is not None and at.whitens))
            residual = line(block)
            if self._rounding:
                residual[np.abs(residual) <= self._rounding] = 0.0
            usable = block.usable(residual[None])
            if self._is_kept is not None:
                usable = usable & self._is_kept[batch.rows.start : batch.rows.stop]
            if usable.all():
                return work(Values(self, batch, slice(None), block, residual))
            index = np.flatnonzero(usable)
            return work(Values(self, batch, index, block.take(index), residual[index]))

        return self.problem.map(on_batch, copies=True)


@dataclass
class Values:
    """Of the usable rows of one batch. With frequencies, each is that of one occurrence."""

    sweep: Sweep
    batch: Batch
    index: Indices | slice  # of these rows in the batch
    block: Block
    residual: Array

    @cached_property
    def counts(self) -> Array | None:
        counts = self.sweep.problem.side(self.batch, Role.FREQUENCY)
        return None if counts is None else counts[self.index].astype(np.float64)

    @cached_property
    def precision(self) -> Any:
        weights = self.sweep.problem.precisions(self.batch)
        return 1.0 if weights is None else weights[self.index].astype(np.float64)

    @cached_property
    def numbers(self) -> Indices:
        """Of these rows in the source."""
        return np.arange(self.batch.rows.start, self.batch.rows.stop)[self.index]

    @cached_property
    def locate(self) -> Callable[[int], str]:
        """Several plots tend to name the same rows, and in a file each takes a search."""
        return cache(self.batch.locate)

    @cached_property
    def response(self) -> Array:
        offset = self.sweep.problem.design.offset(self.batch)
        values = self.block.dense[-1].astype(np.float64, copy=False)
        return values if offset is None else values + offset[self.index]

    @property
    def fitted(self) -> Array:
        return self.response - self.residual

    @cached_property
    def leverage(self) -> Array:
        at = self.sweep.coordinates
        assert at is not None
        return at.quadratic(self.block) * (self.precision / at.total_weight)

    @cached_property
    def weighted_residual(self) -> Array:
        return self.residual * np.sqrt(self.precision)

    @cached_property
    def standardized(self) -> Array:
        """NaN at leverage 1. Where a fit has no standard error for it, the weighted residual."""
        if not self.sweep.standardizes:
            return self.weighted_residual
        rest = 1 - self.leverage
        rest[rest <= 1 - FULL_LEVERAGE] = np.nan
        return self.weighted_residual / (self.sweep.sigma * np.sqrt(rest))

    @property
    def influence(self) -> Array:
        """In the order of Cook's distance, and infinite at leverage 1."""
        h = self.leverage
        return np.where(h < FULL_LEVERAGE, np.abs(self.standardized) * np.sqrt(h / (1 - h)), np.inf)

    def signature(self) -> Array:
        """The row count and the share of the fit's residual sum of squares, which add up."""
        scaled = self.weighted_residual / (self.sweep.solution.residual_norm or 1.0)
        weighed = scaled if self.counts is None else scaled * self.counts
        return np.array([len(scaled), np.einsum("i,i->", scaled, weighed)])


def are_own_rows(sweep: Sweep, signature: Array, n_used: int) -> bool:
    """Whether the signatures of all batches add up to that of the fit's own rows."""
    solution, at = sweep.solution, sweep.coordinates
    rounding = _ITERATED * sweep.largest_terms if at is None else 4 * at.rounding(solution.residual)
    rounding *= math.sqrt(solution.extent.total_weight)
    norm = math.sqrt(signature[1]) * (solution.residual_norm or 1.0)
    allowed = 1e-9 * solution.residual_norm + rounding
    return bool(signature[0] == n_used and abs(norm - solution.residual_norm) <= allowed)


def cooks_contour(leverage: Array, distance: float, rank: int) -> Array:
    """The standardized residual at which a row has this Cook's distance."""
    return np.sqrt(distance * rank * (1 - leverage) / leverage)
