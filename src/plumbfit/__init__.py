"""Linear regression that is right to the last digits, fast, and plain about what it found."""

import importlib
from typing import TYPE_CHECKING, Any

from plumbfit.errors import (
    ArgumentTypeError,
    CollinearityError,
    DataError,
    FormulaError,
    MissingFileError,
    ModelFileError,
    OptionError,
    PlumbfitError,
    SolverError,
    UndeterminedWarning,
    WriteError,
)

if TYPE_CHECKING:
    from plumbfit.api import fit, load, pinv
    from plumbfit.inference.findings import Finding
    from plumbfit.results.fit import Fit

__version__ = "0.1.0"
__all__ = [
    "ArgumentTypeError",
    "CollinearityError",
    "DataError",
    "Finding",
    "Fit",
    "FormulaError",
    "MissingFileError",
    "ModelFileError",
    "OptionError",
    "PlumbfitError",
    "SolverError",
    "UndeterminedWarning",
    "WriteError",
    "fit",
    "load",
    "pinv",
]

# Imported on first use, so that `import plumbfit` and `plumbfit --help` are instant.
_HOMES = {
    "fit": "api",
    "load": "api",
    "pinv": "api",
    "Finding": "inference.findings",
    "Fit": "results.fit",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'plumbfit' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"plumbfit.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
