"""Gather what the report says, and write it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib import resources
from typing import Any

import jinja2
import numpy as np

import plumbfit
from plumbfit.errors import ArgumentTypeError, OptionError, printable
from plumbfit.inference.assumptions import assumption_findings
from plumbfit.inference.findings import Finding
from plumbfit.inference.pointwise import Sweep
from plumbfit.inference.residual_tests import Inspection
from plumbfit.plot import canvas, curves, inputs
from plumbfit.report import pictures, wording
from plumbfit.results import diagnostics, summary
from plumbfit.results.atomic import replacing
from plumbfit.results.fit import Fit
from plumbfit.sources.files import listing
from plumbfit.sources.files.file import File
from plumbfit.sources.tables import is_file, reopenable

MOST_BYTES = 1_900_000
_MOST_ROWS = 500  # of the table
_MOST_COMMAND = 200_000  # bytes
_MOST_GAPS = 30  # columns with missing values


def _findings(fit: Fit, sweep: Sweep) -> list[Finding] | None:
    """Those about the assumptions, as `diagnose` finds them, or None if it would test none."""
    if not inputs.has_leverage(fit):
        return None
    record, passes = fit._record, diagnostics.passes_over(fit._record, sweep.problem)
    found = Inspection(passes, record.solution, fit._is_squared)
    more = list(assumption_findings(passes, record.solution, found, fit.cov_type))
    return more if more or found.is_testable else None


def _refuse_replacing(data: Any, path: str | os.PathLike[str]) -> None:
    target = os.path.expanduser(path)
    for one in data if listing.is_path_list(data) else [data]:
        source = os.path.expanduser(one.path if isinstance(one, File) else one)
        is_same = all(map(os.path.exists, (source, target))) and os.path.samefile(source, target)
        if is_same or listing.would_read(source, target):
            raise OptionError(
                f"The report would replace or join the data in {printable(source)}. "
                "Give it another path."
            )


def _command(text: str) -> str:
    """Its line breaks and tabs stay, since they may be inside quotes."""
    shown = "".join(c if c in "\n\t" else printable(c) for c in text)
    if len(shown.encode()) <= _MOST_COMMAND:
        return shown
    return f"# Too long to show whole: {len(shown):,} characters.\n{shown[:2000]}…"


def _contents(fit: Fit, more: list[Finding] | None) -> dict[str, Any]:
    record = fit._record
    composed, dropped = summary.compose(fit, record, 0.95, _MOST_ROWS), record.dropped
    singletons = fit.dropped.get("singletons", 0)
    terms, n_unshown = wording.equation(fit)
    findings = sorted([*fit.findings, *(more or [])], key=lambda f: f.severity != "warning")
    return {
        "title": composed.title,
        "rows_used": composed.rows_used,
        "findings": findings,
        "is_tested": more is not None,
        "response": fit.response,
        "terms": terms,
        "n_unshown": n_unshown,
        "has_levels": bool(getattr(record.design, "factors", ())),
        "has_dates": bool(getattr(record.design, "date_columns", ())),
        "explained": wording.explained(fit),
        "table": composed.table,
        "statistics": composed.statistics,
        "n_columns": len(curves.columns_of(fit)),
        "n_input": record.n_used + dropped.missing + dropped.zero_weight + singletons,
        "singletons": singletons,
        "is_absorbed": record.design.absorbed is not None,
        "n_used": record.n_used,
        "nobs": fit.nobs,
        "dropped": dropped,
        "gaps": sorted(dropped.by_column.items(), key=lambda item: -item[1])[:_MOST_GAPS],
        "version": plumbfit.__version__,
    }


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"text": canvas.text, "count": "{:,}".format}
    source = resources.files("plumbfit.report").joinpath("page.html").read_text("utf-8")
    return environment.from_string(source)


@np.errstate(all="ignore")
def write(
    fit: Fit, data: Any, y: Any, path: Any, command: str | None, options: Mapping[str, Any]
) -> None:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(
            'A report needs the rows and then a path: fit.report(data, "report.html"), or '
            'fit.report(X, y, "report.html").'
        )
    is_shell = command is not None
    command = wording.python_call(fit, data, path, options) if command is None else command
    if is_file(data):
        _refuse_replacing(data := reopenable(data), path)
    sweep = inputs.open_rows(fit, data, y, options, fit.report)
    drawn, contents = pictures.of(fit, sweep), _contents(fit, _findings(fit, sweep))
    contents |= {"command": _command(command), "is_shell": is_shell}

    template = _template()
    # The text has its own bounds. Only the longest names and formulas cost a picture.
    while len(page := template.render(contents, pictures=drawn).encode()) > MOST_BYTES and drawn:
        drawn.pop()
    with replacing(path) as stream:
        stream.write(page)
