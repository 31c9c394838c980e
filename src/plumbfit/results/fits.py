"""Many fits of one model: by group, by window, or for several responses."""

from __future__ import annotations

import copy
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from plumbfit.design.setup import for_new_rows
from plumbfit.errors import count, listing, printable, quoted, suggestion
from plumbfit.inference import distributions
from plumbfit.kernels.doubled import Array, Indices
from plumbfit.kernels.threads import cached_property
from plumbfit.results import prediction, summary
from plumbfit.results.fit import Fit
from plumbfit.results.fit_arrays import STATUSES, TOO_FEW, FitArrays
from plumbfit.results.tables import distinct, keyed_table
from plumbfit.sources.arrays import joined
from plumbfit.sources.base import Batch
from plumbfit.sources.options import read_options

_SHOWN_FITS, _SHOWN_TERMS = 10, 5


@dataclass(frozen=True, slots=True)
class Heading:
    """What all the fits have in common."""

    title: str
    names: Sequence[str]
    dropped: dict[str, Any]
    pandas: bool


def frozen(array: Any) -> Any:
    view = array.view()
    view.setflags(write=False)
    return view


def _texts(values: Any, shown: Sequence[int]) -> list[str]:
    """Times share the coarsest unit that loses nothing, so that they line up."""
    some = [values[k] for k in shown]
    if not some or not isinstance(some[0], np.datetime64):
        return list(map(str, some))
    times = np.array(some)
    known = times[~np.isnat(times)]
    units = (u for u in ("D", "m", "s", "ms", "us") if (known.astype(f"M8[{u}]") == known).all())
    unit: Any = next(units, "ns")
    return [re.sub(r"(?<=\d)T", " ", text) for text in np.datetime_as_string(times, unit)]


class Fits(ABC):
    """Immutable. Arrays have an entry or a row for each fit, in columns that follow `names`."""

    _noun = "fit"
    _heading: Heading
    _estimates: FitArrays
    _keys: Mapping[str, Any]

    def __init__(self, heading: Heading, estimates: FitArrays, keys: Mapping[str, Any]) -> None:
        vars(self).update(_heading=heading, _estimates=estimates, _keys=keys)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("Fits cannot be changed. Fit again for new ones.")

    __delattr__ = __setattr__

    @property
    def names(self) -> list[str]:
        return list(self._heading.names)

    @property
    def keys(self) -> dict[str, Any]:
        """What tells the fits apart: for each `by` column, or for "response", an array."""
        return {name: frozen(values) for name, values in self._keys.items()}

    @property
    def times(self) -> tuple[str, Any] | None:
        """For rolling fits `on` a column, its name and its values. Dates are in UTC."""
        return None

    @property
    def _labels(self) -> dict[str, Any]:
        return self.keys | dict([self.times] if self.times else [])

    @property
    def dropped(self) -> dict[str, Any]:
        """How many rows were left out, as for a `Fit`, and for being in `no_group`."""
        return copy.deepcopy(self._heading.dropped)

    def __len__(self) -> int:
        return len(self._estimates.r2)

    @property
    def coef(self) -> Array:
        return frozen(self._estimates.coef)

    @property
    def stderr(self) -> Array:
        return frozen(self._estimates.stderr)

    @property
    def r2(self) -> Array:
        return frozen(self._estimates.r2)

    @property
    def sigma(self) -> Array:
        return frozen(self._estimates.sigma)

    @property
    def nobs(self) -> Indices:
        return frozen(self._estimates.nobs)

    @property
    def df_resid(self) -> Array:
        found = self._estimates
        return np.where(found.status() == TOO_FEW, np.nan, found.nobs - found.rank)

    @property
    def _df(self) -> Array:
        given = self._estimates.df_inference
        return (self.df_resid if given is None else given)[:, None]

    @cached_property
    def _status(self) -> Any:
        return np.array(STATUSES, dtype=object)[self._estimates.status()]

    @property
    def status(self) -> Any:
        """One of "ok", "too few rows", "collinear", "no residual df", "out of range", "failed"."""
        return frozen(self._status)

    @property
    @np.errstate(all="ignore")
    def tvalues(self) -> Array:
        """NaN for an exact fit, in which a coefficient may be nothing but rounding."""
        return np.where(self.stderr > 0, self.coef / self.stderr, np.nan)

    @property
    def pvalues(self) -> Array:
        return distributions.t_pvalue(self.tvalues, self._df)

    def conf_int(self, level: float = 0.95) -> Array:
        """For each fit and coefficient, a lower and an upper bound."""
        distributions.check_level(level)
        values, codes = np.unique(self._df, return_inverse=True)
        reach = distributions.t_critical(level, values)[codes].reshape(-1, 1) * self.stderr
        return np.stack([self.coef - reach, self.coef + reach], axis=-1)

    def _columns(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keys and the results, under names that do not clash."""
        keys = self._labels
        errors = [f"{name}_stderr" for name in self.names]
        names = distinct([*keys, *self.names, *errors, "r2", "sigma", "nobs", "status"])
        values = [*keys.values(), *self.coef.T, *self.stderr.T]
        values += [self.r2, self.sigma, self.nobs, self.status]
        pairs = list(zip(names, values, strict=True))
        return dict(pairs[: len(keys)]), dict(pairs[len(keys) :])

    def table(self) -> Any:
        """A row for each fit: its keys, coefficients, errors, R², sigma, row count and status."""
        return keyed_table(*self._columns(), self._heading.pandas)

    def _summary(self, most_fits: int | None, most_terms: int | None) -> summary.Summary:
        shown: Sequence[int] = range(len(self))
        if most_fits is not None and len(self) > most_fits:
            shown = [*shown[: most_fits // 2], -1, *shown[-(most_fits // 2) :]]
        keys, names = self._labels or {"row": range(len(self))}, self.names[:most_terms]
        table = [[printable(text) for text in (", ".join(keys), *names, "R²", "rows", "status")]]
        for k, *texts in zip(shown, *(_texts(v, shown) for v in keys.values()), strict=True):
            label = printable(", ".join(texts))
            r2 = f"{self.r2[k]:.4f}" if math.isfinite(self.r2[k]) else "NaN"
            cells = [*map(summary.number, self.coef[k, :most_terms]), r2, f"{self.nobs[k]:,}"]
            table.append(
                [label, *cells, self.status[k]] if k >= 0 else ["..."] + [""] * (len(cells) + 1)
            )
        if np.isnan(self.r2).all():  # as for any other loss
            table = [[*row[:-3], *row[-2:]] for row in table]
        tally = np.bincount(self._estimates.status(), minlength=len(STATUSES))
        states = listing(f"{n:,} {name}" for name, n in zip(STATUSES, tally, strict=True) if n)
        facts = f"{count(len(self), self._noun)}: {states or 'none'}"
        if reasons := summary.left_out(self.dropped).removeprefix("; "):
            facts += f". Rows: {reasons}"
        notes = []
        if len(names) < len(self.names):
            notes.append(f"{count(len(self.names) - len(names), 'more term')} not shown")
        return summary.Summary(printable(self._heading.title), facts, table, notes, ())

    def summary(self) -> summary.Text:
        """Every fit's coefficients. `table` has their standard errors too."""
        return summary.as_text(self._summary(None, None))

    def __repr__(self) -> str:
        return str(summary.as_text(self._summary(_SHOWN_FITS, _SHOWN_TERMS)))

    def _repr_html_(self) -> str:
        return summary.as_html(self._summary(_SHOWN_FITS, summary.SHORT))

    @abstractmethod
    def predict(self, new: Any, **reading: Any) -> Array: ...


class ResponseFits(Fits):
    """One fit for each column of y. `fits[j]` and `fits["name"]` are whole `Fit`s."""

    _noun = "response"
    _fits: tuple[Fit, ...]

    def __init__(self, fits: Sequence[Fit]) -> None:
        first = fits[0]
        keys = {"response": np.array([fit.response for fit in fits], dtype=object)}
        dropped = first.dropped if all(fit.dropped == first.dropped for fit in fits) else {}
        title, pandas = summary.method_name(first._record), first._record.settings.pandas
        estimates = FitArrays.of(fits, len(first.names))
        super().__init__(Heading(f"{title}: y on X", first.names, dropped, pandas), estimates, keys)
        vars(self).update(_fits=tuple(fits))

    def __getitem__(self, which: int | str) -> Fit:
        if not isinstance(which, str):
            return self._fits[which]
        names = self.keys["response"].tolist()
        if which not in names:
            raise KeyError(f"There is no response {quoted(which)}. {suggestion(which, names)}")
        return self._fits[names.index(which)]

    def __iter__(self) -> Iterator[Fit]:
        return iter(self._fits)

    @np.errstate(all="ignore")
    def predict(self, new: Any, **reading: Any) -> Array:
        """A row for each row of `new`, and a column for each response."""
        design = self._fits[0]._record.design
        source = for_new_rows(design, new, {}, read_options(reading, self.predict)).source
        lines = [(fit._record, fit._predictor) for fit in self._fits]
        if any(record.solution.dependence for record, _ in lines):  # each may have to warn
            return np.array([prediction.on_source(*line, source) for line in lines]).T

        def work(batch: Batch) -> Array:
            return np.array([prediction.on_batch(*line, batch).values for line in lines]).T

        return joined(list(source.map(work, design.width, copies=True)))
