"""Pair the user's arguments with a design: for a new fit, or for new rows under a fitted one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.design import formula as formulas
from plumbfit.design.base import Design, MatrixDesign
from plumbfit.design.calls import Calls
from plumbfit.design.checking import checked_calls
from plumbfit.design.formula_design import FormulaDesign, wanted_columns
from plumbfit.design.learning import learn
from plumbfit.errors import ArgumentTypeError, DataError, OptionError, count
from plumbfit.sources import arrays
from plumbfit.sources.base import LABELLING, MemorySource, Role, Source, Want
from plumbfit.sources.columns import library_of
from plumbfit.sources.frames import check_aligned, check_length, is_dask, is_frame, locator
from plumbfit.sources.options import ReadOptions
from plumbfit.sources.sparse import SparseSource, is_sparse
from plumbfit.sources.tables import is_file, open_table


@dataclass(slots=True)
class Setup:
    source: Source
    design: Design
    keys: Mapping[Role, Hashable]  # where each side column, such as the weights, is in a batch
    index: Any  # if pandas came in


_NO_MORE: Mapping[str, Want] = {}


def _read_sides(sides: Mapping[Role, Any], is_remote: bool) -> dict[Hashable, Any]:
    return {
        role: values if is_remote else arrays.read_side(role, values)
        for role, values in sides.items()
        if not isinstance(values, str)
    }


def _matrix_source(
    X: Any, sides: Mapping[Role, Any], fitted: MatrixDesign | None = None
) -> tuple[Source, Sequence[Hashable] | None, int, Any]:
    """With the names and the count of X's columns, and its pandas index."""
    for role, values in sides.items():
        if isinstance(values, str):
            raise ArgumentTypeError(
                f"{role.value} can name a column only with a formula. With X, pass its values."
            )
    wanted, width = (None, 1) if fitted is None else (fitted.columns, fitted.width - 2)
    if type(X) is not np.ndarray and is_dask(X):
        from plumbfit.sources.dask.inputs import matrix_source

        return *matrix_source(X, sides, wanted), None
    parts, names, n_rows = arrays.read_matrix(X, wanted, width)
    given, n_columns = {"X": X}, arrays.n_columns(parts)
    for role, values in sides.items():
        given[what := role._value_] = values
        parts[role] = column = arrays.read_side(role, values, n_rows)
        check_length(len(column), what, n_rows, "X")
    index = check_aligned(given)
    kind = SparseSource if type(X) is not np.ndarray and is_sparse(X) else MemorySource
    return kind(parts, n_rows, locator(index)), names, n_columns, index


def _refuse_second_intercept(names: Collection[Hashable], intercept: bool) -> None:
    if intercept and "Intercept" in names:
        raise DataError(
            "A column is named Intercept, and so is the intercept that the fit adds. "
            "Remove or rename the column, or pass intercept=False."
        )


def for_arrays(X: Any, y: Any, sides: Mapping[Role, Any], intercept: bool) -> Setup:
    source, names, n_columns, index = _matrix_source(X, {Role.Y: y, **sides})
    if not n_columns and not intercept:
        raise DataError("X has no columns and there is no intercept, so there is nothing to fit.")
    if names is not None:
        _refuse_second_intercept(names, intercept)
    name = getattr(y, "name", None)
    if name is not None and is_dask(y) and hasattr(y, "chunks"):  # a Dask array's is a hash
        name = None
    design = MatrixDesign(n_columns, names, name if name and type(name) is str else "y", intercept)
    return Setup(source, design, {role: role for role in sides}, index)


def _select(
    table: Any, wants: dict[str, Want], sides: Mapping[Role, Any]
) -> tuple[Source, dict[Role, Hashable]]:
    keys = {role: values if isinstance(values, str) else role for role, values in sides.items()}
    for role, key in keys.items():
        if isinstance(key, str):
            wants[key] = wants.get(key, Want.LABELS) if role in LABELLING else Want.NUMBERS
    check_aligned({role.value: values for role, values in sides.items()}, table.index, "data")
    return table.select(wants, _read_sides(sides, table.is_remote)), keys  # type: ignore[return-value]


_Prepared = tuple[formulas.Formula, Calls, dict[str, Want]]


def _prepare(text: str, others: tuple[str, ...], functions: Mapping[str, Any]) -> _Prepared:
    formula = formulas.expand(text, others)
    wants = wanted_columns([formula.response, *formula.variables.values(), *formula.offsets])
    wants = dict.fromkeys(formula.absorbed_columns, Want.LABELS) | wants
    return formula, checked_calls(formula, functions), wants


@functools.lru_cache(maxsize=64)
def _shared(text: str, others: tuple[str, ...]) -> _Prepared:
    return _prepare(text, others, {})


def _prepared(text: str, others: tuple[str, ...], functions: Mapping[str, Any]) -> _Prepared:
    """Fits of one formula share this work, unless it has calls that keep what they learn."""
    if not functions and not (found := _shared(text, others))[1].order:
        return found
    return _prepare(text, others, functions)


@functools.lru_cache(maxsize=64)
def _fixed_design(
    text: str, others: tuple[str, ...], labels: tuple[Hashable, ...], intercept: bool
) -> FormulaDesign:
    return FormulaDesign(*_shared(text, others)[:2], labels, intercept)


def for_formula(
    text: str,
    data: Any,
    sides: Mapping[Role, Any],
    intercept: bool | None,
    functions: Mapping[str, Callable[..., Any]],
    options: ReadOptions,
    more: Mapping[str, Want] = _NO_MORE,
) -> Setup:
    """`more` are other columns to read, such as those that make groups."""
    left, named, has_dot = formulas.named_columns(text)
    side_columns = [values for values in sides.values() if isinstance(values, str)]
    formula, calls, wants = _prepared(text, (), functions)
    if intercept and not formula.intercept:
        raise OptionError("The formula removes the intercept, but intercept=True. Leave one out.")
    table = open_table(data, options, {*named, *side_columns, *more})
    if has_dot:
        taken = {"", *left, *side_columns, *wanted_columns(formula.offsets), *more}
        taken.update(formula.absorbed_columns)
        others = tuple(name for name in map(str, table.names) if name not in taken)
        formula, calls, wants = _prepared(text, others, functions)
    intercept = formula.intercept and intercept is not False and not formula.absorbed
    if not formula.terms and not intercept and not formula.absorbed:
        raise DataError("The formula has no terms and no intercept, so there is nothing to fit.")
    _refuse_second_intercept(formula.variables, intercept)
    for name in formula.removed:
        table.find(name)
    wants = wants | {name: want for name, want in more.items() if name not in wants}
    source, keys = _select(table, wants, sides)
    labels = tuple(filter(wants.__contains__, source.factors))
    if calls.order:
        weighing = tuple(key for role, key in keys.items() if role not in LABELLING)
        learn(calls, source, weighing, keys.get(Role.FREQUENCY))
        design = FormulaDesign(formula, calls, labels, intercept)
    else:
        design = _fixed_design(text, formula.others, labels, intercept).copy()
    design.date_columns = sorted(table.dates)
    return Setup(source, design, keys, table.index)


def for_new_rows(
    design: Design,
    data: Any,
    sides: Mapping[Role, Any],
    options: ReadOptions,
    more: Mapping[str, Want] = _NO_MORE,
) -> Setup:
    """`sides` has `Role.Y` if the response is needed: its values, or None to find it by name."""
    others: dict[Role, Any] = {role: values for role, values in sides.items() if role is not Role.Y}
    if isinstance(design, FormulaDesign):
        if sides.get(Role.Y) is not None:
            raise ArgumentTypeError("A formula finds its response in the data. Leave out y.")
        wants = {**more, **design.wants(response=Role.Y in sides)}
        is_bare = library_of(data) in ("", "numpy") and not is_frame(data) and not is_file(data)
        if len(wants) == 1 and is_bare and not _is_records(data) and not is_dask(data):
            data = dict.fromkeys(wants, data)
        table = open_table(data, options, wants)
        source, keys = _select(table, wants, others)
        return Setup(source, design, keys, table.index)

    assert isinstance(design, MatrixDesign)
    if sides.get(Role.Y, 0) is None:
        if not (isinstance(data, tuple) and len(data) == 2):
            raise ArgumentTypeError("This fit was made from X and y, so pass both again.")
        data, sides = data[0], {**sides, Role.Y: data[1]}
    if type(data) is not np.ndarray and is_file(data):
        wants = design.wants(response=False)
        batches = list(open_table(data, options, wants).select(wants, {}).batches())
        data = {name: arrays.joined([batch.columns[name] for batch in batches]) for name in wants}
    expected = design.width - 2
    source, _, n_columns, index = _matrix_source(data, sides, design)
    if n_columns != expected:
        raise DataError(
            f"The fit has {count(expected, 'column')} in X, but these rows have "
            f"{n_columns}. Give the same columns, in the same order."
        )
    return Setup(source, design, {role: role for role in others}, index)


def _is_records(data: Any) -> bool:
    return isinstance(data, list) and bool(data) and isinstance(data[0], Mapping)
