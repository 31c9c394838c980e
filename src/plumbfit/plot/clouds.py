"""Draw rows: as points if they are few, and else as density, with the extreme ones as points."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
from matplotlib import colors, patheffects, ticker
from matplotlib.axes import Axes

from plumbfit.inference.scatter import Cloud
from plumbfit.plot import canvas

HALO = [patheffects.withStroke(linewidth=3.2, foreground="white")]  # sets a line off from the rows
_INK = "#44525e"
_FILE = re.compile(r"^(\w+ [\d,]+) of .*")  # the name of the file would be on every label
# It starts well above white, so that a cell with two rows can be seen.
_SHADES = colors.LinearSegmentedColormap.from_list("rows", ["#b4bfc9", "#66798a", "#14202b"])


def dots(ax: Axes, x: object, y: object, size: float, alpha: float = 0.8) -> None:
    style = {"c": _INK, "alpha": alpha, "linewidths": 0, "gid": "rows", "zorder": 1.8}
    ax.scatter(x, y, size, rasterized=np.size(x) > 300, **style)  # type: ignore[arg-type]


def draw(ax: Axes, cloud: Cloud) -> None:
    x, y = cloud.points
    if not cloud.is_dense:
        crowd = max(len(x), 100) / 100
        dots(ax, x, y, 22 / crowd**0.35, 0.85 / crowd**0.2)
        return
    image = ax.imshow(
        np.ma.masked_less(cloud.grid, 2),  # a row that is alone in its cell is a point
        cmap=_SHADES,
        norm=colors.LogNorm(1, max(cloud.grid.max(), 10)),
        extent=cloud.extent,
        origin="lower",
        aspect="auto",
        interpolation="nearest",
        gid="density",
    )
    image.sticky_edges.x.clear()
    image.sticky_edges.y.clear()
    dots(ax, x, y, 4.5, 0.55)
    ax.autoscale()
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.02, 0.0, 0.025, 1.0)))
    bar.set_label("Rows in a cell", fontsize="small")
    bar.ax.yaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    bar.ax.tick_params(labelsize="small")
    bar.minorticks_off()


def free_corner(cloud: Cloud) -> str:
    """For a legend. matplotlib's own choice would not see the density."""
    if not cloud.is_dense:
        return "best"
    height, width = cloud.grid.shape
    rows = {"upper": slice(-height // 4, None), "lower": slice(height // 4)}
    columns = {"left": slice(width // 2), "right": slice(width // 2, None)}
    corners = {f"{a} {b}": cloud.grid[rows[a], columns[b]].sum() for a in rows for b in columns}
    return min(corners, key=corners.__getitem__)


def worst(cloud: Cloud, number: int) -> list[tuple[float, float, str]]:
    x, y, score = cloud.kept.table[:3, :number]
    return [(x[i], y[i], cloud.kept.place(i)) for i in range(len(x)) if score[i] > 0]


def name_rows(ax: Axes, rows: Sequence[tuple[float, float, str]]) -> None:
    """Ring each row, and set its name towards the middle, clear of the other names."""
    if not rows:
        return
    x, y, _ = zip(*rows, strict=True)
    ax.scatter(x, y, 55, facecolors="none", edgecolors=canvas.COLOURS[0], zorder=3, gid="worst")
    ax.autoscale_view()
    size = np.array(ax.bbox.size) * 72 / ax.figure.dpi  # in points, as the offsets are
    spots = ax.transLimits.transform(np.column_stack([x, y])) * size
    taken = [(spot[0] - 4, spot[0] + 4, spot[1]) for spot in spots]
    for (*point, place), (across, up) in zip(rows, spots, strict=True):
        words = canvas.text(_FILE.sub(r"\1", place), 30)
        side, step = (1 if across < size[0] / 2 else -1), (11 if up < size[1] / 2 else -11)
        start, stop = sorted([across + 9 * side, across + (9 + 5 * len(words)) * side])
        lift = 0
        while any(a < stop and start < b and abs(up + lift - c) < 10 for a, b, c in taken):
            lift += step
        taken.append((start, stop, up + lift))
        leader = {"arrowstyle": "-", "color": canvas.GREY, "lw": 0.6, "relpos": (side < 0, 0.5)}
        ax.annotate(
            words,
            (point[0], point[1]),
            (9 * side, lift),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize=8,
            bbox={"boxstyle": "square,pad=0.1", "fc": "white", "ec": "none", "alpha": 0.8},
            arrowprops=leader if lift else None,
            in_layout=False,
            **canvas.LITERAL,
        )
