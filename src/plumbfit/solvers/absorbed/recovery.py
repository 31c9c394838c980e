"""The effects of the levels, once the terms have their coefficients."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from plumbfit.design.effects import Absorbed, Effect, Split
from plumbfit.kernels.doubled import Array
from plumbfit.solvers.absorbed.light_rows import has_light_rows, light_effects
from plumbfit.solvers.absorbed.panel import Panel
from plumbfit.solvers.absorbed.rows import PanelRows
from plumbfit.solvers.absorbed.within import Within
from plumbfit.sources.base import CLUSTERS
from plumbfit.sources.collecting import as_labels


def effects_of(within: Within) -> Absorbed:
    rows, values = within.rows, within.projected[-1].effects.copy()
    for j, coef in zip(within.kept.tolist(), within.solution.coef[1:].tolist(), strict=True):
        values -= coef * within.projected[j].effects
    if has_light_rows(rows.panel):
        values += light_effects(within, values)
    _set_references(rows.panel, values)
    clusters = [as_labels(rows.sides[role]).codes for role in CLUSTERS if role in rows.sides]
    effects = [
        Effect(
            rows.names[k],
            list(rows.factors[k].labels),
            values[span],
            int(np.count_nonzero(rows.is_left[span])),
            any(rows.panel.is_nested(k, codes, rows.used) for codes in clusters),
        )
        for k, span in enumerate(rows.panel.spans)
    ]
    entirely = [rows.design.names[j + 1] for j in within.absorbed_entirely.tolist()]
    return Absorbed(effects, list(_splits(rows)), rows.n_single, rows.total_norm, entirely)


def _set_references(panel: Panel, values: Array) -> None:
    """Move a later factor's first effect in each connected group into the first factor."""
    first, *others = panel.spans
    for k, span in enumerate(others, 1):
        groups, references = panel.groups(0, k), np.zeros(panel.n_levels)
        references[groups[span][::-1]] = values[span][::-1]
        values[first] += references[groups[first]]
        values[span] -= references[groups[span]]


def _splits(rows: PanelRows) -> Iterator[Split]:
    spans = rows.panel.spans
    for pair in combinations(range(len(spans)), 2):
        groups = [rows.panel.groups(*pair)[spans[k]] for k in pair]
        if groups[0].min() < groups[0].max():
            n_groups = len(np.unique(groups[1][rows.is_left[spans[pair[1]]]]))
            yield Split(list(pair), groups, n_groups)
