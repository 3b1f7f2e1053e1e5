"""Take examples from arrays, from named arrays, or from a sequence of (input, label) pairs."""

import math
import re
from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape, first_of
from fewbits_base.errors import InputError
from qat.data.checks import check_bytes, listing
from qat.data.examples import PART_NAMES, TRAIN, Examples
from qat.data.images import is_image_shape, to_pixels
from qat.data.text import tidy

_ROLES = {
    **dict.fromkeys(("x", "data", "images", "inputs", "features", "arr_0"), "x"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets", "arr_1"), "y"),
}


def from_named(arrays: Mapping[str, Any], shape: Shape | None, source: str) -> Examples:
    """Examples from `x` and `y`, or from `x_train`, `y_train`, `x_test` and so on."""
    found = sort_arrays(arrays, source)
    parts = sorted({part for part, _ in found})
    if TRAIN not in parts or len(found) != 2 * len(parts):
        raise InputError(
            f"{source} holds {listing(arrays) or 'no arrays'}; "
            "give x and y, or x_train and y_train, with x_val and y_val or x_test and y_test if you have them"
        )
    pairs = [(as_inputs(found[part, "x"], shape, source), _as_labels(found[part, "y"])) for part in parts]
    for x, y in pairs:
        if len(x) != len(y):
            raise InputError(f"{source} has {len(x):,} inputs for {len(y):,} labels; give one label for each input")
    if len({(x.shape[1:], x.dtype == np.uint8, y.dtype.kind == "U") for x, y in pairs}) > 1:
        kinds = "; ".join(f"{x.dtype} {x.shape[1:]} with {y.dtype} labels" for x, y in pairs)
        raise InputError(f"the splits of {source} differ ({kinds}); prepare them all in the same way")
    x, labels = (np.concatenate(blocks) for blocks in zip(*pairs, strict=True))
    features = names_in(arrays, "feature_names") or _column_names(found[TRAIN, "x"])
    if features is not None and not len(set(features) - {""}) == len(features) == x.shape[1]:
        raise InputError(f"{source} names its features {listing(features)}; give {x.shape[1]} different names")
    assigned = np.repeat(parts, [len(y) for _, y in pairs])
    return Examples(x, labels, assigned, features, class_names=names_in(arrays, "class_names"))


def from_memory(source: object, shape: Shape | None) -> Examples:
    """Examples from a tuple (x, y), a mapping of named arrays, or a torch-style data set."""
    class_names = None
    if isinstance(source, Mapping):
        arrays = source
    elif isinstance(source, tuple | list) and len(source) == 2:  # two pairs would be too few examples
        arrays = {"x": source[0], "y": source[1]}
    else:
        arrays = _stack(source, shape)
        class_names = getattr(source, "classes", None)
    examples = replace(from_named(arrays, shape, "the data"), indexed=True)
    return replace(examples, class_names=tuple(map(str, class_names))) if isinstance(class_names, list) else examples


def sort_arrays(arrays: Mapping[str, Any], source: str) -> dict[tuple[int, str], Any]:
    """The inputs ("x") and labels ("y") of each split, whichever of the usual names they have."""
    found: dict[tuple[int, str], Any] = {}
    for name, array in arrays.items():
        words = re.split(r"[-_ ](?!\d)", str(name).lower())
        parts = [PART_NAMES[word] for word in words if word in PART_NAMES]
        roles = [_ROLES[word] for word in words if word in _ROLES]
        if len(roles) == 1 and len(words) == 1 + len(parts):
            key = (parts[0] if parts else TRAIN, roles[0])
            if key in found:
                raise InputError(f"{source} holds {name!r} beside another array for the same purpose; keep one")
            found[key] = array
    return found


def names_in(arrays: Mapping[str, Any], key: str) -> tuple[str, ...] | None:
    """The array of names under `key`, if there is one."""
    return tuple(map(tidy, _as_text(np.ravel(arrays[key])).tolist())) if key in arrays else None


def as_inputs(values: object, shape: Shape | None, source: str) -> NDArray[Any]:
    """A batch of uint8 images with channels first, or of floats. NaN may stand only in a row of features."""
    x = _as_array(values, f"the inputs of {source}")
    if x.dtype == object:
        try:
            x = x.astype(np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"the inputs of {source} are not all numbers ({error}); encode them, or use CSV"
            ) from error
    if x.dtype.kind not in "biuf" or x.ndim == 0 or x.size == 0:
        raise InputError(f"the inputs of {source} are {x.dtype} of shape {x.shape}; give numbers, a row per example")
    x = _arranged(x, shape, source)
    if x.ndim == 2 or x.dtype not in (np.uint8, np.float32):
        check_bytes(8 * x.size, source)
        x = x.astype(np.float64)
    check_bytes(x.nbytes, source)
    if x.dtype != np.uint8 and (bad := np.isinf(x) if x.ndim == 2 else ~np.isfinite(x)).any():
        raise InputError(f"the inputs of {source} hold {first_of(x, bad)}; replace the value, or drop the example")
    return x


def _arranged(x: NDArray[Any], shape: Shape | None, source: str) -> NDArray[Any]:
    own = x.shape[1:]
    if shape is None:
        if len(own) == 3 and own[0] > 4 and own[2] in (1, 3):
            return np.moveaxis(x, 3, 1)
        return x[:, None] if not own or (len(own) == 2 and x.dtype == np.uint8) else x
    if own != shape and len(shape) == 3 and own == (*shape[1:], shape[0]):
        return np.moveaxis(x, 3, 1)
    long_axes, wanted = ([size for size in sizes if size > 1] for sizes in (own, shape))
    if long_axes != wanted and not (math.prod(own) == math.prod(shape) and 1 in (len(own), len(shape))):
        raise InputError(
            f"{source} has inputs of shape {x.shape}, not (count, {', '.join(map(str, shape))}); reshape or resize them"
        )
    return x.reshape(len(x), *shape)


def _as_labels(values: object) -> NDArray[Any]:
    y = _as_array(values, "the labels")
    if y.dtype == object:
        if len({isinstance(value, str) for value in y.flat}) > 1:
            raise InputError("the labels mix text with other values; drop the examples whose label is missing")
        y = _as_array(y.tolist(), "the labels")
    if y.dtype.kind in "ST":
        y = _as_text(y)
    if y.ndim == 2 and y.shape[1] > 1 and y.dtype.kind in "biuf" and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        return np.asarray(y.argmax(axis=1))
    if y.ndim == 0 or y.size != len(y):
        raise InputError(f"the labels have shape {y.shape}; give one class or one target for each example")
    return y.ravel()


def _as_text(array: NDArray[Any]) -> NDArray[np.str_]:
    return np.array([v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in array.flat]).reshape(
        array.shape
    )


def _as_array(values: Any, what: str) -> NDArray[Any]:
    if hasattr(values, "detach"):  # a torch tensor, which may be on a GPU or of a type that NumPy lacks
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() and values.element_size() < 4 else values).numpy()
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{what} do not form an array ({error}); give every example the same shape") from error


def _column_names(x: object) -> tuple[str, ...] | None:
    """The names in a data frame."""
    columns = list(getattr(x, "columns", ()))
    return tuple(map(tidy, columns)) if columns and all(isinstance(name, str) for name in columns) else None


def _stack(source: Any, shape: Shape | None) -> dict[str, Any]:
    if hasattr(source, "batch_sampler"):
        raise InputError("a DataLoader gives batches, not examples; pass its dataset attribute")
    count = len(source) if isinstance(source, Sized) else 0
    if isinstance(source, Iterable):
        pairs = source
    elif count and hasattr(source, "__getitem__"):
        pairs = (source[i] for i in range(count))
    else:
        raise InputError(f"a {type(source).__name__} is not data; give a name, a path, (x, y), or (input, label) pairs")
    inputs, labels = [], []
    for i, pair in enumerate(pairs):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(
                f"example {i} is a {type(pair).__name__}, not an (input, label) pair; give pairs or (x, y)"
            )
        value, label = pair
        if hasattr(value, "getbands"):  # a Pillow image
            value = to_pixels(value, shape if shape and is_image_shape(shape) else None, f"example {i}")
        inputs.append(_as_array(value, "the inputs").copy())  # a data set may fill one buffer again and again
        labels.append(_as_array(label, "the labels").copy())
        if inputs[i].shape != inputs[0].shape:
            raise InputError(f"example {i} has shape {inputs[i].shape}, not {inputs[0].shape}; resize them all alike")
        check_bytes(max(count, i + 1) * max(inputs[0].nbytes, 256), "the data")  # a small array has its overhead
    return {"x": inputs, "y": labels}
