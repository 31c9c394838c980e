"""Run the benchmarks: all, or those whose topic or name holds one of the arguments.

The topics that print tables of their own run only by their name, or as in grid:Huber for a part.
"""

import importlib
import sys

from harness import run

TOPICS = [
    "least_squares", "formulas", "losses", "inference", "many", "wide", "estimators", "plots",
    "large",
]  # fmt: skip
TABLES = ["grid", "scaling", "startup"]

if __name__ == "__main__":
    words = sys.argv[1:] or [""]
    for topic in TOPICS:
        cases = importlib.import_module(topic).CASES
        cases = [case for case in cases if any(w in case.name or w == topic for w in words)]
        if cases:
            print(f"\n## {topic}\n")
            run(cases)
    for topic in TABLES:
        if parts := [w.partition(":")[2] for w in words if w.partition(":")[0] in ("", topic)]:
            print(f"\n## {topic}\n", flush=True)
            importlib.import_module(topic).main(parts)
