"""The command line, and the files that `predict` writes."""

import contextlib
import csv
import gzip
import io
import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

import plumbfit
from plumbfit.cli import output
from plumbfit.results.scoring import score_file
from plumbfit.sources.files import decoding

# y = 1 + 2x, plus 3 in town b
TRAIN = "y,x,town\n1,0,a\n3,1,a\n8,2,b\n10,3,b\n9,4,a\n"
COMMAND = [sys.executable, "-m", "plumbfit"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs terminals, pipes and signals")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.csv").write_text(TRAIN)
    plumbfit.fit("y ~ x + town", "train.csv").save("model.json")


def rows_of(text, delimiter=","):
    return list(csv.reader(io.StringIO(text), delimiter=delimiter))


@pytest.mark.parametrize("command", [[], ["fit"], ["predict"]])
def test_help_shows_an_example(run, command):
    code, out, _ = run(*command, "--help")
    assert code == 0
    assert ".csv" in out


@pytest.mark.parametrize("name", ["--json", "-", ""])
@pytest.mark.parametrize("flag", ["--save", "--report"])
def test_an_option_is_not_taken_for_the_name_of_a_file(run, flag, name):
    code, _, error = run("fit", "train.csv", "y ~ x", flag, name)
    assert code and f"{flag} needs the name of a file" in error
    assert sorted(os.listdir()) == ["model.json", "train.csv"]


def test_an_option_is_not_taken_for_the_output_of_predict(run):
    code, _, error = run("predict", "model.json", "train.csv", "-o", "--intervals")
    assert code and "--output needs the name of a file" in error
    assert sorted(os.listdir()) == ["model.json", "train.csv"]
    plain = run("predict", "model.json", "train.csv")
    assert run("predict", "model.json", "train.csv", "-o", "-") == plain


def test_the_version_is_the_librarys(run):
    assert run("--version") == (0, f"plumbfit {plumbfit.__version__}\n", "")


def test_fit_reads_standard_input_and_prints_only_json(run):
    text = TRAIN.replace(",", "\t")
    code, out, err = run("fit", "-", "y ~ x + town", "--json", "--delimiter", "tab", stdin=text)
    assert (code, err) == (0, "")
    found = json.loads(out, parse_constant=pytest.fail)
    assert (found["names"], found["nobs"]) == (["Intercept", "x", "town[T.b]"], 5)
    assert_allclose(found["coef"], [1, 2, 3], rtol=1e-13)


@pytest.mark.parametrize(
    ("arguments", "expected", "message"),
    [
        ("fit absent.csv y~x", 1, "no file absent.csv"),
        ("fit train.csv y~twon", 1, "Did you mean 'town'"),
        ("fit train.csv", 2, "must be the FORMULA"),
        ("fit y~x train.csv", 2, "after the data"),
        ("fit train.csv y ~ x", 2, "in quotes"),
        ("check model.json train.csv", 2, "must be the FORMULA"),
        ("fit train.csv y=x", 1, "~"),
        ("fit train.csv y~x --level 95", 2, "--level must"),
        ("fit train.csv y~x --lasso auto", 2, "--lasso must"),
        ("fit train.csv y~x --decimal x", 2, "--decimal"),
        ("fit train.csv y~x --save train.csv", 2, "is an input"),
        ("predict train.csv train.csv", 1, "train.csv"),
        ("predict model.json train.csv -o ./train.csv", 2, "is an input"),
        ("predict model.json train.csv -o model.json", 2, "is an input"),
        ("predict model.json train.csv -o out.xlsx", 2, ".parquet"),
        ("predict model.json train.csv -o out.parquet.gz", 2, ".parquet"),
        ("predict model.json train.csv -o absent/out.csv", 1, "cannot be written"),
    ],
)
def test_a_failure_has_its_code_and_changes_nothing(run, arguments, expected, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    code, out, err = run(*arguments.split())
    assert (code, out) == (expected, "")
    assert message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_remedy_is_given_as_a_flag(run):
    text = 'x,town\n"1,500",a\n'
    assert '--decimal ","' in run("predict", "model.json", "-", stdin=text)[2]
    out = run("predict", "model.json", "-", "--decimal", ",", stdin=text)[1]
    assert float(rows_of(out)[1][-1]) == pytest.approx(4, rel=1e-13)


def test_predict_keeps_every_row_and_cell(run):
    text = 'id,town,x,note\n007,b,1.50,"a, ""b""\nc"\n008,a,NA,é\n'
    code, out, err = run("predict", "model.json", "-", stdin=text)
    found = rows_of(out)
    assert code == 0
    assert [row[:-1] for row in found] == rows_of(text)
    assert (found[0][-1], found[2][-1]) == ("prediction", "")
    assert float(found[1][-1]) == pytest.approx(7, rel=1e-13)
    assert "1 row" in err


def test_a_file_without_rows_gives_a_header(run):
    assert run("predict", "model.json", "-", stdin="x,town\n") == (0, "x,town,prediction\n", "")


def test_a_name_that_is_taken_is_numbered_and_reported(run):
    _, out, err = run("predict", "model.json", "-", stdin="x,town,prediction\n1,a,old\n")
    assert rows_of(out)[0][2:] == ["prediction", "prediction_2"]
    assert rows_of(out)[1][2] == "old"
    assert "prediction_2" in err


def test_a_log_model_gives_both_scales(run):
    # The residuals are ±log 2, so the smearing factor is (2 + 1/2) / 2.
    run("fit", "-", "log(y) ~ x", "--save", "log.json", stdin="y,x\n1,0\n4,0\n3,1\n12,1\n")
    names, row = rows_of(run("predict", "log.json", "-", stdin="x\n1\n")[1])
    assert names == ["x", "prediction", "prediction_y"]
    assert_allclose(list(map(float, row)), [1, math.log(6), 6 * 1.25], rtol=1e-13)


def test_rows_that_the_fit_does_not_determine_are_flagged():
    fit = plumbfit.fit("y ~ a + b", {"y": [1, 2, 4], "a": [1, 2, 3], "b": [2, 4, 6]})
    (note,) = score_file(fit, io.StringIO("a,b\n4,8\n4,9\n"), "out.csv", {})
    assert pl.read_csv("out.csv")["undetermined"].to_list() == [False, True]
    assert "1 row" in note


def test_a_model_from_named_arrays_scores_a_file(run):
    plumbfit.fit(pl.DataFrame({"x": [0, 1, 2]}), [1, 3, 5]).save("m.json")
    out = run("predict", "m.json", "-", stdin="id,x\na,10\n")[1]
    assert float(rows_of(out)[1][-1]) == pytest.approx(21, rel=1e-13)


def test_spreadsheet_formulas_stay_text_and_numbers_stay_numbers(run):
    risky, safe = ["=1+1", "@SUM(A1)", "+A1", "-2+3"], ["-5", "+1e3", "-1 234.5", "-$5", "-", "a=b"]
    text = "x,town,=name\n" + "".join(f"1,a,{cell}\n" for cell in risky + safe)
    found = [row[2] for row in rows_of(run("predict", "model.json", "-", stdin=text)[1])]
    assert found == ["'" + cell for cell in ["=name", *risky]] + safe


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.parquet"])
def test_the_output_has_all_pieces_in_the_format_of_its_name(run, monkeypatch, name):
    monkeypatch.setattr(decoding, "PIECE_BYTES", 64)
    text = "x,town\n" + "".join(f"{i},a\n" for i in range(60))
    assert run("predict", "model.json", "-", "-o", name, stdin=text) == (0, "", "")
    content = Path(name).read_bytes()
    if name.endswith("parquet"):
        found = pl.read_parquet(content)
    else:
        content = gzip.decompress(content) if name.endswith("gz") else content
        found = pl.read_csv(content, separator="\t" if name.endswith("tsv") else ",")
    assert found.columns == ["x", "town", "prediction"]
    assert_allclose(found["prediction"], range(1, 121, 2), rtol=1e-12)


@pytest.mark.parametrize("target", ["-", "old.csv", "new.csv", "new.parquet"])
def test_a_late_error_leaves_no_half_written_output(run, monkeypatch, target):
    monkeypatch.setattr(decoding, "PIECE_BYTES", 64)
    Path("old.csv").write_text("kept")
    text = "x,town\n" + "1,a\n" * 100 + "1,c\n"
    code, out, err = run("predict", "model.json", "-", "-o", target, stdin=text)
    assert (code, out) == (1, "")
    assert "'c' in line 102" in err
    assert sorted(os.listdir()) == ["model.json", "old.csv", "train.csv"]
    assert Path("old.csv").read_text() == "kept"


@posix
def test_the_input_is_not_overwritten_through_a_link(run):
    Path("link.csv").symlink_to("train.csv")
    assert run("predict", "model.json", "train.csv", "-o", "link.csv")[0] == 2
    assert Path("train.csv").read_text() == TRAIN


@posix
def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "predict", "model.json", "train.csv"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


@posix
def test_being_terminated_leaves_no_temporary_file(tmp_path):
    (spool := tmp_path / "spool").mkdir()
    command, env = [*COMMAND, "fit", "-", "y ~ x"], os.environ | {"TMPDIR": str(spool)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=env) as process:
        process.stdin.write(b"1,2\n" * 2**17)  # more than a pipe holds, so it is being read
        process.stdin.flush()
        process.terminate()
    assert (process.returncode, os.listdir(spool)) == (128 + signal.SIGTERM, [])


@posix
def test_progress_is_shown_only_in_a_terminal(run, monkeypatch):
    monkeypatch.setattr(decoding, "PIECE_BYTES", 64)
    monkeypatch.setattr(output, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    Path("long.csv").write_text(TRAIN + "1,0,a\n" * 50)
    arguments = ("fit", "long.csv", "y ~ x", "--json")
    assert run(*arguments)[2] == ""
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "w") as stream:
        with contextlib.redirect_stderr(stream):
            assert json.loads(run(*arguments)[1])["nobs"] == 55
        stream.write("\n")
        stream.flush()
        seen = b""
        while not seen.endswith(b"\n"):
            seen += shown.read(2**16)
    assert b"Reading" in seen
