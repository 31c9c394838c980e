"""`plumbfit fit`."""

import importlib
import os
import shlex
import sys
from itertools import islice
from typing import Any

import click

import plumbfit
from plumbfit.cli import model, options, output
from plumbfit.errors import printable

_EXAMPLES = """\b
Examples:
  plumbfit fit houses.csv "price ~ area + town"
  plumbfit fit houses.xlsx "log(price) ~ ns(area, df=4) + town" --save model.json
  plumbfit fit wages.csv "wage ~ age" --loss quantile --tau 0.9
  plumbfit fit "trips/*.parquet" "fare ~ distance + zone"
  plumbfit fit sales.csv "log(units) ~ log(price)" --by store
  plumbfit fit panel.csv "wage ~ tenure | worker + firm" --cluster firm --report report.html
  cat runs.tsv | plumbfit fit - "time ~ . - id" --cluster machine --json
"""
_IN_JSON = (
    "formula", "names", "coef", "stderr", "tvalues", "pvalues", "cov_type", "nobs", "dropped",
    "rank", "df_resid", "df_inference", "sigma", "scale", "r2", "adj_r2", "fvalue", "f_pvalue",
    "loglik", "aic", "bic", "objective", "chi_square", "digits", "converged", "findings",
)  # fmt: skip
_IN_JSON_OF_GROUPS = (
    "names", "keys", "coef", "stderr", "tvalues", "pvalues", "nobs", "dropped", "df_resid", "sigma",
    "r2", "status",
)  # fmt: skip


_OPTIONS = [
    options.output_file(["--save"], "Write the model, for predict."),
    options.output_file(["--report"], "Write a web page with findings and plots."),
    options.option("--by", "COLUMN", "Fit each group by itself; may be repeated.", multiple=True),
    options.JSON,
    options.LEVEL,
]
_HELP = f"""Fit a model to a file and print the regression table.

{options.DATA_HELP} {options.FORMULA_HELP}"""


@click.command(
    "fit",
    params=[options.DATA, options.FORMULA, *_OPTIONS, *model.OPTIONS, *options.READING],
    help=_HELP,
    epilog=_EXAMPLES,
)
def command(
    data: tuple[str, ...],
    formula: str,
    save: str | None,
    report: str | None,
    by: tuple[str, ...],
    json: bool,
    level: float,
    **rest: Any,
) -> None:
    from plumbfit.inference.distributions import check_level
    from plumbfit.sources.tables import reopenable

    check_level(level)
    keywords, reading = model.keywords(rest), options.reading(rest)
    if by:
        if save is not None or report is not None:
            raise plumbfit.OptionError("--save and --report take one fit, so leave out --by.")
        with output.progress_bar():
            fits = plumbfit.fit_groups(formula, options.data(data), by, **keywords, **reading)
        _print_groups(fits, formula, json, level)
        return

    options.refuse_overwriting(save, *data)
    options.refuse_overwriting(report, *data)
    if report is not None:
        if save is not None and os.path.realpath(save) == os.path.realpath(report):
            raise plumbfit.OptionError("--save and --report name one file. Give each its own.")
        importlib.import_module("plumbfit.report")  # says now if the extra is missing
    rows = options.data(data) if report is None else reopenable(options.data(data))
    with output.progress_bar():
        fit = plumbfit.fit(formula, rows, **keywords, **reading)
        if save is not None:
            fit.save(save)
        if report is not None:
            fit.report(rows, report, command=shlex.join(["plumbfit", *sys.argv[1:]]), **reading)
    if json:
        output.print_json(as_dict(fit, level))
    else:
        print(output.as_flags(fit.summary(level)))


def _print_groups(fits: Any, formula: str, json: bool, level: float) -> None:
    if json:
        found = {name: getattr(fits, name) for name in _IN_JSON_OF_GROUPS}
        errors = list(map(fits.errors.get, fits.groups))
        output.print_json(
            {"formula": formula, **found, "conf_int": fits.conf_int(level), "errors": errors}
        )
        return
    print(output.as_flags(fits.summary()))
    for group, reason in islice(fits.errors.items(), 5):
        print(f"{printable(group)} failed: {output.as_flags(reason)}", file=sys.stderr)


def as_dict(fit: Any, level: float) -> dict[str, Any]:
    found = {name: getattr(fit, name) for name in _IN_JSON} | {"conf_int": fit.conf_int(level)}
    if fit.penalty is not None:
        found["penalty"] = fit.penalty
    if fit.effects:
        found["r2_within"] = fit.r2_within
        found["absorbed"] = {name: len(levels) for name, levels in fit.effects.items()}
    return found
