"""Several fits side by side, as text, Markdown, HTML or LaTeX."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

from plumbfit.errors import ArgumentTypeError, OptionError, printable
from plumbfit.results import summary
from plumbfit.results.fit import Fit

_NOTE = "Standard errors in parentheses."
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "²": "$^2$",
    **{symbol: f"{{{symbol}}}" for symbol in "[]*"},  # a row's \\ would take them as its own
    **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
}


@dataclass(frozen=True)
class Comparison:
    header: list[str]
    coefficients: list[list[str]]
    statistics: list[list[str]]

    @property
    def _table(self) -> list[list[str]]:
        return [self.header, *self.coefficients, *self.statistics]

    def to_text(self) -> str:
        lines = summary.aligned(self._table)
        lines.insert(1 + len(self.coefficients), "")
        return "\n".join([*lines, "", _NOTE])

    __repr__ = to_text

    def to_markdown(self) -> str:
        def row(cells: Sequence[str]) -> str:
            escaped = (re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", cell) for cell in cells)
            return f"| {' | '.join(escaped)} |"

        rule = "|:--|" + "--:|" * (len(self.header) - 1)
        return "\n".join([row(self.header), rule, *map(row, self._table[1:]), "", _NOTE])

    def to_html(self) -> str:
        return f"{summary.html_table(self._table)}<p>{_NOTE}</p>"

    _repr_html_ = to_html

    def to_latex(self) -> str:
        def rows(table: Sequence[Sequence[str]]) -> list[str]:
            return [
                " & ".join(c.translate(str.maketrans(_LATEX)) for c in cells) + r" \\"
                for cells in table
            ]

        lines = [rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}", r"\hline"]
        for part in ([self.header], self.coefficients, self.statistics):
            lines += [*rows(part), r"\hline"]
        note = rf"\multicolumn{{{len(self.header)}}}{{l}}{{{_NOTE}}}"
        return "\n".join([*lines, note, r"\end{tabular}"])


def _penalty(fit: Fit) -> str:
    if fit.penalty is None:
        return ""
    return ", ".join([*fit.penalty.sizes, *["positive"] * fit.penalty.positive])


def _absorbed(fit: Fit) -> str:
    absorbed = fit._record.design.absorbed
    return "" if absorbed is None else printable(" + ".join(e.name for e in absorbed.effects))


def compare(*fits: Any, names: Sequence[str] | None = None) -> Comparison:
    """Set fits side by side. Give them one by one, as a list, or as a dict by name."""
    if len(fits) == 1 and isinstance(fits[0], Mapping):
        names, fits = list(fits[0]) if names is None else names, tuple(fits[0].values())
    elif len(fits) == 1 and isinstance(fits[0], list | tuple):
        fits = tuple(fits[0])
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise ArgumentTypeError("compare takes fits, as in compare(small, large).")
    names = [f"({number})" for number in range(1, len(fits) + 1)] if names is None else names
    if isinstance(names, str) or not isinstance(names, Sized) or len(names) != len(fits):
        raise OptionError(f"names must be a list with one name for each of the {len(fits)} fits.")

    cells: dict[str, list[list[str]]] = {}
    for column, fit in enumerate(fits):
        for name, coef, stderr in zip(fit.names, fit.coef, fit.stderr, strict=True):
            values, errors = cells.setdefault(name, [[""] * len(fits), [""] * len(fits)])
            values[column] = summary.number(coef, 4)
            errors[column] = "" if math.isnan(stderr) else f"({summary.number(stderr, 3)})"
    coefficients = [
        row
        for name, (values, errors) in cells.items()
        for row in ([printable(name), *values], ["", *errors])
    ]
    statistics = [
        ["Response", *(printable(fit.response) for fit in fits)],
        ["Loss", *(summary.loss_name(fit._record) for fit in fits)],
        ["Errors", *(fit.cov_type for fit in fits)],
        ["Rows", *(f"{fit.nobs:,}" for fit in fits)],
    ]
    for title, describe in (("Penalty", _penalty), ("Absorbed", _absorbed)):
        if any(texts := [describe(fit) for fit in fits]):
            statistics.append([title, *texts])
    shown = [
        ("R²", "r2", "{:.4f}"),
        ("Adjusted R²", "adj_r2", "{:.4f}"),
        ("Residual SD", "sigma", "{:#.4g}"),
        ("AIC", "aic", "{:.1f}"),
        ("BIC", "bic", "{:.1f}"),
    ]
    for title, attribute, form in shown:
        numbers = [getattr(fit, attribute) for fit in fits]
        if any(map(math.isfinite, numbers)):
            statistics.append(
                [title, *(form.format(v) if math.isfinite(v) else "" for v in numbers)]
            )
    return Comparison(["", *map(printable, names)], coefficients, statistics)
