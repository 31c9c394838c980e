"""The levels of the absorbed factors in each row, and how the rows connect them."""

from __future__ import annotations

from itertools import accumulate, pairwise

import numpy as np

from plumbfit.kernels.compiled import panels
from plumbfit.kernels.doubled import Array, Indices, Mask
from plumbfit.sources.base import Categories


class Panel:
    """The levels of all factors are numbered through. Every one has a row, and no row a gap."""

    def __init__(self, factors: list[Categories], weights: Array | None) -> None:
        bounds = [0, *accumulate(len(factor.labels) for factor in factors)]
        self.spans = [slice(*ends) for ends in pairwise(bounds)]
        self.n_levels, self.n_rows = bounds[-1], len(factors[0])
        self.largest = int(np.argmax(np.diff(bounds)))
        self.codes = np.empty((len(factors), self.n_rows), dtype=np.int32)
        for factor, start, row in zip(factors, bounds, self.codes, strict=False):
            np.add(factor.codes, np.int32(start), out=row, casting="unsafe")
        self.weights = np.empty(0) if weights is None else np.array(weights, dtype=np.float64)
        self.totals = self.sums(np.ones(self.n_rows), self.weights)
        self._groups: dict[frozenset[int], Indices] = {}

    def sums(self, values: Array, weights: Array) -> Array:
        sums = np.zeros(self.n_levels)
        panels.sweep(values, weights, self.codes, np.zeros(self.n_levels), sums)
        return sums

    def by_row(self, effects: Array) -> Array:
        """The sum of each row's effects."""
        return effects[self.codes].sum(axis=0)

    def singletons(self, counts: Array | None) -> tuple[Mask, Mask]:
        """The rows that a level fits by itself, and the levels that keep a row without those."""
        sizes = self.totals
        if len(self.weights):
            occurrences = np.ones(self.n_rows) if counts is None else np.minimum(counts, 2.0)
            sizes = self.sums(occurrences, np.empty(0))
        sizes, is_single = sizes.astype(np.intp), np.zeros(self.n_rows, dtype=np.bool_)
        if sizes.min() == 1:
            rows, waiting = np.zeros((2, self.n_levels), dtype=np.intp)
            panels.find_singletons(self.codes, sizes, rows, waiting, is_single)
        return is_single, sizes > 0

    def groups(self, one: int, other: int) -> Indices:
        """For each level of two factors, a number that it shares with those connected to it."""
        if (key := frozenset([one, other])) not in self._groups:
            parents = np.arange(self.n_levels, dtype=np.int32)
            panels.link(self.codes[one], self.codes[other], parents)
            self._groups[key] = parents
        return self._groups[key]

    def is_nested(self, factor: int, clusters: Indices, rows: Indices | slice) -> bool:
        """Whether each level lies within one cluster. `clusters` are those of `rows`."""
        codes, found = self.codes[factor][rows], np.empty(self.n_levels, dtype=clusters.dtype)
        for some in (slice(10_000), slice(None)):  # the first few rows nearly always say no
            found[codes[some]] = clusters[some]
            if not np.array_equal(found[codes[some]], clusters[some]):
                return False
        return True
