"""Single layers with random weights, for the comparisons of packings. No weight is zero, so none is skipped."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import fewbits as fb
from fiw.graph import chain
from fiw.layers import Conv, Dense
from fiw.processing import InputSpec


def signs(*shape: int) -> NDArray[np.int64]:
    return np.random.default_rng(0).choice([-1, 1], shape)


def alone(shape: tuple[int, ...], layer: Conv | Dense) -> fb.Network:
    return fb.Network(InputSpec(shape, (0, 1)), chain([layer]))


def dense(inputs: int, outputs: int) -> fb.Network:
    return alone((inputs,), Dense(signs(outputs, inputs)))


def conv(shape: tuple[int, int, int], maps: int, kernel: tuple[int, int], **geometry: Any) -> fb.Network:
    return alone(shape, Conv(signs(maps, shape[0], *kernel), **geometry))


def batched(net: fb.Network, count: int) -> fb.Network:
    """The same layer on `count` inputs that lie one after the other: a convolution with a group for each."""
    layer, (channels, *sides) = net.nodes[0].layer, net.input.shape
    assert isinstance(layer, Conv | Dense)
    if isinstance(layer, Dense):
        return alone((count * channels,), Dense(np.kron(np.eye(count, dtype=np.int64), layer.weight)))
    weight = np.tile(layer.weight, (count, 1, 1, 1))
    return alone((count * channels, *sides), Conv(weight, stride=layer.stride, padding=layer.padding, groups=count))
