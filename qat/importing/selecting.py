"""Record the operations that only pick or arrange values: max pools, concatenation, and shortcuts without weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fewbits_base.arrays import Shape
from fewbits_base.errors import NetworkError
from fiw.layers import Concat, MaxPool, Shortcut
from qat.importing import linear
from qat.importing.graph import Graph, Symbol
from qat.importing.linear import Window, image_of, per_image_axis, shaped_like
from qat.importing.refusals import no_integer_form

_PADS_CHANNELS = "it pads channels, which only a network with quantised activations may; use a 1x1 convolution"


def max_pool(graph: Graph, x: Symbol, window: Window, dilation: Sequence[int], counts: Shape, operation: str) -> Symbol:
    """A max pool that gives `counts` windows along each axis, the last of which may overhang."""
    if max(dilation) > 1:
        raise NetworkError("a dilated max pool is unsupported; use a plain one, or fb.SumPool2d")
    padding = replace(window, after=linear.overhang(x, window, counts)).padding
    op = MaxPool(per_image_axis(window.kernel, 1), per_image_axis(window.stride, 1), padding)
    return shaped_like(x, graph.emit(op, image_of(graph, x), cause=no_integer_form(operation)))


def greatest(graph: Graph, x: Symbol, axes: Sequence[int], full_shape: Shape, operation: str) -> Symbol:
    """The maximum over spatial axes. Axes count the batch."""
    counts = linear.reduced_counts(x, axes)
    return graph.reshape(max_pool(graph, x, linear.adaptive_window(x, counts), [1], counts, operation), full_shape)


def concatenate(graph: Graph, xs: Sequence[object], axis: int, operation: str) -> Symbol:
    """Tensors joined along `axis`, which counts the batch and must be that of the channels."""
    symbols = [x for x in xs if isinstance(x, Symbol)]
    if len(symbols) < len(xs) or axis % (len(symbols[0].shape) + 1) != 1:
        raise NetworkError(no_integer_form(operation))
    if len(symbols) == 1:
        return symbols[0]
    return graph.emit(Concat(), *(graph.node_in(x, x.shape) for x in symbols), cause=no_integer_form(operation))


def subsample(graph: Graph, x: Symbol, slices: Mapping[int, slice]) -> Symbol:
    """Slices by axis, the batch being axis 0. They may keep every n-th row or column, from the first on."""
    sizes, strides = (graph.batch, *x.shape), [1] * (len(x.shape) + 1)
    for axis, kept in slices.items():
        indices = range(sizes[axis])[kept]
        strides[axis] = indices.step
        if indices.step < 1 or indices != range(0, sizes[axis], indices.step) or (axis < 2 and indices.step > 1):
            raise NetworkError(no_integer_form("slice"))
    if max(strides) == 1:
        return x
    return _shortcut(graph, x, Shortcut(per_image_axis(strides[2:], 1)), no_integer_form("slice"))


def pad(graph: Graph, x: Symbol, before: Sequence[int], after: Sequence[int], value: float) -> Symbol:
    """Padding for every axis, the batch included. That of an image's channels makes a shortcut."""
    if value == 0 and len(x.shape) > 1 and min(before[1], after[1]) >= 0 and before[1] + after[1] > 0:
        x = _shortcut(graph, x, Shortcut(padding=(before[1], after[1])), _PADS_CHANNELS)
        before, after = ([each[0], 0, *each[2:]] for each in (before, after))
    return linear.pad(graph, x, before, after, value)


def _shortcut(graph: Graph, x: Symbol, op: Shortcut, cause: str) -> Symbol:
    """Two shortcuts in a row become one."""
    node = image_of(graph, x)
    if isinstance(inner := graph.entries[node].op, Shortcut):
        stride = tuple(a * b for a, b in zip(op.stride, inner.stride, strict=True))
        op = Shortcut(stride, tuple(a + b for a, b in zip(op.padding, inner.padding, strict=True)))
        node = graph.entries[node].inputs[0]
    return shaped_like(x, graph.emit(op, node, cause=cause))
