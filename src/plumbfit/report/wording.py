"""A fit as an equation, and as the Python that makes it again."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import Any

from plumbfit.design import syntax
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.problem import WEIGHING
from plumbfit.inference.covariance import KINDS
from plumbfit.results.fit import Fit
from plumbfit.sources.base import CLUSTERS, Role
from plumbfit.sources.files.listing import is_path_list

_MOST_TERMS = 16


def equation(fit: Fit) -> tuple[list[tuple[str, str]], int]:
    """The signed factor and the name of each term that is shown, and how many more there are."""
    design, parts = fit._record.design, []
    for position, (name, value) in enumerate(zip(fit.names, fit.coef, strict=True), fit._first):
        if value and not math.isnan(value):
            number = f"{'−' if value < 0 else '+'} {abs(value):.6g}"
            parts.append((f"{number} ×", name) if position else (number, ""))
    more = max(0, len(parts) - _MOST_TERMS)
    del parts[_MOST_TERMS:]
    if isinstance(design, FormulaDesign):
        parts += [("+", syntax.label(node)) for node in design.formula.offsets[:_MOST_TERMS]]
    parts += [("+", f"the effect of {name}") for name in fit.effects]
    (first, name), *rest = parts or [("0", "")]
    return [(first.removeprefix("+").strip().replace("− ", "−"), name), *rest], more


def explained(fit: Fit) -> str:
    """R² as a share, where it is one of the variance. Rounding never makes it all."""
    design = fit._record.design
    has_offset = isinstance(design, FormulaDesign) and design.formula.offsets
    has_mean = design.intercept or design.absorbed is not None
    if not has_mean or has_offset or not fit.df_resid > 0 or not fit.r2 >= 0:
        return ""
    return "all" if fit.r2 == 1 else "over 99.9%" if fit.r2 > 0.999 else f"{fit.r2:.1%}"


def _loss(fit: Fit) -> str:
    settings = fit._record.settings
    if settings.loss == "own":
        return f"{settings.own_loss}()"
    if settings.loss_value is None:
        return repr(settings.loss)
    keyword = "delta=" if settings.loss == "huber" else ""
    return f"plumbfit.{settings.loss.capitalize()}({keyword}{settings.loss_value!r})"


def _keywords(fit: Fit) -> dict[str, str]:
    """Those that differ from their defaults. What was passed as values appears as a variable."""
    record, found = fit._record, {}
    settings, design, sides = record.settings, record.design, record.settings.sides

    def side(role: Role) -> str:
        return repr(sides[role.value]) if sides[role.value] else role.value.replace(" ", "_")

    if isinstance(design, FormulaDesign):
        if own := dict.fromkeys(map(syntax.function_name, design.calls.own)):
            found["functions"] = f"{{{', '.join(sorted(f'{name!r}: {name}' for name in own))}}}"
        has_intercept = design.formula.intercept and not design.absorbed
    else:
        has_intercept = True
    if has_intercept and not design.intercept:
        found["intercept"] = "False"
    found |= {role.value: side(role) for role in WEIGHING if role.value in sides}
    if settings.loss != "squared":
        found["loss"] = _loss(fit)
    for name in ("ridge", "lasso", "standardize", "positive") if fit.penalty else ():
        if value := getattr(fit.penalty, name):
            found[name] = repr(value)
    if fit.penalty and fit.penalty.path and sides.get(Role.FOLD.value):
        # Without this, a dot in the formula would take the column of folds for a term.
        found |= {fit.penalty.path.parameter: "'cv'", "folds": side(Role.FOLD)}
    if Role.CLUSTER.value in sides:
        roles = [role for role in CLUSTERS if role.value in sides]
        found["cluster"] = f"[{', '.join(map(side, roles))}]" if roles[1:] else side(roles[0])
    elif fit.cov_type in KINDS and fit.penalty is None:
        found["cov"] = repr(fit.cov_type)
    if fit.cov_type == "HAC":
        found["lags"] = str(fit._covariance.lags)
    if settings.collinear != "min-norm":
        found["collinear"] = repr(settings.collinear)
    if settings.solver == "gradient descent":
        # A fit does not keep the settings, but all that converge reach the same coefficients.
        found["solver"] = "plumbfit.GradientDescent()" if fit.converged else "solver"
    elif settings.solver not in ("auto", "iterative"):
        found["solver"] = repr(settings.solver)
    return found


def _paths(data: Any) -> str:
    if isinstance(data, str | os.PathLike):
        return repr(os.fspath(data))
    return repr(list(map(os.fspath, data))) if is_path_list(data) else "data"


def python_call(fit: Fit, data: Any, path: Any, options: Mapping[str, Any]) -> str:
    """`options` are those that the report was given for its rows."""
    rows = _paths(data) if fit.formula else "X, y"
    weighing = {role.value for role in WEIGHING}
    given = {name: value for name, value in options.items() if value is not None}
    reading = {name: repr(value) for name, value in given.items() if name not in weighing}
    keywords = _keywords(fit) | reading
    keywords |= {name: repr(v) for name, v in given.items() if type(v) in (int, float)}
    again = {name: keywords.get(name, name) for name in given}

    def call(head: str, first: list[str], named: Mapping[str, str]) -> str:
        arguments = [*first, *(f"{name}={value}" for name, value in named.items())]
        line = f"{head}({', '.join(arguments)})"
        return line if len(line) <= 80 else f"{head}(\n    " + ",\n    ".join(arguments) + ",\n)"

    model = [repr(fit.formula), rows] if fit.formula else [rows]
    return "\n".join(
        [
            "import plumbfit\n",
            call("fit = plumbfit.fit", model, keywords),
            call("fit.report", [rows, repr(os.path.basename(path))], again),
        ]
    )
