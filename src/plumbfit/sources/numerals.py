"""Numbers as people write them: decimal commas, grouped thousands, currency signs, percentages."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from plumbfit.errors import DataError
from plumbfit.sources.forks import check_polars

_CURRENCY = "[$€£¥₹]"
_SPACES = " \u00a0\u202f\u2009"
LOOKS_LIKE = re.compile(
    rf"\(?[-+−]?(?:{_CURRENCY}\s?)?[-+−]?[.,]?[0-9]+(?:[.,'’{_SPACES}][0-9]{{3}})*(?:[.,][0-9]*)?"
    rf"(?:[eE][-+−]?[0-9]+)?\s?(?:%|{_CURRENCY})?\)?|[-+]?(?i:inf|infinity)"
)
_MOST_CELLS = 2000
_OTHER = {".": ",", ",": "."}


def _either_way(mark: str) -> str:
    """`1,234`: a little over one, or a little over a thousand."""
    return rf"^[^0-9.,]*[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}[^0-9.,eE]*$"


def _evidence(mark: str) -> str:
    """Texts, beyond those that read either way, in which `mark` can only be the decimal one."""
    other = _OTHER[mark]
    return rf"^[^{mark}]*[{mark}][0-9][^.,]*$|^[^.,]*([{other}][0-9]{{3}}){{2,}}[^0-9.,]*$"


def marks_shown(rows: Sequence[Sequence[str]]) -> set[str]:
    """The decimal marks that some of the first cells with a point or a comma prove."""
    shown, text = set(), "\n".join(map("\n".join, rows))
    for mark, other in _OTHER.items():
        if mark not in text and not _twice(other).search(text):
            continue
        proves, either = re.compile(_evidence(mark)).match, re.compile(_either_way(mark)).match
        cells = islice((c for row in rows for c in row if "," in c or "." in c), _MOST_CELLS)
        suspects = (cell for cell in cells if mark in cell or cell.count(other) > 1)
        if any(proves(c) and not either(c) and LOOKS_LIKE.fullmatch(c) for c in suspects):
            shown.add(mark)
    return shown


def _twice(mark: str) -> re.Pattern[str]:
    return re.compile(rf"{re.escape(mark)}[0-9]{{3}}[{mark}]")


def is_plain(cells: Iterable[str]) -> bool:
    """Whether these cells have only the characters of numbers with a decimal point."""
    return not "".join(cells).encode().translate(None, b"+-0123456789.eE")


def read_listed(cells: Sequence[str]) -> Any:
    """Plain cells as floats, NaN where they are empty. None if one is not a number."""
    with contextlib.suppress(ValueError):
        if is_plain(cells):
            return np.array([cell or "nan" for cell in cells] if "" in cells else cells, float)
    return None


def read_plain(cells: Any, mark: str) -> Any:
    """A polars series as floats, null where that takes more than a cast. None if it is unsafe."""
    import polars as pl

    check_polars()
    first = set(cells.head(100).to_list()) - {None}
    if first and not any(LOOKS_LIKE.match(cell.strip()) for cell in first):  # plainly labels
        return None
    if mark in (",", "?") and cells.str.contains(".", literal=True).any():
        return None
    if mark == ",":
        cells = cells.str.replace(",", ".", literal=True)
    return cells.str.strip_chars().cast(pl.Float64, strict=False)


def ambiguous(where: str) -> DataError:
    return DataError(
        f"{where}, which could have decimals or thousands, and the other cells do not settle "
        'which. Pass decimal="," or decimal="." to name the decimal mark.'
    )


def read(
    texts: list[str | None], decimal: str | None, hint: str, cell_at: Callable[[int], str]
) -> tuple[Any, str | None]:
    """The numbers, NaN for other texts, and the decimal mark once the column has shown it.

    `hint` is "." or "," where the rest of the file proves that mark, "" where it proves nothing
    but points are usual, and "?" where either is as likely.
    """
    import polars as pl

    check_polars()
    cells = pl.Series(texts, dtype=pl.String)
    decimal = decimal or _own_mark(cells, hint, cell_at)
    mark = "," if (decimal or hint) == "," else "."
    cells = _without_units(cells.str.replace_all("−", "-").str.replace(r"^\((.*)\)$", "-$1"))
    group = f"[{_OTHER[mark]}'’{_SPACES}]"
    grouped = cells.str.contains(rf"^[-+]?[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+([{mark}].*|e-2)?$")
    cells = cells.str.replace_all(group, "").zip_with(grouped.fill_null(False), cells)
    if mark == ",":
        cells = cells.str.replace_many([".", ","], ["?", "."])
    return cells.cast(pl.Float64, strict=False).to_numpy(), decimal


def _own_mark(cells: Any, hint: str, cell_at: Callable[[int], str]) -> str | None:
    """The decimal mark that most cells prove. None if none does, and `hint` is enough."""
    either = {mark: cells.str.contains(_either_way(mark)) for mark in _OTHER}
    numeric = cells.str.contains(f"^(?:{LOOKS_LIKE.pattern})$")
    votes = {m: (cells.str.contains(_evidence(m)) & ~either[m] & numeric).sum() for m in _OTHER}
    if not any(votes.values()):
        unclear = either[","] | either["."] if hint == "?" else either[","]
        if hint not in _OTHER and unclear.any():
            raise ambiguous(cell_at(unclear.arg_true()[0]))
        return None
    # One mistyped 1,5 must not make thousands of a whole column such as 1.234.
    outnumbered = not votes["."] and either["."].sum() > votes[","]
    if outnumbered and not cells.str.contains(r"\.[0-9]{3}[.,]").any():
        raise ambiguous(cell_at(either["."].arg_true()[0]))
    if hint in _OTHER:
        votes[hint] += either[hint].sum()
    return "," if votes[","] > votes["."] else "."


def _without_units(cells: Any) -> Any:
    """Only the column's usual sign is dropped: dollars among euros stay a stray cell."""
    signs = cells.str.extract(f"(%|{_CURRENCY})")
    if signs.null_count() == len(signs):
        return cells
    usual = signs.drop_nulls().mode().min()
    if usual != "%":
        return cells.str.replace(rf"\s?[{usual}]\s?", "")
    all_have_it = signs.null_count() == cells.null_count()
    return cells.str.replace(r"\s?%$", "e-2") if all_have_it else cells
