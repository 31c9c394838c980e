"""The estimators, beside scikit-learn's own and inside its tools."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from processes import python
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import plumbfit
from plumbfit.sklearn import Lasso, LinearRegression, Regressor, Ridge

KINDS = [LinearRegression, Ridge, Lasso]
each_kind = pytest.mark.parametrize("kind", KINDS)


def sample(n=40, p=4):
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, (n, p))
    Y = 3 + X[:, :3] @ [[2, 1, 0], [-3, 0.05, 1], [0.02, 4, 2]] + rng.normal(size=(n, 3))
    return X, Y, rng.uniform(0.5, 2, n)


def pair(kind, **parameters):
    """Ours, and scikit-learn's set to iterate to the end."""
    if kind is not LinearRegression:
        parameters = {"alpha": 0.2, "max_iter": 100_000} | parameters
    return kind(**parameters), getattr(linear_model, kind.__name__)(tol=1e-13, **parameters)


def assert_alike(ours, theirs, atol=1e-9):
    assert np.shape(ours) == np.shape(theirs)
    assert np.asarray(ours).dtype == np.asarray(theirs).dtype
    assert_allclose(ours, theirs, rtol=0, atol=atol)


def assert_same_fit(estimators, X, y, atol=1e-9, **more):
    ours, theirs = (estimator.fit(X, y, **more) for estimator in estimators)
    assert_alike(ours.coef_, theirs.coef_, atol)
    assert_alike(ours.intercept_, theirs.intercept_, atol)
    assert_alike(ours.predict(X), theirs.predict(X), atol)
    assert [name for name in vars(theirs) if name[-1] == "_" and not hasattr(ours, name)] == []
    assert ours.n_features_in_ == theirs.n_features_in_
    assert_array_equal(*(getattr(one, "feature_names_in_", []) for one in estimators))
    return ours, theirs


@pytest.mark.parametrize(
    "estimator",
    [
        *(kind(positive=positive) for kind in [*KINDS, Regressor] for positive in (False, True)),
        Regressor(loss="huber"),
        Regressor(loss=plumbfit.Huber(delta=1)),
        Regressor(loss=plumbfit.Quantile(0.6)),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::plumbfit.UndeterminedWarning")  # true of one check's data
def test_every_check_of_scikit_learn_passes(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    unmet = {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"}
    unmet.pop("check_array_api_input", None)  # skipped unless SciPy is started for it
    assert len(results) > 45 and unmet == {}


@each_kind
def test_the_parameters_are_the_same(kind):
    assert kind().get_params() == getattr(linear_model, kind.__name__)().get_params()


@each_kind
@pytest.mark.parametrize("columns", [0, slice(1), slice(3)], ids=["n", "n,1", "n,k"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("weighing", ["none", "each", "scalar"])
def test_results_have_the_same_values_and_shapes(kind, columns, fit_intercept, weighing):
    X, Y, w = sample()
    w[3] = 0
    weights = {"none": None, "each": w, "scalar": 2.5}[weighing]
    estimators = pair(kind, fit_intercept=fit_intercept)
    ours, theirs = assert_same_fit(estimators, X, Y[:, columns], sample_weight=weights)
    if kind is LinearRegression:
        assert ours.rank_ == theirs.rank_
        assert_alike(ours.singular_, theirs.singular_)
    if kind is Lasso:
        assert_alike(ours.dual_gap_, theirs.dual_gap_)
        assert_alike(ours.sparse_coef_.toarray(), theirs.sparse_coef_.toarray())
        assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)


FORMS = {
    "lists": lambda X, y: (X.tolist(), y.tolist()),
    "integers": lambda X, y: ((9 * X).astype(int), y.astype(int)),
    "booleans": lambda X, y: (X > 1, y > 3),
    "objects": lambda X, y: (X.astype(object), y.astype(object)),
    "named": lambda X, y: (pd.DataFrame(X, columns=["a", "b b", "y", "d"]), pd.Series(y)),
    "an Intercept": lambda X, y: (pd.DataFrame(X, columns=["Intercept", *"bcd"]), y),
    "numbered": lambda X, y: (pd.DataFrame(X, columns=[3, 1, 0, 7]), pd.DataFrame({"t": y})),
    "nullable": lambda X, y: (pd.DataFrame(X, dtype="Float64"), pd.Series(y, dtype="Float64")),
    "other index": lambda X, y: (pd.DataFrame(X, index=range(5, 45)), pd.Series(y)),
    "polars": lambda X, y: (pl.DataFrame(X), pl.Series(y)),
    "csr": lambda X, y: (sparse.csr_array(X * (X > 1)), y),
    "csc": lambda X, y: (sparse.csc_matrix(X * (X > 1)), np.column_stack([y, -y])),
    "lil": lambda X, y: (sparse.lil_matrix(X * (X > 1)), y),
}


@each_kind
@pytest.mark.parametrize("form", FORMS)
def test_inputs_of_every_form(kind, form):
    X, Y, w = sample()
    ours, theirs = pair(kind)
    X, y = FORMS[form](X, Y[:, 0])
    if form == "objects":  # scikit-learn's LinearRegression would predict objects
        assert_allclose(ours.fit(X, y).coef_, theirs.fit(X, y).coef_, atol=1e-9)
    else:
        assert_same_fit((ours, theirs), X, y, sample_weight=w.tolist())


@each_kind
@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_float32_comes_back_as_float32_but_is_solved_in_float64(kind, form):
    X, Y, _ = sample()
    X, y = X.astype(np.float32), Y[:, 0].astype(np.float32)
    ours, theirs = pair(kind)
    assert_same_fit((ours, clone(theirs).set_params(tol=1e-6)), form(X), y, atol=1e-4)
    assert_array_equal(ours.coef_, np.float32(theirs.fit(np.float64(X), np.float64(y)).coef_))


@each_kind
def test_positive_slopes(kind):
    X, Y, w = sample()
    # scikit-learn's Ridge stops early with this option.
    atol = 1e-4 if kind is Ridge else 1e-9
    ours, _ = assert_same_fit(pair(kind, positive=True), X, Y, atol, sample_weight=w)
    assert ours.coef_[0, 1] == 0 and not hasattr(ours, "rank_") and not hasattr(ours, "singular_")


def test_one_alpha_for_each_target():
    X, Y, _ = sample()
    assert_same_fit(pair(Ridge, alpha=np.array([0, 1, 50])), X, Y)
    with pytest.raises(ValueError, match=r"alpha has 2 values, but y has the shape \(40, 3\)"):
        Ridge(alpha=[1, 2]).fit(X, Y)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("shape", ["dependent", "constant", "square", "wide", "very wide"])
def test_an_undetermined_fit_is_the_shortest_and_predicts_without_warnings(shape, fit_intercept):
    X, Y, w = sample(12, {"square": 12, "wide": 30, "very wide": 900}.get(shape, 4))
    if shape == "dependent":
        X[:, 1] = X[:, 0] - 2 * X[:, 3]
    if shape == "constant":
        X[:, 0], X[:, 2] = 0, 5
    estimators = pair(LinearRegression, fit_intercept=fit_intercept)
    ours, theirs = assert_same_fit(estimators, X, Y[:, 0], sample_weight=w)
    assert ours.rank_ == theirs.rank_
    assert_alike(ours.singular_, theirs.singular_)
    assert_alike(ours.predict(X**2), theirs.predict(X**2))
    assert_alike(*(cross_val_score(one, X, Y, cv=3) for one in estimators), 1e-7)


@pytest.mark.parametrize("kind", [Ridge, Lasso])
def test_a_penalty_with_more_columns_than_rows(kind):
    X, Y, w = sample(12, 30)
    assert_same_fit(pair(kind), X, Y, sample_weight=w)


@pytest.mark.parametrize("kind", [Ridge, Lasso])
def test_a_parallel_search_over_a_pipeline_finds_the_same(kind):
    X, Y, _ = sample()
    grid = {f"{kind.__name__.lower()}__alpha": [0.01, 0.3, 10]}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), one), grid, n_jobs=n_jobs).fit(X, Y[:, 0])
        for one, n_jobs in zip(pair(kind), (2, 1), strict=True)
    )
    assert_alike(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), ours.predict(X))
    assert not hasattr(clone(ours.best_estimator_)[-1], "fit_")


@pytest.mark.parametrize("estimators", [*map(pair, KINDS), (Regressor(ridge=0.2), pair(Ridge)[1])])
def test_weights_are_routed(estimators):
    X, Y, w = sample()

    def scores(one):
        one = one.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        return cross_validate(one, X, Y[:, 0], params={"sample_weight": w})["test_score"]

    with sklearn.config_context(enable_metadata_routing=True):
        assert_alike(*map(scores, estimators))


@pytest.mark.parametrize(
    "estimator",
    [
        LinearRegression(copy_X=1),
        LinearRegression(fit_intercept=None),
        LinearRegression(n_jobs=[2]),
        Ridge(alpha=-1),
        Ridge(alpha=None),
        Ridge(solver="fast"),
        Lasso(alpha=[1, 2]),
        Lasso(max_iter=0),
        Lasso(selection="best"),
        Regressor(loss="hubber"),
        Regressor(formula=3),
    ],
    ids=lambda one: type(one).__name__,
)
def test_an_invalid_parameter_is_refused_by_name(estimator):
    X, Y, _ = sample()
    usual = type(estimator)().fit(X, Y[:, 0]).get_params()
    (name,) = [key for key in usual if repr(getattr(estimator, key)) != repr(usual[key])]
    with pytest.raises((ValueError, TypeError), match=name):
        estimator.fit(X, Y[:, 0])


@each_kind
def test_predictions_follow_coefficients_set_by_hand(kind):
    X, Y, _ = sample()
    fitted, blank = kind().fit(X, Y[:, 0]), kind()
    fitted.coef_[0] = 7
    assert_allclose(fitted.predict(X), X @ fitted.coef_ + fitted.intercept_)
    for one in (fitted.fit(X, Y), blank):
        one.coef_, one.intercept_ = np.arange(4.0), 2.0
        assert_allclose(one.predict(X), X @ np.arange(4) + 2)
    fitted.fit(X, Y[:, 0]).intercept_ = 0.0
    assert_allclose(fitted.predict(X), X @ fitted.coef_)


@pytest.mark.parametrize("estimator", [*(kind() for kind in KINDS), Regressor(), Regressor(".")])
def test_a_failed_fit_changes_nothing(estimator):
    X, Y, _ = sample()
    bad = pd.DataFrame({"u": [1.0, 2, np.inf], "v": [1.0, 0, 2]})
    with pytest.raises(ValueError, match="inf"):
        estimator.fit(bad, [1, 2, 4])
    assert vars(estimator).keys() == vars(clone(estimator)).keys()
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    before = estimator.fit(X, Y[:, 0]).predict(X)
    with pytest.raises(ValueError, match="inf"):
        estimator.fit(bad, np.arange(3))
    assert_array_equal(estimator.predict(X), before)


def test_new_rows_are_checked_even_where_the_slope_is_0():
    X, Y, _ = sample()
    frame = pd.DataFrame(X, columns=[*"abcd"])
    lasso = Lasso(alpha=100).fit(frame, Y[:, 0])
    with pytest.raises(ValueError, match="NaN"):
        lasso.predict(frame.assign(b=np.nan))
    with pytest.raises(ValueError, match="same order"):
        lasso.predict(frame[[*"bacd"]])
    with pytest.raises(plumbfit.DataError, match="index"):
        lasso.fit(frame, pd.Series(Y[:, 0])[::-1])


@each_kind
def test_plain_arrays_skip_the_checks_of_scikit_learn(kind, monkeypatch):
    X, Y, w = sample()
    expected = kind().fit(X, Y, w).predict(X)
    monkeypatch.setattr("plumbfit.sklearn.inputs.validate_data", None)
    monkeypatch.setattr("plumbfit.sklearn.inputs.check_array", None)
    monkeypatch.setattr("sklearn.base.BaseEstimator._validate_params", None)
    assert_array_equal(kind().fit(X, Y, w).predict(X), expected)


def table():
    X, Y, _ = sample(60)
    data = pd.DataFrame({"a": X[:, 0], "b": np.exp(X[:, 1]), "g": np.resize([*"pqr"], 60)})
    return data.assign(firm=np.arange(60) // 6), np.exp(Y[:, 0] / 5)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("formula", ["a + b + g", "~ .", "price ~ ."])
def test_a_formula_with_factors_and_clusters(form, formula):
    X, y = table()
    ours = Regressor(formula, cluster="firm").fit(form(X), y)
    theirs = smf.ols("y ~ a + b + g", X.assign(y=y)).fit("pinv", "cluster", {"groups": X.firm})
    assert_allclose([ours.intercept_, *ours.coef_], theirs.params[ours.fit_.names])
    assert_allclose(ours.fit_.stderr, theirs.bse[ours.fit_.names])
    assert_allclose(ours.predict(form(X[["g", "b", "a"]])), theirs.fittedvalues)
    with pytest.raises(AttributeError):
        ours.coef_ = np.zeros(4)


def test_a_formula_on_arrays_and_on_awkward_names():
    X, y = table()
    expected = smf.ols("y ~ a + np.log(b) + g", X.assign(y=y)).fit().fittedvalues
    for formula, rows in [
        ("x0 + log(x1) + x2", X.to_numpy()),
        ("x0 + log(x1) + x2", X.to_numpy().tolist()),
        ("`0` + log(`1`) + `2`", X.set_axis(range(4), axis=1)),
        ("y + log(`b~c`) + g", X.rename(columns={"a": "y", "b": "b~c"})),
    ]:
        assert_allclose(Regressor(formula).fit(rows, y).predict(rows), expected)


def test_a_log_response_is_predicted_and_scored_in_its_own_units():
    X, y = table()
    theirs = smf.ols("np.log(y) ~ a + g", data := X.assign(y=y)).fit()
    means = np.exp(theirs.fittedvalues) * np.exp(theirs.resid).mean()
    model = Regressor("log(y) ~ a + g")
    assert_allclose(model.fit(X, y).predict(X), means)
    assert_allclose(model.fit(data).score(data), r2_score(y, means))
    with pytest.raises(plumbfit.OptionError, match="TransformedTargetRegressor"):
        Regressor("sqrt(y) ~ a").fit(X, y)
    with pytest.raises(plumbfit.ArgumentTypeError, match="pass y"):
        Regressor("a").fit(X)


def test_folds_leave_out_gaps_and_name_an_unseen_level():
    X, y = table()
    X.loc[4, "a"], y[50], scores = np.nan, np.nan, []
    data = X.assign(y=y)
    for train, test in KFold(3).split(X):
        rest = data.iloc[test].dropna()
        scores.append(r2_score(rest.y, smf.ols("y ~ a + g", data.iloc[train]).fit().predict(rest)))
    assert_allclose(cross_val_score(Regressor("a + g"), X, y, cv=3), scores)
    assert_allclose(cross_val_score(Regressor("y ~ a + g"), data, cv=3), scores)
    with pytest.raises(plumbfit.DataError, match=r"level 0 in row 0, which was not in the fit"):
        cross_val_score(Regressor("a + C(firm)"), X, y, cv=3, error_score="raise")


def test_a_missing_extra_says_how_to_install_it():
    script = """
import sys, plumbfit
sys.modules["sklearn"] = None
try:
    import plumbfit.sklearn
except plumbfit.MissingExtraError as error:
    print(error)
"""
    (line,) = python(script)
    assert line.endswith('pip install ".[sklearn]"')
