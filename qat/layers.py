"""The two layers that encrypted networks use and that PyTorch lacks."""

import torch
from torch import nn


class Square(nn.Module):
    """The activation x * x."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * x


class SumPool2d(nn.AvgPool2d):
    """The sum over each window, with zero padding. `stride` defaults to `kernel_size`.

    >>> SumPool2d(2)(torch.ones(1, 1, 2, 4))
    tensor([[[[4., 4.]]]])
    """

    def __init__(
        self,
        kernel_size: int | tuple[int, int],
        stride: int | tuple[int, int] | None = None,
        padding: int | tuple[int, int] = 0,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, divisor_override=1)
