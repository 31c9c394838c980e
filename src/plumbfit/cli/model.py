"""The options that describe a model, which `fit` and `check` share."""

import contextlib
from typing import Annotated, Any

from typer import Option

import plumbfit
from plumbfit.errors import OptionError, check_choice

_LOSS_VALUES = {"huber": "delta", "quantile": "tau", "power": "power"}
_DESCENT = "gradient-descent"


def _option(kind: Any, metavar: str, text: str) -> Any:
    return Annotated[kind | None, Option(metavar=metavar, help=text)]


_TYPES = {
    "weights": _option(str, "COLUMN", "Precision weights; 0 removes a row."),
    "frequency": _option(str, "COLUMN", "How often each row occurs."),
    "sigma": _option(str, "COLUMN", "Known standard deviations of the response."),
    "loss": _option(str, "NAME", "squared (default), absolute, huber, quantile or power."),
    "delta": _option(float, "NUMBER", "Huber's threshold, in the units of y. Default: estimated."),
    "tau": _option(float, "SHARE", "The level of the quantile loss, such as 0.9."),
    "power": _option(float, "K", "The exponent of the power loss, from 1.5 up."),
    "cov": _option(str, "KIND", "Standard errors: none, HC0 to HC3, cluster or HAC."),
    "cluster": _option(
        list[str], "COLUMN", "Cluster the errors by it; give it twice for two ways."
    ),
    "lags": _option(int, "N", "For --cov HAC."),
    "intercept": Annotated[bool | None, Option(help="The default is what the formula says.")],
    "missing": _option(str, "MODE", "For incomplete rows: drop (default) or error."),
    "collinear": _option(str, "MODE", "For dependent columns: min-norm (default), drop or error."),
    "ridge": _option(str, "SIZE|cv", "A penalty on the squared slopes, or cv to choose it."),
    "lasso": _option(str, "SIZE|cv", "A penalty on the slopes' sizes, or cv to choose it."),
    "positive": Annotated[bool | None, Option("--positive", help="Keep slopes at or above 0.")],
    "folds": _option(str, "N|COLUMN", "For cv: how many (default 5), or a column of folds."),
    "solver": _option(str, "NAME", f"auto (default), normal, qr, svd or {_DESCENT}."),
}
_DESCENT_TYPES = {
    "learning_rate": _option(float, "RATE", "Gradient descent: a fixed rate."),
    "batch_size": _option(int, "N", "Gradient descent: rows for each update."),
    "momentum": _option(float, "SHARE", "Gradient descent: the share of the last update."),
    "standardize": Annotated[
        bool | None, Option(help="Standard units, for a penalty or for gradient descent.")
    ],
    "steps": _option(int, "N", "Gradient descent: take exactly this many steps."),
    "max_steps": _option(int, "N", "Gradient descent: fail after this many."),
    "tolerance": _option(float, "SIZE", "Gradient descent: when to stop."),
    "seed": _option(int, "N", "For drawing folds, or for shuffling in gradient descent."),
}
OPTIONS = _TYPES | _DESCENT_TYPES


def keywords(arguments: dict[str, Any]) -> dict[str, Any]:
    """The library's keywords for the model options among a command's arguments."""
    given = {name: arguments[name] for name in _TYPES if arguments[name] is not None}
    values = {loss: given.pop(flag) for loss, flag in _LOSS_VALUES.items() if flag in given}
    loss = given.setdefault("loss", next(iter(values), "squared"))
    if loss.replace("_", "-") != "mean-error":  # which the library explains
        check_choice("loss", loss, ("squared", "absolute", *_LOSS_VALUES))
    if stray := [name for name in values if name != loss]:
        raise OptionError(f"--{_LOSS_VALUES[stray[0]]} goes with --loss {stray[0]}, not {loss}.")
    if values:
        given["loss"] = getattr(plumbfit, loss.capitalize())(values[loss])
    elif loss in ("quantile", "power"):
        raise OptionError(f"--loss {loss} needs --{_LOSS_VALUES[loss]}.")

    descent = {name: arguments[name] for name in _DESCENT_TYPES if arguments[name] is not None}
    if given.keys() & {"ridge", "lasso", "positive"}:
        given |= {name: descent.pop(name) for name in ("standardize", "seed") if name in descent}
    for name, kind in (("ridge", float), ("lasso", float), ("folds", int)):
        with contextlib.suppress(KeyError, ValueError):  # the library explains a wrong word
            given[name] = kind(given[name])
    solver = given.get("solver", _DESCENT if descent else "auto")
    check_choice("solver", solver, ("auto", "normal", "qr", "svd", _DESCENT))
    if solver == _DESCENT:
        given["solver"] = plumbfit.GradientDescent(**descent)
    elif descent:
        raise OptionError(
            f"--{next(iter(descent)).replace('_', '-')} goes with --solver {_DESCENT}."
        )
    return given
