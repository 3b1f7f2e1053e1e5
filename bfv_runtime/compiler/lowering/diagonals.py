"""The general lowering of a linear layer: a sparse matrix between two layouts, cut into its non-zero diagonals.

A weight joins a source slot to a slot of its output, and their distance is a rotation. That is split by its bits:

    baby    the source is rotated by these bits, ahead of the product; all outputs share these rotations;
    giant   the sum of products is rotated by these bits, so the weights are stored shifted the other way.

Weights with the same source ciphertext, output ciphertext, baby step and giant step make one diagonal. Where an output
has several slots, folds.py adds them up at the end.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bfv_runtime.compiler.frontend.stages import Affine, Indices, identity
from bfv_runtime.compiler.layouts import Layout, distinct
from bfv_runtime.compiler.lowering.base import Edges, Lowering, Products, RotationContext, Source
from bfv_runtime.compiler.lowering.draft import Group, Writer, even_tiles
from bfv_runtime.compiler.lowering.folds import BitFolds, BlockFolds, Folds, bits_of, likely_folds
from bfv_runtime.program import Diagonals
from fewbits_base.errors import CapacityError

MAX_DIAGONAL_SLOTS = 2**30  # in one layer
_UNSHARED_ROUND = 32

SplitRule = Literal["best", "babies", "unshared", "giants", "tree"]
"""Baby and giant steps; only baby steps; a baby step for each product; only giant steps; those, bit by bit."""


@dataclass(frozen=True, eq=False)
class DiagonalProduct(Lowering):
    """A layer as a sum of rotated sources times diagonals, followed by giant steps and by folds or copying."""

    context: RotationContext
    period: int  # of the products
    folds: Folds
    split: SplitRule
    baby_bits: int

    def with_copies(self, bits: int) -> "DiagonalProduct":
        """The same product, with its output then copied along these bits of the address. That rules out folds."""
        count, period = self.layout.ciphertexts, max(self.period, 1 << bits.bit_length())
        cost = self.cost + self.context.fold_cost(bits.bit_count(), count)
        layout = replace(self.layout, period=self.folds.period(period), copy_bits=bits)
        return replace(self, layout=layout, period=period, cost=cost)

    def products(self, stage: Affine, sources: Sequence[Source]) -> int:
        edges = Edges.of(stage, sources, self.layout, self.context.geometry)
        return len(distinct(edges.diagonal_ids(self.folds.route(edges)[1])))

    def write(self, writer: Writer, stage: Affine, sources: Sequence[Source], values: tuple[int, ...]) -> int:
        geometry, right = self.context.geometry, isinstance(self.folds, BlockFolds)
        edges = Edges.of(stage, sources, self.layout, geometry)
        landing, distances = self.folds.route(edges)
        slot = geometry.rotate(landing, by=distances & ~self.baby_bits) % self.period
        ids = distinct(id_of_weight := edges.diagonal_ids(distances))
        if len(ids) * self.period > MAX_DIAGONAL_SLOTS:
            raise CapacityError(
                f"{stage.label}: it needs {len(ids):,} diagonals, too many to store; "
                "make the layer smaller, as with a pool ahead of it; with squares alone, another method may do"
            )

        output, source, distance = edges.decode(ids)
        babies, baby = source * geometry.slots + (distance & self.baby_bits), np.arange(len(ids))
        if self.split != "unshared":
            babies, baby = np.unique(babies, return_inverse=True)
        giant = distance & ~self.baby_bits
        groups = list(zip(output.tolist(), (geometry.inverse(giant) if right else giant).tolist(), strict=True))
        groups_of_biases = {(each, 0) for each in set(range(self.layout.ciphertexts)) - set(output.tolist())}
        rows: dict[Group, list[tuple[int, int]]] = {group: [] for group in sorted({*groups, *groups_of_biases})}
        for index, (group, each) in enumerate(zip(groups, baby.tolist(), strict=True)):
            rows[group].append((each, index))
        step = Diagonals(
            layer=stage.label,
            sources=values,
            babies=tuple(divmod(each, geometry.slots) for each in babies.tolist()),
            rows=tuple(map(tuple, rows.values())),
            diagonals=writer.plaintexts((len(ids), self.period), (ids.searchsorted(id_of_weight), slot), stage.weights),
            hoisting=self.context.hoisting,
            tile_starts=even_tiles(len(rows)) if self.split in ("tree", "unshared") else (),
            round_size=_UNSHARED_ROUND if self.split == "unshared" else None,
        )
        bitwise = self.split == "tree" or self.context.keys.bitwise
        value = writer.gather(stage.label, writer.add(step), list(rows), bitwise=bitwise, right=right)
        copying = map(geometry.inverse, bits_of(self.layout.copy_bits))
        return writer.fold(stage.label, value, (*self.folds.rotations, *copying))


@dataclass(frozen=True, eq=False)
class Repaired(Lowering):
    """A product followed by a second one, which masks its leftovers and moves its outputs."""

    first: DiagonalProduct
    repair: DiagonalProduct

    @classmethod
    def of(cls, stage: Affine, first: DiagonalProduct, target: Layout, copy_bits: int = 0) -> "Repaired":
        folds = [BitFolds()] if copy_bits else None
        repair = by_diagonals(identity(stage), [first.layout], target, first.context, folds).with_copies(copy_bits)
        return cls(repair.layout, first.cost + repair.cost, first.depth + repair.depth, first, repair)

    def products(self, stage: Affine, sources: Sequence[Source]) -> int:
        return self.first.products(stage, sources)

    def write(self, writer: Writer, stage: Affine, sources: Sequence[Source], values: tuple[int, ...]) -> int:
        value = self.first.write(writer, stage, sources, values)
        return self.repair.write(writer, identity(stage), [self.first.layout], (value,))


def by_diagonals(
    stage: Affine,
    sources: Sequence[Source],
    target: Layout,
    context: RotationContext,
    folds: Iterable[Folds] | None = None,
    split: SplitRule = "best",
    bound: float = math.inf,
) -> DiagonalProduct:
    """The cheapest product that leaves a stage's outputs in `target`, with one of `folds` or else a likely one.

    Where the products alone cost more than `bound`, no time is spent on splitting well.
    """
    target.check(stage.label, stage.kept, context.slots)
    edges, costs = Edges.of(stage, sources, target, context.geometry), context.costs
    options: list[tuple[float, Folds, int]] = []
    choices = likely_folds(edges, target) if folds is None else folds
    found = [(distinct(edges.diagonal_ids(each.route(edges)[1])), each) for each in choices]
    for ids, each in sorted(found, key=lambda pair: len(pair[0])):
        rounds = len(each.rotations)
        fixed = context.fold_cost(rounds, target.ciphertexts) + context.key_cost(rounds)
        hopeless = fixed + costs.diagonals(Products(0, 0, 0, len(ids), 0), context.hoisting) > bound
        if not (hopeless and options):
            for mask, cost in _splits(*edges.decode(ids), context, "babies" if hopeless and split == "best" else split):
                options.append((fixed + cost, each, mask))
                bound = min(bound, fixed + cost)
    cost, best, baby_bits = min(options, key=lambda option: option[0])
    period = max(int(edges.period.max(initial=1)), target.period)
    layout = replace(target, period=best.period(period), copy_bits=0)
    return DiagonalProduct(layout, cost, 1, context, period, best, split, baby_bits)


def _splits(
    output: Indices, source: Indices, distance: Indices, context: RotationContext, split: SplitRule
) -> Iterator[tuple[int, float]]:
    """Each mask of low or of high bits for the baby steps that `split` allows, and these diagonals' cost with it."""
    geometry, slots, costs = context.geometry, context.slots, context.costs
    used, bitwise = geometry.column(int(np.bitwise_or.reduce(distance))), split == "tree" or context.keys.bitwise
    from_source, to_output = distinct(source * slots + distance), distinct(output * slots + distance)
    sources, outputs = len(distinct(source)), len(distinct(output))
    masks = [0] if split in ("giants", "tree") else [geometry.row_length - 1]
    if split == "best":
        low_masks = {used % (1 << bits) for bits in range(slots.bit_length())}
        masks = sorted(low_masks | {used - low for low in low_masks})
    for baby_bits in masks:
        giant_bits = slots - 1 - baby_bits
        babies, groups = distinct(from_source & ~giant_bits), distinct(to_output & ~baby_bits)
        shifts, rotated = geometry.column(groups), babies[babies % slots != 0]
        giants = int(np.count_nonzero(shifts)) + len(distinct(groups[geometry.row_start(groups) != 0] // slots))
        giant_keys = np.array(bits_of(used & giant_bits), dtype=np.int64) if bitwise else shifts
        rotations = len(distance) if split == "unshared" else len(rotated)
        counts = Products(sources, len(distinct(rotated // slots)), rotations, len(distance), len(groups))
        cost = costs.diagonals(counts, context.hoisting) + costs.rotate_sum(giants, giants if bitwise else outputs)
        yield baby_bits, cost + context.key_cost(len(distinct(np.concatenate([babies % slots, giant_keys]))))
