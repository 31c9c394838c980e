"""The stated limits are the real ones, and what cannot fit in memory is refused beforehand."""

import re
from pathlib import Path

import pytest
from processes import linux, python

import plumbfit
from plumbfit import losses
from plumbfit.design import bases, coding, formula, layout, syntax
from plumbfit.kernels import cgroups, memory
from plumbfit.results import documents
from plumbfit.results.estimates import MAX_COV_COLUMNS
from plumbfit.solvers.penalised.settings import MOST_FOLDS
from plumbfit.solvers.routes import MOST_SPARSE_COLUMNS

# By the start of its row in the manual: each limit, and a call that goes past it.
LIMITS = {
    "Characters": (syntax.MAX_LENGTH, "fit('y ~ a' + ' ' * N + '+ b', data)"),
    "Names": (syntax.MAX_TOKENS, "fit('y ~ a' + '+a' * (N // 2), data)"),
    "Depth": (syntax.MAX_DEPTH, "fit('y ~ ' + 'abs(' * N + 'a' + ')' * N, data)"),
    "Terms": (formula.MAX_TERMS, "fit('y ~ ' + joined('*', 'x', 14), data)"),
    "Products": (
        formula.MAX_PRODUCTS,
        "fit('y ~ ' + ':'.join(['(' + joined('+', 'x', 10) + ')**10'] * 2), data)",
    ),
    "Variables": (formula.MAX_ORDER, "fit('y ~ ' + joined(':', 'x', N), data)"),
    "Factors": (coding.MAX_FACTORS, "fit('y ~ ' + joined(':', 'f', N), data)"),
    "Columns of a formula": (layout.MAX_COLUMNS, "fit('y ~ poly(a, 11):bs(b, 1000)', data)"),
    "Levels": (layout.MAX_COLUMNS, "fit('y ~ C(g)', dict(y=np.ones(3 * N), g=[*range(N)] * 3))"),
    "Degree": (bases.MAX_DEGREE, "fit(f'y ~ poly(a, {N})', data)"),
    "Knots": (bases.MAX_COLUMNS, "fit(f'y ~ bs(a, knots={[*range(N)]})', data)"),
    "Order": (bases.MAX_COLUMNS // 2, "fit(f'y ~ fourier(a, 7, {N})', data)"),
    "Exponent": (losses.MOST_POWER, "plumbfit.Power(N)"),
    "Folds": (MOST_FOLDS, "fit('y ~ a', data, ridge='cv', folds=N)"),
    "Coefficients": (MAX_COV_COLUMNS, "fit(rng.random((3, N)), [1, 2, 4]).cov"),
    "Columns of a sparse": (MOST_SPARSE_COLUMNS, "fit(eye(N).tocsr(), np.ones(N), loss='huber')"),
    "GiB": (documents.MAX_BYTES >> 30, "plumbfit.load(file_of(N << 30))"),
}

# The caps end a runaway process. They are far above what any refusal takes.
CAPPED = """
    import resource
    import numpy as np
    from scipy.sparse import eye
    import plumbfit
    from plumbfit import fit

    rng = np.random.default_rng(0)
    data = {name: rng.random(50) for name in ["y", "a", "b", *(f"x{j}" for j in range(20))]}
    data |= {f"f{j}": ["u", "v"] * 25 for j in range(20)}

    def joined(sign, prefix, n):
        return sign.join(f"{prefix}{j}" for j in range(n))

    def file_of(size):
        with open("model.json", "wb") as file:
            file.truncate(size)
        return file.name

    def refusal(call):
        try:
            eval(call)
        except plumbfit.PlumbfitError as error:
            return type(error).__name__ + " " + " ".join(str(error).split())
        return "accepted"

    def cap(more_bytes, more_seconds):
        with open("/proc/self/statm") as usage:
            size = int(usage.read().split()[5]) * resource.getpagesize() + more_bytes
        seconds = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + more_seconds
        for kind, limit in [(resource.RLIMIT_DATA, size), (resource.RLIMIT_CPU, seconds)]:
            resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))
"""
FEW_THREADS = {"PLUMBFIT_THREADS": 2, "OPENBLAS_NUM_THREADS": 1, "POLARS_MAX_THREADS": 2}


def test_the_manual_states_the_limits_of_the_code():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text("utf-8")
    rows = re.findall(r"^\| (.+) \| ([\d,]+) \|$", page, re.M)
    for (text, stated), (name, (limit, _)) in zip(rows, LIMITS.items(), strict=True):
        assert text.startswith(name) and stated == f"{limit:,}"
    assert f"needs {memory._LEAST_CHECKED >> 20} MiB or more" in page


@linux
def test_past_each_limit_comes_a_refusal_that_states_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = f"""
        for limit, call in {list(LIMITS.values())}:
            cap(2**30, 20)
            N = limit + 1
            print(refusal(call))
        print(refusal("fit('y ~ a', data, cov='HAC', lags=10**12)"))
    """
    *found, lags = python(CAPPED, script, **FEW_THREADS)
    for line, (limit, _) in zip(found, LIMITS.values(), strict=True):
        assert str(limit) in line.replace(",", ""), line
    assert "fewer lags" in lags


TOO_LARGE = {
    "fit(ones(10**5, 50_000), ones(10**5))": "The products of 50,000 columns",
    "fit('y ~ C(g)', rows(9000))": "The columns' products",
    "fit(ones(10**4, 10**5), ones(10**4), solver='svd')": "The whole matrix",
    "fit(ones(10**4, 10**6), ones(10**4))": "The whole matrix",
    "fit('y ~ C(g)', rows(500), cluster=np.arange(10**6) // 2)": "The scores of the clusters",
    "fit('y ~ C(g)', rows(500), cov='HAC', lags=900_000)": "Newey-West's scores",
    "fit('y ~ C(g)', rows(500), ridge='cv', folds=1000)": "The products of each fold",
    "fit(ones(2000, 10**5), ones(2000), ridge=1)": "A centred copy of X",
    "fit('y ~ bs(a, 200) | g', rows(50))": "The terms and their projections",
    "plumbfit.fit_rolling('y ~ C(g)', rows(200), window=500)": "The rows of these fits",
}


@linux
def test_a_fit_that_cannot_fit_in_memory_says_so_first():
    script = f"""
        def ones(*shape):
            return np.broadcast_to(1.0, shape)

        def rows(n_levels):
            return dict(y=rng.random(10**6), a=rng.random(10**6), g=np.arange(10**6) % n_levels)

        for call in {list(TOO_LARGE)}:
            cap(2**30, 200)
            print(refusal(call))
    """
    found = python(CAPPED, script, **FEW_THREADS)
    assert [line.partition(" would take at least ")[0] for line in found] == [
        f"NotEnoughMemoryError {what}" for what in TOO_LARGE.values()
    ]


@linux
def test_the_memory_of_the_machine_and_of_the_container_both_count(monkeypatch):
    with pytest.raises(MemoryError, match=r"This would take at least 8,388,608.00 GiB .* Shrink"):
        memory.check_memory(2**50, "This", "Shrink it.")
    monkeypatch.setattr(cgroups, "memory_limit", lambda: 2**28)
    memory.check_memory(2**25 - 1, "This")
    with pytest.raises(plumbfit.NotEnoughMemoryError):
        memory.check_memory(2**25, "This")
