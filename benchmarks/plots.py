"""Plots of 10,000,000 rows, from the fit to a PNG. Each has 3 s, which stands in for a peer."""

import io
import os
from functools import partial

import numpy as np
from harness import OURS, Case

N_ROWS, SECONDS = int(os.environ.get("PLUMBFIT_PLOT_ROWS", 10_000_000)), 3.0


def make():
    rng = np.random.default_rng(0)
    data = {name: rng.standard_normal(N_ROWS) for name in "abc"}
    data["g"] = rng.integers(10, size=N_ROWS)
    data["y"] = sum(data.values()) + rng.standard_t(5, N_ROWS)
    return data


def drawing(name, formula, data):
    """Its answer is the number of rows that the picture shows."""
    from matplotlib import pyplot

    import plumbfit

    pyplot.switch_backend("agg")
    fit = plumbfit.fit(formula, data)

    def call():
        ax = np.ravel(getattr(plumbfit.plot, name)(fit, data))[0]
        ax.figure.savefig(io.BytesIO(), format="png")
        pyplot.close(ax.figure)
        return ax.images[0].get_array().data.sum() if ax.images else N_ROWS

    return call


def case(name, formula="y ~ a + b + c + C(g)"):
    contenders = {OURS: partial(drawing, name, formula), "limit": lambda _: (SECONDS, None)}
    return Case(f"plot.{name}", make, contenders, 1, truth=lambda _: N_ROWS)


CASES = [
    case("fitted", "y ~ a"),
    *map(case, ["effect", "residuals", "qq", "scale_location", "leverage", "diagnostics"]),
    case("surface"),
]
