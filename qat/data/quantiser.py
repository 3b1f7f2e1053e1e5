"""Choose the input quantiser for a data set. Training and the exported network both use the one chosen here."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import finite_numbers
from fewbits_base.checks import check_within
from fewbits_base.errors import InputError
from fewbits_base.readers.checks import listing, warn
from fewbits_base.readers.looks import Look, look_of
from fewbits_base.readers.text import loose
from fiw.processing import InputSpec
from qat.data.dataset import Dataset

_SAMPLE_VALUES = 2**20  # of one channel, to find its range
_FENCE = 5  # interquartile ranges between a quartile and an outlier
_MOST_OUTLIERS = 0.1  # a larger share of the values is data
_IMAGE_TAIL = 0.001
_RARE_TARGETS = 0.02  # this share of a regression's examples, at either end, counts as a class of its own
_LONG = 3  # a tail that stretches a range to so many times its bulk is worth uneven steps
_BADLY_CLIPPED = 0.1

Groups = dict[str, NDArray[np.bool_]]


def with_ranges(data: Dataset, ranges: Mapping[Any, Iterable[float]] | Iterable[float] | None) -> Dataset:
    """`ranges` is one (low, high) for all features or channels, or such pairs by their names or numbers."""
    if ranges is None:
        return data
    names = [loose(name) for name in data.feature_names or map(str, range(data.train.x.shape[1]))]
    chosen: list[tuple[float, float] | None] = list(data.ranges or [None] * len(names))
    for name, ends in ranges.items() if isinstance(ranges, Mapping) else dict.fromkeys(names, ranges).items():
        if loose(str(name)) not in names:
            raise InputError(
                f"ranges names {name!r}, which is no feature; pick from {listing(data.feature_names or names, 30)}"
            )
        pair = finite_numbers(ends, f"the range of {name!r}")  # type: ignore[arg-type]
        if pair.shape != (2,) or pair[0] >= pair[1]:
            raise InputError(f"the range of {name!r} is {ends!r}; give (low, high), with low below high")
        chosen[names.index(loose(str(name)))] = float(pair[0]), float(pair[1])
    return replace(data, ranges=tuple(chosen))


def fit_input_spec(data: Dataset, bits: int, *, centred: bool, may_bend: bool = False) -> InputSpec:
    """Spread the raw range over 2^bits integers: from 0 upwards, or around 0 if `centred`, which is a bit narrower.

    The range of uint8 images is 0 to 255. Any other data has one for each feature or channel, fitted to the training
    split; values beyond it are clipped. A range takes in a long tail if a class lies there. For a model that learns
    from scratch, its steps `may_bend`: they then grow along the tail, as those of a logarithm do.
    """
    check_within("input_bits", bits, 1, 8, InputError)
    x, steps = data.train.x, 2**bits - 1
    low = -(2 ** (bits - 1)) if centred else 0
    shape, ends = x.shape[1:], (low, low + steps)
    if x.dtype == np.uint8 and x.ndim > 2 and data.ranges is None:
        scale = 255 / steps
        return InputSpec(shape, ends, (scale,), (-low * scale,), raw_type="uint8")
    finite_numbers(x, "the training split")
    sample = x if x.ndim == 2 else x[:: math.ceil(x[:, 0].size / _SAMPLE_VALUES)]
    groups, grids, bent = _groups(data) if x.ndim == 2 else {}, [], {}
    for i, given in enumerate(data.ranges or [None] * x.shape[1]):
        values = sample[:, i].astype(np.float64).ravel()
        scale, offset = _grid(values, bits, low, image=x.ndim > 3)
        bulk = offset + low * scale, offset + (low + steps) * scale
        start, stop = given or _with_tails(values, groups, bulk)
        if (start, stop) != bulk:
            scale, offset = (stop - start) / steps, start - low * (stop - start) / steps
        if may_bend and x.ndim == 2 and stop - start > _LONG * (bulk[1] - bulk[0]) and not given:
            bent[i] = _bent_edges(values, start, stop, steps)
        grids.append((scale, offset))
    scales, offsets = zip(*grids, strict=True)
    fill = tuple(np.median(x, axis=0).tolist()) if x.ndim == 2 else None
    spec = InputSpec(shape, ends, scales, offsets, out_of_range="clip", feature_names=data.feature_names, fill=fill)
    even = np.outer(scales, np.arange(low - 0.5, low + steps + 1)) + np.array(offsets)[:, None]
    return replace(spec, edges=tuple(tuple(bent.get(i, row)) for i, row in enumerate(even))) if bent else spec


def look_for(data: Dataset) -> Look | None:
    """What the data's images are like. MNIST's are digits, cropped and centred in a known way."""
    if data.name == "mnist" and data.path is None:
        return "digit"
    return look_of(data.train.x) if data.train.x.ndim == 4 else None


def clipped_shares(data: Dataset, spec: InputSpec) -> dict[str, tuple[float, str]]:
    """For each class, the feature that is clipped in the most of its training examples, and their share.

    Warns of a class that is clipped far more than the others, since that may be what tells it from them.
    """
    if data.train.x.ndim != 2:
        return {}
    clipped, found = spec.outside(data.train.x), {}
    names = data.feature_names or [f"feature {i}" for i in range(clipped.shape[1])]
    for name, members in _groups(data).items():
        shares = clipped[members].mean(axis=0)
        found[name] = float(shares.max()), names[shares.argmax()]
        if shares.max() > max(_BADLY_CLIPPED, 4 * clipped[:, shares.argmax()].mean()) and members.sum() >= 10:
            warn(
                f"{found[name][1]!r} is clipped in {shares.max():.0%} of the examples of {name!r}, and far less in the "
                "others; if its extremes matter, widen its range with the option ranges of the data"
            )
    return found


def _groups(data: Dataset) -> Groups:
    """The training examples of each class or label; for a regression, all, and those with extreme targets."""
    y = data.train.y.reshape(len(data.train), -1)
    if data.task == "regression":
        low, high = np.quantile(y, [_RARE_TARGETS, 1 - _RARE_TARGETS], axis=0)
        groups = {
            "all": np.ones(len(y), bool),
            "lowest targets": (y < low).any(1),
            "highest targets": (y > high).any(1),
        }
    else:
        names = enumerate(data.class_names or ())
        groups = {name: y[:, i] == 1 if data.task == "multilabel" else y[:, 0] == i for i, name in names}
    return {name: members for name, members in groups.items() if members.any()}


def _with_tails(values: NDArray[np.float64], groups: Groups, bulk: tuple[float, float]) -> tuple[float, float]:
    """The range `bulk`, stretched to where a group lies far outside it much more often than the other examples do."""
    (start, stop), span = bulk, bulk[1] - bulk[0]
    for side, is_far in ((-1, values < start - span), (1, values > stop + span)):
        for members in groups.values() if is_far.any() else ():
            far, share = values[is_far & members], is_far[~members].sum() / max((~members).sum(), 1)
            expected = share * members.sum()
            if not members.all() and len(far) >= max(3, 0.05 * members.sum(), 2 * expected + 3 * math.sqrt(expected)):
                reach = side * float(np.quantile(side * far, 0.8, method="lower"))
                start, stop = min(start, reach), max(stop, reach)
    return start, stop


def _bent_edges(values: NDArray[np.float64], start: float, stop: float, steps: int) -> NDArray[np.float64]:
    """Edges that are even in asinh((value - median) / spread), which is linear in the bulk and a logarithm beyond."""
    middle = np.median(values)
    spread = np.median(np.abs(values - middle)[values != middle])
    first, last = np.arcsinh((np.array([start, stop]) - middle) / spread)
    return np.asarray(middle + spread * np.sinh(first + (last - first) / steps * np.arange(-0.5, steps + 1)))


def _grid(values: NDArray[np.float64], bits: int, low: int, *, image: bool) -> tuple[float, float]:
    """The scale and the offset that map one feature onto the integers from `low` upwards."""
    steps = 2**bits - 1
    if not image:
        values = _without_outliers(values)
    least, most = float(values.min()), float(values.max())
    if least == most:  # it becomes 0, and so does any value near it, since the network learns nothing about it
        return max(1.0, abs(least)), least
    if most - least <= steps and not (values % 1).any():  # every whole number gets an integer of its own
        per_unit = steps // int(most - least)
        first = low + (steps - per_unit * int(most - least) + 1) // 2 if low else 0
        return 1 / per_unit, least - first / per_unit
    # The fewer the levels, the more it pays to clip: these tails give about the least error on a normal distribution.
    tail = _IMAGE_TAIL if image else max(0.2 / 3 ** (bits - 1), 0.001)
    start, stop = np.quantile(values, [tail, 1 - tail], method="nearest").tolist()
    if start == stop:
        start, stop = least, most
    scale = (stop - start) / steps
    return scale, start - low * scale


def _without_outliers(values: NDArray[np.float64]) -> NDArray[Any]:
    """Quartiles of the distinct values are moved neither by a mass of zeros nor by a repeated code such as 9999."""
    lower, upper = np.quantile(np.unique(values), [0.25, 0.75], method="lower")
    reach = _FENCE * (upper - lower)
    inside = (values >= lower - reach) & (values <= upper + reach)
    return values[inside] if reach and inside.mean() >= 1 - _MOST_OUTLIERS else values
