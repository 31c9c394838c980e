"""The levels of a factor: their order, their reference, and matching new labels to them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from plumbfit.errors import DataError, quoted, suggestion
from plumbfit.kernels.block import MISSING
from plumbfit.kernels.doubled import Indices
from plumbfit.sources.base import Categories
from plumbfit.sources.text import canonical

UNSEEN = -3

_FEWEST_IDS = 20
_ID_SHARE = 0.9


def refuse_id(name: str, column: Categories) -> None:
    if len(column.labels) < max(_FEWEST_IDS, _ID_SHARE * np.count_nonzero(column.codes >= 0)):
        return
    n_levels, n_rows = len(column.in_use()), np.count_nonzero(column.codes >= 0)
    if n_levels >= max(_FEWEST_IDS, _ID_SHARE * n_rows):
        raise DataError(
            f"{name} has {n_levels:,} different values in its first {n_rows:,} rows, such as "
            f"{quoted(column.labels[int(column.codes.max())])}. As a factor it would fit "
            "each row by itself. If it is an id, leave it out, as in y ~ . - id."
        )


def in_order(found: dict[Hashable, int | None]) -> list[Hashable]:
    """Levels by the user's own rank where they have one, else sorted."""
    levels: list[Any] = list(found)
    if None not in found.values():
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
