"""Post-training quantisation: symmetric, with one step for a whole layer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from fewbits_base.checks import check_one_of
from fewbits_base.errors import InputError, NetworkError
from fiw.real.floatnet import FloatNet, Floats, Weighted

PtqScale = Literal["max", "range", "fixed"]
WeightBits = int | Mapping[str, int] | None

WEIGHT_BITS = (1, 2, 3, 4, 5, 6, 7, 8, 16, 32)


def quantise(weight: Floats, bits: int, rule: PtqScale) -> tuple[NDArray[np.int64], float]:
    """Integers of `bits` bits, and the step that they count.

    The step is max |w| ("max"), max w - min w ("range") or 1 ("fixed"), over 2^(bits - 1) - 1. At one bit that
    divisor is zero: the integers are then the signs, and the step is the mean of |w|, which has the least error.

    >>> quantise(np.array([-0.75, 0.1, 0.5]), 3, "max")
    (array([-3,  0,  2]), 0.25)
    """
    if not weight.any():
        return np.zeros(weight.shape, dtype=np.int64), 1.0
    if bits == 1:
        return np.sign(weight).astype(np.int64), float(np.abs(weight[weight != 0]).mean())
    top, largest = 2 ** (bits - 1) - 1, float(np.abs(weight).max())
    length = {"max": largest, "range": float(np.ptp(weight)) or largest, "fixed": 1.0}[rule]
    return np.clip(np.rint(weight / length * top), -top - 1, top).astype(np.int64), length / top


def bits_by_layer(net: FloatNet, weight_bits: WeightBits, rule: PtqScale) -> dict[str, int]:
    """The width asked for each weighted layer. Refuses options that leave a layer of floats without one."""
    check_one_of("ptq_scale", rule, get_args(PtqScale), InputError)
    layers = {node.name: node.op for node in net.nodes if isinstance(node.op, Weighted)}
    if isinstance(weight_bits, Mapping):
        chosen = dict(weight_bits)
    else:
        chosen = {} if weight_bits is None else dict.fromkeys(layers, weight_bits)
    for name, bits in chosen.items():
        if name not in layers:
            raise InputError(f"weight_bits names {name!r}, which is no weighted layer; pick from {', '.join(layers)}")
        if isinstance(bits, bool) or bits not in WEIGHT_BITS:
            raise InputError(f"{name}: weight_bits={bits!r} is unsupported; pick 1 to 8, 16 or 32")
    if missing := [name for name, op in layers.items() if op.step is None and name not in chosen]:
        raise NetworkError(
            f"{', '.join(missing)}: the weights are not whole numbers; pass weight_bits (8 is a good start) to "
            "quantise them, or fine-tune the model at a few bits with fb.train"
        )
    return {name: int(bits) for name, bits in chosen.items()}


def row_norm(weight: Floats) -> float:
    """The root mean square of the lengths of the outputs' weight vectors."""
    return float(np.sqrt(np.square(weight).sum() / len(weight)))


def rounded_at_fixed_scale(net: FloatNet, bits: Mapping[str, int]) -> FloatNet:
    """A network that was trained here, with the weights of each layer rounded to its `bits` at the fixed scale.

    That scale depends on how large the weights are, which training leaves open, since the next layer divides by its
    input's spread. So each layer is rounded at the size at which its `row_norm` is 1.
    """
    nodes = []
    for node in net.nodes:
        if isinstance(op := node.op, Weighted):
            norm = row_norm(op.weight) or 1.0
            integers, step = quantise(op.weight / norm, bits[node.name], "fixed")
            step *= norm
            op = replace(op, weight=integers.astype(np.float64) * step, step=np.full(len(integers), step))
        nodes.append(replace(node, op=op))
    return replace(net, nodes=tuple(nodes))
