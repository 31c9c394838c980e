"""What the user asked of a penalty, and what the fit keeps of it."""

from __future__ import annotations

from dataclasses import dataclass, field

from plumbfit.kernels.doubled import Array

MOST_FOLDS = 1000


@dataclass(slots=True)
class Request:
    ridge: float | None  # None is to be found by cross-validation
    lasso: float | None
    standardize: bool
    positive: bool
    n_folds: int  # 0 if the user gives each row's fold
    seed: int

    @property
    def is_validated(self) -> bool:
        return self.ridge is None or self.lasso is None


@dataclass(frozen=True)
class Path:
    """What cross-validation tried, from the strongest penalty down.

    Attributes:
        parameter: "ridge" or "lasso". If both were searched, the lasso at the chosen ridge.
        error: The weighted mean of the squared errors on held-out rows.
        error_stderr: Its standard error, from the scatter between the folds.
        coef: The coefficients on all rows, with a row for each value.
    """

    parameter: str
    values: Array = field(repr=False)
    error: Array = field(repr=False)
    error_stderr: Array = field(repr=False)
    coef: Array = field(repr=False)
    n_folds: int


@dataclass(frozen=True)
class Penalty:
    """The penalty of a fit.

    Attributes:
        ridge: As given, or as cross-validation chose it. So too `lasso`.
        value: What the penalty adds to the objective.
        gap: The duality gap, which bounds how far the objective is above its minimum.
        unequal: If units decide the result, the positions of a narrow term and of the widest.
    """

    ridge: float
    lasso: float
    standardize: bool
    positive: bool
    value: float
    gap: float
    is_unique: bool
    unequal: list[int]
    path: Path | None

    @property
    def sizes(self) -> list[str]:
        """In words, such as "ridge 2.5"."""
        sizes = {"ridge": self.ridge, "lasso": self.lasso}
        return [f"{name} {size:.6g}" for name, size in sizes.items() if size]
