"""Robust and clustered standard errors, and diagnostics, at 1,000,000 × 10."""

from functools import partial

import numpy as np
from harness import OURS, Case

N_ROWS, NAMES = 1_000_000, [f"x{j}" for j in range(10)]
FORMULA = "y ~ " + " + ".join(NAMES)


def make(n_clusters=1000):
    rng = np.random.default_rng(n_clusters)
    data = {name: rng.standard_normal(N_ROWS) for name in NAMES}
    data["y"] = sum(data.values()) + rng.standard_normal(N_ROWS) * (1 + np.abs(data["x0"]))
    return data | {"g": rng.integers(n_clusters, size=N_ROWS)}


def our_errors(data, **options):
    import pandas as pd

    import plumbfit

    frame = pd.DataFrame(data)
    return lambda: plumbfit.fit(FORMULA, frame, **options).stderr[1:]


def polars_ds_hc3(data):
    import polars as pl
    import polars_ds as pds

    frame = pl.DataFrame(data)
    query = pds.lin_reg_report(*NAMES, target="y", add_bias=True, std_err="hc3")
    return lambda: frame.select(query).to_series().struct.field("hc3_se").to_numpy()[:-1]


def pyfixest_clustered(data):
    import pandas as pd
    import pyfixest

    frame, lean = pd.DataFrame(data), {"copy_data": False, "store_data": False, "lean": True}
    return lambda: pyfixest.feols(FORMULA, frame, vcov={"CRV1": "g"}, **lean).se().to_numpy()[1:]


def our_diagnose(data):
    import plumbfit

    X, y = np.column_stack([data[name] for name in NAMES]), data["y"]
    fit = plumbfit.fit(X, y)
    return lambda: fit.diagnose(X, y).rows["cooks_distance"].to_numpy()


def statsmodels_influence(data):
    import statsmodels.api as sm

    result = sm.OLS(data["y"], sm.add_constant(np.column_stack([data[n] for n in NAMES]))).fit()

    def call():
        influence = result.get_influence()
        return (influence.hat_matrix_diag, influence.cooks_distance[0])[1]

    return call


CASES = [
    Case("HC3", make, {OURS: partial(our_errors, cov="HC3"), "polars-ds": polars_ds_hc3}, 3),
    *(
        Case(
            f"{n:,} clusters",
            partial(make, n),
            {OURS: partial(our_errors, cluster="g"), "pyfixest": pyfixest_clustered},
            3,
        )
        for n in (1000, 50_000)
    ),
    Case("diagnose", make, {OURS: our_diagnose, "statsmodels": statsmodels_influence}, 5),
]
