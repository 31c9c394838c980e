"""From predictions of a logarithm to the mean in the original units (Duan, 1983)."""

from __future__ import annotations

import ast
import math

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
    return syntax.label(design.formula.response.args[0]) if logarithm(design) else None  # type: ignore[attr-defined]


def smearing_factor(problem: Problem, residual: Combination, log: str) -> float:
    """The weighted mean of the residuals, each raised back to the original units. One pass."""

    def work(batch: Batch) -> Array:
        block = problem.block(batch, residual.exact)
        residuals = residual(block)
        rows = block.usable(residuals[None])
        weights = (
            np.ones(rows.sum()) if block.weights is None else block.weights[rows].astype(float)
        )
        return np.array(
            [(np.exp(residuals[rows] * _LOG_OF_BASE[log]) * weights).sum(), weights.sum()]
        )

    total, weight = problem.reduce(work, np.add, copies=True)
    return float(total / weight)


def undo(log: str, values: Array, factor: float = 1.0) -> Array:
    if log == "log1p":
        return np.expm1(values + math.log(factor))
    return np.exp(values * _LOG_OF_BASE[log]) * factor
