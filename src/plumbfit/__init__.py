"""Linear regression that is right to the last digits, fast, and plain about what it found."""

import importlib
from typing import TYPE_CHECKING, Any

from plumbfit.errors import (
    ArgumentTypeError,
    CollinearityError,
    ConvergenceError,
    DataError,
    ForkError,
    FormulaError,
    MissingExtraError,
    MissingFileError,
    ModelFileError,
    NotEnoughMemoryError,
    OptionError,
    PlumbfitError,
    SolverError,
    UndeterminedWarning,
    WriteError,
)

if TYPE_CHECKING:
    from plumbfit import losses, metrics
    from plumbfit import plot as plot  # not in __all__, since it needs an extra
    from plumbfit import sklearn as sklearn
    from plumbfit.api.fitting import fit
    from plumbfit.api.many import fit_groups, fit_rolling
    from plumbfit.api.others import gradient, load, objective, pinv
    from plumbfit.api.stream import Stream
    from plumbfit.inference.distributions import Test
    from plumbfit.inference.findings import Finding
    from plumbfit.losses import Absolute, Huber, Power, Quantile, SmoothLoss, Squared
    from plumbfit.results.anova import anova
    from plumbfit.results.comparison import compare
    from plumbfit.results.diagnostics import Diagnostics
    from plumbfit.results.fit import Fit
    from plumbfit.results.fits import Fits
    from plumbfit.solvers.descent_settings import GradientDescent, History
    from plumbfit.solvers.penalised.settings import Penalty

__version__ = "0.1.0"
__all__ = [
    "Absolute",
    "ArgumentTypeError",
    "CollinearityError",
    "ConvergenceError",
    "DataError",
    "Diagnostics",
    "Finding",
    "Fit",
    "Fits",
    "ForkError",
    "FormulaError",
    "GradientDescent",
    "History",
    "Huber",
    "MissingExtraError",
    "MissingFileError",
    "ModelFileError",
    "NotEnoughMemoryError",
    "OptionError",
    "Penalty",
    "PlumbfitError",
    "Power",
    "Quantile",
    "SmoothLoss",
    "SolverError",
    "Squared",
    "Stream",
    "Test",
    "UndeterminedWarning",
    "WriteError",
    "anova",
    "compare",
    "fit",
    "fit_groups",
    "fit_rolling",
    "gradient",
    "load",
    "losses",
    "metrics",
    "objective",
    "pinv",
]

# Imported on first use, so that `import plumbfit` and `plumbfit --help` are instant.
_HOMES = {
    "fit": "api.fitting",
    "fit_groups": "api.many",
    "fit_rolling": "api.many",
    "Stream": "api.stream",
    "Fits": "results.fits",
    "Penalty": "solvers.penalised.settings",
    "load": "api.others",
    "pinv": "api.others",
    "objective": "api.others",
    "gradient": "api.others",
    "anova": "results.anova",
    "compare": "results.comparison",
    "Fit": "results.fit",
    "Diagnostics": "results.diagnostics",
    "Finding": "inference.findings",
    "Test": "inference.distributions",
    "GradientDescent": "solvers.descent_settings",
    "History": "solvers.descent_settings",
    "Absolute": "losses",
    "Huber": "losses",
    "Power": "losses",
    "Quantile": "losses",
    "Squared": "losses",
    "SmoothLoss": "losses",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("losses", "metrics", "plot", "sklearn"):
            return importlib.import_module(f"plumbfit.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'plumbfit' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"plumbfit.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
