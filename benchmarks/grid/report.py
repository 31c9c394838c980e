"""The grid as a table and as a chart."""

import numpy as np
from harness import show as milliseconds

from grid.features import EVERY

_COLOURS = ("#0072B2", "#E69F00", "#009E73")


def mean_ratio(cells):
    return np.exp(np.mean([np.log(cell.ratio) for cell in cells]))


def _text(ratio):
    text = f"{ratio:.0f}" if ratio >= 9.95 else f"{ratio:.1f}"
    return f"**{ratio:.2f}**" if ratio < 1 else text


def show(cells):
    print(f"| Feature | {' | '.join(EVERY)} |\n|---|{'--:|' * len(EVERY)}")
    for feature in dict.fromkeys(cell.feature for cell in cells):
        own = [[c for c in cells if (c.feature, c.interface) == (feature, i)] for i in EVERY]
        print(
            f"| {feature} | {' | '.join(' '.join(_text(c.ratio) for c in some) for some in own)} |"
        )
    slower = sorted((cell for cell in cells if cell.ratio < 1), key=lambda cell: cell.ratio)
    print(f"\nGeometric mean of {len(cells)} cells: {mean_ratio(cells):.2f} (target 3)")
    for size in dict.fromkeys(cell.size for cell in cells):
        print(f"At {size:,} rows: {mean_ratio([c for c in cells if c.size == size]):.2f}")
    print(f"Slower than the peer: {len(slower)} (target 0)\n")
    for c in slower:
        print(
            f"- {c.ratio:.2f} {c.feature}, {c.interface}, {c.size:,} rows: "
            f"{milliseconds(c.seconds)} ms against {milliseconds(c.peer_seconds)} for {c.peer}"
        )


def draw(cells, path):
    from matplotlib.figure import Figure

    names = dict.fromkeys(cell.feature for cell in cells)
    names = sorted(names, key=lambda name: mean_ratio([c for c in cells if c.feature == name]))
    figure = Figure((7.5, 1.4 + 0.25 * len(names)), layout="constrained")
    ax = figure.subplots()
    for k, size in enumerate(dict.fromkeys(cell.size for cell in cells)):
        own = [cell for cell in cells if cell.size == size]
        places = [names.index(cell.feature) + (1 - k) * 0.22 for cell in own]
        style = {"color": _COLOURS[k % 3], "marker": "os^"[k % 3], "s": 12, "alpha": 0.8}
        ax.scatter([c.ratio for c in own], places, label=f"about {size:,} rows", **style)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xscale="log", xlabel="Times as fast as the fastest peer; a mark for each interface")
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(-0.7, len(names) - 0.3)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.grid(color="0.92")
    ax.set_axisbelow(True)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)
