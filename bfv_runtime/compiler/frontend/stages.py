"""The network as sparse affine maps and squares on flat tensors, with all dead work removed.

A value that is the same for every input (the intervals say so) is folded into the biases of its readers. A value
that no logit depends on is dropped. Zero weights, dead channels and all that only they feed go that way.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, assert_never

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape
from fewbits_base.errors import CapacityError
from fiw import evaluate, layers, wide
from fiw.graph import INPUT, Node
from fiw.network import Network

MAX_PRODUCTS = 2**26  # by non-zero weights, in one layer
_SAMPLE = 2**14  # weights by which the ways to run a layer are compared

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
AffineLayer = layers.Linear | layers.Add | layers.Concat


@dataclass(frozen=True, eq=False)
class Matrix:
    """The non-zero entries of a map from one source: output[rows] += weights * source[columns]."""

    source: str
    rows: Indices
    columns: Indices
    weights: NDArray[Any]
    taps: Indices  # the place of each weight in its output's window; fused layers have none


@dataclass(frozen=True, eq=False)
class Affine:
    """A linear layer, an add or a concatenation; or several of them fused, which have no `layer`."""

    name: str  # of the node whose values it gives
    label: str  # names all nodes that it covers
    shape: Shape
    kept: Mask  # the outputs that are computed; the others are constant or never read
    matrices: tuple[Matrix, ...]
    bias: NDArray[np.object_]
    layer: AffineLayer | None
    input_shape: Shape
    stride: Shape

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(matrix.source for matrix in self.matrices)

    @property
    def weights(self) -> NDArray[np.int64]:
        return np.concatenate([np.zeros(0, dtype=np.int64), *(matrix.weights for matrix in self.matrices)])

    @property
    def zero_products(self) -> int:
        """How many products of a weight and a value the kept outputs do without. Fused layers do not tell."""
        if not isinstance(self.layer, layers.Conv | layers.Dense):
            return 0
        operands = (windows(self.layer, self.input_shape) >= 0).sum(axis=1)  # [group, position]
        kept = self.kept.reshape(len(operands), -1, operands.shape[1]).sum(axis=1)
        return int((kept * operands).sum()) - sum(len(matrix.rows) for matrix in self.matrices)

    @cached_property
    def sample(self) -> "Affine":
        """The stage with so few of its weights that searches are quick. Pools and joins keep them all."""
        count = sum(len(matrix.rows) for matrix in self.matrices)
        if count <= _SAMPLE or isinstance(self.layer, layers.SumPool | layers.Add | layers.Concat):
            return self
        (matrix,), at = self.matrices, np.random.default_rng(0).choice(count, _SAMPLE, replace=False, shuffle=False)
        taps = matrix.taps[at] if len(matrix.taps) else matrix.taps
        sampled = Matrix(matrix.source, matrix.rows[at], matrix.columns[at], matrix.weights[at], taps)
        return replace(self, matrices=(sampled,))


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

    def feeds_only(self, index: int, reader: Affine) -> bool:
        """Whether stage `index` is the one source of `reader`, and no other stage reads it."""
        name = self.stages[index].name
        return reader.sources == (name,) and sum(name in stage.sources for stage in self.stages) == 1


def identity(stage: Affine) -> Affine:
    """The stage that passes on the outputs of `stage`."""
    rows = np.flatnonzero(stage.kept)
    matrix = Matrix(stage.name, rows, rows, np.ones_like(rows), rows[:0])
    return replace(stage, matrices=(matrix,), layer=None, input_shape=stage.shape, stride=(1, 1))


def with_zeros(stage: Affine) -> Affine:
    """A convolution or dense layer with its zero weights put back, on the values that it reads anyway."""
    if not stage.matrices:
        return stage
    assert isinstance(stage.layer, layers.Linear)
    (matrix,), read = stage.matrices, np.zeros(stage.input_shape, dtype=bool)
    read.flat[matrix.columns] = True
    return replace(stage, matrices=(linear_matrix(stage.layer, matrix.source, read, stage.kept, skips=False),))


def windows(layer: layers.Linear, input_shape: Shape) -> Indices:
    """[group, tap, position] -> the flat index of the input value there, or -1 on padding."""
    return layer.patches(np.arange(math.prod(input_shape)).reshape(*input_shape, 1), fill=-1)


def to_stages(net: Network, zero_skipping: bool = True) -> Stages:
    """Walk back from the logits, keeping what they need. Without `zero_skipping`, a zero is a weight like any other."""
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
        match node.layer:
            case layers.Square():
                stages.append(Squared(node.name, holder[node.inputs[0]]))
                needed[holder[node.inputs[0]]] |= kept
            case layers.Linear() | layers.Add() | layers.Concat():
                stages.append(stage := _affine(net, node, node.layer, kept, holder, zero_skipping))
                for matrix in stage.matrices:
                    needed[matrix.source][matrix.columns] = True
            case layers.Reshape():
                pass  # its readers read its source
            case layers.Staircase() | layers.MaxPool():
                raise AssertionError("lookups.py takes the networks that need tables")
            case _:
                assert_never(node.layer)
    return Stages(net.input.shape, tuple(reversed(stages)), result)


def inputs_in_reach(net: Network) -> Indices:
    """The input values that some logit would depend on if no weight were zero. Strides often miss an image's edge."""
    reach = {name: np.zeros(math.prod(shape), dtype=bool) for name, shape in net.shapes.items()}
    reach[net.nodes[-1].name][:] = True
    for node in reversed(net.nodes):
        for source in node.inputs:
            if isinstance(node.layer, layers.Linear):
                index = windows(node.layer, net.shapes[source])
                read = index[..., reach[node.name].reshape(-1, index.shape[-1]).any(axis=0)]
                reach[source][read[read >= 0]] = True
            else:
                reach[source] |= True if isinstance(node.layer, layers.Concat) else reach[node.name]
    return np.flatnonzero(reach[INPUT])


def products(net: Network, node: Node, zero_skipping: bool) -> int:
    """How many products of a weight and a value a node has at most, if it is linear, and otherwise 0."""
    return _products(node.layer, net.shapes[node.name], zero_skipping)


def _products(layer: layers.Layer, shape: Shape, zero_skipping: bool) -> int:
    if not isinstance(layer, layers.Linear):
        return 0
    weights = int(np.count_nonzero(layer.matrix)) if zero_skipping else layer.matrix.size
    return weights * math.prod(shape) // math.prod(layer.matrix.shape[:2])


def check_products(name: str, layer: layers.Layer, shape: Shape, zero_skipping: bool) -> None:
    """Refuse a layer with too many products to list. `shape` is that of its output."""
    if (count := _products(layer, shape, zero_skipping)) > MAX_PRODUCTS:
        raise CapacityError(
            f"{name}: it has {count:,} products and the compiler's limit is {MAX_PRODUCTS:,}; "
            "give it fewer channels, or a larger stride"
        )


def stride_of(layer: layers.Layer) -> Shape:
    return layer.stride if isinstance(layer, layers.Conv | layers.SumPool | layers.Shortcut) else (1, 1)


def _affine(net: Network, node: Node, layer: AffineLayer, kept: Mask, holder: dict[str, str], skips: bool) -> Affine:
    check_products(node.name, layer, net.shapes[node.name], skips)
    inputs, sources = [net.intervals[name] for name in node.inputs], [holder[name] for name in node.inputs]
    varying = [(bounds.low != bounds.high) | (not skips) for bounds in inputs]
    constants = (np.where(varies, 0, bounds.low) for varies, bounds in zip(varying, inputs, strict=True))
    bias = wide.to_ints(evaluate.apply(node, *(wide.from_ints(each[..., None]) for each in constants))).ravel()
    matrices = []
    for source, varies in dict(zip(sources, varying, strict=True)).items():
        match layer:
            case layers.Linear():
                matrices.append(linear_matrix(layer, source, varies, kept, skips))
            case layers.Add():
                rows = np.flatnonzero(kept & varies.ravel())
                weights = np.full(len(rows), sources.count(source))  # x + x is one matrix of twos
                matrices.append(Matrix(source, rows, rows, weights, np.zeros_like(rows)))
            case layers.Concat():
                columns = np.concatenate([np.arange(each.size) for each in varying])
                is_read = [each.ravel() & (name == source) for name, each in zip(sources, varying, strict=True)]
                rows = np.flatnonzero(kept & np.concatenate(is_read))
                matrices.append(Matrix(source, rows, columns[rows], np.ones_like(rows), np.zeros_like(rows)))
            case _:
                assert_never(layer)
    used = tuple(matrix for matrix in matrices if len(matrix.rows))
    stride = stride_of(layer)
    return Affine(node.name, node.name, net.shapes[node.name], kept, used, bias, layer, varying[0].shape, stride)


def linear_matrix(layer: layers.Linear, source: str, varying: Mask, kept: Mask, skips: bool) -> Matrix:
    index = windows(layer, varying.shape)
    groups, _, positions = index.shape
    matrix = np.broadcast_to(layer.matrix, (groups, *layer.matrix.shape[1:]))
    group, row, tap = np.nonzero((matrix != 0) | (not skips))
    rows = (group * matrix.shape[1] + row)[:, None] * positions + np.arange(positions)
    columns = index[group, tap]
    used = kept[rows] & (columns >= 0) & varying.ravel()[columns]
    repeats = used.sum(axis=1)
    return Matrix(source, rows[used], columns[used], matrix[group, row, tap].repeat(repeats), tap.repeat(repeats))
