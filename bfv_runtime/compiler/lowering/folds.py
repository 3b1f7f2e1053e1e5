"""Where a layer's products land, if not at their outputs, and the rotations that then add them up."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bfv_runtime.compiler.frontend.stages import Indices
from bfv_runtime.compiler.layouts import Layout
from bfv_runtime.compiler.lowering.base import Edges
from bfv_runtime.schemes.geometry import Rotation, SlotGeometry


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

    def route(self, edges: Edges) -> tuple[Indices, Indices]:
        """For each weight, the address at which its product lands, and the amount that brings its operand there."""
        if self.aligned:
            landing = edges.output | edges.source & self.bits
            return landing, edges.distances(landing)
        distances = edges.distances(edges.output)
        return edges.output | distances & self.bits, distances & ~self.bits

    def period(self, before: int) -> int:
        """The period of the result, from that of the products."""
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
    def of(cls, m: int, sources: Indices, geometry: SlotGeometry) -> "BlockFolds | None":
        """The folds for a source at these addresses, or None if a row is too short."""
        rounds = ((int(geometry.column(sources).max()) + m - 1) // m).bit_length()
        swap = (geometry.swap,) if geometry.row_start(sources).any() else ()
        return cls(m, (*(m << each for each in range(rounds)), *swap)) if m << rounds <= geometry.row_length else None

    def route(self, edges: Edges) -> tuple[Indices, Indices]:
        steps = (edges.output - edges.geometry.column(edges.source)) % self.m
        return edges.source + steps, edges.geometry.inverse(steps)

    def period(self, before: int) -> int:
        return before


Folds = BitFolds | BlockFolds


def bits_of(mask: int) -> tuple[int, ...]:
    """The powers of two that add up to `mask`."""
    return tuple(1 << bit for bit in range(mask.bit_length()) if mask >> bit & 1)


def spare_bits(target: Layout, period: int) -> int:
    """The bits of a slot, below `period`, that no address of `target` has."""
    return (period - 1) & ~int(np.bitwise_or.reduce(target.address[target.address >= 0]))


def bits_above(target: Layout, period: int) -> int:
    """The spare bits that lie above the period of `target`."""
    return spare_bits(target, period) & -target.period


def likely_folds(edges: Edges, target: Layout) -> Iterator[BitFolds]:
    """No folds, folds over the bits above the target, and folds over all spare bits."""
    spare = spare_bits(target, int(edges.period.max(initial=1)))
    varying, top = spare & int(np.bitwise_or.reduce(edges.source)), spare & -target.period
    yield from map(BitFolds, sorted({spare, varying, top, 0}))
    if target.image is not None and varying & ~top:
        yield BitFolds(varying, aligned=True)
