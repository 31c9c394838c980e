"""Parquet beyond memory, and a Dask cluster of two workers.

The files go to a temporary folder (about 5 GB). PLUMBFIT_BENCH_SCALE=0.001 makes a quick trial.
"""

import atexit
import multiprocessing
import os
import resource
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import OURS, Case, best_time

SCALE = float(os.environ.get("PLUMBFIT_BENCH_SCALE", 1))
FILE_ROWS, CLUSTER_ROWS = int(5_000_000 * SCALE), int(10_000_000 * SCALE)
NAMES, LEVELS = [f"x{j}" for j in range(5)], [f"town{k:02}" for k in range(20)]
FORMULA = "y ~ " + " + ".join([*NAMES, "g"])
SLOPES = np.arange(1.0, 6)

FOLDER = Path(tempfile.mkdtemp(prefix="plumbfit-bench-"))
atexit.register(shutil.rmtree, FOLDER)  # forked children exit without running this


def write(path, seed):
    import polars as pl

    rng = np.random.default_rng(seed)
    X, codes = rng.standard_normal((len(NAMES), FILE_ROWS)), rng.integers(20, size=FILE_ROWS)
    y = SLOPES @ X + codes / 10 + rng.standard_normal(FILE_ROWS)
    columns = dict(zip(NAMES, X, strict=True)) | {"y": y, "g": pl.Series(LEVELS).gather(codes)}
    pl.DataFrame(columns).write_parquet(path)


def files(n_files):
    """Written by other processes, so that this one's peak memory is that of the fit."""
    paths = [FOLDER / f"part-{k}.parquet" for k in range(n_files)]
    for seed, path in enumerate(paths):
        if not path.exists():
            writer = multiprocessing.get_context("fork").Process(target=write, args=(path, seed))
            writer.start()
            writer.join()
    return paths


def ours(paths, **options):
    import plumbfit

    found = best_time(lambda: plumbfit.fit(FORMULA, paths, **options).coef[1:6], patience=3)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    print(f"| Peak memory of the process for the next row: {peak:,.0f} MiB | | | | |", flush=True)
    return found


def polars_streaming(paths):
    import polars as pl

    # The least work that reads every value.
    query = pl.scan_parquet(paths).select(pl.col(*NAMES, "y").sum(), pl.col("g").n_unique())
    return lambda: (query.collect(engine="streaming"), None)[1]


def on_files(n_files, title="least squares", target=1 / 1.3, **options):
    name = f"{n_files * FILE_ROWS:,} rows of Parquet, {title}"
    contenders = {OURS: partial(ours, **options)}
    contenders |= {} if options else {"polars, reading only": polars_streaming}
    # The planted slopes are known only as well as the noise allows.
    digits = np.log10(n_files * FILE_ROWS) / 2 - 0.5
    return Case(name, partial(files, n_files), contenders, target, lambda _: SLOPES, digits)


def matrix():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((CLUSTER_ROWS, 20))
    return X, X.sum(axis=1) + rng.standard_normal(CLUSTER_ROWS)


def exact(data):
    X, y = data
    return np.linalg.lstsq(np.column_stack([X, np.ones(len(y))]), y)[0][:-1]


def on_cluster(fit, data):
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    settings = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **settings) as cluster,
        Client(cluster) as client,
    ):

        def spread(values):
            parts = np.array_split(values, 20)
            futures = client.scatter(parts)
            blocks = [
                da.from_delayed(f, p.shape, p.dtype) for f, p in zip(futures, parts, strict=True)
            ]
            return da.concatenate(blocks).persist()

        X, y = map(spread, data)
        wait([X, y])
        return best_time(lambda: fit(X, y))


def our_fit(X, y):
    import plumbfit

    return plumbfit.fit(X, y).coef[1:]


def dask_ml(X, y):
    from dask_ml.linear_model import LinearRegression

    return LinearRegression().fit(X, y).coef_


CASES = [
    on_files(2),
    on_files(20),
    on_files(20, "Huber", 0, loss="huber"),
    on_files(20, "median", 0, loss="absolute"),
    Case(
        f"{CLUSTER_ROWS:,} × 20 on two workers",
        matrix,
        {OURS: partial(on_cluster, our_fit), "dask-ml": partial(on_cluster, dask_ml)},
        5,
        exact,
    ),
]
