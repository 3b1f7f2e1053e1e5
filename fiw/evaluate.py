"""Exact evaluation of layers. Tensors here are wide arrays with the batch last: [limbs, *shape, batch]."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape
from fiw import wide
from fiw.graph import Node, walk
from fiw.layers import Add, Concat, Linear, MaxPool, Reshape, Square, Staircase
from fiw.wide import Wide

_VALUES_PER_CHUNK = 2**18  # in the largest tensor: big enough for BLAS, small enough to stay near the cache


def multiply(layer: Linear, matrix: NDArray[np.int64], x: Wide) -> Wide:
    """The linear part of `layer`, with `matrix` in place of its own and no bias."""
    product = wide.matmul(wide.from_ints(matrix), x, layer.patches)
    return product.reshape(len(product), *layer.output_shape(x.shape[1:-1]), x.shape[-1])


def apply(node: Node, *inputs: Wide) -> Wide:
    """The output of one node."""
    layer, x = node.layer, inputs[0]
    match layer:
        case Linear():
            product = multiply(layer, layer.matrix, x)
            return wide.add(product, wide.from_ints(layer.bias.reshape(-1, *[1] * (product.ndim - 2))))
        case Staircase():
            return wide.from_ints(layer.look_up(wide.to_narrowest(x)))
        case MaxPool():
            return wide.from_ints(layer.greatest(wide.to_narrowest(x)))
        case Concat():
            return wide.concatenate(inputs)
        case Square():
            return wide.square(x)
        case Add():
            return wide.add(*inputs)
        case Reshape():
            return x.reshape(len(x), *layer.shape, x.shape[-1])
        case _:
            assert_never(layer)


def activations(nodes: Sequence[Node], shapes: Mapping[str, Shape], x: NDArray[np.int64]) -> Iterator[tuple[str, Wide]]:
    """Every node's values on the batch `x`, chunk of the batch after chunk."""
    size = max(1, _VALUES_PER_CHUNK // max(map(math.prod, shapes.values())))
    for start in range(0, len(x), size):
        yield from walk(nodes, wide.from_ints(np.moveaxis(x[start : start + size], 0, -1)), apply)
