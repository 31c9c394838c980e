"""Bring columns whose squares would overflow or vanish into a safe range."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from plumbfit.design.problem import Problem
from plumbfit.errors import DataError
from plumbfit.kernels.block import Block
from plumbfit.kernels.doubled import EPS, Array, nearest
from plumbfit.solvers.solution import Extent, Solution

_SAFE_EXPONENT = 130  # of two: about 1e39
_SHARED_EXPONENT = 120
_LEAST = 1e-310  # a smaller float64 has under 13 digits


class UnsafeUnits(Exception):
    def __init__(self, units: Array) -> None:
        self.units = units


def check_units(extent: Extent) -> None:
    """Raise `UnsafeUnits`, for `in_safe_units` to catch, if a column or the weights need others."""
    sizes = _sizes(extent)
    if all(1e-30 < size < 1e30 for size in (extent.total_weight, *sizes.tolist())):
        return
    exponents = np.frexp(sizes)[1]
    exponents[0] = math.frexp(min(extent.total_weight, 1e308))[1] // 2 * 2
    exponents[np.abs(exponents) < _SAFE_EXPONENT] = 0
    if exponents.any():
        raise UnsafeUnits(np.ldexp(1.0, -exponents.clip(-1000, 1000)))


def units_for(sample: Block) -> Array | None:
    """For many fits at once: units in which the usual values are safe, if others are needed."""
    sizes = np.abs(sample.columns())
    if sample.weights is not None:
        sizes[0] = sample.weights
    sizes = np.sort(np.where((sizes > 0) & (sizes < np.inf), sizes, np.nan))
    middles = np.count_nonzero(sizes > 0, axis=1) // 2
    exponents = np.frexp(sizes[np.arange(len(sizes)), middles] if sizes.size else 1.0)[1] // 2 * 2
    exponents = np.where(np.abs(exponents) < _SAFE_EXPONENT, 0, exponents)
    return np.ldexp(1.0, -exponents.clip(-1000, 1000)) if exponents.any() else None


def refuse_extremes(extent: Extent) -> None:
    """For fits that cannot start again in other units."""
    sizes = _sizes(extent)
    is_safe = ((sizes == 0) | ((sizes > 1e-100) & (sizes < 1e100))).all()
    if not is_safe or not 1e-50 < extent.total_weight < 1e50:
        raise DataError(
            "For this kind of fit, the largest value of each column must lie between 1e-100 and "
            "1e100 in size, and the total weight between 1e-50 and 1e50. Use other units."
        )


def in_safe_units(solve: Callable[[Problem], Solution], problem: Problem) -> Solution:
    try:
        return solve(problem)
    except UnsafeUnits as unsafe:
        units = unsafe.units
    try:
        scaled = solve(problem.in_units(units))
        shared = _shared_units(units, scaled)
        if not np.array_equal(shared, units):
            units, scaled = shared, solve(problem.in_units(shared))
        solution = scaled.from_units(units)
        if _is_representable(solution, scaled):
            return solution
    except UnsafeUnits:
        pass
    raise DataError(
        "The columns, the response and the weights differ so much in size that a coefficient or "
        "its error is beyond the range of float64. Express them in other units."
    )


def _sizes(extent: Extent) -> Array:
    return np.maximum(-extent.minimum, extent.maximum)


def _shared_units(units: Array, scaled: Solution) -> Array:
    """One unit for columns that depend on each other, since the shortest solution depends on it."""
    if scaled.dependence is None:
        return units
    units, sizes = units.copy(), _sizes(scaled.extent)
    for group in scaled.dependence.groups:
        group = group[(group > 0) & (sizes[group] > 0)]
        if len(np.unique(units[group])) > 1:
            exponents = np.frexp(sizes[group] / units[group])[1]
            top = exponents.max()
            common = max((top + exponents.min()) // 2, top - _SHARED_EXPONENT)
            # A column too small even for that unit gets next to no share in any case.
            chosen = np.minimum(common, exponents + _SHARED_EXPONENT)
            units[group] = np.ldexp(1.0, -chosen.clip(-1000, 1000))
    return units


def _is_representable(solution: Solution, scaled: Solution) -> bool:
    """Whether the results that matter neither overflowed nor vanished with the change of units."""
    shares = np.nan_to_num(np.abs(scaled.coef) * _sizes(scaled.extent)[:-1])
    results = [solution.coef[shares > EPS * shares.max()]]
    if scaled.residual_norm:
        unit_stderr = solution.unit_stderr[scaled.unit_stderr > 0]
        residual = solution.residual_norm
        results += [np.array([residual]), unit_stderr, unit_stderr * residual]
    root = 0.0 if solution.root is None else nearest(solution.root)
    if not (np.isfinite(solution.extent.lengths[:-1]).all() and np.isfinite(root).all()):
        return False
    sizes = np.abs(np.concatenate(results))
    return bool(((sizes >= _LEAST) & (sizes < np.inf)).all()) and not np.isinf(solution.coef).any()
