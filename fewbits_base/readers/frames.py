"""A data frame of pandas or Polars as a table. Neither is imported: a frame is whatever has named columns."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from fewbits_base.errors import InputError
from fewbits_base.readers.checks import check_bytes, listing
from fewbits_base.readers.table import Table
from fewbits_base.readers.text import tidy

_NO_VALUE = ("None", "nan", "<NA>", "NaT")  # how the missing values of NumPy, pandas and Polars print


def is_frame(value: object) -> bool:
    """Whether `value` has columns by name."""
    if type(value).__name__ == "LazyFrame":
        raise InputError("a LazyFrame holds no rows yet; call its collect() first")
    return not isinstance(value, Table) and hasattr(value, "columns")


def is_categorical(series: object) -> bool:
    """Whether a frame marks this column as one of categories, even if those are numbers."""
    return str(getattr(series, "dtype", "")).lower().startswith(("categor", "enum"))


def column_names(value: Any) -> tuple[str, ...] | None:
    """The names in a data frame, unless it only numbers its columns."""
    columns = list(value.columns) if is_frame(value) else []
    return tuple(tidy(str(name)) for name in columns) if any(isinstance(name, str) for name in columns) else None


def table_of_frame(frame: Any) -> Table:
    """A data frame as a table, whose rows are numbered from 1."""
    keys = list(frame.columns)
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise InputError(f"the data frame has more than one column called {listing(repeated)}; rename them")
    return table_of_columns([tidy(str(key)) for key in keys], [frame[key] for key in keys], "the data frame")


def table_of_columns(names: Sequence[str], series: Collection[Any], source: str) -> Table:
    """A table of arrays, lists or a frame's series."""
    arrays = [np.asarray(each) for each in series]
    if not arrays or any(array.ndim != 1 for array in arrays) or not len(arrays[0]):
        raise InputError(f"{source} is empty, or has lists in its cells; give one value in each cell")
    check_bytes(8 * sum(array.size for array in arrays), source)
    categorical = frozenset(i for i, each in enumerate(series) if is_categorical(each))
    cells = tuple(
        tuple(map(cell_text, array.astype(str) if array.dtype.kind in "mM" else array.tolist())) for array in arrays
    )
    numbers = {i: array.astype(np.float64) for i, array in enumerate(arrays) if array.dtype.kind in "biuf"}
    finite = {i: values for i, values in numbers.items() if not np.isinf(values).any()}
    return Table(source, "", tuple(names), cells, tuple(range(1, len(arrays[0]) + 1)), finite, categorical)


def cell_text(value: object) -> str:
    """A value as a CSV file would hold it.

    >>> cell_text(3.0), cell_text(0.1), cell_text(None), cell_text(float("nan")), cell_text("nan")
    ('3', '0.1', '', '', 'nan')
    """
    if isinstance(value, str):
        return value.strip()
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return "" if text in _NO_VALUE else text.removesuffix(".0")
