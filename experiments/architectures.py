"""The papers' architectures, from the shipped configs, with random weights."""

import math
from typing import Any

import numpy as np
import yaml

from fewbits.shipped import CONFIGS
from fiw.graph import chain
from fiw.layers import Conv, Dense, Reshape, Square, SumPool
from fiw.network import Network
from fiw.processing import InputSpec

MNIST = ("hcnn-mnist", "lola-mnist", "lola-small", "me-mnist", "mlp-mnist")
CIFAR = ("hcnn-cifar", "hcnn-cifar-padded", "lola-cifar", "ce-cifar")


def architecture(name: str, bits: int = 2, input_bits: int = 2, widen: int = 1) -> Network:
    """Each weight is drawn evenly from the narrow range of `bits` bits. Hidden layers are `widen` times as wide."""
    rng, largest = np.random.default_rng(0), 2 ** (bits - 1) - 1
    spec = InputSpec((1, 28, 28) if name in MNIST else (3, 32, 32), (0, 2**input_bits - 1))
    shape, layers = spec.shape, list[Any]()
    layer: Any

    def weights(*size: int) -> tuple[Any, Any]:
        return rng.integers(-largest, largest + 1, size), rng.integers(-9, 10, size[0])

    for entry in yaml.safe_load((CONFIGS / "model" / f"{name}.yaml").read_text())["model"]["layers"]:
        kind, kernel = entry["type"], entry.get("kernel")
        padding = tuple(np.broadcast_to(entry.get("padding", 0), 4).tolist())
        if kind == "conv":
            layer = Conv(
                *weights(entry["maps"] * widen, shape[0], kernel, kernel), (entry.get("stride", 1),) * 2, padding
            )
        elif kind == "pool":
            layer = SumPool((kernel,) * 2, (entry.get("stride", kernel),) * 2, padding)
        elif kind == "dense":
            layer = Dense(*weights(entry.get("features", 0) * widen or 10, *shape))
        else:
            layer = {"square": Square(), "flatten": Reshape((math.prod(shape),))}[kind]
        layers.append(layer)
        shape = layer.output_shape(shape)
    return Network(spec, chain(layers))
