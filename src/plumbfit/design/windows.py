"""Which rows each rolling fit takes."""

from __future__ import annotations

import datetime
import numbers
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.errors import DataError, OptionError, quoted
from plumbfit.kernels.doubled import Array, Indices
from plumbfit.sources.base import Batch, Categories
from plumbfit.sources.collecting import crossed
from plumbfit.sources.columns import library_of
from plumbfit.sources.forks import check_polars
from plumbfit.sources.text import canonical

_DAY = 86_400 * 10**6
_MICROSECONDS = {"us": 1, "ms": 10**3, "s": 10**6, "min": 60 * 10**6, "h": 3600 * 10**6}
_DAYS = {"d": 1, "w": 7}
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_LONGEST = 2**60
_MOST_YEARS = 10_000
_FARTHEST_YEARS = 200_000  # from 1970; calendars and microseconds in 64 bits end soon after
_FINE_DAYS = 2**16  # up to so many, days as float64 tell microseconds apart


@dataclass(frozen=True, slots=True)
class Window:
    """A number of rows, or a span of time."""

    rows: int = 0
    microseconds: int = 0
    days: int = 0
    months: int = 0

    @property
    def is_timed(self) -> bool:
        return not self.rows

    @property
    def is_calendar(self) -> bool:
        return bool(self.days or self.months)


EXPANDING = Window(rows=_LONGEST)


def parse(window: Any) -> Window:
    found = Window()
    if isinstance(window, np.timedelta64):
        unit = np.datetime_data(window.dtype)[0]
        if unit in ("M", "Y"):
            found = _timed(int(window.astype("m8[M]").astype(np.int64)), "mo")
        elif unit != "generic":
            found = _timed(int(window.astype("m8[us]").astype(np.int64)), "us")
    elif isinstance(window, datetime.timedelta):
        found = _timed((window.days * 86_400 + window.seconds) * 10**6 + window.microseconds, "us")
    elif isinstance(window, numbers.Integral) and not isinstance(window, bool):
        found = Window(rows=min(int(window), _LONGEST))
    elif isinstance(window, str) and window == "expanding":
        found = EXPANDING
    elif isinstance(window, str) and (match := re.fullmatch(r"([0-9]{1,9}) ?([a-zDHWY]+)", window)):
        found = _timed(int(match[1]), match[2].lower())
    if max(found.rows, found.microseconds, found.days, found.months) < 1:
        raise OptionError(
            f'window must be a positive number of rows, "expanding", or a time such as "30d", not '
            f"{quoted(window)}. The units are {', '.join([*_MICROSECONDS, *_DAYS, *_MONTHS])}."
        )
    return found


def _timed(size: int, unit: str) -> Window:
    return Window(
        microseconds=min(size * _MICROSECONDS.get(unit, 0), _LONGEST),
        days=min(size * _DAYS.get(unit, 0), 366 * _MOST_YEARS),
        months=min(size * _MONTHS.get(unit, 0), 12 * _MOST_YEARS),
    )


@dataclass(slots=True)
class Spans:
    """In the order of groups and then of time, fit k takes the places `starts[k]` to `stops[k]`."""

    places: Indices  # of each input row
    is_sorted: bool  # each row is in its place already
    starts: Indices
    stops: Indices
    unlabelled: int  # rows in no group


def microseconds(days: Array) -> Indices:
    """The time that was read: to the microsecond from 1791 to 2148, else to the millisecond."""
    whole = np.floor(days)
    rest = (days - whole) * _DAY
    if max(-days.min(), days.max()) >= _FINE_DAYS:
        rest = np.where(np.abs(days) < _FINE_DAYS, rest, rest.round(-3))
    return whole.astype(np.int64) * _DAY + np.rint(rest).astype(np.int64)


def time_zone(data: Any, name: str) -> str | datetime.timedelta | None:
    """Of a frame's column: the zone's name, or its offset if that is fixed."""
    if library_of(data) == "polars":
        kind = data.collect_schema()[name]
    elif isinstance(data, Mapping) or name in list(getattr(data, "column_names", ())):
        kind = getattr(data[name], "dtype", getattr(data[name], "type", None))
    else:
        kind = dict(getattr(data, "dtypes", {})).get(name)
    kind = getattr(kind, "pyarrow_dtype", kind)
    zone = getattr(kind, "time_zone", None) or getattr(kind, "tz", None)
    if isinstance(zone, str) and re.fullmatch(r"[+-][0-9]{2}:[0-9]{2}", zone):
        zone = datetime.datetime.strptime(zone, "%z").tzinfo
    if not isinstance(zone, datetime.tzinfo):
        return zone
    if (offset := zone.utcoffset(None)) is not None:
        return offset
    # dateutil's zones go by their files.
    return str(getattr(zone, "_filename", zone)).rpartition("zoneinfo/")[2]


def _earlier(times: Indices, window: Window, zone: str | datetime.timedelta | None) -> Indices:
    """Days and months go back to the same time on the zone's clocks."""
    if not window.months and not isinstance(zone, str):
        return times - (window.microseconds + window.days * _DAY)
    check_polars()
    import polars as pl

    def ticks(series: Any) -> Indices:
        return series.to_physical().to_numpy()

    back, moments = f"-{window.months}mo{window.days}d", pl.Series(times).cast(pl.Datetime("us"))
    if isinstance(zone, str):
        try:
            clock = moments.dt.convert_time_zone(zone).dt.replace_time_zone(None)
        except pl.exceptions.PolarsError:
            raise DataError(
                f"The time zone {quoted(zone)} is not known. Convert the dates to a zone such as "
                "Europe/Paris, or give the window in hours."
            ) from None
    else:
        clock = moments + (zone or datetime.timedelta(0))
    then = clock.dt.offset_by(back)
    elapsed = times - (ticks(clock) - ticks(then))
    if not isinstance(zone, str):
        return elapsed
    zoned = then.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    return ticks(zoned.to_physical().fill_null(pl.Series(elapsed)))


def ordering(batch: Batch, on: str) -> Array:
    """The numbers in this column, which the formula may have read as labels."""
    column = batch.columns[on]
    if not isinstance(column, Categories):
        return column
    values = list(map(canonical, column.labels))
    if str in map(type, values):
        raise DataError(
            f"Column {quoted(on)} orders the rows, so it must hold numbers or dates, but the "
            "formula takes it as a factor. Give the factor a column of its own."
        )
    return np.array([*values, np.nan] if (column.codes < 0).any() else values)[column.codes]


def spans(
    batch: Batch,
    window: Window,
    on: str | None,
    by: list[str],
    zone: str | datetime.timedelta | None,
) -> Spans:
    from plumbfit.kernels.compiled import launch, packing

    n_rows, order, times = len(batch.rows), None, None
    if on is not None:
        times = ordering(batch, on)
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
        if max(-times.min(), times.max()) > 365 * _FARTHEST_YEARS:
            raise DataError(
                f"Column {quoted(on)} has a date {_FARTHEST_YEARS:,} years or more away in "
                f"{batch.place(int(np.abs(times).argmax()))}. Check the unit of its timestamps."
            )
        sorted_times = np.empty(n_rows, dtype=np.int64)
        sorted_times[places] = microseconds(times)
        starts, stops = np.zeros(n_rows, dtype=np.intp), np.zeros(n_rows, dtype=np.intp)
        limits = np.require(_earlier(sorted_times, window, zone), requirements="W")
        packing.search_within(sorted_times, limits, bounds, starts)
        packing.search_within(sorted_times, sorted_times, bounds, stops)
    else:
        stops = ranks + 1
        firsts = np.repeat(bounds, np.diff(bounds, append=n_rows)) if by else 0
        starts = np.maximum(stops - window.rows, firsts)
        stops[bounds[-1] :] = starts[bounds[-1] :]  # rows in no group
    return Spans(places, order is None and not by, starts, stops, n_rows - int(bounds[-1]))
