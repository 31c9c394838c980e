"""Turn the plain dataclasses of a record into strict JSON values and back, guided by their types.

Reading checks every type, and builds only the classes that the annotations name.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np

from plumbfit.kernels.doubled import Array, Doubled, Indices, Mask

_UNIONS = (typing.Union, types.UnionType)
_WORDS = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_ARRAYS: dict[Any, tuple[type, set[type]]] = {
    Array: (np.float64, {float, int}),
    Indices: (np.intp, {int}),
    Mask: (np.bool_, {bool}),
}


class Malformed(ValueError):
    """Its text is the place in the file."""


field_types = functools.cache(typing.get_type_hints)


def encode(value: Any) -> Any:
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, np.ndarray):
        if value.ndim == 2:  # a triangular matrix takes half the room without its trailing zeros
            ends = ((value != 0) * np.arange(1, value.shape[1] + 1)).max(axis=1, initial=0)
            rows = [encode(row[:end]) for row, end in zip(value, ends.tolist(), strict=True)]
            return {"columns": value.shape[1], "rows": rows}
        return value.tolist() if np.isfinite(value).all() else encode(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if dataclasses.is_dataclass(value):
        return {
            field.name: encode(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


@functools.cache
def _parts(kind: Any) -> tuple[Any, tuple[Any, ...], Any]:
    return typing.get_origin(kind), typing.get_args(kind), _ARRAYS.get(kind)


def decode(kind: Any, value: Any, place: str) -> Any:
    if type(value) is kind and kind is not int:
        return value
    origin, arguments, array = _parts(kind)
    if array is not None:
        return _array(array, value, place)
    if value is None and origin in _UNIONS and type(None) in arguments:
        return None
    if origin in _UNIONS:
        if Doubled in arguments and isinstance(value, dict) and "hi" in value:
            return decode(Doubled, value, place)
        failure = None
        for option in arguments:
            try:
                return decode(option, value, place)
            except Malformed as error:
                failure = failure or error
        raise failure or Malformed(place)
    if hasattr(kind, "__dataclass_fields__") and isinstance(value, dict):
        hints = field_types(kind)
        if set(value) == set(hints):
            return kind(**{k: decode(hints[k], v, f"{place}.{k}") for k, v in value.items()})
    elif origin is list and isinstance(value, list):
        return [decode(arguments[0], item, place) for item in value]
    elif origin in (dict, Mapping) and isinstance(value, dict):
        return {key: decode(arguments[1], item, place) for key, item in value.items()}
    elif kind is float and (type(value) is int or (type(value) is str and value in _WORDS)):
        return _WORDS[value] if isinstance(value, str) else float(value)
    elif kind is int and type(value) is int and abs(value) >= 2**64:
        raise Malformed(place)  # no count is so large
    elif type(value) is kind or (kind is Any and type(value) in (str, bool, int, float)):
        return value
    raise Malformed(place)


def _array(kind: tuple[type, set[type]], value: Any, place: str) -> Any:
    dtype, allowed = kind
    is_real = dtype is np.float64
    if is_real and isinstance(value, dict) and set(value) == {"columns", "rows"}:
        rows, width = (
            decode(list[Array], value["rows"], place),
            decode(int, value["columns"], place),
        )
        fits = all(row.ndim == 1 and len(row) <= width for row in rows)
        if not fits or not 0 <= width * max(1, len(rows)) <= 2**30:
            raise Malformed(place)
        matrix = np.zeros((len(rows), width))
        for target, row in zip(matrix, rows, strict=True):
            target[: len(row)] = row
        return matrix
    if not isinstance(value, list):
        raise Malformed(place)
    if not set(map(type, value)) <= allowed:
        if not is_real:
            raise Malformed(place)
        value = decode(list[float], value, place)
    return np.array(value, dtype=dtype)
