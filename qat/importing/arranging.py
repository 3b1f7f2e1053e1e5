"""Record transposes, slices and indexing. They move no value: each only changes where a Symbol picks its own."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fewbits_base.errors import NetworkError
from qat.importing.graph import Graph, Symbol

_BATCH = "it moves or cuts the batch axis; keep the batch first, and whole"


def transpose(graph: Graph, x: Symbol, order: Sequence[int]) -> Symbol:
    """`x` with its axes in `order`, where the batch is axis 0."""
    first, *others = (axis % len(order) for axis in order)
    if first:
        raise NetworkError(_BATCH)
    return graph.picked(x, graph.places(x).transpose([axis - 1 for axis in others]))


def take(graph: Graph, x: Symbol, axis: int, indices: ArrayLike) -> Symbol:
    """Some entries of an axis. One index alone drops the axis."""
    if not (axis := axis % (len(x.shape) + 1)):
        if np.array_equal(indices, np.arange(graph.batch)):
            return x
        raise NetworkError(_BATCH)
    return graph.picked(x, np.asarray(graph.places(x).take(np.asarray(indices, dtype=np.intp), axis - 1)))


def channels_first(graph: Graph, x: Symbol) -> Symbol | None:
    """If `x` is an image or a signal whose channels were moved last, the one that it was."""
    if len(x.shape) not in (2, 3):
        return None
    moved = graph.picked(x, np.moveaxis(graph.places(x), -1, 0))
    return moved if moved.pick is None and x.pick is not None else None


def channels_last(graph: Graph, x: Symbol) -> Symbol:
    return graph.picked(x, np.moveaxis(graph.places(x), 0, -1))


def axis_before(axis: int, x: Symbol) -> int:
    """Where an axis of `x` was before its channels were moved last. Axes count the batch."""
    return [0, *range(2, len(x.shape) + 1), 1][axis]
