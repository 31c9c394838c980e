"""The options of a fit, checked together before any data are read."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.design import formula as formulas
from plumbfit.errors import ArgumentTypeError, OptionError, check_choice, quoted
from plumbfit.inference.covariance import HC, KINDS
from plumbfit.losses import SQUARED, Absolute, Huber, Loss, Quantile, Squared, as_loss
from plumbfit.solvers.descent_settings import GradientDescent
from plumbfit.solvers.penalised.settings import MOST_FOLDS, Request
from plumbfit.solvers.routes import MOST_SPARSE_COLUMNS, SOLVERS
from plumbfit.sources.base import Role
from plumbfit.sources.frames import FrameTable, is_dask, is_frame
from plumbfit.sources.options import ReadOptions, read_options

Functions = Mapping[str, Callable[..., Any]]


@dataclass(slots=True)
class Plan:
    loss: Loss
    solver: str | GradientDescent
    collinear: str
    cov: str
    lags: int
    sides: dict[Role, Any]  # values, or the name of a column
    intercept: bool | None
    refuses_missing: bool
    functions: Functions
    reading: ReadOptions
    penalty: Request | None

    @property
    def is_squared(self) -> bool:
        return isinstance(self.loss, Squared)

    @property
    def is_plain(self) -> bool:
        """Least squares, weighted or not, as it is by default."""
        is_default = self.solver == "auto" and self.cov == "classical"
        return is_default and self.is_squared and self.penalty is None


def make_plan(
    reading: ReadOptions,
    formula: str | None,
    *,
    intercept: Any = None,
    weights: Any = None,
    frequency: Any = None,
    sigma: Any = None,
    loss: Any = "squared",
    cov: Any = None,
    cluster: Any = None,
    lags: Any = None,
    missing: Any = "drop",
    collinear: Any = "min-norm",
    solver: Any = "auto",
    ridge: Any = 0,
    lasso: Any = 0,
    standardize: Any = False,
    positive: Any = False,
    folds: Any = None,
    seed: Any = None,
    functions: Any = None,
) -> Plan:
    """From the keywords of `fit`."""
    check_choice("missing", missing, ("drop", "error"))
    check_choice("collinear", collinear, ("min-norm", "drop", "error"))
    intercept = None if intercept is None else _flag("intercept", intercept)
    loss = SQUARED if type(loss) is str and loss == "squared" else as_loss(loss)
    if not isinstance(solver, str) or solver != "auto":
        _check_solver(solver, loss)
    sides = {}
    if weights is not None:
        sides[Role.WEIGHTS] = weights
    if frequency is not None:
        sides[Role.FREQUENCY] = frequency
    if sigma is not None:
        if weights is not None or not isinstance(loss, Squared):
            raise OptionError(
                "sigma sets the weights of a least squares fit, so it goes with neither weights "
                "nor another loss. Leave out one of them."
            )
        sides[Role.SIGMA] = sigma
    if cluster is not None:
        sides |= _clusters(cluster)
    if loss is SQUARED and cov is None and lags is None and cluster is None:
        kind = "classical" if sigma is None else "known"
    else:
        kind = _covariance(cov, lags, loss, sides)
    plan = Plan(
        loss, solver, collinear, kind, int(lags or 0), sides, intercept, missing == "error",
        {} if functions is None else checked_functions(functions), reading, None,
    )  # fmt: skip
    is_default = type(ridge) is type(lasso) is int and standardize is positive is False
    if not is_default or ridge or lasso or folds is not None or seed is not None:
        _add_penalty(plan, ridge, lasso, standardize, positive, folds, seed)
    if formula is not None and "|" in formula and formulas.expand(formula).absorbed:
        _check_absorbed(plan)
    return plan


DEFAULTS: dict[str, Any] = make_plan.__kwdefaults__ or {}


def keyword_plan(options: Mapping[str, Any], owner: Callable[..., Any], formula: Any) -> Plan:
    """For a function that takes the keywords of `fit` as `**options`."""
    if not isinstance(formula, str):
        raise ArgumentTypeError(
            f'{owner.__name__} takes a formula first, such as "y ~ a + b", '
            f"not {type(formula).__name__}."
        )
    own = {name: value for name, value in options.items() if name in DEFAULTS}
    others = {name: value for name, value in options.items() if name not in DEFAULTS}
    return make_plan(read_options(others, owner, make_plan), formula, **own)


def _flag(option: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise OptionError(f"{option} must be True or False, not {quoted(value)}.")
    return bool(value)


def _is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _amount(option: str, value: Any) -> float | None:
    if isinstance(value, str) and value == "cv":
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= value <= 1e200:  # type: ignore[operator]
        raise OptionError(
            f'{option} must be "cv" or a number from 0 to 1e200, not {quoted(value)}.'
        )
    return float(value)


def _add_penalty(
    plan: Plan, ridge: Any, lasso: Any, standardize: Any, positive: Any, folds: Any, seed: Any
) -> None:
    request = Request(
        _amount("ridge", ridge), _amount("lasso", lasso), _flag("standardize", standardize),
        _flag("positive", positive), 5, 0,
    )  # fmt: skip
    if not request.is_validated and (folds is not None or seed is not None):
        raise OptionError('folds and seed go with ridge="cv" or lasso="cv". Leave them out.')
    if seed is not None:
        if not _is_whole(seed) or seed < 0:
            raise OptionError(f"seed must be a whole number from 0 up, not {quoted(seed)}.")
        request.seed = int(seed)
    if isinstance(folds, numbers.Number):
        if not _is_whole(folds) or not 2 <= folds <= MOST_FOLDS:  # type: ignore[operator]
            raise OptionError(
                f"folds must be a whole number from 2 to {MOST_FOLDS:,}, or give each row's fold, "
                f"not {quoted(folds)}."
            )
        request.n_folds = int(folds)  # type: ignore[call-overload]
    elif folds is not None:
        request.n_folds, plan.sides[Role.FOLD] = 0, folds
    if request.ridge == request.lasso == 0 and not request.positive:
        return
    what = "A penalty or a bound"
    if not plan.is_squared or plan.solver != "auto":
        raise OptionError(
            f'{what} goes only with loss="squared" and solver="auto". Leave out one of them.'
        )
    if plan.cov not in ("classical", "none") or plan.collinear != "min-norm":
        raise OptionError(
            f"{what} biases the coefficients, so no standard errors are valid, and it settles "
            "dependent columns itself. Leave out cov, cluster, sigma and collinear."
        )
    plan.penalty, plan.cov = request, "none"


def _check_absorbed(plan: Plan) -> None:
    if not plan.is_squared or plan.solver != "auto" or plan.penalty is not None:
        raise OptionError(
            "Effects can be absorbed only in least squares, with no penalty and no other solver. "
            "Put the factors among the terms, as in y ~ x + C(firm)."
        )
    if plan.cov not in ("classical", "none", "HC0", "HC1", "cluster"):
        option = "sigma" if plan.cov == "known" else f'cov="{plan.cov}"'
        raise OptionError(
            f'{option} is not available with absorbed effects. Use cov="HC1", cluster, or the '
            "classical errors."
        )


def check_sparse(plan: Plan, is_iterative: bool) -> None:
    if plan.solver in ("qr", "svd"):
        raise OptionError(f'solver="{plan.solver}" would make X dense. Use solver="auto".')
    is_usual = plan.is_squared and plan.solver == "auto" and plan.collinear != "drop"
    if is_iterative and not (is_usual and plan.cov in ("classical", "none")):
        raise OptionError(
            f"A sparse X of over {MOST_SPARSE_COLUMNS:,} columns is fitted by least squares alone, "
            'with or without a penalty. Leave out loss, solver, cov, sigma and collinear="drop".'
        )


def _check_solver(solver: Any, loss: Loss) -> None:
    if isinstance(solver, GradientDescent):
        if isinstance(loss, Quantile | Absolute):
            raise OptionError(
                "Gradient descent needs a smooth loss, and this one has a corner at 0, where it "
                'would never settle. Use solver="auto", which is exact, or loss="huber".'
            )
        return
    check_choice("solver", solver, SOLVERS)
    if not isinstance(loss, Squared):
        raise OptionError(f'solver="{solver}" solves only the squared loss. Use solver="auto".')


def _clusters(cluster: Any) -> dict[Role, Any]:
    """One or two columns: names, arrays, or the columns of a frame or a matrix."""
    if is_frame(cluster):
        table = FrameTable(cluster)
        columns = [table.column(name) for name in table.names]
    elif is_dask(cluster) and cluster.ndim == 2 and hasattr(cluster, "columns"):
        columns = [cluster[name] for name in cluster.columns]
    elif getattr(cluster, "ndim", 1) == 2:
        columns = list(cluster.T)
    elif (
        isinstance(cluster, list | tuple)
        and cluster
        and (
            (len(cluster) <= 3 and isinstance(cluster[0], str))
            or (hasattr(cluster[0], "__len__") and not isinstance(cluster[0], str))
        )
    ):
        columns = list(cluster)
    else:
        columns = [cluster]
    if not 1 <= len(columns) <= 2:
        raise OptionError(f"cluster takes one or two columns, not {len(columns)}.")
    return dict(zip((Role.CLUSTER, Role.SECOND_CLUSTER), columns, strict=False))


def _covariance(cov: Any, lags: Any, loss: Loss, sides: Mapping[Role, Any]) -> str:
    is_clustered, has_corner = Role.CLUSTER in sides, isinstance(loss, Quantile | Absolute)
    if cov is not None:
        check_choice("cov", cov, KINDS)
    elif is_clustered:
        cov = "cluster"
    if is_clustered != (cov == "cluster"):
        raise OptionError(
            f'cluster goes with cov="cluster", not with cov="{cov}". Leave out one of them.'
            if is_clustered
            else 'cov="cluster" needs to know the groups, as in cluster="firm".'
        )
    if (lags is not None) != (cov == "HAC"):
        raise OptionError('cov="HAC" and lags go together, as in cov="HAC", lags=4.')
    if cov == "HAC":
        if not _is_whole(lags) or int(lags) < 0:
            raise OptionError(f"lags must be a whole number from 0 up, not {quoted(lags)}.")
        if Role.FREQUENCY in sides:
            raise OptionError(
                'cov="HAC" needs rows in time order, which rows with a frequency do not have.'
            )
    if cov in HC and has_corner:
        raise OptionError(
            f'A quantile fit\'s own errors already allow for unequal spread. Leave out cov="{cov}".'
        )
    if cov in ("HC2", "HC3") and not isinstance(loss, Squared):
        raise OptionError(f'cov="{cov}" is defined only for the squared loss. Use cov="HC1".')
    if cov is not None:
        return cov
    if isinstance(loss, Squared):
        return "known" if Role.SIGMA in sides else "classical"
    return "nid" if has_corner else "huber" if isinstance(loss, Huber) else "HC0"


def checked_functions(functions: Any) -> Functions:
    if functions is None:
        return {}
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise ArgumentTypeError('functions must map names to functions, as in {"f": numpy.tanh}.')
    for name in ("C", "I", "offset"):
        if name in functions:
            raise OptionError(
                f"{name} is part of the formula language. Give your function another name."
            )
    return dict(functions)
