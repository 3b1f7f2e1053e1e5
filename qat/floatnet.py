"""A network over the reals: what importers and training produce, and what export turns into integers.

Shapes leave out the batch. The first axis is the channel or the feature. A per-channel array has one entry for
each of them, or a single one for all.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fiw.checks import Shape
from fiw.layers import Add, Reshape

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Weighted:
    """A convolution (weight of 4 axes, as in fiw.layers.Conv) or a dense layer (weight of 2 axes).

    A layer that is quantised already has a `step` per output channel, and its weights are whole multiples of that.
    """

    weight: Floats
    bias: Floats
    stride: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0, 0, 0)
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1
    step: Floats | None = None


@dataclass(frozen=True)
class Pool:
    """`factor` times the sum over each window. Padding is (top, bottom, left, right), with zeros."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...] = (0, 0, 0, 0)
    factor: float = 1.0


@dataclass(frozen=True, eq=False)
class Affine:
    """scale * x + shift per channel: a BatchNorm, or a normalisation of the input."""

    scale: Floats
    shift: Floats


@dataclass(frozen=True, eq=False)
class Quadratic:
    """a * x^2 + b * x + c per channel: a square, or an AESPA activation."""

    a: Floats
    b: Floats
    c: Floats


SQUARE = Quadratic(np.ones(1), np.zeros(1), np.zeros(1))

Op = Weighted | Pool | Affine | Quadratic | Add | Reshape


@dataclass(frozen=True)
class FloatNode:
    """An operation, and the names of the nodes that feed it. The input's name is fiw.graph.INPUT."""

    name: str
    op: Op
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class FloatNet:
    """Nodes in an order that can be run. The last one gives the output."""

    input_shape: Shape
    nodes: tuple[FloatNode, ...]
