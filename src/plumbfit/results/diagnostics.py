"""What `Fit.diagnose` gives, and the check that it was given the fit's own rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plumbfit.design.problem import WEIGHING, Problem
from plumbfit.design.setup import for_new_rows
from plumbfit.errors import ArgumentTypeError, DataError, OptionError, printable
from plumbfit.inference import assumptions
from plumbfit.inference.distributions import Test
from plumbfit.inference.findings import Finding
from plumbfit.inference.inflation import inflation
from plumbfit.inference.residual_tests import ROW_COLUMNS, Inspection
from plumbfit.kernels.threads import cached_property
from plumbfit.results import summary
from plumbfit.results.record import Record
from plumbfit.results.tables import row_table
from plumbfit.solvers.working import Passes
from plumbfit.sources.base import Role
from plumbfit.sources.options import ReadOptions


@dataclass(frozen=True)
class Diagnostics:
    """Tests of a fit's assumptions, and the influence of its rows."""

    _rows: Any  # the table or, for data beyond memory, the pass that makes it
    loo_rmse: float
    vif: Mapping[str, float]  # by coefficient
    gvif: Mapping[str, float]  # by term
    reset: Test
    breusch_pagan: Test
    durbin_watson: Test
    jarque_bera: Test
    findings: tuple[Finding, ...]

    @cached_property
    @np.errstate(all="ignore")
    def rows(self) -> Any:
        """One row for each input row, with NaN where the fit dropped it."""
        return self._rows() if callable(self._rows) else self._rows

    @property
    def tests(self) -> tuple[Test, ...]:
        return self.reset, self.breusch_pagan, self.durbin_watson, self.jarque_bera

    def __repr__(self) -> str:
        facts = [repr(test) for test in self.tests if not math.isnan(test.statistic)]
        if math.isfinite(self.loo_rmse):
            facts.append(f"Leave-one-out RMSE: {summary.number(self.loo_rmse)}")
        if finite := {name: value for name, value in self.vif.items() if not math.isnan(value)}:
            name = max(finite, key=finite.__getitem__)
            facts.append(f"Largest variance inflation: {finite[name]:.3g}, for {printable(name)}")
        findings = summary.finding_lines(self.findings) or ["No problems found."]
        if math.isnan(self.durbin_watson.statistic):
            facts.insert(0, "Residuals are tested only for the squared loss, and not if all are 0.")
        return "\n\n".join("\n".join(lines) for lines in (findings, facts) if lines)


def rows_again(
    record: Record, data: Any, y: Any, given: Mapping[str, Any], options: ReadOptions
) -> tuple[Problem, Any]:
    """Rows with their response, weighed as the fit's were, and their pandas index."""
    sides: dict[Role, Any] = {Role.Y: y}
    for role in WEIGHING:
        column, values = record.settings.sides.get(role.value), given[role.value]
        if values is None and column == "":
            raise ArgumentTypeError(
                f"The fit was given {role.value} as values, so pass {role.value}= again."
            )
        if column is None and values is not None:
            raise OptionError(
                f"The fit was made without {role.value}. Leave it out, or fit again with it."
            )
        if column is not None:
            sides[role] = column if values is None else values
    rows = for_new_rows(record.design, data, sides, options)
    return Problem(rows.source, record.design, rows.keys), rows.index


def passes_over(record: Record, problem: Problem) -> Passes:
    extent = replace(record.solution.extent, n_rows=record.n_used)
    return Passes.after(problem, replace(record.solution, extent=extent))


def own_rows(
    record: Record, data: Any, y: Any, given: Mapping[str, Any], options: ReadOptions
) -> tuple[Passes, Any]:
    """Passes over the data that the fit was made from, and their pandas index."""
    record.refuse_special("A check of the residuals")
    if record.solution.root is None:
        raise OptionError("A fit with more columns than rows has no residuals to examine.")
    problem, index = rows_again(record, data, y, given, options)
    return passes_over(record, problem), index


def inspect(record: Record, passes: Passes) -> Inspection:
    """Raises unless the rows are those of the fit, in any order."""
    found = Inspection(passes, record.solution, record.settings.loss == "squared")
    if reason := _difference(record, passes, found):
        raise DataError(
            f"These are not the data of the fit: {reason}. Pass the same data, or fit again. "
            "For other rows, use predict, intervals or residuals."
        )
    return found


def _difference(record: Record, passes: Passes, found: Inspection) -> str | None:
    """On the fit's own rows, leverages add up to the rank, and scaled squares to df."""
    sums, solution, n_used = found.sums, record.solution, record.n_used
    n_input = n_used + record.dropped.missing + record.dropped.zero_weight
    if sums["rows"] != n_used or sums["input"] not in (n_input, n_used):
        return (
            f"it used {n_used:,} of {n_input:,} rows, and here {sums['rows']:,} of "
            f"{sums['input']:,} are usable"
        )
    if abs(sums["leverage"] - solution.rank) > 1e-9 * solution.rank + 10 ** (3 - solution.digits):
        return "the terms or the weights have other values"
    # Rounding of the residuals shows in their sum of squares when the fit is nearly exact.
    rounding = 4 * passes.coordinates.rounding(solution.residual)
    rounding *= math.sqrt(solution.extent.total_weight)
    if norm := solution.residual_norm:
        differs = abs(sums["u2"] / max(found.df, 1) - 1) > 1e-9 + rounding / norm
    else:
        differs = sums["largest"] > rounding
    return "the residuals are different" if differs else None


def diagnose(
    record: Record, passes: Passes, index: Any, cov: str, known: tuple[Finding, ...]
) -> Diagnostics:
    design, found = record.design, inspect(record, passes)
    more = assumptions.assumption_findings(passes, record.solution, found, cov)

    def rows() -> Any:
        return row_table(dict(zip(ROW_COLUMNS, found.table(), strict=True)), index)

    return Diagnostics(
        rows() if found.has_table else rows,
        found.loo_rmse,
        *inflation(design, record.solution),
        found.curvature,
        found.spread,
        found.serial,
        found.normality,
        tuple(sorted([*known, *more], key=lambda finding: finding.severity != "warning")),
    )
