"""Loops over rows that have a level of each of several factors.

`codes` has a row for each factor, and no two factors share a code. Empty `weights` are all 1.
"""

from typing import Any

import numpy as np

from plumbfit.kernels.compiled.jit import helper, kernel


@kernel
def sweep(column: Any, weights: Any, codes: Any, step: Any, sums: Any) -> float:
    """Take each row's effects off the column, and sum it by level. Gives its sum of squares."""
    squares = 0.0
    for i in range(len(column)):
        value = column[i]
        for factor in range(len(codes)):
            value -= step[np.uintp(codes[factor, i])]
        column[i] = value
        weighted = value * weights[i] if len(weights) else value
        squares += weighted * value
        for factor in range(len(codes)):
            sums[np.uintp(codes[factor, i])] += weighted
    return squares


@kernel
def find_singletons(codes: Any, sizes: Any, rows: Any, waiting: Any, is_single: Any) -> None:
    """Mark each row that is alone in a level, or is once such rows are gone.

    `sizes` counts the rows of each level. `rows`, which must be zero, gets the exclusive or of
    their numbers: for a level with one row left, that row.
    """
    for factor in range(len(codes)):
        for i in range(codes.shape[1]):
            rows[np.uintp(codes[factor, i])] ^= i
    n_waiting = 0
    for level in range(len(sizes)):
        if sizes[level] == 1:
            waiting[n_waiting] = level
            n_waiting += 1
    while n_waiting:
        n_waiting -= 1
        if sizes[waiting[n_waiting]] != 1:
            continue
        i = rows[waiting[n_waiting]]
        is_single[i] = True
        for factor in range(len(codes)):
            level = codes[factor, i]
            sizes[level] -= 1
            rows[level] ^= i
            if sizes[level] == 1:
                waiting[n_waiting] = level
                n_waiting += 1


@helper
def _root(parents: Any, level: int) -> int:
    while parents[np.uintp(level)] != level:
        parents[np.uintp(level)] = parents[np.uintp(parents[np.uintp(level)])]
        level = parents[np.uintp(level)]
    return level


@kernel
def link(first: Any, second: Any, parents: Any) -> None:
    """Give every level the least of those that rows connect it with. `parents` starts as 0, 1..."""
    for i in range(len(first)):
        if parents[np.uintp(first[i])] != parents[np.uintp(second[i])]:
            a, b = _root(parents, np.intp(first[i])), _root(parents, np.intp(second[i]))
            parents[max(a, b)] = min(a, b)
    for level in range(len(parents)):
        parents[level] = parents[parents[level]]


@kernel
def gather_cells(codes: Any, weights: Any, places: Any, bounds: Any, found: Any) -> Any:
    """Sort the rows by their group, join equal neighbours, and leave out groups of one cell.

    Those have no say in the other factors. Gives the counts of groups and of cells.
    """
    starts, cells, shares = found
    for i in range(len(places)):
        place = np.uintp(places[i])
        shares[place] = weights[i] if len(weights) else 1.0
        for factor in range(len(codes)):
            cells[factor, place] = codes[factor, i]
    n_groups = n_cells = 0
    for group in range(len(bounds) - 1):
        starts[n_groups] = begin = n_cells
        for i in range(bounds[group], bounds[group + 1]):
            is_same = n_cells > begin
            for factor in range(len(codes)):
                is_same &= cells[factor, i] == cells[factor, max(n_cells - 1, 0)]
            if is_same:
                shares[n_cells - 1] += shares[i]
                continue
            shares[n_cells] = shares[i]
            for factor in range(len(codes)):
                cells[factor, n_cells] = cells[factor, i]
            n_cells += 1
        if n_cells - begin > 1:
            n_groups += 1
        else:
            n_cells = begin
    starts[n_groups] = n_cells
    return n_groups, n_cells


@helper
def _value(cells: Any, vector: Any, i: Any) -> float:
    value = vector[np.uintp(cells[0, i])]
    for factor in range(1, len(cells)):
        value += vector[np.uintp(cells[factor, i])]
    return value


@kernel
def within_product(starts: Any, cells: Any, shares: Any, vector: Any, product: Any) -> None:
    """Add D'WD times the vector, where D are the cells' indicators less their group's mean."""
    for group in range(len(starts) - 1):
        begin, end = np.uintp(starts[group]), np.uintp(starts[group + 1])
        total = weight = 0.0
        for i in range(begin, end):
            total += shares[i] * _value(cells, vector, i)
            weight += shares[i]
        mean = total / weight
        for i in range(begin, end):
            change = shares[i] * (_value(cells, vector, i) - mean)
            for factor in range(len(cells)):
                product[np.uintp(cells[factor, i])] += change
