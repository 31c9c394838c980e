"""Each row's influence, the tests of assumptions, and the findings drawn from them."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter
from statsmodels.stats.diagnostic import het_breuschpagan, linear_reset
from statsmodels.stats.stattools import durbin_watson

import plumbfit
from plumbfit.sources.files import decoding

# F. J. Anscombe, "Graphs in statistical analysis", The American Statistician 27 (1973).
X = [10, 8, 13, 9, 11, 14, 6, 4, 12, 7, 5]
ANSCOMBE = [
    (X, [8.04, 6.95, 7.58, 8.81, 8.33, 9.96, 7.24, 4.26, 10.84, 4.82, 5.68]),
    (X, [9.14, 8.14, 8.74, 8.77, 9.26, 8.10, 6.13, 3.10, 9.13, 7.26, 4.74]),
    (X, [7.46, 6.77, 12.74, 7.11, 7.81, 8.84, 6.08, 5.39, 8.15, 6.42, 5.73]),
    (
        [8, 8, 8, 8, 8, 8, 8, 19, 8, 8, 8],
        [6.58, 5.76, 7.71, 8.84, 8.47, 7.04, 5.25, 12.50, 5.56, 7.91, 6.89],
    ),
]


def clean(n, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.uniform(1, 3, (n, 3)), columns=["a", "b", "w"])
    data["g"], data["e"] = rng.choice(list("pqr"), n), rng.normal(size=n)
    return data.assign(y=data.a + 2 * data.b + data.e)


def findings(formula, data, **options):
    return {f.code: f for f in plumbfit.fit(formula, data, **options).diagnose(data).findings}


def warnings(formula, data, **options):
    return [c for c, f in findings(formula, data, **options).items() if f.severity == "warning"]


@pytest.mark.parametrize(
    ("number", "expected"),
    [
        (0, []),
        (1, [("curvature", ())]),
        (2, [("outlier", ("row 2",))]),
        (3, [("influential-row", ("row 7",))]),
    ],
)
def test_anscombes_sets_share_a_line_but_not_a_finding(number, expected):
    x, y = ANSCOMBE[number]
    fit = plumbfit.fit(x, y)
    assert_allclose(fit.coef, [3, 0.5], atol=3e-3)
    assert [(f.code, f.rows) for f in fit.diagnose(x, y).findings] == expected


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", ["y ~ a + g", "y ~ 0 + a + offset(b)", "y ~ a + I(2*a)"])
def test_leave_one_out_values_equal_those_of_refits(formula, weights):
    data = clean(25).set_axis(range(100, 125))
    data.loc[103, "a"] = np.nan
    fit = plumbfit.fit(formula, data, weights=weights)
    found, used = fit.diagnose(data), data.dropna()
    assert found.rows.index.equals(data.index) and found.rows.loc[103].isna().all()
    assert_allclose(found.rows.fitted, fit.predict(data), rtol=1e-12)
    w = used.w if weights else pd.Series(1.0, used.index)
    for label, row in found.rows.dropna().iterrows():
        rest = plumbfit.fit(formula, used.drop(label), weights=weights)
        miss, new = rest.residuals(used.loc[[label]])[0], rest.intervals(used.loc[[label]])
        spread = np.hypot(new.stderr[label], rest.sigma / np.sqrt(w[label]))
        moved = w @ (rest.predict(used) - fit.predict(used)) ** 2 / fit.rank / fit.sigma**2
        assert_allclose(
            row[["loo_residual", "leverage", "studentized", "cooks_distance"]],
            [miss, 1 - row.residual / miss, miss / spread, moved],
            rtol=1e-9,
        )
    assert_allclose(found.loo_rmse**2, np.average(found.rows.loo_residual.dropna() ** 2, weights=w))


@pytest.mark.parametrize(("n", "in_pieces"), [(200, False), (200, True), (120_000, False)])
def test_tests_of_assumptions_agree_with_statsmodels(n, in_pieces, tmp_path, monkeypatch):
    given = data = clean(n)
    data.loc[5::13, "b"] = np.nan
    if in_pieces:
        monkeypatch.setattr(decoding, "PIECE_BYTES", 1024)
        data.to_csv(given := tmp_path / "rows.csv", index=False)
    found, used = plumbfit.fit("y ~ a + b + g", given).diagnose(given), data.dropna()
    A = np.column_stack([np.ones(len(used)), used.a, used.b, used.g == "q", used.g == "r"])
    theirs = sm.OLS(used.y.to_numpy(), A).fit()
    reset = linear_reset(theirs, power=3, use_f=True)
    assert_allclose([found.reset.statistic, found.reset.pvalue], [reset.fvalue, reset.pvalue], 1e-8)
    assert_allclose(found.breusch_pagan.pvalue, het_breuschpagan(theirs.resid, A)[1], rtol=1e-8)
    assert_allclose(found.durbin_watson.statistic, durbin_watson(theirs.resid), rtol=1e-11)
    assert_allclose(found.jarque_bera.pvalue, stats.jarque_bera(theirs.resid).pvalue, rtol=1e-8)
    leverage = np.asarray(found.rows["leverage"])[used.index]
    assert_allclose(leverage, np.square(np.linalg.qr(A)[0]).sum(axis=1), rtol=1e-10)

    R = np.corrcoef(A[:, 1:].T)
    assert_allclose(list(found.vif.values()), np.linalg.inv(R).diagonal(), rtol=1e-10)
    volumes = [np.linalg.det(part) for part in (R[2:, 2:], R[:2, :2], R)]
    assert_allclose(found.gvif["g"], volumes[0] * volumes[1] / volumes[2], rtol=1e-10)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", ["y ~ a + g", "y ~ 0 + a:g"])
def test_many_batches_of_repeated_rows_equal_their_counts(formula, weights):
    data = clean(100).assign(k=1500)
    rows = data.loc[data.index.repeat(data.k)]
    few = plumbfit.fit(formula, data, weights=weights, frequency="k").diagnose(data)
    many = plumbfit.fit(formula, rows, weights=weights).diagnose(rows)
    assert_allclose(many.rows[::1500], few.rows, rtol=1e-8)
    assert_allclose(*([t.statistic for t in found.tests] for found in (many, few)), rtol=1e-8)


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_diagnostics_do_not_depend_on_units(unit):
    data = clean(200).eval("y = y + 3 * a**2")
    other = data.assign(y=data.y * unit, a=data.a / unit**0.5)
    plain, scaled = (plumbfit.fit("y ~ a + b", d).diagnose(d) for d in (data, other))
    assert_allclose(scaled.rows.cooks_distance, plain.rows.cooks_distance, rtol=1e-9)
    assert repr(scaled.tests) == repr(plain.tests) and scaled.findings == plain.findings


def test_clean_data_seldom_get_a_warning():
    assert sum(bool(warnings("y ~ a + b + g", clean(30, seed))) for seed in range(300)) <= 15


def test_a_fault_too_small_to_matter_is_passed_over():
    data = clean(200_000).eval("y = a + b + 0.2 * a**2 + e * (1 + 0.05 * b)")
    found = plumbfit.fit("y ~ a + b", data).diagnose(data)
    assert found.reset.pvalue < 1e-6 and found.breusch_pagan.pvalue < 1e-6
    assert not found.findings


@pytest.mark.parametrize("n", [400, 20_000])
@pytest.mark.parametrize(
    ("code", "errors", "pattern"),
    [
        ("unequal-spread", lambda d: d.e * d.a, r'cov="\w+"'),
        ("unequal-spread", lambda d: d.e * np.where(d.g == "q", 3, 1), r'cov="\w+"'),
        ("serial-correlation", lambda d: lfilter([1], [1, -0.5], d.e), r'cov="HAC", lags=\d+'),
        ("outlier", lambda d: d.e + 30 * (d.index == 7), r'loss="\w+"'),
    ],
)
def test_pasting_the_remedy_clears_the_warning(code, errors, pattern, n):
    data = clean(n)
    data["y"] = 9 * data.b + errors(data)
    assert warnings("y ~ a + b + g", data) == [code]
    remedy = re.search(pattern, findings("y ~ a + b + g", data)[code].remedy)[0]
    assert not warnings("y ~ a + b + g", data, **eval(f"dict({remedy})"))


@pytest.mark.parametrize("term", ["a", "`floor area`", "log(`floor area`)", "I(a + 1)"])
def test_pasting_either_remedy_straightens_a_curve(term):
    data = clean(300).eval("y = y + 2 * (a - 2)**2")
    data["floor area"] = data.a
    remedy = findings(f"y ~ {term} + b", data)["curvature"].remedy
    square, spline = re.fullmatch(r"Add (.*), or replace the term with (.*)\.", remedy).groups()
    assert not warnings(f"y ~ {term} + {square} + b", data)
    assert not warnings(f"y ~ {spline} + b", data)


def test_findings_name_rows_as_the_user_knows_them(tmp_path):
    data = clean(60).set_axis([f"lot {i}" for i in range(60)])
    data.loc["lot 2", "a"], data.loc["lot 40", "y"] = np.nan, 99.0
    data.to_csv(tmp_path / "lots.csv", index=False)
    assert "lot 40" in findings("y ~ a + b", data)["outlier"].message
    assert "line 42" in findings("y ~ a + b", tmp_path / "lots.csv")["outlier"].message


@pytest.mark.parametrize("level", ["first", "z"])
def test_a_level_with_one_row_is_not_called_influential(level):
    data = clean(60)
    data.loc[9, "g"] = level
    assert not warnings("y ~ a + b + g", data)


def test_terms_that_nearly_repeat_get_a_note_but_powers_do_not():
    data = clean(100).eval("c = a + w / 50")
    (finding,) = plumbfit.fit("y ~ a + b + c", data).findings
    assert (finding.code, finding.severity, finding.terms) == ("high-vif", "note", ("a", "c"))
    assert not plumbfit.fit("y ~ a + I(a**2) + b", data).findings


@pytest.mark.parametrize("loss", ["absolute", "huber", plumbfit.Power(4), plumbfit.Quantile(0.9)])
def test_other_losses_get_residuals_and_leverage_only(loss):
    data = clean(80)
    fit = plumbfit.fit("y ~ a + g", data, loss=loss, weights="w")
    found, plain = fit.diagnose(data), plumbfit.fit("y ~ a + g", data, weights="w").diagnose(data)
    assert_allclose(found.rows.residual, fit.residuals(data), atol=1e-12)
    assert_allclose(found.rows.leverage, plain.rows.leverage, rtol=1e-11)
    assert found.rows.studentized.isna().all()
    assert np.isnan([test.pvalue for test in found.tests]).all()


@pytest.mark.parametrize(
    ("x", "y", "codes"),
    [
        ([1, 2, 3, 4, 5], [0.3, 0.5, 0.7, 0.9, 1.1], ["exact-fit"]),
        ([1, 2, 3, 4, 5], [7] * 5, ["constant-response"]),
        ([1, 2], [1, 5], ["no-residual-df"]),
        ([1, 2, 3], [1, 5, 4], []),
        ([2, 2, 2, 2], [1, 5, 4, 2], ["collinear"]),
    ],
)
def test_degenerate_fits_get_no_findings_about_their_residuals(x, y, codes):
    found = plumbfit.fit(x, y).diagnose(x, y)
    assert [finding.code for finding in found.findings] == codes
    assert repr(found)


def test_one_residual_degree_of_freedom_leaves_none_to_studentize_by():
    x, y = [1, 2, 4], [1, 5, 4]
    assert plumbfit.fit(x, y).diagnose(x, y).rows["studentized"].is_nan().all()


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d[1:],
        lambda d: d[:0],
        lambda d: pd.concat([d, d]),
        lambda d: d.assign(y=d.y + 1e-3 * (d.index == 3)),
        lambda d: d.assign(y=d.y.to_numpy()[::-1]),
        lambda d: d.assign(a=d.a + 1e-3 * (d.index == 3)),
        lambda d: d.assign(w=1.0),
        lambda d: d.assign(g=d.g.replace("q", "s")),
    ],
)
def test_other_data_are_refused(change):
    data = clean(50)
    fit = plumbfit.fit("y ~ a + g", data, weights="w")
    assert_allclose(fit.diagnose(data[::-1]).loo_rmse, fit.diagnose(data).loo_rmse)
    with pytest.raises(plumbfit.DataError, match="not the data of the fit"):
        fit.diagnose(change(data))


def test_weights_that_were_values_must_be_passed_again():
    data = clean(50)
    fit = plumbfit.fit("y ~ a", data, weights=data.w)
    with pytest.raises(plumbfit.ArgumentTypeError, match="pass weights= again"):
        fit.diagnose(data)
    assert_allclose(fit.diagnose(data, weights=data.w).rows.leverage.sum(), 2)


def test_trends_are_found_in_a_sample_of_a_long_file(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "PIECE_BYTES", 2**18)
    data = clean(24_000).eval("y = y + 3 * a**2").assign(k=np.arange(24_000) % 3).sort_values("g")
    data.loc[data.index[:4000], "b"] = np.nan  # the first piece has no usable row
    data.to_csv(tmp_path / "long.csv", index=False)
    found = findings("y ~ a + b + g", tmp_path / "long.csv", frequency="k")
    assert found["curvature"].terms == ("a",)
