"""Whether new rows keep the relation that let absorbed effects stand in for a term."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from plumbfit.design.base import Design
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.kernels.block import Block, Combination
from plumbfit.kernels.doubled import EPS, Array, Doubled, Mask
from plumbfit.sources.base import Batch

if TYPE_CHECKING:
    from plumbfit.solvers.absorbed.within import Within
    from plumbfit.solvers.solution import Solution

_TOLERANCE = 1e-7  # of a term's range


@dataclass(slots=True)
class Relation:
    """A fixed random mixture of the terms that were left out, as the rest of the fit explains it.

    On the rows of the fit, `terms` and the sum of the `levels` differ by less than 1.
    """

    terms: Combination
    levels: list[Array]  # for each absorbed factor

    def is_broken(self, design: Design, block: Block, batch: Batch) -> Mask:
        assert isinstance(design, FormulaDesign) and design.absorbed is not None
        sums = design.absorbed.of(batch, design.formula.absorbed, self.levels)
        return np.abs(self.terms(block) - sums) > 1


def relation_of(within: Within, solution: Solution) -> Relation:
    """`solution` goes by the design's own positions."""
    rows, kept = within.rows, within.kept
    left_out = np.setdiff1d(np.arange(len(within.projected) - 1), kept)
    low, high = solution.extent.minimum[1:-1], solution.extent.maximum[1:-1]
    sizes = np.maximum(np.abs(low), np.abs(high))
    tolerances = np.maximum(_TOLERANCE * (high - low) + 128 * EPS * sizes, 1e-100)[left_out]
    coef = np.zeros(len(low))
    shares = np.random.default_rng(0).uniform(0.5, 1, len(left_out))
    coef[left_out] = shares / tolerances / math.sqrt(len(left_out))

    misses = sum(coef[j] * rows.columns[j] for j in left_out)
    if len(kept) and len(left_out) > len(within.absorbed_entirely):
        lengths = np.array([within.projected[j].length for j in kept])
        coef[kept] = -np.linalg.lstsq(rows.columns[kept].T / lengths, misses)[0] / lengths
        misses += coef[kept] @ rows.columns[kept]
    coef /= max(1.0, 4 * np.abs(misses).max())

    values = np.sum([coef[j] * within.projected[j].effects for j in np.flatnonzero(coef)], axis=0)
    terms = Combination(rows.shift[:-1], Doubled.of(np.append(0.0, coef)))
    return Relation(terms, [values[span] for span in rows.panel.spans])
