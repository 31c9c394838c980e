"""What all plots share: axes, colours, and text that stays text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes

from plumbfit.errors import ArgumentTypeError, printable

# Okabe and Ito's palette for colour-blind readers. Each colour also has its own dashes and marker.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":", (0, (6, 1.5, 1, 1.5, 1, 1.5)), (0, (9, 3)))
_MARKERS = "osD^vPX"
GREY = "#666666"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # so that $ is a dollar sign


def axes(ax: Axes | None, height: float = 4.2) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6.4, height), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise ArgumentTypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def stroke(number: int, **more: Any) -> dict[str, Any]:
    colour, dashes = COLOURS[number % len(COLOURS)], _DASHES[number % len(_DASHES)]
    return {"color": colour, "linestyle": dashes, "linewidth": 1.8} | more


def marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def text(name: object, most: int = 48) -> str:
    """Printable, and cut in the middle, since names that are alike tend to differ at an end."""
    whole = printable(name)
    return whole if len(whole) <= most else f"{whole[: most // 2]}…{whole[-(most // 2) + 1 :]}"


def label(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(x, **LITERAL)
    ax.set_ylabel(y, **LITERAL)
    ax.spines[["top", "right"]].set_visible(False)


def note(ax: Axes, words: str) -> None:
    ax.set_title(words, loc="left", fontsize="small", color=GREY, **LITERAL)


def legend(ax: Axes, handles: Sequence[Any], place: Any = "best", **more: Any) -> None:
    # matplotlib would skip a label that starts with an underscore, so they are set afterwards.
    style = {"fontsize": "small", "edgecolor": "#cccccc", "handlelength": 3} | more
    box = ax.legend(handles, ["-"] * len(handles), loc=place, **style)
    for words, handle in zip(box.get_texts(), handles, strict=True):
        words.set(text=handle.get_label(), **LITERAL)


def guide(ax: Axes, x: float | None = None, y: float | None = None) -> None:
    """A faint line to compare with."""
    style: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": ":", "zorder": 1.5}
    if x is not None:
        ax.axvline(x, **style)
    if y is not None:
        ax.axhline(y, **style)


def as_dates(ax: Axes) -> None:
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def few_ticks(ax: Axes, integer: bool = False) -> None:
    """Long numbers would run into each other at matplotlib's usual spacing."""
    bins = 8 if 1 < np.abs(ax.get_xlim()).max() < 1e4 else 5
    ax.xaxis.set_major_locator(ticker.MaxNLocator(bins, integer=integer, steps=[1, 2, 5, 10]))
    ax.ticklabel_format(axis="x", scilimits=(-3, 6))
