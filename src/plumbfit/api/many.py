"""`fit_groups` and `fit_rolling`."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from plumbfit.api.plan import Plan, keyword_plan
from plumbfit.api.running import run
from plumbfit.design import setup, windows
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.learning import learn
from plumbfit.design.problem import WEIGHING, Problem
from plumbfit.design.screening import Dropped
from plumbfit.errors import (
    ArgumentTypeError,
    DataError,
    OptionError,
    SolverError,
    listing,
    quoted,
)
from plumbfit.kernels.moments import NO_ROWS, Recipe
from plumbfit.results import summary
from plumbfit.results.fit import Fit
from plumbfit.results.fits import COLLINEAR, TOO_FEW, Estimates
from plumbfit.results.grouped import GroupFits, WindowFits, label_array
from plumbfit.solvers import many
from plumbfit.sources.base import Categories, MemorySource, Role, Want
from plumbfit.sources.collecting import (
    as_labels,
    collect,
    crossed,
    rows_by_label,
    some_rows,
    sorted_order,
)


def _names(option: str, value: Any) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ArgumentTypeError(
            f"{option} must be the name of a column, or a list of names, not {quoted(value)}."
        )
    return list(dict.fromkeys(names))


def _open(formula: Any, data: Any, plan: Plan, more: dict[str, Want]) -> tuple[Problem, Any]:
    rows = setup.for_formula(
        formula, data, plan.sides, plan.intercept, plan.functions, plan.reading, more
    )
    return Problem(rows.source, rows.design, rows.keys, plan.refuses_missing), rows


def _estimates(found: many.Solutions) -> Estimates:
    coef, stderr = found.by_coefficient(0), found.by_coefficient(1)
    return Estimates(coef, stderr, found.r2, found.sigma, found.nobs, found.rank)


def _title(design: FormulaDesign, method: str, how: str) -> str:
    return f"{method}: {' '.join(design.formula.text.split())}, {how}"


@np.errstate(all="ignore")
def fit_groups(formula: str, data: Any, by: str | Sequence[str], **options: Any) -> GroupFits:
    """Fit the model to each group of rows by itself.

    Args:
        by: The column, or the columns, whose labels make the groups. Rows need not be sorted.
        options: Those of `fit`. Plain least squares, weighted or not, is by far the fastest.
    """
    by, plan = _names("by", by), keyword_plan(options, fit_groups, formula)
    if not by:
        raise OptionError("by must name at least one column. Without groups, use fit.")
    if plan.collinear == "error":
        raise OptionError('Collinear groups get the status "collinear". Leave out collinear.')
    problem, rows = _open(formula, data, plan, dict.fromkeys(by, Want.LABELS))
    design = problem.design
    assert isinstance(design, FormulaDesign)
    is_plain = plan.is_plain and plan.collinear != "drop" and not design.calls.learned
    is_plain &= not design.formula.absorbed
    if not is_plain:
        problem = problem.on(collect(problem.source))
    if design.is_open or not is_plain:
        problem.moments(Recipe())  # settles the levels, which all groups share
    source = problem.source
    errors: dict[Hashable, str] = {}

    models: Any
    if isinstance(source, MemorySource):
        groups = crossed([source.columns[name][:] for name in by])
        labels, unlabelled = groups.labels, int(np.count_nonzero(groups.codes < 0))
        order = sorted_order(labels, groups.ordered)
        if is_plain:
            models, dropped = many.solve_groups(problem, groups.codes, len(labels))
        else:
            assert problem.survey is not None
            (models, errors), dropped = _one_by_one(problem, plan, groups), problem.survey.dropped
    else:
        sums = many.GroupSums(problem, by)
        models, labels = sums.add_all(source.batches()), list(sums.numbers)
        order, dropped, unlabelled = sorted_order(labels, False), sums.dropped, sums.unlabelled
    if unlabelled and plan.refuses_missing:
        raise DataError(
            f"{listing(by, last='or')} is missing in {unlabelled:,} of the rows. Fill it in, or "
            'pass missing="drop" to leave out incomplete rows.'
        )
    if not labels:
        raise DataError(f"No row has a label in {listing(by)}, so there is no group to fit.")

    names = problem.design.names[not design.intercept :]
    if order is not None:
        labels = [labels[k] for k in order]
        models = models.take(np.array(order)) if is_plain else [models[k] for k in order]
    estimates = _estimates(models) if is_plain else _of_each(models, len(names))
    columns: Any = zip(*labels, strict=True) if len(by) > 1 else [labels]
    keys = {
        name: label_array(Categories(np.arange(len(labels)), values))
        for name, values in zip(by, columns, strict=True)
    }
    method = "Least squares"
    if not is_plain:
        method = next((summary.method_name(f._record) for f in models if f), method)
    title, left_out = _title(design, method, f"by {listing(by)}"), _left_out(dropped, unlabelled)
    fits = GroupFits(title, names, estimates, keys, left_out, rows.index is not None)
    fits.groups, fits.errors = list(labels), errors
    fits._design, fits._models = problem.design, models
    return fits


def _left_out(dropped: Dropped, unlabelled: int) -> dict[str, Any]:
    return dropped.as_dict() | {"no_group": unlabelled}


def _one_by_one(
    problem: Problem, plan: Plan, groups: Categories
) -> tuple[list[Fit | None], dict[Hashable, str]]:
    assert isinstance(problem.source, MemorySource)
    whole, shared = problem.source.whole(), problem.design
    assert isinstance(shared, FormulaDesign)
    weighing = tuple(key for role, key in problem.keys.items() if role in WEIGHING)
    fits: list[Fit | None] = []
    errors = {}
    rows_of = dict(rows_by_label(groups))
    for label in groups.labels:
        source, design = some_rows(whole, rows_of.get(label, NO_ROWS)), copy.copy(shared)
        try:
            if shared.calls.learned:
                design.calls = copy.copy(shared.calls)
                design.calls.states = {}
                learn(design.calls, source, weighing, problem.keys.get(Role.FREQUENCY))
            fits.append(Fit(run(Problem(source, design, problem.keys), plan, False)))
        except (DataError, SolverError) as error:
            fits.append(None)
            errors[label] = str(error)
    return fits, errors


def _of_each(fits: list[Fit | None], n_coef: int) -> Estimates:
    """As on the fast route, coefficients that a group's rows leave open are NaN."""
    found = Estimates.of(fits, n_coef)
    assert found.status is not None
    for k in np.flatnonzero(found.status == COLLINEAR).tolist():
        fit: Any = fits[k]
        found.coef[k, fit._record.solution.dependence.undetermined[-n_coef:]] = np.nan
        if fit.nobs < n_coef:
            found.status[k], fits[k] = TOO_FEW, None
            found.coef[k] = found.stderr[k] = found.r2[k] = found.sigma[k] = np.nan
    return found


@np.errstate(all="ignore")
def fit_rolling(
    formula: str,
    data: Any,
    window: Any,
    *,
    on: str | None = None,
    by: str | Sequence[str] = (),
    min_rows: int | None = None,
    **options: Any,
) -> WindowFits:
    """Least squares on the window that ends at each row. There is one fit for each input row.

    Args:
        window: A number of rows, a time such as "30d", or "expanding" for all rows so far.
        on: The column that orders the rows. A window of time needs one of dates, and takes the
            rows after its start, up to and including all that share its end.
        by: Columns whose labels make groups. A window stays within its group.
        min_rows: The fewest usable rows that get a fit. Without it, a window of so many rows must
            be full, and any other must have as many rows as coefficients.
        options: Of those of `fit`: weights, frequency, intercept, missing, functions, and the
            options for reading files.
    """
    span, by = windows.parse(window), _names("by", by or ())
    plan = keyword_plan(options, fit_rolling, formula)
    _check_rolling(plan, span, on, min_rows)
    wants = dict.fromkeys(by, Want.LABELS) | ({} if on is None else {on: Want.NUMBERS})
    problem, rows = _open(formula, data, plan, wants)
    design = problem.design
    assert isinstance(design, FormulaDesign)
    if design.calls.learned or design.formula.absorbed:
        what = next(iter(design.calls.learned), "An absorbed effect")
        raise OptionError(
            f"{what} learns from all rows, so later ones would change earlier windows. Use terms "
            "that stand on one row, such as I(x - 2000), I(x**2) or a factor."
        )
    if span.is_timed and on not in design.date_columns:
        raise DataError(
            f"A window of time needs dates, but column {quoted(on)} holds plain numbers. Convert "
            "it, or give the window as a number of rows."
        )
    source = collect(problem.source)
    problem, whole = problem.on(source), source.whole()
    if design.is_open or not source.n_rows:
        problem.moments(Recipe())
    spans = windows.spans(whole, span, on, by)
    found, dropped = many.solve_windows(problem, spans.places, spans.starts, spans.stops)

    if min_rows is not None:
        early = np.flatnonzero(found.nobs < min_rows)
    elif span.is_timed or span == windows.EXPANDING:
        early = np.empty(0, dtype=np.intp)
    else:
        early = np.flatnonzero(spans.stops - spans.starts < span.rows)
    found.leave_out(early)
    if not spans.is_sorted:
        found = found.take(spans.places)
    estimates = _estimates(found)
    keys = {name: label_array(as_labels(whole.columns[name])) for name in by}
    how = f"window {window}" + (f" on {on}" if on else "") + (f", by {listing(by)}" if by else "")
    names, title = (
        problem.design.names[not design.intercept :],
        _title(design, "Least squares", how),
    )
    fits = WindowFits(title, names, estimates, keys, dropped.as_dict(), rows.index is not None)
    fits._design, fits._models, fits._index = problem.design, found, rows.index
    if on is not None:
        times = whole.columns[on]
        is_dates = on in design.date_columns
        fits.times = on, windows.microseconds(times).view("M8[us]") if is_dates else times.copy()
    return fits


def _check_rolling(plan: Plan, span: windows.Window, on: Any, min_rows: Any) -> None:
    if not plan.is_plain or plan.collinear != "min-norm":
        raise OptionError(
            "Rolling fits are least squares with classical errors. Of the options of fit, they "
            "take weights, frequency, intercept, missing, functions and those for reading files."
        )
    if on is not None and not isinstance(on, str):
        raise ArgumentTypeError(f"on must be the name of a column, not {quoted(on)}.")
    if span.is_timed and on is None:
        raise OptionError('A window of time needs a column of dates, as in on="date".')
    if min_rows is None:
        return
    if (
        isinstance(min_rows, bool)
        or not isinstance(min_rows, numbers.Integral)
        or int(min_rows) < 1
    ):
        raise OptionError(f"min_rows must be a whole number from 1 up, not {quoted(min_rows)}.")
    if 0 < span.rows < int(min_rows) and Role.FREQUENCY not in plan.sides:
        raise OptionError(
            f"A window of {span.rows:,} rows never has min_rows={min_rows}. Lower it."
        )
