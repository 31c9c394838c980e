"""Check the expressions in a formula, and evaluate them on a batch."""

from __future__ import annotations

import ast
import dataclasses
import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from plumbfit.design import syntax
from plumbfit.design.bases import BASES, Basis, BasisError
from plumbfit.errors import DataError, FormulaError, quoted, suggestion
from plumbfit.kernels.doubled import Array, Doubled
from plumbfit.sources.base import Categories
from plumbfit.sources.columns import days, factorise
from plumbfit.sources.text import canonical

MAX_EXACT_POWER = 1024

MATHS: dict[str, Callable[[Array], Array]] = {
    name: getattr(np, name)
    for name in ("log", "log10", "log2", "log1p", "exp", "sqrt", "abs", "sin", "cos")
}
MATHS |= {f"np.{name}": function for name, function in MATHS.items()}
_AS_IS = ("I", "offset")
BUILT_IN = (*_AS_IS, "C", *MATHS, *BASES)
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.Pow: np.power, ast.FloorDiv: np.floor_divide, ast.Mod: np.mod,
    ast.BitAnd: np.logical_and, ast.BitOr: np.logical_or,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip
_EXACT_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div)


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


class Calls:
    """The function calls of one formula: their checked arguments, and what they have learned."""

    def __init__(self, text: str, functions: Mapping[str, Callable[..., Any]]) -> None:
        self.text, self.functions = text, functions
        self.bases: dict[ast.Call, Basis] = {}
        self.own: list[ast.Call] = []  # calls of the user's functions
        self.order: list[ast.Call] = []  # both kinds, inner calls first
        self.states: dict[str, list[float]] = {}  # by label; for the user's, the column count
        self.references: dict[str, Hashable] = {}  # by the label of a C(...)
        self._labels: dict[ast.expr, str] = {}

    def label(self, node: ast.expr) -> str:
        if node not in self._labels:
            self._labels[node] = syntax.label(node)
        return self._labels[node]

    def fail(self, node: ast.expr, message: str) -> FormulaError:
        return syntax.error_at(self.text, node.col_offset, message)

    def check(self, node: ast.expr, whole_term: bool = False) -> None:
        """Refuse what cannot be evaluated, before any data are read."""
        if isinstance(node, ast.List) or _is_text(node):
            raise self.fail(node, "A number or a column is needed here. Column names take `...`.")
        if isinstance(node, ast.Call):
            self._check_call(node, whole_term)
            return
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr) and not (
                isinstance(node, ast.Compare) and _is_text(child)
            ):
                self.check(child)

    def _check_call(self, node: ast.Call, whole_term: bool) -> None:
        name = syntax.function_name(node) or ""
        if name in self.functions:
            for argument in [*node.args, *(keyword.value for keyword in node.keywords)]:
                if syntax.columns_in(argument):
                    self.check(argument)
                else:
                    self.constant(argument)
            self.own.append(node)
            self.order.append(node)
            return
        if name not in BUILT_IN:
            known = [*(known for known in BUILT_IN if "." not in known), *self.functions]
            message = (
                f"There is no function {name}. {suggestion(name, known)} "
                f'Pass one of your own as functions={{"{name}": ...}}.'
            )
            raise self.fail(node, message)
        if not node.args or (name in ("C", *BASES) and not syntax.columns_in(node.args[0])):
            raise self.fail(node, f"{name} needs a column as its first argument.")
        self.check(node.args[0])
        if name in BASES:
            fields = [field.name for field in dataclasses.fields(BASES[name])]  # type: ignore[arg-type]
            try:
                self.bases[node] = BASES[name](**self._settings(node, fields))
            except BasisError as error:
                raise self.fail(node, f"In {name}, {error}.") from None
            except TypeError:
                raise self.fail(node, f"{name} needs a {fields[0]}.") from None
            self.order.append(node)
        else:
            settings = self._settings(node, ["ref"] if name == "C" else [])
            if "ref" in settings:
                self.references[self.label(node)] = settings["ref"]
        several = node in self.bases and self.bases[node].suffixes is not None
        if (several or name in ("C", "offset")) and not whole_term:
            raise self.fail(node, f"{name}(...) must stand by itself, on the right side.")

    def _settings(self, node: ast.Call, names: list[str]) -> dict[str, Any]:
        function = syntax.function_name(node)
        if len(node.args) > 1 + len(names):
            takes = ", ".join(["x", *names])
            raise self.fail(
                node.args[1 + len(names)], f"Too many arguments for {function}({takes})."
            )
        settings = dict(zip(names, map(self.constant, node.args[1:]), strict=False))
        for keyword in node.keywords:
            if keyword.arg in settings:
                raise self.fail(keyword.value, f"{keyword.arg} is given twice.")
            if keyword.arg not in names:
                message = (
                    f"{function} has no argument {keyword.arg}. {suggestion(keyword.arg, names)}"
                )
                raise self.fail(keyword.value, message)
            settings[keyword.arg] = self.constant(keyword.value)
        return settings

    def constant(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.List):
            return [self.constant(item) for item in node.elts]
        if syntax.columns_in(node):
            raise self.fail(node, "A number is needed here, or text in quotes, not a column.")
        self.check(node)
        with np.errstate(all="ignore"):
            value = float(Evaluator(self, {}).plain(node))
        if not np.isfinite(value):
            raise self.fail(node, "This has no finite value.")
        return int(value) if value.is_integer() else value

    def suffixes(self, node: ast.expr) -> Any:
        """What tells a variable's columns apart, or None if it is a single column."""
        if node in self.bases:
            return self.bases[node].suffixes  # type: ignore[index]
        width = int(self.states[self.label(node)][0]) if node in self.own else 0
        return range(width) if width else None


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
        if node in self.calls.own:
            return list(np.atleast_2d(self.own(node).T))  # type: ignore[arg-type]
        if node not in self.calls.bases:
            return [self.number(node)]
        assert isinstance(node, ast.Call)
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
        if isinstance(inner, ast.Compare):
            found.labels = [bool(label) for label in found.labels]
        return found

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
        if node in self.calls.own or node in self.calls.bases:
            if self.calls.suffixes(node) is not None:
                raise self.calls.fail(
                    node, f"{name} gives several columns, so it must stand alone."
                )
            return self.columns(node)[0]
        if name in _AS_IS:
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
        sides = [node.left, node.comparators[0]]
        left, right = (side.value if _is_text(side) else self._raw(side) for side in sides)  # type: ignore[attr-defined]
        if isinstance(left, Categories) or isinstance(right, Categories):
            if apply not in (operator.eq, operator.ne):
                raise self.calls.fail(node, "Labels can be compared only with == and !=.")
            numbers: dict[Hashable, int] = {}
            left, right = _numbered(left, numbers), _numbered(right, numbers)
        left, right = (self._date(side, node) for side in (left, right))
        return apply(left, right) + (0.0 * left + 0.0 * right)

    def _date(self, value: Any, node: ast.expr) -> Any:
        if not isinstance(value, str):
            return np.asarray(value, dtype=np.float64)
        try:
            return days(np.datetime64(value))
        except ValueError:
            message = (
                f"Numbers cannot be compared with {quoted(value)}. Write a date as '2024-01-31'."
            )
            raise self.calls.fail(node, message) from None

    def own(self, node: ast.Call) -> Array:
        """Call one of the user's functions, on the rows where its arguments are finite."""
        nodes = [*node.args, *(keyword.value for keyword in node.keywords)]
        values = [self.plain(n) if syntax.columns_in(n) else self.calls.constant(n) for n in nodes]
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        if not arrays:
            raise self.calls.fail(node, "A function of your own must be given a column.")
        rows = np.isfinite(arrays).all(axis=0)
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
        found = np.asarray(function(*values[: len(node.args)], **named))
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
    if isinstance(side, np.ndarray):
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
