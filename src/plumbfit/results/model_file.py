"""The model file: a fit's record as JSON. docs/model-file.md describes it."""

from __future__ import annotations

import os
from dataclasses import fields
from typing import Any

import numpy as np

from plumbfit.kernels.doubled import Array, Doubled
from plumbfit.results import documents, saved_design
from plumbfit.results.codec import Malformed, decode, encode, field_types
from plumbfit.results.record import Record
from plumbfit.results.saved_design import Functions, SavedFormula, SavedMatrix
from plumbfit.solvers.solution import Dependence

KIND = documents.Kind("plumbfit-model", 2, "model", "save or --save")
_MOST_INFLATION = 1e100  # of a standard error; a column counts as dependent far sooner


def save(record: Record, path: str | os.PathLike[str]) -> None:
    content = {
        "names": list(record.design.names),
        "design": encode(saved_design.describe(record.design)),
        **{field.name: encode(getattr(record, field.name)) for field in fields(record)[1:]},
    }
    documents.write(KIND, content, path)


def _from_version_1(content: dict[str, Any]) -> None:
    """It had no penalties and no absorbed effects."""
    content["penalty"] = content["relation"] = None
    if isinstance(content["design"], dict) and "formula" in content["design"]:
        content["design"]["absorbed"] = None


def load(path: str | os.PathLike[str], functions: Functions) -> Record:
    with documents.reading(KIND, path) as (content, version):
        if version == 1:
            _from_version_1(content)
        saved = decode(SavedFormula | SavedMatrix, content["design"], "design")
        design, hints = saved_design.rebuild(saved, functions), field_types(Record)
        parts = {f.name: decode(hints[f.name], content[f.name], f.name) for f in fields(Record)[1:]}
        record = Record(design, **parts)
        _check_shapes(record, content["names"])
        _check_values(record)
    return record


def _check_shapes(record: Record, names: Any) -> None:
    """The kernels trust the sizes of their arrays, so these must agree with the design."""
    solution, width = record.solution, record.design.width
    dependence, extent = solution.dependence, solution.extent
    if not isinstance(names, list) or len(names) != width - 1 or names != record.design.names:
        raise Malformed("names")
    by_position = (
        solution.residual.shift,
        solution.residual.coef,
        extent.minimum,
        extent.maximum,
        extent.lengths,
    )
    sized: list[tuple[Any, tuple[int, ...]]] = [(a, (width,)) for a in by_position]
    sized += [(a, (width - 1,)) for a in (solution.coef, solution.unit_stderr)]
    if solution.root is not None:
        sized.append((solution.root, (len(Doubled.of(solution.root).hi), width - 1)))
    if dependence is not None:
        vectors = [a for probe in dependence.probes for a in (probe.shift, probe.coef)]
        sized += [(a, (width - 1,)) for a in (dependence.undetermined, *vectors)]
        inside = [len(g) and 0 <= g.min() <= g.max() < width - 1 for g in dependence.groups]
        if not (dependence.probes and inside and all(inside)):
            raise Malformed("solution.dependence")
        if dependence.null is not None:
            sized.append((dependence.null, (len(dependence.null), width - 1)))
    if (covariance := record.covariance) is not None:
        if covariance.middle is not None:
            sized.append((covariance.middle, (solution.rank, solution.rank)))
        if covariance.lost is not None:
            sized.append((covariance.lost, (max(1, len(covariance.lost)), solution.rank)))
    if record.outcome is not None and (history := record.outcome.history) is not None:
        sized += [
            (a, (max(1, len(history.weights)),))
            for a in (history.step, history.loss, history.gradient_norm)
        ]
    if record.penalty is not None and (path := record.penalty.path) is not None:
        steps = max(1, len(path.values))
        sized += [(a, (steps,)) for a in (path.values, path.error, path.error_stderr)]
        sized.append((path.coef, (steps, width - 2 + record.design.intercept)))
    if record.penalty is not None and (unequal := record.penalty.unequal):
        sized.append((np.array([j for j in unequal if 0 < j < width - 1]), (2,)))
    if (relation := record.relation) is not None:
        effects = record.design.absorbed.effects if record.design.absorbed else []
        if not effects or len(relation.levels) != len(effects):
            raise Malformed("relation")
        sized += [(a, (width - 1,)) for a in (relation.terms.shift, relation.terms.coef)]
        sized += [(a, e.values.shape) for a, e in zip(relation.levels, effects, strict=True)]
    if not set(record.ranges) <= set(record.design.wants(response=False)) or any(
        len(r) != 2 for r in record.ranges.values()
    ):
        raise Malformed("ranges")
    if (record.loss is None) != (record.settings.loss == "own"):
        raise Malformed("settings.loss")
    for array, shape in sized:
        parts = (array.hi, array.lo) if isinstance(array, Doubled) else (array,)
        if any(np.shape(part) != shape for part in parts):
            raise Malformed("the size of an array")


@np.errstate(all="ignore")
def _check_values(record: Record) -> None:
    """What every fit has, and its methods rely on: they divide by these, and take their roots."""
    solution, extent = record.solution, record.solution.extent
    lengths = extent.lengths[:-1]
    path = None if record.penalty is None else record.penalty.path
    middle = None if record.covariance is None else record.covariance.middle
    rules = {
        "solution.rank": 0 <= solution.rank <= min(extent.n_rows, len(solution.coef)),
        "solution.extent.n_rows": 0 < extent.n_rows < 2**63,
        "solution.extent.total_weight": not extent.total_weight <= 0,
        "solution.extent.lengths": ((lengths >= 0) & (lengths < np.inf)).all(),
        "solution.residual_norm": not solution.residual_norm < 0,
        "solution.residual": _is_finite(solution.residual.coef),
        "solution.residual.shift": np.isfinite(solution.residual.shift).all(),
        "solution.root": solution.root is None or _is_root(record, Doubled.of(solution.root)),
        "solution.dependence": solution.dependence is None or _is_dependence(solution.dependence),
        "solution.unit_stderr": not (solution.unit_stderr < 0).any(),
        "solution.digits": not solution.digits < 0,
        "covariance.middle": middle is None or _is_middle(middle),
        "n_used": 0 < record.n_used <= extent.n_rows,
        "outcome.objective": record.outcome is None or not record.outcome.objective < 0,
        "penalty.path.error": path is None or not (path.error < 0).any(),
    }
    for place, holds in rules.items():
        if not holds:
            raise Malformed(place)


def _is_finite(values: Doubled) -> bool:
    """And with a low part that is the smaller one."""
    return bool(np.abs(values.lo).max(initial=0) <= np.abs(values.hi).max(initial=0) < np.inf)


def _is_middle(middle: Array) -> bool:
    """Without residual degrees of freedom, it is NaN throughout."""
    return bool(np.isfinite(np.abs(middle).sum()) or np.isnan(middle).all())


def _may_be_independent(rows: Array) -> bool:
    """As far as their zeros tell. Arithmetic could refuse a true fit that is ill conditioned."""
    if not rows.size:
        return not len(rows)
    filled = rows != 0
    ends = np.sort(rows.shape[1] - filled[:, ::-1].argmax(axis=1))
    has_room = (ends > np.arange(len(rows))).all()  # k rows need k columns
    return bool(np.isfinite(rows).all() and filled.any(axis=1).all() and has_room)


def _is_dependence(dependence: Dependence) -> bool:
    if (null := dependence.null) is None:
        return True
    takes_part = np.count_nonzero(null[:, 1:][:, dependence.undetermined[1:]], axis=0)
    return _may_be_independent(null) and bool(takes_part.all())


def _is_root(record: Record, root: Doubled) -> bool:
    solution = record.solution
    rows = root.hi[root.hi.any(axis=1)]
    is_bounded = (np.abs(rows) * solution.extent.lengths[:-1] < _MOST_INFLATION).all()
    has_errors = (rows.any(axis=0) | ~(solution.unit_stderr > 0))[1:].all()
    is_whole = len(rows) == solution.rank and has_errors
    terms = rows if record.design.intercept else rows[:, 1:]
    return bool(_is_finite(root) and is_bounded and is_whole and _may_be_independent(terms))
