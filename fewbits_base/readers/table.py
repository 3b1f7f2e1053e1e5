"""A table of text cells, as a CSV file or a data frame gives it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fewbits_base.errors import InputError
from fewbits_base.readers.checks import listing
from fewbits_base.readers.text import loose, tidy

LABEL_NAMES = ("label", "target", "class", "y")
ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|uuid|guid)|id[ _.-].*|index|unnamed: \d+)|.*[a-z](Id|ID)|#?")
"""Matches the name of a column that identifies its rows, and the empty name."""

_MOST_FAULTS = 20


@dataclass(frozen=True, eq=False)
class Table:
    """Cells as text, by column. A column without a header has the name "", and a data frame has no delimiter."""

    source: str
    delimiter: str
    names: tuple[str, ...]
    columns: tuple[tuple[str, ...], ...]
    lines: tuple[int, ...]
    numbers: Mapping[int, NDArray[np.float64]] = field(default_factory=dict)  # the columns of a frame that are numbers
    categorical: frozenset[int] = frozenset()  # and those that it marks as categories
    has_header: bool = True  # if not, the names are the columns' numbers

    def find(self, name: str) -> int | None:
        """The column with this name, or else the one that differs from it only in case or in how words are joined."""
        alike = self._by_loose_name.get(loose(name), [])
        found = [i for i in alike if self.names[i] == tidy(name)] or alike
        if len(found) > 1:
            raise InputError(f"{self.source} has {len(found)} columns called {name!r}; give each a name of its own")
        return found[0] if found else None

    def column(self, name: str) -> int:
        """The column that `find` gives. It must exist."""
        if (found := self.find(name)) is None:
            raise InputError(f"{self.source} has no column {name!r}; pick one of {listing(self.names, 30)}")
        return found

    def place(self, column: int, cell: str) -> str:
        """Where a column first holds `cell`, for a message."""
        row = self.row(self.columns[column].index(cell))
        return f"{row}: column {self.names[column] or column + 1!r} holds {listing([cell])}"

    def row(self, index: int) -> str:
        """Where a row is, for a message."""
        return f"{self.source}, {'line' if self.delimiter else 'row'} {self.lines[index]}"

    def take(self, rows: list[int]) -> "Table":
        """The chosen rows."""
        columns = tuple(tuple(column[i] for i in rows) for column in self.columns)
        numbers = {column: values[rows] for column, values in self.numbers.items()}
        return replace(self, columns=columns, lines=tuple(self.lines[i] for i in rows), numbers=numbers)

    @cached_property
    def _by_loose_name(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for i, name in enumerate(self.names):
            places[loose(name)].append(i)
        return places


class BadColumns:
    """Gathers what is wrong with a table's columns, so that one error names them all."""

    def __init__(self, table: Table) -> None:
        self._table, self._faults = table, dict[int, InputError]()

    @contextmanager
    def checking(self, column: int) -> Iterator[None]:
        """Note the block's error, and go on."""
        try:
            yield
        except InputError as error:
            self._faults.setdefault(column, error)

    def refuse(self, ignored: Sequence[str] | None = None) -> None:
        """Raise the error, if there is one. A caller that can leave columns out gives those that it does."""
        faults = [self._faults[column] for column in sorted(self._faults)]
        if len(faults) == 1:
            raise faults[0]
        if faults:
            names = [self._table.names[column] for column in sorted(self._faults)]
            lines = [f"{len(faults):,} columns cannot be read ({listing(names)}):", *faults[:_MOST_FAULTS]]
            lines += [] if ignored is None else [f"To go on without them all, set ignore={[*ignored, *names]!r}"]
            raise InputError("\n  ".join(map(str, lines)))
