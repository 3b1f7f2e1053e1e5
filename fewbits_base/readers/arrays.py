"""Read NumPy's files, find the inputs and labels among named arrays, and deal with missing values."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape, first_of
from fewbits_base.errors import FileError, InputError
from fewbits_base.files import reading
from fewbits_base.readers.checks import check_bytes, listing, undamaged, warn
from fewbits_base.readers.text import tidy

ARRAY_SUFFIXES = (".npy", ".npz")
TRAIN, VALIDATION, TEST = range(3)
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
_ROLES = {
    **dict.fromkeys(("x", "data", "images", "inputs", "features", "arr_0"), "x"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets", "arr_1"), "y"),
}


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """The arrays of a .npz file by name, or that of a .npy file under the name "x"."""
    with reading(path) as file, undamaged(path, "save it again with numpy.savez"):
        check_bytes(path.stat().st_size, str(path))
        try:
            if isinstance(loaded := np.load(file, allow_pickle=False), np.ndarray):
                return {"x": loaded}
            check_bytes(sum(member.file_size for member in loaded.zip.infolist()), str(path))
            arrays = {name: array for name, array in loaded.items() if isinstance(array, np.ndarray)}
            check_bytes(sum(array.size for array in arrays.values()), str(path))  # empty names take no room in a file
            return arrays
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
    raise FileError(f"{path} is pickled, or is no NumPy file; save the arrays after astype(float) or astype(str)")


def sort_arrays(arrays: Mapping[str, Any], source: str) -> dict[tuple[int, str], Any]:
    """The inputs ("x") and labels ("y") of each split, whichever of the usual names they have."""
    found: dict[tuple[int, str], Any] = {}
    for name, array in arrays.items():
        words = re.split(r"[-_ ](?!\d)", str(name).lower())
        splits = [SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES]
        roles = [_ROLES[word] for word in words if word in _ROLES]
        if len(roles) == 1 and len(words) == 1 + len(splits):
            key = (splits[0] if splits else TRAIN, roles[0])
            if key in found:
                raise InputError(f"{source} holds {name!r} beside another array for the same purpose; keep one")
            found[key] = array
    return found


def names_in(arrays: Mapping[str, Any], key: str) -> tuple[str, ...] | None:
    """The array of names under `key`, if there is one."""
    return tuple(map(tidy, as_text(np.ravel(arrays[key])).tolist())) if key in arrays else None


def as_inputs(values: object, shape: Shape | None, source: str) -> NDArray[Any]:
    """A batch of uint8 images with channels first, or of floats. NaN may stand only in a row of features."""
    x = as_array(values, f"the inputs of {source}")
    if x.dtype == object:
        try:
            x = x.astype(np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"the inputs of {source} are not all numbers ({error}); encode them, or use a table"
            ) from None
    if x.dtype.kind not in "biuf" or x.ndim == 0 or x.size == 0:
        raise InputError(f"the inputs of {source} are {x.dtype} of shape {x.shape}; give numbers, a row per example")
    x = arranged(x, shape, source)
    if x.ndim == 2 or x.dtype not in (np.uint8, np.float32):
        check_bytes(8 * x.size, source)
        x = x.astype(np.float64)
    check_bytes(x.nbytes, source)
    if x.dtype != np.uint8 and (bad := np.isinf(x) if x.ndim == 2 else ~np.isfinite(x)).any():
        raise InputError(f"the inputs of {source} hold {first_of(x, bad)}; replace the value, or drop the example")
    return x


def looks_channels_last(shape: Shape) -> bool:
    """Whether one input of this shape is taken for an image with its channels last, where nothing else tells."""
    return len(shape) == 3 and shape[0] > 4 and shape[2] in (1, 3)


def arranged(x: NDArray[Any], shape: Shape | None, source: str) -> NDArray[Any]:
    """A batch in `shape`, from which it may differ by where its channels are, by axes of length 1, or by being flat.

    With no shape, images get their channels first.
    """
    own = x.shape[1:]
    if shape is None:
        if looks_channels_last(own):
            return np.moveaxis(x, 3, 1)
        return x[:, None] if not own or (len(own) == 2 and x.dtype == np.uint8) else x
    if own != shape and len(shape) == 3 and own == (*shape[1:], shape[0]):
        return np.moveaxis(x, 3, 1)
    if own != shape and looks_channels_last(shape) and own == (shape[2], *shape[:2]):
        return np.moveaxis(x, 1, 3)
    long_axes, wanted = ([size for size in sizes if size > 1] for sizes in (own, shape))
    if long_axes != wanted and not (math.prod(own) == math.prod(shape) and 1 in (len(own), len(shape))):
        raise InputError(
            f"{source} has inputs of shape {x.shape}, not (count, {', '.join(map(str, shape))}); reshape or resize them"
        )
    return x.reshape(len(x), *shape)


def check_complete(x: NDArray[Any], source: str) -> None:
    """Refuse rows of features that lack a value."""
    if x.ndim == 2 and (absent := np.isnan(x)).any():
        raise InputError(f"{source} has a missing value ({first_of(x, absent)}); fill it in, or drop the example")


def fill_missing(
    x: NDArray[np.float64], fill: NDArray[np.float64], features: Sequence[str] | None, source: str
) -> NDArray[np.float64]:
    """`x` with each NaN replaced by the `fill` of its column."""
    absent = np.isnan(x)
    columns = columns_named(np.flatnonzero(absent.any(axis=0)), features)
    warn(f"{source}: {absent.sum():,} missing value(s) in {columns} were filled in, as in training")
    return np.where(absent, fill, x)


def columns_named(indices: NDArray[np.intp], features: Sequence[str] | None) -> str:
    """The chosen columns by name, or else by number, for a message."""
    return f"column(s) {listing(features[i] if features else i for i in indices)}"


def as_text(array: NDArray[Any]) -> NDArray[np.str_]:
    """An array of names as strings. Bytes must be UTF-8."""
    try:
        texts = [value.decode() if isinstance(value, bytes) else str(value) for value in array.flat]
    except UnicodeDecodeError as error:
        raise InputError(f"the name {error.object[:80]!r} is not UTF-8; decode the names, and give strings") from error
    return np.array(texts).reshape(array.shape)


def as_array(values: Any, what: str) -> NDArray[Any]:
    """A list, a tensor or a data frame as an array."""
    if hasattr(values, "detach"):  # a torch tensor, which may be on a GPU or of a type that NumPy lacks
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() and values.element_size() < 4 else values).numpy()
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{what} do not form an array ({error}); give every example the same shape") from error
