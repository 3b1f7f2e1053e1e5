"""Choose the input quantiser for a data set. Training and the exported network both use the one chosen here."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import finite_numbers
from fewbits_base.checks import check_within
from fewbits_base.errors import InputError
from fiw.processing import InputSpec
from qat.data.dataset import Dataset

_SAMPLE_VALUES = 2**20  # of one channel, to find its range
_FENCE = 5  # interquartile ranges between a quartile and an outlier
_MOST_OUTLIERS = 0.1  # a larger share of the values is data
_IMAGE_TAIL = 0.001


def fit_input_spec(data: Dataset, bits: int, *, centred: bool) -> InputSpec:
    """Spread the raw range over 2^bits integers: from 0 upwards, or around 0 if `centred`, which is a bit narrower.

    The range of uint8 images is 0 to 255. Any other data has one for each feature or channel, fitted to the training
    split; values beyond it are clipped.
    """
    check_within("input_bits", bits, 1, 8, InputError)
    x, steps = data.train.x, 2**bits - 1
    low = -(2 ** (bits - 1)) if centred else 0
    shape, ends = x.shape[1:], (low, low + steps)
    if x.dtype == np.uint8 and x.ndim > 2:
        scale = 255 / steps
        return InputSpec(shape, ends, (scale,), (-low * scale,), raw_type="uint8")
    finite_numbers(x, "the training split")
    sample = x if x.ndim == 2 else x[:: math.ceil(x[:, 0].size / _SAMPLE_VALUES)]
    grids = [_grid(sample[:, i].astype(np.float64).ravel(), bits, low, image=x.ndim > 3) for i in range(x.shape[1])]
    scales, offsets = zip(*grids, strict=True)
    fill = tuple(np.median(x, axis=0).tolist()) if x.ndim == 2 else None
    return InputSpec(shape, ends, scales, offsets, out_of_range="clip", feature_names=data.feature_names, fill=fill)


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
