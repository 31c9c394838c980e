"""Scores of predictions, and losses evaluated at any coefficients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import g, i, w, y, y2, z
from scipy.stats import norm

import plumbfit
from plumbfit import Absolute, Huber, Power, Quantile, Squared, metrics
from plumbfit.errors import DataError, OptionError

SCORES = [getattr(metrics, name) for name in metrics.__all__]
X = np.column_stack([i, z])
A = np.column_stack([np.ones(20), X])


def test_scores_match_a_worked_example():
    observed, predicted = [1, 2, 3, 6], [2, 2, 1, 3]
    wanted = {"mean_error": 1, "mae": 1.5, "mse": 3.5, "rmse": 3.5**0.5, "r2": 0}
    for name, value in wanted.items():
        assert_allclose(getattr(metrics, name)(observed, predicted), value, atol=1e-15)


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
@pytest.mark.parametrize("score", [metrics.mean_error, metrics.mae, metrics.rmse, metrics.r2])
def test_weights_count_as_repeats_in_any_units(score, unit):
    counts = (i % 3).astype(int)
    wanted = score(y2.repeat(counts), y.repeat(counts)) * (1 if score is metrics.r2 else unit)
    assert_allclose(score(y2 * unit, y * unit, counts * unit), wanted, rtol=1e-13)


def test_the_gaussian_score_is_minus_the_log_likelihood():
    wanted = -norm.logpdf(y2, y, 2 / np.sqrt(w)).sum()
    assert_allclose(metrics.gaussian_nll(y2, y, w, sigma=2), wanted, rtol=1e-13)
    fit = plumbfit.fit(X, y2, weights=w)
    assert_allclose(metrics.gaussian_nll(y2, fit.predict(X), w), -fit.loglik, rtol=1e-12)


@pytest.mark.parametrize("score", SCORES)
def test_a_missing_value_is_not_passed_over(score):
    assert np.isnan(score([1, 2, 4], [1, np.nan, 3]))


@pytest.mark.parametrize("arguments", [([], []), ([1, 2], [1]), ([1, 2], [1, 2], [1, -1])])
@pytest.mark.parametrize("score", SCORES)
def test_unusable_input_is_refused(score, arguments):
    with pytest.raises(DataError):
        score(*arguments)


@pytest.mark.parametrize("sigma", [0, -1, np.nan, "1", [1, 2]])
def test_sigma_must_be_one_positive_number(sigma):
    with pytest.raises(OptionError):
        metrics.gaussian_nll([1, 2], [1, 3], sigma=sigma)


@pytest.mark.parametrize(
    ("loss", "wanted"),
    [
        (Squared(), [9, 0, 1]),
        (Absolute(), [3, 0, 1]),
        (Quantile(0.25), [2.25, 0, 0.25]),
        (Huber(2), [4, 0, 0.5]),
        (Power(3), [27, 0, 1]),
    ],
)
def test_objective_and_gradient_follow_the_loss(loss, wanted):
    assert_array_equal(loss([-3, 0, 1]), wanted)
    coef = np.array([0.313, 2.1, 2.9])
    value = plumbfit.objective(X, y2, coef, loss, weights=w)
    assert_allclose(value, w @ loss(y2 - A @ coef), rtol=1e-13)
    ends = [[w @ loss(y2 - A @ (coef + h)) for h in (step, -step)] for step in 1e-6 * np.eye(3)]
    gradient = plumbfit.gradient(X, y2, coef, loss, weights=w)
    assert_allclose(gradient, -np.diff(ends)[:, 0] / 2e-6, rtol=1e-7)


def test_the_number_of_coefficients_tells_whether_there_is_an_intercept():
    coef = np.array([1.0, 2, 4])
    for columns in (X, A):
        assert_allclose(plumbfit.gradient(columns, y2, coef), 2 * A.T @ (A @ coef - y2))
    with pytest.raises(DataError, match="3 finite numbers"):
        plumbfit.objective(X, y2, [1, 2, 3, 4])


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber", Power(4)])
def test_the_objective_at_a_fit_is_the_fits_own(loss):
    data = {"y": np.where(i == 3, np.nan, y2), "i": i, "g": g, "w": w}
    fit = plumbfit.fit("y ~ i * g", data, loss=loss, weights="w")
    value = plumbfit.objective("y ~ i * g", data, fit.coef, fit.loss, weights="w")
    assert_allclose(value, fit.objective, rtol=1e-12)
