"""The effects of absorbed factors, which a fitted design adds to each row by its levels."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.design.levels import UNSEEN, Levels
from plumbfit.errors import DataError, quoted, suggestion
from plumbfit.kernels.doubled import Array, Indices, Mask
from plumbfit.kernels.threads import cached_property
from plumbfit.sources.base import Batch, Categories
from plumbfit.sources.collecting import crossed
from plumbfit.sources.text import canonical


@dataclass
class Effect:
    """One factor, or one combination of factors."""

    name: str
    labels: list[Any]
    values: Array  # beside the shifted terms
    n_levels: int  # that have a row which is no singleton
    is_nested: bool  # in clusters

    @cached_property
    def levels(self) -> Levels:
        return Levels(self.name, self.labels)


@dataclass
class Split:
    """Two factors whose levels fall into groups that no row connects."""

    factors: list[int]
    groups: list[Indices]  # for each of the two, the group of each level
    n_groups: int  # that have a row which is no singleton


@dataclass
class Absorbed:
    effects: list[Effect]
    splits: list[Split]
    singletons: int
    total_norm: float  # of the response about its mean
    absorbed_terms: list[str]  # which the factors explain entirely

    def df(self, clustered: bool = False) -> int:
        """As fixest counts: the levels less one for each factor, and one for the intercept."""
        return 1 + sum(e.n_levels - 1 for e in self.effects if not (clustered and e.is_nested))

    def _numbers(self, batch: Batch, columns: Sequence[Sequence[str]]) -> list[Indices]:
        found = [levels_in(batch, names) for names in columns]
        return [e.levels.numbers(c)[c.codes] for e, c in zip(self.effects, found, strict=True)]

    def of(
        self, batch: Batch, columns: Sequence[Sequence[str]], values: Sequence[Array] = ()
    ) -> Array:
        """Each row's sum of effects, or of other `values`. NaN if a level is missing or new."""
        values = values or [effect.values for effect in self.effects]
        pairs = zip(values, self._numbers(batch, columns), strict=True)
        return np.sum([np.where(k < 0, np.nan, own[k.clip(0)]) for own, k in pairs], axis=0)

    def unlinked(self, batch: Batch, columns: Sequence[Sequence[str]]) -> Mask:
        """The rows whose levels no rows of the fit connect, so that their sum is not determined."""
        rows = np.zeros(len(batch.rows), dtype=np.bool_)
        numbers = self._numbers(batch, columns) if self.splits else []
        for split in self.splits:
            pairs = zip(split.groups, split.factors, strict=True)
            one, other = (groups[numbers[k].clip(0)] for groups, k in pairs)
            rows |= one != other
        return rows

    def refuse_unseen(self, batch: Batch, columns: Sequence[Sequence[str]], rows: Indices) -> None:
        for effect, names in zip(self.effects, columns, strict=True):
            column = levels_in(batch, names)
            for row in rows[effect.levels.numbers(column)[column.codes[rows]] == UNSEEN][:1]:
                label = column.labels[column.codes[row]]
                raise DataError(
                    f"{effect.name} has the level {quoted(label)} in {batch.place(row)}, which was "
                    f"not in the fit. {suggestion(label, effect.labels[:10_000])} "
                    "Correct the row, leave it out, or fit again with that level."
                )


def _spelled(label: Hashable) -> str:
    label = canonical(label)
    text = str(int(label) if isinstance(label, float) and label.is_integer() else label)
    return text.replace("\\", "\\\\").replace(":", "\\:")


def levels_in(batch: Batch, names: Sequence[str]) -> Categories:
    """Of one column or, as text such as "Ohio:2020", of several together."""
    found: Any = crossed([batch.columns[name] for name in names])
    if len(names) > 1:
        found.labels = [":".join(map(_spelled, parts)) for parts in found.labels]
    return found
