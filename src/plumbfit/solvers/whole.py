"""All rows as one centred matrix, for the routes that do not work from moments."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from plumbfit.design.base import Design
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.problem import Problem
from plumbfit.kernels.block import SMALL_CELLS, Combination
from plumbfit.kernels.doubled import EPS, Array, Doubled, Indices
from plumbfit.kernels.memory import check_memory
from plumbfit.kernels.moments import Moments, Recipe
from plumbfit.solvers import triangles
from plumbfit.solvers.dependence import probes
from plumbfit.solvers.estimate import MOST_ROUNDING
from plumbfit.solvers.factor import RANK_TOLERANCE
from plumbfit.solvers.solution import (
    Dependence,
    Extent,
    Solution,
    digits_of,
    norm,
    unit_errors,
    unshift,
)
from plumbfit.solvers.units import check_units

_TALL = 8  # rows for each column, from which they are reduced as they are read
SMALLER_MATRIX = 'Use solver="auto" if there are more rows than columns, or else fewer columns.'


@dataclass(slots=True)
class Answer:
    """Slopes for centred columns, and what their solver knows about them."""

    slopes: Array
    rank: int
    residual_norm: float
    condition: float  # of the columns that count, scaled to unit length
    root: Array | None = None  # root' root is the inverse of the moments
    null: Array | None = None  # some vectors that the columns send to zero
    undetermined: Indices | None = None
    dropped: Indices | None = None
    error: float = 0.0  # relative, beyond what the condition explains


def _coded_positions(design: Design) -> list[int]:
    """Those of the terms that involve a factor."""
    if not isinstance(design, FormulaDesign) or not design.factors:
        return []
    terms = zip(design.formula.terms, design.terms.values(), strict=True)
    return [j for term, span in terms if set(term) & set(design.factors) for j in span]


class Whole:
    """The columns, one in each row of `x`: weighted and, given an intercept, centred.

    Attributes:
        means: Rounded. What was taken off is `shift`, which the solution keeps, plus `remainder`.
    """

    def __init__(self, problem: Problem) -> None:
        self.intercept, n_rows = problem.design.intercept, problem.source.n_rows
        width, found = problem.design.width, None
        is_long = n_rows is None or n_rows > max(SMALL_CELLS // width, _TALL * width)
        if is_long or problem.design.is_open:  # the levels decide the width
            found = problem.moments(Recipe())
        self.rounded, coded = problem.design.rounded, _coded_positions(problem.design)
        if is_long and found is not None and found.n_rows > _TALL * problem.design.width:
            z = self._reduced(problem, found, coded)
        else:
            z = self._centred(problem)
        self.ones, self.x, self.y, self.xy = z[0], z[1:-1], z[-1], z[1:]
        self.all_lengths = np.sqrt(np.einsum("ij,ij->i", z, z))
        self.extent.lengths = self.all_lengths
        self.means = self.shift.copy()
        self.all_raw = np.hypot(self.all_lengths, self.means * self.all_lengths[0])
        if coded:
            # The kernels that later passes use cannot shift the columns of a factor.
            self.remainder[coded] += self.shift[coded]
            self.shift[coded] = 0.0
        self.lengths, self.noise = self.all_lengths[1:-1], RANK_TOLERANCE * self.all_raw[1:-1]

    def _centred(self, problem: Problem) -> Array:
        size = (problem.source.n_rows or 0) * problem.design.width
        check_memory(2 * size, "The whole matrix", SMALLER_MATRIX)  # its pieces, then their union
        z, weights = problem.matrix()
        log_weights = 0.0 if weights is None else float(np.log(weights).sum())
        weights = z[0].copy() if weights is None else weights
        low, high = np.minimum.reduce(z, 1), np.maximum.reduce(z, 1)
        self.extent = Extent(z.shape[1], float(weights.sum()), log_weights, low, high)
        check_units(self.extent)
        self.shift, self.remainder = np.zeros((2, len(z)))
        if self.intercept:
            # A rounded mean leaves columns with large offsets off centre, so centre twice.
            shares = weights / self.extent.total_weight
            self.shift[1:] = np.minimum(np.maximum(z.dot(shares), low), high)[1:]
            z -= self.shift[:, None]
            self.remainder[1:] = z[1:].dot(shares)
            z -= self.remainder[:, None]
        if problem.is_weighted:
            z *= np.sqrt(weights)
        return z

    def _reduced(self, problem: Problem, found: Moments, coded: list[int]) -> Array:
        """Few rows with the same products as all, from a QR factorisation that needs no copy."""
        self.extent = Extent.of(found, np.empty(0))
        check_units(self.extent)
        self.shift, self.remainder = np.zeros((2, len(found.shift)))
        if self.intercept:
            means = found.shift + found.products.hi[0] / self.extent.total_weight
            self.shift[1:] = means.clip(found.minimum, found.maximum)[1:]
            self.shift[coded] = means[coded]  # whose ranges leave out their zeros
        upper, z = triangles.in_one_pass(problem, self.shift), np.zeros((len(self.shift),) * 2)
        if self.intercept:
            self.remainder[1:], upper = upper[0, 1:] / upper[0, 0], upper[1:, 1:]
        z[0, 0], z[1:, 1:] = math.sqrt(self.extent.total_weight), upper.T
        return z

    def solution(self, answer: Answer) -> Solution:
        slopes, lengths, extent = answer.slopes, self.all_lengths, self.extent
        shifted = np.append(self.remainder[-1] - slopes @ self.remainder[1:-1], slopes)
        root = np.zeros((1 + (0 if answer.root is None else len(answer.root)), len(shifted)))
        root[0, 0] = self.intercept / lengths[0]
        if answer.root is not None:
            root[1:, 1:], root[1:, 0] = answer.root, -answer.root @ self.remainder[1:-1]
        coef = unshift(shifted, np.zeros(len(shifted)), self.shift)
        unit_stderr = unit_errors(root, self.shift)
        if answer.root is None:
            unit_stderr[:] = np.nan
        # With more columns than rows the root is as large as the data, which a fit does not keep.
        is_kept = answer.root is not None and (
            len(slopes) <= extent.n_rows or answer.dropped is not None
        )

        size, rank = norm(slopes * self.lengths), answer.rank + self.intercept
        residual = answer.residual_norm
        rounding = EPS * (self.all_raw[-1] + np.abs(slopes) @ self.all_raw[1:-1])
        if rank == extent.n_rows or residual <= min(2 * rounding, MOST_ROUNDING * self.all_raw[-1]):
            residual = 0.0
        # The usual bound for a backward stable solver (Wedin), where a computed column is only as
        # good as its rounding.
        roundoff, condition = EPS, answer.condition
        if self.rounded is not None:
            offsets = (self.all_raw / np.where(lengths > 0, lengths, np.inf))[self.rounded]
            roundoff *= max(1.0, offsets.max())
        noise = 4 * roundoff * (size + lengths[-1] + condition * answer.residual_norm)
        if size:
            error = condition * noise / size + answer.error
        else:  # the intercept is all there is
            error = roundoff * lengths[-1] / (abs(coef[0]) * lengths[0] + 1e-300) * self.intercept
        if self.intercept and size:
            reach = np.abs(self.means[1:-1] / np.where(self.lengths > 0, self.lengths, np.inf))
            error *= max(1.0, reach.max() * size * lengths[0] / (size + abs(coef[0]) * lengths[0]))
        exact = size > 100 * lengths[-1]
        line = Combination(self.shift, Doubled.of(np.append(-shifted, 1.0)), exact)
        solution = Solution(
            coef, line, exact, root if is_kept else None, unit_stderr,
            rank, norm(slopes @ self.x), residual, digits_of(error), extent,
        )  # fmt: skip
        if answer.null is not None:
            solution.dependence = self._dependence(answer, solution)
        return solution

    def _dependence(self, answer: Answer, solution: Solution) -> Dependence:
        assert answer.null is not None and answer.undetermined is not None
        null = np.column_stack([-answer.null @ self.remainder[1:-1], answer.null])
        involved = np.zeros(null.shape[1], dtype=np.bool_)
        involved[1 + answer.undetermined] = True
        shift, means = self.shift[:-1], self.means[:-1]
        reach = np.abs(null) @ (np.abs(means) + self.all_lengths[:-1] / self.all_lengths[0])
        involved[0] = (np.abs(null @ means) > 1e4 * EPS * answer.condition * reach).any()
        undetermined = involved
        if answer.dropped is not None:
            undetermined = np.zeros_like(involved)
            undetermined[1 + answer.dropped] = True
            solution.coef[undetermined] = np.nan
        solution.unit_stderr[undetermined] = np.nan
        found = probes(
            null, shift, self.all_lengths[:-1], self.all_raw[:-1], self.extent.total_weight
        )
        return Dependence([np.flatnonzero(involved)], undetermined, found)
