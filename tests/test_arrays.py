"""X and y in every layout and type, and what is refused."""

import tracemalloc

import exact
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import g, i, w, y, y2, z

import plumbfit

X = np.c_[i, z, i * i % 5]
RESPONSE = 4 * y2 % 100  # whole numbers that every type holds
sizes = pytest.mark.parametrize("copies", [1, 1501, 6001])


def read_only(array):
    array = array.copy()
    array.setflags(write=False)
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), offset=1).reshape(array.shape)


def in_pandas(array):
    return pd.DataFrame(array) if array.ndim == 2 else pd.Series(array)


def in_polars(array):
    return pl.DataFrame(array) if array.ndim == 2 else pl.Series(array)


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "every other row": lambda a: np.repeat(a, 2, axis=0)[::2],
    "negative strides": lambda a: np.flip(np.flip(a).copy()),
    "read-only": read_only,
    "unaligned": unaligned,
    "masked": np.ma.masked_invalid,
    "column": lambda a: a.reshape(len(a), -1),
    "list": np.ndarray.tolist,
    "pandas": in_pandas,
    "pandas nullable": lambda a: in_pandas(a).astype("Int64"),
    "pandas arrow": lambda a: in_pandas(a).astype("double[pyarrow]"),
    "polars": in_polars,
    "polars chunks": lambda a: pl.concat([in_polars(a[:7]), in_polars(a[7:])], rechunk=False),
} | {
    dtype: lambda a, dtype=dtype: a.astype(dtype)
    for dtype in [
        "f2",
        "f4",
        "g",
        ">f8",
        ">f4",
        ">i4",
        "i1",
        "i2",
        "i4",
        "i8",
        "u1",
        "u2",
        "u4",
        "u8",
        "O",
    ]
}


def check(fit, answer, copies, n=20):
    shrink = np.sqrt((n - fit.rank) / (n * copies - fit.rank))
    assert_allclose(fit.coef, answer.coef, rtol=1e-11)
    assert_allclose(fit.stderr, answer.stderr * shrink, rtol=1e-12)


@sizes
@pytest.mark.parametrize("form", FORMS)
def test_layout_and_type_do_not_change_the_fit(form, copies):
    rows = np.tile(np.arange(20), copies)
    terms, response, weights = (FORMS[form](a[rows]) for a in (X, RESPONSE, w))
    check(plumbfit.fit(terms, response, weights=weights), exact.solve(X, RESPONSE, w), copies)


@sizes
@pytest.mark.parametrize(
    "column",
    [
        z > 2,
        (i - 9).astype("i1"),
        (13 * i).astype("u1"),
        (2e8 * i).astype("u4"),
        (9e17 * i).astype("u8"),
    ],
    ids=lambda column: str(column.dtype),
)
def test_the_whole_range_of_a_type_is_read(column, copies):
    check(plumbfit.fit(np.tile(column, copies), np.tile(y, copies)), exact.solve(column, y), copies)


@sizes
def test_masked_cells_are_missing(copies):
    terms = np.ma.masked_equal(np.tile(X, (copies, 1)).astype(int), 19)
    check(plumbfit.fit(terms, np.tile(y, copies)), exact.solve(X[:19], y[:19]), copies, 19)


@pytest.mark.parametrize("solver", ["auto", "normal", "qr", "svd"])
@pytest.mark.parametrize("order", "CF")
@sizes
def test_inputs_are_never_changed(copies, order, solver):
    rows = np.tile(np.arange(20), copies)
    given = [np.array(X[rows] + 1e6, order=order), y2[rows], w[rows]]
    given[0][3, 1] = np.nan
    before = [array.copy() for array in given]
    plumbfit.fit(*given[:2], weights=given[2], solver=solver).residuals(*given[:2])
    for array, copy in zip(given, before, strict=True):
        assert_array_equal(array, copy)
        assert array.flags.writeable


@pytest.mark.parametrize(
    "form", ["fortran", "negative strides", "f4", "f2", ">f8", "u1", "masked", "pandas", "polars"]
)
def test_x_is_not_copied(monkeypatch, form):
    monkeypatch.setenv("PLUMBFIT_THREADS", "2")
    rng = np.random.default_rng(0)
    plain, response = rng.integers(100, size=(400_000, 20)).astype(float), rng.random(400_000)
    terms = FORMS[form](plain)
    plumbfit.fit(terms, response)  # loads the kernels
    tracemalloc.start()
    plumbfit.fit(terms, response)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < plain.nbytes / 4


@pytest.mark.parametrize("form", ["u1", "masked"])
def test_converted_arrays_serve_for_new_rows_and_pinv(form):
    plain = np.tile(X, (10_000, 1))
    terms, response = FORMS[form](plain), np.tile(y, 10_000)
    coef = exact.solve(X, y).coef
    fitted = coef[0] + plain @ coef[1:]
    assert_allclose(plumbfit.fit(terms, response, solver="qr").predict(terms), fitted, rtol=1e-10)
    assert_allclose(plumbfit.pinv(terms) @ plain, np.eye(3), atol=1e-12)


def test_a_frame_without_columns_still_has_rows():
    assert_allclose(plumbfit.fit(pd.DataFrame(index=range(20)), y).coef, [y.mean()])


def changed(array, index, value):
    array = array.astype(type(value) if isinstance(value, complex) else array.dtype)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("terms", "response", "options", "words"),
    [
        (X, y[:5], {}, "X has 20 rows, but y has 5"),
        (X, y, {"weights": w[:5]}, "weights has 5"),
        (np.ones((2, 2, 2)), [1, 2], {}, r"X .* \(2, 2, 2\)"),
        (X, X[:, :, None], {}, r"y must be one column.*\(20, 3, 1\)"),
        ([[1, 2], [3]], [1, 2], {}, "X .* row 1"),
        (3, y, {}, "X must be an array"),
        (X, y, {"weights": 2}, "weights must be an array"),
        ([], [], {}, "no rows"),
        (np.empty((0, 3)), [], {"solver": "qr"}, "no rows"),
        (np.empty((20, 0)), y, {"intercept": False}, "nothing to fit"),
        (X, y * np.nan, {}, "No rows are left.* y in 20 rows"),
        (changed(X, (4, 1), -np.inf), y, {}, "Column 1 of X is -inf in row 4"),
        (X, changed(y, 3, np.inf), {}, "y is inf in row 3"),
        (X, changed(y, 3, np.inf), {"solver": "svd"}, "y is inf in row 3"),
        (X, changed(y, 3, np.nan), {"missing": "error"}, "y is missing in row 3"),
        (X, changed(y, 3, 1j), {}, "y is complex .row 3"),
        (changed(X, (4, 1), 1j), y, {}, "Column 1 of X is complex .row 4"),
        (X, g, {}, "y holds text"),
        ([[1, 2], [3, "a"]], [1, 2], {}, "Column 1 of X holds text .*row 1 is 'a'"),
        (pd.DataFrame({"i": i, "g": g}), y, {}, "Column 'g' of X holds text"),
        (pd.DataFrame(X, columns=list("aba")), y, {}, "two columns named 'a'"),
        (X, y, {"weights": changed(w, 7, -1)}, "weights is -1.0 in row 7"),
        (X, y, {"weights": changed(w, 7, np.inf)}, "weights is inf in row 7"),
        (X, y, {"weights": 0 * w}, "All weights are zero"),
        (pd.DataFrame(X), pd.Series(y)[::-1], {}, "index"),
        (pd.DataFrame(X), pd.Series(y), {"weights": pd.Series(w)[::-1]}, "index"),
        ("y ~ aera", {"area": i, "y": y}, {}, "Did you mean 'area'"),
        (X, y, {"weight": w}, "Did you mean 'weights'"),
        (X, y, {"solver": "sdv"}, "Did you mean 'svd'"),
        (X, y, {"collinear": "minnorm"}, "Did you mean 'min-norm'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_place(terms, response, options, words):
    with pytest.raises(plumbfit.PlumbfitError, match=words) as caught:
        plumbfit.fit(terms, response, **options)
    assert isinstance(caught.value, ValueError | TypeError)


@pytest.mark.parametrize(("which", "value"), [(0, np.inf), (1, -np.inf), (2, -1), (2, np.inf)])
def test_a_bad_value_in_a_late_batch_is_found(which, value):
    given = [np.tile(column, 15_000) for column in (i, y, w)]
    given[which][299_999] = value
    with pytest.raises(plumbfit.DataError, match=r"row 299,?999"):
        plumbfit.fit(*given[:2], weights=given[2])


@pytest.mark.parametrize("others", [{}, {"b": [1.0, 5, 2, 2]}, {"b": pd.Categorical([5, 6, 6, 5])}])
def test_categories_of_numbers_are_not_fitted_as_numbers(others):
    frame = pd.DataFrame({"a": pd.Categorical([1, 2, 3, 1]), **others})
    with pytest.raises(plumbfit.DataError, match="categories"):
        plumbfit.fit(frame, [1, 2, 3, 5])
