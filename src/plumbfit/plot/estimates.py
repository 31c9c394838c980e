"""Coefficients with their intervals, along a penalty's path, and through time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from plumbfit.errors import ArgumentTypeError, DataError, OptionError, count
from plumbfit.kernels.doubled import Array, Indices
from plumbfit.plot import canvas, inputs
from plumbfit.results.fit import Fit
from plumbfit.results.grouped import WindowFits

MOST_COEFFICIENTS = 30
_MOST_LINES = len(canvas.COLOURS)
_MOST_STEPS = 2000  # along a line; longer ones keep the least and the greatest of each stretch


def _slopes(names: Sequence[str]) -> list[str]:
    """The intercept is usually on another scale, which would squeeze the rest."""
    return [name for name in names if name != "Intercept"] or list(names)


def _strongest(fit: Fit, names: list[str]) -> tuple[list[str], str]:
    """Those that fit on a page, in their own order, and how they were chosen."""
    has_errors = np.isfinite(fit.stderr).any()
    sizes = np.nan_to_num(np.abs(fit.tvalues if has_errors else fit.coef))
    by_name = dict(zip(fit.names, sizes, strict=True))
    chosen = set(sorted(names, key=lambda name: -by_name.get(name, 0))[:MOST_COEFFICIENTS])
    how = f"The {len(chosen)} of {len(names):,} with the largest {'|t|' if has_errors else 'size'}"
    return [name for name in names if name in chosen], how


def zeros_of(fit: Fit) -> set[str]:
    """The terms that a lasso or a bound has set to 0."""
    pairs = zip(fit.names, fit.coef, strict=True)
    return {name for name, coef in pairs if not coef} if fit.penalty else set()


def default_terms(fits: Sequence[Fit]) -> tuple[list[str], str]:
    """What `coefficients` draws and, if that is not every slope, how it was chosen."""
    names = _slopes(list(dict.fromkeys(name for fit in fits for name in fit.names)))
    if len(names) <= MOST_COEFFICIENTS:
        return names, ""
    zeros = set.intersection(*map(zeros_of, fits))
    kept = [name for name in names if name not in zeros]
    if 0 < len(kept) <= MOST_COEFFICIENTS:
        return kept, f"The other {len(names) - len(kept):,} of {len(names):,} are 0"
    return _strongest(fits[0], names)


def height_for(n_rows: int) -> float:
    """In inches."""
    return max(2.0, 1.1 + 0.24 * n_rows)


def coefficients(
    fits: Any, *, terms: Any = None, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Each coefficient with its interval, for a fit, or for a list or a dict of fits.

    `terms` names those to draw. The default is all but the intercept, up to 30.
    """
    named = [(name, inputs.checked(fit)) for name, fit in inputs.labelled(fits)]
    if terms is None:
        names, how = default_terms([fit for _, fit in named])
    else:
        every = list(dict.fromkeys(name for _, fit in named for name in fit.names))
        names, how = [every[j] for j in inputs.positions(every, terms)], ""
    bounds = [fit.conf_int(level) for _, fit in named]
    ax, marks = canvas.axes(ax, height_for(len(names) * (len(named) + 1) // 2)), []
    for number, ((label, fit), ends) in enumerate(zip(named, bounds, strict=True)):
        where = {name: j for j, name in enumerate(fit.names)}
        rows = np.array([i for i, name in enumerate(names) if name in where], dtype=np.intp)
        own = [where[names[i]] for i in rows]
        up = rows + (number - (len(named) - 1) / 2) * 0.6 / len(named)
        colour, marker = canvas.stroke(number)["color"], canvas.marker(number)
        ax.hlines(up, *ends[own].T, color=colour, linewidth=1.8, gid="intervals")
        marks += ax.plot(
            fit.coef[own], up, marker, c=colour, ms=5, label=canvas.text(label), gid="coef"
        )
    canvas.guide(ax, x=0)
    ax.set_yticks(range(len(names)), [canvas.text(name, 30) for name in names], **canvas.LITERAL)
    ax.set_ylim(len(names) - 0.4, -0.6)
    has_intervals = any(np.isfinite(ends).any() for ends in bounds)
    canvas.label(ax, "Coefficient" + f", with {100 * level:g}% interval" * has_intervals, "")
    canvas.few_ticks(ax)
    if how:
        canvas.note(ax, how)
    if len(named) > 1 or isinstance(fits, Mapping):
        canvas.legend(ax, marks)
    return ax


def cross_validation(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """The held-out error against the penalty, for a fit with `ridge="cv"` or `lasso="cv"`."""
    penalty = inputs.checked(fit).penalty
    if penalty is None or penalty.path is None:
        raise OptionError('This fit was not cross-validated. Fit with ridge="cv" or lasso="cv".')
    ax, path = canvas.axes(ax), penalty.path
    chosen, style = getattr(penalty, path.parameter), canvas.stroke(1, linestyle="-")
    lower, upper = path.error - path.error_stderr, path.error + path.error_stderr
    shade: dict[str, Any] = {"color": style["color"], "alpha": 0.2, "linewidth": 0}
    handles = [
        *ax.plot(path.values, path.error, **style, label="Held-out error", gid="error"),
        ax.fill_between(path.values, lower, upper, **shade, label="± one standard error"),
        ax.axvline(chosen, color=canvas.COLOURS[0], ls="--", label=f"Chosen: {chosen:.4g}"),
    ]
    positive = path.values[path.values > 0]
    if len(positive) == len(path.values):
        ax.set_xscale("log")
    elif len(positive):
        ax.set_xscale("symlog", linthresh=positive.min())
    if lower.min() > 0 and path.error.max() > 20 * path.error.min():
        ax.set_yscale("log")
    response = canvas.text(fit.response, 24)
    canvas.label(ax, f"Penalty ({path.parameter})", f"Mean squared error of {response}")
    canvas.legend(ax, handles)
    return ax


def _groups(keys: Mapping[str, Any], n: int) -> Iterator[tuple[str, Indices]]:
    """Each group's label and rows, in order of appearance. Only those asked for are found."""
    left, columns = np.ones(n, dtype=np.bool_), [np.asarray(column) for column in keys.values()]
    while left.any():
        first, inside = int(left.argmax()), left.copy()
        for column in columns:
            label = column[first]
            inside &= column == label if label == label else column != column
        inside[first] = True
        left &= ~inside
        yield ", ".join(str(column[first]) for column in columns), np.flatnonzero(inside)


def _thinned(x: Any, coef: Array, lower: Array, upper: Array) -> tuple[Any, ...]:
    if len(x) <= 2 * _MOST_STEPS:
        return x, coef, lower, upper
    starts = np.arange(_MOST_STEPS) * len(x) // _MOST_STEPS
    ends = np.column_stack([starts, np.append(starts[1:], len(x)) - 1]).ravel()
    least, most = np.fmin.reduceat, np.fmax.reduceat
    line = np.column_stack([least(coef, starts), most(coef, starts)]).ravel()
    return x[ends], line, least(lower, starts).repeat(2), most(upper, starts).repeat(2)


def _band(ax: Axes, x: Any, lower: Array, upper: Array, colour: str) -> None:
    """The huge intervals of the first few rows leave the picture, and do not flatten it."""
    bounds, widths = ax.dataLim.frozen(), upper - lower
    ax.fill_between(x, lower, upper, color=colour, alpha=0.18, linewidth=0)
    if (known := np.isfinite(widths)).any():
        usual = widths <= 3 * np.median(widths[known])
        ax.dataLim.set(bounds)
        ax.update_datalim([(0, lower[usual].min()), (0, upper[usual].max())], updatex=False)


def rolling(fits: Any, *, terms: Any = None, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """The coefficients of `fit_rolling` with their intervals: a line for each term and group.

    `terms` names those to draw. The default is all but the intercept. Up to 7 lines are drawn.
    """
    if not isinstance(fits, WindowFits):
        raise ArgumentTypeError("plot.rolling takes the result of plumbfit.fit_rolling.")
    names, coef = list(fits.names), fits.coef
    chosen = inputs.positions(names, _slopes(names) if terms is None else terms)
    axis, times = fits.times or ("Row", np.arange(len(coef)))
    bounds = fits.conf_int(level)
    fitted = (
        (group, rows)
        for group, rows in _groups(fits.keys, len(coef))
        if not np.isnan(coef[rows, chosen[0]]).all() or not np.isnan(coef[rows]).all()
    )
    series = list(islice(((g, rows, j) for g, rows in fitted for j in chosen), _MOST_LINES + 1))
    if not series:
        raise DataError("No window has a fit, so there is nothing to draw. See fits.status.")
    ax, lines = canvas.axes(ax), []
    for number, (group, rows, j) in enumerate(series[:_MOST_LINES]):
        if not (times[rows[1:]] >= times[rows[:-1]]).all():
            rows = rows[np.argsort(times[rows], kind="stable")]
        x, line, lower, upper = _thinned(times[rows], coef[rows, j], *bounds[rows, j].T)
        label = ": ".join(filter(None, [group, names[j] * (len(chosen) > 1 or not group)]))
        style = canvas.stroke(number, linewidth=1.4, label=canvas.text(label))
        lines += ax.plot(x, line, **style, gid="coef")
        _band(ax, x, lower, upper, style["color"])
    subject = f" of {canvas.text(names[chosen[0]], 24)}" if len(chosen) == 1 else ""
    canvas.label(ax, canvas.text(axis), f"Coefficient{subject}, with {100 * level:g}% interval")
    canvas.as_dates(ax) if times.dtype.kind == "M" else canvas.few_ticks(ax)
    if len(lines) > 1:
        canvas.legend(ax, lines)
    if len(series) > _MOST_LINES:
        canvas.note(ax, f"Only the first {count(_MOST_LINES, 'line')}")
    return ax
