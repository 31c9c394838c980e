"""`fit(X, y)` with standard errors, beside the peers."""

from functools import partial

import numpy as np
from harness import OURS, Case, NoAnswer, best_time


def make(n, p, kind="plain", layout="C"):
    rng = np.random.default_rng(n + p)
    X = rng.standard_normal((n, p))
    if kind == "condition 1e6":
        X = X * np.logspace(0, -6, p) @ np.linalg.qr(rng.standard_normal((p, p)))[0]
    if kind == "scales and offsets":
        X = (X + rng.uniform(-100, 100, p)) * 10 ** rng.uniform(-3, 3, p)
    y = 1 + X @ rng.standard_normal(p) + rng.standard_normal(n) * (1e-4 if "1e6" in kind else 1)
    return X, y, layout


def in_layout(X, y, layout):
    if layout == "pandas":
        import pandas as pd

        return pd.DataFrame(X).add_prefix("x"), pd.Series(y)
    if layout == "polars":
        import polars as pl

        return pl.DataFrame(np.asfortranarray(X)), pl.Series(y)
    return np.asarray(X, order=layout), y


def weighted(slopes, X):
    return slopes * X[:1000].std(axis=0)


def truth(data):
    """A float64 solution, corrected with residuals in the processor's extended precision."""
    X, y, _ = data
    mean = X.mean(axis=0)
    centred = X - mean
    lengths = np.linalg.norm(centred, axis=0)
    gram = centred.T @ centred / np.outer(lengths, lengths)
    slopes = np.zeros(X.shape[1], dtype=np.longdouble)
    for _ in range(6 if np.linalg.cond(gram) > 1e4 else 2):
        parts = [slice(start, start + 10_000) for start in range(0, len(y), 10_000)]
        residuals = np.concatenate([y[s] - X[s].astype(np.longdouble) @ slopes for s in parts])
        residuals -= residuals.mean()
        gradient = sum(residuals[s] @ (X[s].astype(np.longdouble) - mean) for s in parts)
        slopes += np.linalg.solve(gram, (gradient / lengths).astype(float)) / lengths
    return weighted(slopes.astype(float), X)


def contender(prepare):
    """Weighing the slopes for the check happens outside the timed call."""

    def measure(data):
        seconds, slopes = best_time(prepare(*data))
        return seconds, weighted(np.ravel(slopes), data[0])

    return measure


@contender
def ours(X, y, layout):
    import plumbfit

    X, y = in_layout(X, y, layout)

    def call():
        fit = plumbfit.fit(X, y)
        return (fit.coef, fit.stderr)[0][1:]

    return call


@contender
def polars_ds(X, y, layout):
    from polars_ds.linear_models import LR

    return lambda: LR(has_bias=True, solver="cholesky").fit(X, y[:, None]).coeffs()


def in_frame(X, y):
    import polars as pl

    frame = pl.DataFrame(np.asfortranarray(X))
    return frame.with_columns(y=y), frame.columns


@contender
def polars_ds_frame(X, y, layout):
    import polars_ds as pds

    frame, names = in_frame(X, y)
    query = pds.lin_reg(*names, target="y", add_bias=True, solver="cholesky", null_policy="ignore")
    if frame.select(query).item() is None:
        raise NoAnswer("gives null")
    return lambda: frame.select(query).item().to_numpy()[:-1]


@contender
def polars_ds_report(X, y, layout):
    import polars_ds as pds

    frame, names = in_frame(X, y)
    query = pds.lin_reg_report(*names, target="y", add_bias=True)
    return lambda: frame.select(query).to_series().struct.field("beta").to_numpy()[:-1]


@contender
def intelex(X, y, layout):
    from sklearnex.linear_model import LinearRegression

    return lambda: LinearRegression(copy_X=False).fit(X, y).coef_


@contender
def scikit_learn(X, y, layout):
    from sklearn.linear_model import LinearRegression

    return lambda: LinearRegression().fit(X, y).coef_


@contender
def statsmodels(X, y, layout):
    import statsmodels.api as sm

    X = sm.add_constant(X)

    def call():
        result = sm.OLS(y, X, hasconst=True).fit()
        return (result.params, result.bse)[0][1:]

    return call


FAST = {"polars-ds": polars_ds, "polars-ds on a frame": polars_ds_frame, "intelex": intelex}
SLOW = {"scikit-learn": scikit_learn, "statsmodels": statsmodels}
WITH_ERRORS = {"polars-ds report": polars_ds_report, "statsmodels": statsmodels}


def case(n, p, target, peers=FAST, kind="plain", layout="C"):
    notes = [note for note in (kind, layout) if note not in ("plain", "C")]
    name = ", ".join([f"{n:,} × {p:,}", *notes]).replace(", F", ", Fortran order")
    data = partial(make, n, p, kind, layout)
    return Case(
        name, data, {OURS: ours, **peers}, target, truth, digits=11 if "1e6" in kind else 12
    )


CASES = [
    case(5_000_000, 5, 4, FAST | SLOW),
    case(2_000_000, 20, 3, FAST | SLOW),
    case(1_000_000, 100, 2.5, FAST | SLOW),
    case(100_000, 1000, 1.5, FAST | SLOW),
    case(2_000_000, 20, 1, kind="condition 1e6"),
    case(10_000, 10, 2, WITH_ERRORS),
    case(100, 3, 1.5, {"statsmodels": statsmodels}),
    case(3_333_331, 7, 3.7),
    case(1_500_001, 30, 2.9),
    case(1_000_003, 70, 2.6),
    case(300_007, 300, 2),
    case(5_000_000, 5, 4, kind="scales and offsets"),
    case(2_000_000, 20, 3, kind="scales and offsets"),
    case(100, 3, 1.5, {"statsmodels": statsmodels}, kind="scales and offsets"),
    *(case(5_000_000, 5, 4, layout=layout) for layout in ("F", "pandas", "polars")),
    *(case(1_000_000, 100, 2.5, layout=layout) for layout in ("F", "pandas", "polars")),
]
