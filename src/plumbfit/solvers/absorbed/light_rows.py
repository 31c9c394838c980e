"""Correct the effects that only very light rows inform.

Such rows hardly count in the weighted length by which a projection stops, and their part of a
level's sum is lost in the rounding of the heavy rows' part. The slopes do not feel that, but the
predictions for those rows do. So here the sums are exact, and every row counts alike.
"""

from __future__ import annotations

import numpy as np

from plumbfit.kernels.doubled import Array
from plumbfit.solvers.absorbed.panel import Panel
from plumbfit.solvers.absorbed.projection import Projection, not_converged
from plumbfit.solvers.absorbed.within import Within

_MOST_SPAN = 1e7  # of the weights; up to here a projection leaves each row about 9 digits
_TOLERANCE = 1e-9  # of any row's fitted value, relative to the largest effect or residual
_MOST_ROUNDS = 20


def has_light_rows(panel: Panel) -> bool:
    if len(panel.spans) == 1 or not len(panel.weights):
        return False
    return panel.weights.max() > _MOST_SPAN * panel.weights.min()


def light_effects(within: Within, effects: Array) -> Array:
    """What the residuals still hold of the effects. Raises unless two starts agree on it."""
    panel, columns = within.rows.panel, within.rows.columns
    residuals = columns[-1] - within.solution.coef[1:] @ columns[within.kept]
    size = np.abs(residuals).max() + np.abs(effects).max()
    # An iteration can stall unseen, but would then leave some of these planted effects behind.
    planted = np.random.default_rng(0).uniform(-size, size, panel.n_levels) / 1000
    found, again = (
        _settled(within.projection, panel, residuals, start, _TOLERANCE / 10 * size)
        for start in (np.zeros(panel.n_levels), planted)
    )
    if np.abs(panel.by_row(found - again)).max() > _TOLERANCE * size:
        raise not_converged()
    return found


def _settled(
    projection: Projection, panel: Panel, residuals: Array, effects: Array, enough: float
) -> Array:
    for _ in range(_MOST_ROUNDS):
        step = projection.correction(_exact_sums(panel, residuals - panel.by_row(effects)))
        effects = effects + step
        if np.abs(panel.by_row(step)).max() <= enough:
            return effects
    raise not_converged()


def _exact_sums(panel: Panel, values: Array) -> Array:
    """Weighted, by level. Parts that lie on a coarse enough grid add up without rounding."""
    rest, sums, unweighted = values * panel.weights, np.zeros(panel.n_levels), np.empty(0)
    for _ in range(3):
        grid = 4 * np.abs(rest).sum()
        part = (rest + grid) - grid
        rest -= part
        sums += panel.sums(part, unweighted)
    return sums + panel.sums(rest, unweighted)
