"""Where a layer's products land, if not at their outputs, and the rotations that then add them up."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bfv_runtime.compiler.frontend.stages import Indices
from bfv_runtime.compiler.layouts import Layout
from bfv_runtime.compiler.lowering.base import Wires, bits_of
from bfv_runtime.schemes.geometry import Rotation


class Folds(Protocol):
    @property
    def rotations(self) -> tuple[Rotation, ...]: ...

    def route(self, wires: Wires, n: int) -> tuple[Indices, Indices]:
        """For each weight, the slot in which its product lands, and the rotation that brings its source there."""

    def period(self, before: int) -> int:
        """The period of the result, from that of the products."""


@dataclass(frozen=True)
class BitFolds:
    """Products land in slots whose `bits` no output's address uses. A fold over the top bits leaves copies all over.

    As a rule a source is rotated to the next such slot to its left, which takes the fewest diagonals. With `aligned`
    it keeps those bits of its address, so that a tap of a convolution stays one rotation.
    """

    bits: int = 0
    aligned: bool = False

    @property
    def rotations(self) -> tuple[Rotation, ...]:
        return bits_of(self.bits)

    def route(self, wires: Wires, n: int) -> tuple[Indices, Indices]:
        if self.aligned:
            landing = wires.output % n | wires.source & self.bits
            return landing, wires.distances(landing, n)
        distances = wires.distances(wires.output, n)
        return wires.output % n | distances & self.bits, distances & ~self.bits

    def period(self, before: int) -> int:
        while self.bits & (before // 2):
            before //= 2
        return before


@dataclass(frozen=True)
class BlockFolds:
    """For any number m of outputs side by side: a source is rotated right, to the next slot of its output mod m.

        m = 3    | 0 1 2 | 0 1 2 | 0 1 2 | 0 1 2 |      folds by 3 and by 6 sum the blocks

    The blocks must not wrap around the row.
    """

    m: int
    rotations: tuple[Rotation, ...]

    @classmethod
    def of(cls, m: int, sources: Indices, n: int) -> "BlockFolds | None":
        """For a source at these addresses. None if a row is too short."""
        half = n // 2
        rounds = ((int((sources % half).max()) + m - 1) // m).bit_length()
        swap = (half,) if (sources & half).any() else ()
        return cls(m, (*(m << each for each in range(rounds)), *swap)) if m << rounds <= half else None

    def route(self, wires: Wires, n: int) -> tuple[Indices, Indices]:
        steps = (wires.output - wires.source % (n // 2)) % self.m
        return wires.source % n + steps, -steps % (n // 2)

    def period(self, before: int) -> int:
        return before


def spare_bits(target: Layout, period: int) -> int:
    """The bits of a slot, below `period`, that no address of `target` has."""
    return (period - 1) & ~int(np.bitwise_or.reduce(target.address[target.address >= 0]))


def bits_above(target: Layout, period: int) -> int:
    """Those of them that lie above the period of `target`."""
    return spare_bits(target, period) & -target.period


def likely_folds(wires: Wires, target: Layout) -> Iterator[BitFolds]:
    """No folds, those over the bits above the target, and those over all spare bits."""
    spare = spare_bits(target, int(wires.period.max(initial=1)))
    varying, top = spare & int(np.bitwise_or.reduce(wires.source)), spare & -target.period
    yield from map(BitFolds, sorted({spare, varying, top, 0}))
    if target.image is not None and varying & ~top:
        yield BitFolds(varying, aligned=True)
