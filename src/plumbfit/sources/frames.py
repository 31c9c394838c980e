"""Tables in memory: pandas, polars and Arrow frames, dicts, and record arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from plumbfit.errors import DataError, count, quoted
from plumbfit.kernels.threads import cached_property
from plumbfit.sources.base import MemorySource, Table, Want, by_position, describe
from plumbfit.sources.columns import library_of, plain_floats
from plumbfit.sources.options import DEFAULTS, ReadOptions
from plumbfit.sources.text import ColumnReader


def is_frame(data: object) -> bool:
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    return isinstance(data, Mapping) or (library_of(data) != "" and hasattr(type(data), "columns"))


def is_lazy(data: object) -> bool:
    return library_of(data) == "polars" and hasattr(type(data), "collect")


def is_dask(data: object) -> bool:
    """A Dask frame, series or array. Others, such as xarray's, have the same protocol."""
    own = type(data)
    return hasattr(own, "__dask_graph__") and any(
        kind.__module__.startswith(("dask.array", "dask.dataframe")) for kind in own.__mro__
    )


def pandas_index(data: Any) -> Any:
    return getattr(data, "index", None) if library_of(data) == "pandas" else None


def locator(index: Any) -> Callable[[int], str]:
    """Names a row by its position and, where that differs, by its pandas label."""

    def locate(row: int) -> str:
        label = index[row : row + 1].tolist()[0]
        plain = isinstance(label, int) and label == row
        return by_position(row) + ("" if plain else f" (index {quoted(label)})")

    return by_position if index is None else locate


class FrameTable(Table):
    def __init__(self, data: Any, options: ReadOptions = DEFAULTS) -> None:
        library = library_of(data)
        if library == "pandas":
            self.names, self.index = data.columns.tolist(), data.index
        elif library == "pyarrow":
            self.names = data.column_names
        elif library == "numpy":
            self.names = list(data.dtype.names)
        else:
            self.names = list(data.columns if library else data)
        self.data, self._options, self._is_mapping = data, options, not library
        self._get = data.get_column if library == "polars" else data.__getitem__

    def column(self, name: Hashable) -> Any:
        values = self._get(name)
        is_one_row = isinstance(values, str) or not hasattr(values, "__len__")
        return [values] if is_one_row else values

    def cells(self, name: Hashable) -> Any:
        """As `column`, but maybe without an index: a pandas series takes 10 µs to make."""
        stored = self.index is not None and getattr(self.data, "_get_column_array", None)
        if stored and type(values := stored(self._places[name])) is np.ndarray:
            return values if values.dtype.kind in "fiub" else self.column(name)
        return self.column(name)

    @cached_property
    def _places(self) -> dict[Hashable, int]:
        return {name: place for place, name in enumerate(self.names)}

    def length(self, columns: Mapping[Any, Any]) -> int:
        if not columns:
            return len(self.column(self.names[0])) if self.names else 0
        (first, n_rows), *others = ((name, len(column)) for name, column in columns.items())
        for name, length in others:
            if length != n_rows:
                raise DataError(
                    f"Column {quoted(first)} has {count(n_rows, 'row')}, but column "
                    f"{quoted(name)} has {length:,}. All columns must be as long."
                )
        return n_rows

    def select(self, wants: Mapping[Any, Want], extra: Mapping[Hashable, Any]) -> MemorySource:
        raw = {name: self.cells(self.find(name)) for name in wants}
        index = self.index
        if self._is_mapping:
            index = check_aligned({f"data[{name!r}]": values for name, values in raw.items()})
        locate, columns, dates = locator(index), {}, []
        for name, want in wants.items():
            # Most columns are floats, which need no reader.
            is_plain = want is not Want.LABELS and not self._options.na_values
            if not is_plain or (column := plain_floats(raw[name])) is None:
                reader = ColumnReader(name, want, self._options)
                column = reader.read(raw[name], locate)
                dates += [name] * (reader.kind == "dates")
            columns[name] = column
        self.dates = frozenset(dates)
        n_rows = self.length(columns)
        extra = {k: np.broadcast_to(v, n_rows) if type(v) is float else v for k, v in extra.items()}
        for role, column in extra.items():
            check_length(len(column), describe(role), n_rows, "data")
        return MemorySource(columns | dict(extra), n_rows, locate)


def check_aligned(arguments: Mapping[str, Any], index: Any = None, owner: str = "") -> Any:
    """Rows are paired by position, so pandas objects must agree on which row is which."""
    for what, values in arguments.items():
        if type(values) is np.ndarray:
            continue
        other = pandas_index(values)
        if other is None or (index is not None and len(other) != len(index)):
            continue
        if index is None:
            index, owner = other, what
        elif other is not index and not index.equals(other):
            row = next((i for i, (a, b) in enumerate(zip(index, other, strict=True)) if a != b), 0)
            ours, theirs = index[row : row + 1].tolist()[0], other[row : row + 1].tolist()[0]
            raise DataError(
                f"The index of {what} does not match that of {owner}: {by_position(row)} is "
                f"{quoted(theirs)} in {what} and {quoted(ours)} in {owner}. Align them with "
                f"{what}.loc[{owner}.index], or pass {what}.to_numpy() to pair rows by position."
            )
    return index


def check_length(length: int, what: str, n_rows: int, owner: str) -> None:
    if length != n_rows:
        raise DataError(
            f"{owner} has {count(n_rows, 'row')}, but {what} has {length:,}. "
            f"Give one value of {what} for each row."
        )
