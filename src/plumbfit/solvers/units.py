"""Bring columns whose squares would overflow or vanish into a safe range."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from plumbfit.design.problem import Problem
from plumbfit.errors import DataError
from plumbfit.kernels.doubled import Array
from plumbfit.solvers.solution import Extent, Solution

_SAFE_EXPONENT = 130  # of two: about 1e39


class UnsafeUnits(Exception):
    def __init__(self, units: Array) -> None:
        self.units = units


def check_units(extent: Extent) -> None:
    """Raise `UnsafeUnits`, for `in_safe_units` to catch, if a column or the weights need others."""
    exponents = np.frexp(np.maximum(-extent.minimum, extent.maximum))[1]
    exponents[0] = math.frexp(min(extent.total_weight, 1e308))[1] // 2 * 2
    exponents[np.abs(exponents) < _SAFE_EXPONENT] = 0
    if exponents.any():
        raise UnsafeUnits(np.ldexp(1.0, -exponents.clip(-1000, 1000)))


def in_safe_units(solve: Callable[[Problem], Solution], problem: Problem) -> Solution:
    try:
        return solve(problem)
    except UnsafeUnits as unsafe:
        units = unsafe.units
    try:
        solution = solve(problem.in_units(units)).from_units(units)
        if not np.isinf(solution.coef).any():
            return solution
    except UnsafeUnits:
        pass
    raise DataError(
        "The columns differ so much in size that a coefficient is beyond the range of float64. "
        "Express them in other units."
    )
