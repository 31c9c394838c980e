"""The result of a fit."""

from __future__ import annotations

import math
import os
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.setup import for_new_rows
from plumbfit.errors import DataError
from plumbfit.inference import distributions
from plumbfit.inference.findings import Finding, structural_findings
from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import Array
from plumbfit.results import prediction, summary
from plumbfit.results.record import Record
from plumbfit.results.tables import named_table
from plumbfit.solvers.solution import unshifted_root
from plumbfit.sources.base import Role
from plumbfit.sources.options import read_options

MAX_COV_COLUMNS = 10_000


def _frozen(array: Array) -> Array:
    array.setflags(write=False)
    return array


class Fit:
    """A fitted model. It is immutable and holds no rows, so whatever needs rows takes them again.

    Arrays are in the order of `names`, with the intercept first.
    """

    _record: Record

    def __init__(self, record: Record) -> None:
        self.__dict__["_record"] = record

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("A Fit cannot be changed. Call plumbfit.fit for a new one.")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (self._record,)

    @property
    def _first(self) -> int:
        return 0 if self._record.design.intercept else 1

    @property
    def names(self) -> list[str]:
        return list(self._record.design.names[self._first :])

    @property
    def response(self) -> str:
        return self._record.design.response

    @property
    def formula(self) -> str | None:
        design = self._record.design
        return design.formula.text if isinstance(design, FormulaDesign) else None

    @property
    def coef(self) -> Array:
        return _frozen(self._record.solution.coef[self._first :])

    @property
    def stderr(self) -> Array:
        """NaN for a coefficient that the data do not determine."""
        return _frozen(self.sigma * self._record.solution.unit_stderr[self._first :])

    @cached_property
    @np.errstate(all="ignore")
    def tvalues(self) -> Array:
        return _frozen(self.coef / self.stderr)

    @cached_property
    def pvalues(self) -> Array:
        return _frozen(distributions.t_pvalue(self.tvalues, self.df_resid))

    @cached_property
    @np.errstate(all="ignore")
    def cov(self) -> Array:
        """The covariance matrix of the coefficients, built on first use."""
        size, solution = len(self.coef), self._record.solution
        if size > MAX_COV_COLUMNS:
            raise DataError(
                f"cov would have {size:,} × {size:,} entries, and the limit is "
                f"{MAX_COV_COLUMNS:,} a side. Its diagonal is stderr squared."
            )
        cov = np.full((size, size), np.nan)
        if solution.root is not None:
            root = unshifted_root(solution.root, solution.residual.shift) * self.sigma
            cov = (root.T @ root)[self._first :, self._first :]
        unknown = np.isnan(self.stderr)
        cov[unknown] = cov[:, unknown] = np.nan
        np.fill_diagonal(cov, self.stderr**2)
        return _frozen(cov)

    def conf_int(self, level: float = 0.95) -> Array:
        """A lower and an upper bound for each coefficient."""
        reach = distributions.t_critical(level, self.df_resid) * self.stderr
        return np.column_stack([self.coef - reach, self.coef + reach])

    @property
    def nobs(self) -> int:
        return self._record.solution.extent.n_rows

    @property
    def dropped(self) -> dict[str, Any]:
        """How many rows were left out: for `missing` values, `by_column`, and for `zero_weight`."""
        dropped = self._record.dropped
        return {
            "missing": dropped.missing,
            "by_column": dict(dropped.by_column),
            "zero_weight": dropped.zero_weight,
        }

    @property
    def rank(self) -> int:
        return self._record.solution.rank

    @property
    def df_resid(self) -> int:
        return self.nobs - self.rank

    @property
    def df_model(self) -> int:
        return self.rank - self._record.design.intercept

    @property
    def sigma(self) -> float:
        """The residual standard deviation, from the unbiased estimate of the variance."""
        df = self.df_resid
        return self._record.solution.residual_norm / math.sqrt(df) if df else math.nan

    @property
    def objective(self) -> float:
        """The weighted sum of squared residuals."""
        return self._record.solution.residual_norm * self._record.solution.residual_norm

    def _share(self, part: float) -> float:
        solution = self._record.solution
        total = math.hypot(solution.explained_norm, solution.residual_norm)
        return (part / total) ** 2 if total else math.nan

    @property
    def r2(self) -> float:
        """Uncentred if there is no intercept, and NaN if the response is constant."""
        return self._share(self._record.solution.explained_norm)

    @property
    def adj_r2(self) -> float:
        if not self.df_resid:
            return math.nan
        unexplained = self._share(self._record.solution.residual_norm)
        return 1 - unexplained * (self.df_resid + self.df_model) / self.df_resid

    @property
    def fvalue(self) -> float:
        """The F statistic for all terms but the intercept."""
        explained, sigma = self._record.solution.explained_norm, self.sigma
        if not self.df_model or not (explained or sigma):
            return math.nan
        ratio = explained / sigma if sigma else math.inf
        return ratio * ratio / self.df_model

    @property
    def f_pvalue(self) -> float:
        return distributions.f_pvalue(self.fvalue, self.df_model, self.df_resid)

    @property
    def loglik(self) -> float:
        """The maximum of the Gaussian log-likelihood."""
        solution, n = self._record.solution, self.nobs
        if not solution.residual_norm:
            return math.inf
        per_row = math.log(solution.residual_norm) + (math.log(2 * math.pi / n) + 1) / 2
        return solution.extent.log_weights / 2 - n * per_row

    @property
    def aic(self) -> float:
        """As in R, sigma counts as a parameter."""
        return 2 * (self.rank + 1) - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * (self.rank + 1) - 2 * self.loglik

    @property
    def digits(self) -> float:
        """About how many digits of the coefficients agree with the exact solution."""
        return self._record.solution.digits

    @property
    def converged(self) -> bool:
        return True

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        record = self._record
        return tuple(structural_findings(record.design, record.solution, record.settings.collinear))

    def table(self, level: float = 0.95) -> Any:
        """The coefficients with their errors, tests and intervals, as a frame."""
        lower, upper = self.conf_int(level).T
        columns = {"coef": self.coef, "stderr": self.stderr, "t": self.tvalues, "p": self.pvalues}
        columns |= {"lower": lower, "upper": upper}
        return named_table("term", self.names, columns, self._record.settings.pandas)

    def summary(self, level: float = 0.95) -> summary.Text:
        """The regression table, with what the fit found."""
        return summary.as_text(summary.compose(self, self._record, level))

    def __repr__(self) -> str:
        return str(summary.as_text(summary.compose(self, self._record, 0.95, summary.SHORT)))

    def _repr_html_(self) -> str:
        return summary.as_html(summary.compose(self, self._record, 0.95, summary.SHORT))

    @cached_property
    def _predictor(self) -> Combination:
        return self._record.solution.predictor

    @np.errstate(all="ignore")
    def predict(self, new: Any, *, original_units: bool = False, **reading: Any) -> Array:
        """One prediction for each row of `new`, NaN where an input is missing.

        Predictions are on the scale of the formula's left side. If that is a logarithm,
        `original_units=True` gives the mean of what is inside it. `reading` takes the options
        for files that `plumbfit.fit` does.
        """
        rows = for_new_rows(self._record.design, new, {}, read_options(reading, self.predict))
        values = prediction.on_source(self._record, self._predictor, rows.source)
        return prediction.in_original_units(self._record, values) if original_units else values

    @np.errstate(all="ignore")
    def residuals(self, data: Any, y: Any = None, **reading: Any) -> Array:
        """The response minus the prediction, for each row of `data`, or of X and `y`."""
        options = read_options(reading, self.residuals)
        rows = for_new_rows(self._record.design, data, {Role.Y: y}, options)
        return prediction.on_source(self._record, self._record.solution.residual, rows.source)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, with no rows and no code. `plumbfit.load` reads it."""
        from plumbfit.results import model_file

        model_file.save(self._record, path)
