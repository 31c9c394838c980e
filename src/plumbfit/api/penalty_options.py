"""The options that ask for a penalty or a bound."""

from __future__ import annotations

import numbers
from typing import Any

from plumbfit.api.values import checked_flag, is_whole
from plumbfit.errors import OptionError, quoted
from plumbfit.solvers.penalised.settings import MOST_FOLDS, Request

_FOLDS = 5


def penalty_request(
    ridge: Any, lasso: Any, standardize: Any, positive: Any, folds: Any, seed: Any
) -> Request | None:
    """None if the options leave least squares as it is."""
    request = Request(
        ridge=_amount("ridge", ridge),
        lasso=_amount("lasso", lasso),
        standardize=checked_flag("standardize", standardize),
        positive=checked_flag("positive", positive),
        n_folds=_fold_count(folds),
        seed=0 if seed is None else _seed(seed),
    )
    if not request.is_validated and (folds is not None or seed is not None):
        raise OptionError('folds and seed go with ridge="cv" or lasso="cv". Leave them out.')
    return None if request.ridge == request.lasso == 0 and not request.positive else request


def _amount(option: str, value: Any) -> float | None:
    if isinstance(value, str) and value == "cv":
        return None
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not 0 <= (value.item() if hasattr(value, "item") else value) <= 1e200:
        raise OptionError(
            f'{option} must be "cv" or a number from 0 to 1e200, not {quoted(value)}.'
        )
    return float(value)


def _fold_count(folds: Any) -> int:
    """0 if `folds` gives each row's fold."""
    if folds is None or not isinstance(folds, numbers.Number):
        return _FOLDS if folds is None else 0
    count: Any = folds
    if not is_whole(count) or not 2 <= count <= MOST_FOLDS:
        raise OptionError(
            f"folds must be a whole number from 2 to {MOST_FOLDS:,}, or give each row's fold, "
            f"not {quoted(folds)}."
        )
    return int(count)


def _seed(seed: Any) -> int:
    if not is_whole(seed) or seed < 0:
        raise OptionError(f"seed must be a whole number from 0 up, not {quoted(seed)}.")
    return int(seed)
