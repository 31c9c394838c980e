"""The cells that plumbfit reads from a table, as plain lists."""

from plumbfit.sources.base import Categories, Want
from plumbfit.sources.options import ReadOptions
from plumbfit.sources.tables import open_table


def cells(data, names=("x", "y"), want=Want.ANY, **options):
    """A list for each name, with None for a missing value."""
    table = open_table(data, ReadOptions(**options), names)
    found = {name: [] for name in names}
    for batch in table.select(dict.fromkeys(names, want), {}).batches():
        for name, column in batch.columns.items():
            if isinstance(column, Categories):
                found[name] += [None if code < 0 else column.labels[code] for code in column.codes]
            else:
                found[name] += [value if value == value else None for value in column[:].tolist()]
    return list(found.values())
