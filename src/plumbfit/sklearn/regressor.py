"""An estimator for any loss or formula."""

from __future__ import annotations

import re
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
)

from plumbfit.api.fitting import fit
from plumbfit.design import formula as formulas
from plumbfit.design import syntax
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.errors import ArgumentTypeError, OptionError
from plumbfit.inference import smearing
from plumbfit.kernels.doubled import Array
from plumbfit.results.fit import Fit
from plumbfit.sklearn.inputs import (
    all_or_nothing,
    by_position,
    fitting,
    is_table,
    note_columns,
    predicting,
    weights_of,
)
from plumbfit.sources.arrays import read_vector
from plumbfit.sources.frames import FrameTable, is_frame

_OPTIONS = (
    "loss", "cov", "cluster", "lags", "collinear", "solver", "ridge", "lasso", "standardize",
    "positive", "folds", "seed", "functions",
)  # fmt: skip
_SIDES = re.compile(r"(?:((?:`[^`]*`|[^`'\"~])*)~)?(.*)", re.S)  # a quoted ~ divides nothing


class Regressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """`plumbfit.fit` as an estimator. Its options mean the same here.

    Args:
        formula: Over the columns of X, which in an array are x0, x1 and so on. The left side may be
            left out. Else it is a name or its logarithm, and y holds the values for that name.
            Predictions are always in the units of y. Rows with gaps are left out of the fit.
    """

    def __init__(
        self,
        formula: str | None = None,
        *,
        loss: Any = "squared",
        fit_intercept: bool = True,
        cov: str | None = None,
        cluster: Any = None,
        lags: int | None = None,
        collinear: str = "min-norm",
        solver: Any = "auto",
        ridge: float | str = 0,
        lasso: float | str = 0,
        standardize: bool = False,
        positive: bool = False,
        folds: Any = None,
        seed: int | None = None,
        functions: Any = None,
    ) -> None:
        given = locals()
        for name in ("formula", "fit_intercept", *_OPTIONS):
            setattr(self, name, given[name])

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        options = {name: getattr(self, name) for name in _OPTIONS}
        options["weights"] = weights_of(X, sample_weight)
        route = self._fit_matrix if self.formula is None else self._fit_formula
        self.fit_ = all_or_nothing(self, route, X, y, options)
        return self

    def _fit_matrix(self, X: Any, y: Any, options: dict[str, Any]) -> Fit:
        options |= {"intercept": self.fit_intercept, "missing": "error"}
        return fitting(self, X, y, lambda X, y: fit(X, _one_column(y), **options))

    def _fit_formula(self, X: Any, y: Any, options: dict[str, Any]) -> Fit:
        options["intercept"] = None if self.fit_intercept is True else self.fit_intercept
        found = fit(*self._with_response(self._columns(X, True), X, y), **options)
        if smearing.original_name(found._record.design) is None:
            raise OptionError(
                f"Predictions of {found.response} cannot be brought back to the units of y. "
                "Write a name or its logarithm on the left, or use TransformedTargetRegressor."
            )
        return found

    @property
    def coef_(self) -> Array:
        """For each of `fit_.names` but the intercept. Like the fit, it cannot be changed."""
        return self.fit_.coef[self.fit_._record.design.intercept :]

    @property
    def intercept_(self) -> float:
        return self.fit_.coef[0] if self.fit_._record.design.intercept else 0.0

    def _columns(self, X: Any, reset: bool) -> dict[str, Any]:
        if not is_frame(X):
            X = check_array(X, dtype=None, ensure_all_finite=False)
        elif not reset or not is_table(X):  # a formula finds its columns by name, in any order
            table = FrameTable(X)
            return {str(name): table.column(table.find(name)) for name in table.names}
        note_columns(self, X, reset)
        if is_frame(X):
            return self._columns(X, False)
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(X.shape[1])])
        return dict(zip(names, X.T, strict=True))

    def _with_response(self, columns: dict[str, Any], X: Any, y: Any) -> tuple[str, dict[str, Any]]:
        if not isinstance(self.formula, str):
            raise ArgumentTypeError('formula must be text, such as "a + log(b) + group".')
        left, right = _SIDES.findall(self.formula)[0]
        if not left.strip():
            if y is None:
                raise ArgumentTypeError("The formula has no left side, so pass y.")
            left = "y"
            while left in columns:
                left += "_"
        text = f"{left.strip()} ~ {right.strip()}"
        if y is None:
            return text, columns
        name = syntax.columns_in(formulas.expand(text).response)[0]
        return text, columns | {name: _one_column(by_position(X, y, "y"))}

    def predict(self, X: Any) -> Array:
        check_is_fitted(self, "fit_")
        if not isinstance(self.fit_._record.design, FormulaDesign):
            return predicting(self, X, self.fit_.predict)
        return self.fit_.predict(self._columns(X, False), original_units=True)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R² in the units of y. As in `fit`, a formula can find y in X, and leaves out gaps."""
        predicted, design = self.predict(X), self.fit_._record.design
        if not isinstance(design, FormulaDesign):
            return r2_score(y, predicted, sample_weight=sample_weight)
        if y is None:
            table = FrameTable(self._columns(X, False))
            y = table.column(table.find(syntax.columns_in(design.formula.response)[0]))
        y = read_vector(_one_column(by_position(X, y, "y")), "y")[:]
        check_consistent_length(y, predicted, weights := weights_of(X, sample_weight))
        rows = ~np.isnan(y - predicted)
        weights = None if weights is None else weights[rows]
        return r2_score(y[rows], predicted[rows], sample_weight=weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs, has_formula = tags.input_tags, self.formula is not None
        inputs.sparse = not has_formula
        inputs.allow_nan = inputs.string = inputs.categorical = has_formula
        return tags


def _one_column(y: Any) -> Any:
    return y if type(y) is np.ndarray and y.ndim == 1 else column_or_1d(y, warn=True)
