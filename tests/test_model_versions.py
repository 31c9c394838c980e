"""Files that earlier releases saved still open, whole. Those in `models/` are never rewritten."""

from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from findings import codes
from numpy.testing import assert_allclose
from samples import g, i, w, y, y2, yq, z

import plumbfit

MODELS = Path(__file__).parent / "models"
DATA = {"y": y, "y2": y2, "yq": yq, "i": i, "z": z, "w": w, "g": g}


def load(name, version=1, **options):
    return plumbfit.load(MODELS / f"v{version}-{name}.json", **options)


def test_a_weighted_formula_with_clusters():
    fit = load("formula", functions={"f": np.tanh})
    terms = [i**0, g == "a", g == "c", i - i.mean(), np.tanh(z)]
    X = np.column_stack(terms).astype(float)
    peer = sm.WLS(np.log(y2 + 1), X, weights=w).fit(cov_type="cluster", cov_kwds={"groups": z})
    assert fit.names == [
        "Intercept",
        "C(g, ref='b')[T.a]",
        "C(g, ref='b')[T.c]",
        "center(i)",
        "f(z)",
    ]
    assert_allclose(fit.coef, peer.params, rtol=1e-11)
    assert_allclose(fit.stderr, peer.bse, rtol=1e-11)
    assert_allclose(fit.intervals(DATA)["stderr"], peer.get_prediction(X).se_mean, rtol=1e-11)
    smearing = np.average(np.exp(peer.resid), weights=w)
    assert_allclose(fit.predict(DATA, original_units=True), np.exp(X @ peer.params) * smearing)
    assert "clustered by z (7 clusters)" in fit.summary()


def test_dependent_columns_in_double_double():
    fit, X = load("dependent"), np.column_stack([i, g == "a", g == "b", g == "c"])
    centred = X - X.mean(axis=0)
    assert_allclose(fit.coef[1:], np.linalg.pinv(centred, rtol=1e-12) @ y, rtol=1e-12)
    assert np.isnan(fit.stderr).tolist() == [True, False, True, True, True]
    assert fit.diagnose(X, y).findings[0].code == "collinear"
    with pytest.warns(plumbfit.UndeterminedWarning):
        fit.predict([[1, 1, 1, 0]])


def test_a_quantile_fit():
    fit = load("quantile")
    assert fit.loss == plumbfit.Quantile(0.9)
    assert_allclose([fit.coef[1], fit.objective], [3600 / 1920, 5.2], rtol=1e-13)


def test_an_unfinished_descent_keeps_its_history():
    fit, X, coef = load("descent"), np.column_stack([i**0, i]), np.zeros(2)
    for _ in range(3):
        coef -= 1e-4 * 2 * X.T @ (X @ coef - y)
    assert not fit.converged
    assert_allclose([fit.coef, fit.history.weights[3]], [coef, coef], rtol=1e-13)


def test_a_ridge_with_its_path():
    fit, X = load("ridge", 2), np.column_stack([i - i.mean(), z - z.mean()])
    path = fit.penalty.path
    slopes = [np.linalg.solve(X.T @ X + ridge * np.eye(2), X.T @ y2) for ridge in path.values]
    assert_allclose(path.coef[:, 1:], slopes, rtol=1e-11)
    assert fit.penalty.ridge == path.values[path.error.argmin()]
    assert_allclose(fit.predict(DATA), y2.mean() + X @ slopes[path.error.argmin()], rtol=1e-12)
    assert "by 4-fold cross-validation" in fit.summary()


def test_absorbed_effects_in_two_groups():
    fit, part = load("absorbed", 2), i // 5 + 10 * (g == "c")
    X = np.column_stack([z, *(part == level for level in np.unique(part)), g == "b"])
    peer = sm.OLS(y2, X.astype(float)).fit()
    assert_allclose(fit.coef, peer.params[:1], rtol=1e-12)
    assert_allclose(fit.predict(DATA | {"part": part}), peer.fittedvalues, rtol=1e-12)
    assert_allclose(fit.effects["g"]["b"], peer.params[-1], rtol=1e-11)
    assert codes(fit) == ["singletons", "disconnected"]
    with pytest.warns(plumbfit.UndeterminedWarning):
        fit.predict({"z": [0], "part": [0], "g": ["c"]})
