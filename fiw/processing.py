"""What happens before and after the integer network: raw data to integers, and logits to scores."""

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbits_base.arrays import Integers, Shape, finite_numbers, first_of, whole_numbers
from fewbits_base.checks import check_one_of, int_tuple, name_tuple, store_checked
from fewbits_base.errors import InputError, NetworkError
from fewbits_base.readers import arrays, frames, looks, named
from fewbits_base.readers.looks import Look
from fiw.layers import check_size

MAX_INPUT = 2**52

RawType = Literal["float", "uint8"]
OutOfRange = Literal["refuse", "clip"]
Task = Literal["classes", "binary", "multilabel", "regression"]


class ClippedInputWarning(UserWarning):
    """`count` raw values lay outside the input range, and were moved to its ends."""

    def __init__(self, count: int) -> None:
        super().__init__(f"{count} raw value(s) lay outside the network's input range and were clipped")
        self.count = count


@dataclass(frozen=True)
class InputSpec:
    """The integers that a network takes, and how raw data becomes them: x = round((raw - offset) / scale).

    `scale` and `offset` hold one number for all, or one for each channel or feature. Those are the entries of the first
    axis, or of the last with `channels_last`. With `raw_type="uint8"`, raw values are whole numbers from 0 to 255: an
    image scaled to [0, 1] is then refused, where it would otherwise round to a black one. `fill` holds, like `scale`,
    the raw values that stand in for missing ones; without it, NaN is refused. `look` says what the training images were
    like. It only guides how image files are read and what is warned of, so no fingerprint covers it.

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
    channels_last: bool = False
    look: Look | None = None

    def __post_init__(self) -> None:
        shape = int_tuple(self.shape, "the input shape", least=1)
        check_size(shape)
        channels = shape[-1 if self.channels_last else 0]
        ends = whole_numbers(self.range, "the input range", "give the least and the greatest integer input")
        if ends.shape != (2,) or not -MAX_INPUT <= int(ends[0]) < int(ends[1]) <= MAX_INPUT:
            raise NetworkError(f"the input range is {self.range!r}; give (low, high) with low < high, within 2^52")
        store_checked(
            self,
            shape=shape,
            range=(int(ends[0]), int(ends[1])),
            scale=_per_channel(self.scale, "input scale", channels),
            offset=_per_channel(self.offset, "input offset", channels),
            feature_names=name_tuple(self.feature_names, "feature names"),
            fill=None if self.fill is None else _per_channel(self.fill, "fill for missing values", channels),
            edges=None if self.edges is None else _edges(self.edges, channels, int(ends[1]) - int(ends[0]) + 2),
        )
        if min(self.scale) <= 0:
            raise NetworkError(f"the input scale is {self.scale}; give positive numbers")
        if self.feature_names is not None and len(self.feature_names) != channels:
            raise NetworkError(f"there are {len(self.feature_names)} feature names; give {channels}")
        check_one_of("raw_type", self.raw_type, get_args(RawType), NetworkError)
        check_one_of("out_of_range", self.out_of_range, get_args(OutOfRange), NetworkError)
        if self.look is not None:
            check_one_of("look", self.look, get_args(Look), NetworkError)

    @property
    def image_shape(self) -> Shape | None:
        """The channels, height and width of the grey or colour image that an input can be, however it is laid out."""
        if len(self.shape) == 2 and not self.channels_last:
            return 1, *self.shape
        shape = (self.shape[-1], *self.shape[:-1]) if self._ends_in_channels else self.shape
        return shape if len(shape) == 3 and shape[0] in (1, 3) else None

    @property
    def layout(self) -> str:
        """In words: "features", "channels first", "channels last", or for a grey image "no channel axis"."""
        if len(self.shape) == 1:
            return "features"
        if len(self.shape) == 2 and not self.channels_last and len(self.scale) == 1 and min(self.shape) > 4:
            return "no channel axis"
        return "channels last" if self._ends_in_channels else "channels first"

    @property
    def raw_ends(self) -> NDArray[np.float64]:
        """[2, channels or 1]: about the least and the greatest raw value."""
        return np.outer(self.range, self.scale) + self.offset

    def without_look(self) -> "InputSpec":
        return self if self.look is None else replace(self, look=None)

    def from_images(self, images: NDArray[Any]) -> NDArray[Any]:
        """A batch [count, C, H, W] in this input's layout."""
        return (np.moveaxis(images, 1, -1) if self._ends_in_channels else images).reshape(len(images), *self.shape)

    def look_of(self, raw: NDArray[Any]) -> Look | None:
        """What a batch in this input's layout has in common, if it is one of images."""
        return None if self.image_shape is None else looks.look_of(self._as_images(raw))

    def as_batch(self, raw: ArrayLike, what: str = "the raw input") -> NDArray[Any]:
        """Raw inputs as an array [batch, *shape], from any form that `quantize` takes."""
        raw = self._as_numbers(raw)
        if self.raw_type == "uint8":
            values = whole_numbers(raw, what, "this network takes pixels from 0 to 255, not normalised ones")
        else:
            values = finite_numbers(raw, what)
        if values.ndim and (values.shape != self.shape or self.shape[0] == 1):
            with suppress(InputError):
                values = arrays.arranged(values, self.shape, what)
        self._check_shape(values)
        return values

    def quantize(self, raw: ArrayLike) -> NDArray[np.int64]:
        """The integers for a batch of raw inputs. Halves round to even.

        A data frame's columns are matched by name. Images may have their channels first, last or left out.
        """
        values = self.as_batch(raw)
        self._check_looks(values)
        if values.dtype == object:  # such ints may be too large for a float, and are then out of range anyway
            values = np.clip(values, -(2**1000), 2**1000)
        rounded, outside = self._rounded(values.astype(np.float64))
        if self.raw_type == "uint8":
            outside |= (values < 0) | (values > 255)
        if outside.any():
            if self.out_of_range == "refuse":
                raise InputError(
                    f"the raw input holds {first_of(values, outside)}, outside the range that the network is proven "
                    f"for ({self._raw_range(int(np.argwhere(outside)[0][self._axis]))}); rescale or clip the data"
                )
            warnings.warn(ClippedInputWarning(int(outside.sum())), stacklevel=3)
        integers: NDArray[np.int64] = np.clip(rounded, *self.range).astype(np.int64)
        return integers

    def outside(self, raw: NDArray[Any]) -> NDArray[np.bool_]:
        """Which values of a batch `quantize` would clip or refuse."""
        return self._rounded(raw.astype(np.float64))[1]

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

    @property
    def _axis(self) -> int:
        """The axis of the channels in a batch."""
        return -1 if self.channels_last else 1

    @property
    def _ends_in_channels(self) -> bool:
        return self.channels_last or (arrays.looks_channels_last(self.shape) and len(self.scale) == 1)

    def _as_numbers(self, raw: Any) -> Any:
        """A table as rows of features, and any rows with their gaps filled."""
        names, is_flat = self.feature_names, len(self.shape) == 1
        if names and is_flat and frames.column_names(raw):
            raw = named.features_by_name(frames.table_of_frame(raw), names, "fill" if self.fill else "refuse")
        elif names and is_flat and len(columns := named.source_columns(names)) < len(names):
            cells = arrays.as_array(raw, "the raw inputs")
            if cells.shape[1:] == (len(columns),):
                table = frames.table_of_columns(columns, cells.T, "the raw input")
                raw = named.features_by_name(table, names, "fill" if self.fill else "refuse")
        if self.fill is None or not is_flat:
            return raw
        rows = arrays.as_array(raw, "the raw inputs")
        if rows.dtype.kind != "f" or rows.shape[1:] != self.shape or not np.isnan(rows).any():
            return raw
        return arrays.fill_missing(rows, np.array(self.fill), names, "the raw input")

    def _as_images(self, raw: NDArray[Any]) -> NDArray[Any]:
        assert self.image_shape is not None
        return (np.moveaxis(raw, -1, 1) if self._ends_in_channels else raw).reshape(len(raw), *self.image_shape)

    def _check_looks(self, values: NDArray[Any]) -> None:
        if not values.size or values.dtype == object:
            return
        if self.feature_names is None and np.ptp(self.raw_ends[1]) < 25:
            looks.check_scale(values, float(self.raw_ends[1].round().min()))
        if self.look is not None and self.image_shape is not None:
            looks.check_look(self._as_images(values), self.look)

    def _rounded(self, values: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """The whole number for each raw value, and whether that value is out of range."""
        low, high = self.range
        if self.edges is None:
            trailing = 0 if self.channels_last else len(self.shape) - 1
            scale, offset = (np.reshape(v, (-1, *[1] * trailing)) for v in (self.scale, self.offset))
            rounded = np.rint((values - offset) / scale)
            return rounded, (rounded < low) | (rounded > high)
        rounded, outside = np.empty(values.shape), np.empty(values.shape, dtype=bool)
        for channel, row in enumerate(np.array(self.edges)):
            at = channel if len(self.edges) > 1 else slice(None)
            own = np.s_[..., at] if self.channels_last else np.s_[:, at]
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
    """What a network's integers mean: score = logit * scale + offset.

    `class_names` also names the labels of a multi-label task, and the targets of a regression. Targets that differ in
    their units have a pair of `units` each, by which their score is then multiplied and shifted. A classifier without
    `has_probabilities`, such as an SVM, has scores that a softmax or a sigmoid does not turn into any.
    """

    scale: float = 1.0
    offset: float = 0.0
    task: Task = "classes"
    class_names: tuple[str, ...] | None = None
    units: tuple[tuple[float, float], ...] | None = None
    has_probabilities: bool = True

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
        if self.units is not None:
            units = finite_numbers(self.units, "the output's units").astype(np.float64)
            if self.task != "regression" or units.shape[1:] != (2,):
                raise NetworkError("units are for a regression; give a factor and a shift for each of its targets")
            store_checked(self, units=tuple(map(tuple, units.tolist())))

    def check_outputs(self, outputs: int) -> None:
        """Refuse a task or class names that do not fit a network with this many outputs."""
        if self.task == "binary" and outputs != 1:
            raise NetworkError(f"a binary task has one logit, not {outputs}; use task='classes'")
        classes = 2 if self.task == "binary" else outputs
        if self.class_names is not None and len(self.class_names) != classes:
            raise NetworkError(f"there are {len(self.class_names)} class names; give {classes}")
        if self.units is not None and len(self.units) != outputs:
            raise NetworkError(f"there are units for {len(self.units)} targets; give them for {outputs}")

    def dequantize(self, logits: ArrayLike) -> NDArray[np.float64]:
        """Floats on the scale of the trained model. A score beyond float64 becomes an infinity."""
        values = _logits(logits)
        if values.dtype != object:
            return self.in_units(values.astype(np.float64) * self.scale + self.offset)
        scores = np.array([_times(int(v), self.scale) + self.offset for v in values.flat])
        return self.in_units(scores.reshape(values.shape))

    def in_units(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Each target's score in its own units."""
        factors, shifts = np.transpose(self.units or [(1.0, 0.0)])
        return scores if self.units is None else scores * factors + shifts

    def classify(self, logits: ArrayLike) -> NDArray[np.int64]:
        """The class of each row of logits: the first of the largest, or for a binary task 1 if its score is above 0.

        A multi-label task gets a row of such zeros and ones.
        The integers decide, since two logits that differ can have the same score as floats.

        >>> OutputSpec().classify([[2**60, 2**60 + 1]]).tolist()
        [1]
        """
        values = _logits(logits)
        if self.task == "regression" or values.ndim != 2:
            raise InputError(f"{self.task!r} logits of shape {values.shape} have no class; give a classifier's batch")
        if self.task == "classes":
            return np.asarray(values.argmax(axis=1), dtype=np.int64)
        threshold = math.floor(-Fraction(self.offset) / Fraction(self.scale))
        above = (values.astype(object) > threshold).astype(np.int64)
        return above[:, 0] if self.task == "binary" else above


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
