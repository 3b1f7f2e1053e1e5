"""Turn the functions of a lookup into its tables, and gather lookups that can share a call."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bfv_runtime.compiler.ckks.grids import Grid, in_lanes
from bfv_runtime.compiler.frontend.functions import StepFunction, series_for
from bfv_runtime.compiler.frontend.lookups import Stage
from bfv_runtime.compiler.frontend.stages import Indices
from bfv_runtime.compiler.frontend.sums import stacked
from fiw.tables import Series

_WIDEST_GUARD = 3.85  # times period / degree; by then a gate leaks less than the other errors


@dataclass(frozen=True, eq=False)
class Group:
    """Stages that are written out as one tensor, channel after channel. Only lookups come in company."""

    members: tuple[Stage, ...]

    @cached_property
    def functions(self) -> list[StepFunction]:
        return [function for member in self.members for function in member.functions]

    @cached_property
    def series(self) -> Series | None:
        return series_for(self.functions) if self.functions else None

    @property
    def spacing(self) -> int:
        return 2 if self.series and self.series.is_gated else 1

    @property
    def image(self) -> tuple[int, int, int]:
        return sum(member.sum.shape[0] for member in self.members), *self.members[0].sum.image[1:]

    def calls(self, lanes: int) -> int:
        """The table calls that it takes on a compact grid."""
        addresses = Grid.compact(self.image, self.spacing).addresses(self.image)
        return in_lanes(addresses, lanes, lanes).ciphertexts if self.functions else 0

    def as_stage(self) -> Stage:
        label = "+".join(dict.fromkeys(member.label for member in self.members))
        parts = [replace(member.sum, shape=member.sum.image) for member in self.members]
        return replace(self.members[0], label=label, sum=stacked(parts), functions=self.functions)


def grouped(stages: Sequence[Stage], lanes: int) -> Iterator[Group]:
    """The stages in an order that can be run. Independent lookups share calls where that saves any."""
    waiting: list[Group] = []
    for stage in stages:
        reads = {matrix.source for matrix in stage.sum.matrices}
        if stage is stages[-1] or any(member.name in reads for group in waiting for member in group.members):
            yield from waiting
            waiting = []
        alone = Group((stage,))
        if stage.kind != "lookup" or stage.wraps or stage.unit > 1:
            yield alone
            continue
        for index, group in enumerate(waiting):
            joined = Group((*group.members, stage))
            is_possible = group.image[1:] == alone.image[1:] and joined.series
            if is_possible and joined.calls(lanes) < group.calls(lanes) + alone.calls(lanes):
                waiting[index] = joined
                break
        else:
            waiting.append(alone)


@dataclass(frozen=True, eq=False)
class Tables:
    """The fields of a Lookup step, the table of each channel, and what its input must be less to index that."""

    tables: Indices
    ends: Indices
    period: int
    guard: int
    of_channel: Indices
    starts: Indices

    @classmethod
    def of(cls, functions: Sequence[StepFunction], series: Series, unit: int) -> "Tables":
        degree, guard = series.degree, _guard(functions, series)
        starts = np.array([_start(each, series) for each in functions])
        windows = [
            each(np.arange(degree) + start) if guard else _closed(each, degree)
            for each, start in zip(functions, starts, strict=True)
        ]
        ends = (np.array([(each.low, each.high) for each in functions]) - starts[:, None]) * unit
        rows, of_channel = np.unique(np.hstack([ends, windows]), axis=0, return_inverse=True)
        return cls(rows[:, 2:], rows[:, :2], series.period * unit, guard, of_channel, starts * unit)


def _guard(functions: Sequence[StepFunction], series: Series) -> int:
    """The widest that the thresholds and the range leave room for."""
    if not series.is_gated:
        return 0
    by_span = (series.degree - max(each.span for each in functions)) // 2
    by_extent = (series.period - max(each.extent for each in functions) - 2) // 2
    return min(by_span, by_extent, math.ceil(_WIDEST_GUARD * series.period / series.degree), series.degree // 2 - 1)


def _start(function: StepFunction, series: Series) -> int:
    """A gated table has its thresholds in the middle, as far as its next period stays clear of the inputs."""
    if not series.is_gated:
        return function.low
    ends = function.thresholds[[0, -1]] if len(function.thresholds) else (function.low, function.high)
    middle = (int(sum(ends)) - series.degree) // 2
    return min(max(middle, function.high - series.period + 1), function.low + series.period - series.degree)


def _closed(function: StepFunction, degree: int) -> Indices:
    """A plain table. Entries that no input reaches lead back to the first, as a jump would magnify errors."""
    values = function(np.arange(function.low, function.high + 1))
    way_back = np.linspace(values[-1], values[0], degree - len(values) + 2)[1:-1]
    return np.concatenate([values, np.rint(way_back).astype(np.int64)])
