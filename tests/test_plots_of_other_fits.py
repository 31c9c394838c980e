"""Plots and reports after penalties, absorbed effects, sparse terms, windows and streams."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import Ridge
from test_plots import blank, drawn, edges, points
from test_report import code_of, no_pictures, text_of  # noqa: F401

import plumbfit
from plumbfit import DataError, OptionError, plot

pytestmark = pytest.mark.usefixtures("no_pictures")


def panel(n=61):
    """Its last two rows are singletons."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.normal(size=n), "b": rng.uniform(1, 9, n)})
    data["firm"] = [*np.resize([*"pqrstu"], n - 2), "v", "w"]
    data["year"], data["w"] = np.arange(n) // 6 % 4, rng.uniform(0.5, 2, n)
    data["size"] = data.firm.map(ord) % 5
    return data.assign(y=9 + 2 * data.a - data.b + data["size"] + rng.normal(size=n))


def test_a_penalised_fit_has_its_line_and_residuals_but_no_band_or_leverage():
    data = panel()
    X, fit = data[["a", "b"]], plumbfit.fit("y ~ a + b", data, ridge=30)
    theirs = Ridge(30).fit(X, data.y)
    r = data.y - theirs.predict(X)
    ax = plot.effect(fit, data, term="b", residuals=True, ax=blank())
    x, line = drawn(ax, "fit")[0].get_data()
    assert_allclose(line, theirs.predict(pd.DataFrame({"a": data.a.median(), "b": x})))
    assert_allclose(points(ax)[1], theirs.predict(X.assign(a=data.a.median())) + r)
    assert not drawn(ax, "mean")
    assert_allclose(points(plot.qq(fit, data, ax=blank()))[1], np.sort(r))
    assert "without the penalty" in plot.surface(fit, data, ax=blank()).get_title("left")
    with pytest.raises(OptionError, match="A band is not valid after a penalty"):
        plot.effect(fit, data, band="mean")
    with pytest.raises(OptionError, match="no leverages"):
        plot.leverage(fit, data)
    with pytest.raises(DataError, match="residuals are different"):
        plot.qq(fit, data.assign(y=data.y + 0.01))


def test_the_cross_validation_curve_is_the_held_out_error():
    data = panel(60)
    X, y = data[["a", "b"]].to_numpy(), data.y.to_numpy()
    fit = plumbfit.fit(X, y, ridge="cv", folds=(folds := np.arange(60) % 3))
    ax = plot.cross_validation(fit, ax=blank())
    values, errors = ax.lines[0].get_data()
    for value, error in zip(values[::20], errors[::20], strict=True):
        value *= 2 / 3  # the penalty shrinks with the rows
        models = [Ridge(value).fit(X[folds != k], y[folds != k]) for k in range(3)]
        missed = [y[folds == k] - model.predict(X[folds == k]) for k, model in enumerate(models)]
        assert_allclose(error, np.mean(np.square(missed)))
    assert_allclose(
        np.ptp(edges(ax.collections[0]), axis=0)[::-1], 2 * fit.penalty.path.error_stderr
    )
    assert ax.lines[1].get_xdata()[0] == values[errors.argmin()] and ax.get_xscale() == "log"


@pytest.mark.parametrize("absorbed", ["firm", "firm + year", "firm:year"])
def test_absorbed_effects_are_in_the_fitted_values_and_held_at_their_mean(absorbed):
    data = panel()
    data.loc[3, "a"] = np.nan
    fit = plumbfit.fit(f"y ~ a | {absorbed}", data, weights="w")
    used = data[:-2].dropna()
    if ":" in absorbed:
        used = used[used.groupby(["firm", "year"]).y.transform("size") > 1]
    cells = {"firm": "firm", "firm + year": "firm + C(year)", "firm:year": "cell"}[absorbed]
    used = used.assign(cell=used.firm + used.year.astype(str))
    theirs = smf.wls(f"y ~ a + {cells}", used, weights=used.w).fit()
    ax = plot.residuals(fit, data, ax=blank())
    assert_allclose(points(ax), [theirs.fittedvalues, theirs.resid], atol=1e-9)
    assert_allclose(points(plot.qq(fit, data, ax=blank()))[1], np.sort(theirs.wresid), atol=1e-9)

    slope = theirs.params["a"]
    level = np.average(used.y - slope * used.a, weights=used.w)
    ax = plot.fitted(fit, data, ax=blank())
    x, line = drawn(ax, "fit")[0].get_data()
    assert_allclose(line, level + slope * x)
    assert_allclose(points(ax), [used.a, level + slope * used.a + theirs.resid])
    assert ax.get_title("left").startswith("At the mean effect of firm")


def test_what_absorbed_effects_leave_open_is_refused():
    data = panel()
    fit = plumbfit.fit("y ~ a + size + b | firm", data)
    x, line = drawn(plot.effect(fit, data, term="b", ax=blank()), "fit")[0].get_data()
    assert_allclose(np.polyfit(x, line, 1)[0], smf.ols("y ~ a + b + firm", data).fit().params["b"])
    one = plumbfit.fit("y ~ a | firm", data)
    for call, message in [
        (lambda: plot.effect(fit, data, term="size"), "do not determine the effect of size"),
        (lambda: plot.fitted(plumbfit.fit("y ~ size | firm", data), data), "do not determine"),
        (lambda: plot.effect(fit, data, term="firm"), "fit.effects"),
        (lambda: plot.effect(fit, data, band="both"), "A band needs"),
        (lambda: plot.fitted([plumbfit.fit("y ~ a", data), one], data), "Draw the fits apart"),
        (lambda: plot.leverage(fit, data), "no leverages"),
        (lambda: plot.qq(fit, data.assign(y=data.y + 1)), "not the data of the fit"),
    ]:
        with pytest.raises(plumbfit.PlumbfitError, match=message):
            call()


def test_sparse_terms_and_streams_give_the_pictures_of_a_plain_fit():
    data = panel()
    X, y = data[["a", "b"]].clip(lower=0).to_numpy(), data.y.to_numpy()
    rows, thin = {"x0": X[:, 0], "x1": X[:, 1], "y": y}, sparse.csr_array(X)
    stream = plumbfit.Stream("y ~ x0 + x1")
    for part in (slice(20), slice(20, None)):
        stream.update({name: values[part] for name, values in rows.items()})
    for draw in (plot.residuals, plot.qq, plot.scale_location, plot.leverage):
        expected = points(draw(plumbfit.fit(X, y), X, y, ax=blank()))
        assert_allclose(points(draw(plumbfit.fit(thin, y), thin, y, ax=blank())), expected)
        assert_allclose(points(draw(stream.fit(), rows, ax=blank())), expected)
    dense, other = (plot.surface(plumbfit.fit(A, y), A, y, ax=blank()) for A in (X, thin))
    assert_allclose(drawn(dense, "loss")[0].levels, drawn(other, "loss")[0].levels)
    with pytest.raises(OptionError, match="sparse X"):
        plot.effect(plumbfit.fit(thin, y), thin, y)
    with pytest.raises(DataError, match="used 61 rows, and here 20"):
        plot.qq(stream.fit(), pd.DataFrame(rows)[:20])


def test_rolling_coefficients_have_a_line_for_each_group_in_time_order():
    data = panel(24).assign(g=[*"pq"] * 12, day=pd.date_range("2024-01-01", periods=24))
    shuffled = data.sample(frac=1, random_state=0)
    ax = plot.rolling(plumbfit.fit_rolling("y ~ a", shuffled, 5, on="day", by="g"), ax=blank())
    assert len(ax.lines) == 2 and ax.get_xlabel() == "day"
    for line, band in zip(ax.lines, ax.collections, strict=True):
        own = data[data.g == line.get_label()]
        theirs = [smf.ols("y ~ a", own[k : k + 5]).fit() for k in range(8)]
        assert_array_equal(line.get_xdata(), own.day)
        assert_allclose(line.get_ydata(), [np.nan] * 4 + [one.params["a"] for one in theirs])
        assert_allclose(np.transpose(edges(band)), [one.conf_int().loc["a"] for one in theirs])


def test_the_first_windows_do_not_set_the_scale():
    fits = plumbfit.fit_rolling("y ~ a", panel(), "expanding")
    low, high = plot.rolling(fits, ax=blank()).get_ylim()
    bounds = fits.conf_int()[:, 1]
    assert low < bounds[20:].min() and bounds[20:].max() < high < np.nanmax(bounds)


def test_a_row_that_occurs_twice_is_no_singleton():
    data = panel().assign(k=[*np.resize([0, 1, 2, 3, 1], 59), 1, 2])
    repeated = data.loc[data.index.repeat(data.k)].query("firm != 'v'")
    ax = plot.qq(plumbfit.fit("y ~ a | firm", data, frequency="k"), data, ax=blank())
    assert_allclose(
        points(ax)[1], np.sort(smf.ols("y ~ a + firm", repeated).fit().resid), atol=1e-9
    )


def test_a_long_rolling_line_keeps_its_spikes():
    y = np.zeros(20_000)
    y[[777, 14_321]] = 18, -8
    fits = plumbfit.fit_rolling("y ~ 1", {"y": y}, 2)
    x, line = plot.rolling(fits, ax=blank()).lines[0].get_data()
    assert_allclose([np.nanmax(line), np.nanmin(line)], [9, -4])
    assert len(x) <= 4000 and abs(x[np.nanargmax(line)] - 777) <= 10


def test_many_fits_are_refused_with_the_way_out():
    data = panel()
    groups = plumbfit.fit_groups("y ~ a", data, "year")
    for given, message in [
        (groups, "one group"),
        (plumbfit.fit_rolling("y ~ a", data, 9), "plot.rolling"),
        (plumbfit.fit(data[["a"]], data[["y", "b"]]), r"fits\[0\]"),
        (plumbfit.Stream("y ~ a"), r"stream.fit\(\)"),
    ]:
        for draw in (plot.fitted, plot.effect, plot.qq, plot.diagnostics, plot.surface):
            with pytest.raises(plumbfit.ArgumentTypeError, match=message):
                draw(given, data)
        for draw in (plot.coefficients, plot.cross_validation):
            with pytest.raises(plumbfit.ArgumentTypeError, match=message):
                draw(given)
    with pytest.raises(plumbfit.ArgumentTypeError, match="fit_rolling"):
        plot.rolling(groups)
    with pytest.raises(DataError, match="No window has a fit"):
        plot.rolling(plumbfit.fit_rolling("y ~ a", data, 100))


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = panel()
    data.to_csv("all.csv", index=False)
    data[:30].to_csv("part-1.csv", index=False)
    data[30:].to_csv("part-2.csv", index=False)
    return tmp_path


def assert_reproduced(fit, page, **given):
    exec(code_of(page), given)
    assert given["fit"].names == fit.names
    assert_allclose([given["fit"].coef, given["fit"].stderr], [fit.coef, fit.stderr], rtol=1e-9)


@pytest.mark.parametrize("data", ["all.csv", "part-*.csv", ["part-1.csv", "part-2.csv"]])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a + b + firm", {"ridge": 2, "lasso": 3, "standardize": True, "weights": "w"}),
        ("y ~ a + b", {"positive": True, "intercept": False}),
        ("y ~ a + b", {"lasso": "cv", "folds": 3, "seed": 4}),
        ("y ~ .", {"ridge": "cv", "lasso": "cv", "folds": "year"}),
        ("y ~ a + size | firm + year", {"cluster": "firm"}),
        ("y ~ 1 | firm", {}),
    ],
)
def test_the_call_in_a_report_makes_the_same_fit(formula, options, data, files):
    fit = plumbfit.fit(formula, data, **options)
    fit.report(data, "report.html")
    assert_reproduced(fit, files / "report.html")


@pytest.mark.parametrize(
    ("n_columns", "options"), [(5, {}), (5, {"lasso": 0.1}), (300, {}), (20_000, {})]
)
def test_a_report_of_sparse_terms(n_columns, options, files):
    X = sparse.random_array((200, n_columns), density=2 / n_columns, rng=0, format="csr")
    y = np.random.default_rng(0).normal(size=200)
    fit = plumbfit.fit(X, y, **options)
    fit.report(X, y, "report.html")
    assert_reproduced(fit, files / "report.html", X=X, y=y)


@pytest.mark.parametrize("data", ["all.csv", "part-*.csv"])
def test_singletons_are_found_in_files_that_are_read_in_pieces(data, files, monkeypatch):
    monkeypatch.setattr("plumbfit.sources.files.decoding.PIECE_BYTES", 2**10)
    ax = plot.qq(plumbfit.fit("y ~ a | firm", data), data, ax=blank())
    assert_allclose(points(ax)[1], np.sort(smf.ols("y ~ a + firm", panel()[:-2]).fit().resid))


def test_a_report_of_a_stream(files):
    stream = plumbfit.Stream("log(b) ~ a + firm", sigma=0.5)
    fit = stream.update("part-2.csv").update("part-1.csv").fit()
    fit.report("part-*.csv", "report.html", sigma=0.5)
    assert_reproduced(fit, files / "report.html")


def test_a_report_never_lands_among_its_data(files):
    fit = plumbfit.fit("y ~ a", "part-*.csv")
    for data, path in [("part-*", "part-3.html"), (["part-1.csv", "part-2.csv"], "part-2.csv")]:
        with pytest.raises(OptionError, match="would replace or join"):
            fit.report(data, path)


@pytest.mark.parametrize("data", ["all.csv", "part-*.csv", "-"])
@pytest.mark.parametrize(
    ("model", "words"),
    [
        (["y ~ a | firm"], "In the data 61 .* alone in an absorbed level 2 Used 59"),
        (["y ~ a | firm"], r"× a \+ the effect of firm"),
        (["y ~ a + b", "--lasso", "cv", "--positive"], "Cross-validation"),
    ],
)
def test_the_command_writes_a_report_and_shows_itself(data, model, words, files, run):
    arguments, page = ["fit", data, *model, "--report", "report.html"], files / "report.html"
    code, _, errors = run(*arguments, stdin=(files / "all.csv").read_text())
    assert (code, errors) == (0, "") and re.search(words, text_of(page))
    assert shlex.split(code_of(page)) == ["plumbfit", *arguments]


def test_a_wide_lasso_is_drawn_by_the_terms_that_it_chose(tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 50))
    data = {f"g{j}": X[:, j] for j in range(50)} | {"y": 3 * X[:, 20] - 2 * X[:, 45]}
    fit = plumbfit.fit("y ~ .", data, lasso=300)
    ax = plot.coefficients(fit, ax=blank())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["g20", "g45"]
    assert ax.get_title("left") == "The other 48 of 50 are 0"
    fit.report(data, tmp_path / "report.html")
    titles = re.findall(r"<strong>(g\d+)</strong>", (tmp_path / "report.html").read_text("utf-8"))
    assert titles[:2] == ["g20", "g45"]
