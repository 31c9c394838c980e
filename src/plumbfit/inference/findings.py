"""What a user should know about a fit, in plain words."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from plumbfit.design import syntax
from plumbfit.design.base import Design
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.errors import count, listing, printable, quoted
from plumbfit.inference.covariance import Covariance
from plumbfit.inference.distributions import Test, p_text
from plumbfit.inference.inflation import inflation
from plumbfit.kernels.doubled import EPS, Doubled
from plumbfit.solvers.solution import Dependence, Outcome, Solution, digits_of, sum_of_squares

_FEW_DIGITS = 8
_MOST_GROUPS = 5
_FEW_CLUSTERS = 30
_HIGH_INFLATION = 10
_MOST_INFLATION_COLUMNS = 500  # beyond this, it is left to `diagnose`


@dataclass(frozen=True, slots=True)
class Finding:
    code: str
    severity: Literal["note", "warning"]
    message: str
    remedy: str = ""
    terms: tuple[str, ...] = ()
    rows: tuple[str, ...] = ()  # as the user would look for them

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


def structural_findings(
    design: Design, solution: Solution, collinear: str, converged: bool, can_drop: bool = True
) -> Iterator[Finding]:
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
            other = 'pass collinear="drop"' if can_drop else "add a ridge"
            remedy = f"Remove the redundant terms, or {other}."
        names = design.names
        yield Finding("collinear", "warning", message, remedy, tuple(names[j] for j in involved))
    if n_rows == solution.rank:
        message = "The fit passes through every row, so nothing is left to estimate its errors."
        yield Finding("no-residual-df", "warning", message, "Use more rows or fewer terms.")
    elif not solution.residual_norm:
        yield exact_fit(design, not solution.explained_norm)
    yield from general_findings(design, solution, converged)


def exact_fit(design: Design, is_constant: bool) -> Finding:
    if is_constant:
        message = f"{printable(design.response)} is constant, so there is nothing to explain."
        remedy = "Check that it is the right column."
        return Finding("constant-response", "warning", message, remedy)
    message = "The fit is exact, apart from rounding, so its standard errors are 0."
    remedy = "If that is a surprise, check whether the response was computed from the terms."
    return Finding("exact-fit", "note", message, remedy)


def general_findings(design: Design, solution: Solution, converged: bool) -> Iterator[Finding]:
    """Those that any kind of fit can have."""
    if solution.digits < _FEW_DIGITS and converged:
        message = (
            f"Only about {count(solution.digits // 1, 'digit')} of the coefficients can be trusted."
        )
        remedy = "Remove terms that nearly repeat others; a textbook solver also loses digits."
        yield Finding("few-digits", "warning", message, remedy)
    elif (digits := _stderr_digits(solution)) < _FEW_DIGITS:
        message = f"Only about {count(digits // 1, 'digit')} of the standard errors can be trusted."
        yield Finding("few-digits", "warning", message, "Remove terms that nearly repeat others.")
    if isinstance(design, FormulaDesign):
        yield from _level_findings(design)


def _stderr_digits(solution: Solution) -> float:
    """Coefficients are corrected by further passes, but a double-double factor is not."""
    if not isinstance(solution.root, Doubled) or not solution.residual_norm:
        return math.inf
    scaled = solution.root.hi * solution.extent.lengths[:-1]
    return digits_of(EPS**2 * sum_of_squares(scaled))


def _level_findings(design: FormulaDesign) -> Iterator[Finding]:
    for name, levels in design.levels.items():
        spellings: dict[str, list[str]] = {}
        for label in levels.labels:
            if isinstance(label, str) and len(label) > 2:
                spellings.setdefault(" ".join(label.casefold().split()), []).append(label)
        if alike := next((same for same in spellings.values() if len(same) > 1), None):
            message = f"{printable(name)} has separate levels {listing(map(quoted, alike))}."
            remedy = "If they mean the same, spell them alike."
            yield Finding("similar-levels", "warning", message, remedy, (name,))
        if len(levels.labels) == 1:
            message = f"{printable(name)} is {quoted(levels.labels[0])} in every row used."
            yield Finding("one-level", "warning", message, "Remove it from the model.", (name,))


def inflation_findings(design: Design, solution: Solution) -> Iterator[Finding]:
    """Powers and interactions of one variable go together by design, so they are passed over."""
    if not 3 < design.width <= _MOST_INFLATION_COLUMNS or solution.extent.n_rows <= solution.rank:
        return
    terms = {name for name, span in design.terms.items() if len(span) == 1}
    if isinstance(design, FormulaDesign):
        variables = design.formula.variables
        inputs = {
            ":".join(t): {c for v in t for c in syntax.columns_in(variables[v])}
            for t in design.formula.terms
        }
        uses = Counter(column for columns in inputs.values() for column in columns)
        terms = {name for name in terms if all(uses[column] == 1 for column in inputs[name])}
    high = {
        name: v
        for name, v in inflation(design, solution)[1].items()
        if name in terms and _HIGH_INFLATION < v < math.inf
    }
    if high:
        message = (
            f"The other terms nearly predict {listing(high)}, which makes standard errors up to "
            f"{math.sqrt(max(high.values())):,.1f} times as large."
        )
        remedy = (
            "Predictions are not harmed. To read the coefficients, remove or combine similar terms."
        )
        yield Finding("high-vif", "note", message, remedy, tuple(high))


def outcome_findings(outcome: Outcome) -> Iterator[Finding]:
    if not outcome.converged:
        message = (
            "Gradient descent stopped before it converged, so these are not the best coefficients."
        )
        yield Finding("not-converged", "warning", message, "Take more steps, or leave out steps.")
    if not outcome.is_unique:
        message = "The solution is not unique: other coefficients reach the same loss."
        remedy = 'Ties and small groups cause this. For a single answer, use loss="huber".'
        yield Finding("not-unique", "note", message, remedy)
    if outcome.scale == 0:
        message = (
            "More than half of the rows lie exactly on the fit, so the scale and the standard "
            "errors are 0."
        )
        remedy = "To give the other rows a say, use loss=Huber(delta=...)."
        yield Finding("zero-scale", "warning", message, remedy)


def covariance_findings(
    design: Design, solution: Solution, covariance: Covariance, chi_square: Test | None
) -> Iterator[Finding]:
    if (fewest := min(covariance.clusters, default=_FEW_CLUSTERS)) < _FEW_CLUSTERS:
        message = f"With only {fewest} clusters, the standard errors tend to be too small."
        remedy = "Treat marginal p-values with doubt, or cluster at a finer level."
        yield Finding("few-clusters", "warning", message, remedy)
    has_df = covariance.df and solution.extent.n_rows > solution.rank
    if covariance.kind != "none" and has_df and not math.isnan(covariance.unit):
        lost = np.isnan(covariance.stderr(solution)) & ~np.isnan(solution.unit_stderr)
        if lost.any():
            yield _lost_errors(
                tuple(design.names[j] for j in np.flatnonzero(lost).tolist()), covariance
            )
    if chi_square is not None and chi_square.df:
        ratio = chi_square.statistic / chi_square.df
        if min(chi_square.pvalue, 1 - chi_square.pvalue) < 0.004 and not 0.8 < ratio < 1.25:
            yield Finding(
                "chi-square",
                "warning" if ratio > 1 else "note",
                f"The residuals are {math.sqrt(ratio):.3g} times the size of the stated errors "
                f"({p_text(chi_square.pvalue) if ratio > 1 else 'too small to be chance'}).",
                "Check the model and sigma, or let the fit find the scale, with weights of "
                "1 / sigma².",
            )


def _lost_errors(terms: tuple[str, ...], covariance: Covariance) -> Finding:
    if covariance.kind in ("HC2", "HC3"):
        message = (
            f"{listing(terms)} cannot get a robust standard error, because a single row with "
            "leverage 1 decides it."
        )
        remedy = "Collect more such rows, or use cov=None."
        return Finding("full-leverage", "warning", message, remedy, terms)
    if covariance.lost is None:
        reason, remedy = "its two-way variance is negative", "Cluster by one column."
    else:
        reason = "ties or too few rows leave no way to estimate it"
        remedy = 'Merge rare levels, or use loss="huber".'
    message = f"There is no standard error for {listing(terms)}: {reason}."
    return Finding("no-stderr", "warning", message, remedy, terms)
