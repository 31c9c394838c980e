"""A source and a design together: the rows as solvers see them, a block at a time."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from plumbfit.design.base import Design
from plumbfit.design.formula_design import FormulaDesign, Seen
from plumbfit.design.levels import in_order
from plumbfit.design.screening import NOTHING, Dropped, screen
from plumbfit.errors import DataError, count, listing
from plumbfit.kernels.block import Block, Precision
from plumbfit.kernels.doubled import Array, Indices
from plumbfit.kernels.moments import Moments, Recipe, moments
from plumbfit.sources.base import Batch, Source

Result = TypeVar("Result")
_Survey = tuple[Moments, Dropped, Seen]


class Problem:
    """The first pass also checks the rows, counts those dropped, and settles the levels."""

    def __init__(
        self, source: Source, design: Design, weights: Hashable = None, refuse_missing: bool = False
    ) -> None:
        self.source, self.design, self.weights = source, design, weights
        self.dropped: Dropped | None = None  # known after the first pass
        self._refuse_missing = refuse_missing
        self._units: Array | None = None

    def in_units(self, units: Array) -> Problem:
        """The same problem with each position times a power of two; see `Block.in_units`."""
        problem = copy.copy(self)
        problem._units = units
        return problem

    def block(self, batch: Batch, exact: bool = False) -> Block:
        block = self.design.encode(batch, exact)
        if self.weights is not None:
            block.weights = batch.columns[self.weights]
        return block if self._units is None else block.in_units(self._units)

    def reduce(
        self,
        work: Callable[[Batch], Result],
        merge: Callable[[Result, Result], Result],
        copies: bool = False,
    ) -> Result:
        copies = copies or self.design.copies or self._units is not None
        return self.source.reduce(work, merge, self.design.width, copies)

    def moments(self, recipe: Recipe) -> Moments:
        """One pass."""
        exact = recipe.precision != Precision.PLAIN
        if self.dropped is not None:
            return self.reduce(
                lambda batch: moments(self.block(batch, exact), recipe)[0], Moments.merge
            )
        design = self.design

        def survey(batch: Batch) -> _Survey:
            found, skipped = moments(self.block(batch, exact), recipe)
            seen = design.seen(batch, skipped) if design.is_open else {}  # type: ignore[attr-defined]
            return found, self._screen(batch, skipped), seen

        total, dropped, seen = self.reduce(survey, _merge)
        self._accept(total.n_rows, dropped)
        if not design.is_open:
            return total
        assert isinstance(design, FormulaDesign)
        self.design = design.with_levels({name: in_order(found) for name, found in seen.items()})
        return total.select(self.design.labels)

    def sample(self, size: int, exact: bool = False) -> Block | None:
        """Rows from all over the source, if that takes no pass."""
        batch = None if self.design.is_open else self.source.sample(size)
        return None if batch is None else self.block(batch, exact)

    def matrix(self) -> tuple[Array, Array | None]:
        """All usable rows as one array, a position in each of its rows, and their weights."""
        if self.design.is_open:
            self.moments(Recipe())

        def work(batch: Batch) -> tuple[list[Any], Dropped]:
            block = self.block(batch)
            columns = block.columns()
            usable = block.usable(columns)
            weights = None if block.weights is None else block.weights[usable].astype(np.float64)
            kept = columns if usable.all() else np.compress(usable, columns, axis=1)
            return [(kept, weights)], self._screen(batch, np.flatnonzero(~usable))

        parts, dropped = self.source.reduce(work, lambda a, b: (a[0] + b[0], a[1].merge(b[1])))
        columns = parts[0][0] if len(parts) == 1 else np.hstack([part[0] for part in parts])
        self._accept(columns.shape[1], dropped)
        return columns, None if self.weights is None else np.hstack([part[1] for part in parts])

    def _screen(self, batch: Batch, skipped: Indices) -> Dropped:
        if not len(skipped):
            return NOTHING
        weights = () if self.weights is None else (self.weights,)
        return screen(self.design, batch, skipped, weights, self._refuse_missing)

    def _accept(self, n_rows: int, dropped: Dropped) -> None:
        self.dropped = dropped
        if n_rows:
            return
        if dropped.missing:
            worst = sorted(dropped.by_column.items(), key=lambda item: -item[1])
            gaps = listing(f"{name} in {count(rows, 'row')}" for name, rows in worst)
            raise DataError(
                f"No rows are left to fit, because values are missing: {gaps}. "
                "Fill them in, or leave those columns out."
            )
        if dropped.zero_weight:
            raise DataError("All weights are zero. At least one row needs a positive weight.")
        raise DataError("The data have no rows. At least one is needed.")


def _merge(first: _Survey, second: _Survey) -> _Survey:
    seen = {name: found | second[2][name] for name, found in first[2].items()}
    return first[0].merge(second[0]), first[1].merge(second[1]), seen
