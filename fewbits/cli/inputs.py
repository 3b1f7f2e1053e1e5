"""The raw inputs that a command line names, each with a name to show beside its prediction."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits.inputs import read_image_inputs, read_inputs, rows_of, table_for
from fewbits.text import printable
from fewbits_base.errors import InputError
from fewbits_base.files import PathLike
from fewbits_base.readers.checks import DECIMAL_MARKS, MISSING_POLICIES, ReadOptions, existing_path
from fewbits_base.readers.csv_file import TABLE_SUFFIXES
from fewbits_base.readers.images import IMAGE_SUFFIXES, find_images
from fewbits_base.readers.table import ID_NAME, Table
from fiw.processing import InputSpec


@dataclass
class Shown:
    """What stands beside each prediction: the input's name, and its cell in a table's ID column if there is one."""

    names: list[str] = field(default_factory=list)
    id_column: str = ""
    ids: list[str] = field(default_factory=list)


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading a CSV file").add_argument
    add("--decimal", choices=DECIMAL_MARKS, metavar="MARK", help="either . or , (default: as the file shows)")
    add("--encoding", metavar="NAME", help="such as cp1252 (default: as the file shows)")
    add("--missing", choices=MISSING_POLICIES, default="fill", help="what to do about an empty cell (default: fill)")
    add("--no-header", dest="header", action="store_false", default=None, help="the first row is data too")
    add(
        "--id",
        dest="id_column",
        metavar="NAME",
        help="the column to show beside each prediction (default: one like id)",
    )


def table_options(options: argparse.Namespace) -> dict[str, Any]:
    """What `add_table_arguments` gathered, as keywords for `read_raw_inputs`."""
    return {name: getattr(options, name) for name in ("decimal", "encoding", "missing", "header", "id_column")}


def read_raw_inputs(
    paths: Sequence[PathLike], spec: InputSpec, id_column: str | None = None, **options: Any
) -> tuple[NDArray[Any], Shown]:
    """One batch for `spec.quantize`, in the order of `paths`, and what to show for each input.

    An image is named by its path, and the second row of a table or an array like "data.csv #2".
    The options are those of `read_inputs`.
    """
    batches, shown = [], Shown()
    reading = ReadOptions(options.get("missing", "fill"), *map(options.get, ("decimal", "encoding", "header")))
    for path in map(existing_path, paths):
        files: list[Path] = []
        ids: Sequence[str] = ()
        if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
            files = find_images(path) if path.is_dir() else [path]
            batches.append(read_image_inputs(files, spec))
        elif path.suffix.lower() in TABLE_SUFFIXES:
            batches.append(rows_of(table := table_for(path, spec, reading), spec, reading))
            if (column := _id_column(table, id_column)) is not None:
                shown.id_column, ids = shown.id_column or printable(table.names[column]), table.columns[column]
        else:
            batches.append(read_inputs(path, spec, **options))
        rows = range(1, len(batches[-1]) + 1)
        shown.names += map(printable, map(str, files or (f"{path} #{row}" for row in rows)))
        shown.ids += map(printable, ids or [""] * len(rows))
    if id_column is not None and not shown.id_column:
        raise InputError("--id names a column, and no input is a CSV file; leave it out")
    shown.ids = shown.ids if shown.id_column else []
    return np.concatenate(batches), shown


def _id_column(table: Table, name: str | None) -> int | None:
    """The column called `name`. Without a name, one named like an identifier, and best one whose cells all differ."""
    if name is not None:
        return table.column(name)
    named = [i for i, each in enumerate(table.names) if each and ID_NAME.fullmatch(each)]
    return next((i for i in named if len(set(table.columns[i])) == len(table.lines)), named[0] if named else None)
