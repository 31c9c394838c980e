"""Columns whose differences may have been lost when they became float64."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from plumbfit.design.base import Design
from plumbfit.design.problem import Problem
from plumbfit.errors import DataError, printable
from plumbfit.inference.findings import Finding
from plumbfit.solvers.solution import Extent

_EXACT_INTEGERS = 2.0**53
_LARGEST_INTEGER = 2.0**64
_LEAST_STEPS = 2**20  # of float64 within a column's range, which leaves a slope about 6 digits
_SECONDS_IN_DAY = 86_400
_REMEDY = "Subtract the least of them from all, while they are still integers."

Ranges = Mapping[str, list[float]]


def _coarse(design: Design, extent: Extent, inner: Ranges) -> list[tuple[str, float, float]]:
    """The name and range of each column of dates or huge integers that has few steps."""
    dates, highs = getattr(design, "date_columns", ()), extent.maximum.tolist()
    if not (dates or inner or math.hypot(*highs) >= _EXACT_INTEGERS):
        return []
    own = zip(extent.minimum[1:].tolist(), highs[1:], strict=True)
    names = [*design.names[1:], design.response]
    return [
        (name, low, high)
        for name, (low, high) in (dict(zip(names, own, strict=True)) | dict(inner)).items()
        if name in dates or _EXACT_INTEGERS <= abs(high) <= _LARGEST_INTEGER
        if high - low < _LEAST_STEPS * math.ulp(high)
    ]


def refuse_rounded(problem: Problem, extent: Extent, inner: Ranges) -> None:
    """`inner` are the ranges of columns inside terms. Only a suspect column costs a pass."""
    for name, low, high in _coarse(problem.design, extent, inner):
        if abs(high) < _EXACT_INTEGERS and high > low:
            raise DataError(
                f"The times in {printable(name)} span only {(high - low) * _SECONDS_IN_DAY:.2g} "
                "seconds, which days since 1970 cannot resolve. Subtract the first time from all."
            )
        if abs(high) >= _EXACT_INTEGERS and problem.has_rows and _is_rounded(problem, low, high):
            raise DataError(
                f"The integers in {printable(name)} lie too close together for their size: float64 "
                f"rounds them to multiples of {math.ulp(high):,.0f}. {_REMEDY}"
            )


def _is_rounded(problem: Problem, low: float, high: float) -> bool:
    def changes(column: Any) -> bool:
        if not isinstance(column, np.ndarray) or column.dtype.kind not in "iu":
            return False
        inside = column[(column >= low) & (column <= high)]
        return bool((inside.astype(np.float64).astype(inside.dtype) != inside).any())

    return problem.reduce(lambda batch: any(map(changes, batch.columns.values())), max)


def resolution_findings(design: Design, extent: Extent, inner: Ranges) -> Iterator[Finding]:
    """Text and floats do not show whether they were rounded, so they cannot be refused."""
    for name, low, high in _coarse(design, extent, inner):
        if high > low:
            message = (
                f"At the size of {printable(name)}, float64 has only multiples of "
                f"{math.ulp(high):,.0f}, and its values span {high - low:,.0f}. Integers such as "
                "nanosecond timestamps may have been rounded."
            )
            yield Finding("coarse-values", "warning", message, _REMEDY, (name,))
