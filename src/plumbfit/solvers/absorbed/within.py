"""Fit the terms to what the absorbed factors leave of them."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from plumbfit.design.problem import Problem
from plumbfit.kernels.block import Combination, Precision
from plumbfit.kernels.doubled import EPS, Array, Doubled, Indices, nearest
from plumbfit.kernels.moments import Recipe
from plumbfit.kernels.threads import ordered_map
from plumbfit.solvers.absorbed.projection import TOLERANCE, Projected, Projection
from plumbfit.solvers.absorbed.rows import PanelRows
from plumbfit.solvers.factor import exact_factor
from plumbfit.solvers.least_squares import least_squares
from plumbfit.solvers.solution import Dependence, Extent, Solution, digits_of, dot
from plumbfit.solvers.units import in_safe_units

_LEAST_THREADED = 4000  # rows


class Within:
    """Least squares on what the factors leave of each column.

    Attributes:
        projected: What the factors took from each term, and last from the response.
        kept: The terms of which something is left.
        problem: What is left of those and of the response, without singletons.
        solution: Of that problem.
    """

    def __init__(self, problem: Problem) -> None:
        rows = self.rows = PanelRows(problem)
        projection = self.projection = Projection(rows.panel)
        shift = rows.shift[1:].tolist()
        is_short = len(rows.columns[0]) < _LEAST_THREADED
        each: Any = map if is_short else partial(ordered_map, ahead=len(shift))
        self.projected: list[Projected] = list(
            each(lambda j: projection.apply(rows.columns[j], shift[j]), range(len(shift)))
        )
        self._fit()

    def _fit(self) -> None:
        """A term counts only if more is left of it than rounding and the iteration could leave."""
        lengths, rounding = np.array([(p.length, p.rounding) for p in self.projected]).T
        noise, kept = rounding + 10 * TOLERANCE * lengths, np.flatnonzero((lengths > rounding)[:-1])
        self.absorbed_entirely = np.flatnonzero((lengths <= rounding)[:-1])
        self._solve(kept)
        if not dot(noise[kept], self.solution.unit_stderr[1:]) < 0.1:
            gram = self.problem.moments(Recipe(False, precision=Precision.EXACT)).products[:-1, :-1]
            factor = exact_factor(gram, np.sqrt(gram.hi.diagonal()), np.append(0, noise[kept]), 1)
            self._solve(kept if factor.kept is None else kept[factor.kept[1:]])
        self._judge(lengths, rounding)

    def _judge(self, lengths: Array, rounding: Array) -> None:
        """Whether the fit is exact, and the digits that taking off the effects has cost."""
        solution, kept = self.solution, self.kept
        sizes, own = np.append(np.abs(solution.coef[1:]), 1.0), np.append(kept, -1)
        if solution.residual_norm <= dot(sizes, rounding[own] + TOLERANCE * lengths[own]):
            solution.residual_norm = 0.0
        if len(kept):
            levels = self.rows.panel.totals
            taken = np.array(
                [math.sqrt(dot(p.effects * levels, p.effects)) for p in self.projected]
            )
            lost = EPS * dot(sizes, (taken + lengths)[own]) / solution.extent.n_rows**0.25
            reach = (solution.unit_stderr[1:] * lengths[kept]).max()
            size = dot(sizes[:-1], lengths[kept]) + EPS * lengths[-1] + 1e-300
            solution.digits = min(solution.digits, digits_of(lost * reach / size))

    def _solve(self, kept: Indices) -> None:
        self.kept, self.problem = kept, self.rows.problem_of(kept)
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
        solution, width = self.solution, self.rows.design.width
        at = np.append(0, self.kept + 1)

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
            minimum=self.rows.ranges.minimum,
            maximum=self.rows.ranges.maximum,
            lengths=np.append(
                spread(solution.extent.lengths[:-1], 0.0), solution.extent.lengths[-1]
            ),
        )
        full = replace(
            solution,
            coef=spread(solution.coef, np.nan),
            residual=Combination(self.rows.shift, coef, solution.residual.exact),
            root=spread(nearest(root), 0.0),
            unit_stderr=spread(solution.unit_stderr, np.nan),
            extent=extent,
        )
        if len(left_out := np.flatnonzero(np.isnan(full.coef))):
            null = np.zeros((len(left_out), width - 1))
            null[np.arange(len(left_out)), left_out] = 1.0
            probe = Combination(self.rows.shift[:-1], Doubled.zeros(width - 1))
            full.dependence = Dependence(
                list(left_out[:, None]), np.isnan(full.coef), [probe], null
            )
        return full
