"""Xuanyuan et al., Efficient Privacy-Preserving Inference for Convolutional Neural Networks.

Their Table 1, their Figure 2, and their breakdown of the CE model.
"""

import math

import fewbits as fb

from .layers import dense
from .timing import server_seconds, summary
from .workshop import Record, Run, Workshop

PRODUCTS = ("lola-dense", "lola-stacked", "halevi-shoup")
_WEIGHT_BITS = 4
_N = 16384  # the slots, inputs and outputs of the paper's example, which the two curves pass through
_EXAMPLE = (4096, 64)
_INPUTS, _OUTPUTS = (64, 256, 1024, 4096, 16384), (4, 16, 64, 256)


def measure(shop: Workshop) -> Record:
    me = Run("me-mnist", "mnist", shop.epochs(2), _WEIGHT_BITS)
    ce = Run("ce-cifar", "cifar10", shop.epochs(30), _WEIGHT_BITS)
    lola = fb.pretrained("lola-mnist-2bit")
    return {
        "me-mnist": {**shop.tested(me), "plans": plans(shop.network(me), ("halevi-shoup",))},
        "lola-mnist": {
            **shop.observed("lola-mnist-2bit", lambda: lola, "mnist"),
            "plans": plans(lola, ("halevi-shoup", "lola-stacked")),
        },
        "ce-cifar": {**shop.tested(ce), "plans": plans(shop.network(ce), ("halevi-shoup",), ())},
        "by_inputs": [product_rotations(inputs, _EXAMPLE[1], _N) for inputs in _INPUTS],
        "by_outputs": [product_rotations(_EXAMPLE[0], outputs, _N) for outputs in _OUTPUTS],
    }


def plans(net: fb.Network, methods: tuple[str, ...], backends: tuple[str, ...] = ("native", "seal")) -> Record:
    """By each method and by the automatic plan: every layer's operations, and the time on each back end."""
    found: Record = {}
    for method in (*methods, "auto"):
        plan = fb.compile(net, method=method)
        found[method] = summary(plan) | {
            "layers": {layer.name: layer.operations for layer in plan.layers},
            "measured_s": {backend: server_seconds(net, plan, backend) for backend in backends},
        }
    return found


def product_rotations(inputs: int, outputs: int, slots: int) -> Record:
    """Of one dense layer: by the paper's formulas, and as compiled."""
    net = dense(inputs, outputs)
    compiled = {method: summary(fb.compile(net, method=method, n=slots))["rotations"] for method in (*PRODUCTS, "auto")}
    return {"inputs": inputs, "outputs": outputs, "formula": formulas(inputs, outputs, slots), "compiled": compiled}


def formulas(n: int, m: int, slots: int) -> dict[str, int]:
    """Rotations for n inputs and m outputs, by the paper's section 3.2, Remark 1 and Proposition 1."""
    folds, padded = math.ceil(math.log2(n)), 2 ** math.ceil(math.log2(m))
    copies = slots >> folds
    products = math.ceil(m / copies)
    diagonals, span = (m, m + n - 1) if m + n - 1 <= slots else (padded, slots)
    return {
        "lola-dense": m * folds,
        "lola-stacked": products * (copies + folds - 1) + products - 1,
        "halevi-shoup": diagonals - 1 + math.ceil(math.log2(span / diagonals)),
    }
