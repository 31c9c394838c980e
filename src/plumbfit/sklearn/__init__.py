"""Estimators for scikit-learn. Each keeps the whole `Fit` as its attribute `fit_`."""

from plumbfit.extras import require

require("sklearn", extra="sklearn")

from plumbfit.sklearn.linear import Lasso, LinearRegression, Ridge  # noqa: E402
from plumbfit.sklearn.regressor import Regressor  # noqa: E402

__all__ = ["Lasso", "LinearRegression", "Regressor", "Ridge"]
