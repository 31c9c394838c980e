"""A fit's summary: composed once, then set as text or as HTML."""

from __future__ import annotations

import html
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plumbfit.errors import count, listing, printable
from plumbfit.inference.findings import Finding
from plumbfit.results.record import Record
from plumbfit.solvers.penalised.settings import Penalty
from plumbfit.sources.base import CLUSTERS

SHORT = 40  # rows of the table in a repr
_LINE = 88


class Text(str):
    """Text that a prompt or a notebook shows as it is, without quotes and escapes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, slots=True)
class Summary:
    title: str
    rows_used: str
    table: list[list[str]]  # the first row is the header, unless there are no coefficients
    statistics: list[str]
    findings: Sequence[Finding]


def number(value: float, digits: int = 6) -> str:
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    return f"{value:#.{digits}g}".rstrip(".") if value else "0"


def p_value(value: float) -> str:
    if value < 1e-300:
        return "<1e-300"
    return f"{value:.1e}" if value < 1e-4 else f"{value:.4f}".replace("nan", "NaN")


def statistic(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 1e6 else number(value, 3)


def left_out(dropped: Mapping[str, Any]) -> str:
    """Each reason, after a semicolon."""
    worst = sorted(dropped.get("by_column", {}).items(), key=lambda item: -item[1])
    columns = listing(f"{name} ({rows:,})" for name, rows in worst)
    reasons = {
        "missing": f"dropped for missing values in {columns}",
        "zero_weight": "left out by a weight of 0",
        "singletons": "left out for being alone in a level",
        "no_group": "in no group",
    }
    return "".join(
        f"; {dropped[key]:,} {text}" for key, text in reasons.items() if dropped.get(key)
    )


def rows_used(fit: Any) -> str:
    return f"{count(fit.nobs, 'row')} used{left_out(fit.dropped)}"


def loss_name(record: Record) -> str:
    settings = record.settings
    if settings.loss_value is None:
        return printable(settings.own_loss) or settings.loss
    return f"{settings.loss} {settings.loss_value:g}"


def method_name(record: Record) -> str:
    settings, value, penalty = record.settings, record.settings.loss_value or 0.0, record.penalty
    if penalty is not None:
        names = ["Least squares", "Ridge", "Lasso", "Elastic net"]
        name = names[(penalty.ridge > 0) + 2 * (penalty.lasso > 0)]
        return name + " with no negative slope" * penalty.positive
    return {
        "squared": "Least squares",
        "absolute": "Least absolute deviations",
        "quantile": f"Quantile {value:g}",
        "huber": f"Huber, delta {value:g}" if value else "Huber",
        "power": f"Power {value:g}",
    }.get(settings.loss, settings.own_loss)


def _title(fit: Any, record: Record) -> str:
    settings, method = record.settings, method_name(record)
    model = " ".join(fit.formula.split()) if fit.formula else f"{fit.response} on X"
    weighing = [
        (name, settings.sides[name])
        for name in ("weights", "frequency", "sigma")
        if name in settings.sides
    ]
    sides = "".join(
        f", {name} {column}" if column else f", with {name}" for name, column in weighing
    )
    return printable(f"{method}: {model}{sides}")


def _errors_line(fit: Any, record: Record) -> str:
    covariance, sides = fit._covariance, record.settings.sides
    if covariance.kind == "cluster":
        columns = (sides[role.value] for role in CLUSTERS if role.value in sides)
        groups = (
            f"{name or 'label'} ({count(n, 'cluster')})"
            for name, n in zip(columns, covariance.clusters, strict=False)
        )
        return f"Standard errors: clustered by {listing(groups)}"
    kinds = {
        "known": "from the stated sigma",
        "huber": "Huber's",
        "nid": "from each row's estimated density",
        "HAC": f"Newey-West, {count(covariance.lags, 'lag')}",
    }
    return f"Standard errors: {kinds.get(covariance.kind, f'robust ({covariance.kind})')}"


def _share(value: float) -> str:
    """Enough decimals to tell a close fit from an exact one."""
    decimals = 4 if not 0.999 < value < 1 else min(15, 2 - math.floor(math.log10(1 - value)))
    return f"{value:.{decimals}f}"


def _penalty_lines(fit: Any, penalty: Penalty) -> list[str]:
    line = listing(penalty.sizes)
    line += ", in standard units" * penalty.standardize
    if penalty.path is not None:
        line += f", by {penalty.path.n_folds}-fold cross-validation"
    lines = [f"Penalty: {line}"] if penalty.sizes else []
    if penalty.path is not None:
        lines.append(f"Held-out RMSE {number(math.sqrt(penalty.path.error.min()))}")
    slopes = fit.coef[fit._record.design.intercept :]
    zeros = f"; {np.count_nonzero(slopes == 0):,} of {count(len(slopes), 'slope')} at 0"
    lines.append(
        f"Objective {number(fit.objective)}{zeros * (penalty.positive or penalty.lasso > 0)}"
    )
    cause = "a penalty biases" if penalty.sizes else "the bound biases"
    return [*lines, f"No standard errors or p-values: {cause} the coefficients, so neither holds"]


def _statistics(fit: Any, record: Record) -> list[str]:
    lines = [] if fit.cov_type in ("classical", "none") else [_errors_line(fit, record)]
    if record.penalty is not None:
        lines += _penalty_lines(fit, record.penalty)
    if (absorbed := record.design.absorbed) is not None:
        factors = (f"{e.name} ({count(e.n_levels, 'level')})" for e in absorbed.effects)
        lines.insert(0, f"Absorbed: {listing(factors)}")
    if record.settings.loss != "squared":
        scale = f"; robust scale {number(fit.scale)}" if math.isfinite(fit.scale) else ""
        lines.append(f"Total loss {number(fit.objective)}{scale}")
    elif fit.chi_square is not None:
        lines += [repr(fit.chi_square)] if fit.df_resid else []
    elif math.isfinite(fit.sigma):
        degrees = count(fit.df_resid, "degree")
        lines.append(f"Residual standard deviation {number(fit.sigma)} on {degrees} of freedom")
    if math.isfinite(fit.r2):
        line = f"R²{'' if record.design.intercept or absorbed else ' (uncentred)'} {_share(fit.r2)}"
        if math.isfinite(fit.adj_r2):
            line += f", adjusted {_share(fit.adj_r2)}"
        if absorbed is not None and math.isfinite(fit.r2_within):
            line += f", within {_share(fit.r2_within)}"
        if math.isfinite(fit.fvalue):
            p = p_value(fit.f_pvalue)
            line += f"; F({fit.df_model}, {fit.df_inference:.0f}) = {statistic(fit.fvalue)}"
            line += f", p {p.replace('<', '< ') if '<' in p else '= ' + p}"
        lines.append(line)
    if math.isfinite(fit.loglik):
        lines.append(f"Log-likelihood {fit.loglik:.2f}, AIC {fit.aic:.2f}, BIC {fit.bic:.2f}")
    if fit.history is not None:
        state = "converged" if fit.converged else "not converged"
        lines.append(f"Gradient descent: {count(fit.history.step[-1], 'step')}, {state}")
    if fit.converged and len(fit.coef):
        lines.append(f"The coefficients are computed to about {count(fit.digits // 1, 'digit')}")
    return lines


def compose(fit: Any, record: Record, level: float, most_rows: int | None = None) -> Summary:
    percent = f"{100 * level:g}%"
    bounds, names = fit.conf_int(level), fit.names
    table = [
        [
            "",
            "coef",
            "stderr",
            "z" if fit.df_inference == math.inf else "t",
            "p",
            f"{percent} lower",
            f"{percent} upper",
        ]
    ]
    listed = np.arange(len(names))
    if record.penalty is not None and len(names) > SHORT:  # else zeros bury the chosen terms
        listed = np.flatnonzero(fit.coef)
    shown = listed[:most_rows]
    columns = (values[shown] for values in (fit.coef, fit.stderr, fit.tvalues, fit.pvalues, bounds))
    for j, coef, stderr, t, p, ends in zip(shown.tolist(), *columns, strict=True):
        tests = [number(stderr, 4), statistic(t), p_value(p), *map(number, ends)]
        table.append([printable(names[j]), number(coef), *tests])
    for rest, how in ((len(listed) - len(shown), ""), (len(names) - len(listed), " at 0")):
        if rest:
            table.append([f"... {rest:,} more{how}"] + [""] * 6)
    if np.isnan(fit.stderr).all():
        table = [row[:2] for row in table] if names else []
    return Summary(
        _title(fit, record), rows_used(fit), table, _statistics(fit, record), fit.findings
    )


def _cells(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left and the others to the right."""
    widths = [max(map(_cells, column)) for column in zip(*table, strict=True)]
    lines = []
    for name, *rest in table:
        cells = (" " * (w - _cells(cell)) + cell for cell, w in zip(rest, widths[1:], strict=True))
        lines.append("  ".join([name + " " * (widths[0] - _cells(name)), *cells]).rstrip())
    return lines


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(
        text, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def finding_lines(findings: Sequence[Finding]) -> list[str]:
    return [_wrapped(f"{found.severity.capitalize()}: {found}", _LINE) for found in findings]


def as_text(summary: Summary) -> Text:
    head = [_wrapped(summary.title, _LINE), _wrapped(summary.rows_used, _LINE)]
    table = aligned(summary.table) if summary.table else []
    parts = [head, table, summary.statistics, finding_lines(summary.findings)]
    return Text("\n\n".join("\n".join(lines) for lines in parts if lines))


def escape(text: str) -> str:
    # A notebook would typeset whatever stands between two dollar signs, unless a tag parts them.
    return html.escape(text).replace("$", "<span>$</span>")


def html_table(table: Sequence[Sequence[str]]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        rest = "".join(
            f'<{tag} style="text-align:right">{escape(cell)}</{tag}>' for cell in cells[1:]
        )
        return f'<tr><th style="text-align:left">{escape(cells[0])}</th>{rest}</tr>'

    body = "".join(row(cells, "td") for cells in table[1:])
    return f"<table><thead>{row(table[0], 'th')}</thead><tbody>{body}</tbody></table>"


def as_html(summary: Summary) -> str:
    findings = "".join(
        f"<p><b>{found.severity.capitalize()}:</b> {escape(str(found))}</p>"
        for found in summary.findings
    )
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(summary.title)}</b><br>'
        f"{escape(summary.rows_used)}</p>{html_table(summary.table) if summary.table else ''}"
        f"<p>{'<br>'.join(map(escape, summary.statistics))}</p>{findings}</div>"
    )
