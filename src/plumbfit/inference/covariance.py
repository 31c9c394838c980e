"""The covariance of the coefficients, and of anything linear in them."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from plumbfit.kernels.doubled import Array
from plumbfit.kernels.memory import check_memory
from plumbfit.solvers.solution import Solution, unshifted_root

HC = ("HC0", "HC1", "HC2", "HC3")
KINDS = ("none", *HC, "cluster", "HAC")
_LOST_SHARE = 1e-7


@dataclass(slots=True)
class Covariance:
    """unit² root' middle root, where root is the least squares factor, without its zero rows.

    In those whitened coordinates the middle is well conditioned, whatever the design is.
    """

    kind: str  # one of KINDS, or a loss's own: "classical", "known", "huber" or "nid"
    unit: float
    df: float  # for t and F
    middle: Array | None = None  # None is the identity
    lost: Array | None = None  # unit directions along which the data show no variance
    clusters: list[int] = field(default_factory=list)  # how many, by each column
    lags: int = 0

    def errors(self, directions: Array) -> Array:
        """The standard error along each column of `directions`."""
        scale = np.abs(directions).max(axis=0, initial=1e-300)
        directions = directions / scale
        lengths = np.vecdot(directions.T, directions.T)
        if self.middle is None:
            variances = lengths
        else:
            variances = np.vecdot(directions.T, directions.T.dot(self.middle))
            if not variances.min(initial=0) >= 0:  # a two-way cluster variance can truly be so
                noise = 1e-13 * np.abs(self.middle).max(initial=0) * lengths
                variances = np.where(np.abs(variances) <= noise, np.abs(variances), variances)
        if self.lost is not None:
            share = np.abs(self.lost @ directions).max(axis=0)
            variances = np.where(share > _LOST_SHARE * np.sqrt(lengths), np.nan, variances)
        return np.sqrt(variances) * scale * self.unit

    def stderr(self, solution: Solution) -> Array:
        if self.middle is None or solution.root is None:
            return self.unit * solution.unit_stderr
        errors = self.errors(unshifted_root(solution.whitening, solution.residual.shift))
        errors[np.isnan(solution.unit_stderr)] = np.nan
        return errors

    def matrix(self, solution: Solution) -> Array:
        """By position, with NaN where a standard error is."""
        stderr = self.stderr(solution)
        size = (1 if solution.root is None else 3) * len(stderr) ** 2
        check_memory(size, "cov", "Its diagonal is stderr squared.")
        matrix = np.full((len(stderr), len(stderr)), np.nan)
        if solution.root is not None:
            root = unshifted_root(solution.whitening, solution.residual.shift) * self.unit
            matrix = root.T @ (root if self.middle is None else self.middle @ root)
            matrix = (matrix + matrix.T) / 2
        matrix[np.isnan(stderr)] = matrix[:, np.isnan(stderr)] = np.nan
        np.fill_diagonal(matrix, stderr**2)
        return matrix
