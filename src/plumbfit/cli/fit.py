"""`plumbfit fit`."""

from typing import Annotated, Any

from typer import Option

import plumbfit
from plumbfit.cli import model, options, output

EXAMPLES = """\b
Examples:
  plumbfit fit houses.csv "price ~ area + town"
  plumbfit fit houses.xlsx "log(price) ~ ns(area, df=4) + town" --save model.json
  plumbfit fit wages.csv "wage ~ age" --loss quantile --tau 0.9
  plumbfit fit "trips/*.parquet" "fare ~ distance + zone"
  cat runs.tsv | plumbfit fit - "time ~ . - id" --cluster machine --json
"""
_IN_JSON = (
    "formula", "names", "coef", "stderr", "tvalues", "pvalues", "cov_type", "nobs", "dropped",
    "rank", "df_resid", "df_inference", "sigma", "scale", "r2", "adj_r2", "fvalue", "f_pvalue",
    "loglik", "aic", "bic", "objective", "chi_square", "digits", "converged", "findings",
)  # fmt: skip


@options.also(model.OPTIONS, options.READING)
def command(
    data: options.Data,
    formula: options.Formula,
    save: Annotated[
        str | None, Option(metavar="FILE", help="Write the model, for predict.")
    ] = None,
    json: options.Json = False,
    level: options.Level = 0.95,
    **rest: Any,
) -> None:
    """Fit a model to a file and print the regression table."""
    from plumbfit.inference.distributions import check_level

    check_level(level)
    options.refuse_overwriting(save, *data)
    with output.progress_bar():
        fit = plumbfit.fit(
            formula, options.data(data), **model.keywords(rest), **options.reading(rest)
        )
    if save is not None:
        fit.save(save)
    if json:
        output.print_json(as_dict(fit, level))
    else:
        print(output.as_flags(fit.summary(level)))


def as_dict(fit: Any, level: float) -> dict[str, Any]:
    return {name: getattr(fit, name) for name in _IN_JSON} | {"conf_int": fit.conf_int(level)}
