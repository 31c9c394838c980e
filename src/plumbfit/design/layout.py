"""Give each column of a formula its position, once the levels of its factors are known."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from plumbfit.design.coding import Piece
from plumbfit.errors import DataError, count

MAX_COLUMNS = 10_000


@dataclass(frozen=True, slots=True)
class Group:
    """A product of numeric columns: one dense column or, with factors, one for each cell."""

    start: int
    numeric: tuple[tuple[str, int], ...]  # a variable, and which of its columns
    factors: tuple[tuple[str, bool, int], ...]  # a variable, whether it is reduced, its stride


class Layout:
    """Within a piece, the first variable changes fastest."""

    def __init__(
        self,
        terms: Sequence[Sequence[Piece]],
        suffixes: Mapping[str, Any],
        levels: Mapping[str, Sequence[Hashable]],
        references: Mapping[str, int] | None,
    ) -> None:
        """Without `references`, no level is left out."""
        self.groups: list[Group] = []
        # Of positions 1 on: a piece's number and its choices, whatever else has been seen.
        self.keys: list[tuple[int, tuple[Hashable, ...]]] = []
        self.spans: list[range] = []  # of each term
        self._pieces = [piece for term in terms for piece in term]
        self._suffixes, self._levels, self._references = suffixes, levels, references
        if self.size(self._pieces) > MAX_COLUMNS:
            largest = max(self._pieces, key=lambda piece: self.size([piece]))
            raise DataError(
                f"{':'.join(name for name, _ in largest)} needs at least "
                f"{count(self.size([largest]), 'column')}, and a formula can have "
                f"{MAX_COLUMNS:,} in all. Leave it out if it is an id, or merge its rare levels."
            )
        number = 0
        for term in terms:
            start = 1 + len(self.keys)
            for piece in term:
                self._add(number, piece)
                number += 1
            self.spans.append(range(start, 1 + len(self.keys)))
        self.width = len(self.keys) + 2

    def size(self, pieces: Sequence[Piece]) -> int:
        return sum(math.prod(len(self._options(*part)) for part in piece) for piece in pieces)

    def _options(self, name: str, reduced: bool) -> Sequence[Hashable]:
        if name not in self._levels:
            return range(len(self._suffixes[name] or [0]))
        levels = self._levels[name]
        if not reduced or self._references is None:
            return levels
        return [*levels[: self._references[name]], *levels[self._references[name] + 1 :]]

    def _add(self, number: int, piece: Piece) -> None:
        if len(piece) == 1 and self._suffixes.get(name := piece[0][0], ()) is None:  # one column
            self.groups.append(Group(1 + len(self.keys), ((name, 0),), ()))
            self.keys.append((number, (0,)))
            return
        options = [self._options(*part) for part in piece]
        factors, numeric, stride = [], [], 1
        for (name, reduced), choices in zip(piece, options, strict=True):
            if name in self._levels:
                factors.append((name, reduced and self._references is not None, stride))
            else:
                numeric.append([(name, column, column * stride) for column in range(len(choices))])
            stride *= len(choices)
        for backwards in product(*reversed(numeric)):
            start = 1 + len(self.keys) + sum(offset for *_, offset in backwards)
            columns = tuple((name, column) for name, column, _ in reversed(backwards))
            self.groups.append(Group(start, columns, tuple(factors)))
        self.keys += [(number, backwards) for backwards in product(*reversed(options))]

    def names(self) -> list[str]:
        def name_of(name: str, reduced: bool, choice: Any) -> str:
            if name in self._levels:
                return f"{name}[{'T.' if reduced else ''}{choice}]"
            suffixes = self._suffixes[name]
            return name if suffixes is None else f"{name}[{suffixes[choice]}]"

        return [
            ":".join(
                name_of(*part, choice)
                for part, choice in zip(self._pieces[number], reversed(backwards), strict=True)
            )
            for number, backwards in self.keys
        ]
