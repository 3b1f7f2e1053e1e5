"""Layers whose diagonals are constants: pools that leave their outputs in place, and adds of like layouts.

They need no plaintext product, and so next to no noise budget. The slots between the outputs fill with leftovers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bfv_runtime.compiler.frontend.stages import Affine, Indices
from bfv_runtime.compiler.layouts import Layout, distinct, in_place
from bfv_runtime.compiler.lowering.base import Context, Edges, Lowering, Source
from bfv_runtime.compiler.lowering.draft import Group, Writer
from bfv_runtime.compiler.lowering.folds import BitFolds, bits_of
from bfv_runtime.program import Combine
from fiw.layers import Add, SumPool


@dataclass(frozen=True, eq=False)
class Scalars(Lowering):
    """A layer as sums of whole ciphertexts, one for each group, followed by the groups' rotations and by folds."""

    entries: Indices  # as Combine.of takes them
    groups: list[Group]
    folds: tuple[int, ...]

    def write(self, writer: Writer, stage: Affine, sources: Sequence[Source], values: tuple[int, ...]) -> int:
        value, every = values[0], np.arange(writer.ciphertexts[values[0]])
        if len(values) > 1 or not np.array_equal(self.entries, [every, every, np.ones_like(every)]):
            value = writer.add(Combine.of(self.entries, np.zeros(len(self.groups), np.int64), stage.label, values))
        return writer.fold(stage.label, writer.gather(stage.label, value, self.groups), self.folds)


def by_scalars(stage: Affine, sources: Sequence[Layout], context: Context) -> list[Scalars]:
    """The lowering, or none if some outputs of a ciphertext need other terms than the rest do."""
    slots, costs = context.slots, context.costs
    if not isinstance(stage.layer, SumPool | Add) or (target := in_place(stage, sources[0], slots)) is None:
        return []
    edges = Edges.of(stage, sources, target, context.geometry)
    id_of_weight = edges.diagonal_ids(edges.distances(edges.output))
    ids, first, counts = np.unique(id_of_weight, return_index=True, return_counts=True)
    output, source, distance = edges.decode(ids)
    if (counts != np.bincount(target.address[stage.kept] // slots)[output]).any():
        return []

    # A pool of 2x2 is two folds, and not three rotations.
    bits = int(np.bitwise_or.reduce(distance))
    folds = bits_of(bits) if len(ids) == len(distinct(ids - distance)) * 2 ** bits.bit_count() else ()
    terms = distance == 0 if folds else slice(None)
    groups, group = np.unique((output * slots + distance)[terms], return_inverse=True)
    rotations = int(np.count_nonzero(groups % slots))
    cost = costs.rotate_sum(rotations, target.ciphertexts) + context.key_cost(len({*distance} - {0}))
    cost += context.fold_cost(len(folds), target.ciphertexts)
    copy_bits = 0 if bits else int(np.bitwise_and.reduce([each.copy_bits for each in sources]))
    period = BitFolds(sum(folds)).period(max(each.period for each in sources))
    layout = replace(target, period=max(period, target.period), copy_bits=copy_bits)
    entries = np.stack([group, source[terms], stage.weights[first][terms]])
    return [Scalars(layout, cost, 0, entries, [divmod(each, slots) for each in groups.tolist()], folds)]
