"""What a fit predicts as one column varies and the others are held at typical values."""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plumbfit.design import syntax
from plumbfit.design.base import Design
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.levels import Levels, in_order
from plumbfit.inference.pointwise import Sweep, Values
from plumbfit.inference.scatter import Points
from plumbfit.sources.base import Batch, Categories

_SAMPLE = 20_000  # rows, for the medians
_SAMPLE_CELLS = 2_000_000
_GOLDEN = (math.sqrt(5) - 1) / 2
JITTER = 0.5  # the width over which the rows of a level are spread


def without_effects(design: Design) -> Design:
    """The terms alone. Absorbed effects are held at their mean, as not all levels go together."""
    if design.absorbed is None:
        return design
    assert isinstance(design, FormulaDesign)
    terms = copy.copy(design)
    terms.formula, terms.absorbed = replace(design.formula, absorbed=()), None
    return terms


def named_columns(design: Design, batch: Batch) -> dict[str, Any]:
    """The columns that a prediction needs, by the user's names."""
    names = design.wants(response=False)
    if isinstance(design, FormulaDesign):
        return {name: batch.columns[name] for name in names}
    parts = design.encode(batch, response=False).dense
    columns = (column for part in parts for column in (part.T if part.ndim == 2 else [part]))
    return dict(zip(names, columns, strict=True))


def columns_of_terms(design: Design) -> dict[str, str]:
    """For each column, and each variable such as log(area) that has only one, that column."""
    found, design = {}, without_effects(design)
    if isinstance(design, FormulaDesign):
        for label, node in design.formula.variables.items():
            if len(names := set(syntax.columns_in(node))) == 1:
                found[label] = names.pop()
    return found | {name: name for name in design.wants(response=False)}


@dataclass(frozen=True, slots=True)
class Typical:
    values: dict[str, Any]  # the lower median of numbers, and the commonest label
    levels: dict[str, list[Hashable]]  # of the columns of labels, in the fit's order
    absorbed: float = 0.0  # the mean of the rows' absorbed effects


def typical(sweep: Sweep, n_rows: int) -> Typical:
    """One pass. Each value is one that occurs, so every transform is defined at it."""
    design = without_effects(sweep.problem.design)
    wants = design.wants(response=False)
    share = min(_SAMPLE, _SAMPLE_CELLS / max(len(wants), 1)) / n_rows
    labels: dict[str, Counter[Hashable]] = {
        name: Counter() for name, want in wants.items() if not want.is_numeric
    }
    numeric = [name for name in wants if name not in labels]

    def work(values: Values) -> tuple[Any, ...]:
        columns, n = named_columns(design, values.batch), len(values.residual)
        rng = np.random.default_rng(values.batch.rows.start)
        some = np.arange(n) if share >= 1 else rng.integers(max(n, 1), size=math.ceil(n * share))
        rows = values.numbers[some] - values.batch.rows.start
        counts = np.ones(len(rows)) if values.counts is None else values.counts[some]
        tallies = {}
        for name in labels:
            sizes = np.bincount(columns[name].codes[values.index], values.counts)
            tallies[name] = {columns[name].labels[i]: sizes[i] for i in np.flatnonzero(sizes)}
        sample = np.array([counts, *(columns[name][rows] for name in numeric)])
        return sample, tallies, _total_effect(values)

    samples, totals = [], np.zeros(2)
    for sample, tallies, total in sweep.map(work):
        samples.append(sample)
        totals += total
        for name, tally in tallies.items():
            labels[name].update(tally)
    counts, *columns = np.hstack(samples)
    if not len(counts):
        return Typical({}, {})
    found: dict[str, Any] = {
        name: float(np.quantile(column, 0.5, weights=counts, method="inverted_cdf"))
        for name, column in zip(numeric, columns, strict=True)
    }
    levels = {name: _ordered(design, name, tally) for name, tally in labels.items()}
    found |= {name: max(levels[name], key=tally.__getitem__) for name, tally in labels.items()}
    return Typical({name: found[name] for name in wants}, levels, totals[0] / (totals[1] or 1))


def _total_effect(values: Values) -> tuple[float, float]:
    """The weighted sum of the rows' absorbed effects, and that of their weights."""
    design, weights = values.sweep.problem.design, values.block.weights
    if design.absorbed is None:
        return 0.0, 0.0
    assert isinstance(design, FormulaDesign)
    each = design.absorbed.of(values.batch, design.formula.absorbed)[values.index]
    weights = np.ones(len(each)) if weights is None else weights.astype(np.float64)
    return (each * weights).sum(), weights.sum()


def _ordered(design: Design, name: str, labels: Mapping[Hashable, int]) -> list[Hashable]:
    assert isinstance(design, FormulaDesign)
    columns = columns_of_terms(design)
    own = next(
        (found for label, found in design.levels.items() if columns.get(label) == name), None
    )
    return sorted(labels, key=own.find) if own else in_order(dict.fromkeys(labels))


def varying(design: Design, name: str, column: Any, held: Typical) -> Batch:
    """Rows with these values in one column, and typical ones in the others."""
    n, columns = len(column), {}
    for other in design.wants(response=False):
        if other == name:
            columns[other] = column
        elif other in held.levels:
            columns[other] = Categories(np.zeros(n, dtype=np.int32), [held.values[other]])
        else:
            columns[other] = np.broadcast_to(held.values[other], n)
    return design.by_role(Batch(columns, range(n)))  # type: ignore[arg-type]


def partial_residuals(values: Values, name: str, held: Typical) -> Points:
    """Each row's residual, added to the prediction at its own value of one column.

    If nothing else is in the model, that is the response itself.
    """
    whole, line = values.sweep.problem.design, values.sweep.solution.predictor
    design = without_effects(whole)
    columns = named_columns(design, values.batch)
    column, y = columns[name][values.index], values.response
    if (len(columns) > 1 or design is not whole) and len(y):
        batch = varying(design, name, column, held)
        y = line(design.encode(batch, line.exact, response=False)) + values.residual
        if (offset := design.offset(batch)) is not None:
            y += offset
        if held.absorbed:
            y += held.absorbed
    if isinstance(column, Categories):
        x = _spread_out(column, held.levels.get(name, []), values.numbers)
    else:
        x = column.astype(np.float64, copy=False)
    return Points.of(values, x, y, values.weighted_residual)


def _spread_out(column: Categories, levels: Sequence[Hashable], numbers: Any) -> Any:
    turns = numbers * _GOLDEN  # an even spread, the same in every run
    turns -= np.floor(turns) + 0.5
    return Levels("", levels).numbers(column)[column.codes] + JITTER * turns
