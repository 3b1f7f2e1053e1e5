"""Approximate gradients of a network's logits, at any width.

A tensor is a pair: floats with the batch last, and for each input the power of two that they are to be multiplied
by. Keeping the floats near 1 lets values of thousands of bits through.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape, signed_bits
from fiw.graph import INPUT, Node, walk
from fiw.layers import Add, Concat, Linear, MaxPool, Reshape, Square, Staircase
from fiw.network import Network

Floats = NDArray[np.float64]

_ZERO_EXPONENT = -(2**20)  # so that a tensor of zeros never sets the scale of a sum
_LEAK = 0.05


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
        taps = self.matrix.mT @ gradient.values.reshape(len(self.taps), self.matrix.shape[1], -1)
        return self.scatter(taps, gradient.exponents)

    def scatter(self, taps: Floats, exponents: NDArray[np.int32]) -> _Scaled:
        """For each input, the sum of `taps` [groups, taps, positions * batch] over the taps that read it."""
        batch = len(exponents)
        places = self.taps[..., None] * batch + np.arange(batch)
        sums = np.bincount(places.ravel(), taps.ravel(), (1 + math.prod(self.input_shape)) * batch)
        return _scaled(np.asarray(sums[batch:], np.float64).reshape(*self.input_shape, batch), exponents)


class _Ramp:
    """A staircase as straight lines between the middles of its steps, so that it has a slope."""

    def __init__(self, layer: Staircase) -> None:
        self.places = layer.thresholds - 0.5
        self.places = np.concatenate([self.places[:, :1] - 0.5, self.places, self.places[:, -1:] + 0.5], axis=1)
        self.heights = np.concatenate([layer.levels[:, :1], layer.levels], axis=1) / 2
        self.heights += np.concatenate([layer.levels, layer.levels[:, -1:]], axis=1) / 2

    def forward(self, x: _Scaled) -> _Scaled:
        rows = zip(self._rows(x), self.places, self.heights, strict=True)
        return _scaled(np.stack([np.interp(*row) for row in rows]).reshape(x.values.shape), 0)

    def backward(self, gradient: _Scaled, x: _Scaled) -> _Scaled:
        """The mean slope of each channel, and a little of it where the staircase is flat, to lead back from there."""
        start, end, rows = self.places[:, :1], self.places[:, -1:], self._rows(x)
        slopes = (self.heights[:, -1:] - self.heights[:, :1]) / np.maximum(end - start, 1)
        slopes = slopes * np.where((start <= rows) & (rows <= end), 1, _LEAK)
        return _scaled(gradient.values * slopes.reshape(x.values.shape), gradient.exponents)

    def _rows(self, x: _Scaled) -> Floats:
        """The values themselves, by channel. Those too large for a float are far past every threshold anyway."""
        return np.ldexp(x.values, np.minimum(x.exponents, 1000)).reshape(len(self.places), -1)


class _FloatMaxPool:
    def __init__(self, layer: MaxPool, input_shape: Shape) -> None:
        self.layer, self.sums = layer, _FloatLinear(layer.windows, input_shape)

    def forward(self, x: _Scaled) -> _Scaled:
        return _scaled(self.layer.greatest(x.values), x.exponents)

    def backward(self, gradient: _Scaled, x: _Scaled) -> _Scaled:
        """Each window's gradient goes to its greatest value."""
        taps = self.sums.layer.patches(x.values, fill=-2)  # scaled values lie above that
        is_greatest = taps.argmax(axis=1)[:, None] == np.arange(taps.shape[1])[:, None]
        return self.sums.scatter(is_greatest * gradient.values.reshape(len(taps), 1, -1), gradient.exponents)


def _concatenated(parts: Sequence[_Scaled]) -> _Scaled:
    top = np.max([part.exponents for part in parts], axis=0)
    return _Scaled(np.concatenate([part.values * np.exp2(part.exponents - top) for part in parts]), top)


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
            parts = self._backward(node, gradient, *(values[name] for name in node.inputs))
            for name, part in zip(node.inputs, parts, strict=True):
                gradients[name] = gradients[name] + part if name in gradients else part
        return np.moveaxis(gradients[INPUT].values, -1, 0)

    def _forward(self, node: Node, *inputs: _Scaled) -> _Scaled:
        x = inputs[0]
        match node.layer:
            case Linear():
                return self._linear[node.name].forward(x)
            case Staircase():
                return _Ramp(node.layer).forward(x)
            case MaxPool():
                return _FloatMaxPool(node.layer, x.values.shape[:-1]).forward(x)
            case Concat():
                return _concatenated(inputs)
            case Square():
                return _scaled(x.values**2, 2 * x.exponents)
            case Add():
                return x + inputs[1]
            case Reshape():
                return _Scaled(x.values.reshape(*node.layer.shape, -1), x.exponents)
            case _:
                assert_never(node.layer)

    def _backward(self, node: Node, gradient: _Scaled, *inputs: _Scaled) -> list[_Scaled]:
        """The gradient of each input."""
        x = inputs[0]
        match node.layer:
            case Linear():
                return [self._linear[node.name].backward(gradient)]
            case Staircase():
                return [_Ramp(node.layer).backward(gradient, x)]
            case MaxPool():
                return [_FloatMaxPool(node.layer, x.values.shape[:-1]).backward(gradient, x)]
            case Concat():
                starts = np.cumsum([len(each.values) for each in inputs[:-1]])
                return [_scaled(part, gradient.exponents) for part in np.split(gradient.values, starts)]
            case Square():
                return [_scaled(gradient.values * x.values, gradient.exponents + x.exponents + 1)]
            case Add() | Reshape():
                return [_Scaled(gradient.values.reshape(each.values.shape), gradient.exponents) for each in inputs]
            case _:
                assert_never(node.layer)
