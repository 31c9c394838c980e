"""Problems whose moments were gathered beforehand: by a stream, or for several responses."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from plumbfit.design.base import MatrixDesign
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.problem import Problem, Survey
from plumbfit.design.spelling import in_one_spelling
from plumbfit.kernels.block import SMALL_CELLS, Block, Precision
from plumbfit.kernels.moments import Moments, Recipe, rough_centre
from plumbfit.sources.base import Batch, Role, Source


class _Gone(Source):
    def batches(self, width: int = 1, copies: bool = False) -> Any:
        raise AssertionError("the rows of a stream are gone")

    map = batches  # type: ignore[assignment]


class Streamed(Problem):
    """Double-double moments, and no rows to pass over."""

    has_rows = False

    def __init__(
        self, design: FormulaDesign, keys: Mapping[Role, Hashable], found: Moments, survey: Survey
    ) -> None:
        super().__init__(_Gone(), design, keys)
        found, survey = in_one_spelling(design, found, survey)
        self._found = self.settle([found], survey)[0]

    def moments(self, recipe: Recipe) -> Moments:
        assert recipe.guess is None
        found = self._found if self._units is None else self._found.in_units(self._units)
        return found if recipe.shift is None else found.shifted_to(recipe.shift)


class _Joint(MatrixDesign):
    """The columns of X and then those of y, which are keyed (Role.Y, their first column)."""

    def encode(self, batch: Batch, exact: bool = False, response: bool = True) -> Block:
        return replace(super().encode(batch, exact, False), width=self.width)

    def column_name(self, key: Hashable, offset: int) -> str:
        is_response = isinstance(key, tuple) and key[0] is Role.Y
        return "" if is_response else super().column_name(key, offset)

    def describe(self, key: Hashable, offset: int) -> str:
        if isinstance(key, tuple) and key[0] is Role.Y:
            return f"column {key[1] + offset} of y"
        return super().describe(key, offset)


class SharedPass:
    """One pass over X and several responses, for each precision that any of them asks for."""

    def __init__(self, problem: Problem, source: Source, n_responses: int) -> None:
        """`problem` is that of one response, and `source` has them all."""
        design = problem.design
        assert isinstance(design, MatrixDesign)
        self._n_terms = design.width - 1
        joint = _Joint(self._n_terms + n_responses - 2, design.columns, "y", design.intercept)
        self._problem = problem.on(source, joint)
        self._found: dict[Precision, Moments] = {}
        self.factors: dict[Precision, Any] = {}

    def of(self, response: int, precision: Precision) -> tuple[Moments, Survey] | None:
        """None if some responses have gaps, and so rows of their own."""
        problem = self._problem
        if problem.survey is not None and "" in problem.survey.dropped.by_column:
            return None
        if precision not in self._found:
            recipe = Recipe(problem.design.intercept, precision=precision)
            is_large = (problem.source.n_rows or 0) * problem.design.width > SMALL_CELLS
            if is_large and not self._found and (sample := problem.sample(400)):
                recipe.shift = rough_centre(sample, recipe.centred)
            elif self._found:
                recipe.shift = next(iter(self._found.values())).centred_shift()
            self._found[precision], problem.survey = problem.first_pass(recipe)
            return self.of(response, precision)
        assert problem.survey is not None
        positions = np.append(np.arange(self._n_terms), self._n_terms + response)
        return self._found[precision].at(positions), problem.survey


class OneOfSeveral(Problem):
    """The problem of one response. Any further passes that it needs are its own."""

    def __init__(self, own: Problem, shared: SharedPass, number: int) -> None:
        vars(self).update(vars(own))
        self.shared, self.number = shared, number

    def sample(self, size: int) -> None:
        return None

    def moments(self, recipe: Recipe) -> Moments:
        is_own = recipe.guess is not None or self._units is not None or self._response is not None
        found = None if is_own else self.shared.of(self.number, recipe.precision)
        self.factors = None if found is None else self.shared.factors
        if found is None:
            return super().moments(recipe)
        return self.settle([found[0]], found[1])[0]
