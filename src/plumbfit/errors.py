"""Every error and warning that plumbfit raises, and helpers for their wording."""

from collections.abc import Iterable


class PlumbfitError(Exception):
    """The base of all of plumbfit's errors."""


class OptionError(PlumbfitError, ValueError):
    """An option has a value, or options a combination, that cannot be used."""


class ArgumentTypeError(PlumbfitError, TypeError):
    """An argument is unknown, absent, or the wrong kind of thing."""


class FormulaError(PlumbfitError, ValueError):
    """A formula cannot be understood."""


class DataError(PlumbfitError, ValueError):
    """The data cannot be used as they are."""


class MissingFileError(DataError, FileNotFoundError):
    """A path names no file."""


class CollinearityError(DataError):
    """Columns depend on each other, and `collinear="error"` was asked for."""


class SolverError(PlumbfitError, ValueError):
    """The chosen solver cannot solve this problem."""


class ConvergenceError(SolverError):
    """An iteration did not reach the optimum. For gradient descent, `history` shows how it went."""

    def __init__(self, message: str, history: object = None) -> None:
        super().__init__(message)
        self.history = history


class ModelFileError(PlumbfitError, ValueError):
    """A file is not a model that this release can open."""


class WriteError(PlumbfitError, OSError):
    """A file could not be written. Whatever was there before is unchanged."""


class NotEnoughMemoryError(PlumbfitError, MemoryError):
    """The work would need more memory than this process can have."""


class ForkError(PlumbfitError, RuntimeError):
    """The work needs polars, which would hang in this forked process."""


class MissingExtraError(PlumbfitError, ImportError):
    """An optional package is needed, and is not installed."""


class UndeterminedWarning(UserWarning):
    """Some predictions rest on coefficients that the data did not determine."""


def printable(text: object) -> str:
    """Users' text with control characters spelled out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def quoted(value: object, limit: int = 80) -> str:
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 4] + "..." + text[-1]


def listing(items: Iterable[object], limit: int = 8, last: str = "and") -> str:
    """`a, b and c`, cut short after `limit` items."""
    texts = [printable(item) for item in items]
    if len(texts) > limit:
        return f"{', '.join(texts[:limit])} and {len(texts) - limit:,} more"
    return f" {last} ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def suggestion(name: object, known: Iterable[object]) -> str:
    """The nearest known name or, failing that, the choices."""
    import difflib

    by_text = {str(item).casefold(): item for item in known}
    text = str(name).casefold()[:200]
    nearest = difflib.get_close_matches(text, by_text, n=1)
    if not nearest and len(text) > 3:  # perhaps it is the start of a longer name
        starts = {known[: len(text) + 1]: known for known in reversed(by_text)}
        nearest = [starts[start] for start in difflib.get_close_matches(text, starts, 1, 0.8)]
    if nearest:
        return f"Did you mean {quoted(by_text[nearest[0]])}?"
    return f"The choices are {listing(map(quoted, by_text.values()), 12)}." if by_text else ""


def check_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise OptionError(f"{option}={quoted(value)} is not known. {suggestion(value, choices)}")
