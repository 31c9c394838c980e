"""`plumbfit check`."""

import sys
from typing import Any

import click

import plumbfit
from plumbfit.cli import model, options, output
from plumbfit.cli.fit import as_dict
from plumbfit.errors import check_choice

_EXAMPLES = """\b
Examples:
  plumbfit check houses.csv "price ~ area + town"
  plumbfit check houses.csv "price ~ area + town" --fail-on warning --json
"""
FOUND = 3  # the exit code for findings, apart from those for errors
_FAILING = {"never": (), "warning": ("warning",), "note": ("warning", "note")}
_IN_JSON = (
    "findings",
    "reset",
    "breusch_pagan",
    "durbin_watson",
    "jarque_bera",
    "loo_rmse",
    "vif",
    "gvif",
)


_FAIL_ON = options.option(
    "--fail-on",
    "LEVEL",
    f"Exit with {FOUND} on any warning, on any note, or never.",
    default="never",
    show_default=True,
)
_HELP = f"""Test a model's assumptions and say what to do.

{options.DATA_HELP} {options.FORMULA_HELP}"""


@click.command(
    "check",
    params=[
        options.DATA,
        options.FORMULA,
        _FAIL_ON,
        options.JSON,
        *model.OPTIONS,
        *options.READING,
    ],
    help=_HELP,
    epilog=_EXAMPLES,
)
def command(data: tuple[str, ...], formula: str, fail_on: str, json: bool, **rest: Any) -> None:
    from plumbfit.sources.tables import reopenable

    check_choice("--fail-on", fail_on, tuple(_FAILING))
    keywords, reading = model.keywords(rest), options.reading(rest)
    file = reopenable(options.data(data))
    with output.progress_bar():
        fit = plumbfit.fit(formula, file, **keywords, **reading)
        found = fit.diagnose(file, **reading)
    if json:
        output.print_json(as_dict(fit, 0.95) | {name: getattr(found, name) for name in _IN_JSON})
    else:
        print(fit.summary().partition("\n\n")[0], output.as_flags(repr(found)), sep="\n\n")
    if any(finding.severity in _FAILING[fail_on] for finding in found.findings):
        sys.exit(FOUND)
