"""scikit-learn's own three estimators, with their parameters, and plumbfit's fits behind them.

The parameters that steer scikit-learn's iterations are accepted and have no effect, since every
fit here goes to the optimum.
"""

from __future__ import annotations

import numbers
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import linear_model

from plumbfit.api.fitting import fit
from plumbfit.errors import OptionError, count, quoted
from plumbfit.inference.spectrum import of_rows, singular_values
from plumbfit.kernels.doubled import Array
from plumbfit.results.fit import Fit
from plumbfit.results.fits import ResponseFits
from plumbfit.sklearn import inputs
from plumbfit.sources.sparse import is_sparse


class _Linear:
    fit_intercept: bool
    positive: bool
    fit_: Any

    _original: type  # the class of scikit-learn that this one replaces
    _keeps_one_column = False  # whether y of one column gives coef_ of one row

    def _penalties(self, n_rows: int, weights: Any) -> list[dict[str, Any]]:
        """One for all responses, or one for each."""
        return [{}]

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        inputs.check_parameters(self, self._original)
        weights = inputs.weights_of(X, sample_weight)
        work = partial(self._fit_checked, weights)
        inputs.all_or_nothing(self, inputs.fitting, self, X, y, work)
        return self

    def _fit_checked(self, weights: Any, X: Any, y: Any) -> None:
        options: dict[str, Any] = {"intercept": self.fit_intercept, "positive": self.positive}
        options["weights"], options["missing"] = weights, "error"
        penalties = self._penalties(len(y), weights)
        if len(penalties) == 1:
            self.fit_ = fit(X, y, **options, **penalties[0])
        elif y.shape[1:] == (len(penalties),):
            pairs = zip(y.T, penalties, strict=True)
            self.fit_ = ResponseFits([fit(X, column, **options, **own) for column, own in pairs])
        else:
            raise OptionError(
                f"alpha has {count(len(penalties), 'value')}, but y has the shape {y.shape}. "
                "Give one value, or one for each column of y."
            )
        self._precision = inputs.precision_of(X)
        self.coef_, self.intercept_ = self._coefficients()
        if y.shape[1:] == (1,):
            self.coef_ = self.coef_[None] if self._keeps_one_column else self.coef_
            self.intercept_ = np.array([self.intercept_]) if self.fit_intercept else 0.0
        self._publish(X, weights)

    def _publish(self, X: Any, weights: Any) -> None:
        """Set the attributes that are the estimator's own."""

    def _each(self) -> list[Fit]:
        return [self.fit_] if isinstance(self.fit_, Fit) else list(self.fit_)

    def _coefficients(self) -> tuple[Any, Any]:
        coef = self.fit_.coef.astype(self._precision)
        if self._each()[0]._record.design.intercept:
            return coef[..., 1:], coef[..., 0][()]
        return coef, 0.0

    def _is_as_fitted(self) -> bool:
        """People do set `coef_` by hand, and expect predictions to follow."""
        coef, intercept = self._coefficients()
        is_same = np.asarray(self.coef_).tobytes() == coef.tobytes()
        return is_same and np.asarray(self.intercept_).tobytes() == np.asarray(intercept).tobytes()

    def _predict_checked(self, X: Any) -> Array:
        columns = [_without_warnings(one).predict(X) for one in self._each()]
        values = columns[0] if len(columns) == 1 else np.column_stack(columns)
        if self._precision is np.float32:
            values = values.astype(inputs.precision_of(X), copy=False)
        return values[:, None] if values.ndim < np.ndim(self.coef_) else values

    def predict(self, X: Any) -> Array:
        """One prediction for each row, or one row of them where y had several columns."""
        if "fit_" not in vars(self) or not self._is_as_fitted():
            return super().predict(X)  # type: ignore[misc]
        return inputs.predicting(self, X, self._predict_checked)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.sparse, tags.array_api_support = True, False
        return tags


def _without_warnings(one: Fit) -> Fit:
    """scikit-learn predicts by the shortest solution, and says nothing of dependent columns."""
    record = one._record
    if record.solution.dependence is None:
        return one
    return Fit(replace(record, solution=replace(record.solution, dependence=None)))


class LinearRegression(_Linear, linear_model.LinearRegression):  # type: ignore[misc]
    """Least squares. Dependent columns get the shortest solution."""

    _original = linear_model.LinearRegression
    _keeps_one_column = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(X, y, sample_weight)

    def _publish(self, X: Any, weights: Any) -> None:
        # A fit with more columns than rows keeps no factor to find the singular values from later.
        record, self._singular = self._each()[0]._record, None
        if record.solution.root is None and not self.positive and not is_sparse(X):
            self._singular = of_rows(X, weights, self.fit_intercept, self.rank_)

    @property
    def rank_(self) -> int:
        """The rank of X, centred if there is an intercept."""
        record = self._each()[0]._record
        if record.penalty is not None or record.settings.solver == "iterative":
            raise AttributeError("rank_ is not found with positive=True, or for a wide sparse X.")
        return record.solution.rank - record.design.intercept

    @property
    def singular_(self) -> Array:
        """The singular values of X, centred if there is an intercept."""
        record, values = self._each()[0]._record, self._singular
        if record.solution.root is not None:
            values = singular_values(record.solution, record.design.intercept)
        if values is None:
            raise AttributeError(
                "singular_ is not kept with positive=True, or for a wide sparse X."
            )
        return values.astype(self._precision)


def _checked_alpha(alpha: Any) -> float:
    if not isinstance(alpha, (float, numbers.Real)) or not 0 <= float(alpha) < np.inf:
        raise OptionError(f"alpha must be a finite number from 0 up, not {quoted(alpha)}.")
    return float(alpha)


class Ridge(_Linear, linear_model.Ridge):  # type: ignore[misc]
    """Minimises the sum of the squared residuals plus alpha times that of the squared slopes."""

    _original = linear_model.Ridge

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(X, y, sample_weight)

    def _penalties(self, n_rows: int, weights: Any) -> list[dict[str, Any]]:
        alphas = [self.alpha] if np.isscalar(self.alpha) else np.ravel(self.alpha)
        return [{"ridge": _checked_alpha(alpha)} for alpha in alphas]

    def _publish(self, X: Any, weights: Any) -> None:
        self.n_iter_, self.solver_ = np.ones(len(self._each()), dtype=np.int32), "cholesky"


class Lasso(_Linear, linear_model.Lasso):  # type: ignore[misc]
    """Minimises half the mean squared residual plus alpha times the sum of the slopes' sizes."""

    _original = linear_model.Lasso
    dual_gap_: Any
    n_iter_: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        return self._fit(X, y, sample_weight)

    def _penalties(self, n_rows: int, weights: Any) -> list[dict[str, Any]]:
        total = n_rows if weights is None else float(weights.sum(dtype=np.float64))
        total = total if 0 < total < np.inf else 1  # the fit says what is wrong with the weights
        return [{"lasso": 2 * total * _checked_alpha(self.alpha)}]

    def _publish(self, X: Any, weights: Any) -> None:
        if isinstance(self.fit_, Fit):
            self.dual_gap_, self.n_iter_ = self._precision(_mean_gap(self.fit_)), 1
        else:
            self.dual_gap_ = np.array([_mean_gap(one) for one in self.fit_], self._precision)
            self.n_iter_ = [1] * len(self.fit_)


def _mean_gap(one: Fit) -> float:
    """On the scale of scikit-learn's objective."""
    if one.penalty is None:
        return 0.0
    return one.penalty.gap / (2 * one._record.solution.extent.total_weight)
