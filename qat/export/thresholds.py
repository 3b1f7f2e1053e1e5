"""Find the staircase that a chain of operations on one value is, by running the chain as the model does."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fewbits_base.errors import NetworkError
from fiw.layers import MAX_STEPS, Staircase, check_size
from fiw.real.activations import Activation, Quantiser, Reals
from fiw.real.channels import by_channel
from fiw.real.floatnet import Floats, ScaleShift

Pointwise = ScaleShift | Activation | Quantiser
FloatType = type[np.float32] | type[np.float64]
Ints = NDArray[np.int64]
_Op = TypeVar("_Op", bound=Pointwise)


@dataclass(frozen=True, eq=False)
class Chain:
    """Operations on one value, in order, and the quantiser that ends them. Each one rounds its result to `dtype`."""

    ops: tuple[Pointwise, ...]
    quantiser: Quantiser
    dtype: FloatType

    def behind(self, op: Pointwise) -> "Chain":
        """The chain that starts with `op`."""
        return replace(self, ops=(op, *self.ops))

    def integers(self, values: Floats) -> Ints:
        """The quantiser's integers for values [channels, ...]."""
        with np.errstate(over="ignore"):
            x: Reals = values.astype(self.dtype)
            for op in self.ops:
                if isinstance(op, ScaleShift):
                    x = (by_channel(op.scale, x.ndim) * x + by_channel(op.shift, x.ndim)).astype(self.dtype)
                else:
                    x = op(x)
            return self.quantiser.integers(x).astype(np.int64)

    def directions(self, channels: int) -> Ints:
        """-1 for each channel in which the chain falls, and 1 for the others."""
        signs = np.ones(channels, dtype=np.int64)
        for op in self.ops:
            if isinstance(op, ScaleShift):
                signs *= np.where(op.scale < 0, -1, 1)
        return signs

    def for_channels(self, pick: Callable[[Floats], Floats | None]) -> "Chain | None":
        """The chain with each operation `picked`, or None if any cannot be."""
        ops = [each for op in self.ops if (each := picked(op, pick))]
        quantiser = picked(self.quantiser, pick)
        return Chain(tuple(ops), quantiser, self.dtype) if quantiser and len(ops) == len(self.ops) else None


def staircase(function: Callable[[Ints], Ints], low: Ints, high: Ints) -> Staircase:
    """The staircase that equals `function` from `low` to `high` in each channel. No threshold of it is idle.

    `function` maps [channels, values] to the same shape, and in each channel either never falls or never rises.

    >>> found = staircase(lambda x: np.clip(x // 10, 0, 2), np.array([-50]), np.array([50]))
    >>> found.thresholds, found.levels
    (array([[10, 20]]), array([[0, 1, 2]]))
    """
    low, high = low[:, None], high[:, None]
    first, last = function(low), function(high)
    height, length = int(np.abs(last - first).max()), int((high - low).max())
    if (steps := max(min(height, length), 1)) > MAX_STEPS:
        raise NetworkError(f"it has {steps:,} steps and a staircase takes {MAX_STEPS:,}; quantise to fewer bits")
    check_size((len(low), steps))
    counts = np.arange(1, steps + 1)
    if length <= height:
        candidates = np.minimum(low + counts, high)
    else:
        candidates = least_where(lambda x: np.abs(function(x) - first) >= counts, low + 0 * counts, high)
    levels = np.hstack([first, function(candidates)])
    rises = np.diff(levels) != 0
    # Each row keeps the candidates at which its level changes, and repeats the last of them to fill up.
    order = np.argsort(~rises, axis=1, kind="stable")[:, : max(int(rises.sum(axis=1).max()), 1)]
    kept = np.maximum.accumulate(order * np.take_along_axis(rises, order, axis=1), axis=1)
    thresholds, reached = (np.take_along_axis(each, kept, axis=1) for each in (candidates, levels[:, 1:]))
    return Staircase(thresholds, np.hstack([first, reached]))


def has_ties(function: Callable[[Floats], Ints], found: Staircase, low: Ints, high: Ints) -> NDArray[np.bool_]:
    """For each channel, whether sums often lie right on a step of `function`, where the least error tips them.

    Few steps do so by chance. Many do where two scales are in a simple ratio, and so does one at the sum zero.

    >>> ends = np.array([-50]), np.array([50])
    >>> [has_ties(f, staircase(f, *ends), *ends).item() for f in (lambda x: (x + 1) // 4, lambda x: (x + 0.5) // 4)]
    [True, False]
    """

    def is_tie(sums: Ints) -> NDArray[np.bool_]:
        margin = np.clip(np.abs(sums) * 2.0**-21, 2.0**-30, 2.0**-12)  # a few of float32's steps, and far less than 1
        return np.asarray(function(sums - margin) != function(sums + margin))

    rises = np.diff(found.levels) != 0
    ties = (rises & (is_tie(found.thresholds - 1) | is_tie(found.thresholds))).sum(axis=1)
    at_zero = (low < 0) & (high > 0) & is_tie(0 * low[:, None])[:, 0]
    return np.asarray(at_zero | (4 * ties.sum() > rises.sum()) & (ties > 0))


def least_where(holds: Callable[[Ints], NDArray[np.bool_]], low: Ints, high: Ints) -> Ints:
    """By bisection, the least integers from `low` on at which `holds` has turned true, or `high` if it never does."""
    while (low < high).any():
        middle = (low >> 1) + (high >> 1) + (low & high & 1)  # low + high may overflow
        found = holds(middle) | (low == high)
        low, high = np.where(found, low, middle + 1), np.where(found, middle, high)
    return low


def picked(op: _Op, pick: Callable[[Floats], Floats | None]) -> _Op | None:
    """`op` with `pick` applied to each per-channel array, or None if it gives None for any."""
    arrays: dict[str, Any] = {k: pick(v) for k, v in vars(op).items() if isinstance(v, np.ndarray) and len(v) > 1}
    return None if any(values is None for values in arrays.values()) else replace(op, **arrays)
