"""The four plots of residuals that check a fit's assumptions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from plumbfit.errors import ArgumentTypeError, OptionError
from plumbfit.inference.pointwise import Sweep, Values, cooks_contour
from plumbfit.inference.scatter import Cloud, Points, Quantiles, Summary
from plumbfit.plot import canvas, clouds, inputs
from plumbfit.results.fit import Fit

_FEWEST_FOR_TREND = 36


def _unit(fit: Fit, sweep: Sweep) -> str:
    if sweep.standardizes:
        return "Standardized residual"
    is_weighted = {"weights", "sigma"} & set(fit._record.settings.sides)
    return "Weighted residual" if is_weighted else "Residual"


def _against_fitted(ax: Axes, fit: Fit, cloud: Cloud, name: str, has_trend: bool) -> None:
    clouds.draw(ax, cloud)
    if has_trend and cloud.n_rows >= _FEWEST_FOR_TREND and len((trend := cloud.trend()).T) > 1:
        ax.plot(*trend, **canvas.stroke(0), path_effects=clouds.HALO, gid="trend")
    canvas.label(ax, f"Fitted {canvas.text(fit.response, 40)}", name)
    canvas.few_ticks(ax)


def _draw_residuals(cloud: Cloud, fit: Fit, sweep: Sweep, worst: int, ax: Axes) -> None:
    # Only least squares aims at a mean residual of 0.
    _against_fitted(ax, fit, cloud, "Residual", fit._is_squared)
    canvas.guide(ax, y=0)
    clouds.name_rows(ax, clouds.worst(cloud, worst))


def _draw_scale(cloud: Cloud, fit: Fit, sweep: Sweep, worst: int, ax: Axes) -> None:
    _against_fitted(ax, fit, cloud, f"√|{_unit(fit, sweep)}|", True)
    ax.update_datalim([(cloud.extent[0], 0)])
    clouds.name_rows(ax, clouds.worst(cloud, worst))


def _draw_qq(quantiles: Quantiles, fit: Fit, sweep: Sweep, worst: int, ax: Axes) -> None:
    ranks = quantiles.ranks()
    expected = quantiles.expected(ranks)
    clouds.dots(ax, expected, quantiles.at(ranks), 20 if len(ranks) < 200 else 9)
    height, slope = quantiles.line()
    ends = expected[[0, -1]]
    ax.plot(ends, height + slope * ends, **canvas.stroke(0, linewidth=1.1), gid="line")
    canvas.label(ax, "Normal quantile", _unit(fit, sweep))
    clouds.name_rows(ax, quantiles.worst(worst))


def _draw_leverage(cloud: Cloud, fit: Fit, sweep: Sweep, worst: int, ax: Axes) -> None:
    clouds.draw(ax, cloud)
    canvas.guide(ax, y=0)
    ax.update_datalim([(0, 0)])
    canvas.label(ax, "Leverage", _unit(fit, sweep))
    clouds.name_rows(ax, clouds.worst(cloud, worst))
    ax.autoscale_view()
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    canvas.few_ticks(ax)
    h = np.linspace(0, min(ax.get_xlim()[1], 1), 201)[1:]
    shown: list[Any] = []
    for number, distance in enumerate((0.5, 1.0) if sweep.standardizes else (), start=1):
        reach = cooks_contour(h, distance, fit.rank)
        if reach[-1] < np.abs(ax.get_ylim()).max():
            style = canvas.stroke(
                number,
                linewidth=1.1,
                label=f"{distance:g}" if shown else f"Cook's distance {distance:g}",
            )
            shown += ax.plot(np.r_[h, np.nan, h], np.r_[reach, np.nan, -reach], **style)
    if shown:  # above the axes, since the rows that matter are in the corners
        tight: dict[str, Any] = {"frameon": False}
        tight |= {"borderaxespad": 0, "handlelength": 2, "columnspacing": 1, "handletextpad": 0.4}
        canvas.legend(ax, shown, "lower right", bbox_to_anchor=(1, 1), ncols=2, **tight)


def _residual_points(v: Values) -> Points:
    return Points.of(v, v.fitted, v.residual, v.weighted_residual)


def _ordered_points(v: Values) -> Points:
    return Points.of(v, v.standardized, v.standardized, v.standardized)


def _scale_points(v: Values) -> Points:
    return Points.of(v, v.fitted, np.sqrt(np.abs(v.standardized)), v.standardized)


def _leverage_points(v: Values) -> Points:
    # A row with leverage 1 has no standardized residual, but it is the one that must be seen.
    return Points.of(v, v.leverage, np.nan_to_num(v.standardized), v.influence)


@dataclass(frozen=True, slots=True)
class Check:
    kind: type[Cloud | Quantiles]
    view: Callable[[Values], Points]
    draw: Callable[[Any, Fit, Sweep, int, Axes], None]

    def summary(self, fit: Fit) -> Summary:
        return self.kind(self.view, fit._record.n_used)


CHECKS = {
    "residuals": Check(Cloud, _residual_points, _draw_residuals),
    "qq": Check(Quantiles, _ordered_points, _draw_qq),
    "scale_location": Check(Cloud, _scale_points, _draw_scale),
    "leverage": Check(Cloud, _leverage_points, _draw_leverage),
}


def available(fit: Fit) -> list[str]:
    return [name for name in CHECKS if name != "leverage" or inputs.has_leverage(fit)]


def _gather(
    names: Sequence[str], fit: Fit, sweep: Sweep, worst: int
) -> list[Callable[[Axes], None]]:
    """All that can fail comes first, so that an error leaves no empty figure behind."""
    inputs.check_count("worst", worst)
    found = {name: CHECKS[name].summary(fit) for name in names}
    inputs.summarise(fit, sweep, list(found.values()), own=names != ["residuals"])
    return [partial(CHECKS[name].draw, found[name], fit, sweep, worst) for name in names]


def _single(
    owner: Callable[..., Axes],
    fit: Fit,
    data: Any,
    y: Any,
    worst: int,
    ax: Axes | None,
    options: Mapping[str, Any],
) -> Axes:
    if owner.__name__ not in available(inputs.checked(fit)):
        raise OptionError(
            "This fit has no leverages, which are not found with a penalty, absorbed effects, a "
            "very wide sparse X or more columns than rows. Use plot.residuals."
        )
    (draw,) = _gather([owner.__name__], fit, inputs.open_rows(fit, data, y, options, owner), worst)
    draw(ax := canvas.axes(ax))
    return ax


def residuals(
    fit: Fit, data: Any, y: Any = None, *, worst: int = 3, ax: Axes | None = None, **options: Any
) -> Axes:
    """Residuals against fitted values, with their running mean and the `worst` rows named.

    The rows come as for `Fit.diagnose`, but they need not be those of the fit.
    """
    return _single(residuals, fit, data, y, worst, ax, options)


def qq(
    fit: Fit, data: Any, y: Any = None, *, worst: int = 3, ax: Axes | None = None, **options: Any
) -> Axes:
    """The ordered standardized residuals against normal quantiles, on the fit's own rows."""
    return _single(qq, fit, data, y, worst, ax, options)


def scale_location(
    fit: Fit, data: Any, y: Any = None, *, worst: int = 3, ax: Axes | None = None, **options: Any
) -> Axes:
    """The root of each standardized residual's size against its fitted value."""
    return _single(scale_location, fit, data, y, worst, ax, options)


def leverage(
    fit: Fit, data: Any, y: Any = None, *, worst: int = 3, ax: Axes | None = None, **options: Any
) -> Axes:
    """Standardized residuals against leverage. The `worst` rows are so by Cook's distance."""
    return _single(leverage, fit, data, y, worst, ax, options)


def diagnostics(
    fit: Fit, data: Any, y: Any = None, *, worst: int = 3, ax: Any = None, **options: Any
) -> list[Axes]:
    """`residuals`, `qq`, `scale_location` and `leverage` from shared passes. `ax` is four axes."""
    if ax is not None and np.size(ax) != len(CHECKS):
        raise ArgumentTypeError("ax must be four axes, as from pyplot.subplots(2, 2).")
    sweep = inputs.open_rows(fit, data, y, options, diagnostics)
    drawings = _gather(available(fit), fit, sweep, worst)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(2, 2, figsize=(10, 7.2), layout="constrained")[1]
    panels = [canvas.axes(one) for one in np.ravel(ax)]
    for draw, panel in zip(drawings, panels, strict=False):
        draw(panel)
    for panel in panels[len(drawings) :]:
        panel.set_axis_off()
    return panels
