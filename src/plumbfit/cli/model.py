"""The options that describe a model, which `fit` and `check` share."""

import contextlib
from typing import Any

import plumbfit
from plumbfit.cli import options
from plumbfit.cli.options import option, switch
from plumbfit.errors import OptionError, check_choice

_LOSS_VALUES = {"huber": "delta", "quantile": "tau", "power": "power"}
_DESCENT = "gradient-descent"

_OF_FIT = [
    option("--weights", "COLUMN", "Precision weights; 0 removes a row."),
    option("--frequency", "COLUMN", "How often each row occurs."),
    option("--sigma", "COLUMN", "Known standard deviations of the response."),
    option("--loss", "NAME", "squared (default), absolute, huber, quantile or power."),
    option("--delta", "NUMBER", "Huber's threshold, in the units of y. Default: estimated.", float),
    option("--tau", "SHARE", "The level of the quantile loss, such as 0.9.", float),
    option("--power", "K", "The exponent of the power loss, from 1.5 up.", float),
    option("--cov", "KIND", "Standard errors: none, HC0 to HC3, cluster or HAC."),
    option("--cluster", "COLUMN", "Cluster the errors by it; twice for two ways.", multiple=True),
    option("--lags", "N", "For --cov HAC.", int),
    switch("--intercept/--no-intercept", "The default is what the formula says."),
    option("--missing", "MODE", "For incomplete rows: drop (default) or error."),
    option("--collinear", "MODE", "For dependent columns: min-norm (default), drop or error."),
    option("--ridge", "SIZE|cv", "A penalty on the squared slopes, or cv to choose it."),
    option("--lasso", "SIZE|cv", "A penalty on the slopes' sizes, or cv to choose it."),
    switch("--positive", "Keep slopes at or above 0."),
    option("--folds", "N|COLUMN", "For cv: how many (default 5), or a column of folds."),
    option("--solver", "NAME", f"auto (default), normal, qr, svd or {_DESCENT}."),
]
_OF_DESCENT = [
    option("--learning-rate", "RATE", "Gradient descent: a fixed rate.", float),
    option("--batch-size", "N", "Gradient descent: rows for each update.", int),
    option("--momentum", "SHARE", "Gradient descent: the share of the last update.", float),
    switch("--standardize/--no-standardize", "Standard units, for a penalty or gradient descent."),
    option("--steps", "N", "Gradient descent: take exactly this many steps.", int),
    option("--max-steps", "N", "Gradient descent: fail after this many.", int),
    option("--tolerance", "SIZE", "Gradient descent: when to stop.", float),
    option("--seed", "N", "For drawing folds, or for shuffling in gradient descent.", int),
]
OPTIONS = _OF_FIT + _OF_DESCENT


def keywords(arguments: dict[str, Any]) -> dict[str, Any]:
    """The library's keywords for the model options among a command's arguments."""
    given = options.given(arguments, _OF_FIT)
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

    descent = options.given(arguments, _OF_DESCENT)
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
