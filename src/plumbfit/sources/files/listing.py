"""The files that a glob, a folder or a list of paths stands for, in a fixed order."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from urllib.parse import unquote

from plumbfit.errors import DataError, MissingFileError, printable

_WILD = re.compile(r"[*?[]")
# What Spark, Dask, Excel and Windows leave beside the data.
_MARKER = re.compile(r"(?i)_[^.=]*|.*\.crc|~\$.*|thumbs\.db|desktop\.ini")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class Entry(NamedTuple):
    path: str
    keys: dict[str, str | None]  # from folders such as year=2024


def is_path_list(data: Any) -> bool:
    is_list = isinstance(data, list | tuple) and len(data) > 0
    return is_list and all(isinstance(item, str | os.PathLike) for item in data)


def _expanded(path: Any) -> str:
    return os.path.expanduser(os.fspath(path))


def _is_glob(path: str) -> bool:
    return bool(_WILD.search(path)) and not os.path.lexists(path)


def is_many(data: Any) -> bool:
    if isinstance(data, str | os.PathLike):
        return os.path.isdir(path := _expanded(data)) or _is_glob(path)
    return is_path_list(data)


def names_files(items: Sequence[Any]) -> bool:
    """Whether a list of texts holds paths, where it could as well hold a factor's levels."""

    def is_path(item: Any) -> bool:
        path = _expanded(item)
        is_spelled_out = bool(os.path.dirname(path) or PurePath(path).suffix)
        return os.path.isfile(path) or (
            is_spelled_out and (os.path.isdir(path) or any(glob.iglob(path, recursive=True)))
        )

    return any(isinstance(item, os.PathLike) or is_path(item) for item in items[:10])


def natural(path: str) -> tuple[list[list[Any]], str]:
    """A sort key under which part-2 comes before part-10."""
    runs = [re.split("([0-9]+)", name) for name in PurePath(path).parts]
    return [[int(run) if i % 2 else run for i, run in enumerate(name)] for name in runs], path


def _is_skipped(name: str) -> bool:
    return name.startswith(".") or bool(_MARKER.fullmatch(name))


def _inside(folder: str) -> Iterator[str]:
    try:
        names = os.listdir(folder)
    except OSError as error:
        raise DataError(f"{printable(folder)} cannot be read: {error.strerror}.") from None
    if "_delta_log" in names:
        raise DataError(
            f"{printable(folder)} is a Delta table, whose files also hold deleted rows. "
            "Pass polars.scan_delta(...) of it."
        )
    for name in names:
        if not _is_skipped(name):
            yield from _files(os.path.join(folder, name))


def _files(path: str) -> Iterator[str]:
    return _inside(path) if os.path.isdir(path) else iter([path])


def _root(path: str) -> Path:
    """The folder below which the names of folders count as keys."""
    if _is_glob(path):
        return Path(*takewhile(lambda name: not _WILD.search(name), Path(path).parts))
    return Path(path) if os.path.isdir(path) else Path(path).parent


def _matches(path: str) -> list[str]:
    if not _is_glob(path):
        found = set(_files(path))
    else:
        depth, found = len(_root(path).parts), set()
        for match in glob.iglob(path, recursive=True):
            # ** walks the folders itself, and what follows it says which files are meant.
            is_walked = "**" in path and os.path.isdir(match)
            if not is_walked and not any(map(_MARKER.fullmatch, Path(match).parts[depth:])):
                found.update(_files(match))
    return sorted(found, key=natural)


def would_read(data: str, path: str) -> bool:
    """Whether a folder or a glob takes in a file at this path, which need not exist yet."""
    pattern, target = _expanded(data), Path(_expanded(path)).resolve()
    root = _root(pattern)
    if not is_many(pattern) or not target.is_relative_to(root.resolve()):
        return False
    names = target.relative_to(root.resolve()).parts
    return not any(map(_is_skipped, names)) and _fits(names, Path(pattern).parts[len(root.parts) :])


def _fits(names: Sequence[str], patterns: Sequence[str]) -> bool:
    if not patterns or not names:
        return not patterns  # a folder that matches is read whole
    if patterns[0] == "**":
        return _fits(names, patterns[1:]) or _fits(names[1:], patterns)
    return PurePath(names[0]).match(patterns[0]) and _fits(names[1:], patterns[1:])


def _keys(path: str, depth: int) -> dict[str, str | None]:
    folders = Path(os.path.abspath(path)).parts[depth:-1]
    pairs = (name.split("=", 1) for name in folders if "=" in name[1:])
    return {unquote(key): None if value == _NO_VALUE else unquote(value) for key, value in pairs}


class Listing:
    def __init__(self, data: Any) -> None:
        self._given = [_expanded(path) for path in (data if is_path_list(data) else [data])]
        if len(self._given) > 1:  # a shell's * takes in the markers
            kept = [path for path in self._given if not _MARKER.fullmatch(Path(path).name)]
            self._given = kept or self._given
        self.title = printable(self._given[0][:300])
        if len(self._given) > 1:
            self.title += f" and {len(self._given) - 1:,} more"
        paths: dict[str, str] = {}
        for given in self._given:
            found = _matches(given)
            if not found:
                raise MissingFileError(
                    f"There are no data files in {printable(given[:300])}. Check the path."
                )
            for path in found:
                if os.path.exists(path) and not os.path.isfile(path):
                    raise DataError(
                        f"{printable(path)} is a pipe or a device, and one of many files must be "
                        "an ordinary file. Save its content first."
                    )
                if (real := os.path.realpath(path)) in paths:
                    raise DataError(
                        f"{printable(path)} is among the files twice, so its rows would count "
                        "twice. Name each file once."
                    )
                paths[real] = path
        roots = [Path(os.path.abspath(_root(given))).parts for given in self._given]
        shared = takewhile(lambda names: len(set(names)) == 1, zip(*roots, strict=False))
        depth = len(list(shared))
        self.entries = [Entry(path, _keys(path, depth)) for path in paths.values()]

    def stamps(self) -> dict[str, tuple[int, int]]:
        """The size and the time of each file that is there now."""
        found = {}
        for path in (path for given in self._given for path in _matches(given)):
            if os.path.exists(path):
                status = os.stat(path)
                found[path] = status.st_size, status.st_mtime_ns
        return found
