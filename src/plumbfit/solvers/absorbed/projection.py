"""Take from a column all that the factors explain.

The largest factor is removed by its means. The others are found by conjugate gradients on what is
left. If the levels are poorly connected, an approximate factor of their graph speeds that up.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from plumbfit.errors import ConvergenceError
from plumbfit.kernels.compiled import laplacian, launch, panels
from plumbfit.kernels.doubled import Array, Indices
from plumbfit.solvers.absorbed.panel import Panel
from plumbfit.solvers.factor import RANK_TOLERANCE
from plumbfit.solvers.solution import dot

TOLERANCE = 1e-12  # of what the factors could still explain, relative to the column
_MOST_ROUNDS = 12
_MOST_STEPS = 5000
_SLOWEST_RATE = 0.4  # of the residual's length in each step, without the better preconditioner
_FEWEST_FACTORED_LEVELS = 64


@dataclass(slots=True)
class Projected:
    effects: Array  # that were taken off, by level
    length: float  # of what is left
    rounding: float  # a column that the factors explain entirely is left no longer than this


class _Graph:
    """Solves, roughly, for the levels of one factor."""

    def __init__(self, starts: Indices, cells: Indices, shares: Array, n_levels: int) -> None:
        # Levels with few links go first, and ties are shuffled so that chains fold evenly.
        degrees = np.bincount(cells, minlength=n_levels) + np.random.default_rng(0).random(n_levels)
        self._order = np.argsort(degrees)
        numbers = np.empty(n_levels, dtype=np.int32)
        numbers[self._order] = np.arange(n_levels)
        groups, size, is_done = (starts, numbers[cells], shares), len(cells), False
        while not is_done:
            size *= 4
            heads, slots, nodes = np.full((3, n_levels), -1)
            edges = np.empty(len(cells), np.intp), np.empty(len(cells), np.int32)
            graph = heads, *edges, np.empty(len(cells))
            around = slots, nodes, np.empty(n_levels), np.empty(n_levels)
            columns = np.empty(n_levels + 1, np.intp), np.empty(size, np.int32), np.empty(size)
            self._factor = *columns, np.empty(n_levels)
            is_done = laplacian.factorise(groups, graph, np.zeros(3, np.intp), around, self._factor)

    def solve(self, vector: Array, out: Array) -> None:
        ordered = vector[self._order]
        laplacian.solve(self._factor, ordered)
        out[self._order] = ordered


class Projection:
    def __init__(self, panel: Panel) -> None:
        self._panel, self._main = panel, panel.spans[panel.largest]
        self._others = [k for k in range(len(panel.spans)) if k != panel.largest]
        self._graphs: list[tuple[slice, _Graph]] | None = None
        self._lock = threading.Lock()
        if not self._others:
            return
        main = self._main
        bounds, places = launch.sort_codes(
            panel.codes[panel.largest] - main.start, main.stop - main.start
        )
        codes = panel.codes[self._others]
        starts, self._cells, shares = (
            np.empty_like(bounds),
            np.empty_like(codes),
            np.empty(len(places)),
        )
        found = starts, self._cells, shares
        n_groups, n_cells = panels.gather_cells(codes, panel.weights, places, bounds, found)
        self._starts, self._shares = starts[: n_groups + 1], shares[:n_cells]
        diagonal = sum(
            np.bincount(row[:n_cells], self._shares, panel.n_levels) for row in self._cells
        )
        self._inverse_diagonal = np.where(diagonal > 0, 1 / diagonal, 0.0)

    def _by_diagonal(self, vector: Array) -> Array:
        return vector * self._inverse_diagonal

    def _factorised(self) -> Iterator[tuple[slice, _Graph]]:
        for k, cells in zip(self._others, self._cells, strict=True):
            span = self._panel.spans[k]
            if (size := span.stop - span.start) >= _FEWEST_FACTORED_LEVELS:
                own = cells[: len(self._shares)] - span.start
                yield span, _Graph(self._starts, own, self._shares, size)

    def _by_graphs(self, vector: Array) -> Array:
        with self._lock:
            if self._graphs is None:
                self._graphs = list(self._factorised())
        found = self._by_diagonal(vector)
        for span, graph in self._graphs:
            graph.solve(vector[span], found[span])
        return found

    def _consistent(self, sums: Array) -> Array:
        """Within a connected group the sums add up to 0, but for rounding that would never go."""
        panel, sums = self._panel, sums.copy()
        sums[self._main] = 0.0
        for k in self._others:
            span = panel.spans[k]
            groups, totals = panel.groups(panel.largest, k)[span], panel.totals[span]
            sums[span] -= (
                totals * (np.bincount(groups, sums[span]) / np.bincount(groups, totals))[groups]
            )
        return sums

    def _solve(self, right: Array, enough: float, by: Callable[[Array], Array]) -> Array | None:
        """Conjugate gradients. None if the diagonal proves too slow as a preconditioner."""
        found, rest, direction = np.zeros(len(right)), right.copy(), by(right)
        first = size = dot(rest, direction)
        best, least, target = found, math.inf, max(enough**2, 1e-26 * first)
        for step in range(_MOST_STEPS):
            if size < least:
                best, least = found, size
            if size <= target or size > 1e12 * least:  # past its best, rounding leads it astray
                break
            if by == self._by_diagonal and step > 4 and size > first * _SLOWEST_RATE ** (2 * step):
                return None
            product = np.zeros(len(right))
            panels.within_product(self._starts, self._cells, self._shares, direction, product)
            if not (curvature := dot(direction, product)) > 0:
                break
            found = found + size / curvature * direction
            rest -= size / curvature * product
            improved, earlier = by(rest), size
            size = dot(rest, improved)
            direction = improved + size / earlier * direction
        return best

    def apply(self, column: Array, offset: float) -> Projected:
        """In place. `offset` has been taken off the column already."""
        panel, main, totals = self._panel, self._main, self._panel.totals
        effects, by = np.zeros(panel.n_levels), self._by_diagonal

        def take_off(step: Array) -> tuple[Array, float]:
            sums = np.zeros(panel.n_levels)
            squares = panels.sweep(column, panel.weights, panel.codes, step, sums)
            np.add(effects, step, out=effects)
            return sums, math.sqrt(squares)

        sums, raw = take_off(effects)
        raw += abs(offset) * math.sqrt(totals[main].sum())
        for _ in range(_MOST_ROUNDS):
            step = np.zeros(panel.n_levels)
            step[main] = sums[main] / totals[main]
            sums, length = take_off(step)
            rounding = RANK_TOLERANCE * (raw + math.sqrt(dot(effects * totals, effects)))
            shares = sums * sums / totals
            if length <= rounding or math.sqrt(shares.sum()) <= TOLERANCE * length:
                return Projected(effects, length, rounding)
            if math.sqrt(shares[main].sum()) > TOLERANCE / 10 * length or not self._others:
                continue
            right, enough = self._consistent(sums), TOLERANCE / 10 * length
            while (found := self._solve(right, enough, by)) is None:
                by = self._by_graphs
            sums, _ = take_off(found)
        raise not_converged()

    def correction(self, sums: Array) -> Array:
        """The effects that would take these sums of a column to 0, as nearly as one run can."""
        panel, step = self._panel, np.zeros(len(sums))
        step[self._main] = sums[self._main] / panel.totals[self._main]
        right = self._consistent(sums - panel.sums(panel.by_row(step), panel.weights))
        found = self._solve(right, 0.0, self._by_graphs)
        assert found is not None
        means = panel.sums(panel.by_row(found), panel.weights) / panel.totals
        step[self._main] -= means[self._main]
        return step + found


def not_converged() -> ConvergenceError:
    return ConvergenceError(
        "The absorbed effects did not converge: their levels are barely connected, or the "
        "weights are extremely unequal. Absorb fewer factors, or leave out the lightest rows."
    )
