"""An integer network's accuracy on a split, and its width as Legiest et al. define it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import fewbits as fb
from fiw.graph import Node, walk
from fiw.layers import Conv, Dense, Linear, Square
from qat.data.dataset import Split

_DOUBT = 1e-6  # a relative gap that float64's rounding, at about 1e-16 an operation, does not bridge
_BATCH = 16


def observe(net: fb.Network, split: Split) -> dict[str, Any]:
    """`fiw_bits` is the bit length of the largest |logit|, with no sign bit. Image number `widest` reaches it.

    Exact evaluation of 10,000 images takes minutes at 600 bits. So float64 goes first, and only the images that it
    leaves in doubt are evaluated exactly: the widest, and those whose two best logits lie close together.
    """
    x = net.quantize(split.x)
    rough = np.concatenate([_in_floats(net, x[at : at + _BATCH]) for at in range(0, len(x), _BATCH)])
    size, ranked, classes = np.abs(rough).max(axis=1), np.sort(rough), rough.argmax(axis=1)
    is_tied, is_widest = ranked[:, -1] - ranked[:, -2] <= _DOUBT * size, size >= (1 - _DOUBT) * size.max()
    doubtful = np.flatnonzero(is_tied | is_widest)
    exact = net(x[doubtful])
    classes[doubtful], sizes = exact.argmax(axis=1), np.abs(exact).max(axis=1)
    weights = np.concatenate([node.layer.weight.ravel() for node in net.nodes if isinstance(node.layer, Conv | Dense)])
    return {
        "accuracy": float(np.mean(classes == split.y)),
        "fiw_bits": int(sizes.max()).bit_length(),
        "widest": int(doubtful[sizes.argmax()]),
        "zero_share": round(float(np.mean(weights == 0)), 4),
    }


def _in_floats(net: fb.Network, x: NDArray[np.int64]) -> NDArray[np.float64]:
    """The logits of a chain of layers."""

    def apply(node: Node, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        layer, (values,) = node.layer, inputs
        shape = (*net.shapes[node.name], len(x))
        if isinstance(layer, Linear):
            product = (layer.matrix.astype(np.float64) @ layer.patches(values)).reshape(shape)
            return np.asarray(product + layer.bias.astype(np.float64).reshape(-1, *[1] * (len(shape) - 1)))
        return np.square(values) if isinstance(layer, Square) else values.reshape(shape)

    *_, (_, logits) = walk(net.nodes, np.moveaxis(x, 0, -1).astype(np.float64), apply)
    return logits.T
