"""Losses, standard errors, intervals and checks from the command line."""

import dataclasses
import inspect
import io
import json
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from samples import g, i, w, y, yq, z

import plumbfit
from plumbfit.cli import model, options, output

DATA = pl.DataFrame({"y": y, "yq": yq, "x": i, "z": z, "w": w, "g": g, "bent": y + i**2})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.write_csv("data.csv")


def test_every_option_of_the_library_is_a_flag():
    keywords = set(inspect.signature(plumbfit.fit).parameters)
    flags, reading = ({o.name for o in group} for group in (model.OPTIONS, options.READING))
    assert keywords - flags == {"X", "y", "formula", "data", "functions", "reading"}
    assert {f.name for f in dataclasses.fields(plumbfit.GradientDescent)} <= flags
    assert {f.name for f in dataclasses.fields(plumbfit.sources.options.ReadOptions)} == reading


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("--loss absolute", {"loss": "absolute"}),
        ("--loss huber", {"loss": "huber"}),
        ("--loss huber --delta 0.5 --cov HC1", {"loss": plumbfit.Huber(0.5), "cov": "HC1"}),
        ("--tau 0.8 --weights w", {"loss": plumbfit.Quantile(0.8), "weights": "w"}),
        ("--loss power --power 4", {"loss": plumbfit.Power(4)}),
        ("--cluster g --cluster z", {"cluster": ["g", "z"]}),
        ("--cov HAC --lags 2", {"cov": "HAC", "lags": 2}),
        ("--frequency w --no-intercept", {"frequency": "w", "intercept": False}),
        ("--sigma w", {"sigma": "w"}),
        (
            "--learning-rate 1e-4 --no-standardize --steps 3",
            {"solver": plumbfit.GradientDescent(learning_rate=1e-4, standardize=False, steps=3)},
        ),
    ],
)
def test_flags_mean_what_keywords_do(run, flags, keywords):
    code, text, _ = run("fit", "data.csv", "yq ~ x", "--json", *flags.split())
    found, fit = json.loads(text), plumbfit.fit("yq ~ x", DATA, **keywords)
    assert code == 0
    assert_allclose(found["coef"], fit.coef, rtol=1e-12)
    assert_allclose(np.array(found["stderr"], dtype=float), fit.stderr, rtol=1e-12)
    assert (
        run("fit", "data.csv", "yq ~ x", *flags.split())[1] == output.as_flags(fit.summary()) + "\n"
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--loss quantile", "needs --tau"),
        ("--tau 90", "write 0.9"),
        ("--loss huber --tau 0.5", "--tau goes with --loss quantile"),
        ("--loss mean-error", "no minimum"),
        ("--solver qr --steps 3", "--steps goes with"),
        ("--loss absolute --solver gradient-descent", "smooth loss"),
        ("--cov HAC", "--cov HAC --lags 4"),
        ("--level 95", "between 0 and 1"),
    ],
)
def test_impossible_settings_are_refused_before_the_file_is_opened(run, flags, words):
    code, text, message = run("fit", "absent.csv", "y ~ x", *flags.split())
    assert (code, text) == (2, "")
    assert words in message


def test_check_can_fail_a_pipeline(run):
    assert run("check", "data.csv", "bent ~ x")[0] == 0
    code, text, _ = run(
        "check", "-", "bent ~ x", "--fail-on", "warning", "--json", stdin=DATA.write_csv()
    )
    assert code == 3
    assert json.loads(text)["findings"][0]["code"] == "curvature"
    assert run("check", "data.csv", "yq ~ x", "--fail-on", "warning")[0] == 0


def test_a_remedy_can_be_pasted_as_flags(run):
    flags = output.as_flags('cov="HAC", lags=3')
    assert flags == "--cov HAC --lags 3"
    assert run("fit", "data.csv", "y ~ x", *shlex.split(flags))[0] == 0


def test_predict_gives_the_intervals_of_the_library_on_both_scales(run):
    run("fit", "data.csv", "log(bent + 1) ~ x + g", "--weights", "w", "--save", "model.json")
    code, text, _ = run("predict", "model.json", "data.csv", "--intervals", "--level", "0.9")
    found, fit = pl.read_csv(io.StringIO(text)), plumbfit.load("model.json")
    assert code == 0
    for suffix, original in (("", False), ("_bent + 1", True)):
        table = fit.intervals(DATA, 0.9, original_units=original).rename({"fit": "prediction"})
        for name in table.columns[:-1]:
            assert_allclose(found[name + suffix], table[name], rtol=1e-15)
    assert not found["extrapolated"].any()


def test_predict_does_not_guess_the_weights_of_new_rows(run):
    run("fit", "data.csv", "y ~ x", "--weights", "w", "--save", "model.json")
    Path("new.csv").write_text("x,n\n3,4\n")
    code, text, message = run("predict", "model.json", "new.csv", "--intervals")
    assert (code, text) == (1, "")
    assert "--weights" in message
    text = run("predict", "model.json", "new.csv", "--intervals", "--weights", "n")[1]
    expected = plumbfit.load("model.json").intervals({"x": [3]}, weights=[4])
    assert_allclose(pl.read_csv(io.StringIO(text))["upper"], expected["upper"], rtol=1e-15)


def test_spreadsheet_day_numbers_are_not_taken_for_dates(run):
    Path("days.csv").write_text("y,day\n1,2024-01-01\n3,2024-01-02\n4,2024-01-03\n")
    Path("new.csv").write_text("day\n45295\n")
    run("fit", "days.csv", "y ~ day", "--save", "model.json")
    code, _, message = run("predict", "model.json", "new.csv")
    assert code == 1
    assert "held dates in the fit, but has a number in line 2" in message
