"""Globs, folders and lists of files give the fit of all their rows."""

import json
import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import parted
import polars as pl
import pytest
from numpy.testing import assert_allclose
from parted import assert_same_fit
from reading import cells

import plumbfit
from plumbfit import DataError
from plumbfit.inference import residual_tests
from plumbfit.sources import progress, streams
from plumbfit.sources.files import columnar, many


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()


@pytest.fixture
def streamed(monkeypatch):
    """Each file is a batch of its own, and is read again for each pass."""
    monkeypatch.setattr(many, "_LEAST_ROWS", 0)
    monkeypatch.setattr(streams, "_MOST_KEPT_CELLS", 0)


@pytest.fixture(params=["joined", "streamed"])
def both_ways(request):
    if request.param == "streamed":
        request.getfixturevalue("streamed")


def write(parts, ending="parquet"):
    paths = [f"data/part-{k}.{ending}" for k in range(len(parts))]
    for part, path in zip(parts, paths, strict=True):
        if isinstance(part, str):
            Path(path).write_text(part)
        elif isinstance(part, pl.DataFrame):
            part.write_parquet(path)
        else:
            getattr(part, f"to_{ending}")(path, index=False)
    return paths


@pytest.mark.parametrize("name", parted.MODELS)
def test_every_kind_of_fit_is_that_of_the_rows_in_memory(streamed, name):
    (formula, options), data = parted.MODELS[name], parted.rows(300)
    write(parted.cut(data, 0, 2, 120, 120, 296))
    assert_same_fit(
        plumbfit.fit(formula, "data", **options), plumbfit.fit(formula, data, **options)
    )


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("size", [1, 5, 20])
def test_the_size_of_the_files_does_not_matter(both_ways, ending, size):
    write(parted.in_chunks(parted.pitfall_rows(), size), ending)
    fit = plumbfit.fit("y ~ i + g", f"data/*.{ending}")
    assert list(fit.names) == ["Intercept", "i", "g[T.b]", "g[T.c]"]
    assert_allclose([fit.coef, fit.stderr], parted.pitfall_answer(), rtol=1e-11)


@pytest.mark.parametrize("name", parted.AWKWARD)
def test_awkward_data_with_a_file_for_each_row(streamed, name):
    (formula, options), data = parted.AWKWARD[name], parted.awkward_rows()
    write(parted.in_chunks(data, 1))
    assert_same_fit(
        plumbfit.fit(formula, "data", **options), plumbfit.fit(formula, data, **options)
    )


def test_every_method_that_takes_rows_takes_many_files(streamed, monkeypatch):
    monkeypatch.setattr(residual_tests, "MOST_HELD", 0)
    data = parted.rows(200)
    paths, fit = write(parted.cut(data, 0, 1, 90), "csv"), plumbfit.fit("y ~ x + g", data)
    for given in ("data", "data/*.csv", paths, tuple(map(Path, paths))):
        assert_allclose(fit.predict(given), fit.predict(data), rtol=1e-13)
    assert_allclose(fit.residuals("data"), fit.residuals(data), atol=1e-12)
    assert_allclose(fit.intervals(paths)["upper"], fit.intervals(data)["upper"], rtol=1e-13)
    parted.assert_same_diagnosis(fit.diagnose("data"), fit.diagnose(data))
    by_matrix = plumbfit.fit(data[["z"]], data.y)
    assert_allclose(by_matrix.predict(paths), by_matrix.predict(data), rtol=1e-13)


def test_a_list_of_levels_is_not_taken_for_paths():
    paths = write(["y,g\n1,data\n3,data\n", "y,g\n5,*\n7,*\n"], "csv")
    fit = plumbfit.fit("y ~ g", paths)
    assert_allclose(fit.predict(["*", "data"]), [6, 2])
    assert_allclose(fit.predict(paths), [2, 2, 6, 6])


def test_files_come_in_natural_order_and_a_list_in_its_own():
    paths = write([f"x,y\n{k},0\n" for k in range(12)], "csv")
    assert cells("data")[0] == cells("d*/part-*")[0] == list(range(12))
    assert cells(paths[::-1])[0] == list(range(11, -1, -1))


def test_a_path_that_exists_is_not_a_glob():
    Path("a[1].csv").write_text("x,y\n1,2\n")
    Path("a1.csv").write_text("x,y\n3,4\n")
    assert cells("a[1].csv") == [[1], [2]]
    assert cells("a[0-9].csv") == [[3], [4]]


def test_markers_and_hidden_files_are_skipped():
    write(["x,y\n1,2\n"], "csv")
    Path("data/_2.csv").write_text("x,y\n3,4\n")
    Path("data/_temporary").mkdir()
    for name in ("_SUCCESS", ".hidden.csv", "part-0.csv.crc", "_temporary/part-1.csv"):
        Path("data", name).write_text("x,y\n9,9\n")
    by_shell = sorted(map(str, Path("data").glob("[!.]*")))
    for given in ("data", "data/*", "data/**", "data/**/*.csv", by_shell):
        assert cells(given) == [[3, 1], [4, 2]]


def test_the_keys_of_hive_folders_are_columns(both_ways):
    for k, (month, town) in enumerate([(9, "St%20Gallen"), (10, "__HIVE_DEFAULT_PARTITION__")]):
        Path(f"data/month={month}/town={town}").mkdir(parents=True)
        frame = pl.DataFrame({"y": [1.0 + k, 3.0 + k]})
        frame.write_parquet(f"data/month={month}/town={town}/part.parquet")
    for given in ("data", "data/*/*/*.parquet", ["data/month=9", "data/month=10"]):
        found = cells(given, ("month", "town"))
        assert found == [[9, 9, 10, 10], ["St Gallen", "St Gallen", None, None]]
    fit = plumbfit.fit("y ~ C(month)", "data")
    assert fit.names[1] == "C(month)[T.10]"
    assert_allclose(fit.coef, [2, 1])


def test_each_file_has_its_own_order_of_columns_and_its_own_dialect(both_ways):
    write(["Title\ny;x\n1,5;2\n", "x,y\n3,1.234\n", "x\ty\n4\t2.5\n"], "csv")
    assert cells("data") == [[2, 3, 4], [1.5, 1.234, 2.5]]


@pytest.mark.parametrize("step", [1, -1])
def test_a_delimiter_at_the_end_of_the_lines_adds_no_column(run, step):
    paths = write(["x,y\n0,1\n", "x,y,\n1,3,\n"][::step], "csv")
    plumbfit.fit("y ~ x", paths).save("model.json")
    assert run("predict", "model.json", *paths, "-o", "out.parquet")[0] == 0
    assert_allclose(pl.read_parquet("out.parquet")["prediction"], [1, 3][::step])
    write(["x,y\n0,1\n", ",x,y\n7,1,3\n"], "csv")
    code, _, errors = run("predict", "model.json", *paths)
    assert (code, "part-1.csv has values in a column without a name" in errors) == (1, True)


@pytest.mark.parametrize("step", [1, -1])
class TestTheFirstFileDecidesNothing:
    def test_whole_numbers_in_one_file(self, both_ways, step):
        parts = [{"y": [1, 2, 3], "x": [1, 2, 2]}, {"y": [2.5, 3.5], "x": [1.0, 2.0]}]
        fit = plumbfit.fit("y ~ C(x)", write(list(map(pl.DataFrame, parts))[::step]))
        assert list(fit.names) == ["Intercept", "C(x)[T.2.0]"]
        assert_allclose(fit.coef, [1.75, 8.5 / 3 - 1.75])

    def test_a_column_that_is_empty_in_one_file(self, both_ways, step):
        texts = ["x,y\n,NA\nNA,\n", "x,y\na,1.5\n"][::step]
        frames = [pl.DataFrame({"x": [None] * 2, "y": [None] * 2})]
        frames = [*frames, pl.DataFrame({"x": ["a"], "y": [1.5]})][::step]
        expected = [[None, None, "a"][::step], [None, None, 1.5][::step]]
        assert cells(write(texts, "csv")) == cells(write(frames)) == expected

    def test_labels_that_look_like_numbers_in_one_file(self, both_ways, step):
        paths = write(["g,y\n7,1\n7,3\n", "g,y\n7,2\nA,5\nB,7\nA,5\nB,7\n"][::step], "csv")
        fit = plumbfit.fit("y ~ g", paths)
        assert list(fit.names) == ["Intercept", "g[T.A]", "g[T.B]"]
        assert_allclose(fit.coef, [2, 3, 5])

    def test_labels_that_are_stored_as_numbers_in_one_file(self, both_ways, step):
        parts = [{"g": [1, 2], "y": [1, 5]}, {"g": ["1", "2"], "y": [3, 7]}]
        fit = plumbfit.fit("y ~ C(g)", write(list(map(pl.DataFrame, parts))[::step]))
        assert_allclose(fit.coef, [2, 4])

    def test_a_stray_word_alone_in_its_file(self, both_ways, step):
        paths = write(["x,y\noops,1\n", "x,y\n1,1\n2,2\n3,4\n"], "csv")[::step]
        with pytest.raises(DataError, match=r"'oops' in line 2 of data/part-0\.csv"):
            plumbfit.fit("y ~ x", paths)

    @pytest.mark.parametrize(
        ("other", "expected"), [("zmb", "zmb"), ("mzb", "bmz"), ("bm", "bmz"), ("b", "bmz")]
    )
    def test_orders_of_levels_count_where_they_agree(self, both_ways, step, other, expected):
        parts = [
            pl.DataFrame({"g": pl.Series(list(order), dtype=pl.Enum(list(order))), "y": 1.0})
            for order in ("zm", other)
        ]
        fit = plumbfit.fit("y ~ 0 + g", write(parts[::step]))
        assert list(fit.names) == [f"g[{level}]" for level in expected]


def test_a_panel_with_a_file_for_each_year_has_no_id():
    write([pl.DataFrame({"firm": np.arange(40), "y": np.arange(40.0) + k}) for k in range(3)])
    assert_allclose(plumbfit.fit("y ~ C(firm)", "data").coef, [1, *range(1, 40)])
    with pytest.raises(DataError, match="40 different values"):
        plumbfit.fit("y ~ C(firm)", "data/*0.parquet")


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("x,z,y\n1,2,3\n", r"part-1\.csv has other columns than data/part-0\.csv: it also has 'z'"),
        ("x,z\n1,2\n", r"part-1\.csv has other columns .* lacks 'y', and also has 'z'"),
        ("", r"part-1\.csv is empty"),
        ("PAR1 and no more", r"part-1\.csv cannot be read"),
        ("y,x\n1,2\n\n2,three\n", r"'three' in line 4 of data/part-1\.csv"),
        ("y,x\n1,2\n2,inf\n", r"inf in line 3 of data/part-1\.csv"),
    ],
)
def test_an_error_names_the_file(both_ways, second, message):
    write(["x,y\n1,2\n2,3\n4,4\n", second, "x,y\n5,5\n"], "csv")
    with pytest.raises(DataError, match=message):
        plumbfit.fit("y ~ x", "data")


def test_no_files_a_missing_file_and_a_repeated_file_are_errors():
    for given in ("data", "data/*.csv"):
        with pytest.raises(FileNotFoundError, match="no data files in data"):
            plumbfit.fit("y ~ x", given)
    (path,) = write(["x,y\n1,2\n2,3\n"], "csv")
    with pytest.raises(FileNotFoundError, match=r"no file other\.csv"):
        plumbfit.fit("y ~ x", [path, "other.csv"])
    with pytest.raises(DataError, match="among the files twice"):
        plumbfit.fit("y ~ x", [path, "data/*"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: Path("data/part-0.csv").write_text("x,y\n1,1\n"), r"part-0\.csv changed"),
        (lambda: Path("data/part-1.csv").write_text("x,y\n1,1,"), r"part-1\.csv changed"),
        (lambda: Path("data/new.csv").write_text("x,y\n1,1\n"), r"new\.csv appeared"),
        (lambda: Path("data/part-1.csv").unlink(missing_ok=True), r"part-1\.csv vanished"),
    ],
)
@pytest.mark.parametrize("after", [1, 2, 3])
def test_files_must_stay_as_they_are(streamed, change, message, after):
    write(["x,y\n1,2\n2,3\n4,4\n", "x,y\n5,5\n7,6\n"], "csv")
    shares = []
    token = progress.watcher.set(lambda s: shares.append(s) or (len(shares) == after and change()))
    try:
        with pytest.raises(DataError, match=message):
            plumbfit.fit("y ~ x", "data", cov="HC3")
    finally:
        progress.watcher.reset(token)


def test_progress_covers_all_files_once(monkeypatch):
    monkeypatch.setattr(columnar, "_PIECE_CELLS", 1)
    monkeypatch.setattr(columnar, "_LEAST_PIECE_ROWS", 50)
    write([parted.rows(100)] * 2)
    shares = []
    token = progress.watcher.set(shares.append)
    plumbfit.fit("y ~ x", "data")
    progress.watcher.reset(token)
    assert_allclose(shares, [0.25, 0.5, 0.75, 1], atol=0.01)
    assert shares[-1] == 1


@pytest.mark.parametrize("name", ["classical", "HAC", "two clusters"])
def test_memory_does_not_grow_with_the_files(streamed, monkeypatch, name):
    monkeypatch.setenv("PLUMBFIT_THREADS", "1")
    formula, options = parted.MODELS[name]
    paths = write([pl.from_pandas(parted.rows(20_000))] * 24)

    def peak(n_files):
        tracemalloc.start()
        plumbfit.fit(formula, paths[:n_files], **options)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    plumbfit.fit(formula, paths[:2], **options)  # loads the kernels
    assert peak(24) < 1.2 * peak(4)


@pytest.mark.parametrize("given", ["data", "data/*.csv", None])
def test_the_commands_take_many_files(run, given):
    data = parted.rows(60)
    paths = write(parted.in_chunks(data, 5), "csv")
    arguments = [given] if given else sorted(paths)  # as a shell expands them
    expected = plumbfit.fit("y ~ x + g", data, cov="HAC", lags=2)
    model = ["y ~ x + g", "--cov", "HAC", "--lags", "2", "--json"]
    for command in (["fit", "--save", "model.json"], ["check"]):
        code, out, _ = run(*command, *arguments, *model)
        assert code == 0
        assert_allclose(json.loads(out)["stderr"], expected.stderr, rtol=1e-10)
    assert run("predict", "model.json", *arguments, "-o", "out.csv")[0] == 0
    assert_allclose(pl.read_csv("out.csv")["prediction"], expected.predict(data), rtol=1e-12)


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_predictions_keep_the_cells_of_files_that_differ(run, out):
    plumbfit.fit("y ~ x", {"x": [0, 1], "y": [1, 3]}).save("model.json")
    for year, part in enumerate([{"x": [1], "id": [None]}, {"id": ["b"], "x": [2.5]}]):
        Path(f"data/year={year}").mkdir()
        pl.DataFrame(part).write_parquet(f"data/year={year}/part.parquet")
    assert run("predict", "model.json", "data", "-o", out)[0] == 0
    found = pl.read_csv(out) if out.endswith("csv") else pl.read_parquet(out)
    assert found.drop("prediction").rows() == [(1, None, 0), (2.5, "b", 1)]
    assert_allclose(found["prediction"], [3, 6])


@pytest.mark.parametrize(
    ("given", "out", "code"),
    [
        ("data", "data/out.csv", 2),
        ("data/*.csv", "./data/../data/out.csv", 2),
        ("**/*.csv", "out.csv", 2),
        ("data/*.csv", "data/part-0.csv", 2),
        ("data/*.csv", "data/out.parquet", 0),
        ("data/*.csv", "out.csv", 0),
    ],
)
def test_an_output_that_would_be_read_as_data_is_refused(run, given, out, code):
    write(["x,y\n0,1\n1,3\n"], "csv")
    plumbfit.fit("y ~ x", "data").save("model.json")
    assert run("predict", "model.json", given, "-o", out)[0] == code
    assert Path("data/part-0.csv").read_text() == "x,y\n0,1\n1,3\n"
    assert Path(out).exists() == (code == 0 or "part" in out)


# Says when a pass is under way, and then gives the signal all the time it needs to arrive.
HALTING = """
import time
from plumbfit.cli import main
from plumbfit.sources import progress

def halt(share):
    if share > 0.3:
        print("reading", flush=True)
        time.sleep(60)

progress.watcher.set(halt)
main()
"""


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(
    "arguments",
    [
        ["fit", "data/*", "y ~ x", "--save", "out/model.json"],
        ["predict", "model.json", "data", "-o", "out/scored.parquet"],
    ],
    ids=["fit", "predict"],
)
def test_ctrl_c_stops_cleanly(arguments):
    write([pl.DataFrame({"x": np.arange(3_000_000) % 7, "y": 1.0})] * 2)
    plumbfit.fit("y ~ x", {"x": [0, 1], "y": [1, 3]}).save("model.json")
    Path("out").mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", HALTING, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": os.path.abspath("out")},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"reading\n"
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=30)
    assert (process.returncode, errors.strip()) == (130, b"")
    assert os.listdir("out") == []
