"""What every loss promises, and the optimality of the smooth ones."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from exact import with_ones
from findings import codes
from numpy.testing import assert_allclose, assert_array_equal
from samples import e, g, i, w, y, y2, yq, z
from scipy.optimize import brentq, minimize
from test_quantile import KINDS, rows_of

import plumbfit
from plumbfit import GradientDescent, Huber, Power, Quantile
from plumbfit.errors import CollinearityError, ConvergenceError, PlumbfitError
from plumbfit.sources.files import decoding


class LogCosh:
    def __call__(self, r):
        return np.logaddexp(r, -r) - np.log(2)

    def slope(self, r):
        return np.tanh(r)

    def curvature(self, r):
        return 1 - np.tanh(r) ** 2


class PseudoHuber:
    def __call__(self, r):
        return np.hypot(1, r) - 1

    def slope(self, r):
        return r / np.hypot(1, r)

    def curvature(self, r):
        return np.hypot(1, r) ** -3


class Expectile:
    def __call__(self, r):
        return self.slope(r) * r / 2

    def slope(self, r):
        return self.curvature(r) * r

    def curvature(self, r):
        return np.where(r > 0, 1.8, 0.2)


OWN = [LogCosh(), PseudoHuber(), Expectile()]
SMOOTH = ["huber", Huber(1), Huber(1e-3), Power(1.5), Power(4), Power(30)]
BUILT_IN = ["absolute", Quantile(0.3), "huber", Huber(1), Power(1.5), Power(4)]


def name(value):
    return type(value).__name__ if value in OWN else str(value)


def assert_stationary(fit, loss, A, y, w=1.0):
    """The gradient is no larger than an error of 1e-11 in the fitted values could make it."""
    loss, r = fit.loss or loss, y - A @ fit.coef
    doubt = 1e-11 * (np.abs(A) @ np.abs(fit.coef)) + 1e-14 * np.abs(y)
    unit = np.abs(r).max() if isinstance(loss, Power) else 1.0
    slopes, low, high = (w * loss.slope((r + side * doubt) / unit) for side in (0, -1, 1))
    assert (np.abs(slopes @ A) <= (high - low + 1e-10 * np.abs(slopes)) @ np.abs(A)).all()


@pytest.mark.parametrize("loss", ["huber", Huber(1)], ids=name)
def test_huber_finds_the_slope_on_timestamps(loss):
    assert_allclose(plumbfit.fit(1.7e12 + 1000 * i, 1 + 2 * i, loss=loss).coef[1], 0.002, 1e-13)


def test_huber_resists_an_outlier():
    fit = plumbfit.fit(i, np.where(i == 10, 1000, y), loss=Huber(1))
    assert_allclose(fit.coef, [1.068332719, 1.998893397], rtol=1e-9)


@pytest.mark.parametrize("n", [20, 3000, 70_000])
@pytest.mark.parametrize("every", [4, 19])
def test_hubers_scale_may_collapse_to_zero(n, every):
    x = np.arange(float(n))
    fit = plumbfit.fit(x, 1 + 2 * x + 1000 * (x % every == 2) * (-1) ** (x // every), loss="huber")
    assert_allclose(fit.coef, [1, 2], rtol=1e-10)
    assert fit.scale == 0
    assert "zero-scale" in codes(fit)


@pytest.mark.parametrize("unit", [1, 0.1, 3e7])
def test_a_scale_that_creeps_to_zero_gets_there(unit):
    data = {"x": [3, 0, 2, 1, 3], "z": [1, 2, 2, 1, 1], "g": list("babbb")}
    data["y"] = np.array([5, 3, 4, 5, 3]) * unit
    fit = plumbfit.fit("y ~ x + z + g", data, weights=[1, 3, 3, 1, 2], loss="huber")
    assert_allclose(fit.predict(data)[1:4], data["y"][1:4], rtol=1e-13)
    assert fit.scale == 0
    assert "zero-scale" in codes(fit)


@pytest.mark.parametrize("unit", [1, 1e90])
def test_a_power_fit_survives_the_overflow_of_its_objective(unit):
    fit = plumbfit.fit(i, unit * y, loss=Power(4))
    assert_allclose(fit.coef / unit, [0.949712879, 2.004378455], rtol=1e-9)


@pytest.mark.parametrize("n", [60, 60_000])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", SMOOTH + OWN, ids=name)
def test_the_gradient_vanishes_at_the_fit(loss, kind, n):
    X, y = rows_of(kind, n)
    fit = plumbfit.fit(X, y, loss=loss)
    if loss == "huber":
        median = np.median(np.abs(y - with_ones(X) @ fit.coef))
        assert_allclose(fit.scale, median / 0.6745, rtol=1e-8, atol=1e-13)
    if fit.scale != 0:
        assert_stationary(fit, loss, with_ones(X), y)
    assert "few-digits" not in codes(fit)


@pytest.mark.parametrize("n", [100, 60_000])
@pytest.mark.parametrize("loss", SMOOTH + OWN, ids=name)
def test_weights_multiply_the_loss_of_each_row(loss, n):
    X, y = rows_of("heavy tails", n)
    w = 10.0 ** np.random.default_rng(2).uniform(-4, 4, n) * (np.arange(n) % 7 > 0)
    assert_stationary(plumbfit.fit(X, y, loss=loss, weights=w, intercept=False), loss, X, y, w)


@pytest.mark.parametrize("n", [50, 40_000])
@pytest.mark.parametrize(
    ("x_unit", "y_unit", "w_unit"),
    [(1e-200, 1e-200, 1), (1e200, 1e200, 1), (1e-100, 1e100, 1e-150), (1, 1e-200, 1e100)],
)
@pytest.mark.parametrize("loss", BUILT_IN, ids=name)
def test_units_only_rescale_the_fit(loss, x_unit, y_unit, w_unit, n):
    X, y = rows_of("heavy tails", n)
    w = np.random.default_rng(1).uniform(1, 2, n)
    plain = plumbfit.fit(X, y, loss=loss, weights=w)
    loss = Huber(y_unit) if loss == Huber(1) else loss
    fit = plumbfit.fit(X * x_unit, y * y_unit, loss=loss, weights=w * w_unit)
    units = y_unit / np.array([1, x_unit, x_unit, x_unit])
    assert_allclose(fit.coef / units, plain.coef, rtol=1e-9)
    assert_allclose(fit.stderr / units, plain.stderr, rtol=1e-6)
    assert "few-digits" not in codes(fit)


@pytest.mark.parametrize("n", [50, 40_000])
@pytest.mark.parametrize("loss", BUILT_IN + OWN, ids=name)
def test_offsets_cost_no_more_digits_than_the_fit_admits(loss, n):
    X, y = (np.round(values * 1024) / 1024 for values in rows_of("heavy tails", n))
    plain = plumbfit.fit(X, y, loss=loss, cov="none")
    fit = plumbfit.fit(X + np.array([1.7e12, 0, 1e6]), y + 1e9, loss=loss, cov="none")
    assert_allclose(fit.coef[1:], plain.coef[1:], rtol=1e-9)
    assert_allclose(fit.objective, plain.objective, rtol=1e-9)
    error = np.abs(fit.coef[1:] - plain.coef[1:]).max() / np.abs(plain.coef[1:]).max()
    assert error <= 10 ** (1 - min(fit.digits, plain.digits))


@pytest.mark.parametrize("n", [40, 20_000])
@pytest.mark.parametrize("loss", BUILT_IN + OWN[:1], ids=name)
def test_frequencies_equal_repeated_rows(loss, n):
    X, y = rows_of("heavy tails", n)
    counts = np.random.default_rng(1).integers(0, 5, n)
    fit = plumbfit.fit(X, y, loss=loss, frequency=counts)
    repeated = plumbfit.fit(X.repeat(counts, axis=0), y.repeat(counts), loss=loss)
    for value in ("coef", "stderr", "objective", "nobs", "scale", "loglik"):
        assert_allclose(getattr(fit, value), getattr(repeated, value), rtol=1e-8, err_msg=value)


@pytest.mark.parametrize("loss", BUILT_IN + OWN[:1], ids=name)
def test_a_file_in_pieces_fits_as_its_complete_rows_do(loss, tmp_path, monkeypatch):
    X, y = rows_of("sorted", 60_000)
    frame = pl.DataFrame({"x": X[:, 0], "g": np.where(X[:, 1] > 1, "a", "b"), "y": y})
    frame = frame.with_columns(x=pl.when(pl.int_range(60_000) > 15_000).then("x"))
    frame.write_csv(tmp_path / "rows.csv")
    monkeypatch.setattr(decoding, "PIECE_BYTES", 2**18)
    fit = plumbfit.fit("y ~ x * g", tmp_path / "rows.csv", loss=loss, cov="none")
    x, b, y = X[15_001:, 0], X[15_001:, 1] <= 1, y[15_001:]
    dense = plumbfit.fit(np.column_stack([x, b, x * b]), y, loss=loss, cov="none")
    assert_allclose(fit.coef, dense.coef, rtol=1e-9)


@pytest.mark.parametrize("loss", BUILT_IN + OWN[:1], ids=name)
def test_dependent_columns_follow_the_collinear_option(loss):
    X, base = np.column_stack([i, 2 * i, z]), plumbfit.fit(np.column_stack([i, z]), yq, loss=loss)
    a, b, c = base.coef
    assert_allclose(plumbfit.fit(X, yq, loss=loss).coef, [a, b / 5, 2 * b / 5, c], 1e-9, 1e-13)
    dropped = plumbfit.fit(X, yq, loss=loss, collinear="drop")
    assert_allclose(dropped.coef, [a, b, np.nan, c], 1e-9, 1e-13)
    assert_allclose(dropped.stderr[[0, 1, 3]], base.stderr, rtol=1e-7)
    with pytest.raises(CollinearityError):
        plumbfit.fit(X, yq, loss=loss, collinear="error")


@pytest.mark.parametrize("loss", BUILT_IN + OWN, ids=name)
def test_more_columns_than_rows_give_the_shortest_exact_fit(loss):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((6, 15)), rng.standard_normal(6)
    fit = plumbfit.fit(X, y, loss=loss, intercept=False)
    assert_allclose(fit.coef, np.linalg.pinv(X) @ y, atol=1e-12)


@pytest.mark.parametrize("level", [0, 7.3])
@pytest.mark.parametrize("loss", BUILT_IN + OWN, ids=name)
def test_a_constant_response_is_fitted_exactly(loss, level):
    fit = plumbfit.fit(i, np.full(20, level), loss=loss)
    assert_allclose([*fit.coef, fit.objective], [level, 0, 0], atol=1e-14)
    assert "few-digits" not in codes(fit)


@pytest.mark.parametrize("loss", SMOOTH + OWN[:1], ids=name)
def test_raw_powers_predict_as_orthogonal_ones_do(loss):
    rng = np.random.default_rng(5)
    x = rng.uniform(10, 12, 200)
    y = np.sin(3 * x) + rng.standard_t(2, 200) / 10
    formula = "y ~ " + " + ".join(f"I(x**{k})" for k in range(1, 8))
    A = np.polynomial.legendre.legvander(x - 11, 7)
    wanted = plumbfit.fit(A, y, loss=loss, intercept=False).predict(A)
    assert_allclose(
        plumbfit.fit(formula, {"x": x, "y": y}, loss=loss).predict({"x": x}), wanted, atol=1e-9
    )


@pytest.mark.parametrize("loss", ["absolute", "huber", Power(4)], ids=name)
def test_threads_change_no_bit_and_x_is_not_copied(loss, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300_000, 24))
    y = X.sum(axis=1) + rng.standard_t(3, len(X))
    monkeypatch.setenv("PLUMBFIT_THREADS", "3")
    several = plumbfit.fit(X, y, loss=loss)
    monkeypatch.setenv("PLUMBFIT_THREADS", "1")
    tracemalloc.start()
    one = plumbfit.fit(X, y, loss=loss)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal([one.coef, one.stderr], [several.coef, several.stderr])
    assert peak < X.nbytes / 2


@pytest.mark.parametrize(
    "options",
    [{"loss": loss} for loss in BUILT_IN + OWN[:1]]
    + [{"solver": GradientDescent()}, {"solver": GradientDescent(steps=1), "loss": "huber"}],
    ids=lambda options: "-".join(map(name, options.values()))[:30],
)
@pytest.mark.parametrize("formula", ["y ~ i + g", "y ~ i + I(2 * i)"])
def test_a_saved_fit_comes_back_bit_for_bit(options, formula, tmp_path):
    data = {"y": y2, "i": i, "g": g, "w": w}
    fit = plumbfit.fit(formula, data, weights="w", **options)
    fit.save(tmp_path / "model.json")
    loaded = plumbfit.load(tmp_path / "model.json")
    assert_array_equal(loaded.predict(data), fit.predict(data))
    assert (str(loaded.summary()), loaded.loss) == (str(fit.summary()), fit.loss)
    for field in vars(fit.history) if fit.history else ():
        assert_array_equal(getattr(loaded.history, field), getattr(fit.history, field))


@pytest.mark.parametrize("n", [200, 50_000])
@pytest.mark.parametrize("k", [1.5, 2.5, 4, 8, 100])
def test_under_a_power_each_level_gets_its_own_centre(k, n):
    rng = np.random.default_rng(0)
    level = np.append([0, 1, 1, 1, 2], rng.integers(3, 6, n))
    y = level + rng.standard_t(5, n + 5) * np.array([1, 1, 1, 1e-4, 1, 50])[level]
    fit = plumbfit.fit("y ~ C(level)", {"y": y, "level": level}, loss=Power(k))

    def centre(values):
        def slope(c):
            return Power(k).slope((values - c) / np.ptp(values)).sum()

        return (
            brentq(slope, values.min(), values.max(), xtol=1e-14) if len(values) > 1 else values[0]
        )

    assert_allclose(
        fit.predict({"level": np.arange(6)}), [centre(y[level == j]) for j in range(6)], atol=1e-8
    )
    assert "few-digits" not in codes(fit)


@pytest.mark.parametrize("loss", SMOOTH + OWN[:2], ids=name)
def test_coefficients_of_zero_are_not_taken_for_lost_digits(loss):
    x, y = np.repeat([0.1, 0.7, 1.3], 5), np.tile([-1.1, 0.3, 0, -0.3, 1.1], 3)
    fit = plumbfit.fit(x, y, loss=loss)
    assert_allclose(fit.coef, 0, atol=1e-12)
    assert "few-digits" not in codes(fit)


@pytest.mark.parametrize("loss", [Huber(1e-3), Power(1.5)], ids=name)
def test_rounding_in_rows_of_great_weight_and_leverage_is_no_failure(loss):
    for seed in range(100):
        X, y = rows_of("leverage", 15, seed)
        w = 10 ** np.random.default_rng(seed).uniform(-3, 3, 15)
        assert_stationary(plumbfit.fit(X, y, loss=loss, weights=w), loss, with_ones(X), y, w)


@pytest.mark.parametrize("k", [10, 1000])
@pytest.mark.parametrize("kind", ["leverage", "discrete"])
def test_the_highest_powers_survive_underflow_and_rows_of_zeros(kind, k):
    for seed in range(30):
        X, y = rows_of(kind, 40, seed)
        w = 10 ** np.random.default_rng(seed).uniform(-3, 3, 40)
        fit = plumbfit.fit(
            np.vstack([X, [0, 0, 0]]), [*y, 20], loss=Power(k), weights=[*w, 1], intercept=False
        )
        is_moved = X.any(axis=1)
        assert_stationary(fit, Power(k), X[is_moved], y[is_moved], w[is_moved])


def test_the_gaussian_likelihood_is_greatest_at_least_squares():
    def nll(v):
        return np.sum(
            (y - v[0] - v[1] * i) ** 2 / np.exp(2 * v[2]) / 2 + v[2] + np.log(2 * np.pi) / 2
        )

    fit, found = plumbfit.fit(i, y), minimize(nll, [0, 0, 3], jac="cs", tol=1e-9)
    assert_allclose([*fit.coef, np.log(fit.sigma_mle), -fit.loglik], [*found.x, found.fun], 1e-6)


def test_the_absolute_loss_has_the_laplace_likelihood():
    fit = plumbfit.fit(i, yq, loss="absolute", weights=w)
    r = np.abs(yq - fit.predict(i))
    scales = np.mean(w * r) / w
    assert_allclose(fit.loglik, -np.sum(np.log(2 * scales) + r / scales), rtol=1e-13)


@pytest.mark.parametrize("loss", BUILT_IN[1:] + OWN[:1], ids=name)
def test_statistics_without_meaning_are_nan_and_not_shown(loss):
    fit = plumbfit.fit(i, yq, loss=loss)
    assert np.isnan([fit.r2, fit.adj_r2, fit.fvalue, fit.loglik, fit.aic, fit.sigma_mle]).all()
    assert "nan" not in str(fit.summary()).lower().split()


@pytest.mark.parametrize("loss", [Power(4), *OWN], ids=name)
def test_other_smooth_losses_get_the_sandwich(loss):
    fit, A = plumbfit.fit(i, yq, loss=loss), with_ones(i)
    r = yq - A @ fit.coef
    scores = np.linalg.solve(A.T * loss.curvature(r) @ A, A.T * loss.slope(r))
    assert_allclose(fit.cov, scores @ scores.T, rtol=1e-9)


@pytest.mark.parametrize(
    ("method", "wrong", "message"),
    [
        ("slope", lambda _, r: -np.tanh(r), "slope is not the derivative"),
        ("curvature", lambda _, r: np.ones_like(r), "curvature is not the derivative"),
        ("curvature", lambda _, r: -np.ones_like(r), "not convex"),
        ("__call__", lambda _, r: np.log(np.cosh(r)).sum(), "one finite value for each"),
    ],
)
def test_an_own_loss_with_wrong_derivatives_is_refused(method, wrong, message):
    with pytest.raises(TypeError, match=message):
        plumbfit.fit(i, y, loss=type("Wrong", (LogCosh,), {method: wrong})())


@pytest.mark.parametrize("unit", [1e-9, 1e-4, 1e4, 1e7])
@pytest.mark.parametrize("loss", OWN, ids=name)
def test_a_correct_own_loss_is_accepted_in_any_units(loss, unit):
    assert_stationary(plumbfit.fit(i, unit * yq, loss=loss), loss, with_ones(i), unit * yq)


def test_an_own_loss_without_a_minimum_raises():
    class Exponential:
        __call__ = slope = curvature = staticmethod(np.exp)

    with pytest.raises(ConvergenceError):
        plumbfit.fit(i, e, loss=Exponential())


def test_a_changed_built_in_loss_is_not_taken_for_the_original():
    class Lopsided(Expectile, plumbfit.Squared):
        pass

    with pytest.raises(TypeError, match="inherits from a built-in loss"):
        plumbfit.fit(i, y, loss=Lopsided())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"loss": Quantile(90)}, "write 0.9"),
        (lambda: {"loss": Quantile(float("nan"))}, "between 0 and 1"),
        (lambda: {"loss": Huber(0)}, "positive"),
        (lambda: {"loss": Power(1)}, "absolute"),
        (lambda: {"loss": Power("4")}, "must be a number"),
        (lambda: {"loss": "mean-error"}, "no minimum"),
        (lambda: {"loss": "hubber"}, "huber"),
        (lambda: {"loss": Huber}, "not a loss"),
        (lambda: {"loss": np.abs}, "not a loss"),
        (lambda: {"loss": "absolute", "solver": GradientDescent()}, "smooth"),
        (lambda: {"loss": "huber", "solver": "qr"}, "only the squared"),
        (lambda: {"solver": GradientDescent(learning_rate=0)}, "positive"),
        (lambda: {"solver": GradientDescent(momentum=1)}, "below 1"),
        (lambda: {"solver": GradientDescent(batch_size=0.5)}, "whole number"),
    ],
)
def test_impossible_settings_are_refused_before_the_file_is_opened(options, message, tmp_path):
    with pytest.raises(PlumbfitError, match=message):
        plumbfit.fit("y ~ x", tmp_path / "absent.csv", **options())
