"""The networks of the benchmark by name, and their architectures as the peers get them."""

import math
from typing import Any

import numpy as np
from architectures import architecture

import fewbits as fb
from fiw.graph import chain
from fiw.layers import Conv, Dense, Reshape, Square, Staircase, SumPool
from fiw.network import load
from fiw.processing import InputSpec

TABLE: dict[str, Any] = {"values": 2**15, "bits": 8, "thresholds": list(range(8, 248, 16))}
"""One staircase of 4 bits."""


def network(name: str, **sizes: int) -> fb.Network:
    """A shipped model, a network's file, or an architecture with random weights, to which `sizes` apply."""
    if name in fb.pretrained_names():
        return fb.pretrained(name)
    if name.endswith(".fbn"):
        return load(name)
    if name == "tenseal-tutorial":
        return _tenseal_tutorial()
    if name == "table":
        return fb.Network(
            InputSpec((1, 1, TABLE["values"]), (0, 2 ** TABLE["bits"] - 1)), chain([Staircase(TABLE["thresholds"])])
        )
    if name == "tfc":
        from bench.players import tfc  # it imports PyTorch

        return fb.from_torch(tfc.model(), tfc.SIZES[:1], (0, 3))
    if name == "convolution":
        return _convolution(**sizes)
    return architecture(name, **sizes)


def outline(net: fb.Network) -> dict[str, Any]:
    """The input's shape and the layers of a sequential network, without the weights."""
    shape, layers = list(net.input.shape), list[dict[str, Any]]()
    for node in net.nodes:
        layer, entry = node.layer, dict[str, Any](kind=node.layer.kind)
        if isinstance(layer, Conv | Dense):
            entry["weight"] = list(layer.weight.shape)
        if isinstance(layer, SumPool):
            entry["kernel"] = layer.kernel[0]
        if isinstance(layer, Conv):
            entry |= {"stride": layer.stride[0], "padding": layer.padding[0]}
            if len(set(layer.padding)) > 1:  # the peers pad all sides alike, so they get an input that is padded
                assert not layers
                shape[1:] = shape[1] + sum(layer.padding[:2]), shape[2] + sum(layer.padding[2:])
                entry["padding"] = 0
        layers.append(entry)
    return {"shape": shape, "layers": layers}


def multiplications(net: fb.Network) -> int:
    """By weights, for one input."""
    weighted = [(node.layer, net.shapes[node.name]) for node in net.nodes if isinstance(node.layer, Conv | Dense)]
    return sum(layer.weight.size * math.prod(shape[1:]) for layer, shape in weighted)


def _tenseal_tutorial() -> fb.Network:
    rng = np.random.default_rng(0)
    kernels, hidden, last = (rng.integers(-1, 2, shape) for shape in [(4, 1, 7, 7), (64, 256), (10, 64)])
    layers: list[Any] = [
        Conv(kernels, stride=(3, 3)),
        Square(),
        Reshape((256,)),
        Dense(hidden, np.zeros(64, int)),
        Square(),
    ]
    return fb.Network(InputSpec((1, 28, 28), (0, 3)), chain([*layers, Dense(last, np.zeros(10, int))]))


def _convolution(kernel: int) -> fb.Network:
    weight = np.random.default_rng(0).integers(-127, 128, (32, 32, kernel, kernel))
    return fb.Network(InputSpec((32, 16, 16), (0, 255)), chain([Conv(weight, np.zeros(32, int))]))
