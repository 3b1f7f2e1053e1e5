"""First pass: the network as sparse affine maps and squares on flat tensors, with all dead work removed.

A value that is the same for every input (the intervals say so) is folded into the biases of its readers. A value
that no logit depends on is dropped. Zero weights, dead channels and all that only they feed go that way.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.errors import CapacityError
from fiw import evaluate, layers, wide
from fiw.checks import Shape
from fiw.graph import INPUT, Node
from fiw.network import Network

MAX_PRODUCTS = 2**26  # by non-zero weights, in one layer

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Matrix:
    """The non-zero entries of a map from one source: output[rows] += weights * source[columns]."""

    source: str
    rows: Indices
    columns: Indices
    weights: NDArray[np.int64]
    taps: Indices  # the place of each weight in its output's window


@dataclass(frozen=True, eq=False)
class Affine:
    """A convolution, a dense layer, a pool or an add."""

    name: str
    shape: Shape
    kept: NDArray[np.bool_]  # the outputs that are computed
    matrices: tuple[Matrix, ...]
    bias: NDArray[np.object_]
    layer: layers.Layer
    input_shape: Shape

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(matrix.source for matrix in self.matrices)


@dataclass(frozen=True, eq=False)
class Squared:
    """A square. It works on whole ciphertexts, and leaves its source's layout as it is."""

    name: str
    source: str

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.source,)


@dataclass(frozen=True)
class Stages:
    """Stages in an order that can be run. `result` names the last of them, or the input if there are none."""

    input_shape: Shape
    stages: tuple[Affine | Squared, ...]
    result: str


def windows(layer: layers.Linear, input_shape: Shape) -> Indices:
    """[group, tap, position] -> the flat index of the input value there, or -1 on padding."""
    return layer.patches(np.arange(math.prod(input_shape)).reshape(*input_shape, 1), fill=-1)


def to_stages(net: Network) -> Stages:
    """Walk back from the logits, keeping what they need."""
    holder = {INPUT: INPUT}  # a reshape moves nothing: its values are its source's
    for node in net.nodes:
        holder[node.name] = holder[node.inputs[0]] if isinstance(node.layer, layers.Reshape) else node.name
    needed = {name: np.zeros(math.prod(shape), dtype=bool) for name, shape in net.shapes.items()}
    result = holder[net.nodes[-1].name]
    needed[result][:] = True

    stages: list[Affine | Squared] = []
    for node in reversed(net.nodes):
        kept = needed[node.name]
        if not kept.any():
            continue
        if isinstance(node.layer, layers.Square):
            stages.append(Squared(node.name, holder[node.inputs[0]]))
            needed[holder[node.inputs[0]]] |= kept
        else:
            stages.append(stage := _affine(net, node, kept, holder))
            for matrix in stage.matrices:
                needed[matrix.source][matrix.columns] = True
    return Stages(net.input.shape, tuple(reversed(stages)), result)


def _affine(net: Network, node: Node, kept: NDArray[np.bool_], holder: dict[str, str]) -> Affine:
    inputs = [net.intervals[name] for name in node.inputs]
    varying = [bounds.low != bounds.high for bounds in inputs]
    constants = [
        wide.from_ints(np.where(v, 0, bounds.low)[..., None]) for v, bounds in zip(varying, inputs, strict=True)
    ]
    bias = wide.to_ints(evaluate.apply(node, *constants)).ravel()

    sources, input_shape = [holder[name] for name in node.inputs], net.shapes[node.inputs[0]]
    if isinstance(node.layer, layers.Linear):
        matrices = [_linear_matrix(node.name, node.layer, sources[0], varying[0], kept)]
    else:
        matrices = []
        for source, varies in dict(zip(sources, varying, strict=True)).items():  # x + x is one matrix of twos
            rows = np.flatnonzero(kept & varies.ravel())
            matrices.append(Matrix(source, rows, rows, np.full(len(rows), sources.count(source)), np.zeros_like(rows)))
    used = tuple(matrix for matrix in matrices if len(matrix.rows))
    return Affine(node.name, net.shapes[node.name], kept, used, bias, node.layer, input_shape)


def _linear_matrix(
    name: str, layer: layers.Linear, source: str, varying: NDArray[np.bool_], kept: NDArray[np.bool_]
) -> Matrix:
    index = windows(layer, varying.shape)
    groups, _, positions = index.shape
    matrix = np.broadcast_to(layer.matrix, (groups, *layer.matrix.shape[1:]))
    if (products := np.count_nonzero(matrix) * positions) > MAX_PRODUCTS:
        raise CapacityError(
            f"{name}: it has {products:,} products and the compiler's limit is {MAX_PRODUCTS:,}; "
            "give it fewer channels, or a larger stride"
        )
    group, row, tap = np.nonzero(matrix)
    rows = (group * matrix.shape[1] + row)[:, None] * positions + np.arange(positions)
    columns = index[group, tap]
    used = kept[rows] & (columns >= 0) & varying.ravel()[columns]
    repeats = used.sum(axis=1)
    return Matrix(source, rows[used], columns[used], matrix[group, row, tap].repeat(repeats), tap.repeat(repeats))
