"""`fit_groups`, and `plumbfit fit --by`."""

import json
import pickle
import tracemalloc

import dask.dataframe as dd
import exact
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plumbfit
from plumbfit import DataError, OptionError, fit_groups

ROUTES = pytest.mark.parametrize("route", [{}, {"solver": "svd"}], ids=["at once", "one by one"])


def rows(n=90, seed=0):
    rng = np.random.default_rng(seed)
    x, z, noise = rng.standard_normal((3, n))
    return pd.DataFrame(
        {
            "g": rng.permutation(n) % 3,
            "f": rng.choice(list("abc"), n),
            "x": x,
            "z": z,
            "y": 1 + 2 * x - z + noise,
            "w": rng.uniform(1, 3, n),
            "k": rng.integers(0, 4, n),
        }
    )


def assert_as_alone(fits, formula, data, **options):
    for k, label in enumerate(fits.groups):
        own = data[data.g == label]
        alone = plumbfit.fit(formula, own, **options)
        assert (fits.names, fits.nobs[k], fits.status[k]) == (alone.names, alone.nobs, "ok")
        for name in ("coef", "stderr", "r2", "sigma", "df_resid"):
            assert_allclose(getattr(fits, name)[k], getattr(alone, name), rtol=1e-10, err_msg=name)
        assert_allclose(fits.pvalues[k], alone.pvalues, rtol=1e-8)
        assert_allclose(fits.conf_int(0.9)[k], alone.conf_int(0.9), rtol=1e-9)
        expected = alone.predict(own)
        close = 1e-14 * np.nanmedian(np.abs(expected))  # for those that are 0 by chance
        assert_allclose(fits.predict(own), expected, rtol=1e-11, atol=close)


@pytest.mark.parametrize("seed", range(24))
def test_each_group_has_the_exact_answer_of_a_hard_problem(seed):
    X, y, weights = exact.hard_problem(seed, n=120)
    group, intercept = np.arange(120) % 3, seed % 4 > 0
    data = {f"x{j}": column for j, column in enumerate(X.T)} | {"y": y, "g": group}
    fits = fit_groups("y ~ .", data, "g", weights=weights, intercept=intercept)
    for k in range(3):
        own = group == k
        w = None if weights is None else weights[own]
        answer = exact.solve(X[own], y[own], w, intercept)
        alone = plumbfit.fit(X[own], y[own], weights=w, intercept=intercept)
        assert fits.df_resid[k] == alone.df_resid
        if fits.status[k] == "ok":
            assert answer.digits(fits.coef[k]) >= min(11, answer.digits(alone.coef))
            assert_allclose(fits.stderr[k], alone.stderr, rtol=1e-6)


@pytest.mark.parametrize("n_terms", [1, 2, 3, 5, 6, 7, 14, 15])
def test_widths_around_a_vectors_length(n_terms):
    X = np.random.default_rng(n_terms).standard_normal((60, n_terms + 1)) + 5
    data = {f"x{j}": X[:, j] for j in range(n_terms)} | {"y": X[:, -1], "g": np.arange(60) % 2}
    fits = fit_groups("y ~ .", data, "g")
    for k in range(2):
        answer = exact.solve(X[k::2, :-1], X[k::2, -1])
        assert answer.digits(fits.coef[k]) >= 14
        assert exact.agreement(fits.stderr[k], answer.stderr) >= 14


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * f", {}),
        ("y ~ 0 + x + z", {"weights": "w"}),
        ("y ~ x + offset(z)", {"frequency": "k", "weights": "w"}),
        ("y ~ stamp + z", {}),
        ("y ~ year + I(year**2) + I(year**3)", {}),
        ("y ~ I(1e-200 * x) + I(1e100 * z)", {}),
        ("I(1e200 * y) ~ x", {"weights": "tiny"}),
        ("y ~ 1 + x", {"cov": "HC3"}),
        ("y ~ x", {"cluster": "k"}),
        ("y ~ x", {"sigma": "w"}),
        ("y ~ x + z", {"loss": "huber"}),
        ("y ~ x + z", {"ridge": 2}),
        ("y ~ x | f", {}),
        ("y ~ scale(x) + ns(z, df=2)", {"weights": "w"}),
    ],
)
def test_each_group_equals_fit_on_its_rows(formula, options):
    data = rows().assign(stamp=lambda d: 1.7e12 + 1e3 * d.x, year=2000.0 + np.arange(90) % 20)
    data["tiny"] = 1e-100 * data.w
    data.loc[[3, 50], "x"] = np.nan
    assert_as_alone(fit_groups(formula, data, "g", **options), formula, data, **options)


@pytest.mark.parametrize(
    ("column", "size"), [("x", 1e200), ("x", 1e-200), ("y", 1e-170), ("y", 1e170), ("w", 1e-305)]
)
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 0 + x"])
def test_a_group_in_units_of_its_own(formula, column, size):
    data = rows()
    data.loc[data.g == 1, column] *= size
    assert_as_alone(fit_groups(formula, data, "g", weights="w"), formula, data, weights="w")


@pytest.mark.parametrize("noise", [1e-7, 1e-8, 1e-10, 1e-13])
def test_a_near_perfect_group_keeps_the_digits_of_its_errors(noise):
    data = rows().assign(y=lambda d: np.where(d.g == 1, 2 * d.x + noise * d.z, d.y))
    fits, own = fit_groups("y ~ x", data, "g"), data[data.g == 1]
    assert exact.agreement(fits.stderr[1], exact.solve(own.x, own.y).stderr) >= 12
    assert_allclose(fits.predict(own), own.y, atol=10 * noise)


def test_a_coefficient_beyond_float64_fails_with_the_reason():
    fits = fit_groups("I(1e-200 * y) ~ I(1e200 * x)", rows(), "g")
    assert set(fits.status) == {"failed"} and "range of float64" in fits.errors[0]
    assert np.isnan(fits.coef).all() and fits.nobs.tolist() == [30] * 3


@pytest.mark.parametrize("wild", [1e15, 1e300])
@pytest.mark.parametrize("column", ["x", "y"])
def test_a_wild_value_touches_only_its_group(column, wild):
    data = rows()
    clean = fit_groups("y ~ x", data, "g")
    data.loc[0, column] = wild
    fits, others = fit_groups("y ~ x", data, "g"), np.arange(3) != data.g[0]
    assert_array_equal(fits.coef[others], clean.coef[others])
    assert_as_alone(fits, "y ~ x", data)


@ROUTES
def test_statuses_and_gaps(route):
    i = np.arange(6.0)
    parts = {
        "a empty": (i, i**2, i * np.nan),
        "b short": (i[:2], i[:2] ** 2, i[:2]),
        "c full": (i[:3], i[:3] ** 2, 1 + i[:3]),
        "d constant term": (i, 0 * i + 7, 1 + 2 * i + (-1) ** i),
        "e kelvin": (i / 10, i / 10 + 273.15, i**2),
        "f exact": (i, i**2, 1 + 2 * i + 3 * i**2),
        "g constant response": (i, i**2, 0 * i + 0.1),
    }
    data = pd.concat(
        pd.DataFrame({"x": x, "z": z, "y": y, "g": g}) for g, (x, z, y) in parts.items()
    )
    fits = fit_groups("y ~ x + z", data, "g", **route)
    few, open_ = "too few rows", "collinear"
    assert fits.status.tolist() == [few, few, "no residual df", open_, open_, "ok", "ok"]
    assert fits.nobs.tolist() == [0, 2, 3, 6, 6, 6, 6] and fits.errors == {}
    none = [np.nan] * 3
    coef = [none, none, [1, 1, 0], [np.nan, 2 - 6 / 35, np.nan], none, [1, 2, 3], [0.1, 0, 0]]
    assert_allclose(fits.coef, coef, atol=1e-12)
    assert_array_equal(np.isnan(fits.stderr[3:]), np.isnan(coef[3:]))
    assert np.isnan(fits.stderr[:3]).all() and np.isnan(fits.r2[[0, 1, 6]]).all()
    assert_allclose(fits.r2[[2, 5]], 1)
    new = {"g": ["d constant term"] * 2 + ["b short", None], "x": [2.5] * 4, "z": [7, 8, 1, 1]}
    assert_allclose(fits.predict(new), [6, np.nan, np.nan, np.nan])


@ROUTES
def test_levels_are_shared_and_an_absent_one_is_left_open(route):
    data = rows().query("(g != 0 or f != 'c') and (g != 1 or f != 'a')")
    fits = fit_groups("y ~ x + f", data, "g", **route)
    assert fits.names == ["Intercept", "x", "f[T.b]", "f[T.c]"]
    assert np.isnan(fits.coef).tolist() == [[0, 0, 0, 1], [1, 0, 1, 1], [0, 0, 0, 0]]
    for k in range(2):
        own = data[data.g == k]
        assert_allclose(fits.predict(own), plumbfit.fit("y ~ x + f", own).predict(own))
    assert np.isnan(fits.predict({"g": [0, 1], "f": ["c", "a"], "x": [0, 0]})).all()


def test_dropping_keeps_the_earlier_column():
    fits = fit_groups("y ~ x + I(2 * x)", rows(), "g", collinear="drop")
    assert_allclose(fits.coef[:, :2], fit_groups("y ~ x", rows(), "g").coef)
    assert np.isnan(fits.coef[:, 2]).all()


def test_a_penalty_fits_a_group_with_few_rows():
    fits = fit_groups("y ~ x + z", rows().assign(g=np.arange(90) < 2), "g", ridge=1)
    assert fits.status.tolist() == ["ok", "ok"]
    assert_allclose(fits.coef[1], plumbfit.fit("y ~ x + z", rows()[:2], ridge=1).coef)


@pytest.mark.parametrize("kind", ["csv", "parquet", "lazy", "dask"])
@ROUTES
def test_rows_in_batches_give_the_answer_in_memory(tmp_path, kind, route):
    data = rows(40_000).assign(g=lambda d: 11 - d.g * 4)
    data.loc[39_990:, "f"], data.loc[39_950:, "g"] = "late", 20
    data.loc[5, "y"], data.loc[7, "x"] = np.nan, 1e300
    source = {"lazy": pl.from_pandas(data).lazy(), "dask": dd.from_pandas(data, npartitions=3)}
    if kind not in source:
        for k in range(2):
            part = pl.from_pandas(data[k * 20_000 : (k + 1) * 20_000])
            getattr(part, f"write_{kind}")(tmp_path / f"{k}.{kind}")
    fits = fit_groups("y ~ x + f", source.get(kind, tmp_path), "g", **route)
    whole = fit_groups("y ~ x + f", data, "g")
    assert list(map(int, fits.groups)) == [3, 7, 11, 20] and fits.dropped == whole.dropped
    assert_array_equal(fits.status, whole.status)
    assert_allclose(fits.coef, whole.coef, rtol=1e-9)
    assert_allclose(fits.predict(data[-99:]), whole.predict(data[-99:]), rtol=1e-9)


@ROUTES
def test_groups_keep_the_users_order(route):
    data = rows().assign(f=lambda d: pd.Categorical(d.f, list("czab")))
    for source in (data, dd.from_pandas(data, npartitions=3)):
        assert fit_groups("y ~ x", source, "f", **route).groups == list("cab")
        both = fit_groups("y ~ x", source, ["g", "f"], **route)
        assert both.groups == [(g, f) for g in range(3) for f in "cab"]
        assert_array_equal(both.nobs, data.groupby(["g", "f"], observed=True).size())


@ROUTES
def test_gaps_in_by_are_counted_or_refused(route):
    data = rows().assign(f=lambda d: d.f.mask(d.index < 4))
    fits = fit_groups("y ~ x", data, ["g", "f"], **route)
    assert (fits.dropped["no_group"], fits.nobs.sum()) == (4, 86)
    with pytest.raises(DataError, match="missing in 4 of the rows"):
        fit_groups("y ~ x", data, "f", missing="error", **route)


@ROUTES
@pytest.mark.parametrize(
    ("change", "message"),
    [({"y": np.nan}, "No rows are left"), ({"g": None}, "no group"), ({"w": -1}, "Weights must")],
)
def test_bad_data_are_an_error_of_the_call(route, change, message):
    with pytest.raises(DataError, match=message):
        fit_groups("y ~ x", rows().assign(**change), "g", weights="w", **route)


def test_bad_calls():
    with pytest.raises(DataError, match="no group"):
        fit_groups("y ~ x", rows()[:0], ["g", "f"])
    with pytest.raises(OptionError, match="at least one column"):
        fit_groups("y ~ x", rows(), [])
    with pytest.raises(TypeError, match="name of a column"):
        fit_groups("y ~ x", rows(), rows().g)
    with pytest.raises(DataError, match="No group was fitted for g = 9, which is in row 0"):
        fit_groups("y ~ x", rows(), "g").predict({"g": [9], "x": [0]})
    assert fit_groups("y ~ x", rows()[:1], "g").status.tolist() == ["too few rows"]


def test_tables_lose_no_column_to_a_clash():
    data = rows().rename(columns={"g": "status", "x": "r2", "z": "r2_stderr"})
    for frame in (data, pl.from_pandas(data)):
        fits = fit_groups("y ~ r2 + r2_stderr", frame, "status")
        table = fits.table().reset_index() if frame is data else fits.table()
        assert len(set(table.columns)) == 11 and list(table["status"]) == [0, 1, 2]
        assert_array_equal(table["r2"], fits.coef[:, 1])
        assert_array_equal(table["r2_2"], fits.r2)


def test_hostile_labels_are_shown_harmlessly():
    labels = np.array(["<script>alert(1)</script>", "\x1b[2Jwipe", "two\nlines"])
    fits = fit_groups("y ~ x", rows().assign(g=lambda d: labels[d.g]), "g")
    for text in (fits.summary(), repr(fits), fits._repr_html_()):
        assert "\x1b" not in text and "two\nlines" not in text
    assert "<script" not in fits._repr_html_()


@ROUTES
def test_fits_pickle_and_cannot_be_changed(route):
    made = fit_groups("y ~ x + f", rows(), "g", **route)
    before = made.summary()
    for fits in (made, pickle.loads(pickle.dumps(made))):
        with pytest.raises(AttributeError):
            fits.names = []
        for array in (fits.coef, fits.nobs, fits.status, fits.keys["g"]):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 0
        for held in (fits.names, fits.groups, fits.keys, fits.dropped):
            held.clear()
        table = fits.table()
        table.iloc[0, 0] = 0.0
        assert fits.summary() == before
        assert_array_equal(fits.predict(rows()), made.predict(rows()))


def test_the_thread_count_changes_no_bit(monkeypatch):
    data, found = rows(200_000).assign(g=np.arange(200_000) % 1009), []
    for threads in "13":
        monkeypatch.setenv("PLUMBFIT_THREADS", threads)
        found.append(fit_groups("y ~ x + z", data, "g", weights="w").table())
    assert found[0].equals(found[1])


def test_long_groups_are_summed_a_part_at_a_time(monkeypatch):
    monkeypatch.setattr("plumbfit.solvers.many._MOST_PACKED", 2**16)
    data = rows(60_000).assign(f=np.arange(60_000) % 31)
    fit_groups("y ~ x + C(f)", data[:999], "g")
    tracemalloc.start()
    fits = fit_groups("y ~ x + C(f)", data, "g")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60_000 * 33 * 8
    assert_as_alone(fits, "y ~ x + C(f)", data)


def test_a_wide_factor_needs_no_square_for_each_lane():
    data = rows(6000).assign(g=np.arange(6000) // 3000, f=np.arange(6000) % 300)
    plumbfit.fit("y ~ x + C(f)", data)
    tracemalloc.start()
    fits = fit_groups("y ~ x + C(f)", data, "g")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 2**20
    assert_as_alone(fits, "y ~ x + C(f)", data)


def test_the_command_line(run, tmp_path):
    rows().to_csv(path := str(tmp_path / "rows.csv"), index=False)
    code, out, _ = run("fit", path, "y ~ x", "--by", "g", "--by", "f", "--json")
    found = json.loads(out)
    assert not code and found["keys"]["f"] == list("abc") * 3
    assert_allclose(found["coef"], fit_groups("y ~ x", rows(), ["g", "f"]).coef)
    assert "3 groups: 3 ok" in run("fit", path, "y ~ x", "--by", "g")[1]
    _, out, err = run("fit", path, "y ~ x", "--by", "g", "--cluster", "g")
    assert "3 failed" in out and err.startswith("0 failed: ")
    code, _, err = run("fit", path, "y ~ x", "--by", "g", "--save", "model.json")
    assert code and "leave out --by" in err
