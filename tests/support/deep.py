"""CKKS in a ring so small that real encryption takes moments, and networks with staircases to run in it."""

import numpy as np

from bfv_runtime.client import Client
from bfv_runtime.compiler.ckks.planner import plan_tables
from bfv_runtime.compiler.options import Options
from bfv_runtime.schemes.ckks import CkksParams
from bfv_runtime.server import Server
from fiw.graph import chain
from fiw.layers import Conv, Dense, Reshape, Staircase
from fiw.network import Network
from fiw.processing import InputSpec


class ToyParams(CkksParams):
    """Parameters that protect nothing."""

    def check_ring(self):
        pass


def toy_plan(net, n=2048, **options):
    return plan_tables(net, Options(**options), ToyParams, n)


def answers(plan, x, backend="native", **options):
    """The decrypted logits, and the noise budget that they have left."""
    client = Client(plan.client_spec, backend)
    with Server(plan, client.evaluation_keys(), backend, **options) as server:
        response = server.run(client.encrypt(x))
    return client.decrypt(response), client.noise_budget_bits(response)


def ramps(rng, channels, step, levels=16):
    """A quantised ReLU, with a gain and a bias for each channel. Its steps are up to `step` wide."""
    widths = rng.uniform(step / 2, step, (channels, 1))
    return Staircase(np.ceil(widths * (np.arange(levels - 1) - rng.uniform(2, 10, (channels, 1)))))


def small_cnn(seed=0, channels=4, side=4):
    """Two convolutions, with a plain and a gated table, and a dense layer."""
    rng = np.random.default_rng(seed)
    layers = [
        Conv(rng.integers(-3, 4, (channels, 1, 3, 3)), padding=(1, 1, 1, 1)),
        ramps(rng, channels, 4),
        Conv(rng.integers(-15, 16, (channels, channels, 3, 3)), rng.integers(-9, 9, channels), padding=(1, 1, 1, 1)),
        ramps(rng, channels, 30),
        Reshape((channels * side * side,)),
        Dense(rng.integers(-7, 8, (5, channels * side * side)), rng.integers(-9, 9, 5)),
    ]
    return Network(InputSpec((1, side, side), (0, 7)), chain(layers))


def some_inputs(net, count, seed=0):
    """The two extremes, and random inputs."""
    x = np.random.default_rng(seed).integers(*net.input.range, (count, *net.input.shape), endpoint=True)
    x[:2] = np.reshape(net.input.range, (2, *[1] * len(net.input.shape)))[:count]
    return x
