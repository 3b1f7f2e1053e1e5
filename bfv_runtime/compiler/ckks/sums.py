"""Lay out a sum on a grid with the channels innermost, and write its steps by diagonals or in blocks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.compiler.ckks.grids import Grid, folded, in_lanes
from bfv_runtime.compiler.frontend.stages import Affine
from bfv_runtime.compiler.frontend.sums import Sum, image_shape, matrix
from bfv_runtime.compiler.layouts import Layout, power_of_two
from bfv_runtime.compiler.lowering.base import KeyPolicy, Lowering, Products, RotationContext
from bfv_runtime.compiler.lowering.blocks import BlockProduct, by_blocks
from bfv_runtime.compiler.lowering.diagonals import by_diagonals
from bfv_runtime.compiler.lowering.draft import Writer
from bfv_runtime.compiler.lowering.folds import BitFolds, spare_bits
from bfv_runtime.plan.circuit_costs import CkksCosts
from bfv_runtime.program import Hoisting
from bfv_runtime.schemes.ckks import chain, ckks_geometry, hybrid_basis
from bfv_runtime.schemes.embedding import LEAST_PERIOD
from fewbits_base.arrays import Shape
from fiw.graph import INPUT

_TYPICAL_LEVEL = 6
_LEVEL = 600  # in NTTs: what one more level adds to the bootstrap before
KEY_PRICE = 8.0  # for each level; a key takes about that long to make, send and load
_PAIRED = 0.7  # the share of such a product that is not its baby steps and their keys
_SAMPLE = 2**16  # weights by which the ways to run a layer are compared


class Placed(NamedTuple):
    """Where a source lies, and which value of the program holds it."""

    layout: Layout
    grid: Grid
    value: int


@dataclass(frozen=True)
class LinearCosts:
    """What the lowering asks for, with diagonals of one period."""

    base: CkksCosts
    period: int

    @property
    def level(self) -> int:
        return self.base.level

    def diagonals(self, counts: Products, hoisting: Hoisting) -> float:
        base = self.base
        each = base.plain_product(2 * self.period, base.raised if counts.rotations else base.level, stored=False)
        babies = counts.decomposed * base.mod_up + counts.rotations * base.key_product
        return babies + counts.products * each + counts.outputs * base.mod_down(1)

    def rotate_sum(self, rotations: int, outputs: int) -> float:
        return self.base.rotate_sum(rotations, outputs)


def typical_costs(n: int) -> CkksCosts:
    """The costs by which layouts are chosen, ahead of any levels."""
    return CkksCosts(hybrid_basis(chain(n), _TYPICAL_LEVEL), _TYPICAL_LEVEL, n)


def spread(layout: Layout, values: NDArray[Any], elsewhere: int, slots: int, lanes: int) -> NDArray[Any]:
    """[ciphertext, lane]: each value in its slot, and in none of its copies."""
    found = np.full((layout.ciphertexts, lanes), elsewhere, dtype=values.dtype)
    found[np.divmod(layout.address, slots)] = values
    return found


class SumWriter:
    """For ring degree `n`, in which one input takes `lanes` slots of each ciphertext.

    With `pairs`, the circuit will let two sums of a product in blocks share a ciphertext (program/pairing.py).
    """

    def __init__(self, n: int, lanes: int, pairs: bool = False) -> None:
        self._pairs = pairs
        self._geometry, self._slots, self._lanes, self._costs = ckks_geometry(n), n // 2, lanes, typical_costs(n)

    def place_input(self, shape: Shape, reader: Sum | None, spacing: int = 1) -> Placed:
        """The client can lay out an input as it likes, so that takes the grid which suits its first reader."""
        stride: Shape = (1, 1)
        column_bit = 0
        if reader is not None and reader.image[1:] != (1, 1):
            stride, column_bit = reader.strides[INPUT], Grid.compact(reader.image, spacing).column_bit
        addresses, grid = folded(image_shape(shape), stride, column_bit)
        return Placed(in_lanes(addresses, self._slots, self._lanes), grid, 0)

    def write(
        self,
        writer: Writer,
        x: Sum,
        label: str,
        sources: Sequence[Placed],
        spacing: int = 1,
        later_cost: Callable[[Layout], float] = lambda layout: 0,
    ) -> Placed:
        """The sum without its bias. `later_cost` is what a layout adds to the steps that follow."""
        stage, layouts = x.as_stage(label), [source.layout for source in sources]

        def cost(option: tuple[Lowering, Grid]) -> float:
            lowering, saved = option[0], 0.0
            if self._pairs and isinstance(lowering, BlockProduct):
                inner = lowering.inner.lowering
                saved = _PAIRED * inner.cost * (inner.layout.ciphertexts // 2) / inner.layout.ciphertexts
            return lowering.cost - saved + lowering.depth * _LEVEL + later_cost(lowering.layout)

        grids = [
            source.grid.strided(x.strides[each.source], x.image, spacing)
            for each, source in zip(x.matrices, sources, strict=True)
        ]
        grids = [Grid.compact(x.image, spacing), *(grids if x.image[1:] != (1, 1) else ())]
        targets = {in_lanes(grid.addresses(x.image), self._slots, self._lanes): grid for grid in grids[::-1] if grid}
        fewest = min(target.ciphertexts for target in targets)
        options = (
            (lowering, grid)
            for target, grid in targets.items()
            if target.ciphertexts == fewest
            for lowering in self._lowerings(stage, sources, target, grid)
        )
        lowering, grid = min(options, key=cost)
        value = lowering.write(writer, stage, layouts, tuple(source.value for source in sources))
        return Placed(lowering.layout, grid, value)

    def _lowerings(self, stage: Affine, sources: Sequence[Placed], target: Layout, grid: Grid) -> Iterator[Lowering]:
        """One product, and two in blocks of about a pixel or a row."""
        layouts, lanes = [source.layout for source in sources], self._lanes

        def lower(stage: Affine, layouts: Sequence[Layout], target: Layout, period: int, may_fold: bool) -> Lowering:
            spare = spare_bits(target, period) & -grid.spacing  # a gate needs zeros in the slots between its values
            above = spare & -power_of_two(int((target.address % self._slots).max()) + 1)
            folds = [BitFolds(bits) for bits in ({0, spare, above} if may_fold else {0})]
            sample, costs = sampled(stage), LinearCosts(self._costs, max(period, LEAST_PERIOD))
            contexts = (
                RotationContext(self._geometry, costs, keys=KeyPolicy(KEY_PRICE, tree)) for tree in (False, True)
            )
            best = min(
                (by_diagonals(sample, layouts, target, each, folds) for each in contexts), key=lambda each: each.cost
            )
            return replace(best, layout=target, period=period)

        yield lower(stage, layouts, target, lanes, True)
        pitches = [grid.column_bit, *(source.grid.column_bit for source in sources)]
        for bit in sorted({*range(max(min(pitches), max(pitches) - 2, 1), max(pitches) + 1), grid.row_bit}):
            if 1 << bit < lanes and (found := by_blocks(stage, layouts, target, self._slots, lanes, 1 << bit, lower)):
                yield found


def sampled(stage: Affine) -> Affine:
    """The stage with so few of its weights that searches are quick."""
    rng = np.random.default_rng(0)
    picks = (
        rng.integers(len(each.rows), size=_SAMPLE) if len(each.rows) > _SAMPLE else np.s_[:] for each in stage.matrices
    )
    kept = (
        matrix(each.source, each.rows[at], each.columns[at], each.weights[at])
        for each, at in zip(stage.matrices, picks, strict=True)
    )
    return replace(stage, matrices=tuple(kept))
