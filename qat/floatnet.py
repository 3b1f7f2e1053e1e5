"""A network over the reals: what importers and training produce, and what export turns into integers.

Shapes leave out the batch. The first axis is the channel or the feature. A per-channel array has one entry for
each of them, or a single one for all.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbits_base.arrays import Shape
from fiw.graph import INPUT, Node, infer_shapes
from fiw.layers import Add, Conv, Dense, KnownLayer, Reshape, Square, SumPool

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

    def layer(self, weight: NDArray[Any], bias: NDArray[Any]) -> Conv | Dense:
        """The integer layer of this geometry."""
        if weight.ndim == 2:
            return Dense(weight, bias)
        return Conv(weight, bias, self.stride, self.padding, self.dilation, self.groups)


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

    @property
    def output(self) -> str:
        """The name of the node that gives the output."""
        return self.nodes[-1].name if self.nodes else INPUT

    @property
    def shapes(self) -> dict[str, Shape]:
        """The shape of the input and of every node. Refuses nodes that do not fit together."""
        return infer_shapes([Node(n.name, geometry(n.op), n.inputs) for n in self.nodes], self.input_shape)

    @property
    def readers(self) -> Counter[str]:
        """How often the input and each node are read."""
        return Counter(name for node in self.nodes for name in node.inputs)

    def pruned(self) -> "FloatNet":
        """The same network, without the nodes that the output does not depend on."""
        needed = {self.output}
        for node in reversed(self.nodes):
            if node.name in needed:
                needed.update(node.inputs)
        return FloatNet(self.input_shape, tuple(node for node in self.nodes if node.name in needed))

    def __call__(self, x: ArrayLike) -> Floats:
        """The outputs [batch, outputs] for inputs [batch, *input_shape], in float64."""
        values = {INPUT: np.moveaxis(np.asarray(x, dtype=np.float64), 0, -1)}
        for node in self.nodes:
            values[node.name] = _apply(node.op, *(values[name] for name in node.inputs))
        return values[self.output].reshape(-1, values[INPUT].shape[-1]).T


def geometry(op: Op) -> KnownLayer:
    """An integer layer that reads the same places as `op` and gives the same shape."""
    if isinstance(op, Weighted):
        return op.layer(np.zeros(op.weight.shape, dtype=np.int64), np.zeros(op.bias.shape, dtype=np.int64))
    if isinstance(op, Pool):
        return SumPool(op.kernel, op.stride, op.padding)
    return op if isinstance(op, Add | Reshape) else Square()


def by_channel(values: NDArray[Any], ndim: int) -> NDArray[Any]:
    """A per-channel array, shaped to broadcast along the first of `ndim` axes."""
    return values.reshape(-1, *[1] * (ndim - 1))


def by_input(values: NDArray[Any], weight_shape: Shape, groups: int) -> NDArray[Any]:
    """An array with an entry per input channel, shaped to broadcast against the weights that read that channel."""
    outputs, per_group, *kernel = weight_shape
    rows = np.broadcast_to(values, groups * per_group).reshape(groups, per_group)
    return np.repeat(rows, outputs // groups, axis=0).reshape(outputs, per_group, *[1] * len(kernel))


def response(weight: NDArray[Any], groups: int, values: NDArray[Any]) -> NDArray[Any]:
    """What each output channel gets, away from any padding, when each input channel holds one of `values`."""
    totals = weight.reshape(*weight.shape[:2], -1).sum(axis=2)
    sums: NDArray[Any] = (totals * by_input(values, totals.shape, groups)).sum(axis=1)
    return sums


def regrouped(values: NDArray[Any], old: Shape, new: Shape) -> NDArray[Any] | None:
    """A per-channel array after a reshape, or None if unequal entries then share a channel.

    >>> regrouped(np.array([1, 2]), (2, 2), (4,)), regrouped(np.array([1, 2]), (2, 2), (1, 4))
    (array([1, 1, 2, 2]), None)
    """
    rows = np.broadcast_to(by_channel(values, len(old)), old).reshape(new[0], -1)
    return rows[:, 0].copy() if (rows == rows[:, :1]).all() else None


def _apply(op: Op, *inputs: Floats) -> Floats:
    """One operation on tensors with the batch last."""
    x, layer = inputs[0], geometry(op)
    shape = (*layer.output_shape(*(value.shape[:-1] for value in inputs)), x.shape[-1])
    result: Floats
    if isinstance(op, Weighted) and isinstance(layer, Conv | Dense):
        result = (op.weight.reshape(layer.matrix.shape) @ layer.patches(x)).reshape(shape)
        result += by_channel(op.bias, len(shape))
    elif isinstance(op, Pool) and isinstance(layer, SumPool):
        result = op.factor * layer.patches(x).sum(axis=1)
    elif isinstance(op, Affine):
        result = by_channel(op.scale, x.ndim) * x + by_channel(op.shift, x.ndim)
    elif isinstance(op, Quadratic):
        result = (by_channel(op.a, x.ndim) * x + by_channel(op.b, x.ndim)) * x + by_channel(op.c, x.ndim)
    else:
        result = x + inputs[1] if isinstance(op, Add) else x
    return result.reshape(shape)
