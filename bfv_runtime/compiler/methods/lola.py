"""LoLa's products, by Brutzkus et al., and Halevi and Shoup's as Xuanyuan et al. pad it.

In all three the client packs the first convolution, and each later run of linear layers is one flat matrix.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from bfv_runtime.compiler.frontend.stages import Affine
from bfv_runtime.compiler.layouts import Layout, all_kept, compact, spaced
from bfv_runtime.compiler.lowering.base import Context, Lowering
from bfv_runtime.compiler.lowering.client_packing import Packed, Taps
from bfv_runtime.compiler.lowering.diagonals import by_diagonals
from bfv_runtime.compiler.lowering.folds import BitFolds, BlockFolds, bits_above
from bfv_runtime.compiler.methods.beam import Method
from fewbits_base.arrays import Shape


class _Lola(Method):
    hoisting = "none"
    fuses = always_packs = True

    def inputs(self, shape: Shape, context: Context) -> Iterable[Layout]:
        return [compact(all_kept(shape), context.slots)]

    def packed(self, stage: Affine, context: Context) -> Iterable[tuple[Packed, Lowering]]:
        taps = Taps.pack(stage, context)
        return [] if taps is None else [(taps, taps)]


class ByRows(_Lola):
    """A product and a full rotate-and-sum for each row. That leaves each output in all slots of a ciphertext.

    If `stacked`, one product serves a row for each copy of the source that a ciphertext holds.
    """

    def __init__(self, stacked: bool) -> None:
        self.stacked = stacked

    def options(self, stage: Affine, sources: Sequence[Layout], context: Context) -> Iterable[Lowering]:
        slots, period = context.slots, max(source.period for source in sources)
        target = compact(stage.kept, slots)
        if period > 1:  # or else each source fills a ciphertext, and multiplies its column with no rotation
            target = spaced(target, slots, block=1, spacing=period if self.stacked else slots)
        return [by_diagonals(stage, sources, target, context, [BitFolds(period - 1)], "tree")]


class HaleviShoup(_Lola):
    """A rotation for each diagonal, and then folds. Where the diagonals would wrap, their number is a power of two."""

    def options(self, stage: Affine, sources: Sequence[Layout], context: Context) -> Iterable[Lowering]:
        slots, target = context.slots, compact(stage.kept, context.slots)
        m, period = int(stage.kept.sum()), max(source.period for source in sources)
        padded = BitFolds(bits_above(target, period))
        addresses = np.concatenate([source.address[source.address >= 0] for source in sources])
        blocks = BlockFolds.of(m, addresses, context.geometry)
        if blocks is None or min(target.period, period) + len(padded.rotations) < m + len(blocks.rotations):
            return [by_diagonals(stage, sources, target, context, [padded], "tree")]
        return [by_diagonals(stage, sources, Layout(target.address, slots, 1), context, [blocks], "tree")]
