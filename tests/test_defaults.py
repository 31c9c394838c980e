"""Cases in which the default settings could give a wrong result without a word."""

from pathlib import Path

import exact
import numpy as np
import pandas as pd
import polars as pl
import pytest
import ways
from numpy.testing import assert_allclose

import plumbfit
from plumbfit import UndeterminedWarning


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def panel(firm, year, x):
    """The factors explain `size` and `age`, and with x also `total`."""
    columns = {"size": 1e9 + firm**2 / 7, "age": year - firm / 3, "total": x / 3 + np.sqrt(firm)}
    return columns | {"firm": firm, "year": year, "x": x, "y": x + np.sin(firm * year + x)}


@pytest.mark.parametrize("terms", ["size", "age", "total", "size + age + total"])
def test_a_new_value_of_an_absorbed_term_is_undetermined(terms):
    rng = np.random.default_rng(0)
    data = panel(*rng.integers([[30], [8]], size=(2, 150)), rng.standard_normal(150))
    fit = plumbfit.fit(f"y ~ x + {terms} | firm + year", data)
    new = panel(rng.choice(data["firm"], 50), rng.integers(8, size=50), rng.normal(0, 99, 50))
    assert_allclose(fit.predict(new), plumbfit.fit("y ~ x | firm + year", data).predict(new))
    new[terms.split()[-1]][7] += 0.01
    with pytest.warns(UndeterminedWarning, match="1 row, starting with row 7"):
        fit.predict(new)
    fit.save("model.json")
    with pytest.warns(UndeterminedWarning, match="1 row, starting with row 7"):
        plumbfit.load("model.json").predict(new)


def test_standard_errors_that_lose_digits_are_reported():
    rng = np.random.default_rng(0)
    a, b, y = rng.standard_normal((3, 40))
    for gap, is_reported in [(1e-9, False), (1e-11, False), (1e-13, True), (2e-14, True)]:
        X = np.column_stack([a, a + gap * b])
        fit = plumbfit.fit(X, y)
        assert ("few-digits" in [finding.code for finding in fit.findings]) == is_reported
        assert is_reported or exact.agreement(fit.stderr, exact.solve(X, y).stderr) > 8


TICKS, NOISE = np.arange(20), np.sin(np.arange(20))
EPOCH = 1_700_000_000_000_000_000


@pytest.mark.parametrize("name", [name for name in ways.SOURCES if name != "csv"])
def test_integers_that_rounding_would_blur_are_refused(name):
    source = ways.SOURCES[name]
    for formula in ("y ~ t", "t ~ y", "y ~ I(t / 1000)", "y ~ t | g"):
        with pytest.raises(plumbfit.DataError, match="integers in t"):
            plumbfit.fit(formula, source({"t": EPOCH + 1000 * TICKS, "y": NOISE, "g": TICKS % 2}))
    fit = plumbfit.fit("y ~ t", source({"t": EPOCH + 10**12 * TICKS, "y": NOISE}))
    assert_allclose(fit.coef[1], exact.solve(TICKS, NOISE).coef[1] / 1e12, rtol=1e-12)


@pytest.mark.parametrize("name", ["csv", "stream"])
def test_integers_that_may_have_been_rounded_are_reported(name):
    for step, codes in [(1000, ["coarse-values"]), (10**9, [])]:
        fit = ways.ALL[name]("y ~ t", {"t": EPOCH + step * TICKS, "y": NOISE})
        assert [finding.code for finding in fit.findings] == codes


def test_large_values_that_float64_holds_are_fitted():
    with pytest.raises(plumbfit.DataError, match="integers in x0"):
        plumbfit.fit(EPOCH + TICKS, NOISE)
    for x in (EPOCH + 2**14 * TICKS, EPOCH + 2.0**14 * TICKS):
        slope = plumbfit.fit(x, NOISE).coef[1]
        assert_allclose(slope * 2**14, exact.solve(TICKS, NOISE).coef[1], rtol=1e-12)


def test_times_that_days_cannot_resolve_are_refused():
    times = (EPOCH + 10_000 * TICKS).astype("M8[ns]")
    with pytest.raises(plumbfit.DataError, match="Subtract the first time"):
        plumbfit.fit("y ~ t", {"t": times, "y": NOISE})
    slope = plumbfit.fit("y ~ t", {"t": times - times[0], "y": NOISE}).coef[1]
    assert_allclose(slope * 1e-5 / 86_400, exact.solve(TICKS, NOISE).coef[1], rtol=1e-12)


@pytest.mark.parametrize("source", [ways.parquet, ways.files])
def test_windows_follow_the_time_zone_of_a_file(source):
    times = pd.date_range("2024-03-29", periods=96, freq="h", tz="Europe/Paris")
    data = pl.from_pandas(pd.DataFrame({"t": times, "y": np.sin(np.arange(96))}))
    nobs = plumbfit.fit_rolling("y ~ 1", source(data), "1d", on="t").nobs
    assert nobs[times.get_loc("2024-03-31 12:00")] == 23
    assert np.array_equal(nobs, plumbfit.fit_rolling("y ~ 1", data, "1d", on="t").nobs)


def test_windows_take_their_dates_from_the_names_of_folders():
    for day in (1, 2, 4):
        Path(f"rows/day=2024-01-0{day}").mkdir(parents=True)
        pl.DataFrame({"y": [day]}).write_parquet(f"rows/day=2024-01-0{day}/part.parquet")
    assert plumbfit.fit_rolling("y ~ 1", "rows", "2d", on="day").nobs.tolist() == [1, 2, 1]


def listed(data):
    return [ways.parquet(data)]


@pytest.mark.parametrize("source", [ways.parquet, listed, lambda data: ways.partitions(2, data)])
def test_a_stream_keeps_the_order_of_levels_that_batches_use_in_part(source):
    stream, levels = plumbfit.Stream("y ~ g"), pl.Enum(["low", "mid", "high"])
    for labels in (["high", "high", "mid"], ["low", "low", "high"]):
        stream.update(source(pl.DataFrame({"g": pl.Series(labels, dtype=levels), "y": [1, 2, 4]})))
    assert stream.fit().names == ["Intercept", "g[T.mid]", "g[T.high]"]


def warnings_of(x, y):
    findings = plumbfit.fit(x, y).diagnose(x, y).findings
    return {finding.code for finding in findings if finding.severity == "warning"}


@pytest.mark.parametrize("n", [20, 50, 200])
def test_one_wild_row_is_only_an_outlier(n):
    x, others = np.linspace(0, 1, n), 0
    for seed in range(40):
        y = 2 * x + np.random.default_rng(seed).standard_normal(n)
        y[[0, n // 2, -2, -1][seed % 4]] += [12, 1e3, 1e12][seed % 3]
        found = warnings_of(x, y)
        assert "outlier" in found
        others += found != {"outlier"}
    assert others <= 2


def test_a_wild_row_does_not_hide_a_real_fault():
    x, noise = np.linspace(0, 1, 200), np.random.default_rng(0).standard_normal(200)
    wild = 1000 * (np.arange(200) == 70)
    assert warnings_of(x, 20 * x**2 + noise + wild) == {"outlier", "curvature"}
    assert warnings_of(x, (0.2 + x) * noise + wild) == {"outlier", "unequal-spread"}
    assert warnings_of(x, 3 * x + wild) == {"outlier"}
