"""`plumbfit predict`."""

import contextlib
import sys
from typing import Annotated, Any

from typer import Argument, Option

import plumbfit
from plumbfit.cli import options, output

EXAMPLES = """\b
Examples:
  plumbfit predict model.json january.csv -o scored.csv
  cat january.csv | plumbfit predict model.json - > scored.csv
  plumbfit predict model.json january.csv --intervals --level 0.9
"""


@options.also(options.READING)
def command(
    model: Annotated[str, Argument(metavar="MODEL", help="A file from fit --save.")],
    data: options.Data,
    out: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .csv, .tsv, .csv.gz or .parquet file. Default: CSV on standard output.",
        ),
    ] = None,
    intervals: Annotated[
        bool, Option("--intervals", help="Add standard errors, intervals and `extrapolated`.")
    ] = False,
    level: options.Level = 0.95,
    weights: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="For intervals: the rows' weights or sigma, if not in the fit's column.",
        ),
    ] = None,
    **rest: Any,
) -> None:
    """Add a saved model's predictions to the rows of a file.

    The new column is `prediction`. A model of log(y) also gives `prediction_y`, the mean in the
    original units. A model with dependent columns also gives `undetermined`.
    """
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
