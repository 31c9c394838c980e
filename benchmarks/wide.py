"""Penalties, sparse terms and absorbed effects."""

from functools import partial

import numpy as np
from harness import OURS, Case, NoAnswer

NAMES = [f"x{j}" for j in range(5)]
FORMULA = f"y ~ {' + '.join(NAMES)} | worker + firm"


def dense(n_rows, n_columns):
    rng = np.random.default_rng(n_rows)
    X = rng.standard_normal((n_rows, n_columns)) + rng.standard_normal((n_rows, 1)) / 2
    return X, X[:, :20] @ rng.standard_normal(20) + rng.standard_normal(n_rows)


def ours(data, **options):
    import plumbfit

    return lambda: plumbfit.fit(*data, **options).coef[1:]


def scikit(data, kind, **options):
    from sklearn import linear_model

    return lambda: getattr(linear_model, kind)(**options).fit(*data).coef_


def at_our_choice(data, penalty):
    """The two choose from other grids and folds, so the check is scikit-learn at our penalty."""
    import plumbfit

    chosen = plumbfit.fit(*data, **{penalty: "cv"}).penalty
    alpha = chosen.ridge or chosen.lasso / (2 * len(data[1]))
    return scikit(data, penalty.capitalize(), alpha=alpha, tol=1e-14)()


def validated(kind, penalty):
    contenders = {OURS: partial(ours, **{penalty: "cv"}), kind: partial(scikit, kind=kind)}
    name, truth = f'500,000 × 50, {penalty}="cv"', partial(at_our_choice, penalty=penalty)
    return Case(name, partial(dense, 500_000, 50), contenders, 5, truth)


def wide_lasso(alpha):
    contenders = {
        OURS: partial(ours, lasso=2 * 500 * alpha),
        "Lasso": partial(scikit, kind="Lasso", alpha=alpha, tol=1e-12, max_iter=10**6),
    }
    return Case(
        f"500 × 20,000, lasso with alpha {alpha}", partial(dense, 500, 20_000), contenders, 1
    )


def sparse(n_rows, n_columns, entries, is_skewed=False):
    from scipy.sparse import csr_array

    rng = np.random.default_rng(n_columns)
    columns = (rng.random((n_rows, entries)) ** (1 + 2 * is_skewed) * n_columns).astype(np.int32)
    starts = np.arange(0, columns.size + 1, entries, dtype=np.int32)
    X = csr_array((rng.standard_normal(columns.size), columns.ravel(), starts), (n_rows, n_columns))
    X.sum_duplicates()
    return X, X @ rng.standard_normal(n_columns) + rng.standard_normal(n_rows)


def sparse_case(title, target, *shape):
    contenders = {
        OURS: ours,
        "LinearRegression": partial(scikit, kind="LinearRegression", tol=1e-13),
    }
    return Case(title, partial(sparse, *shape), contenders, target)


def panel(is_poor):
    """In the poorly connected one, 4% of the rows are at a firm next to the worker's own."""
    import pandas as pd

    rng, n_rows, n_firms = np.random.default_rng(7), 1_000_000, 5000 if is_poor else 500
    worker, firm = rng.integers(50_000, size=n_rows), rng.integers(n_firms, size=n_rows)
    if is_poor:
        firm = (worker % n_firms + (rng.random(n_rows) < 0.04)) % n_firms
    effects = rng.standard_normal(50_000)[worker] + rng.standard_normal(n_firms)[firm]
    data = {name: rng.standard_normal(n_rows) + effects / 2 for name in NAMES}
    data["y"] = sum(data.values()) + effects + rng.standard_normal(n_rows)
    # pyfixest's errors vary with the hash seed if it clusters on an absorbed column by its name.
    return pd.DataFrame(data | {"worker": worker, "person": worker, "firm": firm})


def our_effects(frame):
    import plumbfit

    def call():
        fit = plumbfit.fit(FORMULA, frame, cluster="person")
        return np.append(fit.coef, 1000 * fit.stderr)

    return call


def pyfixest_effects(frame, demeaner):
    import pyfixest

    lean = {"copy_data": False, "store_data": False, "lean": True}
    lean["demeaner"] = getattr(pyfixest, demeaner)()

    def call():
        try:
            fit = pyfixest.feols(FORMULA, frame, vcov={"CRV1": "person"}, **lean)
        except ValueError as error:
            raise NoAnswer(error) from None
        return np.append(fit.coef(), 1000 * fit.se())

    return call


def absorbed(title, is_poor, target):
    contenders = {OURS: our_effects} | {
        f"pyfixest, {name}": partial(pyfixest_effects, demeaner=f"{name}Demeaner")
        for name in ("Map", "Lsmr")
    }
    return Case(title, partial(panel, is_poor), contenders, target, digits=8)


CASES = [
    validated("LassoCV", "lasso"),
    validated("RidgeCV", "ridge"),
    wide_lasso(0.3),
    wide_lasso(0.03),
    sparse_case("Sparse 1,000,000 × 2,000, 10 a row", 2, 1_000_000, 2000, 10),
    sparse_case("Sparse 1,000,000 × 2,000, skewed counts", 2, 1_000_000, 2000, 10, True),
    sparse_case("Sparse 300,000 × 20,000, by iteration", 1, 300_000, 20_000, 10, True),
    absorbed("Absorbed: 50,000 and 500 levels, clustered", False, 3),
    absorbed("Absorbed: 50,000 and 5,000, poorly connected", True, 1),
]
