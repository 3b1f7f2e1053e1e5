"""Tensors as affine functions of earlier ones. All linear layers between two tables become one such sum.

Weights and biases are integers, or for an approximate network floats.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.compiler.frontend.fusion import sparse_product
from bfv_runtime.compiler.frontend.stages import Affine, Indices, Matrix
from fewbits_base.arrays import Shape

_EXACT = 2.0**52  # floats hold the integers below this exactly
NO_TAPS = np.zeros(0, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Sum:
    """The bias plus a matrix times each source, where a source is the input or the result of a stage."""

    shape: Shape
    matrices: tuple[Matrix, ...] = field(repr=False)
    bias: NDArray[Any] = field(repr=False)
    strides: Mapping[str, Shape]  # by source: how many of its pixels lie between two of this tensor's
    is_source: bool = False  # whether it is its one source, value for value

    @classmethod
    def of(cls, source: str, shape: Shape) -> "Sum":
        values = np.arange(math.prod(shape))
        return cls(shape, (matrix(source, values, values, np.ones_like(values)),), 0 * values, {source: (1, 1)}, True)

    @property
    def image(self) -> tuple[int, int, int]:
        """The shape as channels, height and width."""
        return image_shape(self.shape)

    def plus(self, other: "Sum", sign: int = 1) -> "Sum":
        matrices = (*self.matrices, *(replace(each, weights=sign * each.weights) for each in other.matrices))
        return Sum(self.shape, _merged(matrices), self.bias + sign * other.bias, {**other.strides, **self.strides})

    def shifted(self, by_channel: Indices) -> "Sum":
        return replace(self, bias=self.bias + by_channel.repeat(len(self.bias) // self.shape[0]), is_source=False)

    def through(self, outer: Matrix, shape: Shape, stride: Shape = (1, 1)) -> "Sum | None":
        """`outer` times this sum. None if the product is too large to write out, or its numbers are."""
        size, magnitudes = math.prod(shape), np.abs(outer.weights.astype(np.float64))
        strides = {name: (y * stride[0], x * stride[1]) for name, (y, x) in self.strides.items()}
        if self.is_source or not len(outer.rows):
            matrices = _merged([replace(outer, source=each.source) for each in self.matrices])
            return Sum(shape, matrices, np.zeros(size, dtype=np.int64), strides)
        largest = max(np.abs(self.bias).max(), *(np.abs(each.weights).max() for each in self.matrices), 0)
        if np.bincount(outer.rows, magnitudes).max() * largest >= _EXACT:
            return None
        products = []
        for inner in self.matrices:
            if (entries := sparse_product(outer, inner)) is None:
                return None
            products.append(matrix(inner.source, entries[0], entries[1], entries[2].astype(outer.weights.dtype)))
        bias = np.bincount(outer.rows, outer.weights * self.bias[outer.columns], size).astype(outer.weights.dtype)
        return Sum(shape, _merged(products), bias, strides)

    def as_stage(self, label: str) -> Affine:
        """The form that the lowerings take."""
        return affine(label, np.ones(len(self.bias), dtype=bool), self.matrices)


def image_shape(shape: Shape) -> tuple[int, int, int]:
    """Any shape as channels, height and width.

    >>> image_shape((10,)), image_shape((3, 8, 8)), image_shape((4, 2, 3, 5))
    ((10, 1, 1), (3, 8, 8), (4, 6, 5))
    """
    return shape[0], math.prod(shape[1:-1]), math.prod(shape[1:][-1:])


def matrix(source: str, rows: Indices, columns: Indices, weights: NDArray[Any]) -> Matrix:
    return Matrix(source, rows, columns, weights, NO_TAPS)


def affine(label: str, kept: NDArray[np.bool_], matrices: Iterable[Matrix]) -> Affine:
    """A stage that is nothing but its matrices."""
    return Affine(label, label, kept.shape, kept, tuple(matrices), np.zeros(0, dtype=object), None, (), (1, 1))


def stacked(parts: Sequence[Sum]) -> Sum:
    """The channels of each part, one part after the other."""
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *(len(part.bias) for part in parts[:-1])])
    moved = [
        replace(each, rows=each.rows + at) for part, at in zip(parts, starts, strict=True) for each in part.matrices
    ]
    shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
    strides = {name: stride for part in reversed(parts) for name, stride in part.strides.items()}
    return Sum(shape, _merged(moved, may_meet=False), np.concatenate([part.bias for part in parts]), strides)


def _merged(matrices: Sequence[Matrix], may_meet: bool = True) -> tuple[Matrix, ...]:
    """One matrix for each source that is read at all, with no two entries in one place."""
    found = []
    for source in dict.fromkeys(each.source for each in matrices):
        first, *others = own = [each for each in matrices if each.source == source]
        if others:
            entries = zip(*((each.rows, each.columns, each.weights) for each in own), strict=True)
            first = matrix(source, *map(np.concatenate, entries))
        if others and may_meet:
            width = int(first.columns.max(initial=0)) + 1
            places, entry = np.unique(first.rows * width + first.columns, return_inverse=True)
            np.add.at(weights := np.zeros(len(places), first.weights.dtype), entry, first.weights)
            rows, columns = np.divmod(places[weights != 0], width)
            first = matrix(source, rows, columns, weights[weights != 0])
        found.append(first)
    return tuple(each for each in found if len(each.rows))
