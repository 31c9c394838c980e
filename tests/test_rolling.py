"""`fit_rolling`."""

import datetime
import pickle
import tracemalloc

import exact
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_groups import rows
from test_kernels import has_avx2, run

import plumbfit
from plumbfit import DataError, OptionError, fit_rolling

EVERY_WIDTH = """
import exact, numpy as np, plumbfit
from plumbfit.kernels.compiled.vector import LANES

for p in (1, 2, 3, 7):
    X = np.random.default_rng(p).standard_normal((80, p + 2)) + 5
    data = {f"x{j}": X[:, j] for j in range(p)} | {"y": X[:, p], "g": np.arange(80) // 40}
    fits = plumbfit.fit_rolling("y ~ .", data, 35, by="g", weights=X[:, -1])
    for k in (34, 39, 77):
        own = X[k - 34 : k + 1]
        answer = exact.solve(own[:, :p], own[:, p], own[:, -1])
        assert answer.digits(fits.coef[k]) >= 14
        assert exact.agreement(fits.stderr[k], answer.stderr) >= 14
print(LANES)
"""


def assert_window(fits, k, formula, own, **options):
    alone = plumbfit.fit(formula, own, **options)
    assert (fits.nobs[k], fits.status[k]) == (alone.nobs, "ok")
    for name in ("coef", "stderr", "r2", "sigma"):
        assert_allclose(getattr(fits, name)[k], getattr(alone, name), rtol=1e-9, err_msg=name)
    return alone


@pytest.mark.parametrize("window", [4, 31, 32, 33, 64, 65, 100, "expanding"])
def test_every_window_has_the_exact_answer(window):
    data = rows(210).assign(x=lambda d: 1.7e9 + np.arange(210) + d.x)
    fits = fit_rolling("y ~ x", data, window, weights="w")
    size, first = (210, 1) if window == "expanding" else (window, window - 1)
    assert set(fits.status[:first]) == {"too few rows"} and np.isnan(fits.coef[:first]).all()
    x, y, w = data[["x", "y", "w"]].to_numpy().T
    for k in range(max(first, 2), 210):
        own = slice(max(0, k + 1 - size), k + 1)
        answer = exact.solve(x[own], y[own], w[own])
        assert answer.digits(fits.coef[k]) >= 14
        assert exact.agreement(fits.stderr[k], answer.stderr) >= 13


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + f", {}),
        ("y ~ 0 + x + offset(z)", {"frequency": "k"}),
        ("y ~ year + I(year**2) + I(year**3)", {}),
        ("I(1e-150 * y) ~ I(1e100 * x)", {}),
    ],
)
def test_windows_with_gaps_equal_fit_on_their_rows(formula, options):
    data = rows().assign(year=2000.0 + np.arange(90))
    data.loc[[0, 40, 41], "y"] = np.nan
    fits = fit_rolling(formula, data, 30, **options)
    predictions = fits.predict(data)
    for k in range(29, 90, 4):
        alone = assert_window(fits, k, formula, data[k - 29 : k + 1], **options)
        assert_allclose(predictions[k], alone.predict(data[k : k + 1])[0], rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "features", "lanes"), [("haswell", "+avx,+avx2,+fma", "4"), ("generic", "", "2")]
)
def test_other_vector_widths(name, features, lanes):
    if features and not has_avx2():
        pytest.skip("This processor cannot run AVX2.")
    assert run(EVERY_WIDTH, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features) == lanes


@pytest.mark.parametrize("wild", [1e15, 1e300])
@pytest.mark.parametrize("column", ["x", "y", "w"])
@pytest.mark.parametrize("row", [0, 39, 40, 57])
def test_a_wild_value_touches_only_its_windows(row, column, wild):
    data = rows(150)
    clean = fit_rolling("y ~ x", data, 40, weights="w")
    data.loc[row, column] = wild
    fits, holds = fit_rolling("y ~ x", data, 40, weights="w"), np.arange(max(row, 39), row + 40)
    assert_array_equal(np.delete(fits.coef, holds, 0), np.delete(clean.coef, holds, 0))
    for k in holds[::6] if wild < 1e100 else ():
        assert_window(fits, k, "y ~ x", data[k - 39 : k + 1], weights="w")
    assert wild < 1e100 or set(fits.status[holds]) == {"out of range"}


def test_values_whose_squares_vanish_give_no_wrong_number():
    data = rows()
    data.loc[70:, "y"] *= 1e-170
    fits = fit_rolling("y ~ x", data, 10)
    assert set(fits.status[79:]) == {"out of range"} and set(fits.status[9:79]) == {"ok"}


@pytest.mark.parametrize("window", ["20d", datetime.timedelta(20), np.timedelta64(480, "h"), 12])
def test_unsorted_rows_with_ties_and_groups(window):
    days = np.random.default_rng(1).integers(0, 40, 150)
    data = rows(150).assign(t=pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"))
    data = data.assign(g=data.g.mask(data.index < 3)).set_axis([f"r{k % 70}" for k in range(150)])
    fits = fit_rolling("y ~ x", data, window, on="t", by="g", min_rows=5)
    assert fits.table().index.equals(data.index) and fits.dropped["no_group"] == 3
    assert_array_equal(fits.table().t, data.t)
    for k in range(150):
        if isinstance(window, int):
            is_before = (days < days[k]) | ((days == days[k]) & (np.arange(150) <= k))
            own = data[is_before & (data.g == data.g.iloc[k])].sort_values("t", kind="stable")[-12:]
        else:
            own = data[(days > days[k] - 20) & (days <= days[k]) & (data.g == data.g.iloc[k])]
        assert (fits.nobs[k], fits.status[k] == "ok") == (len(own), len(own) >= 5)
        if len(own) >= 5:
            assert exact.solve(own.x, own.y).digits(fits.coef[k]) >= 14


@pytest.mark.parametrize("zone", [None, "Europe/Berlin", "America/New_York", "+05:30"])
@pytest.mark.parametrize(
    ("window", "back"),
    [("2d", {"days": 2}), ("1w", {"days": 7}), ("1mo", {"months": 1}), ("48h", None)],
)
def test_days_and_months_follow_the_clocks_of_the_zone(zone, window, back):
    times = pd.date_range("2024-01-25", "2024-12-05", freq="12h").tz_localize(zone)
    data = rows(len(times)).assign(t=times)
    starts = times - (pd.DateOffset(**back) if back else pd.Timedelta(hours=48))
    counts = np.arange(1, len(times) + 1) - times.searchsorted(starts, side="right")
    frames = [data, dict(data)]
    if zone != "+05:30":  # polars has no such zone
        frames += [pa.table(data), pl.from_pandas(data), pl.from_pandas(data).lazy()]
        frames += [pa.table(data).to_pandas(types_mapper=pd.ArrowDtype)]
    for frame in frames:
        assert_array_equal(fit_rolling("y ~ x", frame, window, on="t").nobs, counts)


def test_a_start_that_the_clocks_skip_or_repeat():
    times = pd.date_range("2024-03-29", "2024-10-30", freq="30min", tz="Europe/Berlin")
    nobs = fit_rolling("y ~ x", rows(len(times)).assign(t=times), "1d", on="t").nobs
    assert set(nobs[48:]) == {46, 48, 50}


@pytest.mark.parametrize("year", ["1500", "2024", "2900"])
def test_the_start_of_a_window_is_exact_in_any_year(year):
    times = np.datetime64(year, "s") + np.arange(90) * 7
    nobs = fit_rolling("y ~ x", dict(rows()) | {"t": times}, "35s", on="t").nobs
    assert set(nobs[4:]) == {5}


def test_windows_of_any_length_and_spelling():
    data = rows().assign(t=pd.date_range("2024-01-01", periods=90))
    for window in (datetime.timedelta.max, "999999999d", "99999y", np.timedelta64(4, "M")):
        assert_array_equal(fit_rolling("y ~ x", data, window, on="t").nobs, np.arange(1, 91))


def test_the_column_that_orders_may_also_be_a_factor():
    fits = fit_rolling("y ~ C(k)", rows(), "expanding", on="k")
    assert_array_equal(fits.nobs, rows().k.rank(method="first"))


def test_a_window_that_lacks_a_level_still_predicts_its_rows():
    data = rows().assign(f=np.repeat(list("abc"), 30))
    fits = pickle.loads(pickle.dumps(fit_rolling("y ~ x + f", data, 20)))
    alone = plumbfit.fit("y ~ x", data[31:51])
    assert fits.status[50] == "collinear" and np.isnan(fits.coef[50, [0, 2, 3]]).all()
    assert_allclose(fits.coef[50, 1], alone.coef[1])
    assert_allclose(fits.predict(data)[50], alone.predict(data)[50])
    assert np.isnan(fits.predict(data.assign(f="a"))[50])


def test_the_table_is_the_callers_to_change():
    fits = fit_rolling("y ~ x", rows(), 5)
    table = fits.table()
    table.iloc[-1, 0] = 0.0
    assert fits.coef[-1, 0] != 0


@pytest.mark.parametrize(
    ("formula", "window", "options", "error", "message"),
    [
        ("y ~ x", 0, {}, OptionError, "positive number"),
        ("y ~ x", "1m", {"on": "k"}, OptionError, "The units are"),
        ("y ~ x", np.timedelta64("NaT", "s"), {"on": "k"}, OptionError, "positive number"),
        ("y ~ x", "3d", {}, OptionError, "needs a column of dates"),
        ("y ~ x", "3d", {"on": "k"}, DataError, "needs dates"),
        ("y ~ f", 5, {"on": "f"}, DataError, "must hold numbers or dates"),
        ("y ~ x", 5, {"on": "gappy"}, DataError, "no place in the order"),
        ("y ~ x", 5, {"by": "gappy", "missing": "error"}, DataError, "missing in 1 of"),
        ("y ~ x", 5, {"by": np.arange(90)}, TypeError, "name of a column"),
        ("y ~ x", 5, {"min_rows": 6}, OptionError, "never has"),
        ("y ~ x", 5, {"loss": "huber"}, OptionError, "least squares"),
        ("y ~ scale(x)", 5, {}, OptionError, "learns from all rows"),
        ("y ~ C(id):C(k)", 5, {}, DataError, "up to 200 columns"),
    ],
)
def test_refusals(formula, window, options, error, message):
    data = rows().assign(gappy=np.r_[np.nan, np.ones(89)], id=np.arange(90) % 60)
    with pytest.raises(error, match=message):
        fit_rolling(formula, data, window, **options)


def test_no_rows_and_one_row():
    with pytest.raises(DataError, match="no rows"):
        fit_rolling("y ~ x", rows()[:0], 3)
    assert fit_rolling("y ~ x", rows()[:1], 3, on="k", by="g").status.tolist() == ["too few rows"]


def test_neither_threads_nor_the_windows_length_cost_bits_or_memory(monkeypatch):
    data, found, peaks = rows(100_000), [], []
    fit_rolling("y ~ x + z", data[:9], 5)
    for threads, window in [("1", 50), ("3", 50), ("1", 60_000)]:
        monkeypatch.setenv("PLUMBFIT_THREADS", threads)
        tracemalloc.start()
        found.append(fit_rolling("y ~ x + z", data, window))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert_array_equal(found[0].coef, found[1].coef)
    assert peaks[2] < 1.2 * peaks[0]
    for k in (59_999, 60_000, 99_999):
        assert_window(found[2], k, "y ~ x + z", data[k - 59_999 : k + 1])
