"""Apply a fitted model to rows."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass

import numpy as np

from plumbfit.design.screening import screen
from plumbfit.errors import OptionError, UndeterminedWarning, count, listing
from plumbfit.inference import smearing
from plumbfit.kernels.block import Block, Combination
from plumbfit.kernels.doubled import Array, Indices, Mask
from plumbfit.kernels.moments import NO_ROWS
from plumbfit.results.record import Record
from plumbfit.solvers.solution import Extent
from plumbfit.sources.arrays import joined
from plumbfit.sources.base import Batch, RemoteSource, Source

_LEAST_SPAN = 1e-8  # relative: a column that varies only by its rounding has no range to speak of


@dataclass(slots=True)
class Values:
    values: Array  # NaN where an input is missing
    undetermined: Indices  # the rows whose value the fit's data do not determine


def on_batch(record: Record, line: Combination, batch: Batch, out: Array | None = None) -> Values:
    """Predictions or, from a `line` that takes in the response, residuals."""
    design = record.design
    is_residual = len(line.shift) == design.width
    block = design.encode(batch, line.exact, response=is_residual)
    values = line(block, out)
    offset = None if is_residual else design.offset(batch)
    if offset is not None:
        values += offset
    if not math.isfinite(np.add.reduce(values)):
        rows = np.flatnonzero(~np.isfinite(values))
        design.refuse_unseen(
            batch, rows[np.isfinite(block.dense[-1][rows])] if is_residual else rows
        )
        screen(design, batch, rows)
        values[rows] = np.nan
    dependence = record.solution.dependence
    if not is_residual and (unlinked := design.unlinked(batch)) is not None:
        if record.relation is not None:
            unlinked |= record.relation.is_broken(design, block, batch)
        return Values(values, np.flatnonzero(unlinked & ~np.isnan(values)))
    if dependence is None or is_residual:
        return Values(values, NO_ROWS)
    misses = np.max([np.abs(probe(block)) for probe in dependence.probes], axis=0)
    rows = np.flatnonzero((misses > 1) & ~np.isnan(values))
    if len(rows):
        related = np.zeros(block.width, dtype=np.bool_)
        related[np.concatenate(dependence.groups)] = True
        rows = rows[misses[rows] > _reach(block.take(rows), record.solution.extent, related)]
    return Values(values, rows)


def _reach(block: Block, extent: Extent, related: Mask) -> Array:
    """How many times the fit's range each row lies beyond it, in the `related` columns.

    The rounding of a relation between columns grows by as much.
    """
    low, high = extent.minimum[:-1], extent.maximum[:-1]
    spans = np.maximum(high - low, _LEAST_SPAN * np.abs(high))
    spans = np.where(related & (high > low), spans, np.inf)
    at = block.dense_positions
    distances = np.abs(block.dense_columns()[1:].T - low[at]) / spans[at]
    reach = distances.max(axis=1, initial=0.0)
    for coded in block.coded:
        if coded.values is not None:
            at = np.maximum(coded.positions, 0)
            reach = np.maximum(reach, np.abs(coded.values - low[at]) / spans[at])
    return reach


def on_source(record: Record, line: Combination, source: Source) -> Array:
    """For rows in Dask the result is lazy, and a warning comes when it is computed."""
    out = None if source.n_rows is None else np.empty(source.n_rows)

    def work(batch: Batch) -> tuple[Values, list[str]]:
        found = on_batch(
            record, line, batch, None if out is None else out[batch.rows.start : batch.rows.stop]
        )
        return found, list(map(batch.place, found.undetermined[:3].tolist()))

    width, copies = record.design.width, record.design.copies
    if isinstance(source, RemoteSource):
        return source.column(lambda batch: _gathered([work(batch)], None), width, copies)
    return _gathered(list(source.map(work, width, copies)), out)


def _gathered(parts: list[tuple[Values, list[str]]], out: Array | None) -> Array:
    if n_open := sum(len(found.undetermined) for found, _ in parts):
        places = [place for _, some in parts for place in some][:3]
        message = (
            f"The fit's data do not determine the prediction for {count(n_open, 'row')}, starting "
            f"with {listing(places)}: a relation between the terms held in the fit, but not there. "
            "See fit.findings."
        )
        warnings.warn(message, UndeterminedWarning, stacklevel=5)
    return joined([found.values for found, _ in parts]) if out is None else out


def in_original_units(record: Record, values: Array) -> Array:
    design = record.design
    if smearing.original_name(design) is None:
        raise OptionError(
            f"original_units=True can undo a logarithm, but the response is {design.response}. "
            "Transform the predictions yourself."
        )
    if not record.has_smearing:
        raise OptionError(
            "original_units=True needs a second pass over the fit's rows, and a stream does not "
            "keep them. Fit the files together, or take the exponential for the median."
        )
    log = smearing.logarithm(design)
    return values if log is None else smearing.undo(log, values, record.smearing or 1.0)
