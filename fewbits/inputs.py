"""Read new inputs for a trained network, knowing nothing but its InputSpec."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fewbits_base.errors import FileError, InputError
from fewbits_base.files import PathLike
from fewbits_base.readers import arrays
from fewbits_base.readers.cells import Feature, encode, read_numbers
from fewbits_base.readers.checks import ReadOptions, existing_path, listing
from fewbits_base.readers.images import IMAGE_SUFFIXES, find_images, is_image_shape, read_images
from fewbits_base.readers.table import TABLE_SUFFIXES, Table, read_table
from fiw.processing import InputSpec


def read_inputs(
    path: PathLike,
    spec: InputSpec,
    *,
    missing: Literal["fill", "refuse"] = "fill",
    decimal: str | None = None,
    encoding: str | None = None,
) -> NDArray[Any]:
    """A batch of raw inputs for `spec.quantize`, from an image, a folder of images, a .npy, a .npz or a CSV file.

    A folder gives its images in the order of `find_images`. The options are those of `load_data`.
    """
    if not isinstance(spec, InputSpec):
        raise InputError(f"spec is a {type(spec).__name__}; pass the network's input attribute")
    options, file = ReadOptions(missing, decimal, encoding), existing_path(path)
    suffix = file.suffix.lower()
    if spec.fill is None:
        options = replace(options, missing="refuse")
    if file.is_dir() or suffix in IMAGE_SUFFIXES:
        return read_image_inputs(find_images(file) if file.is_dir() else [file], spec)
    if suffix in arrays.ARRAY_SUFFIXES:
        x = _from_arrays(file, spec)
    elif suffix not in TABLE_SUFFIXES:
        raise FileError(f"{file} is of no known kind; give an image, a folder of images, or a .csv, .npy or .npz file")
    elif spec.feature_names is not None and len(spec.shape) == 1:
        x = _by_name(file, spec.feature_names, options)
    else:
        x = _by_position(file, spec, options)
    if options.missing == "refuse":
        arrays.check_complete(x, str(file))
    if x.ndim > 2 or not np.isnan(x).any():
        return x
    return arrays.fill_missing(x, np.array(spec.fill), spec.feature_names, str(file))


def read_image_inputs(files: Sequence[Path], spec: InputSpec) -> NDArray[Any]:
    """A batch of raw inputs for `spec.quantize`, one from each image file."""
    if not is_image_shape(spec.shape):
        raise InputError(f"the network takes inputs of shape {spec.shape}, not images; give a .csv, .npy or .npz file")
    white = 255 if spec.raw_type == "uint8" else _white_of(spec)
    pixels = read_images(files, spec.shape)
    return pixels if white == 255 else pixels / 255


def _white_of(spec: InputSpec) -> int:
    """The raw value of a white pixel, if the range of every channel shows that it is 1 or 255."""
    least, most = (end * np.array(spec.scale) + np.array(spec.offset) for end in spec.range)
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
    is_one_input = spec.shape in (x.shape, (1, *x.shape)) or (x.ndim == 3 and spec.shape == (x.shape[2], *x.shape[:2]))
    return arrays.as_inputs(x[None] if is_one_input else x, spec.shape, str(path))


def _by_position(path: Path, spec: InputSpec, options: ReadOptions) -> NDArray[Any]:
    table = read_table(path, (), options.encoding)
    columns = range(len(table.names))
    if len(columns) != math.prod(spec.shape):
        raise InputError(
            f"{path} has {len(columns):,} columns, and the network has no feature names to pick them by; "
            f"give exactly its {math.prod(spec.shape):,} inputs, in order"
        )
    numbers = read_numbers(table, columns, options.decimal)
    return arrays.as_inputs(np.column_stack(list(numbers.values())), spec.shape, str(path))


def _by_name(path: Path, names: Sequence[str], options: ReadOptions) -> NDArray[np.float64]:
    table = read_table(path, [column for name in names for column, _ in _readings(name)], options.encoding)
    found = {name: _feature(table, name) for name in names}
    if absent := [name.split("=")[0] or name for name, feature in found.items() if feature is None]:
        raise InputError(
            f"{path} lacks the column(s) {listing(dict.fromkeys(absent))} that the network needs, "
            f"and has {listing(table.names)}; add or rename them in the header"
        )
    features = [feature for name in names if (feature := found[name])]
    numeric = Counter(column for column, category in features if category is None)
    if shared := [table.names[column] for column, count in numeric.items() if count > 1]:
        raise InputError(f"{path}: {listing(shared)} fits more than one feature; spell the names as {listing(names)}")
    x = encode(table, features, read_numbers(table, numeric, options.decimal), options.missing)
    for row in np.flatnonzero(np.isnan(x[:, [category is None for _, category in features]]).all(axis=1)):
        if not any(table.columns[column][row] for column, category in features if category is not None):
            raise InputError(f"{path}, line {table.lines[row]}: every feature is missing; complete or delete the line")
    return x


def _readings(name: str) -> list[tuple[str, str | None]]:
    """Each way to read a feature's name: as that of a column, or as `column=category`. The longest column is first."""
    return [(name, None), *((name[:at], name[at + 1 :]) for at in range(len(name) - 2, 0, -1) if name[at] == "=")]


def _feature(table: Table, name: str) -> Feature | None:
    return next(((i, category) for column, category in _readings(name) if (i := table.find(column)) is not None), None)
