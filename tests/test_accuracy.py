"""Full-rank fits against rational arithmetic, and what must not change an answer."""

import math

import exact
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import i, w, y, y2, z

import plumbfit
from plumbfit.design.problem import Problem
from plumbfit.kernels.block import Precision
from plumbfit.solvers import least_squares
from plumbfit.sources import base

SOLVERS = ["auto", "normal", "qr", "svd"]
both_ways = pytest.mark.parametrize("intercept", [True, False])


def condition(X, weights, intercept):
    """After scaling, and after centring if there is an intercept."""
    X = exact.with_ones(X, False)
    if intercept:
        X = X - np.average(X, axis=0, weights=weights)
    X = X if weights is None else X * np.sqrt(weights)[:, None]
    return np.linalg.cond(X / np.linalg.norm(X, axis=0))


def check(X, y, weights=None, intercept=True, total=0, arrange=np.tile):
    """Copies of the rows leave the coefficients as they are, and shrink their errors."""
    answer = exact.solve(X, y, weights, intercept)
    n, p = len(y), len(answer.coef)
    rows = arrange(np.arange(n), max(1, total // n))
    fit = plumbfit.fit(
        X[rows], y[rows], weights=None if weights is None else weights[rows], intercept=intercept
    )
    assert fit.rank == p
    assert answer.digits(fit.coef) >= max(12, fit.digits - 1)
    if condition(X, weights, intercept) <= 1e9:
        assert exact.agreement(fit.stderr, answer.stderr * math.sqrt((n - p) / fit.df_resid)) >= 12


@both_ways
@pytest.mark.parametrize("seed", range(100))
def test_hard_problems_keep_twelve_digits(seed, intercept):
    check(*exact.hard_problem(seed), intercept)


@pytest.mark.parametrize("arrange", [np.tile, np.repeat])
@pytest.mark.parametrize("total", [9_000, 50_000, 200_000])
@pytest.mark.parametrize("seed", range(12))
def test_large_periodic_or_sorted_problems_keep_twelve_digits(seed, total, arrange):
    check(*exact.hard_problem(seed), bool(seed % 3), total, arrange)


@pytest.mark.parametrize("total", [2_400, 30_000, 120_000])
@pytest.mark.parametrize("seed", range(60))
def test_a_few_rows_repeated_often_keep_twelve_digits(seed, total):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((6, 2))
    X[:, 1] = X[:, 0] + X[:, 1] * 10 ** rng.uniform(-1.7, 0)
    check(X, rng.standard_normal(6), None, bool(seed % 2), total, np.repeat)


@both_ways
@pytest.mark.parametrize("total", [0, 150_000])
@pytest.mark.parametrize("size", [1e3, 1e7, 1e11])
@pytest.mark.parametrize("kind", ["x", "y", "row", "weight", "weights", "light rows", "offset"])
def test_wild_values_and_weights_keep_twelve_digits(kind, size, total, intercept):
    rng = np.random.default_rng(0)
    X, weights, first = rng.standard_normal((100, 3)), None, np.arange(100) == 0
    response = X @ [1, 2, 3] + rng.standard_normal(100)
    if kind == "x":
        X[0, 0] = size
    elif kind == "y":
        response[0] = size
    elif kind == "row":
        X[0] *= size
    elif kind == "weight":
        weights = np.where(first, size**2, 1)
    elif kind == "weights":
        weights = size ** rng.uniform(-2, 2, 100)
    elif kind == "light rows":
        X[:70] += size
        weights = np.where(np.arange(100) < 70, size**-3, 1)
    else:
        X[:, 0] += size
        response += size
    check(X, response, weights, intercept, total, np.repeat)


@pytest.mark.parametrize("effect", [1.0, 1e9])
def test_a_dummy_that_any_sample_misses_is_fitted(effect):
    n = 200_001
    response, dummy = np.append(np.tile(y, n // 20), effect), np.arange(n) == n - 1
    fit = plumbfit.fit(np.column_stack([np.append(np.tile(i, n // 20), 0), dummy]), response)
    a, b = exact.solve(i, y).coef
    assert_allclose(fit.coef, [a, b, effect - a], rtol=1e-12)


@both_ways
@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_textbook_solvers_claim_at_most_one_digit_too_many(solver, intercept):
    solved = 0
    for seed in range(100):
        X, response, weights = exact.hard_problem(seed)
        try:
            fit = plumbfit.fit(X, response, weights=weights, intercept=intercept, solver=solver)
        except plumbfit.SolverError as error:
            assert 'solver="auto"' in str(error)
            continue
        solved += 1
        assert fit.digits <= exact.solve(X, response, weights, intercept).digits(fit.coef) + 1
    assert solved > 50


@pytest.mark.parametrize("solver", SOLVERS)
def test_slopes_of_zero_are_an_answer(solver):
    fit = plumbfit.fit(np.arange(5), [1, -4, 6, -4, 1], solver=solver)
    assert_allclose(fit.coef, 0, atol=1e-15)


def test_passes_that_do_not_converge_raise(monkeypatch):
    monkeypatch.setattr(least_squares, "_MOST_PASSES", 0)
    with pytest.raises(plumbfit.SolverError, match="did not converge"):
        plumbfit.fit(np.column_stack([i, i + z / 2**36]), i + (y - 1 - 2 * i) / 2**36)


@pytest.mark.parametrize(
    ("X", "response"),
    [
        pytest.param(np.c_[1e6 * i, z / 100], y2, id="unequal units"),
        pytest.param(1e-16 * i, y, id="tiny units"),
        pytest.param(1.7e9 + i, y, id="seconds"),
        pytest.param(np.c_[1.7e12 + 864e5 * i, z], y2, id="milliseconds"),
        pytest.param(np.c_[2000 + i, (2000 + i) ** 2, (2000 + i) ** 3], y, id="cubic in years"),
        pytest.param(np.c_[i, i + z / 2**20], y2, id="near twins"),
        pytest.param(np.float32(np.c_[1e6 + i, 1e6 + i + z / 16]), np.float32(y2), id="float32"),
    ],
)
def test_classic_traps_get_every_coefficient_right(X, response):
    fit, answer = plumbfit.fit(X, response), exact.solve(X, response)
    assert_allclose(fit.coef, answer.coef, rtol=1e-12)
    assert_allclose(fit.stderr, answer.stderr, rtol=1e-12)


def test_integer_powers_do_not_overflow():
    fit = plumbfit.fit("y ~ I(a**5)", {"a": 1000 * np.arange(20), "y": y})
    assert_allclose(fit.coef, exact.solve(i**5, y).coef / [1, 1e15], rtol=1e-12)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("copies", [1, 2000])
@pytest.mark.parametrize(
    ("x_unit", "y_unit", "w_unit"),
    [
        (1e200, 1, 1),
        (1e-200, 1, 1),
        (1, 1e200, 1),
        (1, 1e-200, 1),
        (1e200, 1e200, 1e-300),
        (1, 1, 1e300),
        (1e-38, 1e38, 1e-38),
        (1e38, 1e38, 1e38),
        (1e150, 1e-150, 1),
    ],
)
def test_extreme_magnitudes_only_rescale_the_fit(x_unit, y_unit, w_unit, copies, solver):
    X, rows = np.c_[i, z], np.tile(np.arange(20), copies)
    answer, units = exact.solve(X, y2, w), [y_unit, y_unit / x_unit, y_unit]
    fit = plumbfit.fit(
        X[rows] * [x_unit, 1], y2[rows] * y_unit, weights=w[rows] * w_unit, solver=solver
    )
    assert_allclose(fit.coef / units, answer.coef, rtol=1e-11)
    assert_allclose(fit.stderr / units, answer.stderr * math.sqrt(17 / fit.df_resid), rtol=1e-11)


@pytest.mark.parametrize(
    ("x_unit", "y_unit", "w_unit"), [(1e-200, 1e200, 1), (1e200, 1e-200, 1), (1, 1e-200, 1e-300)]
)
def test_results_beyond_float64_are_refused(x_unit, y_unit, w_unit):
    with pytest.raises(plumbfit.DataError, match="other units"):
        plumbfit.fit(i * x_unit, y * y_unit, weights=w * w_unit)


@given(st.integers(0, 10**6))
def test_row_order_does_not_change_the_fit(seed):
    X, response, _ = exact.hard_problem(seed)
    order = np.random.default_rng(seed).permutation(len(X))
    assert exact.solve(X, response).digits(plumbfit.fit(X[order], response[order]).coef) >= 12


@given(st.integers(-200, 200), st.integers(-(2**40), 2**40), st.integers(-(2**40), 2**40))
def test_units_and_offsets_do_not_change_the_slopes(exponent, x_offset, y_offset):
    answer, units = exact.solve(np.c_[i, z], y2), [2.0**exponent, 1]
    fit = plumbfit.fit(np.c_[i + x_offset, z] * units, y2 + y_offset)
    assert_allclose(fit.coef[1:] * units, answer.coef[1:], rtol=1e-12)
    assert_allclose(fit.stderr[1:] * units, answer.stderr[1:], rtol=1e-12)


@pytest.mark.parametrize("cells", [1, 50, 300])
@pytest.mark.parametrize("seed", range(8))
def test_batch_size_does_not_change_the_fit(monkeypatch, seed, cells):
    monkeypatch.setattr(base, "_LEAST_CELLS", cells)
    monkeypatch.setattr(base, "_MOST_CELLS", cells)
    check(*exact.hard_problem(seed))


@pytest.mark.parametrize("kind", ["plain", "offsets", "noise", "noise and offsets"])
@pytest.mark.parametrize("shape", [(100, 3), (100_001, 5), (20_000, 100)])
@pytest.mark.parametrize("seed", range(3))
def test_a_well_conditioned_fit_takes_one_float64_pass(monkeypatch, seed, shape, kind):
    passes, moments = [], Problem.moments

    def counted(problem, recipe):
        passes.append(recipe.precision)
        return moments(problem, recipe)

    monkeypatch.setattr(Problem, "moments", counted)
    rng, (n, p) = np.random.default_rng(seed), shape
    X, response = rng.standard_normal(shape), rng.standard_normal(n)
    if "noise" not in kind:
        response += 1 + X @ rng.standard_normal(p)
    if "offsets" in kind:
        X = (X + 10 ** rng.uniform(0, 3, p)) * 10 ** rng.uniform(-3, 3, p)
    plumbfit.fit(X, response)
    assert passes == [Precision.PLAIN]
