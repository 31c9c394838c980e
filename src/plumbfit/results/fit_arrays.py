"""The numbers of many fits side by side, and the status of each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import numpy as np

from plumbfit.kernels.doubled import Array, Indices
from plumbfit.results.fit import Fit

if TYPE_CHECKING:
    from plumbfit.solvers.many import Solutions

STATUSES = ("ok", "too few rows", "collinear", "no residual df", "out of range", "failed")
OK, TOO_FEW, COLLINEAR, NO_DF, OUT_OF_RANGE, FAILED = range(len(STATUSES))


@dataclass(slots=True)
class FitArrays:
    """One entry, or one row, for each fit."""

    coef: Array
    stderr: Array
    r2: Array
    sigma: Array
    nobs: Indices
    rank: Array  # NaN or negative where there is no fit
    codes: Indices | None = None  # of the statuses, once they are known
    df_inference: Array | None = None  # if not the residual degrees of freedom

    @staticmethod
    def of_solutions(found: Solutions) -> FitArrays:
        coef, stderr = found.by_coefficient(0), found.by_coefficient(1)
        return FitArrays(coef, stderr, found.r2, found.sigma, found.nobs, found.rank)

    @staticmethod
    def of(fits: Sequence[Fit | None], n_coef: int) -> FitArrays:
        """None stands for a fit that failed."""

        def gather(name: str, *shape: int) -> Array:
            absent = [np.nan] * shape[0] if shape else np.nan
            values = [absent if fit is None else getattr(fit, name) for fit in fits]
            return np.array(values, dtype=np.float64).reshape(len(fits), *shape)

        return FitArrays(
            gather("coef", n_coef),
            gather("stderr", n_coef),
            gather("r2"),
            gather("sigma"),
            np.array([0 if fit is None else fit.nobs for fit in fits], dtype=np.int64),
            gather("rank"),
            np.array([_status(fit) for fit in fits], dtype=np.intp),
            gather("df_inference"),
        )

    def status(self) -> Indices:
        """For each fit, a place in `STATUSES`."""
        if self.codes is None:
            nobs, rank, full = self.nobs, self.rank, self.coef.shape[1]
            faults = [(nobs < full) | (rank < 0), np.isnan(rank), rank < full, nobs == full]
            self.codes = np.select(faults, [TOO_FEW, OUT_OF_RANGE, COLLINEAR, NO_DF], OK)
        return self.codes

    def with_some(self, numbers: Indices, others: FitArrays) -> FitArrays:
        """A copy in which these fits are replaced by others that have classical errors."""
        self.status()
        columns = {}
        for name in (field.name for field in fields(self) if field.name != "df_inference"):
            columns[name] = getattr(self, name).copy()
            columns[name][numbers] = getattr(others, name)
        return FitArrays(**columns)


def _status(fit: Fit | None) -> int:
    if fit is None:
        return FAILED
    if fit._record.solution.dependence is not None:
        return COLLINEAR
    return NO_DF if fit.df_resid <= 0 and fit.penalty is None else OK
