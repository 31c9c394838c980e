"""Analysis of variance: of one fit's terms, or between nested fits."""

from __future__ import annotations

import ast
import math
from collections.abc import Hashable
from itertools import pairwise
from typing import Any

import numpy as np

from plumbfit.design import syntax
from plumbfit.design.base import Design
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.errors import ArgumentTypeError, DataError, OptionError, listing, quoted
from plumbfit.inference import hypotheses
from plumbfit.inference.distributions import f_pvalue
from plumbfit.kernels.doubled import Array
from plumbfit.results.fit import Fit
from plumbfit.results.intervals import column_range
from plumbfit.results.record import Record
from plumbfit.results.tables import named_table
from plumbfit.solvers.solution import Solution
from plumbfit.sources.base import Batch, Categories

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
        fit._record.refuse_special("An analysis of variance")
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
    is_testable = (df > 0) & ~hypotheses.is_rounding(largest._record.solution, roots)
    f = np.where(is_testable, (roots / largest._covariance.unit) ** 2 / df, np.nan)
    return f, np.array(
        [f_pvalue(value, top, largest.df_inference) for value, top in zip(f, df, strict=True)]
    )


def _nested(fits: list[Fit]) -> Any:
    gains = [math.nan]
    for small, large in pairwise(fits):
        _check_same_rows(small, large)
        before, after = (fit._record.solution.residual_norm for fit in (small, large))
        only_small = _variables(small) - _variables(large)
        is_better = small.rank < large.rank and after <= before * (1 + 1e-10)
        if only_small or not is_better or not _spans(large._record, small._record):
            reason = "the larger does not extend the smaller"
            if only_small:
                reason = f"only the smaller uses {listing(sorted(only_small))}"
            raise OptionError(
                f"These fits are not nested: {reason}. To set them side by side, use compare."
            )
        gains.append(math.sqrt(max(0.0, before - after)) * math.sqrt(before + after))
    df = np.array([math.nan, *np.diff([fit.rank for fit in fits])])
    f, p = _tests(np.array(gains), df, fits[-1])
    columns = {
        "df_resid": [fit.df_resid for fit in fits],
        "rss": [fit.objective for fit in fits],
        "df": df,
        "sum_sq": np.square(gains),
        "f": f,
        "p": p,
    }
    names = [fit.formula or f"model {number}" for number, fit in enumerate(fits, 1)]
    return named_table("model", names, columns, fits[-1]._record.settings.pandas)


def _variables(fit: Fit) -> set[str]:
    """The columns that the terms are made of, as far as they have names."""
    design = fit._record.design
    has_names = isinstance(design, FormulaDesign) or getattr(design, "columns", None) is not None
    return set(design.wants(response=False)) if has_names else set()


def _spans(large: Record, small: Record) -> bool:
    """Whether one formula can give whatever the other can, as poly(x, 2) can x but not log(x).

    A fit holds no rows, so this is tried on made-up ones. Plain matrices get the benefit of the
    doubt.
    """
    inner, outer = small.design, large.design
    if not isinstance(inner, FormulaDesign) or not isinstance(outer, FormulaDesign):
        return True
    has_offsets = inner.formula.offsets or outer.formula.offsets
    if set(inner.names) <= set(outer.names) and outer.intercept and not has_offsets:
        return True
    n_rows = 3 * outer.width + 100
    rows = _made_up_rows(large, small, n_rows)
    (a, a_offset), (b, b_offset) = (_encoded(design, rows, n_rows) for design in (inner, outer))
    a = np.vstack([a, a_offset - b_offset])
    usable = np.isfinite(a).all(axis=0) & np.isfinite(b).all(axis=0)
    a, b = (
        m[:, usable] / np.abs(m[:, usable]).max(axis=1, initial=1e-300)[:, None] for m in (a, b)
    )
    missed = a - np.linalg.lstsq(b.T, a.T, rcond=1e-14)[0].T @ b
    return not (missed.std(axis=1) > 1e-4 * a.std(axis=1) + 1e-9).any()


def _made_up_rows(large: Record, small: Record, n_rows: int) -> dict[str, Any]:
    """Random levels, as `Categories`, and random numbers from each column's range."""
    rng, rows = np.random.default_rng(0), dict[str, Any]()
    for design in (small.design, large.design):
        assert isinstance(design, FormulaDesign)
        for factor, levels in design.levels.items():
            node = design.formula.variables[factor]
            column = next(iter(syntax.operands(node)), node)
            if isinstance(column, ast.Name):
                codes = rng.integers(len(levels.labels), size=n_rows)
                rows[syntax.column_name(column)] = Categories(codes, levels.labels)
    for name, want in large.design.wants(response=False).items():
        if name not in rows and want.is_numeric:
            rows[name] = rng.uniform(*column_range(large, name), n_rows)
    return rows


def _encoded(design: Design, rows: dict[str, Any], n_rows: int) -> tuple[Array, Array]:
    """The terms, one in each row of the result, and the offset."""
    columns: dict[Hashable, Any] = {}
    for name, want in design.wants(response=False).items():
        column = rows.get(name, Categories(np.zeros(n_rows, np.intp), [""]))
        if want.is_numeric and isinstance(column, Categories):
            column = np.array(column.labels, dtype=np.float64)[column.codes]
        columns[name] = column
    batch = Batch(columns, range(n_rows))
    terms, offset = design.encode(batch, response=False).columns(), design.offset(batch)
    return terms[int(not design.intercept) :], np.zeros(n_rows) + (0 if offset is None else offset)


def _check_same_rows(small: Fit, large: Fit) -> None:
    if small.nobs != large.nobs or small._record.dropped.checksum != large._record.dropped.checksum:
        raise DataError(
            f"These fits used different rows ({small.nobs:,} and {large.nobs:,} of them). Remove "
            "the rows that are incomplete for the larger model, then fit both again."
        )
    records = small._record, large._record
    same_response = _offsets(records[0]) == _offsets(records[1])
    same_centre = records[0].design.intercept == records[1].design.intercept

    def facts(solution: Solution) -> list[float]:
        extent = solution.extent
        found = [extent.total_weight]
        if same_response:
            found += [extent.minimum[-1], extent.maximum[-1]]
        if same_response and same_centre:
            found.append(math.hypot(solution.explained_norm, solution.residual_norm))
        return found

    if not np.allclose(facts(records[0].solution), facts(records[1].solution), rtol=1e-9, atol=0):
        raise DataError(
            "These fits differ in their response or weights. Fit both to the same rows."
        )


def _offsets(record: Record) -> list[str]:
    design = record.design
    return (
        list(map(ast.unparse, design.formula.offsets)) if isinstance(design, FormulaDesign) else []
    )
