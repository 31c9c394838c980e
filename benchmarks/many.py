"""Groups and rolling windows, on 1,000,000 × 5."""

from functools import partial

import numpy as np
from harness import OURS, Case

N_ROWS, NAMES = 1_000_000, [f"x{j}" for j in range(5)]
FORMULA = "y ~ " + " + ".join(NAMES)
CHECKED = 200  # fits, whose answers come from NumPy one by one


def make(n_groups=1, as_text=False):
    import polars as pl

    rng = np.random.default_rng(n_groups)
    data = {name: rng.standard_normal(N_ROWS) for name in NAMES}
    data["y"] = sum(data.values()) + rng.standard_normal(N_ROWS)
    frame = pl.DataFrame(data | {"g": rng.permutation(N_ROWS) % n_groups})
    return frame.with_columns(g="shop" + pl.col.g.cast(str).str.zfill(6)) if as_text else frame


def slopes(rows):
    X = np.column_stack([rows[NAMES].to_numpy(), np.ones(len(rows))])
    return np.linalg.lstsq(X, rows["y"].to_numpy())[0][:-1]


def group_truth(frame):
    return [slopes(frame.filter(g=label)) for label in frame["g"].unique().sort()[:CHECKED]]


def our_groups(frame):
    import plumbfit

    return lambda: plumbfit.fit_groups(FORMULA, frame, by="g").coef[:CHECKED, 1:]


def grouped(frame, query):
    def call():
        found = frame.group_by("g").agg(query.alias("coef"))
        return found.bottom_k(CHECKED, by="g").sort("g")["coef"]

    return call


def polars_ds_groups(frame):
    import polars_ds as pds

    call = grouped(frame, pds.lin_reg(*NAMES, target="y", add_bias=True, solver="cholesky"))
    return lambda: np.array(call().to_list())[:, :-1]


def our_rolling(frame, window):
    import plumbfit

    return lambda: plumbfit.fit_rolling(FORMULA, frame, window).coef[-CHECKED:, 1:]


def polars_ds_rolling(frame, window):
    import polars_ds as pds

    query = pds.rolling_lin_reg(*NAMES, target="y", window_size=window, add_bias=True)
    return lambda: np.array(
        frame.select(query).to_series().tail(CHECKED).struct.field("coeffs").to_list()
    )[:, :-1]


def polars_ols_rolling(frame, window):
    import polars as pl
    import polars_ols  # noqa: F401

    query = pl.col("y").least_squares.rolling_ols(
        *NAMES, window_size=window, add_intercept=True, mode="coefficients"
    )
    return lambda: frame.select(query).to_series().tail(CHECKED).struct.unnest().to_numpy()[:, :-1]


def window_truth(frame, window):
    return [slopes(frame[stop - window : stop]) for stop in range(N_ROWS - CHECKED + 1, N_ROWS + 1)]


def groups(n_groups, as_text=False):
    name = f"{n_groups:,} groups" + ", with text labels" * as_text
    contenders = {OURS: our_groups, "polars-ds": polars_ds_groups}
    return Case(name, partial(make, n_groups, as_text), contenders, 4, group_truth, 12)


def rolling(window):
    own = {OURS: our_rolling, "polars-ds": polars_ds_rolling, "polars-ols": polars_ols_rolling}
    contenders = {name: partial(prepare, window=window) for name, prepare in own.items()}
    truth = partial(window_truth, window=window)
    return Case(f"Windows of {window:,} rows", make, contenders, 3, truth, 12)


CASES = [
    groups(10_000),
    groups(100_000),
    groups(10_000, as_text=True),
    groups(100_000, as_text=True),
    *map(rolling, [60, 1000, 100_000]),
]
