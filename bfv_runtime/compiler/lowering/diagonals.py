"""The one lowering of a linear layer: a sparse matrix between two layouts, cut into its non-zero diagonals.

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

from bfv_runtime.compiler.frontend.stages import Affine, Indices
from bfv_runtime.compiler.layouts import Layout
from bfv_runtime.compiler.lowering import costs
from bfv_runtime.compiler.lowering.base import (
    Setting,
    Source,
    Wires,
    backwards,
    bits_of,
    distinct,
    even_tiles,
    fold,
    gather,
)
from bfv_runtime.compiler.lowering.draft import Writer, blank_plaintexts
from bfv_runtime.compiler.lowering.folds import BlockFolds, Folds, likely_folds
from bfv_runtime.program import Diagonals
from fewbits_base.errors import CapacityError

MAX_DIAGONAL_SLOTS = 2**30  # in one layer
_UNSHARED_ROUND = 32

Split = Literal["best", "babies", "unshared", "giants", "tree"]
"""Baby and giant steps; only baby steps; a baby step for each product; only giant steps; those, bit by bit."""


@dataclass(frozen=True, eq=False)
class Schedule:
    """A Lowering by diagonals. With `copy_bits`, which rule out folds, the output is then copied along those bits."""

    setting: Setting
    target: Layout
    period: int  # of the products
    folds: Folds
    split: Split
    baby_bits: int
    cost: float
    copy_bits: int = 0
    depth: int = 1

    @property
    def layout(self) -> Layout:
        return replace(self.target, period=self.folds.period(self.period), copy_bits=self.copy_bits)

    def with_copies(self, bits: int) -> "Schedule":
        assert not bits or not self.folds.rotations
        count, setting = self.target.ciphertexts, self.setting
        cost = self.cost + bits.bit_count() * costs.rotate_sum(count, count, setting.level)
        return replace(self, copy_bits=bits, period=max(self.period, 1 << bits.bit_length()), cost=cost)

    def products(self, stage: Affine, sources: Sequence[Source]) -> int:
        wires = Wires.of(stage, sources, self.target, self.setting.n)
        return len(distinct(wires.joined(self.folds.route(wires, self.setting.n)[1], self.setting.n)))

    def write(self, writer: Writer, stage: Affine, sources: Sequence[Source], values: tuple[int, ...]) -> int:
        n, half = self.setting.n, self.setting.n // 2
        wires, right = Wires.of(stage, sources, self.target, n), isinstance(self.folds, BlockFolds)
        landing, distance = self.folds.route(wires, n)
        giant = distance & ~self.baby_bits
        slot = ((landing + giant) % half | (landing ^ giant) & half) % self.period
        joined = wires.joined(distance, n)
        keys = distinct(joined)
        if len(keys) * self.period > MAX_DIAGONAL_SLOTS:
            raise CapacityError(
                f"{stage.label}: it needs {len(keys):,} diagonals, too many to store; "
                "make the layer smaller, or pick another method"
            )
        weights = stage.weights
        diagonals = blank_plaintexts(len(keys), self.period, weights)
        diagonals[np.searchsorted(keys, joined), slot] = weights

        # A group is an output ciphertext and a giant step. An output that is only a bias gets one empty group.
        baby, group = _babies_and_groups(keys, self.baby_bits, n)
        if right:
            group = group // n * n | -group % half
        if self.split != "unshared":
            babies, baby = np.unique(baby, return_inverse=True)
        else:
            babies, baby = baby, np.arange(len(baby))
        unfed = set(range(self.target.ciphertexts)) - set((group // n).tolist())
        rows: dict[int, list[tuple[int, int]]] = {key: [] for key in sorted({*group.tolist(), *(i * n for i in unfed)})}
        for index, (key, each) in enumerate(zip(group.tolist(), baby.tolist(), strict=True)):
            rows[key].append((each, index))
        step = Diagonals(
            layer=stage.label,
            sources=values,
            babies=tuple(divmod(key, n) for key in babies.tolist()),
            rows=tuple(map(tuple, rows.values())),
            diagonals=diagonals,
            hoisting=self.setting.hoisting,
            tile_starts=even_tiles(len(rows)) if self.split in ("tree", "unshared") else (),
            round_size=_UNSHARED_ROUND if self.split == "unshared" else None,
        )
        bitwise = self.split == "tree" or self.setting.few_keys
        value = gather(writer, stage.label, writer.add(step), list(rows), n, bitwise=bitwise, right=right)
        copying = (backwards(bit, n) for bit in bits_of(self.copy_bits))
        return fold(writer, stage.label, value, (*self.folds.rotations, *copying))


def schedule(
    stage: Affine,
    sources: Sequence[Source],
    target: Layout,
    setting: Setting,
    folds: Iterable[Folds] | None = None,
    split: Split = "best",
    bound: float = math.inf,
) -> Schedule:
    """The cheapest schedule with one of these folds, by default the likely ones.

    Where the products alone cost more than `bound`, no time is spent on splitting well.
    """
    n, level = setting.n, setting.level
    wires = Wires.of(stage, sources, target, n)
    period, options = max(int(wires.period.max(initial=1)), target.period), list[Schedule]()
    choices = likely_folds(wires, target) if folds is None else folds
    found = [(distinct(wires.joined(each.route(wires, n)[1], n)), each) for each in choices]
    for keys, each in sorted(found, key=lambda pair: len(pair[0])):
        rounds = len(each.rotations)
        fixed = rounds * costs.rotate_sum(target.ciphertexts, target.ciphertexts, level) + setting.key_cost(rounds)
        hopeless = fixed + costs.diagonals(costs.Products(0, 0, 0, len(keys), 0), setting.hoisting, level) > bound
        if hopeless and options:
            continue
        for mask, cost in _splits(keys, setting, "babies" if hopeless else split):
            options.append(Schedule(setting, target, period, each, split, mask, fixed + cost))
            bound = min(bound, fixed + cost)
    return min(options, key=lambda option: option.cost)


def _babies_and_groups(keys: Indices, baby_bits: int, n: int) -> tuple[Indices, Indices]:
    """For each diagonal, source * n + baby step and output * n + giant step."""
    output, source, rotation = Wires.parted(keys, n)
    return source * n | rotation & baby_bits, output * n | rotation & ~baby_bits


def _splits(keys: Indices, setting: Setting, split: Split) -> Iterator[tuple[int, float]]:
    """Each mask of low or of high bits for the baby steps that `split` allows, and the cost with it."""
    n, half, level = setting.n, setting.n // 2, setting.level
    used = int(np.bitwise_or.reduce(keys)) & (half - 1)
    from_source, to_output = distinct(_babies_and_groups(keys, -1, n)[0]), distinct(_babies_and_groups(keys, 0, n)[1])
    sources, outputs = len(distinct(from_source // n)), len(distinct(to_output // n))
    masks = [0] if split in ("giants", "tree") else [half - 1]
    if split == "best":
        low_masks = {used & ((1 << bits) - 1) for bits in range(n.bit_length())}
        masks = sorted(low_masks | {used ^ low for low in low_masks})
    for mask in masks:
        babies, groups = distinct(from_source & (-n | mask)), distinct(to_output & ~mask)
        shifts, rotated = groups & (half - 1), babies[babies % n != 0]
        giants = int(np.count_nonzero(shifts)) + len(distinct(groups[groups & half != 0] // n))
        bitwise = split == "tree" or setting.few_keys
        giant_keys = np.array(bits_of(used & ~mask), dtype=np.int64) if bitwise else shifts
        rotations = len(keys) if split == "unshared" else len(rotated)
        counts = costs.Products(sources, len(distinct(rotated // n)), rotations, len(keys), len(groups))
        cost = costs.diagonals(counts, setting.hoisting, level) + costs.rotate_sum(
            giants, giants if bitwise else outputs, level
        )
        yield mask, cost + setting.key_cost(len(distinct(np.concatenate([babies % n, giant_keys]))))
