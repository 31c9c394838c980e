"""Scores of predictions. Each takes the observed values, the predictions and optional weights.

An error is y - prediction. A missing value gives NaN, so that no row is passed over unseen.
"""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from plumbfit.errors import DataError, OptionError, quoted
from plumbfit.kernels.doubled import Array
from plumbfit.sources.arrays import read_vector
from plumbfit.sources.frames import check_aligned, check_length

__all__ = ["gaussian_nll", "mae", "mean_error", "mse", "r2", "rmse"]


def _read(y: Any, predicted: Any, weights: Any) -> tuple[Array, Array, Array]:
    """The observed values, the errors and the weights, of the rows that have weight."""
    given = {"y": y, "predicted": predicted} | ({} if weights is None else {"weights": weights})
    columns = {name: read_vector(values, name)[:].astype(float) for name, values in given.items()}
    for name, column in columns.items():
        check_length(len(column), name, len(columns["y"]), "y")
    check_aligned(given)
    w = columns.get("weights", np.ones(len(columns["y"])))
    if not (np.isfinite(w) & (w >= 0)).all() or not w.any():
        raise DataError(
            "A score needs at least one row, and weights that are finite, not negative and "
            "not all 0."
        )
    return columns["y"][w > 0], (columns["y"] - columns["predicted"])[w > 0], w[w > 0]


def _mean(values: Array, weights: Array) -> float:
    return float(np.average(values, weights=weights / weights.max()))


def _mean_square(values: Array, weights: Array) -> tuple[float, float]:
    """A power of two, and the mean square in that unit, where it cannot overflow or vanish."""
    unit = math.ldexp(0.5, math.frexp(np.abs(values).max())[1])
    return unit, _mean((values / unit) ** 2, weights)


def _root_mean_square(values: Array, weights: Array) -> float:
    unit, square = _mean_square(values, weights)
    return unit * math.sqrt(square)


def mean_error(y: Any, predicted: Any, weights: Any = None) -> float:
    """The bias. It says nothing of accuracy, since errors of opposite sign cancel."""
    _, errors, w = _read(y, predicted, weights)
    return _mean(errors, w)


def mae(y: Any, predicted: Any, weights: Any = None) -> float:
    _, errors, w = _read(y, predicted, weights)
    return _mean(np.abs(errors), w)


def rmse(y: Any, predicted: Any, weights: Any = None) -> float:
    return _root_mean_square(*_read(y, predicted, weights)[1:])


def mse(y: Any, predicted: Any, weights: Any = None) -> float:
    unit, square = _mean_square(*_read(y, predicted, weights)[1:])
    return square * unit * unit


def r2(y: Any, predicted: Any, weights: Any = None) -> float:
    """The share of the variance of y that is explained. NaN if y is constant."""
    observed, errors, w = _read(y, predicted, weights)
    observed = observed - observed[0]
    spread = _root_mean_square(observed - _mean(observed, w), w)
    ratio = _root_mean_square(errors, w) / spread if spread else math.nan
    return 1 - ratio * ratio


def gaussian_nll(
    y: Any, predicted: Any, weights: Any = None, *, sigma: float | None = None
) -> float:
    """The negative log-likelihood, summed over rows whose variances are sigma² / weight.

    Without `sigma`, the value that makes it least.
    """
    if sigma is not None and not (isinstance(sigma, numbers.Real) and float(sigma) > 0):
        raise OptionError(f"sigma must be one positive number, not {quoted(sigma)}.")
    _, errors, w = _read(y, predicted, weights)
    best = _root_mean_square(errors, w) * math.sqrt(w.mean())
    sigma = best if sigma is None else sigma
    if sigma == 0:
        return -math.inf
    per_row = math.log(sigma) + (math.log(2 * math.pi) + (best / sigma) * (best / sigma)) / 2
    return len(w) * per_row - float(np.log(w).sum()) / 2
