"""The order in which a program's tiles run, and when each ciphertext can be let go.

A tile runs just before the first tile that needs it. So a layer's outputs never all exist at once if the next layer
reads only a window of them at a time.

Ciphertexts are numbered through: those of the request, and then the outputs of each step in turn.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.program.steps import Step

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Task:
    """The work of one tile of a step."""

    step: int
    tile: range  # the step's outputs that it makes
    writes: range
    reads: list[int] = field(repr=False)  # each once, in the order of their first use
    uses: NDArray[np.int64] = field(repr=False)  # what Step.reads gives, as indices into `reads`
    frees: list[int] = field(repr=False, default_factory=list)


@dataclass(frozen=True, eq=False)
class Schedule:
    """All tasks, in order. The ciphertexts of value v are those from `offsets[v]` up to `offsets[v + 1]`."""

    offsets: NDArray[np.int64]
    tasks: list[Task]

    @classmethod
    def of(cls, steps: tuple[Step, ...], request_ciphertexts: int) -> "Schedule":
        offsets = np.cumsum([0, request_ciphertexts, *(step.outputs for step in steps)])
        tiles = [tile for index, step in enumerate(steps) for tile in _tiles(step, index, offsets)]
        tasks = _on_demand(tiles, len(steps) - 1)
        last_use = np.zeros(offsets[-1], dtype=np.int64)
        for place, task in enumerate(tasks):
            last_use[task.reads] = last_use[task.writes] = place
        made = [*range(request_ciphertexts), *(number for task in tasks for number in task.writes)]
        for number, place in zip(made, last_use[made].tolist(), strict=True):
            if number < offsets[-2]:
                tasks[place].frees.append(number)
        return cls(offsets, tasks)

    def walk(self, request: list[Value], apply: Callable[[Task, list[Value]], list[Value]]) -> list[Value]:
        """The last step's outputs, where `apply` makes those of a task from what `Step.reads` names."""
        held = dict(enumerate(request))
        for task in self.tasks:
            held.update(zip(task.writes, apply(task, [held[task.reads[use]] for use in task.uses]), strict=True))
            for number in task.frees:
                del held[number]
        return [held[number] for number in range(self.offsets[-2], self.offsets[-1])]

    def peak(self, held_bytes: list[int], running_bytes: list[int]) -> int:
        """The most memory that a run holds at a time, from that of a ciphertext of each value and what each task
        needs on top. A ciphertext of the request counts from its first use.
        """
        sizes = np.repeat(held_bytes, np.diff(self.offsets))
        held, live, peak = np.zeros(len(sizes), dtype=np.int64), 0, 0
        for task, running in zip(self.tasks, running_bytes, strict=True):
            live += int((sizes[task.reads] - held[task.reads]).sum())
            peak = max(peak, live + running)
            held[task.reads], held[task.writes] = sizes[task.reads], held_bytes[task.step + 1]
            live += len(task.writes) * held_bytes[task.step + 1] - int(held[task.frees].sum())
        return peak


def count_operations(steps: tuple[Step, ...], tasks: Iterable[Task]) -> dict[str, int]:
    """The operations of `tasks`, for one batch under one plaintext modulus. Those that do not occur are left out."""
    counts: Counter[str] = Counter()
    for task in tasks:
        counts.update(steps[task.step].counts(task.tile))
    return dict(sorted((+counts).items()))


def held_levels(steps: tuple[Step, ...]) -> list[int]:
    """The level at which each value is kept: the highest at which it is read."""
    levels = [steps[-1].level] * (len(steps) + 1)
    for step in steps:
        for source in step.sources:
            levels[source] = max(levels[source], step.level)
    return levels


def _tiles(step: Step, index: int, offsets: NDArray[np.int64]) -> list[Task]:
    sources = np.concatenate([np.zeros(0, np.int64), *(np.arange(offsets[v], offsets[v + 1]) for v in step.sources)])
    tasks, first = [], int(offsets[index + 1])
    for tile in step.tiles:
        distinct, first_use, uses = np.unique(step.reads(tile), return_index=True, return_inverse=True)
        order = np.argsort(first_use)
        reads, writes = sources[distinct[order]].tolist(), range(first + tile.start, first + tile.stop)
        tasks.append(Task(index, tile, writes, reads, np.argsort(order)[uses]))
    return tasks


def _on_demand(tiles: list[Task], last_step: int) -> list[Task]:
    """The tasks that the last step needs, in depth-first order."""
    starts = np.array([tile.writes.start for tile in tiles])
    stack = [(index, False) for index in reversed(range(len(tiles))) if tiles[index].step == last_step]
    ordered, seen = [], {-1}  # no tile makes the request, whose ciphertexts are found at -1
    while stack:
        index, is_ready = stack.pop()
        if is_ready:
            ordered.append(tiles[index])
        elif index not in seen:
            seen.add(index)
            makers = np.unique(np.searchsorted(starts, tiles[index].reads, side="right") - 1)
            stack += [(index, True), *((maker, False) for maker in makers[::-1].tolist())]
    return ordered
