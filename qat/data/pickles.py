"""Read CIFAR's pickles, with an inert stub for all that they would import or call. So no code of a file can run."""

import io
import itertools
import pickle
import pickletools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits_base.records import require

_MAX_OPCODES = 2**19  # each may make an object of 200 bytes
_MAX_TUPLES = 2**16  # hashing nested tuples recurses without a check


@dataclass(eq=False)
class _Stub:
    """Stands for a NumPy array, for its dtype, or for bytes. It keeps its arguments, and the state that it is given."""

    first: Any = None
    second: Any = None
    third: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Stub]:
        require(name in ("_reconstruct", "ndarray", "dtype", "encode"), f"it asks to run '{module}.{name}'")
        return _Stub


def read_batch(raw: bytes, label_key: str) -> tuple[NDArray[np.uint8], list[int]]:
    """The matrix of pixels and the labels of a pickled batch."""
    opcodes = [opcode.name for opcode, _, _ in itertools.islice(pickletools.genops(raw), _MAX_OPCODES)]
    tuples = sum("TUPLE" in name for name in opcodes)
    require(opcodes[-1] == "STOP" and tuples <= _MAX_TUPLES, "it holds more objects than a batch does")
    require(not any(name.startswith("EXT") for name in opcodes), "it asks for an extension, which bypasses the stubs")
    # A pickle can make the unpickler allocate a memo or a frame of any size. `optimize` numbers and frames it anew.
    loaded = _Unpickler(io.BytesIO(pickletools.optimize(raw)), encoding="latin-1").load()
    batch = {_text(key): value for key, value in loaded.items()}
    labels: Any = batch.get(label_key)
    require("data" in batch and isinstance(labels, list), "it lacks the pixels or the labels")
    _, shape, dtype, column_major, pixels = batch["data"].state
    require(_text(dtype.first) == "u1" and all(isinstance(label, int) for label in labels), "it holds other types")
    flat = np.frombuffer(_text(pixels).encode("latin-1"), np.uint8)
    return flat.reshape(shape, order="F" if column_major else "C"), labels


def _text(value: Any) -> str:
    """A string, or bytes as Latin-1, in whichever way Python 2 or 3 wrote them."""
    value = value.first if isinstance(value, _Stub) else value
    return value if isinstance(value, str) else str(value, "latin-1")
