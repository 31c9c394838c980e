"""All rows of a fit with absorbed factors, in memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plumbfit.design.base import MatrixDesign
from plumbfit.design.effects import levels_in
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.levels import Levels
from plumbfit.design.problem import Problem, Survey
from plumbfit.errors import DataError, listing
from plumbfit.kernels.doubled import Indices
from plumbfit.kernels.memory import check_memory
from plumbfit.kernels.moments import rough_centre
from plumbfit.solvers.absorbed.panel import Panel
from plumbfit.solvers.solution import Extent, dot
from plumbfit.solvers.units import refuse_extremes
from plumbfit.sources.base import Batch, MemorySource, Role
from plumbfit.sources.collecting import collect, in_order


class PanelRows:
    """The usable rows: their shifted columns, and their levels.

    Attributes:
        columns: The terms and last the response, one in each row. They may be changed in place.
        used: The rows that are no singletons, and `is_left` the levels that have such a row.
        sides: The weights and clusters of those rows.
        total_norm: Of their response, about its mean.
    """

    def __init__(self, problem: Problem) -> None:
        problem.source = source = collect(problem.source)
        problem.settle_levels()
        assert isinstance(problem.design, FormulaDesign)
        self.design, self._whole = problem.design, source.whole()
        self._load(problem)
        absorbed = self.design.formula.absorbed
        self.names = list(map(":".join, absorbed))
        self.factors = [in_order(levels_in(self._whole, names)[self._rows]) for names in absorbed]
        for name, factor in zip(self.names, self.factors, strict=True):
            Levels(name, [factor.labels[0], factor.labels[-1]])  # refuses an infinite one
        self.panel = Panel(self.factors, self._weights)
        sides = {role: problem.side(self._whole, role)[self._rows] for role in problem.keys}
        is_single, self.is_left = self.panel.singletons(sides.get(Role.FREQUENCY))
        self.n_single = int(np.count_nonzero(is_single))
        if self.n_single == self.panel.n_rows:
            raise DataError(
                f"The levels of {listing(self.names)} fit every row by itself, so nothing is left "
                "to estimate. Absorb factors that group several rows."
            )
        self.used: Any = np.flatnonzero(~is_single) if self.n_single else slice(None)
        self.sides = {role: values[self.used] for role, values in sides.items()}
        self.total_norm = self._spread_of_response()

    def _load(self, problem: Problem) -> None:
        """The terms and the response of the usable rows, shifted, one in each row of an array."""
        n_rows, sample = len(self._whole.rows), problem.sample(400)
        assert sample is not None
        shift = self.shift = rough_centre(sample, True)
        way_out = "Use fewer terms, or absorb their factors too."
        check_memory(2 * (len(shift) - 1) * n_rows, "The terms and their projections", way_out)
        columns, usable = np.empty((len(shift) - 1, n_rows)), np.empty(n_rows, dtype=np.bool_)
        weights = np.empty(n_rows) if problem.is_weighted else None

        def work(batch: Batch) -> Survey:
            block, rows = problem.block(batch, exact=True), slice(batch.rows.start, batch.rows.stop)
            own = block.columns()
            np.subtract(own[1:], shift[1:, None], out=columns[:, rows])
            for column, low in block.lows:
                columns[block.dense_positions[column] - 1, rows] += low
            if weights is not None:
                weights[rows] = block.weights
            usable[rows] = block.usable(own)
            return problem.inspect(batch, np.flatnonzero(~usable[rows]))

        survey = problem.reduce(work, Survey.merge, copies=True)
        problem.accept(int(np.count_nonzero(usable)), survey)
        self._rows: Any = slice(None) if usable.all() else np.flatnonzero(usable)
        self.columns = columns if usable.all() else np.compress(usable, columns, axis=1)
        self._weights = None if weights is None else weights[self._rows]
        low, high = (
            np.append(1.0, pick(self.columns, axis=1)) + shift for pick in (np.min, np.max)
        )
        total = float(n_rows if self._weights is None else self._weights.sum())
        self.ranges = Extent(n_rows, total, 0.0, low, high)
        refuse_extremes(self.ranges)

    def _spread_of_response(self) -> float:
        y = self.columns[-1][self.used]
        weights = None if self._weights is None else self._weights[self.used]
        y = y - np.average(y, weights=weights)
        return math.sqrt(dot(y if weights is None else y * weights, y))

    def problem_of(self, kept: Indices) -> Problem:
        """Of some of the terms as they are now, without singletons or an intercept."""
        columns: dict[Any, Any] = {(Role.X, j): self.columns[j][self.used] for j in kept.tolist()}
        columns[Role.Y] = self.columns[-1][self.used]

        def locate(row: int) -> str:
            return self._whole.place(
                int(np.arange(len(self._whole.rows))[self._rows][self.used][row])
            )

        source = MemorySource(columns | self.sides, len(columns[Role.Y]), locate)
        design = MatrixDesign(len(kept), None, self.design.response, False)
        return Problem(source, design, {role: role for role in self.sides})
