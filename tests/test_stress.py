"""Threads, forks, few cores, bad caches and full disks: fits agree, and nothing hangs."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from processes import lines_of, linux, python, start

import plumbfit
from plumbfit.kernels import cgroups, threads

# The response is exactly linear, and the rows are enough for the kernels and the pool.
PLANTED = """
    import os, signal, sys, threading
    import numpy as np
    import plumbfit

    X = np.random.default_rng(0).integers(-9, 9, (200_000, 3)).astype(float)
    y = 1 + X @ [2, 3, 4]

    def fit():
        return plumbfit.fit(X, y).coef.round(12).tolist()

    def in_child(work):
        sys.stdout.flush()
        if pid := os.fork():
            assert os.waitpid(pid, 0)[1] == 0, "the child hung or crashed"
            return
        signal.alarm(200)
        try:
            print(work(), flush=True)
        except plumbfit.PlumbfitError as error:
            print(type(error).__name__, error, flush=True)
        os._exit(0)
"""
ANSWER = "[1.0, 2.0, 3.0, 4.0]"


def noisy(n_rows=200_000):
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, n_rows))
    return {"a": a, "b": b, "g": rng.integers(0, 30, n_rows), "y": a - b + noise}


def test_fits_from_many_threads_agree_with_the_same_fits_in_turn(tmp_path, monkeypatch):
    monkeypatch.setenv("PLUMBFIT_THREADS", "2")
    data = noisy()
    pl.DataFrame(data).write_csv(tmp_path / "data.csv")
    pl.DataFrame(data).write_parquet(tmp_path / "data.parquet")
    jobs = [
        lambda: plumbfit.fit("y ~ a + C(g)", data, cov="HC3"),
        lambda: plumbfit.fit("y ~ a + b", data, loss="huber"),
        lambda: plumbfit.fit("y ~ a + b | g", data),
        lambda: plumbfit.fit("y ~ a + b", tmp_path / "data.csv", cluster="g"),
        lambda: plumbfit.fit("y ~ a + b", tmp_path / "data.parquet"),
        lambda: plumbfit.fit_groups("y ~ a + b", data, by="g"),
    ]
    with ThreadPoolExecutor(12) as pool:
        together = list(pool.map(lambda job: job(), jobs * 2))
    for found, alone in zip(together, [job() for job in jobs] * 2, strict=True):
        assert_array_equal(found.coef, alone.coef)
        assert_allclose(found.stderr, alone.stderr, rtol=1e-12)


def test_nested_maps_finish_however_few_the_threads(monkeypatch):
    monkeypatch.setenv("PLUMBFIT_THREADS", "2")
    sums = threads.ordered_map(lambda n: sum(threads.ordered_map(abs, range(n))), range(20))
    assert list(sums) == [n * (n - 1) // 2 for n in range(20)]


def test_a_thread_can_fit_after_the_main_thread_has_ended():
    late = "threading.Thread(target=lambda: (threading.main_thread().join(), print(fit()))).start()"
    assert python(PLANTED, late, PLUMBFIT_THREADS=2) == [ANSWER]


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_fits_under_joblib_agree(backend):
    data = noisy()
    X, y = np.c_[data["a"], data["b"]], data["y"]  # large enough to arrive as read-only maps
    fits = joblib.Parallel(2, backend)(joblib.delayed(plumbfit.fit)(X, y) for _ in range(3))
    for fit in fits:
        assert_array_equal(fit.coef, plumbfit.fit(X, y).coef)


@linux
def test_one_core_needs_no_threads():
    script = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(fit(), threading.active_count())
    """
    assert python(PLANTED, script, PLUMBFIT_THREADS="") == [f"{ANSWER} 1"]


@pytest.mark.parametrize(
    ("membership", "files", "cores", "memory"),
    [
        ("0::/", {"cpu.max": "50000 100000", "memory.max": "4096"}, 0.5, 4096),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, np.inf, np.inf),
        ("0::/a/b", {"a/cpu.max": "100 100", "a/b/cpu.max": "400 100"}, 1, np.inf),
        (
            "4:memory:/box\n2:cpu,cpuacct:/hidden/box",
            {
                "cpu/cpu.cfs_quota_us": "150",
                "cpu/cpu.cfs_period_us": "100",
                "memory/box/memory.limit_in_bytes": "8192",
            },
            1.5,
            8192,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "9"}, np.inf, np.inf),
    ],
)
def test_a_containers_limits_are_read(tmp_path, monkeypatch, membership, files, cores, memory):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(threads, "_quota", cgroups.cpu_limit)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("PLUMBFIT_THREADS", raising=False)
    assert (cgroups.cpu_limit(), cgroups.memory_limit()) == (cores, memory)
    assert threads.thread_count() == min(64, np.ceil(cores))


@linux
def test_a_forked_child_fits_what_needs_no_polars_and_refuses_the_rest(tmp_path):
    script = f"""
        import pandas as pd, polars as pl, pyarrow as pa

        path = {str(tmp_path / "data.csv")!r}
        columns = dict(a=X[:, 0], b=X[:, 1], c=X[:, 2].astype(int), y=y)
        text = np.where(y > 0, "up", "down")
        formula = lambda data: plumbfit.fit("y ~ .", data).coef.round(12).tolist()[:4]
        with open(path, "w") as file:
            file.write("a,b,c,y\\n0,0,0,1\\n1,0,0,3\\n0,1,0,4\\n0,0,1,5\\n")
        in_child(lambda: formula(path))  # polars has been imported, but not used
        frame = pl.DataFrame(columns)
        gappy = pl.concat([frame, frame.clear(1)], rechunk=False)
        labelled, lazy = frame.with_columns(g=pl.Series(text)), frame.lazy()
        assert formula(path) == fit()

        in_child(fit)
        in_child(lambda: formula(columns | dict(g=text)))
        in_child(lambda: formula(pd.DataFrame(columns | dict(g=text))))
        in_child(lambda: plumbfit.fit(X, y).table()["coef"].to_numpy().round(12).tolist())

        in_child(lambda: formula(path))
        in_child(lambda: formula(labelled))
        in_child(lambda: formula(gappy))
        in_child(lambda: formula(lazy))
        in_child(lambda: plumbfit.fit(lazy, y))
        in_child(lambda: formula(pa.table(columns)))
        in_child(lambda: formula(dict(y=[1, 2], a=["1.5", "2.5"])))
        in_child(lambda: formula(dict(y=[1, 2], a=["2024-01-02", "2024-01-05"])))
    """
    found = python(PLANTED, script, PLUMBFIT_THREADS=2)
    assert found[:5] == [ANSWER] * 5
    assert [line.startswith("ForkError") and "spawn" in line for line in found[5:]] == [True] * 8


@linux
def test_a_fork_does_not_inherit_the_compilers_lock():
    script = """
        import time
        from numba.core.compiler_lock import global_compiler_lock
        from plumbfit.kernels.compiled import launch

        def compile_slowly():
            with global_compiler_lock:
                begun.set()
                time.sleep(0.3)

        begun = threading.Event()
        threading.Thread(target=compile_slowly).start()
        begun.wait()
        in_child(fit)
    """
    assert python(PLANTED, script, PLUMBFIT_THREADS=2) == [ANSWER]


# All kernels are cached alike, and this one compiles in a moment.
SMALL_KERNEL = """
    import numpy as np
    from plumbfit.kernels.compiled import launch, packing

    places = launch.sort_codes(np.array([1, 0, 1, 0]), 2)[1]
    print(places.tolist(), "loaded" if packing.sort_codes.stats.cache_hits else "compiled")
"""
COMPILED, LOADED = ["[2, 0, 3, 1] compiled"], ["[2, 0, 3, 1] loaded"]
# Writes then fail as on a full disk, though with another error number.
FULL_DISK = """
    import resource
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
"""


def test_two_processes_can_fill_one_cache_and_a_damaged_one_is_filled_again(tmp_path):
    both = [start(SMALL_KERNEL, NUMBA_CACHE_DIR=tmp_path) for _ in range(2)]
    assert all(found in (COMPILED, LOADED) for found in list(map(lines_of, both)))
    assert python(SMALL_KERNEL, NUMBA_CACHE_DIR=tmp_path) == LOADED
    for index in tmp_path.rglob("*.nbi"):
        index.write_bytes(b"")
    assert python(SMALL_KERNEL, NUMBA_CACHE_DIR=tmp_path) == COMPILED
    assert all(index.stat().st_size for index in tmp_path.rglob("*.nbi"))


@linux
def test_kernels_run_with_a_full_cache_or_with_nowhere_to_write(tmp_path):
    # Files stand where the folders would go, which stops even root.
    package, home = tmp_path / "plumbfit", tmp_path / "home"
    shutil.copytree(Path(plumbfit.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    for blocked in (home, package / "kernels" / "compiled" / "__pycache__"):
        blocked.touch()
    nowhere = start(
        SMALL_KERNEL, PYTHONPATH=tmp_path, HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR=""
    )
    full = start(FULL_DISK, SMALL_KERNEL, NUMBA_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1)
    assert [lines_of(nowhere), lines_of(full)] == [COMPILED, COMPILED]
    assert list(tmp_path.rglob("*.nbc*")) == []


COMMAND = """
    import sys
    from plumbfit.cli import main

    def command(*arguments):
        sys.argv[1:] = arguments
        try:
            main()
        except SystemExit as stop:
            print("exit", stop.code)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With data and a model. It also takes the temporary files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    pl.DataFrame(noisy(500)).write_csv("data.csv")
    plumbfit.fit("y ~ a", "data.csv").save("model.json")
    return tmp_path


@linux
def test_a_full_disk_leaves_every_file_as_it_was(folder):
    names = ["out.csv", "out.csv.gz", "out.parquet", "out.json"]
    for name in names:
        Path(name).write_text("before")
    script = """
        sys.stderr = sys.stdout
        for name in ["out.csv", "out.csv.gz", "out.parquet"]:
            command("predict", "model.json", "data.csv", "-o", name)
        command("fit", "data.csv", "y ~ a", "--save", "out.json")
    """
    found = [line for line in python(COMMAND, FULL_DISK, script) if line.startswith(("Er", "ex"))]
    assert [line.partition(" cannot be written")[0] for line in found] == [
        line for name in names for line in (f"Error: {name}", "exit 1")
    ]
    assert {Path(name).read_text() for name in names} == {"before"}
    assert sorted(os.listdir()) == sorted([*names, "data.csv", "model.json"])


@linux
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_an_output_that_fills_up_last_gives_one_line(folder, run, name):
    Path(name).symlink_to("/dev/full")
    code, _, errors = run("predict", "model.json", "data.csv", "-o", name)
    assert code == 1 and errors.startswith(f"Error: {name} cannot be written: No space left")


@linux
def test_a_signal_in_the_middle_of_writing_leaves_no_file(folder):
    script = """
        import os, signal

        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            os.fsync = lambda _: signal.raise_signal(number)
            command("predict", "model.json", "data.csv", "-o", "out.csv")
    """
    assert python(COMMAND, script) == ["exit 130", "exit 143", "exit 129"]
    assert sorted(os.listdir()) == ["data.csv", "model.json"]


def test_importing_loads_no_other_package():
    script = """
        import sys
        before = set(sys.modules)
        import plumbfit
        print(*{name.partition(".")[0] for name in set(sys.modules) - before}
              - sys.stdlib_module_names)
    """
    assert python(script) == ["plumbfit"]
