"""Huber, quantile and gradient descent, on data with heavy-tailed noise.

The R peers need Rscript with MASS and quantreg (Debian: r-cran-mass, r-cran-quantreg).
"""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import OURS, Case, NoAnswer

_R = """
suppressMessages(library({package}))
n <- {n}
M <- matrix(readBin("{path}", "double", n * {columns}), n)
X <- cbind(1, M[, -1]); y <- M[, 1]; best <- Inf
for (k in 1:3) best <- min(best, system.time(fit <- suppressWarnings({call}))[["elapsed"]])
cat(format(c(best, fit$coefficients), digits = 17))
"""


def make(n, p, df=2):
    rng = np.random.default_rng(n + p)
    X = rng.standard_normal((n, p))
    return X, 1 + X @ rng.standard_normal(p) + rng.standard_t(df, n)


def ours(data, tau=None, **options):
    import plumbfit

    if tau is not None:
        options["loss"] = plumbfit.Quantile(tau)

    def call():
        fit = plumbfit.fit(*data, **options)
        return (fit.coef, fit.stderr)[0]

    return call


def in_r(data, package, call):
    X, y = data
    if not shutil.which("Rscript"):
        raise NoAnswer("R is not installed")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.bin")
        np.vstack([y, X.T]).tofile(path)
        script = _R.format(package=package, n=len(y), columns=X.shape[1] + 1, path=path, call=call)
        done = subprocess.run(["Rscript", "-"], input=script, capture_output=True, text=True)
    if done.returncode:
        raise NoAnswer(f"R's {package} is not installed")
    seconds, *coef = map(float, done.stdout.split())
    return seconds, coef


def scikit_learn_huber(data):
    from sklearn.linear_model import HuberRegressor

    # Its scale is another estimate, so its coefficients are not compared.
    return lambda: HuberRegressor(alpha=0, epsilon=1.345).fit(*data) and None


def statsmodels(data, tau=None):
    import statsmodels.api as sm

    X, y = sm.add_constant(data[0]), data[1]

    def call():
        result = sm.RLM(y, X).fit() if tau is None else sm.QuantReg(y, X).fit(tau)
        return (result.params, result.bse)[0]

    return call


def huber_truth(data):
    """Iteratively reweighted least squares, run until nothing changes."""
    X, y = np.column_stack([np.ones(len(data[1])), data[0]]), data[1]
    weights, coef = np.ones(len(y)), 0.0
    for _ in range(200):
        coef, before = np.linalg.solve(X.T * weights @ X, X.T @ (weights * y)), coef
        sizes = np.abs(y - X @ coef)
        weights = np.minimum(1, 1.345 * np.median(sizes) / 0.6745 / sizes)
        if np.abs(coef - before).max() < 1e-14:
            break
    return coef


def quantile_truth(data, tau):
    """The vertex through plumbfit's nearest rows, once its dual solution proves it optimal."""
    import plumbfit

    X, y = np.column_stack([np.ones(len(data[1])), data[0]]), data[1]
    near = plumbfit.fit(*data, loss=plumbfit.Quantile(tau), cov="none").coef
    rows = np.argsort(np.abs(y - X @ near))[: X.shape[1]]
    coef = np.linalg.solve(X[rows], y[rows])
    slopes = tau - (y < X @ coef)
    slopes[rows] = 0
    dual = -np.linalg.solve(X[rows].T, X.T @ slopes)
    return coef if ((dual > tau - 1 - 1e-7) & (dual < tau + 1e-7)).all() else coef * np.nan


def descent(data):
    import plumbfit

    return ours(data, solver=plumbfit.GradientDescent())


def scikit_learn_sgd(data):
    from sklearn.linear_model import SGDRegressor

    def call():
        model = SGDRegressor(penalty=None, random_state=0).fit(*data)
        return np.append(model.intercept_, model.coef_)

    return call


def least_squares_truth(data):
    return np.linalg.lstsq(np.column_stack([np.ones(len(data[1])), data[0]]), data[1])[0]


def large(n, p):
    data, shape = partial(make, n, p), f"{n:,} × {p}"
    rlm = partial(in_r, package="MASS", call="rlm(X, y)")
    peers = {"scikit-learn": scikit_learn_huber, "rlm": rlm}
    yield Case(
        f"Huber, {shape}", data, {OURS: partial(ours, loss="huber"), **peers}, 8, huber_truth
    )
    for tau, cov, target in ((0.5, "none", 4), (0.9, "none", 4), (0.5, None, 2)):
        pfn = partial(in_r, package="quantreg", call=f"rq.fit.pfn(X, y, tau = {tau})")
        name = f"Quantile {tau}, {shape}" + ("" if cov else ", with standard errors")
        contenders = {OURS: partial(ours, tau=tau, cov=cov), "pfn": pfn}
        yield Case(name, data, contenders, target, partial(quantile_truth, tau=tau))
    contenders = {OURS: descent, "SGDRegressor": scikit_learn_sgd}
    yield Case(
        f"Gradient descent, {shape}", partial(make, n, p, 30), contenders, 2, least_squares_truth
    )


SMALL = partial(make, 200, 3)
CASES = [
    *large(1_000_000, 10),
    *large(100_000, 50),
    Case(
        "Huber, 200 × 3",
        SMALL,
        {OURS: partial(ours, loss="huber"), "RLM": statsmodels},
        2,
        huber_truth,
    ),
    Case(
        "Quantile 0.5, 200 × 3",
        SMALL,
        {OURS: partial(ours, tau=0.5), "QuantReg": partial(statsmodels, tau=0.5)},
        2,
        partial(quantile_truth, tau=0.5),
    ),
]
