"""Read linear restrictions, such as "a = b, 2*c = 1", into rows of multipliers."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

import numpy as np

from plumbfit.design import syntax
from plumbfit.errors import FormulaError, OptionError, quoted, suggestion
from plumbfit.kernels.doubled import Array

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_UNKNOWN = r"`[^`]*`|(?:[^\s=,;+*/()\[-]|\([^=]*?\)|\[[^\]]*\])+"


def squeezed(name: str) -> str:
    """A name without the spaces and the kind of quotes, which people type in different ways."""
    return "".join(name.split()).replace('"', "'")


def read(text: str, names: Sequence[str]) -> Array:
    """One row for each restriction: a multiplier for each name, then the constant. Their sum is 0."""
    rows = []
    for restriction in re.split("[,;]", _with_placeholders(text, names)):
        try:
            sides = [_linear(_parsed(side), len(names)) for side in re.split("==?", restriction)]
        except (FormulaError, ZeroDivisionError):
            raise OptionError(
                f"{quoted(text)} is not a linear restriction. Write sums of coefficients and "
                'numbers, as in "a = b" or "a + 2*b = 1, c = 0".'
            ) from None
        rows += [side - sides[-1] for side in sides[:-1]] or sides
    matrix = np.array(rows)
    if not np.isfinite(matrix).all() or not matrix[:, :-1].any(axis=1).all():
        raise OptionError(
            f"Each restriction in {quoted(text)} must involve a coefficient, and finite numbers."
        )
    return matrix


def _parsed(side: str) -> ast.expr:
    return syntax.expression(syntax.parse(side, start="either"), side)


def _with_placeholders(text: str, names: Sequence[str]) -> str:
    """Names hold brackets, commas and signs of their own, so the longest known one is taken first."""
    if len(text) > syntax.MAX_LENGTH:
        raise OptionError(f"A hypothesis can have at most {syntax.MAX_LENGTH:,} characters.")
    known = {squeezed(name): j for j, name in enumerate(names)} | {
        name: j for j, name in enumerate(names)
    }
    known |= {f"`{name}`": j for name, j in known.items()}
    lengths = sorted({len(name) for name in known}, reverse=True)
    parts, start, tight = [], 0, squeezed(text)
    while start < len(tight):
        ends = (start + n for n in lengths if start + n <= len(tight))
        end = next(
            (e for e in ends if tight[start:e] in known and tight[e : e + 1] in "=,;+-*/)"), None
        )
        if end is not None:
            parts.append(f" b{known[tight[start:end]]} ")
        elif found := re.compile(rf"{_NUMBER}(?![\w.])|[=,;+*/()-]").match(tight, start):
            end = found.end()
            parts.append(found[0])
        else:
            word = re.compile(_UNKNOWN).match(tight, start)
            name = (word[0] if word else tight[start:]).strip("`")
            raise OptionError(
                f"The fit has no coefficient or term {quoted(name)}. {suggestion(name, names)}"
            )
        start = end
    return "".join(parts)


def _linear(node: ast.expr, size: int) -> Array:
    row = np.zeros(size + 1)
    match node:
        case ast.Name(id=name):
            row[int(name[1:])] = 1.0
            return row
        case ast.Constant(value=float() | int() as value):
            row[-1] = value
            return row
        case ast.UnaryOp(op=sign, operand=operand):
            return _linear(operand, size) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(op=operator):
            left, right = _linear(node.left, size), _linear(node.right, size)
            if isinstance(operator, ast.Add | ast.Sub):
                return left + right if isinstance(operator, ast.Add) else left - right
            if isinstance(operator, ast.Mult) and not left[:-1].any():
                return left[-1] * right
            if isinstance(operator, ast.Mult | ast.Div) and not right[:-1].any():
                return (
                    left * right[-1]
                    if isinstance(operator, ast.Mult)
                    else left * (1 / float(right[-1]))
                )
    raise FormulaError("not linear")
