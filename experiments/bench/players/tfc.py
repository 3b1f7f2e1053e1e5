"""A 2-bit MLP of TFC's shape in Brevitas. Its weights are seeded and its scales fixed, so it is the very same network
in our environment and in Concrete ML's, which has an older Brevitas.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from brevitas import nn as qnn
from brevitas.quant import Uint8ActPerTensorFloat

SIZES, BITS = (784, 64, 64, 64, 10), 2
_STEPS = (1, 32, 4, 4)
"""Of the quantiser ahead of each layer, in that layer's integers. Powers of two keep floats exact."""


def model() -> Any:
    rng, layers = np.random.default_rng(0), list[Any]()
    for (inputs, outputs), step in zip(pairwise(SIZES), np.cumprod(_STEPS).tolist(), strict=True):
        kind = qnn.QuantReLU if layers else qnn.QuantIdentity  # Concrete ML would run a first ReLU under encryption
        layers.append(kind(Uint8ActPerTensorFloat, bit_width=BITS, scaling_impl_type="const", scaling_init=3.0 * step))
        layers.append(qnn.QuantLinear(inputs, outputs, bias=True, weight_bit_width=BITS))
        layers[-1].bias.data.zero_()  # with no bias, Concrete ML loses the weights' quantiser and takes 8 bits
        layers[-1].weight.data = torch.tensor(rng.integers(-1, 2, (outputs, inputs)), dtype=torch.float32)
    return torch.nn.Sequential(*layers).eval()
