"""Predictions and residuals."""

from fractions import Fraction

import exact
import numpy as np
import pandas as pd
import polars as pl
import pytest
from flint import fmpq, fmpq_mat
from numpy.testing import assert_allclose, assert_array_equal
from samples import e, g, i, w, y, y2, z

import plumbfit
from plumbfit import DataError, OptionError, UndeterminedWarning

DATA = {"y": y2, "a": i, "b": z, "g": g, "w": w}
SIZES = [1, 12_000]  # repeats: for NumPy, and for the compiled kernels in several batches


def repeated(data, times):
    return pd.DataFrame(data).iloc[np.tile(np.arange(len(pd.DataFrame(data))), times)]


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame])
def test_columns_are_matched_by_name(container):
    new = container({"other": ["x"], "b": [5], "a": [1]})
    for fit in plumbfit.fit("y ~ a + b", DATA), plumbfit.fit(pd.DataFrame({"a": i, "b": z}), y2):
        assert_allclose(fit.predict(new), [17.90178015], rtol=1e-9)


def test_every_row_gets_a_value():
    fit = plumbfit.fit("y ~ x", {"y": y, "x": i})
    assert_allclose(fit.predict([1, np.nan, 3]), [2.968609023, np.nan, 6.970112782], rtol=1e-9)


TERMS = ["a*g", "g:a", "0 + g + a", "bs(a) + g", "ns(a, 2):g", "poly(a, 2) + I(g == 'b')"]
TERMS += ["g + offset(a)", "C(a > 4) + g", "fourier(a, 9) + g", "I(a**0*b) + g"]


@pytest.mark.parametrize("times", SIZES)
@pytest.mark.parametrize("terms", TERMS)
def test_a_missing_input_gives_nan_in_its_row_only(terms, times):
    fit = plumbfit.fit(f"y ~ {terms}", DATA)
    new = DATA | {"a": np.where(i % 7 == 0, np.nan, i), "g": np.where(i == 4, None, g)}
    expected = np.tile(np.where((i % 7 == 0) | (i == 4), np.nan, fit.predict(DATA)), times)
    new = repeated(new, times)
    assert_allclose(fit.predict(new), expected, atol=1e-11)
    assert_allclose(fit.residuals(new), new.y - expected, atol=1e-11)


@pytest.mark.parametrize("terms", TERMS)
def test_no_rows_one_row_and_only_gaps_can_be_predicted(terms):
    fit, data = plumbfit.fit(f"y ~ {terms}", DATA), pd.DataFrame(DATA)
    assert fit.predict(data[:0]).shape == (0,)
    assert_allclose(fit.predict(data[7:8]), fit.predict(data)[7:8], rtol=1e-13)
    assert_array_equal(fit.predict({"a": [None], "b": [None], "g": [None]}), [np.nan])


def test_a_model_without_columns_predicts_for_each_row():
    assert_allclose(plumbfit.fit("y ~ 1", DATA).predict(pd.DataFrame(DATA)), [y2.mean()] * 20)


@pytest.mark.parametrize("times", SIZES)
@pytest.mark.parametrize("terms", ["a + C(g)", "a:g", "C(b > 2)*g"])
def test_an_unseen_level_is_refused_by_name(terms, times):
    fit, new = plumbfit.fit(f"y ~ {terms}", DATA), repeated(DATA, times).reset_index()
    new.loc[len(new) - 2, "g"] = "d"
    for method in fit.predict, fit.residuals:
        with pytest.raises(DataError, match=rf"g\)? has the level 'd' in row {len(new) - 2}"):
            method(new)


def test_a_factor_with_one_level_still_refuses_others():
    with pytest.raises(DataError, match="level 'b'"):
        plumbfit.fit("y ~ a + g", DATA | {"g": ["a"] * 20}).predict(DATA)


@pytest.mark.parametrize("level", [2, 2.0, "2"])
def test_a_level_is_found_however_it_is_typed(level):
    fit = plumbfit.fit("y ~ C(k)", {"y": y, "k": w.astype(int)})
    assert_allclose(fit.predict({"k": [level]}), y[w == 2].mean(), rtol=1e-14)


def test_bad_new_values_name_their_row():
    fit = plumbfit.fit("y ~ log(a + 1)", DATA)
    for bad in -1, np.inf, "many":
        with pytest.raises(DataError, match="row 1"):
            fit.predict({"a": [1, bad]})


@pytest.mark.parametrize("times", SIZES)
@pytest.mark.parametrize("collinear", ["min-norm", "drop"])
def test_only_rows_that_break_a_relation_are_flagged(collinear, times):
    fit = plumbfit.fit(
        "y ~ c + k", {"y": y, "c": i / 10, "k": i / 10 + 273.15}, collinear=collinear
    )
    c = np.array([0.123, -40, 1e4, 1e9 / 7, 1e13 / 3, np.nan])
    assert_allclose(
        fit.predict(repeated({"c": c, "k": c + 273.15}, times))[:3],
        0.967857143 + 20.0075188 * c[:3],
        rtol=1e-8,
    )
    with pytest.warns(
        UndeterminedWarning, match=f"for {2 * times:,} rows, starting with row 1"
    ) as caught:
        fit.predict(repeated({"c": [1, 1, 1e9], "k": [274.15, 274.151, 1.001e9]}, times))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("seed", range(12))
def test_flags_agree_with_the_row_space(seed):
    rng = np.random.default_rng(seed)
    grid = pd.DataFrame([(p, q) for p in "abcde" for q in "uvwx"], columns=["p", "q"])
    present = (rng.random(20) < 0.6) | (grid.p == "c") | (grid.q == "v")
    data = pd.concat([grid[present]] * 3).assign(y=lambda d: rng.standard_normal(len(d)))
    data["t"] = 1.7e9 * (seed % 2) + rng.integers(0, 1000, len(data))
    fit = plumbfit.fit("y ~ p*q + t + I(t/7)" if seed % 3 else "y ~ p:q:t + p*q", data)
    grid["t"] = 1.7e9 * (seed % 2) + 1e6
    fit.predict(grid[present])
    with pytest.warns(UndeterminedWarning, match=f"for {(~present).sum()} row"):
        fit.predict(grid)


@pytest.mark.parametrize("column", [0 * i, 0 * i + 0.3, np.where(i < 9, 0.3, 0.1 + 0.2)])
def test_a_new_value_in_a_constant_column_is_flagged(column):
    fit = plumbfit.fit(np.c_[i, column], y)
    fit.predict([[1e12, column[0]]])
    with pytest.warns(UndeterminedWarning, match="for 2 rows"):
        fit.predict([[1, 0.31], [1e12, 50]])


def test_a_wide_fit_flags_only_new_directions():
    X = np.random.default_rng(0).standard_normal((6, 15))
    fit = plumbfit.fit(X[:5], y[:5])
    assert_allclose(fit.predict([3 * X[0] - 2 * X[1]]), 3 * y[0] - 2 * y[1], rtol=1e-12)
    with pytest.warns(UndeterminedWarning, match="for 1 row, starting with row 5"):
        fit.predict(X)


def exact_polynomial(t, degree, new):
    def powers(points):
        rows = [fmpq(*Fraction(point).as_integer_ratio()) for point in points]
        return fmpq_mat([[x**k for k in range(degree + 1)] for x in rows])

    A = powers(t)
    coef = (A.transpose() * A).solve(A.transpose() * exact.rational(y))
    return exact.floats(powers(new) * coef)[:, 0]


@pytest.mark.parametrize("times", SIZES)
@pytest.mark.parametrize(
    ("terms", "degree", "t"),
    [
        ("t", 1, 1.7e12 + 0.25 * i),
        ("t + I(t**2) + I(t**3)", 3, 2000.1 + i),
        ("t + I(t*t) + t:I(t^2)", 3, 2000.1 + i),
        ("poly(t, 2, raw=True)", 2, 1.7e9 + 3600.1 * i),
        ("poly(t, 9, raw=True)", 9, -9 + 0.3 * i),
        ("poly(t, 5)", 5, 1.7e9 + 0.1 * i),
    ],
)
def test_polynomials_and_timestamps_keep_their_digits(terms, degree, t, times):
    fit = plumbfit.fit(f"y ~ {terms}", repeated({"y": y, "t": t}, times))
    new = t + (t[1] - t[0]) / 3
    found = fit.predict(repeated({"t": new}, times))[-20:]
    assert_allclose(found, exact_polynomial(t, degree, new), atol=1e-12 * y.max(), rtol=0)
    residuals = fit.residuals(repeated({"y": y, "t": t}, times))[-20:]
    assert_allclose(residuals, y - exact_polynomial(t, degree, t), atol=1e-12, rtol=0)


@pytest.mark.parametrize("times", SIZES)
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("log", ["log", "log2", "log10", "log1p", "np.log"])
def test_original_units_use_duans_factor(log, weights, times):
    response = np.exp(0.1 * i + e) + 1
    data = repeated({"y": response, "a": np.where(i == 3, np.nan, i), "b": z, "w": w}, times)
    fit = plumbfit.fit(f"{log}(y) ~ a", data, weights=weights)
    plus, rows = log == "log1p", i != 3
    logs, counts = np.log(response + plus)[rows], w[rows] if weights else None
    line = exact.with_ones(i) @ exact.solve(i[rows], logs, counts).coef
    expected = np.exp(line) * np.average(np.exp(logs - line[rows]), weights=counts) - plus
    assert_allclose(fit.predict({"a": i}, original_units=True), expected, rtol=1e-12)


def test_duans_factor_does_not_depend_on_the_scale_of_the_weights():
    usual, huge = (plumbfit.fit("log(y + 1) ~ a", DATA, weights=w * unit) for unit in (1, 1e307))
    expected = usual.predict(DATA, original_units=True)
    assert_allclose(huge.predict(DATA, original_units=True), expected, rtol=1e-13)


def test_original_units_undo_only_logarithms():
    plain = plumbfit.fit("y ~ a", DATA)
    assert_array_equal(plain.predict(DATA, original_units=True), plain.predict(DATA))
    for text, functions in ("sqrt(y + 1) ~ a", None), ("log(y) ~ a", {"log": np.tanh}):
        with pytest.raises(OptionError, match="can undo a logarithm"):
            plumbfit.fit(text, DATA, functions=functions).predict(DATA, original_units=True)
