"""Cut Dask collections, and arrays beside them, into partitions that hold the same rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import dask
import numpy as np

from plumbfit.errors import ArgumentTypeError, DataError, count
from plumbfit.kernels.threads import cached_property
from plumbfit.sources.frames import check_aligned, check_length, is_dask

_SAME_ROWS = "Take both from one Dask frame, or use arrays with known chunk sizes."


def is_array(values: Any) -> bool:
    return hasattr(values, "chunks") and is_dask(values)


def _row_chunks(values: Any) -> tuple[int, ...] | None:
    return values.chunks[0] if is_array(values) and not math.isnan(values.shape[0]) else None


def _n_partitions(values: Any) -> int:
    return values.numblocks[0] if is_array(values) else values.npartitions


def _delayed(values: Any) -> list[Any]:
    if is_array(values):
        return list(values.to_delayed(optimize_graph=False).ravel())
    # Tuning would join the partitions of a narrow selection, and differently for X and y. Fusing
    # would compute twice what they share.
    with dask.config.set({"optimization.tune.active": False}):
        return values.optimize(fuse=False).to_delayed(optimize_graph=False)


def check_pairing(names: Sequence[str], parts: Sequence[Any], locate: Callable[[int], str]) -> None:
    """On a worker: the same partition of each input must hold the same rows."""
    for name, part in zip(names, parts, strict=True):
        if len(part) != len(parts[0]):
            raise DataError(
                f"From {locate(0)} on, {names[0]} has {count(len(parts[0]), 'row')} in its "
                f"partition, but {name} has {len(part):,}. {_SAME_ROWS}"
            )
    check_aligned(dict(zip(names, parts, strict=True)))


def _as_series(part: Any, *others: Any, run: Any, partition_info: Any = None) -> Any:
    import pandas as pd

    return pd.Series(run(partition_info["number"], part, *others), part.index)


class Partitions:
    """The first input, which is a Dask collection, says where the others are cut."""

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        (self._owner, first), *others = inputs.items()
        self._chunks = _row_chunks(first)
        self.starts = None if self._chunks is None else [0, *accumulate(self._chunks)]
        self._first = first.rechunk({1: -1}) if is_array(first) and first.ndim == 2 else first
        self._all = [self._first, *(self._cut(name, values) for name, values in others)]

    def _cut(self, name: str, values: Any) -> Any:
        if self._chunks is not None and (not is_dask(values) or _row_chunks(values) is not None):
            import dask.array as da

            values = values if is_dask(values) else np.asanyarray(values)
            if not values.ndim:
                raise ArgumentTypeError(f"{name} must have one value for each row.")
            check_length(len(values), name, sum(self._chunks), self._owner)
            chunks = (self._chunks, *values.shape[1:])
            if is_dask(values):
                return values.rechunk(chunks)
            return da.from_array(values, chunks, name=False, asarray=False)
        if not is_dask(values):
            raise ArgumentTypeError(
                f"{self._owner} is in Dask partitions of unknown length, so {name} cannot be "
                f"matched to its rows. Make {name} a column of the same Dask frame."
            )
        if _n_partitions(values) != _n_partitions(self._first):
            raise DataError(
                f"{self._owner} has {count(_n_partitions(self._first), 'partition')}, but {name} "
                f"has {_n_partitions(values):,}. {_SAME_ROWS}"
            )
        return values.rechunk({1: -1}) if is_array(values) and values.ndim == 2 else values

    @cached_property
    def delayed(self) -> list[tuple[Any, ...]]:
        """For each partition, its part of each input."""
        return list(zip(*map(_delayed, self._all), strict=True))

    def column(self, run: Callable[..., Any]) -> Any:
        """A lazy series or array like the first input, of `run(number, *parts)` on each part."""
        if not any(map(is_array, self._all)):
            first, *others = self._all
            return first.map_partitions(_as_series, *others, run=run, meta=(None, "f8"))
        import dask.array as da

        call = dask.delayed(run, pure=False)
        sizes = self._chunks or [math.nan] * len(self.delayed)
        return da.concatenate(
            [
                da.from_delayed(call(number, *parts), (size,), np.float64)
                for number, (size, parts) in enumerate(zip(sizes, self.delayed, strict=True))
            ]
        )
