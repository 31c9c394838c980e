"""Arguments by scikit-learn's rules, without the cost of its checks where they would all pass."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from plumbfit.errors import ArgumentTypeError, DataError
from plumbfit.kernels.doubled import Array
from plumbfit.sources.columns import library_of
from plumbfit.sources.frames import check_aligned, pandas_index
from plumbfit.sources.sparse import is_sparse

Result = TypeVar("Result")

_RULES = {"accept_sparse": ["csr", "csc", "coo"], "dtype": [np.float64, np.float32]}
_FIT_IN_FLOAT32 = {"float32", "float16", "int16", "uint16", "int8", "uint8", "bool", "boolean"}


def _is_plain(values: Any, ndim: tuple[int, ...]) -> bool:
    is_array = type(values) is np.ndarray and values.dtype.kind in "fiub"
    return is_array and values.ndim in ndim and values.size > 0


@functools.lru_cache(maxsize=256, typed=True)
def _check_values(kind: Any, *values: Any) -> None:
    kind(**dict(zip(kind.__init__.__kwdefaults__, values, strict=True)))._validate_params()


def check_parameters(estimator: Any, kind: Any) -> None:
    """The keyword parameters of scikit-learn's `kind`. Its check takes longer than a small fit."""
    try:
        _check_values(kind, *map(vars(estimator).get, kind.__init__.__kwdefaults__))
        return
    except TypeError:  # a value is invalid, or cannot be remembered
        pass
    estimator._validate_params()


def all_or_nothing(estimator: Any, work: Callable[..., Result], *arguments: Any) -> Result:
    """If the work fails, the estimator is left as it was."""
    before = vars(estimator).copy()
    try:
        return work(*arguments)
    except BaseException:
        estimator.__dict__ = before
        raise


def precision_of(X: Any) -> type[np.floating[Any]]:
    """The type of scikit-learn's results for these rows."""
    if hasattr(X, "dtype"):
        return np.float32 if X.dtype == np.float32 else np.float64
    names = {str(dtype).lower() for dtype in X.dtypes}
    is_single = "float32" in names and names <= _FIT_IN_FLOAT32
    return np.float32 if is_single else np.float64


def is_table(X: Any) -> bool:
    return library_of(X) in ("pandas", "polars") and len(getattr(X, "shape", ())) == 2


def note_columns(estimator: Any, X: Any, reset: bool) -> None:
    """Keep the count and the names of the columns, or hold new rows to them."""
    known = vars(estimator)
    if type(X) is np.ndarray and "feature_names_in_" not in known:
        if reset:
            known["n_features_in_"] = X.shape[1]
        if known.get("n_features_in_") == X.shape[1]:
            return
    validate_data(estimator, X, reset=reset, skip_check_array=True)


def by_position(X: Any, values: Any, what: str) -> Any:
    """Without its pandas index. The rows of X in another order are refused, not paired wrongly."""
    ours, theirs = pandas_index(X), pandas_index(values)
    if theirs is None:
        return values
    differs = ours is not None and not ours.equals(theirs)
    if differs and ours.isin(theirs).all() and theirs.isin(ours).all():
        check_aligned({what: values}, ours, "X")
    return values.to_numpy()


def weights_of(X: Any, sample_weight: Any) -> Any:
    if sample_weight is None or _is_plain(sample_weight, (1,)):
        return sample_weight
    if isinstance(sample_weight, numbers.Real):
        return np.full(X.shape[0] if hasattr(X, "shape") else len(X), float(sample_weight))
    values = by_position(X, sample_weight, "sample_weight")
    return check_array(values, ensure_2d=False, dtype=np.float64, input_name="sample_weight")


def fitting(estimator: Any, X: Any, y: Any, work: Callable[[Any, Any], Result]) -> Result:
    """`work(X, y)`. The fit checks the values, so scikit-learn sees only what it refuses."""
    if type(y) is not np.ndarray:
        y = by_position(X, y, "y")
        y = y.to_numpy() if library_of(y) == "polars" else y
    has_rows = _is_plain(X, (2,)) or (is_table(X) and 0 not in X.shape)
    if has_rows and _is_plain(y, (1, 2)):
        note_columns(estimator, X, True)
        try:
            return work(X, y)
        except (DataError, ArgumentTypeError):
            pass
    X, y = validate_data(estimator, X, y, y_numeric=True, multi_output=True, **_RULES)
    return work(X, y.toarray() if is_sparse(y) else y)


def predicting(estimator: Any, X: Any, work: Callable[[Any], Array]) -> Array:
    if "fit_" not in vars(estimator):
        check_is_fitted(estimator, "fit_")
    is_named = is_table(X) and "feature_names_in_" in vars(estimator)
    if _is_plain(X, (2,)) or (is_named and X.shape[0]):
        note_columns(estimator, X, False)
        try:
            values = work(X)
            if math.isfinite(np.add.reduce(values, None)):
                return values
        except (DataError, ArgumentTypeError):
            pass
    return work(validate_data(estimator, X, reset=False, **_RULES))
