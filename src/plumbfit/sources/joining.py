"""Join small batches that follow one another."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator, Sequence

from plumbfit.sources.base import Batch
from plumbfit.sources.collecting import joined_column


def in_runs(batches: Iterable[Batch], least_rows: int) -> Iterator[Batch]:
    """The same rows, in batches of which only the last has fewer than `least_rows`."""
    run: list[Batch] = []
    for batch in batches:
        run.append(batch)
        if batch.rows.stop - run[0].rows.start >= least_rows:
            yield _joined(run)
            run = []
    if run:
        yield _joined(run)


def _joined(run: Sequence[Batch]) -> Batch:
    run = [batch for batch in run if len(batch.rows)] or run[:1]
    if len(run) == 1:
        return run[0]
    starts, locators = [batch.rows.start for batch in run], [batch.locate for batch in run]
    return Batch(
        {key: joined_column([batch.columns[key] for batch in run]) for key in run[0].columns},
        range(starts[0], run[-1].rows.stop),
        lambda row: locators[bisect.bisect_right(starts, row) - 1](row),
    )
