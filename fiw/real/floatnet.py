"""A network over the reals: what importers and training produce, and what export makes a network of.

Shapes leave out the batch. The first axis is the channel or the feature. A per-channel array has one entry for
each of them, or a single one for all.
"""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, assert_never

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbits_base.arrays import Shape
from fewbits_base.errors import NetworkError
from fiw.graph import INPUT, Node, infer_shapes, walk
from fiw.layers import Add, Concat, Conv, Dense, KnownLayer, Layer, MaxPool, Reshape, Shortcut, Square, SumPool
from fiw.real.activations import Activation, Quantiser
from fiw.real.channels import by_channel
from fiw.real.formula import Formula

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
class FloatPool:
    """`factor` times the sum over each window. Padding is (top, bottom, left, right), with zeros."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...] = (0, 0, 0, 0)
    factor: float = 1.0

    def layer(self) -> SumPool:
        """The integer layer of this geometry."""
        return SumPool(self.kernel, self.stride, self.padding)


@dataclass(frozen=True, eq=False)
class ScaleShift:
    """scale * x + shift per channel: a BatchNorm, or a normalisation of the input."""

    scale: Floats
    shift: Floats


@dataclass(frozen=True, eq=False)
class Quadratic:
    """a * x^2 + b * x + c per channel: a square, or an AESPA activation."""

    a: Floats
    b: Floats
    c: Floats

    @property
    def is_square(self) -> bool:
        return bool((self.a == 1).all() and not self.b.any() and not self.c.any())


SQUARE = Quadratic(np.ones(1), np.zeros(1), np.zeros(1))

StaircaseOp = Activation | Quantiser | MaxPool | Concat | Shortcut
"""The operations of networks with quantised activations. A network of squares has none of them."""

Op = Weighted | FloatPool | ScaleShift | Quadratic | Add | Reshape | StaircaseOp | Formula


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

    @property
    def has_staircase_ops(self) -> bool:
        """Whether any operation is a StaircaseOp."""
        return any(isinstance(node.op, StaircaseOp) for node in self.nodes)

    def check_input(self, shape: Shape) -> None:
        """Refuse an input of another shape than the network's."""
        if tuple(self.input_shape) != shape:
            raise NetworkError(f"the network takes shape {self.input_shape}, its input has {shape}; make them agree")

    def check_parameters(self) -> None:
        """Refuse parameters that are not finite, or that do not fit the channels."""
        shapes = self.shapes
        for node in self.nodes:
            channels = shapes[node.name][0]
            if isinstance(node.op, Activation | Layer):  # these hold nothing that was trained
                continue
            op = node.op
            for name, value in (
                [("constant", each) for each in op.constants] if isinstance(op, Formula) else vars(op).items()
            ):
                if isinstance(value, np.ndarray | float) and not np.isfinite(value).all():
                    raise NetworkError(f"{node.name}: its {name} holds NaN or an infinity; train the model again")
                if isinstance(value, np.ndarray) and name != "weight" and value.shape not in ((1,), (channels,)):
                    raise NetworkError(f"{node.name}: its {name} has shape {value.shape}; give 1 or {channels} values")

    def pruned(self) -> "FloatNet":
        """The same network, without the nodes that the output does not depend on."""
        needed = {self.output}
        for node in reversed(self.nodes):
            if node.name in needed:
                needed.update(node.inputs)
        return FloatNet(self.input_shape, tuple(node for node in self.nodes if node.name in needed))

    def __call__(self, x: ArrayLike) -> Floats:
        """The outputs [batch, outputs] for inputs [batch, *input_shape], in float64."""
        return self.run(x, lambda node, *inputs: apply(node.op, *inputs))

    def run(self, x: ArrayLike, step: Callable[..., Floats]) -> Floats:
        """The same, where `step(node, *inputs)` gives each node's values, with the batch last."""
        batch = np.moveaxis(np.asarray(x, dtype=np.float64), 0, -1)
        ((_, last),) = deque(walk(self.nodes, batch, step), maxlen=1)
        return last.reshape(-1, batch.shape[-1]).T


def geometry(op: Op) -> KnownLayer:
    """An integer layer that reads the same places as `op` and gives the same shape."""
    match op:
        case Weighted():
            return op.layer(np.zeros(op.weight.shape, dtype=np.int64), np.zeros(op.bias.shape, dtype=np.int64))
        case FloatPool():
            return op.layer()
        case ScaleShift() | Quadratic() | Activation() | Quantiser() | Formula():
            return Square()  # as any layer would that goes value by value
        case Add() | Reshape() | MaxPool() | Concat() | Shortcut():
            return op
        case _:
            assert_never(op)


def apply(op: Op, x: Floats, *others: Floats) -> Floats:
    """One operation on tensors with the batch last."""
    layer = geometry(op)
    shape = (*layer.output_shape(*(value.shape[:-1] for value in (x, *others))), x.shape[-1])
    match op:
        case Weighted():
            assert isinstance(layer, Conv | Dense)
            x = (op.weight.reshape(layer.matrix.shape) @ layer.patches(x)).reshape(shape)
            x += by_channel(op.bias, len(shape))
        case FloatPool():
            x = op.factor * op.layer().patches(x).sum(axis=1)
        case ScaleShift():
            x = by_channel(op.scale, x.ndim) * x + by_channel(op.shift, x.ndim)
        case Quadratic():
            x = (by_channel(op.a, x.ndim) * x + by_channel(op.b, x.ndim)) * x + by_channel(op.c, x.ndim)
        case Add():
            x = x + others[0]
        case Activation() | Quantiser() | Formula():
            x = np.asarray(op(x), dtype=np.float64)
        case MaxPool():
            x = op.greatest(x)
        case Concat():
            x = np.concatenate([x, *others])
        case Shortcut():
            x = op.patches(x)
        case Reshape():
            pass
        case _:
            assert_never(op)
    return x.reshape(shape)
