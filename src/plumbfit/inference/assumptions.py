"""Findings about a least squares fit's assumptions.

Each needs both a small p-value and an effect that is large enough to matter. The p-values are
held to levels that add up to less than 5%, so that clean data seldom get a warning.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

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
LEAST_JOINT_SPREAD = 0.02  # R² of the squared residuals on all terms
LEAST_CORRELATION = 0.1
LEAST_OUTLIER = 0.01  # share of the residual sum of squares
LEAST_WILD = 0.2  # the same, from which outliers would decide the other tests
_SAMPLE_CELLS = 30_000
_MOST_WILD = 5
_MOST_COLUMNS = 50  # that are tried one by one
_NOISE = 1e-9  # relative: what is left of a sum that cancels
FITTED = "the fitted value"


@dataclass(slots=True)
class Trend:
    """The strongest of several one-column tests, with its p-value adjusted for their number."""

    name: str
    pvalue: float
    size: float

    @property
    def terms(self) -> tuple[str, ...]:
        return () if self.name == FITTED else (self.name,)


def _strongest(names: list[str], correlations: Array, df: float, size: Array) -> Trend | None:
    usable = np.flatnonzero(np.isfinite(correlations))
    if not len(usable) or df < 2:
        return None
    best = usable[np.argmax(np.abs(correlations[usable]) - 1e-9 * usable)]
    c = min(abs(correlations[best]), 1.0)
    distinct = len(set(np.abs(correlations[usable]).round(9).tolist()))
    pvalue = t_pvalue(c * np.sqrt(df / np.float64(1 - c * c)), df) * distinct
    return Trend(names[best], min(1.0, float(pvalue)), float(size[best]))


@dataclass(slots=True)
class _Sample:
    """Rows to look for trends in. A few thousand show any that is large enough to report."""

    names: list[str]
    x: Array  # each numeric term, then the fitted value: centred, scaled, and NaN if constant
    basis: Array  # the whitened columns of the fit
    residuals: Array
    weights: Array  # with the counts multiplied in
    counts: Array


def _sample(passes: Passes, solution: Solution) -> _Sample:
    design, line = passes.problem.design, solution.residual
    size = max(_SAMPLE_CELLS // design.width, 3000)
    if passes.n_rows > 2 * size:
        passes = passes.sample(line, size)

    def gather(rows: Rows, r: Array) -> tuple[Any, ...]:
        block, ones = rows.block, np.ones(len(r))
        columns, basis = block.dense_columns()[1:], rows.coordinates.whiten(block)
        counts = ones if rows.counts is None else rows.counts
        return block.dense_positions, columns, basis, r, rows.weighted(ones), counts

    positions, *parts = zip(*passes.map(line, gather), strict=True)
    dense, basis, r, weights, counts = (p[0] if len(p) == 1 else np.hstack(p) for p in parts)
    names = [*(design.names[j] for j in positions[0][:-1][:_MOST_COLUMNS]), FITTED]
    x = np.vstack([dense[:-1][:_MOST_COLUMNS], dense[-1] - r])
    x -= x.dot(counts / counts.sum())[:, None]
    sizes = np.abs(x).max(axis=1, keepdims=True)
    sizes[-1] *= solution.explained_norm > 0
    x /= np.where(sizes > 0, sizes, np.nan)
    return _Sample(names, x, basis, r / (np.abs(r).max() or 1.0), weights, counts)


def _without_wildest(sample: _Sample, n_wild: int) -> _Sample:
    """The other rows, with the residuals of a fit to them alone."""
    weights, counts, r = sample.weights, sample.counts, sample.residuals
    for _ in range(n_wild):
        q = sample.basis * np.sqrt(weights)
        inverse = np.linalg.pinv(q @ q.T, rcond=1e-12, hermitian=True)
        rest = 1 - np.einsum("ij,ij->j", inverse @ q, q)
        worst = np.argmax(r * r * weights / np.maximum(rest, _NOISE))
        is_other = np.arange(len(r)) != worst
        weights, counts = weights * is_other, counts * is_other
        q = sample.basis * np.sqrt(weights)
        r = r - np.linalg.lstsq(q @ q.T, q @ (r * np.sqrt(weights)), rcond=1e-12)[0] @ sample.basis
    kept = counts > 0
    r, x, counts = r[kept], sample.x[:, kept], counts[kept]
    size = np.abs(r).max()
    r = r / size if size > _NOISE else 0 * r
    x = x - np.average(x, axis=1, weights=counts)[:, None]
    return _Sample(sample.names, x, sample.basis[:, kept], r, weights[kept], counts)


def _spread_trend(sample: _Sample) -> Trend | None:
    """Glejser's test: the size of the residuals against each column."""
    x, counts, n = sample.x, sample.counts, sample.counts.sum()
    sizes = np.abs(sample.residuals) * np.sqrt(sample.weights / counts)
    mean = sizes.dot(counts) / n
    slopes = x @ ((sizes - mean) * counts) / np.sqrt(np.square(x) @ counts)
    correlations = slopes / math.sqrt(np.square(sizes - mean) @ counts + 1e-20)
    return _strongest(sample.names, correlations, n - 2, slopes / math.sqrt(n) / mean)


def _bend_trend(sample: _Sample) -> Trend | None:
    """The t test of adding each column's square to the fit."""
    roots = np.sqrt(sample.weights)
    tried = np.vstack([np.fmax(np.square(sample.x), 0.0), sample.residuals]) * roots
    q = sample.basis * roots
    before = np.vecdot(tried, tried)
    tried -= np.linalg.lstsq(q @ q.T, q @ tried.T, rcond=1e-12)[0].T @ q
    after = np.vecdot(tried, tried)
    after[after <= 1e-12 * before] = np.nan  # the fit has that square already
    correlations = tried[:-1] @ tried[-1] / np.sqrt(after[:-1] * after[-1])
    df = sample.counts.sum() - len(q) - 1
    return _strongest(sample.names, correlations, df, correlations**2)


def assumption_findings(
    passes: Passes, solution: Solution, inspection: Inspection, cov: str
) -> list[Finding]:
    """`cov` is the fit's kind of standard errors, which may already allow for a fault."""
    if not inspection.is_testable:
        return list(filter(None, [_influence(inspection, ())]))
    design, sample = passes.problem.design, _sample(passes, solution)
    # Wild rows pass for a bend or a trend. They can be taken out of the sample, but not out of the
    # sums over all rows, which then go unused.
    squares = [s.studentized**2 for s in _far_out(inspection, 1.0)]
    is_wild = sum(squares) * (1 - LEAST_WILD) > LEAST_WILD * inspection.df
    if is_wild:
        sample = _without_wildest(sample, min(len(squares), _MOST_WILD))
    overall = None if is_wild else inspection
    curvature = _curvature(design, overall, _bend_trend(sample))
    spread = _spread(overall, _spread_trend(sample), cov)
    outliers = _outliers(inspection, spread is not None)
    found = [
        curvature,
        spread,
        None if is_wild else _serial(inspection, cov, curvature is not None),
        outliers,
        _influence(inspection, outliers.rows if outliers else ()),
        None if outliers else _shape(inspection),
    ]
    return list(filter(None, found))


def _curvature(design: Design, inspection: Inspection | None, bend: Trend | None) -> Finding | None:
    if not (bend and bend.pvalue < LEVEL * 0.75 and bend.size > LEAST_CURVATURE):
        if inspection is None:
            return None
        reset = inspection.curvature
        share = 1 / (1 + reset.df_resid / np.float64(reset.statistic * reset.df))
        if not (reset.pvalue < LEVEL / 4 and share > LEAST_CURVATURE):
            return None
        bend = Trend(FITTED, reset.pvalue, share)
    message = (
        f"The residuals curve with {printable(bend.name)}: a bend would explain {bend.size:.0%} of "
        f"their variance ({p_text(bend.pvalue)})."
    )
    return Finding("curvature", "warning", message, _straighten(design, bend.name), bend.terms)


def _straighten(design: Design, name: str) -> str:
    if name == FITTED:
        return "Add squares, splines or interactions, or transform the response."
    if not isinstance(design, FormulaDesign):
        return f"Add the square of {printable(name)} as a column."
    node = design.formula.variables.get(name)
    if node is None:  # one column of a basis, or a product
        return "Give that term more freedom, with a higher degree or more knots."
    text = printable(syntax.column_node(name).id if isinstance(node, ast.Name) else name)
    return f"Add I({text}**2), or replace the term with ns({text}, df=3)."


def _spread(inspection: Inspection | None, trend: Trend | None, cov: str) -> Finding | None:
    if trend and trend.pvalue < LEVEL and abs(trend.size) > LEAST_SPREAD:
        how = f"{'grows' if trend.size > 0 else 'shrinks'} with {printable(trend.name)}"
        pvalue, terms = trend.pvalue, trend.terms
    elif inspection is None:
        return None
    else:
        # This one also sees groups that differ in their spread but not in their mean.
        joint = inspection.spread
        share = (joint.statistic - joint.df) / inspection.nobs
        if not (joint.pvalue < LEVEL / 4 and share > LEAST_JOINT_SPREAD):
            return None
        how, pvalue, terms = "varies with the terms", joint.pvalue, ()
    message = f"The spread of the residuals {how} ({p_text(pvalue)})"
    if cov in ("classical", "known"):
        message += ", so the standard errors are off."
        return Finding("unequal-spread", "warning", message, 'Use cov="HC3", or weights.', terms)
    remedy = "For intervals on new rows, use weights."
    if cov != "none":
        remedy = f"The standard errors allow for it. {remedy}"
    return Finding("unequal-spread", "note", message + ".", remedy, terms)


def _serial(inspection: Inspection, cov: str, is_curved: bool) -> Finding | None:
    n, test = inspection.nobs, inspection.serial
    correlation = 1 - test.statistic / 2
    is_ordered = inspection.sums["rows"] == n  # rows with counts have no order
    is_found = test.pvalue < LEVEL and abs(correlation) > LEAST_CORRELATION
    if not (is_found and is_ordered) or cov in ("HAC", "cluster"):
        return None
    # Andrews's rule for Bartlett weights, for a correlation that decays at this rate.
    persistence = 4 * correlation**2 / (1 - min(correlation**2, 0.94)) ** 2
    lags = min(math.ceil(1.15 * (persistence * n) ** (1 / 3)), n // 2)
    return Finding(
        "serial-correlation",
        "note" if is_curved else "warning",  # a curve in sorted rows looks just like this
        f"Neighbouring residuals have a correlation of {correlation:.2f}, so the standard errors "
        "are off.",
        f'If the rows are in time order, use cov="HAC", lags={lags}; if they are grouped, '
        "cluster them.",
    )


def _far_out(inspection: Inspection, allowance: float) -> list[Suspect]:
    df, n = inspection.df - 1, inspection.nobs
    suspects = inspection.suspects if df > 0 else []
    return [s for s in suspects if t_pvalue(s.studentized / allowance, df) * n < LEVEL]


def _outliers(inspection: Inspection, is_uneven: bool) -> Finding | None:
    # Where the spread is unequal, ordinary rows at the wide end lie far out by the overall sigma.
    df, found = inspection.df - 1, _far_out(inspection, 1.5 if is_uneven else 1.0)
    if not found:
        return None
    found.sort(key=lambda s: -abs(s.studentized))
    worst, rows = abs(found[0].studentized), tuple(s.place() for s in found[:3])
    share = sum(s.studentized**2 for s in found) / df
    matters = share > LEAST_OUTLIER or any(s.cooks_distance > 0.5 for s in found)
    size = f"{worst:,.1f}" if worst < 1e6 else "over a million"
    subject = f"response in {rows[0]} lies"
    if len(rows) > 1:
        subject = f"responses in {listing(rows)} lie up to"
    message = f"The {subject} {size} standard deviations from the fit of the other rows."
    remedy = 'Check for a mistake, or use loss="huber".'
    return Finding("outlier", "warning" if matters else "note", message, remedy, rows=rows)


def _influence(inspection: Inspection, named: Collection[str]) -> Finding | None:
    """Rows that decide a coefficient nearly alone, apart from those already `named`."""
    usual = 1 - inspection.df / inspection.nobs

    def decides(suspect: Suspect) -> bool:
        is_far = suspect.leverage > max(0.9, min(3 * usual, 1 - 1e-9))
        moves_fit = suspect.cooks_distance > 2 and inspection.df > 8
        return (is_far or moves_fit) and not suspect.has_own_column

    found = sorted(filter(decides, inspection.suspects), key=lambda s: -s.leverage)[:3]
    leverages = {place: s.leverage for s in found if (place := s.place()) not in named}
    if not leverages or not inspection.df:
        return None
    return Finding(
        "influential-row",
        "warning",
        f"The fit rests on {listing(leverages)}, with leverage {max(leverages.values()):.2f}: the "
        "other rows cannot confirm the slope there.",
        "Check the values, compare with a fit that leaves them out, or collect more rows nearby.",
        rows=tuple(leverages),
    )


def _shape(inspection: Inspection) -> Finding | None:
    skewness, kurtosis = inspection.shape()
    if not (inspection.normality.pvalue < 1e-3 and (abs(skewness) > 1 or kurtosis > 2)):
        return None
    shape = f"heavy-tailed (excess kurtosis {kurtosis:.1f})"
    if abs(skewness) > 1:
        shape = f"skewed ({skewness:.1f})"
    message = f"The residuals are {shape}, so intervals for new rows are off."
    remedy = 'Try loss="huber", or a transform of the response.'
    return Finding("non-normal", "note", message, remedy)
