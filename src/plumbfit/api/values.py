"""Checks of single values that several options share."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from plumbfit.errors import OptionError, quoted


def checked_flag(option: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise OptionError(f"{option} must be True or False, not {quoted(value)}.")
    return bool(value)


def is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)
