"""`Stream`: batches, merging, and its file."""

import copy
import itertools
import json
import pickle
from pathlib import Path

import exact
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from parted import assert_same_fit, in_chunks
from samples import g, i, w, y, y2, z

import plumbfit
from plumbfit import DataError, ModelFileError, OptionError, PlumbfitError, Stream
from plumbfit.results.documents import checksum

SAVED = Path(__file__).parent / "streams" / "v1.json"
DATA = pd.DataFrame({"i": i, "z": z, "y": y, "y2": y2, "w": w, "g": g})
CASES = {
    "units": ("y2 ~ a + b", {"a": 1e6 * i, "b": z / 100}, {}),
    "tiny units": ("y ~ a", {"a": 1e-16 * i}, {}),
    "one tiny value": ("y ~ a", {"a": np.where(i == 9, 1e-200, i)}, {}),
    "timestamps": ("y2 ~ a + z", {"a": 1.7e12 + 864e5 * i}, {}),
    "powers": ("y ~ t + I(t**2) + I(t**3)", {"t": 2000 + i}, {}),
    "near copy": ("y2 ~ i + a", {"a": i + z / 2**20}, {}),
    "float32": ("y2 ~ a + b", {"a": np.float32(1e6 + i), "b": np.float32(1e6 + i + z / 16)}, {}),
    "dummy trap": ("y ~ i + a + b + c", {k: 1.0 * (g == k) for k in "abc"}, {}),
    "kelvin": ("y ~ a + b", {"a": i / 10, "b": i / 10 + 273.15}, {}),
    "dropped": ("y ~ i + a", {"a": 2 * i}, {"collinear": "drop"}),
    "no residual df": ("a ~ i + z", {"a": np.where(np.isin(i, [0, 1, 3]), y2, np.nan)}, {}),
    "zero weights": ("y ~ i", {"w": w * (i < 15), "y": np.where(i < 15, y, 1e6)}, {"weights": "w"}),
    "tiny weights": ("y ~ i", {"w": 1e-20 * w}, {"weights": "w"}),
    "frequency": ("y ~ i + offset(z)", {}, {"frequency": "w"}),
    "sigma": ("y ~ i", {}, {"sigma": "w"}),
    "gaps": ("y ~ i", {"i": np.where(i == 5, np.nan, i), "y": np.where(i == 0, np.nan, y)}, {}),
    "no intercept": ("I(y + 100) ~ 0 + i", {}, {}),
    "constant": ("a ~ i", {"a": 0.1}, {}),
    "exact": ("a ~ i", {"a": 1 + 2 * i}, {}),
    "integers": ("y ~ I(a**5)", {"a": 1000 * np.arange(20)}, {}),
    "unused level": ("y ~ i + C(g)", {"g": pd.Categorical(g, list("0cab"))}, {}),
    "late level": ("y ~ i + g + z:g", {"g": np.where(i > 17, "A", g)}, {}),
    "lasso": ("y2 ~ i + z + g", {}, {"lasso": 5, "ridge": 1}),
}


def streamed(formula, *batches, **options):
    stream = Stream(formula, **options)
    for batch in batches:
        stream.update(batch)
    return stream


@pytest.fixture
def saved(tmp_path):
    def content(stream):
        stream.save(tmp_path / "stream.json")
        return (tmp_path / "stream.json").read_text()

    return content


@pytest.mark.parametrize("size", [1, 5, 20])
@pytest.mark.parametrize("case", CASES)
def test_batches_give_the_answer_in_memory(case, size, tmp_path):
    formula, columns, options = CASES[case]
    data = DATA.assign(**columns)
    streamed(formula, *in_chunks(data, size), data[:0], **options).save(tmp_path / "s.json")
    found = Stream.load(tmp_path / "s.json").fit()
    whole = plumbfit.fit(formula, data, **options)
    for name in ("names", "nobs", "rank", "dropped"):
        assert getattr(found, name) == getattr(whole, name)
    assert_allclose(found.coef, whole.coef, rtol=1e-11, atol=1e-25)
    for name in ("stderr", "sigma", "r2", "loglik"):
        assert_allclose(getattr(found, name), getattr(whole, name), rtol=1e-11, err_msg=name)


@pytest.mark.parametrize("seed", range(8))
def test_hard_problems_are_exact(seed):
    X, y, weights = exact.hard_problem(seed, most_condition=7)
    data = pd.DataFrame(X).add_prefix("x").assign(y=y, w=1.0 if weights is None else weights)
    fit = streamed("y ~ .", *in_chunks(data, 7), weights="w").fit()
    assert exact.solve(X, y, weights).digits(fit.coef) >= 12


@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_label_column_that_is_all_gaps(gap):
    blank = DATA.assign(g=gap)
    fit = streamed("y ~ i + g", blank, DATA, blank).fit()
    assert_same_fit(fit, plumbfit.fit("y ~ i + g", DATA))
    assert fit.dropped["by_column"] == {"g": 40}


@pytest.mark.parametrize("kinds", list(itertools.permutations([int, str, float])))
def test_a_level_may_be_spelled_as_a_number_or_as_text(kinds, saved, tmp_path):
    data, formula = DATA.assign(k=np.arange(20) % 3), "y2 ~ i * C(k) + g:I(z**2)"
    parts = zip(in_chunks(data, 7)[1:], kinds, strict=True)
    stream = streamed(formula, *(part.astype({"k": kind}) for part, kind in parts))
    saved(stream)
    for fit in (stream.fit(), Stream.load(tmp_path / "stream.json").fit()):
        assert_same_fit(fit, plumbfit.fit(formula, data))
        assert_allclose(fit.predict(data), plumbfit.fit(formula, data).predict(data))


def test_an_enum_keeps_its_order_in_batches_that_lack_levels():
    data = pl.from_pandas(DATA).cast({"g": pl.Enum(list("cab"))})
    for batches in (data.iter_slices(2), (part.lazy() for part in data.iter_slices(2))):
        assert_same_fit(streamed("y ~ i + g", *batches).fit(), plumbfit.fit("y ~ i + g", data))


def test_streams_merge_in_any_order(saved):
    parts = [streamed("y ~ i + g", part) for part in (DATA[:1], DATA[1:2], DATA[2:], DATA[:0])]
    before, whole = list(map(saved, parts)), plumbfit.fit("y ~ i + g", DATA)
    for order in itertools.permutations(parts):
        total = Stream("y~i+g")
        for part in order:
            total.merge(part)
        assert_allclose(total.fit().coef, whole.coef, rtol=1e-13)
    assert list(map(saved, parts)) == before


def test_merging_with_itself_repeats_the_rows():
    stream = streamed("y ~ i + g", DATA)
    assert_same_fit(stream.merge(stream).fit(), plumbfit.fit("y ~ i + g", pd.concat([DATA] * 2)))


def test_other_models_do_not_merge():
    stream = streamed("y ~ g", DATA)
    with pytest.raises(OptionError, match="formula and weights"):
        stream.merge(Stream("y ~ i", weights="w"))
    with pytest.raises(DataError, match="kinds"):
        stream.merge(streamed("y ~ g", DATA.assign(g=i)))
    with pytest.raises(TypeError, match="Use update"):
        stream.merge(DATA)


@pytest.mark.parametrize(
    "change", [{"y": np.inf}, {"w": -1}, {"i": "text"}, {"i": 1e200}, {"z": np.inf}, {"y": np.nan}]
)
def test_a_bad_batch_leaves_no_trace(change, saved):
    stream = streamed("y ~ i + g + C(z)", DATA, weights="w", missing="error")
    before = saved(stream)
    with pytest.raises(DataError):
        stream.update(DATA.assign(g="new", **change))
    assert saved(stream) == before


def test_a_fit_and_its_stream_leave_each_other_alone(saved):
    stream = streamed("y ~ i + g", DATA[:10], frequency="w")
    before, fit = saved(stream), stream.fit()
    assert saved(stream) == before
    held = pickle.dumps(fit)
    stream.update(DATA[10:].assign(g="new")).fit()
    assert pickle.dumps(fit) == held and stream.nobs == w.sum()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ scale(i)", {}),
        ("y ~ ns(i, df=3)", {}),
        ("y ~ i | g", {}),
        ("y ~ i", {"loss": "huber"}),
        ("y ~ i", {"cov": "HC1"}),
        ("y ~ i", {"cluster": "g"}),
        ("y ~ i", {"solver": "qr"}),
        ("y ~ i", {"ridge": "cv"}),
    ],
)
def test_a_second_pass_is_refused_at_the_start(formula, options):
    with pytest.raises(OptionError, match="second pass"):
        Stream(formula, **options)


def test_options_for_one_batch_add_to_those_of_the_stream(tmp_path):
    (tmp_path / "rows.csv").write_text("i|y\n1|2\n2|none\n3|5\n4|9\n")
    stream = Stream("y ~ i", na_values="none").update(tmp_path / "rows.csv", delimiter="|")
    assert stream.nobs == 3


def test_a_loaded_stream_goes_on_bit_for_bit(saved, tmp_path):
    functions = {"f": np.tanh}
    stream = streamed("y ~ f(i) + g", DATA[:2], weights="w", functions=functions)
    saved(stream)
    with pytest.raises(ModelFileError, match="Pass it again"):
        Stream.load(tmp_path / "stream.json")
    loaded = Stream.load(tmp_path / "stream.json", functions=functions)
    assert saved(loaded.update(DATA[2:])) == saved(stream.update(DATA[2:]))
    assert_array_equal(loaded.fit().coef, stream.fit().coef)
    saved(Stream("y ~ i"))
    with pytest.raises(DataError, match="no usable rows"):
        Stream.load(tmp_path / "stream.json").fit()


def test_format_1_still_opens():
    """The file holds the first 12 rows."""
    fit = Stream.load(SAVED).update(DATA[12:]).fit()
    assert_same_fit(fit, plumbfit.fit("y ~ i + I(z**2) + g", DATA, frequency="w"))


def test_damaged_foreign_and_newer_files(tmp_path):
    path, text = tmp_path / "stream.json", SAVED.read_text()
    plumbfit.fit("y ~ i", DATA).save(path)
    for content, message in [
        (path.read_text(), "not a plumbfit stream"),
        ("i,y\n1,2\n", "not a plumbfit stream"),
        (text[:-200], "not whole JSON"),
        (text.replace('"n_rows": 12', '"n_rows": 13'), "checksum"),
        (text.replace('"version": 1', '"version": 2'), "Upgrade"),
    ]:
        path.write_text(content)
        with pytest.raises(ModelFileError, match=message):
            Stream.load(path)


def places(value, place=()):
    items = value.items() if isinstance(value, dict) else enumerate(value[:2])
    for key, item in items:
        yield (*place, key)
        if isinstance(item, dict | list):
            yield from places(item, (*place, key))


def rewritten(path, original, place, value):
    content = target = copy.deepcopy(original)
    for key in place[:-1]:
        target = target[key]
    target[place[-1]] = value
    del content["checksum"]
    path.write_text(json.dumps(content | {"checksum": checksum(content)}))
    return path


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (("formula",), "y ~ I(__import__('os').getpid())"),
        (("formula",), "y ~ i"),
        (("options", "frequency"), None),
        (("options", "intercept"), False),
        (("options", "cov"), "HC3"),
        (("options", "missing"), "ignore"),
        (("sums", "columns", 0), [99]),
        (("sums", "shift", 1), "NaN"),
    ],
)
def test_a_file_that_contradicts_itself_is_damaged(tmp_path, place, value):
    path = rewritten(tmp_path / "stream.json", json.loads(SAVED.read_text()), place, value)
    with pytest.raises(ModelFileError, match="damaged"):
        Stream.load(path)


@pytest.mark.parametrize("value", [None, -1, 1e300, "NaN", []])
def test_no_rewritten_value_gives_a_foreign_error(tmp_path, value):
    original, refused = json.loads(SAVED.read_text()), 0
    for place in places(original):
        try:
            stream = Stream.load(rewritten(tmp_path / "stream.json", original, place, value))
        except ModelFileError:
            refused += 1
            continue
        try:
            stream.fit().summary()
            stream.update(DATA).fit()
        except PlumbfitError:
            refused += 1
    assert refused > 40
