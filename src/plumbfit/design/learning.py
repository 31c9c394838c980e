"""Learn what a formula's functions need from the data (means, knots), on the complete rows."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from typing import Any

import numpy as np

from plumbfit.design.bases import BasisError
from plumbfit.design.calls import Calls
from plumbfit.design.expressions import Evaluator
from plumbfit.design.screening import complete_rows
from plumbfit.errors import DataError
from plumbfit.kernels.quantiles import added
from plumbfit.sources.base import Batch, Source


def learn(
    calls: Calls, source: Source, weights: tuple[Hashable, ...], counts: Hashable = None
) -> None:
    """Fill `calls.states`. Functions that do not wait for one another share their passes.

    `counts` is the column that says how often each row occurs.
    """
    waiting = [node for node in calls.order if node in calls.own or calls.bases[node].state_size]
    while waiting:
        unknown = set(waiting)
        ready = {
            calls.label(node): node
            for node in waiting
            if not any(inner is not node and inner in unknown for inner in ast.walk(node))
        }
        for label, node in ready.items():
            if node in calls.own:
                calls.states[label] = [float(_try_out(calls, node, source))]
        plans = {node: calls.bases[node].learn() for node in ready.values() if node in calls.bases}
        results: dict[ast.Call, Any] = dict.fromkeys(plans)
        while True:
            steps = {}
            for node, result in results.items():
                try:
                    steps[node] = plans[node].send(result)
                except StopIteration as stop:
                    calls.states[calls.label(node)] = stop.value
                except BasisError as error:
                    raise DataError(f"In {calls.label(node)}, {error}.") from None
            if not steps:
                break
            results = _run(steps, calls, source, weights, counts)
        waiting = [node for node in waiting if calls.label(node) not in calls.states]


def _run(
    steps: dict[ast.Call, Any],
    calls: Calls,
    source: Source,
    weights: tuple[Hashable, ...],
    counts: Hashable,
) -> dict[ast.Call, Any]:
    def work(batch: Batch) -> list[Any]:
        complete, found = complete_rows(batch, weights), []
        for node, summarise in steps.items():
            x = Evaluator(calls, batch.columns).plain(node.args[0])
            rows = complete & np.isfinite(x)  # the fit's own pass says what is wrong with the rest
            repeats = None if counts is None else batch.columns[counts][rows].astype(np.float64)
            found.append((True, summarise(x[rows], repeats)) if rows.any() else (False, None))
        return found

    def merge(first: list[Any], second: list[Any]) -> list[Any]:
        return [(a[0] or b[0], added(a[1], b[1])) for a, b in zip(first, second, strict=True)]

    results = dict(zip(steps, source.reduce(work, merge, len(steps) + 2, copies=True), strict=True))
    for node, (has_rows, _) in results.items():
        if not has_rows:
            raise DataError(
                f"{calls.label(node)} has nothing to learn from: {calls.label(node.args[0])} is "
                "not finite in any complete row. Check that column, and the others for gaps."
            )
    return {node: summary for node, (_, summary) in results.items()}


def _try_out(calls: Calls, node: ast.Call, source: Source) -> int:
    """The column count of one of the user's functions, or 0 if it gives a plain column."""

    def step(width: int | None, batch: Batch) -> int | None:
        return _width(calls, node, batch) if width is None and len(batch.rows) else width

    return source.walk(step, None, 8, until=lambda width: width is not None) or 0


def _width(calls: Calls, node: ast.Call, batch: Batch) -> int | None:
    """None if the function has no finite value in this batch."""
    whole = Evaluator(calls, batch.columns).own(node)
    rows = np.flatnonzero(np.isfinite(whole).reshape(len(whole), -1).all(axis=1))
    if not len(rows):
        return None
    # Rows reach the function in batches, and one at a time in predictions.
    for row in (rows[0], rows[len(rows) // 2], rows[-1]):
        alone = {key: column[row : row + 1] for key, column in batch.columns.items()}
        value, size = Evaluator(calls, alone).own(node)[0], np.abs(whole[rows]).max(axis=0)
        if value.shape != size.shape or not (abs(value - whole[row]) <= 1e-6 * size).all():
            raise DataError(
                f"{calls.label(node)} gives {batch.place(row)} another value when that row "
                "is passed alone. A function must treat each row by itself: compute what "
                "depends on other rows beforehand, or use center(...) or scale(...)."
            )
    return whole.shape[1] if whole.ndim == 2 else 0
