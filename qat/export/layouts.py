"""Let a network that was built with its channels first take its input as the user lays it out.

An image with its channels last is also one of a single channel, whose rows are C times as long. So a convolution reads
it with a kernel, a stride and a padding that are C times as wide, and nothing has to move under encryption.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape
from fiw.graph import INPUT, Node, unused
from fiw.layers import Conv, Dense, Reshape
from fiw.network import Network


class Layout(NamedTuple):
    """How a model takes one input."""

    shape: Shape
    channels_last: bool = False

    def from_channels_first(self, x: NDArray[Any]) -> NDArray[Any]:
        return (np.moveaxis(x, 1, -1) if self.channels_last else x).reshape(len(x), *self.shape)


def in_layout(net: Network, layout: Layout | None) -> Network:
    """The network for inputs with their channels last, or with a single channel elsewhere or left out."""
    if layout is not None and layout.channels_last:
        return with_channels_last(net)
    if layout is None or (shape := layout.shape) == net.input.shape:
        return net
    name = unused("input.channels", {node.name for node in net.nodes})
    nodes = [Node(name, Reshape(net.input.shape), (INPUT,)), *(_reading(node, {INPUT: name}) for node in net.nodes)]
    return Network(replace(net.input, shape=shape, feature_names=None), _tidied(nodes), net.output, net.notes)


def with_channels_last(net: Network) -> Network:
    """The network for an image (H, W, C) or a signal (L, C)."""
    (channels, *sizes), taken = net.input.shape, {node.name for node in net.nodes}
    rows, split, back = (unused(f"input.{role}", taken) for role in ("rows", "channels", "shape"))
    image = (channels, *[1] * (2 - len(sizes)), *sizes)
    identity = _widened(Conv(np.eye(channels, dtype=np.int64)[:, :, None, None]))
    nodes = [
        Node(rows, Reshape((1, image[1], image[2] * channels)), (INPUT,)),
        Node(split, identity, (rows,)),
        Node(back, Reshape(net.input.shape), (split,)),
    ]
    views = {INPUT}  # the input, in any shape
    for node in net.nodes:
        layer, source = node.layer, node.inputs[0]
        if source in views and isinstance(layer, Conv) and net.shapes[source] == image:
            nodes.append(Node(node.name, _widened(layer), (rows,)))
        elif source in views and isinstance(layer, Dense):
            flat = unused(f"{node.name}.input", taken)
            weight = np.moveaxis(layer.weight.reshape(-1, *net.input.shape), 1, -1).reshape(layer.weight.shape)
            nodes.append(Node(flat, Reshape((math.prod(image),)), (INPUT,)))
            nodes.append(Node(node.name, Dense(weight, layer.bias), (flat,)))
        else:
            views |= {node.name} if source in views and isinstance(layer, Reshape) else set()
            nodes.append(_reading(node, {INPUT: back if len(sizes) == 1 else split}))
    spec = replace(net.input, shape=(*sizes, channels), channels_last=True)
    return Network(spec, _tidied(nodes), net.output, net.notes)


def _widened(conv: Conv) -> Conv:
    """The same convolution, on the rows of an image whose channels are last."""
    maps, per_group, height, width = conv.weight.shape
    channels, apart = per_group * conv.groups, conv.dilation[1]
    weight = np.zeros((maps, height, (width - 1) * apart + 1, conv.groups, per_group), dtype=conv.weight.dtype)
    for index in range(maps):
        weight[index, :, ::apart, index * conv.groups // maps] = np.moveaxis(conv.weight[index], 0, -1)
    top, bottom, left, right = conv.padding
    stride, padding = (conv.stride[0], conv.stride[1] * channels), (top, bottom, left * channels, right * channels)
    return Conv(weight.reshape(maps, 1, height, -1), conv.bias, stride, padding, (conv.dilation[0], 1))


def _reading(node: Node, sources: dict[str, str]) -> Node:
    return Node(node.name, node.layer, tuple(sources.get(name, name) for name in node.inputs))


def _tidied(nodes: list[Node]) -> tuple[Node, ...]:
    """Without a reshape that only another reads, and without what the last node does not need."""
    reshaped = {node.name: node.inputs[0] for node in nodes if isinstance(node.layer, Reshape)}
    nodes = [_reading(node, reshaped) if isinstance(node.layer, Reshape) else node for node in nodes]
    needed = {nodes[-1].name}
    for node in reversed(nodes):
        needed.update(node.inputs if node.name in needed else ())
    return tuple(node for node in nodes if node.name in needed)
