"""Read new inputs for a trained network, knowing nothing but its InputSpec."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fewbits_base.errors import FileError, InputError
from fewbits_base.files import PathLike
from fewbits_base.readers import arrays, frames
from fewbits_base.readers.cells import is_number, read_numbers
from fewbits_base.readers.checks import ReadOptions, existing_path, listing, warn
from fewbits_base.readers.csv_file import TABLE_SUFFIXES, first_row, read_table
from fewbits_base.readers.images import IMAGE_SUFFIXES, find_images, read_images
from fewbits_base.readers.named import features_by_name, readings, source_columns
from fewbits_base.readers.table import ID_NAME, LABEL_NAMES, BadColumns, Table
from fiw.processing import InputSpec

_MOST_LEFT_OUT = 100  # columns, ahead of the first feature of a file with no header


def read_inputs(
    path: PathLike | Any,
    spec: InputSpec,
    *,
    missing: Literal["fill", "refuse"] = "fill",
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
) -> NDArray[Any]:
    """A batch of raw inputs for `spec.quantize`, from an image, a folder of images, a .npy, a .npz or a CSV file.

    A data frame may stand in for a CSV file. A folder gives its images in the order of `find_images`. The options are
    those of `load_data`.
    """
    if not isinstance(spec, InputSpec):
        raise InputError(f"spec is a {type(spec).__name__}; pass the network's input attribute")
    options = ReadOptions(missing, decimal, encoding, header)
    if not isinstance(path, str | os.PathLike) and frames.is_frame(path):
        table = frames.table_of_frame(path)
        return rows_of(table if frames.column_names(path) else _named_by_place(table, spec), spec, options)
    suffix = (file := existing_path(path)).suffix.lower()
    if file.is_dir() or suffix in IMAGE_SUFFIXES:
        return read_image_inputs(find_images(file) if file.is_dir() else [file], spec)
    if suffix in arrays.ARRAY_SUFFIXES:
        return _filled(_from_arrays(file, spec), spec, options, str(file))
    if suffix not in TABLE_SUFFIXES:
        raise FileError(f"{file} is of no known kind; give an image, a folder of images, or a .csv, .npy or .npz file")
    return rows_of(table_for(file, spec, options), spec, options)


def read_image_inputs(files: Sequence[Path], spec: InputSpec) -> NDArray[Any]:
    """A batch of raw inputs for `spec.quantize`, one from each image file."""
    from fewbits_base.readers.digits import as_digit

    if spec.image_shape is None:
        raise InputError(f"the network takes inputs of shape {spec.shape}, not images; give a .csv, .npy or .npz file")
    white = 255 if spec.raw_type == "uint8" else _white_of(spec)
    pixels = spec.from_images(read_images(files, spec.image_shape, as_digit if spec.look == "digit" else None))
    return pixels if white == 255 else pixels / 255


def table_for(path: Path, spec: InputSpec, options: ReadOptions) -> Table:
    """A CSV file, with its columns under the names that the network knows."""
    names = _names_of(spec)
    columns, header = source_columns(names), options.header
    if header is None and columns and all(map(str.isdecimal, columns)):
        first = first_row(path, columns, options.encoding)
        are_places = int(columns[0]) < _MOST_LEFT_OUT  # and not years, say, which only a header can give
        header = not are_places or _are_numbered_names(first, columns) or not any(map(is_number, first))
    table = read_table(path, [column for name in names for column, _ in readings(name)], options.encoding, header)
    return table if table.has_header or not names else _named_by_place(table, spec)


def _are_numbered_names(first: Sequence[str], wanted: Sequence[str]) -> bool:
    """Whether a first row is a header that has the `wanted` names, as years or as pandas numbers them, and no data."""
    numbers = sorted(int(cell) if cell.isdecimal() else -2 for cell in first if is_number(cell))
    counts_up = bool(numbers) and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    return set(wanted) <= set(first) and (max(map(int, wanted)) >= len(first) or counts_up)


def rows_of(table: Table, spec: InputSpec, options: ReadOptions) -> NDArray[Any]:
    """The raw input in each row of a table."""
    if names := _names_of(spec):
        x = features_by_name(table, names, "refuse" if spec.fill is None else options.missing, options.decimal)
    else:
        x = _by_position(table, spec, options)
    return _filled(x, spec, options, table.source)


def _names_of(spec: InputSpec) -> tuple[str, ...]:
    return (spec.feature_names or ()) if len(spec.shape) == 1 else ()


def _named_by_place(table: Table, spec: InputSpec) -> Table:
    """Columns without names are the network's own, in order; or else those of the file that it learned from."""
    columns = source_columns(_names_of(spec))
    if len(columns) == len(table.names):
        return replace(table, names=tuple(columns))
    if not all(map(str.isdecimal, columns)):
        raise InputError(
            f"{table.source} has {len(table.names):,} columns with no names; give exactly these, in order: "
            f"{listing(columns, 30)}"
        )
    if columns != list(map(str, range(len(columns)))):
        warn(f"{table.source} has no header, so columns {listing(columns)} were taken, counted from 0 as in training")
    return table


def _filled(x: NDArray[Any], spec: InputSpec, options: ReadOptions, source: str) -> NDArray[Any]:
    if options.missing == "refuse" or spec.fill is None:
        arrays.check_complete(x, source)
    if x.ndim > 2 or not np.isnan(x).any():
        return x
    return arrays.fill_missing(x, np.array(spec.fill), spec.feature_names, source)


def _white_of(spec: InputSpec) -> int:
    """The raw value of a white pixel, if the range of every channel shows that it is 1 or 255."""
    least, most = spec.raw_ends
    ranges = [(least, most)]
    if spec.edges is not None:
        ranges.append((np.array(spec.edges)[..., 0], np.array(spec.edges)[..., -1]))
    for white in (1, 255):
        if any(
            np.allclose(low, 0, atol=white / 20) and np.allclose(high, white, atol=white / 20) for low, high in ranges
        ):
            return white
    raise InputError(
        f"the network takes values from {least.min():g} to {most.max():g}, and how pixels map to them is unknown; "
        "prepare the images as for training, and save them as .npy"
    )


def _from_arrays(path: Path, spec: InputSpec) -> NDArray[Any]:
    named = arrays.read_arrays(path)
    inputs = {part: x for (part, role), x in arrays.sort_arrays(named, str(path)).items() if role == "x"}
    candidates = [inputs[arrays.TEST]] if arrays.TEST in inputs else list((inputs or named).values())
    if len(candidates) != 1:
        raise InputError(f"{path} holds {listing(named) or 'no arrays'}; call the inputs x or x_test")
    x = candidates[0]
    names = arrays.names_in(named, "feature_names")
    if names and spec.feature_names and x.ndim > 1 and x.shape[1] == len(names):
        if absent := [name for name in spec.feature_names if names.count(name) != 1]:
            raise InputError(f"{path} does not have the feature(s) {listing(absent)} once each; correct feature_names")
        x = x[:, [names.index(name) for name in spec.feature_names]]
    is_one_input = x.size == math.prod(spec.shape) and x.shape[:1] != (1,) and x.ndim <= len(spec.shape)
    return arrays.as_inputs(x[None] if is_one_input else x, spec.shape, str(path))


def _by_position(table: Table, spec: InputSpec, options: ReadOptions) -> NDArray[Any]:
    """All columns in order, but for an identifier and a label if there are too many."""
    columns, size = list(range(len(table.names))), math.prod(spec.shape)
    if len(columns) > size:
        columns = [
            i for i, name in enumerate(table.names) if not ID_NAME.fullmatch(name) and name.lower() not in LABEL_NAMES
        ]
    if len(columns) != size:
        raise InputError(
            f"{table.source} has {len(table.names):,} columns, and the network has no feature names to pick them by; "
            f"give exactly its {size:,} inputs, in order"
        )
    numbers = read_numbers(table, columns, options.decimal, bad := BadColumns(table))
    bad.refuse()
    return arrays.as_inputs(np.column_stack([numbers[i] for i in columns]), spec.shape, table.source)
