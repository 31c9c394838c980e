"""What a new user does first. Run it in an empty folder, with plumbfit installed and no extras."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import plumbfit


def command(*arguments):
    program = Path(sys.executable).with_name("plumbfit")
    return subprocess.run([program, *arguments], capture_output=True, text=True, check=False)


def output_of(*arguments):
    done = command(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


package = Path(plumbfit.__file__).parent
assert package.is_relative_to(sys.prefix), f"{package} is not the installed copy"
assert (package / "py.typed").exists() and (package / "report" / "page.html").exists()

Path("flats.csv").write_text("price,area,town\n110,50,A\n130,60,A\n180,70,B\n200,80,B\n150,70,A\n")
model = ["flats.csv", "price ~ area + town"]
assert "town[T.B]" in output_of("fit", *model, "--save", "model.json")
assert_allclose(json.loads(output_of("fit", *model, "--json"))["coef"], [10, 2, 30], rtol=1e-12)
output_of("predict", "model.json", "flats.csv", "-o", "scored.csv")
prices = np.loadtxt("scored.csv", delimiter=",", skiprows=1, usecols=[0, 3])
assert_allclose(prices[:, 1], prices[:, 0], rtol=1e-12)

X = np.random.default_rng(0).normal(size=(1_000_000, 3))
assert_allclose(plumbfit.fit(X, 1 + X @ [2, 3, 4]).coef, [1, 2, 3, 4], rtol=1e-12)

(line,) = command("fit", *model, "--report", "report.html").stderr.splitlines()
assert 'pip install ".[plot]"' in line, line
for extra in ("plot", "sklearn"):
    try:
        getattr(plumbfit, extra)
    except plumbfit.MissingExtraError as error:
        assert f'pip install ".[{extra}]"' in str(error) and "\n" not in str(error)
    else:
        sys.exit(f"The {extra} extra is installed, so this environment is not clean.")
