"""The result of a fit, and what can be done with it."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from plumbfit.design.setup import for_new_rows
from plumbfit.errors import OptionError
from plumbfit.inference import findings, hypotheses, laboratory, wide_findings
from plumbfit.inference.distributions import Test
from plumbfit.inference.findings import Finding
from plumbfit.inference.resolution import resolution_findings
from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import Array
from plumbfit.kernels.threads import cached_property
from plumbfit.results import diagnostics, prediction, summary
from plumbfit.results.estimates import Estimates
from plumbfit.results.intervals import Intervals
from plumbfit.results.tables import named_table, row_table
from plumbfit.sources.base import Role
from plumbfit.sources.columns import library_of
from plumbfit.sources.options import read_options


class Fit(Estimates):
    """A fitted model. It is immutable and holds no rows, so whatever needs rows takes them again.

    Arrays are in the order of `names`, with the intercept first.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (self._record,)

    @cached_property
    @np.errstate(all="ignore")
    def findings(self) -> tuple[Finding, ...]:
        """Those that need no further pass. `diagnose` gives the rest."""
        record = self._record
        design, solution = record.design, record.solution
        coarse = resolution_findings(design, solution.extent, record.ranges)
        if record.penalty is not None:
            return *coarse, *wide_findings.penalty_findings(design, solution, record.penalty)
        if design.absorbed is not None:
            own = wide_findings.absorbed_findings(design, solution, self.df_resid)
            errors = findings.covariance_findings(design, solution, self._covariance, None)
            return *coarse, *own, *errors
        is_iterative = record.settings.solver == "iterative"
        return (
            *coarse,
            *(wide_findings.iterative_findings() if is_iterative else ()),
            *findings.structural_findings(
                design, solution, record.settings.collinear, self.converged, not is_iterative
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
