"""Float models, and approximate plans for them in a ring so small that real encryption takes moments."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

import fewbits as fb
from bfv_runtime.compiler.approximate import planner


@contextmanager
def toy_rings(bits=48, primes=36, n=1024):
    """Within this, approximate networks are compiled for one chain that protects nothing, and their files are read."""
    with (
        patch("bfv_runtime.schemes.ckks.check_ckks_security"),
        patch.multiple(planner, CKKS_Q_BITS={n: bits * primes}, _PRIME_BITS=(bits,)),
    ):
        yield


class Quadratic(nn.Module):
    def forward(self, x):
        return 0.2 * x * x + 0.5 * x + 0.1


class Block(nn.Module):
    """A residual block. With a stride it doubles the channels."""

    def __init__(self, channels, activation, stride=1):
        super().__init__()
        wide = channels * stride
        self.branch = nn.Sequential(
            nn.Conv2d(channels, wide, 3, stride, 1), activation(), nn.Conv2d(wide, wide, 3, padding=1)
        )
        self.shortcut = nn.Conv2d(channels, wide, 1, stride) if stride > 1 else nn.Identity()
        self.last = activation()

    def forward(self, x):
        return self.last(self.branch(x) + self.shortcut(x))


def resnet(activation, blocks=(1, 2)):
    torch.manual_seed(0)
    middle = [Block(4, activation, stride) for stride in blocks]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4 * blocks[-1], 5)
    return nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), activation(), *middle, *head), (2, 4, 4)


def plain_cnn(activation, kernel=3):
    torch.manual_seed(0)
    first, second = nn.Conv2d(2, 4, kernel, padding=kernel // 2), nn.Conv2d(4, 8, 3, 2, 1)
    return nn.Sequential(first, activation(), second, activation(), nn.Flatten(), nn.Linear(32, 5)), (2, 4, 4)


def mlp(activation, layers=1):
    torch.manual_seed(0)
    hidden = [each for _ in range(layers) for each in (nn.Linear(6, 6), activation())]
    return nn.Sequential(*hidden, nn.Linear(6, 3)), (6,)


def pixels(shape, count, seed=0, low=0, high=256):
    return np.random.default_rng(seed).integers(low, high, (count, *shape))


def imported(model, shape, **options):
    """The model on pixels, each less 128 and over 64."""
    options = {"sample": pixels(shape, 200), "verbose": False} | options
    return fb.from_torch(model.eval(), shape, (0, 255), mean=128, std=64, exact=False, **options)


def own_scores(model, raw):
    """The oracle: what PyTorch itself gives."""
    with torch.no_grad():
        return model.eval()(torch.tensor((raw - 128.0) / 64).float()).double().numpy()


def decrypted(plan, x, backend="native"):
    client = fb.Client(plan.client_spec, backend)
    with fb.Server(plan, client.evaluation_keys(), backend) as server:
        return client.decrypt(server.run(client.encrypt(x)))
