"""The design of a formula."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from plumbfit.design import levels as leveling
from plumbfit.design import syntax
from plumbfit.design.base import Design
from plumbfit.design.calls import Calls
from plumbfit.design.coding import code_terms
from plumbfit.design.expressions import Evaluator
from plumbfit.design.formula import Formula
from plumbfit.design.layout import Group, Layout
from plumbfit.design.levels import UNSEEN, Levels
from plumbfit.errors import DataError, listing, quoted, suggestion
from plumbfit.kernels.block import MISSING, NO_COLUMN, Block, Coded
from plumbfit.kernels.doubled import Array, Doubled, Indices, Mask, nearest
from plumbfit.kernels.threads import cached_property
from plumbfit.sources.base import Batch, Categories, Want

# For each factor, the labels met, with their rank if the user has ordered them.
Seen: TypeAlias = dict[str, dict[Hashable, int | None]]

_FIRST_ROWS = 4096


def wanted_columns(nodes: Sequence[ast.expr]) -> dict[str, Want]:
    """A column that only ever stands alone in C(...) is read as labels."""
    wants: dict[str, Want] = {}
    for node in nodes:
        match node:
            case ast.Call(func=ast.Name(id="C"), args=[ast.Name() as column, *_]):
                wants.setdefault(syntax.column_name(column), Want.LABELS)
            case _:
                wants |= dict.fromkeys(syntax.columns_in(node), Want.ANY)
    return wants


class FormulaDesign(Design):
    """Open until `with_levels` is called: each block then has the levels of its own rows."""

    refuses_ids = True  # a factor that has a level for nearly every row

    def __init__(
        self, formula: Formula, calls: Calls, label_columns: Collection[Hashable], intercept: bool
    ) -> None:
        """`calls` have learned their state. `label_columns` are those that hold labels."""
        self.formula, self.calls, self.intercept = formula, calls, intercept
        self.label_columns = [str(name) for name in label_columns]
        self.date_columns: list[str] = []
        self.response = calls.label(formula.response)
        self.factors = [
            name
            for name, node in formula.variables.items()
            if syntax.function_name(node) == "C" or name in label_columns
        ]
        self._suffixes = {
            name: calls.suffixes(node)
            for name, node in formula.variables.items()
            if name not in self.factors
        }
        self._pieces = code_terms(formula.terms, self.factors, intercept or bool(formula.absorbed))
        nodes = [formula.response, *formula.variables.values(), *formula.offsets]
        self._columns = wanted_columns(nodes[1:]), wanted_columns(nodes)  # then with the response
        self.levels: dict[str, Levels] = {}
        self.is_open = bool(self.factors)
        one_each = {name: [0] for name in self.factors}
        self._adopt(Layout(self._pieces, self._suffixes, one_each, None))

    def _adopt(self, layout: Layout) -> None:
        self._layout, self.width = layout, layout.width
        variables = self.formula.variables
        rounded = np.zeros(self.width, dtype=np.bool_)
        rounded[-1] = (
            bool(self.formula.offsets or self.formula.absorbed)
            or type(self.formula.response) is not ast.Name
        )
        for term, span in zip(self.formula.terms, layout.spans, strict=True):
            numeric = [variables[name] for name in term if name not in self.factors]
            rounded[span] = len(numeric) > 1 or any(type(node) is not ast.Name for node in numeric)
        self.copies = bool(rounded.any())
        self.rounded = rounded if self.copies else None
        self._bare: list[str] | None = None  # the block's columns, if it has only the user's own
        if not self.copies and not self.factors:
            nodes = [variables[name] for (name,) in self.formula.terms]
            self._bare = [syntax.label(node) for node in (*nodes, self.formula.response)]

    def copy(self) -> FormulaDesign:
        design = object.__new__(FormulaDesign)  # a small fit would feel `copy.copy`
        vars(design).update(vars(self))
        return design

    def with_levels(self, levels: Mapping[str, Sequence[Hashable]]) -> FormulaDesign:
        design = self.copy()
        references = self.calls.references
        design.levels = {
            name: Levels(name, levels[name], references.get(name)) for name in self.factors
        }
        design.is_open = False
        first = {name: found.reference for name, found in design.levels.items()}
        design._adopt(Layout(self._pieces, self._suffixes, levels, first))
        return design

    @property
    def labels(self) -> tuple[Hashable, ...]:
        """Of the terms, as in the moments that the open design gathered."""
        return tuple(self._layout.keys)

    @cached_property
    def names(self) -> list[str]:
        return ["Intercept", *self._layout.names()]

    @property
    def terms(self) -> dict[str, Sequence[int]]:
        return dict(zip(map(":".join, self.formula.terms), self._layout.spans, strict=True))

    def wants(self, response: bool) -> dict[str, Want]:
        names = [*self._columns[response], *self.formula.absorbed_columns]
        kinds = dict.fromkeys(self.date_columns, Want.DATES) | dict.fromkeys(
            self.label_columns, Want.LABELS
        )
        return {name: kinds.get(name, Want.NUMBERS) for name in names}

    @property
    def columns_inside_terms(self) -> list[str]:
        """The numeric columns that are not terms themselves, so the moments lack their ranges."""
        if not self.copies and not self.factors:
            return []
        terms, wants = set(self.formula.terms), self.wants(response=False).items()
        return [name for name, want in wants if want.is_numeric and (name,) not in terms]

    def encode(self, batch: Batch, exact: bool = False, response: bool = True) -> Block:
        if self._bare is not None:
            bare = [batch.columns[name] for name in self._bare[: None if response else -1]]
            if Categories not in map(type, bare):
                return Block(len(batch.rows), len(bare) + 1, bare)
        evaluator = Evaluator(self.calls, batch.columns, exact)
        variables = self.formula.variables
        columns = {name: evaluator.columns(variables[name]) for name in self._suffixes}
        categories = self._categories(batch)
        layout = self._layout
        if self.is_open:
            if self.refuses_ids and batch.rows.start == 0:
                for name, column in categories.items():
                    leveling.refuse_id(name, column)
            labels = {name: column.labels for name, column in categories.items()}
            layout = Layout(self._pieces, self._suffixes, labels, None)

        dense, at, coded = [], [], []
        cells: dict[Any, Indices] = {}
        for group in layout.groups:
            values = _product([columns[name][j] for name, j in group.numeric], exact)
            if not group.factors:
                dense.append(values)
                at.append(group.start)
                continue
            if group.factors not in cells:
                cells[group.factors] = self._cells(group, categories)
            offsets = cells[group.factors]
            positions = offsets + group.start
            if offsets.min(initial=0) < 0:
                positions = np.where(offsets < 0, offsets, positions)
            low = values.lo if isinstance(values, Doubled) else None
            coded.append(Coded(positions, nearest(values), low))
        if response:
            target = evaluator.columns(self.formula.response)[0]
            if (offset := self.offset(batch, exact)) is not None:
                target = evaluator.operand(self.formula.response) - offset
            dense.append(target)
            at.append(layout.width - 1)
        return Block(
            len(batch.rows),
            layout.width - (not response),
            [nearest(values) for values in dense],
            at=np.array(at, dtype=np.intp) if coded else None,
            lows=[(j, values.lo) for j, values in enumerate(dense) if isinstance(values, Doubled)],
            coded=coded,
            labels=tuple(layout.keys) if self.is_open else (),
        )

    def offset(self, batch: Batch, exact: bool = False) -> Any:
        formula = self.formula
        if not formula.offsets and not formula.absorbed:
            return None
        parts = list(map(Evaluator(self.calls, batch.columns, exact).operand, formula.offsets))
        if self.absorbed is not None:
            parts.append(self.absorbed.of(batch, formula.absorbed))
        for name in formula.absorbed_columns if self.absorbed is None else ():
            column = batch.columns[name]  # a row without a level must count as missing
            gaps = column.codes < 0 if isinstance(column, Categories) else ~np.isfinite(column)
            parts += [np.where(gaps, np.nan, 0.0)] if gaps.any() else []
        return functools.reduce(operator.add, parts) if parts else None

    def unlinked(self, batch: Batch) -> Mask | None:
        absorbed = self.absorbed
        return None if absorbed is None else absorbed.unlinked(batch, self.formula.absorbed)

    def _categories(self, batch: Batch) -> dict[str, Categories]:
        evaluator = Evaluator(self.calls, batch.columns)
        return {name: evaluator.categories(self.formula.variables[name]) for name in self.factors}

    def _cells(self, group: Group, categories: Mapping[str, Categories]) -> Indices:
        """For each row, how far its column lies from the group's start."""
        tables = []
        for name, reduced, stride in group.factors:
            column = categories[name]
            if self.is_open and stride == 1 and column.codes.min(initial=0) >= 0:
                tables.append(column.codes.astype(np.int32, copy=False))
                continue
            if self.is_open:
                numbers = np.append(np.arange(len(column.labels)), MISSING)
            else:
                numbers = self.levels[name].numbers(column)
            table = np.where(numbers < 0, MISSING, numbers * stride).astype(np.int32)
            if reduced:
                table[numbers == self.levels[name].reference] = NO_COLUMN
                table[numbers > self.levels[name].reference] -= stride
            tables.append(table.take(column.codes))
        if len(tables) == 1:
            return tables[0]
        worst = functools.reduce(np.minimum, tables)
        return np.where(worst < 0, worst, functools.reduce(np.add, tables))

    def seen(self, batch: Batch, skipped: Indices) -> Seen:
        return {
            name: {
                column.labels[code]: code if column.ordered else None
                for code in _in_use(column, skipped).tolist()
            }
            for name, column in self._categories(batch).items()
        }

    def refuse_unseen(self, batch: Batch, rows: Indices) -> None:
        if self.absorbed is not None:
            self.absorbed.refuse_unseen(batch, self.formula.absorbed, rows)
        for name, column in self._categories(batch).items():
            unseen = rows[self.levels[name].numbers(column)[column.codes[rows]] == UNSEEN]
            if len(unseen):
                label = column.labels[column.codes[unseen[0]]]
                raise DataError(
                    f"{name} has the level {quoted(label)} in {batch.place(unseen[0])}, which was "
                    f"not in the fit. {suggestion(label, self.levels[name].labels)} "
                    "Correct the row, leave it out, or fit again with that level."
                )

    def explain(self, batch: Batch, index: int) -> str:
        row = {key: column[index : index + 1] for key, column in batch.columns.items()}
        evaluator = Evaluator(self.calls, row)
        formula = self.formula
        for root in (formula.response, *formula.variables.values(), *formula.offsets):
            names = syntax.columns_in(root)
            if not all(name in row for name in names):
                continue
            # Going from the leaves up finds the step that left its domain.
            for node in reversed(list(ast.walk(root))):
                if not isinstance(node, ast.BinOp | ast.Call) or syntax.function_name(node) == "C":
                    continue
                if not np.isfinite(evaluator.columns(node)).all():
                    inputs = [
                        f"{name} is {row[name][0]:g}"
                        for name in dict.fromkeys(syntax.columns_in(node))
                        if name not in self.label_columns
                    ]
                    return (
                        f"{ast.unparse(node)} has no finite value in {batch.place(index)}"
                        f"{', where ' if inputs else ''}{listing(inputs)}. Correct or leave out "
                        "such rows, or use a transform that is defined there."
                    )
        return super().explain(batch, index)


def _in_use(column: Categories, skipped: Indices) -> Indices:
    if not len(skipped) and len(column) > 4 * _FIRST_ROWS:  # these often have every level
        found = column[:_FIRST_ROWS].in_use()
        if len(found) == len(column.labels):
            return found
    return np.flatnonzero(column.counts() - column[skipped].counts())


def _product(factors: list[Any], exact: bool) -> Any:
    if len(factors) < 2:
        return factors[0] if factors else None
    first: Array | Doubled = factors[0]
    if not isinstance(first, Doubled):
        first = first.astype(np.float64, copy=False)
    return functools.reduce(operator.mul, factors[1:], Doubled.of(first) if exact else first)
