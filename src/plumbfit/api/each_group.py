"""Groups that go through `fit` one by one, where the compiled least squares does not serve."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from plumbfit.api.plan import Plan
from plumbfit.api.running import run
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.learning import learn
from plumbfit.design.problem import WEIGHING, Problem
from plumbfit.design.screening import complete_rows
from plumbfit.errors import DataError, SolverError
from plumbfit.kernels.doubled import Indices
from plumbfit.results.fit import Fit
from plumbfit.results.fit_arrays import TOO_FEW, FitArrays
from plumbfit.sources.base import Batch, Categories, MemorySource, Role, Source
from plumbfit.sources.collecting import crossed, numbered, rows_by_label, some_rows, stacked


@dataclass(slots=True)
class Each:
    estimates: FitArrays
    fits: dict[Hashable, Fit]  # by label
    errors: dict[Hashable, str]


def fit_each(problem: Problem, plan: Plan, by: Sequence[str], labels: Sequence[Hashable]) -> Each:
    """Fit the groups with these labels. The problem's levels must be settled."""
    batch, groups = _rows_of(problem.source, by, labels)
    nobs, n_coef = _usable_counts(problem, batch, groups), _n_coef(problem)
    is_few = nobs < (max(n_coef, 1) if plan.penalty is None else 1)
    fits: dict[Hashable, Fit] = {}
    errors: dict[Hashable, str] = {}
    enough = {label for label, few in zip(labels, is_few, strict=True) if not few}
    for label, rows in rows_by_label(groups):
        if label in enough:
            try:
                fits[label] = _fit(problem, plan, some_rows(batch, rows))
            except (DataError, SolverError) as error:
                errors[label] = str(error)

    in_order = [fits.get(label) for label in labels]
    found = FitArrays.of(in_order, n_coef)
    for k, fit in enumerate(in_order):
        if fit is None:
            found.nobs[k] = nobs[k]
        elif plan.collinear != "drop" and (dependence := fit._record.solution.dependence):
            is_open = dependence.undetermined  # by position, so with the constant column
            found.coef[k, is_open[len(is_open) - n_coef :]] = np.nan
    found.status()[is_few] = TOO_FEW
    return Each(found, fits, errors)


def _n_coef(problem: Problem) -> int:
    return problem.design.width - 2 + problem.design.intercept


def _weighing(problem: Problem) -> tuple[Hashable, ...]:
    return tuple(key for role, key in problem.keys.items() if role in WEIGHING)


def _rows_of(
    source: Source, by: Sequence[str], labels: Sequence[Hashable]
) -> tuple[Batch, Categories]:
    """Rows in memory that include those of these groups, and the group of each."""
    numbers = {label: k for k, label in enumerate(labels)}

    def codes(batch: Batch) -> Indices:
        column = crossed([batch.columns[name] for name in by])
        return numbered(column, lambda label: numbers.get(label, -1))

    if not isinstance(source, MemorySource):
        parts = (some_rows(batch, np.flatnonzero(codes(batch) >= 0)) for batch in source.batches())
        source = stacked([part.whole() for part in parts])
    whole = source.whole()
    return whole, Categories(codes(whole), labels)


def _usable_counts(problem: Problem, batch: Batch, groups: Categories) -> Indices:
    usable = complete_rows(batch, _weighing(problem)) & (groups.codes >= 0)
    counts = problem.side(batch, Role.FREQUENCY)
    repeats = None if counts is None else counts[usable]
    return np.bincount(groups.codes[usable], repeats, len(groups.labels)).astype(np.int64)


def _fit(problem: Problem, plan: Plan, source: MemorySource) -> Fit:
    """Levels are those of all rows, but means and knots are the group's own."""
    assert isinstance(problem.design, FormulaDesign)
    design = problem.design.copy()
    if design.calls.learned:
        design.calls = copy.copy(design.calls)
        design.calls.states = {}
        learn(design.calls, source, _weighing(problem), problem.keys.get(Role.FREQUENCY))
    return Fit(run(problem.on(source, design), plan, False))
