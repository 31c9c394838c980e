"""What a typed file says of its columns beyond their values: time zones and orders of levels."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from plumbfit.sources.files import listing
from plumbfit.sources.files.file import File
from plumbfit.sources.tables import is_file

_TYPED = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")


def typed(data: Any, names: Collection[str]) -> Any:
    """A frame with no rows and the first file's types, if it has them for all of `names`.

    Else `data` itself, which must be `reopenable`. A folder's key is not in the file.
    """
    if not is_file(data):
        return data
    from plumbfit.sources.files.columnar import scanner

    first = listing.Listing(data).entries[0].path if listing.is_many(data) else data
    file = first if isinstance(first, File) else File(first)
    scan = scanner(file) if file.start.startswith(_TYPED) else None
    frame = None if scan is None else scan().clear().collect()
    return frame if frame is not None and set(names) <= set(frame.columns) else data
