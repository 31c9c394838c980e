"""An approximate Cholesky factor of a graph's Laplacian (Kyng and Sachdeva, 2016).

Eliminating a node would join all of its neighbours. Here a random tree with the same expected
weights joins them, so the graph never grows. Nodes are eliminated in the order of their numbers,
and each edge waits in the list of its earlier end.
"""

from typing import Any

import numpy as np

from plumbfit.kernels.compiled.jit import helper, kernel

# Entries of `state`.
_FREE, _UNUSED, _RANDOM = range(3)


@helper
def _meet(around: Any, count: int, node: int, weight: float) -> int:
    """Note a neighbour of the node that is being eliminated. Gives their count."""
    slots, nodes, weights, _ = around
    if slots[node] < 0:
        slots[node], nodes[count], weights[count] = count, node, 0.0
        count += 1
    weights[slots[node]] += weight
    return count


@helper
def _sort(nodes: Any, weights: Any, count: int) -> None:
    """By weight, after Shell. Joining the light neighbours first makes the tree a closer fit."""
    step = count
    while step > 1:
        step = max(1, step * 5 // 11)
        for i in range(step, count):
            node, weight, k = nodes[i], weights[i], i
            while k >= step and weights[k - step] > weight:
                nodes[k], weights[k] = nodes[k - step], weights[k - step]
                k -= step
            nodes[k], weights[k] = node, weight


@helper
def _join(graph: Any, state: Any, around: Any, count: int) -> float:
    """Join the neighbours by a tree. Gives their total weight."""
    (heads, following, ends, strengths), (slots, nodes, weights, heavier) = graph, around
    _sort(nodes, weights, count)
    total = 0.0
    for i in range(count - 1, -1, -1):
        slots[nodes[i]], heavier[i] = -1, total
        total += weights[i]
    for i in range(count - 1):
        state[_RANDOM] = (state[_RANDOM] * 48271) % 2147483647
        draw, low, high = heavier[i] * state[_RANDOM] / 2147483647, i + 1, count - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if heavier[middle] <= draw else (middle + 1, high)
        edge = state[_FREE]
        if edge < 0:
            edge = state[_UNUSED]
            state[_UNUSED] += 1
        else:
            state[_FREE] = following[edge]
        owner, ends[edge] = min(nodes[i], nodes[low]), max(nodes[i], nodes[low])
        strengths[edge] = weights[i] * (heavier[i] / total)
        following[edge], heads[owner] = heads[owner], edge
    return total


@kernel
def factorise(groups: Any, graph: Any, state: Any, around: Any, factor: Any) -> bool:
    """Of the graph that is left of the cells' nodes once their groups are eliminated.

    Gives whether the factor's arrays were long enough.
    """
    (bounds, cells, shares), (heads, following, ends, strengths) = groups, graph
    starts, targets, multipliers, inverses = factor
    state[_FREE], state[_UNUSED], state[_RANDOM] = -1, 0, 1
    for group in range(len(bounds) - 1):
        count = 0
        for i in range(bounds[group], bounds[group + 1]):
            count = _meet(around, count, np.intp(cells[i]), shares[i])
        _join(graph, state, around, count)
    starts[0] = 0
    for node in range(len(heads)):
        count, edge = 0, heads[node]
        while edge >= 0:
            count = _meet(around, count, np.intp(ends[edge]), strengths[edge])
            later = following[edge]
            following[edge], state[_FREE] = state[_FREE], edge
            edge = later
        starts[node + 1] = starts[node] + count
        if starts[node + 1] > len(targets):
            return False
        total = _join(graph, state, around, count)
        inverses[node] = 1 / total if count else 0.0  # the last of a connected group stays at 0
        for i in range(count):
            targets[starts[node] + i] = around[1][i]
            multipliers[starts[node] + i] = around[2][i] / total
    return True


@kernel
def solve(factor: Any, vector: Any) -> None:
    starts, targets, multipliers, inverses = factor
    for node in range(len(vector)):
        for i in range(np.uintp(starts[node]), np.uintp(starts[node + 1])):
            vector[np.uintp(targets[i])] += multipliers[i] * vector[node]
    for node in range(len(vector) - 1, -1, -1):
        value = vector[node] * inverses[node]
        for i in range(np.uintp(starts[node]), np.uintp(starts[node + 1])):
            value += multipliers[i] * vector[np.uintp(targets[i])]
        vector[node] = value
