"""Every feature: how plumbfit does it through each interface, and who else does."""

import io
import tempfile
from dataclasses import dataclass, field

import numpy as np

from grid import peers
from grid.data import ARRAYS, COMMAND, ESTIMATOR, FRAMES
from grid.peers import intelex, polars_ds, polars_ds_report, scikit, statsmodels

EVERY = (*ARRAYS, *FRAMES, COMMAND, ESTIMATOR)
BY_FORMULA = (*FRAMES, COMMAND)
_SIDES = ("weights", "cluster")


def plain(table, response="y"):
    return f"{response} ~ {table.terms}"


@dataclass
class Fitting:
    """A call of `fit`. Options may be functions of the table."""

    name: str
    peers: list
    options: dict = field(default_factory=dict)
    formula: object = plain
    columns: tuple = ("y",)  # that are read, beside the terms
    interfaces: tuple = EVERY
    estimator: tuple = ()  # scikit-learn's own class and parameters, if it has one
    digits: float = 7  # to which the answer must agree with a peer's
    has_errors: bool = True

    def keywords(self, table):
        import plumbfit

        options = {k: v(table) if callable(v) else v for k, v in self.options.items()}
        if "tau" in options:
            options["loss"] = plumbfit.Quantile(options.pop("tau"))
        if "power" in options:
            options["loss"] = plumbfit.Power(options.pop("power"))
        if options.get("solver") == "gradient-descent":
            options["solver"] = plumbfit.GradientDescent()
        return options

    def flags(self, table):
        options = {k: v(table) if callable(v) else v for k, v in self.options.items()}
        flags = [f"--{k}" if v is True else f"--{k}={v}" for k, v in options.items()]
        return ["fit", table.paths["CSV"], self.formula(table), "--json", *flags]

    def slopes(self, table, names, coef):
        wanted = table.names[self.interfaces is BY_FORMULA and "|" not in self.formula(table) :]
        return [coef[names.index(name)] for name in wanted]

    def fitter(self, table, interface):
        import plumbfit

        given, options = table.given(interface), self.keywords(table)
        if interface in FRAMES:
            formula = self.formula(table)
            return lambda: plumbfit.fit(formula, given, **options)
        options |= {key: getattr(given, options[key]) for key in _SIDES if key in options}
        y = getattr(given, self.columns[0] if self.columns else "y")
        if interface != ESTIMATOR:
            return lambda: plumbfit.fit(given.X, y, **options)
        import plumbfit.sklearn

        weights = options.pop("weights", None)
        kind, own = self.estimator or ("Regressor", options)
        return lambda: getattr(plumbfit.sklearn, kind)(**own).fit(given.X, y, weights).fit_

    def prepare(self, table, interface):
        fitter = self.fitter(table, interface)

        def call():
            fit = fitter()
            return (fit, fit.stderr)[0]

        return call, lambda fit: self.slopes(table, fit.names, fit.coef)


@dataclass
class Using(Fitting):
    """Something done with a fit that was made beforehand: `work(fit, rows...)`."""

    work: object = None
    needs_response: bool = False

    def prepare(self, table, interface):
        given = table.given(interface)
        if interface == ESTIMATOR:
            from plumbfit.sklearn import LinearRegression

            fit = LinearRegression().fit(given.X, given.y)
        else:
            fit = self.fitter(table, interface)()
        rows = [given] if interface in FRAMES else [given.X, given.y][: 1 + self.needs_response]
        return lambda: self.work(fit, *rows), np.asarray


@dataclass
class Many(Fitting):
    """`work(table, data)` gives `Fits`, of which the one numbered `checked` is compared."""

    work: object = None
    checked: object = 0

    def prepare(self, table, interface):
        given = table.given(interface)

        def call():
            fits = self.work(table, given)
            return (fits.coef[self.checked, 1:], fits.stderr)[0]

        return call, lambda found: found

    def slopes(self, table, names, coef):
        return coef[self.checked][1:]


def _save_and_load(fit, _):
    import plumbfit

    with tempfile.NamedTemporaryFile() as file:
        fit.save(file.name)
        return plumbfit.load(file.name).coef[1:]


def _residual_plot(fit, *rows):
    from matplotlib.figure import Figure

    from plumbfit import plot

    figure = Figure()
    plot.residuals(fit, *rows, ax=figure.subplots())
    figure.savefig(io.BytesIO(), format="png")
    return []


def _groups(table, data):
    import plumbfit

    return plumbfit.fit_groups(plain(table), data, by="firm")


def _rolling(table, data):
    import plumbfit

    return plumbfit.fit_rolling(plain(table), data, table.window)


def _responses(table, d):
    import plumbfit

    return plumbfit.fit(d.X, np.column_stack([d.y, d.y2]))


def _with_factor(table):
    return f"{plain(table)} + town"


def _with_spline(table):
    return plain(table).replace("x0", "bs(x0, df=5)")


def _lasso(table):
    return 0.1 * table.n_rows


_LINEAR = ("LinearRegression", {})
_ROWS = (*ARRAYS, *FRAMES)
_IN_MEMORY = (*_ROWS, COMMAND)
_TIGHT = {"tol": 1e-10}

FEATURES = [
    Fitting(
        "Least squares",
        [statsmodels(is_slow=True), polars_ds_report(), polars_ds(), intelex()],
        estimator=_LINEAR,
    ),
    Fitting(
        "Weights",
        [
            statsmodels("WLS", weights=True, is_slow=True),
            polars_ds_report(weights="w"),
            polars_ds(weights="w"),
            scikit("LinearRegression", weights=True),
        ],
        {"weights": "w"},
        columns=("y", "w"),
        estimator=_LINEAR,
    ),
    Fitting(
        "Missing values",
        [
            statsmodels(y="gaps", is_slow=True),
            polars_ds_report("gaps", null_policy="skip"),
            polars_ds("gaps"),
        ],
        formula=lambda table: plain(table, "gaps"),
        columns=("gaps",),
        interfaces=_IN_MEMORY,
    ),
    Fitting(
        "Factor",
        [
            peers.statsmodels_formula(_with_factor),
            polars_ds_report(dummies=True),
            polars_ds(dummies=True),
        ],
        formula=_with_factor,
        columns=("y", "town"),
        interfaces=BY_FORMULA,
    ),
    Fitting(
        "Spline",
        [peers.statsmodels_formula(_with_spline), peers.scikit_splines()],
        formula=_with_spline,
        interfaces=BY_FORMULA,
        digits=5,
    ),
    Fitting(
        "Normal equation",
        [statsmodels(is_slow=True), polars_ds_report(), polars_ds(), intelex()],
        {"solver": "normal"},
        interfaces=_IN_MEMORY,
    ),
    Fitting("QR", [statsmodels(method="qr")], {"solver": "qr"}, interfaces=_IN_MEMORY),
    Fitting(
        "SVD", [statsmodels(), scikit("LinearRegression")], {"solver": "svd"}, interfaces=_IN_MEMORY
    ),
    Fitting(
        "Gradient descent",
        [peers.sgd(), peers.checking(statsmodels())],
        {"solver": "gradient-descent"},
    ),
    Fitting(
        "Huber",
        [statsmodels("RLM"), scikit("HuberRegressor", alpha=0, compared=False)],
        {"loss": "huber"},
        digits=3,
    ),
    Fitting(
        "Absolute",
        [statsmodels("QuantReg", is_slow=True, q=0.5), peers.quantreg(0.5)],
        {"loss": "absolute"},
        digits=2,
    ),
    Fitting(
        "Quantile 0.9",
        [statsmodels("QuantReg", is_slow=True, q=0.9), peers.quantreg(0.9)],
        {"tau": 0.9},
        digits=2,
    ),
    Fitting("Power 4", [peers.scipy_power(4)], {"power": 4}, digits=5),
    Fitting(
        "HC1",
        [statsmodels(cov_type="HC1", is_slow=True), polars_ds_report(std_err="hc1")],
        {"cov": "HC1"},
        interfaces=_IN_MEMORY,
    ),
    Fitting(
        "HC3",
        [statsmodels(cov_type="HC3", is_slow=True), polars_ds_report(std_err="hc3")],
        {"cov": "HC3"},
        interfaces=_IN_MEMORY,
    ),
    Fitting(
        "Clusters",
        [statsmodels(cov_type="cluster", clustered=True), peers.pyfixest()],
        {"cluster": "firm"},
        columns=("y", "firm"),
        interfaces=_IN_MEMORY,
    ),
    Fitting(
        "Newey-West",
        [statsmodels(cov_type="HAC", cov_kwds={"maxlags": 4})],
        {"cov": "HAC", "lags": 4},
        interfaces=_IN_MEMORY,
    ),
    Fitting(
        "Ridge",
        [scikit("Ridge", alpha=50), polars_ds(l2_reg=50)],
        {"ridge": 50},
        estimator=("Ridge", {"alpha": 50}),
        has_errors=False,
    ),
    Fitting(
        "Lasso",
        [scikit("Lasso", alpha=0.05, **_TIGHT), polars_ds(l1_reg=0.05, max_iter=10**4, **_TIGHT)],
        {"lasso": _lasso},
        estimator=("Lasso", {"alpha": 0.05}),
        has_errors=False,
    ),
    Fitting(
        'Ridge, "cv"',
        [scikit("RidgeCV", compared=False), peers.checking(peers.at_our_choice("ridge"))],
        {"ridge": "cv"},
        has_errors=False,
    ),
    Fitting(
        'Lasso, "cv"',
        [scikit("LassoCV", compared=False), peers.checking(peers.at_our_choice("lasso"))],
        {"lasso": "cv"},
        has_errors=False,
    ),
    Fitting(
        "No negative slope",
        [scikit("LinearRegression", positive=True)],
        {"positive": True},
        estimator=("LinearRegression", {"positive": True}),
        has_errors=False,
    ),
    Fitting(
        "Absorbed effects",
        [peers.pyfixest(" | firm + year")],
        {"cluster": "firm"},
        lambda table: f"{plain(table)} | firm + year",
        ("y", "firm", "year"),
        BY_FORMULA,
        digits=6,
    ),
    Many(
        "Two responses",
        [peers.statsmodels_each(), intelex(responses=True)],
        columns=("y", "y2"),
        interfaces=ARRAYS,
        work=_responses,
        checked=slice(None),
    ),
    Many(
        "Groups",
        [peers.groups(True), peers.groups(False)],
        {"by": "firm"},
        columns=("y", "firm"),
        interfaces=BY_FORMULA,
        work=_groups,
    ),
    Many(
        "Rolling",
        [peers.statsmodels_rolling(), peers.polars_ds_rolling()],
        interfaces=FRAMES,
        work=_rolling,
        checked=-1,
        digits=5,
    ),
    Using(
        "predict",
        [peers.after_fit(peers.predict), peers.after_fit(peers.predict, "scikit-learn")],
        columns=(),
        interfaces=(*_ROWS, ESTIMATOR),
        work=lambda fit, rows: fit.predict(rows),
    ),
    Using(
        "intervals",
        [peers.after_fit(peers.intervals)],
        columns=(),
        interfaces=_ROWS,
        work=lambda fit, rows: fit.intervals(rows)["upper"],
    ),
    Using(
        "diagnose",
        [peers.after_fit(peers.diagnose)],
        interfaces=_ROWS,
        work=lambda fit, *rows: fit.diagnose(*rows).rows["cooks_distance"],
        needs_response=True,
    ),
    Using(
        "save and load",
        [peers.after_fit(peers.save_and_load)],
        interfaces=("C",),
        work=_save_and_load,
    ),
    Using(
        "Residual plot",
        [peers.after_fit(peers.residual_plot, "scikit-learn")],
        interfaces=_ROWS,
        work=_residual_plot,
        needs_response=True,
    ),
]
