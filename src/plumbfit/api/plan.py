"""The options of a fit, checked together before any data are read."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from plumbfit.errors import ArgumentTypeError, OptionError, check_choice, quoted
from plumbfit.inference.covariance import HC, KINDS
from plumbfit.losses import SQUARED, Absolute, Huber, Loss, Quantile, Squared, as_loss
from plumbfit.solvers.descent_settings import GradientDescent
from plumbfit.solvers.routes import SOLVERS
from plumbfit.sources.base import Role
from plumbfit.sources.frames import FrameTable, is_frame

Functions = Mapping[str, Callable[..., Any]]


@dataclass(slots=True)
class Plan:
    loss: Loss
    solver: str | GradientDescent
    collinear: str
    cov: str
    lags: int
    sides: dict[Role, Any]  # values, or the name of a column


def make_plan(
    loss: Any,
    solver: Any,
    collinear: str,
    cov: Any,
    lags: Any,
    cluster: Any,
    weights: Any,
    frequency: Any,
    sigma: Any,
) -> Plan:
    check_choice("collinear", collinear, ("min-norm", "drop", "error"))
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
        return Plan(loss, solver, collinear, "classical" if sigma is None else "known", 0, sides)
    return Plan(loss, solver, collinear, _covariance(cov, lags, loss, sides), int(lags or 0), sides)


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
        if isinstance(lags, bool) or not isinstance(lags, numbers.Integral) or int(lags) < 0:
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
