"""One seeded table for each size, as each interface has it and as each peer wants it."""

import copy
from functools import cached_property
from types import SimpleNamespace

import numpy as np

ARRAYS = ("C", "Fortran", "float32")
FRAMES = ("pandas", "polars", "CSV", "Parquet")
COMMAND, ESTIMATOR = "command line", "estimator"


class Table:
    """Columns have their own scales and offsets, and values that float32 holds exactly."""

    def __init__(self, size, seed, folder):
        rng = np.random.default_rng([size, seed])
        self.size, self.n_rows = size, int(size * rng.uniform(0.8, 1.25))
        n, p = self.n_rows, int(rng.integers(3, 7 if size <= 100 else 13))
        z = rng.standard_normal((n, p)) + rng.standard_normal((n, 1)) / 2
        X = (z + rng.uniform(-3, 3, p)) * 10 ** rng.uniform(-0.5, 1.5, p)
        signal, n_levels = z @ rng.uniform(-1, 2, p), int(rng.integers(3, 6 if size <= 100 else 30))
        town, firm = rng.integers(n_levels, size=n), rng.permutation(n) % max(4, n // 100)
        y = 5 + signal + town / 10 + rng.standard_t(5, n)
        numbers = dict(zip([f"x{j}" for j in range(p)], X.T, strict=True))
        self.names = list(numbers)
        numbers |= {"y": y, "y2": signal + rng.standard_normal(n), "w": rng.uniform(0.5, 2, n)}
        numbers["gaps"] = np.where(rng.random(n) < 0.05, np.nan, y)
        self.columns = {name: v.astype(np.float32).astype(float) for name, v in numbers.items()}
        towns = np.array([f"town{k:02}" for k in range(n_levels)], dtype=object)
        self.columns |= {"town": towns[town], "firm": firm, "year": rng.integers(5, size=n)}
        self.paths = {kind: str(folder / f"{size}.{kind.lower()}") for kind in ("CSV", "Parquet")}
        self.terms, self.window = " + ".join(self.names), 30 if size <= 100 else 250

    def head(self, n_rows):
        some = copy.copy(self)
        some.n_rows = n_rows
        some.columns = {name: column[:n_rows].copy() for name, column in self.columns.items()}
        some.columns["firm"] %= n_rows // 100
        return some

    @cached_property
    def polars(self):
        import polars as pl

        columns = self.columns | {"town": self.columns["town"].tolist()}
        return pl.DataFrame(columns, nan_to_null=True)

    @cached_property
    def pandas(self):
        import pandas as pd

        return pd.DataFrame(self.columns).copy()

    def write(self):
        self.polars.write_csv(self.paths["CSV"])
        self.polars.write_parquet(self.paths["Parquet"])

    def arrays(self, interface):
        kind, order = (
            "f4" if interface == "float32" else "f8",
            "F" if interface == "Fortran" else "C",
        )
        X = np.column_stack([self.columns[name] for name in self.names]).astype(kind, order)
        others = {name: self.columns[name].astype(kind) for name in ("y", "y2", "w", "gaps")}
        return SimpleNamespace(X=X, firm=self.columns["firm"], **others)

    def given(self, interface):
        """What a user of this interface starts from."""
        if interface in FRAMES:
            return self.paths.get(interface) or getattr(self, interface)
        return self.arrays(interface)

    def converter(self, interface, form, others):
        """The quickest way from there to "numpy", "pandas" or "polars"."""
        import pandas as pd
        import polars as pl

        given, wanted = self.given(interface), [*self.names, *others]
        if interface not in FRAMES:
            if form == "numpy":
                return lambda: given

            def columns():
                own = {name: getattr(given, name) for name in others}
                return dict(zip(self.names, given.X.T, strict=True)) | own

            if form == "pandas":
                return lambda: pd.DataFrame(columns(), copy=False)
            has_gaps = "gaps" in others
            return lambda: pl.DataFrame(columns(), nan_to_null=has_gaps)
        if interface == form:
            return lambda: given
        if interface == "pandas" and form == "polars":
            return lambda: pl.from_pandas(given[wanted])
        readers = {"CSV": pl.read_csv, "Parquet": pl.read_parquet}

        def convert():
            frame = readers[interface](given, columns=wanted) if interface in readers else given
            if form == "numpy":
                own = {name: frame[name].to_numpy() for name in others}
                return SimpleNamespace(X=frame[self.names].to_numpy(), **own)
            return frame[wanted].to_pandas() if form == "pandas" else frame

        return convert
