"""Intervals for new rows, and the reverse: from a response back to its x."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from plumbfit.design.screening import screen
from plumbfit.design.setup import Setup, for_new_rows
from plumbfit.errors import ArgumentTypeError, DataError, OptionError, quoted
from plumbfit.inference import laboratory, smearing
from plumbfit.inference.covariance import Covariance
from plumbfit.inference.distributions import check_level, t_critical
from plumbfit.inference.uncertainty import Uncertainty
from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import Array
from plumbfit.results import prediction
from plumbfit.results.record import Record
from plumbfit.results.tables import row_table
from plumbfit.sources.arrays import read_vector
from plumbfit.sources.base import Batch, Role
from plumbfit.sources.options import ReadOptions
from plumbfit.sources.tables import open_table, reopenable

COLUMNS = ("fit", "stderr", "mean_lower", "mean_upper", "lower", "upper", "extrapolated")


def column_range(record: Record, name: str) -> tuple[float, float]:
    """The least and the greatest value of a numeric column, among the rows of the fit."""
    if name in record.ranges:
        return record.ranges[name][0], record.ranges[name][1]
    extent, position = record.solution.extent, record.design.names.index(name, 1)
    return extent.minimum[position], extent.maximum[position]


def _column_names(data: Any, options: ReadOptions, wanted: Collection[str]) -> list[str]:
    try:
        return list(map(str, open_table(data, options, wanted).names))
    except ArgumentTypeError:  # the bare values of a fit's only variable
        return []


def _hypot(a: Array, b: Any) -> Array:
    """NumPy's own takes ten times as long, and is needed only where a square could be lost."""
    if isinstance(b, float) and 1e-100 < b < 1e100 and not np.fmax.reduce(a, initial=0) > 1e100:
        return np.sqrt(a * a + b * b)
    return np.hypot(a, b)


class Intervals:
    def __init__(
        self, record: Record, line: Combination, covariance: Covariance, sigma: float
    ) -> None:
        """`sigma` is the standard deviation of a new row of weight 1, or NaN if there is none."""
        self._record, self._line, self._covariance, self._sigma = record, line, covariance, sigma
        self._uncertainty = Uncertainty(record.solution, covariance, record.ranges, record.design)

    def precision_role(self, weights: Any, sigma: Any) -> tuple[Role, Any] | None:
        """What says how precise the new rows are: values, or the name of a column."""
        sides = self._record.settings.sides
        has_sigma = "sigma" in sides
        role, given = (Role.SIGMA, sigma) if has_sigma else (Role.WEIGHTS, weights)
        if (weights if has_sigma else sigma) is not None:
            raise OptionError(
                f"This fit was made {'with' if has_sigma else 'without'} sigma, so give the new "
                f"rows' {role.value}."
            )
        if given is not None:
            return role, given
        if role.value not in sides or math.isnan(self._sigma):
            return None
        return role, sides[role.value] or None

    @staticmethod
    def refusal(role: Role, column: str | None) -> DataError:
        where = f"include the column {quoted(column)}, or pass" if column else "pass"
        return DataError(
            f"The fit has {role.value}, so the spread of a new row depends on its own. "
            f"For the new rows, {where} {role.value}=..."
        )

    def _noise(self, role: Role | None, values: Any) -> Any:
        if role is None:
            return self._sigma
        values = values.astype(np.float64)
        return self._sigma * (values if role is Role.SIGMA else values**-0.5)

    def on_batch(
        self, batch: Batch, level: float, side: tuple[Role, Any] | None, original_units: bool
    ) -> dict[str, Any]:
        """`side` is the role and the key of the column that `precision_role` asked for."""
        record, design = self._record, self._record.design
        role, values = None, None
        if side is not None:
            role, values = side[0], batch.columns[side[1]]
            too_small = values <= 0 if role is Role.SIGMA else values < 0
            if len(bad := np.flatnonzero(too_small | np.isinf(values))):
                screen(design, batch, bad, dict([side]))
        found = prediction.on_batch(record, self._line, batch)
        mean, block = found.values, design.encode(batch, self._line.exact, response=False)
        stderr, _, outside = self._uncertainty.of(batch, block)
        is_missing = np.isnan(mean)
        stderr[is_missing] = stderr[found.undetermined] = np.nan
        outside[found.undetermined], outside[is_missing] = True, False
        critical = t_critical(level, self._covariance.df)
        near, far = critical * stderr, critical * _hypot(stderr, self._noise(role, values))
        columns = [mean, stderr, mean - near, mean + near, mean - far, mean + far]
        if original_units:
            columns = self._in_original_units(columns)
        return dict(zip(COLUMNS, [*columns, outside], strict=True))

    def _in_original_units(self, columns: list[Array]) -> list[Array]:
        record = self._record
        mean, *bounds = (prediction.in_original_units(record, columns[k]) for k in (0, 2, 3))
        log = smearing.logarithm(record.design)
        if log is None:
            return columns
        # Quantiles pass through the exponential unchanged; only means need the smearing.
        ends = [smearing.undo(log, values) for values in columns[4:]]
        slope = smearing.slope(log, columns[0], record.smearing or 1.0)
        return [mean, slope * columns[1], *bounds, *ends]

    def _open(self, new: Any, sides: dict[Role, Any], options: ReadOptions) -> Setup:
        """The new rows, with a plainer error if all they lack is the column of weights."""
        design = self._record.design
        new = reopenable(new)
        try:
            return for_new_rows(design, new, sides, options)
        except DataError:
            for role, column in sides.items():
                if isinstance(column, str):
                    for_new_rows(design, new, {}, options)  # any other fault comes first
                    if column not in _column_names(new, options, design.wants(response=False)):
                        raise self.refusal(role, column) from None
            raise

    def table(
        self,
        new: Any,
        level: float,
        weights: Any,
        sigma: Any,
        original_units: bool,
        options: ReadOptions,
    ) -> Any:
        design = self._record.design
        check_level(level)
        role, given = self.precision_role(weights, sigma) or (None, None)
        if role is not None and given is None:
            raise self.refusal(role, None)
        constant = given if isinstance(given, numbers.Real) else None
        sides = {} if role is None or constant is not None else {role: given}
        rows = self._open(new, sides, options)

        def work(batch: Batch) -> dict[str, Any]:
            if role is not None and constant is not None:
                batch = replace(
                    batch, columns={**batch.columns, role: np.full(len(batch.rows), constant)}
                )
            side = None if role is None else (role, rows.keys.get(role, role))
            return self.on_batch(batch, level, side, original_units)

        return row_table(rows.source.gather(work, design.width), rows.index)

    def _reading_errors(self, n: int, replicates: Any, weights: Any, sigma: Any) -> Array:
        """The standard error of each of n responses that are to be read backwards."""
        if not isinstance(replicates, numbers.Integral) or int(replicates) < 1:
            raise OptionError(
                f"replicates must be a whole number from 1 up, not {quoted(replicates)}."
            )
        role, values = self.precision_role(weights, sigma) or (None, None)
        if role is not None:
            if values is None or isinstance(values, str):
                raise self.refusal(role, None)
            values = read_vector(np.atleast_1d(values), role.value)
            if len(values) not in (1, n) or not ((values > 0) & (values < np.inf)).all():
                raise DataError(f"{role.value} must be one positive number, or one for each y.")
        return np.broadcast_to(self._noise(role, values) / math.sqrt(replicates), n)

    def inverse(
        self, y: Any, level: float, replicates: int, weights: Any, sigma: Any
    ) -> dict[str, Any]:
        record, design = self._record, self._record.design
        wants = design.wants(response=False)
        if [want.is_numeric for want in wants.values()] != [True] or math.isnan(self._sigma):
            raise OptionError(
                "inverse_predict needs a least squares fit in one numeric variable, such as "
                "y ~ x or y ~ poly(x, 2), with more rows than coefficients."
            )
        targets = read_vector(np.atleast_1d(y), "y").astype(np.float64)
        noise = self._reading_errors(len(targets), replicates, weights, sigma)
        (name,) = wants
        low, high = column_range(record, name)

        def curve(x: Array) -> tuple[Array, Array]:
            batch = design.by_role(Batch({name: x}, range(len(x))))
            block = design.encode(batch, self._line.exact, response=False)
            offset, stderr = design.offset(batch), self._uncertainty.of(batch, block)[0]
            return self._line(block) + (0.0 if offset is None else offset), stderr

        critical = t_critical(level, self._covariance.df)
        x, stderr, lower, upper = laboratory.invert(curve, low, high, targets, noise, critical)
        outside = ~((x >= low) & (x <= high)) & ~np.isnan(targets)
        return {
            "y": targets,
            "x": x,
            "stderr": stderr,
            "lower": lower,
            "upper": upper,
            "extrapolated": outside,
        }
