"""Covariances that need a pass over the rows: robust, clustered, Newey-West, Huber and quantile."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.errors import DataError
from plumbfit.inference.clusters import cluster_meat
from plumbfit.inference.covariance import Covariance
from plumbfit.kernels.block import SMALL_CELLS, Combination
from plumbfit.kernels.doubled import EPS, Array
from plumbfit.kernels.memory import check_memory
from plumbfit.kernels.moments import own_products
from plumbfit.losses import Absolute, Huber, Loss, Power, Quantile, Squared
from plumbfit.solvers.medians import median_size
from plumbfit.solvers.newton import derivatives, resolution
from plumbfit.solvers.smooth import largest_residual
from plumbfit.solvers.solution import Solution
from plumbfit.solvers.working import Passes, Rows

FULL_LEVERAGE = 1 - 1e-10
_FLAT = 1e-11  # curvature below this share of the largest is taken as none


@dataclass(slots=True)
class _Equations:
    """The estimating equations sum(w * slope * z) = 0, with residuals measured in `unit`."""

    unit: float
    slope: Callable[[Array], Array]
    curvature: Callable[[Rows, Array], Array] | None  # None is 1 for every row


def _equations(passes: Passes, solution: Solution, loss: Any, nobs: int) -> _Equations:
    line = solution.residual
    unit = solution.residual_norm / math.sqrt(solution.extent.total_weight)
    if isinstance(loss, Squared):
        return _Equations(unit, lambda r: r / unit, None)
    if isinstance(loss, Quantile | Absolute):
        return _quantile_equations(passes, line, loss.tau, nobs, unit)
    if isinstance(loss, Huber):
        unit = min(unit, loss.delta or unit)
        loss = Huber(min((loss.delta or unit) / unit, 1e300))
    elif isinstance(loss, Power):  # a high power rests on the largest residuals, a low one does not
        unit = (loss.k < 2 and median_size(passes, line)) or largest_residual(passes, line)
    else:
        unit = 1.0
    return _Equations(
        unit, lambda r: loss.slope(r / unit), lambda _, r: derivatives(loss, r / unit)[1]
    )


def bandwidth(tau: float, nobs: int) -> float:
    """Hall and Sheather's, halved until it fits between 0 and 1."""
    from statistics import NormalDist

    normal = NormalDist()
    x = normal.inv_cdf(tau)
    width = math.cbrt(
        normal.inv_cdf(0.975) ** 2 * 1.5 * normal.pdf(x) ** 2 / (2 * x * x + 1) / nobs
    )
    while not 0 < tau - width < tau + width < 1:
        width /= 2
    return width


def _quantile_equations(
    passes: Passes, line: Combination, tau: float, nobs: int, unit: float
) -> _Equations:
    """Each row's density comes from how far apart two nearby quantile fits are there."""
    from plumbfit.solvers.quantile import solve_quantile

    at, width = passes.coordinates, bandwidth(tau, nobs)
    sides = [solve_quantile(passes, tau + side * width, line) for side in (-1, 1)]
    lower, upper = (side.line for side in sides)
    apart = Combination(lower.shift, lower.coef - upper.coef, lower.exact)
    apart.coef[:1] = apart.coef[:1] + (upper.shift[-1] - lower.shift[-1])
    rounding = max(
        16 * resolution(at, line), 64 * EPS * at.peak(line), *(side.tie for side in sides)
    )
    unit = max(at.size(apart), rounding)
    guard = 1e-8 * unit + rounding

    def density(rows: Rows, _: Array) -> Array:
        gaps = apart(rows.block)
        return np.where(gaps > guard, 2 * width * unit / gaps, 0.0)

    slope = Quantile(tau).slope
    return _Equations(unit, lambda r: slope(r * (np.abs(r) > rounding)), density)


def estimate(
    passes: Passes,
    solution: Solution,
    loss: Loss,
    kind: str,
    nobs: int,
    lags: int = 0,
    absorbed: int = 0,
) -> Covariance:
    """`loss` is as it was minimised, and `nobs` counts each row as often as it occurs.

    `absorbed` effects take so many further degrees of freedom.
    """
    at, line, df = passes.coordinates, solution.residual, max(0, nobs - solution.rank - absorbed)
    if kind == "HAC" and lags >= nobs:
        raise DataError(
            f"lags={lags} needs more rows than the {nobs:,} that were used. Use fewer lags."
        )
    if kind != "cluster" and (not df or not solution.residual_norm or loss == Huber()):
        return Covariance(kind, 0.0 if df else math.nan, df, lags=lags)
    check_memory(4 * at.rank**2, "This covariance", "Use fewer columns, or leave out cov.")
    if not solution.residual_norm or loss == Huber():
        equations = _Equations(0.0, np.zeros_like, None)
    else:
        equations = _equations(passes, solution, loss, nobs)
    if kind == "huber":
        return _huber(passes, solution, equations, nobs)

    found = Covariance(kind, equations.unit * math.sqrt(at.total_weight), df, lags=lags)
    tau, meat = getattr(loss, "tau", 0.0), None
    if kind == "cluster":
        meat, found.clusters = cluster_meat(passes, line, equations.slope, absorbed > 0)
        meat *= (nobs - 1) / df if df else math.nan
        found.df = min(found.clusters) - 1
    elif kind == "HAC":
        meat = _newey_west(passes, line, equations.slope, lags)
    elif kind != "nid" or passes.problem.is_weighted:
        meat, lost = _by_rows(passes, line, equations, kind, tau)
        meat *= nobs / df if kind == "HC1" else 1.0
        found.lost = lost if len(lost) else None
    if meat is None:  # a multiple of the columns' own products, which whitening undoes
        meat = np.eye(at.rank) * (passes.n_rows * tau * (1 - tau))
    else:
        meat = at.whitener.dot(meat).dot(at.whitener.T)
    if equations.curvature is None:
        found.middle = meat / passes.n_rows**2
        return found

    def work(rows: Rows, r: Array) -> Array:
        return rows.products(rows.weighted(equations.curvature(rows, r)))  # type: ignore[misc]

    values, vectors = np.linalg.eigh(at.whitener @ passes.sum(line, work) @ at.whitener.T)
    curved = values > _FLAT * values.max(initial=0)
    bread = vectors[:, curved] / values[curved] @ vectors[:, curved].T
    found.middle, found.lost = bread @ meat @ bread, None if curved.all() else vectors[:, ~curved].T
    return found


def leverages(rows: Rows, n_rows: int, out: Array | None = None) -> Array:
    """Of one occurrence of each row. `n_rows` counts each row once."""
    found = rows.weighted(rows.quadratic())
    return np.multiply(found, 1 / (n_rows if rows.counts is None else n_rows * rows.counts), out)


def _by_rows(
    passes: Passes, line: Combination, equations: _Equations, kind: str, tau: float
) -> tuple[Array, Array]:
    """The meat for independent rows, and the directions of rows that have all the leverage."""

    def work(rows: Rows, r: Array) -> tuple[Array, list[Array]]:
        slopes = (
            np.full(len(r), math.sqrt(tau * (1 - tau))) if kind == "nid" else equations.slope(r)
        )
        weights, alone = np.square(rows.weighted(slopes)), []
        if rows.counts is not None:
            weights /= rows.counts
        if kind in ("HC2", "HC3"):
            rest = 1 - leverages(rows, passes.n_rows)
            if rest.min(initial=1) <= 1 - FULL_LEVERAGE:
                full = np.flatnonzero(rest <= 1 - FULL_LEVERAGE)
                q = passes.coordinates.whiten(rows.block.take(full)).T
                alone, rest[full] = list(q / np.linalg.norm(q, axis=1, keepdims=True)), np.inf
            weights /= rest if kind == "HC2" else rest * rest
        return rows.products(weights), alone

    meat, alone = passes.sum(line, work)
    return meat, np.array(alone)


def _huber(passes: Passes, solution: Solution, equations: _Equations, nobs: int) -> Covariance:
    """Huber's corrected form, as in R's `summary.rlm`."""

    def work(rows: Rows, r: Array) -> Array:
        assert equations.curvature is not None
        inside = equations.curvature(rows, r)
        return np.array([rows.total(equations.slope(r) ** 2), rows.total(inside)])

    squares, inside = passes.sum(solution.residual, work)
    share, df = inside / passes.n_rows, nobs - solution.rank
    if not share:
        return Covariance("huber", math.nan, df)
    correction = 1 + solution.rank * (1 - share) / ((nobs - 1) * share)
    spread = math.sqrt(squares * passes.coordinates.mean_weight / df)
    return Covariance("huber", float(equations.unit * spread * correction / share), df)


@dataclass(frozen=True, slots=True)
class _Stretch:
    """Adjacent rows: the windows that lie wholly among them, and the scores at either end."""

    meat: Array
    head: Array
    tail: Array
    lags: int

    @staticmethod
    def of(scores: Array, lags: int) -> _Stretch:
        meat = own_products(_window_sums(scores, lags + 1))
        return _Stretch(meat, scores[:, :lags].copy(), _last(scores, lags), lags)

    def merge(self, later: _Stretch) -> _Stretch:
        seam = _Stretch.of(np.hstack([self.tail, later.head]), self.lags)
        return _Stretch(
            self.meat + seam.meat + later.meat,
            np.hstack([self.head, later.head])[:, : self.lags],
            _last(np.hstack([self.tail, later.tail]), self.lags),
            self.lags,
        )


def _window_sums(scores: Array, size: int) -> Array:
    """Of each `size` adjacent columns, by doubling, which is far quicker than a running sum."""
    sums, length = scores, 1
    for bit in bin(size)[3:]:
        sums, length = sums[:, :-length] + sums[:, length:], 2 * length
        if bit == "1":
            sums = sums[:, :-1]
            sums += scores[:, length:]
            length += 1
    return sums


def _last(scores: Array, n: int) -> Array:
    return scores[:, max(scores.shape[1] - n, 0) :].copy()


def _newey_west(
    passes: Passes, line: Combination, slope: Callable[[Array], Array], lags: int
) -> Array:
    """Bartlett's weights are those of the squares of all sums over lags + 1 adjacent rows."""

    def work(rows: Rows, r: Array) -> _Stretch:
        scores, block = rows.weighted(slope(r)), rows.block
        if block.is_small or (block.sparse is None and lags * block.width > SMALL_CELLS / 8):
            return _Stretch.of(rows.columns * scores, lags)
        parts = (rows.take(some).columns * scores[some] for some in block.strips())
        return functools.reduce(_Stretch.merge, (_Stretch.of(part, lags) for part in parts))

    # Both ends of a stretch, and at a seam those joined, and two stages of their sums.
    check_memory(7 * passes.coordinates.rank * lags, "Newey-West's scores", "Use fewer lags.")
    whole = passes.reduce(line, work, _Stretch.merge)
    # The windows that reach past either end. There are more rows than lags.
    ends = np.concatenate([whole.head.cumsum(axis=1), whole.tail[:, ::-1].cumsum(axis=1)], axis=1)
    return (whole.meat + own_products(ends)) / (lags + 1)
