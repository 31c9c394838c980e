"""What the plots draw is checked against NumPy, SciPy and statsmodels."""

import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from processes import python
from scipy import stats

import plumbfit
from plumbfit import DataError, GradientDescent, Huber, OptionError, Power, Quantile, plot

MODEL = "np.log(y) ~ a + np.log(b) + g"


def sample(n=60, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"a": rng.normal(size=n), "b": rng.uniform(1, 9, n)})
    data["g"] = rng.choice(["p", "q", "r"], n, p=[0.2, 0.6, 0.2])
    data["w"], data["k"] = rng.uniform(0.5, 2, n), rng.integers(1, 4, n)
    data["y"] = np.exp(data.a + np.log(data.b) + (data.g == "q") + rng.standard_t(4, n) / 3)
    return data


def blank():
    return Figure().add_subplot()


def drawn(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def points(ax):
    return np.asarray(drawn(ax, "rows")[0].get_offsets()).T


def names(ax):
    return [words.get_text() for words in ax.texts]


def edges(band):
    corners = pd.DataFrame(band.get_paths()[0].vertices).groupby(0)[1]
    return corners.min().to_numpy(), corners.max().to_numpy()


@pytest.fixture
def panels():
    return Figure().subplots(1, 4)


@pytest.mark.parametrize("weights", [None, "w"])
def test_the_four_checks_draw_what_statsmodels_computes(weights, panels):
    data = sample()
    data.loc[3, "a"], data.loc[5, "w"] = np.nan, 0 if weights else 1
    used = data.dropna().query("w > 0")
    theirs = smf.wls(MODEL, used, weights=used.w if weights else 1).fit()
    h = np.einsum("ij,ji->i", theirs.model.wexog, np.linalg.pinv(theirs.model.wexog))
    u = np.asarray(theirs.wresid) / np.sqrt(theirs.scale * (1 - h))

    assert plot.diagnostics(plumbfit.fit(MODEL, data, weights=weights), data, ax=panels) == [
        *panels
    ]
    residuals, qq, scale, leverage = panels
    assert_allclose(points(residuals), [theirs.fittedvalues, theirs.resid], atol=1e-12)
    assert_allclose(points(scale), [theirs.fittedvalues, np.abs(u) ** 0.5], atol=1e-10)
    assert_allclose(points(leverage), [h, u], atol=1e-12)
    normal = stats.norm.ppf((np.arange(len(u)) + 0.5) / len(u))
    assert_allclose(points(qq), [normal, np.sort(u)], atol=1e-12)
    line = np.polyfit(*drawn(qq, "line")[0].get_data(), 1)
    assert_allclose(np.polyval(line, stats.norm.ppf([0.25, 0.75])), np.quantile(u, [0.25, 0.75]))
    for ax, score in ((qq, u * u), (scale, u * u), (leverage, u * u * h / (1 - h))):
        assert names(ax) == [f"row {i}" for i in used.index[np.argsort(-score)[:3]]]
    assert residuals.get_xlabel() == "Fitted np.log(y)"


def test_a_row_with_leverage_1_is_drawn_and_named_and_contours_have_their_distance():
    x, y = [8, 8, 8, 8, 8, 19], [6.6, 5.8, 7.7, 8.8, 8.5, 12.5]
    ax = plot.leverage(plumbfit.fit(x, y), x, y, worst=1, ax=blank())
    assert_allclose(points(ax)[:, -1], [1, 0], atol=1e-12)
    assert names(ax) == ["row 5"]
    for line, distance in zip(ax.lines[1:], (0.5, 1), strict=True):
        h, u = (values[:150] for values in line.get_data())
        assert_allclose(u * u * h / (1 - h) / 2, distance)


def test_frequencies_give_the_quantiles_of_the_repeated_rows():
    data = sample(30)
    repeated = data.loc[data.index.repeat(data.k)]
    ours = plot.qq(plumbfit.fit(MODEL, data, frequency="k"), data, ax=blank())
    u = smf.ols(MODEL, repeated).fit().get_influence().resid_studentized_internal
    assert_allclose(points(ours)[1], np.sort(u), atol=1e-12)


def test_a_line_has_its_bands_and_dashed_residuals():
    data, formula = sample(), "np.log(y) ~ b + I(b**2)"
    ax = plot.fitted(plumbfit.fit(formula, data), data, residuals=True, band="both", ax=blank())
    theirs, (x, line) = smf.ols(formula, data).fit(), drawn(ax, "fit")[0].get_data()
    expected = theirs.get_prediction(pd.DataFrame({"b": x})).summary_frame()
    assert_allclose(x[[0, -1]], [data.b.min(), data.b.max()])
    assert_allclose(line, expected["mean"])
    assert_allclose(edges(drawn(ax, "mean")[0]), expected[["mean_ci_lower", "mean_ci_upper"]].T)
    assert_allclose(edges(drawn(ax, "new")[0]), expected[["obs_ci_lower", "obs_ci_upper"]].T)
    assert_allclose(points(ax), [data.b, np.log(data.y)])
    dashes = np.array(drawn(ax, "residuals")[0].get_segments())
    assert_allclose(np.sort(dashes[:, 0, 1] - dashes[:, 1, 1]), np.sort(theirs.resid))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("b", "np.log(y)")


def test_several_lines_are_told_apart_by_label_colour_and_dashes():
    data = sample()
    fits = [
        plumbfit.fit(data.a, data.y, loss=loss) for loss in ("squared", Quantile(0.9), Power(4))
    ]
    ax = plot.fitted(fits, data.a, data.y, ax=blank())
    lines = drawn(ax, "fit")
    for fit, line in zip(fits, lines, strict=True):
        assert_allclose(line.get_ydata(), fit.coef[0] + fit.coef[1] * line.get_xdata())
    labels = [words.get_text() for words in ax.get_legend().get_texts()]
    assert labels == ["squared", "quantile 0.9", "power 4"]
    assert len({line.get_color() for line in lines}) == 3
    assert len({line.get_linestyle() for line in lines}) == 3


def test_an_effect_holds_the_others_at_their_median_and_commonest_level():
    data, formula = sample(61), "np.log(y) ~ a * g + np.log(b)"
    fit, theirs = plumbfit.fit(formula, data), smf.ols(formula, data).fit()
    held = {"a": data.a.median(), "b": data.b.median(), "g": "q"}

    ax = plot.effect(fit, data, term="np.log(b)", ax=blank())
    x, line = drawn(ax, "fit")[0].get_data()
    assert_allclose(line, theirs.predict(pd.DataFrame(held | {"b": x})))
    partial = theirs.predict(pd.DataFrame(held | {"b": data.b})) + theirs.resid
    assert_allclose(points(ax), [data.b, partial])
    assert ax.get_title("left") == f"At a = {held['a']:.6g} and g = q"

    ax = plot.effect(fit, data, term="g", ax=blank())
    expected = theirs.get_prediction(pd.DataFrame(held | {"g": [*"pqr"]}))
    assert [tick.get_text() for tick in ax.get_xticklabels()] == [*"pqr"]
    assert_allclose(drawn(ax, "fit")[0].get_ydata(), expected.predicted_mean)
    assert_allclose(np.array(drawn(ax, "mean")[0].get_segments())[..., 1], expected.conf_int())
    assert_array_equal(points(ax)[0].round(), data.g.map("pqr".index))


def test_an_effect_works_on_a_matrix_and_with_an_offset():
    data = sample(61)
    X, y = data[["a", "b"]].to_numpy(), data.y.to_numpy()
    ax = plot.effect(plumbfit.fit(X, y), X, y, term="x1", ax=blank())
    slope = np.linalg.lstsq(np.column_stack([np.ones(61), X]), y)[0][1]
    assert_allclose(points(ax), [data.b, y - slope * (data.a - data.a.median())])

    ax = plot.effect(plumbfit.fit("y ~ a + offset(b)", data), data, term="a", ax=blank())
    assert_allclose(points(ax), [data.a, y - data.b + data.b.median()])


@pytest.mark.parametrize("source", ["frame", "file"])
def test_many_rows_become_a_density_that_keeps_the_extreme_ones(source, tmp_path, monkeypatch):
    rng, n = np.random.default_rng(1), 200_000
    x = rng.normal(size=n)
    y = 2 * x + rng.standard_t(5, n)
    y[123_456] += 60
    data = pd.DataFrame({"x": x, "y": y})
    if source == "file":
        monkeypatch.setattr("plumbfit.sources.files.decoding.PIECE_BYTES", 2**20)
        data.to_csv(data := tmp_path / "rows.csv", index=False)
    fit, panels = plumbfit.fit("y ~ x", data), Figure().subplots(1, 4)
    residuals, qq, *_ = plot.diagnostics(fit, data, ax=panels)

    fitted = np.polyval(np.polyfit(x, y, 1), x)
    r, image = y - fitted, residuals.images[0]
    counts = image.get_array().data
    expected = np.histogram2d(r, fitted, counts.shape)[0]
    assert counts.sum() == n and np.abs(counts - expected).sum() <= 4
    assert_allclose(image.get_extent(), [fitted.min(), fitted.max(), r.min(), r.max()])
    shown = points(residuals)[1]
    assert (expected == 1).sum() <= len(shown) < 3000
    assert np.abs(r[np.argsort(-np.abs(r))[:50], None] - shown).min(axis=1).max() < 1e-9
    assert names(residuals)[0] == ("row 123456" if source == "frame" else "line 123,458")
    assert np.abs(drawn(residuals, "trend")[0].get_ydata()).max() < 0.08

    h = 1 / n + (x - x.mean()) ** 2 / (n * x.var())
    ordered = np.sort(r / np.sqrt(r @ r / (n - 2) * (1 - h)))
    normal, values = points(qq)
    assert_allclose(
        values, ordered[np.round(stats.norm.cdf(normal) * n - 0.5).astype(int)], atol=2e-4
    )
    assert_allclose([values[:300], values[-300:]], [ordered[:300], ordered[-300:]])


def test_an_exact_fit_shows_no_pattern_in_its_rounding():
    x = np.linspace(20, 30, 50)
    ax = plot.residuals(plumbfit.fit(x, x / 3 + 0.1), x, x / 3 + 0.1, ax=blank())
    assert not points(ax)[1].any() and names(ax) == []


def test_the_trend_follows_a_bend():
    x = np.linspace(-1, 1, 400)
    ax = plot.residuals(plumbfit.fit(x, x + x * x), x, x + x * x, ax=blank())
    fitted, means = drawn(ax, "trend")[0].get_data()
    assert_allclose(means, (fitted - (x * x).mean()) ** 2 - (x * x).mean(), atol=0.005)


def test_coefficients_have_their_intervals_and_many_are_cut_to_the_strongest():
    data = sample()
    ax = plot.coefficients(plumbfit.fit(MODEL, data), level=0.9, ax=blank())
    theirs, labels = smf.ols(MODEL, data).fit(), [t.get_text() for t in ax.get_yticklabels()]
    assert sorted(labels) == sorted(theirs.params.index[1:])
    assert_allclose(drawn(ax, "coef")[0].get_xdata(), theirs.params[labels])
    ends = np.array(drawn(ax, "intervals")[0].get_segments())[..., 0]
    assert_allclose(ends, theirs.conf_int(0.1).loc[labels])

    X = np.random.default_rng(0).normal(size=(200, 41))
    ax = plot.coefficients(plumbfit.fit(X[:, :40], 9 * X[:, 10:40].sum(1) + X[:, 40]), ax=blank())
    assert [tick.get_text() for tick in ax.get_yticklabels()] == [f"x{j}" for j in range(10, 40)]
    assert "30 of 40" in ax.get_title("left")


def test_loss_curves_are_the_losses():
    ax = plot.losses(["absolute", "squared", Power(4), Huber(1)], reach=2, ax=blank())
    r = ax.lines[0].get_xdata()
    expected = [abs(r), r**2, r**4, np.where(abs(r) < 1, r**2 / 2, abs(r) - 0.5)]
    assert_allclose([line.get_ydata() for line in ax.lines], expected)
    assert ax.lines[3].get_label() == "Huber, delta = 1"


@pytest.mark.parametrize(("loss", "n"), [("squared", 40), (Huber(1), 40), (Huber(1), 20_000)])
def test_each_contour_has_the_loss_of_its_level_and_the_path_is_the_history(loss, n):
    data = sample(n)
    y = np.log(data.y)
    fit = plumbfit.fit(data.a, y, weights=data.w, loss=loss, solver=GradientDescent())
    ax = plot.surface(fit, data.a, y, weights=data.w, ax=blank())
    rings = drawn(ax, "loss")[0]
    for level, ring in zip(rings.levels, rings.get_paths(), strict=True):
        for intercept, slope in ring.vertices[::60]:
            r = np.abs(y - intercept - slope * data.a)
            each = r * r if loss == "squared" else np.where(r < 1, r * r / 2, r - 0.5)
            assert_allclose(each @ data.w, level, rtol=0.03 if n > 3000 else 1e-3)
    assert_allclose(drawn(ax, "path")[0].get_xydata(), fit.history.weights)


def test_convergence_draws_the_history_of_a_fit_or_of_a_failure():
    x, y = np.array([0.0, 1, 2]), np.array([1.0, 2, 4])
    fit = plumbfit.fit(x, y, solver=GradientDescent(learning_rate=0.1, standardize=False, steps=1))
    with pytest.raises(plumbfit.ConvergenceError) as caught:
        plumbfit.fit(x, y, solver=GradientDescent(learning_rate=1, standardize=False))
    good, bad = plot.convergence([fit, caught.value], ax=blank()).lines
    assert_allclose(good.get_ydata(), [21, ((y - 1.4 - 2 * x) ** 2).sum()])
    assert_allclose(bad.get_ydata()[:2], [21, ((y - 14 - 20 * x) ** 2).sum()])


def test_names_stay_text():
    x, y, level = r"$\bad{x}$ <b>", "_$y$\x1b[0m", r"_$\worse$"
    data = sample(30).rename(columns={"a": x, "y": y}).replace({"g": {"q": level}})
    data.index = [rf"$\no{i}$" for i in range(30)]
    one, two = (plumbfit.fit(f"`{y}` ~ `{x}`{more}", data) for more in ("", " + g"))
    figure = Figure(figsize=(20, 4))
    axes = figure.subplots(1, 6)
    plot.fitted({"_first": one, r"$\odd$": one}, data, ax=axes[0])
    plot.effect(two, data, term="g", ax=axes[1])
    plot.effect(two, data, term=x, ax=axes[2])
    plot.coefficients(two, ax=axes[3])
    plot.residuals(two, data, ax=axes[4])
    plot.surface(one, data, ax=axes[5])
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(out := io.StringIO(), format="svg")
    for words in (r"$\bad{x}$ &lt;b&gt;", r"_$y$\x1b[0m", level, "_first", r"$\odd$"):
        assert f">{words}</text>" in out.getvalue()


def test_a_plot_makes_its_own_figure_and_changes_no_settings():
    pyplot.switch_backend("agg")
    data, before = sample(), matplotlib.rcParams.copy()
    fit = plumbfit.fit(MODEL, data)
    try:
        assert len(plot.diagnostics(fit, data)) == 4
        assert plot.losses().figure is pyplot.gcf()
        with pytest.raises(DataError, match="not the data of the fit: the residuals"):
            plot.qq(fit, sample(seed=1))
        assert len(pyplot.get_fignums()) == 2
    finally:
        pyplot.close("all")
    assert matplotlib.rcParams == before


def test_other_rows_can_be_set_against_a_fit():
    x, y = np.arange(5.0), np.array([0.0, 1, 2, 3, 9])
    ax = plot.residuals(plumbfit.fit(x[:3], y[:3]), x[3:], y[3:], ax=blank())
    assert_allclose(points(ax), [[3, 4], [0, 5]], atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit, data: plot.fitted(fit, data), "are a, b and g.*plot.effect"),
        (lambda fit, data: plot.effect(fit, data, term="bb"), "Did you mean 'b'"),
        (lambda fit, data: plot.effect(fit, data, band="all"), "band='all' is not known"),
        (lambda fit, data: plot.effect(fit, data, band="new"), "no weights"),
        (lambda fit, data: plot.qq(fit, data, worst=-1), "worst must be"),
        (lambda fit, data: plot.qq(fit, data[:9]), "used 60 rows, and here 9"),
        (lambda fit, data: plot.qq(fit, data, wrost=1), "Did you mean 'worst'"),
        (lambda fit, data: plot.qq(data, fit), "result of plumbfit.fit first"),
        (lambda fit, data: plot.qq(fit, data, ax="left"), "ax must be"),
        (lambda fit, data: plot.effect(fit, data.assign(g="z")), "No row can be drawn"),
        (lambda fit, data: plot.residuals(fit, data.assign(g="z")), "No row can be drawn"),
        (lambda fit, data: plot.surface(fit, data.assign(g="z")), "not the data of the fit"),
        (lambda fit, data: plot.surface(fit, data, terms=["a"]), "two different"),
        (lambda fit, data: plot.coefficients(fit, terms="A"), "Did you mean 'a'"),
        (lambda fit, data: plot.convergence(fit), "GradientDescent"),
        (lambda fit, data: plot.cross_validation(fit), "not cross-validated"),
        (lambda fit, data: plot.rolling(fit), "fit_rolling"),
    ],
)
def test_a_plot_that_cannot_be_drawn_says_why(call, message):
    data = sample()
    with pytest.raises(plumbfit.PlumbfitError, match=message):
        call(plumbfit.fit(MODEL, data, weights="w"), data)


def test_an_effect_that_the_data_do_not_determine_is_refused():
    data = sample().eval("twice = 2 * a")
    fit = plumbfit.fit("y ~ a + twice + b", data)
    with pytest.raises(OptionError, match="do not determine the effect of a"):
        plot.effect(fit, data, term="a")
    assert np.isfinite(plot.effect(fit, data, term="b", ax=blank()).lines[0].get_ydata()).all()


def test_plots_load_on_first_use_and_a_missing_extra_says_how_to_install_it():
    script = """
import sys, plumbfit
fit = plumbfit.fit([0, 1, 2], [1, 2, 4])
assert "matplotlib" not in sys.modules
sys.modules["matplotlib"] = None
for use in (lambda: plumbfit.plot, lambda: fit.report([0, 1, 2], [1, 2, 4], "never.html")):
    try:
        use()
    except ImportError as error:
        assert isinstance(error, plumbfit.PlumbfitError)
        print(error)
"""
    first, second = python(script)
    assert first == second and "matplotlib" in first and first.endswith('pip install ".[plot]"')
