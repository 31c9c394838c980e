"""One pass over a fit's own rows: their influence, and the sums that test its assumptions."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from plumbfit.inference.distributions import Test
from plumbfit.inference.sandwich import FULL_LEVERAGE, leverages
from plumbfit.kernels.doubled import Array
from plumbfit.kernels.threads import cached_property
from plumbfit.solvers.solution import Solution
from plumbfit.solvers.working import MOST_HELD, Passes, Rows
from plumbfit.sources.base import RemoteSource

ROW_COLUMNS = (
    "fitted",
    "residual",
    "leverage",
    "standardized",
    "studentized",
    "cooks_distance",
    "loo_residual",
)
_WORST = 5  # rows of each batch that findings may name


@dataclass(slots=True)
class Suspect:
    place: Callable[[], str]  # found only when needed, since in a file it takes a search
    studentized: float
    leverage: float
    cooks_distance: float
    has_own_column: bool  # it is alone in its level of a factor


@dataclass(slots=True)
class _Part:
    """What a stretch of rows adds."""

    tables: list[Array]
    sums: dict[str, Any]
    ends: tuple[float, float] | None  # its first and last residual
    suspects: list[Suspect]

    def merge(self, later: _Part) -> _Part:
        sums = {name: value + later.sums[name] for name, value in self.sums.items()}
        ends = self.ends or later.ends
        if self.ends and later.ends:
            sums["steps"] += (later.ends[0] - self.ends[1]) ** 2
            ends = self.ends[0], later.ends[1]
        return _Part(self.tables + later.tables, sums, ends, self.suspects + later.suspects)


def _total(rows: Rows, *factors: Array) -> float:
    """The sum of a product, over every occurrence of each row."""
    factors += () if rows.counts is None else (rows.counts,)
    return float(np.einsum(",".join("i" * len(factors)) + "->", *factors))


class Inspection:
    """Residuals are handled in units of sigma, so that nothing overflows."""

    def __init__(self, passes: Passes, solution: Solution, is_squared: bool) -> None:
        """`passes` count each row once, and the solution as often as it occurs."""
        self._passes, self._solution, self._is_squared = passes, solution, is_squared
        self._design = passes.problem.design
        self.nobs, self.df = solution.extent.n_rows, solution.extent.n_rows - solution.rank
        # One occurrence of a row with weight w, on the scale where rows have a mean weight of 1.
        self._sigma = solution.residual_norm / math.sqrt(
            max(self.df, 1) * passes.coordinates.mean_weight
        )
        self._spread = solution.explained_norm / math.sqrt(solution.extent.total_weight) or 1.0
        n_input = passes.problem.source.n_rows
        self._table = None if n_input is None else np.empty((len(ROW_COLUMNS), n_input))
        is_remote = isinstance(passes.problem.source, RemoteSource)
        # Otherwise the table of rows takes a pass of its own, if it is ever asked for.
        self.has_table = n_input is not None or (not is_remote and passes.n_rows <= MOST_HELD)
        found = self._pass(keep=self.has_table)
        self.sums, self.suspects = found.sums, found.suspects
        if self._table is None and self.has_table:
            self._table = np.hstack(found.tables)

    def table(self) -> Array:
        """One row for each of `ROW_COLUMNS`."""
        return np.hstack(self._pass(keep=True).tables) if self._table is None else self._table

    def _pass(self, keep: bool) -> _Part:
        return self._passes.reduce(self._solution.residual, partial(self._work, keep), _Part.merge)

    def _work(self, keep: bool, rows: Rows, r: Array) -> _Part:
        batch = rows.batch
        assert batch is not None
        if self._table is None:
            out = np.empty((len(ROW_COLUMNS), len(batch.rows)))
        else:
            out = self._table[:, batch.rows.start : batch.rows.stop]
        table = out if isinstance(rows.index, slice) else np.empty((len(ROW_COLUMNS), len(r)))
        fitted, residual, h = table[:3]
        residual[:] = r
        leverages(rows, self._passes.n_rows, out=h)
        np.subtract(rows.block.dense[-1], r, out=fitted)
        standard_fit = (fitted - self._solution.residual.shift[-1]) * (1 / self._spread)
        if (offset := self._design.offset(batch)) is not None:
            fitted += offset[rows.index]

        u = scaled = r * (1 / self._sigma) if self._sigma else 0 * r
        if rows.weights is not None:
            u = u * np.sqrt(rows.weights if rows.counts is None else rows.weights / rows.counts)
        squares, predicted = self._fill_influence(table, u)
        if table is not out:
            out[:] = np.nan
            out[:, rows.index] = table

        sums = self._residual_sums(rows, u, scaled, standard_fit) | {
            "rows": len(r),
            "input": len(batch.rows),
            "leverage": _total(rows, h),
            "loo": _total(rows, predicted),
            "largest": 0.0 if self._sigma else np.abs(r).max(initial=0),
        }
        ends = (u[0], u[-1]) if len(u) else None
        return _Part([out] if keep else [], sums, ends, self._suspects(rows, table, squares))

    def _fill_influence(self, table: Array, u: Array) -> tuple[Array, Array]:
        """Gives the squares of the standardized and of the leave-one-out residuals."""
        _, r, h, standardized, studentized, cooks, loo = table
        rest = 1 - h
        if h.max(initial=0) >= FULL_LEVERAGE:
            full = h >= FULL_LEVERAGE
            h[full], rest[full] = 1.0, np.nan
        if not self._is_squared or not self._sigma:
            rest[:] = np.nan
        inflation = np.reciprocal(rest, out=rest)
        np.multiply(r, inflation, out=loo)
        if self._is_squared and not self._sigma:
            loo[:] = np.where(h < 1, 0.0, np.nan)
        np.multiply(u, np.sqrt(inflation), out=standardized)
        squares = standardized * standardized
        predicted = squares * inflation
        np.multiply(predicted, h, out=cooks)
        cooks *= 1 / max(self._solution.rank, 1)
        df_without = self.df - 1 if self.df > 1 else math.nan
        left = np.subtract(self.df, squares, out=inflation)
        np.abs(left, out=left)  # it is negative only by rounding
        np.sqrt(np.divide(df_without, left, out=left), out=left)
        np.multiply(standardized, left, out=studentized)
        return squares, predicted

    def _residual_sums(self, rows: Rows, u: Array, scaled: Array, fit: Array) -> dict[str, Any]:
        """`scaled` are the residuals in units of sigma, and `u` has the weights applied too."""
        u2, steps, square = u * u, u[1:] - u[:-1], fit * fit
        cube = square * fit
        powers = rows.weighted(square), rows.weighted(cube)
        sums: dict[str, Any] = {
            "u": _total(rows, u),
            "u2": _total(rows, u2),
            "u3": _total(rows, u2, u),
            "u4": _total(rows, u2, u2),
            "steps": np.einsum("i,i->", steps, steps),
            "powers": np.array(
                [[np.einsum("i,i->", a, b) for b in (square, cube, scaled)] for a in powers]
            ),
        }
        whitener, counts = rows.coordinates.whitener, rows.counts
        spread = u2 if counts is None else u2 * counts
        if rows.weights is None:
            found = whitener @ rows.products(None, spread, *powers)
            sums["spread"], sums["on_terms"] = found[:, 0], found[:, 1:]
        else:
            found = whitener @ rows.products(counts, spread, gram=True)
            sums["gram"], sums["spread"] = found[:, :-1] @ whitener.T, found[:, -1]
            sums["on_terms"] = whitener @ rows.products(None, *powers)
        if not self._design.intercept:
            ones = np.ones(len(u)) if counts is None else counts
            sums["ones"] = whitener @ rows.products(None, ones)[:, 0]
        return sums

    def _suspects(self, rows: Rows, table: Array, squares: Array) -> list[Suspect]:
        _, _, h, _, studentized, cooks, _ = table
        found: list[int] = []
        for score, least in (
            (squares, min(max(9.0, math.log(self.nobs) * 2), self.df / 2)),
            (cooks, 0.5),
            (h, 0.5),
        ):
            index = (score > least).nonzero()[0]
            found += index[np.argsort(-score[index])[:_WORST]].tolist() if len(index) else []
        if not found:
            return []
        assert rows.batch is not None
        return [
            Suspect(
                partial(rows.batch.locate, int(rows.numbers(i))),
                studentized[i],
                h[i],
                cooks[i],
                self._is_alone(rows, i),
            )
            for i in dict.fromkeys(found)
        ]

    def _is_alone(self, rows: Rows, i: int) -> bool:
        """Whether row i carries all the weight of its level of some factor."""
        extent, design = self._solution.extent, self._design
        weight = rows.coordinates.mean_weight * (1.0 if rows.weights is None else rows.weights[i])
        indicators = (int(c.positions[i]) for c in rows.block.coded if c.values is None)
        own = {j for j in indicators if j >= 0}
        totals = [extent.lengths[j] ** 2 for j in own]
        for name in getattr(design, "factors", ()):
            span = design.terms.get(name)
            if span is not None and own.isdisjoint(span):  # the row is at the reference level
                totals.append(extent.total_weight - np.square(extent.lengths[span]).sum())
        return any(total <= weight + 1e-12 * extent.total_weight for total in totals)

    @property
    def is_testable(self) -> bool:
        return self._is_squared and self._sigma > 0 and self.df > 0

    @property
    def loo_rmse(self) -> float:
        if self._is_squared and not self._sigma and self.df:
            return 0.0
        return self._sigma * math.sqrt(self.sums["loo"] / self._passes.n_rows)

    @cached_property
    def curvature(self) -> Test:
        """RESET: whether the squares and cubes of the fitted values would add to the fit."""
        on_terms, powers = self.sums["on_terms"], self.sums["powers"]
        values, axes = np.linalg.eigh(powers[:, :2] - on_terms.T @ on_terms / self._passes.n_rows)
        new = values > 1e-10 * np.trace(powers) + 1e-20
        df, gain = int(new.sum()), float(((powers[:, 2] @ axes[:, new]) ** 2 / values[new]).sum())
        value = math.nan
        if self.is_testable and 0 < df < self.df:
            value = gain / df / (np.maximum(self.df - gain, 0.0) / (self.df - df))
        return Test.f("Curvature (RESET)", value, df, self.df - df)

    @cached_property
    def spread(self) -> Test:
        """Breusch and Pagan's, in Koenker's form: n R² of the squared residuals on the terms."""
        n, total, right = self.nobs, self.sums["u2"], self.sums["spread"]
        gram = self.sums.get("gram", n * np.eye(len(right)))  # whitened columns are orthogonal
        if not self._design.intercept:  # this regression has one all the same
            ones = self.sums["ones"]
            gram, right = np.block([[n, ones], [ones[:, None], gram]]), np.append(total, right)
        solved, _, rank, _ = np.linalg.lstsq(gram, right, rcond=1e-12)
        variation = self.sums["u4"] - total**2 / n
        is_defined = self.is_testable and rank > 1 and variation > 1e-12 * self.sums["u4"]
        value = n * max(0.0, solved @ right - total**2 / n) / variation if is_defined else math.nan
        return Test.chi_square("Unequal spread (Breusch-Pagan)", value, int(rank) - 1)

    @cached_property
    def serial(self) -> Test:
        """Durbin and Watson's, with a two-sided p-value from its normal approximation."""
        from scipy.special import ndtr

        n, name = self.nobs, "Serial correlation (Durbin-Watson)"
        if not self.is_testable:
            return Test(name, math.nan, math.nan, symbol="d")
        value = self.sums["steps"] / self.sums["u2"]
        # Smooth terms raise its mean from 2 by up to 2 (rank - 1) / df, and rough ones do not.
        excess = min(value - 2, 0.0) + max(value - 2 - 2 * (self._solution.rank - 1) / self.df, 0.0)
        z = abs(excess) / math.sqrt(4 * max(n - 2, 1) / (n * n - 1))
        return Test(name, float(value), float(2 * ndtr(-z)), symbol="d")

    def shape(self) -> tuple[float, float]:
        """The skewness and the excess kurtosis of the residuals."""
        m1, m2, m3, m4 = (self.sums[name] / self.nobs for name in ("u", "u2", "u3", "u4"))
        variance = m2 - m1**2
        if not self.is_testable or variance <= 0:
            return math.nan, math.nan
        third, fourth = m3 - 3 * m1 * m2 + 2 * m1**3, m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4
        return third / variance**1.5, fourth / variance**2 - 3

    @cached_property
    def normality(self) -> Test:
        skewness, kurtosis = self.shape()
        value = self.nobs * (skewness**2 + kurtosis**2 / 4) / 6
        return Test.chi_square("Non-normal residuals (Jarque-Bera)", value, 2)
