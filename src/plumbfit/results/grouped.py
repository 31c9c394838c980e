"""Fits by group and by window, whose predictions take each row to its own fit."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from plumbfit.design.base import Design
from plumbfit.design.levels import UNSEEN, Levels
from plumbfit.design.screening import screen
from plumbfit.design.setup import for_new_rows
from plumbfit.errors import DataError, count, listing, quoted, suggestion
from plumbfit.kernels.doubled import Array, Indices
from plumbfit.kernels.threads import cached_property
from plumbfit.results import prediction
from plumbfit.results.fit import Fit
from plumbfit.results.fit_arrays import FitArrays
from plumbfit.results.fits import Fits, Heading, frozen
from plumbfit.results.tables import row_table
from plumbfit.sources.arrays import joined
from plumbfit.sources.base import Batch, Categories, Want
from plumbfit.sources.collecting import collect, crossed, numbered, rows_by_label, some_rows
from plumbfit.sources.options import read_options

if TYPE_CHECKING:
    from plumbfit.solvers.many import Solutions


def _predict(design: Design, found: Solutions, batch: Batch, numbers: Indices) -> Array:
    block = design.encode(batch, exact=True, response=False)
    values, offset = found.predict(block, numbers), design.offset(batch)
    if offset is not None:
        values += offset
    rows = np.flatnonzero(~np.isfinite(values))
    inputs = np.isfinite(block.take(rows).columns()).all(axis=0) if block.width > 1 else True
    if len(rows := rows[~(inputs & np.isfinite(0.0 if offset is None else offset[rows]))]):
        design.refuse_unseen(batch, rows)
        screen(design, batch, rows)
    return values


@dataclass(frozen=True, slots=True)
class GroupModels:
    design: Design
    together: Solutions | None  # of all groups, where they were solved at once
    alone: Mapping[Hashable, Fit]  # by label: those that went through `fit`
    errors: Mapping[Hashable, str]


class GroupFits(Fits):
    """One fit for each group."""

    _noun = "group"
    _groups: Sequence[Hashable]
    _models: GroupModels

    def __init__(
        self,
        heading: Heading,
        estimates: FitArrays,
        keys: Mapping[str, Any],
        groups: Sequence[Hashable],
        models: GroupModels,
    ) -> None:
        super().__init__(heading, estimates, keys)
        vars(self).update(_groups=groups, _models=models)

    @property
    def groups(self) -> list[Hashable]:
        """The label of each, which is a tuple where there are several `by` columns."""
        return list(self._groups)

    @property
    def errors(self) -> dict[Hashable, str]:
        """Why each group with the status "failed" did, by its label."""
        return dict(self._models.errors)

    @cached_property
    def _levels(self) -> list[Levels]:
        return [
            Levels(name, list(dict.fromkeys(keys.tolist()))) for name, keys in self.keys.items()
        ]

    @cached_property
    def _numbers(self) -> dict[tuple[int, ...], int]:
        codes = (map(known.find, self.keys[known.name].tolist()) for known in self._levels)
        return {code: number for number, code in enumerate(zip(*codes, strict=True))}

    def _numbers_in(self, batch: Batch) -> Indices:
        column = crossed([batch.columns[name] for name in self.keys])

        def number_of(label: Any) -> int:
            parts = zip(self._levels, label if len(self._keys) > 1 else [label], strict=True)
            return self._numbers.get(tuple(known.find(part) for known, part in parts), UNSEEN)

        numbers = numbered(column, number_of)
        for row in np.flatnonzero(numbers == UNSEEN)[:1].tolist():
            label = column.labels[column.codes[row]]
            raise DataError(
                f"No group was fitted for {listing(self.keys)} = {quoted(label)}, which is in "
                f"{batch.place(row)}. {suggestion(label, self._groups[:10_000])} Correct the row, "
                "leave it out, or fit again with that group."
            )
        return numbers

    @np.errstate(all="ignore")
    def predict(self, new: Any, **reading: Any) -> Array:
        """Each row by its own group's fit. NaN where an input or that fit's answer is missing."""
        options, models = read_options(reading, self.predict), self._models
        design = models.design
        rows = for_new_rows(design, new, {}, options, dict.fromkeys(self.keys, Want.LABELS))

        def work(batch: Batch) -> Array:
            numbers = self._numbers_in(batch)
            if models.together is None:
                values = np.full(len(numbers), np.nan)
            else:
                values = _predict(design, models.together, batch, numbers)
            for label, own in (
                rows_by_label(Categories(numbers, self._groups)) if models.alone else ()
            ):
                if fit := models.alone.get(label):
                    some = some_rows(batch, own).whole()
                    found = prediction.on_batch(fit._record, fit._predictor, some)
                    found.values[found.undetermined] = np.nan
                    values[own] = found.values
            return values

        return joined(list(rows.source.map(work, design.width, copies=True)))


@dataclass(frozen=True, slots=True)
class Rows:
    """What tells the input rows apart."""

    keys: Mapping[str, Any]
    on: str | None
    times: Any
    index: Any  # the caller's, if pandas came in


class WindowFits(Fits):
    """One fit for each input row, on the window that ends there."""

    _noun = "window"
    _design: Design
    _models: Solutions
    _rows: Rows

    def __init__(self, heading: Heading, rows: Rows, design: Design, found: Solutions) -> None:
        super().__init__(heading, FitArrays.of_solutions(found), rows.keys)
        vars(self).update(_design=design, _models=found, _rows=rows)

    @property
    def times(self) -> tuple[str, Any] | None:
        on, values = self._rows.on, self._rows.times
        return None if on is None else (on, frozen(values))

    def table(self) -> Any:
        """A row for each input row, under the caller's index if pandas came in."""
        keys, results = self._columns()
        table = row_table(keys | results, self._rows.index)
        return table if self._rows.index is None else table.copy()  # pandas may write to it

    @np.errstate(all="ignore")
    def predict(self, new: Any, **reading: Any) -> Array:
        """Row i of `new` by the fit of row i. Pass the next rows' terms for forecasts."""
        rows = for_new_rows(self._design, new, {}, read_options(reading, self.predict))
        source = collect(rows.source)
        if source.n_rows != len(self):
            raise DataError(
                f"There are {count(len(self), 'rolling fit')}, and each predicts its own row, but "
                f"these data have {source.n_rows:,}. Pass as many, or use fits.coef[-1] yourself."
            )

        def work(batch: Batch) -> Array:
            numbers = np.arange(batch.rows.start, batch.rows.stop)
            return _predict(self._design, self._models, batch, numbers)

        return joined(list(source.map(work, self._design.width, copies=True)))


def label_array(column: Categories) -> Any:
    """The label of each row, as numbers if they all are, with None for a gap."""
    has_gaps, kinds = bool((column.codes < 0).any()), set(map(type, column.labels))
    is_plain = not has_gaps and len(kinds) == 1 and str not in kinds
    labels = np.array(column.labels) if is_plain else np.array([*column.labels, None], dtype=object)
    return labels[column.codes]
