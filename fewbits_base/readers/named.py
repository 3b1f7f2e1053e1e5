"""Find a network's features in a table by their names.

A column of numbers is one feature, under its own name. A column of categories is one 0/1 feature for each of them,
called `column=category`, and `column=` is 1 where the column has no value. The names alone thus encode a new table.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fewbits_base.errors import InputError
from fewbits_base.readers.cells import Feature, encode, read_numbers
from fewbits_base.readers.checks import listing
from fewbits_base.readers.table import BadColumns, Table


def features_by_name(
    table: Table, names: Sequence[str], missing: str = "fill", decimal: str | None = None
) -> NDArray[np.float64]:
    """A row of the features `names` for each row of the table, with NaN for a missing number."""
    found = {name: find_feature(table, name) for name in names}
    if absent := [name.split("=")[0] or name for name, feature in found.items() if feature is None]:
        raise InputError(
            f"{table.source} lacks the column(s) {listing(dict.fromkeys(absent))} that the network needs, "
            f"and has {listing(table.names)}; add or rename them in the header"
        )
    features = [feature for name in names if (feature := found[name])]
    numeric = Counter(column for column, category in features if category is None)
    if shared := [table.names[column] for column, count in numeric.items() if count > 1]:
        raise InputError(
            f"{table.source}: {listing(shared)} fits more than one feature; spell the names as {listing(names)}"
        )
    numbers = read_numbers(table, numeric, decimal, bad := BadColumns(table))
    bad.refuse()
    x = encode(table, features, numbers, missing)
    for row in np.flatnonzero(np.isnan(x[:, [category is None for _, category in features]]).all(axis=1)):
        if not any(table.columns[column][row] for column, category in features if category is not None):
            raise InputError(f"{table.row(int(row))}: every feature is missing; complete or delete the line")
    return x


def readings(name: str) -> list[tuple[str, str | None]]:
    """Each way to read a feature's name: as that of a column, or as `column=category`. The longest column is first."""
    return [(name, None), *((name[:at], name[at + 1 :]) for at in range(len(name) - 1, 0, -1) if name[at] == "=")]


def find_feature(table: Table, name: str) -> Feature | None:
    return next(((i, category) for column, category in readings(name) if (i := table.find(column)) is not None), None)


def source_columns(names: Sequence[str]) -> list[str]:
    """The columns that features come from, in order.

    >>> source_columns(["age", "sex=f", "sex=m", "sex="])
    ['age', 'sex']
    """
    return list(dict.fromkeys(readings(name)[-1][0] for name in names))
