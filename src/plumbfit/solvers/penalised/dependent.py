"""A ridge on columns that depend on each other, where it is too small to show in their moments."""

from __future__ import annotations

import math

import numpy as np

from plumbfit.kernels.doubled import Array, Doubled, Indices
from plumbfit.solvers.dependence import least_norm, relations
from plumbfit.solvers.factor import RANK_TOLERANCE, exact_factor


def solve(
    products: Doubled, raw: Array, free: Indices, scales: Array, ridge: float
) -> tuple[Doubled, float]:
    """The slopes and their relative error, from the centred products of the terms and the response.

    Of all slopes with the same fit, the shortest has the least penalty. So the independent
    columns are fitted, each with the penalty of the shortest slopes that stand in for it.
    """
    slopes, at = Doubled.zeros(len(scales)), np.append(-1, free)  # position 0 is passed over
    units = np.append(1.0, scales[free])
    gram, raw = products[at[:, None], at] / units / units[:, None], raw[at] / units
    lengths = np.sqrt(gram.hi.diagonal())
    factor = exact_factor(gram, lengths, RANK_TOLERANCE * raw, 1)
    if factor.kept is None:
        return slopes, math.inf
    relations(factor, np.zeros(len(at)), np.linalg.norm(factor.root.hi, axis=0), lengths, raw)
    kept = np.flatnonzero(factor.kept)
    shortest = least_norm(Doubled.of(np.eye(len(at))[kept]), factor)
    system = gram[kept[:, None], kept] + (shortest @ shortest.T) * ridge
    reduced = exact_factor(system, np.sqrt(system.hi.diagonal()), np.zeros(len(kept)), 0)
    if reduced.kept is not None:
        return slopes, math.inf
    amounts = (products[-1, at] / units)[kept] @ reduced.root.T @ reduced.root
    slopes[free] = (amounts @ shortest / units)[1:]
    return slopes, reduced.error + factor.error
