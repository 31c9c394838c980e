"""Explain the rows that a pass skipped: count those that may be dropped, and refuse the rest."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plumbfit.design.base import Design
from plumbfit.errors import DataError
from plumbfit.kernels.doubled import Indices, Mask
from plumbfit.sources.base import Batch, Categories, Role
from plumbfit.sources.sparse import SparseRows


@dataclass(frozen=True, slots=True)
class Dropped:
    """The rows that a fit left out."""

    missing: int = 0
    zero_weight: int = 0
    by_column: Mapping[str, int] = field(default_factory=dict)  # a row may count for several
    checksum: int = 0  # of their positions, to tell whether two fits left out the same rows

    def as_dict(self) -> dict[str, Any]:
        by_column = dict(self.by_column)
        return {"missing": self.missing, "by_column": by_column, "zero_weight": self.zero_weight}

    def merge(self, other: Dropped) -> Dropped:
        if other is NOTHING:
            return self
        names = {**self.by_column, **other.by_column}
        return Dropped(
            self.missing + other.missing,
            self.zero_weight + other.zero_weight,
            {name: self.by_column.get(name, 0) + other.by_column.get(name, 0) for name in names},
            (self.checksum + other.checksum) % 2**32,
        )


NOTHING = Dropped()
_RULES = {
    Role.WEIGHTS: "Weights must be finite and not negative; use 0 to leave a row out.",
    Role.FREQUENCY: "A frequency is a count: a whole number, 0 or more. For others, use weights.",
    Role.SIGMA: "A measurement error must be positive and finite; use NaN to leave a row out.",
}


def sentence(text: str) -> str:
    """Start with a capital, unless the first word is an argument's name."""
    return "C" + text[1:] if text.startswith("column") else text


def complete_rows(batch: Batch, weights: tuple[Hashable, ...]) -> Mask:
    """The rows with no gap and no zero weight."""
    rows = np.ones(len(batch.rows), dtype=np.bool_)
    for key, column in batch.columns.items():
        if isinstance(column, Categories):
            rows &= column.codes >= 0
        elif key in weights:
            rows &= column > 0
        elif column.dtype.kind == "f":
            rows &= ~np.isnan(column)
    return rows


def screen(
    design: Design,
    batch: Batch,
    skipped: Indices,
    weighing: Mapping[Role, Hashable] | None = None,
    refuse_missing: bool = False,
) -> Dropped:
    """Account for each skipped row. `weighing` has the keys of the columns that weigh rows."""
    removed = np.zeros(len(skipped), dtype=np.bool_)
    for role, key in (weighing or {}).items():
        values = batch.columns[key][skipped].astype(np.float64)
        bad = (values < 0) | np.isinf(values)
        if role is Role.SIGMA:
            bad |= (values < 1e-150) | (values > 1e150)
        elif role is Role.FREQUENCY:
            bad |= values % 1 > 0
        if bad.any():
            raise DataError(
                f"{sentence(design.describe(key, 0))} is {values[bad][0]} in "
                f"{batch.place(skipped[bad][0])}. {_RULES[role]}"
            )
        removed |= values == 0
    rows = skipped[~removed]

    missing = np.zeros(len(rows), dtype=np.bool_)
    by_column = {}
    for key, column in batch.columns.items() if len(rows) else ():
        offsets = None  # where the values are not those of the columns in order
        if isinstance(column, Categories):
            values = np.where(column.codes[rows] < 0, np.nan, 0.0)[:, None]
        elif isinstance(column, SparseRows):
            values, offsets = column.faults(rows)
        else:
            values = column.take(rows, axis=0) if column.flags.c_contiguous else column[rows]
            values = values.reshape(len(rows), -1)
        if np.isfinite(values).all():
            continue
        gaps = np.isnan(values)
        refused = ~np.isfinite(values) if refuse_missing else np.isinf(values)
        if refused.any():
            index, offset = np.argwhere(refused)[0].tolist()
            subject = sentence(design.describe(key, offset if offsets is None else offsets[index]))
            if gaps[index, offset]:
                raise DataError(
                    f"{subject} is missing in {batch.place(rows[index])}. Fill it in, or pass "
                    'missing="drop" to leave out incomplete rows.'
                )
            raise DataError(
                f"{subject} is {values[index, offset]} in {batch.place(rows[index])}. Values must "
                "be finite: correct it, or make it NaN to leave the row out."
            )
        missing |= gaps.any(axis=1)
        counts = gaps.sum(axis=0) if offsets is None else np.bincount(offsets[gaps[:, 0]])
        for offset in np.flatnonzero(counts).tolist():
            by_column[design.column_name(key, offset)] = int(counts[offset])
    if not missing.all():
        raise DataError(design.explain(batch, int(rows[np.argmin(missing)])))

    mixed = (skipped + batch.rows.start + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    checksum = int(((mixed ^ (mixed >> 29)) * mixed >> 32).sum()) % 2**32
    return Dropped(len(rows), len(skipped) - len(rows), by_column, checksum)
