"""Tail probabilities, taken directly so that small ones keep their digits.

`scipy.special` is imported only when one is asked for; `scipy.stats` would take far longer.
"""

from typing import Any

from plumbfit.errors import OptionError, quoted


def t_pvalue(t: Any, df: float) -> Any:
    from scipy.special import stdtr

    return 2 * stdtr(df, -abs(t))


def t_critical(level: float, df: float) -> float:
    """The half-width, in standard errors, of an interval with this confidence."""
    from scipy.special import stdtrit

    if not isinstance(level, int | float) or not 0 < level < 1:
        raise OptionError(f"level must lie between 0 and 1, such as 0.95, not {quoted(level)}.")
    return -float(stdtrit(df, (1 - level) / 2))


def f_pvalue(f: float, df_top: float, df_bottom: float) -> float:
    from scipy.special import fdtrc

    return float(fdtrc(df_top, df_bottom, f))
