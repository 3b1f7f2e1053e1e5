"""Float networks in PyTorch, for the experiments on the approximate route."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from qat.layers import Square

IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}

Activation = Callable[[], nn.Module]


class Quadratic(nn.Module):
    """The form that AESPA has after training. Under random weights, a deeper network overflows at a smaller `bend`."""

    def __init__(self, bend: float) -> None:
        super().__init__()
        self.bend = bend

    def forward(self, x: Tensor) -> Tensor:
        return self.bend * x * x + 0.5 * x


class Block(nn.Module):
    """Two convolutions, and perhaps a shortcut that subsamples and pads."""

    def __init__(self, channels: int, maps: int, activation: Activation, has_shortcut: bool) -> None:
        super().__init__()
        self.stride, self.padding, self.has_shortcut = maps // channels, (maps - channels) // 2, has_shortcut
        self.conv1, self.bn1 = nn.Conv2d(channels, maps, 3, self.stride, 1, bias=False), nn.BatchNorm2d(maps)
        self.conv2, self.bn2 = nn.Conv2d(maps, maps, 3, 1, 1, bias=False), nn.BatchNorm2d(maps)
        self.act1, self.act2 = activation(), activation()

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.act1(self.bn1(self.conv1(x)))))
        if self.has_shortcut and self.padding:
            x = functional.pad(x[:, :, :: self.stride, :: self.stride], (0, 0, 0, 0, self.padding, self.padding))
        result: Tensor = self.act2(y + x if self.has_shortcut else y)
        return result


def resnet(depth: int, activation: Activation, has_shortcuts: bool = True) -> nn.Module:
    """He et al.'s network for CIFAR-10, with random weights."""
    model, channels = nn.Sequential(), 16
    for name, layer in {
        "conv1": nn.Conv2d(3, 16, 3, 1, 1, bias=False),
        "bn1": nn.BatchNorm2d(16),
        "act": activation(),
    }.items():
        model.add_module(name, layer)
    for number, maps in enumerate((16, 32, 64), 1):
        widths = [channels, *[maps] * (depth // 6 - 1)]
        model.add_module(
            f"layer{number}", nn.Sequential(*(Block(each, maps, activation, has_shortcuts) for each in widths))
        )
        channels = maps
    for name, last in {"pool": nn.AvgPool2d(8), "flatten": nn.Flatten(), "linear": nn.Linear(64, 10)}.items():
        model.add_module(name, last)
    return model


def silu_resnet20(path: Path) -> nn.Module:
    """DaCapo's ResNet-20, from its state dict as an .npz file. It takes pixels under IMAGENET."""
    model = resnet(20, nn.SiLU)
    with np.load(path) as arrays:
        model.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    return model.eval()


def with_random_weights(name: str) -> tuple[nn.Module, str]:
    """One of the papers' networks, and the data set whose images it takes."""
    torch.manual_seed(0)
    if name.startswith("resnet"):
        depth = int(name[-2:])
        return resnet(depth, lambda: Quadratic(0.02 if depth <= 32 else 0.004)), "cifar10"
    if name == "plain20":
        return resnet(20, nn.ReLU, has_shortcuts=False), "cifar10"
    if name.startswith("kernel"):  # two convolutions of Plain-20's first stage
        size = int(name[-1])
        convolutions = [nn.Conv2d(channels, 16, size, padding=size // 2) for channels in (3, 16)]
        layers = [layer for conv in convolutions for layer in (conv, nn.BatchNorm2d(16), nn.ReLU())]
        return nn.Sequential(*layers, nn.AvgPool2d(32), nn.Flatten()), "cifar10"
    shallow: dict[str, Callable[[], list[nn.Module]]] = {
        "mlp": lambda: [nn.Flatten(), nn.Linear(784, 128), Square(), nn.Linear(128, 128), Square(), nn.Linear(128, 10)],
        "lola": lambda: [nn.Conv2d(1, 5, 5, 2, 1), Square(), *_head(845, 100)],
        "lenet": lambda: [nn.Conv2d(1, 32, 5, 2, 2), Square(), nn.Conv2d(32, 64, 5, 2, 2), Square(), *_head(3136, 512)],
    }
    return nn.Sequential(*shallow[name]()), "mnist"


def _head(inputs: int, hidden: int) -> list[nn.Module]:
    return [nn.Flatten(), nn.Linear(inputs, hidden), Square(), nn.Linear(hidden, 10)]
