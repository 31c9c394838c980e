"""Whether the units of the terms decide a penalised fit."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plumbfit.kernels.doubled import nearest
from plumbfit.solvers.penalised.settings import Request
from plumbfit.solvers.penalised.squares import Squares

_UNEQUAL = 30  # the ratio of two terms' spreads
_MATTERS = 0.05  # the change in a slope


def unequal_terms(squares: Squares, slopes: Any, request: Request) -> list[int]:
    """The positions of a narrow term that its unit holds back, and of the widest; or none.

    In the widest term's unit, its slope alone would move by a good share, and by more than chance.
    """
    sizes = squares.lengths.tolist()[:-1]
    if request.standardize or max(sizes, default=0) <= _UNEQUAL * min(sizes, default=0):
        return []
    lengths = np.where(squares.free, squares.lengths[:-1], 0.0)
    widest = lengths.max(initial=0)
    narrow = np.flatnonzero(squares.free & (lengths * _UNEQUAL < widest))
    if not len(narrow) or not (request.ridge or request.lasso):
        return []
    gradient, rss = squares.at(slopes)
    # All in units of the response, as if each term had the length 1.
    now = nearest(slopes)[narrow] * lengths[narrow]
    pull = now + nearest(gradient)[narrow] / lengths[narrow]
    excess = (pull if request.positive else np.abs(pull)) - (request.lasso or 0) / 2 / widest
    freed = np.sign(pull) * excess.clip(0) / (1 + (request.ridge or 0) / widest**2)
    moves = np.abs(freed - now)
    chance = (2 + math.sqrt(2 * math.log(len(narrow)))) * math.sqrt(rss / squares.n_rows)
    moves[moves <= np.maximum(_MATTERS * np.abs(freed), chance)] = 0.0
    return [1 + int(narrow[moves.argmax()]), 1 + int(lengths.argmax())] if moves.any() else []
