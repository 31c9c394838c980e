"""The functions that a formula can call."""

import datetime
import functools

import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import g, i, y, z
from scipy import interpolate

import plumbfit
from plumbfit import DataError, FormulaError
from plumbfit.design.bases import BSpline, NaturalSpline
from plumbfit.kernels.quantiles import added, quantiles

X = np.array([1, 2, 2.5, 4, 4, 7, 8.5, 9, 12, 13, 17, 20])
NEW = np.array([-3, 1, 5.5, 20, 26])
# R's predict(basis, NEW), for the basis made from X.
FROM_R = {
    "bs(x, df=5)": [
        [-14.53497942387, 2.956032055447, -0.1247563352827, 0, 0],
        [0, 0, 0, 0, 0],
        [0.1875, 0.6465871710526, 0.1637155633224, 0.002197265625, 0],
        [0, 0, 0, 0, 1],
        [0, -0.07105263157895, 0.9654276315789, -3.990375, 4.096],
    ],
    "bs(x, knots=[10, 3], degree=2)": [
        [-8.888888888889, 0.8888888888889, 0, 0],
        [0, 0, 0, 0],
        [0.3214285714286, 0.6260504201681, 0.05252100840336, 0],
        [0, 0, 0, 1],
        [0, 0.2117647058824, -1.771764705882, 2.56],
    ],
    "bs(x, df=4, lower_bound=2, upper_bound=15)": [
        [-8.686390532544, 1.834319526627, -0.1479289940828, 0],
        [-0.7784142011834, 0.05159763313609, -0.001183431952663, 0],
        [0.5902781065089, 0.3319822485207, 0.05073964497041, 0],
        [-0.09245562130178, 1.056305473373, -4.254865477071, 4.291015625],
        [-0.9844674556213, 7.059079142012, -18.47109606139, 13.396484375],
    ],
    "ns(x, df=3)": [
        [0.3019921694446, -0.7851796405559, 0.4831874711113],
        [0, 0, 0],
        [-0.06101491864324, 0.5864965187356, -0.359568771145],
        [-0.1550387596899, 0.4031007751938, 0.7519379844961],
        [-0.8875968992248, 0.5077519379845, 1.37984496124],
    ],
    "ns(x)": [[-0.1687965738394], [0], [0.1898961455694], [0.8017837257373], [1.054978586496]],
    "ns(x, knots=[5, 5, 11], lower_bound=0, upper_bound=25)": [
        [0, 0.2692455211975, -0.6538819800512, 0.3846364588536],
        [0.003636363636364, -0.08746399961326, 0.2124125704893, -0.1249485708761],
        [0.5738368055556, -0.1203712127271, 0.3068861396389, -0.1804906213562],
        [0.02232142857143, 0.2689273483366, 0.3322223581213, 0.3765288649706],
        [0, -0.2522831050228, 0.398401826484, 0.8538812785388],
    ],
    "poly(x, 3)": [
        [-0.5568908611696, 1.186491215122, -2.97222476],
        [-0.3603411454627, 0.3935575538393, -0.4376306720409],
        [-0.1392227152924, -0.1537455542062, 0.3517042417529],
        [0.5732700041452, 0.565803787252, 0.4104264336509],
        [0.8680945777055, 1.972147377382, 5.327251620434],
    ],
}
DATA = {"y": y, "a": i + 1, "b": z - 2.5, "g": g, "code": [f"00{j % 3}" for j in range(20)]}
a, b = DATA["a"], DATA["b"]


def basis(term, x, new):
    """A term's columns at `new`: each is the one combination that the coefficients pick out."""
    width = len(plumbfit.fit(f"y ~ 0 + {term}", {"x": x, "y": x}).coef)
    responses = np.random.default_rng(0).standard_normal((width, len(x)))
    fits = [plumbfit.fit(f"y ~ 0 + {term}", {"x": x, "y": response}) for response in responses]
    return np.linalg.solve([f.coef for f in fits], [f.predict({"x": new}) for f in fits]).T


def values(expression, data=DATA, **options):
    """With no terms but an offset, the prediction is the intercept plus that offset."""
    fit = plumbfit.fit(f"y ~ offset({expression})", data, **options)
    return fit.predict(data) - fit.coef[0]


@pytest.mark.parametrize("term", FROM_R)
@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_bases_are_those_of_r_inside_and_beyond_the_data(term, origin):
    moved = term.replace("(x", f"(x - {origin}") if "bound" in term or "knots" in term else term
    assert_allclose(basis(moved, X + origin, NEW + origin), FROM_R[term], atol=1e-10)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a + 2*b - 1/a", a + 2 * b - 1 / a),
        ("-b^2 + 2**-a", -(b**2) + 2.0**-a),
        ("a**-3 + a**0.5 + b**0", a**-3 + a**0.5 + 1),
        ("b // 2 + b % 2", b // 2 + b % 2),
        (
            "(a > 3) + (a >= 3) + (b < 0.5) + (b <= 0.5)",
            1.0 * (a > 3) + (a >= 3) + (b < 0.5) + (b <= 0.5),
        ),
        ("a > 3 & b < 1 | a == 1", (a > 3) & (b < 1) | (a == 1)),
        ("(g == 'b') - ('c' != g)", 1.0 * (g == "b") - (g != "c")),
        ("g == 1", 0 * a),
        ("code == '001'", i % 3 == 1),
        ("a == '2'", a == 2),
        (
            "log(a) + log2(a)*log10(a) - np.log1p(a)",
            np.log(a) + np.log2(a) * np.log10(a) - np.log1p(a),
        ),
        (
            "exp(b) + sqrt(abs(b)) + sin(a)*cos(b)",
            np.exp(b) + abs(b) ** 0.5 + np.sin(a) * np.cos(b),
        ),
        ("scale(log(a))", (np.log(a) - np.log(a).mean()) / np.log(a).std(ddof=1)),
        ("center(center(a)**2)", (a - 10.5) ** 2 - a.var()),
    ],
)
def test_expressions_have_their_usual_values(expression, expected):
    assert_allclose(values(expression), expected, atol=1e-12)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
@pytest.mark.parametrize("term", ["bs(x, df=5)", "ns(x, df=3)", "poly(x, 3)"])
def test_bases_do_not_depend_on_units(term, unit):
    assert_allclose(basis(term, X * unit, NEW * unit), FROM_R[term], atol=1e-10)


@pytest.mark.parametrize("seed", range(40))
def test_splines_are_those_of_scipy_even_on_repeated_knots(seed):
    rng = np.random.default_rng(seed)
    state = [-4.0, *np.sort(rng.integers(-3, 4, seed % 8)).tolist(), 4.0]
    x, degree = np.r_[rng.uniform(-6, 6, 600), state, np.nan], 1 + seed % 5

    def theirs(degree):
        knots = np.pad(state, degree, mode="edge")
        return interpolate.BSpline(knots, np.eye(len(knots) - degree - 1)[:, 1:], degree)

    assert_allclose(BSpline(degree=degree).columns(x, state), theirs(degree)(x).T, 1e-13, 1e-15)
    cubic, inside = theirs(3), x.clip(-4, 4)
    straight = cubic(inside) + (x - inside)[:, None] * cubic(inside, nu=1)
    mixing = np.linalg.qr(cubic([-4, 4], nu=2).T, mode="complete")[0][:, 2:]
    assert_allclose(NaturalSpline().columns(x, state), (straight @ mixing).T, 1e-13, 1e-14)


def test_integers_do_not_overflow():
    fit = plumbfit.fit("y ~ I(a**5)", {"y": y, "a": 1000 * np.arange(20)})
    assert_allclose(fit.coef, [13.8711272, 1.33661936e-20], rtol=1e-8)


def test_offsets_are_taken_from_the_response():
    fit = plumbfit.fit("sqrt(y + 1) ~ a + offset(b) + offset(2*b)", DATA)
    assert_allclose(fit.coef, exact.solve(a, np.sqrt(y + 1) - 3 * b).coef, rtol=1e-12)


def test_fourier_keeps_the_phase_of_timestamps():
    seconds = np.arange(40.0) * 3571
    angle = 2 * np.pi * seconds / 86400
    expected = np.c_[np.sin(angle), np.cos(angle), np.sin(2 * angle), np.cos(2 * angle)]
    t = seconds + 86400 * 10**8
    assert_allclose(basis("fourier(x, 24*3600, 2)", t, t), expected, atol=1e-12)


def test_dates_are_days_since_1970():
    data = {"y": y, "d": pd.date_range("2024-01-01", periods=20, freq="12h")}
    assert_allclose(values("d", data), 19723 + i / 2, rtol=1e-15)
    assert_allclose(values("d >= '2024-01-03 12:00'", data), i >= 5, atol=1e-13)
    fit = plumbfit.fit("y ~ d", data)
    assert_allclose(fit.predict({"d": [datetime.date(2024, 1, 2)]}), 4.969360902, rtol=1e-9)


@pytest.mark.parametrize(
    ("text", "step"),
    [
        ("y ~ log(x)", "log"),
        ("log(x) ~ y", "log"),
        ("y ~ I(1/x)", "1 / x"),
        ("y ~ I(1/(1/x))", "1 / x"),
        ("y ~ exp(log(x))", "log"),
        ("y ~ I(log(x) > 1)", "log"),
        ("y ~ C(log(x) > 1)", "log"),
        ("y ~ g:sqrt(x - 1)", "sqrt"),
        ("y ~ bs(log(x), 4)", "log"),
        ("y ~ center(log(x))", "log"),
        ("y ~ offset(log(x))", "log"),
        ("y ~ f(log(x))", "log"),
    ],
)
@pytest.mark.parametrize("n", [20, 200_000])
def test_leaving_the_domain_names_the_step_and_the_row(text, step, n):
    data = {"y": np.resize(y, n), "x": np.resize(a, n), "g": pd.Series(np.resize(g, n))}
    data["x"][n - 3] = 0
    with pytest.raises(DataError, match=rf"^{step}.* in row {n - 3}, where x is 0"):
        plumbfit.fit(text, data, functions={"f": np.tanh})


@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize("kind", ["smooth", "ties", "sorted", "mostly zero"])
def test_quantiles_are_exact_across_blocks(kind, counted):
    rng = np.random.default_rng(1)
    x = rng.standard_cauchy(30_001)
    x = {"smooth": x, "ties": x.round(), "sorted": np.sort(x), "mostly zero": x * (x > 9)}[kind]
    counts = rng.integers(1, 30, len(x)) ** 2 // 30 + 1 if counted else np.ones(len(x), int)
    blocks = np.split(np.arange(len(x)), [1, 700, 9000, 9003, 21_000])
    levels = np.arange(17) / 16
    plan, results = quantiles(levels), None
    with pytest.raises(StopIteration) as stop:
        while True:
            step = plan.send(results)
            results = [step(x[rows], 1.0 * counts[rows] if counted else None) for rows in blocks]
            results = functools.reduce(added, results)
    assert_allclose(stop.value.value, np.quantile(np.repeat(x, counts), levels), rtol=1e-15)


def test_knots_of_large_data_are_its_quantiles():
    rng = np.random.default_rng(2)
    data = {"x": rng.gamma(2, size=400_000).round(3), "y": rng.standard_normal(400_000)}
    knots = np.quantile(data["x"], [0.25, 0.5, 0.75]).tolist()
    learned, given = (plumbfit.fit(f"y ~ ns(x, {how})", data) for how in ("4", f"knots={knots}"))
    assert_array_equal(learned.coef, given.coef)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_poly_is_orthonormal_on_large_data(order):
    x = 1e6 + np.random.default_rng(3).lognormal(size=400_000)
    x = np.sort(x) if order == "sorted" else x
    fit = plumbfit.fit("y ~ poly(x, 6)", {"x": x, "y": np.sin(x)})
    assert_allclose(fit.cov[1:, 1:] / fit.sigma**2, np.eye(6), atol=1e-10)


@pytest.mark.parametrize("n", [40, 400_000])
@pytest.mark.parametrize("distinct", [1, 3, 12, 20])
def test_poly_needs_more_distinct_values_than_its_degree(n, distinct):
    x = np.resize(1.3 ** np.arange(distinct), n)
    with pytest.raises(DataError, match=f"only {distinct} distinct"):
        plumbfit.fit(f"y ~ poly(x, {distinct})", {"x": x, "y": x})


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("scale(0*a)", "constant"),
        ("bs(0*a)", "constant"),
        ("bs(a, knots=[99])", "strictly between"),
        ("ns(a, lower_bound=50)", "no value"),
        ("bs(a, df=2)", "from 3"),
        ("bs(a, df=5, knots=[4])", "not both"),
        ("poly(a, 2.5)", "whole number"),
        ("fourier(a, -1)", "positive"),
    ],
)
def test_a_basis_that_cannot_be_made_says_why(term, words):
    with pytest.raises((DataError, FormulaError), match=words):
        plumbfit.fit(f"y ~ {term}", DATA)


def test_own_functions_take_constants_and_may_give_several_columns():
    def hinges(x, at, side):
        assert side == "right" and np.isfinite(x).all()
        return np.maximum(x[:, None] - at, 0)

    data = DATA | {"a": np.where(i == 4, np.nan, a)}
    functions = {"hinges": hinges, "log": np.hypot}
    fit = plumbfit.fit(
        "y ~ hinges(a, [5, 2*6], side='right') + log(a, b)", data, functions=functions
    )
    columns = np.c_[hinges(a, [5, 12], "right"), np.hypot(a, b)]
    assert fit.names[2] == "hinges(a, [5, 2 * 6], side='right')[1]"
    assert_allclose(fit.coef, exact.solve(columns[i != 4], y[i != 4]).coef, rtol=1e-12)
    assert np.isnan(fit.predict({"a": [np.nan], "b": [1]})).all()


def test_an_own_function_cannot_change_the_data():
    def doubled(x):
        x *= 2
        return x

    data = {"y": y, "a": a.copy()}
    assert_allclose(values("f(a)", data, functions={"f": doubled}), 2 * a, rtol=1e-14)
    assert_array_equal(data["a"], a)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x - x.mean(), "each row by itself"),
        (lambda x: x[1:], "one row for each row"),
        (lambda x: x.astype(str), "real numbers"),
        (lambda x: None, "real numbers"),
        (lambda x: [x, x[1:]], "real numbers"),
        (lambda x, other: x, r"f\(a\) cannot be called"),
    ],
)
def test_an_unfit_own_function_is_refused(function, words):
    with pytest.raises(plumbfit.PlumbfitError, match=words):
        plumbfit.fit("y ~ f(a)", DATA, functions={"f": function})
