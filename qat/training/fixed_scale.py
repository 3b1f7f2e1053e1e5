"""PTQ's fixed scale, for a network that was trained here.

That scale depends on how large the weights are, which training leaves open: a layer divides its input by the input's
spread, so the gain of the layer before may drift freely, and the first layer's weights shrink as its input gets more
bits. So each layer is rounded at one size, at which its outputs' weight vectors have an RMS length of 1.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from qat.export.ptq import quantise
from qat.floatnet import FloatNet, Floats, Weighted


def row_norm(weight: Floats) -> float:
    """The root mean square of the lengths of the outputs' weight vectors."""
    return float(np.sqrt(np.square(weight).sum() / len(weight)))


def rounded_at_fixed_scale(net: FloatNet, bits: Mapping[str, int]) -> FloatNet:
    """`net` with the weights of each layer rounded to its `bits`."""
    nodes = []
    for node in net.nodes:
        if isinstance(op := node.op, Weighted):
            norm = row_norm(op.weight) or 1.0
            integers, step = quantise(op.weight / norm, bits[node.name], "fixed")
            step *= norm
            op = replace(op, weight=integers.astype(np.float64) * step, step=np.full(len(integers), step))
        nodes.append(replace(node, op=op))
    return replace(net, nodes=tuple(nodes))
