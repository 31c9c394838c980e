"""`plumbfit predict`."""

import contextlib
import sys
from typing import Any

import click

import plumbfit
from plumbfit.cli import options, output

_EXAMPLES = """\b
Examples:
  plumbfit predict model.json january.csv -o scored.csv
  cat january.csv | plumbfit predict model.json - > scored.csv
  plumbfit predict model.json january.csv --intervals --level 0.9
"""


_OPTIONS = [
    options.output_file(
        ["--output", "-o", "out"],
        "A .csv, .tsv, .csv.gz or .parquet file. Default: CSV on standard output.",
        allowed="-",
    ),
    options.switch("--intervals", "Add standard errors, intervals and `extrapolated`."),
    options.LEVEL,
    options.option(
        "--weights",
        "COLUMN",
        "For intervals: the rows' weights or sigma, if not in the fit's column.",
    ),
]
_HELP = f"""Add a saved model's predictions to the rows of a file.

MODEL is a file from fit --save. {options.DATA_HELP}

The new column is `prediction`. A model of log(y) also gives `prediction_y`, the mean in the
original units. A model with dependent columns also gives `undetermined`."""


@click.command(
    "predict",
    params=[click.Argument(["model"]), options.DATA, *_OPTIONS, *options.READING],
    help=_HELP,
    epilog=_EXAMPLES,
)
def command(
    model: str,
    data: tuple[str, ...],
    out: str | None,
    intervals: bool,
    level: float,
    weights: str | None,
    **rest: Any,
) -> None:
    from plumbfit.results.scoring import score_file

    if not intervals and (weights is not None or level != 0.95):
        raise plumbfit.OptionError("--level and --weights go with --intervals.")
    options.refuse_overwriting(out, *data, model)
    reading = options.reading(rest)
    fit = plumbfit.load(model)
    to_terminal = out in (None, "-") and sys.stdout.isatty()
    with contextlib.nullcontext() if to_terminal else output.progress_bar():
        notes = score_file(
            fit,
            options.data(data),
            None if out == "-" else out,
            reading,
            level if intervals else None,
            weights,
        )
    for note in notes:
        print(note, file=sys.stderr)
