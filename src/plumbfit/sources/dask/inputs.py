"""Sources from what the user passed: a Dask frame for a formula, or X and y."""

from __future__ import annotations

import contextlib
import copy
import numbers
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import dask
import numpy as np

from plumbfit.errors import ArgumentTypeError, DataError
from plumbfit.sources import arrays
from plumbfit.sources.base import Categories, Role, Source, Table, Want, by_position
from plumbfit.sources.dask.partitions import Partitions, check_pairing, is_array
from plumbfit.sources.dask.source import DaskSource
from plumbfit.sources.frames import FrameTable
from plumbfit.sources.options import ReadOptions
from plumbfit.sources.text import ColumnReader

_DECIDING_CELLS = 100  # few, since the partitions that hold them are read once more for this

Locate = Callable[[int], str]
ReadFirst = Callable[[Any, Locate], dict[Hashable, Any]]


def _source(
    owner: str, first: Any, read_first: ReadFirst, sides: Mapping[Any, Any], factors: Any
) -> DaskSource:
    constants = {
        role: value
        for role, value in sides.items()
        if role is Role.SIGMA and isinstance(value, numbers.Real)
    }
    roles = [role for role in sides if role not in constants]
    inputs = {owner: first} | {role.value: sides[role] for role in roles}
    names = list(inputs)

    def read(parts: Sequence[Any], locate: Locate) -> dict[Hashable, Any]:
        check_pairing(names, parts, locate)
        columns = read_first(parts[0], locate)
        for role, values in (dict(zip(roles, parts[1:], strict=True)) | constants).items():
            columns[role] = arrays.read_side(role, values, len(parts[0]))
        return columns

    return DaskSource(Partitions(inputs), read, factors)


def _first_values(part: Any, readers: Mapping[Any, ColumnReader]) -> dict[Any, list[Any]]:
    return {
        name: reader.values_in(part[name].dropna(), _DECIDING_CELLS)
        for name, reader in readers.items()
    }


def _settle_text(frame: Any, readers: Mapping[Any, ColumnReader]) -> None:
    """Text may spell numbers or dates, and all partitions must take it the same way."""
    cells: dict[Any, list[Any]] = {name: [] for name in readers}
    look = dask.delayed(lambda part: _first_values(part, readers), pure=False)
    for (part,) in Partitions({"data": frame[list(readers)]}).delayed:
        for name, found in look(part).compute().items():
            cells[name] += found
        if min(map(len, cells.values())) >= _DECIDING_CELLS:
            break
    for name, reader in readers.items():
        reader.settle(cells[name])
        with contextlib.suppress(DataError):  # the pass will say where the cell is
            reader.read(np.array(cells[name], dtype=object), by_position)  # learns how they spell


class DaskTable(Table):
    is_remote = True

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        if is_array(frame):
            raise ArgumentTypeError(
                "A formula needs named columns, and a Dask array has none. Use fit(X, y)."
            )
        self._frame = frame if frame.ndim == 2 else frame.to_frame()
        self._options, self.names = options, self._frame.columns.tolist()

    def select(self, wants: Mapping[Any, Want], extra: Mapping[Hashable, Any]) -> Source:
        """`extra` columns are as the user gave them, since only the workers can read them."""
        own = {name: self.find(name) for name in wants}
        frame = self._frame[list(own.values()) or self.names[:1]]
        readers = {
            name: ColumnReader(name, want, self._options, in_pieces=True)
            for name, want in wants.items()
        }
        kinds = {name: frame.dtypes[own[name]] for name in wants}
        categorical = [name for name in wants if kinds[name].name == "category"]
        texts = {
            own[name]: reader
            for name, reader in readers.items()
            if reader.kind is None and kinds[name].type in (str, np.object_)
        }
        if texts:
            _settle_text(frame, texts)
        # Categories that Dask does not know differ between partitions, and so give no order.
        unordered = [name for name in categorical if not frame[own[name]].cat.known]

        def read(part: Any, locate: Locate) -> dict[Hashable, Any]:
            columns: dict[Hashable, Any] = {
                name: copy.copy(reader).read(part[own[name]], locate)
                for name, reader in readers.items()
            }
            for name in unordered:
                if isinstance(columns[name], Categories):
                    columns[name].ordered = False
            return columns

        factors = {}
        for name, reader in readers.items():
            if name in categorical and wants[name].is_numeric:
                continue
            if isinstance(column := reader.read(frame._meta[own[name]], by_position), Categories):
                factors[name] = len(column.labels)
        self.dates = frozenset(name for name, reader in readers.items() if reader.kind == "dates")
        return _source("data", frame, read, extra, factors)


def matrix_source(
    X: Any, sides: Mapping[Role, Any], wanted: Sequence[Hashable] | None = None
) -> tuple[Source, Sequence[Hashable] | None, int]:
    """With the names of X's columns, if it has any, and their count. `wanted` picks among them."""
    names: Sequence[Hashable] | None = None
    if is_array(X):
        if X.ndim not in (1, 2) or np.isnan(X.shape[1:]).any():
            raise DataError(
                "X must have a row for each observation and a known number of columns, but its "
                f"shape is {X.shape}. Reshape it, or call X.compute_chunk_sizes()."
            )
    elif X.ndim == 2:
        X = X if wanted is None else X[list(map(FrameTable(X._meta).find, wanted))]
        names = X.columns.tolist()
    elif X.name is not None:
        names = [X.name]
    source = _source("X", X, lambda part, _: arrays.read_matrix(part)[0], sides, {})
    return source, names, 1 if X.ndim == 1 else X.shape[1]
