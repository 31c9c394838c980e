"""Dask frames and arrays give the fit of their rows, which stay where they are."""

import os
import threading
from collections import Counter
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import parted
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from parted import assert_same_fit
from processes import python

import plumbfit
from plumbfit import DataError, GradientDescent, PlumbfitError, Quantile, SolverError
from plumbfit.sources.dask import source


@pytest.fixture(autouse=True)
def synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield


def frame_of(parts, on_read=None):
    def read(k):
        if on_read:
            on_read(k)
        return parts[k]

    tasks = [dask.delayed(read, pure=False)(k) for k in range(len(parts))]
    return dd.from_delayed(tasks, meta=parts[-1].iloc[:0], verify_meta=False)


@pytest.fixture
def returned(monkeypatch):
    """The size in bytes of each result that comes back to the caller."""
    sizes, compute = [], dask.compute

    def measured(*tasks):
        results = compute(*tasks)
        sizes.append(sum(map(len, results)))
        return results

    monkeypatch.setattr(source.dask, "compute", measured)
    return sizes


@pytest.mark.parametrize("name", parted.MODELS)
def test_every_kind_of_fit_is_that_of_the_rows_in_memory(name):
    (formula, options), data = parted.MODELS[name], parted.rows(300)
    found = plumbfit.fit(formula, frame_of(parted.cut(data, 0, 2, 120, 120, 296)), **options)
    assert_same_fit(found, plumbfit.fit(formula, data, **options))


@pytest.mark.parametrize("loss", ["huber", Quantile(0.8)], ids=["huber", "quantile"])
def test_fits_that_start_from_a_sample_are_exact_too(loss):
    data = parted.rows(80_000)
    found = plumbfit.fit("y ~ x + z", frame_of(parted.cut(data, 0, 9, 30_000)), loss=loss)
    assert_same_fit(found, plumbfit.fit("y ~ x + z", data, loss=loss))


def test_mini_batches_go_through_the_partitions_in_turn():
    data = pd.DataFrame({"x": [1.0, 2.0, 3.0], "y": [2.0, 3.0, 7.0]})
    solver = GradientDescent(learning_rate=0.01, batch_size=1, steps=2, standardize=False)
    slope = 0.0
    for x, y in [*data.to_numpy()] * 2:
        slope += 0.01 * plumbfit.losses.Squared().slope(np.array(y - slope * x)) * x
    found = plumbfit.fit("y ~ 0 + x", frame_of(parted.in_chunks(data, 1)), solver=solver)
    assert_allclose(found.coef, [slope], rtol=1e-13)


@pytest.mark.parametrize("size", [1, 5, 20])
def test_the_size_of_the_partitions_does_not_matter(size):
    data = parted.pitfall_rows()
    by_formula = plumbfit.fit("y ~ i + g", frame_of(parted.in_chunks(data, size)))
    assert list(by_formula.names) == ["Intercept", "i", "g[T.b]", "g[T.c]"]
    X = np.column_stack([data.i, data.g == "b", data.g == "c"])
    chunks = (0, *[size] * (20 // size))
    by_arrays = plumbfit.fit(da.from_array(X, (chunks, 2)), da.from_array(data.y.to_numpy(), 7))
    for fit in (by_formula, by_arrays):
        assert_allclose([fit.coef, fit.stderr], parted.pitfall_answer(), rtol=1e-11)


@pytest.mark.parametrize("size", [1, 5, 20])
@pytest.mark.parametrize("name", parted.AWKWARD)
def test_awkward_data_in_small_partitions(name, size):
    (formula, options), data = parted.AWKWARD[name], parted.awkward_rows()
    found = plumbfit.fit(formula, frame_of(parted.in_chunks(data, size)), **options)
    assert_same_fit(found, plumbfit.fit(formula, data, **options))


def test_the_scheduler_changes_no_bit():
    ddf = frame_of(parted.in_chunks(parted.rows(400), 20))
    first = plumbfit.fit("y ~ x * g", ddf, cov="HC1")
    with dask.config.set(scheduler="threads"):
        second = plumbfit.fit("y ~ x * g", ddf, cov="HC1")
    assert_array_equal([first.coef, first.stderr], [second.coef, second.stderr])


def test_x_and_y_may_be_frames_arrays_or_both():
    data = parted.rows(100)
    ddf, X = dd.from_pandas(data, npartitions=3), data[["x", "z"]]
    expected = plumbfit.fit(X, data.y, weights=data.w, cluster=data.firm)
    assert_same_fit(plumbfit.fit(ddf[["x", "z"]], ddf.y, weights=ddf.w, cluster=ddf.firm), expected)
    assert_same_fit(plumbfit.fit("y ~ x + z", ddf, weights=ddf.w, cluster=ddf.firm), expected)
    for matrix, y, w, firm in [
        (ddf[["x", "z"]].values, ddf.y.values, ddf.w, ddf.firm),
        (da.from_array(X.to_numpy(), (30, 1)), data.y, da.from_array(data.w.values, 7), data.firm),
    ]:
        found = plumbfit.fit(matrix, y, weights=w, cluster=firm)
        assert_allclose([found.coef, found.stderr], [expected.coef, expected.stderr], rtol=1e-11)
    assert plumbfit.fit(ddf[["z"]].values, ddf.y.values)._record.design.response == "y"


def test_parquet_is_read_in_its_own_partitions_and_only_in_the_needed_columns(tmp_path):
    data = parted.rows(120)
    for k, part in enumerate(parted.cut(data, 30, 60, 90)):
        # The types of an unused column clash, so reading it would fail.
        part.assign(unused=1 if k == 0 else "text").to_parquet(tmp_path / f"{k}.parquet")
    ddf = dd.read_parquet(tmp_path)
    assert_same_fit(plumbfit.fit("y ~ x + g", ddf), plumbfit.fit("y ~ x + g", data))
    columns = ["x", "z", "w"]
    fit = plumbfit.fit(ddf[columns], ddf.y)
    assert_same_fit(fit, plumbfit.fit(data[columns], data.y))
    assert_allclose(fit.residuals(ddf, ddf.y).compute(), fit.residuals(data, data.y), atol=1e-12)
    with pytest.raises(DataError, match="row 0 of partition 2"):
        plumbfit.fit("y ~ x", ddf[ddf.y != data.y[3]], missing="error")


def test_rows_that_do_not_pair_up_are_refused():
    data = parted.rows(40)
    ddf = dd.from_pandas(data, npartitions=2)
    for y, message in [
        (dd.from_pandas(data.y, npartitions=3), "X has 2 partitions, but y has 3"),
        (frame_of(parted.cut(data, 5)).y, r"20 rows in its partition, but y has (5|35)\."),
        (frame_of(parted.cut(data[::-1], 20)).y, "index of y does not match"),
        (data.y.to_numpy(), "Make y a column of the same Dask frame"),
    ]:
        with pytest.raises(PlumbfitError, match=message):
            plumbfit.fit(ddf[["x"]], y)
    with pytest.raises(DataError, match="X has 10 rows, but y has 9"):
        plumbfit.fit(da.ones((10, 2), chunks=5), da.ones(9, chunks=5))


def test_predictions_are_lazy_and_the_other_methods_work():
    data, reads = parted.rows(200).set_axis(np.arange(200) % 7), []
    ddf = frame_of(parted.cut(data, 0, 1, 90), reads.append)
    fit = plumbfit.fit("log(y) ~ x + g", data)
    values = fit.predict(ddf, original_units=True)
    assert isinstance(values, dd.Series)
    assert not reads
    expected = fit.predict(data, original_units=True)
    assert_allclose(ddf.assign(p=values).compute().p, expected, rtol=1e-13)
    assert_allclose(fit.residuals(ddf).compute(), fit.residuals(data), atol=1e-13)
    assert_allclose(fit.intervals(ddf)["upper"], fit.intervals(data)["upper"], rtol=1e-13)
    parted.assert_same_diagnosis(fit.diagnose(ddf), fit.diagnose(data))

    X = da.from_array(data[["z", "w"]].to_numpy(), (60, 1))
    fit = plumbfit.fit(X, data.y.to_numpy())
    assert fit.predict(X).chunks == (X.chunks[0],)
    assert_allclose(fit.predict(X).compute(), fit.coef[0] + X.compute() @ fit.coef[1:], rtol=1e-13)


def test_a_finding_names_the_partition():
    data = parted.rows(200)
    data.loc[107, "y"] = 1000
    ddf = frame_of(parted.cut(data, 100))
    findings = plumbfit.fit("y ~ x", ddf).diagnose(ddf).findings
    assert any(finding.rows == ("row 7 of partition 1",) for finding in findings)


def test_a_column_is_of_one_kind_in_all_partitions():
    data = pd.DataFrame(
        {
            "y": [0.0, 1, 2, 4, 3, 7, 6, 9],
            "number": [None, "1,5", "2", "1.234", "7,25", "4", "3", "8"],
            "label": [None, "7", "7", "A", "B", "A", "B", "7"],
            "date": [None, *(f"2024-01-0{k}" for k in (1, 2, 3, 5, 8, 9, 7))],
        }
    )
    for name in data.columns[1:]:
        found = plumbfit.fit(f"y ~ {name}", frame_of(parted.in_chunks(data, 1)))
        assert_same_fit(found, plumbfit.fit(f"y ~ {name}", data))


def test_only_known_categories_give_the_order_of_levels():
    data = pd.DataFrame({"y": np.arange(6.0), "g": list("zzmmbb")})
    known = dd.from_pandas(data.astype({"g": pd.CategoricalDtype(list("zmb"))}), npartitions=3)
    assert list(plumbfit.fit("y ~ 0 + g", known).names) == ["g[z]", "g[m]", "g[b]"]
    unknown = dd.from_pandas(data, npartitions=3).astype({"g": "category"})
    assert list(plumbfit.fit("y ~ 0 + g", unknown).names) == ["g[b]", "g[m]", "g[z]"]


def test_an_id_is_judged_on_all_rows():
    years = [pd.DataFrame({"firm": np.arange(40), "y": np.arange(40.0) + k}) for k in range(3)]
    assert_allclose(plumbfit.fit("y ~ C(firm)", frame_of(years)).coef, [1, *range(1, 40)])
    with pytest.raises(DataError, match="40 different values"):
        plumbfit.fit("y ~ C(firm)", frame_of(parted.in_chunks(years[0], 10)))


def test_what_needs_the_rows_in_memory_is_refused():
    reads = []
    ddf = frame_of([parted.rows(20)], reads.append)
    for solver in ("qr", "svd"):
        with pytest.raises(SolverError, match="needs all rows in memory"):
            plumbfit.fit("y ~ x", ddf, solver=solver)
    assert not reads
    with pytest.raises(SolverError, match=r"more columns \(1,000,001\) than rows \(10\)"):
        plumbfit.fit(da.ones((10, 10**6)), da.ones(10))
    with pytest.raises(SolverError, match=r"more columns \(4\) than rows \(3\)"):
        plumbfit.fit("y ~ x + z + w", frame_of([parted.rows(20).head(3)]))
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot be sent to Dask's workers"):
        plumbfit.fit("y ~ f(x)", ddf, functions={"f": lambda x: x + lock.locked()})


PASSES = [
    ("y ~ x + z + C(firm)", {}, 1),
    ("y ~ x * g", {"weights": "w"}, 1),
    ("log(y) ~ x", {}, 2),
    ("y ~ scale(x) + poly(z, 3)", {}, 2),
    ("y ~ ns(x, df=4) + scale(z)", {}, 3),
    ("y ~ x", {"cov": "HC3"}, 2),
    ("y ~ x", {"cov": "HAC", "lags": 4}, 2),
    ("y ~ x", {"cluster": ["firm", "w"]}, 2),
]


@pytest.mark.parametrize(("formula", "options", "expected"), PASSES)
def test_the_passes_are_as_the_manual_says(formula, options, expected):
    reads = []
    plumbfit.fit(formula, frame_of(parted.cut(parted.rows(9000), 4000), reads.append), **options)
    assert Counter(reads) == {0: expected + ("g" in formula.partition("~")[2]), 1: expected}


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({"loss": "huber"}, 12),
        ({"loss": plumbfit.Power(4)}, 12),
        ({"loss": "absolute", "cov": "none"}, 15),
        ({"loss": "absolute"}, 40),
    ],
)
def test_the_passes_of_other_losses_are_as_the_manual_says(returned, options, most):
    plumbfit.fit("y ~ x + z", frame_of(parted.cut(parted.rows(100_000), 40_000)), **options)
    assert len(returned) <= most


def test_x_and_y_of_one_frame_share_their_pass():
    reads = []
    ddf = frame_of(parted.cut(parted.rows(9000), 4000), reads.append)
    plumbfit.fit(ddf[["x", "z"]], ddf.y, weights=ddf.w)
    assert sorted(reads) == [0, 1]


def test_the_passes_for_rows_are_as_the_manual_says():
    data, reads = parted.rows(9000), []
    fit, ddf = plumbfit.fit("y ~ x + g", data), frame_of([data], reads.append)
    found = fit.diagnose(ddf)
    assert len(reads) == 2
    assert len(found.rows) == len(found.rows) == 9000
    assert len(reads) == 3
    fit.predict(ddf).compute(), fit.residuals(ddf).compute(), fit.intervals(ddf)
    assert len(reads) == 6


def test_the_data_are_not_sent_with_the_work(monkeypatch):
    sizes, shared = [], source._shared
    monkeypatch.setattr(source, "_shared", lambda job: sizes.append(len(job)) or shared(job))
    data = parted.rows(50_000)
    ddf, X = dd.from_pandas(data, npartitions=2), da.from_array(data[["z"]].to_numpy(), 30_000)
    plumbfit.fit("log(y) ~ scale(x) + g", ddf, weights=ddf.w, cov="HC3").diagnose(
        ddf, weights=ddf.w
    )
    plumbfit.fit(X, data.y.to_numpy(), cluster=data.firm.to_numpy())
    assert max(sizes) < 40_000  # one column has 400,000


def test_importing_and_fitting_do_not_import_dask():
    code = (
        "import sys, plumbfit; plumbfit.fit('y ~ x', {'x': [1, 2, 3], 'y': [1, 2, 4]});"
        "assert 'dask' not in sys.modules"
    )
    python(code)


class TestOnACluster:
    @pytest.fixture(scope="class")
    @classmethod
    def client(cls):
        from distributed import Client, LocalCluster

        settings = {"dashboard_address": None}
        settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # its health check
        with (
            LocalCluster(
                n_workers=2, threads_per_worker=1, host="127.0.0.1", **settings
            ) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            yield client

    @pytest.fixture(autouse=True)
    def synchronous(self, client):
        with dask.config.set(scheduler=client):
            yield

    @pytest.mark.parametrize("name", ["learned", "HAC", "two clusters"])
    def test_empty_and_uneven_partitions(self, name):
        (formula, options), data = parted.MODELS[name], parted.rows(300)
        ddf = frame_of(parted.cut(data, 0, 1, 2, 5, 200, 200, 210, 230, 296, 300)).persist()
        assert_same_fit(
            plumbfit.fit(formula, ddf, **options), plumbfit.fit(formula, data, **options)
        )

    def test_an_error_arrives_as_itself(self):
        with pytest.raises(DataError, match="missing in row 1 of partition 1"):
            plumbfit.fit("y ~ x", frame_of(parted.cut(parted.rows(40)[:9], 2)), missing="error")

    @pytest.mark.parametrize("name", ["classical", "HC3", "HAC", "two clusters"])
    def test_the_bytes_that_come_back_do_not_grow_with_the_rows(self, returned, name):
        formula, options = parted.MODELS[name]
        sizes = []
        for n_rows, n_parts in [(2_000, 2), (200_000, 10)]:
            returned.clear()
            ddf = dd.from_pandas(parted.rows(n_rows)[["y", "x", "g", "firm"]], npartitions=n_parts)
            plumbfit.fit(formula, ddf, **options)
            sizes.append(list(returned))
        assert len(sizes[0]) == len(sizes[1])
        assert max(sizes[1]) < 4096
        assert_allclose(sizes[1], sizes[0], rtol=0.1)

    def test_a_worker_that_dies_in_mid_fit_changes_no_bit(self, tmp_path):
        data, caller, mark = parted.rows(600), os.getpid(), str(tmp_path / "died")
        parts = parted.in_chunks(data, 30)

        def die_in_the_second_pass(k):
            if k == 12 and os.getpid() != caller:
                with open(mark, "a") as reads:
                    reads.write("x")
                if os.path.getsize(mark) == 2:
                    os._exit(1)

        expected = plumbfit.fit("y ~ x + g", frame_of(parts), cluster="firm")
        found = plumbfit.fit("y ~ x + g", frame_of(parts, die_in_the_second_pass), cluster="firm")
        assert Path(mark).read_text() == "xxx"
        assert_array_equal([found.coef, found.stderr], [expected.coef, expected.stderr])
        assert_same_fit(found, plumbfit.fit("y ~ x + g", data, cluster="firm"))
