"""What solvers and results need of a design, and the design of a plain matrix."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from plumbfit.design.effects import Absorbed
from plumbfit.errors import quoted
from plumbfit.kernels.block import Block
from plumbfit.kernels.doubled import Indices, Mask
from plumbfit.sources.base import Batch, Role, Want, describe
from plumbfit.sources.sparse import SparseRows


class Design(ABC):
    """Turns a batch of the user's columns into a block of [1, terms..., response]."""

    intercept: bool
    response: str
    width: int  # of a block with its response; while `is_open`, each factor counts as one
    is_open = False  # the levels of its factors are not known yet
    copies = False  # encoding computes new columns
    absorbed: Absorbed | None = None  # once a fit has found the effects
    rounded: Mask | None = None  # the positions whose float64 values have a low-order part

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """Of all positions before the response. The first is the intercept's, if there is one."""

    @property
    def terms(self) -> Mapping[str, Sequence[int]]:
        """The positions of each term, the intercept aside."""
        return {name: [position] for position, name in enumerate(self.names) if position}

    @abstractmethod
    def encode(self, batch: Batch, exact: bool = False, response: bool = True) -> Block:
        """Where `exact`, computed columns come with their low-order parts."""

    @abstractmethod
    def wants(self, response: bool) -> dict[str, Want]:
        """The columns that a table of new rows must have, each to be read as it was in the fit."""

    def by_role(self, batch: Batch) -> Batch:
        """A batch of those columns, as `encode` takes it."""
        return batch

    def offset(self, batch: Batch, exact: bool = False) -> Any:
        """What is taken from the response before the fit, and added to predictions; or None."""
        return None

    def unlinked(self, batch: Batch) -> Mask | None:
        """The rows whose sum of absorbed effects the fit's data do not determine."""
        return None

    def refuse_unseen(self, batch: Batch, rows: Indices) -> None:  # noqa: B027
        """Raise if one of these rows has a level that the fit did not."""

    def column_name(self, key: Hashable, offset: int) -> str:
        """The user's name for a column of a batch."""
        return key.value if isinstance(key, Role) else str(key)

    def describe(self, key: Hashable, offset: int) -> str:
        """The same, as the subject of a message."""
        return describe(key)

    def explain(self, batch: Batch, index: int) -> str:
        """Why a row is not finite, although none of its values is missing or infinite."""
        return (
            f"The values in {batch.place(index)} are too large to work with. "
            "Express them in larger units."
        )


class MatrixDesign(Design):
    """The columns of X, as they are."""

    def __init__(
        self, n_columns: int, columns: Sequence[Hashable] | None, response: str, intercept: bool
    ) -> None:
        self.columns = columns  # if X had names
        self.width, self.response, self.intercept = n_columns + 2, response, intercept

    @property
    def names(self) -> list[str]:
        if self.columns is None:
            return ["Intercept", *(f"x{j}" for j in range(self.width - 2))]
        return ["Intercept", *map(str, self.columns)]

    def wants(self, response: bool) -> dict[str, Want]:
        return dict.fromkeys(self.names[1:], Want.NUMBERS)

    def by_role(self, batch: Batch) -> Batch:
        parts = {(Role.X, j): batch.columns[name] for j, name in enumerate(self.names[1:])}
        return Batch(parts, batch.rows, batch.locate)  # type: ignore[arg-type]

    def encode(self, batch: Batch, exact: bool = False, response: bool = True) -> Block:
        dense: list[Any] = [part for key, part in batch.columns.items() if type(key) is tuple]
        if response:
            dense.append(batch.columns[Role.Y])
        width = self.width - (not response)
        if dense and type(dense[0]) is SparseRows:
            at = np.arange(self.width - 1, width)
            return Block(len(batch.rows), width, dense[1:], at=at, sparse=dense[0].matrix)
        return Block(len(batch.rows), width, dense)

    def column_name(self, key: Hashable, offset: int) -> str:
        if not isinstance(key, tuple):
            return self.response if key is Role.Y else super().column_name(key, offset)
        return f"x{key[1] + offset}" if self.columns is None else str(self.columns[key[1] + offset])

    def describe(self, key: Hashable, offset: int) -> str:
        if not isinstance(key, tuple):
            return describe(key)
        column = key[1] + offset
        return f"column {column if self.columns is None else quoted(self.columns[column])} of X"
