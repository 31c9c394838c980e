"""What a solver found."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import EPS, Array, Doubled, Indices, Mask, nearest, two_product
from plumbfit.kernels.moments import Moments
from plumbfit.solvers.descent_settings import History

_UNTHREADED = 4096  # entries


@dataclass(slots=True)
class Extent:
    """What a fit remembers of its rows. Arrays go by position, the response included."""

    n_rows: int
    total_weight: float
    log_weights: float
    minimum: Array
    maximum: Array
    lengths: Array = field(default_factory=lambda: np.empty(0))  # of the shifted, weighted terms

    @staticmethod
    def of(moments: Moments, lengths: Array) -> Extent:
        total = moments.products.hi.item(0)
        return Extent(
            moments.n_rows,
            total,
            moments.log_weights,
            moments.minimum,
            moments.maximum,
            lengths,
        )


@dataclass(slots=True)
class Dependence:
    """How the columns of a fit without full rank depend on each other."""

    groups: list[Indices]  # the positions that take part in each relation
    undetermined: Mask  # the coefficients that the data leave open
    # Combinations that are zero on every row of the fit. On a row whose prediction the data do not
    # determine, one of them exceeds 1 in size.
    probes: list[Combination]
    null: Array | None = None  # a combination that vanishes for each dependent column, if kept


@dataclass(slots=True)
class Solution:
    """Arrays go by position: the ones first, even without an intercept, then the terms."""

    coef: Array  # in the user's own coordinates; NaN where a column was dropped
    residual: Combination  # the response minus the fitted value
    exact_predictions: bool
    # With Z the shifted terms, (Z'WZ)⁻¹ = root' root. None where it would be as large as the data.
    root: Doubled | Array | None
    unit_stderr: Array  # standard errors if sigma were 1
    rank: int
    explained_norm: float  # the roots of the sums of squares, which themselves may overflow
    residual_norm: float
    digits: float
    extent: Extent
    dependence: Dependence | None = None

    @property
    def whitening(self) -> Any:
        """`root` without its zero rows."""
        assert self.root is not None
        plain = nearest(self.root)
        return self.root if len(plain) == self.rank else self.root[plain.any(axis=1)]

    @property
    def predictor(self) -> Combination:
        coef, shift = -self.residual.coef[:-1], self.residual.shift
        coef[:1] = coef[:1] + shift[-1]
        return Combination(shift[:-1], coef, self.exact_predictions)

    def from_units(self, units: Array) -> Solution:
        """The solution of a problem, given this one of `problem.in_units(units)`."""
        root_weight, response = math.sqrt(units[0]), float(units[-1])
        by_position = np.append(1.0, units[1:])
        terms = by_position[:-1]

        def restore(line: Combination, unit: float) -> Combination:
            scale = by_position[: len(line.shift)]
            return Combination(line.shift / scale, line.coef.scaled(scale / unit), line.exact)

        extent, dependence = self.extent, self.dependence
        return replace(
            self,
            coef=self.coef * (terms / response),
            residual=restore(self.residual, response),
            root=None if self.root is None else self.root * (terms * root_weight),
            unit_stderr=self.unit_stderr * terms * root_weight,
            explained_norm=self.explained_norm / root_weight / response,
            residual_norm=self.residual_norm / root_weight / response,
            extent=Extent(
                extent.n_rows,
                extent.total_weight / units[0],
                extent.log_weights - extent.n_rows * math.log(units[0]),
                extent.minimum / by_position,
                extent.maximum / by_position,
                extent.lengths / by_position / root_weight,
            ),
            dependence=dependence
            and replace(
                dependence,
                probes=[restore(probe, 1.0) for probe in dependence.probes],
                null=None if dependence.null is None else dependence.null * terms,
            ),
        )


@dataclass(slots=True)
class Outcome:
    """What a solver for another loss, or gradient descent, adds to its solution."""

    objective: float
    scale: float  # Huber's, where it was estimated
    is_unique: bool
    converged: bool
    history: History | None


def norm(vector: Array) -> float:
    return math.hypot(*vector.tolist()) if len(vector) < 12 else math.sqrt(vector.dot(vector))


def times(matrix: Any, vector: Any) -> Any:
    """`matrix @ vector`, without waking BLAS's threads, which would spin through the next pass."""
    if type(matrix) is Doubled:
        return matrix @ vector
    return matrix.dot(vector) if matrix.size < _UNTHREADED else np.einsum("ij,j->i", matrix, vector)


def sum_of_squares(matrix: Array) -> float:
    flat = matrix.ravel("K")
    return dot(flat, flat)


def dot(a: Array, b: Array) -> float:
    return float(a.dot(b) if len(a) < _UNTHREADED else np.einsum("i,i->", a, b))


def digits_of(relative_error: float) -> float:
    return max(0.0, -math.log10(relative_error + EPS)) if relative_error < 1 else 0.0


def unshift(coef: Array, low: Array | None, shift: Array) -> Array:
    """The coefficients of the columns as the user has them."""
    raw, terms = coef.copy(), shift[:-1]
    if low is None:
        raw[0] = coef.item(0) + (shift.item(-1) - coef.dot(terms))
    else:
        products, errors = two_product(coef, -terms)
        rest = low[0] + errors.sum() - low.dot(terms)
        raw += low
        raw[0] = math.fsum([coef[0], shift[-1], rest, *products.tolist()])
    return raw


def unshifted_root(root: Doubled | Array, shift: Array) -> Array:
    """The same for the root of a covariance matrix. Only the intercept's column changes."""
    raw = nearest(root).copy()
    raw[:, 0] = _intercept_column(root, shift)
    return raw


def _intercept_column(root: Any, shift: Array) -> Array:
    return nearest(root[:, 0] - times(root, shift[:-1]))


def unit_errors(root: Doubled | Array, shift: Array) -> Array:
    """The standard errors of the user's coefficients, if sigma were 1."""
    plain = nearest(root).T
    is_strided = plain.size > _UNTHREADED and not plain.flags.c_contiguous
    errors = np.sqrt(np.einsum("ij,ij->i", plain, plain) if is_strided else np.vecdot(plain, plain))
    errors[0] = norm(_intercept_column(root, shift))
    return errors
