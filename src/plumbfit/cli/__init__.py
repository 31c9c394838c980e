"""The command line. It imports the library late, so that `--help` is instant."""

from __future__ import annotations

import atexit
import gc
import io
import os
import signal
import sys
from typing import Annotated

import typer

import plumbfit
from plumbfit.cli import check, fit, predict

app = typer.Typer(
    help="Linear regression that is right to the last digits, and plain about what it found.",
    epilog='Start with:  plumbfit fit houses.csv "log(price) ~ area + town"',
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command("fit", epilog=fit.EXAMPLES)(fit.command)
app.command("predict", epilog=predict.EXAMPLES)(predict.command)
app.command("check", epilog=check.EXAMPLES)(check.command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"plumbfit {plumbfit.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def launch() -> None:
    """For a process that runs one command. Collecting cycles would take a third of its time."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    main()


def main() -> None:
    """Exit codes: 1 for bad data or files, 2 for bad usage, 3 for findings, 130 if interrupted."""
    if sys.stdout is None:
        sys.exit("Error: Standard output is closed. Send it to a file or a pipe.")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Unwinding, unlike the default action, removes unfinished and temporary files.
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        try:
            app(prog_name="plumbfit")
        finally:
            sys.stdout.flush()
    except plumbfit.PlumbfitError as error:
        from plumbfit.cli.output import as_flags

        print(f"Error: {as_flags(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, plumbfit.OptionError) else 1)
    except MemoryError:
        sys.exit("Error: There is not enough memory for this model. Use fewer terms or levels.")
    except OSError as error:
        # Without this, Python would try to flush the rest again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1 if isinstance(error, BrokenPipeError) else f"Error: {error.strerror or error}.")
