"""Losses, the surface that they make over the coefficients, and the way down it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from plumbfit.errors import DataError, OptionError, check_choice, listing, quoted
from plumbfit.inference.landscape import MOST_ROWS, Landscape
from plumbfit.kernels.doubled import Array
from plumbfit.losses import BUILT_IN, Absolute, Huber, Power, Squared, as_loss
from plumbfit.plot import canvas, inputs
from plumbfit.results.fit import Fit
from plumbfit.solvers.descent_settings import History

_USUAL = (Absolute(), Squared(), Power(4), Huber(0.1), Huber(1), Huber(10))


def _name(loss: Any) -> str:
    kind = type(loss).__name__
    if not isinstance(loss, BUILT_IN):
        return kind
    return kind + "".join(f", {name} = {value:g}" for name, value in vars(loss).items())


def losses(losses: Any = _USUAL, *, reach: float = 3.0, ax: Axes | None = None) -> Axes:
    """Each loss against the residual, from -`reach` to `reach`.

    `losses` are as `fit` takes them: one, a list, or a dict by their labels.
    """
    if not isinstance(reach, Real) or not 0 < reach < math.inf:
        raise OptionError(f"reach must be a positive number, not {quoted(reach)}.")
    r, curves = np.linspace(-reach, reach, 601), []
    for name, given in inputs.labelled(losses):
        loss = as_loss(given)
        with np.errstate(over="ignore"):
            values = loss(r)
        curves.append((name if isinstance(losses, Mapping) else _name(loss), values))
    ax, lines = canvas.axes(ax), []
    for number, (name, values) in enumerate(curves):
        lines += ax.plot(r, values, **canvas.stroke(number), label=canvas.text(name))
    # A high power would flatten the others, so it leaves by the top.
    tops = [min(values.max(), 1e300) for _, values in curves]
    top = 1.05 * min(max(tops), 2.5 * np.quantile(tops, 0.5, method="lower"))
    ax.set_ylim(-0.03 * top, top)
    canvas.label(ax, "Residual", "Loss")
    canvas.legend(ax, lines, "upper center")
    return ax


def _histories(given: Any) -> list[tuple[str, History]]:
    """Of fits, or of the errors that gradient descent raised."""
    found = [(name, getattr(item, "history", item)) for name, item in inputs.labelled(given)]
    if not all(isinstance(history, History) for _, history in found):
        raise OptionError(
            "Only gradient descent leaves a history. Fit with solver=plumbfit.GradientDescent()."
        )
    return found


def convergence(fits: Any, *, of: str = "loss", ax: Axes | None = None) -> Axes:
    """The "loss", or the length of the "gradient", at each step of gradient descent.

    `fits` is a fit, a `History` or a `ConvergenceError`; or a list or a dict of them.
    """
    check_choice("of", of, ("loss", "gradient"))
    histories, ax, lines = _histories(fits), canvas.axes(ax), []
    series = [history.loss if of == "loss" else history.gradient_norm for _, history in histories]
    for number, ((name, history), values) in enumerate(zip(histories, series, strict=True)):
        marker = canvas.marker(number) if len(history) <= 40 else ""
        style = canvas.stroke(number, marker=marker, markersize=3.5)
        shown = np.where(np.abs(values) < 1e200, values, np.nan)  # beyond, the ticks overflow
        lines += ax.plot(history.step, shown, **style, label=canvas.text(name))
    every = np.concatenate(series)
    positive = every[(every > 0) & (every < 1e200)]
    if len(positive) and positive.max() > 20 * positive.min():
        ax.set_yscale("log")
    canvas.label(ax, "Step", "Total loss" if of == "loss" else "Length of the gradient")
    canvas.few_ticks(ax, integer=True)
    if len(lines) > 1 or isinstance(fits, Mapping):
        canvas.legend(ax, lines)
    return ax


def _reach(landscape: Landscape, centre: Array, paths: Sequence[tuple[Array, Array]]) -> Array:
    """Far enough to show each path, until it has clearly diverged."""
    near = [path[loss <= 2 * loss[0]] for path, loss in paths]
    far = np.abs(np.vstack([centre, *near]) - centre).max(axis=0)
    if not far.any():
        return 2 * landscape.reach
    return 1.15 * np.maximum(far, landscape.reach * (far / landscape.reach).max() / 4)


@np.errstate(all="ignore")
def surface(
    fit: Fit,
    data: Any,
    y: Any = None,
    *,
    terms: Sequence[str] | None = None,
    paths: Any = None,
    loss: Any = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Contours of the total loss over two coefficients, with the others held at the fit's.

    Args:
        terms: The names of the two. The default is the first two.
        paths: Runs of gradient descent, as for `convergence`. The default is the fit's own.
        loss: In place of the fit's. It is needed for your own, which a fit does not keep.
    """
    names = inputs.checked(fit).names
    pair = inputs.positions(names, names[:2] if terms is None else terms)
    if len(set(pair)) != 2 or len(pair) != 2 or np.isnan(centre := fit.coef[pair]).any():
        raise OptionError(
            "A surface needs two different coefficients that were not dropped, but it got "
            f"{listing(names[j] for j in pair)}. Name two in terms=."
        )
    if loss is None and fit.loss is None:
        raise OptionError("A fit does not keep your own loss, so pass loss= again.")
    if paths is None and fit.history is not None:
        paths = {"Gradient descent": fit}
    histories = [] if paths is None else _histories(paths)
    if any(history.weights.shape[1] != len(names) for _, history in histories):
        raise OptionError("Each path must have the coefficients of the fit. Use the same terms.")
    loss = as_loss(fit.loss if loss is None else loss)
    sweep = inputs.open_rows(fit, data, y, options, surface)
    landscape = Landscape(sweep, [j + fit._first for j in pair], loss, fit._record.n_used)
    inputs.check_own_rows(fit, sweep, landscape.signature)
    if not math.isfinite(landscape.height) or not landscape.reach.all():
        raise DataError("The loss is too large to draw. Express the data in larger units.")
    reach = _reach(landscape, centre, [(h.weights[:, pair], h.loss) for _, h in histories])
    steps = np.linspace(-1, 1, 401 if landscape.is_quadratic else 101)
    moves = np.stack(np.meshgrid(steps * reach[0], steps * reach[1]), axis=-1)
    _contours(ax := canvas.axes(ax), centre + moves, landscape(moves))

    lines = []
    for number, (name, history) in enumerate(histories):
        style = canvas.stroke(number, linewidth=1.3, label=canvas.text(name))
        path = history.weights[:, pair]
        path = np.where(np.abs(path - centre) < 1e6 * reach, path, np.nan)
        lines += ax.plot(*path.T, **style, marker=canvas.marker(number), ms=3, gid="path")
    lines += ax.plot(*centre, "*", color="black", mec="white", markersize=13, label="Fit")
    (left, bottom), (right, top) = centre - reach, centre + reach
    ax.set(xlim=(left, right), ylim=(bottom, top))
    canvas.label(ax, *(f"Coefficient of {canvas.text(names[j], 28)}" for j in pair))
    canvas.few_ticks(ax)
    canvas.legend(ax, lines)
    if fit.penalty is not None:
        canvas.note(ax, "The loss alone, without the penalty or the bound")
    elif not landscape.is_exact:
        canvas.note(ax, f"Estimated from {MOST_ROWS:,} rows")
    return ax


def _contours(ax: Axes, grid: Array, heights: Array) -> None:
    finite = heights[np.isfinite(heights)]
    if not len(finite) or finite.min() == finite.max():
        return
    # By quantiles, the rings are about evenly spaced whatever the loss's growth.
    levels = np.unique(np.quantile(finite, np.linspace(0.1, 0.97, 8) ** 2))
    rings = ax.contour(
        grid[..., 0], grid[..., 1], heights, levels, colors="#8a97a3", linewidths=0.8, zorder=1
    )
    rings.set_gid("loss")
    # Enough digits to tell the rings apart. The outer ones would have their numbers cut off.
    step = np.diff(levels).min(initial=np.abs(levels).max() or 1.0)
    digits = int(np.clip(np.log10(np.abs(levels).max() / step) + 2, 3, 15))
    names = {level: f"{float(f'{level:.{digits}g}'):,.{max(digits, 9)}g}" for level in levels}
    ax.clabel(rings, levels[2:6:3], fmt=names, fontsize=7, colors=canvas.GREY)
