"""An estimator for any loss or formula."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from plumbfit.api.fitting import fit
from plumbfit.design import formula as formulas
from plumbfit.design import syntax
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.errors import ArgumentTypeError, OptionError
from plumbfit.inference import smearing
from plumbfit.kernels.doubled import Array
from plumbfit.sklearn.inputs import (
    by_position,
    fitting,
    is_table,
    note_columns,
    predicting,
    weights_of,
)
from plumbfit.sources.frames import FrameTable, is_frame

_OPTIONS = (
    "loss", "cov", "cluster", "lags", "collinear", "solver", "ridge", "lasso", "standardize",
    "positive", "folds", "seed", "functions",
)  # fmt: skip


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
        if self.formula is None:
            options |= {"intercept": self.fit_intercept, "missing": "error"}
            found = fitting(self, X, y, lambda X, y: fit(X, _one_column(y), **options))
        else:
            options["intercept"] = None if self.fit_intercept is True else self.fit_intercept
            found = fit(*self._with_response(self._columns(X, True), X, y), **options)
            if smearing.original_name(found._record.design) is None:
                raise OptionError(
                    f"Predictions of {found.response} cannot be brought back to the units of y. "
                    "Write a name or its logarithm on the left, or use TransformedTargetRegressor."
                )
        has_intercept = found._record.design.intercept
        self.fit_, self.coef_ = found, found.coef[has_intercept:].copy()
        self.intercept_ = found.coef[0] if has_intercept else 0.0
        return self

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
        left, _, right = (
            self.formula.partition("~") if "~" in self.formula else ("", "", self.formula)
        )
        if not left.strip():
            left = next(
                name for k in range(len(columns) + 1) if (name := "y" + "_" * k) not in columns
            )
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs, has_formula = tags.input_tags, self.formula is not None
        inputs.sparse = not has_formula
        inputs.allow_nan = inputs.string = inputs.categorical = has_formula
        return tags


def _one_column(y: Any) -> Any:
    return y if type(y) is np.ndarray and y.ndim == 1 else column_or_1d(y, warn=True)
