"""Tests of restrictions, the analysis of variance, and fits side by side."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import plumbfit


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.uniform(1, 9, (90, 4)), columns=list("abcw"))
    data["g"], data["h"] = rng.choice(list("pqr"), 90), rng.choice(["u", "v, w"], 90)
    return data.assign(y=data.a**2 / 9 + data.b + (data.g == "q") + rng.normal(size=90))


def wald(fit, rows, values=0.0):
    matrix = np.array([[row.get(name, 0.0) for name in fit.names] for row in rows])
    gap = matrix @ fit.coef - values
    return gap @ np.linalg.solve(matrix @ fit.cov @ matrix.T, gap) / len(rows)


@pytest.mark.parametrize("cov", [None, "HC3"])
@pytest.mark.parametrize(
    ("text", "rows", "values"),
    [
        ("a = b", [{"a": 1, "b": -1}], 0),
        ("a == b == c", [{"a": 1, "b": -1}, {"b": 1, "c": -1}], 0),
        ("a = b, b = a, 2*a = 2*b", [{"a": 1, "b": -1}], 0),
        (["(a + b) / 2 = 1e-1", "-c = 1"], [{"a": 0.5, "b": 0.5}, {"c": -1}], [0.1, 1]),
        ("Intercept + 3*a = 2", [{"Intercept": 1, "a": 3}], 2),
        ("g[T.q] - h[T.v, w] = 1", [{"g[T.q]": 1, "h[T.v, w]": -1}], 1),
        ("g", [{"g[T.q]": 1}, {"g[T.r]": 1}], 0),
        (["g", "a = 1"], [{"g[T.q]": 1}, {"g[T.r]": 1}, {"a": 1}], [0, 0, 1]),
        ("g = 0, a = 1", [{"g[T.q]": 1}, {"g[T.r]": 1}, {"a": 1}], [0, 0, 1]),
    ],
)
def test_restrictions_give_the_wald_statistic(data, text, rows, values, cov):
    fit = plumbfit.fit("y ~ a + b + c + g + h", data, cov=cov, weights="w")
    found = fit.test(text)
    assert_allclose(found.statistic, wald(fit, rows, values), rtol=1e-10)
    assert (found.df, found.df_resid) == (len(rows), fit.df_resid)


def test_names_that_differ_only_in_spaces_are_kept_apart(data):
    fit = plumbfit.fit(data[["a", "b", "c"]].set_axis(["a b", "ab", "c"], axis=1), data.y)
    for name in ("a b", "ab"):
        for spelling in (name, f"`{name}`"):
            assert_allclose(fit.test(spelling).statistic, wald(fit, [{name: 1}]))
            assert_allclose(fit.test(f"{spelling} = c").statistic, wald(fit, [{name: 1, "c": -1}]))


def test_a_number_is_a_name_only_in_backticks(data):
    fit = plumbfit.fit(pd.DataFrame(data[["a", "b", "c"]].to_numpy()), data.y)
    assert_allclose(fit.test("`1` = 2").statistic, wald(fit, [{"1": 1}], 2))
    assert_allclose(fit.test("`1` = `2`").statistic, wald(fit, [{"1": 1, "2": -1}]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("aa = b", "no coefficient or term 'aa'. Did you mean 'a'"),
        ("a * b = 1", "not a linear restriction"),
        ("a / 0 = 1", "not a linear restriction"),
        ("a =", "not a linear restriction"),
        ("", "not a linear restriction"),
        ("a > b", "not a linear restriction"),
        ("g = 1", "g stands for 2 coefficients"),
        ("a = 1, a = 2", "contradict"),
        ("a = a", "must involve a coefficient"),
        ([], "is text"),
        (np.eye(2), "is text"),
    ],
)
def test_bad_hypotheses_are_explained(data, text, message):
    with pytest.raises(plumbfit.PlumbfitError, match=message):
        plumbfit.fit("y ~ a + b + g", data).test(text)


@pytest.mark.parametrize("cov", [None, "HC1"])
def test_dependent_columns_allow_only_what_the_data_determine(data, cov):
    fit = plumbfit.fit("y ~ a + b + d", data.assign(d=2 * data.b), cov=cov)
    plain = plumbfit.fit("y ~ a + b", data, cov=cov)
    assert_allclose(fit.test("b + 2*d = 1").statistic, wald(plain, [{"b": 1}], 1), rtol=1e-10)
    assert_allclose(fit.test(["b", "d"]).statistic, wald(plain, [{"b": 1}]), rtol=1e-10)
    for text in ("b", "b = d"):
        with pytest.raises(plumbfit.OptionError, match="depend on others"):
            fit.test(text)


@pytest.mark.parametrize("cov", [None, "HC3"])
def test_the_rounding_of_an_exact_fit_is_not_significant(data, cov):
    fit = plumbfit.fit("y ~ a + b", data.assign(y=0.3 * data.a), cov=cov)
    assert_allclose(fit.pvalues, [np.nan, 0, np.nan])
    assert_allclose([fit.test(t).pvalue for t in ("b", "a = 0.3", "a = 1")], [np.nan, np.nan, 0])
    if cov is None:
        assert_allclose(plumbfit.anova(fit).p, [0, np.nan, np.nan])


def test_more_restrictions_than_clusters_have_no_p_value(data):
    assert np.isnan(plumbfit.fit("y ~ a + b + c", data, cluster="g").test("a, b, c").pvalue)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"collinear": "drop"}])
@pytest.mark.parametrize("second", ["b", "I(2 * a)"])
def test_sums_of_squares_are_differences_between_refits(data, second, options):
    def rss(*terms):
        return plumbfit.fit("y ~ " + " + ".join(["1", *terms]), data, **options).objective

    terms = ["a", second, "g", "h", "g:h"]
    fit = plumbfit.fit("y ~ " + " + ".join(terms), data, **options)
    first, marginal = (plumbfit.anova(fit, type=k).sum_sq.fillna(0) for k in (1, 2))
    for k, term in enumerate(terms):
        others = [other for other in terms if other != term and not (k > 1 and other == "g:h")]
        assert_allclose(first[term], rss(*terms[:k]) - rss(*terms[: k + 1]), atol=1e-9)
        assert_allclose(marginal[term], rss(*others) - rss(*others, term), atol=1e-9)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("1", "a"),
        ("0 + a", "a"),
        ("a", "a + g"),
        ("a + g", "poly(a, 3) * g"),
        ("a", "ns(a, df=3)"),
        ("I(a + b)", "a + b"),
        ("a + offset(b)", "a + b"),
    ],
)
def test_nested_fits_are_compared_by_their_residuals(data, small, large):
    small, large = (plumbfit.fit(f"y ~ {right}", data) for right in (small, large))
    f = (small.objective - large.objective) / (large.rank - small.rank) / large.sigma**2
    for fits in ((small, large), (large, small)):
        assert_allclose(plumbfit.anova(*fits).f.iloc[1], f, rtol=1e-9)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("c", "a + b"),
        ("a", "a"),
        ("log(a)", "poly(a, 2)"),
        ("a:b", "a + b + g"),
        ("a:g", "a + b*g"),
    ],
)
def test_fits_that_are_not_nested_are_refused(data, small, large):
    with pytest.raises(plumbfit.OptionError, match="not nested"):
        plumbfit.anova(*(plumbfit.fit(f"y ~ {right}", data) for right in (small, large)))


def test_fits_of_different_rows_are_refused(data):
    def gap(column, row):
        return data.assign(**{column: data[column].mask(data.index == row)})

    for small, large in [
        (plumbfit.fit("y ~ a", data), plumbfit.fit("y ~ a + b", gap("b", 1))),
        (plumbfit.fit("y ~ a", gap("a", 0)), plumbfit.fit("y ~ a + b", gap("b", 1))),
        (plumbfit.fit("y ~ a", data[1:]), plumbfit.fit("y ~ a + b", data[:-1])),
        (plumbfit.fit("y ~ a", data), plumbfit.fit("y ~ a + b", data, weights="w")),
        (plumbfit.fit("y ~ a", data), plumbfit.fit("I(y + 1) ~ a + b", data)),
    ]:
        with pytest.raises(plumbfit.DataError, match="rows"):
            plumbfit.anova(small, large)


@pytest.mark.parametrize("options", [{"cov": "HC3"}, {"loss": "huber"}, {"cov": "none"}])
def test_anova_needs_classical_errors(data, options):
    with pytest.raises(plumbfit.OptionError, match="classical errors"):
        plumbfit.anova(plumbfit.fit("y ~ a", data, **options))


def test_a_comparison_lines_up_coefficients_by_name(data):
    small, large = plumbfit.fit("y ~ b", data), plumbfit.fit("y ~ a + b", data, loss="huber")
    lines = plumbfit.compare({"small": small, "large": large}).to_markdown().splitlines()
    rows = {cells[0]: cells[1:] for line in lines if (cells := line[2:-2].split(" | "))}
    assert rows[""] != rows["b"] and rows["a"][0] == ""
    assert_allclose(list(map(float, rows["b"])), [small.coef[1], large.coef[2]], rtol=1e-3)


def test_awkward_names_stay_text_in_every_format(data):
    name = "<b>a|b</b> & 5%_\\input{x}\n\x1b[2J"
    fit = plumbfit.fit(data[["a"]].set_axis([name], axis=1), data.y.rename(name))
    table = plumbfit.compare(fit, fit, names=[name, "[2]"])
    assert "\x1b" not in table.to_text() + table.to_markdown() + table.to_html() + table.to_latex()
    assert "<b>" not in table.to_html() and "<b>a|b</b>" in html.unescape(table.to_html())
    rows = [line for line in table.to_markdown().splitlines() if line.startswith("|")]
    assert {re.sub(r"\\.", "", row).count("|") for row in rows} == {4}
    rows = [line for line in table.to_latex().splitlines() if line.endswith(r"\\")]
    assert {re.sub(r"\\.", "", row).count("&") for row in rows} == {2}
    assert r"\input" not in table.to_latex() and not re.search(r"(?<!\\)[%_]", table.to_latex())


def test_compare_checks_its_arguments(data):
    fit = plumbfit.fit("y ~ a", data)
    with pytest.raises(plumbfit.ArgumentTypeError, match="takes fits"):
        plumbfit.compare(fit, "y ~ b")
    for names in (["one"], "ab", 2):
        with pytest.raises(plumbfit.OptionError, match="one name for each"):
            plumbfit.compare(fit, fit, names=names)
