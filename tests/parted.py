"""Rows to be cut into files or partitions, and the fits that must not notice the cuts."""

from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from plumbfit import GradientDescent, Huber, Power, Quantile

MODELS = {
    "classical": ("y ~ x + g", {}),
    "weights": ("y ~ x * g", {"weights": "w"}),
    "frequency": ("y ~ x + C(firm)", {"frequency": "w"}),
    "sigma": ("y ~ x", {"sigma": 0.5}),
    "learned": ("log(y) ~ scale(x) + ns(z, df=4) + g", {}),
    "polynomial": ("y ~ poly(x, 3) + bs(z, df=4)", {}),
    "own function": ("y ~ f(x)", {"functions": {"f": np.tanh}}),
    "collinear": ("y ~ x + I(2 * x) + g", {}),
    "HC1": ("y ~ x + g", {"cov": "HC1"}),
    "HC3": ("y ~ x + g", {"cov": "HC3"}),
    "HAC": ("y ~ x + g", {"cov": "HAC", "lags": 7}),
    "cluster": ("y ~ x + g", {"cluster": "firm"}),
    "two clusters": ("y ~ x", {"cluster": ["firm", "g"]}),
    "huber": ("y ~ x + g", {"loss": "huber"}),
    "fixed huber": ("y ~ x", {"loss": Huber(delta=1.0), "cluster": "firm"}),
    "quantile": ("y ~ x + z", {"loss": Quantile(0.3)}),
    "power": ("y ~ x", {"loss": Power(4)}),
    "descent": ("y ~ x", {"solver": GradientDescent()}),
}
AWKWARD = {
    "tiny units": ("y ~ tiny", {}),
    "huge units": ("y ~ huge + g", {}),
    "timestamps": ("y ~ time + I(time**2)", {}),
    "dependent": ("y ~ i + kelvin", {}),
    "dropped": ("y ~ i + kelvin + g", {"collinear": "drop"}),
    "constant": ("y ~ i + one", {}),
    "zero weights": ("wild ~ i + g", {"weights": "late_zero"}),
    "tiny weights": ("y ~ i", {"weights": "tiny"}),
    "full leverage": ("y ~ i + g", {"cov": "HC3"}),
    "exact": ("kelvin ~ 0 + i + one", {"cov": "none"}),
}


def rows(n, seed=0):
    """The level `a`, which sorts first, is only in the last rows. A few values are missing."""
    rng = np.random.default_rng(seed)
    x, z = rng.standard_normal((2, n))
    g = rng.choice(["b", "c", "d"], n)
    g[-4:] = "a"
    y = 50 + 2 * x + z**2 + (g == "c") + rng.standard_t(5, n)
    x[[3, n // 2]] = np.nan
    sides = {"w": rng.integers(1, 4, n), "firm": rng.integers(12, size=n)}
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g} | sides)


def pitfall_rows():
    i = np.arange(20.0)
    return pd.DataFrame({"y": 1 + 2 * i + np.sin(i), "i": i, "g": [*"bc" * 9, "b", "a"]})


def awkward_rows():
    data = pitfall_rows()
    i = data.i
    units = {"tiny": 1e-16 * i, "huge": 1e200 * i, "time": 1.7e9 + i, "kelvin": i + 273.15}
    return data.assign(**units, one=1.0, late_zero=1.0 * (i < 15), wild=data.y.where(i < 15, 1e6))


def pitfall_answer():
    data = pitfall_rows()
    X = np.column_stack([np.ones(20), data.i, data.g == "b", data.g == "c"])
    coef, (squares,), *_ = np.linalg.lstsq(X, data.y)
    return coef, np.sqrt(squares / 16 * np.linalg.inv(X.T @ X).diagonal())


def cut(frame, *at):
    return [frame.iloc[a:b] for a, b in pairwise([0, *at, len(frame)])]


def in_chunks(frame, size):
    """With an empty one in front."""
    return cut(frame, *range(0, len(frame), size))


def assert_same_fit(found, expected):
    assert list(found.names) == list(expected.names)
    assert (found.nobs, found.df_inference) == (expected.nobs, expected.df_inference)
    assert_allclose(found.coef, expected.coef, rtol=1e-9)
    assert_allclose(found.stderr, expected.stderr, rtol=1e-9)


def assert_same_diagnosis(found, expected):
    for ours, theirs in zip(found.tests, expected.tests, strict=True):
        assert_allclose(ours.statistic, theirs.statistic, rtol=1e-9)
    for name in ("leverage", "cooks_distance", "studentized"):
        assert_allclose(found.rows[name], expected.rows[name], rtol=1e-8)
