"""Every field of the cases that were computed in R."""

import json

import numpy as np
import polars as pl
import pytest
from findings import codes
from numpy.testing import assert_allclose

import plumbfit
from plumbfit.inference.sandwich import bandwidth

N_CASES = 29


@pytest.fixture(params=range(N_CASES))
def case(request, reference):
    cases = json.loads((reference / "r" / "cases.json").read_text())
    assert len(cases) == N_CASES
    case = cases[request.param]
    return case | {"data": reference / "r" / case["data"]}


def fit_of(case, **more):
    options = dict(case["options"])
    loss = options.pop("loss", "squared")
    if loss == "quantile":
        loss = plumbfit.Quantile(options.pop("quantile"))
    elif loss == "power":
        loss = plumbfit.Power(options.pop("power"))
    elif "delta" in options:
        loss = plumbfit.Huber(delta=options.pop("delta"))
    options |= {"loss": loss} | ({} if "ridge" in options else {"collinear": "drop"}) | more
    return plumbfit.fit(case["formula"], case["data"], **options)


def close(found, expected, rtol=1e-9, atol=0):
    values = list(expected.values()) if isinstance(expected, dict) else expected
    if isinstance(values, list):
        values = [[np.nan] * 2 if v is None and np.ndim(found) == 2 else v for v in values]
    assert_allclose(np.array(found, float), np.array(values, float), rtol=rtol, atol=atol)


def by_name(fit, expected):
    assert sorted(fit.names) == sorted(expected)
    return [expected[name] for name in fit.names]


def test_every_field_agrees_with_r(case):
    fit, expected = fit_of(case), dict(case["expected"])
    assert fit.nobs == expected.pop("nobs")
    dropped = expected.pop("dropped_rows")
    assert fit.dropped["missing"] + fit.dropped["zero_weight"] == len(dropped)
    if "ridge" in case["options"]:
        close(fit.coef, by_name(fit, expected.pop("coef")), 1e-12)
        close(fit.objective, expected.pop("objective"), 1e-12)
    elif "loss" in case["options"]:
        check_other_loss(case, fit, expected)
    else:
        check_inference(fit, expected)
        if "cov" not in case["options"]:
            check_classical(case, fit, expected)
            check_diagnostics(fit.diagnose(case["data"]), dropped, expected)
    assert not expected, "these fields were not compared"


def check_other_loss(case, fit, expected):
    is_unique, coef = expected.pop("unique", True), expected.pop("coef")
    assert is_unique == ("not-unique" not in codes(fit))
    if is_unique:
        close(fit.coef, by_name(fit, coef), 1e-7)
    for name in {"objective", "scale"} & set(expected):
        close(getattr(fit, name), expected.pop(name))
    stderr = expected.pop("stderr", None)
    if expected.pop("stderr_unique", True) and stderr:
        close(fit.stderr, by_name(fit, stderr), 1e-6)
    if "bandwidth" in expected:
        close(bandwidth(fit.loss.tau, fit.nobs), expected.pop("bandwidth"))
    if "n_outside" in expected:
        outside = np.abs(fit.residuals(case["data"])) > fit.loss.delta
        assert outside.sum() == expected.pop("n_outside")


def check_inference(fit, expected):
    arrays = {"coef": fit.coef, "stderr": fit.stderr, "t": fit.tvalues, "p": fit.pvalues}
    for name, found in (arrays | {"conf_int": fit.conf_int()}).items():
        close(found, by_name(fit, expected.pop(name)))
    for name in (
        "df_inference",
        "rank",
        "df_resid",
        "sigma",
        "r2",
        "adj_r2",
        "loglik",
        "aic",
        "bic",
    ):
        close(getattr(fit, name), expected.pop(name))
    if hypothesis := expected.pop("hypothesis", None):
        sums = [" + ".join(f"{k}*{name}" for name, k in row.items()) for row in hypothesis["rows"]]
        test = fit.test(
            [f"{left} = {right}" for left, right in zip(sums, hypothesis["rhs"], strict=True)]
        )
        found = [test.statistic, test.df, test.df_resid, test.pvalue]
        close(found, [hypothesis[name] for name in ("f", "df_num", "df_den", "p")])


def check_classical(case, fit, expected):
    close([fit.fvalue, fit.df_model, fit.df_resid, fit.f_pvalue], expected.pop("f"))
    for cov, stderr in expected.pop("stderr_hc").items():
        close(fit_of(case, cov=cov).stderr, by_name(fit, stderr))
    for field, kind in (("anova_sequential", 1), ("anova_type2", 2)):
        terms = expected.pop(field, {})
        for collinear in ("drop", "min-norm"):
            table = plumbfit.anova(fit_of(case, collinear=collinear), type=kind)
            for term, row in terms.items():
                close(table.filter(pl.col("term") == term).select(*row).row(0), row)

    new = expected.pop("predict")
    table = fit.intervals(new["rows"])
    close(table["fit"], new["fit"])
    close(table["stderr"], new["stderr"])
    close(table.select("mean_lower", "mean_upper").to_numpy(), new["confidence"])
    close(table.select("lower", "upper").to_numpy(), new["prediction"])


def check_diagnostics(found, dropped, expected):
    assert np.flatnonzero(found.rows["leverage"].is_nan()).tolist() == dropped
    columns = {
        "leverage": "leverage",
        "cooks_distance": "cooks_distance",
        "studentized_internal": "standardized",
        "studentized_external": "studentized",
    }
    for field, column in columns.items():
        close(np.delete(found.rows[column].to_numpy(), dropped), expected.pop(field), atol=1e-14)
    for field in {"vif", "gvif"} & set(expected):
        values = expected.pop(field)
        close([getattr(found, field)[name] for name in values], values)
    if "durbin_watson" in expected:
        close(found.durbin_watson.statistic, expected.pop("durbin_watson"))
    if "breusch_pagan" in expected:
        test = found.breusch_pagan
        close([test.statistic, test.df, test.pvalue], expected.pop("breusch_pagan"))
