"""Findings about penalties, absorbed effects and iterative fits."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from plumbfit.design.base import Design
from plumbfit.errors import count, listing, printable
from plumbfit.inference.findings import Finding, general_findings
from plumbfit.solvers.penalised.settings import Penalty
from plumbfit.solvers.solution import Solution

_UNEQUAL = 30  # the ratio of two terms' spreads
_MATTERS = 0.05  # the share of the narrowest term's slope that the penalty takes


def penalty_findings(design: Design, solution: Solution, penalty: Penalty) -> Iterator[Finding]:
    yield from general_findings(design, solution, True)
    if not penalty.is_unique:
        message = "The solution is not unique: terms that depend on each other can trade places."
        yield Finding("not-unique", "note", message, "For a single answer, add a small ridge.")
    if not penalty.standardize:
        yield from _scale_findings(design, solution, penalty)
    if (path := penalty.path) is not None and len(path.values) > 1 and not np.argmin(path.error):
        message = "Cross-validation chose the strongest penalty: no term helps on held-out rows."
        yield Finding("no-signal", "warning", message, "Use more rows, or other terms.")


def _scale_findings(design: Design, solution: Solution, penalty: Penalty) -> Iterator[Finding]:
    extent = solution.extent
    varying = 1 + np.flatnonzero(
        (extent.lengths > 0)[1:-1] & (extent.maximum > extent.minimum)[1:-1]
    )
    if len(varying) < 2 or not extent.lengths[-1]:
        return
    narrow, wide = (int(varying[pick(extent.lengths[varying])]) for pick in (np.argmin, np.argmax))
    least, most = extent.lengths[narrow], extent.lengths[wide]

    def shrinkage(length: float) -> float:
        by_lasso = penalty.lasso / 2 / (length * extent.lengths[-1])
        return min(1.0, penalty.ridge / (penalty.ridge + length**2) + by_lasso)

    if most > _UNEQUAL * least and shrinkage(least) - shrinkage(most) > _MATTERS:
        terms = design.names[narrow], design.names[wide]
        yield Finding(
            "unequal-scales",
            "warning",
            f"The units decide this result: {printable(terms[1])} varies {most / least:,.0f} times "
            f"as much as {printable(terms[0])}, and so is penalised far less.",
            "Pass standardize=True, unless the terms share their units.",
            terms,
        )


def _left_out(design: Design, solution: Solution) -> tuple[str, ...]:
    return tuple(design.names[j] for j in np.flatnonzero(np.isnan(solution.coef)).tolist())


def describe_left_out(design: Design, solution: Solution) -> str:
    assert design.absorbed is not None
    entirely, sentences = design.absorbed.absorbed_terms, []
    if entirely:
        sentences.append(f"The absorbed effects explain all of {listing(entirely)}.")
    if others := [name for name in _left_out(design, solution) if name not in entirely]:
        sentences.append(f"The effects and earlier terms explain all of {listing(others)}.")
    return " ".join(sentences)


def absorbed_findings(design: Design, solution: Solution, df_resid: int) -> Iterator[Finding]:
    absorbed = design.absorbed
    assert absorbed is not None
    if terms := _left_out(design, solution):
        message = f"{describe_left_out(design, solution)} Such a term has no coefficient."
        remedy = "Remove it, or absorb fewer factors."
        yield Finding("absorbed-term", "warning", message, remedy, terms)
    if absorbed.singletons:
        message = (
            f"{count(absorbed.singletons, 'row')} with a level to itself cannot inform the "
            "coefficients. Such rows are not counted, but their levels have effects."
        )
        yield Finding("singletons", "note", message)
    first = printable(absorbed.effects[0].name)
    for effect in absorbed.effects:
        if effect.n_groups > 1:
            message = (
                f"The levels of {first} and {printable(effect.name)} fall into "
                f"{effect.n_groups:,} groups that no row connects."
            )
            remedy = "The coefficients hold. Compare effects only within a group."
            yield Finding("disconnected", "note", message, remedy, (effect.name,))
    if nested := tuple(effect.name for effect in absorbed.effects if effect.is_nested):
        message = (
            f"Each level of {listing(nested)} lies within one cluster, so those levels cost the "
            "clustered errors no degrees of freedom."
        )
        yield Finding("nested-in-clusters", "note", message, terms=nested)
    if not df_resid:
        message = "The effects use up all degrees of freedom, so there are no classical errors."
        yield Finding("no-residual-df", "warning", message, "Use more rows or fewer factors.")
    elif not solution.residual_norm:
        message = "The fit is exact, apart from rounding, so its standard errors are 0."
        yield Finding("exact-fit", "note", message)
    yield from general_findings(design, solution, True)


def iterative_findings() -> Iterator[Finding]:
    message = "A sparse X this wide is solved by iteration, which gives no standard errors."
    yield Finding("iterative", "note", message, "Judge the fit on held-out rows.")
