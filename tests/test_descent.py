"""Gradient descent, against the closed form and the textbook's loop."""

import pickle

import numpy as np
import pytest
from exact import with_ones
from findings import codes
from numpy.testing import assert_allclose, assert_array_equal
from samples import g, i, w, y, y2, z
from test_losses import OWN, name
from test_quantile import rows_of

import plumbfit
from plumbfit import GradientDescent, Huber, Power
from plumbfit.errors import ConvergenceError

X = np.column_stack([i, z])
LOSSES = ["squared", "huber", Huber(1), Power(1.5), Power(4), Power(10)]


def test_the_default_does_not_diverge_on_large_values():
    fit = plumbfit.fit(100 * i, y, solver=GradientDescent())
    assert_allclose(fit.coef[1], 0.0200075188, rtol=1e-9)


@pytest.mark.parametrize(
    ("x_unit", "y_unit"), [(1, 1), (1e-200, 1e-200), (1e200, 1e200), (1e6, 1e-9), (1e-3, 1e9)]
)
@pytest.mark.parametrize("batch_size", [None, 8])
@pytest.mark.parametrize("loss", LOSSES, ids=name)
def test_it_reaches_the_optimum_in_any_units(loss, batch_size, x_unit, y_unit):
    options = {"loss": Huber(y_unit) if loss == Huber(1) else loss, "weights": w}
    solver = GradientDescent(batch_size=batch_size)
    fit = plumbfit.fit(X * x_unit, y2 * y_unit, solver=solver, **options)
    exact = plumbfit.fit(X * x_unit, y2 * y_unit, **options)
    assert_allclose(fit.coef, exact.coef, rtol=1e-8)
    assert_allclose(fit.stderr, exact.stderr, rtol=1e-6)
    assert fit.converged
    assert "few-digits" not in codes(fit)


@pytest.mark.parametrize(
    "kind", ["heavy tails", "clustered outliers", "leverage", "rare levels", "one wild value"]
)
@pytest.mark.parametrize("loss", LOSSES[:5] + OWN, ids=name)
def test_it_reaches_the_optimum_on_awkward_rows(loss, kind):
    X, y = rows_of(kind, 300)
    if kind == "rare levels":
        X[:3, 1] = 1
    fit = plumbfit.fit(X, y, loss=loss, solver=GradientDescent())
    exact = plumbfit.fit(X, y, loss=loss)
    assert_allclose(fit.coef, exact.coef, atol=1e-7 * np.abs(exact.coef).max())


@pytest.mark.parametrize("loss", LOSSES + OWN, ids=name)
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ t + z",
        "I(y + 1e9) ~ t",
        "y ~ 1",
        "y ~ 0 + i + z",
        "y ~ i * g",
        "y ~ i + I(2 * i)",
        "I(1 + 2 * i) ~ i",
        "I(0 * y) ~ i",
        "I(0 * y + 3) ~ i",
    ],
)
def test_it_agrees_with_the_default_solver_on_any_design(formula, loss):
    data = {"y": y2, "i": i, "t": 1.7e12 + 1000 * i, "z": z, "g": g}
    fit = plumbfit.fit(formula, data, loss=loss, solver=GradientDescent())
    exact = plumbfit.fit(formula, data, loss=loss)
    assert_allclose(fit.objective, exact.objective, rtol=1e-8, atol=1e-12)
    if "not-unique" not in codes(exact):
        assert_allclose(fit.coef, exact.coef, rtol=1e-7, atol=1e-9)
    assert "few-digits" not in codes(fit)


@pytest.mark.parametrize("batch_size", [None, 500])
@pytest.mark.parametrize("loss", ["squared", Huber(1)], ids=name)
def test_it_reaches_the_optimum_on_many_sorted_rows(loss, batch_size):
    X, y = rows_of("sorted", 150_000)
    fit = plumbfit.fit(X, y, loss=loss, solver=GradientDescent(batch_size=batch_size))
    assert_allclose(fit.coef, plumbfit.fit(X, y, loss=loss).coef, rtol=1e-9)


@pytest.mark.parametrize("loss", [plumbfit.Squared(), Huber(1), Power(1.5), OWN[0]], ids=name)
@pytest.mark.parametrize(("momentum", "batch_size"), [(None, None), (0.8, None), (0.5, 6), (0, 1)])
@pytest.mark.parametrize("columns", [X, np.column_stack([i, 2 * i])], ids=["free", "dependent"])
def test_a_learning_rate_gives_the_textbook_iteration(columns, momentum, batch_size, loss):
    A, coef, velocity, path = with_ones(columns), np.zeros(3), np.zeros(3), [np.zeros(3)]
    rng = np.random.default_rng(3)
    for _ in range(12):
        order, size = rng.permutation(20), batch_size or 20
        for rows in np.split(order, range(size, 20, size)):
            gradient = -A[rows].T @ (w[rows] * loss.slope(y2[rows] - A[rows] @ coef))
            velocity = (momentum or 0) * velocity - 1e-5 * gradient
            coef = coef + velocity
        path.append(coef)
    solver = GradientDescent(
        learning_rate=1e-5,
        momentum=momentum,
        batch_size=batch_size,
        standardize=False,
        steps=12,
        seed=3,
    )
    fit = plumbfit.fit(columns, y2, weights=w, loss=loss, solver=solver)
    residuals = y2 - np.array(path) @ A.T
    assert_allclose(fit.coef, coef, rtol=1e-12)
    assert_allclose(fit.predict(columns), A @ coef, rtol=1e-12)
    assert_allclose(fit.history.weights, path, rtol=1e-12)
    assert_allclose(fit.history.loss, loss(residuals) @ w, rtol=1e-12)
    norms = np.linalg.norm(loss.slope(residuals) * w @ A, axis=1)
    assert_allclose(fit.history.gradient_norm, norms, rtol=1e-11)
    assert not fit.converged
    assert "not-converged" in codes(fit)
    assert np.isnan(fit.stderr).all()


@pytest.mark.parametrize("loss", [plumbfit.Squared(), Huber(1)], ids=name)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("n", [30, 3000, 60_000])
def test_standardised_steps_are_the_textbook_ones_at_any_size(n, is_weighted, loss):
    rng = np.random.default_rng(n)
    x, level = rng.exponential(3, n), np.arange(n) % 3
    response = 5 + 2 * x + level + rng.standard_normal(n)
    shares = rng.uniform(0.5, 2, n) if is_weighted else np.ones(n)
    shares /= shares.sum()
    columns = np.column_stack([x, level == 1, level == 2])
    means = shares @ columns
    spreads = np.sqrt(shares @ (columns - means) ** 2)
    A, coef = with_ones((columns - means) / spreads), np.array([shares @ response, 0, 0, 0])
    for _ in range(5):
        coef += 0.05 * (shares * loss.slope(response - A @ coef)) @ A
    fit = plumbfit.fit(
        "y ~ x + C(level)",
        {"y": response, "x": x, "level": level},
        weights=shares if is_weighted else None,
        loss=loss,
        solver=GradientDescent(learning_rate=0.05, steps=5),
    )
    slopes = coef[1:] / spreads
    assert_allclose(fit.coef, [coef[0] - means @ slopes, *slopes], rtol=1e-10)


@pytest.mark.parametrize("loss", LOSSES, ids=name)
def test_the_history_is_in_the_users_units(loss):
    fit = plumbfit.fit(X, y2, weights=w, loss=loss, solver=GradientDescent(steps=3))
    for value, size, coef in zip(
        fit.history.loss, fit.history.gradient_norm, fit.history.weights, strict=True
    ):
        r = y2 - with_ones(X) @ coef
        assert_allclose(value, w @ fit.loss(r), rtol=1e-10)
        assert_allclose(size, np.linalg.norm(w * fit.loss.slope(r) @ with_ones(X)), 1e-8, 1e-9)
    assert_allclose(fit.history.weights[-1], fit.coef, rtol=1e-13)


@pytest.mark.parametrize("noise", [1.0, 1e-6])
@pytest.mark.parametrize("rate", [None, 0.1])
@pytest.mark.parametrize("n", [50, 50_000])
def test_each_step_on_squares_has_the_loss_of_its_own_residuals(n, rate, noise):
    rng = np.random.default_rng(n)
    columns = rng.standard_normal((n, 4)) + rng.standard_normal((n, 1)) + [0, 3, -2, 5]
    response = 2 + columns @ [1, -2, 0.5, 3] + noise * rng.standard_normal(n)
    weights = rng.uniform(0.5, 2, n)
    fit = plumbfit.fit(
        columns, response, weights=weights, solver=GradientDescent(learning_rate=rate)
    )
    some = slice(None, None, 1 + len(fit.history.loss) // 40)
    residuals = response - fit.history.weights[some] @ with_ones(columns).T
    assert_allclose(fit.history.loss[some], residuals**2 @ weights, rtol=1e-10 + 1e-14 / noise)
    roots = np.sqrt(weights)
    expected = np.linalg.lstsq(with_ones(columns) * roots[:, None], response * roots)[0]
    assert_allclose(fit.coef, expected, rtol=1e-9)


def test_it_admits_the_digits_that_a_flat_loss_costs():
    X, y = rows_of("rare levels", 300)
    fit = plumbfit.fit(X, y, loss=Power(4), solver=GradientDescent())
    error = abs(fit.residuals(X, y)[150]) / np.abs(fit.coef).max()  # the level's only row
    assert error < 10 ** (1 - fit.digits)
    assert "few-digits" in codes(fit)


def test_a_seed_repeats_a_stochastic_run():
    def run(seed):
        solver = GradientDescent(batch_size=1, steps=3, seed=seed)
        return plumbfit.fit(X, y2, solver=solver).history.weights

    assert_array_equal(run(1), run(1))
    assert not np.array_equal(run(1), run(2))


def test_a_long_history_is_thinned_evenly_and_keeps_its_ends():
    steps = plumbfit.fit(i, y, solver=GradientDescent(learning_rate=1e-4, steps=4999)).history.step
    assert_array_equal(steps, [*range(0, 4999, 4), 4999])


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        (GradientDescent(learning_rate=0.1, standardize=False), "diverged.*Lower learning_rate"),
        (GradientDescent(learning_rate=0.1, standardize=False, steps=500), "diverged"),
        (GradientDescent(learning_rate=1e-4, max_steps=5), "5 steps.*Raise max_steps"),
    ],
)
def test_a_failure_carries_its_history_through_pickling(solver, message):
    with pytest.raises(ConvergenceError, match=message) as caught:
        plumbfit.fit(i, y, solver=solver)
    history = pickle.loads(pickle.dumps(caught.value)).history
    assert_allclose(history.loss[0], np.sum((y - y.mean() * solver.standardize) ** 2))
    assert len(history) > 1
