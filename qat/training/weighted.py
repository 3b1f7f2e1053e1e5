"""A convolution or a dense layer under training, with Brevitas quantising its weights.

Stacked squares overflow or vanish unless every layer keeps its values near 1. So the layer computes

    gain * (Q (x - mean) / (spread * |Q|) + bias)

where Q is the quantised weight, |Q| its RMS row norm, `mean` the input's mean per channel and `spread` its one
deviation over all channels. The scalars only change what an integer step is worth, and the means join the bias:
unlike BatchNorm, none of this costs a bit in the integer network.
"""

from dataclasses import replace

import numpy as np
import torch
from brevitas.function.ops_ste import round_ste
from brevitas.inject.enum import ScalingImplType
from brevitas.nn import QuantLinear
from brevitas.quant import Int8WeightPerTensorFloat, SignedBinaryWeightPerTensorConst
from torch import Tensor, nn
from torch.nn import functional

from fiw.real.floatnet import Op, Weighted
from qat.training.blocks import Block, Box, pad, precise, to_floats

HIDDEN_BIAS = 1.0  # (x + 1)^2 is close to the best quadratic fit of ReLU, up to a scale and a shift
_MOMENTUM = 0.05
_TINY = 1e-12


class WeightedBlock(Block):
    """`bits` is None for float weights. A layer that `reads_integers` rounds its bias as the export will.

    A layer that only `feeds_batch_norm` does not follow its input's statistics, since BatchNorm cancels them.
    """

    mean: Tensor
    spread: Tensor
    alive: Tensor

    def __init__(self, op: Weighted, bits: int | None, *, reads_integers: bool, feeds_batch_norm: bool = False) -> None:
        super().__init__()
        self.geometry, self.bits, self.reads_integers = op, bits, reads_integers
        self.follows_input = not (reads_integers or feeds_batch_norm)  # the network input's statistics never change
        self.top = 2 ** (bits - 1) - 1 if bits and bits > 1 else 1  # the integer that a weight of 1 stands for
        outputs = len(op.weight)
        self.quantised = QuantLinear(op.weight[0].size, outputs, bias=False, weight_quant=_quantiser(bits))
        self.latent.data.copy_(torch.from_numpy(op.weight).flatten(1))
        self.bias = nn.Parameter(torch.tensor(op.bias, dtype=torch.float32))
        self.log_gain = nn.Parameter(torch.zeros(()))
        self.register_buffer("mean", torch.zeros(op.weight.shape[1] * op.groups))
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("alive", torch.ones(outputs, 1))

    @property
    def latent(self) -> nn.Parameter:
        """The float weights behind the quantised ones, a row per output. Quantisation covers [-1, 1]."""
        weight: nn.Parameter = self.quantised.weight
        return weight

    def forward(self, x: Tensor) -> Tensor:
        mean, spread = self.mean, self.spread
        if self.training and self.follows_input:
            mean, spread = _statistics(x)
            self.mean.lerp_(mean.detach(), _MOMENTUM)
            self.spread.lerp_(spread.detach(), _MOMENTUM)
        weight, bias, _ = self._terms(mean, spread)
        op = self.geometry
        if weight.ndim == 2:
            return functional.linear(x, weight, bias)
        top, bottom, left, right = op.padding
        if (top, left) != (bottom, right):
            x, top, left = pad(x, op.padding), 0, 0
        return functional.conv2d(x, weight, bias, op.stride, (top, left), op.dilation, op.groups)

    def bound(self, *boxes: Box) -> Box:
        box = boxes[0].with_zero() if any(self.geometry.padding) else boxes[0]
        weight, bias, step = map(precise, self._terms(self.mean, self.spread))
        middle = self._on_channels(weight, (box.high + box.low) / 2) + bias
        radius = self._on_channels(weight.abs(), (box.high - box.low) / 2)
        return Box(middle - radius, middle + radius, box.log_step + step.min().log2())

    def freeze(self) -> Op:
        weight, bias, step = map(to_floats, self._terms(self.mean, self.spread))
        if self.bits is None:
            return replace(self.geometry, weight=weight, bias=bias, step=None)
        integers = np.clip(np.rint(to_floats(self._levels()) * self.top), -self.top, self.top)
        weight = integers.reshape(weight.shape) * step
        return replace(self.geometry, weight=weight, bias=bias, step=np.full(len(bias), step))

    @torch.no_grad()
    def calibrate(self, x: Tensor, imitate: Weighted | None) -> None:
        """Take the statistics of the input `x`. Then, if there is a layer to imitate, come as near to it as can be."""
        if self.follows_input or self.reads_integers:
            self.mean, self.spread = _statistics(x)
        if imitate is None or not imitate.weight.any():
            return
        weight, bias = (torch.tensor(v, dtype=torch.float32, device=x.device) for v in (imitate.weight, imitate.bias))
        rows = weight.flatten(1)

        def fit(clip: Tensor) -> tuple[float, Tensor]:
            """With weights of `clip` mapped to 1: the squared error, and the factor that makes it least."""
            self.latent.copy_(rows / clip)
            self.keep_in_range()
            levels = self._levels()
            factor = (levels * rows).sum() / levels.square().sum()
            return float((levels * factor - rows).square().sum()), factor

        largest = rows.abs().max()
        clips = [largest] if self.bits in (None, 1) else [largest * 0.85**i for i in range(20)]
        factor = fit(min(clips, key=lambda clip: fit(clip)[0]))[1]
        gain = factor * self.spread * row_norm(self._levels())
        self.log_gain.copy_(gain.log())
        self.bias.copy_((bias + self._on_channels(weight, self.mean)) / gain)

    @torch.no_grad()
    def restart(self, *, hidden: bool) -> None:
        """Keep the weights, and give the gain and the bias the values that a new layer has."""
        self.log_gain.zero_()
        self.bias.fill_(HIDDEN_BIAS if hidden else 0)

    @torch.no_grad()
    def keep_in_range(self) -> None:
        """Stop latent weights from drifting to where no gradient could bring them back in time."""
        if self.bits is not None:
            self.latent.clamp_(-1, 1)

    @torch.no_grad()
    def settle(self, rate: float) -> None:
        """Pull latent weights towards their quantised values, so that one near a threshold stops flipping over it."""
        if self.bits is not None:
            nearest = (self.latent * self.top).round() / self.top if self.bits > 1 else self.latent.sign()
            self.latent.lerp_(nearest, rate)

    @torch.no_grad()
    def prune(self, share: float) -> None:
        """Zero the weakest `share` of the output channels. The compiler then drops them from the plan."""
        strength = (self.latent.abs() + _TINY).sum(1) * self.alive[:, 0]
        self.alive[strength.argsort()[: min(round(share * len(strength)), len(strength) - 1)]] = 0

    def _levels(self) -> Tensor:
        """The quantised weights over `top`."""
        levels: Tensor = self.latent if self.bits is None else self.quantised.quant_weight().value
        return levels * self.alive

    def _unit(self) -> Tensor | int:
        """The value of an integer weight of 1 among the levels, times `top`."""
        return 1

    def _rounded(self, levels: Tensor) -> Tensor:
        """For a subclass that rounds after the layer's norm has been taken."""
        return levels

    def _terms(self, mean: Tensor, spread: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The weight and the bias with all normalisation folded in, and the value of an integer weight of 1."""
        levels, gain = self._levels(), self.log_gain.exp()
        factor = gain / (spread * row_norm(levels))
        weight = (self._rounded(levels) * factor).view(self.geometry.weight.shape)
        bias = gain * self.bias * self.alive[:, 0] - self._on_channels(weight, mean)
        step = factor * self._unit() / self.top
        if self.reads_integers and self.bits is not None:
            bias = round_ste(bias / step) * step
        return weight, bias, step

    def _on_channels(self, weight: Tensor, values: Tensor) -> Tensor:
        """The layer's response, without bias or padding, to an input that is constant in each channel."""
        groups = self.geometry.groups
        sums = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1).sum(3)
        return (sums @ values.view(groups, -1, 1)).flatten()


def _statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    mean = x.mean([0, *range(2, x.ndim)], keepdim=True)
    return mean.flatten(), ((x - mean).square().mean() + _TINY).sqrt()


def row_norm(levels: Tensor) -> Tensor:
    """The root mean square of the rows' lengths."""
    return (levels.square().sum() / len(levels) + _TINY).sqrt()


def _quantiser(bits: int | None) -> object:
    """A Brevitas quantiser with a fixed scale: the layer's gain does the scaling."""
    if bits is None:
        return None
    if bits == 1:
        return SignedBinaryWeightPerTensorConst.let(scaling_const=1.0)
    return Int8WeightPerTensorFloat.let(bit_width=bits, scaling_impl_type=ScalingImplType.CONST, scaling_const=1.0)
