"""Refuse the expressions that cannot be evaluated, before any data are read."""

from __future__ import annotations

import ast
import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from plumbfit.design import syntax
from plumbfit.design.bases import BASES, Basis, BasisError
from plumbfit.design.calls import BUILT_IN, Calls
from plumbfit.design.expressions import Evaluator
from plumbfit.design.formula import Formula
from plumbfit.errors import suggestion


def checked_calls(formula: Formula, functions: Mapping[str, Callable[..., Any]]) -> Calls:
    calls = Calls(formula.text, functions)
    _check(calls, formula.response)
    for node in (*formula.variables.values(), *formula.offsets):
        _check(calls, node, whole_term=True)
    used = {syntax.function_name(node) for node in calls.own}
    calls.functions = {name: function for name, function in functions.items() if name in used}
    return calls


def _check(calls: Calls, node: ast.expr, whole_term: bool = False) -> None:
    if isinstance(node, ast.List) or syntax.text_of(node) is not None:
        raise calls.fail(node, "A number or a column is needed here. Column names take `...`.")
    if isinstance(node, ast.Call):
        is_own = syntax.function_name(node) in calls.functions
        return _check_own(calls, node) if is_own else _check_built_in(calls, node, whole_term)
    for child in syntax.operands(node):
        if not isinstance(node, ast.Compare) or syntax.text_of(child) is None:
            _check(calls, child)
    return None


def _check_own(calls: Calls, node: ast.Call) -> None:
    if not syntax.columns_in(node):
        raise calls.fail(node, "A function of your own must be given a column.")
    for argument in syntax.operands(node):
        if syntax.columns_in(argument):
            _check(calls, argument)
        else:
            calls.constants[argument] = _constant(calls, argument)
    _check_signature(calls, node)
    calls.own.add(node)
    calls.order.append(node)


def _check_signature(calls: Calls, node: ast.Call) -> None:
    try:
        signature = inspect.signature(calls.functions[syntax.function_name(node) or ""])
    except (TypeError, ValueError):  # compiled functions may have none
        return
    try:
        signature.bind(*node.args, **{keyword.arg or "": None for keyword in node.keywords})
    except TypeError as error:
        raise calls.fail(node, f"{calls.label(node)} cannot be called: {error}.") from None


def _check_built_in(calls: Calls, node: ast.Call, whole_term: bool) -> None:
    name = syntax.function_name(node) or ""
    if name not in BUILT_IN:
        known = [*(known for known in BUILT_IN if "." not in known), *calls.functions]
        message = (
            f"There is no function {name}. {suggestion(name, known)} "
            f'Pass one of your own as functions={{"{name}": ...}}.'
        )
        raise calls.fail(node, message)
    if not node.args or (name in ("C", *BASES) and not syntax.columns_in(node.args[0])):
        raise calls.fail(node, f"{name} needs a column as its first argument.")
    _check(calls, node.args[0])
    if name in BASES:
        calls.bases[node] = _basis(calls, node, name)
        calls.order.append(node)
    elif settings := _settings(calls, node, ["ref"] if name == "C" else []):
        if isinstance(settings["ref"], list):
            raise calls.fail(node, "In C, ref must be one level, as in C(town, ref='Bedok').")
        calls.references[calls.label(node)] = settings["ref"]
    if not whole_term and (name in ("C", "offset") or calls.suffixes(node) is not None):
        raise calls.fail(node, f"{name}(...) must stand by itself, on the right side.")


def _basis(calls: Calls, node: ast.Call, name: str) -> Basis:
    fields = dataclasses.fields(BASES[name])
    settings = _settings(calls, node, [field.name for field in fields])
    for field in fields:
        if field.default is dataclasses.MISSING and field.name not in settings:
            raise calls.fail(node, f"{name} needs a {field.name}, as in {name}(x, {field.name}=7).")
    try:
        return BASES[name](**settings)
    except BasisError as error:
        raise calls.fail(node, f"In {name}, {error}.") from None


def _settings(calls: Calls, node: ast.Call, names: list[str]) -> dict[str, Any]:
    """The arguments after the first, by name."""
    function = syntax.function_name(node)
    if extra := node.args[1 + len(names) :]:
        takes = ", ".join(["x", *names])
        raise calls.fail(extra[0], f"Too many arguments for {function}({takes}).")
    given = dict(zip(names, node.args[1:], strict=False))
    for keyword in node.keywords:
        if keyword.arg in given:
            raise calls.fail(keyword, f"{keyword.arg} is given twice.")
        if keyword.arg not in names:
            message = f"{function} has no argument {keyword.arg}. {suggestion(keyword.arg, names)}"
            raise calls.fail(keyword, message.rstrip())
        given[keyword.arg] = keyword.value
    return {name: _constant(calls, value) for name, value in given.items()}


def _constant(calls: Calls, node: ast.expr) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.List):
        return [_constant(calls, item) for item in node.elts]
    if syntax.columns_in(node):
        raise calls.fail(node, "A number is needed here, or text in quotes, not a column.")
    _check(calls, node)
    with np.errstate(all="ignore"):
        value = float(Evaluator(calls, {}).number(node))
    if not np.isfinite(value):
        raise calls.fail(node, "This has no finite value.")
    return int(value) if value.is_integer() else value
