"""plumbfit.sklearn beside scikit-learn's own estimators, both with their defaults."""

import importlib
from functools import partial

import numpy as np
from harness import OURS, Case


def make(n_rows, n_columns):
    rng = np.random.default_rng(n_rows)
    X = rng.standard_normal((n_rows, n_columns))
    return X, X @ rng.uniform(1, 3, n_columns) + rng.standard_normal(n_rows)


def estimator(data, module, kind, **options):
    own = getattr(importlib.import_module(module), kind)
    return lambda: own(**options).fit(*data).coef_


def case(kind, n_rows, n_columns, target):
    peer = partial(estimator, module="sklearn.linear_model", kind=kind)
    contenders = {
        OURS: partial(estimator, module="plumbfit.sklearn", kind=kind),
        "scikit-learn": peer,
    }
    name, rows = f"{kind}, {n_rows:,} × {n_columns}", partial(make, n_rows, n_columns)
    return Case(name, rows, contenders, target, lambda data: peer(data, tol=1e-14)(), 11)


CASES = [
    case(kind, *size)
    for size in [(1_000_000, 20, 10), (100, 3, 2)]
    for kind in ("LinearRegression", "Ridge", "Lasso")
]
