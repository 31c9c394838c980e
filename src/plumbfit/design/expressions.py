"""Evaluate a formula's expressions on a batch."""

from __future__ import annotations

import ast
import contextlib
import operator
import re
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from plumbfit.design import syntax
from plumbfit.design.calls import AS_IS, MATHS, Calls
from plumbfit.errors import DataError, quoted
from plumbfit.kernels.doubled import Array, Doubled
from plumbfit.sources.base import Categories
from plumbfit.sources.columns import days, factorise
from plumbfit.sources.text import canonical

MAX_EXACT_POWER = 1024

_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?", re.ASCII)
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.Pow: np.power, ast.FloorDiv: np.floor_divide, ast.Mod: np.mod,
    ast.BitAnd: np.logical_and, ast.BitOr: np.logical_or,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip
_EXACT_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div)


class Evaluator:
    """Values on one batch. Where `exact`, sums, products and whole powers are `Doubled`.

    A value that is not finite stays so through every step, which is how its row is found later.
    """

    def __init__(self, calls: Calls, columns: Mapping[Hashable, Any], exact: bool = False) -> None:
        self.calls, self.data, self.exact = calls, columns, exact

    def plain(self, node: ast.expr) -> Any:
        return (Evaluator(self.calls, self.data) if self.exact else self).number(node)

    def columns(self, node: ast.expr) -> list[Any]:
        """A numeric variable's columns. A bare column is passed on uncopied, whatever its type."""
        if isinstance(node, ast.Name):
            return [self._column(node)]
        if not isinstance(node, ast.Call) or not self.calls.is_basis(node):
            return [self.number(node)]
        if node not in self.calls.bases:
            return list(np.atleast_2d(self.own(node).T))
        basis = self.calls.bases[node]
        x = self.operand(node.args[0]) if basis.is_exact else self.plain(node.args[0])
        return basis.columns(x, self.calls.states.get(self.calls.label(node), ()))

    def categories(self, node: ast.expr) -> Categories:
        inner = node.args[0] if isinstance(node, ast.Call) else node
        values = self._raw(inner)
        if isinstance(values, Categories):
            return values
        found = factorise(
            np.where(np.isfinite(values), values, np.nan) if values.dtype.kind == "f" else values
        )
        if (kind := self._kind(inner)) is not float:
            found.labels = list(map(kind, found.labels))
        return found

    def _kind(self, node: ast.expr) -> type:
        """The type that Python would give the values, by which a factor's levels are named."""
        match node:
            case ast.Compare() | ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                return bool
            case ast.Name():
                return {"b": bool, "f": float}.get(self._column(node).dtype.kind, int)
            case ast.Constant():
                return type(node.value)
            case ast.Call(func=ast.Name(id="I")):
                return self._kind(node.args[0])
            case ast.Call() | ast.BinOp(op=ast.Div() | ast.Pow()):
                return float
        return float if float in map(self._kind, syntax.operands(node)) else int

    def operand(self, node: ast.expr) -> Any:
        return Doubled.of(self.number(node)) if self.exact else self.number(node)

    def number(self, node: ast.expr) -> Any:
        match node:
            case ast.Name():
                return self._column(node).astype(np.float64, copy=False)
            case ast.Constant(value=float() | int() as value):
                return np.float64(value)
            case ast.UnaryOp(op=sign, operand=operand):
                return -self.number(operand) if isinstance(sign, ast.USub) else self.number(operand)
            case ast.BinOp():
                return self._binary(node)
            case ast.Compare():
                return self._compare(node)
        assert isinstance(node, ast.Call)
        name = syntax.function_name(node) or ""
        if self.calls.is_basis(node):
            if self.calls.suffixes(node) is not None:
                raise self.calls.fail(
                    node, f"{name} gives several columns, so it must stand alone."
                )
            return self.columns(node)[0]
        if name in AS_IS:
            return self.number(node.args[0])
        x = self.plain(node.args[0])
        return MATHS[name](x) + 0 * x if name.endswith("exp") else MATHS[name](x)

    def _raw(self, node: ast.expr) -> Any:
        return (
            self.data[syntax.column_name(node)] if isinstance(node, ast.Name) else self.plain(node)
        )

    def _column(self, node: ast.Name) -> Any:
        values = self._raw(node)
        if isinstance(values, Categories):
            example = f", such as {quoted(values.labels[0])}" if values.labels else ""
            raise self.calls.fail(
                node, f"Numbers are needed here, but {node.id} holds labels{example}."
            )
        return values

    def _binary(self, node: ast.BinOp) -> Any:
        apply = _OPERATORS[type(node.op)]
        if isinstance(node.op, _EXACT_OPERATORS):
            right = self.number(node.right)
            result = apply(self.operand(node.left), right)
            return result + right * 0.0 if isinstance(node.op, ast.Div) else result
        right = self.plain(node.right)
        is_power = isinstance(node.op, ast.Pow) and np.ndim(right) == 0
        if is_power and right % 1 == 0 and 1 <= abs(right) <= MAX_EXACT_POWER:
            return _whole_power(self.operand(node.left), int(right))
        left = self.plain(node.left)
        return apply(left, right) + (0 * left + 0 * right)

    def _compare(self, node: ast.Compare) -> Array:
        apply = _OPERATORS[type(node.ops[0])]
        is_equality = apply in (operator.eq, operator.ne)
        left, right = (
            self._raw(side) if (text := syntax.text_of(side)) is None else text
            for side in syntax.operands(node)
        )
        if isinstance(left, Categories) or isinstance(right, Categories):
            if not is_equality:
                raise self.calls.fail(node, "Labels can be compared only with == and !=.")
            numbers: dict[Hashable, int] = {}
            left, right = _numbered(left, numbers), _numbered(right, numbers)
        left, right = (self._comparable(side, node, is_equality) for side in (left, right))
        return apply(left, right) + (0.0 * left + 0.0 * right)

    def _comparable(self, value: Any, node: ast.expr, is_equality: bool) -> Any:
        if not isinstance(value, str):
            return np.asarray(value, dtype=np.float64)
        # NumPy alone would also take '2024' for a date, and 'today'.
        with contextlib.suppress(ValueError):
            if _DATE.fullmatch(value):
                return days(np.datetime64(value))
            if is_equality and np.isfinite(number := np.array(canonical(value), float)):
                return number  # a column of codes such as '007' is read as numbers
        message = f"Numbers cannot be compared with {quoted(value)}. Write a date as '2024-01-31'."
        raise self.calls.fail(node, message)

    def own(self, node: ast.Call) -> Array:
        """Call one of the user's functions, on the rows where its arguments are finite."""
        constants = self.calls.constants
        values = [constants[n] if n in constants else self.plain(n) for n in syntax.operands(node)]
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        rows = np.logical_and.reduce(np.isfinite(arrays))
        values = [value[rows] if isinstance(value, np.ndarray) else value for value in values]
        named = {
            k.arg or "": v for k, v in zip(node.keywords, values[len(node.args) :], strict=True)
        }
        label, n_rows = self.calls.label(node), int(rows.sum())
        known = self.calls.states.get(label)
        shape = (int(known[0]),) if known and known[0] else ()
        if not n_rows:
            return np.full((len(rows), *shape), np.nan)
        function = self.calls.functions[syntax.function_name(node) or ""]
        given = function(*values[: len(node.args)], **named)
        try:
            found = np.asarray(given)
        except ValueError:  # rows of unequal length
            found = np.empty(len(given), dtype=object)
        fits = found.ndim in (1, 2) and len(found) == n_rows and found.size
        if not fits or found.dtype.kind not in "fiub" or (known and found.shape[1:] != shape):
            raise DataError(
                f"{label} gave {found.dtype} values of shape {found.shape} for {n_rows} rows. It "
                "must give real numbers, one row for each row, and always as many columns."
            )
        result = np.full((len(rows), *found.shape[1:]), np.nan)
        result[rows] = found
        return result


def _numbered(side: Any, numbers: dict[Hashable, int]) -> Any:
    """Labels as numbers that are equal where the labels are."""
    if isinstance(side, np.generic):
        side = side.item()
    elif isinstance(side, np.ndarray):
        side = factorise(side)
    if not isinstance(side, Categories):
        return numbers.setdefault(canonical(side), len(numbers))
    table = [numbers.setdefault(canonical(label), len(numbers)) for label in side.labels]
    return np.array([*table, np.nan])[side.codes]


def _whole_power(base: Any, exponent: int) -> Any:
    result = base
    for bit in bin(abs(exponent))[3:]:
        result = result * result * base if bit == "1" else result * result
    if exponent > 0:
        return result
    return (Doubled.of(1.0) if isinstance(base, Doubled) else 1.0) / result + base * 0.0
