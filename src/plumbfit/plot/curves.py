"""Rows with fitted lines through them, and the effect of one column among several."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from plumbfit.design.base import Design
from plumbfit.errors import (
    DataError,
    OptionError,
    check_choice,
    listing,
    printable,
    quoted,
    suggestion,
)
from plumbfit.inference import effects
from plumbfit.inference.distributions import check_level
from plumbfit.inference.effects import Typical
from plumbfit.inference.pointwise import Sweep
from plumbfit.inference.scatter import Cloud
from plumbfit.plot import canvas, clouds, inputs
from plumbfit.results import prediction
from plumbfit.results.fit import Fit
from plumbfit.results.intervals import COLUMNS
from plumbfit.sources.base import Batch, Categories

_STEPS = 801
_MOST_TICKS = 20
_BANDS = {"mean": ("mean_lower", "mean_upper", 0.25), "new": ("lower", "upper", 0.1)}
_CHOICES = {"none": (), "mean": ("mean",), "new": ("new",), "both": ("mean", "new")}


def columns_of(fit: Fit) -> list[str]:
    return list(effects.without_effects(fit._record.design).wants(response=False))


@np.errstate(all="ignore")
def typical(fit: Fit, sweep: Sweep) -> Typical:
    if sweep.problem.is_sparse:
        raise OptionError(
            "The effect of a column is not drawn from a sparse X. Use plot.coefficients, or pass "
            "X.toarray()."
        )
    wants = fit._record.design.wants(response=False)
    if [want.is_numeric for want in wants.values()] == [True] and not fit._record.design.absorbed:
        return Typical({}, {})  # nothing is held, which saves a pass
    held = effects.typical(sweep, fit._record.n_used)
    if not held.values:
        raise DataError(inputs.NO_ROWS)
    return held


class Effect:
    """The rows along one column. They must be summarised before anything is drawn."""

    def __init__(self, fit: Fit, name: str, held: Typical) -> None:
        self.fit, self.name, self.held, self.levels = fit, name, held, held.levels.get(name)
        view = partial(effects.partial_residuals, name=name, held=held)
        self.cloud = Cloud(view, fit._record.n_used)
        self._dates: Sequence[str] = getattr(fit._record.design, "date_columns", ())

    @np.errstate(all="ignore")
    def curve(self, fit: Fit, x: Any, level: float = 0.95) -> dict[str, Any]:
        """The columns of `Fit.intervals`. For labels, x are the numbers of the levels."""
        design, found = effects.without_effects(fit._record.design), {}
        record = replace(fit._record, design=design)
        # A transform may have gaps between the rows' values, and so then has the line.
        known = np.isfinite(fit._predictor(design.encode(self._rows(design, x), response=False)))
        batch = self._rows(design, x[known])
        predicted = prediction.on_batch(record, fit._predictor, batch)
        columns = (
            fit._intervals.on_batch(batch, level, None, False) if not fit._record.is_special else {}
        )
        columns["fit"] = predicted.values + self.held.absorbed
        columns["fit"][predicted.undetermined] = np.nan
        for key in COLUMNS:
            found[key] = np.full(len(x), np.nan)
            found[key][known] = columns.get(key, np.nan)
        return found

    def _rows(self, design: Design, x: Any) -> Batch:
        column = x if self.levels is None else Categories(np.int32(np.round(x)), self.levels)  # type: ignore[arg-type]
        return effects.varying(design, self.name, column, self.held)

    @property
    def _steps(self) -> Any:
        if self.levels is None:
            return np.linspace(*self.cloud.extent[:2], _STEPS)
        return np.arange(float(len(self.levels)))

    def is_determined(self) -> bool:
        """Not if the column depends on others, so that it cannot vary while they stay."""
        record = self.fit._record
        if record.solution.dependence is None:
            return True
        if record.design.absorbed is not None:  # whether it moves a term that was left out
            design = effects.without_effects(record.design)
            terms = design.encode(self._rows(design, self._steps), response=False).columns()
            left_out = terms[record.solution.dependence.undetermined]
            return not (np.nanmax(left_out, axis=1) > np.nanmin(left_out, axis=1)).any()
        return bool(np.isfinite(self.curve(self.fit, self._steps)["fit"]).sum() > 1)

    def check_determined(self) -> None:
        if not self.is_determined():
            raise OptionError(
                f"The data do not determine the effect of {printable(self.name)}, because it "
                "depends on other columns. See fit.findings, and remove the redundant terms."
            )

    def others(self) -> str:
        """The values at which the other columns are held."""

        def show(name: str, value: Any) -> str:
            if name in self._dates and name not in self.held.levels:
                value = np.datetime64(int(value // 1), "D")
            shown = f"{value:.6g}" if isinstance(value, float) else canvas.text(value, 20)
            return f"{canvas.text(name, 20)} = {shown}"

        held = [show(*item) for item in self.held.values.items() if item[0] != self.name]
        if names := [canvas.text(name, 20) for name in self.fit.effects]:
            held.append(f"the mean effect of {listing(names)}")
        return listing(held, 4)

    def draw(
        self,
        ax: Axes | None,
        fits: Sequence[tuple[str, Fit]],
        residuals: bool = False,
        bands: Sequence[str] = ("mean",),
        level: float = 0.95,
    ) -> Axes:
        x = self._steps
        curves = [self.curve(fit, x, level) for _, fit in fits]
        clouds.draw(ax := canvas.axes(ax), self.cloud)
        if residuals:
            across, up = self.cloud.kept.table[:2]
            ends = np.array([[across, up], [across, self.curve(self.fit, across)["fit"]]])
            style: dict[str, Any] = {"color": canvas.GREY, "linestyle": "--", "linewidth": 0.8}
            segments = list(ends.transpose(2, 0, 1))
            ax.add_collection(LineCollection(segments, **style, zorder=1.7, gid="residuals"))
        lines, shown = [], []
        for number, ((name, _), curve) in enumerate(zip(fits, curves, strict=True)):
            style, at = canvas.stroke(number), x
            if self.levels is not None:
                style |= {"linestyle": "", "marker": canvas.marker(number), "mec": "white"}
                style |= {"markersize": 8 if len(x) <= _MOST_TICKS else 4}
                at = x + (number - (len(fits) - 1) / 2) * effects.JITTER / len(fits)
            style |= {"label": canvas.text(name), "gid": "fit", "zorder": 3}
            halo = clouds.HALO if self.cloud.n_rows > 300 and self.levels is None else []
            lines += ax.plot(at, curve["fit"], **style, path_effects=halo)
            shown += self._bands(ax, at, curve, bands, style["color"], level)
        if handles := lines if len(lines) > 1 else shown:
            canvas.legend(ax, handles, clouds.free_corner(self.cloud))
        self._label(ax)
        return ax

    def _bands(
        self, ax: Axes, x: Any, curve: Any, bands: Sequence[str], colour: str, level: float
    ) -> list[Any]:
        drawn: list[Any] = []
        for band in bands:
            lower, upper, alpha = _BANDS[band]
            if not np.isfinite(curve[lower]).any():
                continue
            subject = "the fit" if band == "mean" else "a new row"
            style: dict[str, Any] = {"color": colour, "gid": band, "zorder": 2}
            style["label"] = f"{100 * level:g}% interval for {subject}"
            if self.levels is None:
                drawn += [
                    ax.fill_between(x, curve[lower], curve[upper], alpha=alpha, lw=0, **style)
                ]
            else:
                drawn += [ax.vlines(x, curve[lower], curve[upper], linewidth=10 * alpha, **style)]
        return drawn

    def _label(self, ax: Axes) -> None:
        others, response = self.others(), canvas.text(self.fit.response, 32)
        canvas.label(ax, canvas.text(self.name), f"{response}, adjusted" if others else response)
        if others:
            canvas.note(ax, textwrap.fill(f"At {others}", 60))
        if self.levels is None:
            canvas.as_dates(ax) if self.name in self._dates else canvas.few_ticks(ax)
            return
        at = range(0, len(self.levels), -(-len(self.levels) // _MOST_TICKS))
        names = [canvas.text(self.levels[i], 20) for i in at]
        turn: dict[str, Any] = {}
        if max(map(len, names)) * len(names) > 45:
            turn = {"rotation": 40 if len(names) < 15 else 90, "fontsize": "small"}
            turn |= {"ha": "right", "va": "center", "rotation_mode": "anchor"}
        ax.set_xticks(at, names, **turn, **canvas.LITERAL)
        ax.set_xlim(-0.6, len(self.levels) - 0.4)


def _bands(band: str | None, level: float, fits: Sequence[Fit]) -> Sequence[str]:
    check_level(level)
    if band is None:
        return _CHOICES["mean" if len(fits) == 1 else "none"]
    check_choice("band", band, tuple(_CHOICES))
    for fit in fits if _CHOICES[band] else ():
        fit._record.refuse_special("A band")
    for fit in fits if "new" in _CHOICES[band] else ():
        if not fit._is_squared or {"weights", "sigma"} & set(fit._record.settings.sides):
            raise OptionError(
                'A band for new rows needs loss="squared" and no weights or sigma, since the '
                'spread of a new row is otherwise not known. Use band="mean".'
            )
    return _CHOICES[band]


def fitted(
    fits: Any,
    data: Any,
    y: Any = None,
    *,
    residuals: bool = False,
    band: str | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """The rows, with the lines of fits that have one predictor.

    Args:
        fits: A fit, a list of fits, or a dict of them by their labels.
        data: The rows, with `y` and `options` as for `Fit.diagnose`. They need not be the fit's.
        residuals: Join the rows to the first line by dashes.
        band: The intervals to shade: "mean", "new", "both" or "none". The default is "mean" for
            one fit, and "none" for several.
    """
    named = [(name, inputs.checked(fit)) for name, fit in inputs.labelled(fits)]
    first, bands = named[0][1], _bands(band, level, [fit for _, fit in named])
    columns = list(dict.fromkeys(name for _, fit in named for name in columns_of(fit)))
    if len(columns) != 1 or not columns_of(first):
        raise OptionError(
            f"plot.fitted needs one predictor, shared by all fits and present in the first, but "
            f"there {'are ' + listing(columns) if columns else 'is none'}. "
            "For one column among several, use plot.effect."
        )
    if len(responses := dict.fromkeys(fit.response for _, fit in named)) > 1:
        raise OptionError(
            f"Lines on one plot need the same response, but these have {listing(responses)}. "
            "Draw them apart."
        )
    if len(named) > 1 and any(fit._record.design.absorbed for _, fit in named):
        raise OptionError(
            "Rows are drawn less their absorbed effects, which belong to one fit. Draw the fits "
            "apart, or compare them with plot.coefficients."
        )
    sweep = inputs.open_rows(first, data, y, options, fitted)
    found = Effect(first, columns[0], typical(first, sweep))
    inputs.summarise(first, sweep, [found.cloud], own=False)
    if first._record.design.absorbed is not None:
        found.check_determined()
    return found.draw(ax, named, residuals, bands, level)


def effect(
    fit: Fit,
    data: Any,
    y: Any = None,
    *,
    term: str | None = None,
    residuals: bool = False,
    band: str | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """The prediction as one column varies, with the others at their median or commonest level.

    Each row is drawn at that prediction plus its residual. `term` is the column, or a term that
    has only one, such as "log(area)"; the default is the first. The rest is as for `fitted`.
    """
    columns = effects.columns_of_terms(inputs.checked(fit)._record.design)
    bands = _bands(band, level, [fit])
    if term is None and isinstance(y, str) and fit.formula:
        term, y = y, None  # a formula finds its own response
    if not columns:
        raise OptionError("This fit has no predictor, so there is no effect. Use plot.qq.")
    if term not in columns and term in fit.effects:
        raise OptionError(f"{printable(term)} is absorbed. Its effects are in fit.effects.")
    if term is not None and term not in columns:
        raise OptionError(f"The fit has no column {quoted(term)}. {suggestion(term, columns)}")
    sweep = inputs.open_rows(fit, data, y, options, effect)
    found = Effect(fit, columns_of(fit)[0] if term is None else columns[term], typical(fit, sweep))
    inputs.summarise(fit, sweep, [found.cloud], own=False)
    found.check_determined()
    return found.draw(ax, [("Fit", fit)], residuals, bands, level)
