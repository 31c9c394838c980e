"""The formula language: what it expands to, and what it refuses."""

import contextlib

import exact
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import g, i, w, y, y2, z

import plumbfit
from plumbfit import DataError, FormulaError

SMALL = {"y": y, "a": i, "b": z, "g": g}
ATOMS = [
    "a", "b", "`unit price`", "flag", "n", "g", "h", "kind", "C(k)", "log(`unit price`)",
    "I(a**2)", "I(a*b+1)", "center(b)", "scale(a)", "poly(b, 2)", "poly(a,2,raw=True)",
    "bs(a, df=4)",
]  # fmt: skip


def frame(n, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.standard_normal(n),
            "a": rng.standard_normal(n),
            "b": rng.uniform(-1, 3, n),
            "unit price": rng.uniform(1, 9, n).astype(np.float32).astype(float),
            "flag": rng.random(n) < 0.5,
            "n": rng.integers(-4, 9, n),
            "g": pd.Series(rng.choice(["u", "B", "a"], n), dtype=object),
            "h": pd.Series(rng.choice(["p", "q"], n), dtype=object),
            "kind": pd.Categorical(rng.choice(["lo", "mid", "hi"], n), ["lo", "mid", "hi"]),
            "k": rng.choice([10, 2, 7], n),
        }
    )


def generated(seed):
    rng = np.random.default_rng(seed)
    atoms = iter(rng.permutation(ATOMS))
    pool = [next(atoms) for _ in range(5)]

    def part(names):
        if len(names) == 1:
            return names[0]
        cut, operator = rng.integers(1, len(names)), rng.choice(["+", "*", ":", "/", "**"])
        left, right = part(names[:cut]), part(names[cut:])
        if operator == "**":
            return f"({' + '.join(names)})**{rng.integers(2, 4)}"
        return f"({left} {operator} {right})" if rng.random() < 0.7 else f"{left}{operator}{right}"

    text = " + ".join(part(rng.permutation(pool)[: rng.integers(1, 4)]) for _ in range(2))
    ending = rng.choice(["", "", "", " - 1", " + 0", f" + {next(atoms)} - {pool[0]}"])
    return f"y ~ {rng.choice(['', '', '', '0 + ', '-1 + '])}{text}{ending}"


def assert_agrees(text, data, weights=None, theirs=None, given=None):
    """Names, coefficients and fitted values are those of formulaic's matrix."""
    fit = plumbfit.fit(text, data if given is None else given, weights=weights)
    response, matrix = formulaic.model_matrix(theirs or text, data)
    assert theirs or fit.names == list(matrix.columns)
    X, root = matrix.to_numpy(float), np.sqrt(data[weights].to_numpy()) if weights else 1.0
    coef, _, rank, _ = np.linalg.lstsq((X.T * root).T, response.to_numpy()[:, 0] * root, 1e-11)
    assert (fit.rank, fit.nobs) == (rank, len(data))
    assert_allclose(fit.predict(data), X @ coef, atol=1e-8)
    if rank == X.shape[1]:
        assert_allclose(fit.coef, coef, atol=1e-8 * np.abs(coef).max())
    return fit


@pytest.mark.parametrize("seed", range(80))
def test_generated_formulas_agree_with_formulaic(seed):
    assert_agrees(generated(seed), frame(600, seed))


@pytest.mark.parametrize(
    "text",
    [
        "y ~ .",
        "y ~ . - b",
        "y ~ 0 + .",
        "y ~ (. + a)**2",
        "y ~ .:a",
        "y ~ (a + g)/b",
        "y ~ g:h",
        "y ~ a + -1",
        "y ~ 1",
        "y ~ 0 + a + 1",
        "y ~ (a + b - 1)",
        "y ~ (a + b)^2",
        "y ~ g:a + h:g:a",
        "y ~ a:b + b:a",
    ],
)
def test_chosen_formulas_agree_with_formulaic(text):
    assert_agrees(text, frame(200)[["a", "y", "g", "b", "h"]])


@pytest.mark.parametrize("seed", range(200, 206))
def test_large_untidy_data_agree_with_formulaic_on_the_complete_rows(seed):
    data = frame(70_000, seed).assign(w=lambda d: 1.0 + d.n % 3)
    data.loc[len(data) - 300 :, "g"] = "A late"
    data.loc[:90, "h"] = "dropped"
    data.loc[:50, "y"] = np.nan
    data.loc[51:90, "w"] = 0
    data.loc[1000::997, "g"] = None
    data.loc[2000::991, "b"] = np.nan
    data["more"] = np.random.default_rng(0).standard_normal(len(data))
    text = generated(seed).replace("~", "~ g*b + h + poly(more, 7) +", 1)
    given = pl.from_pandas(data.drop(columns="kind")) if "kind" not in text else data
    assert_agrees(text, data.dropna().query("w > 0"), "w", given=given)


@pytest.mark.parametrize("n", [60, 150_000])
@pytest.mark.parametrize("text", ["y ~ g*t", "y ~ 0 + g + g:t"])
def test_factor_by_timestamp_keeps_its_digits(text, n):
    base = frame(60).assign(t=1_700_000_000 + 3 * np.arange(60))
    X = formulaic.model_matrix(text, base).rhs.to_numpy(float)
    fit = plumbfit.fit(text, pd.concat([base] * (n // 60)).sort_values("g"))
    assert_allclose(fit.coef, exact.solve(X, base.y, intercept=False).coef, rtol=1e-11)


@pytest.mark.parametrize(("name", "ref"), [("g", "'u'"), ("k", "7"), ("kind", "'hi'")])
def test_ref_chooses_the_reference_level(name, ref):
    theirs = f"y ~ a*C({name}, contr.treatment({ref}))*h"
    fit = assert_agrees(f"y ~ a*C({name}, ref={ref})*h", frame(300), theirs=theirs)
    assert not any(f"[T.{ref.strip(chr(39))}]" in found for found in fit.names)


@pytest.mark.parametrize("inner", ["n // 4", "a // 2", "I(a > 1)", "g == 'u'", "flag", "-n % 2"])
def test_computed_levels_are_named_as_in_formulaic(inner):
    assert_agrees(f"y ~ C({inner})", frame(100))


def test_an_infinite_level_is_refused():
    with pytest.raises(DataError, match="infinite level"):
        plumbfit.fit("y ~ C(k)", {"y": y, "k": np.where(i < 3, np.inf, w)})


@pytest.mark.parametrize("unused", [1, 30_000])
def test_unused_categories_are_ignored(unused):
    column = pd.Categorical(g, [*map(str, range(unused)), "a", "b", "c"])
    fit = plumbfit.fit("y ~ a + C(g)", pd.DataFrame({**SMALL, "g": column}))
    assert_allclose(fit.coef[[0, 2, 3]], [1.321428571, -0.611111111, -0.567460317], rtol=1e-8)


def test_one_mask_drops_rows_from_every_column():
    data = pd.DataFrame({"y": y, "x": i, "w": w}, index=[0] * 20)
    data.iloc[2, 0] = data.iloc[5, 1] = data.iloc[9, 2] = np.nan
    fit = plumbfit.fit("y ~ x", data, weights="w")
    assert fit.nobs == 17
    assert_allclose(fit.coef, [0.950242400, 1.999541405], rtol=1e-9)
    centred = plumbfit.fit("y ~ center(x)", data, weights="w")
    assert_allclose(centred.coef[0], fit.coef @ [1, data.dropna().x.mean()], rtol=1e-13)


def test_text_that_is_all_numbers_is_numeric_unless_wrapped():
    cells = [str(int(v) % 10) for v in i]
    cells[4] = "n/a"
    fit = plumbfit.fit("y ~ x", {"y": y, "x": cells})
    assert (fit.names, fit.nobs) == (["Intercept", "x"], 19)
    assert len(plumbfit.fit("y ~ C(x)", {"y": y, "x": cells}).names) == 10


def test_dot_leaves_out_the_response_the_weights_and_offsets():
    fit = plumbfit.fit(
        "log(y2) ~ . + offset(b)", {"y2": y2 + 1, "a": i, "b": z, "w": w}, weights="w"
    )
    assert fit.names == ["Intercept", "a"]


def test_backticks_quote_any_name():
    data = {"y ~": y2, "a`b": i, "True": z}
    fit = plumbfit.fit("`y ~` ~ `a``b` + `True`", data)
    assert fit.names == plumbfit.fit("`y ~` ~ .", data).names == ["Intercept", "a`b", "True"]


@pytest.mark.parametrize(
    ("marked", "words"),
    [
        ("y ~ a + ^* b", "not expected"),
        ("y ~ a ^b", "backticks"),
        ("y ~ (a + b^", "not closed"),
        ("y ~ a +^", "too soon"),
        ("y ~ a ^~ b", "one ~"),
        ("y ~ a ^> 2", r"I\(...\)"),
        ("y ~ a + ^`b", "not closed"),
        ("y ~ a + ^lgo(b)", "Did you mean 'log'"),
        ("y ~ poly(a, ^degre=2)", "Did you mean 'degree'"),
        ("y ~ poly(a, 2, ^degree=2)", "twice"),
        ("y ~ log(a, ^2)", "Too many"),
        ("y ~ log(^poly(a, 2))", "by itself"),
        ("y ~ ^fourier(a)", "needs a period"),
        ("y ~ ^C(g, ref=['a'])", "one level"),
        ("y ~ a + ^2", "must use a column"),
        ("y ~ a:^offset(b)", "interaction"),
        ("y ~ a - ^offset(b)", r"offset\(-x\)"),
        ("y ~ bs(a, knots=(3^, 5))", "square brackets"),
        ("y ~ a + ^y", "response"),
        ("y ~ log(^g)", "holds labels"),
        ("y ~ I(^g < 'b')", "== and !="),
        ("y ~ I(^a < '2024')", "Write a date"),
        ("y ~ I(^a == 'today')", "Write a date"),
        ("y ~ (a + b)**^0", "whole number"),
    ],
)
def test_errors_put_a_caret_under_the_place(marked, words):
    with pytest.raises(FormulaError, match=words) as caught:
        plumbfit.fit(marked.replace("^", ""), SMALL)
    assert str(caught.value).splitlines()[-1] == " " * (4 + marked.index("^")) + "^"


@pytest.mark.parametrize("term", ["a**2", "a^2", "(a)**2", "a*a", "a:a"])
def test_a_power_of_one_column_points_to_I(term):
    with pytest.raises(FormulaError, match=r"I\(a\*\*2\)"):
        plumbfit.fit(f"y ~ a + {term}", SMALL)


@pytest.mark.parametrize(
    "term",
    ["I(a + __import__('math').pi)", "I(a + eval('1'))", "I(a[0])", "a.sum()", "{a}", "np.tan(a)"],
)
def test_python_is_not_part_of_the_grammar(term):
    with pytest.raises(FormulaError):
        plumbfit.fit(f"y ~ {term}", SMALL)


@pytest.mark.parametrize("text", ["y ~ Area", "y ~ . - Area", "y ~ log(Area)"])
def test_an_unknown_column_gets_a_suggestion(text):
    with pytest.raises(DataError, match="Did you mean 'area'"):
        plumbfit.fit(text, {"y": y, "area": i})


@pytest.mark.parametrize("n", [50, 200_000])
def test_an_id_is_refused_by_name(n):
    data = pl.DataFrame({"y": np.arange(n), "key": [f"r{j}" for j in range(n)]})
    with pytest.raises(DataError, match=r"key has .* different values"):
        plumbfit.fit("y ~ .", data)


def total(n, prefix="x"):
    return "(" + "+".join(f"{prefix}{j}" for j in range(n)) + ")"


HUGE = {
    "length": "a + " * 100_000 + "a",
    "symbols": "a+" * 90_000 + "a",
    "brackets": "(" * 5000 + "a" + ")" * 5000,
    "calls": "log(" * 5000 + "a" + ")" * 5000,
    "signs": "I(" + "-" * 5000 + "a)",
    "power": total(40) + "**16",
    "exponent": "(a + b)**" + "9" * 5000,
    "products": "*".join(f"x{j}" for j in range(40)),
    "repeats": total(12) + "**12:" + total(12) + "**12",
    "many powers": "+".join([total(12) + "**16"] * 200),
    "factors": "*".join(f"f{j}" for j in range(13)),
    "factor powers": total(14, "f") + "**7",
    "many factors": "+".join(":".join(f"f{(j + k * k) % 99}" for k in range(8)) for j in range(99)),
    "dots": "+".join("." * 4000),
    "levels": "C(x0):C(x1):C(x2):C(x3):C(x4):C(x5)",
    "bases": "bs(a, 1000):bs(b, 1000):bs(x0, 1000)",
}


@pytest.mark.parametrize("case", HUGE)
def test_limits_are_refused(case):
    data = SMALL | {f"x{j}": i % 10 for j in range(40)} | {f"f{j}": g for j in range(99)}
    with pytest.raises((FormulaError, DataError)):
        plumbfit.fit("y ~ " + HUGE[case], data)


def test_the_deepest_formula_allowed_can_be_fitted():
    fit = plumbfit.fit(
        "y ~ I(" + "+".join(["a"] * 90) + ") + " + "abs(" * 90 + "b" + ")" * 90, SMALL
    )
    assert_allclose(fit.coef * [1, 90, 1], exact.solve(np.c_[i, z], y).coef, rtol=1e-12)


TOKENS = [*"abgy.~+-*/:^()[],=<>&|`'\"01 \n\0é²", "**", "I(", "C(", "log(", "poly(", "1e999"]
LEAVES = ["a", "b", "g", "0", "1", "2", "0.5", "1e300", "True", "'a'", "'2024-02-30'", "[3]", "[]"]
FUNCTIONS = [
    "I",
    "C",
    "log",
    "exp",
    "offset",
    "center",
    "scale",
    "poly",
    "bs",
    "ns",
    "fourier",
    "f",
]
KEYWORDS = ["", "", "ref=", "df=", "knots=", "degree=", "raw=", "lower_bound=", "order="]
OPERATORS = ["+", "-", "*", "/", "**", "//", "%", "<", "==", "&", ":"]
EXPRESSIONS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS), inner)
        | st.builds("{}({})".format, st.sampled_from(FUNCTIONS), inner)
        | st.builds(
            "{}({}, {}{})".format,
            *(st.sampled_from(FUNCTIONS), inner, st.sampled_from(KEYWORDS), inner),
        )
    ),
    max_leaves=5,
)


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from(TOKENS), max_size=10).map("".join)
    | EXPRESSIONS
    | st.builds("{}(a + {})".format, st.sampled_from(FUNCTIONS), EXPRESSIONS),
    st.sampled_from(["y ~ {}", "y ~ {}", "{} ~ b", "{}"]),
)
def test_any_text_gives_a_fit_or_a_plumbfit_error(text, place):
    with contextlib.suppress(plumbfit.PlumbfitError):
        fit = plumbfit.fit(place.format(text), SMALL, functions={"f": lambda x, *_, **__: x})
        assert np.isfinite(fit.predict(SMALL)).all()
