"""Read new inputs for a trained network, knowing nothing but its InputSpec."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fewbits_base.errors import FileError, InputError
from fewbits_base.files import PathLike
from fiw.processing import InputSpec
from qat.data.arrays import as_inputs, names_in, sort_arrays
from qat.data.cells import DECIMAL_MARKS, Numbers
from qat.data.checks import check_choice, existing_path, listing
from qat.data.examples import MISSING_POLICIES, TEST, check_complete, fill_missing
from qat.data.features import read_features
from qat.data.folders import IMAGE_SUFFIXES, find_images
from qat.data.images import is_image_shape, read_images
from qat.data.npz import ARRAY_SUFFIXES, read_arrays
from qat.data.table import TABLE_SUFFIXES, read_table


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
    check_choice("missing", missing, MISSING_POLICIES)
    check_choice("decimal", decimal, DECIMAL_MARKS)
    file = existing_path(path)
    suffix, refuse_missing = file.suffix.lower(), missing == "refuse" or spec.fill is None
    if file.is_dir() or suffix in IMAGE_SUFFIXES:
        _check_takes_images(spec)
        return read_image_inputs(find_images(file) if file.is_dir() else [file], spec)
    if suffix in ARRAY_SUFFIXES:
        x = _from_arrays(file, spec)
    elif suffix not in TABLE_SUFFIXES:
        raise FileError(f"{file} is of no known kind; give an image, a folder of images, or a .csv, .npy or .npz file")
    elif spec.feature_names is not None and len(spec.shape) == 1:
        x = read_features(file, spec.feature_names, refuse_missing=refuse_missing, decimal=decimal, encoding=encoding)
    else:
        x = _by_position(file, spec, decimal, encoding)
    if refuse_missing:
        check_complete(x, str(file))
    if x.ndim > 2 or not np.isnan(x).any():
        return x
    return fill_missing(x, np.array(spec.fill), spec.feature_names, str(file))


def read_image_inputs(files: Sequence[Path], spec: InputSpec) -> NDArray[Any]:
    """A batch of raw inputs for `spec.quantize`, one from each image file."""
    _check_takes_images(spec)
    white = 255 if spec.raw_type == "uint8" else _white_of(spec)
    pixels = read_images(files, spec.shape)
    return pixels if white == 255 else pixels / 255


def _check_takes_images(spec: InputSpec) -> None:
    if not is_image_shape(spec.shape):
        raise InputError(f"the network takes inputs of shape {spec.shape}, not images; give a .csv, .npy or .npz file")


def _white_of(spec: InputSpec) -> int:
    """The raw value of a white pixel, if the range of every channel shows that it is 1 or 255."""
    least, most = (end * np.array(spec.scale) + np.array(spec.offset) for end in spec.range)
    for white in (1, 255):
        if np.allclose(least, 0, atol=0.05 * white) and np.allclose(most, white, atol=0.05 * white):
            return white
    raise InputError(
        f"the network takes values from {least.min():g} to {most.max():g}, and how pixels map to them is unknown; "
        "prepare the images as for training, and save them as .npy"
    )


def _from_arrays(path: Path, spec: InputSpec) -> NDArray[Any]:
    arrays = read_arrays(path)
    inputs = {part: x for (part, role), x in sort_arrays(arrays, str(path)).items() if role == "x"}
    candidates = [inputs[TEST]] if TEST in inputs else list((inputs or arrays).values())
    if len(candidates) != 1:
        raise InputError(f"{path} holds {listing(arrays) or 'no arrays'}; call the inputs x or x_test")
    x = candidates[0]
    names = names_in(arrays, "feature_names")
    if names and spec.feature_names and x.ndim > 1 and x.shape[1] == len(names):
        if absent := [name for name in spec.feature_names if names.count(name) != 1]:
            raise InputError(f"{path} does not have the feature(s) {listing(absent)} once each; correct feature_names")
        x = x[:, [names.index(name) for name in spec.feature_names]]
    is_one_input = spec.shape in (x.shape, (1, *x.shape)) or (x.ndim == 3 and spec.shape == (x.shape[2], *x.shape[:2]))
    return as_inputs(x[None] if is_one_input else x, spec.shape, str(path))


def _by_position(path: Path, spec: InputSpec, decimal: str | None, encoding: str | None) -> NDArray[Any]:
    table = read_table(path, (), encoding)
    columns = range(len(table.names))
    if len(columns) != math.prod(spec.shape):
        raise InputError(
            f"{path} has {len(columns):,} columns, and the network has no feature names to pick them by; "
            f"give exactly its {math.prod(spec.shape):,} inputs, in order"
        )
    numbers = Numbers(table, columns, decimal)
    return as_inputs(np.column_stack([numbers.read(column) for column in columns]), spec.shape, str(path))
