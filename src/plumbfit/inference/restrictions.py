"""Read linear restrictions, such as "a = b, 2*c = 1", into rows of multipliers."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from plumbfit.design import syntax
from plumbfit.errors import FormulaError, OptionError, count, printable, quoted, suggestion
from plumbfit.kernels.doubled import Array

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_UNKNOWN = r"`[^`]*`|(?:[^\s=,;+*/()\[-]|\([^=]*?\)|\[[^\]]*\])+"


def squeezed(name: str) -> str:
    """A name without the spaces and the kind of quotes, which people type in different ways."""
    return "".join(name.split()).replace('"', "'")


def spelled(text: str, names: Collection[str]) -> str | None:
    """The one name that `text` stands for. Exact spelling decides between names that look alike."""
    text = text.strip()
    for spelling in (text, text.removeprefix("`").removesuffix("`")):
        if spelling in names:
            return spelling
    alike = [name for name in names if squeezed(text) in (squeezed(name), f"`{squeezed(name)}`")]
    return alike[0] if len(alike) == 1 else None


def read(text: str, names: Sequence[str], terms: Mapping[str, Sequence[int]]) -> Array:
    """A row for each restriction: a multiplier for each name, then a constant. They sum to 0.

    `terms` gives the numbers of each term's names, for a restriction on all of them.
    """
    if len(text) > syntax.MAX_LENGTH:
        raise OptionError(f"A hypothesis can have at most {syntax.MAX_LENGTH:,} characters.")
    rows, wholes = [], [term for term in terms if term not in names]
    for restriction in re.split("[,;]", _with_placeholders(text, [*names, *wholes])):
        numbers = [int(n) - len(names) for n in re.findall(r"b(\d+)", restriction)]
        if whole := next((wholes[n] for n in numbers if n >= 0), None):
            if not re.fullmatch(r" b\d+ (==?0)?", restriction):
                raise OptionError(
                    f"{printable(whole)} stands for {count(len(terms[whole]), 'coefficient')}, so "
                    "it can only be tested against 0. Otherwise name them as fit.names does."
                )
            rows += [np.eye(1, len(names) + 1, j)[0] for j in terms[whole]]
            continue
        try:
            sides = [_linear(_parsed(side), len(names)) for side in re.split("==?", restriction)]
        except (FormulaError, ZeroDivisionError):
            raise OptionError(
                f"{quoted(text)} is not a linear restriction. Write sums of coefficients and "
                'numbers, as in "a = b" or "a + 2*b = 1, c = 0".'
            ) from None
        rows += [side - sides[-1] for side in sides[:-1]] or sides
    matrix = np.array(rows).reshape(len(rows), len(names) + 1)
    if not np.isfinite(matrix).all() or not matrix[:, :-1].any(axis=1).all():
        raise OptionError(
            f"Each restriction in {quoted(text)} must involve a coefficient, and finite numbers."
        )
    return matrix


def _parsed(side: str) -> ast.expr:
    return syntax.expression(syntax.parse(side, start="either"), side)


def _with_placeholders(text: str, names: Sequence[str]) -> str:
    """Names hold brackets, commas and signs of their own, so the longest known one goes first."""
    # A bare number is a number, even where a column has it as its name.
    known = {squeezed(name) for name in names if not re.fullmatch(_NUMBER, name)}
    known |= {f"`{squeezed(name)}`" for name in names}
    lengths = sorted(set(map(len, known)), reverse=True)
    places = [i for i, letter in enumerate(text) if not letter.isspace()]
    parts, start, tight = [], 0, squeezed(text)
    while start < len(tight):
        ends = (start + n for n in lengths if 0 < n <= len(tight) - start)
        end = next(
            (e for e in ends if tight[start:e] in known and tight[e : e + 1] in "=,;+-*/)<>"), None
        )
        if end is not None:
            typed = text[places[start] : places[end - 1] + 1]
            if (name := spelled(typed, names)) is None:
                raise OptionError(
                    f"{quoted(typed)} could be several coefficients. Copy the name from "
                    "fit.names, and put it in backticks."
                )
            parts.append(f" b{names.index(name)} ")
        elif found := re.compile(rf"{_NUMBER}(?![\w.])|[=,;+*/()<>-]").match(tight, start):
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
