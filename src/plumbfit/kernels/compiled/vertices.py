"""Steps from vertex to vertex, for `solvers.simplex`, which explains them."""

import math
from typing import Any

import numpy as np

from plumbfit.kernels.compiled.jit import helper, kernel

FREE = -1  # a place in the vertex that no row has taken yet


@helper
def _steepest(tau: float, slack: float, weights: Any, vertex: Any, inverse: Any, pull: Any) -> Any:
    """The edge along which the loss falls fastest: its place, its direction and that rate.

    Also gives the rate as a multiple of its rounding. A free place comes first, and has over 1.
    """
    best = 0, 1.0, 0.0, -math.inf
    for place in range(len(vertex)):
        gain = squares = 0.0
        for j in range(len(vertex)):
            gain += inverse[place, j] * pull[j]
            squares += inverse[place, j] ** 2
        own = 0.0 if vertex[place] == FREE else weights[vertex[place]]
        excess, doubt = max(gain - own * (1 - tau), -gain - own * tau), slack * math.sqrt(squares)
        is_free, was_free = vertex[place] == FREE, place > 0 and vertex[best[0]] == FREE
        steepness = excess / doubt + 2 * is_free
        if math.isnan(steepness):  # which must not pass for the minimum
            return place, 1.0, steepness, steepness
        if steepness > best[3] if is_free == was_free else is_free:
            best = place, 1.0 if gain > own * (0.5 - tau) else -1.0, excess - doubt / 2, steepness
    return best


@helper
def _swap(rows: Any, distances: Any, costs: Any, a: int, b: int) -> None:
    rows[a], rows[b] = rows[b], rows[a]
    distances[a], distances[b] = distances[b], distances[a]
    costs[a], costs[b] = costs[b], costs[a]


@helper
def _passed(rows: Any, distances: Any, costs: Any, gain: float) -> int:
    """How many of the nearest rows cost less than `gain`. They move to the front, then the next."""
    low, high = 0, len(rows)
    while low < high:
        _swap(rows, distances, costs, (low + high) // 2, high - 1)
        row, pivot, split, total = rows[high - 1], distances[high - 1], low, 0.0
        for k in range(low, high - 1):  # no branches, since half of them would be mispredicted
            is_nearer = (distances[k] < pivot) | ((distances[k] == pivot) & (rows[k] < row))
            total += costs[k] * is_nearer
            _swap(rows, distances, costs, k, split)
            split += is_nearer
        _swap(rows, distances, costs, split, high - 1)
        if split > low and total >= gain:
            high = split
        elif total + costs[split] >= gain:
            return split
        else:
            low, gain = split + 1, gain - (total + costs[split])
    return low


@helper
def _set_sign(tau: float, x: Any, weights: Any, signs: Any, pull: Any, i: int, sign: float) -> None:
    """A row pulls with tau above the fit, tau - 1 below it, and not at all in the vertex."""
    change = (sign - signs[i]) / 2 + (tau - 0.5) * (abs(sign) - abs(signs[i]))
    signs[i] = sign
    for j in range(len(pull)):
        pull[j] += x[j, i] * (weights[i] * change)


@helper
def _exchange(inverse: Any, place: int, x: Any, entering: int) -> None:
    size, own = len(inverse), 0.0
    for j in range(size):
        own += inverse[place, j] * x[j, entering]
    for j in range(size):
        inverse[place, j] /= own
    for k in range(size):
        share = 0.0
        for j in range(size * (k != place)):
            share += inverse[k, j] * x[j, entering]
        for j in range(size * (k != place)):
            inverse[k, j] -= share * inverse[place, j]


@kernel
def descend(
    tau: float, slack: float, x: Any, weights: Any, state: Any, work: Any, rows: Any, most: int
) -> Any:
    """Take up to `most` steps, and keep `state` up to date. `work` and `rows` are scratch space.

    Gives their count, the steepness left, and the place and direction of an edge without an end.
    That direction is 0 if there is none. Only a count of 0 is final: else renew `state`.
    """
    vertex, inverse, residuals, signs, pull = state
    rates, distances, costs = work[0], work[1], work[2]
    for n_steps in range(most):
        place, sign, gain, steepness = _steepest(tau, slack, weights, vertex, inverse, pull)
        if steepness <= 1:
            return n_steps, steepness, place, 0.0
        largest = 0.0
        for j in range(len(vertex)):
            along, column = sign * inverse[place, j], x[j]
            largest = max(largest, abs(along))
            for i in range(len(rates)):
                rates[i] = along * column[i] + (rates[i] if j else 0.0)
        n = np.uintp(0)
        for i in range(len(rates)):
            closing = rates[i] * signs[i]
            rows[n], distances[n], costs[n] = i, residuals[i] / rates[i], closing * weights[i]
            n += np.uintp(closing > 1e-10 * largest)
        stop = _passed(rows[:n], distances, costs, gain)
        is_doubtful = stop == n or abs(rates[rows[stop]]) < 1e-5 * largest
        if is_doubtful and n_steps:  # it may be only the rounding of the earlier steps
            return n_steps, steepness, place, 0.0
        if stop == n:
            return n_steps, steepness, place, sign
        entering, distance = rows[stop], distances[stop]
        for i in range(len(rates)):
            residuals[i] -= rates[i] * distance
        for i in rows[:stop]:
            _set_sign(tau, x, weights, signs, pull, i, -signs[i])
        _set_sign(tau, x, weights, signs, pull, entering, 0.0)
        if vertex[place] != FREE:
            _set_sign(tau, x, weights, signs, pull, vertex[place], -sign)
        _exchange(inverse, place, x, entering)
        vertex[place] = entering
    return most, math.inf, 0, 0.0
