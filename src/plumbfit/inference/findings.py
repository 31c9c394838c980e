"""What a user should know about a fit, in plain words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from plumbfit.design.base import Design
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.errors import count, listing, printable, quoted
from plumbfit.solvers.solution import Dependence, Solution

_FEW_DIGITS = 8
_MOST_GROUPS = 5


@dataclass(frozen=True, slots=True)
class Finding:
    code: str
    severity: Literal["note", "warning"]
    message: str
    remedy: str = ""
    terms: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}".strip()


def describe_dependence(design: Design, dependence: Dependence) -> str:
    names, sentences = design.names, []
    for group in dependence.groups[:_MOST_GROUPS]:
        terms = [names[position] for position in group]
        if len(terms) == 1:
            sentences.append(f"{printable(terms[0])} is zero in every row")
        elif len(terms) == 2 and group[0] == 0:
            sentences.append(f"{printable(terms[1])} is constant, like the Intercept")
        else:
            sentences.append(f"{listing(terms, 12)} depend on each other")
    if len(dependence.groups) > _MOST_GROUPS:
        sentences.append(f"there are {len(dependence.groups) - _MOST_GROUPS} more such groups")
    return "; ".join(sentences) + "."


def structural_findings(design: Design, solution: Solution, collinear: str) -> Iterator[Finding]:
    """Those that the solution shows by itself."""
    n_rows, n_coef = solution.extent.n_rows, design.width - 2 + design.intercept
    if solution.dependence is not None:
        involved = sorted({int(j) for group in solution.dependence.groups for j in group})
        message = describe_dependence(design, solution.dependence)
        if n_coef > n_rows:
            message = f"{count(n_rows, 'row')} cannot determine {n_coef:,} coefficients: {message}"
        if collinear == "drop":
            message += " The later columns were dropped."
            remedy = "Remove them from the model."
        else:
            message += " Their coefficients are the smallest of many that fit equally well."
            remedy = 'Remove the redundant terms, or pass collinear="drop".'
        names = design.names
        yield Finding("collinear", "warning", message, remedy, tuple(names[j] for j in involved))
    if n_rows == solution.rank:
        message = "The fit passes through every row, so nothing is left to estimate its errors."
        yield Finding("no-residual-df", "warning", message, "Use more rows or fewer terms.")
    elif not solution.residual_norm and not solution.explained_norm:
        message = f"{printable(design.response)} is constant, so there is nothing to explain."
        yield Finding("constant-response", "warning", message, "Check that it is the right column.")
    elif not solution.residual_norm:
        message = "The fit is exact, apart from rounding, so its standard errors are 0."
        remedy = "If that is a surprise, check whether the response was computed from the terms."
        yield Finding("exact-fit", "note", message, remedy)
    if solution.digits < _FEW_DIGITS:
        message = (
            f"Only about {count(solution.digits // 1, 'digit')} of the coefficients can be trusted."
        )
        yield Finding(
            "few-digits", "warning", message, 'Use solver="auto", or fewer similar terms.'
        )
    if isinstance(design, FormulaDesign):
        for name, levels in design.levels.items():
            if len(levels.labels) == 1:
                message = f"{printable(name)} is {quoted(levels.labels[0])} in every row used."
                yield Finding("one-level", "warning", message, "Remove it from the model.", (name,))
