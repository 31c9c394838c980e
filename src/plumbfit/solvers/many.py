"""Least squares in each of many groups or windows, all in double-double."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plumbfit.design.base import Design
from plumbfit.design.packed import Packed, pack
from plumbfit.design.problem import Problem
from plumbfit.design.screening import NOTHING, Dropped
from plumbfit.kernels.block import Block
from plumbfit.kernels.compiled import launch, small_fits, sums
from plumbfit.kernels.compiled.small_fits import COEF, NOBS, R2, RANK, SIGMA, TILE
from plumbfit.kernels.doubled import Array, Indices
from plumbfit.kernels.memory import check_memory
from plumbfit.kernels.threads import ordered_map
from plumbfit.solvers.factor import RANK_TOLERANCE
from plumbfit.solvers.units import units_for
from plumbfit.sources.base import Batch, Categories, MemorySource
from plumbfit.sources.collecting import Groups, groups_in, in_memory, numbered

WIDEST = 202  # positions; a task's scratch space has 2,000 bytes for each pair of them
_MOST_PACKED = 2**25  # cells of rows that are laid out at once, where there is a choice
_TASK_ROWS = 2**15
_LEAST = 1e-310  # a smaller float64 has under 13 digits
_TASK_CELLS = 2**17  # of the states that one task holds


@dataclass(slots=True)
class Solutions:
    """One column of `table` for each fit, as `small_fits` lays them out."""

    table: Array
    spare: Array  # for predictions from fits that are ill conditioned, or without full rank
    first: int  # the first position in the model
    n_fits: int
    units: Array | None  # that the columns were multiplied by; see `Block.in_units`
    slots: Indices | None = None  # of each fit in `spare`, if the fits have been reordered

    @staticmethod
    def empty(design: Design, nobs: Array | Indices, units: Array | None) -> Solutions:
        size, n_terms = _whole_tiles(len(nobs)), design.width - 1
        check_memory(2 * n_terms * size, "The results of these fits", "Use fewer fits or terms.")
        table = np.empty((COEF + 2 * n_terms, size))
        table[NOBS, : len(nobs)], table[NOBS, len(nobs) :] = nobs, 0.0
        spare = np.zeros((size, small_fits.N_SPARE, n_terms))
        return Solutions(table, spare, int(not design.intercept), len(nobs), units)

    def take(self, order: Indices) -> Solutions:
        """Once only. `spare` stays as it is, since untouched zeros take no memory."""
        return replace(self, table=self.table.take(order, axis=1), n_fits=len(order), slots=order)

    def leave_out(self, fits: Any) -> None:
        self.table[SIGMA:, fits], self.table[RANK, fits] = np.nan, -1

    @property
    def n_coef(self) -> int:
        return self.spare.shape[2] - self.first

    @property
    def nobs(self) -> Indices:
        return self.table[NOBS, : self.n_fits].astype(np.int64)

    @property
    def rank(self) -> Array:
        """NaN where the values were too large or small to square; -1 for a fit left out."""
        return self.table[RANK, : self.n_fits]

    @property
    def r2(self) -> Array:
        return self.table[R2, : self.n_fits]

    @property
    def sigma(self) -> Array:
        sigma, units = self.table[SIGMA, : self.n_fits], self.units
        return sigma if units is None else sigma / units[-1] / np.sqrt(units[0])

    def by_coefficient(self, part: int) -> Array:
        """Part 0 is the coefficients, and part 1 their standard errors."""
        values = self._scaled(part)
        if self.units is None:
            return values
        exponents = np.frexp(np.append(1.0, self.units[1:]))[1]
        return np.ldexp(values, (exponents[:-1] - exponents[-1])[self.first :])

    def _scaled(self, part: int) -> Array:
        start = COEF + part * self.spare.shape[2] + self.first
        return self.table[start : start + self.n_coef, : self.n_fits].T

    def check_range(self) -> Solutions:
        """Give up the fits whose results float64 cannot hold in the user's units."""
        for part in () if self.units is None else (0, 1):
            sizes = np.abs(self.by_coefficient(part))
            is_lost = ((sizes < _LEAST) & (self._scaled(part) != 0)) | (sizes == np.inf)
            self.table[RANK:, np.flatnonzero(is_lost.any(axis=1))] = np.nan
        return self

    def predict(self, block: Block, numbers: Indices) -> Array:
        """Each row of a block without a response, by the fit with its number."""
        if self.units is not None:
            block = block.in_units(self.units[:-1])
        check_memory(block.n_rows * block.width, "These rows", "Predict fewer at a time.")
        rows, values = np.empty((block.n_rows, block.width)), np.empty(block.n_rows)
        has_lows = bool(block.lows) or any(coded.low is not None for coded in block.coded)
        lows = np.zeros((block.n_rows * has_lows, block.width))
        numbers = np.where(launch.pack(block, np.arange(block.n_rows), rows, lows), -1, numbers)
        numbers = numbers.astype(np.intp)
        results = self.table, self.spare, numbers if self.slots is None else self.slots[numbers]
        small_fits.predict(rows, lows, numbers, results, self.n_coef, values)
        return values if self.units is None else values / self.units[-1]


def _whole_tiles(count: int) -> int:
    return -(-count // TILE) * TILE


class _Room:
    """The scratch space of one task."""

    def __init__(self, design: Design) -> None:
        width, side = design.width, sums.side_of(design.width)
        self.state_size, self.centred = (2 * width + 1) * side, design.intercept
        self.z = launch.aligned_zeros(4, side)
        check_memory(6 * width * width * TILE, "Solving many fits at once")
        lower, inverse = (launch.aligned_zeros(2 * width * width, TILE) for _ in range(2))
        facts = launch.aligned_zeros(small_fits.N_FACTS * width, TILE).reshape(-1, width, TILE)
        self.scratch = launch.aligned_zeros(self.state_size, TILE), lower, inverse, facts
        self.rule = int(not design.intercept), RANK_TOLERANCE

    def states(self, count: int) -> Array:
        check_memory(_whole_tiles(count) * self.state_size, "The sums of these fits")
        return launch.aligned_zeros(_whole_tiles(count), self.state_size)

    def add(self, packed: Packed, bounds: Indices, numbers: Indices, states: Array) -> None:
        sums.add_groups(packed.arrays, bounds, numbers, self.centred, self.z, states)

    def solve(self, states: Array, found: Solutions, at: int) -> None:
        small_fits.solve(states, self.scratch, self.rule, (found.table, found.spare), at)


def _run(work: Any, tasks: Sequence[Any]) -> None:
    for _ in map(work, tasks) if len(tasks) < 2 else ordered_map(work, tasks, len(tasks)):
        pass


def _tasks(design: Design, bounds: Indices) -> list[range]:
    """Whole tiles of groups, with few enough states to stay in the cache."""
    n_groups, state_size = len(bounds) - 1, (2 * design.width + 1) * sums.side_of(design.width)
    by_rows = n_groups * _TASK_ROWS // max(1, int(bounds[-1]))
    step = _whole_tiles(max(1, min(_TASK_CELLS * 8 // state_size, by_rows * 2)))
    return [range(k, min(k + step, n_groups)) for k in range(0, n_groups, step)]


def _in_safe_units(problem: Problem) -> tuple[Problem, Array | None]:
    sample = problem.sample(100)
    units = None if sample is None else units_for(sample)
    return problem if units is None else problem.in_units(units), units


def _by_group(problem: Problem, codes: Indices, n_groups: int) -> tuple[Packed, Indices]:
    bounds, places = launch.sort_codes(codes, n_groups)
    packed = pack(problem, places)
    return packed, packed.among_usable(bounds)


def solve_groups(problem: Problem, by: Sequence[str]) -> tuple[Groups, Solutions, Dropped]:
    """The groups come in order."""
    source, width = problem.source, problem.design.width
    if isinstance(source, MemorySource):
        groups, codes = groups_in([source.columns[name][:] for name in by])
        # Rows side by side take more room than the groups' sums if the groups are long.
        if source.n_rows * width <= max(_MOST_PACKED, 2 * len(groups.labels) * width**2):
            return _in_order(groups, *_solve_packed(problem, codes, len(groups.labels)))
    totals = _GroupSums(problem, by)
    for batch in source.batches():
        for part in _parts(batch, width):
            totals.add(part)
    return _in_order(totals.groups(), totals.solve(), totals.dropped)


def _parts(batch: Batch, width: int) -> Iterator[Batch]:
    """A factor's columns are written out, so a wide batch is taken a part at a time."""
    is_small = len(batch.rows) * width <= _MOST_PACKED // 4
    return iter([batch]) if is_small else in_memory(batch).batches(width)


def _in_order(
    groups: Groups, found: Solutions, dropped: Dropped
) -> tuple[Groups, Solutions, Dropped]:
    groups, order = groups.in_order()
    return groups, (found if order is None else found.take(np.array(order))).check_range(), dropped


def _solve_packed(problem: Problem, codes: Indices, n_groups: int) -> tuple[Solutions, Dropped]:
    """For rows in memory. Each group is solved as soon as it is summed."""
    (problem, units), design = _in_safe_units(problem), problem.design
    packed, bounds = _by_group(problem, codes, n_groups)
    found = Solutions.empty(design, packed.nobs(bounds[:-1], bounds[1:]), units)

    def work(groups: range) -> None:
        room = _Room(design)
        states = room.states(len(groups))
        room.add(packed, bounds[groups.start : groups.stop + 1], np.arange(len(groups)), states)
        room.solve(states, found, groups.start)

    _run(work, _tasks(design, bounds))
    return found, packed.dropped


class _GroupSums:
    """For rows that come in batches. It keeps one state for each group, and no rows."""

    def __init__(self, problem: Problem, by: Sequence[str]) -> None:
        self._problem, self._by = problem, by
        self._states, self._nobs = _Room(problem.design).states(0), np.zeros(0)
        self._units: Array | None = None
        self._numbers: dict[Hashable, int] = {}
        self._orders: list[Sequence[Hashable] | None] = []
        self.dropped, self._unlabelled = NOTHING, 0

    def groups(self) -> Groups:
        return Groups(list(self._numbers), self._orders, self._unlabelled)

    def solve(self) -> Solutions:
        design = self._problem.design
        found = Solutions.empty(design, self._nobs[: len(self._numbers)], self._units)
        _Room(design).solve(self._states[: found.table.shape[1]], found, 0)
        return found

    def _number(self, batch: Batch) -> Indices:
        """Each row's group, with new groups numbered after the old ones."""
        groups, codes = groups_in([batch.columns[name] for name in self._by])
        column, known = Categories(codes, groups.labels), self._numbers
        for k in column.in_use().tolist():
            known.setdefault(column.labels[k], len(known))
        pairs = zip(self._orders or groups.orders, groups.orders, strict=True)
        self._orders = [old if old == new else None for old, new in pairs]
        self._unlabelled += groups.unlabelled
        return numbered(column, lambda label: known.get(label, -1))

    def add(self, batch: Batch) -> None:
        problem, known = self._problem.on(in_memory(batch)), self._numbers
        if not self._nobs.any():
            self._units = _in_safe_units(problem)[1]
        if self._units is not None:
            problem = problem.in_units(self._units)
        codes = self._number(batch)
        if len(known) > len(self._states):
            states = _Room(problem.design).states(len(known) + len(self._states) // 2)
            states[: len(self._states)] = self._states
            self._states = states
            self._nobs = np.append(self._nobs, np.zeros(len(states) - len(self._nobs)))
        packed, bounds = _by_group(problem, codes, len(known))
        self._nobs[: len(known)] += packed.nobs(bounds[:-1], bounds[1:])
        self.dropped = self.dropped.merge(packed.dropped)

        def work(groups: range) -> None:
            numbers = np.arange(groups.start, groups.stop)
            _Room(problem.design).add(packed, bounds[groups.start :], numbers, self._states)

        _run(work, _tasks(problem.design, bounds))


def solve_windows(
    problem: Problem, places: Indices, starts: Indices, stops: Indices
) -> tuple[Solutions, Dropped]:
    """Row i goes to `places[i]`, and fit k takes the places from `starts[k]` to `stops[k]`."""
    (problem, units), design = _in_safe_units(problem), problem.design
    packed = pack(problem, places)
    starts, stops = packed.among_usable(starts), packed.among_usable(stops)
    found = Solutions.empty(design, packed.nobs(starts, stops), units)
    lengths = found.table[NOBS] if packed.counts is None else stops - starts
    longest = int(lengths.max(initial=0))

    def work(fits: range) -> None:
        room, some = _Room(design), slice(fits.start, fits.stop)
        kept = room.states(sums.CHECKPOINTS + longest // sums.STRETCH + 1)
        own = room.z, kept, np.zeros(4, dtype=np.intp), room.states(TILE)
        small_fits.solve_windows(
            packed.arrays, starts[some], stops[some], own, room.scratch, room.rule,
            (found.table, found.spare), fits.start,
        )  # fmt: skip

    # Each task sums its first window afresh, so it must be at least as long as one.
    step = _whole_tiles(max(_TASK_ROWS, longest))
    _run(work, [range(k, k + step) for k in range(0, len(starts), step)])
    return found.check_range(), packed.dropped
