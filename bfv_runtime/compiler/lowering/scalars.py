"""Layers whose diagonals are constants: pools that leave their outputs in place, and adds of like layouts.

They need no plaintext product, and so next to no noise budget. The slots between the outputs fill with leftovers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bfv_runtime.compiler.frontend.stages import Affine, Indices
from bfv_runtime.compiler.layouts import Layout, in_place
from bfv_runtime.compiler.lowering import costs
from bfv_runtime.compiler.lowering.base import Setting, Source, Wires, bits_of, distinct, fold, gather
from bfv_runtime.compiler.lowering.draft import Writer
from bfv_runtime.compiler.lowering.folds import BitFolds
from bfv_runtime.program import Combine
from fiw.layers import Add, SumPool


@dataclass(frozen=True, eq=False)
class Scalars:
    """A Lowering: sums of whole ciphertexts, one for each group (output * n + rotation), and then the rotations."""

    n: int
    layout: Layout
    entries: Indices  # as Combine.of takes them
    groups: list[int]
    folds: tuple[int, ...]
    cost: float
    depth: int = 0

    def products(self, stage: Affine, sources: Sequence[Source]) -> int:
        return 0

    def write(self, writer: Writer, stage: Affine, sources: Sequence[Source], values: tuple[int, ...]) -> int:
        value, every = values[0], np.arange(writer.ciphertexts[values[0]])
        if len(values) > 1 or not np.array_equal(self.entries, [every, every, np.ones_like(every)]):
            value = writer.add(Combine.of(self.entries, np.zeros(len(self.groups), np.int64), stage.label, values))
        return fold(writer, stage.label, gather(writer, stage.label, value, self.groups, self.n), self.folds)


def with_scalars(stage: Affine, sources: Sequence[Layout], setting: Setting) -> list[Scalars]:
    """The lowering, or none if some outputs of a ciphertext need other terms than the rest do."""
    if not isinstance(stage.layer, SumPool | Add) or not sources:
        return []
    n, weights = setting.n, stage.weights
    if (target := in_place(stage, sources[0], n)) is None:
        return []
    wires = Wires.of(stage, sources, target, n)
    joined = wires.joined(wires.distances(wires.output, n), n)
    keys, first, counts = np.unique(joined, return_index=True, return_counts=True)
    output, source, distance = Wires.parted(keys, n)
    if (counts != np.bincount(target.address[stage.kept] // n)[output]).any():
        return []

    # A pool of 2x2 is two folds, and not three rotations.
    bits = int(np.bitwise_or.reduce(distance))
    folds = bits_of(bits) if len(keys) == len(distinct(keys // n)) << bits.bit_count() else ()
    terms = distance == 0 if folds else slice(None)
    groups, group = np.unique((output * n | distance)[terms], return_inverse=True)
    rotations = int(np.count_nonzero(groups % n))
    cost = costs.rotate_sum(rotations, target.ciphertexts, setting.level) + setting.key_cost(len({*distance} - {0}))
    cost += len(folds) * costs.rotate_sum(target.ciphertexts, target.ciphertexts, setting.level)
    copy_bits = 0 if bits else int(np.bitwise_and.reduce([each.copy_bits for each in sources]))
    period = BitFolds(sum(folds)).period(max(each.period for each in sources))
    layout = replace(target, period=max(period, target.period), copy_bits=copy_bits)
    entries = np.stack([group, source[terms], weights[first][terms]])
    return [Scalars(n, layout, entries, groups.tolist(), folds, cost)]
