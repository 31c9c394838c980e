"""Tables for the caller: pandas if pandas came in, else polars."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any


def named_table(key: str, names: Sequence[str], columns: Mapping[str, Any], pandas: bool) -> Any:
    """A row for each name, which pandas has as its index and polars as its first column."""
    if pandas and importlib.util.find_spec("pandas"):  # a loaded model may have moved house
        import pandas as pd

        return pd.DataFrame(columns, index=pd.Index(names, name=key))
    import polars as pl

    return pl.DataFrame({key: list(names), **columns})


def keyed_table(keys: Mapping[str, Any], columns: Mapping[str, Any], pandas: bool) -> Any:
    """As `named_table`, for any number of keys."""
    if not pandas:
        return row_table({**keys, **columns}, None)
    import pandas as pd

    return pd.DataFrame({**keys, **columns}).set_index(list(keys))


def row_table(columns: Mapping[str, Any], index: Any) -> Any:
    """A row for each input row. `index` is the caller's, if pandas came in."""
    if index is not None:
        import pandas as pd

        return pd.DataFrame(columns, index=index, copy=False)
    import polars as pl

    return pl.DataFrame(
        [
            pl.Series(name, values.tolist() if values.dtype == object else values, strict=False)
            for name, values in columns.items()
        ]
    )


def distinct(names: list[str]) -> list[str]:
    """A name that is taken gets a number, so that no column is lost."""
    taken: dict[str, None] = {}
    for name in names:
        new, number = name, 1
        while new in taken:
            number += 1
            new = f"{name}_{number}"
        taken[new] = None
    return list(taken)
