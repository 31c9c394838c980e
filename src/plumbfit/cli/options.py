"""Arguments and options that several commands share."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from typer import Argument, Option

from plumbfit.errors import OptionError, printable, quoted


def _refuse_misplaced(formula: str) -> str:
    """The last argument is a path or one word if the formula is absent, first or unquoted."""
    if "~" not in formula and (os.path.exists(formula) or not re.search("[=+]", formula)):
        raise OptionError(
            f"The last argument must be the FORMULA, but it is {quoted(formula)}. Put the formula "
            'after the data, and in quotes: data.csv "y ~ a + b".'
        )
    return formula


Data = Annotated[
    list[str],
    Argument(
        metavar="DATA",
        help="CSV or other text (also gzipped), Parquet, Arrow, JSON Lines or xlsx; "
        "several such files, a folder or a glob; - is standard input.",
    ),
]
Formula = Annotated[
    str,
    Argument(
        metavar="FORMULA",
        help='In quotes, such as "y ~ a + log(b) + group".',
        callback=_refuse_misplaced,
        is_eager=True,  # else a lone path counts as the formula, and DATA is said to be missing
    ),
]
Sheet = Annotated[
    str | None, Option(metavar="NAME", help="The sheet of a workbook, or its number from 0.")
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="For text that is not UTF-8, UTF-16 or Windows-1252.")
]
Delimiter = Annotated[
    str | None, Option(metavar="CHAR", help="What separates cells; tab for a tab.")
]
Decimal = Annotated[
    str | None, Option(metavar="CHAR", help="The decimal mark: a point or a comma.")
]
NaValues = Annotated[
    list[str] | None,
    Option(
        metavar="TEXT",
        help='One more mark for a missing value; may be repeated. "" drops the usual ones.',
    ),
]
Dayfirst = Annotated[
    bool | None, Option("--dayfirst/--monthfirst", help="How to read a date such as 01/02/2024.")
]
Columns = Annotated[
    str | None, Option(metavar="A,B,...", help="Names for all of the file's columns, in order.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object, not text.")]
Level = Annotated[float, Option(metavar="SHARE", help="The confidence of the intervals.")]
READING = {
    "sheet": Sheet, "encoding": Encoding, "delimiter": Delimiter, "decimal": Decimal,
    "na_values": NaValues, "dayfirst": Dayfirst, "columns": Columns,
}  # fmt: skip


def also(*groups: Mapping[str, Any]) -> Callable[[Any], Any]:
    """Give a command these options, which arrive in its `**rest` and are None unless set."""

    def decorate(command: Any) -> Any:
        shared = {name: kind for group in groups for name, kind in group.items()}
        *own, _ = inspect.signature(command).parameters.values()
        keyword = inspect.Parameter.KEYWORD_ONLY
        more = [
            inspect.Parameter(name, keyword, default=None, annotation=kind)
            for name, kind in shared.items()
        ]
        command.__signature__ = inspect.Signature([*own, *more])
        command.__annotations__ |= shared
        return command

    return decorate


def reading(arguments: dict[str, Any]) -> dict[str, Any]:
    """The library's keywords for the reading options among a command's arguments."""
    given = {name: arguments[name] for name in READING}
    if given["delimiter"] in ("tab", "\\t"):
        given["delimiter"] = "\t"
    if given["columns"] is not None:
        given["columns"] = [name.strip() for name in given["columns"].split(",")]
    return {name: value for name, value in given.items() if value is not None}


def data(paths: list[str]) -> str | list[str]:
    """The library's argument for the paths on a command line."""
    from plumbfit.sources.files.listing import natural

    if len(paths) == 1:
        return paths[0]
    if "-" in paths:
        raise OptionError("Standard input cannot be read along with files. Pass one or the other.")
    # A shell puts part-10 before part-2, which would upset rows that are in time order.
    return sorted(paths, key=natural) if paths == sorted(paths) else paths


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
