"""Options drawn at random give one answer by NumPy in one block and by the kernels in batches."""

import sys

import numpy as np
import pytest
from findings import codes
from numpy.testing import assert_allclose

import plumbfit

TERMS = ["a", "b", "g", "C(k)", "a:g", "a:b", "I(b**2)", "ns(a, df=3)", "g:C(k)", "t", "offset(b)"]
LOSSES = ["squared"] * 3 + ["huber", plumbfit.Huber(0.5), plumbfit.Quantile(0.3), plumbfit.Power(3)]


def draw(seed):
    rng, n = np.random.default_rng(seed), 2500
    data = {
        "a": rng.standard_normal(n),
        "b": rng.uniform(1, 3, n).astype(np.float32),
        "t": 1.7e9 + np.arange(n),
        "g": rng.choice(list("pqr"), n),
        "k": rng.integers(4, size=n),
        "w": rng.integers(4, size=n),
        "firm": rng.integers(40, size=n),
    }
    data["y"] = data["a"] + (data["g"] == "q") + rng.standard_t(4, n)
    if rng.random() < 0.5:
        data["a"][rng.integers(n, size=20)] = np.nan
    terms = rng.choice(TERMS, rng.integers(2, 5), replace=False)
    formula = "y ~ " + rng.choice(["", "", "0 + "]) + " + ".join(terms)
    options = {"loss": LOSSES[rng.integers(len(LOSSES))]}
    options |= [{}, {"weights": "w"}, {"frequency": "w"}][rng.integers(3)]
    covariances = [{}, {"cluster": "firm"}, {"cluster": ["firm", "k"]}]
    covariances += [{"cov": "HC3"}] * 2 * (options["loss"] == "squared")
    covariances += [{"cov": "HAC", "lags": 3}] * ("frequency" not in options)
    return formula, data, options | covariances[rng.integers(len(covariances))]


def results(formula, data, options):
    fit = plumbfit.fit(formula, data, **options)
    found = {"objective": fit.objective, "nobs": fit.nobs, "rank": fit.rank}
    if "not-unique" in codes(fit):
        return found
    rows, new = fit.diagnose(data).rows, fit.intervals(data, weights=2.0)
    found |= {"coef": fit.coef, "leverage": rows["leverage"], "cooks": rows["cooks_distance"]}
    if not isinstance(options["loss"], plumbfit.Quantile):  # its two side fits may not be unique
        found |= {"stderr": fit.stderr, "upper": new["mean_upper"]}
    return found | {"fit": new["fit"], "extrapolated": new["extrapolated"].to_numpy() * 1.0}


@pytest.mark.parametrize("seed", range(60))
def test_the_route_does_not_change_the_result(seed, monkeypatch):
    problem = draw(seed)
    expected = results(*problem)
    limits = {"SMALL_CELLS": 500, "_LEAST_CELLS": 4000, "_MOST_COPIED_CELLS": 4000}
    for name, module in list(sys.modules.items()):
        for limit in limits.keys() & vars(module) if name.startswith("plumbfit.") else ():
            monkeypatch.setattr(module, limit, limits[limit])
    found = results(*problem)
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert_allclose(found[name], value, rtol=1e-7, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("solver", ["qr", "svd"])
@pytest.mark.parametrize("formula", ["y ~ a + t + g", "y ~ 0 + a + g", "y ~ a:g + t"])
def test_textbook_solvers_reduce_long_data_as_they_read_it(solver, formula):
    rng, n = np.random.default_rng(5), 70_001
    data = {"a": rng.normal(size=n), "t": 1e9 + rng.random(n), "g": rng.choice(list("pqr"), n)}
    data["y"] = data["a"] + (data["t"] - 1e9) + (data["g"] == "q") + rng.normal(size=n)
    data["w"] = rng.integers(3, size=n) * 1.5
    data["a"][::97] = np.nan
    found = plumbfit.fit(formula, data, weights="w", solver=solver)
    exact = plumbfit.fit(formula, data, weights="w")
    assert found.dropped == exact.dropped
    assert_allclose(found.stderr, exact.stderr, rtol=1e-11)
    assert_allclose(found.coef / exact.stderr, exact.tvalues, rtol=1e-11, atol=1e-10)
    assert_allclose(found.predict(data), exact.predict(data), rtol=0, atol=1e-11)


def test_the_svd_of_long_data_finds_constant_and_repeated_columns():
    rng, n = np.random.default_rng(6), 50_000
    x, weights = rng.normal(size=n), rng.random(n)
    found = plumbfit.fit(
        np.column_stack([x, np.full(n, 0.1), 2 * x]), 3 + 5 * x, weights=weights, solver="svd"
    )
    assert found.rank == 2
    assert_allclose(found.coef, [3, 1, 0, 2], atol=1e-13)
