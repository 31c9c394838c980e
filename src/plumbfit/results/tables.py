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


def row_table(columns: Mapping[str, Any], index: Any) -> Any:
    """A row for each input row. `index` is the caller's, if pandas came in."""
    if index is not None:
        import pandas as pd

        return pd.DataFrame(columns, index=index, copy=False)
    import polars as pl

    return pl.DataFrame(columns)
