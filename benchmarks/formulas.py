"""Formulas, predictions, files and the command line."""

import atexit
import compileall
import json
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from harness import OURS, Case

FOLDER = Path(tempfile.mkdtemp(prefix="plumbfit-bench-"))
atexit.register(shutil.rmtree, FOLDER)


def columns(n, p, levels=0, seed=0):
    rng = np.random.default_rng([n, p, seed])
    data = {f"x{j}": rng.standard_normal(n) for j in range(p)}
    data["y"] = (
        1 + sum((j + 1) / p * x for j, x in enumerate(data.values())) + rng.standard_normal(n)
    )
    if levels:
        codes = rng.integers(levels, size=n)
        data["g"] = np.array([f"level {i:03}" for i in range(levels)])[codes]
        data["y"] += np.sin(codes)
    return data


def formula_of(data):
    return "y ~ " + " + ".join(name for name in data if name != "y")


def framed(data, kind):
    if kind == "polars":
        import polars as pl

        return pl.DataFrame(data)
    import pandas as pd

    frame = pd.DataFrame(data)
    return frame.astype({"g": "category"}) if kind == "categorical" else frame


def slopes(names, values):
    return [value for name, value in zip(names, values, strict=True) if name.startswith("x")]


def our_fit(data, kind="pandas"):
    import plumbfit

    frame, formula = framed(data, kind), formula_of(data)

    def call():
        fit = plumbfit.fit(formula, frame)
        return slopes(fit.names, (fit.coef, fit.stderr)[0])

    return call


def glum_fit(data, kind):
    """On a frame, with the factor made categorical, which is faster than its formulas."""
    import glum

    frame = framed(data, kind)
    model = glum.GeneralizedLinearRegressor(alpha=0, drop_first=True, solver="irls-ls")

    def call():
        if kind == "polars":
            import polars as pl

            terms = frame.drop("y").with_columns(pl.col("g").cast(pl.Categorical))
        else:
            terms = frame.drop(columns="y").astype({"g": "category"})
        model.fit(terms, data["y"])
        return slopes(model.feature_names_, model.coef_)

    return call


def statsmodels_fit(data):
    import statsmodels.formula.api as smf

    frame, formula = framed(data, "pandas"), formula_of(data)

    def call():
        result = smf.ols(formula, frame).fit()
        return slopes(result.params.index, (result.params, result.bse)[0])

    return call


def one_row(data, ours):
    import statsmodels.formula.api as smf

    import plumbfit

    frame, formula = framed(data, "pandas"), formula_of(data)
    fit = plumbfit.fit(formula, frame) if ours else smf.ols(formula, frame).fit()
    return partial(fit.predict, frame.iloc[:1])


def many_rows(data, ours):
    import plumbfit

    y = data.pop("y")
    X = np.column_stack(list(data.values()))
    fit = plumbfit.fit(X, y, intercept=False)
    return partial(fit.predict, X) if ours else partial(np.matmul, X, fit.coef.copy())


def csv_file(n, p, levels, pieces=1):
    import polars as pl

    path = FOLDER / f"{n}-{p}-{levels}.csv"
    if not path.exists():
        with path.open("wb") as stream:
            for seed in range(pieces):
                pl.DataFrame(columns(n, p, levels, seed)).write_csv(stream, include_header=not seed)
    return path


_SCRIPT = """
import json, sys, pandas, statsmodels.formula.api as smf
result = smf.ols(sys.argv[2], pandas.read_csv(sys.argv[1])).fit()
result.summary()
print(json.dumps({"names": list(result.params.index), "coef": list(result.params)}))
"""


def whole_process(path, ours):
    start = ["-m", "plumbfit", "fit", "--json"] if ours else ["-c", _SCRIPT]
    command = [sys.executable, *start, path, "y ~ x0 + x1 + x2 + g"]

    if ours:  # as an installer would have, and has for the peers
        compileall.compile_dir(Path(find_spec("plumbfit").origin).parent, quiet=1)

    def call():
        found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        return slopes(found["names"], found["coef"])

    return call


def large_file(used, target):
    def ours(path):
        import plumbfit

        return lambda: plumbfit.fit(formula_of(used), path).coef[1:]

    def parse(path):
        import polars as pl

        return lambda: pl.read_csv(path, columns=[*used, "y"]).is_empty() or None

    def truth(path):
        import polars as pl

        frame = pl.read_csv(path, columns=[*used, "y"])
        terms = frame.select(used)
        X = (terms.to_dummies("g").drop("g_level 000") if "g" in used else terms).to_numpy()
        X = X - X.mean(axis=0)
        return np.linalg.solve(X.T @ X, X.T @ frame["y"].to_numpy())

    name = f"1 GB CSV, {len(used) + 1} of 12 columns"
    data = partial(csv_file, 450_000, 10, 5, pieces=10)
    return Case(name, data, {OURS: ours, "polars, parsing only": parse}, target, truth)


def pair(prepare, peer):
    return {OURS: partial(prepare, ours=True), peer: partial(prepare, ours=False)}


CASES = [
    *(
        Case(
            f"1,000,000 × 10 and 200 levels, {kind}",
            partial(columns, 1_000_000, 10, 200),
            {OURS: partial(our_fit, kind=kind), "glum": partial(glum_fit, kind=kind)},
            4,
            digits=7,
        )
        for kind in ("pandas", "categorical", "polars")
    ),
    Case(
        "Formula, 100 rows",
        partial(columns, 100, 3, 4),
        {OURS: our_fit, "statsmodels": statsmodels_fit},
        3,
    ),
    Case("predict, one row", partial(columns, 100, 3, 4), pair(one_row, "statsmodels"), 3),
    Case(
        "predict, 1,000,000 × 20",
        partial(columns, 1_000_000, 20),
        pair(many_rows, "X @ w"),
        1 / 1.2,
    ),
    Case("Command line, 500 rows", partial(csv_file, 500, 3, 4), pair(whole_process, "script"), 2),
    large_file([*(f"x{j}" for j in range(10)), "g"], 1 / 1.3),
    large_file(["x0", "x4", "x7"], 1 / 1.3),
]
