"""Arrays that hold an entry for each channel of a tensor, or a single one for all."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape


def by_channel(values: NDArray[Any], ndim: int) -> NDArray[Any]:
    """A per-channel array, shaped to broadcast along the first of `ndim` axes."""
    return values.reshape(-1, *[1] * (ndim - 1))


def by_input(values: NDArray[Any], weight_shape: Shape, groups: int) -> NDArray[Any]:
    """An array with an entry per input channel, shaped to broadcast against the weights that read that channel."""
    outputs, per_group, *kernel = weight_shape
    rows = np.broadcast_to(values, groups * per_group).reshape(groups, per_group)
    return np.repeat(rows, outputs // groups, axis=0).reshape(outputs, per_group, *[1] * len(kernel))


def response(weight: NDArray[Any], groups: int, values: NDArray[Any]) -> NDArray[Any]:
    """What each output channel gets, away from any padding, when each input channel holds one of `values`."""
    totals = weight.reshape(*weight.shape[:2], -1).sum(axis=2)
    sums: NDArray[Any] = (totals * by_input(values, totals.shape, groups)).sum(axis=1)
    return sums


def regrouped(values: NDArray[Any], old: Shape, new: Shape) -> NDArray[Any] | None:
    """A per-channel array after a reshape, or None if unequal entries then share a channel.

    >>> regrouped(np.array([1, 2]), (2, 2), (4,)), regrouped(np.array([1, 2]), (2, 2), (1, 4))
    (array([1, 1, 2, 2]), None)
    """
    rows = np.broadcast_to(by_channel(values, len(old)), old).reshape(new[0], -1)
    return rows[:, 0].copy() if (rows == rows[:, :1]).all() else None
