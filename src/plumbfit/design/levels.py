"""The levels of a factor: their order, their reference, and matching new labels to them."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from plumbfit.design.layout import MAX_COLUMNS
from plumbfit.errors import DataError, quoted, suggestion
from plumbfit.kernels.block import MISSING
from plumbfit.kernels.doubled import Indices
from plumbfit.sources.base import Categories
from plumbfit.sources.text import canonical

UNSEEN = -3

Ranks = dict[Hashable, int | None]  # levels, with their places if the user has ordered them

_FEWEST_IDS = 20
_ID_SHARE = 0.9


def refuse_id(name: str, column: Categories) -> None:
    if len(column.labels) < max(_FEWEST_IDS, _ID_SHARE * np.count_nonzero(column.codes >= 0)):
        return
    used = [column.labels[code] for code in column.in_use()]
    refuse_id_levels(name, used, int(np.count_nonzero(column.codes >= 0)))


def refuse_id_levels(name: str, levels: Collection[Hashable], n_rows: int) -> None:
    if len(levels) >= max(_FEWEST_IDS, _ID_SHARE * n_rows):
        raise DataError(
            f"{name} has {len(levels):,} different values in its first {n_rows:,} rows, such as "
            f"{quoted(list(levels)[-1])}. As a factor it would fit "
            "each row by itself. If it is an id, leave it out, as in y ~ . - id."
        )


def united(name: str, first: Ranks, second: Ranks) -> Ranks:
    """The levels of two parts of the data. A level that they rank differently has no rank."""
    if all(type(level) is float for level in second):  # 2.0 names the level, whichever came first
        first, second = second, first
    found = dict(first)
    for level, rank in second.items():
        found[level] = rank if found.get(level, rank) == rank else None
    if len(found) > MAX_COLUMNS:
        raise DataError(
            f"{name} has over {MAX_COLUMNS:,} levels, which is more columns than a formula can "
            "have. Leave it out if it is an id, or merge its rare levels."
        )
    return found


def in_order(found: Ranks) -> list[Hashable]:
    """Levels by the user's own rank where each has one of its own, else sorted."""
    levels: list[Any] = list(found)
    if len({*found.values()} - {None}) == len(found):
        return sorted(levels, key=lambda level: found[level] or 0)
    kinds = set(map(type, levels))
    if kinds == {int, float}:
        levels = list(map(float, levels))
    return sorted(levels, key=str if str in kinds else None)


class Levels:
    def __init__(self, name: str, labels: Sequence[Hashable], reference: Hashable = None) -> None:
        self.name, self.labels = name, labels
        self._index = {label: i for i, label in enumerate(labels)}
        if np.inf in self._index or -np.inf in self._index:
            raise DataError(
                f"{name} has an infinite level. Values must be finite: correct those rows, or "
                "make them NaN to leave them out."
            )
        self._spelled: dict[Hashable, int] | None = None
        self.reference = 0 if reference is None else self.find(reference)
        if self.reference == UNSEEN:
            raise DataError(
                f"In {name}, no row that is used has the reference level {quoted(reference)}. "
                + suggestion(reference, labels)
            )

    def find(self, label: Hashable) -> int:
        """The same level may come as 6 from a frame and as "6" from a file."""
        if label in self._index:
            return self._index[label]
        if self._spelled is None:
            spelled: dict[Hashable, int] = {}
            for i, level in enumerate(map(canonical, self.labels)):
                spelled[level] = UNSEEN if level in spelled else i
            self._spelled = spelled
        return self._spelled.get(canonical(label), UNSEEN)

    def numbers(self, column: Categories) -> Indices:
        """For each of a column's labels, then for a gap, the number of its level."""
        return np.array([*map(self.find, column.labels), MISSING], dtype=np.int32)
