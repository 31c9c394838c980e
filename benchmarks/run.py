"""Run the benchmarks: all, or those whose topic or name holds one of the arguments."""

import importlib
import sys

from harness import run

TOPICS = [
    "least_squares",
    "formulas",
    "losses",
    "inference",
    "many",
    "wide",
    "estimators",
    "plots",
    "large",
]

if __name__ == "__main__":
    words = sys.argv[1:] or [""]
    for topic in TOPICS:
        cases = importlib.import_module(topic).CASES
        cases = [case for case in cases if any(w in case.name or w == topic for w in words)]
        if cases:
            print(f"\n## {topic}\n")
            run(cases)
