"""Tables in memory."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import samples
from numpy.testing import assert_allclose
from reading import cells

import plumbfit
from plumbfit import DataError
from plumbfit.sources.base import Want

TABLES = {
    "dict": dict,
    "records": lambda data: pl.DataFrame(data).to_dicts(),
    "pandas": pd.DataFrame,
    "nullable": lambda data: pd.DataFrame({name: pd.array(x) for name, x in data.items()}),
    "arrow-backed": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "chunked": lambda data: pl.concat(pl.DataFrame(data).iter_slices(2), rechunk=False),
    "lazy": pl.LazyFrame,
    "pyarrow": pa.table,
    "record batch": pa.record_batch,
}
COLUMNS = {
    "integers": ([1, None, 3], [1, None, 3]),
    "bools": ([True, None, False], [1, None, 0]),
    "decimals": ([Decimal("1.5"), None, Decimal("2.0")], [1.5, None, 2]),
    "dates": ([date(1970, 1, 2), None, date(1969, 12, 31)], [1, None, -1]),
    "times": ([datetime(1970, 1, 2, 12), None, datetime(1970, 1, 1)], [1.5, None, 0]),
    "zoned": ([datetime(1970, 1, 2, 6, tzinfo=UTC), None, None], [1.25, None, None]),
    "durations": ([timedelta(hours=36), None, timedelta(0)], [1.5, None, 0]),
    "labels": (["b ", None, "NA", "b"], ["b", None, None, "b"]),
    "numerals": (["1", "n/a", " 2.5"], [1, None, 2.5]),
}


@pytest.fixture(params=TABLES)
def table(request):
    return TABLES[request.param]


@pytest.mark.parametrize("kind", COLUMNS)
def test_every_library_gives_the_same_cells(table, kind):
    given, expected = COLUMNS[kind]
    assert cells(table({"x": given}), "x") == [expected]


def test_one_mask_drops_the_incomplete_rows(table):
    data = {"y": samples.y.tolist(), "x": samples.i.tolist(), "w": samples.w.tolist()}
    data["y"][2] = data["x"][5] = data["w"][9] = None
    fit = plumbfit.fit("y ~ x", table(data), weights="w")
    i, y, w = (np.delete(column, [2, 5, 9]) for column in (samples.i, samples.y, samples.w))
    assert fit.nobs == 17
    assert_allclose(fit.coef, np.polyfit(i, y, 1, w=np.sqrt(w))[::-1], rtol=1e-12)


def test_one_stray_word_is_an_error_and_not_a_factor(table):
    x = [str(i % 10) for i in range(20)]
    x[4] = "four"
    with pytest.raises(DataError, match="'x' has 'four' in row 4"):
        plumbfit.fit("y ~ x", table({"y": samples.y.tolist(), "x": x}))


@pytest.mark.parametrize("name", ["dict", "nullable", "arrow-backed", "polars", "lazy", "pyarrow"])
def test_whole_numbers_with_gaps_stay_whole_as_labels(name):
    x = [2**60 + 1, None, 2**60]
    assert cells(TABLES[name]({"x": x}), "x", Want.LABELS) == [x]


LEVELS = ["unused", "low", "mid", "high"]
DOSES = ["high", "low", "mid", None, "low"]
DICTIONARY = pa.DictionaryArray.from_arrays([3, 1, 2, None, 1], LEVELS)


@pytest.mark.parametrize(
    "g",
    [
        pd.Series(pd.Categorical(DOSES, LEVELS)),
        pd.Series(pd.arrays.ArrowExtensionArray(DICTIONARY)),
        pl.Series(DOSES, dtype=pl.Enum(LEVELS)),
        DICTIONARY,
        pa.chunked_array([DICTIONARY[:2], DICTIONARY[2:]]),
    ],
)
def test_a_categorical_keeps_its_order(g):
    fit = plumbfit.fit("y ~ g", {"y": [7, 0, 3, 99, 2], "g": g})
    assert list(fit.names) == ["Intercept", "g[T.mid]", "g[T.high]"]
    assert_allclose(fit.coef, [1, 2, 6], rtol=1e-13)


def test_a_time_zone_is_taken_into_account():
    noon = pd.Series(pd.to_datetime(["1970-01-02 21:00"]).tz_localize("Asia/Tokyo"))
    for x in (noon, pl.from_pandas(noon), pa.array(noon)):
        assert cells({"x": x}, "x") == [[1.5]]


def test_a_period_is_its_first_day_or_its_name():
    data = pd.DataFrame({"x": pd.PeriodIndex(["1970-02", None], freq="M")})
    assert cells(data, "x") == [[31, None]]
    assert cells(data, "x", Want.LABELS) == [["1970-02", None]]


def test_a_long_chunked_column_with_gaps_is_read_in_order():
    x = [None if i % 7 == 0 else i for i in range(50_000)]
    data = pl.concat(pl.DataFrame({"x": x}).iter_slices(9_999), rechunk=False)
    assert cells(data, "x") == [x]


def test_columns_that_are_not_used_may_hold_anything():
    assert cells(pl.LazyFrame({"x": [1], "y": [2], "z": [[{"a": 1}]]})) == [[1], [2]]


def test_pandas_columns_in_different_orders_are_refused():
    y = pd.Series(samples.y)
    with pytest.raises(DataError, match="index"):
        plumbfit.fit("y ~ x", pd.DataFrame({"y": y, "x": samples.i}), weights=y[::-1])
    with pytest.raises(DataError, match="index"):
        plumbfit.fit("y ~ x", {"y": y[::-1], "x": pd.Series(samples.i)})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": [1, 2], "y": [1]}, "'x' has 2 rows, but column 'y' has 1"),
        ({"x": [1, 2j], "y": [1, 2]}, "complex"),
        (pl.DataFrame({"x": [[1]], "y": [1]}), "'x' has the type List"),
        (pd.DataFrame([[1, 2, 3]], columns=list("xxy")), "2 columns named 'x'"),
        (pd.DataFrame({"x": ["1", "2", "z"], "y": 1}, list("abc")), r"row 2 \(index 'c'\)"),
    ],
)
def test_a_bad_column_is_named(data, message):
    with pytest.raises(DataError, match=message):
        cells(data)


def test_a_frame_in_uneven_chunks_gives_the_bits_of_any_other_chunking():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200_001, 3))
    y = X @ [1, 2, 3] + rng.standard_normal(len(X))
    fits = [
        plumbfit.fit(pl.concat(map(pl.DataFrame, np.split(X, cuts)), rechunk=False), y)
        for cuts in ([7, 7, 90_000, 131_073], [100_000])
    ]
    assert fits[0].coef.tolist() == fits[1].coef.tolist()
    assert_allclose(fits[0].coef, np.linalg.lstsq(np.c_[np.ones(len(X)), X], y)[0], atol=1e-13)
