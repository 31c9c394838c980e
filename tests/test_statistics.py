"""Everything that a Fit reports, against statsmodels and rational arithmetic."""

import math

import exact
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from samples import i, w, y, y2, z

import plumbfit

X = np.c_[i, z]
THEIR_NAMES = {
    "coef": "params",
    "stderr": "bse",
    "r2": "rsquared",
    "adj_r2": "rsquared_adj",
    "loglik": "llf",
    "objective": "ssr",
} | {n: n for n in ["tvalues", "pvalues", "nobs", "df_resid", "df_model", "fvalue", "f_pvalue"]}


@pytest.mark.parametrize("solver", ["auto", "normal", "qr", "svd"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n", [30, 40_000])
def test_statistics_agree_with_statsmodels(n, weighted, intercept, solver):
    rng = np.random.default_rng(n)
    terms = rng.standard_normal((n, 3)) + np.arange(3)
    response = (1 + terms @ [1, 0, -2]) * 3 / math.sqrt(n) + rng.standard_normal(n)
    weights = rng.uniform(0.1, 5, n) if weighted else None
    fit = plumbfit.fit(terms, response, weights=weights, intercept=intercept, solver=solver)
    theirs = sm.WLS(response, exact.with_ones(terms, intercept), weights if weighted else 1.0).fit()
    for name, other in THEIR_NAMES.items():
        assert_allclose(getattr(fit, name), getattr(theirs, other), rtol=1e-9, err_msg=name)
    assert_allclose(fit.sigma**2, theirs.scale, rtol=1e-12)
    assert_allclose(fit.cov, theirs.cov_params(), rtol=1e-9)
    assert_allclose(fit.conf_int(0.9), theirs.conf_int(0.1), rtol=1e-9)
    # statsmodels does not count sigma as a parameter.
    assert_allclose([fit.aic, fit.bic], [theirs.aic + 2, theirs.bic + math.log(n)], rtol=1e-12)
    assert_allclose(fit.predict(terms), theirs.fittedvalues, atol=1e-12)
    assert_allclose(fit.residuals(terms, response), theirs.resid, atol=1e-12)
    columns = [theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues, theirs.conf_int()]
    assert_allclose(fit.table().drop("term").to_numpy(), np.column_stack(columns), rtol=1e-9)


def test_covariances_of_an_ill_conditioned_fit_keep_twelve_digits():
    terms = np.c_[2000 + i, (2000 + i) ** 2, (2000 + i) ** 3]
    A = exact.rational(exact.with_ones(terms))
    cov = exact.floats((A.transpose() * A).inv()) * exact.solve(terms, y).sigma ** 2
    assert_allclose(plumbfit.fit(terms, y).cov, cov, rtol=1e-12)


def test_rows_of_zero_weight_count_nowhere():
    fit = plumbfit.fit(i, np.where(i < 15, y, 1e6), weights=np.where(i < 15, w, 0))
    answer = exact.solve(i[:15], y[:15], w[:15])
    assert (fit.nobs, fit.df_resid) == (15, 13)
    assert_allclose([fit.coef, fit.stderr], [answer.coef, answer.stderr], rtol=1e-12)


@pytest.mark.parametrize("unit", [1e-20, 1e-300, 1e300])
def test_the_scale_of_the_weights_changes_only_sigma(unit):
    fit, answer = plumbfit.fit(i, y, weights=unit * w), exact.solve(i, y, w)
    assert_allclose([fit.coef, fit.stderr], [answer.coef, answer.stderr], rtol=1e-12)
    assert_allclose(fit.sigma, answer.sigma * math.sqrt(unit), rtol=1e-12)
    assert_allclose(fit.loglik, sm.WLS(y, exact.with_ones(i), w).fit().llf, rtol=1e-11)


@pytest.mark.parametrize(
    "wrap",
    [
        np.asarray,
        lambda v: pd.Series(v, [0] * 20),
        pl.Series,
        lambda v: pl.Series(v).fill_nan(None),
    ],
)
def test_a_gap_anywhere_drops_the_whole_row(wrap):
    x, response, weights = (wrap(np.where(i == k, np.nan, v)) for k, v in [(5, i), (2, y), (9, w)])
    fit, rows = plumbfit.fit(x, response, weights=weights), ~np.isin(i, [2, 5, 9])
    answer = exact.solve(i[rows], y[rows], w[rows])
    assert (fit.nobs, fit.dropped["missing"]) == (17, 3)
    assert_allclose([fit.coef, fit.stderr], [answer.coef, answer.stderr], rtol=1e-12)


def test_r2_without_an_intercept_is_uncentred_and_says_so():
    fit, response = plumbfit.fit(i, y + 100, intercept=False), y + 100
    assert_allclose(fit.r2, (i @ response) ** 2 / (i @ i) / (response @ response), rtol=1e-13)
    assert "uncentred" in str(fit.summary()).lower()


@pytest.mark.parametrize("n", [20, 200_000])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_constant_response_has_no_r2(n, weighted):
    fit = plumbfit.fit(np.arange(n), np.full(n, 0.1), weights=np.resize(w, n) if weighted else None)
    assert math.isnan(fit.r2)
    assert_allclose(fit.coef, [0.1, 0], atol=1e-16)


@pytest.mark.parametrize("n", [20, 200_000])
def test_rounding_is_no_residual_but_a_little_more_is(n):
    x = np.random.default_rng(0).uniform(1, 2, n)
    assert plumbfit.fit(x, 0.7 + 0.3 * x).sigma == 0
    noisy = 0.7 + 0.3 * x[:20] + 1e-14 * (-1) ** i
    fit, answer = (
        plumbfit.fit(np.resize(x[:20], n), np.resize(noisy, n)),
        exact.solve(x[:20], noisy),
    )
    assert_allclose(fit.objective, answer.sigma**2 * 18 * n / 20, rtol=1e-12)


def test_predict_matches_columns_by_name():
    fit = plumbfit.fit(pd.DataFrame({"a": i, "b": z}), y2)
    new = pd.DataFrame({"b": [5], "a": [1]})
    assert_allclose(fit.predict(new), exact.solve(X, y2).coef @ [1, 1, 5], rtol=1e-12)


def test_predict_gives_one_value_for_each_row():
    a, b = exact.solve(i, y).coef
    assert_allclose(plumbfit.fit(i, y).predict([1, np.nan, 3]), [a + b, np.nan, a + 3 * b])
