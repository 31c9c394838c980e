"""Faults that regression software is known for, each tried wherever it could occur.

The figures come from exact or 80-digit arithmetic, rounded to about nine digits.
"""

import tracemalloc
from functools import partial
from pathlib import Path

import dask
import exact
import numpy as np
import pandas as pd
import polars as pl
import pytest
import ways
from numpy.testing import assert_allclose
from scipy import sparse

import plumbfit
from plumbfit import GradientDescent, Huber, Power, Quantile
from plumbfit.sklearn import Lasso, LinearRegression, Regressor, Ridge

NAN = np.nan
i = np.arange(20.0)
z, w, g = 3 * i % 7, 1 + i % 3, np.array(list("abc"))[np.arange(20) % 3]
y = 1 + 2 * i + (7 * i % 11 - 5) / 4
y2, yq = y + 3 * z, 1 + 2 * i + (i**3 % 23 - 11) / 4
SLOPE, SLOPE_STDERR = 2.000751880, 0.0330970625
LINE = {"x": i, "y": y}

# Options that change the method, and whose result does not depend on the terms' units.
METHODS = {
    "huber": {"loss": "huber"},
    "quantile": {"loss": Quantile(0.33)},
    "power": {"loss": Power(4)},
    "descent": {"solver": GradientDescent()},
    "HC3": {"cov": "HC3"},
    "HAC": {"cov": "HAC", "lags": 2},
    "ridge": {"ridge": 0.5, "standardize": True},
    "lasso": {"lasso": 0.5, "standardize": True},
    "positive": {"positive": True},
}


def each(name, table, without=()):
    kept = {key: value for key, value in table.items() if key not in without}
    return pytest.mark.parametrize(name, kept.values(), ids=kept)


every_way, every_method = each("way", ways.ALL), each("method", METHODS)
every_source, every_formula_way = each("source", ways.SOURCES), each("way", ways.FORMULAS)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set(scheduler="synchronous"):
        yield


def close(found, expected, rtol=5e-9):
    assert_allclose(found, expected, rtol=rtol)


def check(fit, **expected):
    """Lists are compared from their ends, so that an intercept may be absent from either."""
    for name, values in expected.items():
        found, values = np.atleast_1d(getattr(fit, name), values)
        shared = min(len(found), len(values))
        assert shared >= max(1, len(values) - 1)
        assert_allclose(found[-shared:], values[-shared:], rtol=5e-9, err_msg=name)


def check_same(fit, other):
    close(fit.coef, other.coef)
    close(fit.stderr, other.stderr, 1e-7)


def codes(fit):
    return [finding.code for finding in fit.findings]


def changed(column, row, value):
    return np.where(i == row, value, column)


@every_way
def test_rank_does_not_depend_on_units(way):
    fit = way("y ~ a + b", {"a": 1e6 * i, "b": z / 100, "y": y2})
    check(fit, df_resid=17, coef=[1.053526925, 2.001234980e-6, 296.9403649])
    fit = way("y ~ x", {"x": 1e-16 * i, "y": y})
    check(fit, coef=1e16 * SLOPE, sigma=0.853493607, r2=0.995098478)
    close(fit.pvalues[-1], 3.0353872e-22, 5e-8)


@every_way
def test_a_large_offset_costs_no_digits(way):
    check(way("y ~ x", {"x": 1.7e9 + i, "y": y}), coef=SLOPE, stderr=SLOPE_STDERR)
    check(way("y ~ x", {"x": i, "y": 1.7e12 + y}), coef=SLOPE, stderr=SLOPE_STDERR)
    fit = way("y ~ a + b", {"a": 1.7e12 + 864e5 * i, "b": z, "y": y2})
    check(fit, coef=[2.316244190e-8, 2.969403649])


@every_method
@pytest.mark.parametrize(("unit", "offset"), [(1e-16, 0), (1e12, 0), (1, 1.7e9), (864e5, 1.7e12)])
def test_units_and_offsets_only_rescale_any_method(method, unit, offset):
    plain = plumbfit.fit(np.column_stack([i, z]), y2, **method)
    fit = plumbfit.fit(np.column_stack([offset + unit * i, z / 128]), y2, **method)
    check(fit, coef=plain.coef[1:] / [unit, 1 / 128], stderr=plain.stderr[1:] / [unit, 1 / 128])


@every_way
def test_ill_conditioned_columns_keep_their_rank(way):
    t = 2000 + i
    fit = way("y ~ a + b + c", {"a": t, "b": t**2, "c": t**3, "y": y})
    check(fit, df_resid=16, coef=[-1598159.61, 2373.77402, -1.17621339, 1.94433227e-4])
    fit = way("y ~ a + b", {"a": i, "b": i + z / 2**20, "y": y2})
    check(fit, df_resid=17, coef=[-3113643.40, 3113645.40])


@each("method", METHODS, without=["ridge", "lasso", "positive", "descent"])
def test_ill_conditioned_columns_give_any_loss_the_same_fitted_values(method):
    X, near = np.column_stack([i, z]), np.column_stack([i, i + z / 2**20])
    close(plumbfit.fit(near, y2, **method).predict(near), plumbfit.fit(X, y2, **method).predict(X))


SINGLE = {"a": np.float32(1e6 + i), "b": np.float32(1e6 + i + z / 16), "y": np.float32(y2)}


@each("way", ways.ALL, without=["csv", "command"])  # as text, these would be other numbers
def test_float32_is_computed_in_float64(way):
    check(way("y ~ a + b", SINGLE), coef=[-45.5092234, 47.5104584])


@every_method
def test_float32_is_computed_in_float64_by_any_method(method):
    double = {name: column.astype(float) for name, column in SINGLE.items()}
    check_same(*(plumbfit.fit("y ~ a + b", data, **method) for data in (SINGLE, double)))


DUMMIES = {"a": 1.0 * (g == "a"), "b": 1.0 * (g == "b"), "c": 1.0 * (g == "c"), **LINE}
OWN_RULE = ["groups", "windows", "absorbed"]  # these give NaN for what the rows leave open


@each("way", ways.ALL, without=OWN_RULE)
def test_the_dummy_trap_gives_the_shortest_solution(way):
    fit = way("y ~ x + a + b + c", DUMMIES)
    check(fit, coef=[0.928571429, 2.003968254, 0.392857143, -0.218253968, -0.174603175])
    check(fit, df_resid=16, stderr=[NAN, 0.0329968984, NAN, NAN, NAN])


@pytest.mark.parametrize("name", OWN_RULE)
def test_the_dummy_trap_spares_the_other_slope(name):
    fit = ways.ALL[name]("y ~ a + b + c + x", DUMMIES)
    check(fit, df_resid=16, coef=[NAN, 2.003968254], stderr=[NAN, 0.0329968984])


@each("method", METHODS, without=["ridge", "lasso", "positive"])
def test_the_dummy_trap_spares_the_other_slope_of_any_method(method):
    fit, full = (plumbfit.fit(f"y ~ {t} + x", DUMMIES, **method) for t in ("a + b + c", "b + c"))
    check(fit, df_resid=16, coef=full.coef[-1], stderr=[NAN, NAN, NAN, full.stderr[-1]])


@every_way
def test_columns_that_differ_only_by_rounding_are_dependent(way):
    fit = way("y ~ celsius + kelvin", {"celsius": i / 10, "kelvin": i / 10 + 273.15, "y": y})
    check(fit, df_resid=18, stderr=NAN, sigma=0.853493607)
    if way not in map(ways.ALL.get, OWN_RULE):
        check(fit, coef=[-2731.559023, 10.0037594, 10.0037594], stderr=[NAN] * 3)


THREE = {"a": i[[0, 1, 3]], "b": z[[0, 1, 3]], "y": y2[[0, 1, 3]]}


@every_way
def test_no_residual_degrees_of_freedom_leave_no_errors(way):
    fit = way("y ~ a + b", THREE)
    check(fit, coef=[-0.25, 18 / 7, 95 / 28], sigma=NAN, stderr=[NAN] * 3, pvalues=[NAN] * 3)


@each("method", METHODS, without=["ridge", "lasso"])
def test_no_residual_degrees_of_freedom_leave_any_method_no_errors(method):
    fit = plumbfit.fit("y ~ a + b", THREE, **method)
    check(fit, coef=[-0.25, 18 / 7, 95 / 28], stderr=[NAN] * 3, pvalues=[NAN] * 3)


PADDED = {"x": i, "y": np.where(i < 15, y, 1e6), "w": np.where(i < 15, w, 0)}


@every_way
def test_rows_of_zero_weight_do_not_count(way):
    fit = way("y ~ x", PADDED, weights="w")
    check(fit, nobs=15, df_resid=13, coef=[0.672155689, 2.024251497])
    check(fit, stderr=[0.447083813, 0.0525677884])


@every_method
@pytest.mark.parametrize("option", ["weights", "frequency"])
def test_rows_of_zero_weight_do_not_count_in_any_method(method, option):
    options = method | {"weights" if "lags" in method else option: "w"}
    short = {name: column[:15] for name, column in PADDED.items()}
    check_same(*(plumbfit.fit("y ~ x", data, **options) for data in (PADDED, short)))


@every_way
def test_the_scale_of_the_weights_does_not_matter(way):
    for unit in (1, 1e-20):
        fit = way("y ~ x", LINE | {"w": unit * w}, weights="w")
        check(fit, coef=[0.732028522, 2.015243015], stderr=[0.382788868, 0.0344324625])


@each("method", METHODS | {"squared": {}}, without=["ridge", "lasso", "HAC"])
def test_weights_are_relative_and_frequencies_are_repeated_rows(method):
    weighted, counts = plumbfit.fit(i, yq, weights=w, **method), w.astype(int)
    check_same(plumbfit.fit(i, yq, weights=1e-20 * w, **method), weighted)
    repeated = plumbfit.fit(i.repeat(counts), yq.repeat(counts), **method)
    check_same(plumbfit.fit(i, yq, frequency=counts, **method), repeated)
    close(weighted.coef, repeated.coef)
    assert not np.isclose(weighted.stderr, repeated.stderr).any()


BAD = [("w", -1, r"(?i)weight"), ("y", np.inf, r"\by\b.*inf"), ("x", -np.inf, "inf")]


@every_way
def test_bad_values_are_refused_by_name(way):
    for name, value, words in BAD:
        data = LINE | {"w": w}
        with pytest.raises(ValueError, match=words):
            way("y ~ x", data | {name: changed(data[name], 3, value)}, weights="w")


@every_method
def test_bad_values_reach_no_solver(method):
    for name, value, words in BAD:
        data = LINE | {"w": w}
        data[name] = changed(data[name], 3, value)
        with pytest.raises(plumbfit.DataError, match=words):
            plumbfit.fit("y ~ x", data, weights="w", **method)


GAPS = {"y": changed(y, 2, NAN), "x": changed(i, 5, NAN), "w": changed(w, 9, NAN), "g": g}
COMPLETE = {name: np.delete(column, [2, 5, 9]) for name, column in GAPS.items()}


@each("way", ways.ALL, without=["estimator", "regressor"])  # scikit-learn's rules refuse gaps
def test_rows_stay_aligned_when_some_are_dropped(way):
    fit = way("y ~ x", GAPS, weights="w")
    check(fit, nobs=17, coef=[0.950242400, 1.999541405], stderr=[0.494718140, 0.0410310821])


@every_source
def test_clusters_and_centres_lose_the_same_rows(source):
    fit = partial(plumbfit.fit, "y ~ center(x)", weights="w", cluster="g")
    check_same(fit(source(GAPS)), fit(COMPLETE))


@every_method
def test_any_method_drops_the_same_rows(method):
    check_same(*(plumbfit.fit("y ~ x", data, weights="w", **method) for data in (GAPS, COMPLETE)))


FRAME = pd.DataFrame(LINE | {"w": w, "g": g})
X, BACK = FRAME[["x"]], FRAME[::-1]
MISORDERED = {
    "y": lambda: plumbfit.fit(X, BACK.y),
    "responses": lambda: plumbfit.fit(X, BACK[["y", "w"]]),
    "weights": lambda: plumbfit.fit(X, FRAME.y, weights=BACK.w),
    "frequency": lambda: plumbfit.fit("y ~ x", FRAME, frequency=BACK.w),
    "cluster": lambda: plumbfit.fit("y ~ x", FRAME, cluster=BACK.g),
    "two-clusters": lambda: plumbfit.fit("y ~ x", FRAME, cluster=[FRAME.w, BACK.g]),
    "folds": lambda: plumbfit.fit(X, FRAME.y, ridge="cv", folds=BACK.g),
    "dict": lambda: plumbfit.fit("y ~ x", {"x": FRAME.x, "y": BACK.y}),
    "groups": lambda: plumbfit.fit_groups("y ~ x", FRAME, "g", weights=BACK.w),
    "windows": lambda: plumbfit.fit_rolling("y ~ x", FRAME, 5, weights=BACK.w),
    "residuals": lambda: plumbfit.fit(X, y).residuals(X, BACK.y),
    "intervals": lambda: plumbfit.fit(X, y, weights=w).intervals(X, weights=BACK.w),
    "metrics": lambda: plumbfit.metrics.mse(FRAME.y, BACK.y),
    "objective": lambda: plumbfit.objective(X, BACK.y, [1, 2]),
    "estimator": lambda: LinearRegression().fit(X, BACK.y),
    "lasso": lambda: Lasso().fit(X, FRAME.y, sample_weight=BACK.w),
    "regressor": lambda: Regressor("y ~ x").fit(X, BACK.y),
}


@each("call", MISORDERED)
def test_pandas_objects_in_different_orders_are_refused(call):
    with pytest.raises(ValueError, match="index"):
        call()


@each("way", ways.FORMULAS, without=["absorbed"])
def test_r2_is_uncentred_without_an_intercept(way):
    fit = way("y ~ 0 + x", {"x": i, "y": y + 100})
    check(fit, r2=0.811028569)
    assert not hasattr(fit, "summary") or "uncent" in fit.summary().lower()


@every_way
def test_r2_of_a_constant_is_nan(way):
    for weights in (np.ones(20), w / 7):
        check(way("y ~ x", {"x": i, "y": np.full(20, 0.1), "w": weights}, weights="w"), r2=NAN)


@each("way", ways.ANY_OPTION | {"command": ways.by_command})
def test_leverage_of_one_costs_only_its_own_standard_error(way):
    data = LINE | {"last": 1.0 * (i == 19)}
    fit = way("y ~ x + last", data, cov="HC3")
    check(fit, stderr=[0.431118440, 0.0386250816, NAN])
    assert not hasattr(fit, "findings") or "full-leverage" in codes(fit)
    without = plumbfit.fit(i[:19], y[:19], cov="HC2")
    check(way("y ~ x + last", data, cov="HC2"), stderr=[*without.stderr, NAN])


@every_formula_way
def test_integers_do_not_overflow_in_terms(way):
    data = {"a": 1000 * np.arange(20), "b": np.int32(1000 * i) ** 2, "y": y}
    for term in ("I(a**5)", "I(b * b * a)", "a:I(b**2)"):
        check(way(f"y ~ {term}", data), coef=[13.8711272, 1.33661936e-20])


PLANE = pd.DataFrame({"a": i, "b": z, "y": y2, "part": 1})
AB = PLANE[["a", "b"]]
PREDICTORS = {
    "frame": lambda: plumbfit.fit(AB, y2),
    "formula": lambda: plumbfit.fit("y ~ a + b", PLANE),
    "saved": lambda: ways.saved(AB, y2),
    "stream": lambda: plumbfit.Stream("y ~ a + b").update(PLANE).fit(),
    "descent": lambda: plumbfit.fit(AB, y2, solver=GradientDescent()),
    "penalty": lambda: plumbfit.fit(AB, y2, ridge=1e-12),
    "absorbed": lambda: plumbfit.fit("y ~ a + b | part", PLANE),
    "groups": lambda: plumbfit.fit_groups("y ~ a + b", PLANE, "part"),
    "responses": lambda: plumbfit.fit(AB, np.column_stack([y, y2])),
    "regressor": lambda: Regressor("y ~ a + b").fit(AB, y2),
}


@each("model", PREDICTORS)
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_predictions_match_columns_by_name(model, frame):
    new = frame({"part": [1], "b": [5.0], "a": [1.0]})
    close(np.ravel(model().predict(new))[-1], 17.90178015)


@pytest.mark.parametrize("estimator", [LinearRegression, Ridge, Lasso, Regressor])
def test_estimators_refuse_columns_in_another_order(estimator):
    with pytest.raises(ValueError, match="order"):
        estimator().fit(AB, y2).predict(AB[["b", "a"]])


@every_source
def test_no_row_vanishes_from_predictions(source):
    fit, new = plumbfit.fit("y ~ x", LINE), {"x": np.array([1, NAN, 3]), "y": np.zeros(3)}
    expected = np.array([2.968609023, NAN, 6.970112782])
    close(np.asarray(fit.predict(source(new))), expected)
    close(np.asarray(fit.residuals(source(new))), -expected)
    close(np.asarray(fit.intervals(source(new))["fit"]), expected)


@each("model", PREDICTORS)
def test_no_row_vanishes_from_any_models_predictions(model):
    new = pd.DataFrame({"a": [1, NAN, 1], "b": 5.0, "part": 1})
    close(np.reshape(model().predict(new), (3, -1))[:, -1], [17.90178015, NAN, 17.90178015])


def test_no_row_vanishes_from_a_scored_file():
    ways.saved(AB, y2)
    Path("new.csv").write_text("b,a\n5,1\n5,\n5,1\n")
    scored = pl.read_csv(ways.command("predict", "model.json", "new.csv"))
    close(scored["prediction"].to_numpy(), [17.90178015, NAN, 17.90178015])


LEVELS = LINE | {"g": g}
WITH_LEVELS = {name: partial(plumbfit.fit, "y ~ x + C(g)", **m) for name, m in METHODS.items()} | {
    "saved": partial(ways.saved, "y ~ x + C(g)"),
    "stream": partial(ways.streamed, 5, "y ~ x + C(g)"),
    "interaction": partial(plumbfit.fit, "y ~ x:g"),
    "absorbed": partial(plumbfit.fit, "y ~ x | g"),
    "groups": partial(plumbfit.fit_groups, "y ~ x", by="g"),
    "regressor": lambda data: Regressor("y ~ x + C(g)").fit(pd.DataFrame(data), y),
}


@each("model", WITH_LEVELS)
def test_an_unseen_level_is_refused(model):
    with pytest.raises(ValueError, match=r"""\bg\b.*['"]d['"]|['"]d['"].*\bg\b"""):
        model(LEVELS).predict(pd.DataFrame({"x": [1.0], "g": ["d"]}))


@each("way", ways.FORMULAS, without=["dict", "pandas", "arrow", "regressor"])
def test_an_unused_level_is_ignored(way):
    fit = way("y ~ x + C(g)", LINE | {"g": pl.Series(g, dtype=pl.Enum(list("0abc")))})
    check(fit, coef=[1.321428571, 2.003968254, -0.611111111, -0.567460317])


def test_an_unused_level_of_pandas_is_ignored():
    fit = plumbfit.fit("y ~ x + C(g)", LINE | {"g": pd.Categorical(g, list("0abc"))})
    check(fit, coef=[1.321428571, 2.003968254, -0.611111111, -0.567460317])


@every_formula_way
def test_one_text_cell_does_not_make_a_factor(way):
    digits = (np.arange(20) % 10).astype(str)
    answer = exact.solve(np.delete(i % 10, 4), np.delete(y, 4))
    check(way("y ~ x", {"x": changed(digits, 4, "n/a"), "y": y}), nobs=19, coef=answer.coef)
    with pytest.raises(ValueError, match="four"):
        way("y ~ x", {"x": changed(digits, 4, "four"), "y": y})


any_option = each("way", ways.ANY_OPTION)


@any_option
def test_huber_does_not_stop_early_on_an_offset(way):
    for loss in ("huber", Huber(1)):
        check(way("y ~ x", {"x": 1.7e12 + 1000 * i, "y": 1 + 2 * i}, loss=loss), coef=0.002)


@any_option
def test_huber_resists_an_outlier_even_at_zero_scale(way):
    fit = way("y ~ x", {"x": i, "y": changed(y, 10, 1000)}, loss=Huber(1))
    check(fit, coef=[1.068332719, 1.998893397])
    check(way("y ~ x", {"x": i, "y": changed(1 + 2 * i, 10, 1000)}, loss="huber"), coef=[1, 2])


@any_option
def test_quantile_fits_do_not_depend_on_units(way):
    fit = way("y ~ x", {"x": i, "y": 1e-9 * yq}, loss="absolute", cov="none")
    check(fit, coef=[3e-9 / 32, 133e-9 / 64])
    fit = way("y ~ x", {"x": 1.7e9 + 3600 * i, "y": yq}, loss=Quantile(0.9), cov="none")
    check(fit, coef=1 / 1920)
    close(getattr(fit, "objective", 5.2), 5.2)


@any_option
def test_even_powers_do_not_overflow(way):
    for unit in (1, 1e90, 1e-90):
        fit = way("y ~ x", {"x": i, "y": unit * y}, loss=Power(4))
        check(fit, coef=[0.949712879 * unit, 2.004378455 * unit])


@any_option
def test_gradient_descent_converges_or_says_so(way):
    data = {"x": 100 * i, "y": y}
    check(way("y ~ x", data, solver=GradientDescent()), coef=0.0200075188)
    too_fast = GradientDescent(learning_rate=0.01, standardize=False)
    if way is ways.in_groups:
        check(way("y ~ x", data, solver=too_fast), coef=NAN)
    else:
        with pytest.raises(plumbfit.ConvergenceError):
            way("y ~ x", data, solver=too_fast)


@pytest.mark.parametrize("size", [1, 5, 20])
@pytest.mark.parametrize("kind", ["stream", "dask"])
def test_chunks_do_not_change_the_fit(kind, size):
    data = {"t": 2000 + i, "g": changed(g, 19, "0"), "y": GAPS["y"], "w": changed(w, 0, 0)}
    on_dask = partial(ways.on_source, partial(ways.partitions, size))
    way = on_dask if kind == "dask" else partial(ways.streamed, size)
    fit = way("y ~ t + I(t**2) + I(t**3) + g", data, weights="w")
    columns = [data["t"] ** k for k in (1, 2, 3)] + [data["g"] == level for level in "abc"]
    rows = np.delete(np.arange(20), [0, 2])
    answer = exact.solve(np.column_stack(columns)[rows], y[rows], w[rows])
    close(fit.coef, answer.coef, 1e-11)
    close(fit.stderr, answer.stderr, 1e-11)


@every_method
def test_chunks_do_not_change_any_method(method):
    data = {"x": i, "g": np.where(i < 15, g, "0"), "y": yq + np.sin(i)}
    fit = partial(plumbfit.fit, "y ~ x + g", **method)
    assert_allclose(fit(ways.partitions(5, data)).coef, fit(data).coef, rtol=5e-9, atol=1e-12)


HUNGRY = {name: partial(plumbfit.fit, **method) for name, method in METHODS.items()} | {
    "leverage": lambda X, y: plumbfit.fit(X, y).diagnose(X, y).rows,
    "intervals": lambda X, y: plumbfit.fit(X, y).intervals(X),
    "clusters": lambda X, y: plumbfit.fit(X, y, cluster=np.arange(len(y)) // 2),
    "sparse": lambda X, y: plumbfit.fit(sparse.csr_array(X), y, cov="HC3"),
}


@each("job", HUNGRY)
def test_memory_is_in_proportion_to_the_data(job):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100_000, 5))
    y = X.sum(axis=1) + rng.standard_normal(len(X))
    job(X, y)  # loads the kernels
    tracemalloc.start()
    try:
        job(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16 * X.nbytes


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ ns(x, df=3) + g", method) for method in METHODS.values() if "solver" not in method]
    + [("y ~ x | g", {}), ("y ~ x", {"cluster": "pair"}), ("y ~ x", {"lasso": "cv"})],
)
def test_a_saved_model_holds_no_rows(formula, options):
    sizes = []
    for n in (200, 10_000):
        x, noise = np.random.default_rng(0).standard_normal((2, n))
        data = {"x": x, "y": x + noise, "g": np.resize(g, n), "pair": np.arange(n) // 2}
        fit = plumbfit.fit(formula, data | {"unused": ["secret"] * n}, **options)
        fit.save("model.json")
        text = Path("model.json").read_text()
        assert "secret" not in text and sum(repr(v) in text for v in x[:200].tolist()) < 5
        assert np.array_equal(plumbfit.load("model.json").predict(data), fit.predict(data))
        sizes.append(len(text))
    assert sizes[1] < 1.2 * sizes[0]


CODE = ['I(x + __import__("math").pi)', 'I(x + open("ran", "w").write(""))', "I(x.__class__)"]


@every_formula_way
def test_a_formula_never_runs_as_python(way):
    for term in CODE:
        with pytest.raises(plumbfit.PlumbfitError):
            way(f"y ~ {term}", LINE)
    assert not Path("ran").exists()


@pytest.mark.parametrize("term", CODE)
def test_a_saved_formula_never_runs_as_python(term):
    stream = plumbfit.Stream("y ~ x").update(LINE)
    fit = stream.fit()
    stream._formula = f"y ~ {term}"
    object.__setattr__(fit._record.design.formula, "text", stream._formula)
    for model, load in [(fit, plumbfit.load), (stream, plumbfit.Stream.load)]:
        model.save("model.json")  # with a checksum that holds
        assert stream._formula[:8] in Path("model.json").read_text()
        with pytest.raises(plumbfit.ModelFileError):
            load("model.json")
    assert not Path("ran").exists()


@every_formula_way
def test_a_power_is_not_read_as_formula_syntax(way):
    data = {"a": i, "b": z, "y": y}
    for power in ("a**2", "a^2"):
        with pytest.raises(plumbfit.PlumbfitError, match=r"I\(a ?\*\* ?2\)"):
            way(f"y ~ a + {power}", data)
    check(way("y ~ (a + b)**2", data), coef=exact.solve(np.column_stack([i, z, i * z]), y).coef)


# In each file, y is 0.375 + 1.25 x on the rows that have both.
LONG = "".join(f"{k % 7},{0.375 + 1.25 * (k % 7)}\n" for k in range(25_000))
TEXTS = {
    "decimal-comma": (b"x;y\n1,5;2,25\n3,5;4,75\n", 2),
    "title": (b"Report,\nx,y\n1.5,2.25\n3.5,4.75\n", 2),
    "blank-lines": (b"\nx,y\n\n1.5,2.25\r\n\r\n3.5,4.75\n\n", 2),
    "byte-order-mark": ("x,y\n1.5,2.25\n3.5,4.75\n".encode("utf-8-sig"), 2),
    "gaps": (b"x,y\n1.5,2.25\nNA,7\n3.5,4.75\n", 2),
    "late-fraction": (f"x,y\n{LONG}2.6,3.625\n".encode(), 25_001),
}
READERS = {
    "file": lambda: plumbfit.fit("y ~ x", "rows/a.csv"),
    "folder": lambda: plumbfit.fit("y ~ x", "rows"),
    "stream": lambda: plumbfit.Stream("y ~ x").update("rows/a.csv").fit(),
    "windows": lambda: ways.one_of(plumbfit.fit_rolling("y ~ x", "rows/a.csv", "expanding"), -1),
}


@each("text", TEXTS)
@each("read", READERS)
def test_text_files_are_read_as_they_were_meant(text, read):
    content, n_rows = text
    Path("rows").mkdir()
    Path("rows/a.csv").write_bytes(content)
    fit = read()
    check(fit, nobs=n_rows, coef=[0.375, 1.25])
    assert not hasattr(fit, "dropped") or fit.dropped["missing"] == content.count(b"NA")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_text_survives_its_encoding(encoding):
    Path("a.csv").write_text("y,g\n1,bar\n2,bar\n4,café\n5,café\n", encoding)
    assert plumbfit.fit("y ~ g", "a.csv").names[1] == "g[T.café]"
    assert plumbfit.fit_groups("y ~ 1", "a.csv", "g").groups == ["bar", "café"]


def test_an_unclear_number_is_refused_with_its_line():
    Path("a.csv").write_text('x,y\n"1,200",1\n"1,400",2\n"2,500",4\n')
    with pytest.raises(plumbfit.DataError, match="line 2"):
        plumbfit.fit("y ~ x", "a.csv")
