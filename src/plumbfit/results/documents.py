"""Files of versioned, strict JSON with a checksum: models and streams."""

from __future__ import annotations

import contextlib
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from plumbfit.errors import (
    ArgumentTypeError,
    MissingFileError,
    ModelFileError,
    PlumbfitError,
    printable,
)
from plumbfit.results.atomic import replacing
from plumbfit.results.codec import Malformed

MAX_BYTES = 2**31


class Kind(NamedTuple):
    format: str
    version: int
    noun: str
    writer: str


class FunctionsNeeded(Exception):
    """Its text goes on from the file's name."""


def _check_path(kind: Kind, path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(
            f"A {kind.noun} file needs a path, such as '{kind.noun}.json', "
            f"not {type(path).__name__}."
        )


def checksum(content: Mapping[str, Any]) -> str:
    """Of the content, not its layout, so that a file may be reformatted."""
    return f"{zlib.crc32(json.dumps(content, sort_keys=True, separators=(',', ':')).encode()):08x}"


def write(kind: Kind, fields: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    _check_path(kind, path)
    content = {"format": kind.format, "version": kind.version, **fields}
    content["checksum"] = checksum(content)
    strict = json.JSONEncoder(allow_nan=False).encode
    lines = [f" {strict(key)}: {strict(value)}" for key, value in content.items()]
    with replacing(path) as stream:
        stream.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def _damaged(title: str, reason: str) -> ModelFileError:
    return ModelFileError(f"{title} is damaged: {reason}. Get a new copy, or fit and save again.")


def _read(kind: Kind, path: str | os.PathLike[str], title: str) -> tuple[dict[str, Any], int]:
    try:
        file = Path(path).expanduser()
        if file.stat().st_size > MAX_BYTES:
            raise ModelFileError(
                f"{title} is over {MAX_BYTES >> 30} GiB, too large for a {kind.noun}."
            )
        data = file.read_bytes()
    except FileNotFoundError:
        raise MissingFileError(f"There is no file {title}. Check the path.") from None
    except OSError as error:
        raise ModelFileError(f"{title} cannot be read: {error.strerror}.") from None
    try:
        content = json.loads(data)
    except (ValueError, RecursionError):
        content = None
        if kind.format.encode() in data[:100]:
            raise _damaged(title, "it is not whole JSON") from None
    if not isinstance(content, dict) or content.get("format") != kind.format:
        raise ModelFileError(
            f"{title} is not a plumbfit {kind.noun}. Give a file that {kind.writer} wrote."
        )
    version = content.get("version")
    if type(version) is int and version > kind.version:
        raise ModelFileError(
            f"{title} has format version {version}, which is newer than this release reads "
            f"({kind.version}). Upgrade plumbfit."
        )
    if (
        content.pop("checksum", None) != checksum(content)
        or type(version) is not int
        or version < 1
    ):
        raise _damaged(title, "its content does not match its checksum")
    del content["format"], content["version"]
    return content, version


@contextlib.contextmanager
def reading(kind: Kind, path: str | os.PathLike[str]) -> Iterator[tuple[dict[str, Any], int]]:
    """The fields and the version. Whatever goes wrong in taking them apart is the file's fault."""
    _check_path(kind, path)
    title = printable(path)
    found = _read(kind, path, title)
    try:
        yield found
    except FunctionsNeeded as error:
        raise ModelFileError(f"{title} {error}") from None
    except PlumbfitError as error:
        raise _damaged(title, str(error).partition("\n")[0].rstrip(".")) from None
    except (Malformed, KeyError, OverflowError) as error:
        raise _damaged(title, f"{printable(error)} is not as the format says") from None
