"""Run a script in a Python process of its own."""

import os
import subprocess
import sys
import textwrap

import pytest

linux = pytest.mark.skipif(sys.platform != "linux", reason="Needs fork, /proc and resource limits")

HANG = 300  # seconds, with room for compiling the kernels on a busy machine


def start(*parts, **environment):
    script = "\n".join(map(textwrap.dedent, parts))
    return subprocess.Popen(
        [sys.executable, "-c", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {name: str(value) for name, value in environment.items()},
    )


def lines_of(process):
    """What it printed. It must end by itself, and well."""
    with process:
        try:
            output, errors = process.communicate(timeout=HANG)
        finally:
            process.kill()
    assert process.returncode == 0 and "Traceback" not in errors, output + errors
    return output.splitlines()


def python(*parts, **environment):
    return lines_of(start(*parts, **environment))
