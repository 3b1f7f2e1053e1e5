"""HyPHEN: channel-aligned and replication-aligned convolutions in turn, on hybrid (m, d) packing.

The cells of a grid's gap hold m channels, each d times over. The two kinds of convolution trade them:

    CAConv   reads planes of channels. Each of the d copies gives another output channel. Folds over the planes and
             the m cells leave those channels in every plane, so there is a ciphertext for every d outputs.
    RAConv   reads those. Each plane and each copy gives another output channel, so ciphertexts are only added, and the
             taps are rotated after the sum (lazy SISO). It gives back the first packing.

After a fold over cells, a mask and rotations copy each result to those cells again (image realignment).
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from bfv_runtime.compiler.frontend.stages import Affine
from bfv_runtime.compiler.layouts import Layout, PixelGrid, following_grid, on_grid
from bfv_runtime.compiler.lowering.base import Context, Lowering
from bfv_runtime.compiler.lowering.diagonals import Repaired, SplitRule, by_diagonals
from bfv_runtime.compiler.lowering.folds import BitFolds, bits_of
from bfv_runtime.compiler.lowering.scalars import by_scalars
from bfv_runtime.compiler.methods.beam import Method
from bfv_runtime.compiler.methods.orion import Partitioned
from fiw.layers import Add, Conv


class Hyphen(Method):
    takes_copies = True

    def options(self, stage: Affine, sources: Sequence[Layout], context: Context) -> Iterable[Lowering]:
        if isinstance(stage.layer, Add) and (summed := by_scalars(stage, sources, context)):
            return summed
        grid = following_grid(stage, sources[0], context.slots)
        if grid is None or grid.cell_bits is None or grid.plane(stage.shape) > context.slots:
            return Partitioned().options(stage, sources, context)
        if isinstance(stage.layer, Conv) and stage.stride == (1, 1):
            return [_alternating(stage, sources, grid, grid.cell_bits, context)]

        # A stride widens the gaps, and so sets m and d.
        cells, options = bits_of(grid.cell_bits), []
        wanted = min((context.copies or 1).bit_length() - 1, len(cells))
        for count in range(len(cells) + 1) if context.copies is None else [wanted]:
            copy_bits = sum(cells[len(cells) - count :])
            target = on_grid(stage.kept, stage.shape, context.slots, grid, cells=grid.cell_bits & ~copy_bits)
            options.append(by_diagonals(stage, sources, target, context, [BitFolds()]).with_copies(copy_bits))
        return options


def _alternating(
    stage: Affine, sources: Sequence[Layout], grid: PixelGrid, cell_bits: int, context: Context
) -> Lowering:
    """A CAConv or an RAConv, whichever reads the layout of the first source. A shortcut may follow that."""
    source, slots, plane = sources[0], context.slots, grid.plane(stage.shape)
    channel_cells, replicated = cell_bits & ~source.copy_bits, source.period <= plane
    target = on_grid(stage.kept, stage.shape, slots, grid, cells=source.copy_bits, spacing=0 if replicated else slots)
    folds = BitFolds(channel_cells | (0 if replicated else (source.period - 1) & -plane), aligned=True)
    split: SplitRule = "giants" if target.ciphertexts < source.ciphertexts else "babies"
    first = by_diagonals(stage, sources, target, context, [folds], split)
    if not channel_cells:
        return first
    return Repaired.of(stage, first, replace(target, period=first.layout.period), channel_cells)
