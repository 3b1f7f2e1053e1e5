"""A network that is linear throughout, as one convolution."""

import math
from dataclasses import dataclass
from itertools import product
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.errors import ParameterError
from bfv_runtime.program.packing import EMPTY
from fewbits_base.arrays import Shape
from fewbits_base.errors import CapacityError
from fiw import layers
from fiw.graph import INPUT
from fiw.network import Network

_MAX_ENTRIES = 2**24  # of the kernel


@dataclass(frozen=True, eq=False)
class Convolution:
    """A whole network as one convolution."""

    label: str
    pixels: NDArray[np.int64]  # [channel, y, x] -> input value, or EMPTY on the padding
    kernel: NDArray[np.int64]  # [output channel, channel, y, x]
    stride: Shape
    bias: NDArray[np.object_]  # [output channel, y, x]


def nonlinear_nodes(net: Network) -> list[str]:
    """The names of the nodes that keep a network from being one convolution."""
    names = []
    for node in net.nodes:
        match node.layer:
            case layers.Square() | layers.Staircase() | layers.MaxPool():
                names.append(node.name)
            case layers.Linear() | layers.Add() | layers.Concat() | layers.Reshape():
                pass
            case _:
                assert_never(node.layer)
    return names


def as_convolution(net: Network) -> Convolution:
    """Refuses a network with a square. One that is no convolution becomes a dense layer, which is a special one."""
    if squares := nonlinear_nodes(net):
        raise ParameterError(
            f"{squares[0]}: a square acts on slots, and method='coefficient' keeps values in coefficients; "
            "it takes only networks that are linear throughout, so pick another method"
        )
    label = "+".join(node.name for node in net.nodes if not isinstance(node.layer, layers.Reshape)) or INPUT
    low, size = net.input.range[0], math.prod(net.input.shape)
    pixels, kernel, stride, shape = _composed(net) or (np.arange(size).reshape(-1, 1, 1), _matrix(net), (1, 1), (1, 1))

    # The bias is what is left of the logits of one input.
    corner = np.array(net(np.full((1, *net.input.shape), low)).tolist(), dtype=object).reshape(-1, *shape)
    for y, x in product(*map(range, kernel.shape[2:])):
        inside = (pixels[0, y :: stride[0], x :: stride[1]] != EMPTY)[: shape[0], : shape[1]]
        corner -= low * kernel[:, :, y, x].astype(object).sum(axis=1)[:, None, None] * inside
    return Convolution(label, pixels, kernel, stride, corner)


def _composed(net: Network) -> tuple[NDArray[np.int64], NDArray[np.int64], Shape, Shape] | None:
    """The padded pixels, the kernel, the stride and the output's size, if the layers compose to one convolution."""
    shape, stride, last = net.input.shape, (1, 1), INPUT
    if len(shape) != 3:
        return None
    pixels, kernel = np.arange(math.prod(shape)).reshape(shape), np.eye(shape[0])[:, :, None, None]
    for node in net.nodes:
        if node.inputs != (last,):
            return None
        given, is_first, last = net.shapes[last], last == INPUT, node.name
        match layer := node.layer:
            case layers.Reshape():
                continue
            case layers.Dense():
                conv = layers.Conv(layer.weight.reshape(-1, *shape))
            case layers.Conv() if given == shape:
                conv = layer
            case layers.SumPool() if given == shape:
                ones = np.ones((shape[0], 1, *layer.kernel), dtype=np.int64)
                conv = layers.Conv(ones, stride=layer.stride, padding=layer.padding, groups=shape[0])
            case layers.Linear() | layers.Add() | layers.Concat():
                return None
            case layers.Square() | layers.Staircase() | layers.MaxPool():
                return None
            case _:
                assert_never(layer)
        weight, padding = _full_weight(conv), conv.padding
        if any(padding) and not is_first:
            return None
        pixels = np.pad(pixels, ((0, 0), padding[:2], padding[2:]), constant_values=EMPTY)
        (dy, dx), (height, width) = np.multiply(stride, conv.dilation), kernel.shape[2:]
        size = (len(weight), kernel.shape[1], height + dy * (weight.shape[2] - 1), width + dx * (weight.shape[3] - 1))
        if math.prod(size) > _MAX_ENTRIES or np.abs(weight).sum(dtype=float) * np.abs(kernel).max() >= 2**52:
            return None
        inner, kernel = kernel, np.zeros(size)
        for y, x in product(*map(range, weight.shape[2:])):
            window = kernel[:, :, y * dy : y * dy + height, x * dx : x * dx + width]
            window += np.tensordot(weight[:, :, y, x], inner, 1)
        stride, shape = (stride[0] * conv.stride[0], stride[1] * conv.stride[1]), (*net.shapes[last], 1, 1)[:3]
    return pixels, kernel.astype(np.int64), stride, shape[1:]


def _full_weight(conv: layers.Conv) -> NDArray[np.int64]:
    """A convolution's weights, with zeros between its groups."""
    (outputs, per_group, *_), groups = conv.weight.shape, conv.groups
    same_group = (np.arange(outputs) // (outputs // groups))[:, None] == np.arange(groups * per_group) // per_group
    return np.where(same_group[:, :, None, None], np.tile(conv.weight, (1, groups, 1, 1)), 0)


def _matrix(net: Network) -> NDArray[np.int64]:
    """The network as a kernel of [logit, input, 1, 1], found by raising each input by one."""
    size = math.prod(net.input.shape)
    if size * max(size, net.outputs) <= _MAX_ENTRIES:
        logits = net(net.input.range[0] + np.eye(size + 1, size, dtype=np.int64).reshape(-1, *net.input.shape))
        if np.abs(matrix := logits[:-1].astype(object) - logits[-1]).max() < 2**62:
            return np.array(matrix.T[:, :, None, None], dtype=np.int64)
    raise CapacityError(
        "these layers make no single convolution, and their matrix is too large for method='coefficient'; "
        "pad only the first layer and use no adds, or pick another method"
    )
