"""Predict from one file to another, a piece at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from plumbfit.errors import count, quoted
from plumbfit.inference import smearing
from plumbfit.results import prediction
from plumbfit.results.fit import Fit
from plumbfit.results.intervals import COLUMNS
from plumbfit.results.tables import distinct
from plumbfit.results.writing import writer_for
from plumbfit.sources.base import Role, Want
from plumbfit.sources.options import ReadOptions
from plumbfit.sources.streams import StreamTable
from plumbfit.sources.tables import open_table


@np.errstate(all="ignore")
def score_file(
    fit: Fit,
    data: Any,
    path: str | None,
    reading: Mapping[str, Any],
    level: float | None = None,
    weights: str | None = None,
) -> list[str]:
    """Write the rows of `data` with predictions and, at a `level`, intervals. Gives notes."""
    write = writer_for(path)
    record = fit._record
    design = record.design
    wants = design.wants(response=False)
    table = open_table(data, ReadOptions(**reading), wants)
    assert isinstance(table, StreamTable)
    side = None if level is None else _precision(fit, table, weights)
    if side is not None:
        wants = wants | {side[1]: Want.NUMBERS}
    added = ["prediction", *(() if level is None else COLUMNS[1:-1])]
    scales = [False, True] if smearing.logarithm(design) and record.has_smearing else [False]
    if len(scales) == 2:
        added += [f"{name}_{smearing.original_name(design)}" for name in added]
    if level is not None:
        added.append(COLUMNS[-1])
    if is_deficient := record.may_be_undetermined:
        added.append("undetermined")
    wanted = [*map(str, table.names), *added]
    names = distinct(wanted)
    n_missing = n_open = 0

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal n_missing, n_open
        for batch, piece in table.read(wants, everything=True):
            rows = design.by_role(batch)
            if side is not None:
                rows = replace(rows, columns={**rows.columns, side[1]: batch.columns[side[1]]})
            found = prediction.on_batch(record, fit._predictor, rows)
            values: list[Any] = []
            for is_original in scales:
                if level is None:
                    values.append(
                        prediction.in_original_units(record, found.values)
                        if is_original
                        else found.values
                    )
                else:
                    *bounds, outside = fit._intervals.on_batch(
                        rows, level, side, is_original
                    ).values()
                    values += bounds
            if level is not None:
                values.append(outside)
            if is_deficient:
                values.append(np.isin(np.arange(piece.n_rows), found.undetermined))
            n_missing += int(np.isnan(found.values).sum())
            n_open += len(found.undetermined)
            columns = [*(piece.everything or ()), *(pl.Series(v, nan_to_null=True) for v in values)]
            yield pl.DataFrame(dict(zip(names, columns, strict=True)))

    write(frames())
    notes = [
        f"The name {quoted(old)} is taken, so the later column is {quoted(new)}."
        for old, new in zip(wanted, names, strict=True)
        if old and old != new
    ]
    if n_missing:
        notes.append(f"No prediction for {count(n_missing, 'row')}, where an input is missing.")
    if n_open:
        notes.append(
            f"The fit's data do not determine the prediction for {count(n_open, 'row')}; "
            f"see the column {names[-1]}."
        )
    return notes


def _precision(fit: Fit, table: StreamTable, column: str | None) -> tuple[Role, str] | None:
    """The column that says how precise each new row is, if one is needed."""
    has_sigma = "sigma" in fit._record.settings.sides
    side = fit._intervals.precision_role(
        None if has_sigma else column, column if has_sigma else None
    )
    if side is not None and column is None and side[1] not in table.names:
        raise fit._intervals.refusal(*side)
    return side
