"""Take examples from arrays, from named arrays, or from a sequence of (input, label) pairs."""

from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape
from fewbits_base.errors import InputError
from fewbits_base.readers.arrays import TRAIN, as_array, as_inputs, as_text, names_in, sort_arrays
from fewbits_base.readers.checks import check_bytes, listing
from fewbits_base.readers.images import is_image_shape, to_pixels
from fewbits_base.readers.text import tidy
from qat.data.examples import Examples


def from_named(arrays: Mapping[str, Any], shape: Shape | None, source: str) -> Examples:
    """Examples from `x` and `y`, or from `x_train`, `y_train`, `x_test` and so on."""
    found = sort_arrays(arrays, source)
    splits = sorted({split for split, _ in found})
    if TRAIN not in splits or len(found) != 2 * len(splits):
        raise InputError(
            f"{source} holds {listing(arrays) or 'no arrays'}; "
            "give x and y, or x_train and y_train, with x_val and y_val or x_test and y_test if you have them"
        )
    pairs = [(as_inputs(found[split, "x"], shape, source), _as_labels(found[split, "y"])) for split in splits]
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
    assigned = np.repeat(splits, [len(y) for _, y in pairs])
    return Examples(x, labels, assigned, features, class_names=names_in(arrays, "class_names"))


def from_memory(source: object, shape: Shape | None) -> Examples:
    """Examples from a tuple (x, y), a mapping of named arrays, or a torch-style data set."""
    if isinstance(source, Mapping):
        arrays = dict(source)
    elif isinstance(source, tuple | list) and len(source) == 2:  # two pairs would be too few examples
        arrays = {"x": source[0], "y": source[1]}
    else:
        arrays = _stack(source, shape)
        if isinstance(classes := getattr(source, "classes", None), list):
            arrays["class_names"] = list(map(str, classes))
    return replace(from_named(arrays, shape, "the data"), indexed=True)


def _as_labels(values: object) -> NDArray[Any]:
    y = as_array(values, "the labels")
    if y.dtype == object:
        if len({isinstance(value, str) for value in y.flat}) > 1:
            raise InputError("the labels mix text with other values; drop the examples whose label is missing")
        y = as_array(y.tolist(), "the labels")
    if y.dtype.kind in "ST":
        y = as_text(y)
    if y.ndim == 2 and y.shape[1] > 1 and y.dtype.kind in "biuf" and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        return np.asarray(y.argmax(axis=1))
    if y.ndim == 0 or y.size != len(y):
        raise InputError(f"the labels have shape {y.shape}; give one class or one target for each example")
    return y.ravel()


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
            raise InputError(f"example {i} ({type(pair).__name__}) is not an (input, label) pair; give pairs or (x, y)")
        value, label = pair
        if hasattr(value, "getbands"):  # a Pillow image
            value = to_pixels(value, shape if shape and is_image_shape(shape) else None, f"example {i}")
        inputs.append(as_array(value, "the inputs").copy())  # a data set may fill one buffer again and again
        labels.append(as_array(label, "the labels").copy())
        if inputs[i].shape != inputs[0].shape:
            raise InputError(f"example {i} has shape {inputs[i].shape}, not {inputs[0].shape}; resize them all alike")
        check_bytes(max(count, i + 1) * max(inputs[0].nbytes, 256), "the data")  # a small array has its overhead
    return {"x": inputs, "y": labels}
