"""From predictions of a logarithm to the mean in the original units (Duan, 1983)."""

from __future__ import annotations

import ast
import math
import operator

import numpy as np

from plumbfit.design import syntax
from plumbfit.design.base import Design
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.problem import Problem
from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import Array
from plumbfit.sources.base import Batch

_LOG_OF_BASE = {"log": 1.0, "log1p": 1.0, "log2": math.log(2), "log10": math.log(10)}


def logarithm(design: Design) -> str | None:
    """The logarithm that is the formula's left side, if it is one."""
    if not isinstance(design, FormulaDesign):
        return None
    name = syntax.function_name(design.formula.response) or ""
    name = "" if name in design.calls.functions else name.removeprefix("np.")
    return name if name in _LOG_OF_BASE else None


def original_name(design: Design) -> str | None:
    """What the response is called in its original units, if predictions can be brought there."""
    if not isinstance(design, FormulaDesign) or isinstance(design.formula.response, ast.Name):
        return design.response
    return syntax.label(syntax.operands(design.formula.response)[0]) if logarithm(design) else None


def smearing_factor(problem: Problem, residual: Combination, log: str) -> float:
    """The weighted mean of the residuals, each raised back to the original units. One pass."""

    def work(batch: Batch) -> list[tuple[float, float, float]]:
        block = problem.block(batch, residual.exact)
        residuals = residual(block)
        rows = block.usable(residuals[None])
        weights = np.ones(block.n_rows) if block.weights is None else block.weights.astype(float)
        unit = weights[rows].max(initial=0.0)  # sums of the weights themselves may overflow
        shares = weights[rows] / unit
        return [(unit, (np.exp(residuals[rows] * _LOG_OF_BASE[log]) * shares).sum(), shares.sum())]

    units, totals, weights = np.array(problem.reduce(work, operator.iadd, copies=True)).T
    units /= units.max()
    return math.fsum(totals * units) / math.fsum(weights * units)


def slope(log: str, values: Array, factor: float) -> Array:
    """The derivative of `undo`."""
    return _LOG_OF_BASE[log] * np.exp(values * _LOG_OF_BASE[log]) * factor


def undo(log: str, values: Array, factor: float = 1.0) -> Array:
    if log == "log1p":
        return np.expm1(values + math.log(factor))
    return np.exp(values * _LOG_OF_BASE[log]) * factor
