"""A ridge on few rows, solved as a combination of them, with no square of the columns."""

from __future__ import annotations

import math

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve, qr, solve_triangular

from plumbfit.kernels.doubled import EPS, Array
from plumbfit.solvers.centred import Centred
from plumbfit.solvers.solution import norm

_ENOUGH = 1e-11  # relative error
_STEPS = 4  # the first solves, the others refine, and the last shows the error


def solve(rows: Centred, ridges: Array) -> tuple[Array, float]:
    """The slopes, and their relative error."""
    slopes, error = _by_products(rows, ridges)
    return (slopes, error) if error < _ENOUGH or rows.is_sparse else _by_rotations(rows, ridges)


def _by_rotations(rows: Centred, ridges: Array) -> tuple[Array, float]:
    """Slower, but a column far larger than the rest does not drown them.

    Solving again with the data changed in their last digits shows the error.
    """
    which = np.flatnonzero(rows.free)
    which = which[np.argsort(-rows.lengths[which] / np.sqrt(ridges[which]))]
    roots, lengths, slopes = np.sqrt(ridges[which]), rows.lengths[which], np.zeros(len(ridges))
    columns = rows.columns(which) / roots
    slopes[which] = _unit_ridge(columns, rows.target) / roots
    columns *= 1 + np.random.default_rng(0).uniform(-4 * EPS, 4 * EPS, columns.shape)
    change = _unit_ridge(columns, rows.target) / roots - slopes[which]
    return slopes, 3 * norm(change * lengths) / (norm(slopes[which] * lengths) + 1e-300)


def _unit_ridge(columns: Array, target: Array) -> Array:
    """For a ridge of 1. With the largest columns first, each keeps its own precision."""
    basis, triangle, order = qr(columns.T, mode="economic", pivoting=True)
    turn, upper = qr(np.vstack([triangle.T, np.eye(len(triangle))]), mode="economic")
    return basis @ solve_triangular(upper, target[order] @ turn[: len(target)])


def _by_products(rows: Centred, ridges: Array) -> tuple[Array, float]:
    inverses, roots = np.where(rows.free, 1 / ridges, 0.0), np.sqrt(rows.weights)
    gram = rows.row_gram(np.sqrt(inverses))
    slopes, multipliers = np.zeros(len(ridges)), np.zeros(len(gram))
    if rows.intercept:  # centring leaves a direction empty, in which the response has no part
        gram += np.outer(roots, roots) * (gram.diagonal().mean() / rows.total_weight)
    gram.flat[:: len(gram) + 1] += 1
    try:
        factor = cho_factor(gram, overwrite_a=True)
    except (LinAlgError, ValueError):
        return slopes, math.inf
    for _ in range(_STEPS):
        change = cho_solve(factor, rows.residuals(slopes) * roots - multipliers, check_finite=False)
        step = rows.transposed(change * roots) * inverses
        slopes, multipliers = slopes + step, multipliers + change
    lengths = rows.lengths[:-1]
    rounding = EPS * norm(multipliers) * norm(rows.stored[:-1] * inverses * lengths)
    return slopes, (10 * norm(step * lengths) + rounding) / (norm(slopes * lengths) + 1e-300)


def path(rows: Centred, scales: Array, values: Array) -> Array:
    """The slopes for each ridge, from one decomposition."""
    inverses = rows.free / scales
    squares, axes = np.linalg.eigh(rows.row_gram(inverses))
    shares = rows.target @ axes / (squares.clip(0) + values[:, None])
    multipliers = shares @ axes.T * np.sqrt(rows.weights)
    centring = np.outer(multipliers.sum(axis=1), rows.means[:-1])
    return (multipliers @ rows.x - centring) * inverses**2
