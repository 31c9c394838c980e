"""Rows that stay on Dask's workers: the work goes to them, and summaries come back.

Work and summaries travel as pickled bytes. No task can then change the input of another, which
would count rows twice when a task is run again after its worker was lost.
"""

from __future__ import annotations

import functools
import pickle
import uuid
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import dask
import numpy as np

from plumbfit.errors import ArgumentTypeError
from plumbfit.sources.base import Batch, MemorySource, RemoteSource, Result
from plumbfit.sources.dask.partitions import Partitions

_FAN_IN = 8  # summaries that one task merges
_STRIDE = 2**40  # between the row numbers of partitions whose lengths are not known

# From one partition of each input, and a way to name its rows, to the columns of a batch.
Read = Callable[[Sequence[Any], Callable[[int], str]], Mapping[Hashable, Any]]


def _in_partition(row: int) -> str:
    return f"row {row % _STRIDE} of partition {row // _STRIDE - 1}"


def _packed(value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except (TypeError, pickle.PicklingError) as error:
        raise ArgumentTypeError(
            f"Your function or loss cannot be sent to Dask's workers ({error}). "
            "Let it refer only to values that can be pickled."
        ) from None


@dataclass(frozen=True)
class _Loader:
    read: Read
    starts: Sequence[int] | None
    width: int
    copies: bool

    def batches(self, number: int, parts: Sequence[Any]) -> Iterator[Batch]:
        start = (number + 1) * _STRIDE if self.starts is None else self.starts[number]
        locate = _in_partition if self.starts is None else "row {}".format
        columns = self.read(parts, lambda row: locate(start + row))
        for batch in MemorySource(columns, len(parts[0])).batches(self.width, self.copies):
            rows = range(start + batch.rows.start, start + batch.rows.stop)
            yield Batch(batch.columns, rows, locate)


@np.errstate(all="ignore")
def _run(job: bytes, number: int, *parts: Any) -> Any:
    loader, task = pickle.loads(job)
    return task(loader.batches(number, parts))


def _summarise(job: bytes, number: int, *parts: Any) -> bytes:
    return _packed(_run(job, number, *parts))


@np.errstate(all="ignore")
def _merge(merge: bytes, *summaries: bytes) -> bytes:
    return _packed(functools.reduce(pickle.loads(merge), map(pickle.loads, summaries)))


def _shared(content: bytes) -> Any:
    """One node of the graph, however many tasks need it."""
    return dask.delayed(content, name=f"plumbfit-work-{uuid.uuid4().hex}")


def _fetch(tasks: Sequence[Any]) -> list[Any]:
    """All that comes back from the workers comes through here."""
    return [pickle.loads(found) for found in dask.compute(*tasks)]


class DaskSource(RemoteSource):
    def __init__(self, inputs: Partitions, read: Read, factors: Mapping[Hashable, int]) -> None:
        self._inputs, self._read, self.factors = inputs, read, factors
        self.stated_rows = None if inputs.starts is None else inputs.starts[-1]

    def __getstate__(self) -> dict[str, Any]:
        """Work refers to its problem, and so to this source, whose graph may hold the data."""
        return {"factors": self.factors}

    def _job(self, task: Callable[[Iterator[Batch]], Any], width: int, copies: bool) -> bytes:
        return _packed((_Loader(self._read, self._inputs.starts, width, copies), task))

    def _tasks(self, job: bytes, numbers: Sequence[int] | None = None) -> list[Any]:
        parts, shared = self._inputs.delayed, _shared(job)
        call = dask.delayed(_summarise, pure=False)
        return [call(shared, k, *parts[k]) for k in numbers or range(len(parts))]

    def batches(self, width: int = 1, copies: bool = False) -> Iterator[Batch]:
        job = self._job(list, width, copies)
        for number in range(len(self._inputs.delayed)):
            yield from _fetch(self._tasks(job, [number]))[0]

    def map(
        self, work: Callable[[Batch], Result], width: int = 1, copies: bool = False
    ) -> Iterator[Result]:
        job = self._job(lambda batches: list(map(work, batches)), width, copies)
        return (result for results in _fetch(self._tasks(job)) for result in results)

    def reduce(
        self,
        work: Callable[[Batch], Result],
        merge: Callable[[Result, Result], Result],
        width: int = 1,
        copies: bool = False,
    ) -> Result:
        """Neighbours merge, in a tree whose shape depends only on the count of partitions."""
        job = self._job(lambda batches: functools.reduce(merge, map(work, batches)), width, copies)
        level, call = self._tasks(job), dask.delayed(_merge, pure=False)
        shared = _shared(_packed(merge))
        while len(level) > 1:
            level = [call(shared, *level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        return _fetch(level)[0]

    def walk(
        self,
        step: Callable[[Result, Batch], Result],
        state: Result,
        width: int = 1,
        until: Callable[[Result], bool] | None = None,
    ) -> Result:
        for number in range(len(self._inputs.delayed)):

            def task(batches: Iterator[Batch], state: Result = state) -> Result:
                return functools.reduce(step, batches, state)

            (state,) = _fetch(self._tasks(self._job(task, width, True), [number]))
            if until is not None and until(state):
                break
        return state

    def column(self, work: Callable[[Batch], Any], width: int, copies: bool) -> Any:
        job = self._job(lambda batches: np.concatenate(list(map(work, batches))), width, copies)
        return self._inputs.column(functools.partial(_run, job))
