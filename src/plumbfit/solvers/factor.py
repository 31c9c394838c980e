"""Factorise the moments of the terms, in float64 or in double-double, and judge their condition."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from plumbfit.kernels.doubled import EPS, Array, Doubled, Mask
from plumbfit.kernels.memory import check_memory
from plumbfit.kernels.moments import Moments
from plumbfit.solvers.solution import norm, sum_of_squares, times

# A column is dependent when some combination with earlier columns, sum(v[j] * column j) with its
# own v = 1, is no longer than this multiple of sum(|v[j]| * |column j|), columns being unshifted.
RANK_TOLERANCE = 8 * EPS

_COMPILED_SIZES = range(32, 600)
_POWER_STEPS = 6
_LOOSE_BOUND = 20.0  # below this, a sharper estimate would change no decision


@dataclass(slots=True)
class Factor:
    """The inverse of the triangular factor: `root' root` inverts the moments of the terms.

    Arrays go by position. Rows of `root` are zero where a column is dependent or not in the model.
    """

    root: Any  # Array or Doubled
    amplification: float  # 1 / the least eigenvalue, once the diagonal is scaled to 1
    roundoff: float  # the 2-norm of the rounding errors in that scaled matrix
    rank: int
    kept: Mask | None = None  # with `null`, only if the rank is not full
    null: Doubled | None = None  # for each dependent column, the combination that vanishes

    @property
    def error(self) -> float:
        """The relative error of the inverse, and so of variances."""
        return self.roundoff * self.amplification


def amplification(root: Array, rank: int) -> float:
    """The largest eigenvalue of `root' root`, whose inverse has a unit diagonal."""
    # The other eigenvalues cannot add up to less than this, which makes the trace a close bound.
    bound = sum_of_squares(root) - (rank - 1) ** 2 / max(rank, 1)
    if not bound > _LOOSE_BOUND:
        return max(1.0, bound) if rank else 1.0
    vector = root[np.argmax(np.einsum("ij,ij->i", root, root))]
    for _ in range(_POWER_STEPS):
        vector = times(root.T, times(root, vector / norm(vector)))
    return min(bound, 1.25 * norm(vector))


def _roundoff(scaled: Array, unit: float) -> float:
    """Each entry's rounding error goes with its size, and independent errors add in squares."""
    return 2 * unit * (1 + math.sqrt(sum_of_squares(scaled) / len(scaled)))


def inverse_cholesky(scaled: Array, between_passes: bool) -> Array | None:
    """Of the lower factor, or None if there is none. Spoils `scaled`."""
    if between_passes and len(scaled) in _COMPILED_SIZES:
        from plumbfit.kernels.compiled.algebra import plain_inverse_cholesky

        root = np.zeros(scaled.shape)
        return root if plain_inverse_cholesky(scaled, root) else None
    upper, failed = dpotrf(scaled.T, 0, 1, 1)
    return None if failed else dtrtri(upper, 0, 0, 1)[0].T


def plain_factor(
    gram: Array, lengths: Array, first: int, between_passes: bool = False
) -> Factor | None:
    """Of the columns from `first` on. None if float64 cannot tell them from singular."""
    if first:
        gram, lengths = gram[first:, first:], lengths[first:]
    check_memory((1 + first) * gram.size, "The factorisation")
    scaled = gram / lengths
    scaled /= lengths[:, None]
    roundoff = _roundoff(scaled, EPS)
    root = inverse_cholesky(scaled, between_passes)
    if root is None or not math.isfinite(roundoff):
        return None
    found = amplification(root, len(root))
    root /= lengths
    if first:
        root, inner = np.zeros((len(gram) + first,) * 2), root
        root[first:, first:] = inner
    return Factor(root, found, roundoff, len(gram))


def exact_factor(gram: Doubled, lengths: Array, noise: Array, first: int) -> Factor:
    from plumbfit.kernels.compiled import algebra

    check_memory(4 * gram.hi.size, "The factorisation")
    if first:
        gram = gram.copy()
        gram[0] = gram[:, 0] = Doubled.zeros(1)
    root, kept = algebra.inverse_cholesky(gram, noise)
    rank, dependent = int(kept.sum()), ~kept
    dependent[:first] = False
    null = root[dependent]
    root[~kept] = Doubled.zeros(1)
    safe = np.where(lengths > 0, lengths, 1.0)
    roundoff = _roundoff(gram.hi / (safe[:, None] * safe), EPS**2 / 2)
    factor = Factor(root, amplification(root.hi * lengths, rank), roundoff, rank)
    if dependent.any():
        factor.kept, factor.null = kept, null
    return factor


def raw_lengths(moments: Moments) -> Array:
    """Each column's length before it was shifted, or after if that is more."""
    gram, shift = moments.products.hi, moments.shift
    return np.sqrt(gram.diagonal() + np.maximum(0, shift * (2 * gram[0] + shift * gram[0, 0])))
