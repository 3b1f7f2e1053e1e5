"""A FloatNet as a trainable PyTorch module."""

from typing import Any, assert_never

import torch
from torch import nn

from fiw.graph import INPUT
from fiw.layers import Add, Concat, MaxPool, Reshape, Shortcut
from fiw.real.activations import Activation, Quantiser
from fiw.real.channels import by_channel
from fiw.real.floatnet import SQUARE, FloatNet, FloatPool, Floats, Op, Quadratic, ScaleShift, Weighted
from fiw.real.formula import Formula
from qat.layers import Square, SumPool2d


class FloatModule(nn.Module):
    """Runs the network's nodes in float32. `layers` holds them by name, with underscores for dots.

    It takes inputs of `input_shape`, which has the channels last if the model that it comes from had.
    """

    def __init__(self, net: FloatNet, channels_last: bool = False) -> None:
        super().__init__()
        self.input_shape = (*net.input_shape[1:], net.input_shape[0]) if channels_last else net.input_shape
        self._channels_last = channels_last
        self.layers = nn.ModuleDict()
        self._wiring: list[tuple[str, tuple[str, ...]]] = []
        keys, shapes = {INPUT: INPUT}, net.shapes
        for node in net.nodes:
            key = node.name.replace(".", "_")
            while key == INPUT or hasattr(self.layers, key):
                key += "_"
            keys[node.name] = key
            self.layers[key] = _module(node.op, len(shapes[node.name]))
            self._wiring.append((key, tuple(keys[name] for name in node.inputs)))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        values = {INPUT: x.movedim(-1, 1) if self._channels_last else x}
        for key, inputs in self._wiring:
            x = values[key] = self.layers[key](*(values[name] for name in inputs))
        return x


class _Polynomial(nn.Module):
    """Trainable coefficients per channel, from the highest power down."""

    def __init__(self, ndim: int, *coefficients: Floats) -> None:
        super().__init__()
        self.coefficients = nn.ParameterList(_parameter(by_channel(values, ndim)) for values in coefficients)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result, *others = self.coefficients
        for coefficient in others:
            result = result * x + coefficient
        return torch.as_tensor(result)


class _Sum(nn.Module):
    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return x + y


def _module(op: Op, ndim: int) -> nn.Module:
    match op:
        case ScaleShift():
            return _Polynomial(ndim, op.scale, op.shift)
        case Quadratic():
            return Square() if op is SQUARE else _Polynomial(ndim, op.a, op.b, op.c)
        case Add():
            return _Sum()
        case Reshape():
            return nn.Flatten() if len(op.shape) == 1 else nn.Sequential(nn.Flatten(), nn.Unflatten(1, op.shape))
        case FloatPool() | Weighted():
            layer = _pool(op) if isinstance(op, FloatPool) else _weighted(op)
            top, bottom, left, right = op.padding
            return nn.Sequential(nn.ZeroPad2d((left, right, top, bottom)), layer) if any(op.padding) else layer
        case Activation() | Quantiser() | MaxPool() | Concat() | Shortcut() | Formula():
            raise AssertionError("a converted network has squares in place of these")
        case _:
            assert_never(op)


def _pool(op: FloatPool) -> nn.Module:
    window: tuple[Any, Any] = op.kernel, op.stride
    return SumPool2d(*window) if op.factor == 1 else nn.AvgPool2d(*window, divisor_override=round(1 / op.factor))


def _weighted(op: Weighted) -> nn.Module:
    outputs, inputs = op.weight.shape[:2]
    window: tuple[Any, Any, int, Any] = op.weight.shape[2:], op.stride, 0, op.dilation
    layer: nn.Module = nn.Linear(inputs, outputs, device="meta")
    if op.weight.ndim == 4:
        layer = nn.Conv2d(inputs * op.groups, outputs, *window, groups=op.groups, device="meta")
    layer.weight, layer.bias = _parameter(op.weight), _parameter(op.bias)
    return layer


def _parameter(values: Floats) -> nn.Parameter:
    return nn.Parameter(torch.tensor(values, dtype=torch.float32).contiguous())
