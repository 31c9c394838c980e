"""Ten times the rows for each feature: the time, the memory, and the first call in a process."""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from grid import SEED
from grid.data import Table
from grid.features import FEATURES
from harness import best_time, isolated, show

N_ROWS = 3_000_000


def _measure(table, feature):
    interface = "C" if "C" in feature.interfaces else "polars"
    import plumbfit  # noqa: F401

    call, _ = feature.prepare(table, interface)
    start = time.perf_counter()
    call()
    first = time.perf_counter() - start
    seconds = best_time(call, 0.3)[0]
    tracemalloc.start()
    call()
    return seconds, first - seconds, tracemalloc.get_traced_memory()[1]


def main(words):
    print("| Feature | ms | 10× the rows, ms | Growth | Memory over X | First call adds, s |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        large = Table(N_ROWS, SEED, Path(folder))
    small = large.head(large.n_rows // 10)
    for feature in FEATURES:
        if not any(word in feature.name for word in words):
            continue
        found = [isolated(lambda t=table, f=feature: _measure(t, f)) for table in (small, large)]
        if isinstance(found[1], str):
            sys.exit(f"{feature.name}: {found[1]}")
        (few, first, _), (many, _, peak) = found
        share = peak / (8 * large.n_rows * len(large.names))
        cells = show(few), show(many), f"{many / few:.1f}", f"{share:.2f}", f"{first:.2f}"
        print(f"| {feature.name} | {' | '.join(cells)} |", flush=True)
