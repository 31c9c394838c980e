"""Findings about penalties, absorbed effects and iterative fits."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from plumbfit.design.base import Design
from plumbfit.design.effects import Effect
from plumbfit.errors import count, listing, printable
from plumbfit.inference.findings import Finding, exact_fit, general_findings
from plumbfit.solvers.penalised.settings import Penalty
from plumbfit.solvers.solution import Solution


def penalty_findings(design: Design, solution: Solution, penalty: Penalty) -> Iterator[Finding]:
    yield from general_findings(design, solution, True)
    if not penalty.is_unique:
        message = "The solution is not unique: terms that depend on each other can trade places."
        yield Finding("not-unique", "note", message, "For a single answer, add a small ridge.")
    if penalty.unequal:
        narrow, wide = (design.names[j] for j in penalty.unequal)
        least, most = solution.extent.lengths[penalty.unequal]
        message = (
            f"The units decide this result: {printable(wide)} varies {most / least:,.0f} times "
            f"as much as {printable(narrow)}, and so is penalised far less."
        )
        remedy = "Pass standardize=True, unless the terms share their units."
        yield Finding("unequal-scales", "warning", message, remedy, (narrow, wide))
    if (path := penalty.path) is not None and len(path.values) > 1 and not np.argmin(path.error):
        message = "Cross-validation chose the strongest penalty: no term helps on held-out rows."
        yield Finding("no-signal", "warning", message, "Use more rows, or other terms.")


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


def _disconnected(pair: list[Effect], n_groups: int) -> Finding:
    coarse, fine = (effect.name for effect in sorted(pair, key=lambda effect: effect.n_levels))
    if n_groups == min(effect.n_levels for effect in pair):
        message = (
            f"Each level of {printable(fine)} lies within one of {printable(coarse)}, which "
            f"adds nothing to the fit, but costs {count(n_groups - 1, 'degree')} of freedom."
        )
        return Finding("nested-factor", "note", message, "Leave it out.", (coarse,))
    names = tuple(effect.name for effect in pair)
    message = f"The levels of {listing(names)} fall into {n_groups:,} groups that no row connects."
    remedy = "The coefficients hold. Compare effects only within a group."
    return Finding("disconnected", "note", message, remedy, names)


def absorbed_findings(design: Design, solution: Solution, df_resid: int) -> Iterator[Finding]:
    absorbed = design.absorbed
    assert absorbed is not None
    if terms := _left_out(design, solution):
        message = describe_left_out(design, solution)
        message += " Such a term has no coefficient, so the effect of changing it is unknown."
        remedy = "Remove it, or absorb fewer factors."
        yield Finding("absorbed-term", "warning", message, remedy, terms)
    if absorbed.singletons:
        message = (
            "A row that is alone in a level cannot inform the coefficients, so "
            f"{count(absorbed.singletons, 'row')} went uncounted. Such levels still have effects."
        )
        yield Finding("singletons", "note", message)
    for split in absorbed.splits:
        if split.n_groups > 1:
            yield _disconnected([absorbed.effects[k] for k in split.factors], split.n_groups)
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
        yield exact_fit(design, not absorbed.total_norm)
    yield from general_findings(design, solution, True)


def iterative_findings() -> Iterator[Finding]:
    message = "A sparse X this wide is solved by iteration, which gives no standard errors."
    yield Finding("iterative", "note", message, "Judge the fit on held-out rows.")
