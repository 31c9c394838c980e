"""The options of a fit, checked together before any data are read."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from plumbfit.api.covariance_options import cluster_sides, covariance_kind
from plumbfit.api.penalty_options import penalty_request
from plumbfit.api.values import checked_flag
from plumbfit.design import formula as formulas
from plumbfit.errors import ArgumentTypeError, OptionError, check_choice
from plumbfit.losses import SQUARED, Absolute, Loss, Quantile, Squared, as_loss
from plumbfit.solvers.descent_settings import GradientDescent
from plumbfit.solvers.penalised.settings import Request
from plumbfit.solvers.routes import MOST_SPARSE_COLUMNS, SOLVERS
from plumbfit.sources.base import Role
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
    intercept = None if intercept is None else checked_flag("intercept", intercept)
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
        sides |= cluster_sides(cluster)
    if loss is SQUARED and cov is None and lags is None and cluster is None:
        kind = "classical" if sigma is None else "known"
    else:
        kind = covariance_kind(cov, lags, loss, sides)
    plan = Plan(
        loss, solver, collinear, kind, int(lags or 0), sides, intercept, missing == "error",
        {} if functions is None else checked_functions(functions), reading, None,
    )  # fmt: skip
    is_default = type(ridge) is type(lasso) is int and standardize is positive is False
    if not is_default or ridge or lasso or folds is not None or seed is not None:
        request = penalty_request(ridge, lasso, standardize, positive, folds, seed)
        if request is not None:
            _add_penalty(plan, request, folds)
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


def _add_penalty(plan: Plan, request: Request, folds: Any) -> None:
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
    if not request.n_folds:
        plan.sides[Role.FOLD] = folds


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
