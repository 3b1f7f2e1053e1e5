"""Activations and their quantisers, over the reals. None of them ever falls, so a chain of them is a staircase.

Tensors have the channel first. A per-channel array has one entry for each channel, or a single one for all.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, assert_never

import numpy as np
from numpy.typing import NDArray

from fiw.real.channels import by_channel

Reals = NDArray[np.floating[Any]]
Rounding = Literal["half_even", "half_away", "half_to_zero", "floor", "ceil", "to_zero", "away", "dpu", "sign"]

ROUNDINGS: dict[Rounding, Callable[[Reals], Reals]] = {
    "half_even": np.rint,
    "half_away": lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5),
    "half_to_zero": lambda x: np.sign(x) * np.ceil(np.abs(x) - 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
    "to_zero": np.trunc,
    "away": lambda x: np.sign(x) * np.ceil(np.abs(x)),
    "dpu": lambda x: np.where(np.modf(x)[0] == -0.5, np.ceil(x), np.rint(x)),
    "sign": lambda x: np.where(x >= 0, 1, -1).astype(x.dtype),
}


@dataclass(frozen=True)
class Activation:
    """A function of each value. A "clip" holds it from `low` to `high`, and a leaky ReLU has `slope` >= 0 below 0."""

    function: Literal["relu", "leaky_relu", "clip", "tanh", "sigmoid"]
    low: float = -math.inf
    high: float = math.inf
    slope: float = 0.0

    def __call__(self, x: Reals) -> Reals:
        match self.function:
            case "relu":
                return np.maximum(x, 0)
            case "leaky_relu":
                return np.where(x < 0, x * self.slope, x)
            case "clip":
                return np.clip(x, self.low, self.high)
            case "tanh":
                return np.tanh(x.astype(np.float64)).astype(x.dtype)
            case "sigmoid":
                return np.asarray(np.exp(-np.logaddexp(0, -x.astype(np.float64))), dtype=x.dtype)
            case _:
                assert_never(self.function)


RELU = Activation("relu")


@dataclass(frozen=True, eq=False)
class Quantiser:
    """(q - zero_point) * scale, for the integer q = clip(round(x / scale + zero_point), low, high), per channel.

    A binary quantiser rounds to the "sign". A ternary one does so too, but gives 0 where |x| <= dead_zone * scale.
    A truncating one first rounds to whole multiples of `grid`, the scale of its input, which clears float errors.

    >>> one = np.ones(1)
    >>> Quantiser(one / 2, 0 * one, 0 * one, 3 * one)(np.array([-1, 0.25, 0.75, 9]))
    array([0. , 0. , 1. , 1.5])
    """

    scale: NDArray[np.float64]
    zero_point: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    rounding: Rounding = "half_even"
    dead_zone: float | None = None
    grid: NDArray[np.float64] | None = None

    def integers(self, x: Reals) -> Reals:
        """The integers q, by arithmetic in the type of `x`."""
        scale, zero_point = _like(x, self.scale), _like(x, self.zero_point)
        if self.grid is None:
            steps = x / scale + zero_point
        else:
            ratio = _like(x, self.scale / self.grid)
            steps = np.rint(x / _like(x, self.grid) + zero_point * ratio) / ratio
        integers = ROUNDINGS[self.rounding](steps)
        if self.dead_zone is not None:
            integers = integers * (np.abs(x) > self.dead_zone * scale)
        return np.clip(integers, _like(x, self.low), _like(x, self.high))

    def __call__(self, x: Reals) -> Reals:
        return (self.integers(x) - _like(x, self.zero_point)) * _like(x, self.scale)


def _like(x: Reals, values: NDArray[np.float64]) -> Reals:
    return by_channel(values, x.ndim).astype(x.dtype)
