"""Everything that a fit remembers. This, and nothing else, is what a model file holds."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from plumbfit.design.base import Design
from plumbfit.design.screening import Dropped
from plumbfit.errors import OptionError
from plumbfit.inference.covariance import Covariance
from plumbfit.inference.left_out import Relation
from plumbfit.losses import SQUARED, Absolute, Huber, Loss, Power, Quantile, Squared
from plumbfit.solvers.penalised.settings import Penalty
from plumbfit.solvers.smooth import HUBER_THRESHOLD
from plumbfit.solvers.solution import Outcome, Solution


@dataclass(slots=True)
class Settings:
    """The options of `fit` that still matter afterwards."""

    solver: str
    collinear: str
    # For each of weights, frequency, sigma and cluster, if given: its column, or "" for values.
    sides: dict[str, str]
    pandas: bool  # pandas came in, so tables go out as pandas
    loss: str = "squared"  # a built-in loss, or "own"
    loss_value: float | None = None  # its tau, k or delta
    own_loss: str = ""  # only the name of the user's own is kept

    def set_loss(self, loss: Loss) -> None:
        names = {
            Squared: "squared",
            Absolute: "absolute",
            Huber: "huber",
            Power: "power",
            Quantile: "quantile",
        }
        self.loss = names.get(type(loss), "own")
        if self.loss == "own":
            self.own_loss = type(loss).__name__
        else:
            self.loss_value = next(iter(vars(loss).values()), None)


@dataclass(slots=True)
class Record:
    design: Design
    solution: Solution  # its extent counts each row as often as it occurs
    dropped: Dropped
    settings: Settings
    n_used: int = 0  # each row once
    ranges: dict[str, list[float]] = field(default_factory=dict)  # of columns inside terms
    covariance: Covariance | None = None  # None is the classical one
    outcome: Outcome | None = None  # None for least squares in closed form
    smearing: float | None = None  # for a response that is a logarithm; NaN from a stream
    penalty: Penalty | None = None
    relation: Relation | None = None  # of the terms that absorbed effects explain

    @property
    def has_smearing(self) -> bool:
        return self.smearing is None or not math.isnan(self.smearing)

    @property
    def may_be_undetermined(self) -> bool:
        """Whether some new rows could have no single prediction."""
        absorbed = self.design.absorbed
        return self.solution.dependence is not None or bool(absorbed and absorbed.splits)

    @property
    def is_special(self) -> bool:
        """After a penalty, absorbed effects or an iteration, no factor covers all coefficients."""
        has_effects = self.design.absorbed is not None
        return self.penalty is not None or has_effects or self.settings.solver == "iterative"

    def refuse_special(self, what: str) -> None:
        """For whatever needs the factor of all the coefficients."""
        if self.penalty is not None:
            raise OptionError(
                f"{what} is not valid after a penalty or a bound, which bias the coefficients. "
                "Judge such a fit on held-out rows, or fit again without."
            )
        if self.design.absorbed is not None:
            raise OptionError(
                f"{what} needs the uncertainty of the absorbed effects, which is never computed. "
                "Put the factors among the terms, as in y ~ x + C(firm), if they are small enough."
            )
        if self.settings.solver == "iterative":
            raise OptionError(
                f"{what} needs a factor of X, and a sparse X this wide is solved without one. "
                "Judge the fit on held-out rows, or use fewer columns."
            )

    @property
    def loss(self) -> Loss | None:
        """As it was minimised. None for the user's own."""
        name, value = self.settings.loss, self.settings.loss_value
        if name == "huber" and self.outcome is not None and self.outcome.scale > 0:
            return Huber(HUBER_THRESHOLD * self.outcome.scale)
        if name == "huber":
            return Huber(value)
        if value is None:
            return SQUARED if name == "squared" else Absolute() if name == "absolute" else None
        return Power(value) if name == "power" else Quantile(value)
