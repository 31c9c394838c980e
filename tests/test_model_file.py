"""Saving, loading and pickling."""

import contextlib
import copy
import json
import pickle
import warnings
import zlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from samples import e, g, i, w, y, y2, z

import plumbfit
from plumbfit import ModelFileError

FUNCTIONS = {"f": np.tanh}
DATA = pd.DataFrame({"y": y2 + 1, "a": i, "b": z, "g": g, "w": w, "t": 1.7e9 + i, "flag": e > 0})
DATA["day"] = pd.to_datetime(w, unit="D")
DATA["odd é"] = np.array(["ü x", '"\\', "a\nb"])[np.arange(20) % 3]
DATA["gap"] = np.where(i == 3, np.nan, e)
X = np.c_[i, z]
WIDE = np.random.default_rng(0).standard_normal((20, 50))
MANY = np.random.default_rng(1).standard_normal((3000, 61))
FITS = {
    "arrays": (X, y2, {}),
    "frame": (DATA[["a", "b"]], DATA.y, {"weights": w}),
    "numbered frame": (pd.DataFrame(X, columns=[7, 3]), y2, {}),
    "origin": (X, y2, {"intercept": False}),
    "wide": (WIDE, y, {}),
    "wide drop": (WIDE, y, {"collinear": "drop"}),
    "many": (MANY[:, 1:], MANY[:, 0], {}),
    "huge": (X * 1e200, y2 * 1e-100, {}),
    "saturated": (X[[0, 1, 3]], y2[[0, 1, 3]], {}),
    "constant": (X, 0 * y + 0.1, {}),
    "zeros": (0 * X, y, {"intercept": False}),
    **{solver: (X, y2, {"solver": solver}) for solver in ("normal", "qr", "svd")},
    "mean": ("y ~ 1", DATA, {}),
    "dot": ("y ~ . - day - t - w - `odd é`", DATA, {}),
    "bases": ("log(y) ~ bs(a, 4) + ns(b, 2) + scale(gap) + fourier(a, 5)", DATA, {"weights": "w"}),
    "powers": ("y ~ poly(a + 2000, 3, raw=True) + poly(b, 2) + offset(w)", DATA, {}),
    "factors": ("y ~ C(g, ref='b')*t + C(flag) + C(b/2 > 1)", DATA, {}),
    "labels": ("y ~ C(day) + `odd é`:a + C(b)", DATA, {"intercept": False}),
    "dependent": ("log(y) ~ g + f(a) + center(b) + b + ns(a, 2)", DATA, {}),
    "dropped": ("y ~ g + C(w) + a", DATA, {"collinear": "drop"}),
}


def fitted(kind):
    first, second, options = FITS[kind]
    if isinstance(first, str):
        return plumbfit.fit(first, second, functions=FUNCTIONS, **options), (second,)
    return plumbfit.fit(first, second, **options), (first, second)


def everything(fit, rows):
    arrays = [fit.coef, fit.stderr, fit.pvalues, fit.cov, fit.residuals(*rows)]
    arrays += [fit.predict(rows[0]), fit.predict(rows[0], original_units=True)]
    bits = [np.where(np.isnan(array), np.nan, array).tobytes() for array in arrays]
    return bits, fit.names, str(fit.summary()), fit.dropped, type(fit.table()), repr(fit.aic)


def write(path, content):
    """As a writer that got the content wrong would: with a checksum that matches."""
    content = {key: value for key, value in content.items() if key != "checksum"}
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    path.write_text(json.dumps(content | {"checksum": f"{zlib.crc32(text.encode()):08x}"}))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.mark.parametrize("kind", FITS)
def test_a_loaded_or_unpickled_fit_gives_the_same_bits(kind, path):
    fit, rows = fitted(kind)
    fit.save(path)
    first = path.read_bytes()
    json.loads(first, parse_constant=pytest.fail)
    loaded = plumbfit.load(path, functions=FUNCTIONS)
    assert everything(loaded, rows) == everything(fit, rows)
    assert everything(pickle.loads(pickle.dumps(fit)), rows) == everything(fit, rows)
    loaded.save(path)
    assert path.read_bytes() == first


def test_the_file_holds_no_rows(path):
    sizes = []
    for n in 100, 10_000:
        x = np.random.default_rng(0).standard_normal(n)
        data = {"y": np.sin(x), "x": x, "g": np.resize(g, n), "unused": ["private"] * n}
        plumbfit.fit("y ~ ns(x, 3) + g", data).save(path)
        sizes.append(path.stat().st_size)
        assert "private" not in path.read_text()
    assert sizes[1] < 1.1 * sizes[0]


def test_load_asks_for_own_functions(path):
    fitted("dependent")[0].save(path)
    with pytest.raises(ModelFileError, match=r'functions=\{"f"'):
        plumbfit.load(path)


def test_functions_that_the_formula_does_not_use_are_not_kept(path):
    fit = plumbfit.fit("y ~ a", DATA, functions={"f": lambda x: x})
    fit.save(path)
    assert plumbfit.load(path).names == pickle.loads(pickle.dumps(fit)).names


def test_a_file_may_be_reformatted(path):
    fit, rows = fitted("bases")
    fit.save(path)
    text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert everything(plumbfit.load(path), rows) == everything(fit, rows)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data[:-40], "damaged"),
        (lambda data: data.replace(b'"rank": 3', b'"rank": 2'), "damaged"),
        (lambda data: data.replace(b'"version": 2', b'"version": 3'), "newer.*Upgrade"),
        (lambda data: b"", "not a plumbfit model"),
        (lambda data: b"a,b\n1,2\n", "not a plumbfit model"),
        (lambda data: b'{"coef": [1]}', "not a plumbfit model"),
        (lambda data: b"[" * 100_000, "not a plumbfit model"),
        (lambda data: pickle.dumps([1]), "not a plumbfit model"),
    ],
)
def test_a_damaged_foreign_or_newer_file_is_named_as_such(change, words, path):
    fitted("arrays")[0].save(path)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ModelFileError, match=words):
        plumbfit.load(path)


def test_what_is_not_a_file_is_refused(path):
    with pytest.raises(plumbfit.MissingFileError):
        plumbfit.load(path)
    with pytest.raises(ModelFileError, match="cannot be read"):
        plumbfit.load(path.parent)
    for method in plumbfit.load, fitted("arrays")[0].save:
        with pytest.raises(plumbfit.ArgumentTypeError, match="path"):
            method(None)


def test_a_saved_formula_never_runs_as_python(path):
    fitted("mean")[0].save(path)
    content = json.loads(path.read_text())
    content["design"]["formula"] = 'y ~ I(a + __import__("math").pi)'
    write(path, content)
    with pytest.raises(ModelFileError, match="damaged"):
        plumbfit.load(path)


def places(value, trail=()):
    """Every field, and the first item of every list."""
    keys = value if isinstance(value, dict) else [0] if value and isinstance(value, list) else []
    for key in keys:
        yield (*trail, key)
        yield from places(value[key], (*trail, key))


def assert_survives(content, trail, value, rows, path):
    parent = content = copy.deepcopy(content)
    for key in trail[:-1]:
        parent = parent[key]
    if value is ...:
        del parent[trail[-1]]
    else:
        parent[trail[-1]] = value
    write(path, content)
    with contextlib.suppress(plumbfit.PlumbfitError), warnings.catch_warnings(action="ignore"):
        everything(plumbfit.load(path, functions=FUNCTIONS), rows)


WRONG = [..., None, True, -1, 0, 1e9, 10**30, 10**400, "NaN", "Infinity", "x", [], {}, [0.5], [[]]]
WRONG += [{"columns": 1, "rows": [[1]] * 3}, {"hi": [], "lo": []}]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(kind=st.sampled_from(["frame", "dependent", "factors", "bases"]), data=st.data())
def test_wrong_content_gives_a_fit_or_a_plumbfit_error(kind, data, path):
    fit, rows = fitted(kind)
    fit.save(path)
    content = json.loads(path.read_text())
    trail = data.draw(st.sampled_from(list(places(content))))
    assert_survives(content, trail, data.draw(st.sampled_from(WRONG)), rows, path)


def test_a_fit_that_no_file_could_hold_is_refused():
    X = np.random.default_rng(0).standard_normal((3, 6)) * 1e200
    with pytest.raises(plumbfit.DataError, match="other units"):
        plumbfit.fit(X, [1.0, 2.0, 4.0], weights=np.full(3, 1e300))
