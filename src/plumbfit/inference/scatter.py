"""Summaries of any number of points, small enough to draw.

The first pass finds the bounds and keeps the rows that stand out. The second counts the rest.
"""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plumbfit.inference.pointwise import Sweep, Values
from plumbfit.kernels.doubled import Array, Indices
from plumbfit.kernels.threads import ordered_map

MOST_POINTS = 5000  # beyond this many rows, a picture shows their density
_WORST = 50  # rows that a cloud keeps by their score
_TAIL = 300  # exact values at each end of the quantiles
_QUANTILE_BINS = 2**15
_MOST_CACHED = 50_000_000  # points held between the two passes, if the rows are in memory anyway


@dataclass(slots=True)
class Points:
    """The rows with the largest `score` in size are the worst."""

    x: Array
    y: Array
    score: Array
    counts: Array | None
    numbers: Indices
    locate: Callable[[int], str]

    @staticmethod
    def of(values: Values, x: Array, y: Array, score: Array) -> Points:
        points = Points(x, y, score, values.counts, values.numbers, values.locate)
        known = np.isfinite(y)
        return points if known.all() else points.take(known)

    def take(self, index: Any) -> Points:
        counts = None if self.counts is None else self.counts[index]
        x, y, score = self.x[index], self.y[index], self.score[index]
        return Points(x, y, score, counts, self.numbers[index], self.locate)


@dataclass(slots=True)
class Kept:
    """Single rows, the worst first."""

    table: Array  # x, y, score, count and row number, each in a row
    locators: list[Callable[[int], str]]

    @staticmethod
    def of(points: Points) -> Kept:
        counts = np.ones(len(points.x)) if points.counts is None else points.counts
        table = np.array([points.x, points.y, points.score, counts, points.numbers], np.float64)
        return Kept(table, [points.locate] * len(counts))

    def merge(self, other: Kept, most: int) -> Kept:
        table, locators = np.hstack([self.table, other.table]), self.locators + other.locators
        order = np.argsort(-table[2], kind="stable")[:most]
        return Kept(table[:, order], [locators[i] for i in order])

    def place(self, i: int) -> str:
        """Found only when asked for, since in a file it takes a search."""
        return self.locators[i](int(self.table[4, i]))


NO_ROWS = Kept(np.empty((5, 0)), [])


def _largest(points: Points, score: Array, most: int) -> Kept:
    index: Any = slice(None)
    if len(score) > most:
        # What a sample's best rows reach rules out nearly all others, in one comparison.
        sample = score[:: max(1, math.isqrt(len(score) // most))]
        index = np.flatnonzero(score >= np.partition(sample, -most)[-most])
        index = np.sort(index[np.argpartition(score[index], -most)[-most:]])
    return NO_ROWS.merge(Kept.of(replace(points, score=score).take(index)), most)


def _bins(values: Array, low: float, high: float, n: int) -> Indices:
    scaled = values - low
    scaled *= n / (high - low) if high > low else 0.0
    return np.clip(scaled, 0, n - 1, out=scaled).astype(np.intp)


def _padded(low: float, high: float) -> tuple[float, float]:
    if high - low > 1e-13 * abs(high):
        return low, high
    reach = abs(high) / 20 or 0.5
    return low - reach, high + reach


class Summary(ABC):
    """Each pass finds something in every batch, on any thread, then takes those in, in order."""

    def __init__(self, view: Callable[[Values], Points]) -> None:
        self.view = view

    @abstractmethod
    def scan(self, points: Points) -> Any: ...

    @abstractmethod
    def add_scan(self, found: Any) -> None: ...

    @abstractmethod
    def count(self, points: Points) -> Any: ...

    @abstractmethod
    def add_count(self, found: Any) -> None: ...


class Cloud(Summary):
    """All rows if they are few. Else counts on a grid, the rows alone in a cell, and the worst."""

    def __init__(self, view: Callable[[Values], Points], n_rows: int) -> None:
        """`n_rows` is about how many to expect."""
        super().__init__(view)
        self.n_rows, self.kept = 0, NO_ROWS
        self._low, self._high = np.full(2, np.inf), np.full(2, -np.inf)
        columns = int(np.clip(math.sqrt(n_rows) / 2, 90, 160))
        self.grid = np.zeros((columns * 7 // 10, columns))
        self._sums = np.zeros((2, columns))  # of x and y, in each column of the grid
        self._lone = np.empty((3, 0))  # the cell, x and y

    @property
    def is_dense(self) -> bool:
        return self.n_rows > MOST_POINTS

    @property
    def extent(self) -> tuple[float, float, float, float]:
        """Left, right, bottom and top."""
        return *_padded(self._low[0], self._high[0]), *_padded(self._low[1], self._high[1])

    @property
    def points(self) -> Array:
        """The x and y of the rows to be drawn one by one."""
        if not self.is_dense:
            return self.kept.table[:2, np.argsort(self.kept.table[4])]
        return np.unique(np.hstack([self._lone[1:], self.kept.table[:2, :_WORST]]), axis=1)

    def scan(self, points: Points) -> Any:
        x, y, n = points.x, points.y, len(points.x)
        low = [x.min(initial=np.inf), y.min(initial=np.inf)]
        high = [x.max(initial=-np.inf), y.max(initial=-np.inf)]
        most = _WORST if n > MOST_POINTS else MOST_POINTS
        return n, low, high, _largest(points, np.abs(points.score), most)

    def add_scan(self, found: Any) -> None:
        n, low, high, kept = found
        self.n_rows += n
        self._low, self._high = np.minimum(self._low, low), np.maximum(self._high, high)
        self.kept = self.kept.merge(kept, _WORST if self.is_dense else MOST_POINTS)

    def count(self, points: Points) -> Any:
        (left, right, bottom, top), (height, width) = self.extent, self.grid.shape
        x, y, counts = points.x, points.y, points.counts
        column = _bins(x, left, right, width)
        cell = _bins(y, bottom, top, height) * width + column
        grid = np.bincount(cell, counts, height * width)
        sums = [np.bincount(column, v if counts is None else v * counts, width) for v in (x, y)]
        lone = np.flatnonzero((grid == 1)[cell])
        return grid, sums, np.array([cell[lone], x[lone], y[lone]])

    def add_count(self, found: Any) -> None:
        grid, sums, lone = found
        self.grid += grid.reshape(self.grid.shape)
        self._sums += sums
        lone = np.hstack([self._lone, lone])
        self._lone = lone[:, self.grid.ravel()[lone[0].astype(np.intp)] == 1]

    def trend(self) -> Array:
        """The mean x and y in runs of the grid's columns that hold about as many rows each."""
        totals = self.grid.sum(axis=0)
        n = totals.sum()
        runs = min(int(math.sqrt(n) / 2), 25)
        run = ((np.cumsum(totals) - totals / 2) * (runs / max(n, 1))).astype(np.intp)
        sizes, x, y = (np.bincount(run, values) for values in (totals, *self._sums))
        return np.array([x, y])[:, sizes > 0] / sizes[sizes > 0]


class Quantiles(Summary):
    """The ordered y: exact if they are few and at both ends, and else from a fine histogram."""

    def __init__(self, view: Callable[[Values], Points], n_rows: int) -> None:
        super().__init__(view)
        self._most = _TAIL if n_rows > MOST_POINTS else MOST_POINTS
        self.lowest = self.highest = NO_ROWS
        self._histogram = np.zeros(_QUANTILE_BINS)

    def scan(self, points: Points) -> Any:
        return _largest(points, -points.y, self._most), _largest(points, points.y, self._most)

    def add_scan(self, found: Any) -> None:
        self.lowest = self.lowest.merge(found[0], self._most)
        self.highest = self.highest.merge(found[1], self._most)

    @property
    def _range(self) -> tuple[float, float]:
        """Between the two tails, so that a wild value does not make the bins coarse."""
        return self.lowest.table[1, -1], self.highest.table[1, -1]

    def count(self, points: Points) -> Any:
        if not len(points.y):
            return 0.0
        bins = _bins(points.y, *self._range, _QUANTILE_BINS)
        return np.bincount(bins, points.counts, _QUANTILE_BINS)

    def add_count(self, found: Any) -> None:
        self._histogram += found

    @property
    def n(self) -> int:
        return round(self._histogram.sum())

    def at(self, ranks: Array) -> Array:
        """The values of these ranks, where 1 is the least."""
        low, high = self._range
        bins = np.searchsorted(np.cumsum(self._histogram), ranks)
        values = low + (high - low) * (bins + 0.5) / _QUANTILE_BINS
        for tail, depth in ((self.lowest, ranks), (self.highest, self.n + 1 - ranks)):
            row = np.searchsorted(np.cumsum(tail.table[3]), depth)
            inside = row < tail.table.shape[1]
            values[inside] = tail.table[1, row[inside]]
        return values

    def expected(self, ranks: Array) -> Array:
        """The standard normal quantiles for these ranks, at R's plotting positions."""
        from scipy.special import ndtri

        offset = 3 / 8 if self.n <= 10 else 0.5
        return ndtri((ranks - offset) / (self.n + 1 - 2 * offset))

    def ranks(self) -> Array:
        """All if they are few; else both tails, and a thousand evenly spread along the axis."""
        from scipy.special import ndtr

        if self.n <= MOST_POINTS:
            return np.arange(1.0, self.n + 1)
        tail = np.arange(1.0, _TAIL + 1)
        middle = np.ceil(self.n * ndtr(np.linspace(1, -1, 1000) * self.expected(tail)[-1]))
        return np.unique(np.concatenate([tail, middle, self.n + 1 - tail]))

    def line(self) -> tuple[float, float]:
        """The height at 0 and the slope of the line through the quartiles."""
        position = 1 + (self.n - 1) * np.array([0.25, 0.75])
        below, above = self.at(np.floor(position)), self.at(np.ceil(position))
        first, third = below + (above - below) * (position % 1)
        return (first + third) / 2, (third - first) / 1.3489795003921634

    def worst(self, number: int) -> list[tuple[float, float, str]]:
        """The expected value, the value and the place of the rows that are largest in size."""
        found = {}
        for tail, sign in ((self.lowest, 1), (self.highest, -1)):
            depths = np.cumsum(tail.table[3]) - tail.table[3] + 1
            for i, z in enumerate(self.expected(depths[:number])):
                found[tail.table[4, i]] = (sign * z, tail.table[1, i], tail, i)
        largest = sorted(found.values(), key=lambda row: -abs(row[1]))[:number]
        return [(z, value, tail.place(i)) for z, value, tail, i in largest if value]


def summarise(sweep: Sweep, summaries: Sequence[Summary]) -> Array:
    """Fill them in, sharing two passes. Gives the total of the rows' signatures."""
    n_rows = sweep.problem.source.n_rows
    caches = n_rows is not None and n_rows * len(summaries) <= _MOST_CACHED
    cache, signatures = [], []

    def views(values: Values) -> list[Points]:
        return [summary.view(values) for summary in summaries]

    def scan(values: Values) -> tuple[Any, ...]:
        points = views(values)
        found = [summary.scan(p) for summary, p in zip(summaries, points, strict=True)]
        return found, values.signature(), points if caches else []

    def count(points: list[Points]) -> list[Any]:
        return [summary.count(p) for summary, p in zip(summaries, points, strict=True)]

    for found, signature, points in sweep.map(scan):
        signatures.append(signature)
        cache.append(points)
        for summary, part in zip(summaries, found, strict=True):
            summary.add_scan(part)
    for found in ordered_map(count, cache) if caches else sweep.map(lambda v: count(views(v))):
        for summary, part in zip(summaries, found, strict=True):
            summary.add_count(part)
    return functools.reduce(np.add, signatures)
