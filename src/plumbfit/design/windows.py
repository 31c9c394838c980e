"""Which rows each rolling fit takes."""

from __future__ import annotations

import datetime
import numbers
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.errors import DataError, OptionError, quoted
from plumbfit.kernels.doubled import Array, Indices
from plumbfit.sources.base import Batch
from plumbfit.sources.collecting import crossed

_MICROSECONDS = {
    "us": 1, "ms": 10**3, "s": 10**6, "min": 60 * 10**6, "h": 3600 * 10**6, "d": 86_400 * 10**6,
    "w": 7 * 86_400 * 10**6,
}  # fmt: skip
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_LONGEST = 2**60


@dataclass(frozen=True, slots=True)
class Window:
    """A number of rows, or a span of time."""

    rows: int = 0
    microseconds: int = 0
    months: int = 0

    @property
    def is_timed(self) -> bool:
        return not self.rows


EXPANDING = Window(rows=_LONGEST)


def parse(window: Any) -> Window:
    found = Window()
    if isinstance(window, datetime.timedelta | np.timedelta64):
        found = Window(microseconds=int(np.timedelta64(window, "us").astype(np.int64)))
    elif isinstance(window, numbers.Integral) and not isinstance(window, bool):
        found = Window(rows=min(int(window), _LONGEST))
    elif isinstance(window, str) and window == "expanding":
        found = EXPANDING
    elif isinstance(window, str) and (match := re.fullmatch(r"([0-9]{1,9}) ?([a-zDHWY]+)", window)):
        size, unit = int(match[1]), match[2].lower()
        found = Window(
            microseconds=min(size * _MICROSECONDS.get(unit, 0), _LONGEST),
            months=min(size * _MONTHS.get(unit, 0), 120_000),
        )
    if max(found.rows, found.microseconds, found.months) < 1:
        raise OptionError(
            f'window must be a positive number of rows, "expanding", or a time such as "30d", not '
            f"{quoted(window)}. The units are {', '.join([*_MICROSECONDS, *_MONTHS])}."
        )
    return found


@dataclass(slots=True)
class Spans:
    """In the order of groups and then of time, fit k takes the places `starts[k]` to `stops[k]`."""

    places: Indices  # of each input row
    is_sorted: bool  # each row is in its place already
    starts: Indices
    stops: Indices


def microseconds(days: Array) -> Indices:
    """Exactly the time that was read, since days as float64 are finer than a microsecond."""
    whole = np.floor(days)
    rest = np.rint((days - whole) * _MICROSECONDS["d"]).astype(np.int64)
    return whole.astype(np.int64) * _MICROSECONDS["d"] + rest


def _earlier(times: Indices, window: Window) -> Indices:
    if not window.months:
        return times - window.microseconds
    import polars as pl

    moved = pl.Series(times).cast(pl.Datetime("us")).dt.offset_by(f"-{window.months}mo")
    return moved.to_physical().to_numpy()


def spans(batch: Batch, window: Window, on: str | None, by: list[str]) -> Spans:
    from plumbfit.kernels.compiled import launch, packing

    n_rows, order, times = len(batch.rows), None, None
    if on is not None:
        times = batch.columns[on]
        for row in np.flatnonzero(~np.isfinite(times))[:1].tolist():
            raise DataError(
                f"Column {quoted(on)} has no finite value in {batch.place(row)}, so that row has "
                "no place in the order. Fill it in, or leave the row out."
            )
        if (times[1:] < times[:-1]).any():
            order = np.argsort(times, kind="stable")
    bounds, ranks = np.array([0, n_rows]), np.arange(n_rows)
    places: Indices = ranks
    if by:
        groups = crossed([batch.columns[name] for name in by])
        codes = groups.codes if order is None else groups.codes[order]
        bounds, places = launch.sort_codes(codes, len(groups.labels))
    if order is not None:
        places, in_time = np.empty_like(places), places
        places[order] = in_time

    if window.is_timed:
        assert times is not None
        sorted_times = np.empty(n_rows, dtype=np.int64)
        sorted_times[places] = microseconds(times)
        starts, stops = np.zeros(n_rows, dtype=np.intp), np.zeros(n_rows, dtype=np.intp)
        limits = np.require(_earlier(sorted_times, window), requirements="W")
        packing.search_within(sorted_times, limits, bounds, starts)
        packing.search_within(sorted_times, sorted_times, bounds, stops)
    else:
        stops = ranks + 1
        firsts = np.repeat(bounds, np.diff(bounds, append=n_rows)) if by else 0
        starts = np.maximum(stops - window.rows, firsts)
        stops[bounds[-1] :] = starts[bounds[-1] :]  # rows in no group
    return Spans(places, order is None and not by, starts, stops)
