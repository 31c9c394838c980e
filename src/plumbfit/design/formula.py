"""Expand a formula's operators into a list of terms."""

from __future__ import annotations

import ast
import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

from plumbfit.design import syntax
from plumbfit.errors import FormulaError, printable

MAX_TERMS = 10_000
MAX_ORDER = 16  # variables in one interaction
MAX_PRODUCTS = 100_000  # of terms, formed on the way; most may turn out to be repeats

Term: TypeAlias = tuple[str, ...]  # the labels of the variables that are multiplied
_Terms: TypeAlias = dict[frozenset[str], Term]  # in order; a:b and b:a are one term
_ONE: _Terms = {frozenset(): ()}


@dataclass(frozen=True, slots=True)
class Formula:
    text: str
    response: ast.expr
    intercept: bool
    terms: tuple[Term, ...]
    variables: Mapping[str, ast.expr]  # by label
    offsets: tuple[ast.expr, ...]
    others: tuple[str, ...]  # the columns that `.` stands for
    removed: tuple[str, ...]  # columns that are named only to be left out
    absorbed: tuple[tuple[str, ...], ...]  # the columns of each absorbed factor

    @property
    def absorbed_columns(self) -> list[str]:
        return list(dict.fromkeys(chain(*self.absorbed)))


@functools.lru_cache(maxsize=256)
def _tree(text: str) -> Any:
    return syntax.parse(text)


@functools.lru_cache(maxsize=256)
def named_columns(text: str) -> tuple[tuple[str, ...], tuple[str, ...], bool]:
    """The columns on the left, all the columns named, and whether `.` stands for more."""
    tree = _tree(text)

    def names(root: Any) -> tuple[str, ...]:
        found = (syntax.expression(column, text) for column in root.find_data("column"))
        return tuple({syntax.column_name(n): 0 for n in found if isinstance(n, ast.Name)})

    return names(tree.children[0]), names(tree), _has_dot(tree)


@functools.lru_cache(maxsize=256)
def expand(text: str, others: tuple[str, ...] = ()) -> Formula:
    left, right, *after_bar = _tree(text).children
    response = syntax.expression(left, text)
    if isinstance(response, ast.BinOp) and isinstance(response.op, ast.Add):
        raise FormulaError(
            f"A formula has one response. To fit the sum, write I({syntax.label(response)})."
        )
    if not syntax.columns_in(response):
        raise syntax.error_at(text, response.col_offset, "The response must use a column.")
    expander = _Expander(text, others)
    found = expander.sum(right, _ONE)
    terms, offsets = [], []
    for term in sorted(found.values(), key=len):
        nodes = [expander.variables[name] for name in term]
        offset = next((node for node in nodes if syntax.function_name(node) == "offset"), None)
        if offset is not None and len(term) > 1:
            raise syntax.error_at(text, offset.col_offset, "An offset cannot be in an interaction.")
        if term == (syntax.label(response),):
            message = "The response cannot also be a term. Remove it from the right side."
            raise syntax.error_at(text, nodes[0].col_offset, message)
        if offset is not None:
            offsets.append(offset)
        elif term:
            terms.append(term)
    variables = {name: expander.variables[name] for term in terms for name in term}
    used = {name for node in [*variables.values(), *offsets] for name in syntax.columns_in(node)}
    absorbed = _absorbed(after_bar[0].children, text) if after_bar else ()
    used.update(*absorbed)
    removed = tuple(name for name in named_columns(text)[1] if name not in used)
    return Formula(
        text,
        response,
        frozenset() in found,
        tuple(terms),
        variables,
        tuple(offsets),
        others,
        removed,
        absorbed,
    )


def _absorbed(effects: list[Any], text: str) -> tuple[tuple[str, ...], ...]:
    def column(tree: Any) -> str:
        node = syntax.expression(tree, text)
        match node:
            case ast.Name():
                return syntax.column_name(node)
            case ast.Call(func=ast.Name(id="C"), args=[ast.Name() as inner], keywords=[]):
                return syntax.column_name(inner)
        message = "Only columns can be absorbed. Compute this one beforehand."
        raise syntax.error_at(text, tree.meta.start_pos, message)

    found = _unique(tuple(dict.fromkeys(map(column, effect.children))) for effect in effects)
    return tuple(found.values())


class _Expander:
    def __init__(self, text: str, others: tuple[str, ...]) -> None:
        self.text, self.others = text, others
        self.variables: dict[str, ast.expr] = {}
        self.products = 0

    def spend(self, products: int) -> None:
        self.products += products
        if self.products > MAX_PRODUCTS:
            raise FormulaError(
                f"Expanding the formula takes more than {MAX_PRODUCTS:,} products of terms. "
                "Use fewer interactions, or pass X and y."
            )

    def cross(self, left: Collection[Term], right: Collection[Term]) -> Iterable[Term]:
        self.spend(len(left) * len(right))
        return (tuple(dict.fromkeys(a + b)) for a in left for b in right)

    def fail(self, tree: Any, message: str) -> FormulaError:
        return syntax.error_at(self.text, tree.meta.start_pos, message)

    def source(self, tree: Any) -> str:
        return self.text[tree.meta.start_pos : tree.meta.end_pos]

    def sum(self, tree: Any, start: _Terms) -> _Terms:
        terms, sign = dict(start), "+"
        for part in tree.children:
            if isinstance(part, str):
                sign = part
                continue
            is_zero = part.data == "number" and part.children[0] == "0"
            found = _ONE if is_zero else self.terms(part)
            if (sign == "+") != is_zero:
                terms.update({key: term for key, term in found.items() if key not in terms})
                _check_count(len(terms))
            else:
                if part.data == "call" and part.children[0] == "offset":
                    raise self.fail(part, "To subtract an offset, write + offset(-x).")
                for key in found:
                    terms.pop(key, None)
        return terms

    def terms(self, tree: Any) -> _Terms:
        match tree.data:
            case "sum":
                return self.sum(tree, {})
            case "product" | "interaction":
                return self.product(tree)
            case "power":
                return self.power(tree)
            case "dot":
                self.spend(len(self.others))
                return _unique(self.variable(syntax.column_node(name)) for name in self.others)
            case "number" if tree.children[0] == "1":
                return _ONE
        node = syntax.expression(tree, self.text)
        if not syntax.columns_in(node):
            raise self.fail(
                tree, "A term must use a column, or be 0 or 1. Arithmetic goes inside I(...)."
            )
        return _unique([self.variable(node)])

    def variable(self, node: ast.expr) -> Term:
        name = syntax.label(node)
        if type(self.variables.setdefault(name, node)) is not type(node):
            raise FormulaError(f"{name} is both a column and an expression. Rename the column.")
        return (name,)

    def product(self, tree: Any) -> _Terms:
        terms, operator = self.terms(tree.children[0]), ":"
        for part in tree.children[1:]:
            if isinstance(part, str):
                operator = part
                continue
            right = self.terms(part)
            if operator != ":" and _ONE in (terms, right):
                raise self.fail(tree, f"For arithmetic, write I({self.source(tree)}).")
            if len(terms) == 1 and terms == right != _ONE and not _has_dot(tree):
                raise self.fail(tree, _no_square(self.source(part), "2"))
            self.spend(len(terms) if operator != ":" else 0)  # these are copied
            if operator == "/":
                outer = tuple(dict.fromkeys(chain(*terms.values())))
                terms = _unique(chain(terms.values(), self.cross([outer], right.values())))
            else:
                singles = [*terms.values(), *right.values()] if operator == "*" else []
                terms = _unique(chain(singles, self.cross(terms.values(), right.values())))
        return terms

    def power(self, tree: Any) -> _Terms:
        base, number = tree.children
        terms, exponent = self.terms(base), number.children[0]
        if len(terms) == 1 and not _has_dot(base):
            raise self.fail(tree, _no_square(self.source(base), exponent))
        if not exponent.isdigit() or not 1 <= float(exponent) <= MAX_ORDER:
            raise self.fail(number, f"This must be a whole number from 1 to {MAX_ORDER}.")
        result = terms
        for _ in range(int(exponent) - 1):
            result = _unique(self.cross(result.values(), terms.values()))
        return result


def _no_square(base: str, exponent: str) -> str:
    base = printable(base if len(base) < 60 and not set(base) & set("+-*/:") else "x")
    return (
        f"In a formula, {base} crossed with itself is just {base}. "
        f"For its power, write I({base}**{exponent[:20]})."
    )


def _has_dot(tree: Any) -> bool:
    return any(tree.find_data("dot"))


def _unique(terms: Iterable[Term]) -> _Terms:
    found: _Terms = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
        _check_count(len(found))
        if len(term) > MAX_ORDER:
            raise FormulaError(f"An interaction can have at most {MAX_ORDER} variables.")
    return found


def _check_count(number: int) -> None:
    if number > MAX_TERMS:
        raise FormulaError(
            f"The formula expands to more than {MAX_TERMS:,} terms. "
            "Use fewer interactions, or pass X and y."
        )
