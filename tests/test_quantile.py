"""Absolute and quantile fits, against linear programming."""

import numpy as np
import pytest
from exact import with_ones
from findings import codes
from numpy.testing import assert_allclose
from samples import i, yq
from scipy.optimize import linprog

import plumbfit
from plumbfit import Quantile


def check_loss(r, tau, w=1.0):
    return np.sum(w * r * (tau - (r < 0)))


def least_loss(A, y, tau, w):
    """By duality, the largest y'd among slopes d that balance."""
    bounds = np.column_stack([(tau - 1) * w, tau * w])
    return -linprog(-y, A_eq=A.T, b_eq=np.zeros(A.shape[1]), bounds=bounds).fun


def has_one_minimum(A, y, tau, coef):
    """Whether the loss rises in every direction, by how far its slopes stay inside their bounds."""
    r = y - A @ coef
    on = np.abs(r) < 1e-9
    pull, B = A[~on].T @ (tau - (r[~on] < 0)), A[on]
    n, p = B.shape
    # Directions d, with u >= the loss of -Bd, along which the total does not rise.
    limits = np.block([[-tau * B, -np.eye(n)], [(1 - tau) * B, -np.eye(n)], [-pull, np.ones(n)]])
    bounds = [(-1, 1)] * p + [(0, None)] * n
    costs = [sign * row for row in np.eye(p + n)[:p] for sign in (1, -1)]
    return all(linprog(c, limits, np.zeros(2 * n + 1), bounds=bounds).fun > -1e-6 for c in costs)


def assert_balanced(A, y, tau, coef, w=None):
    """The optimality condition: slopes for the rows on the fit can cancel those of the others."""
    w = np.ones(len(y)) if w is None else w
    r = y - A @ coef
    on = np.abs(r) <= 1e-11 * (np.abs(A) @ np.abs(coef) + np.median(np.abs(y)) + 1e-2)
    rows, which = np.unique(A[on], axis=0, return_inverse=True)
    assert np.linalg.matrix_rank(rows) == A.shape[1]
    pull, totals = A[~on].T @ (w * (tau - (r < 0)))[~on], np.bincount(which.ravel(), w[on])
    bounds = np.column_stack([(tau - 1) * totals - 1e-7, tau * totals + 1e-7])
    assert linprog(np.zeros(len(rows)), A_eq=rows.T, b_eq=-pull, bounds=bounds).status == 0


def rows_of(kind, n, seed=0):
    rng = np.random.default_rng(seed)
    X, noise = rng.standard_normal((n, 3)), rng.standard_t(2, n)
    if kind in ("discrete", "binary", "mostly zero"):
        X, noise = rng.integers(0, 4, (n, 3)).astype(float), rng.integers(-2, 3, n)
    if kind == "leverage":
        X[:3] *= 1e4
    if kind == "rare levels":
        X[:, 1:] = 0
        X[n // 2, 1], X[-4:, 2] = 1, 1
    if kind == "mostly exact":
        X, noise = np.round(X * 8), noise * (rng.random(n) < 0.3)
    y = 1 + X @ [2.0, -1.0, 0.5] + noise
    if kind == "leverage":
        y[:3] = 0
    if kind == "binary":
        y = (y > 3).astype(float)
    if kind == "mostly zero":
        y = np.abs(y) * (rng.random(n) < 0.2)
    if kind == "clustered outliers":
        y[: n // 8] += 1e6
    if kind == "one wild value":
        y[n // 3] = 1e15
    order = np.argsort(y) if kind == "sorted" else slice(None)
    return X[order], y[order]


KINDS = ["heavy tails", "discrete", "binary", "mostly zero", "mostly exact", "leverage"]
KINDS += ["rare levels", "clustered outliers", "one wild value", "sorted"]


def test_the_median_does_not_depend_on_units():
    fit = plumbfit.fit(i, 1e-9 * yq, loss="absolute")
    assert_allclose(fit.coef, [3e-9 / 32, 133e-9 / 64], rtol=1e-12)


def test_a_quantile_is_exact_on_timestamps():
    fit = plumbfit.fit(1.7e9 + 3600 * i, yq, loss=Quantile(0.9))
    assert_allclose([fit.coef[1], fit.objective], [1 / 1920, 5.2], rtol=1e-12)


@pytest.mark.parametrize("tau", [1e-6, 0.1, 0.5, 0.75, 1 - 1e-6])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "one wild value"])
def test_the_loss_is_that_of_linear_programming(kind, tau):
    X, y = rows_of(kind, 60)
    w = np.random.default_rng(1).integers(1, 5, 60) / 2
    for A, intercept, weights in [(with_ones(X), True, None), (X, False, w)]:
        fit = plumbfit.fit(X, y, loss=Quantile(tau), intercept=intercept, weights=weights)
        w_used = np.ones(60) if weights is None else w
        assert_allclose(fit.objective, least_loss(A, y, tau, w_used), rtol=1e-8, atol=1e-12)
        assert_allclose(check_loss(y - A @ fit.coef, tau, w_used), fit.objective, 1e-8, 1e-9)


@pytest.mark.parametrize("seed", range(40))
def test_not_unique_is_reported_just_when_it_is_so(seed):
    rng = np.random.default_rng(seed)
    n, tau = rng.integers(8, 30), rng.choice([0.25, 0.5, 0.6])
    X, y = rng.integers(0, 3, (n, 2)).astype(float), rng.integers(0, 6, n).astype(float)
    fit = plumbfit.fit(X, y, loss=Quantile(tau), cov="none")
    is_reported = "not-unique" in codes(fit)
    assert is_reported != has_one_minimum(with_ones(X), y, tau, fit.coef)


@pytest.mark.parametrize("n", [11, 12, 5001, 5002, 70_001, 70_002])
def test_an_intercept_alone_is_the_sample_median(n):
    y = np.random.default_rng(n).standard_normal(n)
    fit = plumbfit.fit("y ~ 1", {"y": y}, loss="absolute")
    assert np.abs(np.sort(y)[[(n - 1) // 2, n // 2]] - fit.coef[0]).min() < 1e-15
    assert ("not-unique" in codes(fit)) == (n % 2 == 0)


@pytest.mark.parametrize(("n", "tau"), [(3000, 0.3), (60_000, 0.5), (60_000, 0.9), (60_000, 1e-5)])
@pytest.mark.parametrize("kind", KINDS)
def test_folding_the_far_rows_keeps_the_exact_optimum(kind, n, tau):
    X, y = rows_of(kind, n)
    fit = plumbfit.fit(X, y, loss=Quantile(tau), cov="none")
    assert_balanced(with_ones(X), y, tau, fit.coef)
    assert "few-digits" not in codes(fit)


@pytest.mark.parametrize(("n", "seed"), [(15, 2403), (200, 4544), *((15, k) for k in range(20))])
def test_a_wild_value_acts_as_any_large_one(n, seed):
    X, y = rows_of("one wild value", n, seed)
    w = np.random.default_rng(seed).integers(1, 4, n)
    fit = plumbfit.fit(X, y, loss="absolute", weights=w)
    assert_balanced(with_ones(X), y, 0.5, fit.coef, w)


@pytest.mark.parametrize("n", [200, 60_000])
def test_weights_of_very_different_sizes_all_count(n):
    X, y = rows_of("heavy tails", n)
    w = 10.0 ** np.random.default_rng(2).uniform(-4, 4, n)
    w[::7] = 0
    fit = plumbfit.fit(X, y, loss=Quantile(0.3), weights=w)
    assert_balanced(with_ones(X), y, 0.3, fit.coef, w)


@pytest.mark.parametrize("n", [40, 60_000])
@pytest.mark.parametrize("light", [1e-6, 1e-12, 1e-18])
def test_a_group_of_little_weight_still_gets_its_own_median(n, light):
    y, g = np.random.default_rng(3).standard_normal(n + 2), np.arange(n + 2) % 2
    w = np.where(g, light, 1.0)
    fit = plumbfit.fit(g, y, loss="absolute", weights=w, cov="none")
    assert_allclose(fit.coef.cumsum(), [np.median(y[::2]), np.median(y[1::2])], atol=1e-14)


@pytest.mark.parametrize("n", [300, 80_000])
def test_each_level_of_a_factor_gets_its_own_quantile(n):
    rng = np.random.default_rng(4)
    level = np.minimum(rng.geometric(0.35, n), 25)
    level[:3] = 30, 31, 32
    data = {"g": np.char.add("L", level.astype(str)), "y": level + rng.standard_t(2, n)}
    fit = plumbfit.fit("y ~ g", data, loss=Quantile(0.8))
    groups = [data["y"][level == k] for k in np.unique(level)]
    best = sum(check_loss(y - np.quantile(y, 0.8, method="inverted_cdf"), 0.8) for y in groups)
    assert_allclose(fit.objective, best, rtol=1e-12)


def test_a_median_of_zero_is_exactly_zero():
    fit = plumbfit.fit([0, 0, 1, 0, 1, 1], [0, 7, 7, 0, 0, 0], loss="absolute")
    assert fit.coef.tolist() == [0, 0]


@pytest.mark.parametrize("seed", range(150))
def test_tied_responses_beside_rare_levels_reach_the_minimum(seed):
    rng = np.random.default_rng(seed)
    n, tau = [12, 50, 100, 500, 3000][seed % 5], rng.choice([0.5, 0.5, 0.25, 0.9])
    x = rng.permutation(n) % 4 * 1.0 if seed % 2 else rng.standard_normal(n)
    level = np.minimum(rng.geometric(0.45, n), n // 4)
    amounts = np.where(rng.random(n) < 0.7, 0, rng.lognormal(size=n))
    y = [amounts, np.ceil(amounts), rng.integers(1, 6, n) * 1.0][seed % 3]
    fit = plumbfit.fit("y ~ x + C(level)", {"y": y, "x": x, "level": level}, loss=Quantile(tau))
    A = np.column_stack([x, level[:, None] == np.unique(level)])
    assert_allclose(fit.objective, least_loss(A, y, tau, np.ones(n)), rtol=1e-9, atol=1e-12)
    assert not (fit.stderr < 1e-9).any() or not y.any()


@pytest.mark.parametrize("options", [{}, {"cov": "HAC", "lags": 2}, {"cluster": "z"}], ids=str)
@pytest.mark.parametrize("seed", range(8))
def test_ratings_with_one_median_throughout_have_no_standard_errors(seed, options):
    rng = np.random.default_rng(seed)
    data = {name: rng.integers(1, 6, 6000) for name in "xyz"}
    fit = plumbfit.fit("y ~ x + z", data, loss="absolute", **options)
    assert_allclose(fit.coef, [3, 0, 0], atol=1e-14)
    assert np.isnan(fit.pvalues).all()
    assert "no-stderr" in codes(fit)


def test_a_level_of_two_rows_does_not_derail_the_simplex_method():
    rng = np.random.default_rng(4)
    level, x = np.minimum(rng.geometric(0.45, 20_000), 30), rng.standard_normal(20_000)
    y = x + level + rng.standard_t(3, 20_000)
    fit = plumbfit.fit("y ~ x + C(level)", {"y": y, "x": x, "level": level}, loss="absolute")
    A = with_ones(np.column_stack([x, level[:, None] == np.unique(level)[1:]]))
    assert_allclose(fit.objective, 2 * least_loss(A, y, 0.5, np.ones(len(y))), rtol=1e-12)


@pytest.mark.parametrize("unit", [1e-200, 0.1, 1e200])
@pytest.mark.parametrize("offset", [0, 1e3, 1e9])
@pytest.mark.parametrize("kind", ["discrete", "mostly exact"])
def test_massive_ties_survive_rounding_in_other_units(kind, offset, unit):
    X, y = rows_of(kind, 40_000)
    fit = plumbfit.fit(X, (y + offset) * unit, loss="absolute", cov="none")
    assert_allclose(fit.coef[1:] / unit, [2, -1, 0.5], rtol=1e-14 * (1 + offset))


@pytest.mark.parametrize("n", [200, 30_000])
def test_raw_powers_fit_as_well_as_orthogonal_ones(n):
    rng = np.random.default_rng(5)
    x = rng.uniform(10, 12, n)
    y = np.sin(3 * x) + rng.standard_t(2, n) / 10
    formula = "y ~ " + " + ".join(f"I(x**{k})" for k in range(1, 10))
    raw = plumbfit.fit(formula, {"x": x, "y": y}, loss=Quantile(0.7), cov="none")
    A = np.polynomial.legendre.legvander(x - 11, 9)
    coef = np.linalg.lstsq(A, raw.predict({"x": x}))[0]
    assert_balanced(A, y, 0.7, coef)
