"""`fit(X, y)` where y has several columns."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from plumbfit.api.plan import Plan
from plumbfit.api.running import run
from plumbfit.design import setup
from plumbfit.design.base import MatrixDesign
from plumbfit.design.problem import Problem
from plumbfit.design.summed import OneOfSeveral, SharedPass
from plumbfit.kernels.block import DIRECT_TYPES
from plumbfit.results.fit import Fit
from plumbfit.results.fits import ResponseFits
from plumbfit.sources import arrays
from plumbfit.sources.base import MemorySource, Role
from plumbfit.sources.frames import check_aligned, check_length

_MOST_SHARED = 512  # responses in one pass, whose products with each other are wasted


def fit_responses(X: Any, y: Any, columns: Mapping[Hashable, Any], plan: Plan) -> ResponseFits:
    """Each is the fit of that column alone, so a gap in one costs the others no row."""
    intercept, names = plan.intercept is not False, list(columns)
    rows = setup.for_arrays(X, columns[names[0]], plan.sides, intercept)
    source, design = rows.source, rows.design
    assert isinstance(design, MatrixDesign)
    first = Problem(source, design, rows.keys, plan.refuses_missing)

    def design_of(name: Hashable) -> MatrixDesign:
        title = str(name) if hasattr(y, "columns") or isinstance(y, Mapping) else f"y{name}"
        return MatrixDesign(design.width - 2, design.columns, title, intercept)

    def with_columns(values: Mapping[Any, Any]) -> MemorySource:
        assert isinstance(source, MemorySource)
        others = {key: column for key, column in source.columns.items() if key is not Role.Y}
        return type(source)(others | dict(values), source.n_rows, source.locate)

    if not isinstance(source, MemorySource):
        sources = (
            setup.for_arrays(X, columns[name], plan.sides, intercept).source for name in names
        )
        problems = [
            first.on(own, design_of(name)) for own, name in zip(sources, names, strict=True)
        ]
        return ResponseFits([Fit(run(problem, plan, False)) for problem in problems])

    what = {name: f"column {name!r} of y" for name in names}
    check_aligned({what[name]: column for name, column in columns.items()}, rows.index, "X")
    values = [arrays.read_vector(columns[name], what[name]) for name in names]
    for name, column in zip(names, values, strict=True):
        check_length(len(column), what[name], source.n_rows, "X")
    problems = [
        first.on(with_columns({Role.Y: column}), design_of(name))
        for name, column in zip(names, values, strict=True)
    ]
    is_matrix = type(y) is np.ndarray and y.dtype in DIRECT_TYPES
    for start in () if first.is_sparse else range(0, len(names), _MOST_SHARED):
        some = range(start, min(start + _MOST_SHARED, len(names)))
        parts = [y[:, start : some.stop]] if is_matrix else islice(values, start, some.stop)
        joint = with_columns({(Role.Y, j): part for j, part in enumerate(parts, start)})
        shared = SharedPass(first, joint, len(some))
        for j in some:
            problems[j] = OneOfSeveral(problems[j], shared, j - start)
    return ResponseFits([Fit(run(problem, plan, rows.index is not None)) for problem in problems])
