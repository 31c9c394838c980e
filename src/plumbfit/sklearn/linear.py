"""scikit-learn's own three estimators, with their parameters, and plumbfit's fits behind them.

The parameters that steer scikit-learn's iterations are accepted and have no effect, since every
fit here goes to the optimum.
"""

from __future__ import annotations

import numbers
from typing import Any, Self

import numpy as np
from sklearn import linear_model

from plumbfit.api.fitting import fit
from plumbfit.errors import OptionError, count, quoted
from plumbfit.inference.spectrum import of_rows, singular_values
from plumbfit.kernels.doubled import Array
from plumbfit.results.fit import Fit
from plumbfit.results.fits import ResponseFits
from plumbfit.sklearn.inputs import fitting, predicting, weights_of
from plumbfit.sources.sparse import is_sparse


class _Linear:
    fit_intercept: bool
    positive: bool
    fit_: Any

    _keeps_one_column = False  # whether y of one column gives coef_ of one row

    def _penalties(self, total_weight: float) -> list[dict[str, Any]]:
        """One for all responses, or one for each."""
        return [{}]

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        weights = weights_of(X, sample_weight)
        options = {"intercept": self.fit_intercept, "positive": self.positive, "weights": weights}

        def work(X: Any, y: Any) -> None:
            total = float(len(y) if weights is None else abs(np.nansum(weights)))
            penalties = self._penalties(total if total < np.inf else 1.0)
            if len(penalties) == 1:
                self.fit_ = fit(X, y, missing="error", **options, **penalties[0])
            elif y.shape[1:] == (len(penalties),):
                pairs = zip(y.T, penalties, strict=True)
                self.fit_ = ResponseFits(
                    [fit(X, v, missing="error", **options, **p) for v, p in pairs]
                )
            else:
                raise OptionError(
                    f"alpha has {count(len(penalties), 'value')}, but y has the shape {y.shape}. "
                    "Give one value, or one for each column of y."
                )
            self._publish(X, y, weights)

        fitting(self, X, y, work)
        return self

    def _coefficients(self) -> tuple[Array, Any]:
        coef = self.fit_.coef
        if coef.shape[-1] > vars(self)["n_features_in_"]:
            return coef[..., 1:].copy(), coef[..., 0].copy()[()]
        return coef.copy(), 0.0

    def _publish(self, X: Any, y: Any, weights: Any) -> None:
        self.coef_, self.intercept_ = self._coefficients()
        if y.shape[1:] == (1,):
            self.coef_ = self.coef_[None] if self._keeps_one_column else self.coef_
            self.intercept_ = np.array([self.intercept_]) if self.fit_intercept else 0.0

    def _each(self) -> list[Fit]:
        return [self.fit_] if isinstance(self.fit_, Fit) else list(self.fit_)

    def _is_as_fitted(self) -> bool:
        """People do set `coef_` by hand, and expect predictions to follow."""
        coef, intercept = self._coefficients()
        is_same = np.array_equal(coef.ravel(), np.ravel(self.coef_))
        return is_same and bool(np.all(intercept == self.intercept_))

    def predict(self, X: Any) -> Array:
        """One prediction for each row, or one row of them where y had several columns."""
        if "fit_" not in vars(self) or not self._is_as_fitted():
            return super().predict(X)  # type: ignore[misc]
        values = predicting(self, X, self.fit_.predict)
        return values[:, None] if values.ndim < self.coef_.ndim else values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.sparse, tags.array_api_support = True, False
        return tags


class LinearRegression(_Linear, linear_model.LinearRegression):  # type: ignore[misc]
    """Least squares. Dependent columns get the shortest solution."""

    _keeps_one_column = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(X, y, sample_weight)

    def _publish(self, X: Any, y: Any, weights: Any) -> None:
        super()._publish(X, y, weights)
        record = self._each()[0]._record
        self.rank_ = record.solution.rank - record.design.intercept
        # A fit with more columns than rows keeps no factor to find them from later.
        is_lost = record.solution.root is None and not self.positive and not is_sparse(X)
        self._singular = of_rows(X, weights, self.fit_intercept) if is_lost else None

    @property
    def singular_(self) -> Array:
        """The singular values of X, centred if there is an intercept."""
        record = self._each()[0]._record
        if record.solution.root is not None:
            return singular_values(record.solution, record.design.intercept)
        if self._singular is None:
            raise AttributeError(
                "singular_ is not kept with positive=True, or for a wide sparse X."
            )
        return self._singular


def _checked_alpha(alpha: Any) -> float:
    if not isinstance(alpha, numbers.Real) or not 0 <= float(alpha) < np.inf:
        raise OptionError(f"alpha must be a finite number from 0 up, not {quoted(alpha)}.")
    return float(alpha)


class Ridge(_Linear, linear_model.Ridge):  # type: ignore[misc]
    """Minimises the sum of the squared residuals plus alpha times that of the squared slopes."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(X, y, sample_weight)

    def _penalties(self, total_weight: float) -> list[dict[str, Any]]:
        alphas = [self.alpha] if np.isscalar(self.alpha) else np.ravel(self.alpha)
        return [{"ridge": _checked_alpha(alpha)} for alpha in alphas]

    def _publish(self, X: Any, y: Any, weights: Any) -> None:
        super()._publish(X, y, weights)
        self.n_iter_, self.solver_ = np.ones(len(self._each()), dtype=np.int32), "cholesky"


class Lasso(_Linear, linear_model.Lasso):  # type: ignore[misc]
    """Minimises half the mean squared residual plus alpha times the sum of the slopes' sizes."""

    dual_gap_: Any
    n_iter_: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        return self._fit(X, y, sample_weight)

    def _penalties(self, total_weight: float) -> list[dict[str, Any]]:
        return [{"lasso": 2 * total_weight * _checked_alpha(self.alpha)}]

    def _publish(self, X: Any, y: Any, weights: Any) -> None:
        super()._publish(X, y, weights)
        gaps = [
            0.0
            if f.penalty is None
            else f.penalty.gap / (2 * f._record.solution.extent.total_weight)
            for f in self._each()
        ]
        is_one = isinstance(self.fit_, Fit)
        self.dual_gap_, self.n_iter_ = (gaps[0], 1) if is_one else (np.array(gaps), [1] * len(gaps))
