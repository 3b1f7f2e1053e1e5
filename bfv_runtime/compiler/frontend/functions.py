"""One channel of a staircase, on the integers that can reach it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bfv_runtime.compiler.frontend.stages import Indices
from fiw.bounds import Intervals
from fiw.layers import Staircase
from fiw.tables import Series, single_series


@dataclass(frozen=True, eq=False)
class StepFunction:
    """A function on the integers from `low` to `high`. It changes at each threshold, and nowhere else."""

    low: int
    high: int
    thresholds: Indices
    levels: Indices

    @classmethod
    def of(cls, low: int, high: int, thresholds: Indices, levels: Indices) -> "StepFunction":
        """The function of any rising thresholds, of which some may repeat, lie out of reach or change nothing."""
        whole = cls(low, high, thresholds, levels)
        reached = np.unique(thresholds[(low < thresholds) & (thresholds <= high)])
        changing = reached[whole(reached) != whole(reached - 1)]
        return cls(low, high, changing, whole(np.append(low, changing)))

    @classmethod
    def listed(cls, low: int, values: Indices) -> "StepFunction":
        """The function that has these values from `low` on."""
        return cls.of(low, low + len(values) - 1, low + np.arange(1, len(values)), values)

    @property
    def extent(self) -> int:
        return self.high - self.low + 1

    @property
    def span(self) -> int:
        return int(np.ptp(self.thresholds)) if len(self.thresholds) else 0

    def __call__(self, x: Indices) -> Indices:
        return self.levels[self.thresholds.searchsorted(x, side="right")]


def channel_ends(bounds: Intervals) -> list[tuple[int, int]]:
    """The least and the greatest value of each channel."""
    lows, highs = (ends.reshape(len(ends), -1) for ends in (bounds.low, bounds.high))
    return [(int(low.min()), int(high.max())) for low, high in zip(lows, highs, strict=True)]


def functions_of(layer: Staircase, inputs: Intervals) -> list[StepFunction]:
    rows = len(layer.thresholds)
    return [
        StepFunction.of(*ends, layer.thresholds[channel % rows], layer.levels[channel % rows])
        for channel, ends in enumerate(channel_ends(inputs))
    ]


def series_for(functions: Sequence[StepFunction]) -> Series | None:
    """The series that takes all these functions in one call, if any does."""
    return single_series(max(each.extent for each in functions), max(each.span for each in functions))
