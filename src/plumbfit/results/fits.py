"""Many fits of one model: by group, by window, or for several responses."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from plumbfit.errors import count, listing, printable, quoted, suggestion
from plumbfit.inference import distributions
from plumbfit.kernels.doubled import Array, Indices
from plumbfit.results import summary
from plumbfit.results.fit import Fit
from plumbfit.results.tables import distinct, keyed_table, row_table

STATUSES = ("ok", "too few rows", "collinear", "no residual df", "out of range", "failed")
OK, TOO_FEW, COLLINEAR, NO_DF, OUT_OF_RANGE, FAILED = range(len(STATUSES))

_SHOWN_FITS, _SHOWN_TERMS = 10, 5


@dataclass(slots=True)
class Estimates:
    """One entry, or one row, for each fit."""

    coef: Array
    stderr: Array
    r2: Array
    sigma: Array
    nobs: Indices
    rank: Array  # NaN where there is no fit
    status: Indices | None = None  # if it does not follow from the counts
    df_inference: Array | None = None  # if not the residual degrees of freedom

    @staticmethod
    def of(fits: Sequence[Fit | None], n_coef: int) -> Estimates:
        """None stands for a fit that failed."""

        def gather(name: str, *shape: int) -> Array:
            absent = np.full(shape, np.nan)
            values = [absent if fit is None else getattr(fit, name) for fit in fits]
            return np.array(values, dtype=np.float64).reshape(len(fits), *shape)

        found = Estimates(
            gather("coef", n_coef),
            gather("stderr", n_coef),
            gather("r2"),
            gather("sigma"),
            np.nan_to_num(gather("nobs")).astype(np.int64),
            gather("rank"),
        )
        is_open = [fit is not None and fit._record.solution.dependence is not None for fit in fits]
        found.status = np.select(
            [np.isnan(found.rank), np.array(is_open, dtype=np.bool_), gather("df_resid") == 0],
            [FAILED, COLLINEAR, NO_DF],
            OK,
        )
        found.df_inference = gather("df_inference")
        return found


def _frozen(array: Any) -> Any:
    view = array.view()
    view.setflags(write=False)
    return view


class Fits(ABC):
    """Arrays have one entry, or one row, for each fit. Columns are in the order of `names`.

    Attributes:
        names: Of the coefficients.
        keys: What tells the fits apart: for each `by` column, or for "response", a label for each.
        times: For rolling fits `on` a column, its name and its values.
        dropped: How many rows were left out, as for a `Fit`.
    """

    times: tuple[str, Any] | None = None
    _noun = "fit"
    _index: Any = None  # where each fit belongs to a row of a pandas frame

    def __init__(
        self,
        title: str,
        names: Sequence[str],
        estimates: Estimates,
        keys: Mapping[str, Any],
        dropped: Mapping[str, Any],
        pandas: bool,
    ) -> None:
        self.names, self.keys, self.dropped = list(names), dict(keys), dict(dropped)
        self._title, self._estimates, self._pandas = title, estimates, pandas

    def __len__(self) -> int:
        return len(self._estimates.r2)

    @property
    def coef(self) -> Array:
        return _frozen(self._estimates.coef)

    @property
    def stderr(self) -> Array:
        return _frozen(self._estimates.stderr)

    @property
    def r2(self) -> Array:
        return _frozen(self._estimates.r2)

    @property
    def sigma(self) -> Array:
        return _frozen(self._estimates.sigma)

    @property
    def nobs(self) -> Indices:
        return _frozen(self._estimates.nobs)

    @property
    def df_resid(self) -> Array:
        return np.where(self._codes == TOO_FEW, np.nan, self.nobs - self._estimates.rank)

    @property
    def _df(self) -> Array:
        given = self._estimates.df_inference
        return (self.df_resid if given is None else given)[:, None]

    @cached_property
    def _codes(self) -> Indices:
        found, full = self._estimates, len(self.names)
        if found.status is not None:
            return found.status
        is_few = (found.nobs < full) | (found.rank < 0)
        faults = [is_few, np.isnan(found.rank), found.rank < full, found.nobs == full]
        return np.select(faults, [TOO_FEW, OUT_OF_RANGE, COLLINEAR, NO_DF], OK)

    @cached_property
    def status(self) -> Any:
        """ "ok", "too few rows", "collinear", "no residual df", "out of range" or "failed"."""
        return _frozen(np.array(STATUSES, dtype=object)[self._codes])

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
        reach = distributions.t_critical(level, values)[codes] * self.stderr
        return np.stack([self.coef - reach, self.coef + reach], axis=-1)

    def _columns(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keys and the results, under names that do not clash."""
        keys = self.keys | dict([self.times] if self.times else [])
        errors = [f"{name}_stderr" for name in self.names]
        names = distinct([*keys, *self.names, *errors, "r2", "sigma", "nobs", "status"])
        values = [*keys.values(), *self.coef.T, *self.stderr.T]
        values += [self.r2, self.sigma, self.nobs, self.status]
        pairs = list(zip(names, values, strict=True))
        return dict(pairs[: len(keys)]), dict(pairs[len(keys) :])

    def table(self) -> Any:
        """A row for each fit: its keys, coefficients, errors, R², sigma, row count and status."""
        keys, results = self._columns()
        if self._index is not None:
            return row_table(keys | results, self._index)
        return keyed_table(keys, results, self._pandas)

    def _summary(self, most_fits: int | None, most_terms: int | None) -> summary.Summary:
        shown: Sequence[int] = range(len(self))
        if most_fits is not None and len(self) > most_fits:
            shown = [*shown[: most_fits // 2], -1, *shown[-(most_fits // 2) :]]
        keys, names = self._columns()[0] or {"row": range(len(self))}, self.names[:most_terms]
        table = [[printable(text) for text in (", ".join(keys), *names, "R²", "rows", "status")]]
        for k in shown:
            label = printable(", ".join(str(values[k]) for values in keys.values()))
            r2 = f"{self.r2[k]:.4f}" if math.isfinite(self.r2[k]) else "NaN"
            cells = [*map(summary.number, self.coef[k, :most_terms]), r2, f"{self.nobs[k]:,}"]
            table.append(
                [label, *cells, self.status[k]] if k >= 0 else ["..."] + [""] * (len(cells) + 1)
            )
        tally = np.bincount(self._codes, minlength=len(STATUSES))
        states = listing(f"{n:,} {name}" for name, n in zip(STATUSES, tally, strict=True) if n)
        facts = f"{count(len(self), self._noun)}: {states or 'none'}"
        notes = []
        if len(names) < len(self.names):
            notes.append(f"{count(len(self.names) - len(names), 'more term')} not shown")
        return summary.Summary(
            printable(self._title), facts + summary.left_out(self.dropped), table, notes, ()
        )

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

    def __init__(self, fits: Sequence[Fit]) -> None:
        first, self._fits = fits[0], tuple(fits)
        keys = {"response": np.array([fit.response for fit in fits], dtype=object)}
        dropped = first.dropped if all(fit.dropped == first.dropped for fit in fits) else {}
        title, pandas = summary.method_name(first._record), first._record.settings.pandas
        estimates = Estimates.of(fits, len(first.names))
        super().__init__(f"{title}: y on X", first.names, estimates, keys, dropped, pandas)

    def __getitem__(self, which: int | str) -> Fit:
        if not isinstance(which, str):
            return self._fits[which]
        names = self.keys["response"].tolist()
        if which not in names:
            raise KeyError(f"There is no response {quoted(which)}. {suggestion(which, names)}")
        return self._fits[names.index(which)]

    def __iter__(self) -> Iterator[Fit]:
        return iter(self._fits)

    def predict(self, new: Any, **reading: Any) -> Array:
        """A row for each row of `new`, and a column for each response."""
        return np.array([fit.predict(new, **reading) for fit in self._fits]).T
