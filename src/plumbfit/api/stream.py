"""Least squares on rows that arrive in batches and are not kept."""

from __future__ import annotations

import math
import os
from dataclasses import asdict
from typing import Any

import numpy as np

from plumbfit.api.file_types import typed
from plumbfit.api.plan import DEFAULTS, Functions, Plan, checked_functions, keyword_plan
from plumbfit.api.running import run
from plumbfit.design import formula as formulas
from plumbfit.design import setup
from plumbfit.design.checking import checked_calls
from plumbfit.design.formula_design import FormulaDesign, Seen, wanted_columns
from plumbfit.design.levels import Levels
from plumbfit.design.problem import Problem, Survey
from plumbfit.design.summed import Streamed
from plumbfit.errors import ArgumentTypeError, DataError, OptionError, count, listing, quoted
from plumbfit.kernels.block import Precision
from plumbfit.kernels.moments import Recipe
from plumbfit.results import stream_file
from plumbfit.results.fit import Fit
from plumbfit.results.stream_file import Tally
from plumbfit.solvers.solution import Extent
from plumbfit.solvers.units import refuse_extremes
from plumbfit.sources.base import Role
from plumbfit.sources.columns import read_column
from plumbfit.sources.frames import FrameTable, is_dask, is_frame, is_lazy
from plumbfit.sources.options import read_options
from plumbfit.sources.tables import reopenable

_SECOND_PASS = "needs a second pass over the rows, which a stream does not keep"


class Stream:
    """Sums for least squares, in extended precision, to which batches can be added in any order.

    Args:
        options: Of those of `fit`: weights, frequency and sigma as names of columns; intercept,
            missing, collinear and functions; ridge and lasso as numbers, standardize and positive;
            and the options for reading files.
    """

    def __init__(self, formula: str, **options: Any) -> None:
        self._plan = keyword_plan(options, Stream, formula)
        _refuse_second_passes(formula, self._plan)
        self._formula, self._tally = formula, Tally()
        self._options = stream_file.options_of(
            DEFAULTS | asdict(self._plan.reading) | _plain(options)
        )

    @property
    def nobs(self) -> int:
        """The rows that have been used so far."""
        found, counted = self._tally.moments, self._tally.survey.counted
        return 0 if found is None else found.n_rows if counted is None else int(counted[0])

    def __repr__(self) -> str:
        return f"Stream({quoted(self._formula)}), with {count(self.nobs, 'row')}"

    @np.errstate(all="ignore")
    def update(self, batch: Any, **reading: Any) -> Stream:
        """Add the rows of a frame, a dict or files. If that raises, nothing was added."""
        plan, design = self._plan, self._tally.design
        options = read_options(asdict(plan.reading) | reading, self.update)
        batch = reopenable(batch)
        if design is None:
            rows = setup.for_formula(
                self._formula, batch, plan.sides, plan.intercept, plan.functions, options
            )
        else:
            rows = setup.for_new_rows(design, batch, {Role.Y: None, **plan.sides}, options)
        assert isinstance(rows.design, FormulaDesign)
        rows.design.refuses_ids = False  # a day's batch may well have one row for each shop
        problem = Problem(rows.source, rows.design, rows.keys, plan.refuses_missing)
        found, survey = problem.first_pass(Recipe(rows.design.intercept, precision=Precision.EXACT))
        if found.n_rows:
            for name, levels in survey.seen.items():
                Levels(name, list(levels))  # refuses now what would spoil every later fit
            survey.seen = _ranked(survey.seen, rows.design, batch)
            added = Tally(rows.design, found, survey, rows.index is not None)
        else:  # columns that hold nothing do not show what kind they are
            added = Tally(survey=Survey(survey.dropped))
        self._tally = _merged(self._tally, added)
        return self

    @np.errstate(all="ignore")
    def merge(self, other: Stream) -> Stream:
        """Add all that another stream of the same model has taken in. That one is unchanged."""
        if not isinstance(other, Stream):
            raise ArgumentTypeError(
                f"merge takes a Stream, not {type(other).__name__}. Use update."
            )
        ours, theirs = (
            {"formula": "".join(s._formula.split()), **stream_file.model_options(s._options)}
            for s in (self, other)
        )
        if differing := [name for name in ours if ours[name] != theirs[name]]:
            raise OptionError(
                f"The streams differ in their {listing(differing)}, so their sums do not add up. "
                "Start both with the same arguments."
            )
        self._tally = _merged(self._tally, other._tally)
        return self

    @np.errstate(all="ignore")
    def fit(self) -> Fit:
        """The fit of all rows so far. More can be added afterwards."""
        tally = self._tally
        if tally.design is None or tally.moments is None:
            raise DataError("The stream has no usable rows yet. Add some with update.")
        problem = Streamed(tally.design, self._plan.sides, tally.moments, tally.survey)
        return Fit(run(problem, self._plan, tally.pandas))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the sums as JSON, with no rows and no code."""
        stream_file.save(self._formula, self._options, self._tally, path)

    @staticmethod
    def load(path: str | os.PathLike[str], *, functions: Functions | None = None) -> Stream:
        """Read what `save` wrote. Pass again any `functions` that the formula uses."""
        functions = checked_functions(functions)
        with stream_file.reading(path, functions) as (formula, options, tally):
            stream = Stream(formula, functions=functions, **options)
        stream._tally = tally
        return stream


def _ranked(seen: Seen, design: FormulaDesign, batch: Any) -> Seen:
    """A categorical's levels by their places among all it has, since a batch may use only some."""
    ordered = [name for name, ranks in seen.items() if None not in ranks.values()]
    if not ordered:
        return seen
    columns = {
        name: next(iter(wanted_columns([design.formula.variables[name]]))) for name in ordered
    }
    batch = batch._meta if is_dask(batch) else typed(batch, columns.values())
    if not is_frame(batch):
        return seen
    table, found = FrameTable(batch.clear().collect() if is_lazy(batch) else batch), dict(seen)
    for name, column in columns.items():
        labels = read_column(table.column(table.find(column)), column, as_labels=True).labels
        places = {label: k for k, label in enumerate(labels)}
        found[name] = {level: places.get(level) for level in seen[name]}
    return found


def _plain(options: dict[str, Any]) -> dict[str, Any]:
    """The options that are not for reading, which have been brought into their own form."""
    found = {name: value for name, value in options.items() if name in DEFAULTS}
    flags = {name: bool(found[name]) for name in ("standardize", "positive") if name in found}
    return found | flags


def _refuse_second_passes(text: str, plan: Plan) -> None:
    formula = formulas.expand(text)
    for label in checked_calls(formula, plan.functions).learned:
        raise OptionError(
            f"{label} learns from all rows first, and so {_SECOND_PASS}. Write it with fixed "
            "numbers, as in I((x - 50) / 10) or I(x**2), or save the batches and fit the files."
        )
    faults = {
        "An absorbed effect": bool(formula.absorbed),
        "Another loss": not plan.is_squared,
        "Another solver": plan.solver != "auto",
        f'cov="{plan.cov}"': plan.cov not in ("classical", "known", "none"),
        'A penalty of "cv"': plan.penalty is not None and plan.penalty.is_validated,
    }
    for what in filter(faults.get, faults):
        raise OptionError(f"{what} {_SECOND_PASS}. Save the batches, and fit the files together.")
    for role, values in plan.sides.items():
        is_constant = role is Role.SIGMA and isinstance(values, int | float)
        if not isinstance(values, str) and not (is_constant and 0 < values < math.inf):
            raise ArgumentTypeError(f"For a stream, {role.value} must be the name of a column.")


def _merged(ours: Tally, theirs: Tally) -> Tally:
    if ours.design is None or theirs.design is None:
        kept, empty = (theirs, ours) if ours.design is None else (ours, theirs)
        old = kept.survey
        survey = Survey(old.dropped.merge(empty.survey.dropped), old.seen, old.ranges, old.counted)
        return _checked(Tally(kept.design, kept.moments, survey, kept.pandas))
    wants, others = ours.design.wants(True), theirs.design.wants(True)
    if wants != others or ours.design.formula.terms != theirs.design.formula.terms:
        names = [name for name in wants | others if wants.get(name) != others.get(name)]
        raise DataError(
            f"The streams differ in the columns {listing(names or wants)}, or in their kinds. "
            "Name the terms in the formula, and write C(...) around those that are factors."
        )
    assert ours.moments is not None and theirs.moments is not None
    found, survey = ours.moments.merge(theirs.moments), ours.survey.merge(theirs.survey)
    return _checked(Tally(ours.design, found, survey, ours.pandas))


def _checked(tally: Tally) -> Tally:
    """A stream cannot start again in other units. Tiny values beside usual ones do no harm."""
    if tally.moments is not None:
        refuse_extremes(Extent.of(tally.moments, np.empty(0)))
    return tally
