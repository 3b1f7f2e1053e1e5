"""Bring a network over the reals down to linear operations, quadratics and formulas."""

from dataclasses import replace

import numpy as np

from fewbits_base.errors import NetworkError
from fiw.graph import unused
from fiw.layers import Add, MaxPool, Reshape
from fiw.real.activations import Activation, Quantiser
from fiw.real.floatnet import FloatNet, FloatNode, Op, Weighted
from fiw.real.formula import RELU, formula_of

ROUNDS = "it rounds values between layers, and a model that does so runs exactly; leave out exact=False"


def in_plain_operations(net: FloatNet) -> FloatNet:
    """The same function. Refuses a network with quantisers."""
    nodes, shapes, unsigned = list[FloatNode](), net.shapes, set[str]()
    taken = set(shapes)

    def add(name: str, op: Op, *inputs: str) -> str:
        taken.add(name := unused(name, taken))
        nodes.append(FloatNode(name, op, inputs))
        return name

    for node in net.nodes:
        op, source = node.op, node.inputs[0]
        if isinstance(op, Quantiser):
            raise NetworkError(f"{node.name}: {ROUNDS}")
        if _is_never_negative(op) or (isinstance(op, MaxPool | Reshape) and source in unsigned):
            unsigned.add(node.name)
        if not isinstance(op, MaxPool):
            nodes.append(replace(node, op=formula_of(op)) if isinstance(op, Activation) else node)
            continue
        if any(op.padding) and source not in unsigned:
            raise NetworkError(f"{node.name}: it pads values that may be negative; put a ReLU ahead, or do not pad")
        for axis in (1, 0):  # max(a, b) = a + relu(b - a), along the rows and then along the columns
            first, *others = _taps(op, axis, shapes[node.name][0])
            greatest = add(f"{node.name}.first", first, source)
            less = Weighted(-np.ones((first.groups, 1, 1, 1)), first.bias, groups=first.groups)
            for tap in others:
                parts = add(f"{node.name}.next", tap, source), add(f"{node.name}.less", less, greatest)
                gain = add(f"{node.name}.gain", RELU, add(f"{node.name}.difference", Add(), *parts))
                greatest = add(f"{node.name}.greatest", Add(), greatest, gain)
            source = greatest
        nodes[-1] = replace(nodes[-1], name=node.name)
    return FloatNet(net.input_shape, tuple(nodes))


def _is_never_negative(op: Op) -> bool:
    return isinstance(op, Activation) and (op.function in ("relu", "sigmoid") or op.low >= 0)


def _taps(pool: MaxPool, axis: int, channels: int) -> list[Weighted]:
    """For each place of a window along one axis, the convolution that picks it."""
    size, stride, ends = pool.kernel[axis], pool.stride[axis], pool.padding[2 * axis : 2 * axis + 2]
    kernel, strides, padding = (
        ((1, size), (1, stride), (0, 0, *ends)) if axis else ((size, 1), (stride, 1), (*ends, 0, 0))
    )
    picks = (np.tile(row.reshape(kernel), (channels, 1, 1, 1)) for row in np.eye(size))
    return [Weighted(pick, np.zeros(channels), strides, padding, groups=channels) for pick in picks]
