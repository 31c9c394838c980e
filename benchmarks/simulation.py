"""How often intervals cover the truth, and how often findings are right. Prints Markdown tables.

Run as `python benchmarks/simulation.py [coverage] [warnings] [faults]`. Every cell has its own
seed, so the figures do not depend on which tables are asked for.
"""

import sys
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.signal import lfilter

import plumbfit

Random = np.random.Generator
Sample = tuple[np.ndarray, np.ndarray, dict[str, Any]]  # terms, errors, options of the fit


def generator(*cell: object) -> Random:
    return np.random.default_rng(zlib.crc32(repr(cell).encode()))


def show(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def respond(X: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Every true coefficient is 1."""
    return 1 + X.sum(axis=1) + errors


def autoregressive(rng: Random, n: int) -> np.ndarray:
    """Neighbours have a correlation of 0.5, from the first row on."""
    shocks = rng.standard_normal(n)
    shocks[1:] *= 0.75**0.5
    return lfilter([1.0], [1.0, -0.5], shocks)


def independent(rng: Random, n: int) -> Sample:
    return rng.standard_normal((n, 2)), rng.standard_normal(n), {}


def unequal(cov: str) -> Callable[[Random, int], Sample]:
    def draw(rng: Random, n: int) -> Sample:
        X = rng.standard_normal((n, 2))
        return X, rng.standard_normal(n) * (0.5 + np.abs(X[:, 0])), {"cov": cov}

    return draw


def clustered(*counts: int) -> Callable[[Random, int], Sample]:
    """Each cluster adds an effect of its own to the terms and to the errors."""

    def draw(rng: Random, n: int) -> Sample:
        values = rng.standard_normal((n, 3))
        labels = [rng.permutation(n) % count for count in counts]
        for label, count in zip(labels, counts, strict=True):
            values += rng.standard_normal((count, 3))[label]
        return values[:, :2], values[:, 2], {"cluster": labels}

    return draw


def serial(lags: int) -> Callable[[Random, int], Sample]:
    def draw(rng: Random, n: int) -> Sample:
        a, b, errors = (autoregressive(rng, n) for _ in range(3))
        return np.column_stack([a, b]), errors, {"cov": "HAC", "lags": lags}

    return draw


COVERAGE = [
    *(("Classical", n, independent, 10_000) for n in (5, 30, 1_000)),
    ("Classical", 10_000, independent, 4_000),
    *((cov, n, unequal(cov), 4_000) for cov in ("HC1", "HC3") for n in (30, 200, 10_000)),
    ("10 clusters", 200, clustered(10), 4_000),
    ("50 clusters", 1_000, clustered(50), 4_000),
    ("200 clusters", 10_000, clustered(200), 4_000),
    ("200 × 200 clusters", 10_000, clustered(200, 200), 2_000),
    ("Newey-West, 3 lags", 50, serial(3), 4_000),
    ("Newey-West, 6 lags", 200, serial(6), 4_000),
    ("Newey-West, 30 lags", 10_000, serial(30), 4_000),
]


def coverage() -> None:
    rows = []
    for name, n, draw, repeats in COVERAGE:
        rng, hits = generator(name, n), 0
        for _ in range(repeats):
            X, errors, options = draw(rng, n)
            lower, upper = plumbfit.fit(X, respond(X, errors), **options).conf_int()[1]
            hits += lower <= 1 <= upper
        rows.append([name, f"{n:,}", f"{repeats:,}", f"{hits / repeats:.1%}"])
    show(["Standard errors", "Rows", "Fits", "Coverage"], rows)


def warned(X: np.ndarray, errors: np.ndarray) -> set[str]:
    y = respond(X, errors)
    findings = plumbfit.fit(X, y).diagnose(X, y).findings
    return {finding.code for finding in findings if finding.severity == "warning"}


def warnings() -> None:
    rows = []
    for n, repeats in ((30, 2_000), (1_000, 2_000), (100_000, 200)):
        cells = [f"{n:,}", f"{repeats:,}"]
        for p in (1, 5):
            rng = generator("clean", n, p)
            samples = ((rng.normal(size=(n, p)), rng.normal(size=n)) for _ in range(repeats))
            cells.append(f"{sum(bool(warned(*sample)) for sample in samples) / repeats:.1%}")
        rows.append(cells)
    show(["Rows", "Fits", "1 term", "5 terms"], rows)


def bent(rng: Random, x: np.ndarray) -> np.ndarray:
    square = (x - 0.5) ** 2
    return rng.standard_normal(len(x)) + 0.5 * square / square.std()


def one_far_out(rng: Random, x: np.ndarray) -> np.ndarray:
    errors = rng.standard_normal(len(x))
    errors[rng.integers(len(x))] = 8.0
    return errors


# Each gives the errors, from the first term, which is uniform between 0 and 1.
FAULTS: dict[str, Callable[[Random, np.ndarray], np.ndarray]] = {
    "unequal-spread": lambda rng, x: rng.standard_normal(len(x)) * (1 + 2 * x),
    "serial-correlation": lambda rng, x: autoregressive(rng, len(x)),
    "curvature": bent,
    "outlier": one_far_out,
}


def faults(repeats: int = 400) -> None:
    shapes, rows = [(n, p) for n in (200, 1_000) for p in (1, 5)], []
    for code, errors in FAULTS.items():
        cells = [f"`{code}`"]
        for n, p in shapes:
            rng = generator(code, n, p)
            designs = (rng.random((n, p)) for _ in range(repeats))
            found = sum(code in warned(X, errors(rng, X[:, 0])) for X in designs)
            cells.append(f"{found / repeats:.1%}")
        rows.append(cells)
    show(["Fault", *(f"{n:,} × {p}" for n, p in shapes)], rows)


if __name__ == "__main__":
    tables = {"coverage": coverage, "warnings": warnings, "faults": faults}
    for wanted in sys.argv[1:] or tables:
        tables[wanted]()
