"""The model file: versioned, strict JSON. docs/model-file.md describes it."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np

from plumbfit.design import formula as formulas
from plumbfit.design import syntax
from plumbfit.design.base import Design, MatrixDesign
from plumbfit.design.checking import checked_calls
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.layout import MAX_COLUMNS
from plumbfit.errors import (
    ArgumentTypeError,
    MissingFileError,
    ModelFileError,
    PlumbfitError,
    listing,
    printable,
)
from plumbfit.kernels.doubled import Doubled, nearest
from plumbfit.results.atomic import replacing
from plumbfit.results.codec import Malformed, decode, encode
from plumbfit.results.record import Record

FORMAT, VERSION = "plumbfit-model", 1
MAX_BYTES = 2**31

Functions = Mapping[str, Callable[..., Any]]


@dataclass
class _SavedMatrix:
    intercept: bool
    response: str
    n_columns: int
    columns: list[str] | None


@dataclass
class _SavedFormula:
    intercept: bool
    formula: str
    dot: list[str]
    functions: list[str]
    label_columns: list[str]
    date_columns: list[str]
    learned: dict[str, list[float]]
    levels: dict[str, list[Any]]  # text, bools or numbers


def _describe(design: Design) -> _SavedMatrix | _SavedFormula:
    if isinstance(design, MatrixDesign):
        columns = None if design.columns is None else design.names[1:]
        return _SavedMatrix(design.intercept, design.response, design.width - 2, columns)
    assert isinstance(design, FormulaDesign)
    return _SavedFormula(
        design.intercept,
        design.formula.text,
        list(design.formula.others),
        sorted({syntax.function_name(node) or "" for node in design.calls.own}),
        design.label_columns,
        design.date_columns,
        design.calls.states,
        {name: list(levels.labels) for name, levels in design.levels.items()},
    )


def _rebuild(saved: _SavedMatrix | _SavedFormula, functions: Functions) -> Design:
    if isinstance(saved, _SavedMatrix):
        if saved.columns is not None and len(saved.columns) != saved.n_columns:
            raise Malformed("design.columns")
        return MatrixDesign(saved.n_columns, saved.columns, saved.response, saved.intercept)
    formula = formulas.expand(saved.formula, tuple(saved.dot))
    calls = checked_calls(formula, {name: functions[name] for name in saved.functions})
    calls.states = saved.learned
    for node in calls.order:
        state = calls.states.get(calls.label(node), [])
        if not (calls.bases[node].accepts(state) if node in calls.bases else _is_width(state)):
            raise Malformed("design.learned")
    design = FormulaDesign(formula, calls, saved.label_columns, saved.intercept)
    design.date_columns = saved.date_columns
    if not all(0 < len(set(labels)) == len(labels) for labels in saved.levels.values()):
        raise Malformed("design.levels")
    return design.with_levels(saved.levels)


def _is_width(state: list[float]) -> bool:
    return len(state) == 1 and state[0] in range(MAX_COLUMNS + 1)


def _check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(
            f"A model file needs a path, such as 'model.json', not {type(path).__name__}."
        )


def _checksum(content: Mapping[str, Any]) -> str:
    """Of the content, not its layout, so that a file may be reformatted."""
    return f"{zlib.crc32(json.dumps(content, sort_keys=True, separators=(',', ':')).encode()):08x}"


def save(record: Record, path: str | os.PathLike[str]) -> None:
    _check_path(path)
    design = record.design
    content = {
        "format": FORMAT,
        "version": VERSION,
        "names": list(design.names),
        "design": encode(_describe(design)),
        **{field.name: encode(getattr(record, field.name)) for field in fields(record)[1:]},
    }
    content["checksum"] = _checksum(content)
    lines = [
        f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}"
        for key, value in content.items()
    ]
    with replacing(path) as stream:
        stream.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def _read(path: str | os.PathLike[str], title: str) -> dict[str, Any]:
    try:
        file = Path(path).expanduser()
        if file.stat().st_size > MAX_BYTES:
            raise ModelFileError(f"{title} is over {MAX_BYTES >> 30} GiB, too large for a model.")
        data = file.read_bytes()
    except FileNotFoundError:
        raise MissingFileError(f"There is no file {title}. Check the path.") from None
    except OSError as error:
        raise ModelFileError(f"{title} cannot be read: {error.strerror}.") from None
    try:
        content = json.loads(data)
    except (ValueError, RecursionError):
        content = None
        if FORMAT.encode() in data[:100]:
            raise _damaged(title, "it is not whole JSON") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ModelFileError(
            f"{title} is not a plumbfit model. Give a file that save or --save wrote."
        )
    version = content.get("version")
    if type(version) is int and version > VERSION:
        raise ModelFileError(
            f"{title} has format version {version}, which is newer than this release reads "
            f"({VERSION}). Upgrade plumbfit."
        )
    if content.pop("checksum", None) != _checksum(content) or version != VERSION:
        raise _damaged(title, "its content does not match its checksum")
    return content


def _damaged(title: str, reason: str) -> ModelFileError:
    return ModelFileError(f"{title} is damaged: {reason}. Get a new copy, or fit and save again.")


def load(path: str | os.PathLike[str], functions: Functions) -> Record:
    _check_path(path)
    title = printable(path)
    content = _read(path, title)
    try:
        saved = decode(_SavedFormula | _SavedMatrix, content["design"], "design")
        needed = [name for name in getattr(saved, "functions", ()) if name not in functions]
        if needed:
            raise ModelFileError(
                f"{title} uses {listing(needed)}, which a model file holds only by name. Pass it "
                f'again, as in plumbfit.load(path, functions={{"{printable(needed[0])}": ...}}).'
            )
        hints = get_type_hints(Record)
        parts = {f.name: decode(hints[f.name], content[f.name], f.name) for f in fields(Record)[1:]}
        record = Record(_rebuild(saved, functions), **parts)
        _check_shapes(record, content["names"])
    except ModelFileError:
        raise
    except PlumbfitError as error:
        raise _damaged(title, str(error).partition("\n")[0].rstrip(".")) from None
    except (Malformed, KeyError, OverflowError) as error:
        raise _damaged(title, f"{printable(error)} is not as the format says") from None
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
    if not set(record.ranges) <= set(record.design.wants(response=False)) or any(
        len(r) != 2 for r in record.ranges.values()
    ):
        raise Malformed("ranges")
    if (record.loss is None) != (record.settings.loss == "own"):
        raise Malformed("settings.loss")
    if not np.isfinite(extent.lengths[:-1]).all() or (
        solution.root is not None and not np.isfinite(nearest(solution.root)).all()
    ):
        raise Malformed("solution.root")
    for array, shape in sized:
        parts = (array.hi, array.lo) if isinstance(array, Doubled) else (array,)
        if any(np.shape(part) != shape for part in parts):
            raise Malformed("the size of an array")
    if not 0 <= solution.rank <= min(extent.n_rows, width - 1) or not 0 < extent.n_rows < 2**63:
        raise Malformed("solution.rank")
    if solution.residual_norm < 0:
        raise Malformed("solution.residual_norm")
