"""Options that settle how a file or a column of text is read."""

from __future__ import annotations

import codecs
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

from plumbfit.errors import ArgumentTypeError, OptionError, check_choice, quoted, suggestion

# Keywords that people bring from other functions, and that no spelling check would lead back from.
_ELSEWHERE = {
    "by": "For a fit in each group, use fit_groups.",
    "window": "For a fit in each window, use fit_rolling.",
    "alpha": "A penalty is ridge or lasso, and the confidence of an interval is level.",
}


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """Each is None unless the user has set it."""

    sheet: str | int | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    na_values: Collection[str] | None = None
    dayfirst: bool | None = None
    columns: Collection[str] | None = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))
        if self.dayfirst not in (None, True, False):
            raise OptionError(f"dayfirst must be True or False, not {quoted(self.dayfirst)}.")
        if self.sheet is not None and type(self.sheet) not in (str, int):
            raise OptionError(f"sheet must be a name or a number, not {quoted(self.sheet)}.")
        if self.delimiter is not None and self.delimiter not in list(",;\t| :~^"):
            raise OptionError(
                f"delimiter={quoted(self.delimiter)} is not known. "
                "Use a tab, a space, or one of , ; | : ~ ^"
            )
        for option in ("na_values", "columns"):
            value = getattr(self, option)
            if value is not None:
                many = isinstance(value, Collection) and not isinstance(value, str)
                object.__setattr__(self, option, tuple(map(str, value if many else [value])))
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except (LookupError, TypeError, ValueError):
                raise OptionError(
                    f"encoding={quoted(self.encoding)} is not known. "
                    "Use one of Python's names, such as 'cp1250' or 'shift_jis'."
                ) from None


DEFAULTS = ReadOptions()


def read_options(given: Mapping[str, Any], *owners: Callable[..., Any]) -> ReadOptions:
    """From the keywords that a function, and those it passes them on to, do not name."""
    if not given:
        return DEFAULTS
    known = [field.name for field in fields(ReadOptions)]
    for name in given:
        if name not in known:
            own = [
                p.name
                for owner in owners
                for p in inspect.signature(owner).parameters.values()
                if p.kind == p.KEYWORD_ONLY
            ]
            raise ArgumentTypeError(
                f"{owners[0].__name__} has no option {quoted(name)}. "
                + (_ELSEWHERE.get(name) or suggestion(name, own + known))
            )
    return ReadOptions(**given)
