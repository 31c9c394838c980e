"""`plumbfit predict`."""

import contextlib
import sys
from typing import Annotated

from typer import Argument, Option

import plumbfit
from plumbfit.cli import options, output

EXAMPLES = """\b
Examples:
  plumbfit predict model.json january.csv -o scored.csv
  cat january.csv | plumbfit predict model.json - > scored.csv
"""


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
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    na_values: options.NaValues = None,
    dayfirst: options.Dayfirst = None,
    columns: options.Columns = None,
) -> None:
    """Add a saved model's predictions to the rows of a file.

    The new column is `prediction`. A model of log(y) also gives `prediction_y`, the mean in the
    original units. A model with dependent columns also gives `undetermined`.
    """
    from plumbfit.results.scoring import score_file

    options.refuse_overwriting(out, data, model)
    reading = options.reading(locals())
    fit = plumbfit.load(model)
    to_terminal = out in (None, "-") and sys.stdout.isatty()
    with contextlib.nullcontext() if to_terminal else output.progress_bar():
        notes = score_file(fit, data, None if out == "-" else out, reading)
    for note in notes:
        print(note, file=sys.stderr)
