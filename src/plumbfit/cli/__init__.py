"""The command line. It imports the library late, so that `--help` is instant."""

from __future__ import annotations

import atexit
import gc
import io
import os
import signal
import sys
from importlib import util

import click

import plumbfit
from plumbfit.cli import check, fit, predict


def _put_off_imports() -> None:
    """SciPy imports all of NumPy, and these parts, which no fit uses, take 60 ms."""
    import numpy

    for name in ("f2py", "testing"):
        if f"numpy.{name}" not in sys.modules and (spec := util.find_spec(f"numpy.{name}")):
            assert spec.loader is not None
            spec.loader = util.LazyLoader(spec.loader)
            module = sys.modules[spec.name] = util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(numpy, name, module)


app = click.Group(
    callback=_put_off_imports,
    commands=[fit.command, predict.command, check.command],
    help="Linear regression that is right to the last digits, and plain about what it found.",
    epilog='Start with:  plumbfit fit houses.csv "log(price) ~ area + town"',
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
click.version_option(plumbfit.__version__, message="plumbfit %(version)s")(app)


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
            sys.exit(app(prog_name="plumbfit", standalone_mode=False) or 0)
        finally:
            sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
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
