"""Arguments and options that several commands share."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

from click import Argument, Option

from plumbfit.errors import OptionError, printable, quoted


def option(flag: str, metavar: str, text: str, kind: type = str, **settings: Any) -> Option:
    return Option([flag], metavar=metavar, help=text, type=kind, **settings)


def output_file(flags: list[str], text: str, allowed: str | None = None) -> Option:
    """`allowed` is a name that may start with a dash all the same."""

    def check(_context: object, _option: object, path: str | None) -> str | None:
        if path is not None and path != allowed and path[:1] in ("", "-"):  # often the next option
            raise OptionError(
                f"{flags[0]} needs the name of a file, not {quoted(path)}. "
                "Put ./ before a name that starts with a dash."
            )
        return path

    return Option(flags, metavar="FILE", help=text, callback=check)


def switch(flags: str, text: str) -> Option:
    return Option([flags], is_flag=True, default=None, help=text)


def given(arguments: dict[str, Any], options: list[Option]) -> dict[str, Any]:
    """The values of those among these options that were set."""
    values = {name: arguments[name] for name in (option.name or "" for option in options)}
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if value not in (None, ())
    }


def _refuse_misplaced(_context: object, _argument: object, formula: str) -> str:
    """The last argument is a path or one word if the formula is absent, first or unquoted."""
    if "~" not in formula and (os.path.exists(formula) or not re.search("[=+]", formula)):
        raise OptionError(
            f"The last argument must be the FORMULA, but it is {quoted(formula)}. Put the formula "
            'after the data, and in quotes: data.csv "y ~ a + b".'
        )
    return formula


DATA = Argument(["data"], nargs=-1, required=True)
DATA_HELP = (
    "DATA is CSV or other text (also gzipped), Parquet, Arrow, JSON Lines or xlsx; several such "
    "files, a folder or a glob; or - for standard input."
)
# Eager, or else a lone path counts as the formula, and DATA is said to be missing.
FORMULA = Argument(["formula"], callback=_refuse_misplaced, is_eager=True)
FORMULA_HELP = 'FORMULA goes in quotes, such as "y ~ a + log(b) + group".'

JSON = switch("--json", "Print one JSON object, not text.")
LEVEL = option(
    "--level", "SHARE", "The confidence of the intervals.", float, default=0.95, show_default=True
)
READING = [
    option("--sheet", "NAME", "The sheet of a workbook, or its number from 0."),
    option("--encoding", "NAME", "For text that is not UTF-8, UTF-16 or Windows-1252."),
    option("--delimiter", "CHAR", "What separates cells; tab for a tab."),
    option("--decimal", "CHAR", "The decimal mark: a point or a comma."),
    option(
        "--na-values",
        "TEXT",
        'One more mark for a missing value; may be repeated. "" drops the usual ones.',
        multiple=True,
    ),
    switch("--dayfirst/--monthfirst", "How to read a date such as 01/02/2024."),
    option("--columns", "A,B,...", "Names for all of the file's columns, in order."),
]


def reading(arguments: dict[str, Any]) -> dict[str, Any]:
    """The library's keywords for the reading options among a command's arguments."""
    found = given(arguments, READING)
    if found.get("delimiter") in ("tab", "\\t"):
        found["delimiter"] = "\t"
    if "columns" in found:
        found["columns"] = [name.strip() for name in found["columns"].split(",")]
    return found


def data(paths: Sequence[str]) -> str | list[str]:
    """The library's argument for the paths on a command line."""
    from plumbfit.sources.files.listing import natural

    if len(paths) == 1:
        return paths[0]
    if "-" in paths:
        raise OptionError("Standard input cannot be read along with files. Pass one or the other.")
    # A shell puts part-10 before part-2, which would upset rows that are in time order.
    return sorted(paths, key=natural) if list(paths) == sorted(paths) else list(paths)


def refuse_overwriting(output: str | None, *inputs: str) -> None:
    from plumbfit.sources.files.listing import would_read

    for path in inputs if output and output != "-" else ():
        if would_read(path, output or ""):
            raise OptionError(
                f"{printable(output)} would be read as part of {printable(path)}. "
                "Write to another folder."
            )
    if output is None or not os.path.isfile(target := os.path.expanduser(output)):
        return
    for path in inputs:
        source = 0 if path == "-" else os.path.expanduser(path)  # standard input may be that file
        if os.path.exists(source) and os.path.samestat(os.stat(source), os.stat(target)):
            raise OptionError(
                f"{printable(output)} is an input of this command. Write to another file."
            )
