"""What a typed file says of its columns beyond their values: time zones and orders of levels."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from plumbfit.sources.files import formats, listing
from plumbfit.sources.files.file import File
from plumbfit.sources.tables import is_file


def typed(data: Any, names: Collection[str]) -> Any:
    """A frame with no rows and the first file's types, if it has them for all of `names`.

    Else `data` itself, which must be `reopenable`. A folder's key is not in the file.
    """
    if not is_file(data):
        return data
    from plumbfit.sources.files.columnar import scan

    first = listing.Listing(data).entries[0].path if listing.is_many(data) else data
    file = first if isinstance(first, File) else File(first)
    kind = formats.format_of(file)
    frame = scan(file, kind).clear().collect() if kind in formats.TYPED else None
    return frame if frame is not None and set(names) <= set(frame.columns) else data
