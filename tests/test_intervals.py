"""Intervals for new rows, and the tools for calibration."""

import io
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import plumbfit

BOUNDS = ["fit", "stderr", "mean_lower", "mean_upper", "lower", "upper"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"a": rng.uniform(1, 9, 80), "k": rng.integers(1, 9, 80)})
    data["g"], data["w"] = rng.choice(list("pqr"), 80), rng.uniform(0.5, 3, 80)
    return data.assign(y=20 + 2 * data.a - data.k + rng.normal(size=80) / np.sqrt(data.w))


@pytest.mark.parametrize("copies", [1, 1500])
@pytest.mark.parametrize("cov", [None, "HC1"])
def test_intervals_agree_with_statsmodels(data, cov, copies):
    fit = plumbfit.fit("y ~ a * g + k", data, weights="w", cov=cov)
    theirs = smf.wls("y ~ a * g + k", data, weights=data.w).fit(
        cov_type=cov or "nonrobust", use_t=True
    )
    expected = theirs.get_prediction(data, weights=data.w).summary_frame(0.1)
    found = fit.intervals(pd.concat([data] * copies), level=0.9)
    assert_allclose(found[BOUNDS], np.tile(expected, (copies, 1)), rtol=1e-10)


def test_new_weights_come_from_the_column_or_the_argument(data):
    fit, new = plumbfit.fit("y ~ a", data, weights="w"), data.assign(w=2.0)
    expected, bare = fit.intervals(new), new[["a"]]
    for found in (
        fit.intervals(bare, weights=2),
        fit.intervals(bare.assign(v=2), weights="v"),
        fit.intervals(data, weights=np.full(80, 2.0)),
        fit.intervals(io.StringIO(new.to_csv(index=False))),
    ):
        assert_allclose(found["upper"], expected.upper, rtol=1e-13)


def test_a_weighted_fit_does_not_guess_new_weights(data):
    fit = plumbfit.fit("y ~ a", data, weights="w")
    for new in (data[["a"]], [1.0, 2.0], io.StringIO("a,b\n1,2\n")):
        with pytest.raises(plumbfit.DataError, match="include the column 'w', or pass weights="):
            fit.intervals(new)
    with pytest.raises(plumbfit.DataError, match="no column 'a'"):
        fit.intervals(data[["k", "w"]])
    with pytest.raises(plumbfit.DataError, match="not negative"):
        fit.intervals(data, weights=-1)
    with pytest.raises(plumbfit.OptionError, match="without sigma"):
        fit.intervals(data, sigma=1)
    with pytest.raises(plumbfit.DataError, match="pass weights="):
        plumbfit.fit(data[["a"]], data.y, weights=data.w).intervals(data[["a"]])


@pytest.mark.parametrize(
    ("log", "undo"), [("log", np.exp), ("log10", lambda v: 10**v), ("log1p", np.exp)]
)
def test_original_units_smear_means_but_not_quantiles(data, log, undo):
    fit = plumbfit.fit(f"{log}(y) ~ a", data)
    plain, found = fit.intervals(data), fit.intervals(data, original_units=True)
    factor, less = undo(fit.residuals(data)).mean(), log == "log1p"
    means, ends = ["fit", "mean_lower", "mean_upper"], ["lower", "upper"]
    assert_allclose(found[means], undo(plain[means]) * factor - less, rtol=1e-12)
    assert_allclose(found[ends], undo(plain[ends]) - less, rtol=1e-12)
    slope = undo(plain.fit) * factor * np.log(undo(1.0))
    assert_allclose(found.stderr, slope * plain.stderr, rtol=1e-12)


@pytest.mark.parametrize("right", ["k", "k + g", "log(k)", "poly(k, 2)", "k:g", "k + I(k**2)"])
def test_rows_beyond_a_columns_range_are_extrapolated(data, right):
    fit = plumbfit.fit(f"y ~ {right}", data)
    for k in ([1, 8, 9, 4], [1.0, 8.0, 0.999, 4.0]):
        found = fit.intervals({"k": k, "g": ["p"] * 4})["extrapolated"]
        assert found.to_list() == [False, False, True, False]


def test_unusual_combinations_are_marked_above_the_stated_leverage():
    rng, n, p = np.random.default_rng(3), 200, 2
    X = rng.normal(size=(n, 1)) + 0.1 * rng.normal(size=(n, p))
    fit, new = plumbfit.fit(X, rng.normal(size=n)), rng.uniform(-1, 1, (500, p))
    A, B = (np.column_stack([np.ones(len(m)), m]) for m in (X, new))
    leverage = np.einsum("ij,jk,ik->i", B, np.linalg.inv(A.T @ A), B)
    limit = (1 + p * (n + 1) / (n - p) * stats.f.isf(0.01 / n, p, n - p)) / n
    assert 50 < (leverage > limit).sum() < 450
    assert fit.intervals(new)["extrapolated"].to_list() == (leverage > limit).tolist()
    assert fit.intervals([[9.0, 9.0]])["extrapolated"][0]
    assert not fit.intervals(X)["extrapolated"].any()


@pytest.mark.parametrize(
    "options", [{}, {"cluster": "k"}, {"weights": "w"}, {"sigma": "w"}, {"loss": "absolute"}]
)
def test_a_loaded_model_gives_the_same_intervals(data, options, tmp_path):
    fit = plumbfit.fit("log(y) ~ ns(a, df=3) + g", data, **options)
    fit.save(tmp_path / "model.json")
    new, loaded = data.assign(a=data.a * 1.2), plumbfit.load(tmp_path / "model.json")
    expected = fit.intervals(new, original_units=True)
    pd.testing.assert_frame_equal(loaded.intervals(new, original_units=True), expected, rtol=1e-14)
    assert loaded.diagnose(data).findings == fit.diagnose(data).findings


def test_rows_keep_their_index_and_their_gaps(data):
    fit = plumbfit.fit("y ~ a + g", data, cov="HC3")
    new = pd.DataFrame({"a": [2, np.nan, 99, 99], "g": ["p", "q", None, "r"]}, index=list("xxyz"))
    found = fit.intervals(new, level=np.float32(0.5))
    assert list(found.index) == list("xxyz")
    assert found[BOUNDS].isna().sum(axis=1).tolist() == [0, 6, 6, 0]
    assert found.extrapolated.tolist() == [False, False, False, True]
    assert len(fit.intervals(new[:0])) == 0
    assert isinstance(fit.intervals({"a": [2], "g": ["p"]}), pl.DataFrame)
    with pytest.raises(plumbfit.OptionError, match="between 0 and 1"):
        fit.intervals(new, level=95)


def test_other_losses_have_no_interval_for_a_new_row(data):
    found = plumbfit.fit("y ~ a", data, loss="huber", weights="w").intervals(data[["a"]])
    assert found.mean_upper.notna().all() and found.upper.isna().all()


def test_known_errors_set_the_scale_and_are_tested(data):
    errors = data.w.to_numpy() ** -0.5
    fit = plumbfit.fit("y ~ a + k", data, sigma=errors)
    A = np.column_stack([np.ones(80), data.a, data.k]) / errors[:, None]
    chi_square = np.linalg.lstsq(A, data.y / errors)[1][0]
    assert_allclose(fit.cov, np.linalg.inv(A.T @ A), rtol=1e-11)
    assert_allclose(fit.chi_square.pvalue, stats.chi2.sf(chi_square, 77), rtol=1e-10)
    assert_allclose(fit.loglik, stats.norm.logpdf(fit.residuals(data), scale=errors).sum())
    found = fit.intervals(data, sigma=0.5)
    assert_allclose(found.upper - found.fit, stats.norm.isf(0.025) * np.hypot(found.stderr, 0.5))
    assert not fit.findings
    for factor, severity in ((0.5, "warning"), (2, "note")):
        (finding,) = plumbfit.fit("y ~ a + k", data, sigma=errors * factor).findings
        assert (finding.code, finding.severity) == ("chi-square", severity)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("replicates", [1, np.int64(3)])
def test_reading_a_line_backwards_gives_fiellers_interval(data, sign, replicates):
    x, y = data.a.to_numpy(), sign * data.y.to_numpy()
    fit, targets = plumbfit.fit(x, y), sign * np.array([20.0, 26.0, 90.0])
    found, slope = fit.inverse_predict(targets, replicates=replicates), fit.coef[1]
    reach, sxx = (stats.t.isf(0.025, 78) * fit.sigma) ** 2, x.var() * 80
    for row, gap in zip(found.iter_rows(named=True), targets - y.mean(), strict=True):
        share = 1 / replicates + 1 / 80
        ends = np.roots([slope**2 - reach / sxx, -2 * slope * gap, gap**2 - reach * share])
        assert_allclose([row["lower"], row["upper"]], np.sort(ends) + x.mean(), rtol=1e-11)
        assert_allclose(row["x"], x.mean() + gap / slope, rtol=1e-12)
        stderr = fit.sigma / abs(slope) * math.sqrt(share + (gap / slope) ** 2 / sxx)
        assert_allclose(row["stderr"], stderr, rtol=1e-8)
    assert found["extrapolated"].to_list() == [False, False, True]


def test_a_logarithmic_curve_is_read_right_down_to_zero():
    x = np.logspace(-3, 3, 13)
    fit = plumbfit.fit("y ~ log(x)", {"x": x, "y": np.log(x) + 0.1 * (-1) ** np.arange(13)})
    wanted = np.array([1e-5, 1e-3, 0.02, 500, 1e5])
    found = fit.inverse_predict(fit.predict(wanted))
    assert_allclose(found["x"], wanted, rtol=1e-11)
    assert_allclose(fit.intervals(found["lower"].to_numpy())["upper"], found["y"], rtol=1e-9)
    noise = np.hypot(fit.intervals(wanted)["stderr"].to_numpy(), fit.sigma)
    assert_allclose(found["stderr"], noise * wanted / fit.coef[1], rtol=1e-7)


def test_a_band_that_flares_far_away_does_not_widen_the_interval(data):
    fit = plumbfit.fit("y ~ poly(a, 3)", data.assign(y=data.a + (data.w - 1.75) / 50))
    found = fit.inverse_predict(pd.Series([3.0, 7.0], index=["first", "second"]))
    assert list(found.index) == ["first", "second"]
    assert_allclose(fit.intervals(found.upper.to_numpy())["lower"], [3, 7], rtol=1e-10)
    assert_allclose(fit.intervals(found.lower.to_numpy())["upper"], [3, 7], rtol=1e-10)
    assert (found.upper - found.lower < 0.1).all()


def test_a_slope_that_could_be_zero_gives_an_endless_interval():
    found = plumbfit.fit([1, 2, 3, 4, 5], [1, 3, 0, 3, 2]).inverse_predict([1.7, np.nan])
    assert (found["lower"][0], found["upper"][0]) == (-math.inf, math.inf)
    assert found["x"].is_nan().to_list() == [False, True]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a + k", {}, "one numeric variable"),
        ("y ~ C(k)", {}, "one numeric variable"),
        ("y ~ a", {"loss": "huber"}, "least squares"),
        ("y ~ a", {"weights": "w"}, "pass weights="),
        ("I((a - 5)**2) ~ poly(a, 2)", {}, "turns within the range"),
    ],
)
def test_curves_that_cannot_be_read_backwards_are_refused(data, formula, options, message):
    with pytest.raises(plumbfit.PlumbfitError, match=message):
        plumbfit.fit(formula, data, **options).inverse_predict(3.0)


@pytest.mark.parametrize("copies", [1, 2000])
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"frequency": "k"}])
def test_lack_of_fit_compares_with_a_mean_for_each_setting(data, options, copies):
    data = pd.concat([data] * copies, ignore_index=True)
    line = plumbfit.fit("y ~ k + g", data, **options)
    means = plumbfit.fit("y ~ C(k):g", data, **options)
    df, found = means.rank - line.rank, line.lack_of_fit(data)
    assert (found.df, found.df_resid) == (df, means.df_resid)
    assert_allclose(found.statistic, (line.objective - means.objective) / df / means.sigma**2)
    assert_allclose(plumbfit.anova(line, means).f.iloc[1], found.statistic)


def test_lack_of_fit_needs_repeats_and_spare_settings(data):
    for formula, message in (("y ~ a", "repeated measurements"), ("y ~ g", "fewer terms")):
        with pytest.raises(plumbfit.DataError, match=message):
            plumbfit.fit(formula, data).lack_of_fit(data)
