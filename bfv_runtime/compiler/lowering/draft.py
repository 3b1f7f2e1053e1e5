"""A program while it is being written, before it has parameters or levels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.program import AddPlain, Conceal, Square, Step
from bfv_runtime.program.packing import Packing
from bfv_runtime.program.schedule import Schedule
from fewbits_base.arrays import Integers
from fiw.graph import INPUT


def blank_plaintexts(count: int, length: int, weights: NDArray[np.int64]) -> NDArray[np.int8]:
    """Zeros, of the narrowest integer type that holds `weights`."""
    return np.zeros((count, length), np.min_scalar_type(-int(np.abs(weights).max(initial=0)) - 1))


class Note(NamedTuple):
    """What a report says of a layer, besides its steps."""

    layout: str
    skipped_products: int = 0
    skipped_values: int = 0


@dataclass(frozen=True, eq=False)
class Draft:
    """A whole program for ring degree `n`."""

    n: int
    packing: Packing
    steps: tuple[Step, ...]
    notes: dict[str, Note]
    in_full: "Callable[[], Draft] | None" = None
    """Set in a sketch, which has only a sample of the weights: enough to tell its cost, and quick to write."""

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule.of(self.steps, self.packing.request_ciphertexts)

    @cached_property
    def reads(self) -> list[int]:
        """How many ciphertexts the tiles of each step read."""
        counts = [0] * len(self.steps)
        for task in self.schedule.tasks:
            counts[task.step] += len(task.reads)
        return counts


class Writer:
    """Collects steps. `value` says which value holds each stage, and `ciphertexts` how many each value has."""

    def __init__(self, request_ciphertexts: int) -> None:
        self.steps: list[Step] = []
        self.notes: dict[str, Note] = {}
        self.value, self.ciphertexts = {INPUT: 0}, [request_ciphertexts]

    def add(self, step: Step) -> int:
        """Append a step, and give the number of its value."""
        self.steps.append(step)
        self.ciphertexts.append(step.outputs)
        return len(self.steps)

    def square(self, layer: str, value: int, tile_starts: tuple[int, ...] = ()) -> int:
        return self.add(Square(layer=layer, sources=(value,), count=self.ciphertexts[value], tile_starts=tile_starts))

    def bias(self, layer: str, value: int, plaintexts: Integers) -> int:
        return self.add(AddPlain(layer=layer, sources=(value,), plaintexts=plaintexts)) if plaintexts.any() else value

    def finish(self, result: str, n: int, packing: Packing) -> Draft:
        value, layer = self.value[result], self.steps[-1].layer if self.steps else result
        self.add(Conceal(layer=layer, sources=(value,), count=self.ciphertexts[value]))
        return Draft(n, packing, tuple(self.steps), self.notes)
