"""The compiled kernels under other threads, processors, caches and processes."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import exact
import pytest
from numpy.testing import assert_array_equal

import plumbfit

PACKAGE = Path(plumbfit.__file__).parent
LARGE_FIT = """
import numpy as np, plumbfit
X = np.random.default_rng(0).standard_normal((150_000, 4))
fit = plumbfit.fit(X, X[:, 0] + X[:, 1] ** 2)
"""
EVERY_KERNEL = """
import exact, numpy as np, plumbfit
from plumbfit.kernels.compiled.vector import LANES

rng = np.random.default_rng(0)
group, rows = np.arange(41) % 3, np.tile(np.arange(41), 1201)
for p, gap, weighted, holes, factor in [
    (2, 1, False, False, False),
    (11, 1, True, True, False),
    (5, 1e-7, False, False, False),
    (9, 1e-7, True, True, True),
    (3, 1, False, True, True),
]:
    X, y = rng.standard_normal((41, p)) + 5, rng.standard_normal(41)
    X[:, 1] = X[:, 0] + gap * X[:, 1]
    w, used = rng.uniform(1, 2, 41) ** weighted, np.ones(41, dtype=bool)
    if holes:
        X[7, 1], y[40], used[[7, 40]] = np.nan, np.nan, False
    data = {f"x{j}": X[rows, j] for j in range(p)} | {"y": y[rows], "g": group[rows]}
    formula = "y ~ " + "C(g) + " * factor + " + ".join(list(data)[:p])
    fit = plumbfit.fit(formula, data, weights=w[rows] if weighted else None)
    columns = dict(zip(data, X.T)) | {f"C(g)[T.{k}]": group == k for k in (1, 2)}
    A = np.column_stack([columns[name] for name in fit.names[1:]])[used]
    answer = exact.solve(A, y[used], w[used])
    shrink = np.sqrt((used.sum() - fit.rank) / fit.df_resid)
    assert answer.digits(fit.coef) >= 12
    assert exact.agreement(fit.stderr, answer.stderr * shrink) >= 12
    fitted = exact.rational(exact.with_ones(A)) * exact.rational(answer.coef)
    assert np.allclose(fit.predict(data)[:41][~np.isnan(X[:, 1])][: len(A)], exact.floats(fitted).T)
print(LANES)
"""


def run(code, package=PACKAGE, **variables):
    path = os.pathsep.join([str(package.parent), str(Path(__file__).parent)])
    env = {
        k: v for k, v in (os.environ | {"PYTHONPATH": path} | variables).items() if v is not None
    }
    done = subprocess.run(
        [sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("seed", range(6))
def test_the_thread_count_changes_no_bit(monkeypatch, seed):
    X, y, weights = exact.hard_problem(seed, n=400_001)
    results = []
    for threads in "125":
        monkeypatch.setenv("PLUMBFIT_THREADS", threads)
        fit = plumbfit.fit(X, y, weights=weights)
        results.append([*fit.coef, *fit.stderr, fit.r2, fit.loglik])
    assert_array_equal(results, [results[0]] * 3)


def test_a_small_fit_imports_neither_numba_nor_pandas():
    code = """
import sys, numpy as np, plumbfit
X = np.random.default_rng(0).standard_normal((100, 4))
str(plumbfit.fit(X[:, 1:], X.sum(axis=1)).summary())
print(sorted({"numba", "pandas"} & set(sys.modules)))
"""
    assert run(code) == "[]"


def has_avx2():
    from llvmlite.binding import get_host_cpu_features

    return platform.machine() in ("x86_64", "AMD64") and get_host_cpu_features().get("avx2")


@pytest.mark.parametrize(
    ("name", "features", "lanes"), [("haswell", "+avx,+avx2,+fma", "4"), ("generic", "", "2")]
)
def test_other_vector_widths_give_the_exact_answer(tmp_path, name, features, lanes):
    if features and not has_avx2():
        pytest.skip("This processor cannot run AVX2.")
    settings = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    assert run(EVERY_KERNEL, NUMBA_CACHE_DIR=str(tmp_path), **settings) == lanes


@pytest.mark.skipif(sys.platform != "linux", reason="The user's cache is found by XDG's rule.")
def test_kernels_are_cached_when_the_install_cannot_be_written(tmp_path):
    package = tmp_path / "site" / "plumbfit"
    shutil.copytree(PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the cache folder's place stops even a user whom permissions do not.
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    code = LARGE_FIT + (
        "from plumbfit.kernels.compiled.accumulation import accumulate\n"
        "print(len(accumulate.stats.cache_misses))"
    )
    settings = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": None}
    assert [run(code, package, **settings) for _ in range(2)] == ["1", "0"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here.")
def test_a_forked_child_can_fit():
    code = """
import os, signal
if not (child := os.fork()):
    signal.alarm(60)
    again = plumbfit.fit(X, X[:, 0] + X[:, 1] ** 2)
    os._exit(0 if np.array_equal(again.coef, fit.coef) else 1)
print(os.waitpid(child, 0)[1])
"""
    assert run(LARGE_FIT + code, PLUMBFIT_THREADS="2") == "0"


def test_compiled_functions_have_names_of_their_own():
    """Cached kernels are linked by name, so two functions of one name could be confused."""
    import importlib
    import pkgutil

    from plumbfit.kernels import compiled

    functions = {
        value.py_func
        for module in pkgutil.iter_modules(compiled.__path__, compiled.__name__ + ".")
        for value in vars(importlib.import_module(module.name)).values()
        if hasattr(value, "py_func")
    }
    names = {(function.__module__, function.__qualname__) for function in functions}
    assert len(names) == len(functions) > 20
