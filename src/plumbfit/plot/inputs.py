"""Check what a plot was given, and open its rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from plumbfit.api.stream import Stream
from plumbfit.design.problem import WEIGHING
from plumbfit.errors import ArgumentTypeError, DataError, OptionError, quoted, suggestion
from plumbfit.inference import scatter
from plumbfit.inference.pointwise import Sweep, are_own_rows
from plumbfit.kernels.doubled import Array
from plumbfit.results import diagnostics, summary
from plumbfit.results.fit import Fit
from plumbfit.results.fits import ResponseFits
from plumbfit.results.grouped import GroupFits, WindowFits
from plumbfit.sources.options import read_options

NO_ROWS = "No row can be drawn: each lacks a value or has a level that the fit did not see."
_INSTEAD = {
    GroupFits: " Fit the rows of one group by themselves, or draw from fits.table().",
    WindowFits: " Use plot.rolling.",
    ResponseFits: " Choose one response, as in fits[0].",
    Stream: " Pass stream.fit().",
}


def checked(fit: Any) -> Fit:
    if not isinstance(fit, Fit):
        raise ArgumentTypeError(
            f"This plot takes one result of plumbfit.fit first, but it got a {type(fit).__name__}."
            + _INSTEAD.get(type(fit), "")
        )
    return fit


def labelled(given: Any) -> list[tuple[str, Any]]:
    """From one fit or history, a list of them, or a dict by their labels."""
    if isinstance(given, Mapping):
        found = [(str(name), item) for name, item in given.items()]
    else:
        items = list(given) if isinstance(given, list | tuple) else [given]
        found = list(zip(_names(items), items, strict=True))
    if not found:
        raise OptionError("There is nothing to draw. Give at least one fit.")
    return found


def _names(items: Sequence[Any]) -> list[str]:
    """Whatever tells them apart: the loss, the formula, or else a number."""
    if all(isinstance(item, Fit) for item in items):
        losses = [summary.loss_name(fit._record) for fit in items]
        for names in (losses, [fit.formula or "X" for fit in items]):
            if len(set(names)) == len(items):
                return names
    return [f"Fit {number + 1}" for number in range(len(items))]


def positions(names: Sequence[str], wanted: Any) -> list[int]:
    """Of one coefficient's name, or of several."""
    wanted = [wanted] if isinstance(wanted, str) else list(wanted)
    for name in wanted:
        if name not in names:
            raise OptionError(f"There is no coefficient {quoted(name)}. {suggestion(name, names)}")
    if not wanted:
        raise OptionError("There is nothing to draw. Name at least one coefficient.")
    return [names.index(name) for name in wanted]


def check_count(option: str, value: Any) -> None:
    if not isinstance(value, Integral) or not 0 <= int(value) <= 50:
        raise OptionError(f"{option} must be a whole number from 0 to 50, not {quoted(value)}.")


def has_leverage(fit: Fit) -> bool:
    return fit._record.solution.root is not None and fit._record.design.absorbed is None


def open_rows(
    fit: Fit, data: Any, y: Any, options: Mapping[str, Any], owner: Callable[..., Any]
) -> Sweep:
    """`options` are the weights, frequency and sigma as `diagnose` takes them, and for reading."""
    record, reading = checked(fit)._record, dict(options)
    given = {role.value: reading.pop(role.value, None) for role in WEIGHING}
    problem, _ = diagnostics.rows_again(record, data, y, given, read_options(reading, owner))
    sweep = Sweep(problem, record.solution, has_leverage(fit), fit._is_squared)
    sweep.leave_out_singletons(record.n_used)
    return sweep


def check_own_rows(fit: Fit, sweep: Sweep, signature: Array) -> None:
    n_used = fit._record.n_used
    if not are_own_rows(sweep, signature, n_used):
        reason = "the residuals are different"
        if signature[0] != n_used:
            reason = f"it used {n_used:,} rows, and here {signature[0]:,.0f} are usable"
        raise DataError(
            f"These are not the data of the fit: {reason}. Pass the same data, or fit again. "
            "For other rows, use plot.fitted, plot.effect or plot.residuals."
        )


@np.errstate(all="ignore")
def summarise(fit: Fit, sweep: Sweep, summaries: Sequence[scatter.Summary], own: bool) -> None:
    """If `own`, the rows must be those that the fit was made from."""
    signature = scatter.summarise(sweep, summaries)
    if own:
        check_own_rows(fit, sweep, signature)
    if not signature[0]:
        raise DataError(NO_ROWS)
