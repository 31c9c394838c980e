"""Variance inflation: how much the other terms widen a coefficient's interval. It needs no rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plumbfit.design.base import Design
from plumbfit.kernels.doubled import nearest
from plumbfit.solvers.solution import Solution


def _log_volume(vectors: Any) -> float:
    return float(np.log(np.abs(np.diagonal(np.linalg.qr(vectors, mode="r")))).sum())


def inflation(design: Design, solution: Solution) -> tuple[dict[str, float], dict[str, float]]:
    """The VIF of each column, and Fox and Monette's generalised VIF of each term.

    Both are NaN without an intercept, and infinite for columns that depend on each other.
    """
    names, terms = design.names, design.terms
    if not design.intercept or solution.root is None:
        return dict.fromkeys(names[1:], math.nan), dict.fromkeys(terms, math.nan)
    lengths = solution.extent.lengths[:-1]
    root = nearest(solution.whitening) * lengths
    # The columns themselves, in whitened coordinates, with the ones projected out.
    columns = np.linalg.pinv(root, rtol=1e-17).T
    ones = columns[:, 0] / np.linalg.norm(columns[:, 0])
    columns -= np.outer(ones, ones @ columns)
    values = np.square(columns).sum(axis=0) * np.square(root).sum(axis=0)
    if solution.dependence is not None:
        values[np.concatenate(solution.dependence.groups)] = math.inf

    def generalised(span: list[int]) -> float:
        if len(span) < 2 or np.isinf(values[span]).any():
            return float(values[span].max(initial=1.0))
        return float(np.exp(2 * (_log_volume(columns[:, span]) + _log_volume(root[:, span]))))

    by_column = dict(zip(names[1:], values[1:].tolist(), strict=True))
    return by_column, {term: generalised(list(span)) for term, span in terms.items()}
