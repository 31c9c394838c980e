"""Each peer takes the table and gives a function of the data in its own form.

That function gives the slopes, or whatever else the feature's answer is; None is not compared.
"""

import io
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from losses import in_r


@dataclass
class Peer:
    name: str
    form: str
    prepare: object
    has_errors: bool = True  # it computes standard errors
    is_slow: bool = False  # and so is left out on the largest tables, beside a faster one
    is_rival: bool = True  # else it only checks the answer
    times_itself: bool = False  # too coarsely for the small tables


def checking(peer):
    return replace(peer, is_rival=False)


def _ones(d):
    return np.column_stack([np.ones(len(d.X), d.X.dtype), d.X])


def statsmodels(kind="OLS", y="y", weights=False, is_slow=False, clustered=False, **options):
    def prepare(table):
        import statsmodels.api as sm

        def call(d):
            own = {"weights": d.w} if weights else {"missing": "drop"} if y == "gaps" else {}
            more = {"cov_kwds": {"groups": d.firm}} if clustered else {}
            result = getattr(sm, kind)(getattr(d, y), _ones(d), **own).fit(**options, **more)
            return (result.params[1:], result.bse)[0]

        return call

    return Peer("statsmodels", "numpy", prepare, is_slow=is_slow)


def statsmodels_formula(formula):
    def prepare(table):
        from statsmodels.formula.api import ols

        def call(frame):
            result = ols(formula(table), frame).fit()
            return (result.params[table.names[1:]], result.bse)[0]

        return call

    return Peer("statsmodels", "pandas", prepare, is_slow=True)


def polars_ds(y="y", dummies=False, **options):
    def prepare(table):
        import polars_ds as pds

        def call(frame):
            frame, names = _with_dummies(table, frame, dummies)
            query = pds.lin_reg(*names, target=y, add_bias=True, **{"solver": "cholesky"} | options)
            found = frame.select(query).item()
            return None if found is None else found.to_numpy()[dummies : len(table.names)]

        return call

    return Peer("polars-ds", "polars", prepare, has_errors=False)


def _with_dummies(table, frame, dummies):
    if not dummies:
        return frame, table.names
    levels = frame["town"].to_dummies(drop_first=True).cast(float)
    return frame.hstack(levels), [*table.names, *levels.columns]


def polars_ds_report(y="y", dummies=False, **options):
    def prepare(table):
        import polars_ds as pds

        def call(frame):
            frame, names = _with_dummies(table, frame, dummies)
            found = frame.select(pds.lin_reg_report(*names, target=y, add_bias=True, **options))
            return found.to_series().struct.field("beta").to_numpy()[dummies : len(table.names)]

        return call

    return Peer("polars-ds", "polars", prepare)


def scikit(kind, module="sklearn", weights=False, compared=True, responses=False, **options):
    def prepare(table):
        own = getattr(__import__(f"{module}.linear_model", fromlist=[kind]), kind)
        settings = {k: v(table) if callable(v) else v for k, v in options.items()}

        def call(d):
            y = np.column_stack([d.y, d.y2]) if responses else d.y
            found = own(**settings).fit(d.X, y, d.w if weights else None).coef_
            return found if compared else None

        return call

    name = "scikit-learn" if module == "sklearn" else "intelex"
    return Peer(name, "numpy", prepare, has_errors=False)


intelex = partial(scikit, "LinearRegression", "sklearnex")


def quantreg(tau):
    def prepare(table):
        def call(d):
            seconds, coef = in_r((d.X, d.y), "quantreg", f"rq.fit.pfn(X, y, tau = {tau})")
            return seconds, coef[1:]

        return call

    return Peer("R", "numpy", prepare, times_itself=True)


def at_our_choice(penalty):
    def prepare(table):
        import plumbfit

        d = table.arrays("C")
        chosen = plumbfit.fit(d.X, d.y, **{penalty: "cv"}).penalty
        alpha = chosen.ridge or chosen.lasso / (2 * table.n_rows)
        return scikit(penalty.capitalize(), alpha=alpha, tol=1e-13).prepare(table)

    return Peer("scikit-learn", "numpy", prepare)


def statsmodels_each():
    def prepare(table):
        from statsmodels.api import OLS

        def call(d):
            X = _ones(d)
            return [(r.params[1:], r.bse)[0] for r in (OLS(y, X).fit() for y in (d.y, d.y2))]

        return call

    return Peer("statsmodels", "numpy", prepare, is_slow=True)


def scipy_power(k):
    """No package fits this loss, so the floor is SciPy's Newton method with exact derivatives."""

    def prepare(table):
        from scipy.optimize import minimize

        def call(d):
            X, y = _ones(d).astype(float), d.y
            found = minimize(
                lambda b: ((r := X @ b - y) ** 2 @ r ** (k - 2), k * r ** (k - 1) @ X),
                np.linalg.solve(X.T @ X, y @ X),
                jac=True,
                hess=lambda b: k * (k - 1) * (X.T * (X @ b - y) ** (k - 2)) @ X,
                method="trust-exact",
            )
            return found.x[1:]

        return call

    return Peer("SciPy", "numpy", prepare)


def sgd():
    def prepare(table):
        from sklearn.linear_model import SGDRegressor
        from sklearn.preprocessing import scale

        return lambda d: SGDRegressor(penalty=None, random_state=0).fit(scale(d.X), d.y) and None

    return Peer("scikit-learn", "numpy", prepare)


def pyfixest(absorbed=""):
    def prepare(table):
        from pyfixest import feols

        lean = {"copy_data": False, "store_data": False, "lean": True, "vcov": {"CRV1": "firm"}}
        return lambda frame: feols(f"y ~ {table.terms}{absorbed}", frame, **lean).coef()[
            table.names
        ]

    return Peer("pyfixest", "pandas", prepare)


def scikit_splines():
    def prepare(table):
        from sklearn.preprocessing import SplineTransformer
        from sklearnex.linear_model import LinearRegression

        def call(d):
            basis = SplineTransformer(4, knots="quantile", include_bias=False).fit_transform(
                d.X[:, :1]
            )
            return LinearRegression().fit(np.column_stack([d.X[:, 1:], basis]), d.y).coef_[:-5]

        return call

    return Peer("intelex", "numpy", prepare, has_errors=False)


def after_fit(work, name="statsmodels"):
    """`work(model, data)`, for a model that was fitted beforehand."""

    def prepare(table):
        from sklearn.linear_model import LinearRegression
        from statsmodels.api import OLS

        d = table.arrays("C")
        model = (
            OLS(d.y, _ones(d)).fit() if name == "statsmodels" else LinearRegression().fit(d.X, d.y)
        )
        return partial(work, model)

    return Peer(name, "numpy", prepare)


def predict(model, d):
    return model.predict(d.X if hasattr(model, "coef_") else _ones(d))


def intervals(model, d):
    found = model.get_prediction(_ones(d))
    return (found.conf_int(), found.conf_int(obs=True)[:, 1])[1]


def diagnose(model, d):
    """The same columns and tests as `diagnose`."""
    from statsmodels.stats import diagnostic, stattools

    influence = model.get_influence()
    diagnostic.het_breuschpagan(model.resid, _ones(d))
    diagnostic.linear_reset(model)
    stattools.durbin_watson(model.resid), stattools.jarque_bera(model.resid)
    return (influence.resid_press, influence.resid_studentized, influence.cooks_distance[0])[2]


def save_and_load(model, d):
    """statsmodels' own, which is a pickle, without the rows."""
    import tempfile

    model.bse, model.rsquared, model.remove_data()
    with tempfile.NamedTemporaryFile() as file:
        model.save(file.name)
        return model.load(file.name).params[1:]


def residual_plot(model, d):
    from matplotlib.figure import Figure

    figure, fitted = Figure(), model.predict(d.X)
    ax = figure.subplots()
    ax.hexbin(fitted, d.y - fitted) if len(fitted) > 10**5 else ax.plot(fitted, d.y - fitted, ".")
    ax.axhline(0), ax.set(xlabel="Fitted y", ylabel="Residual")
    figure.savefig(io.BytesIO(), format="png")


def groups(has_errors):
    def prepare(table):
        import polars_ds as pds

        own = pds.lin_reg_report if has_errors else partial(pds.lin_reg, solver="cholesky")
        query = own(*table.names, target="y", add_bias=True).alias("fit")

        def call(frame):
            first = frame.group_by("firm").agg(query).filter(firm=0)["fit"][0]
            return (first.struct.field("beta") if has_errors else first).to_numpy()[:-1]

        return call

    return Peer("polars-ds", "polars", prepare, has_errors, is_slow=has_errors)


def polars_ds_rolling():
    def prepare(table):
        import polars_ds as pds

        query = pds.rolling_lin_reg(
            *table.names, target="y", window_size=table.window, add_bias=True
        )
        return lambda frame: frame.select(query).to_series()[-1]["coeffs"][:-1]

    return Peer("polars-ds", "polars", prepare, has_errors=False)


def statsmodels_rolling():
    def prepare(table):
        from statsmodels.regression.rolling import RollingOLS

        def call(d):
            result = RollingOLS(d.y, _ones(d), table.window).fit()
            return (result.params[-1, 1:], result.bse)[0]

        return call

    return Peer("statsmodels", "numpy", prepare, is_slow=True)
