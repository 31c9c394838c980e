"""Dates as people write them, read as days since 1970."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from plumbfit.errors import DataError
from plumbfit.sources.columns import days
from plumbfit.sources.forks import check_polars

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*"
_YEAR = "(?:[0-9]{4}|[0-9]{2})"
LOOKS_LIKE = re.compile(
    rf"(?:[0-9]{{4}}([-/.])[0-9]{{1,2}}\1[0-9]{{1,2}}|[0-9]{{1,2}}([-/.])[0-9]{{1,2}}\2{_YEAR}"
    rf"|[0-9]{{1,2}}[- ]{_MONTH}[- ]{_YEAR}|{_MONTH} [0-9]{{1,2}},? [0-9]{{4}})(?:$|[T ,]+[0-9])"
)
_TIMES = ["", " %H:%M:%S%.f", " %H:%M", " %H:%M:%S%.f%#z", " %H:%M%#z", " %I:%M:%S %p", " %I:%M %p"]


def read(
    texts: list[str | None], dayfirst: bool | None, cell_at: Callable[[int], str]
) -> tuple[Any, bool | None]:
    """Days since 1970, NaN for other texts, and whether the day comes first once that is known."""
    import polars as pl

    check_polars()
    cells = pl.Series(texts, dtype=pl.String)
    with_points = cells.str.contains(r"^[0-9]{1,2}\.").any()
    cells = (
        cells.str.replace(r"^(\w+)[-/. ](\w+)(?:[-/. ]|, )([0-9]+)", "${1}-${2}-${3}")
        .str.replace(r"^([\w-]+?[0-9])(?:T|,? +)([0-9]{1,2}:)", "${1} ${2}")
        .str.replace(r" ?(Z|UTC)$", "+00:00")
    )
    year_first = cells.str.contains(r"^[0-9]{4}-")
    short_year = cells.str.contains(r"^\w{1,9}-\w+-[0-9]{2}( |$)") & ~year_first

    def attempt(*orders: str) -> Any:
        groups = [(year_first, "%Y-%m-%d")]
        for order in orders:
            groups += [(short_year, order + "-%y"), (~short_year & ~year_first, order + "-%Y")]
        values = np.full(len(cells), np.nan)
        for group, date in groups:
            left = group.arg_true().to_numpy()
            left = left[np.isnan(values[left])]
            for time in _TIMES:
                if len(left):
                    parsed = cells[left].str.to_datetime(date + time, time_unit="us", strict=False)
                    values[left] = days(parsed.to_numpy())
                    left = left[np.isnan(values[left])]
        return values

    named = ("%d-%B", "%B-%d")
    if dayfirst is None and with_points:  # nobody who writes 1.2.2024 puts the month first
        dayfirst = True
    if dayfirst is not None:
        return attempt("%d-%m" if dayfirst else "%m-%d", *named), dayfirst
    by_day = attempt("%d-%m", *named)
    if year_first.all():
        return by_day, None
    by_month = attempt("%m-%d", *named)
    lead = int(np.isnan(by_month).sum() - np.isnan(by_day).sum())
    if lead:
        return (by_day if lead > 0 else by_month), lead > 0
    unclear = np.flatnonzero(np.abs(by_day - by_month) > 0)
    if len(unclear):
        raise DataError(
            f"{cell_at(unclear[0])}, which could start with the day or the month, and no other "
            "date shows which. Pass dayfirst=True or dayfirst=False."
        )
    return by_day, None
