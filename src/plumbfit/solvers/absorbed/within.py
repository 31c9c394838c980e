"""Fit the terms to what the absorbed factors leave of them, then find the factors' effects."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from plumbfit.design.base import MatrixDesign
from plumbfit.design.effects import Absorbed, Effect, levels_in
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.problem import Problem, Survey
from plumbfit.errors import DataError, listing
from plumbfit.kernels.block import Combination, Precision
from plumbfit.kernels.doubled import EPS, Array, Doubled, Indices, nearest
from plumbfit.kernels.moments import Recipe, rough_centre
from plumbfit.kernels.threads import ordered_map
from plumbfit.solvers.absorbed.panel import Panel
from plumbfit.solvers.absorbed.projection import TOLERANCE, Projection
from plumbfit.solvers.factor import exact_factor
from plumbfit.solvers.least_squares import least_squares
from plumbfit.solvers.solution import Dependence, Extent, Solution, digits_of, dot
from plumbfit.solvers.units import in_safe_units, refuse_extremes
from plumbfit.sources.base import Batch, MemorySource, Role
from plumbfit.sources.collecting import as_labels, collect, in_order

_CLUSTERS = (Role.CLUSTER, Role.SECOND_CLUSTER)


class Within:
    """
    Attributes:
        problem: What is left of the independent terms and of the response, without singletons.
        solution: Of that problem.
    """

    def __init__(self, problem: Problem) -> None:
        problem.source = source = collect(problem.source)
        if problem.design.is_open:
            problem.moments(Recipe())
        assert isinstance(problem.design, FormulaDesign)
        self._design, self._whole = problem.design, source.whole()
        self._load(problem)
        self._factors = [
            in_order(levels_in(self._whole, names)[self._rows])
            for names in self._design.formula.absorbed
        ]
        panel = self._panel = Panel(self._factors, self._weights)
        sides = {role: problem.side(self._whole, role)[self._rows] for role in problem.keys}
        is_single, self._is_left = panel.singletons(sides.get(Role.FREQUENCY))
        self._n_single = int(np.count_nonzero(is_single))
        if self._n_single == panel.n_rows:
            names = listing(map(":".join, self._design.formula.absorbed))
            raise DataError(
                f"The levels of {names} fit every row by itself, so nothing is left to estimate. "
                "Absorb factors that group several rows."
            )
        self._used: Any = np.flatnonzero(~is_single) if self._n_single else slice(None)
        self._total_norm = self._spread_of_response()

        projection, shift = Projection(panel), self._shift[1:].tolist()
        columns = range(len(shift))
        self._projected = list(
            ordered_map(lambda j: projection.apply(self._columns[j], shift[j]), columns, len(shift))
        )
        self._sides = {role: values[self._used] for role, values in sides.items()}
        self._fit()

    def _load(self, problem: Problem) -> None:
        """The terms and the response of the usable rows, shifted, one in each row of an array."""
        n_rows, sample = len(self._whole.rows), problem.sample(400)
        assert sample is not None
        shift = self._shift = rough_centre(sample, True)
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
        self._columns = columns if usable.all() else np.compress(usable, columns, axis=1)
        self._weights = None if weights is None else weights[self._rows]
        low, high = (
            np.append(1.0, pick(self._columns, axis=1)) + shift for pick in (np.min, np.max)
        )
        total = float(n_rows if self._weights is None else self._weights.sum())
        self._ranges = Extent(n_rows, total, 0.0, low, high)
        refuse_extremes(self._ranges)

    def _spread_of_response(self) -> float:
        y = self._columns[-1][self._used]
        weights = None if self._weights is None else self._weights[self._used]
        y = y - np.average(y, weights=weights)
        return math.sqrt(dot(y if weights is None else y * weights, y))

    def _problem_of(self, kept: Indices) -> Problem:
        columns: dict[Any, Any] = {(Role.X, j): self._columns[j][self._used] for j in kept.tolist()}
        columns[Role.Y] = self._columns[-1][self._used]

        def locate(row: int) -> str:
            return self._whole.place(
                int(np.arange(len(self._whole.rows))[self._rows][self._used][row])
            )

        source = MemorySource(columns | self._sides, len(columns[Role.Y]), locate)
        design = MatrixDesign(len(kept), None, self._design.response, False)
        return Problem(source, design, {role: role for role in self._sides})

    def _fit(self) -> None:
        """A term counts only if more is left of it than rounding and the iteration could leave."""
        lengths, rounding = np.array([(p.length, p.rounding) for p in self._projected]).T
        noise, kept = rounding + 10 * TOLERANCE * lengths, np.flatnonzero((lengths > rounding)[:-1])
        self._absorbed_entirely = np.flatnonzero((lengths <= rounding)[:-1])
        self._solve(kept)
        if not dot(noise[kept], self.solution.unit_stderr[1:]) < 0.1:
            gram = self.problem.moments(Recipe(False, precision=Precision.EXACT)).products[:-1, :-1]
            factor = exact_factor(gram, np.sqrt(gram.hi.diagonal()), np.append(0, noise[kept]), 1)
            self._solve(kept if factor.kept is None else kept[factor.kept[1:]])
        self._judge(lengths, rounding)

    def _judge(self, lengths: Array, rounding: Array) -> None:
        """Whether the fit is exact, and the digits that taking off the effects has cost."""
        solution, kept = self.solution, self._kept
        sizes, own = np.append(np.abs(solution.coef[1:]), 1.0), np.append(kept, -1)
        if solution.residual_norm <= dot(sizes, rounding[own] + TOLERANCE * lengths[own]):
            solution.residual_norm = 0.0
        if len(kept):
            levels = self._panel.totals
            taken = np.array(
                [math.sqrt(dot(p.effects * levels, p.effects)) for p in self._projected]
            )
            lost = EPS * dot(sizes, (taken + lengths)[own]) / solution.extent.n_rows**0.25
            reach = (solution.unit_stderr[1:] * lengths[kept]).max()
            size = dot(sizes[:-1], lengths[kept]) + EPS * lengths[-1] + 1e-300
            solution.digits = min(solution.digits, digits_of(lost * reach / size))

    def _solve(self, kept: Indices) -> None:
        self._kept, self.problem = kept, self._problem_of(kept)
        if len(kept):
            self.solution = in_safe_units(lambda p: least_squares(p, "drop"), self.problem)
            return
        found = self.problem.moments(Recipe(False))
        lengths = np.sqrt(found.products.hi.diagonal())
        line = Combination(np.zeros(2), Doubled.of(np.array([0.0, 1.0])))
        self.solution = Solution(
            np.zeros(1), line, False, np.zeros((1, 1)), np.zeros(1), 0, 0.0, lengths.item(-1),
            digits_of(TOLERANCE), Extent.of(found, lengths),
        )  # fmt: skip

    def in_full(self) -> Solution:
        """The solution by the design's own positions, with NaN for the terms that were left out."""
        solution, width = self.solution, self._design.width
        at = np.append(0, self._kept + 1)

        def spread(values: Array, absent: float) -> Array:
            full = np.full((*values.shape[:-1], width - 1), absent)
            full[..., at] = values
            return full

        own, root = solution.residual.coef, solution.root
        assert root is not None
        coef = Doubled(
            np.append(spread(own.hi[:-1], 0.0), 1.0), np.append(spread(own.lo[:-1], 0.0), 0.0)
        )
        extent = replace(
            solution.extent,
            minimum=self._ranges.minimum,
            maximum=self._ranges.maximum,
            lengths=np.append(
                spread(solution.extent.lengths[:-1], 0.0), solution.extent.lengths[-1]
            ),
        )
        full = replace(
            solution,
            coef=spread(solution.coef, np.nan),
            residual=Combination(self._shift, coef, solution.residual.exact),
            root=spread(nearest(root), 0.0),
            unit_stderr=spread(solution.unit_stderr, np.nan),
            extent=extent,
        )
        if len(left_out := np.flatnonzero(np.isnan(full.coef))):
            null = np.zeros((len(left_out), width - 1))
            null[np.arange(len(left_out)), left_out] = 1.0
            probe = Combination(self._shift[:-1], Doubled.zeros(width - 1))
            full.dependence = Dependence(
                list(left_out[:, None]), np.isnan(full.coef), [probe], null
            )
        return full

    def absorbed(self) -> Absorbed:
        panel, found = self._panel, self._projected[-1].effects.copy()
        for j, coef in zip(self._kept.tolist(), self.solution.coef[1:].tolist(), strict=True):
            found -= coef * self._projected[j].effects
        clusters = [as_labels(self._sides[role]).codes for role in _CLUSTERS if role in self._sides]
        effects, first = [], panel.spans[0]
        names = map(":".join, self._design.formula.absorbed)
        for k, (name, factor, span) in enumerate(
            zip(names, self._factors, panel.spans, strict=True)
        ):
            links: list[Indices] = []
            n_groups = 1
            if k:  # the first level in each connected group is the reference
                groups = panel.groups(0, k)
                references = np.zeros(panel.n_levels)
                references[groups[span][::-1]] = found[span][::-1]
                found[first] += references[groups[first]]
                found[span] -= references[groups[span]]
                n_groups = max(1, len(np.unique(groups[span][self._is_left[span]])))
                links = [groups[first], groups[span]] if groups[first].any() else []
            is_nested = any(panel.is_nested(k, codes, self._used) for codes in clusters)
            n_left = int(np.count_nonzero(self._is_left[span]))
            effects.append(
                Effect(name, list(factor.labels), found[span], n_left, is_nested, n_groups, links)
            )
        entirely = [self._design.names[j + 1] for j in self._absorbed_entirely.tolist()]
        return Absorbed(effects, self._n_single, self._total_norm, entirely)
