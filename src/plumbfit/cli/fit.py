"""`plumbfit fit`."""

import dataclasses
from typing import Annotated, Any

from typer import Option

import plumbfit
from plumbfit.cli import options, output

EXAMPLES = """\b
Examples:
  plumbfit fit houses.csv "price ~ area + town"
  plumbfit fit houses.xlsx "log(price) ~ ns(area, df=4) + town" --save model.json
  cat runs.tsv | plumbfit fit - "time ~ . - id" --weights n --json
"""
_IN_JSON = (
    "formula", "names", "coef", "stderr", "tvalues", "pvalues", "nobs", "rank", "df_resid", "sigma",
    "r2", "adj_r2", "fvalue", "f_pvalue", "loglik", "aic", "bic", "objective", "digits", "converged",
)  # fmt: skip


def command(
    data: options.Data,
    formula: options.Formula,
    weights: Annotated[
        str | None, Option(metavar="COLUMN", help="Precision weights; 0 removes a row.")
    ] = None,
    intercept: Annotated[bool | None, Option(help="The default is what the formula says.")] = None,
    missing: Annotated[
        str, Option(metavar="drop|error", help="What to do with incomplete rows.")
    ] = "drop",
    collinear: Annotated[
        str, Option(metavar="min-norm|drop|error", help="What to do with dependent columns.")
    ] = "min-norm",
    solver: Annotated[str, Option(metavar="NAME", help="auto, normal, qr or svd.")] = "auto",
    level: Annotated[
        float, Option(metavar="SHARE", help="The confidence of the intervals.")
    ] = 0.95,
    save: Annotated[
        str | None, Option(metavar="FILE", help="Write the model, for predict.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print one JSON object, not the table.")] = False,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    na_values: options.NaValues = None,
    dayfirst: options.Dayfirst = None,
    columns: options.Columns = None,
) -> None:
    """Fit a model to a file and print the regression table."""
    options.refuse_overwriting(save, data)
    reading = options.reading(locals())
    with output.progress_bar():
        fit = plumbfit.fit(
            formula, data, weights=weights, intercept=intercept, missing=missing,
            collinear=collinear, solver=solver, **reading,
        )  # fmt: skip
    content = as_dict(fit, level) if json else output.as_flags(fit.summary(level))
    if save is not None:
        fit.save(save)
    if isinstance(content, dict):
        output.print_json(content)
    else:
        print(content)


def as_dict(fit: Any, level: float) -> dict[str, Any]:
    content = {name: getattr(fit, name) for name in _IN_JSON}
    findings = [
        dataclasses.asdict(found) | {"remedy": output.as_flags(found.remedy)}
        for found in fit.findings
    ]
    return content | {"conf_int": fit.conf_int(level), "dropped": fit.dropped, "findings": findings}
