import io
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from plumbfit.cli import main

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def reference():
    """The folder of NIST's and R's answers, which are not part of this repository."""
    folder = os.environ.get("PLUMBFIT_REFERENCE")
    if not folder:
        pytest.skip("Set PLUMBFIT_REFERENCE to the folder of reference answers.")
    return Path(folder)


@pytest.fixture
def run(monkeypatch, capsys):
    """The exit code, standard output and standard error of a command."""

    def call(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["plumbfit", *arguments])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as stop:
            main()
        signal.signal(signal.SIGTERM, handler)
        return stop.value.code, *capsys.readouterr()

    return call
