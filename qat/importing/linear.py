"""Record dense layers, convolutions, pools and padding. A signal (channels, length) is held as an image of height 1."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fewbits_base.arrays import Shape
from fewbits_base.errors import NetworkError
from fiw.real.channels import by_channel
from fiw.real.floatnet import FloatPool, Floats, Weighted
from qat.importing.arranging import axis_before, channels_first, channels_last
from qat.importing.graph import MAX_GATHERED, Graph, Symbol
from qat.importing.pointwise import Operand, multiply

_OFF_GRID = 2.0**-20  # the relative error that float32 can leave in a whole multiple of a step


@dataclass(frozen=True)
class Window:
    """One entry for each spatial axis. `before` and `after` are the zeros that pad it."""

    kernel: Sequence[int]
    stride: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]

    @property
    def padding(self) -> tuple[int, ...]:
        """(top, bottom, left, right)."""
        (top, left), (bottom, right) = per_image_axis(self.before, 0), per_image_axis(self.after, 0)
        return top, bottom, left, right


def dense(graph: Graph, x: Operand, weight: Operand, bias: Operand, step: Floats | None) -> Symbol:
    """weight @ x + bias. `step` is that of the weights' quantiser, if they have one."""
    x, weight, bias = _parameters(x, weight, bias)
    if weight.ndim == 2 and bias.size in (1, len(weight)) and (image := channels_first(graph, x)):
        ones, zeros = [1] * (len(x.shape) - 1), [0] * (len(x.shape) - 1)
        operands = image, weight.reshape(*weight.shape, *ones), bias
        return channels_last(graph, convolve(graph, operands, Window(ones, ones, zeros, zeros), ones, 1, step))
    if weight.ndim != 2 or x.shape[-1:] != (math.prod(x.shape),) or bias.size not in (1, len(weight)):
        raise NetworkError(f"it multiplies only a part of shape {x.shape}; flatten the tensor first, or use a Conv1d")
    spread = weight
    if x.pick is not None:
        np.add.at(spread := np.zeros((graph.size(x), len(weight))), x.pick, weight.T)
        spread = spread.T
    op = Weighted(spread, np.resize(bias, len(weight)), step=_confirmed(step, weight))
    source = graph.node_in(replace(x, pick=None), spread.shape[1:])
    return replace(graph.emit(op, source), shape=(*x.shape[:-1], len(weight)))


def convolve(
    graph: Graph,
    operands: tuple[Operand, Operand, Operand],
    window: Window,
    dilation: Sequence[int],
    groups: int,
    step: Floats | None,
) -> Symbol:
    """A convolution over one or two axes. The operands are the tensor, the weight and the bias."""
    x, weight, bias = _parameters(*operands)
    node, padding = _padded_image(graph, x, window)
    weight = weight.reshape(*weight.shape[:2], *per_image_axis(window.kernel, 1))
    geometry = per_image_axis(window.stride, 1), padding, per_image_axis(dilation, 1), groups
    op = Weighted(weight, np.resize(bias, len(weight)), *geometry, step=_confirmed(step, weight))
    return shaped_like(x, graph.emit(op, node))


def pool(graph: Graph, x: Symbol, window: Window, divisor: int) -> Symbol:
    """The sum over each window, over `divisor`."""
    node, padding = _padded_image(graph, x, window)
    op = FloatPool(per_image_axis(window.kernel, 1), per_image_axis(window.stride, 1), padding, 1 / divisor)
    return shaped_like(x, graph.emit(op, node))


def sliding_pool(
    graph: Graph, x: Symbol, window: Window, counts: Shape, divisor: int | None, *, counts_padding: bool
) -> Symbol:
    """A pool that gives `counts` windows along each axis, the last of which may overhang. No `divisor`: an average."""
    needed = overhang(x, window, counts)
    if divisor is None and any(n > given for n, given in zip(needed, window.after, strict=True)):
        raise NetworkError("ceil_mode makes its last windows smaller than the rest; turn it off, or use fb.SumPool2d")
    if divisor is None and not counts_padding and (any(window.before) or any(needed)):
        raise NetworkError("its divisor shrinks at the borders; set count_include_pad=True, or use fb.SumPool2d")
    after = list(map(max, needed, window.after))
    return pool(graph, x, replace(window, after=after), divisor or math.prod(window.kernel))


def overhang(x: Symbol, window: Window, counts: Shape) -> list[int]:
    """How far the last of `counts` windows reaches past the end of each axis."""
    ends = zip(counts, window.kernel, window.stride, window.before, x.shape[1:], strict=True)
    return [max(0, (count - 1) * stride + kernel - before - size) for count, kernel, stride, before, size in ends]


def adaptive_pool(graph: Graph, x: Symbol, counts: Shape, *, average: bool = True) -> Symbol:
    """An average or a sum over each window of `adaptive_window`."""
    window = adaptive_window(x, counts)
    return pool(graph, x, window, math.prod(window.kernel) if average else 1)


def adaptive_window(x: Symbol, counts: Shape) -> Window:
    """Windows that cover each axis in `counts` steps, placed as PyTorch places them."""
    kernel, stride = [], []
    for size, count in zip(_spatial(x), counts, strict=True):
        starts, ends = np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)
        if len(set(ends - starts)) > 1 or len(set(np.diff(starts))) > 1 or count > size:
            raise NetworkError(f"it cuts {size} values into {count} uneven windows; pick a count that divides {size}")
        kernel.append(int(ends[0]))
        stride.append(int(starts[1]) if count > 1 else 1)
    zeros = [0] * len(kernel)
    return Window(kernel, stride, zeros, zeros)


def reduce(graph: Graph, x: Symbol, axes: Sequence[int], full_shape: Shape, *, average: bool) -> Symbol:
    """A mean or a sum: by a pool over spatial axes, and else by weights. Axes count the batch."""
    chosen = {axis % (len(x.shape) + 1) for axis in axes}
    if min(chosen, default=0) == 0:
        raise NetworkError("it sums over the batch; name the axes to sum over, and leave out the first")
    if (image := channels_first(graph, x)) and len(x.shape) not in chosen:
        counts = reduced_counts(image, [axis_before(axis, x) for axis in chosen])
        return graph.reshape(channels_last(graph, adaptive_pool(graph, image, counts, average=average)), full_shape)
    if min(chosen) > 1 and x.pick is None and len(x.shape) < 4:
        return graph.reshape(adaptive_pool(graph, x, reduced_counts(x, axes), average=average), full_shape)
    size, sums = math.prod(x.shape), math.prod(full_shape[1:])
    if size * sums > MAX_GATHERED:
        raise NetworkError(f"it makes {sums:,} sums of {size:,} values, which is too many; use a convolution")
    kept = [1 if axis in chosen else length for axis, length in enumerate(x.shape, start=1)]
    weight = np.equal.outer(np.arange(sums), np.broadcast_to(np.arange(sums).reshape(kept), x.shape).ravel())
    total = dense(graph, graph.reshape(x, (graph.batch, size)), weight.astype(np.float64), np.zeros(1), None)
    return graph.reshape(multiply(graph, total, np.array(sums / size if average else 1.0)), full_shape)


def reduced_counts(x: Symbol, axes: Sequence[int]) -> Shape:
    """The size of each spatial axis, once `axes` are reduced to one value. Axes count the batch."""
    chosen = {axis % (len(x.shape) + 1) for axis in axes}
    if min(chosen, default=0) < 2:
        raise NetworkError("it reduces the batch or the channels; reduce height and width, or use a dense layer")
    return tuple(1 if axis in chosen else size for axis, size in enumerate(x.shape[1:], start=2))


def pad(graph: Graph, x: Symbol, before: Sequence[int], after: Sequence[int], value: float) -> Symbol:
    """Padding for every axis, the batch included. It merges into a convolution or a pool that follows."""
    if not any(before) and not any(after):
        return x
    if value != 0 or min(*before, *after) < 0 or any(before[:2]) or any(after[:2]):
        raise NetworkError("it crops, pads channels or pads with other values; pad height and width with zeros")
    ones = [1] * len(before[2:])
    return pool(graph, x, Window(ones, ones, before[2:], after[2:]), 1)


def image_of(graph: Graph, x: Symbol) -> str:
    """A node that holds `x` as (channels, height, width)."""
    if x.pick is not None and len(graph.entries[x.node].shape) > 1:
        return _cropped(graph, x)
    return graph.node_in(x, (x.shape[0], *per_image_axis(_spatial(x), 1)))


def _cropped(graph: Graph, x: Symbol) -> str:
    """Some channels, and a regular window, of an image: as a convolution with a single weight for each channel."""
    whole = graph.entries[x.node].shape
    shape, size = (whole[0], *per_image_axis(whole[1:], 1)), (x.shape[0], *per_image_axis(_spatial(x), 1))
    places = graph.places(x).reshape(size)
    channels, rows, columns = np.unravel_index(places, (shape[0], math.prod(whole[1:-1]), whole[-1]))
    channels, rows, columns = channels[:, 0, 0], rows[0, :, 0], columns[0, 0]
    stride = tuple(int(each[1] - each[0]) if len(each) > 1 else 1 for each in (rows, columns))
    regular = (each[0] + step * np.arange(len(each)) for each, step in zip((rows, columns), stride, strict=True))
    window = np.ravel_multi_index(np.ix_(channels, *regular), shape, mode="clip")
    if len(whole) > 3 or min(stride) < 1 or not np.array_equal(places, window):
        raise NetworkError(
            "a transpose or an index ahead of it moves the pixels; arrange the data before it reaches the model"
        )
    groups = shape[0] if np.array_equal(channels, np.arange(shape[0])) else 1
    kernel = shape[1] - rows[-1] + rows[0], shape[2] - columns[-1] + columns[0]
    weight = np.zeros((len(channels), shape[0] // groups, *kernel))
    weight[np.arange(len(channels)), channels % weight.shape[1], rows[0], columns[0]] = 1
    op, source = Weighted(weight, np.zeros(len(channels)), stride, groups=groups), replace(x, pick=None)
    place, graph.place = graph.place, replace(graph.place, name=f"{graph.place.name}.crop")
    node, graph.place = graph.emit(op, graph.node_in(source, shape)).node, place
    return node


def _parameters(x: Operand, weight: Operand, bias: Operand) -> tuple[Symbol, Floats, Floats]:
    if not isinstance(x, Symbol) or isinstance(weight, Symbol) or isinstance(bias, Symbol):
        raise NetworkError("its weight or bias depends on the input; put the data first, and fixed parameters after it")
    return x, weight, bias


def _confirmed(step: Floats | None, weight: Floats) -> Floats | None:
    """A step for each output channel, if the weights are whole multiples of it."""
    if step is None or step.size not in (1, len(weight)) or not (step > 0).all():
        return None
    steps = weight / by_channel(step, weight.ndim)
    on_grid = np.abs(steps - np.rint(steps)) <= _OFF_GRID * np.abs(steps).max()
    return np.resize(step, len(weight)) if on_grid.all() else None


def _spatial(x: Symbol) -> Shape:
    if len(x.shape) not in (2, 3):
        raise NetworkError(f"it slides over shape {x.shape}; use (channels, length) or (channels, height, width)")
    return x.shape[1:]


def _padded_image(graph: Graph, x: Symbol, window: Window) -> tuple[str, tuple[int, ...]]:
    """The node that a window reads, and its padding (top, bottom, left, right) with any padding layer's added."""
    if len(window.kernel) != len(_spatial(x)):
        raise NetworkError(f"it takes the channels of shape {x.shape} for a spatial axis; add a channel axis")
    node, padding = image_of(graph, x), window.padding
    op = graph.entries[node].op
    if isinstance(op, FloatPool) and (op.kernel, op.stride, op.factor) == ((1, 1), (1, 1), 1):
        return graph.entries[node].inputs[0], tuple(a + b for a, b in zip(padding, op.padding, strict=True))
    return node, padding


def per_image_axis(values: Sequence[int], fill: int) -> tuple[int, ...]:
    """An entry for the height and one for the width. A signal takes `fill` for its height."""
    return (fill, *map(int, values))[-2:]


def shaped_like(x: Symbol, image: Symbol) -> Symbol:
    """`image` as a signal, if `x` is one."""
    return image if len(x.shape) == 3 else replace(image, shape=image.shape[::2])
