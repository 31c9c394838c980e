"""Unite the levels that one batch had as numbers and another as text, such as 6 and "6"."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from plumbfit.design.coding import code_terms
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.problem import Survey
from plumbfit.kernels.moments import Moments
from plumbfit.sources.text import canonical


def piece_variables(design: FormulaDesign) -> list[list[str]]:
    """For each piece, the variables that the choices in a label of the moments belong to."""
    terms = code_terms(design.formula.terms, design.factors, design.intercept)
    return [[name for name, _ in reversed(piece)] for term in terms for piece in term]


def _as_text(levels: Collection[Hashable]) -> dict[Hashable, str]:
    """The text for each level that is a number, if other levels are text."""
    texts = {canonical(level): level for level in sorted(x for x in levels if isinstance(x, str))}
    numbers = [level for level in levels if texts and not isinstance(level, str)]
    return {level: texts.get(level, str(level)) for level in numbers}


def in_one_spelling(
    design: FormulaDesign, found: Moments, survey: Survey
) -> tuple[Moments, Survey]:
    texts = {name: new for name, seen in survey.seen.items() if (new := _as_text(seen))}
    if not texts:
        return found, survey

    def spelled(name: str, level: Hashable) -> Hashable:
        return texts.get(name, {}).get(level, level)

    variables, old = piece_variables(design), list[Any](found.labels)
    labels = [(piece, tuple(map(spelled, variables[piece], choices))) for piece, choices in old]
    products, low, high = found.products.copy(), found.minimum.copy(), found.maximum.copy()
    firsts: dict[Hashable, int] = {}
    for position, label in enumerate(labels, 1):
        # Columns of levels are not shifted, so that of a united level is the sum of its parts.
        if (first := firsts.setdefault(label, position)) != position:
            products[first] = products[first] + products[position]
            products[:, first] = products[:, first] + products[:, position]
            low[first], high[first] = low[[first, position]].min(), high[[first, position]].max()
    kept = np.array([0, *firsts.values(), len(labels) + 1])
    united = replace(found, products=products, minimum=low, maximum=high).at(kept)
    united.labels = tuple(firsts)
    seen = {name: dict.fromkeys(spelled(name, x) for x in survey.seen[name]) for name in texts}
    return united, replace(survey, seen=survey.seen | seen)
