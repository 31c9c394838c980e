"""Published answers."""

import json

import numpy as np
import pytest
from exact import agreement
from findings import codes
from numpy.testing import assert_allclose

import plumbfit

SETS = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
SETS += [f"Wampler{k}" for k in range(1, 6)]


def certified(reference, name):
    entry = json.loads((reference / "nist" / "certified.json").read_text())[name]
    terms = entry.get("predictors") or ["x", *(f"I(x**{k + 1})" for k in range(1, entry["degree"]))]
    formula = "y ~ " + " + ".join(terms if entry["intercept"] else ["0", *terms])
    return formula, reference / "nist" / f"{name}.csv", entry


@pytest.mark.parametrize("name", SETS)
def test_certified_values_are_reached(reference, name):
    formula, path, entry = certified(reference, name)
    fit = plumbfit.fit(formula, path)
    assert (fit.nobs, fit.rank) == (entry["nobs"], len(entry["coef"]))
    assert agreement(fit.coef, entry["coef"]) >= 13
    assert agreement(fit.stderr, entry["stderr"]) >= 12
    assert agreement(fit.sigma, entry["residual_sd"]) >= 12
    assert agreement(fit.r2, entry["r_squared"]) >= 12
    assert_allclose(fit.fvalue, float(entry["f_statistic"]), rtol=1e-12)


@pytest.mark.parametrize("name", SETS)
def test_certified_coefficients_survive_many_batches(reference, name):
    formula, path, entry = certified(reference, name)
    table = np.genfromtxt(path, delimiter=",", names=True)
    data = {column: np.tile(table[column], 200_000 // len(table)) for column in table.dtype.names}
    assert agreement(plumbfit.fit(formula, data).coef, entry["coef"]) >= 12


@pytest.mark.parametrize("name", ["Wampler1", "Wampler2"])
def test_an_exact_fit_has_no_residual(reference, name):
    fit = plumbfit.fit(*certified(reference, name)[:2])
    assert fit.objective == 0
    assert codes(fit) == ["exact-fit"]


def test_height_from_shoe_prints(reference):
    fit = plumbfit.fit("height ~ `shoe print size`", reference / "csi.csv")
    assert_allclose(fit.coef, [49.466, 4.251], atol=5e-4)
