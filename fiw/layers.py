"""The layers of an integer network. Shapes leave out the batch; images are (channels, height, width)."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, final, get_args

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from fewbits_base.arrays import Shape, python_ints, whole_numbers, within
from fewbits_base.checks import int_tuple, store_checked
from fewbits_base.errors import NetworkError

MAX_WEIGHT = 2**53
MAX_THRESHOLD = 2**60
MAX_STEPS = 2**16  # of one channel of a staircase
MAX_FAN_IN = 2**20  # keeps the sums of fiw.wide exact in float64
MAX_VALUES = 2**24  # in one tensor, padding included
MAX_PATCH_VALUES = 2**28  # in one input, once every window of it is written out


class Layer(ABC):
    """One operation on integer tensors."""

    kind: ClassVar[str]
    arity: ClassVar[range] = range(1, 2)  # how many inputs it may have

    @abstractmethod
    def output_shape(self, *shapes: Shape) -> Shape:
        """The shape that inputs of these shapes give. Raises NetworkError if they do not fit."""


class Linear(Layer):
    """A layer that multiplies patches of its input by a matrix, group by group.

        output[group, row, position] = sum over taps of matrix[group, row, tap] * patches[group, tap, position]

    Evaluation, the bounds and the compiler know a linear layer by this form alone.
    """

    bias: NDArray[np.object_]
    """Python ints: one per output channel, or one for all."""

    @property
    @abstractmethod
    def matrix(self) -> NDArray[np.int64]:
        """[groups, rows, taps]. Where all groups have the same matrix, the first axis may be 1."""

    @abstractmethod
    def patches(self, x: NDArray[Any], fill: int = 0) -> NDArray[Any]:
        """[*shape, batch] -> [groups, taps, positions * batch], with `fill` where a tap lands on padding."""


@dataclass(frozen=True, eq=False)
class Conv(Linear):
    """A 2-D cross-correlation, as in PyTorch.

    `weight` is [out channels, in channels / groups, height, width]; `padding` is (top, bottom, left, right).
    """

    kind: ClassVar[str] = "conv"
    weight: NDArray[np.int64] = field(repr=False)
    bias: NDArray[np.object_] = field(default_factory=lambda: np.zeros(1, dtype=object), repr=False)
    stride: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0, 0, 0)
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1

    def __post_init__(self) -> None:
        _store_parameters(self, self.weight, self.bias, ndim=4)
        store_checked(
            self,
            stride=int_tuple(self.stride, "stride", least=1, length=2),
            padding=int_tuple(self.padding, "padding (top, bottom, left, right)", least=0, length=4),
            dilation=int_tuple(self.dilation, "dilation", least=1, length=2),
            groups=int_tuple(self.groups, "groups", least=1, length=1)[0],
        )
        if len(self.weight) % self.groups:
            raise NetworkError(f"{len(self.weight)} output channels do not split into {self.groups} groups")

    def output_shape(self, *shapes: Shape) -> Shape:
        (shape,) = shapes
        height, width = _window_counts(shape, self.weight.shape[2:], self.stride, self.padding, self.dilation)
        if shape[0] != (channels := self.weight.shape[1] * self.groups):
            raise NetworkError(f"it takes {channels} channel(s) but gets shape {shape}; make the two agree")
        return len(self.weight), height, width

    @property
    def matrix(self) -> NDArray[np.int64]:
        return self.weight.reshape(self.groups, len(self.weight) // self.groups, -1)

    def patches(self, x: NDArray[Any], fill: int = 0) -> NDArray[Any]:
        windows = _windows(x, self.weight.shape[2:], self.stride, self.padding, self.dilation, fill)
        return windows.reshape(self.groups, self.weight[0].size, -1)


@dataclass(frozen=True, eq=False)
class Dense(Linear):
    """A fully connected layer on a flat tensor. `weight` is [outputs, inputs]."""

    kind: ClassVar[str] = "dense"
    weight: NDArray[np.int64] = field(repr=False)
    bias: NDArray[np.object_] = field(default_factory=lambda: np.zeros(1, dtype=object), repr=False)

    def __post_init__(self) -> None:
        _store_parameters(self, self.weight, self.bias, ndim=2)

    def output_shape(self, *shapes: Shape) -> Shape:
        (shape,) = shapes
        if shape != self.weight.shape[1:]:
            remedy = "flatten the tensor first" if len(shape) > 1 else "make the two agree"
            raise NetworkError(f"it takes {self.weight.shape[1]} features but gets shape {shape}; {remedy}")
        return (len(self.weight),)

    @property
    def matrix(self) -> NDArray[np.int64]:
        return self.weight[None]

    def patches(self, x: NDArray[Any], fill: int = 0) -> NDArray[Any]:
        return x[None]


@dataclass(frozen=True, eq=False)
class SumPool(Linear):
    """The sum over each window of each channel. Windows may overlap; `stride` defaults to `kernel`."""

    kind: ClassVar[str] = "sum_pool"
    kernel: tuple[int, ...]
    stride: tuple[int, ...] = ()
    padding: tuple[int, ...] = (0, 0, 0, 0)

    def __post_init__(self) -> None:
        store_checked(
            self,
            kernel=int_tuple(self.kernel, "kernel", least=1, length=2),
            stride=int_tuple(self.kernel if self.stride == () else self.stride, "stride", least=1, length=2),
            padding=int_tuple(self.padding, "padding (top, bottom, left, right)", least=0, length=4),
            bias=np.zeros(1, dtype=object),
        )
        _check_fan_in(math.prod(self.kernel))

    def output_shape(self, *shapes: Shape) -> Shape:
        (shape,) = shapes
        return shape[0], *_window_counts(shape, self.kernel, self.stride, self.padding, (1, 1))

    @property
    def matrix(self) -> NDArray[np.int64]:
        return np.ones((1, 1, math.prod(self.kernel)), dtype=np.int64)

    def patches(self, x: NDArray[Any], fill: int = 0) -> NDArray[Any]:
        windows = _windows(x, self.kernel, self.stride, self.padding, (1, 1), fill)
        return windows.reshape(len(x), math.prod(self.kernel), -1)


@dataclass(frozen=True, eq=False)
class Shortcut(Linear):
    """A shortcut without weights: every `stride`-th pixel, with `padding` channels of zeros (before, after)."""

    kind: ClassVar[str] = "shortcut"
    stride: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)

    def __post_init__(self) -> None:
        store_checked(
            self,
            stride=int_tuple(self.stride, "stride", least=1, length=2),
            padding=int_tuple(self.padding, "padding (channels before, channels after)", least=0, length=2),
            bias=np.zeros(1, dtype=object),
        )

    def output_shape(self, *shapes: Shape) -> Shape:
        (shape,) = shapes
        return shape[0] + sum(self.padding), *_window_counts(shape, (1, 1), self.stride, (0, 0, 0, 0), (1, 1))

    @property
    def matrix(self) -> NDArray[np.int64]:
        return np.ones((1, 1, 1), dtype=np.int64)

    def patches(self, x: NDArray[Any], fill: int = 0) -> NDArray[Any]:
        kept = x[:, :: self.stride[0], :: self.stride[1]].reshape(len(x), 1, -1)
        return np.pad(kept, [(self.padding[0], self.padding[1]), (0, 0), (0, 0)], constant_values=fill)


@final
@dataclass(frozen=True, eq=False)
class Staircase(Layer):
    """A step function for each channel: an input that has reached k of the channel's thresholds gives levels[k].

    This is a quantised activation, with the bias and the BatchNorm before it. Both arrays have a row for each channel,
    or one for all. Thresholds never fall along a row, and may repeat. Levels are any integers, by default 0, 1, 2 and
    so on: they fall where a BatchNorm's gain is negative, and stay the same where it is zero.

    >>> Staircase([[0, 4, 8], [5, 5, 6]], [[0, 1, 2, 3], [1, 0, -1, -2]]).look_up(np.array([[-1, 4, 99], [4, 5, 6]]))
    array([[ 0,  2,  3],
           [ 1, -1, -2]])
    """

    kind: ClassVar[str] = "staircase"
    thresholds: NDArray[np.int64] = field(repr=False)  # [channels, steps]
    levels: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64), repr=False)  # one column more

    def __post_init__(self) -> None:
        thresholds = np.atleast_2d(whole_numbers(self.thresholds, "the thresholds", "round them up first"))
        if thresholds.ndim != 2 or not thresholds.size or thresholds.shape[1] > MAX_STEPS:
            raise NetworkError(
                f"the thresholds have shape {thresholds.shape}; give 1 to {MAX_STEPS:,} for each channel"
            )
        levels = np.atleast_2d(whole_numbers(self.levels, "the levels", "quantise them first"))
        levels = levels if levels.size else np.arange(thresholds.shape[1] + 1)[None]
        channels = max(len(thresholds), len(levels))
        if levels.shape[1:] != (thresholds.shape[1] + 1,) or {len(thresholds), len(levels)} - {1, channels}:
            raise NetworkError(
                f"the levels have shape {levels.shape} and the thresholds {thresholds.shape}; "
                "give each channel one level more than it has thresholds"
            )
        check_size((channels, levels.shape[1]))
        if not within(thresholds, -MAX_THRESHOLD, MAX_THRESHOLD + 1) or not within(levels, -MAX_WEIGHT, MAX_WEIGHT + 1):
            raise NetworkError("a threshold is larger than 2^60, or a level larger than 2^53; quantise to fewer bits")
        thresholds, levels = (
            np.resize(each.astype(np.int64), (channels, each.shape[1])) for each in (thresholds, levels)
        )
        if (falling := (np.diff(thresholds) < 0).any(axis=1)).any():
            raise NetworkError(
                f"the thresholds of channel {falling.argmax()} fall; sort them, and their levels with them"
            )
        store_checked(self, thresholds=thresholds, levels=levels)

    def output_shape(self, *shapes: Shape) -> Shape:
        (shape,) = shapes
        if len(self.thresholds) not in (1, shape[0]):
            raise NetworkError(f"it has {len(self.thresholds)} channels but gets shape {shape}; make the two agree")
        return shape

    def reached(self, x: NDArray[Any]) -> NDArray[np.intp]:
        """[staircase's channels, values]: how many of its thresholds each value of `x` [channels, ...] has reached."""
        if x.dtype == object:
            x = np.clip(x, -2 * MAX_THRESHOLD, 2 * MAX_THRESHOLD).astype(np.int64)
        rows = zip(self.thresholds, x.reshape(len(self.thresholds), -1), strict=True)
        return np.stack([thresholds.searchsorted(values, side="right") for thresholds, values in rows])

    def look_up(self, x: NDArray[Any]) -> NDArray[np.int64]:
        """The outputs for integers [channels, ...]."""
        return np.take_along_axis(self.levels, self.reached(x), axis=1).reshape(x.shape)


@final
@dataclass(frozen=True)
class MaxPool(Layer):
    """The greatest value in each window of each channel. Padding holds no values; `stride` defaults to `kernel`."""

    kind: ClassVar[str] = "max_pool"
    kernel: tuple[int, ...]
    stride: tuple[int, ...] = ()
    padding: tuple[int, ...] = (0, 0, 0, 0)

    def __post_init__(self) -> None:
        windows = self.windows
        store_checked(self, kernel=windows.kernel, stride=windows.stride, padding=windows.padding)
        if max(self.padding[:2]) >= self.kernel[0] or max(self.padding[2:]) >= self.kernel[1]:
            raise NetworkError(f"padding {self.padding} leaves a window of {self.kernel} empty; pad less")

    @property
    def windows(self) -> SumPool:
        """The sum pool that has the same windows."""
        return SumPool(self.kernel, self.stride, self.padding)

    def output_shape(self, *shapes: Shape) -> Shape:
        return self.windows.output_shape(*shapes)

    def greatest(self, x: NDArray[Any]) -> NDArray[Any]:
        """The outputs for [channels, height, width, batch]."""
        least = x.min()  # as padding, it changes no window's maximum
        values = _windows(x, self.kernel, self.stride, self.padding, (1, 1), least)
        return np.asarray(values.max(axis=(1, 2)))


@final
@dataclass(frozen=True)
class Concat(Layer):
    """The channels of its inputs, one input after the other."""

    kind: ClassVar[str] = "concat"
    arity: ClassVar[range] = range(2, 1025)

    def output_shape(self, *shapes: Shape) -> Shape:
        if len({shape[1:] for shape in shapes}) > 1:
            raise NetworkError(
                f"it joins shapes {', '.join(map(str, shapes))}; they may differ in their first axis only"
            )
        return sum(shape[0] for shape in shapes), *shapes[0][1:]


@final
@dataclass(frozen=True)
class Square(Layer):
    """x * x, value by value."""

    kind: ClassVar[str] = "square"

    def output_shape(self, *shapes: Shape) -> Shape:
        return shapes[0]


@final
@dataclass(frozen=True)
class Add(Layer):
    """The sum of two tensors of one shape."""

    kind: ClassVar[str] = "add"
    arity: ClassVar[range] = range(2, 3)

    def output_shape(self, *shapes: Shape) -> Shape:
        if shapes[0] != shapes[1]:
            raise NetworkError(f"it adds shapes {shapes[0]} and {shapes[1]}; give both branches the same shape")
        return shapes[0]


@final
@dataclass(frozen=True)
class Reshape(Layer):
    """The same values, in row-major order, under another shape."""

    kind: ClassVar[str] = "reshape"
    shape: Shape

    def __post_init__(self) -> None:
        store_checked(self, shape=int_tuple(self.shape, "shape", least=1))

    def output_shape(self, *shapes: Shape) -> Shape:
        if math.prod(shapes[0]) != math.prod(self.shape):
            raise NetworkError(f"shape {shapes[0]} cannot become {self.shape}; keep the number of values")
        return self.shape


KnownLayer = Linear | Staircase | MaxPool | Concat | Square | Add | Reshape
"""Every kind of layer that has a meaning. The type check holds each `match` on a layer to name them all."""


def is_known(layer: object) -> bool:
    """Whether `layer` is a KnownLayer. Only Linear may be extended: its form says all that a subclass computes."""
    return isinstance(layer, Linear) or type(layer) in get_args(KnownLayer)


def check_size(shape: Shape) -> None:
    """Refuse a tensor too large to handle."""
    if math.prod(shape) > MAX_VALUES or len(shape) > 8:
        raise NetworkError(f"shape {shape} is over the limit of {MAX_VALUES:,} values on 8 axes; use a smaller one")


def _check_fan_in(fan_in: int) -> None:
    if fan_in > MAX_FAN_IN:
        raise NetworkError(f"each output sums {fan_in:,} inputs and the limit is {MAX_FAN_IN:,}; pool them first")


def _store_parameters(layer: Linear, weight: ArrayLike, bias: ArrayLike, ndim: int) -> None:
    weights = whole_numbers(weight, "the weight", "quantise it first")
    biases = python_ints(whole_numbers(bias, "the bias", "round it first"))
    if weights.ndim != ndim or not weights.size:
        raise NetworkError(f"the weight has shape {weights.shape}; give a {layer.kind} layer {ndim} non-empty axes")
    if max(-int(weights.min()), int(weights.max())) > MAX_WEIGHT:
        raise NetworkError("a weight is larger than 2^53; quantise to fewer bits")
    if biases.shape not in ((1,), (len(weights),)):
        raise NetworkError(f"the bias has shape {biases.shape}; give one value for each of {len(weights)} outputs")
    _check_fan_in(weights[0].size)
    store_checked(layer, weight=weights.astype(np.int64), bias=np.resize(biases, len(weights)))


def _window_counts(shape: Shape, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape) -> tuple[int, int]:
    if len(shape) != 3:
        raise NetworkError(f"it takes (channels, height, width) but gets shape {shape}; reshape the tensor first")
    padded = shape[1] + padding[0] + padding[1], shape[2] + padding[2] + padding[3]
    check_size((shape[0], *padded))
    span = _span(kernel, dilation)
    if span[0] > padded[0] or span[1] > padded[1]:
        raise NetworkError(f"its window spans {span}, more than the padded image {padded}; pad more or shrink it")
    height, width = ((size - extent) // step + 1 for size, extent, step in zip(padded, span, stride, strict=True))
    if (values := shape[0] * math.prod(kernel) * height * width) > MAX_PATCH_VALUES:
        raise NetworkError(f"its windows cover {values:,} values and the limit is {MAX_PATCH_VALUES:,}; add a stride")
    return height, width


def _span(kernel: Shape, dilation: Shape) -> tuple[int, int]:
    return (kernel[0] - 1) * dilation[0] + 1, (kernel[1] - 1) * dilation[1] + 1


def _windows(x: NDArray[Any], kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, fill: int) -> NDArray[Any]:
    """[C, H, W, batch] -> [C, kernel H, kernel W, output H, output W, batch]."""
    if any(padding):
        (top, bottom, left, right), (channels, height, width, batch) = padding, x.shape
        padded = np.full((channels, top + height + bottom, left + width + right, batch), fill, dtype=x.dtype)
        padded[:, top : top + height, left : left + width] = x
        x = padded
    view = sliding_window_view(x, _span(kernel, dilation), axis=(1, 2))
    return view[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]].transpose(0, 4, 5, 1, 2, 3)
