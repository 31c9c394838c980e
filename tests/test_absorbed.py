"""Absorbed factors give the fit that their indicator columns would."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from findings import codes
from numpy.testing import assert_allclose

import plumbfit


def with_terms(seed=0, **factors):
    data, rng = pd.DataFrame(factors), np.random.default_rng(seed)
    effects = sum(rng.standard_normal(len(data))[pd.factorize(data[name])[0]] for name in factors)
    x, z, noise = rng.standard_normal((3, len(data)))
    return data.assign(
        x=x + effects, z=z, y=30 + 2 * x - z + effects + noise, w=rng.integers(1, 4, len(data))
    )


def panel(n=400, seed=0):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("abcde", (30, 9, 5, 4, 3), strict=True))
    return with_terms(seed, **{name: rng.integers(size, size=n) for name, size in sizes.items()})


def poorly_connected(shape):
    i = np.arange(1200)
    rng = np.random.default_rng(1)
    if shape == "chain":
        return with_terms(a=i // 4, b=(i + 2) // 4)
    if shape == "bridge":
        a, b = rng.integers(100, size=(2, 1200)) + 100 * (i % 2)
        return with_terms(a=a, b=np.where(i == 0, b[1], b))
    if shape == "nested":
        return with_terms(a=i // 6, b=i // 60)
    return with_terms(a=i // 4, b=(i // 12 + (rng.random(1200) < 0.1)) % 100)


def by_indicators(data, factors, weights=None, terms=("x", "z")):
    """The slopes and the fitted values."""
    levels = [data.groupby(factor.split(":")).ngroup().to_numpy() for factor in factors]
    X = np.column_stack([data[list(terms)], *(np.eye(k.max() + 1)[k] for k in levels)])
    roots = np.sqrt(data[weights].to_numpy() if weights else np.ones(len(data)))
    lengths = np.linalg.norm(X * roots[:, None], axis=0)
    coef = np.linalg.lstsq(X * roots[:, None] / lengths, data.y * roots, 1e-11)[0] / lengths
    return coef[: len(terms)], X @ coef


def check(data, factors, weights=None, **options):
    fit = plumbfit.fit(f"y ~ x + z | {' + '.join(factors)}", data, weights=weights, **options)
    slopes, fitted = by_indicators(data, factors, weights)
    assert_allclose(fit.coef, slopes, rtol=1e-10)
    assert_allclose(fit.predict(data), fitted, rtol=1e-8)
    assert_allclose(fit.residuals(data), data.y - fitted, atol=1e-7)
    return fit


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cov", [None, "HC1"])
@pytest.mark.parametrize("n_factors", range(1, 6))
def test_all_statistics_are_those_of_indicator_columns(n_factors, cov, weights):
    data, factors = panel(), "abcde"[:n_factors]
    fit = check(data, factors, weights, cov=cov)
    terms = " + ".join(f"C({name})" for name in factors)
    full = plumbfit.fit(f"y ~ x + z + {terms}", data, weights=weights, cov=cov)
    assert_allclose(fit.stderr, full.stderr[1:3], rtol=1e-10)
    for name in ("rank", "df_resid", "sigma", "r2", "adj_r2", "loglik", "aic", "objective"):
        assert_allclose(getattr(fit, name), getattr(full, name), rtol=1e-10)
    assert_allclose(fit.test("x = -2 * z").pvalue, full.test("x = -2 * z").pvalue, rtol=1e-8)
    assert_allclose(fit.fvalue, full.test("x = 0, z = 0").statistic, rtol=1e-9)
    assert_allclose(fit.effects["a"][0], full.coef[0], rtol=1e-10)


@pytest.mark.parametrize("shape", ["chain", "bridge", "nested", "few movers"])
def test_poorly_connected_panels(shape):
    check(poorly_connected(shape), "ab")


def test_interactions_and_very_unequal_weights():
    data = panel()
    check(data, ["a", "c:d"])
    check(data.assign(w=10 ** np.random.default_rng(0).uniform(-6, 6, 400)), "abc", "w")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cov", ["iid", "hetero", "firm", "c", "firm+year"])
def test_errors_agree_with_pyfixest(cov):
    pyfixest, data = pytest.importorskip("pyfixest"), panel()
    data.loc[:2, "a"] = [100, 101, 102]
    # Given an absorbed column's own name, pyfixest 0.60 finds nesting by the order of a set.
    data = data.assign(firm=data.a, year=data.b)
    ours = {"iid": {}, "hetero": {"cov": "HC1"}}.get(cov, {"cluster": cov.split("+")})
    fit = plumbfit.fit("y ~ x + z | a + b", data, weights="w", **ours)
    vcov = {"CRV1": cov} if "cluster" in ours else cov
    peer = pyfixest.feols("y ~ x + z | a + b", data, vcov, weights="w")
    assert_allclose([fit.coef, fit.stderr], [peer.coef(), peer.se()], rtol=1e-6)


def test_levels_nested_in_clusters_cost_no_degrees_of_freedom():
    data = panel()
    fit = plumbfit.fit("y ~ x + z | a + b", data, cluster="a")
    full = plumbfit.fit("y ~ x + z + C(a) + C(b)", data, cluster="a")
    assert_allclose(fit.stderr, full.stderr[1:3] * np.sqrt((400 - 40) / (400 - 11)), rtol=1e-10)
    assert codes(fit) == ["nested-in-clusters"]


@pytest.mark.parametrize("options", [{}, {"cov": "HC1"}, {"cluster": "b"}], ids=str)
def test_a_frequency_repeats_rows(options):
    data = panel()
    data.loc[:1, ["a", "w"]] = [[100, 1], [101, 2]]  # only the first is a singleton
    fit = plumbfit.fit("y ~ x | a + b", data, frequency="w", **options)
    repeated = plumbfit.fit("y ~ x | a + b", data.loc[data.index.repeat(data.w)], **options)
    for name in ("coef", "stderr", "nobs", "r2", "aic"):
        assert_allclose(getattr(fit, name), getattr(repeated, name), rtol=1e-10)


def test_a_chain_of_singletons_is_left_out_but_predicted():
    data = panel()
    data.loc[:3, ["a", "b"]] = [[0, 50], [50, 50], [50, 51], [51, 51]]
    fit, rest = check(data, "ab"), plumbfit.fit("y ~ x + z | a + b", data[4:])
    assert (fit.nobs, fit.dropped["singletons"], codes(fit)) == (396, 4, ["singletons"])
    assert_allclose(fit.stderr, rest.stderr, rtol=1e-10)
    with pytest.raises(plumbfit.DataError, match="fit every row by itself"):
        plumbfit.fit("y ~ x | a + b", data[:4])


@pytest.mark.parametrize("factors", ["ab", "cab", "acb"])
def test_a_prediction_across_disconnected_groups_is_undetermined(factors):
    data = panel()
    data["b"] += 100 * (data.a % 2)
    fit = check(data, factors)
    assert codes(fit) == ["disconnected"]
    with pytest.warns(plumbfit.UndeterminedWarning, match="1 row, starting with row 1"):
        fit.predict({"x": [0, 0], "z": [0, 0], "a": [0, 1], "b": [1, 1], "c": [0, 0]})


LABELS = {
    "text": lambda a: "firm " + a.astype(str),
    "dates": lambda a: pd.Timestamp("2020-01-01") + pd.to_timedelta(a, "D"),
    "categories": lambda a: pd.Categorical(a, categories=range(40, -1, -1)),
    "fractions": lambda a: a / 4,
}


@pytest.mark.parametrize("absorbed", ["a + b", "a:e"])
@pytest.mark.parametrize("kind", LABELS)
def test_any_labels_with_gaps_survive_a_model_file(kind, absorbed, tmp_path, run):
    data = panel()
    expected = plumbfit.fit(f"y ~ x | {absorbed}", data[1:]).predict(data[1:])
    data["a"] = pd.Series(LABELS[kind](data.a)).where(data.index > 0)
    fit = plumbfit.fit(f"y ~ x | {absorbed}", data)
    assert fit.dropped["by_column"] == {"a": 1}
    fit.save(model := tmp_path / "model.json")
    assert plumbfit.load(model).summary() == fit.summary()
    assert_allclose(plumbfit.load(model).predict(data), [np.nan, *expected], rtol=1e-10)
    data.to_csv(rows := tmp_path / "rows.csv", index=False)
    assert not run("predict", str(model), str(rows), "-o", str(tmp_path / "out.csv"))[0]
    assert_allclose(pl.read_csv(tmp_path / "out.csv")["prediction"][1:], expected, rtol=1e-10)


def test_a_new_level_is_refused():
    fit = plumbfit.fit("y ~ x | a", panel())
    with pytest.raises(plumbfit.DataError, match="a has the level 77 in row 0"):
        fit.predict({"x": [1.0], "a": [77]})


@pytest.mark.parametrize("offset", [1.7e9, 1.7e15])
def test_timestamps_as_a_term(offset):
    data = panel()
    data["z"] = np.round(data.z * 1000)
    fit = plumbfit.fit("y ~ x + z | a + b", data.assign(z=data.z + offset))
    assert_allclose(fit.coef, by_indicators(data, "ab")[0], rtol=1e-10)


def test_terms_that_the_factors_absorb_have_no_coefficient():
    data = panel()
    data = data.assign(size=np.sqrt(data.a), age=data.b - data.a, later=data.x + data.b)
    fit = plumbfit.fit("y ~ size + x + age + later + z | a + b", data)
    small = plumbfit.fit("y ~ x + z | a + b", data)
    assert fit.findings[0].terms == ("size", "age", "later")
    assert_allclose([fit.coef[[1, 4]], fit.stderr[[1, 4]]], [small.coef, small.stderr], rtol=1e-10)
    assert_allclose(fit.predict(data), small.predict(data), rtol=1e-10)
    assert_allclose(fit.test("z = -1").pvalue, small.test("z = -1").pvalue, rtol=1e-8)
    with pytest.raises(plumbfit.CollinearityError, match="explain all of size and age"):
        plumbfit.fit("y ~ size + x + age | a + b", data, collinear="error")


def test_a_factor_that_another_contains_is_reported():
    fit = plumbfit.fit("y ~ x | b + a", poorly_connected("nested"))
    assert [(finding.code, finding.terms) for finding in fit.findings] == [
        ("nested-factor", ("b",))
    ]


def test_an_infinite_level_is_refused():
    with pytest.raises(plumbfit.DataError, match="a has an infinite level"):
        plumbfit.fit("y ~ x | a", panel().replace({"a": {3: np.inf}}))


def test_an_exact_fit():
    data = poorly_connected("chain")
    fit = plumbfit.fit("y ~ x | a + b", data.assign(y=3 * data.x + np.sin(data.a) + data.b))
    assert_allclose(fit.coef, [3], rtol=1e-11)
    assert (fit.sigma, fit.r2, codes(fit)) == (0, 1, ["exact-fit"])


def test_a_logarithm_an_offset_and_a_factor_among_the_terms():
    data = panel()
    fit = plumbfit.fit("log(y) ~ x * C(e) + offset(z / 30) | a", data)
    full = plumbfit.fit("log(y) ~ x * C(e) + offset(z / 30) + C(a)", data)
    assert_allclose(*(f.predict(data, original_units=True) for f in (fit, full)), rtol=1e-11)


def test_factors_alone_give_their_means_and_no_table():
    data = panel()
    fit = plumbfit.fit("y ~ 1 | c", data)
    assert fit.effects["c"] == pytest.approx(data.groupby("c").y.mean().to_dict(), rel=1e-13)
    assert "coef" not in fit.summary()
    assert "<table" not in fit._repr_html_()


def test_files_and_dask_give_the_fit_from_memory(tmp_path):
    data = panel()
    data["a"] = "firm " + data.a.astype(str)
    data[:90].to_csv(tmp_path / "1.csv", index=False)
    data[90:].to_csv(tmp_path / "2.csv", index=False)
    expected, *others = (
        plumbfit.fit("y ~ x + C(e) | a + b", rows, cluster="c", weights="w")
        for rows in (data, str(tmp_path / "*.csv"), dd.from_pandas(data, npartitions=5))
    )
    for fit in others:
        assert_allclose([fit.coef, fit.stderr], [expected.coef, expected.stderr], rtol=1e-10)


def test_a_comparison_says_what_each_fit_absorbs_or_penalises():
    data = panel()
    fits = plumbfit.fit("y ~ x", data, ridge=2), plumbfit.fit("y ~ x | a + b", data)
    rows = plumbfit.compare(*fits).statistics
    assert ["Absorbed", "", "a + b"] in rows
    assert ["Penalty", "ridge 2", ""] in rows


def test_a_million_levels():
    rng, a = np.random.default_rng(0), np.arange(2_000_000) // 2
    x, y = rng.standard_normal((2, len(a)))
    fit = plumbfit.fit("y ~ x | a", {"y": y + x, "x": x, "a": a})
    dx, dy = x[::2] - x[1::2], y[::2] - y[1::2]
    assert_allclose(fit.coef, [1 + dx @ dy / (dx @ dx)], rtol=1e-12)


@pytest.mark.parametrize(
    "options",
    [{"cov": "HC3"}, {"cov": "HAC", "lags": 1}, {"loss": "huber"}, {"ridge": 1}, {"sigma": 1.0}],
    ids=str,
)
def test_refusals_come_before_the_data_are_read(options):
    with pytest.raises(plumbfit.OptionError, match="absorbed"):
        plumbfit.fit("y ~ x | a", "absent.csv", **options)
