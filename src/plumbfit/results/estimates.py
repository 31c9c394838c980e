"""The numbers of a fit, each computed from its record."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from plumbfit.design.formula_design import FormulaDesign
from plumbfit.errors import DataError
from plumbfit.inference import distributions, hypotheses
from plumbfit.inference.covariance import Covariance
from plumbfit.inference.distributions import Test
from plumbfit.kernels.doubled import Array
from plumbfit.kernels.threads import cached_property
from plumbfit.losses import Loss
from plumbfit.results.record import Record
from plumbfit.solvers.descent_settings import History
from plumbfit.solvers.penalised.settings import Penalty
from plumbfit.solvers.solution import unshift

MAX_COV_COLUMNS = 10_000


def _frozen(array: Array) -> Array:
    array.setflags(write=False)
    return array


class Estimates:
    """The coefficients and statistics of a `Fit`."""

    _record: Record

    def __init__(self, record: Record) -> None:
        self.__dict__["_record"] = record

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("A Fit cannot be changed. Call plumbfit.fit for a new one.")

    __delattr__ = __setattr__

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
        if self._record.covariance is None:
            return _frozen(self._record.solution.unit_stderr[self._first :] * self.sigma)
        return self._stderr

    @cached_property
    @np.errstate(all="ignore")
    def _stderr(self) -> Array:
        return _frozen(self._covariance.stderr(self._record.solution)[self._first :])

    @property
    def _covariance(self) -> Covariance:
        return self._record.covariance or Covariance("classical", self.sigma, self.df_resid)

    @property
    def cov_type(self) -> str:
        """The `cov` option, or else "classical", "known", "huber" or "nid"."""
        return self._covariance.kind

    @property
    def df_inference(self) -> float:
        """The degrees of freedom behind p-values and intervals."""
        return self._covariance.df

    @cached_property
    @np.errstate(all="ignore")
    def tvalues(self) -> Array:
        solution, values = self._record.solution, self.coef / self.stderr
        if not solution.residual_norm:
            effects = np.abs(solution.coef) / solution.unit_stderr
            values[hypotheses.is_rounding(solution, effects)[self._first :]] = np.nan
        return _frozen(values)

    @cached_property
    def pvalues(self) -> Array:
        return _frozen(distributions.t_pvalue(self.tvalues, self.df_inference))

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
        return _frozen(self._covariance.matrix(solution)[self._first :, self._first :])

    @np.errstate(all="ignore")
    def conf_int(self, level: float = 0.95) -> Array:
        """A lower and an upper bound for each coefficient."""
        reach = distributions.t_critical(level, self.df_inference) * self.stderr
        return np.column_stack([self.coef - reach, self.coef + reach])

    @property
    def nobs(self) -> int:
        return self._record.solution.extent.n_rows

    @property
    def dropped(self) -> dict[str, Any]:
        """How many rows were left out: for `missing` values, `by_column`, and for `zero_weight`."""
        absorbed = self._record.design.absorbed
        more = {} if absorbed is None else {"singletons": absorbed.singletons}
        return self._record.dropped.as_dict() | more

    @property
    def rank(self) -> int:
        """With any absorbed effects. After a penalty, the coefficients that are not 0."""
        record = self._record
        if record.design.absorbed is None:
            return record.solution.rank
        return min(self.nobs, record.solution.rank + record.design.absorbed.df())

    @property
    def df_resid(self) -> int:
        return self.nobs - self.rank

    @property
    def df_model(self) -> int:
        return self._record.solution.rank - self._record.design.intercept

    @property
    def penalty(self) -> Penalty | None:
        """The ridge and the lasso as given or chosen, and the `path` of cross-validation."""
        return self._record.penalty

    @cached_property
    @np.errstate(all="ignore")
    def effects(self) -> Mapping[str, Mapping[Any, float]]:
        """For each absorbed factor, the effect of each level. The first carries the intercept."""
        absorbed, line = self._record.design.absorbed, self._record.solution.residual
        constant = unshift(-line.coef.hi[:-1], -line.coef.lo[:-1], line.shift)[0]
        found: dict[str, dict[Any, float]] = {}
        for effect in absorbed.effects if absorbed else ():
            values = (effect.values + (0.0 if found else constant)).tolist()
            found[effect.name] = dict(zip(effect.labels, values, strict=True))
        return found

    @property
    def loss(self) -> Loss | None:
        """The loss as it was minimised, with Huber's threshold filled in. None for your own."""
        return self._record.loss

    @property
    def _is_squared(self) -> bool:
        return self._record.settings.loss == "squared"

    @property
    def _has_df(self) -> bool:
        """Whether it is known how many degrees of freedom the fit has used."""
        record = self._record
        is_unranked = record.settings.solver == "iterative" and record.solution.dependence
        return record.penalty is None and not is_unranked

    @property
    def sigma(self) -> float:
        """The residual standard deviation, from the unbiased estimate of the variance.

        For `loss="huber"`, the robust scale. NaN for other losses, and after a penalty.
        """
        record = self._record
        if record.settings.loss != "squared":
            return self.scale
        df = record.solution.extent.n_rows - self.rank
        is_known = df and (record.solution.root is not None or self._has_df)
        return record.solution.residual_norm / math.sqrt(df) if is_known else math.nan

    @property
    def sigma_mle(self) -> float:
        """The maximum likelihood estimate of sigma, which divides by `nobs`."""
        return (
            self._record.solution.residual_norm / math.sqrt(self.nobs)
            if self._is_squared
            else math.nan
        )

    @property
    def scale(self) -> float:
        """For `loss="huber"`, the median absolute residual over 0.6745. Else NaN."""
        return math.nan if self._record.outcome is None else self._record.outcome.scale

    @property
    def objective(self) -> float:
        """The weighted sum of the loss over the rows, and any penalty."""
        record, norm = self._record, self._record.solution.residual_norm
        if record.outcome is not None:
            return record.outcome.objective
        return norm * norm + (0.0 if record.penalty is None else record.penalty.value)

    def _share(self, part: float) -> float:
        solution = self._record.solution
        total = math.hypot(solution.explained_norm, solution.residual_norm)
        return (part / total) ** 2 if total and self._is_squared and self.converged else math.nan

    @property
    def r2(self) -> float:
        """Uncentred if there is no intercept, and NaN if the response is constant."""
        return self.r2_within if self._record.design.absorbed is None else 1 - self._unexplained

    @property
    def r2_within(self) -> float:
        """The share that the terms explain of what absorbed effects leave. Without any, `r2`."""
        return self._share(self._record.solution.explained_norm)

    @property
    def _unexplained(self) -> float:
        absorbed, norm = self._record.design.absorbed, self._record.solution.residual_norm
        if absorbed is None:
            return self._share(norm)
        return min(1.0, norm / absorbed.total_norm) ** 2 if absorbed.total_norm else math.nan

    @property
    def adj_r2(self) -> float:
        design = self._record.design
        if not self.df_resid or not self._has_df:
            return math.nan
        has_mean = design.intercept or design.absorbed is not None
        return 1 - self._unexplained * (self.nobs - has_mean) / self.df_resid

    @cached_property
    @np.errstate(all="ignore")
    def fvalue(self) -> float:
        """The F statistic for all terms but the intercept, from the fit's own covariance."""
        solution, covariance = self._record.solution, self._covariance
        explained, sigma = solution.explained_norm, covariance.unit
        if not self.df_model or not (explained or sigma) or not self._is_squared:
            return math.nan
        if covariance.middle is not None:
            return hypotheses.all_slopes(solution, covariance)
        ratio = explained / sigma if sigma else math.inf
        return ratio * ratio / self.df_model

    @property
    def f_pvalue(self) -> float:
        return distributions.f_pvalue(self.fvalue, self.df_model, self.df_inference)

    @property
    def loglik(self) -> float:
        """The log-likelihood: Gaussian for the squared loss, Laplace for the absolute one."""
        solution, n = self._record.solution, self.nobs
        logs = solution.extent.log_weights
        if self._record.settings.loss == "absolute":
            return logs - n * (math.log(2 * self.objective / n) + 1) if self.objective else math.inf
        if not self._is_squared or not self._has_df:
            return math.nan
        if self.chi_square is not None:
            return (logs - self.objective - n * math.log(2 * math.pi)) / 2
        if not solution.residual_norm:
            return math.inf
        return logs / 2 - n * (
            math.log(solution.residual_norm) + (math.log(2 * math.pi / n) + 1) / 2
        )

    @property
    def _n_parameters(self) -> int:
        """As in R, an estimated scale counts as one."""
        return self.rank + (self.chi_square is None)

    @property
    def aic(self) -> float:
        return 2 * self._n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * self._n_parameters - 2 * self.loglik

    @property
    def chi_square(self) -> Test | None:
        """For a fit with `sigma=`: whether the residuals are as large as those errors say."""
        if "sigma" not in self._record.settings.sides or not self._is_squared:
            return None
        return Test.chi_square("Goodness of fit", self.objective, self.df_resid)

    @property
    def digits(self) -> float:
        """About how many digits of the coefficients agree with the exact solution."""
        return self._record.solution.digits

    @property
    def converged(self) -> bool:
        return self._record.outcome is None or self._record.outcome.converged

    @property
    def history(self) -> History | None:
        """The steps of gradient descent, if that was the solver."""
        return None if self._record.outcome is None else self._record.outcome.history
