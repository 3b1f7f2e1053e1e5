"""The blocks of a network with quantised activations: the staircase, and the layers that sum into one.

qat/training/accumulator.py chooses the steps and the factors that these blocks round with. They are float64 on the CPU,
so that the export sees their ratios as whole numbers.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from brevitas.function.ops_ste import round_ste, tensor_clamp_ste
from torch import Tensor, nn

from fiw.real.activations import Quantiser
from fiw.real.floatnet import Op, Weighted
from qat.training.blocks import AddBlock, Block, Box, along_channels, precise, to_floats
from qat.training.weighted import WeightedBlock, row_norm

_CALIBRATION_VALUES = 2**17


class _RoundedRelu(torch.autograd.Function):
    """A ReLU that is clipped at `top` steps and rounded to whole ones, with the gradients of Esser et al.'s LSQ.

    Activations are most of a step's memory traffic, so this allocates one tensor each way and keeps no mask.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, log_step: Tensor, top: int) -> Tensor:
        step = log_step.exp().item()
        y = x.clamp(0, top * step).mul_(1 / step).round_().mul_(step)
        context.save_for_backward(x, y)
        context.clip = top * step
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        x, y = context.saved_tensors
        passed = torch.ops.aten.hardtanh_backward(gradient, x, 0, context.clip)
        return passed, _dot(gradient, y) - _dot(passed, x), None


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """The sum of a * b, with no copy where the channels are last in memory."""
    return a.movedim(1, -1).flatten() @ b.movedim(1, -1).flatten()


class StaircaseBlock(Block):
    """A ReLU with the 2^bits levels 0, step, 2 step and so on. The step is learned."""

    def __init__(self, bits: int) -> None:
        super().__init__()
        self.top = 2**bits - 1
        self.log_step = nn.Parameter(torch.zeros(()))
        self.is_calibrated = False

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = _RoundedRelu.apply(x, self.log_step, self.top)
        return y

    @property
    def step(self) -> float:
        """The real value of level 1."""
        return self.log_step.detach().exp().item()

    def bound(self, *boxes: Box) -> Box:
        step = precise(self.log_step).exp()
        low, high = ((end / step).round().clamp(0, self.top) * step for end in (boxes[0].low, boxes[0].high))
        return Box(low, high, step.log2())

    def freeze(self) -> Op:
        return Quantiser(np.array([self.step]), np.zeros(1), np.zeros(1), np.array([float(self.top)]))

    def imitate(self, other: Block) -> None:
        """Take over the learned step of `other`, if that is a staircase with as many levels."""
        if isinstance(other, StaircaseBlock) and other.top == self.top:
            self.load_state_dict(other.state_dict())
            self.is_calibrated = True

    @torch.no_grad()
    def calibrate(self, x: Tensor) -> None:
        """Unless it has a step already, take the one with the least squared error on the inputs `x`."""
        if self.is_calibrated:
            return
        self.is_calibrated = True
        places = np.random.default_rng(0).integers(x.numel(), size=_CALIBRATION_VALUES)
        values = x.take(torch.tensor(places, device=x.device)).cpu()
        if len(values := values[values > 0]):
            steps = (values.max() / self.top * 0.9 ** torch.arange(40))[:, None]
            errors = ((values / steps).round().clamp(max=self.top) * steps - values).square().sum(1)
            self.log_step.fill_(math.log(steps[errors.argmin()]))


class SummandBlock(WeightedBlock):
    """A convolution or a dense layer whose sums go into a staircase.

    A staircase has thresholds for each channel, so each row of weights can have a step of its own at no cost, and the
    bias needs no rounding. A coarser step makes the row's integers smaller, and leaves its real values about the same.
    """

    def __init__(self, op: Weighted, bits: int, *, reads_integers: bool, feeds_batch_norm: bool) -> None:
        super().__init__(op, None, reads_integers=reads_integers, feeds_batch_norm=feeds_batch_norm)
        self.largest = 2 ** (bits - 1) - 1
        self._clip_in_deviations = 0.7 * bits - 0.2  # near the least squared error for bell-shaped weights
        self.row_steps: Tensor | None = None  # of the latent weights, which stay floats until these are set

    def finest_steps(self) -> Tensor:
        """The step of each row's latent weights that makes the best use of the layer's bits."""
        rows = self._levels()
        clip = torch.minimum(rows.abs().amax(1), rows.square().mean(1).sqrt() * self._clip_in_deviations)
        return precise(clip).div(self.largest)

    def latent_value(self) -> Tensor:
        """The real weight that a latent weight of 1 stands for in evaluation mode."""
        return precise(self.log_gain.exp() / (self.spread * row_norm(self._levels())))

    def integers(self, row_steps: Tensor) -> Tensor:
        """The integer weights at these steps. The gradient passes through."""
        rows = self._levels()
        limit = rows.new_tensor(self.largest)
        integers: Tensor = tensor_clamp_ste(round_ste(rows / row_steps.to(rows)[:, None]), -limit, limit)
        return integers

    def squared_error_and_norm(self) -> tuple[Tensor, Tensor]:
        """For each row of latent weights, the squared length of its rounding error, and of itself."""
        rows = self._levels()
        return precise((self._rounded(rows) - rows).square().sum(1)), precise(rows.square().sum(1))

    def freeze(self) -> Op:
        op = super().freeze()
        assert isinstance(op, Weighted)
        if self.row_steps is None:
            return op
        step = to_floats(self.row_steps * self.latent_value())
        weight = to_floats(self.integers(self.row_steps)) * step[:, None]
        return replace(op, weight=weight.reshape(op.weight.shape), step=step)

    @torch.no_grad()
    def restart(self, *, hidden: bool) -> None:
        super().restart(hidden=False)  # a ReLU bends at zero
        self.row_steps = None

    @torch.no_grad()
    def settle(self, rate: float) -> None:
        self.latent.lerp_(self._rounded(self._levels()), rate)

    def _rounded(self, levels: Tensor) -> Tensor:
        return levels if self.row_steps is None else self.integers(self.row_steps) * self.row_steps.to(levels)[:, None]


class TapBlock(AddBlock):
    """An add within an accumulator. A branch with no weights is a tap: a whole number of times some activations.

    `factors` holds, for each input that is a tap, what makes that number whole in each channel.
    """

    def __init__(self) -> None:
        super().__init__()
        self.factors: dict[int, Tensor] = {}

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        factors = {side: along_channels(factor.to(a), a) for side, factor in self.factors.items()}
        if len(factors) == 2:
            a = a * factors.pop(0)
        if not factors:
            return a + b
        return torch.addcmul(b, a, factors[0]) if 0 in factors else torch.addcmul(a, b, factors[1])
