"""Analysis of variance: of one fit's terms, or between nested fits."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

import numpy as np

from plumbfit.design.formula_design import FormulaDesign
from plumbfit.errors import ArgumentTypeError, DataError, OptionError, listing, quoted
from plumbfit.inference import hypotheses
from plumbfit.inference.distributions import f_pvalue
from plumbfit.results.fit import Fit
from plumbfit.results.tables import named_table

_TYPES = {1: 1, "I": 1, "sequential": 1, 2: 2, "II": 2}


@np.errstate(all="ignore")
def anova(*fits: Fit, type: int | str = 1) -> Any:
    """The table of sums of squares and F tests, for least squares fits with classical errors.

    For one fit, `type=1` tests each term after the earlier ones, and `type=2` after all others
    that do not contain it. For several nested fits of the same rows, each is tested against the
    one before it, from the smallest up.
    """
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise ArgumentTypeError(
            "anova takes one fit, or several nested ones, as in anova(small, large)."
        )
    if not isinstance(type, int | str) or type not in _TYPES:
        raise OptionError(f"type must be 1 (sequential) or 2, not {quoted(type)}.")
    for fit in fits:
        if fit.cov_type not in ("classical", "known") or not fit.converged:
            raise OptionError(
                "anova needs least squares fits with classical errors. For others, fit.test(term) "
                "tests a whole term with the fit's own covariance."
            )
    if len(fits) > 1:
        return _nested(sorted(fits, key=lambda fit: fit.rank))
    fit, record = fits[0], fits[0]._record
    sums_of = hypotheses.sequential_sums if _TYPES[type] == 1 else hypotheses.marginal_sums
    sums = sums_of(record.design, record.solution)
    df = np.array([*(df for df, _ in sums), fit.df_resid])
    roots = np.array([*(size for _, size in sums), record.solution.residual_norm])
    roots[:-1][df[:-1] == 0] = np.nan
    f, p = _tests(np.append(roots[:-1], np.nan), df, fit)
    columns = {"df": df, "sum_sq": roots**2, "mean_sq": roots**2 / df, "f": f, "p": p}
    return named_table("term", [*record.design.terms, "Residual"], columns, record.settings.pandas)


def _tests(roots: Any, df: Any, largest: Fit) -> tuple[Any, Any]:
    f = np.where(df > 0, (roots / largest._covariance.unit) ** 2 / df, np.nan)
    return f, np.array(
        [f_pvalue(value, top, largest.df_inference) for value, top in zip(f, df, strict=True)]
    )


def _nested(fits: list[Fit]) -> Any:
    gains = [math.nan]
    for small, large in pairwise(fits):
        _check_same_rows(small, large)
        before, after = (fit._record.solution.residual_norm for fit in (small, large))
        only_small = _variables(small) - _variables(large)
        if only_small or small.rank == large.rank or after > before * (1 + 1e-10):
            reason = (
                f"only the smaller uses {listing(sorted(only_small))}"
                if only_small
                else "the larger does not extend the smaller"
            )
            raise OptionError(
                f"These fits are not nested: {reason}. To set them side by side, use compare."
            )
        gains.append(math.sqrt(max(0.0, before - after)) * math.sqrt(before + after))
    df = np.array([math.nan, *np.diff([fit.rank for fit in fits])])
    f, p = _tests(np.array(gains), df, fits[-1])
    columns = {
        "df_resid": [fit.df_resid for fit in fits], "rss": [fit.objective for fit in fits],
        "df": df, "sum_sq": np.square(gains), "f": f, "p": p,
    }  # fmt: skip
    names = [fit.formula or f"model {number}" for number, fit in enumerate(fits, 1)]
    return named_table("model", names, columns, fits[-1]._record.settings.pandas)


def _variables(fit: Fit) -> set[str]:
    """The columns that the terms are made of, as far as they have names."""
    design = fit._record.design
    has_names = isinstance(design, FormulaDesign) or getattr(design, "columns", None) is not None
    return set(design.wants(response=False)) if has_names else set()


def _check_same_rows(small: Fit, large: Fit) -> None:
    def facts(fit: Fit) -> list[float]:
        extent, has_offset = fit._record.solution.extent, "offset(" in (fit.formula or "")
        return [
            extent.total_weight,
            *([] if has_offset else [extent.minimum[-1], extent.maximum[-1]]),
        ]

    if small.nobs != large.nobs or small._record.dropped.checksum != large._record.dropped.checksum:
        raise DataError(
            f"These fits used different rows ({small.nobs:,} and {large.nobs:,} of them). Remove the "
            "rows that are incomplete for the larger model, then fit both again."
        )
    pairs = list(zip(facts(small), facts(large), strict=False))
    if len(pairs) > 1 and small._record.design.intercept == large._record.design.intercept:
        solutions = (fit._record.solution for fit in (small, large))
        pairs.append(tuple(math.hypot(s.explained_norm, s.residual_norm) for s in solutions))  # type: ignore[arg-type]
    if not all(math.isclose(a, b, rel_tol=1e-9) for a, b in pairs):
        raise DataError(
            "These fits differ in their response or weights. Fit both to the same rows."
        )
