"""The function calls of a formula, and the functions that are built in."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from plumbfit.design import syntax
from plumbfit.design.bases import BASES, Basis
from plumbfit.errors import FormulaError
from plumbfit.kernels.doubled import Array

MATHS: dict[str, Callable[[Array], Array]] = {
    name: getattr(np, name)
    for name in ("log", "log10", "log2", "log1p", "exp", "sqrt", "abs", "sin", "cos")
}
MATHS |= {f"np.{name}": function for name, function in MATHS.items()}
AS_IS = ("I", "offset")
BUILT_IN = (*AS_IS, "C", *MATHS, *BASES)


class Calls:
    """The function calls of one formula: their checked arguments, and what they have learned."""

    def __init__(self, text: str, functions: Mapping[str, Callable[..., Any]]) -> None:
        self.text, self.functions = text, functions
        self.bases: dict[ast.expr, Basis] = {}
        self.own: set[ast.Call] = set()  # calls of the user's functions
        self.order: list[ast.Call] = []  # both kinds, inner calls first
        self.states: dict[str, list[float]] = {}  # by label; for the user's, the column count
        self.references: dict[str, Hashable] = {}  # by the label of a C(...)
        self.constants: dict[ast.expr, Any] = {}  # the other arguments of the user's functions
        self._labels: dict[ast.expr, str] = {}

    def label(self, node: ast.expr) -> str:
        if node not in self._labels:
            self._labels[node] = syntax.label(node)
        return self._labels[node]

    def fail(self, node: ast.expr | ast.keyword, message: str) -> FormulaError:
        return syntax.error_at(self.text, node.col_offset, message)

    def is_basis(self, node: ast.expr) -> bool:
        """Built in, or the user's own."""
        return node in self.bases or node in self.own

    @property
    def learned(self) -> list[str]:
        """The calls whose values depend on all rows."""
        return [self.label(n) for n in self.order if n in self.bases and self.bases[n].state_size]

    def suffixes(self, node: ast.expr) -> Sequence[object] | None:
        """What tells a variable's columns apart, or None if it is a single column."""
        if node in self.bases:
            return self.bases[node].suffixes
        width = int(self.states[self.label(node)][0]) if node in self.own else 0
        return range(width) if width else None
