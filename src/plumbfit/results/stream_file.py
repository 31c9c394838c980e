"""What a stream has gathered, and its file: strict JSON, like a model's."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.problem import Survey
from plumbfit.design.screening import Dropped
from plumbfit.design.spelling import piece_variables
from plumbfit.kernels.doubled import Array, Doubled
from plumbfit.kernels.moments import Moments
from plumbfit.results import documents, saved_design
from plumbfit.results.codec import Malformed, decode, encode
from plumbfit.results.saved_design import Functions, SavedFormula

KIND = documents.Kind("plumbfit-stream", 1, "stream", "Stream.save")
_SLACK = 1e-6


@dataclass(frozen=True, slots=True)
class Tally:
    """The design is open: the moments carry every level by its label."""

    design: FormulaDesign | None = None
    moments: Moments | None = None
    survey: Survey = field(default_factory=Survey)
    pandas: bool = False


@dataclass
class Options:
    intercept: bool | None
    weights: str | None
    frequency: str | None
    sigma: str | float | None
    cov: str | None
    missing: str
    collinear: str
    ridge: float
    lasso: float
    standardize: bool
    positive: bool
    sheet: str | int | None
    encoding: str | None
    delimiter: str | None
    decimal: str | None
    na_values: list[str] | None
    dayfirst: bool | None
    columns: list[str] | None


def options_of(keywords: Mapping[str, Any]) -> Options:
    return decode(Options, encode({name: keywords[name] for name in Options.__annotations__}), "")


def model_options(options: Options) -> dict[str, Any]:
    """Those on which the sums depend."""
    found = {name: getattr(options, name) for name in ("weights", "frequency", "sigma")}
    return found | {"intercept": options.intercept is not False}


@dataclass
class _Sums:
    design: SavedFormula
    products: Doubled  # the lower triangle
    shift: Array
    minimum: Array
    maximum: Array
    n_rows: int
    log_weights: float
    columns: list[list[Any]]  # for each term: the number of its piece, then its levels
    levels: dict[str, list[Any]]
    ranks: dict[str, list[int | None]]
    ranges: dict[str, list[float]]
    counted: Array | None


@dataclass
class _Saved:
    formula: str
    options: Options
    dropped: Dropped
    pandas: bool
    sums: _Sums | None


def save(formula: str, options: Options, tally: Tally, path: str | os.PathLike[str]) -> None:
    found, survey, sums = tally.moments, tally.survey, None
    if tally.design is not None and found is not None:
        labels: Any = found.labels
        sums = _Sums(
            saved_design.describe_formula(tally.design),
            Doubled(np.tril(found.products.hi), np.tril(found.products.lo)),
            found.shift,
            found.minimum,
            found.maximum,
            found.n_rows,
            found.log_weights,
            [[number, *choices] for number, choices in labels],
            {name: list(seen) for name, seen in survey.seen.items()},
            {name: list(seen.values()) for name, seen in survey.seen.items()},
            survey.ranges,
            survey.counted,
        )
    documents.write(
        KIND, encode(_Saved(formula, options, survey.dropped, tally.pandas, sums)), path
    )


@contextlib.contextmanager
def reading(
    path: str | os.PathLike[str], functions: Functions
) -> Iterator[tuple[str, dict[str, Any], Tally]]:
    """The formula, the options and the sums. If the caller refuses them, the file is damaged."""
    with documents.reading(KIND, path) as (content, _):
        saved = decode(_Saved, content, "the stream")
        counts = saved.dropped.missing, saved.dropped.zero_weight, *saved.dropped.by_column.values()
        if min(counts) < 0:
            raise Malformed("dropped")
        tally = Tally(survey=Survey(saved.dropped))
        if saved.sums is not None:
            design = saved_design.open_design(saved.sums.design, functions, "Stream.load")
            if not (_agree(saved, saved.sums, design) and _are_sums(saved.sums, design)):
                raise Malformed("sums")
            tally = _tally(design, saved.sums, saved.dropped, saved.pandas)
        yield saved.formula, asdict(saved.options), tally


def _agree(saved: _Saved, sums: _Sums, design: FormulaDesign) -> bool:
    """Whether the sums are those of the file's formula and options."""
    variables, options = piece_variables(design), saved.options
    return (
        "".join(sums.design.formula.split()) == "".join(saved.formula.split())
        and design.intercept == (design.formula.intercept and options.intercept is not False)
        and (sums.counted is None) == (options.frequency is None)
        and list(sums.levels) == list(sums.ranks) == design.factors
        and all(0 < len(sums.levels[name]) == len(ranks) for name, ranks in sums.ranks.items())
        and list(sums.ranges) == design.columns_inside_terms
        and all(len(ends) == 2 for ends in sums.ranges.values())
        and bool(sums.columns) == design.is_open
        and len(set(map(tuple, sums.columns))) == len(sums.columns)
        and all(
            column and type(column[0]) is int and 0 <= column[0] < len(variables)
            for column in sums.columns
        )
        and all(len(choices) == len(variables[piece]) for piece, *choices in sums.columns)
    )


@np.errstate(all="ignore")
def _are_sums(sums: _Sums, design: FormulaDesign) -> bool:
    """The kernels trust the sizes of their arrays, and the solver that rows could give these."""
    width = len(sums.columns) + 2 if design.is_open else design.width
    high, low, counted = sums.products.hi, sums.products.lo, sums.counted
    is_whole = (
        all(part.shape == (width, width) and np.isfinite(part).all() for part in (high, low))
        and all(a.shape == (width,) for a in (sums.shift, sums.minimum, sums.maximum))
        and (counted is None or (counted.shape == (2,) and 1 <= counted[0] < 2**63))
        and 0 < sums.n_rows < 2**63
    )
    if not is_whole or sums.shift[0] or not (np.abs(sums.shift) < 1e101).all():
        return False
    # Products of real columns have no negative eigenvalue, beyond the rounding of the raw values.
    raw = np.sqrt(np.abs(high.diagonal()) + sums.shift**2 * abs(high[0, 0])) + 1e-150
    scaled, scaled_low = (np.tril(part) / raw / raw[:, None] for part in (high, low))
    is_bounded = (np.abs(scaled) < 2).all() and (np.abs(scaled_low) < _SLACK).all()
    return bool(is_bounded and high[0, 0] > 0 and np.linalg.eigvalsh(scaled)[0] > -_SLACK)


def _tally(design: FormulaDesign, sums: _Sums, dropped: Dropped, pandas: bool) -> Tally:
    parts = sums.products.hi, sums.products.lo
    labels = tuple((number, tuple(choices)) for number, *choices in sums.columns)
    products = Doubled(*(np.tril(part) + np.tril(part, -1).T for part in parts))
    found = Moments(
        products, sums.shift, sums.minimum, sums.maximum, sums.n_rows, sums.log_weights, labels
    )
    seen = {
        name: dict(zip(sums.levels[name], ranks, strict=True)) for name, ranks in sums.ranks.items()
    }
    return Tally(design, found, Survey(dropped, seen, sums.ranges, sums.counted), pandas)
