"""A program while it is being written, before it has parameters or levels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bfv_runtime.compiler.frontend.stages import Indices, Squared
from bfv_runtime.program import AddPlain, Conceal, RotateSum, Square, Step
from bfv_runtime.program.packing import Packing
from bfv_runtime.program.schedule import Schedule
from bfv_runtime.schemes.geometry import Rotation, SlotGeometry
from fewbits_base.arrays import Integers
from fiw.graph import INPUT

_TILE = 32  # outputs

Group = tuple[int, int]
"""An output ciphertext, and the amount by which a partial sum is rotated on its way there."""


class Note(NamedTuple):
    """What a report says of a layer, besides its steps."""

    layout: str
    skipped_products: int = 0
    skipped_values: int = 0


AS_SENT = Note("as it is sent")
"""The note of a layer that wrote none, since it leaves the request's layout as it is."""


@dataclass(frozen=True, eq=False)
class Outline:
    """All that parameters are chosen by: the steps of a program, and its packing."""

    packing: Packing
    steps: tuple[Step, ...]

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


@dataclass(frozen=True, eq=False)
class Draft(Outline):
    """A program with all its weights, which computes the network."""

    notes: dict[str, Note]


@dataclass(frozen=True, eq=False)
class Sketch(Outline):
    """A program with only a sample of the weights: enough to tell its cost, and quick to write."""

    in_full: Callable[[], Draft]


class Writer:
    """Collects steps. `value` says which value holds each stage, and `ciphertexts` how many each value has."""

    def __init__(self, request_ciphertexts: int, geometry: SlotGeometry, pairs_folds: bool = False) -> None:
        self._pairs_folds = pairs_folds
        self.steps: list[Step] = []
        self.notes: dict[str, Note] = {}
        self.value, self.ciphertexts, self.geometry = {INPUT: 0}, [request_ciphertexts], geometry

    def add(self, step: Step) -> int:
        """Append a step, and give the number of its value."""
        self.steps.append(step)
        self.ciphertexts.append(step.outputs)
        return len(self.steps)

    def plaintexts(self, shape: tuple[int, int], places: tuple[Indices, Indices], weights: Indices) -> Integers:
        """Plaintexts with `weights` at `places` and zeros elsewhere, of the narrowest type that holds them."""
        plaintexts = np.zeros(shape, np.min_scalar_type(-int(np.abs(weights).max(initial=0)) - 1))
        plaintexts[places] = weights
        return plaintexts

    def square(self, stage: Squared, layout: str, tile_starts: tuple[int, ...] = ()) -> None:
        value, self.notes[stage.name] = self.value[stage.source], Note(layout)
        step = Square(layer=stage.name, sources=(value,), count=self.ciphertexts[value], tile_starts=tile_starts)
        self.value[stage.name] = self.add(step)

    def bias(self, layer: str, value: int, plaintexts: Integers) -> int:
        return self.add(AddPlain(layer=layer, sources=(value,), plaintexts=plaintexts)) if plaintexts.any() else value

    def gather(self, layer: str, value: int, groups: list[Group], *, bitwise: bool = False, right: bool = False) -> int:
        """Giant steps: rotate each ciphertext of `value` by its group's amount, and add up those of one output.

        Each rotation that an amount splits into is a step, so `bitwise` makes a tree. `right` rotates the other way.
        """
        pending = [(output, *self.geometry.split(amount, bitwise)) for output, amount in groups]
        while len(pending[0]) > 1:
            sums: dict[tuple[int, ...], list[tuple[int, Rotation]]] = {}
            for index, (output, rotation, *later) in enumerate(pending):
                term = index, self.geometry.inverse(rotation) if right else rotation
                sums.setdefault((output, *later), []).append(term)
            if any(group[1] for group in pending):
                value = self._rotate_sum(layer, value, tuple(map(tuple, sums.values())))
            pending = list(sums)
        return value

    def fold(self, layer: str, value: int, rotations: Iterable[Rotation]) -> int:
        """Add each ciphertext to itself under one rotation after the other.

        Two such folds are three rotations of one ciphertext. Those share most of their work, and so take less time.
        """
        pending, geometry = list(rotations), self.geometry
        while pending:
            amounts = [0, pending.pop(0)]
            if self._pairs_folds and pending and geometry.swap not in (amounts[1], pending[0]):
                amounts += [geometry.column(each + pending[0]) for each in amounts]
                del pending[0]
            rows = tuple(tuple((i, amount) for amount in amounts) for i in range(self.ciphertexts[value]))
            value = self._rotate_sum(layer, value, rows)
        return value

    def finish(self, result: str, packing: Packing) -> Draft:
        value, layer = self.value[result], self.steps[-1].layer if self.steps else result
        self.add(Conceal(layer=layer, sources=(value,), count=self.ciphertexts[value]))
        return Draft(packing, tuple(self.steps), self.notes)

    def _rotate_sum(self, layer: str, value: int, rows: tuple[tuple[tuple[int, Rotation], ...], ...]) -> int:
        return self.add(RotateSum(layer=layer, sources=(value,), rows=rows, tile_starts=even_tiles(len(rows))))


class SketchWriter(Writer):
    """Counts the diagonals and stores none, as they could take a gigabyte for each sketch."""

    def plaintexts(self, shape: tuple[int, int], places: tuple[Indices, Indices], weights: Indices) -> Integers:
        return np.broadcast_to(np.int8(0), shape)


def even_tiles(outputs: int) -> tuple[int, ...]:
    """The tile starts of a step whose outputs share no work, so that they need not all exist at once."""
    return tuple(range(_TILE, outputs, _TILE))
