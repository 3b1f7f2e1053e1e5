"""Multiply adjacent linear layers into one. That saves a plaintext product's noise, and often most of the work."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.compiler.frontend.stages import Affine, Indices, Matrix, Stages

_MAX_LAYERS = 4
_MAX_TERMS = 2**23  # in a product of sparse matrices
_MAX_ENTRIES = 2**24  # of a matrix that is written out in full

Run = tuple[int, Affine]
"""Adjacent stages as one: the index of the first of them, and their product."""


def runs_ending_at(stages: Stages, last: int, fuses: bool) -> Iterator[Run]:
    """The stage `last` alone if it is affine, and then each longer run that can be one stage."""
    if not isinstance(fused := stages.stages[last], Affine):
        return
    yield last, fused
    for first in range(last - 1, max(last - _MAX_LAYERS, -1), -1) if fuses else ():
        inner = stages.stages[first]
        if not (isinstance(inner, Affine) and stages.feeds_only(first, fused) and (longer := compose(inner, fused))):
            return
        yield first, (fused := longer)


def compose(inner: Affine, outer: Affine) -> Affine | None:
    """One stage for `outer` after `inner`, its only source. None if the product is too large, or its weights are."""
    if len(inner.matrices) != 1:
        return None
    (first,), (second,) = inner.matrices, outer.matrices
    gain = np.bincount(second.rows, np.abs(second.weights.astype(np.float64))).max()
    if gain * np.abs(first.weights).max() >= 2**52 or (entries := sparse_product(second, first)) is None:
        return None
    rows, columns, weights = entries
    bias, biased = outer.bias.copy(), (inner.bias != 0)[second.columns]
    np.add.at(bias, second.rows[biased], second.weights[biased].astype(object) * inner.bias[second.columns[biased]])
    matrices = (Matrix(first.source, rows, columns, weights.astype(np.int64), rows[:0]),) if len(rows) else ()
    stride = (inner.stride[0] * outer.stride[0], inner.stride[1] * outer.stride[1])
    label = f"{inner.label}+{outer.label}"
    return replace(
        outer, label=label, matrices=matrices, bias=bias, layer=None, input_shape=inner.input_shape, stride=stride
    )


def sparse_product(a: Matrix, b: Matrix) -> tuple[Indices, Indices, NDArray[np.float64]] | None:
    """The non-zero entries of a @ b. Floats hold them exactly."""
    height, depth, width = int(a.rows.max()) + 1, int(max(a.columns.max(), b.rows.max())) + 1, int(b.columns.max()) + 1
    lengths = np.bincount(b.rows, minlength=depth)
    repeats = lengths[a.columns]
    if repeats.sum() > _MAX_TERMS:
        if max(height * depth, depth * width, height * width) > _MAX_ENTRIES or height * depth * width > 2**32:
            return None
        left, right = np.zeros((height, depth)), np.zeros((depth, width))
        left[a.rows, a.columns], right[b.rows, b.columns] = a.weights, b.weights
        rows, columns = np.nonzero(full := left @ right)
        return rows, columns, full[rows, columns]
    shift = (np.cumsum(lengths) - lengths)[a.columns] - (np.cumsum(repeats) - repeats)
    picked = np.argsort(b.rows, kind="stable")[np.arange(repeats.sum()) + shift.repeat(repeats)]
    places, entry = np.unique(a.rows.repeat(repeats) * width + b.columns[picked], return_inverse=True)
    weights = np.bincount(entry, a.weights.repeat(repeats) * b.weights[picked], len(places)).astype(np.float64)
    return *np.divmod(places[weights != 0], width), weights[weights != 0]
