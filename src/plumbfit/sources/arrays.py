"""X, y and weights as the user passes them, without a formula."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from plumbfit.errors import ArgumentTypeError, DataError, quoted
from plumbfit.kernels.block import DIRECT_TYPES, SMALL_CELLS
from plumbfit.sources.base import LABELLING, Categories, Deferred, Role
from plumbfit.sources.columns import as_array, library_of, read_column
from plumbfit.sources.forks import check_polars
from plumbfit.sources.frames import FrameTable, is_dask, is_frame, is_lazy, locator, pandas_index
from plumbfit.sources.sparse import SparseRows, is_sparse

_WHOLE = (Role.X, 0)  # the key of X, where it is one part


class _InFloat64:
    """Reads rows of an array that the kernels cannot, so that it is never converted whole."""

    def __init__(self, array: Any) -> None:
        self.array = array

    @staticmethod
    def suits(values: Any) -> bool:
        if not isinstance(values, np.ndarray) or values.size <= SMALL_CELLS or values.ndim > 2:
            return False
        is_direct = values.dtype in DIRECT_TYPES and not hasattr(values, "mask")
        return not is_direct and values.dtype.kind in "fiub"

    def __call__(self, rows: slice) -> Any:
        part = self.array[rows].astype(np.float64)
        return np.asarray(part.filled(np.nan) if hasattr(part, "mask") else part)


def read_numbers(values: Any, what: str, index: Any = None) -> Any:
    """One column of numbers. Text is refused, even if it spells numbers."""
    column = read_column(values, what, locate=locator(index))
    if not isinstance(column, Categories):
        return column
    words = [i for i, label in enumerate(column.labels) if not _spells_number(label)]
    row = int(np.argmax(np.isin(column.codes, words) if words else column.codes >= 0))
    example = column.labels[column.codes[row]] if column.labels else None
    raise DataError(
        f"{what} holds text or categories ({locator(index)(row)} is {quoted(example)}), and "
        "numbers are needed. Convert it, or use a formula, in which text becomes a factor."
    )


def _spells_number(label: Any) -> bool:
    try:
        float(label)
    except ValueError:
        return False
    return True


def _collected(values: Any) -> Any:
    if not is_lazy(values):
        return values
    check_polars()
    return values.collect()


def read_vector(values: Any, what: str) -> Any:
    """y or weights: one value for each row."""
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "fiub":
        return values
    index = pandas_index(values)
    if is_sparse(values):
        raise ArgumentTypeError(f"Only X may be sparse. Pass {what}.toarray().")
    if is_frame(values):
        table = FrameTable(_collected(values))
        if len(table.names) != 1:
            raise DataError(f"{what} must be one column, but it has {len(table.names)}.")
        values = table.column(table.names[0])
    elif library_of(values) in ("", "numpy"):
        values = _as_sequence(values, what)
        if values.shape[1:] == (1,):
            values = values[:, 0]
    return read_numbers(values, what, index)


def read_side(role: Role, values: Any, n_rows: int | None = None) -> Any:
    """A column that was passed beside the data, such as the weights."""
    if role in LABELLING:
        return read_column(values, role.value, as_labels=True)
    if role is Role.SIGMA and isinstance(values, numbers.Real):  # one value for all rows
        return float(values) if n_rows is None else np.broadcast_to(float(values), n_rows)
    return read_vector(values, role._value_)


def responses(values: Any) -> dict[Hashable, Any]:
    """The columns of y by their names or numbers, if it has several."""
    if is_dask(values):
        if values.ndim != 2 or values.shape[1] < 2:
            return {}
        names = getattr(values, "columns", None)
        return dict(enumerate(values.T)) if names is None else {n: values[n] for n in names}
    if is_frame(values):
        table = FrameTable(_collected(values))
        names = table.names if len(table.names) > 1 else []
        return {table.find(name): table.column(name) for name in names}
    is_rows = isinstance(values, list | tuple) and values and np.ndim(values[0]) == 1
    if not is_rows and not (isinstance(values, np.ndarray) and values.ndim == 2):
        return {}
    matrix = as_array(values, "y")
    return dict(enumerate(matrix.T)) if matrix.shape[1] > 1 else {}


def _as_sequence(values: Any, what: str) -> Any:
    array = as_array(values, what)
    if array.ndim == 0:
        raise ArgumentTypeError(
            f"{what} must be an array, a list or a frame with one entry for each row, "
            f"not {type(values).__name__}."
        )
    return array


def read_matrix(
    values: Any, wanted: Sequence[Hashable] | None = None, width: int = 1, what: str = "X"
) -> tuple[dict[Hashable, Any], Sequence[Hashable] | None, int]:
    """The parts of X in order, the names of its columns if it has any, and its row count.

    Where X has names, `wanted` picks and orders its columns. A flat list of `width` values, for a
    fit that has as many columns, is one row.
    """
    if type(values) is np.ndarray and values.ndim == 2 and values.dtype in DIRECT_TYPES:
        return {_WHOLE: values}, None, len(values)
    if _InFloat64.suits(values) and values.shape != (width,):
        return {_WHOLE: Deferred(len(values), _InFloat64(values))}, None, len(values)
    if type(values) is not np.ndarray:
        if is_sparse(values):
            return {_WHOLE: (rows := SparseRows.of(values, what))}, None, len(rows)
        if is_frame(values):
            values = _collected(values)
            return _read_frame(FrameTable(values), wanted)
        if library_of(values) not in ("", "numpy"):
            column, name = read_vector(values, what), getattr(values, "name", None)
            return {_WHOLE: column}, None if name in (None, "") else [name], len(column)
        values = _as_sequence(values, what)
    if values.shape == (width,):
        values = values[None]
    if values.ndim not in (1, 2):
        raise DataError(
            f"{what} must have a row for each observation and a column for each variable, but its "
            f"shape is {values.shape}. Reshape it to two dimensions."
        )
    if values.dtype.kind in "fiub":
        return {_WHOLE: values}, None, len(values)
    columns = values.T if values.ndim == 2 else values[None]
    if values.dtype.kind == "c":  # blame a column that has an imaginary part, if one does
        for j in np.flatnonzero(columns.imag.any(axis=1))[:1]:
            read_numbers(columns[j], f"Column {j} of {what}")
    parts: dict[Hashable, Any] = {
        (Role.X, j): read_numbers(column, f"Column {j} of {what}")
        for j, column in enumerate(columns)
    }
    return parts, None, len(values)


def _read_frame(
    table: FrameTable, wanted: Sequence[Hashable] | None
) -> tuple[dict[Hashable, Any], Sequence[Hashable], int]:
    names = list(table.names if wanted is None else map(table.find, wanted))
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        raise DataError(f"X has two columns named {quoted(name)}. Rename or remove one.")
    if table.index is not None and not names:
        return {}, names, len(table.index)
    if table.index is not None and names == table.names:
        matrix = _pandas_matrix(table.data)
        if matrix is not None:
            return {_WHOLE: matrix}, names, len(matrix)
    is_all_polars = names == table.names and library_of(table.data) == "polars"
    columns = table.data.get_columns() if is_all_polars else map(table.cells, names)
    parts: dict[Hashable, Any] = {
        (Role.X, j): read_numbers(column, f"Column {quoted(name)} of X", table.index)
        for j, (name, column) in enumerate(zip(names, columns, strict=True))
    }
    return parts, names, table.length(dict(zip(names, parts.values(), strict=True)))


def _pandas_matrix(frame: Any) -> Any:
    """The frame as one numeric array, if it is small or that takes no copy."""
    if frame.size > SMALL_CELLS:
        head, first = frame.iloc[:1].to_numpy(), frame.iloc[:1, 0].to_numpy()
        if not np.may_share_memory(head, first):
            return None
    matrix = frame.to_numpy()
    # Several columns come read-only just when they are a view of plain numbers.
    is_view = matrix.shape[1] > 1 and not matrix.flags.writeable
    has_categories = not is_view and any(kind.kind == "O" for kind in frame.dtypes)
    return None if matrix.dtype.kind not in "fiub" or has_categories else matrix


def n_columns(parts: Mapping[Hashable, Any]) -> int:
    return sum(map(_width, parts.values()))


def _width(part: Any) -> int:
    if type(part) is Deferred and isinstance(part.read, _InFloat64):
        part = part.read.array
    return part.shape[1] if getattr(part, "ndim", 1) == 2 else 1


def joined(parts: Sequence[Any]) -> Any:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
