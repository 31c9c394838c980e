"""A sparse X gives the fit of the dense one, and is never made dense."""

import tracemalloc

import exact
import numpy as np
import pytest
from findings import codes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import plumbfit
from plumbfit.solvers import routes


def sample(n=150, p=8, density=0.4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(-4, 9, (n, p)) * (rng.random((n, p)) < density) * 1.0
    X[5] = 0
    return X, 3 + X @ rng.standard_normal(p) + rng.standard_t(6, n)


@pytest.fixture
def iterative(monkeypatch):
    monkeypatch.setattr(routes, "MOST_SPARSE_COLUMNS", 0)


@pytest.fixture(params=["moments", "iterative"])
def route(request):
    if request.param == "iterative":
        request.getfixturevalue("iterative")


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_every_format(layout, kind):
    X, y = sample()
    matrix, answer = getattr(sparse, f"{layout}_{kind}")(X), exact.solve(X, y)
    fit = plumbfit.fit(matrix, y)
    assert_allclose([fit.coef, fit.stderr], [answer.coef, answer.stderr], rtol=1e-11)
    assert_allclose(fit.predict(matrix), exact.with_ones(X) @ answer.coef, rtol=1e-11)


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.float64])
def test_duplicates_and_stored_zeros_and_the_matrix_stays_as_it_was(index, dtype, route):
    rng = np.random.default_rng(1)
    parts = rng.integers(0, 5, 240) * 30, rng.integers(5, size=240), np.arange(0, 241, 4)
    matrix = sparse.csr_array((parts[0].astype(dtype), *parts[1:]), (60, 5))
    matrix.indices, matrix.indptr = parts[1].astype(index), parts[2].astype(index)
    X, y = np.zeros((60, 5)), rng.standard_normal(60)
    np.add.at(X, (np.arange(240) // 4, parts[1]), parts[0])
    assert_allclose(plumbfit.fit(matrix, y).coef, exact.solve(X, y).coef, rtol=1e-10)
    for found, before in zip((matrix.data, matrix.indices, matrix.indptr), parts, strict=True):
        assert_array_equal(found, before)


def test_an_index_beyond_the_shape_is_refused():
    matrix = sparse.csr_array(np.eye(4))
    matrix.indices[2] = 9
    with pytest.raises(plumbfit.DataError, match="not a valid sparse matrix"):
        plumbfit.fit(matrix, np.arange(4.0))


def test_missing_values_and_zero_weights_leave_rows_out(route):
    X, y = sample()
    X[7, 2], y[9], weights = np.nan, np.nan, np.arange(150.0) % 5
    fit, used = plumbfit.fit(sparse.csr_array(X), y, weights=weights), weights > 0
    used[[7, 9]] = False
    assert_allclose(fit.coef, exact.solve(X[used], y[used], weights[used]).coef, rtol=1e-10)
    assert fit.dropped == {"missing": 2, "by_column": {"x2": 1, "y": 1}, "zero_weight": 30}
    assert np.flatnonzero(np.isnan(fit.predict(sparse.csr_array(X)))).tolist() == [7]
    X[8, 3] = np.inf
    with pytest.raises(plumbfit.DataError, match="Column 3 of X is inf in row 8"):
        plumbfit.fit(sparse.csr_array(X), y)


OPTIONS = {
    "no intercept": lambda n: {"intercept": False},
    "frequency": lambda n: {"frequency": np.arange(n) % 3, "cov": "HC1"},
    "sigma": lambda n: {"sigma": 1.0 + np.arange(n) % 3},
    "HC3": lambda n: {"cov": "HC3"},
    "HAC": lambda n: {"cov": "HAC", "lags": 3},
    "clusters": lambda n: {"cluster": [np.arange(n) % 41, np.arange(n) // 4]},
    "huber": lambda n: {"loss": "huber"},
    "quantile": lambda n: {"loss": plumbfit.Quantile(0.3)},
    "power": lambda n: {"loss": plumbfit.Power(3)},
    "descent": lambda n: {"solver": plumbfit.GradientDescent()},
    "normal": lambda n: {"solver": "normal"},
}


@pytest.mark.parametrize("n", [150, 15_000])
@pytest.mark.parametrize("name", OPTIONS)
def test_every_loss_and_covariance(name, n):
    X, y = sample(n)
    fit, dense = (plumbfit.fit(x, y, **OPTIONS[name](n)) for x in (sparse.csr_array(X), X))
    assert_allclose([fit.coef, fit.stderr], [dense.coef, dense.stderr], rtol=1e-9)


@pytest.mark.parametrize("n", [150, 15_000])
def test_intervals_and_diagnostics(n):
    X, y = sample(n)
    X[:, 0] = 5 + np.arange(n) % 2 + np.arange(n) % 10 * 3
    fit, dense = plumbfit.fit(sparse.csr_array(X), y), plumbfit.fit(X, y)
    new = X[:6].copy()
    new[0, 1], new[1, 2], new[2, 0] = 8.5, -4.5, 0  # the last is a zero that is not stored
    found, expected = fit.intervals(sparse.csr_array(new)), dense.intervals(new)
    assert_allclose(found.to_numpy(), expected.to_numpy(), rtol=1e-10)
    assert found["extrapolated"].to_list() == [True] * 3 + [False] * 3
    found, expected = fit.diagnose(sparse.csr_array(X), y), dense.diagnose(X, y)
    assert_allclose(found.rows.to_numpy(), expected.rows.to_numpy(), rtol=1e-8, atol=1e-12)
    assert found.findings == expected.findings


@pytest.mark.parametrize("offset", [1e4, 1.7e9, 1.7e12])
def test_a_column_of_timestamps(offset, route):
    X, y = sample()
    X[:, 0] = offset + np.arange(150)
    fit, answer = plumbfit.fit(sparse.csr_array(X), y), exact.solve(X, y)
    assert answer.digits(fit.coef) >= max(fit.digits - 1, 10)
    assert_allclose(fit.predict(sparse.csr_array(X)), plumbfit.fit(X, y).predict(X), rtol=1e-9)
    fit = plumbfit.fit(sparse.csr_array(X), y, lasso=30)
    assert_allclose(fit.coef, plumbfit.fit(X, y, lasso=30).coef, rtol=1e-9)


def test_one_hot_sets_and_empty_columns_give_the_shortest_solution(route):
    X, y = sample(p=2)
    i = np.arange(150)
    X = np.column_stack([X, np.eye(5)[i % 5], 0 * i, np.eye(4)[i * i % 7 % 4], 0 * i + 3])
    fit = plumbfit.fit(sparse.csr_array(X), y)
    assert_allclose(fit.coef, exact.least_norm(X, y), atol=1e-10)
    assert_allclose(fit.predict(sparse.csr_array(X)), plumbfit.fit(X, y).predict(X), rtol=1e-10)
    with pytest.warns(plumbfit.UndeterminedWarning):
        fit.predict(sparse.csr_array((1, X.shape[1])))


@pytest.mark.parametrize("intercept", [True, False])
def test_more_columns_than_rows(intercept, route):
    X, y = sample(15, 40)
    fit = plumbfit.fit(sparse.csr_array(X), y, intercept=intercept)
    assert_allclose(fit.coef, exact.least_norm(X, y, intercept), atol=1e-10)


@pytest.mark.parametrize(
    "options", [{"ridge": 2}, {"ridge": "cv", "seed": 1}, {"lasso": 9}, {"positive": True}], ids=str
)
def test_penalties_without_moments(options, iterative):
    X, y = sample()
    fit = plumbfit.fit(sparse.csr_array(X), y, **options)
    assert_allclose(fit.coef, plumbfit.fit(X, y, **options).coef, rtol=1e-10)


@pytest.mark.parametrize("seed", range(5))
def test_the_shortest_solution_of_unequal_columns_has_the_digits_it_claims(seed, iterative):
    X, y = sample(20, 60, seed=seed)
    X *= 2.0 ** np.random.default_rng(seed).integers(-10, 20, 60)
    fit = plumbfit.fit(sparse.csr_array(X), y)
    assert exact.weighted_digits(fit.coef, exact.least_norm(X, y), X) > max(fit.digits - 1, 8)


def test_a_matrix_with_no_entries(route):
    assert plumbfit.fit(sparse.csr_array((5, 2)), np.arange(5.0)).coef.tolist() == [2, 0, 0]


def test_the_iterative_route_names_only_remedies_that_it_accepts(iterative):
    X, y = sample()
    matrix = sparse.csr_array(X[:, [0, 1, 1]])
    fit = plumbfit.fit(matrix, y)
    assert codes(fit) == ["iterative", "collinear"]
    with pytest.raises(plumbfit.CollinearityError) as refusal:
        plumbfit.fit(matrix, y, collinear="error")
    assert "drop" not in fit.summary() + str(refusal.value)
    with pytest.raises(plumbfit.OptionError, match="least squares alone"):
        plumbfit.fit(matrix, y, collinear="drop")


def test_solvers_that_need_a_dense_matrix_are_refused():
    with pytest.raises(plumbfit.OptionError, match="would make X dense"):
        plumbfit.fit(sparse.eye_array(3), [1, 2, 3], solver="qr")


@pytest.mark.parametrize(
    ("p", "options"),
    [
        (250, {}),
        (250, {"cov": "HC3"}),
        (250, {"loss": "huber"}),
        (250, {"lasso": "cv"}),
        (5000, {}),
        (5000, {"ridge": 1}),
    ],
    ids=str,
)
def test_nothing_is_made_dense(p, options):
    n, rng = 80_000, np.random.default_rng(0)
    X = sparse.random_array((n, p), density=3 / p, rng=rng, format="csr")
    y = X @ rng.standard_normal(p) + rng.standard_normal(n)
    plumbfit.fit(X[:1000, :200], y[:1000], **options)  # loads the kernels
    tracemalloc.start()
    try:
        plumbfit.fit(X, y, **options).predict(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * n * 250 / 3
