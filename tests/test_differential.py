"""Data, model, options, entry and source, drawn at random, agree with an independent answer.

PLUMBFIT_DRAWS=0:10000 chooses the seeds.
"""

import os

import numpy as np
import pytest
from differential.answers import Answer
from differential.checks import Case
from differential.draws import draw as draw_from
from differential.draws import is_cornered
from differential.entries import enter
from numpy.testing import assert_allclose

import plumbfit
from plumbfit import errors
from plumbfit.kernels.block import NO_COLUMN, SMALL_CELLS, Block, Coded, Combination
from plumbfit.kernels.compiled.launch import squared_lengths
from plumbfit.kernels.doubled import Doubled

SEEDS = range(*map(int, os.environ.get("PLUMBFIT_DRAWS", "0:600").split(":")))


def do_options_clash(draw):
    options, cov = draw.options, draw.options.get("cov")
    is_robust = "cluster" in options or cov not in (None, "none")
    is_other = "loss" in options or "solver" in options
    return any([
        "sigma" in options and "weights" in options,
        "loss" in options and cov in ("HC2", "HC3"),
        is_cornered(options) and cov in ("HC0", "HC1"),
        cov == "HAC" and "frequency" in options,
        draw.is_penalised and (is_robust or "collinear" in options),
        draw.entry == "stream" and (is_robust or is_other),
        draw.absorbed and (is_other or draw.is_penalised or "sigma" in options),
        draw.absorbed and cov in ("HC2", "HC3", "HAC"),
        draw.source in ("csr", "csc") and options.get("solver") in ("qr", "svd"),
    ])  # fmt: skip


def verdict(draw, folder):
    if do_options_clash(draw):
        with pytest.raises(errors.OptionError):
            enter(draw, folder)
        return "refused"
    try:
        results = enter(draw, folder)
    except errors.PlumbfitError as error:
        if not isinstance(error, Case(draw, draw.used).refusal()[0]):
            raise
        return "refused"
    for found in results:
        if not found.rows.any():
            assert np.isnan(found.coef).all()
            continue
        case = Case(draw, found.rows, found.sign)
        assert case.refusal()[1], "This should have been refused."
        case.check(found)
    return "agreed"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_draw_agrees_with_its_answer_or_is_refused_for_a_reason(seed, tmp_path):
    draw = draw_from(seed)
    print(draw)
    verdict(draw, tmp_path)


@pytest.mark.parametrize("seed", [12807, 16832])
def test_descent_does_not_stop_early_on_sparse_columns_with_offsets(seed, tmp_path):
    draw = draw_from(seed)
    assert draw.source == "csc" and isinstance(draw.options["solver"], plumbfit.GradientDescent)
    assert verdict(draw, tmp_path) == "agreed"


def with_factor(n, n_levels):
    rng = np.random.default_rng(0)
    data = {"g": np.arange(n) % n_levels, "x": rng.normal(5, 1, n), "y": rng.standard_normal(n)}
    return data | {"firm": np.arange(n) % 7}


@pytest.mark.parametrize("solver", ["qr", "svd"])
@pytest.mark.parametrize("n", [200, SMALL_CELLS // 4])
@pytest.mark.parametrize("cov", [{"cov": "HC0"}, {"cov": "HC3"}, {"cluster": "firm"}])
def test_textbook_solvers_give_the_sandwich_of_a_model_with_factors(solver, n, cov):
    data = with_factor(n, 3)
    fit = plumbfit.fit("y ~ x * C(g)", data, solver=solver, **cov)
    levels = np.eye(3)[data["g"], 1:]
    X = np.column_stack([data["x"], levels, levels * data["x"][:, None]])
    by_hand = plumbfit.fit(X, data["y"], **{key: data.get(v, v) for key, v in cov.items()})
    assert_allclose(fit.stderr, by_hand.stderr, rtol=1e-10)
    assert_allclose(fit.predict(data), by_hand.predict(X), atol=1e-12)
    assert_allclose(fit.intervals(data)["stderr"], by_hand.intervals(X)["stderr"], rtol=1e-10)


@pytest.mark.parametrize("options", [{}, {"ridge": 1.0}, {"lasso": 0.1}])
def test_a_fit_of_more_columns_than_rows_predicts_its_factors_rightly(options):
    rng, n = np.random.default_rng(0), 1000
    data = with_factor(n, 1) | {"g": np.arange(n) // 2, "h": rng.permutation(n) // 2}
    fit = plumbfit.fit("y ~ x * C(g) + C(h)", data, **options)
    g, h = (np.eye(n // 2)[data[name], 1:] for name in "gh")
    X = np.column_stack([np.ones(n), data["x"], g, h, g * data["x"][:, None]])
    assert X.size > SMALL_CELLS
    assert_allclose(fit.predict(data), X @ fit.coef, atol=1e-9)


def test_the_kernels_honour_a_shift_of_a_factor_as_saved_models_can_have():
    rng, n = np.random.default_rng(0), 50
    coded = [Coded(rng.choice([NO_COLUMN, 2, 3], n))]
    block = Block(n, 4, [rng.standard_normal(n)], at=np.array([1]), coded=coded)
    shift, root = np.array([0, 1, 0.25, 0.5]), rng.standard_normal((4, 4))
    expected = root @ (block.columns() - shift[:, None])
    assert_allclose(Combination(shift, Doubled.of(root[0]), True)(block), expected[0])
    assert_allclose(squared_lengths(block, shift, root), (expected**2).sum(axis=0))


@pytest.mark.parametrize("factors", ["ab", "abc"])
@pytest.mark.parametrize("span", [1e8, 1e12, 1e16])
@pytest.mark.parametrize("seed", range(4))
def test_effects_that_rest_on_the_lightest_rows_are_right_or_refused(factors, span, seed):
    rng, n = np.random.default_rng(seed), 100
    data = {
        name: rng.integers(size, size=n) for name, size in zip(factors, (25, 15, 8), strict=False)
    }
    X = np.column_stack([*(np.eye(25)[codes] for codes in data.values()), rng.standard_normal(n)])
    y = X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(n)
    data, weights = data | {"x": X[:, -1], "y": y}, np.where(rng.random(n) < 0.25, span, 1.0)
    try:
        fit = plumbfit.fit(f"y ~ x | {' + '.join(factors)}", data, weights=weights)
    except errors.ConvergenceError:
        assert span > 1e12
    else:
        assert_allclose(fit.residuals(data), Answer(X, y, weights, False).residuals, atol=1e-8)
