"""What commands print: messages in the command line's terms, JSON, and progress."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import re
import sys
import time
from collections.abc import Iterator
from typing import Any

_QUIET_SECONDS = 0.5
_NAMES = (
    "collinear|missing|solver|encoding|delimiter|decimal|na_values|dayfirst|columns|sheet|intercept"
    "|loss|cov|cluster|lags|weights|sigma|ridge|lasso|folds|standardize"
)
_KEYWORD = re.compile(
    rf"""(?:, (?=lags))?(?<![\w'`])({_NAMES})=(\[.*?\]|"[^"]*"|'[^']*'|Huber\(.*?\)|\.\.\.|\w+)"""
)
_SWITCHES = {
    "dayfirst=True": "--dayfirst",
    "dayfirst=False": "--monthfirst",
    "intercept=True": "--intercept",
    "intercept=False": "--no-intercept",
    "standardize=True": "--standardize",
    "sigma=...": "--weights COLUMN",
    "weights=...": "--weights COLUMN",
}


def as_flags(message: str) -> str:
    """The library's `decimal=","` becomes `--decimal ","`, so that a remedy can be pasted."""

    def flag(match: re.Match[str]) -> str:
        name, value = match[1], match[2].strip("[]")
        if name == "columns":
            value = re.sub(r'[" ]', "", value)
        elif re.fullmatch(r'"[\w-]+"', value):
            value = value[1:-1]
        value = re.sub(r"Huber\(delta=(.*)\)", r"huber --delta \1", value)
        text = _SWITCHES.get(match[0], f"--{name.replace('_', '-')} {value}")
        return " " + text if match[0].startswith(",") else text

    message = _KEYWORD.sub(flag, message)
    message = re.sub(rf"^(?=({_NAMES}|level|seed) must )", "--", message)
    if message.startswith("Gradient descent"):
        message = re.sub(
            r"learning_rate|max_steps|(?<=pass )steps",
            lambda m: "--" + m[0].replace("_", "-"),
            message,
        )
    return message


def print_json(content: dict[str, Any]) -> None:
    """Strict JSON, in which a number that is not finite is null."""

    def plain(value: Any) -> Any:
        if getattr(getattr(value, "dtype", None), "kind", "") == "f" and value.ndim:
            cells = value.astype(object)
            cells[~(abs(value) < math.inf)] = None
            return cells.tolist()
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, float | int | str | None):
            return None if isinstance(value, float) and not math.isfinite(value) else value
        if dataclasses.is_dataclass(value):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            value |= {"remedy": as_flags(value["remedy"])} if "remedy" in value else {}
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return [plain(item) for item in value]

    # A line for each key. Indenting each number would take five times as long.
    strict = json.JSONEncoder(allow_nan=False).encode
    lines = (f"  {strict(key)}: {strict(plain(value))}" for key, value in content.items())
    print("{", ",\n".join(lines), "}", sep="\n")


@contextlib.contextmanager
def progress_bar() -> Iterator[None]:
    """Shown in a terminal, once reading has gone on for a moment."""
    from plumbfit.sources.progress import watcher

    began, bar, passes = time.monotonic(), None, 1

    def watch(share: float | None) -> None:
        nonlocal bar, passes
        if bar is None and time.monotonic() - began > _QUIET_SECONDS and share != 1:
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            stack.enter_context(bar).add_task("Reading", total=None)
        if bar is not None and share is not None:
            label = "Reading" if passes == 1 else f"Reading, pass {passes}"
            bar.update(bar.task_ids[0], description=label, total=1, completed=share)
        passes += share == 1

    with contextlib.ExitStack() as stack:
        if sys.stderr.isatty():
            stack.callback(watcher.reset, watcher.set(watch))
        yield
