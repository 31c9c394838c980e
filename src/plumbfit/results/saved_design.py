"""A design as plain values, and back. Only text is kept of a formula, and it is parsed again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from plumbfit.design import formula as formulas
from plumbfit.design import syntax
from plumbfit.design.base import Design, MatrixDesign
from plumbfit.design.checking import checked_calls
from plumbfit.design.effects import Absorbed
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.layout import MAX_COLUMNS
from plumbfit.errors import listing, printable
from plumbfit.results.codec import Malformed
from plumbfit.results.documents import FunctionsNeeded

Functions = Mapping[str, Callable[..., Any]]


@dataclass
class SavedMatrix:
    intercept: bool
    response: str
    n_columns: int
    columns: list[str] | None


@dataclass
class SavedFormula:
    intercept: bool
    formula: str
    dot: list[str]
    functions: list[str]
    label_columns: list[str]
    date_columns: list[str]
    learned: dict[str, list[float]]
    levels: dict[str, list[Any]]  # text, bools or numbers
    absorbed: Absorbed | None


def describe(design: Design) -> SavedMatrix | SavedFormula:
    if isinstance(design, FormulaDesign):
        return describe_formula(design)
    assert isinstance(design, MatrixDesign)
    columns = None if design.columns is None else design.names[1:]
    return SavedMatrix(design.intercept, design.response, design.width - 2, columns)


def describe_formula(design: FormulaDesign) -> SavedFormula:
    return SavedFormula(
        design.intercept,
        design.formula.text,
        list(design.formula.others),
        sorted({syntax.function_name(node) or "" for node in design.calls.own}),
        design.label_columns,
        design.date_columns,
        design.calls.states,
        {name: list(levels.labels) for name, levels in design.levels.items()},
        design.absorbed,
    )


def open_design(saved: SavedFormula, functions: Functions, loader: str) -> FormulaDesign:
    """Without its levels. `loader` is the public function that takes `functions`."""
    if needed := [name for name in saved.functions if name not in functions]:
        raise FunctionsNeeded(
            f"uses {listing(needed)}, which a file holds only by name. Pass it again, as in "
            f'{loader}(path, functions={{"{printable(needed[0])}": ...}}).'
        )
    formula = formulas.expand(saved.formula, tuple(saved.dot))
    calls = checked_calls(formula, {name: functions[name] for name in saved.functions})
    calls.states = saved.learned
    for node in calls.order:
        state = calls.states.get(calls.label(node), [])
        if not (calls.bases[node].accepts(state) if node in calls.bases else _is_width(state)):
            raise Malformed("design.learned")
    design = FormulaDesign(formula, calls, saved.label_columns, saved.intercept)
    design.date_columns = saved.date_columns
    return design


def _is_width(state: list[float]) -> bool:
    return len(state) == 1 and state[0] in range(MAX_COLUMNS + 1)


def _is_whole(absorbed: Absorbed) -> bool:
    sizes = {k: len(effect.labels) for k, effect in enumerate(absorbed.effects)}
    return all(
        effect.values.shape == (size,) and 0 < effect.n_levels <= size
        for effect, size in zip(absorbed.effects, sizes.values(), strict=True)
    ) and all(
        len(split.factors) == 2 and [*map(len, split.groups)] == [*map(sizes.get, split.factors)]
        for split in absorbed.splits
    )


def rebuild(saved: SavedMatrix | SavedFormula, functions: Functions) -> Design:
    if isinstance(saved, SavedMatrix):
        if saved.columns is not None and len(saved.columns) != saved.n_columns:
            raise Malformed("design.columns")
        return MatrixDesign(saved.n_columns, saved.columns, saved.response, saved.intercept)
    design = open_design(saved, functions, "plumbfit.load")
    if not all(0 < len(set(labels)) == len(labels) for labels in saved.levels.values()):
        raise Malformed("design.levels")
    effects = [] if saved.absorbed is None else saved.absorbed.effects
    is_named = [effect.name for effect in effects] == list(map(":".join, design.formula.absorbed))
    if not is_named or (saved.absorbed is not None and not _is_whole(saved.absorbed)):
        raise Malformed("design.absorbed")
    design.absorbed = saved.absorbed
    return design.with_levels(saved.levels)
