"""`import plumbfit` beside `import numpy`, each in a new process. It may take 50 ms more."""

import subprocess
import sys

_ALLOWANCE = 0.05
_REPEATS = 15


def import_time(module):
    script = (
        f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    )
    command = [sys.executable, "-c", script]
    return min(float(subprocess.check_output(command)) for _ in range(_REPEATS))


def main(words):
    ours, numpy = import_time("plumbfit"), import_time("numpy")
    print(f"import plumbfit: {ours * 1e3:.1f} ms; import numpy: {numpy * 1e3:.1f} ms")
    if ours > numpy + _ALLOWANCE:
        sys.exit(f"plumbfit takes over {_ALLOWANCE * 1e3:.0f} ms more than NumPy.")
