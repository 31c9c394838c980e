"""Turn one column from NumPy, pandas, polars or Arrow into numbers or `Categories`."""

from __future__ import annotations

import bisect
import datetime
import functools
import numbers
from collections.abc import Callable, Hashable
from itertools import accumulate, islice
from typing import Any

import numpy as np

from plumbfit.errors import DataError, quoted
from plumbfit.kernels.block import SMALL_CELLS
from plumbfit.sources.base import Categories, Deferred, by_position
from plumbfit.sources.forks import check_polars

_FLOAT = np.dtype(np.float64)
_DAY = np.timedelta64(1, "D")
_MOST_LISTED = 1000  # rows, up to which Python is quicker than a query
_LEAST_HASHED = 2**16  # rows, from which a compiled hash table pays for loading it


def library_of(value: object) -> str:
    """The package that a value's class comes from, found without importing anything."""
    own: Any = type(value)
    return _library_of_class(own)


@functools.lru_cache(maxsize=256)
def _library_of_class(own: type) -> str:
    for kind in own.__mro__:
        package = kind.__module__.partition(".")[0]
        if package in ("numpy", "pandas", "polars", "pyarrow"):
            return package
    return ""


def plain_floats(values: Any) -> Any:
    """The column itself as an array, if it is float64 in one piece, as most are. Else None."""
    library = library_of(values)
    if library == "polars":
        is_plain = type(getattr(values, "dtype", None)).__name__ == "Float64"
        is_whole = is_plain and values.n_chunks() == 1 and not values.null_count()
        return values.to_numpy() if is_whole else None
    if getattr(values, "dtype", None) is not _FLOAT or values.ndim != 1:
        return None
    return values.values if library == "pandas" else values if type(values) is np.ndarray else None


def read_column(
    values: Any, what: str, as_labels: bool = False, locate: Callable[[int], str] = by_position
) -> Any:
    """An array of numbers, `Deferred` numbers, or `Categories` for text and categorical columns.

    Dates and durations become days, unless the column is wanted `as_labels`.
    """
    library = library_of(values)
    if library == "pandas":
        column = _from_pandas(values, what, as_labels)
    elif library == "polars":
        column = _from_polars(values, what, as_labels)
    elif library == "pyarrow":
        column = _from_arrow(values, what, as_labels)
    else:
        column = as_array(values, what)
        if column.ndim != 1:
            raise DataError(f"{what} must be one column, but its shape is {column.shape}.")
    if isinstance(column, np.ndarray):
        column = _from_numpy(column, what, as_labels, locate)
    if as_labels and not isinstance(column, Categories):
        return factorise(column[:])
    return column


def as_array(values: Any, what: str) -> Any:
    if isinstance(values, np.ma.MaskedArray):
        plain: Any = values.astype(float if values.dtype.kind in "fiub" else object)
        return plain.filled(np.nan)
    try:
        array = np.asarray(values)
    except ValueError:
        lengths = [np.size(row) for row in values]
        row = next((i for i, length in enumerate(lengths) if length != lengths[0]), 0)
        raise DataError(
            f"The rows of {what} must all be as long, but row {row} has {lengths[row]} values "
            f"and row 0 has {lengths[0]}."
        ) from None
    if array.dtype.kind == "U" and not isinstance(values, np.ndarray):
        return np.asarray(values, dtype=object)  # NumPy would make text of the numbers as well
    return array


def holds_dates(values: Any) -> bool:
    kind = getattr(values, "dtype", None) if library_of(values) != "pyarrow" else values.type
    if kind is None or (isinstance(kind, np.dtype) and kind.kind == "O"):
        return any(isinstance(cell, datetime.date | np.datetime64) for cell in islice(values, 100))
    if isinstance(kind, np.dtype):
        return kind.kind == "M"
    return str(kind).lower().startswith(("date", "timestamp", "period"))


def days(values: Any) -> Any:
    """Dates as days since 1970, and durations as days."""
    if np.datetime_data(values.dtype)[0] in ("Y", "M"):
        values = values.astype(values.dtype.kind + "8[D]")
    return (values - np.datetime64(0, "D") if values.dtype.kind == "M" else values) / _DAY


def factorise(values: Any) -> Categories:
    """The distinct numbers or dates in an array, as labels."""
    if values.dtype.kind in "iu" and len(values):
        least, most = int(values.min()), int(values.max())
        if most - least < len(values) and most < 2**63:  # counting is faster than sorting
            offsets = values.astype(np.intp) - least
            present = np.bincount(offsets) > 0
            codes = (np.cumsum(present, dtype=np.int32) - 1)[offsets]
            return Categories(codes, (np.flatnonzero(present) + least).tolist())
    if values.dtype.itemsize == 8 and len(values) >= _LEAST_HASHED:  # sort only the distinct ones
        codes, firsts = _number_keys(values.view(np.int64))
        return _sorted_labels(values[firsts])[codes]
    return _sorted_labels(values)


def _sorted_labels(values: Any) -> Categories:
    known = values == values
    labels = np.unique(values[known])
    codes = np.where(known, np.searchsorted(labels, values), -1).astype(np.int32)
    if labels.dtype.kind == "M":
        return Categories(codes, np.datetime_as_string(labels, unit="auto").tolist())
    return Categories(codes, (days(labels) if labels.dtype.kind == "m" else labels).tolist())


def _from_numpy(values: Any, what: str, as_labels: bool, locate: Callable[[int], str]) -> Any:
    kind = values.dtype.kind
    if kind in "fiub":
        return values
    if kind in "Mm":
        return values if as_labels else days(values)
    if kind in "OUST":
        cells = (values.astype(str) if kind == "S" else values).tolist()
        return _from_objects(cells, what, as_labels, locate)
    if kind == "c" and len(values):
        row = int(np.argmax(values.imag != 0))
        raise DataError(
            f"{what} is complex ({locate(row)} is {values[row]}), and only real numbers can be "
            "fitted. Take its real part or its magnitude."
        )
    raise DataError(f"{what} has the type {values.dtype}. Convert it to numbers or text.")


def _from_objects(
    cells: list[Any], what: str, as_labels: bool, locate: Callable[[int], str]
) -> Any:
    """Python values of any mix of types, each distinct one looked at once."""
    distinct: dict[Any, int] = {}
    try:
        codes = np.array([distinct.setdefault(cell, len(distinct)) for cell in cells], np.int32)
        values = [_scalar(cell) for cell in distinct]
    except TypeError:
        row = next(i for i, cell in enumerate(cells) if not _is_scalar(cell))
        raise DataError(
            f"{what} holds {quoted(cells[row])} in {locate(row)}. "
            "Each cell must be a real number, a date or text."
        ) from None
    kinds = {type(value) for value in values if value is not None}
    if kinds == {np.datetime64}:
        return _from_numpy(np.array(values, "M8[us]")[codes], what, as_labels, locate)
    if as_labels or not kinds <= {bool, int, float}:
        plain = kinds <= {bool, int, float}
        labels = [value if plain or value is None else str(value) for value in values]
        return relabel(Categories(codes, values), labels)
    return np.array(values, dtype=np.float64)[codes]


def _scalar(cell: Any) -> Any:
    """A cell as None, bool, int, float, str or datetime64. Anything else is a TypeError."""
    if isinstance(cell, str):
        return str(cell)
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return float(np.timedelta64(cell) / _DAY)
    if isinstance(cell, numbers.Integral) and abs(int(cell)) < 2**1023:
        return int(cell)
    if isinstance(cell, datetime.datetime) and cell.tzinfo:
        cell = cell.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(cell, datetime.date | np.datetime64):
        return np.datetime64(cell).astype("M8[us]")
    if isinstance(cell, complex | numbers.Integral) or not isinstance(cell, numbers.Number):
        raise TypeError
    return None if cell != cell else float(cell)  # type: ignore[arg-type]


def _is_scalar(cell: Any) -> bool:
    try:
        _scalar(cell)
    except TypeError:
        return False
    return True


def relabel(column: Categories, labels: list[Any]) -> Categories:
    """Give each label a new one. Equal ones unite, and None is missing."""
    distinct: dict[Hashable, int] = {}
    mapping = [-1 if new is None else distinct.setdefault(new, len(distinct)) for new in labels]
    if len(distinct) == len(labels):
        return Categories(column.codes, labels, column.ordered)
    codes = np.array([*mapping, -1], dtype=np.int32)[column.codes]
    return Categories(codes, list(distinct), column.ordered)


def without_unused(column: Categories) -> Categories:
    used = set(column.in_use().tolist())
    return relabel(column, [label if i in used else None for i, label in enumerate(column.labels)])


def _plain_labels(labels: list[Any]) -> list[Hashable]:
    return [label if isinstance(label, str | int | float) else str(label) for label in labels]


def _from_pandas(series: Any, what: str, as_labels: bool) -> Any:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return series.values
    if not hasattr(series, "iloc"):
        import pandas as pd

        series = pd.Series(series)  # from an index or a bare array
    if dtype.name == "category":
        return Categories(series.array.codes, _plain_labels(dtype.categories.tolist()), True)
    if dtype.name.startswith(("date32", "date64", "dictionary")):
        return _from_arrow(series.array.__arrow_array__(), what, as_labels)
    if dtype.name.startswith("period"):
        if not as_labels:
            return series.dt.start_time.values
        codes, periods = series.array.factorize()
        return Categories(codes, _plain_labels(list(periods)))
    if dtype.kind in "fiub":
        if not series.hasnans:
            return series.to_numpy(dtype=getattr(dtype, "numpy_dtype", np.float64))
        if as_labels and dtype.kind != "f":  # keeps whole numbers and bools what they are
            codes, labels = series.factorize(sort=True)
            return Categories(codes, labels.tolist())
        return series.to_numpy(dtype=np.float64, na_value=np.nan)
    if dtype.kind == "M":
        return series.to_numpy(dtype=f"M8[{getattr(dtype, 'unit', 'us')}]", na_value=None)
    if dtype.type is str:
        codes, labels = series.array.factorize()
        return Categories(codes, labels.tolist())
    return series.to_numpy(dtype=object)


def _from_polars(series: Any, what: str, as_labels: bool) -> Any:
    import polars as pl

    if (floats := plain_floats(series)) is not None:
        return floats
    check_polars()
    dtype = series.dtype
    if isinstance(dtype, pl.String | pl.Categorical) or (as_labels and dtype == pl.Null):
        return _from_text(series if isinstance(dtype, pl.Categorical) else series.cast(pl.String))
    if isinstance(dtype, pl.Enum):
        return Categories(_codes(series), dtype.categories.to_list(), True)
    if isinstance(dtype, pl.Date | pl.Datetime | pl.Duration):
        return series.to_numpy()
    if not (dtype.is_numeric() or isinstance(dtype, pl.Boolean | pl.Null)):
        raise DataError(f"{what} has the type {dtype}. Convert it to numbers or text.")

    gaps = series.null_count() > 0
    if as_labels and gaps and not dtype.is_float():  # keeps whole numbers and bools what they are
        distinct = series.drop_nulls().unique().sort()
        codes = series.rank("dense").cast(pl.Int32).fill_null(0).to_numpy() - 1
        return Categories(codes, _plain_labels(distinct.to_list()))
    native = not gaps and dtype not in (pl.Decimal, pl.Int128, pl.UInt128, pl.Null)

    def read(rows: slice) -> Any:
        part = series if rows == slice(None) else series[rows]
        return (part if native else part.cast(pl.Float64)).to_numpy()

    if len(series) < SMALL_CELLS // 16 or (native and series.n_chunks() == 1):
        return read(slice(None))
    if native and dtype != pl.Boolean and series.n_chunks() * 1000 < len(series):
        return _chunked([chunk.to_numpy() for chunk in series.get_chunks()])
    return Deferred(len(series), read)


def _codes(series: Any) -> Any:
    import polars as pl

    if not series.null_count():
        return series.to_physical().to_numpy().astype(np.int32)
    return series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()


def _from_text(series: Any) -> Categories:
    """The labels come in the order of their first rows."""
    import polars as pl

    if len(series) >= _LEAST_HASHED:
        is_coded = series.dtype != pl.String and not series.null_count()
        keys = series.to_physical() if is_coded else series.hash()
        codes, firsts = _number_keys(keys.to_numpy().astype(np.uint64, copy=False).view(np.int64))
        labels = series.gather(firsts)
        if is_coded or labels.gather(codes).equals(series):  # else two labels share a hash
            column = Categories(codes, labels.to_list())
            return relabel(column, list(column.labels)) if series.null_count() else column
    if len(series) <= _MOST_LISTED:
        distinct: dict[Hashable, int] = {None: -1}
        numbers = [distinct.setdefault(cell, len(distinct) - 1) for cell in series.to_list()]
        return Categories(np.array(numbers, dtype=np.int32), list(distinct)[1:])
    series = series.cast(pl.String)
    labels = (series.drop_nulls() if series.null_count() else series).unique(maintain_order=True)
    return Categories(_codes(series.cast(pl.Enum(labels))), labels.to_list())


def _number_keys(keys: Any) -> tuple[Any, Any]:
    from plumbfit.kernels.compiled.launch import number_keys

    return number_keys(keys)


def _chunked(chunks: list[Any]) -> Deferred:
    """Rows within one chunk are read without a copy."""
    starts = [0, *accumulate(map(len, chunks))]

    def read(rows: slice) -> Any:
        start, stop, step = rows.indices(starts[-1])
        parts = []
        while start < stop:
            k = bisect.bisect_right(starts, start) - 1
            parts.append(chunks[k][start - starts[k] : stop - starts[k] : step])
            start += len(parts[-1]) * step
        return parts[0] if len(parts) == 1 else np.concatenate([chunks[0][:0], *parts])

    return Deferred(starts[-1], read)


def _from_arrow(array: Any, what: str, as_labels: bool) -> Any:
    import polars as pl
    import pyarrow as pa

    if pa.types.is_timestamp(array.type):  # polars does not know zones such as +05:30
        array = array.cast(pa.timestamp(array.type.unit))
    if not pa.types.is_dictionary(array.type):
        check_polars()
        return _from_polars(pl.from_arrow(array, rechunk=False), what, as_labels)
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    codes = array.indices.cast(pa.int32()).fill_null(-1).to_numpy()
    return Categories(codes, _plain_labels(array.dictionary.to_pylist()), True)
