"""Numbers as people write them: decimal commas, grouped thousands, currency signs, percentages."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

from plumbfit.errors import DataError

_CURRENCY = "[$€£¥₹]"
_SPACES = " \u00a0\u202f\u2009"
LOOKS_LIKE = re.compile(
    rf"\(?[-+−]?(?:{_CURRENCY}\s?)?[-+−]?[.,]?[0-9]+(?:[.,'’{_SPACES}][0-9]{{3}})*(?:[.,][0-9]*)?"
    rf"(?:[eE][-+−]?[0-9]+)?\s?(?:%|{_CURRENCY})?\)?|[-+]?(?i:inf|infinity)"
)
_OTHER = {".": ",", ",": "."}


def _either_way(mark: str) -> str:
    """`1,234`: a little over one, or a little over a thousand."""
    return rf"^[^0-9.,]*[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}[^0-9.,eE]*$"


def _evidence(mark: str) -> str:
    """Texts, beyond those that read either way, in which `mark` can only be the decimal one."""
    other = _OTHER[mark]
    return rf"^[^{mark}]*[{mark}][0-9][^.,]*$|^[^.,]*([{other}][0-9]{{3}}){{2,}}[^0-9.,]*$"


def marks_shown(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some of these cells prove."""
    numbers = [cell for cell in cells if LOOKS_LIKE.fullmatch(cell)]
    shown = set()
    for mark in _OTHER:
        proves, either = re.compile(_evidence(mark)).match, re.compile(_either_way(mark)).match
        if any(proves(cell) and not either(cell) for cell in numbers):
            shown.add(mark)
    return shown


def read_plain(cells: Any, mark: str) -> Any:
    """A polars series as floats, null where that takes more than a cast. None if it is unsafe."""
    import polars as pl

    if mark in (",", "?") and cells.str.contains(".", literal=True).any():
        return None
    if cells.head(100).drop_nulls().str.contains("[0-9]").mean() == 0:  # plainly labels
        return None
    if mark == ",":
        cells = cells.str.replace(",", ".", literal=True)
    return cells.str.strip_chars().cast(pl.Float64, strict=False)


def read(
    texts: list[str | None], decimal: str | None, hint: str, cell_at: Callable[[int], str]
) -> tuple[Any, str | None]:
    """The numbers, NaN for other texts, and the decimal mark once the column has shown it.

    `hint` is "." or "," where the rest of the file proves that mark, "" where it proves nothing
    but points are usual, and "?" where either is as likely.
    """
    import polars as pl

    cells = pl.Series(texts, dtype=pl.String)
    either = {mark: cells.str.contains(_either_way(mark)) for mark in _OTHER}
    if decimal is None:
        numeric = cells.str.contains(f"^(?:{LOOKS_LIKE.pattern})$")
        votes = {m: (cells.str.contains(_evidence(m)) & ~either[m] & numeric).sum() for m in _OTHER}
        if any(votes.values()):
            if hint in _OTHER:
                votes[hint] += either[hint].sum()
            decimal = "," if votes[","] > votes["."] else "."
    mark = decimal or hint
    if mark not in _OTHER:
        unclear = either[","] | either["."] if mark == "?" else either[","]
        if unclear.any():
            raise DataError(
                f"{cell_at(unclear.arg_true()[0])}, which could have decimals or thousands, and "
                'nothing else shows which. Pass decimal="," or decimal="." to name the decimal mark.'
            )
        mark = "."

    cells = cells.str.replace_all("−", "-").str.replace(r"^\((.*)\)$", "-$1")
    signs = cells.str.extract(f"(%|{_CURRENCY})")
    if signs.null_count() < len(signs):
        # Only the column's usual sign is dropped: dollars among euros stay a stray cell.
        usual = signs.drop_nulls().mode().min()
        if usual != "%":
            cells = cells.str.replace(rf"\s?[{usual!s}]\s?", "")
        elif (cells.is_not_null() & signs.is_null()).sum() == 0:
            cells = cells.str.replace(r"\s?%$", "e-2")
    group = f"[{_OTHER[mark]}'’{_SPACES}]"
    grouped = cells.str.contains(rf"^[-+]?[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+([{mark}].*|e-2)?$")
    cells = cells.str.replace_all(group, "").zip_with(grouped.fill_null(False), cells)
    if mark == ",":
        cells = cells.str.replace_many([".", ","], ["?", "."])
    return cells.cast(pl.Float64, strict=False).to_numpy(), decimal
