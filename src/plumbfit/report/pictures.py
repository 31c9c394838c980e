"""The report's plots, as SVG images of a bounded size."""

from __future__ import annotations

import io
import urllib.parse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from plumbfit import plot
from plumbfit.inference.pointwise import Sweep
from plumbfit.plot import canvas, checks, curves, estimates, inputs
from plumbfit.results.fit import Fit

MOST_EFFECTS = 6
_WIDTH, _HEIGHT = 4.6, 3.4  # inches: the text is still legible at the width of a phone
_MOST_BYTES = 140_000
# Text is left to the browser, whose fonts cover more scripts. The salt makes every run alike.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "plumbfit"}
_CHECKS = {
    "residuals": ("Residuals", "A bend means that the model misses a curve."),
    "qq": ("Normal Q-Q", "Normal residuals follow the line."),
    "scale_location": ("Scale and location", "A slope means that the spread is not constant."),
    "leverage": ("Leverage", "Rows far right and far from 0 move the fit most."),
}


@dataclass(frozen=True, slots=True)
class Picture:
    section: str
    title: str
    caption: str
    address: str  # a data: URL


def _address(draw: Callable[[Axes], object], height: float) -> str:
    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    draw(figure.add_subplot())
    for dpi in (170, 110, 60):  # of the rows; lines and text are vectors
        out = io.BytesIO()
        figure.savefig(out, format="svg", dpi=dpi, metadata={"Date": None, "Creator": None})
        figure.set_layout_engine("none")
        text = urllib.parse.quote(b" ".join(out.getvalue().splitlines()), safe=" /+=:;,()")
        if len(text) <= _MOST_BYTES:
            break
    return f"data:image/svg+xml,{text.strip()}"


def of(fit: Fit, sweep: Sweep) -> list[Picture]:
    """The most telling first. It raises unless the rows are those of the fit."""
    columns = [] if sweep.problem.is_sparse else curves.columns_of(fit)
    columns.sort(key=estimates.zeros_of(fit).__contains__)  # those with a flat effect come last
    held = curves.typical(fit, sweep) if columns else None
    effects = [curves.Effect(fit, name, held) for name in columns[:MOST_EFFECTS] if held]
    found = {name: checks.CHECKS[name].summary(fit) for name in checks.available(fit)}
    inputs.summarise(fit, sweep, [*found.values(), *(e.cloud for e in effects)], own=True)

    pictures = []

    def add(
        section: str, title: str, caption: str, draw: Callable[[Axes], object], height: float
    ) -> None:
        pictures.append(Picture(section, title, caption, _address(draw, height)))

    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # matplotlib only measures the text
        for name, summary in found.items():
            draw = partial(checks.CHECKS[name].draw, summary, fit, sweep, 3)
            add("checks", *_CHECKS[name], draw, _HEIGHT)
        if len(fit.names) - fit._record.design.intercept > 1:
            height = estimates.height_for(len(estimates.default_terms([fit])[0]) + 1)
            caption = "Each is in the units of its own term."
            add("table", "Coefficients", caption, lambda ax: plot.coefficients(fit, ax=ax), height)
        if fit.penalty is not None and fit.penalty.path is not None:
            words = "Cross-validation", "The error on rows that were held out."
            add("checks", *words, lambda ax: plot.cross_validation(fit, ax=ax), _HEIGHT)
        if fit.history is not None:
            words = "Gradient descent", "The loss at each step."
            add("checks", *words, lambda ax: plot.convergence(fit, ax=ax), _HEIGHT)
        for effect in effects:
            if effect.is_determined():
                title = canvas.text(effect.name, 80)
                add("effects", title, "", partial(effect.draw, fits=[("Fit", fit)]), _HEIGHT)
    return pictures
