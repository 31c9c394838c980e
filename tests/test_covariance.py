"""Robust, clustered and Newey-West errors, against their formulas written out."""

import math
import tracemalloc

import exact
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
import samples
from numpy.testing import assert_allclose

import plumbfit
from plumbfit.sources.files import decoding

FORMULA = "y ~ a + b + g"
KINDS = {
    **{kind: {"cov": kind} for kind in ("HC0", "HC1", "HC2", "HC3")},
    "one-way": {"cluster": "firm"},
    "two-way": {"cluster": ["firm", "year"]},
    "HAC": {"cov": "HAC", "lags": 5},
}


def panel(n, gaps=False):
    rng = np.random.default_rng(n)
    data = pd.DataFrame({"a": rng.normal(3, 1, n), "b": rng.integers(9, size=n)})
    data["g"] = rng.choice(list("pqr"), n)
    data["firm"] = np.char.add("f", rng.integers(40, size=n).astype(str))
    data["year"], data["w"] = rng.integers(1990, 2025, n), rng.uniform(0.2, 4, n)
    data["y"] = data.a - data.b + (data.g == "q") + rng.normal(size=n) * data.a
    if gaps:
        data.loc[3::17, "a"] = data.loc[5::31, "y"] = np.nan
        data.loc[7::29, "w"] = 0.0
    return data


def matrix(data):
    return np.column_stack([np.ones(len(data)), data.a, data.b, data.g == "q", data.g == "r"])


def meat(scores, data, kind, leverage=None):
    n, p = scores.shape

    def by(*columns):
        sums = pd.DataFrame(scores).groupby([data[c].to_numpy() for c in columns]).sum().to_numpy()
        return sums.T @ sums * len(sums) / (len(sums) - 1) * (n - 1) / (n - p)

    if kind == "one-way":
        return by("firm")
    if kind == "two-way":
        return by("firm") + by("year") - by("firm", "year")
    if kind == "HAC":
        lagged = sum((1 - j / 6) * scores[j:].T @ scores[:-j] for j in range(1, 6))
        return scores.T @ scores + lagged + lagged.T
    if kind in ("HC2", "HC3"):
        scores = scores / (1 - leverage[:, None]) ** (0.5 if kind == "HC2" else 1)
    return scores.T @ scores * (n / (n - p) if kind == "HC1" else 1)


def sandwich(data, kind, weighted):
    data = data.dropna()
    data = data[data.w > 0] if weighted else data
    root = np.sqrt(data.w.to_numpy()) if weighted else np.ones(len(data))
    q, r = np.linalg.qr(matrix(data) * root[:, None])
    y = data.y.to_numpy() * root
    middle = meat(q * (y - q @ (q.T @ y))[:, None], data, kind, (q * q).sum(axis=1))
    return np.linalg.solve(r, np.linalg.solve(r, middle).T)


def assert_same_matrix(found, expected, tolerance=1e-10):
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    assert_allclose(found / scale, expected / scale, rtol=0, atol=tolerance)


@pytest.fixture(scope="module", params=[300, 120_000])
def data(request):
    return panel(request.param, gaps=True)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_covariance_follows_its_formula(data, kind, weights):
    fit = plumbfit.fit(FORMULA, data, weights=weights, **KINDS[kind])
    expected = sandwich(data, kind, weights)
    assert_same_matrix(fit.cov, expected)
    slopes = fit.coef[1:]
    assert_allclose(fit.fvalue, slopes @ np.linalg.solve(expected[1:, 1:], slopes) / 4, rtol=1e-9)
    used = data.dropna().query("w > 0") if weights else data.dropna()
    clusters = {"one-way": used.firm.nunique(), "two-way": used[["firm", "year"]].nunique().min()}
    assert fit.df_inference == clusters.get(kind, len(used) - 4) - 1


@pytest.mark.parametrize("right", ["g", "0 + g", "g + a", "a + a:g", "g * C(b)"])
def test_the_place_of_a_factor_does_not_matter(data, right):
    used = data.dropna()
    X = formulaic.model_matrix(right, used)
    fit = plumbfit.fit(f"y ~ {right}", used, cov="HC3")
    q, r = np.linalg.qr(X[fit.names].to_numpy(float))
    scores = q * (used.y.to_numpy() - q @ (q.T @ used.y.to_numpy()))[:, None]
    middle = meat(scores, used, "HC3", (q * q).sum(axis=1))
    assert_same_matrix(fit.cov, np.linalg.solve(r, np.linalg.solve(r, middle).T))


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_in_pieces_gives_the_same_covariance(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "PIECE_BYTES", 256 if kind == "HAC" else 2048)
    data = panel(150, gaps=True)
    data.loc[40:75, "y"] = np.nan  # some pieces have no usable row
    data.to_csv(tmp_path / "panel.csv", index=False)
    fit = plumbfit.fit(FORMULA, tmp_path / "panel.csv", weights="w", **KINDS[kind])
    assert_same_matrix(fit.cov, sandwich(data, kind, True))


@pytest.mark.parametrize("collinear", ["min-norm", "drop"])
@pytest.mark.parametrize("kind", ["HC1", "HC3", "two-way", "HAC"])
def test_dependent_columns_leave_the_other_errors_alone(data, kind, collinear):
    fit = plumbfit.fit("y ~ a + b + I(2*b) + g", data, collinear=collinear, **KINDS[kind])
    kept = [fit.names.index(name) for name in ("Intercept", "a", "g[T.q]", "g[T.r]")]
    expected = np.sqrt(sandwich(data, kind, False).diagonal())[[0, 1, 3, 4]]
    assert_allclose(fit.stderr[kept], expected, rtol=1e-10)


@pytest.mark.parametrize("kind", ["HC0", "HC1", "one-way", "two-way", "HAC"])
@pytest.mark.parametrize(
    ("loss", "slope", "curvature"),
    [
        (plumbfit.Huber(2.0), lambda r: np.clip(r, -2, 2), lambda r: np.abs(r) <= 2),
        (plumbfit.Power(4), lambda r: r**3, lambda r: 3 * r**2),
    ],
)
def test_smooth_losses_use_their_own_slope_and_curvature(data, kind, loss, slope, curvature):
    fit = plumbfit.fit(FORMULA, data, weights="w", loss=loss, **KINDS[kind])
    used = data.dropna().query("w > 0")
    X, w = matrix(used), used.w.to_numpy()
    r = used.y.to_numpy() - X @ fit.coef
    bread = np.linalg.inv(X.T * (w * curvature(r)) @ X)
    expected = bread @ meat(X * (w * slope(r))[:, None], used, kind) @ bread
    assert_same_matrix(fit.cov, expected, 1e-9)


def test_clustering_a_median_fit_undoes_the_copying_of_its_rows():
    data = panel(2000).assign(row=np.arange(2000))
    once = plumbfit.fit("y ~ a", data, loss="absolute")
    copied = plumbfit.fit("y ~ a", pd.concat([data] * 4), loss="absolute", cluster="row")
    # The bandwidth of the density depends on the count of rows, so they agree only roughly.
    assert_allclose(copied.stderr, once.stderr, rtol=0.25)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", ["HC3", "cluster", "HAC"])
def test_ill_conditioned_designs_keep_their_digits(seed, kind):
    X, y, _ = exact.hard_problem(seed, n=24)
    a, b, rows = exact.rational(exact.with_ones(X)), exact.rational(y), np.arange(24)
    solver = (a.transpose() * a).inv() * a.transpose()
    hat = a * solver
    residuals, shares = b - hat * b, exact.rational(np.zeros((24, 24)))
    for i in range(24):
        shares[i, i] = residuals[i, 0] / (1 - hat[i, i] if kind == "HC3" else 1)
    options, links, factor = {"cov": kind}, np.eye(24), 1.0
    if kind == "cluster":
        options, links = {"cluster": rows % 6}, rows[:, None] % 6 == rows % 6
        factor = 6 / 5 * 23 / (24 - a.ncols())
    elif kind == "HAC":
        options["lags"], links = 3, np.maximum(1 - abs(rows[:, None] - rows) / 4, 0)
    scores = solver * shares
    variances = exact.floats(scores * exact.rational(links) * scores.transpose()).diagonal()
    assert_allclose(plumbfit.fit(X, y, **options).stderr, np.sqrt(variances * factor), rtol=1e-10)


@pytest.mark.parametrize("kind", ["HC3", "two-way", "HAC"])
def test_large_ill_conditioned_designs_keep_their_digits(data, kind):
    data = data.assign(a=(data.a * 64).round())  # so that the new column is exact
    near = data.assign(b=data.a + data.b * 2.0**-24)
    expected = np.sqrt(sandwich(data, kind, True).diagonal()) * [1, 1, 2**24, 1, 1]
    found = plumbfit.fit(FORMULA, near, weights="w", **KINDS[kind]).stderr
    assert_allclose(np.delete(found, 1), np.delete(expected, 1), rtol=1e-10)


@pytest.mark.parametrize(
    "spell",
    [
        lambda codes: codes,
        lambda codes: codes * 0.5 - 3,
        lambda codes: codes * 10**15,
        lambda codes: [f"no. {code}" for code in codes],
        lambda codes: pd.Categorical(codes, categories=range(-5, 99)),
        lambda codes: pl.Series(codes).cast(pl.String),
        lambda codes: pd.DataFrame({"firm": codes}),
        lambda codes: codes.astype("datetime64[D]"),
        lambda codes: np.column_stack([codes, codes]),
    ],
)
def test_the_spelling_of_cluster_labels_does_not_matter(spell):
    data = panel(300)
    labels = spell(pd.factorize(data.firm)[0])
    expected = sandwich(data, "one-way", False)
    assert_same_matrix(plumbfit.fit(FORMULA, data, cluster=labels).cov, expected)
    assert_same_matrix(plumbfit.fit(matrix(data)[:, 1:], data.y, cluster=labels).cov, expected)


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize("column", ["b", "g", "w"])
def test_a_cluster_column_can_have_a_second_use(column, from_file, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "PIECE_BYTES", 2048)
    data = panel(200).round({"w": 1})
    data.to_csv(path := tmp_path / "panel.csv", index=False)
    fit = plumbfit.fit(FORMULA, path if from_file else data, weights="w", cluster=column)
    assert_same_matrix(fit.cov, sandwich(data.assign(firm=data[column]), "one-way", True))


def test_cluster_labels_lose_the_same_rows_as_the_data():
    x, y, w = (np.array(v) for v in (samples.i, samples.y, samples.w))
    y[2] = x[5] = w[9] = np.nan
    labels, kept = np.arange(20.0) // 3, np.isfinite(x + y + w)
    labels[2] = np.nan  # a row that is dropped needs none
    expected = plumbfit.fit(x[kept], y[kept], weights=w[kept], cluster=labels[kept])
    assert_allclose(plumbfit.fit(x, y, weights=w, cluster=labels).cov, expected.cov, rtol=1e-12)


def test_a_row_with_leverage_one_costs_only_its_own_coefficient():
    fit = plumbfit.fit(np.column_stack([samples.i, samples.i == 19]), samples.y, cov="HC3")
    assert_allclose(fit.stderr, [0.431118440, 0.0386250816, np.nan], rtol=2e-9)
    assert [(f.code, f.terms) for f in fit.findings] == [("full-leverage", ("x1",))]
    assert math.isnan(fit.test("x1").pvalue)
    assert_allclose(fit.test("x0").pvalue, fit.pvalues[1], rtol=1e-9)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        *(options for kind, options in KINDS.items() if kind != "HAC"),
        {"loss": "huber"},
        {"loss": "huber", "cov": "HC1"},
        {"loss": plumbfit.Quantile(0.3)},
        {"loss": plumbfit.Power(4)},
    ],
    ids=str,
)
def test_frequencies_equal_repeated_rows(options, weights):
    data = panel(120, gaps=True).assign(k=np.arange(120) * 7 % 5)
    repeated = data.loc[data.index.repeat(data.k)]
    short = plumbfit.fit(FORMULA, data, frequency="k", weights=weights, **options)
    long = plumbfit.fit(FORMULA, repeated, weights=weights, **options)
    for name in ("coef", "cov", "pvalues", "nobs", "sigma", "adj_r2", "fvalue", "aic", "bic"):
        assert_allclose(getattr(short, name), getattr(long, name), rtol=1e-8, err_msg=name)
    assert_allclose(short.test("g").pvalue, long.test("g").pvalue, rtol=1e-8)
    new = data.assign(a=data.a * 1.1)
    pd.testing.assert_frame_equal(short.intervals(new), long.intervals(new), rtol=1e-8)
    few, many = short.diagnose(data), long.diagnose(repeated)
    assert_allclose(few.rows.loc[repeated.index], many.rows, rtol=1e-7, atol=1e-10)
    assert_allclose(few.loo_rmse, many.loo_rmse, rtol=1e-8)
    assert_allclose(list(few.gvif.values()), list(many.gvif.values()), rtol=1e-8)
    for ours, theirs in zip(few.tests, many.tests, strict=True):
        assert_allclose(ours.statistic, theirs.statistic, rtol=1e-8, err_msg=ours.name)


@pytest.mark.parametrize("t", [1e3, 1e8, 1e12])
def test_p_values_keep_their_digits_in_the_far_tail(t):
    fit = plumbfit.fit([-1, -1, 1, 1], [-t - 1, -t + 1, t - 1, t + 1])
    # With two degrees of freedom, the tail of t has a closed form.
    value = t * math.sqrt(2)
    root = math.sqrt(2 + value**2)
    for found in (fit.pvalues[1], fit.f_pvalue, fit.test("x0").pvalue):
        assert_allclose(found, 2 / (root * (root + value)), rtol=1e-11)


def test_known_errors_have_the_normal_tail():
    fit = plumbfit.fit([-1, -1, 1, 1], [-16, -14, 14, 16], sigma=1.0)
    for found in (fit.pvalues[1], fit.f_pvalue, fit.test("x0").pvalue):
        assert_allclose(found, math.erfc(30 / math.sqrt(2)), rtol=1e-11)
    assert_allclose(fit.conf_int()[1], 15 + 1.959963984540054 * np.array([-0.5, 0.5]), rtol=1e-13)


@pytest.mark.parametrize("kind", ["HC3", "cluster", "HAC", "diagnose"])
def test_memory_stays_below_a_copy_of_the_terms(kind):
    rng = np.random.default_rng(0)
    X, y = rng.random((250_000, 40)), rng.random(250_000)
    options = {"HC3": {}, "cluster": {"cluster": np.arange(len(y)) % 99}, "HAC": {"lags": 4}}

    def run():
        if kind == "diagnose":
            return plumbfit.fit(X, y).diagnose(X, y)
        return plumbfit.fit(X, y, cov=kind, **options[kind])

    run()  # loads the kernels
    tracemalloc.start()
    try:
        run()
        assert tracemalloc.get_traced_memory()[1] < X.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": np.ones(20)}, "one cluster"),
        ({"cluster": [samples.g, np.ones(20)]}, "second cluster puts all rows in one"),
        ({"cluster": [None, *samples.g[1:]]}, "no label in row 0"),
        ({"cluster": np.where(samples.i == 7, np.nan, samples.z)}, "no label in row 7"),
        ({"cluster": samples.z[:-1]}, "19"),
        ({"cluster": ["x", "x", "x"]}, "one or two columns"),
        ({"cluster": "firm"}, "no column 'firm'"),
        ({"cov": "cluster"}, "needs to know the groups"),
        ({"cov": "HC1", "cluster": "x"}, "Leave out one"),
        ({"cov": "HAC"}, "go together"),
        ({"cov": "HAC", "lags": 20}, "fewer lags"),
        ({"cov": "HAC", "lags": 1.5}, "whole number"),
        ({"cov": "HAC", "lags": 1, "frequency": samples.w}, "time order"),
        ({"cov": "hc3"}, "Did you mean 'HC3'"),
        ({"cov": "HC3", "loss": "huber"}, "only for the squared loss"),
        ({"sigma": 1.0, "weights": samples.w}, "neither weights"),
    ],
)
def test_impossible_options_are_explained(options, message):
    with pytest.raises(plumbfit.PlumbfitError, match=message):
        plumbfit.fit("y ~ x", {"x": samples.i, "y": samples.y}, **options)


def test_few_clusters_get_a_finding():
    data = panel(300)
    assert [f.code for f in plumbfit.fit("y ~ a", data, cluster="b").findings] == ["few-clusters"]
    assert not plumbfit.fit("y ~ a", data, cluster="firm").findings


def test_quantile_errors_do_not_depend_on_an_offset():
    rng = np.random.default_rng(0)
    x = np.arange(2000.0)
    response = x + rng.standard_normal(len(x))
    near, far = (plumbfit.fit(x + start, response, loss="absolute") for start in (0, 1.7e13))
    assert_allclose(far.stderr[1], near.stderr[1], rtol=1e-7)


def test_a_wild_value_does_not_cap_the_curvature_of_a_low_power():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(50)
    response = np.append(x[1:] + rng.standard_normal(49), 1e15)
    fit, X = plumbfit.fit(x, response, loss=plumbfit.Power(1.5)), np.column_stack([x**0, x])
    r = response - X @ fit.coef
    influence = np.linalg.solve(X.T * fit.loss.curvature(r) @ X, X.T * fit.loss.slope(r))
    assert_allclose(fit.stderr, np.linalg.norm(influence, axis=1), rtol=1e-8)
