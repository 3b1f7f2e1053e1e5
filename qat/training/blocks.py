"""The blocks of a trainable network, other than its weighted layers.

A block runs on floats, bounds its own output in a way that has a gradient, and freezes into an op of a FloatNet.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fiw.layers import Add, MaxPool, Reshape, Shortcut
from fiw.real.activations import RELU
from fiw.real.floatnet import SQUARE, FloatPool, Floats, Op, Quadratic, ScaleShift


@dataclass(frozen=True)
class Box:
    """Per channel, an interval of real values; and log2 of the real value that one integer step stands for.

    Its tensors are float64 on the CPU: widths pass what float32 holds, and MPS has no float64.
    """

    low: Tensor
    high: Tensor
    log_step: Tensor

    def with_zero(self) -> "Box":
        """The box that also holds the zeros of padding."""
        return Box(self.low.clamp(max=0), self.high.clamp(min=0), self.log_step)


class Block(nn.Module, ABC):
    """One node of a trainable network."""

    @abstractmethod
    def bound(self, *boxes: Box) -> Box:
        """A box around the output, for inputs within `boxes`."""

    @abstractmethod
    def freeze(self) -> Op:
        """What the block computes in evaluation mode."""


def precise(values: Tensor) -> Tensor:
    """`values` as a box holds them. The gradient passes through."""
    return values.cpu().double()


def to_floats(values: Tensor) -> Floats:
    """`values` as a FloatNet holds them."""
    return precise(values.detach()).numpy().copy()


def pad(x: Tensor, padding: tuple[int, ...], fill: float = 0.0) -> Tensor:
    """`fill` on the (top, bottom, left, right)."""
    return functional.pad(x, (*padding[2:], *padding[:2]), value=fill) if any(padding) else x


def along_channels(values: Tensor, x: Tensor) -> Tensor:
    """A value for each channel, shaped to broadcast against the batch `x`."""
    return values.view(-1, *[1] * (x.ndim - 2))


class PoolBlock(Block):
    def __init__(self, op: FloatPool) -> None:
        super().__init__()
        self.op = op

    def forward(self, x: Tensor) -> Tensor:
        op = self.op
        return functional.avg_pool2d(pad(x, op.padding), op.kernel, op.stride, divisor_override=1) * op.factor

    def bound(self, *boxes: Box) -> Box:
        box = boxes[0].with_zero() if any(self.op.padding) else boxes[0]
        gain = math.prod(self.op.kernel) * self.op.factor
        ends = torch.stack([box.low, box.high]) * gain
        return Box(ends.amin(0), ends.amax(0), box.log_step + math.log2(abs(self.op.factor)))

    def freeze(self) -> Op:
        return self.op


class ReshapeBlock(Block):
    def __init__(self, op: Reshape) -> None:
        super().__init__()
        self.op = op

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), *self.op.shape)

    def bound(self, *boxes: Box) -> Box:
        box, shape = boxes[0], self.op.shape
        low, high = (e.repeat_interleave(math.prod(shape) // len(e)).view(shape[0], -1) for e in (box.low, box.high))
        return Box(low.amin(1), high.amax(1), box.log_step)

    def freeze(self) -> Op:
        return self.op


class AddBlock(Block):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def bound(self, *boxes: Box) -> Box:
        a, b = boxes
        return Box(a.low + b.low, a.high + b.high, torch.minimum(a.log_step, b.log_step))

    def freeze(self) -> Op:
        return Add()


class SquareBlock(Block):
    def forward(self, x: Tensor) -> Tensor:
        return x.square()

    def bound(self, *boxes: Box) -> Box:
        box = boxes[0]
        nearest = torch.maximum(box.low, -box.high).clamp(min=0)
        return Box(nearest.square(), torch.maximum(-box.low, box.high).square(), 2 * box.log_step)

    def freeze(self) -> Op:
        return SQUARE


class ReluBlock(Block):
    """A ReLU on floats. Under QAT a StaircaseBlock takes its place."""

    def forward(self, x: Tensor) -> Tensor:
        return x.relu()

    def bound(self, *boxes: Box) -> Box:
        return Box(boxes[0].low.relu(), boxes[0].high.relu(), boxes[0].log_step)

    def freeze(self) -> Op:
        return RELU


class MaxPoolBlock(Block):
    def __init__(self, op: MaxPool) -> None:
        super().__init__()
        self.op = op

    def forward(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(pad(x, self.op.padding, -math.inf), self.op.kernel, self.op.stride)

    def bound(self, *boxes: Box) -> Box:
        return boxes[0]

    def freeze(self) -> Op:
        return self.op


class ShortcutBlock(Block):
    def __init__(self, op: Shortcut) -> None:
        super().__init__()
        self.op = op

    def forward(self, x: Tensor) -> Tensor:
        return functional.pad(x[:, :, :: self.op.stride[0], :: self.op.stride[1]], (0, 0, 0, 0, *self.op.padding))

    def bound(self, *boxes: Box) -> Box:
        box = boxes[0]
        return Box(functional.pad(box.low, self.op.padding), functional.pad(box.high, self.op.padding), box.log_step)

    def freeze(self) -> Op:
        return self.op


class PolynomialBlock(Block):
    """A polynomial per channel, of degree 1 or 2."""

    @abstractmethod
    def coefficients(self) -> tuple[Tensor, ...]:
        """The coefficients in evaluation mode, from the constant term upwards."""

    def bound(self, *boxes: Box) -> Box:
        box = boxes[0]
        constant, factor, *rest = map(precise, self.coefficients())
        if rest:  # a x^2 + b x + c = a (x + h)^2 + c - a h^2, with h = b / 2a
            half = factor / (2 * rest[0])
            box = SquareBlock().bound(Box(box.low + half, box.high + half, box.log_step))
            constant, factor = constant - rest[0] * half.square(), rest[0]
        ends = torch.stack([box.low, box.high]) * factor + constant
        return Box(ends.amin(0), ends.amax(0), box.log_step + factor.abs().max().log2())

    def freeze(self) -> Op:
        terms = [to_floats(term) for term in reversed(self.coefficients())]
        return ScaleShift(*terms) if len(terms) == 2 else Quadratic(*terms)


class FixedPolynomialBlock(PolynomialBlock):
    """A ScaleShift or a Quadratic of an imported model that had no weights to be folded into."""

    terms: Tensor

    def __init__(self, *terms: Floats) -> None:
        super().__init__()
        self.register_buffer("terms", torch.tensor(np.array(np.broadcast_arrays(*terms)), dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([along_channels(term, x) * x**power for power, term in enumerate(self.terms)]).sum(0)

    def coefficients(self) -> tuple[Tensor, ...]:
        return tuple(self.terms)


class _Standardise(nn.BatchNorm1d):
    """BatchNorm with no parameters, for a tensor of any rank."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__(channels, affine=False)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.reshape(*x.shape[:2], -1)).view(x.shape)

    def line(self) -> tuple[Tensor, Tensor]:
        """The (shift, scale) of evaluation mode."""
        scale = (self.running_var + self.eps).rsqrt()
        return -self.running_mean * scale, scale


class BatchNormBlock(PolynomialBlock):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.standardise = _Standardise(channels)
        self.gain, self.shift = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        seen = self.standardise
        return functional.batch_norm(
            x, seen.running_mean, seen.running_var, self.gain, self.shift, self.training, eps=seen.eps
        )

    def coefficients(self) -> tuple[Tensor, ...]:
        shift, scale = self.standardise.line()
        return self.gain * shift + self.shift, self.gain * scale


class AespaBlock(PolynomialBlock):
    """AESPA: ReLU's Hermite series up to degree 2, with each basis polynomial standardised on its own.

    Standardising removes the constants of the basis (1, x, (x^2 - 1) / sqrt 2), which leaves x and x^2.
    A block that `replaces_relu` starts as one, and the trainer lowers `relu_share` to 0.
    """

    _LINEAR, _QUADRATIC = 1 / 2, 1 / math.sqrt(4 * math.pi)  # ReLU's Hermite coefficients

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.linear, self.quadratic = _Standardise(channels), _Standardise(channels)
        self.gain, self.shift = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))
        self.replaces_relu, self.relu_share = False, 0.0

    def forward(self, x: Tensor) -> Tensor:
        y = torch.addcmul(along_channels(self.shift, x), along_channels(self.gain, x), self._series(x))
        return y.lerp(x.relu(), self.relu_share) if self.relu_share else y

    def calibrate(self, x: Tensor) -> None:
        """While the block is all ReLU, fit its quadratic to that by least squares on the batch `x`."""
        if self.relu_share == 1:
            self.train()
            series, wanted = (each.transpose(0, 1).flatten(1) for each in (self._series(x), x.relu()))
            self.shift.copy_(wanted.mean(1))
            self.gain.copy_((series * wanted).mean(1) / series.square().mean(1).clamp(min=self.linear.eps))

    def _series(self, x: Tensor) -> Tensor:
        series: Tensor = self._LINEAR * self.linear(x) + self._QUADRATIC * self.quadratic(x.square())
        return series

    def coefficients(self) -> tuple[Tensor, ...]:
        (shift1, scale1), (shift2, scale2) = self.linear.line(), self.quadratic.line()
        first, second = self.gain * self._LINEAR, self.gain * self._QUADRATIC
        return first * shift1 + second * shift2 + self.shift, first * scale1, second * scale2
