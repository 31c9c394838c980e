"""A source and a design together: the rows as solvers see them, a block at a time."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from plumbfit.design.base import Design, MatrixDesign
from plumbfit.design.formula_design import FormulaDesign, Seen
from plumbfit.design.levels import in_order, refuse_id_levels, united
from plumbfit.design.screening import NOTHING, Dropped, screen, sentence
from plumbfit.errors import DataError, count, listing
from plumbfit.kernels.block import Block, Combination, Precision
from plumbfit.kernels.doubled import Array, Doubled, Indices
from plumbfit.kernels.memory import check_memory
from plumbfit.kernels.moments import NO_ROWS, Moments, Recipe, moments
from plumbfit.sources.base import Batch, Categories, RemoteSource, Role, Source, describe
from plumbfit.sources.collecting import rows_by_label
from plumbfit.sources.sparse import SparseSource

Result = TypeVar("Result")


WEIGHING = (Role.WEIGHTS, Role.FREQUENCY, Role.SIGMA)


@dataclass(slots=True)
class Survey:
    """What the first pass shows of the rows, beyond their moments."""

    dropped: Dropped = NOTHING
    seen: Seen = field(default_factory=dict)
    ranges: dict[str, list[float]] = field(default_factory=dict)  # of columns inside terms
    counted: Array | None = None  # given frequencies: their total, and that of log weights

    def merge(self, other: Survey) -> Survey:
        ranges = {
            name: [min(low, other.ranges[name][0]), max(high, other.ranges[name][1])]
            for name, (low, high) in self.ranges.items()
        }
        return Survey(
            self.dropped.merge(other.dropped),
            {name: united(name, found, other.seen[name]) for name, found in self.seen.items()},
            ranges,
            None if self.counted is None else self.counted + other.counted,  # type: ignore[operator]
        )


_PLAIN = Survey()


class Problem:
    """The first pass also checks the rows, counts those dropped, and settles the levels."""

    has_rows = True  # else its first moments are all there is
    factors: dict[Precision, Any] | None = None  # of the terms, where several problems share them

    def __init__(
        self,
        source: Source,
        design: Design,
        keys: Mapping[Role, Hashable],
        refuse_missing: bool = False,
    ) -> None:
        """`keys` say where the side columns, such as the weights, are in a batch."""
        self.source, self.design, self.keys = source, design, keys
        self.is_weighted = bool(keys) and any(role in keys for role in WEIGHING)
        self.survey: Survey | None = None  # known after the first pass
        self._refuse_missing = refuse_missing
        self._units: Array | None = None
        self._response: Combination | None = None

    def on(self, source: Source, design: Design | None = None) -> Problem:
        """The same model of other rows, or of the same ones from another source."""
        return Problem(source, design or self.design, self.keys, self._refuse_missing)

    @property
    def is_sparse(self) -> bool:
        return type(self.source) is SparseSource

    def in_units(self, units: Array) -> Problem:
        """The same problem with each position times a power of two; see `Block.in_units`."""
        problem = copy.copy(self)
        problem._units = units
        return problem

    def with_response(self, line: Combination) -> Problem:
        """The same rows, with this combination of the terms as their response."""
        problem = copy.copy(self)
        problem._response = line
        return problem

    def side(self, batch: Batch, role: Role) -> Any:
        return batch.columns[self.keys[role]] if role in self.keys else None

    def precisions(self, batch: Batch) -> Any:
        """The weight of one occurrence of each row, or None. A bad sigma gives NaN."""
        sigma = self.side(batch, Role.SIGMA)
        if sigma is None:
            return self.side(batch, Role.WEIGHTS)
        return np.where(sigma > 0, sigma.astype(np.float64) ** -2, np.nan)

    def block(self, batch: Batch, exact: bool = False) -> Block:
        block = self.design.encode(batch, exact)
        if self._response is not None:
            terms = block.without_response()
            block = terms.with_columns([self._response(terms) + 0.0 * block.dense[-1]], None)
        if self.is_weighted:
            weights, counts = self.precisions(batch), self.side(batch, Role.FREQUENCY)
            if counts is not None:
                counts = np.where(
                    (counts >= 0) & (counts % 1 == 0), counts.astype(np.float64), np.nan
                )
                weights = counts if weights is None else counts * weights
            block.weights = weights
        return block if self._units is None else block.in_units(self._units)

    @property
    def _copies(self) -> bool:
        return self.design.copies or self._units is not None

    def map(self, work: Callable[[Batch], Result], copies: bool = False) -> Iterator[Result]:
        return self.source.map(work, self.design.width, copies or self._copies)

    def reduce(
        self,
        work: Callable[[Batch], Result],
        merge: Callable[[Result, Result], Result],
        copies: bool = False,
    ) -> Result:
        return self.source.reduce(work, merge, self.design.width, copies or self._copies)

    def moments(self, recipe: Recipe) -> Moments:
        if self.survey is None:
            found, survey = self.first_pass(recipe)
            return self.settle([found], survey)[0]
        exact = recipe.precision is not Precision.PLAIN
        return self.reduce(
            lambda batch: moments(self.block(batch, exact), recipe)[0], Moments.merge
        )

    def first_pass(self, recipe: Recipe) -> tuple[Moments, Survey]:
        """With the levels still open, and perhaps no usable row."""
        exact = recipe.precision is not Precision.PLAIN

        def work(batch: Batch) -> tuple[Moments, Survey]:
            found, skipped = moments(self.block(batch, exact), recipe)
            return found, self.inspect(batch, skipped)

        def merge(a: tuple[Moments, Survey], b: tuple[Moments, Survey]) -> tuple[Moments, Survey]:
            survey = a[1].merge(b[1])  # refuses too many levels before their moments are built
            return a[0].merge(b[0]), survey

        return self.reduce(work, merge)

    def moments_by(self, recipe: Recipe, folds: Callable[[Batch], Categories]) -> list[Moments]:
        """A first pass that gives the moments of each fold which has usable rows."""
        exact = recipe.precision is not Precision.PLAIN

        def work(batch: Batch) -> tuple[dict[Hashable, Moments], Survey]:
            block, column = self.block(batch, exact), folds(batch)
            size = 2 * len(column.in_use()) * block.width**2 if block.width > 100 else 0
            check_memory(size, "The products of each fold", "Use fewer folds or columns.")
            parts, skipped = {}, [NO_ROWS]
            for label, rows in rows_by_label(column):
                parts[label], own = moments(block.take(rows), recipe, not block.is_small)
                skipped.append(rows[own])
                if label is None:
                    self.refuse_unlabelled(batch, np.delete(rows, own))
            return parts, self.inspect(batch, np.sort(np.concatenate(skipped)))

        def merge(a: Any, b: Any) -> tuple[dict[Hashable, Moments], Survey]:
            survey = a[1].merge(b[1])
            both = {label: a[0][label].merge(b[0][label]) for label in a[0] if label in b[0]}
            return a[0] | b[0] | both, survey

        parts, survey = self.reduce(work, merge, copies=not self.is_sparse)
        return self.settle([part for part in parts.values() if part.n_rows], survey)

    def refuse_unlabelled(self, batch: Batch, rows: Indices) -> None:
        """`rows` are usable, but in no fold."""
        if len(rows):
            raise DataError(
                f"{sentence(describe(self.keys[Role.FOLD]))} has no label in "
                f"{batch.place(rows[0])}. Every row that is used needs a fold: give it one, or "
                "leave the row out."
            )

    def settle(self, parts: list[Moments], survey: Survey) -> list[Moments]:
        """Take in a first pass. Gives its moments by the positions of the settled design."""
        n_rows = parts[0].n_rows if len(parts) == 1 else sum(part.n_rows for part in parts)
        was_open = self.design.is_open
        self._take_in(n_rows, survey)
        if not was_open:
            return parts
        assert isinstance(self.design, FormulaDesign)
        labels = self.design.labels
        return [part.select(labels) for part in parts]

    def _take_in(self, n_rows: int, survey: Survey) -> None:
        self.accept(n_rows, survey)
        if not self.design.is_open:
            return
        assert isinstance(self.design, FormulaDesign)
        if isinstance(self.source, RemoteSource):  # one partition may be too small to judge by
            for name, found in survey.seen.items():
                refuse_id_levels(name, found, n_rows)
        self.design = self.design.with_levels(
            {name: in_order(found) for name, found in survey.seen.items()}
        )

    def settle_levels(self) -> None:
        """A first pass that forms no moments, if the design still needs one."""

        def work(batch: Batch) -> tuple[int, Survey]:
            block = self.block(batch)
            zero = Combination(np.zeros(block.width), Doubled.zeros(block.width))
            skipped = np.flatnonzero(~block.usable(zero(block)[None]))
            return block.n_rows - len(skipped), self.inspect(batch, skipped)

        if self.design.is_open:
            self._take_in(*self.reduce(work, lambda a, b: (a[0] + b[0], a[1].merge(b[1]))))

    def sample(self, size: int) -> Block | None:
        """Rows from all over the source, if that takes no pass."""
        batch = None if self.design.is_open else self.source.sample(size)
        return None if batch is None else self.block(batch)

    def matrix(self) -> tuple[Array, Array | None]:
        """All usable rows as one array, a position in each of its rows, and their weights."""
        self.settle_levels()

        def work(batch: Batch) -> tuple[list[Any], Survey]:
            block = self.block(batch)
            columns = block.columns()
            usable = block.usable(columns)
            weights = None if block.weights is None else block.weights[usable].astype(np.float64)
            kept = columns if usable.all() else np.compress(usable, columns, axis=1)
            return [(kept, weights)], self.inspect(batch, np.flatnonzero(~usable))

        def merge(a: Any, b: Any) -> tuple[list[Any], Survey]:
            size = sum(columns.size for columns, _ in a[0] + b[0])
            check_memory(size, "The whole matrix", 'Use solver="auto", which reads in pieces.')
            return a[0] + b[0], a[1].merge(b[1])

        parts, survey = self.source.reduce(work, merge)
        columns = parts[0][0] if len(parts) == 1 else np.hstack([part[0] for part in parts])
        self.accept(columns.shape[1], survey)
        return columns, np.hstack([part[1] for part in parts]) if self.is_weighted else None

    def inspect(self, batch: Batch, skipped: Indices) -> Survey:
        design = self.design
        if not len(skipped) and not self.keys and type(design) is MatrixDesign:
            return _PLAIN
        survey, counts = Survey(), self.side(batch, Role.FREQUENCY)
        used: Any = slice(None)
        if len(skipped):
            weighing = {role: key for role, key in self.keys.items() if role in WEIGHING}
            survey.dropped = screen(design, batch, skipped, weighing, self._refuse_missing)
            used = np.ones(len(batch.rows), dtype=np.bool_)
            used[skipped] = False
        if isinstance(design, FormulaDesign):
            survey.seen = design.seen(batch, skipped) if design.is_open else {}
            for name in design.columns_inside_terms:
                values = batch.columns[name][used]
                survey.ranges[name] = (
                    [float(values.min()), float(values.max())] if len(values) else [np.inf, -np.inf]
                )
        if counts is not None:
            counts, weights = counts[used].astype(np.float64), self.precisions(batch)
            logs = (
                0.0 if weights is None else (counts * np.log(weights[used], dtype=np.float64)).sum()
            )
            survey.counted = np.array([counts.sum(), logs])
        return survey

    def accept(self, n_rows: int, survey: Survey) -> None:
        self.survey, dropped = survey, survey.dropped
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
