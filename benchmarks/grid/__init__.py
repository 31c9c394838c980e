"""Every feature through every interface, at three sizes, beside the fastest peer.

PLUMBFIT_BENCH_SEED draws other shapes, and PLUMBFIT_BENCH_SIZES picks the sizes. A peer starts from
the same data as plumbfit, so its time includes the quickest conversion to the form that it needs.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import best_time, digits_of, isolated

from grid import report
from grid.data import COMMAND, Table
from grid.features import FEATURES

SEED = int(os.environ.get("PLUMBFIT_BENCH_SEED", 8017))
SIZES = [int(size) for size in os.environ.get("PLUMBFIT_BENCH_SIZES", "100 10000 1000000").split()]
_SECONDS = 0.06  # on repeats of one cell
_SLOW = 0.4  # a peer that takes longer is timed once, and each conversion apart
_SAMPLE = 1000  # values of an answer that are compared
# What a script must load for each peer. At the command line, that comes on top of its warm time.
_IMPORTS = {
    "statsmodels": "polars, statsmodels.regression.linear_model",
    "polars-ds": "numpy, polars_ds",
    "scikit-learn": "polars, sklearn.linear_model",
    "intelex": "polars, sklearnex.linear_model",
    "pyfixest": "polars, pyfixest.estimation",
    "SciPy": "polars, scipy.optimize",
}


@dataclass
class Cell:
    feature: str
    interface: str
    size: int
    seconds: float
    peer: str
    peer_seconds: float

    @property
    def ratio(self):
        return self.peer_seconds / self.seconds


def _some(answer):
    return None if answer is None else np.ravel(np.asarray(answer, dtype=float))[:_SAMPLE]


def _process(*arguments, program=sys.executable):
    """The best time of a new process, and what it prints."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        done = subprocess.run([program, *arguments], capture_output=True, check=True)
        times.append(time.perf_counter() - start)
    return min(times), done.stdout


def _ours(table, feature):
    found = {}
    for interface in feature.interfaces:
        if interface == COMMAND:
            seconds, text = _process("-m", "plumbfit", *feature.flags(table))
            fit = json.loads(text)
            found[interface] = seconds, _some(feature.slopes(table, fit["names"], fit["coef"]))
        else:
            call, answer = feature.prepare(table, interface)
            seconds, result = best_time(call, _SECONDS)
            found[interface] = seconds, _some(answer(result))
    return found


def _theirs(table, feature, peer):
    """The time through each interface, and the answer from float64."""
    work = peer.prepare(table)
    own = {"numpy": "C"}.get(peer.form, peer.form)
    data = table.converter(own, peer.form, feature.columns)()
    warnings.simplefilter("ignore")  # statsmodels turns its own on as it is imported
    try:
        timed = work if peer.times_itself else lambda _: best_time(lambda: work(data), 0, _SLOW)
        seconds, answer = timed(data)
    except Exception as error:
        print(f"{peer.name} fails on {feature.name}: {type(error).__name__}", flush=True)
        return dict.fromkeys(feature.interfaces, np.inf), None
    times = dict.fromkeys(feature.interfaces, seconds)
    for interface in times if peer.is_rival else ():
        convert = table.converter(
            "CSV" if interface == COMMAND else interface, peer.form, feature.columns
        )
        if seconds < _SLOW and not peer.times_itself:
            times[interface] = best_time(lambda convert=convert: work(convert()), _SECONDS)[0]
        else:
            times[interface] += best_time(convert, 0)[0]
    return times, _some(answer)


def _competes(peer, feature, size):
    if size > 10_000:
        return not peer.is_slow
    is_equal = peer.has_errors or not feature.has_errors or not peer.is_rival
    return is_equal and not peer.times_itself


def _measure(table, features, start_up):
    """Each library runs in a process of its own."""
    isolated(table.write)
    ours = isolated(lambda: {f.name: _ours(table, f) for f in features})
    rivals = [(f, peer) for f in features for peer in f.peers if _competes(peer, f, table.size)]
    results = {feature.name: [] for feature in features}
    for library in dict.fromkeys(peer.name for _, peer in rivals):
        own = [(feature, peer) for feature, peer in rivals if peer.name == library]
        found = isolated(lambda own=own: [_theirs(table, *pair) for pair in own])
        for (feature, peer), result in zip(own, found, strict=True):
            results[feature.name].append((peer, *result))

    for feature in features:
        answers = [answer for *_, answer in results[feature.name] if answer is not None]
        for interface, (seconds, answer) in ours[feature.name].items():
            agreed = max((digits_of(answer, other) for other in answers), default=np.inf)
            if not agreed >= feature.digits:
                sys.exit(f"{feature.name}, {interface}, {table.size:,} rows: {agreed:.1f} digits")
            times = {
                times[interface]
                + (start_up.get(peer.name, 0) if interface == COMMAND else 0): peer.name
                for peer, times, _ in results[feature.name]
                if peer.is_rival
            }
            yield Cell(feature.name, interface, table.size, seconds, times[min(times)], min(times))


def main(words):
    features = [f for f in FEATURES if any(word in f.name for word in words)]
    start_up = {name: _process("-c", f"import {what}")[0] for name, what in _IMPORTS.items()}
    if shutil.which("Rscript"):
        start_up["R"] = _process("-e", "require(quantreg)", program="Rscript")[0]
    cells, shapes = [], []
    for size in SIZES:
        with tempfile.TemporaryDirectory(prefix="plumbfit-bench-") as folder:
            table = Table(size, SEED, Path(folder))
            shapes.append(f"{table.n_rows:,} × {len(table.names)}")
            cells += _measure(table, features, start_up)
    print(f"Seed {SEED}: {', '.join(shapes)}\n")
    report.show(cells)
    if chart := os.environ.get("PLUMBFIT_BENCH_CHART"):
        report.draw(cells, chart)
