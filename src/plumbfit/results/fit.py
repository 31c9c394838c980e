"""The result of a fit."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.setup import for_new_rows
from plumbfit.errors import DataError, OptionError
from plumbfit.inference import distributions, findings, hypotheses, laboratory, wide_findings
from plumbfit.inference.covariance import Covariance
from plumbfit.inference.distributions import Test
from plumbfit.inference.findings import Finding
from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import Array
from plumbfit.losses import Loss
from plumbfit.results import diagnostics, prediction, summary
from plumbfit.results.intervals import Intervals
from plumbfit.results.record import Record
from plumbfit.results.tables import named_table, row_table
from plumbfit.solvers.descent_settings import History
from plumbfit.solvers.penalised.settings import Penalty
from plumbfit.solvers.solution import unshift
from plumbfit.sources.base import Role
from plumbfit.sources.columns import library_of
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

    @cached_property
    @np.errstate(all="ignore")
    def findings(self) -> tuple[Finding, ...]:
        """Those that need no further pass. `diagnose` gives the rest."""
        record = self._record
        design, solution = record.design, record.solution
        if record.penalty is not None:
            return tuple(wide_findings.penalty_findings(design, solution, record.penalty))
        if design.absorbed is not None:
            own = wide_findings.absorbed_findings(design, solution, self.df_resid)
            return *own, *findings.covariance_findings(design, solution, self._covariance, None)
        return (
            *(wide_findings.iterative_findings() if record.settings.solver == "iterative" else ()),
            *findings.structural_findings(
                design, solution, record.settings.collinear, self.converged
            ),
            *(() if record.outcome is None else findings.outcome_findings(record.outcome)),
            *findings.covariance_findings(design, solution, self._covariance, self.chi_square),
            *findings.inflation_findings(design, solution),
        )

    @np.errstate(all="ignore")
    def test(self, hypothesis: str | Sequence[str]) -> Test:
        """The F test of linear restrictions, such as "a = b, c = 0", or that a whole term is 0."""
        if self._record.design.absorbed is None:
            self._record.refuse_special("A test")
        if self.cov_type == "none":
            raise OptionError(
                'A test needs standard errors, but this fit has none. Fit again without cov="none".'
            )
        return hypotheses.test(
            self._record.design, self._record.solution, self._covariance, hypothesis
        )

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

    @cached_property
    def _intervals(self) -> Intervals:
        self._record.refuse_special("An interval")
        sigma = 1.0 if self.chi_square else self.sigma if self._is_squared else math.nan
        return Intervals(self._record, self._predictor, self._covariance, sigma)

    @np.errstate(all="ignore")
    def intervals(
        self,
        new: Any,
        level: float = 0.95,
        *,
        weights: Any = None,
        sigma: Any = None,
        original_units: bool = False,
        **reading: Any,
    ) -> Any:
        """For each row of `new`: the prediction, and intervals for the mean and for a new value.

        After a weighted fit, the new rows' `weights` (or `sigma`) are needed: as values, or in the
        column that the fit used. `extrapolated` marks rows unlike those of the fit.
        """
        options = read_options(reading, self.intervals)
        return self._intervals.table(new, level, weights, sigma, original_units, options)

    @np.errstate(all="ignore")
    def inverse_predict(
        self,
        y: Any,
        level: float = 0.95,
        *,
        replicates: int = 1,
        weights: Any = None,
        sigma: Any = None,
    ) -> Any:
        """Read a calibration curve backwards: the x that gives each y, with its interval.

        Each y is on the scale of the formula's left side, and is the mean of `replicates` readings.
        """
        columns = self._intervals.inverse(y, level, replicates, weights, sigma)
        rows = range(len(columns["y"])) if self._record.settings.pandas else None
        return row_table(columns, y.index if library_of(y) == "pandas" else rows)

    @np.errstate(all="ignore")
    def diagnose(
        self,
        data: Any,
        y: Any = None,
        *,
        weights: Any = None,
        frequency: Any = None,
        sigma: Any = None,
        **reading: Any,
    ) -> diagnostics.Diagnostics:
        """Check the assumptions on the data that the fit was made from.

        Weights that were passed as values, not as a column's name, must be passed again.
        """
        given = {"weights": weights, "frequency": frequency, "sigma": sigma}
        passes, index = diagnostics.own_rows(
            self._record, data, y, given, read_options(reading, self.diagnose)
        )
        return diagnostics.diagnose(self._record, passes, index, self.cov_type, self.findings)

    @np.errstate(all="ignore")
    def lack_of_fit(
        self,
        data: Any,
        y: Any = None,
        *,
        weights: Any = None,
        frequency: Any = None,
        sigma: Any = None,
        **reading: Any,
    ) -> Test:
        """Test the model against the scatter of rows with the same terms. See `diagnose`."""
        if not self._is_squared:
            raise OptionError('The lack-of-fit test needs loss="squared".')
        given = {"weights": weights, "frequency": frequency, "sigma": sigma}
        passes, _ = diagnostics.own_rows(
            self._record, data, y, given, read_options(reading, self.lack_of_fit)
        )
        diagnostics.inspect(self._record, passes)
        return laboratory.lack_of_fit(passes, self._record.solution)

    def report(
        self,
        data: Any,
        y: Any = None,
        path: str | os.PathLike[str] | None = None,
        *,
        command: str | None = None,
        **options: Any,
    ) -> None:
        """Write one self-contained web page, as `report(data, path)` or `report(X, y, path)`.

        The rows and `options` are as for `diagnose`. `command` is shown as the way to reproduce
        the fit, in place of the Python call.
        """
        from plumbfit import report

        if path is None:
            y, path = None, y
        report.write(self, data, y, path, command, options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, with no rows and no code. `plumbfit.load` reads it."""
        from plumbfit.results import model_file

        model_file.save(self._record, path)
