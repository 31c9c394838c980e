"""`fit_groups` and `fit_rolling`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from plumbfit.api.each_group import fit_each
from plumbfit.api.file_types import typed
from plumbfit.api.plan import Plan, keyword_plan
from plumbfit.api.values import is_whole
from plumbfit.design import setup, windows
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.problem import Problem, Survey
from plumbfit.design.screening import Dropped
from plumbfit.errors import ArgumentTypeError, DataError, OptionError, listing, quoted
from plumbfit.kernels.doubled import Indices
from plumbfit.kernels.moments import Recipe
from plumbfit.results import summary
from plumbfit.results.fit_arrays import OUT_OF_RANGE, FitArrays
from plumbfit.results.fits import Heading
from plumbfit.results.grouped import GroupFits, GroupModels, Rows, WindowFits, label_array
from plumbfit.solvers import many
from plumbfit.sources.base import Batch, Categories, Role, Want
from plumbfit.sources.collecting import Groups, as_labels, collect, groups_in
from plumbfit.sources.columns import without_unused
from plumbfit.sources.tables import reopenable


@np.errstate(all="ignore")
def fit_groups(formula: str, data: Any, by: str | Sequence[str], **options: Any) -> GroupFits:
    """Fit the model to each group of rows by itself.

    Args:
        by: The column, or the columns, whose labels make the groups. Rows need not be sorted.
        options: Those of `fit`. Plain least squares, weighted or not, is by far the fastest.
    """
    by, plan = _names(by), keyword_plan(options, fit_groups, formula)
    if not by:
        raise OptionError("by must name at least one column. Without groups, use fit.")
    if plan.collinear == "error":
        raise OptionError('Collinear groups get the status "collinear". Leave out collinear.')
    problem, index = _open(formula, data, plan, dict.fromkeys(by, Want.LABELS))
    if _design(problem).is_open:
        problem.moments(Recipe())  # settles the levels, which all groups share
    route = _all_at_once if _is_plain(plan, _design(problem)) else _one_by_one
    groups, estimates, models, dropped = route(problem, plan, by)

    labels = groups.labels
    columns: Any = zip(*labels, strict=True) if len(by) > 1 else [labels]
    keys = {
        name: label_array(Categories(np.arange(len(labels)), values))
        for name, values in zip(by, columns, strict=True)
    }
    first = next(iter(models.alone.values()), None)
    method = "Least squares" if first is None else summary.method_name(first._record)
    heading = _heading(problem, method, f"by {listing(by)}", dropped, groups.unlabelled, index)
    return GroupFits(heading, estimates, keys, labels, models)


_Fitted = tuple[Groups, FitArrays, GroupModels, Dropped]


def _is_plain(plan: Plan, design: FormulaDesign) -> bool:
    is_usual = plan.is_plain and plan.collinear != "drop" and design.width <= many.WIDEST
    return is_usual and not design.calls.learned and not design.formula.absorbed


def _all_at_once(problem: Problem, plan: Plan, by: list[str]) -> _Fitted:
    groups, found, dropped = many.solve_groups(problem, by)
    _check_groups(plan, by, len(groups.labels), groups.unlabelled)
    estimates = FitArrays.of_solutions(found)
    _require_rows(problem, estimates.nobs, dropped)
    models = GroupModels(problem.design, found, {}, {})
    # These need units of their own, or a pass over residuals that cancelled in the sums.
    is_close = (estimates.r2 == 1) & (estimates.sigma > 0)
    if len(hard := np.flatnonzero(is_close | (estimates.status() == OUT_OF_RANGE))):
        each = fit_each(problem, plan, by, [groups.labels[k] for k in hard.tolist()])
        estimates = estimates.with_some(hard, each.estimates)
        models = GroupModels(problem.design, found, each.fits, each.errors)
    return groups, estimates, models, dropped


def _one_by_one(problem: Problem, plan: Plan, by: list[str]) -> _Fitted:
    source, survey = collect(problem.source), problem.survey
    problem = problem.on(source)
    columns = [without_unused(as_labels(source.columns[name][:])) for name in by]
    groups = groups_in(columns)[0].in_order()[0]
    _check_groups(plan, by, len(groups.labels), groups.unlabelled)
    if survey is None:  # a bad value is an error of the call, not a failure of its group
        problem.moments(Recipe())
        survey = problem.survey
    assert survey is not None
    each = fit_each(problem, plan, by, groups.labels)
    models = GroupModels(problem.design, None, each.fits, each.errors)
    return groups, each.estimates, models, survey.dropped


@np.errstate(all="ignore")
def fit_rolling(
    formula: str,
    data: Any,
    window: Any,
    *,
    on: str | None = None,
    by: str | Sequence[str] | None = None,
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
    span, by = windows.parse(window), [] if by is None else _names(by)
    plan = keyword_plan(options, fit_rolling, formula)
    _check_rolling(plan, span, on, min_rows)
    wants = dict.fromkeys(by, Want.LABELS) | ({} if on is None else {on: Want.NUMBERS})
    data = reopenable(data)
    problem, index = _open(formula, data, plan, wants)
    _check_rolling_design(_design(problem), span, on)
    source = collect(problem.source)
    problem, whole = problem.on(source), source.whole()
    if problem.design.is_open or not source.n_rows:
        problem.moments(Recipe())
    if problem.design.width > many.WIDEST:
        raise DataError(
            f"Rolling fits take up to {many.WIDEST - 2} columns of terms, and this formula has "
            f"{problem.design.width - 2:,}. Move a factor with many levels to by, or leave it out."
        )

    zone = windows.time_zone(typed(data, [on]), on) if on is not None and span.is_calendar else None
    spans = windows.spans(whole, span, on, by, zone)
    if by:
        _check_groups(plan, by, source.n_rows - spans.unlabelled, spans.unlabelled)
    found, dropped = many.solve_windows(problem, spans.places, spans.starts, spans.stops)
    _require_rows(problem, nobs := found.nobs, dropped)
    if min_rows is not None:
        found.leave_out(np.flatnonzero(nobs < min_rows))
    elif not span.is_timed and span != windows.EXPANDING:
        found.leave_out(np.flatnonzero(spans.stops - spans.starts < span.rows))
    if not spans.is_sorted:
        found = found.take(spans.places)

    how = f"window {window}" + (f" on {on}" if on else "") + (f", by {listing(by)}" if by else "")
    heading = _heading(problem, "Least squares", how, dropped, spans.unlabelled, index)
    return WindowFits(heading, _rows(problem, whole, on, by, index), problem.design, found)


def _rows(problem: Problem, batch: Batch, on: str | None, by: list[str], index: Any) -> Rows:
    keys = {name: label_array(as_labels(batch.columns[name])) for name in by}
    if on is None:
        return Rows(keys, None, None, index)
    times, is_dates = windows.ordering(batch, on), on in _design(problem).date_columns
    own = windows.microseconds(times).view("M8[us]") if is_dates else times.copy()
    return Rows(keys, on, own, index)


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
    if not is_whole(min_rows) or min_rows < 1:
        raise OptionError(f"min_rows must be a whole number from 1 up, not {quoted(min_rows)}.")
    if 0 < span.rows < min_rows and Role.FREQUENCY not in plan.sides:
        raise OptionError(
            f"A window of {span.rows:,} rows never has min_rows={min_rows}. Lower it."
        )


def _check_rolling_design(design: FormulaDesign, span: windows.Window, on: str | None) -> None:
    if design.calls.learned or design.formula.absorbed:
        what = next(iter(design.calls.learned), "An absorbed effect")
        raise OptionError(
            f"{what} learns from all rows, so later ones would change earlier windows. Use terms "
            "that stand on one row, such as I(x - 2000), I(x**2) or a factor."
        )
    if span.is_timed and on not in design.date_columns:
        raise DataError(
            f"A window of time needs dates, but column {quoted(on)} is not read as dates. Convert "
            "it, or give the window as a number of rows."
        )


def _names(by: Any) -> list[str]:
    names = [by] if isinstance(by, str) else by
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ArgumentTypeError(
            f"by must be the name of a column, or a list of names, not {quoted(by)}."
        )
    return list(dict.fromkeys(names))


def _open(formula: str, data: Any, plan: Plan, more: dict[str, Want]) -> tuple[Problem, Any]:
    """With the pandas index, if there is one."""
    rows = setup.for_formula(
        formula, data, plan.sides, plan.intercept, plan.functions, plan.reading, more
    )
    return Problem(rows.source, rows.design, rows.keys, plan.refuses_missing), rows.index


def _design(problem: Problem) -> FormulaDesign:
    assert isinstance(problem.design, FormulaDesign)
    return problem.design


def _check_groups(plan: Plan, by: Sequence[Hashable], labelled: int, unlabelled: int) -> None:
    if unlabelled and plan.refuses_missing:
        raise DataError(
            f"{listing(by, last='or')} is missing in {unlabelled:,} of the rows. Fill it in, or "
            'pass missing="drop" to leave out incomplete rows.'
        )
    if not labelled:
        raise DataError(f"No row has a label in {listing(by)}, so there is no group to fit.")


def _require_rows(problem: Problem, nobs: Indices, dropped: Dropped) -> None:
    problem.accept(int(nobs.any()), Survey(dropped))


def _heading(
    problem: Problem, method: str, how: str, dropped: Dropped, unlabelled: int, index: Any
) -> Heading:
    design = _design(problem)
    return Heading(
        f"{method}: {' '.join(design.formula.text.split())}, {how}",
        design.names[not design.intercept :],
        dropped.as_dict() | {"no_group": unlabelled},
        index is not None,
    )
