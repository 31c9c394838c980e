"""Everything that a fit remembers. This, and nothing else, is what a model file holds."""

from __future__ import annotations

from dataclasses import dataclass

from plumbfit.design.base import Design
from plumbfit.design.screening import Dropped
from plumbfit.solvers.solution import Solution


@dataclass(slots=True)
class Settings:
    """The options of `fit` that still matter afterwards."""

    solver: str
    collinear: str
    weights: str | bool  # the column's name, or whether values were passed
    pandas: bool  # pandas came in, so tables go out as pandas


@dataclass(slots=True)
class Record:
    design: Design
    solution: Solution
    dropped: Dropped
    settings: Settings
    smearing: float | None = None  # for a response that is a logarithm
