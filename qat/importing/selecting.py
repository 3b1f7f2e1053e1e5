"""Record the operations that only pick or arrange values: max pools, concatenation, and shortcuts without weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fewbits_base.arrays import Shape
from fewbits_base.errors import NetworkError
from fewbits_base.readers.arrays import looks_channels_last
from fiw.layers import Concat, MaxPool, Shortcut
from qat.importing import linear
from qat.importing.arranging import axis_before, channels_first, channels_last, take
from qat.importing.graph import Graph, Symbol
from qat.importing.linear import Window, image_of, per_image_axis, shaped_like
from qat.importing.refusals import no_integer_form

_SUBSAMPLES = "it skips pixels, which only a network with quantised activations may; use a convolution with a stride"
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
    if image := channels_first(graph, x):
        moved = [axis_before(axis, x) for axis in axes]
        kept = (graph.batch, image.shape[0], *linear.reduced_counts(image, moved))
        return graph.reshape(channels_last(graph, greatest(graph, image, moved, kept, operation)), full_shape)
    counts = linear.reduced_counts(x, axes)
    return graph.reshape(max_pool(graph, x, linear.adaptive_window(x, counts), [1], counts, operation), full_shape)


def concatenate(graph: Graph, xs: Sequence[object], axis: int) -> Symbol:
    """Tensors joined along `axis`, which counts the batch. Heads that each end in a sigmoid get one behind them all."""
    symbols = [x for x in xs if isinstance(x, Symbol)]
    if len(symbols) < len(xs) or not (axis := axis % (len(symbols[0].shape) + 1)):
        raise NetworkError(
            "it joins a constant, or along the batch; join only what the model computes, along another axis"
        )
    if len({x.node for x in symbols}) == 1 and (len(symbols) == 1 or len(symbols[0].shape) == 1):
        return graph.picked(symbols[0], np.concatenate([graph.places(x) for x in symbols], axis - 1))
    entries = [graph.entries[x.node] for x in symbols]
    if all(entry.droppable and entry.op for entry in entries):
        ahead = [replace(x, node=entry.inputs[0]) for x, entry in zip(symbols, entries, strict=True)]
        return graph.squash(concatenate(graph, ahead, axis), "sigmoid", None)
    images = [image for x in symbols if (image := channels_first(graph, x))]
    if len(images) == len(symbols) and axis_before(axis, symbols[0]) == 1:
        return channels_last(graph, concatenate(graph, images, 1))
    if axis == 1:
        return graph.emit(Concat(), *(graph.node_in(x, x.shape) for x in symbols))
    joined = graph.emit(Concat(), *(graph.node_in(replace(x, pick=None), (graph.size(x),)) for x in symbols))
    starts = np.cumsum([0, *map(graph.size, symbols[:-1])])
    places = [graph.places(x) + start for x, start in zip(symbols, starts, strict=True)]
    return graph.picked(joined, np.concatenate(places, axis - 1))


def sliced(graph: Graph, x: Symbol, slices: Mapping[int, slice]) -> Symbol:
    """Slices by axis, the batch being axis 0. Every n-th row or column of an image makes a shortcut."""
    sizes = (graph.batch, *x.shape)
    kept = {
        axis: indices for axis, each in slices.items() if (indices := range(sizes[axis])[each]) != range(sizes[axis])
    }
    is_regular = all(axis > 1 and r.step > 0 and r == range(0, sizes[axis], r.step) for axis, r in kept.items())
    if kept and is_regular and x.pick is None and len(x.shape) < 4:
        strides = [kept[axis].step if axis in kept else 1 for axis in range(2, len(sizes))]
        return _shortcut(graph, x, Shortcut(per_image_axis(strides, 1)), _SUBSAMPLES)
    for axis, indices in kept.items():
        x = take(graph, x, axis, indices)
    return x


def pad(graph: Graph, x: Symbol, before: Sequence[int], after: Sequence[int], value: float) -> Symbol:
    """Padding for every axis, the batch included. That of an image's channels makes a shortcut."""
    is_grey = looks_channels_last(x.shape) and x.shape[-1] == 1 and before[1] + after[1] > 0 == before[3] + after[3]
    if image := graph.reshape(x, (graph.batch, 1, *x.shape[:2])) if is_grey else channels_first(graph, x):
        before, after = ([each[0], each[-1], *each[1:-1]] for each in (before, after))
        return channels_last(graph, pad(graph, image, before, after, value))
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
