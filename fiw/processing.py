"""What happens before and after the integer network: raw data to integers, and logits to scores."""

import math
import warnings
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbits_base.arrays import Integers, Shape, finite_numbers, first_of, whole_numbers
from fewbits_base.checks import check_one_of, int_tuple, name_tuple, store_checked
from fewbits_base.errors import InputError, NetworkError
from fiw.layers import check_size

MAX_INPUT = 2**52

RawType = Literal["float", "uint8"]
OutOfRange = Literal["refuse", "clip"]
Task = Literal["classes", "binary", "regression"]


class ClippedInputWarning(UserWarning):
    """`count` raw values lay outside the input range, and were moved to its ends."""

    def __init__(self, count: int) -> None:
        super().__init__(f"{count} raw value(s) lay outside the network's input range and were clipped")
        self.count = count


@dataclass(frozen=True)
class InputSpec:
    """The integers that a network takes, and how raw data becomes them: x = round((raw - offset) / scale).

    `scale` and `offset` hold one number for all, or one for each entry of the first axis (channel or feature).
    With `raw_type="uint8"`, raw values are whole numbers from 0 to 255: an image scaled to [0, 1] is then refused,
    where it would otherwise round to a black one. `fill` holds, like `scale`, the raw values that a reader of tables
    puts in place of missing ones; `quantize` itself refuses NaN.

    `edges` replaces the formula, where a model's own quantiser must be matched to the last bit. It has a row for each
    channel, or one for all. Raw values from row[i] up to, but without, row[i + 1] become the integer range[0] + i, and
    those beyond the row are out of range. `scale` and `offset` then say only roughly what an integer stands for.

    >>> InputSpec((3,), (-1, 1), edges=[[-9, 0, 0, 9]]).quantize([[-0.1, 0, 5]]).tolist()
    [[-1, 1, 1]]
    """

    shape: Shape
    range: tuple[int, int]
    scale: tuple[float, ...] = (1.0,)
    offset: tuple[float, ...] = (0.0,)
    raw_type: RawType = "float"
    out_of_range: OutOfRange = "refuse"
    feature_names: tuple[str, ...] | None = None
    fill: tuple[float, ...] | None = None
    edges: tuple[tuple[float, ...], ...] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        shape = int_tuple(self.shape, "the input shape", least=1)
        check_size(shape)
        ends = whole_numbers(self.range, "the input range", "give the least and the greatest integer input")
        if ends.shape != (2,) or not -MAX_INPUT <= int(ends[0]) < int(ends[1]) <= MAX_INPUT:
            raise NetworkError(f"the input range is {self.range!r}; give (low, high) with low < high, within 2^52")
        store_checked(
            self,
            shape=shape,
            range=(int(ends[0]), int(ends[1])),
            scale=_per_channel(self.scale, "input scale", shape[0]),
            offset=_per_channel(self.offset, "input offset", shape[0]),
            feature_names=name_tuple(self.feature_names, "feature names"),
            fill=None if self.fill is None else _per_channel(self.fill, "fill for missing values", shape[0]),
            edges=None if self.edges is None else _edges(self.edges, shape[0], int(ends[1]) - int(ends[0]) + 2),
        )
        if min(self.scale) <= 0:
            raise NetworkError(f"the input scale is {self.scale}; give positive numbers")
        if self.feature_names is not None and len(self.feature_names) != shape[0]:
            raise NetworkError(f"there are {len(self.feature_names)} feature names; give {shape[0]}")
        check_one_of("raw_type", self.raw_type, get_args(RawType), NetworkError)
        check_one_of("out_of_range", self.out_of_range, get_args(OutOfRange), NetworkError)

    def quantize(self, raw: ArrayLike) -> NDArray[np.int64]:
        """The integers for a batch of raw inputs. Halves round to even."""
        if self.raw_type == "uint8":
            values = whole_numbers(raw, "the raw input", "this network takes pixels from 0 to 255, not normalised ones")
        else:
            values = finite_numbers(raw, "the raw input")
        self._check_shape(values)
        if values.dtype == object:  # such ints may be too large for a float, and are then out of range anyway
            values = np.clip(values, -(2**1000), 2**1000)
        rounded, outside = self._rounded(values.astype(np.float64))
        if self.raw_type == "uint8":
            outside |= (values < 0) | (values > 255)
        if outside.any():
            if self.out_of_range == "refuse":
                raise InputError(
                    f"the raw input holds {first_of(values, outside)}, outside the range that the network is proven "
                    f"for ({self._raw_range(int(np.argwhere(outside)[0][1]))}); rescale or clip the data"
                )
            warnings.warn(ClippedInputWarning(int(outside.sum())), stacklevel=3)
        integers: NDArray[np.int64] = np.clip(rounded, *self.range).astype(np.int64)
        return integers

    def check(self, x: ArrayLike) -> NDArray[np.int64]:
        """A copy of a batch of integer inputs. Refuses any that the proof does not cover."""
        remedy = "pass raw data through quantize() first"
        values = whole_numbers(x, "the input", remedy)
        self._check_shape(values)
        low, high = self.range
        if values.size and (int(values.min()) < low or int(values.max()) > high):
            exact = values.astype(object)
            culprit = first_of(values, (exact < low) | (exact > high))
            raise InputError(f"the input holds {culprit}, outside the input range {low} to {high}; {remedy}")
        return values.astype(np.int64)

    def _rounded(self, values: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """The whole number for each raw value, and whether that value is out of range."""
        low, high = self.range
        if self.edges is None:
            scale, offset = (np.reshape(v, (-1, *[1] * (len(self.shape) - 1))) for v in (self.scale, self.offset))
            rounded = np.rint((values - offset) / scale)
            return rounded, (rounded < low) | (rounded > high)
        rounded, outside = np.empty(values.shape), np.empty(values.shape, dtype=bool)
        for channel, row in enumerate(np.array(self.edges)):
            own = np.s_[:, channel] if len(self.edges) > 1 else np.s_[:, :]
            inside = np.clip(values[own], row[0], np.nextafter(row[-1], row[0]))
            rounded[own], outside[own] = low - 1 + row.searchsorted(inside, side="right"), inside != values[own]
        return rounded, outside

    def _check_shape(self, values: NDArray[Any]) -> None:
        if values.shape[1:] != self.shape:
            remedy = "for one input, add the batch axis with x[None]" if values.shape == self.shape else "reshape it"
            wanted = ", ".join(map(str, self.shape))
            raise InputError(f"the input has shape {values.shape} but the network takes (batch, {wanted}); {remedy}")

    def _raw_range(self, channel: int) -> str:
        if self.edges is not None:
            row = self.edges[channel % len(self.edges)]
            return f"{row[0]:g} to {row[-1]:g}"
        scale, offset = self.scale[channel % len(self.scale)], self.offset[channel % len(self.offset)]
        return " to ".join(f"{end * scale + offset:g}" for end in self.range)


@dataclass(frozen=True)
class OutputSpec:
    """What a network's integers mean: score = logit * scale + offset."""

    scale: float = 1.0
    offset: float = 0.0
    task: Task = "classes"
    class_names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        store_checked(
            self,
            scale=_per_channel(self.scale, "output scale", 1)[0],
            offset=_per_channel(self.offset, "output offset", 1)[0],
            class_names=name_tuple(self.class_names, "class names"),
        )
        if self.scale <= 0:
            raise NetworkError(f"the output scale is {self.scale}; give a positive number")
        check_one_of("task", self.task, get_args(Task), NetworkError)

    def check_outputs(self, outputs: int) -> None:
        """Refuse a task or class names that do not fit a network with this many outputs."""
        if self.task == "binary" and outputs != 1:
            raise NetworkError(f"a binary task has one logit, not {outputs}; use task='classes'")
        classes = 2 if self.task == "binary" else outputs
        if self.class_names is not None and len(self.class_names) != classes:
            raise NetworkError(f"there are {len(self.class_names)} class names; give {classes}")

    def dequantize(self, logits: ArrayLike) -> NDArray[np.float64]:
        """Floats on the scale of the trained model. A score beyond float64 becomes an infinity."""
        values = _logits(logits)
        if values.dtype != object:
            return values.astype(np.float64) * self.scale + self.offset
        return np.array([_times(int(v), self.scale) + self.offset for v in values.flat]).reshape(values.shape)

    def classify(self, logits: ArrayLike) -> NDArray[np.int64]:
        """The class of each row of logits: the first of the largest, or for a binary task 1 if its score is above 0.

        The integers decide, since two logits that differ can have the same score as floats.

        >>> OutputSpec().classify([[2**60, 2**60 + 1]]).tolist()
        [1]
        """
        values = _logits(logits)
        if self.task == "regression" or values.ndim != 2:
            raise InputError(f"{self.task!r} logits of shape {values.shape} have no class; give a classifier's batch")
        if self.task == "binary":
            threshold = math.floor(-Fraction(self.offset) / Fraction(self.scale))
            return np.array([int(logit) > threshold for logit in values[:, 0]], dtype=np.int64)
        return np.asarray(values.argmax(axis=1), dtype=np.int64)


def _logits(logits: ArrayLike) -> Integers:
    return whole_numbers(logits, "the logits", "pass what the network, or decrypt(), returned")


def _times(logit: int, scale: float) -> float:
    try:
        return float(logit * Fraction(scale))
    except OverflowError:
        return math.inf if logit > 0 else -math.inf


def _edges(value: ArrayLike, channels: int, count: int) -> tuple[tuple[float, ...], ...]:
    rows = finite_numbers(value, "the input's edges").astype(np.float64)
    if rows.shape not in ((1, count), (channels, count)):
        raise NetworkError(f"the input's edges have shape {rows.shape}; give 1 or {channels} row(s) of {count}")
    if (rows[:, 1:] < rows[:, :-1]).any() or (rows[:, 0] == rows[:, -1]).any():
        raise NetworkError("the input's edges do not rise; sort each row, and keep its ends apart")
    return tuple(map(tuple, rows.tolist()))


def _per_channel(value: ArrayLike, what: str, channels: int) -> tuple[float, ...]:
    numbers = np.atleast_1d(finite_numbers(value, f"the {what}"))
    if numbers.shape not in ((1,), (channels,)):
        raise NetworkError(f"the {what} has shape {numbers.shape}; give one number, or {channels}")
    return tuple(map(float, numbers))
