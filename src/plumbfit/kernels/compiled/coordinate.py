"""Coordinate descent on a Gram matrix, for rss + sum(ridge b²) + 2 sum(threshold |b|)."""

from typing import Any

from plumbfit.kernels.compiled.jit import helper, kernel

_SWEEPS_PER_CHECK = 5  # of the nonzero coefficients, between sweeps of all


@helper
def _gap(gradient: Any, coef: Any, rss: float, terms: Any, positive: bool) -> Any:
    """The duality gap and the objective. A gradient is taken as right only up to its `noise`."""
    thresholds, ridges, noise = terms
    share, squares, corners, along = 1.0, max(rss, 0.0), 0.0, 0.0
    for j in range(len(coef)):
        pull = gradient[j] - ridges[j] * coef[j]
        size = pull if positive else abs(pull)
        if size * share > thresholds[j] + noise[j]:
            share = (thresholds[j] + noise[j]) / size
        squares += ridges[j] * coef[j] * coef[j]
        corners += thresholds[j] * abs(coef[j])
        along += pull * coef[j] + noise[j] * abs(coef[j])
    # The dual point is the residual, shrunk until it is feasible.
    gap = squares * (1 - share) ** 2 + 2 * max(0.0, corners - share * along)
    return gap, squares + 2 * corners


@kernel
def gap(gradient: Any, coef: Any, rss: float, terms: Any, positive: bool) -> Any:
    return _gap(gradient, coef, rss, terms, positive)


@helper
def _sweep(gram: Any, gradient: Any, coef: Any, terms: Any, positive: bool, every: bool) -> float:
    """Gives the change in the sum of squares."""
    thresholds, ridges, noise = terms
    change = 0.0
    for j in range(len(coef)):
        old, row = coef[j], gram[j]
        if old == 0 and not every:
            continue
        pull = gradient[j] + row[j] * old
        excess = (pull if positive else abs(pull)) - thresholds[j]
        new = 0.0
        if excess > (noise[j] if old == 0 else 0.0):
            new = (excess if pull > 0 else -excess) / (row[j] + ridges[j])
        if new != old:
            step, coef[j] = new - old, new
            change += step * (step * row[j] - 2 * gradient[j])
            for k in range(len(gradient)):
                gradient[k] -= step * row[k]
    return change


@kernel
def descend(
    gram: Any,
    gradient: Any,
    coef: Any,
    rss: float,
    stages: Any,
    noise: Any,
    positive: bool,
    tolerance: float,
    most_checks: int,
    path: Any,
    reached: Any,
) -> None:
    """For each stage of thresholds and ridges in turn, until the gap is a `tolerance` of the whole.

    `gradient` is X'r, and it and `coef` are kept up to date. `path` gets each stage's `coef`.
    """
    for k in range(len(path)):
        terms = stages[0][k], stages[1][k], noise
        for _ in range(most_checks):
            rss += _sweep(gram, gradient, coef, terms, positive, True)
            excess, objective = _gap(gradient, coef, rss, terms, positive)
            reached[k] = excess <= tolerance * objective
            if reached[k]:
                break
            for _ in range(_SWEEPS_PER_CHECK):
                rss += _sweep(gram, gradient, coef, terms, positive, False)
        for j in range(len(coef)):
            path[k, j] = coef[j]
