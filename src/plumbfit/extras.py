"""Optional packages, and what to say when one is absent."""

import importlib
from types import ModuleType

from plumbfit.errors import MissingExtraError


def require(module: str, *, extra: str) -> ModuleType:
    """The module, which is installed by that extra of plumbfit."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        absent = (error.name or module).partition(".")[0]
        raise MissingExtraError(
            f"This needs {absent}, which is not installed. "
            f'In your clone of plumbfit, run: pip install ".[{extra}]"',
            name=absent,
        ) from None
