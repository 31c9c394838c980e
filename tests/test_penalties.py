"""Ridge, lasso, the elastic net and the bound at 0, with cross-validation."""

import tracemalloc

import dask.dataframe as dd
import exact
import numpy as np
import pandas as pd
import pytest
from findings import codes
from flint import fmpq, fmpq_mat
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import nnls
from sklearn.linear_model import ElasticNet

import plumbfit
from plumbfit.solvers.penalised import route


def exact_ridge(X, y, ridge, weights=None, intercept=True):
    a = exact.rational(exact.with_ones(X, intercept))
    w = exact.rational(np.ones(len(y)) if weights is None else weights).entries()
    weighted = fmpq_mat([[v * wi for v in row] for row, wi in zip(a.tolist(), w, strict=True)])
    gram = weighted.transpose() * a
    for j in range(intercept, gram.nrows()):
        gram[j, j] += fmpq(*float(ridge).as_integer_ratio())
    return exact.floats(gram.solve(weighted.transpose() * exact.rational(y)))[:, 0]


def check_ridge(X, y, ridge, weights=None, intercept=True):
    fit = plumbfit.fit(X, y, ridge=ridge, weights=weights, intercept=intercept)
    answer = exact_ridge(X, y, ridge, weights, intercept)
    digits = exact.weighted_digits(fit.coef, answer, X, intercept)
    assert digits >= fit.digits - 1, (digits, fit.digits)
    return digits


@pytest.mark.parametrize("seed", range(40))
def test_ridge_has_the_digits_it_claims(seed):
    X, y, weights = exact.hard_problem(seed)
    ridge = 10 ** np.random.default_rng(seed).uniform(-20, 20)
    assert check_ridge(X, y, ridge, weights, seed % 5 > 0) > 10


@pytest.mark.parametrize("seed", [*range(40), 309, 697])
def test_ridge_on_dependent_columns_and_more_columns_than_rows(seed):
    X, y, intercept = exact.singular_problem(seed)
    for exponent in np.random.default_rng(seed).uniform([-6, -40], [6, -8]):
        assert check_ridge(X, y, 10**exponent, None, intercept) > 9


@pytest.mark.parametrize("ridge", [1e-30, 1e-12, 1.0, 1e12, 1e100])
@pytest.mark.parametrize("kind", ["powers", "timestamps", "constant", "twice"])
def test_ridge_of_any_size_on_awkward_columns(kind, ridge):
    i = np.arange(40.0)
    X = {
        "powers": (i / 8 - 9)[:, None] ** np.arange(1, 11),
        "timestamps": np.column_stack([1.7e9 + i, 1.7e12 + i * i]),
        "constant": np.column_stack([i, np.full(40, 0.1), 0 * i]),
        "twice": np.column_stack([i, i % 7, 2 * i]),
    }[kind]
    assert check_ridge(X, np.sin(i) + i / 9, ridge) > 10


KINDS = ["plain", "duplicates", "one-hot", "correlated", "unequal", "exact", "float32", "ties"]


def random_problem(seed):
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    n, p = rng.integers([5, 2], [80, 25 if rng.random() < 0.6 else 150])
    X = rng.standard_normal((n, p))
    if kind == "duplicates":
        X = X[:, rng.integers(p, size=p)] * rng.choice([1, -1, 2], p)
    elif kind == "one-hot":
        X = np.column_stack([np.eye(p)[rng.integers(p, size=n)], np.eye(3)[np.arange(n) % 3]])
    elif kind == "correlated":
        X = X * 10 ** rng.uniform(-6, -1) + rng.standard_normal((n, 1))
    elif kind == "unequal":
        X = (X + 10 ** rng.uniform(-1, 4, p)) * 10 ** rng.uniform(-3, 3, p)
    elif kind == "float32":
        X = X.astype(np.float32)
    elif kind == "ties":
        X = np.sign(X)
    y = X[:, :3] @ np.array([2.0, -1.0, 0.5])[: X.shape[1]]
    y = y + (kind != "exact") * rng.standard_normal(n).round(0 if kind == "ties" else 9)
    size = np.abs((y - y.mean()) @ X).max() + 1e-3
    lasso, ridge = size * 10 ** rng.uniform(-9 if rng.random() < 0.3 else -3, 0.5), 0.0
    if rng.random() < 0.3:
        ridge = n * 10 ** rng.uniform(-8, 1)
    positive = bool(rng.random() < 0.3)
    options = {
        "lasso": 0.0 if positive and rng.random() < 0.6 else lasso,
        "ridge": ridge,
        "positive": positive,
        "intercept": bool(rng.random() < 0.8),
        "standardize": bool(rng.random() < 0.3),
        "weights": rng.uniform(0.1, 5, n) if rng.random() < 0.3 else np.ones(n),
    }
    return X, y, options


def check_optimal(fit, X, y, *, weights, lasso, ridge, positive, intercept, standardize):
    X, slopes = X.astype(float), fit.coef[intercept:]
    centred = X - np.average(X, axis=0, weights=weights) * intercept
    scales = np.sqrt(weights @ centred**2 / weights.sum()) if standardize else 1.0
    residuals = y - X @ slopes - fit.coef[0] * intercept
    pull = 2 * (weights * residuals) @ centred - 2 * ridge * scales**2 * slopes
    rounding = 1e-11 * (np.abs(y) + np.abs(X) @ np.abs(slopes)) * weights
    excess = np.where(
        slopes != 0,
        np.abs(pull - lasso * scales * np.sign(slopes)),
        (pull if positive else np.abs(pull)) - lasso * scales,
    )
    assert (excess <= rounding @ np.abs(X)).all()
    assert not intercept or abs(weights @ residuals) <= rounding.sum()
    assert not positive or slopes.min() >= 0
    penalty = ridge * np.square(slopes * scales).sum() + lasso * np.abs(slopes * scales).sum()
    assert_allclose(fit.objective, weights @ residuals**2 + penalty, rtol=1e-7, atol=1e-14 * y @ y)


@pytest.mark.parametrize("seed", range(160))
def test_the_optimality_conditions_hold(seed):
    X, y, options = random_problem(seed)
    check_optimal(plumbfit.fit(X, y, **options), X, y, **options)


def sample(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
    return X, 1 + X[:, :3] @ [2, -1, 0.5] + rng.standard_normal(n)


@pytest.mark.parametrize("shape", [(80, 12), (30, 200)])
@pytest.mark.parametrize(("ridge", "positive"), [(0, False), (5, False), (0, True), (5, True)])
def test_the_same_slopes_and_zeros_as_scikit_learn(shape, ridge, positive):
    X, y = sample(*shape)
    fit = plumbfit.fit(X, y, lasso=12, ridge=ridge, positive=positive)
    peer = ElasticNet(
        (6 + ridge) / len(y), l1_ratio=6 / (6 + ridge), positive=positive, tol=1e-14, max_iter=10**5
    ).fit(X, y)
    assert_allclose(fit.coef, [peer.intercept_, *peer.coef_], rtol=1e-8)
    assert 0 < np.count_nonzero(fit.coef == 0) < shape[1]
    assert_allclose(fit.predict(X), peer.predict(X), rtol=1e-8)
    assert_allclose(fit.r2, peer.score(X, y))


def test_the_bound_alone_is_nonnegative_least_squares():
    X, y = sample(60, 15)
    fit = plumbfit.fit(X, y, positive=True, intercept=False)
    assert_allclose(fit.coef, nnls(X, y)[0], rtol=1e-11)


@pytest.mark.parametrize("options", [{"ridge": 3}, {"lasso": 9, "standardize": True}])
@pytest.mark.parametrize("shape", [(40, 6), (12, 30)])
def test_a_frequency_repeats_rows(shape, options):
    X, y = sample(*shape)
    counts = np.arange(len(y)) % 4
    fit = plumbfit.fit(X, y, frequency=counts, **options)
    repeated = plumbfit.fit(X.repeat(counts, axis=0), y.repeat(counts), **options)
    assert_allclose([*fit.coef, fit.objective], [*repeated.coef, repeated.objective], rtol=1e-10)
    assert fit.nobs == repeated.nobs


@pytest.mark.parametrize("options", [{"ridge": 3}, {"lasso": 9}, {"lasso": "cv"}, {"ridge": "cv"}])
def test_rows_and_moments_give_the_same_fit(options, monkeypatch):
    X, y = sample(50, 10)
    X[3, 2], weights = np.nan, np.arange(50.0) % 4
    expected = plumbfit.fit(X, y, weights=weights, **options)
    monkeypatch.setattr(route, "is_wide", lambda problem: True)
    fit = plumbfit.fit(X, y, weights=weights, **options)
    assert_allclose(fit.coef, expected.coef, rtol=1e-10)
    assert fit.dropped == expected.dropped


def table(n=120):
    X, y = sample(n, 4)
    i = np.arange(n)
    sides = {"g": np.array(list("abc"))[i % 3], "fold": i * 7 % 11 % 4, "w": 1.0 + i % 5}
    return pd.DataFrame(X, columns=list("abcd")).assign(y=y, **sides)


def test_a_factor_is_penalised_by_its_columns():
    data = table()
    X = np.column_stack([data.a, data.g == "b", data.g == "c"])
    fit = plumbfit.fit("y ~ a + g", data, ridge=7)
    assert_allclose(fit.coef, exact_ridge(X, data.y, 7), rtol=1e-12)


@pytest.mark.parametrize("shape", [(60, 5), (24, 40)])
@pytest.mark.parametrize("parameter", ["ridge", "lasso"])
@pytest.mark.parametrize("standardize", [False, True])
def test_the_error_curve_is_that_of_refitting(shape, parameter, standardize):
    X, y = sample(*shape)
    folds, weights = np.arange(len(y)) ** 2 % 7, 1.0 + np.arange(len(y)) % 3
    common = {"standardize": standardize}
    fit = plumbfit.fit(X, y, weights=weights, folds=folds, **common, **{parameter: "cv"})
    path = fit.penalty.path
    for k in (0, 30, 60, 99):
        total = 0.0
        for out in (folds == fold for fold in np.unique(folds)):
            value = {parameter: path.values[k] * weights[~out].sum() / weights.sum()}
            part = plumbfit.fit(X[~out], y[~out], weights=weights[~out], **common, **value)
            total += weights[out] @ part.residuals(X[out], y[out]) ** 2
        assert_allclose(path.error[k], total / weights.sum(), rtol=1e-3)
    best = np.argmin(path.error)
    assert getattr(fit.penalty, parameter) == path.values[best]
    assert_allclose(fit.coef, path.coef[best], atol=1e-3)


@pytest.mark.parametrize("folds", [None, "fold"])
def test_memory_files_and_dask_choose_the_same_penalty(folds, tmp_path):
    data = table()
    data.iloc[:50].to_csv(tmp_path / "1.csv", index=False)
    data.iloc[50:].to_csv(tmp_path / "2.csv", index=False)
    # Drawn folds go by the rows' numbers, which a Dask frame knows only within a partition.
    lazy = [dd.from_pandas(data, npartitions=7)] if folds else []
    expected, *others = (
        plumbfit.fit("y ~ a + b + c + d + g", rows, lasso="cv", folds=folds, weights="w")
        for rows in (data, str(tmp_path / "*.csv"), *lazy)
    )
    for fit in others:
        assert_allclose(fit.penalty.path.error, expected.penalty.path.error, rtol=1e-9)
        assert_allclose(fit.coef, expected.coef, rtol=1e-10)


def test_cross_validation_reads_the_rows_once():
    rows_read = []

    def noting(part):
        rows_read.append(len(part))
        return part

    data = table()
    lazy = dd.from_pandas(data, npartitions=3).map_partitions(noting, meta=data)
    plumbfit.fit("y ~ a + b + c + d", lazy, ridge="cv", folds="fold")
    assert len(data) <= sum(rows_read) < 2 * len(data)


def peak_bytes(work):
    work()  # loads the kernels
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["array", "factor", "files"])
def test_more_columns_than_rows_need_no_square_of_columns(kind, tmp_path):
    X, y = sample(20, 1500)
    data = pd.DataFrame(X).add_prefix("x").assign(y=y, g=[*"ab"] * 10)
    arguments = (X, y) if kind == "array" else ("y ~ .", data)
    if kind == "files":
        data.iloc[:8].to_parquet(tmp_path / "1.parquet")
        data.iloc[8:].to_parquet(tmp_path / "2.parquet")
        arguments = "y ~ .", str(tmp_path / "*.parquet")
    fit, peak = peak_bytes(lambda: plumbfit.fit(*arguments, lasso=5))
    assert peak < 8 * 1500**2 / 2
    X = X if kind == "array" else np.column_stack([X, data.g == "b"])
    assert_allclose(fit.coef, plumbfit.fit(X, y, lasso=5).coef, rtol=1e-9)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_tiny_ridge_on_very_many_columns_gives_the_shortest_solution(form):
    X, y = sample(20, 5000)
    X[np.abs(X) < 2] = 0
    shortest = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), 1e-10)[0]
    assert_allclose(plumbfit.fit(form(X), y, ridge=1e-12).coef[1:], shortest, atol=1e-13)


def test_a_ridge_on_very_many_columns_of_which_one_is_a_timestamp():
    X, y = sample(12, 1600)
    X[:, 5] = 1.7e9 + 1e6 * np.arange(12)
    centring = exact.rational(12 * np.eye(12) - 1) / 12
    centred = centring * exact.rational(X)
    system = centred * centred.transpose() + exact.rational(np.eye(12))
    slopes = exact.floats(centred.transpose() * system.solve(centring * exact.rational(y)))
    assert_allclose(plumbfit.fit(X, y, ridge=1).coef[1:], slopes[:, 0], rtol=1e-9)


def test_sparse_terms_give_the_dense_fit():
    X, y = sample(60, 12)
    X[np.abs(X) < 1] = 0
    for options in ({"ridge": 2}, {"lasso": "cv"}, {"positive": True}):
        found = plumbfit.fit(sparse.csc_array(X), y, **options)
        assert_allclose(found.coef, plumbfit.fit(X, y, **options).coef, rtol=1e-10)


@pytest.mark.parametrize("options", [{"ridge": 60}, {"lasso": 40}])
def test_a_finding_says_when_units_decide_the_result(options):
    X, y = sample(100, 4)
    assert codes(plumbfit.fit(X, y, **options)) == []
    unequal = X * [0.01, 1, 1, 1]
    assert codes(plumbfit.fit(unequal, y, **options)) == ["unequal-scales"]
    assert codes(plumbfit.fit(unequal, y, standardize=True, **options)) == []
    noise = np.random.default_rng(1).standard_normal(100) / 1000  # is of no use in any unit
    assert codes(plumbfit.fit(np.column_stack([X, noise]), y, **options)) == []
    slight = dict.fromkeys(options, 1e-06)
    assert codes(plumbfit.fit(unequal, y, **slight)) == []


def test_duplicates_make_the_lasso_not_unique():
    X, y = sample(40, 3)
    assert codes(plumbfit.fit(X[:, [0, 0, 1]], y, lasso=1)) == ["not-unique"]
    assert codes(plumbfit.fit(X[:, [0, 0, 1]], y, lasso=1, ridge=0.1)) == []


def test_a_penalised_fit_offers_no_inference():
    fit = plumbfit.fit("y ~ a + b", table(), ridge=1)
    assert np.isnan([*fit.stderr, *fit.pvalues, fit.aic, fit.fvalue]).all()
    assert "No standard errors or p-values: a penalty biases" in fit.summary()
    for call in (lambda: fit.test("a = 0"), lambda: fit.intervals(table())):
        with pytest.raises(plumbfit.OptionError, match="not valid after a penalty"):
            call()


@pytest.mark.parametrize(
    "options",
    [
        {"ridge": -1},
        {"lasso": np.nan},
        {"lasso": "auto"},
        {"ridge": True},
        {"lasso": 1, "loss": plumbfit.Quantile(0.3)},
        {"ridge": 1, "cov": "HC1"},
        {"positive": True, "solver": "qr"},
        {"ridge": 1, "folds": 3},
        {"ridge": "cv", "folds": 1},
        {"ridge": "cv", "seed": -1},
    ],
    ids=str,
)
def test_refusals_come_before_the_data_are_read(options):
    with pytest.raises(plumbfit.OptionError):
        plumbfit.fit("y ~ x", "absent.csv", **options)


def test_folds_must_suit_the_rows():
    X, y = sample(6, 3)
    with pytest.raises(plumbfit.OptionError, match="7 folds need as many rows"):
        plumbfit.fit(X, y, ridge="cv", folds=7)
    with pytest.raises(plumbfit.DataError, match="has no label in row 2"):
        plumbfit.fit(X, y, ridge="cv", folds=[0, 1, np.nan, 0, 1, 0])
    with pytest.raises(plumbfit.DataError, match="fall into 1 fold"):
        plumbfit.fit(X, y, ridge="cv", folds=np.ones(6))


def test_the_command_line_takes_a_penalty(run, tmp_path):
    table().to_csv(path := tmp_path / "rows.csv", index=False)
    flags = "--lasso", "cv", "--folds", "fold", "--standardize"
    code, out, _ = run("fit", str(path), "y ~ . - w", *flags)
    assert not code
    assert "in standard units, by 4-fold cross-validation" in out
    assert "fold " not in out.partition("Penalty")[0]
