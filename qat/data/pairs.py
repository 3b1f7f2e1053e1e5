"""Read a torch-style data set of (input, label) pairs, which may augment its inputs at random."""

import random
import sys
from collections.abc import Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape
from fewbits_base.errors import InputError
from fewbits_base.readers.arrays import as_array, as_inputs
from fewbits_base.readers.checks import check_bytes
from fewbits_base.readers.images import is_image_shape, to_pixels
from qat.data.dataset import Redraw

_TRIED = 32  # examples that are read twice, to see whether they change


def stacked(source: Any, shape: Shape | None) -> tuple[list[NDArray[Any]], list[NDArray[Any]]]:
    """All inputs and all labels. Any augmentation is drawn once, and alike each time."""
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
    with seeded_globals(0):
        for i, pair in enumerate(pairs):
            inputs.append(_input_of(pair, i, shape))
            labels.append(as_array(pair[1], "the labels").copy())
            if inputs[i].shape != inputs[0].shape:
                raise InputError(
                    f"example {i} has shape {inputs[i].shape}, not {inputs[0].shape}; resize them all alike"
                )
            check_bytes(max(count, i + 1) * max(inputs[0].nbytes, 256), "the data")  # a small array has its overhead
    return inputs, labels


def redraw_of(source: Any, first: list[NDArray[Any]], shape: Shape | None) -> Redraw | None:
    """What reads `source` again, if it then gives other inputs than the `first` time."""
    if isinstance(source, Iterable) and not (isinstance(source, Sized) and hasattr(source, "__getitem__")):
        return None
    if "IterableDataset" in (kind.__name__ for kind in type(source).__mro__):
        return None
    with seeded_globals(1):
        again = (_input_of(source[i], i, shape) for i in range(min(_TRIED, len(first))))
        if all(np.array_equal(a, b, equal_nan=a.dtype.kind == "f") for a, b in zip(again, first, strict=False)):
            return None
    return lambda indices: as_inputs([_input_of(source[i], i, shape) for i in indices.tolist()], shape, "the data")


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the generators that transforms draw from, and put them back afterwards."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            stack.enter_context(torch.random.fork_rng(devices=[]))
            torch.default_generator.manual_seed(seed)
        yield


def _input_of(pair: object, index: int, shape: Shape | None) -> NDArray[Any]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"example {index} ({type(pair).__name__}) is not an (input, label) pair; give pairs or (x, y)")
    value = pair[0]
    if hasattr(value, "getbands"):  # a Pillow image
        value = to_pixels(value, shape if shape and is_image_shape(shape) else None, f"example {index}")
    return as_array(value, "the inputs").copy()  # a data set may fill one buffer again and again
