"""The singular values of the terms: weighted and, given an intercept, centred."""

from __future__ import annotations

from typing import Any

import numpy as np

from plumbfit.kernels.doubled import Array, nearest
from plumbfit.solvers.solution import Solution


def singular_values(solution: Solution, intercept: bool) -> Array:
    """From the factor, whose inverse has the terms in orthonormal coordinates."""
    from scipy.linalg import solve_triangular

    root = nearest(solution.whitening)[intercept:, 1:]
    kept, columns = root.any(axis=0), np.zeros(root.shape)
    columns[:, kept] = solve_triangular(root[:, kept], np.eye(len(root)), lower=True).T
    if solution.dependence is not None and solution.dependence.null is not None:
        null = solution.dependence.null[:, 1:]
        columns[:, ~kept] = -np.linalg.solve(null[:, ~kept], null @ columns.T).T
    values = np.linalg.svd(columns, compute_uv=False)
    return np.append(values, np.zeros(min(solution.extent.n_rows, root.shape[1]) - len(values)))


def of_rows(X: Any, weights: Array | None, intercept: bool, rank: int) -> Array:
    """For more columns than rows. Values below 1e-8 of the largest are lost in rounding."""
    rows = np.asarray(X, dtype=np.float64)
    rows = rows - np.average(rows, axis=0, weights=weights) * intercept
    if weights is not None:
        rows *= np.sqrt(weights, dtype=np.float64)[:, None]
    values = np.sqrt(np.linalg.eigvalsh(rows @ rows.T).clip(0))[::-1][: rows.shape[1]]
    values[rank:] = 0.0
    return values
