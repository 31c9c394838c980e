"""Findings about a least squares fit's assumptions.

Each needs both a small p-value and an effect that is large enough to matter. The p-values are
held to levels that add up to less than 5%, so that clean data seldom get a warning.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from plumbfit.design import syntax
from plumbfit.design.base import Design
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.errors import listing, printable
from plumbfit.inference.distributions import p_text, t_pvalue
from plumbfit.inference.findings import Finding
from plumbfit.inference.residual_tests import Inspection, Suspect
from plumbfit.kernels.doubled import Array
from plumbfit.solvers.solution import Solution
from plumbfit.solvers.working import Passes, Rows

LEVEL = 0.008  # for each of curvature, spread, serial correlation and outliers
LEAST_CURVATURE = 0.02  # share of the residual variance
LEAST_SPREAD = 0.1  # the standard deviation of the residuals' size, relative to its mean
LEAST_CORRELATION = 0.1
LEAST_OUTLIER = 0.01  # share of the residual sum of squares
_SAMPLE_CELLS = 30_000
_MOST_COLUMNS = 50  # that are tried one by one
FITTED = "the fitted value"


@dataclass(slots=True)
class Trend:
    """The strongest of several one-column tests, with its p-value adjusted for their number."""

    name: str
    pvalue: float
    size: float


def _strongest(names: list[str], correlations: Array, df: float, size: Array) -> Trend | None:
    usable = np.flatnonzero(np.isfinite(correlations))
    if not len(usable) or df < 2:
        return None
    best = usable[np.argmax(np.abs(correlations[usable]) - 1e-9 * usable)]
    c = min(abs(correlations[best]), 1.0)
    distinct = len(np.unique(np.abs(correlations[usable]).round(9)))
    pvalue = t_pvalue(c * np.sqrt(df / np.float64(1 - c * c)), df) * distinct
    return Trend(names[best], min(1.0, float(pvalue)), float(size[best]))


def trends(passes: Passes, solution: Solution) -> tuple[Trend | None, Trend | None]:
    """Curvature in, and spread along, each numeric term and the fitted value.

    A few thousand rows show any effect that is large enough to report.
    """
    design, line = passes.problem.design, solution.residual
    size = max(_SAMPLE_CELLS // design.width, 3000)
    if passes.n_rows > 2 * size:
        passes = passes.sample(line, size)

    def gather(rows: Rows, r: Array) -> list[tuple[Array, ...]]:
        weights, counts = (np.ones(len(r)) if v is None else v for v in (rows.weights, rows.counts))
        return [
            (
                rows.block.dense_columns()[1:],
                rows.coordinates.whiten(rows.block),
                r,
                weights,
                counts,
                rows.block.dense_positions,
            )
        ]

    parts = passes.sum(line, gather)
    dense, q, r, weights, counts = (np.hstack([part[k] for part in parts]) for k in range(5))
    names = [*(design.names[j] for j in parts[0][5][:-1][:_MOST_COLUMNS]), FITTED]
    x = np.vstack([dense[:-1][:_MOST_COLUMNS], dense[-1] - r])
    n, r = counts.sum(), r / np.abs(r).max()
    x -= np.average(x, axis=1, weights=counts)[:, None]
    sizes = np.abs(x).max(axis=1, keepdims=True)
    sizes[-1] *= solution.explained_norm > 0
    x /= np.where(sizes > 0, sizes, np.nan)

    u = np.abs(r) * np.sqrt(weights / counts)
    mean = np.average(u, weights=counts)
    slopes = x @ ((u - mean) * counts) / np.sqrt(np.square(x) @ counts)
    spread = _strongest(
        names,
        slopes / math.sqrt(np.square(u - mean) @ counts + 1e-20),
        n - 2,
        slopes / math.sqrt(n) / mean,
    )

    tried = np.vstack([np.nan_to_num(x * x), r]) * np.sqrt(weights)
    q = q * np.sqrt(weights)
    before = np.square(tried).sum(axis=1)
    tried -= np.linalg.lstsq(q @ q.T, q @ tried.T, rcond=1e-12)[0].T @ q
    after = np.square(tried).sum(axis=1)
    after[after <= 1e-12 * before] = np.nan
    correlations = tried[:-1] @ tried[-1] / np.sqrt(after[:-1] * after[-1])
    return _strongest(names, correlations, n - len(q) - 1, correlations**2), spread


def assumption_findings(
    design: Design, inspection: Inspection, found: tuple[Trend | None, Trend | None], cov: str
) -> Iterator[Finding]:
    bend, spread = found
    curvature = _curvature(design, inspection, bend)
    if curvature:
        yield curvature
    if spread and spread.pvalue < LEVEL and abs(spread.size) > LEAST_SPREAD:
        message = (
            f"The spread of the residuals {'grows' if spread.size > 0 else 'shrinks'} with "
            f"{printable(spread.name)} ({p_text(spread.pvalue)})"
        )
        terms = () if spread.name == FITTED else (spread.name,)
        if cov in ("classical", "known"):
            yield Finding(
                "unequal-spread",
                "warning",
                message + ", so the standard errors are off.",
                'Use cov="HC3", or weights.',
                terms,
            )
        else:
            remedy = "The standard errors allow for it; for intervals on new rows, use weights."
            yield Finding("unequal-spread", "note", message + ".", remedy, terms)

    serial = inspection.serial()
    correlation = 1 - serial.statistic / 2
    is_ordered = inspection.sums["rows"] == inspection.nobs  # rows with counts have no order
    if (
        serial.pvalue < LEVEL
        and abs(correlation) > LEAST_CORRELATION
        and is_ordered
        and cov not in ("HAC", "cluster")
    ):
        # Enough lags for a correlation that decays at this rate (Andrews 1991).
        lags = min(
            math.ceil(
                1.15
                * (4 * correlation**2 / (1 - min(correlation**2, 0.94)) ** 2 * inspection.nobs)
                ** (1 / 3)
            ),
            inspection.nobs // 2,
        )
        yield Finding(
            "serial-correlation",
            "note" if curvature else "warning",  # a curve in sorted rows looks just like this
            f"Neighbouring residuals have a correlation of {correlation:.2f}, so the standard errors are off.",
            f'If the rows are in time order, use cov="HAC", lags={lags}; if they are grouped, cluster them.',
        )

    outliers = _outliers(inspection)
    if outliers:
        yield outliers
    yield from influence_findings(inspection, set(outliers.rows if outliers else ()))
    skewness, kurtosis = inspection.shape()
    if (
        not outliers
        and inspection.normality().pvalue < 1e-3
        and (abs(skewness) > 1 or kurtosis > 2)
    ):
        shape = (
            f"skewed ({skewness:.1f})"
            if abs(skewness) > 1
            else f"heavy-tailed (excess kurtosis {kurtosis:.1f})"
        )
        message = f"The residuals are {shape}, so intervals for new rows are off."
        yield Finding(
            "non-normal", "note", message, 'Try loss="huber", or a transform of the response.'
        )


def _curvature(design: Design, inspection: Inspection, bend: Trend | None) -> Finding | None:
    reset = inspection.curvature()
    share = 1 / (1 + reset.df_resid / np.float64(reset.statistic * reset.df))
    if not (bend and bend.pvalue < LEVEL * 0.75 and bend.size > LEAST_CURVATURE):
        if not (reset.pvalue < LEVEL / 4 and share > LEAST_CURVATURE):
            return None
        bend = Trend(FITTED, reset.pvalue, share)
    message = (
        f"The residuals curve with {printable(bend.name)}: a bend would explain {bend.size:.0%} of "
        f"their variance ({p_text(bend.pvalue)})."
    )
    if bend.name == FITTED:
        return Finding(
            "curvature",
            "warning",
            message,
            "Add squares, splines or interactions, or transform the response.",
        )
    remedy = f"Add the square of {printable(bend.name)} as a column."
    if isinstance(design, FormulaDesign):
        node = design.formula.variables.get(bend.name)
        remedy = "Give that term more freedom, with a higher degree or more knots."
        if node is not None:
            text = printable(
                syntax.column_node(bend.name).id if not hasattr(node, "func") else bend.name
            )
            remedy = f"Add I({text}**2), or use ns({text}, df=3)."
    return Finding("curvature", "warning", message, remedy, (bend.name,))


def _outliers(inspection: Inspection) -> Finding | None:
    df = inspection.df - 1
    found = [
        s
        for s in inspection.suspects
        if df > 0 and t_pvalue(s.studentized, df) * inspection.nobs < LEVEL
    ]
    if not found:
        return None
    found = sorted(found, key=lambda s: -abs(s.studentized))
    worst, rows = abs(found[0].studentized), tuple(s.place() for s in found[:3])
    matters = sum(s.studentized**2 for s in found) > LEAST_OUTLIER * df or any(
        s.cooks_distance > 0.5 for s in found
    )
    size = f"{worst:,.1f}" if worst < 1e6 else "over a million"
    message = (
        f"The {'response in ' + rows[0] + ' lies' if len(rows) == 1 else 'responses in ' + listing(rows) + ' lie up to'} "
        f"{size} standard deviations from the fit of the other rows."
    )
    remedy = 'Check for a mistake, or use loss="huber".'
    return Finding("outlier", "warning" if matters else "note", message, remedy, rows=rows)


def influence_findings(inspection: Inspection, named: set[str]) -> Iterator[Finding]:
    """Rows that decide a coefficient nearly alone."""
    usual = 1 - inspection.df / inspection.nobs

    def decides(suspect: Suspect) -> bool:
        is_far = suspect.leverage > max(0.9, min(3 * usual, 1 - 1e-9))
        return not suspect.has_own_column and (
            is_far or (suspect.cooks_distance > 2 and inspection.df > 8)
        )

    found = sorted(filter(decides, inspection.suspects), key=lambda s: -s.leverage)[:3]
    rows = tuple(place for place in (s.place() for s in found) if place not in named)
    if rows and inspection.df:
        yield Finding(
            "influential-row",
            "warning",
            f"The fit rests on {listing(rows)}, with leverage {found[0].leverage:.2f}: the other rows cannot confirm the slope there.",
            "Check the values, compare with a fit that leaves them out, or collect more rows nearby.",
            rows=rows,
        )
