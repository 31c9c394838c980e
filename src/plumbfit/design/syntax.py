"""The formula grammar. Text becomes a tree that is only ever walked, never run.

Expressions are held in the standard library's `ast` classes, whose printer gives terms the names
that formulaic gives them.
"""

from __future__ import annotations

import ast
import functools
import math
import os
import re
from pathlib import Path
from typing import Any

from plumbfit.errors import FormulaError, printable

MAX_LENGTH = 200_000
MAX_TOKENS = 40_000  # names, numbers and symbols; the parser's time goes by these
MAX_DEPTH = 150

_GRAMMAR = r"""
formula: either "~" sum ("|" absorbed)?
absorbed: effect ("+" effect)*
effect: (column | call) ((":" | "^") (column | call))*

!sum: ("+" | "-")? product (("+" "-"? | "-") product)*
!?product: interaction (("*" | "/") interaction)*
?interaction: power (":" power)*
?power: term | term ("**" | "^") number
?term: column | call | number | dot | "(" sum ")"
dot: "."

!?either: both | either "|" both -> binary
!?both: comparison | both "&" comparison -> binary
!?comparison: total | total ("<" | "<=" | ">" | ">=" | "==" | "!=") total
!?total: multiple | total ("+" | "-") multiple -> binary
!?multiple: signed | multiple ("*" | "/" | "//" | "%") signed -> binary
!?signed: raised | ("+" | "-") signed
!?raised: atom | atom ("**" | "^") signed -> binary
?atom: column | call | number | string | list | "(" either ")"

call: NAME "(" (argument ("," argument)*)? ")"
?argument: either | keyword
keyword: NAME "=" either
list: "[" (either ("," either)*)? "]"
column: NAME | QUOTED_NAME
number: NUMBER
string: STRING

NAME: /[^\W\d][\w.]*/
QUOTED_NAME: /`([^`]|``)+`/
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
STRING: /"[^"]*"|'[^']*'/
%ignore /\s+/
"""
_BINARY = {
    "+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div, "//": ast.FloorDiv, "%": ast.Mod,
    "**": ast.Pow, "^": ast.Pow, "&": ast.BitAnd, "|": ast.BitOr,
}  # fmt: skip
_COMPARISONS = {
    "<": ast.Lt, "<=": ast.LtE, ">": ast.Gt, ">=": ast.GtE, "==": ast.Eq, "!=": ast.NotEq,
}  # fmt: skip
_TRUTH = {"True": True, "False": False, "TRUE": True, "FALSE": False}


@functools.cache
def _parser() -> Any:
    import lark

    # Building the tables takes 40 ms. lark's own place for them is open to other users.
    folder = Path(__file__).with_name("__pycache__")
    cache = os.access(folder, os.W_OK) and str(folder / "grammar.lark.pickle")
    return lark.Lark(
        _GRAMMAR, start=["formula", "either"], parser="lalr", propagate_positions=True, cache=cache
    )


def error_at(text: str, position: int, message: str) -> FormulaError:
    """An error that shows the formula with a caret under the place."""
    start = max(0, position - 60)
    flat = re.sub(r"\s", " ", text[start : position + 40])
    before = ("..." if start else "") + printable(flat[: position - start])
    after = printable(flat[position - start :]) + ("..." if len(text) > position + 40 else "")
    return FormulaError(f"{message}\n    {before}{after}\n    {' ' * len(before)}^")


def parse(text: str, start: str = "formula") -> Any:
    """The lark tree of a formula or, from `start="either"`, of an expression."""
    import lark

    if len(text) > MAX_LENGTH or len(re.findall(r"`[^`]*`|\w[\w.]*|\S", text)) > MAX_TOKENS:
        raise FormulaError(
            f"The formula is too long: the limits are {MAX_LENGTH:,} characters and {MAX_TOKENS:,} "
            "names and symbols. Write . for all other columns, or pass X and y."
        )
    try:
        tree = _parser().parse(text, start=start)
    except lark.UnexpectedInput as error:
        token = getattr(error, "token", None)
        at_end = token is not None and token.type == "$END"
        position = len(text.rstrip()) if at_end else error.pos_in_stream or 0
        raise error_at(text, position, _explain(text, position, start)) from None
    level = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in getattr(node, "children", ())]
    if level:
        raise FormulaError(
            f"The formula is nested more than {MAX_DEPTH} deep. Compute part of it as a column."
        )
    return tree


def _explain(text: str, position: int, start: str) -> str:
    found = text[position : position + 1].strip()
    if start == "formula" and "~" not in text:
        return "A formula needs a ~ between the response and the terms, as in y ~ a + b."
    if not found:
        unclosed = text.count("(") > text.count(")")
        return "A bracket is not closed." if unclosed else "The formula ends too soon."
    if found in "`'\"" and text.count(found) % 2:
        return f"This {found} is not closed."
    if found == "~":
        return "A formula has one ~, with the response before it, as in y ~ a + b."
    if "|" in re.sub(r"\(.*?\)|`.*?`", "", text[text.find("~") : position]):
        return "After the | come only columns to absorb, as in y ~ x | firm + state:year."
    if found == ",":
        return "A comma is not expected here. A list takes square brackets, as in knots=[1, 2]."
    if found in "<>=%&|":
        return f"{found} is not expected here. Arithmetic and comparisons go inside I(...)."
    return (
        f"{found!r} is not expected here. Join terms with +, and put a column name that has "
        "spaces or symbols in backticks, as in `unit price`."
    )


def expression(tree: Any, text: str) -> ast.expr:
    """The `ast` form of a parsed expression. Each node's `col_offset` is its place in the text."""
    node = _convert(tree, text)
    node.col_offset = tree.meta.start_pos
    return node


def _convert(tree: Any, text: str) -> ast.expr:
    parts = tree.children
    match tree.data:
        case "column":
            name = str(parts[0])
            return ast.Constant(_TRUTH[name]) if name in _TRUTH else ast.Name(name)
        case "number":
            if not math.isfinite(float(parts[0])):
                raise error_at(text, tree.meta.start_pos, "This number is too large.")
            whole = parts[0].isdigit() and len(parts[0]) < 300
            return ast.Constant(int(parts[0]) if whole else float(parts[0]))
        case "string":
            return ast.Constant(parts[0][1:-1])
        case "list":
            return ast.List([expression(part, text) for part in parts])
        case "signed":
            return ast.UnaryOp(
                ast.USub() if parts[0] == "-" else ast.UAdd(), expression(parts[1], text)
            )
        case "binary":
            left, right = expression(parts[0], text), expression(parts[2], text)
            return ast.BinOp(left, _BINARY[parts[1]](), right)
        case "comparison":
            left, right = expression(parts[0], text), expression(parts[2], text)
            return ast.Compare(left, [_COMPARISONS[parts[1]]()], [right])
    call = ast.Call(ast.Name(str(parts[0])), [], [])
    for part in parts[1:]:
        if part.data == "keyword":
            name, place = str(part.children[0]), part.meta.start_pos
            if any(keyword.arg == name for keyword in call.keywords):
                raise error_at(text, place, f"{name} is given twice.")
            value = expression(part.children[1], text)
            call.keywords.append(ast.keyword(name, value, col_offset=place))
        elif call.keywords:
            raise error_at(text, part.meta.start_pos, "Arguments without a name must come first.")
        else:
            call.args.append(expression(part, text))
    return call


def column_name(node: ast.Name) -> str:
    return node.id[1:-1].replace("``", "`") if node.id.startswith("`") else node.id


def column_node(name: str) -> ast.Name:
    plain = re.fullmatch(r"[^\W\d][\w.]*", name) and name not in _TRUTH
    return ast.Name(name if plain else "`" + name.replace("`", "``") + "`", col_offset=0)


def function_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        return node.func.id
    return None


def label(node: ast.expr) -> str:
    """An expression's name in the table of coefficients."""
    return column_name(node) if isinstance(node, ast.Name) else ast.unparse(node)


def text_of(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def operands(node: ast.AST) -> list[ast.expr]:
    """The expressions directly inside one. A function's name is not among them."""
    if isinstance(node, ast.Call):
        return [*node.args, *(keyword.value for keyword in node.keywords)]
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def columns_in(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name):
        return [column_name(node)]
    return [name for child in operands(node) for name in columns_in(child)]
