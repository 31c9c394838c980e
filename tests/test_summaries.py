"""What a reader sees of wide fits, groups and windows."""

import numpy as np
import pandas as pd
import pytest

import plumbfit


def test_a_wide_lasso_lists_the_terms_that_it_chose():
    X = np.random.default_rng(0).normal(size=(300, 60))
    fit = plumbfit.fit(X, 5 + 3 * X[:, 20] - 2 * X[:, 55], lasso=300)
    for text in (repr(fit), fit.summary()):
        *terms, rest = text.split("\n\n")[1].splitlines()[1:]
        assert [line.split()[0] for line in terms] == ["Intercept", "x20", "x55"]
        assert rest == "... 58 more at 0"
    assert len(fit.table()) == 61


@pytest.mark.parametrize(
    ("step", "first"),
    [
        ("1D", "2020-05-06"),
        ("7h", "2020-05-06 00:00"),
        ("90s", "2020-05-06 00:00:00"),
        ("250ms", "2020-05-06 00:00:00.000"),
    ],
)
def test_times_of_windows_are_as_short_as_they_can_be(step, first):
    times = pd.date_range("2020-05-06", periods=30, freq=step)
    data = pd.DataFrame({"t": times, "x": np.arange(30.0), "y": np.arange(30.0) ** 2})
    lines = repr(plumbfit.fit_rolling("y ~ x", data, 5, on="t")).split("\n\n")[1].splitlines()
    assert lines[1].split("  ")[0] == first
    assert pd.Timestamp(lines[-1].split("  ")[0]) == times[-1]


def test_dropped_rows_do_not_read_as_dropped_groups():
    data = {"y": [1, 2, 4, None], "x": [1, 2, 3, 4], "g": [*"aaaa"]}
    assert "1 group: 1 ok. Rows: 1 dropped" in repr(plumbfit.fit_groups("y ~ x", data, "g"))


def test_a_penalty_is_shown_without_its_whole_path():
    X = np.random.default_rng(0).normal(size=(40, 3))
    assert len(repr(plumbfit.fit(X[:, 1:], X[:, 0], ridge="cv").penalty)) < 300
