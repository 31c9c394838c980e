"""Many ways to make one least squares fit. Each takes columns, the response being y."""

import contextlib
import io
import json
import signal
import sys
from functools import partial
from types import SimpleNamespace
from unittest import mock

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse

import plumbfit
from plumbfit.cli import main
from plumbfit.sklearn import LinearRegression, Regressor

STATISTICS = ("coef", "stderr", "pvalues", "sigma", "r2", "nobs", "df_resid")


def pieces(data, size):
    """With an empty one in second place."""
    first, *others = pl.DataFrame(data).iter_slices(size)
    return [first, first.clear(), *others]


def csv(data):
    pl.DataFrame(data).write_csv("data.csv")
    return "data.csv"


def parquet(data):
    pl.DataFrame(data).write_parquet("data.parquet")
    return "data.parquet"


def files(data):
    parts = {f"part-{k}.parquet": part for k, part in enumerate(pieces(data, 5))}
    for path, part in parts.items():
        part.write_parquet(path)
    return list(parts)


def partitions(size, data):
    parts = [part.to_pandas() for part in pieces(data, size)]
    return dd.from_delayed([dask.delayed(part) for part in parts], meta=parts[1])


SOURCES = {
    "dict": dict,
    "pandas": lambda data: pd.DataFrame(data, index=np.arange(len(data["y"])) // 2),
    "polars": lambda data: pl.DataFrame(data).fill_nan(None),
    "lazy": pl.LazyFrame,
    "arrow": pa.table,
    "csv": csv,
    "parquet": parquet,
    "files": files,
    "dask": partial(partitions, 5),
}


def on_source(source, formula, data, **options):
    return plumbfit.fit(formula, source(data), **options)


def streamed(size, formula, data, **options):
    stream = plumbfit.Stream(formula, **options)
    for part in pieces(data, size):
        stream.update(part)
    return stream.fit()


def saved(formula, data, **options):
    plumbfit.fit(formula, data, **options).save("model.json")
    return plumbfit.load("model.json")


def one_of(fits, k):
    return SimpleNamespace(**{name: getattr(fits, name)[k] for name in STATISTICS})


def after_others(data):
    """The rows, after as many with another response. The column `part` tells them apart."""
    own = pl.DataFrame(data).with_columns(part=1)
    return pl.concat([own.with_columns(y=-pl.col("y").reverse(), part=pl.lit(0)), own])


def in_groups(formula, data, **options):
    return one_of(plumbfit.fit_groups(formula, after_others(data), "part", **options), 1)


def in_windows(formula, data, **options):
    return one_of(plumbfit.fit_rolling(formula, after_others(data), len(data["y"]), **options), -1)


def absorbing(formula, data, **options):
    """One level's effect is the intercept, which then has no standard error."""
    fit = plumbfit.fit(f"{formula} | part", {**data, "part": [1] * len(data["y"])}, **options)
    found = SimpleNamespace(**{name: getattr(fit, name) for name in STATISTICS})
    found.coef = np.append(fit.effects["part"][1], fit.coef)
    return found


def command(*arguments):
    """What the command prints. If it fails, its message is raised."""
    out, err = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
    handler = signal.getsignal(signal.SIGTERM)
    with (
        mock.patch.object(sys, "argv", ["plumbfit", *arguments]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        contextlib.suppress(SystemExit),
    ):
        main()
    signal.signal(signal.SIGTERM, handler)
    if not out.buffer.getvalue():
        raise plumbfit.DataError(" ".join(err.getvalue().split()))
    return out.buffer.getvalue()


def by_command(formula, data, **options):
    flags = [f"--{name}={value}" for name, value in options.items()]
    found = json.loads(command("fit", csv(data), formula, "--json", *flags))
    return SimpleNamespace(**{name: np.array(found[name], dtype=float) for name in STATISTICS})


def by_regressor(formula, data, weights=None, **options):
    model = Regressor(formula, **options)
    return model.fit(pd.DataFrame(data), data["y"], sample_weight=data.get(weights)).fit_


def on_matrix(fit, formula, data, weights=None, **options):
    """For a formula that only adds up columns."""
    X = np.column_stack([data[name] for name in formula.removeprefix("y ~ ").split(" + ")])
    return fit(X, data["y"], weights=data.get(weights), **options)


def as_matrix(convert):
    return partial(on_matrix, lambda X, y, **options: plumbfit.fit(convert(X), y, **options))


def among_responses(X, y, **options):
    return plumbfit.fit(X, np.column_stack([np.cos(np.arange(len(y))), y]), **options)[1]


def by_estimator(X, y, weights):
    return LinearRegression().fit(X, y, sample_weight=weights).fit_


# These take any formula and every option.
TABLES = {name: partial(on_source, source) for name, source in SOURCES.items()} | {
    "saved": saved,
    "groups": in_groups,
    "regressor": by_regressor,
}
# These take every option.
MATRICES = {
    "array": as_matrix(np.asarray),
    "frame": as_matrix(pd.DataFrame),
    "sparse": as_matrix(sparse.csr_array),
    "dask-array": as_matrix(partial(da.from_array, chunks=7)),
    "responses": partial(on_matrix, among_responses),
}
FORMULAS = TABLES | {
    "stream": partial(streamed, 5),
    "windows": in_windows,
    "absorbed": absorbing,
    "command": by_command,
}
ANY_OPTION = TABLES | MATRICES
ALL = FORMULAS | MATRICES | {"estimator": partial(on_matrix, by_estimator)}
