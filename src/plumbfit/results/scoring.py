"""Predict from one file to another, a piece at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from plumbfit.errors import count
from plumbfit.inference import smearing
from plumbfit.results import prediction
from plumbfit.results.fit import Fit
from plumbfit.results.writing import writer_for
from plumbfit.sources.options import ReadOptions
from plumbfit.sources.streams import StreamTable
from plumbfit.sources.tables import open_table


@np.errstate(all="ignore")
def score_file(fit: Fit, data: Any, path: str | None, reading: Mapping[str, Any]) -> list[str]:
    """Write the rows of `data` with their predictions. Gives notes for the user."""
    write = writer_for(path)
    record = fit._record
    design = record.design
    wants = design.wants(response=False)
    table = open_table(data, ReadOptions(**reading), wants)
    assert isinstance(table, StreamTable)
    counts: Counter[str] = Counter()

    def frames() -> Iterator[pl.DataFrame]:
        for batch, piece in table.read(wants, everything=True):
            found = prediction.on_batch(record, fit._predictor, design.by_role(batch))
            added: dict[str, Any] = {"prediction": found.values}
            if smearing.logarithm(design):
                name = f"prediction_{smearing.original_name(design)}"
                added[name] = prediction.in_original_units(record, found.values)
            if record.solution.dependence is not None:
                added["undetermined"] = np.isin(np.arange(piece.n_rows), found.undetermined)
            counts.update(missing=int(np.isnan(found.values).sum()), open=len(found.undetermined))
            columns = [
                *(piece.everything or ()),
                *(pl.Series(v, nan_to_null=True) for v in added.values()),
            ]
            yield pl.DataFrame(
                dict(zip(_distinct([*map(str, table.names), *added]), columns, strict=True))
            )

    write(frames())
    notes = {
        "missing": "No prediction for {}, where an input is missing.",
        "open": "The fit's data do not determine the prediction for {}; see the column undetermined.",
    }
    return [notes[kind].format(count(rows, "row")) for kind, rows in counts.items() if rows]


def _distinct(names: list[str]) -> list[str]:
    """A name that is taken gets a number, so that no column is lost."""
    taken: dict[str, None] = {}
    for name in names:
        new, number = name, 1
        while new in taken:
            number += 1
            new = f"{name}_{number}"
        taken[new] = None
    return list(taken)
