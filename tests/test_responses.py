"""`fit(X, Y)` with several responses."""

import pickle

import dask.array as da
import exact
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import plumbfit
from plumbfit.solvers import estimate
from plumbfit.sources.base import MemorySource


def problem(n=50):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 3))
    return X, X @ rng.standard_normal((3, 4)) + 3 + rng.standard_normal((n, 4))


def assert_as_alone(X, Y, **options):
    fits = plumbfit.fit(X, Y, **options)
    for j, predictions in enumerate(fits.predict(X).T):
        alone = plumbfit.fit(X, Y[:, j], **options)
        for name in ("coef", "stderr", "r2", "sigma", "nobs"):
            assert_allclose(getattr(fits, name)[j], getattr(alone, name), rtol=1e-10, err_msg=name)
        assert_allclose(predictions, alone.predict(X), rtol=1e-9)
    return fits


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    return calls


@pytest.mark.parametrize("n", [50, 40_000])
def test_one_pass_and_one_factorisation(monkeypatch, n):
    X, Y = problem(n)
    passes = counted(monkeypatch, MemorySource, "map")
    factors = [counted(monkeypatch, estimate, name) for name in ("plain_factor", "exact_factor")]
    fits = plumbfit.fit(X, Y)
    assert (len(passes), *map(len, factors)) == (1, 1, 0)
    fits.predict(X)
    assert len(passes) == 2
    assert_allclose(fits.coef.T, np.linalg.lstsq(exact.with_ones(X), Y)[0], rtol=1e-10)


@pytest.mark.parametrize("seed", range(16))
def test_each_response_of_a_hard_problem_is_exact(seed):
    X, y, weights = exact.hard_problem(seed)
    noise = np.random.default_rng(seed).standard_normal(len(y))
    Y = np.column_stack([noise, y, 1e12 + noise, 1e-200 * noise])
    fits = plumbfit.fit(X, Y, weights=weights)
    for j in range(3):
        answer = exact.solve(X, Y[:, j], weights)
        assert answer.digits(fits.coef[j]) >= 12
        assert exact.agreement(fits.stderr[j], answer.stderr) >= 11
    assert_allclose(fits.stderr[3], 1e-200 * fits.stderr[0], rtol=1e-10)


@pytest.mark.parametrize(
    "options",
    [
        {"intercept": False},
        {"frequency": np.arange(50) % 3},
        {"cov": "HC3"},
        {"cluster": np.arange(50) % 7},
        {"loss": "huber"},
        {"lasso": 3},
        {"ridge": "cv"},
    ],
)
def test_options_apply_to_each(options):
    assert_as_alone(*problem(), **options)


@pytest.mark.parametrize("n", [50, 40_000])
def test_a_gap_or_a_wild_value_costs_the_others_nothing(n):
    X, Y = problem(n)
    X[0, 0], Y[5, 3] = np.nan, 1e300
    assert assert_as_alone(X, Y).nobs.tolist() == [n - 1] * 4
    Y[1:3, 1] = np.nan
    assert assert_as_alone(X, Y).nobs.tolist() == [n - 1, n - 3, n - 1, n - 1]


def test_exact_and_constant_responses():
    X, Y = problem()
    X = X.round(0)
    fits = plumbfit.fit(X, np.column_stack([Y[:, 0], 1 + X @ [1, 2, 3], np.full(50, 0.1)]))
    assert_allclose(fits.coef[1:], [[1, 1, 2, 3], [0.1, 0, 0, 0]], atol=1e-14)
    assert_array_equal([fits.sigma[1:], fits.r2[1:]], [[0, 0], [1, np.nan]])


def test_dependent_columns_warn_where_a_prediction_is_open():
    X, Y = problem()
    fits = assert_as_alone(X[:, [0, 0, 1]], Y)
    assert set(fits.status) == {"collinear"}
    with pytest.warns(plumbfit.UndeterminedWarning):
        fits.predict(X)


def test_sparse_and_dask_terms():
    X, Y = problem()
    dense = plumbfit.fit(X, Y)
    for terms, y in [(scipy.sparse.csr_array(X), Y), (da.from_array(X, 20), da.from_array(Y, 20))]:
        fits = plumbfit.fit(terms, y)
        assert_allclose(fits.coef, dense.coef, rtol=1e-10)
        assert_allclose(fits.predict(terms), dense.predict(X), rtol=1e-10)


def test_frames_give_names_and_must_be_aligned():
    X, Y = problem()
    X, Y = pd.DataFrame(X, columns=list("abc")), pd.DataFrame(Y, columns=list("pqrs"))
    fits = pickle.loads(pickle.dumps(plumbfit.fit(X, Y)))
    assert fits.table().index.tolist() == [fit.response for fit in fits] == list("pqrs")
    assert fits["q"] is fits[1]
    assert_allclose(fits.predict(X[["c", "b", "a"]])[:, 1], plumbfit.fit(X, Y.q).predict(X))
    with pytest.raises(plumbfit.DataError, match="does not match"):
        plumbfit.fit(X, Y[::-1])
    with pytest.raises(plumbfit.DataError, match="inf in row 0"):
        plumbfit.fit(X, Y.assign(r=np.inf))
