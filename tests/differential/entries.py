"""Hand a draw to plumbfit, by its entry and from its source."""

from dataclasses import dataclass, replace

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
from numpy.testing import assert_array_equal
from scipy import sparse

import plumbfit
from plumbfit.kernels.block import SMALL_CELLS
from plumbfit.sklearn import Lasso, LinearRegression, Regressor, Ridge


@dataclass
class Found:
    """One fit, of the `rows` of the draw, with a prediction for each row of the draw."""

    rows: np.ndarray
    names: list
    coef: np.ndarray
    stderr: np.ndarray
    predicted: np.ndarray
    nobs: float
    fit: object = None
    sign: int = 1  # of the response


def matrix_of(draw):
    """With the intercept, and as the layout's type can hold it."""
    X = np.column_stack(list(draw.columns().values()))
    if draw.source == "int64":
        return np.round(np.clip(X, -(2.0**52), 2.0**52))
    return X.astype(np.float32).astype(float) if draw.source == "float32" else X


def laid_out(X, layout):
    if layout in ("float32", "int64"):
        return X.astype(layout)
    return {
        "C": np.ascontiguousarray,
        "F": np.asfortranarray,
        "strided": lambda X: X[::-1].repeat(2, axis=1)[::-1, ::2],
        "list": np.ndarray.tolist,
        "frame": pd.DataFrame,
        "csr": sparse.csr_array,
        "csc": sparse.csc_matrix,
    }[layout](X)


def pieces(data):
    parts = np.array_split(np.arange(len(data["y"])), 3)
    return [{name: values[rows] for name, values in data.items()} for rows in parts]


def table(data, source, folder):
    if source in ("dict", "pandas"):
        return data if source == "dict" else pd.DataFrame(data)
    if source == "dask":
        return dd.from_pandas(pd.DataFrame(data), npartitions=3)
    if source == "files":
        return [table(part, "parquet", folder / str(k)) for k, part in enumerate(pieces(data))]
    frame = pl.DataFrame(data, nan_to_null=True)
    if source in ("polars", "lazy"):
        return frame if source == "polars" else frame.lazy()
    folder.mkdir(exist_ok=True)
    getattr(frame, f"write_{source}")(folder / f"rows.{source}")
    return folder / f"rows.{source}"


def with_values(draw):
    """The options, with arrays for the names of columns."""
    options = draw.options | {"intercept": draw.intercept}
    for name in {"weights", "frequency", "sigma", "cluster"} & set(options):
        value = options[name]
        options[name] = (
            draw.data[value] if isinstance(value, str) else [draw.data[v] for v in value]
        )
    return options


def found_by(fit, draw, new, folder, sign=1):
    """Saving and loading must change nothing."""
    fit.save(folder / "model.json")
    loaded, predicted = plumbfit.load(folder / "model.json"), np.full(len(draw.used), np.nan)
    predicted[draw.used] = fit.predict(new)
    assert_array_equal(loaded.predict(new), predicted[draw.used])
    assert_array_equal([loaded.coef, loaded.stderr], [fit.coef, fit.stderr])
    return Found(draw.used, fit.names, fit.coef, fit.stderr, predicted, fit.nobs, fit, sign)


def used_rows(draw):
    used = draw.used
    return {name: values[used] for name, values in draw.data.items()}


def by_formula(draw, folder):
    fit = plumbfit.fit(draw.formula, table(draw.data, draw.source, folder), **draw.options)
    source = "dict" if draw.source in ("dask", "files") else draw.source
    found = found_by(fit, draw, table(used_rows(draw), source, folder), folder)
    if found.nobs < 12 or "solver" in draw.options:  # fitted by NumPy, predicted by the kernels
        copies = SMALL_CELLS // len(fit.coef) // draw.used.sum() + 1
        many = {name: np.tile(values, copies) for name, values in used_rows(draw).items()}
        again = found.predicted.copy()
        again[draw.used] = fit.predict(many)[: draw.used.sum()]
        return [found, replace(found, predicted=again)]
    return [found]


def by_stream(draw, folder):
    streams = [plumbfit.Stream(draw.formula, **draw.options) for _ in range(2)]
    for k, part in enumerate(pieces(draw.data)):
        streams[k % 2].update(table(part, draw.source.replace("files", "csv"), folder))
    streams[0].save(folder / "stream.json")
    fit = plumbfit.Stream.load(folder / "stream.json").merge(streams[1]).fit()
    return [found_by(fit, draw, used_rows(draw), folder)]


def by_arrays(draw, folder):
    X, y = matrix_of(draw)[:, int(draw.intercept) :], draw.data["y"]
    given, new = laid_out(X, draw.source), laid_out(X[draw.used], draw.source)
    if draw.entry == "arrays":
        return [found_by(plumbfit.fit(given, y, **with_values(draw)), draw, new, folder)]
    fits = plumbfit.fit(given, np.column_stack([y, -y]), **with_values(draw))
    return [found_by(fits[j], draw, new, folder, sign) for j, sign in enumerate([1, -1])]


def by_estimator(draw, folder):
    options = with_values(draw)
    weights, common = options.pop("weights", None), {"fit_intercept": options.pop("intercept")}
    if draw.has_formula:
        X, new = pd.DataFrame(draw.data).drop(columns="y"), pd.DataFrame(used_rows(draw))
        model = Regressor(draw.formula, **options, **common)
    else:
        X = matrix_of(draw)[:, int(draw.intercept) :]
        X, new = laid_out(X, draw.source), laid_out(X[draw.used], draw.source)
        if set(options) <= {"positive"}:
            model = LinearRegression(**options, **common)
        elif set(options) == {"ridge"}:
            model = Ridge(options["ridge"], **common)
        elif set(options) == {"lasso"}:
            model = Lasso(options["lasso"] / 2 / draw.weights.sum(), **common)
        else:
            model = Regressor(**options, **common)
    model.fit(X, draw.data["y"], sample_weight=weights)
    slopes = model.fit_.coef[int(draw.intercept) :]
    assert_array_equal(np.nan_to_num(model.coef_), np.nan_to_num(slopes).astype(model.coef_.dtype))
    return [found_by(model.fit_, draw, new, folder)]


def one_of(fits, j, rows, predicted):
    return Found(rows, fits.names, fits.coef[j], fits.stderr[j], predicted, fits.nobs[j])


def by_groups(draw, folder):
    data = table(draw.data, draw.source, folder)
    fits = plumbfit.fit_groups(draw.formula, data, by="half", **draw.options)
    assert not fits.errors, fits.errors
    predicted = np.full(len(draw.used), np.nan)
    predicted[draw.used] = fits.predict(used_rows(draw))
    return [one_of(fits, j, draw.used & (draw.data["half"] == j), predicted) for j in range(2)]


def by_windows(draw, folder):
    data, places = table(draw.data, draw.source, folder), np.arange(len(draw.used))
    fits = plumbfit.fit_rolling(draw.formula, data, window=draw.window, **draw.options)
    windows = {
        j: (places > j - draw.window) & (places <= j) for j in (draw.window - 1, len(places) - 1)
    }
    return [one_of(fits, j, draw.used & rows, None) for j, rows in windows.items()]


ENTRIES = {
    "formula": by_formula,
    "stream": by_stream,
    "arrays": by_arrays,
    "responses": by_arrays,
    "estimator": by_estimator,
    "groups": by_groups,
    "rolling": by_windows,
}


def enter(draw, folder):
    with dask.config.set(scheduler="synchronous"):
        return ENTRIES[draw.entry](draw, folder)
