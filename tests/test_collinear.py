"""Columns that depend on each other, more columns than rows, and the pseudo-inverse."""

import tracemalloc

import exact
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import g, i, y, y2, z

import plumbfit

DUMMIES = {"i": i, "a": g == "a", "b": g == "b", "c": g == "c"}
solvers = pytest.mark.parametrize("solver", ["auto", "svd"])


def collinear_finding(fit):
    return next(finding for finding in fit.findings if finding.code == "collinear")


@solvers
@pytest.mark.parametrize("seed", range(60))
def test_the_default_is_the_shortest_solution(seed, solver):
    X, response, intercept = exact.singular_problem(seed)
    A = exact.with_ones(X, intercept)
    fit = plumbfit.fit(X, response, intercept=intercept, solver=solver)
    digits = exact.weighted_digits(fit.coef, exact.least_norm(X, response, intercept), X, intercept)
    assert fit.rank == len(exact.independent_columns(A))
    assert digits >= max(fit.digits - 1, 12 if solver == "auto" else 0)
    assert_array_equal(np.isnan(fit.stderr), exact.undetermined(A) | (fit.df_resid == 0))


@solvers
@pytest.mark.parametrize("seed", range(60))
def test_drop_fits_the_earlier_columns(seed, solver):
    X, response, intercept = exact.singular_problem(seed)
    A = exact.with_ones(X, intercept)
    kept = exact.independent_columns(A)
    fit = plumbfit.fit(X, response, intercept=intercept, solver=solver, collinear="drop")
    answer = exact.solve(A[:, kept[intercept:]], response, intercept=intercept)
    assert np.flatnonzero(~np.isnan(fit.coef)).tolist() == kept
    assert answer.digits(fit.coef[kept]) >= max(fit.digits - 1, 12 if solver == "auto" else 0)
    if fit.df_resid:
        assert_allclose(fit.stderr[kept], answer.stderr, rtol=1e-12 if solver == "auto" else 1e-9)


@solvers
@pytest.mark.parametrize("copies", [1, 6000])
def test_the_dummy_trap_leaves_the_other_slope_determined(solver, copies):
    fit = plumbfit.fit(
        {k: np.tile(v, copies) for k, v in DUMMIES.items()}, np.tile(y, copies), solver=solver
    )
    X = np.column_stack(list(DUMMIES.values()))
    stderr = exact.solve(X[:, :3], y).stderr[1] * np.sqrt(16 / (20 * copies - 4))
    assert (fit.rank, fit.df_resid) == (4, 20 * copies - 4)
    assert_allclose(fit.coef, exact.least_norm(X, y), rtol=1e-11)
    assert_allclose(fit.stderr, [np.nan, stderr, np.nan, np.nan, np.nan], rtol=1e-12)
    assert collinear_finding(fit).terms == ("Intercept", "a", "b", "c")


@solvers
@pytest.mark.parametrize("copies", [1, 10_000])
def test_celsius_and_kelvin_depend_on_each_other(solver, copies):
    celsius = np.tile(i / 10, copies)
    fit = plumbfit.fit(np.c_[celsius, celsius + 273.15], np.tile(y, copies), solver=solver)
    a, b = exact.solve(i / 10, y).coef
    assert fit.rank == 2
    assert_allclose(fit.coef, [a - 273.15 * b / 2, b / 2, b / 2], rtol=1e-11)
    assert np.isnan(fit.stderr).all()


@solvers
@pytest.mark.parametrize(
    ("value", "words", "is_open"), [(0.0, "zero in every row", False), (0.1, "is constant", True)]
)
def test_a_constant_column_gets_no_share(value, words, is_open, solver):
    fit, answer = plumbfit.fit(np.c_[np.full(20, value), i], y, solver=solver), exact.solve(i, y)
    assert_allclose(fit.coef, np.insert(answer.coef, 1, 0), rtol=1e-12)
    assert_allclose(fit.stderr, [np.nan if is_open else answer.stderr[0], np.nan, answer.stderr[1]])
    assert words in collinear_finding(fit).message


def test_separate_relations_are_named_separately():
    fit = plumbfit.fit({"a": i, "b": z, "c": 2 * i, "d": -z, "e": i * z}, y2)
    assert "a and c depend on each other; b and d depend" in collinear_finding(fit).message


@solvers
def test_error_mode_names_the_terms(solver):
    with pytest.raises(plumbfit.CollinearityError, match="Intercept, a, b and c"):
        plumbfit.fit(DUMMIES, y, collinear="error", solver=solver)
    with pytest.raises(plumbfit.CollinearityError):
        plumbfit.fit(np.eye(3, 5), [1, 2, 3], collinear="error", solver=solver)
    assert plumbfit.fit(i, y, collinear="error", solver=solver).rank == 2


@pytest.mark.parametrize("solver", ["normal", "qr"])
@pytest.mark.parametrize("X", [np.c_[i, 3 * i], np.c_[i, 0 * i], np.eye(20, 30)])
def test_solvers_that_need_full_rank_point_to_auto(X, solver):
    with pytest.raises(plumbfit.SolverError, match='Use solver="auto"'):
        plumbfit.fit(X, y, solver=solver)


@solvers
@pytest.mark.parametrize("unit", [2.0**-600, 2.0**-131, 2.0**124, 2.0**600])
def test_the_shortest_solution_holds_at_extreme_magnitudes(unit, solver):
    X = np.c_[i * unit, 4 * i * unit, z, 8 * z]
    a, b, c = exact.solve(np.c_[i, z], y2).coef
    expected = [a, b / 17 / unit, 4 * b / 17 / unit, c / 65, 8 * c / 65]
    try:
        fit = plumbfit.fit(X, y2, solver=solver)
    except plumbfit.SolverError:
        assert solver == "svd"
    else:
        assert exact.agreement(fit.coef, expected) >= (12 if solver == "auto" else fit.digits - 1)


@solvers
def test_one_row_gives_an_intercept(solver):
    fit = plumbfit.fit([[2.0, 5.0]], [3.0], solver=solver)
    assert (fit.coef.tolist(), fit.rank, fit.df_resid) == ([3, 0, 0], 1, 0)
    fit = plumbfit.fit([[3.0, 4.0]], [25.0], intercept=False, solver=solver)
    assert_allclose(fit.coef, [3, 4], rtol=1e-14)


@pytest.mark.parametrize("solver", ["auto", "normal", "qr", "svd"])
def test_an_intercept_alone_is_the_mean(solver):
    fit = plumbfit.fit(np.empty((20, 0)), y, solver=solver)
    assert_allclose([*fit.coef, *fit.stderr], [y.mean(), y.std(ddof=1) / 20**0.5], rtol=1e-14)
    assert fit.r2 == 0


def test_no_residual_degrees_of_freedom_give_no_errors():
    fit = plumbfit.fit(np.c_[i, z][[0, 1, 3]], y2[[0, 1, 3]])
    assert_allclose(fit.coef, [-0.25, 18 / 7, 95 / 28], rtol=1e-12)
    assert np.isnan([fit.sigma, *fit.stderr, *fit.pvalues]).all()


@pytest.mark.parametrize("collinear", ["min-norm", "drop"])
@pytest.mark.parametrize("duplicate", [False, True])
def test_very_wide_data_need_no_square_matrix(collinear, duplicate):
    rng = np.random.default_rng(0)
    X, response = rng.standard_normal((20, 50_000)), rng.standard_normal(20)
    if duplicate:
        X[1] = X[0]
    tracemalloc.start()
    fit = plumbfit.fit(X, response, collinear=collinear)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * X.nbytes
    assert fit.rank == 20 - duplicate
    centred, kept = X - X.mean(axis=0), slice(fit.rank - 1 if collinear == "drop" else None)
    slopes = np.linalg.pinv(centred[:, kept], rtol=1e-10) @ response
    assert_allclose(fit.coef[1:][kept], slopes, atol=1e-11 * np.abs(slopes).max())
    with pytest.raises(plumbfit.DataError, match="limit"):
        _ = fit.cov


@pytest.mark.parametrize("duplicate", [False, True])
def test_very_wide_fits_in_unequal_units_report_honest_digits(duplicate):
    rng = np.random.default_rng(0)
    X = rng.integers(-9, 10, (6, 1600)) * 2.0 ** rng.integers(-26, 27, 1600)
    if duplicate:
        X[1] = X[0]
    fit = plumbfit.fit(X, y[:6])
    assert exact.weighted_digits(fit.coef, exact.least_norm(X, y[:6]), X) >= max(12, fit.digits - 1)


def matrices():
    rng = np.random.default_rng(0)
    for shape in [(1, 1), (9, 4), (4, 9), (6, 6), (1, 5), (5, 1)]:
        yield rng.standard_normal(shape)
    for n, rank, p in [(9, 2, 5), (5, 2, 9), (7, 6, 7), (3, 0, 4)]:
        yield rng.standard_normal((n, rank)) @ rng.standard_normal((rank, p))
    yield np.c_[i, 0 * i, z, i]


@pytest.mark.parametrize("A", list(matrices()))
@pytest.mark.parametrize("unit", [1, 1e200, 1e-200])
def test_pinv_meets_the_penrose_conditions(A, unit):
    P = plumbfit.pinv(A * unit) * unit
    assert_allclose(A @ P @ A, A, atol=1e-12)
    assert_allclose(P @ A @ P, P, atol=1e-12)
    assert_allclose(A @ P, (A @ P).T, atol=1e-12)
    assert_allclose(P @ A, (P @ A).T, atol=1e-12)


@pytest.mark.parametrize("A", list(matrices()))
def test_a_fit_without_intercept_is_pinv_times_y(A):
    response = y[: len(A)]
    coef = plumbfit.fit(A, response, intercept=False).coef
    assert_allclose(coef, plumbfit.pinv(A) @ response, atol=1e-11)
    assert_allclose(coef, np.linalg.pinv(A, rtol=1e-12) @ response, atol=1e-11)


def test_pinv_keeps_its_digits_in_unequal_units():
    for seed in range(400):
        X, response, intercept = exact.singular_problem(seed)
        if not intercept:
            answer = exact.least_norm(X, response, False)
            assert exact.weighted_digits(plumbfit.pinv(X) @ response, answer, X, False) >= 11


def test_pinv_of_nothing_and_of_bad_values():
    assert plumbfit.pinv(np.empty((0, 3))).shape == (3, 0)
    with pytest.raises(plumbfit.DataError, match="row 1, column 0"):
        plumbfit.pinv([[1.0], [np.nan]])


@pytest.mark.parametrize("unit", [1e-6, 1e-9, 1e-12, 1e-15])
@pytest.mark.parametrize("extra", [1, 1600])
@pytest.mark.parametrize("seed", range(6))
def test_a_wide_fit_determines_its_own_rows_in_any_units(seed, extra, unit):
    rng = np.random.default_rng(seed)
    n = 2 + seed % 3
    columns = rng.standard_normal((n, n + extra)) * np.where(np.arange(n + extra) < n - 1, 1, unit)
    response = rng.standard_normal(n)
    fit = plumbfit.fit(columns, response)
    assert_allclose(fit.predict(columns), response, rtol=1e-9)  # and with no warning


def test_a_wide_fit_has_errors_for_the_slopes_that_it_determines():
    columns = np.array([[0, 0, 0, 0], [2, 0, 0, 0], [0, 1, 2, 3]])
    fit = plumbfit.fit(columns, [1, 5, 4], sigma=0.5)
    assert_allclose(fit.coef[:2], [1, 2])
    assert_allclose(fit.stderr, [0.5, 0.5 * 2**0.5 / 2, np.nan, np.nan, np.nan])
