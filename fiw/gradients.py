"""Approximate gradients of a network's logits, at any width.

A tensor is a pair: floats with the batch last, and for each input the power of two that they are to be multiplied
by. Keeping the floats near 1 lets values of thousands of bits through.
"""

import math
from dataclasses import dataclass
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape, signed_bits
from fiw.graph import INPUT, Node, walk
from fiw.layers import Add, Linear, Reshape, Square
from fiw.network import Network

Floats = NDArray[np.float64]

_ZERO_EXPONENT = -(2**20)  # so that a tensor of zeros never sets the scale of a sum


@dataclass(frozen=True, eq=False)
class _Scaled:
    values: Floats  # [*shape, batch]
    exponents: NDArray[np.int32]  # [batch]

    def __add__(self, other: "_Scaled") -> "_Scaled":
        top = np.maximum(self.exponents, other.exponents)
        return _scaled(self.values * np.exp2(self.exponents - top) + other.values * np.exp2(other.exponents - top), top)


def _scaled(values: Floats, exponents: NDArray[np.int32] | int) -> _Scaled:
    largest = np.abs(values).reshape(-1, values.shape[-1]).max(axis=0)
    shift = np.maximum(np.frexp(largest)[1], -1000)
    return _Scaled(values * np.exp2(-shift), np.where(largest > 0, exponents + shift, _ZERO_EXPONENT))


class _FloatLinear:
    def __init__(self, layer: Linear, input_shape: Shape) -> None:
        self.layer, self.input_shape, self.shape = layer, input_shape, layer.output_shape(input_shape)
        self.matrix = layer.matrix.astype(np.float64)
        bits = signed_bits(layer.bias.min(), layer.bias.max())
        self.bias = _scaled((layer.bias / 2**bits).astype(np.float64).reshape(-1, *[1] * len(self.shape)), bits)
        self.taps = layer.patches(np.arange(1, 1 + math.prod(input_shape)).reshape(*input_shape, 1))  # 0 is padding

    def forward(self, x: _Scaled) -> _Scaled:
        return _Scaled((self.matrix @ self.layer.patches(x.values)).reshape(*self.shape, -1), x.exponents) + self.bias

    def backward(self, gradient: _Scaled) -> _Scaled:
        batch = gradient.values.shape[-1]
        taps = self.matrix.mT @ gradient.values.reshape(len(self.taps), self.matrix.shape[1], -1)
        places = self.taps[..., None] * batch + np.arange(batch)
        sums = np.bincount(places.ravel(), taps.ravel(), (1 + math.prod(self.input_shape)) * batch)
        return _scaled(np.asarray(sums[batch:], np.float64).reshape(*self.input_shape, batch), gradient.exponents)


class FloatNetwork:
    """A network on real inputs."""

    def __init__(self, net: Network) -> None:
        self._net = net
        self._linear = {
            node.name: _FloatLinear(node.layer, net.shapes[node.inputs[0]])
            for node in net.nodes
            if isinstance(node.layer, Linear)
        }

    def gradient(self, x: Floats, aims: Floats) -> Floats:
        """For each input of the batch, a positive multiple of the gradient of aims . logits."""
        nodes, shapes = self._net.nodes, self._net.shapes
        values = dict(walk(nodes, _scaled(np.moveaxis(x, 0, -1), 0), self._forward))
        gradients = {nodes[-1].name: _scaled(aims.T.reshape(*shapes[nodes[-1].name], -1), 0)}
        for node in reversed(nodes):
            if (gradient := gradients.pop(node.name, None)) is None:
                continue
            for name in node.inputs:
                part = self._backward(node, gradient, values[name])
                gradients[name] = gradients[name] + part if name in gradients else part
        return np.moveaxis(gradients[INPUT].values, -1, 0)

    def _forward(self, node: Node, *inputs: _Scaled) -> _Scaled:
        x = inputs[0]
        match node.layer:
            case Linear():
                return self._linear[node.name].forward(x)
            case Square():
                return _scaled(x.values**2, 2 * x.exponents)
            case Add():
                return x + inputs[1]
            case Reshape():
                return _Scaled(x.values.reshape(*node.layer.shape, -1), x.exponents)
            case _:
                assert_never(node.layer)

    def _backward(self, node: Node, gradient: _Scaled, x: _Scaled) -> _Scaled:
        match node.layer:
            case Linear():
                return self._linear[node.name].backward(gradient)
            case Square():
                return _scaled(gradient.values * x.values, gradient.exponents + x.exponents + 1)
            case Add() | Reshape():
                return _Scaled(gradient.values.reshape(x.values.shape), gradient.exponents)
            case _:
                assert_never(node.layer)
