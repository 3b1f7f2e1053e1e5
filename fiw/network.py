"""The integer network: the one truth that training exports and that decryption must equal."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbits_base import container
from fewbits_base.arrays import Integers, Shape
from fewbits_base.checks import name_tuple, store_checked
from fewbits_base.errors import NetworkError
from fewbits_base.files import PathLike, read_bytes, write_atomically
from fewbits_base.records import refusing
from fiw import wide
from fiw.bounds import Intervals, Range, prove
from fiw.evaluate import activations
from fiw.format_v1 import V1, holds
from fiw.format_v2 import V2
from fiw.graph import Node, infer_shapes
from fiw.processing import InputSpec, OutputSpec
from fiw.proof.tighten import tighten

MAX_FILE_BYTES = 2**30


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A graph of integer layers, with its pre- and post-processing. The last node gives the logits.

    `notes` is free text about where the network comes from, such as {"dataset": "mnist"}.

    >>> from fiw.graph import chain
    >>> from fiw.layers import Dense, Square
    >>> net = Network(InputSpec(shape=(2,), range=(0, 3)), chain([Dense([[1, -1]], [1]), Square()]))
    >>> net([[3, 0], [0, 3]]).tolist(), net.proven_range
    ([[16], [4]], Range(low=0, high=16))
    """

    exact: ClassVar[bool] = True

    input: InputSpec
    nodes: tuple[Node, ...]
    output: OutputSpec = field(default_factory=OutputSpec)
    notes: Mapping[str, str] = field(default_factory=dict)
    shapes: Mapping[str, Shape] = field(init=False)

    def __post_init__(self) -> None:
        store_checked(self, nodes=tuple(self.nodes), notes=dict(self.notes))
        if not self.nodes:
            raise NetworkError("the network has no layers; give it at least one")
        name_tuple([*self.notes, *self.notes.values()], "notes")
        store_checked(self, shapes=infer_shapes(self.nodes, self.input.shape))
        self.output.check_outputs(self.outputs)

    @property
    def outputs(self) -> int:
        """The number of logits for one input."""
        return math.prod(self.shapes[self.nodes[-1].name])

    @cached_property
    def intervals(self) -> Mapping[str, Intervals]:
        """Plain interval bounds on the input and on every node, by name. Cheap."""
        return prove(self.nodes, self.input.shape, self.input.range)

    @cached_property
    def tight_intervals(self) -> Mapping[str, Intervals]:
        """The tightest bounds that we can prove, by name. Takes seconds on a large network."""
        return tighten(self.nodes, self.intervals)

    @property
    def logit_dtype(self) -> type:
        """np.int64 if plain intervals show that it holds every logit, and `object` (Python ints) otherwise."""
        return np.int64 if self.intervals[self.nodes[-1].name].range.bits <= 64 else object

    @cached_property
    def proven_range(self) -> Range:
        """No valid input gives a logit outside this range. Its width is the final integer width (FIW)."""
        return self.tight_intervals[self.nodes[-1].name].range

    def quantize(self, raw: ArrayLike) -> NDArray[np.int64]:
        """Raw inputs [batch, *shape] -> the integers that get encrypted."""
        return self.input.quantize(raw)

    def __call__(self, x: ArrayLike) -> Integers:
        """The exact logits [batch, outputs], of type `logit_dtype`."""
        batch, dtype = self.input.check(x), self.logit_dtype
        chunks = [np.zeros((0, self.outputs), dtype=object)]
        for name, values in activations(self.nodes, self.shapes, batch):
            if name == self.nodes[-1].name:
                chunks.append(wide.to_ints(values).reshape(self.outputs, -1).T)
        return np.concatenate(chunks).astype(dtype)

    def dequantize(self, logits: ArrayLike) -> NDArray[np.float64]:
        """Logits -> floats on the scale of the trained model."""
        return self.output.dequantize(logits)

    def to_bytes(self) -> bytes:
        """The contents of the network's file. Equal networks give equal bytes."""
        codec = V1 if holds(self.input, self.output, self.nodes) else V2  # the oldest, which the most releases read
        return codec.encode(self.input, self.nodes, self.output, self.notes)

    def save(self, path: PathLike) -> None:
        """Write the network to `path`. A failed write leaves what was there."""
        write_atomically(path, self.to_bytes())

    def __repr__(self) -> str:
        return f"Network({self.input.shape} -> {' -> '.join(node.name for node in self.nodes)} -> {self.outputs})"


def load(path: PathLike) -> Network:
    """Read a network that `Network.save` wrote. It passes the same checks as one built in code."""
    return from_bytes(read_bytes(path, MAX_FILE_BYTES), str(path))


def from_bytes(raw: bytes, source: str) -> Network:
    """The inverse of `Network.to_bytes`. `source` names the file in errors."""
    codec = V1 if container.format_of(raw) == V1.format else V2
    tree = container.unpack(codec.format, raw, source)
    with refusing("network", source, "export the network again"):
        return Network(*codec.decode(tree))
