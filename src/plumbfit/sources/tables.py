"""Recognise what the user passed as data."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from typing import Any

from plumbfit.errors import ArgumentTypeError, DataError, OptionError
from plumbfit.sources.base import Table
from plumbfit.sources.columns import library_of
from plumbfit.sources.files import formats, listing
from plumbfit.sources.files.file import File
from plumbfit.sources.forks import check_polars
from plumbfit.sources.frames import FrameTable, is_dask, is_frame, is_lazy
from plumbfit.sources.options import ReadOptions
from plumbfit.sources.streams import StreamTable

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ARCHIVES = re.compile(rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh.1AY&SY|7z\xbc\xaf")


def is_file(data: Any) -> bool:
    """One file or many."""
    if listing.is_path_list(data):
        return listing.names_files(data)
    return isinstance(data, str | os.PathLike | File) or hasattr(type(data), "read")


def reopenable(data: Any) -> Any:
    """The same data in a form that can be opened twice, which a pipe cannot."""
    is_one = is_file(data) and not listing.is_many(data)
    return File(data) if is_one and not isinstance(data, File) else data


def open_table(data: Any, options: ReadOptions, named: Collection[str]) -> Table:
    """`named` are columns that the table should have, which helps to find a file's header."""
    if isinstance(data, Table):
        return data
    if library_of(data) in ("pandas", "polars") and len(getattr(data, "shape", ())) == 2:
        return FrameTable(data, options)
    if listing.is_many(data):
        from plumbfit.sources.files.many import ManyTable

        files = listing.Listing(data)
        return ManyTable(files, options, lambda path: _open_file(path, options, named))
    if is_file(data):
        return _open_file(data, options, named)
    if is_dask(data):
        from plumbfit.sources.dask.inputs import DaskTable

        return DaskTable(data, options)
    if is_lazy(data):
        from plumbfit.sources.files.columnar import LazyTable

        return LazyTable(lambda: data, options)
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        data = {name: [row.get(name) for row in data] for name in {k: 0 for r in data for k in r}}
    elif not is_frame(data) and hasattr(data, "to_dict") and hasattr(data, "index"):
        data = {data.name: data} if data.name in named else data.to_dict()  # a column, or a row
    if not is_frame(data):
        raise ArgumentTypeError(
            "data must have named columns: a pandas, polars, Arrow or Dask frame, a dict of "
            f"columns, or the path of a file. It is a {type(data).__name__}."
        )
    return FrameTable(data, options)


def _open_file(data: Any, options: ReadOptions, named: Collection[str]) -> StreamTable:
    check_polars()
    file = data if isinstance(data, File) else File(data)
    if _ARCHIVES.match(file.start):
        raise DataError(f"{file.title} is compressed, and not with gzip. Unpack it first.")
    if file.start.startswith(_WORKBOOKS):
        from plumbfit.sources.files.workbook import WorkbookTable

        return WorkbookTable(file, options, named)
    if options.sheet is not None:
        raise OptionError(f"{file.title} is not a workbook, so it has no sheets. Leave out sheet.")
    if kind := formats.format_of(file):
        from plumbfit.sources.files.columnar import LazyTable, scan

        return LazyTable(lambda: scan(file, kind, options.encoding), options, file)
    from plumbfit.sources.files.delimited import DelimitedTable

    return DelimitedTable(file, options, named)
