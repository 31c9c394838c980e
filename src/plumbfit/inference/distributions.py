"""Tail probabilities, taken directly so that small ones keep their digits.

`scipy.special` is imported only when one is asked for; `scipy.stats` would take far longer.
"""

import math
import numbers
from dataclasses import dataclass
from typing import Any

from plumbfit.errors import OptionError, printable, quoted


def t_pvalue(t: Any, df: Any) -> Any:
    from scipy.special import stdtr

    return 2 * stdtr(df, -abs(t))


def check_level(level: float) -> None:
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise OptionError(f"level must lie between 0 and 1, such as 0.95, not {quoted(level)}.")


def t_critical(level: float, df: Any) -> Any:
    """The half-width, in standard errors, of an interval with this confidence."""
    from scipy.special import stdtrit

    check_level(level)
    return -stdtrit(df, (1 - float(level)) / 2)


def f_pvalue(f: float, df_top: float, df_bottom: float) -> float:
    from scipy.special import fdtrc

    if df_bottom == math.inf:
        return chi_square_pvalue(f * df_top, df_top)
    return float(fdtrc(df_top, df_bottom, f))


def chi_square_pvalue(value: float, df: float) -> float:
    from scipy.special import chdtrc

    return float(chdtrc(df, value))


def f_critical(tail: float, df_top: float, df_bottom: float) -> float:
    from scipy.special import fdtri

    return float(fdtri(df_top, df_bottom, 1 - tail))


@dataclass(frozen=True, slots=True)
class Test:
    """A statistic and its p-value. An F has `df` and `df_resid` degrees of freedom."""

    __test__ = False  # keeps pytest from collecting this in users' test modules

    name: str
    statistic: float
    pvalue: float
    df: float = math.nan
    df_resid: float = math.nan
    symbol: str = "F"

    @staticmethod
    def f(name: str, value: float, df: float, df_resid: float) -> "Test":
        return Test(name, float(value), f_pvalue(value, df, df_resid), df, df_resid)

    @staticmethod
    def chi_square(name: str, value: float, df: float) -> "Test":
        return Test(name, float(value), chi_square_pvalue(value, df), df, symbol="χ²")

    @property
    def fvalue(self) -> float:
        return self.statistic if self.symbol == "F" else math.nan

    def __repr__(self) -> str:
        degrees = ", ".join(f"{df:.0f}" for df in (self.df, self.df_resid) if not math.isnan(df))
        symbol = f"{self.symbol}({degrees})" if degrees else self.symbol
        return f"{printable(self.name)}: {symbol} = {self.statistic:.4g}, {p_text(self.pvalue)}"


def p_text(value: float) -> str:
    return "p < 1e-300" if value < 1e-300 else f"p = {value:#.2g}"
