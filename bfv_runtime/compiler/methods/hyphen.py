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
from bfv_runtime.compiler.layouts import Grid, Layout, following_grid, on_grid
from bfv_runtime.compiler.lowering.base import Lowering, Setting, bits_of
from bfv_runtime.compiler.lowering.diagonals import Split, schedule
from bfv_runtime.compiler.lowering.folds import BitFolds
from bfv_runtime.compiler.lowering.scalars import with_scalars
from bfv_runtime.compiler.methods.base import Method, Repaired
from bfv_runtime.compiler.methods.orion import Partitioned
from fiw.layers import Add, Conv


class Hyphen(Method):
    def options(self, stage: Affine, sources: Sequence[Layout], setting: Setting) -> Iterable[Lowering]:
        if isinstance(stage.layer, Add) and (summed := with_scalars(stage, sources, setting)):
            return summed
        grid = following_grid(stage, sources[0], setting.n)
        if grid is None or grid.cell_bits is None or grid.plane(stage.shape) > setting.n:
            return Partitioned().options(stage, sources, setting)
        if isinstance(stage.layer, Conv) and stage.stride == (1, 1):
            return [_in_turn(stage, sources[0], grid, grid.cell_bits, setting)]

        # A stride widens the gaps, and so sets m and d.
        cells, options = bits_of(grid.cell_bits), []
        wanted = min((setting.copies or 1).bit_length() - 1, len(cells))
        for count in range(len(cells) + 1) if setting.copies is None else [wanted]:
            copy_bits = sum(cells[len(cells) - count :])
            target = on_grid(stage.kept, stage.shape, setting.n, grid, cells=grid.cell_bits & ~copy_bits)
            options.append(schedule(stage, sources, target, setting, [BitFolds()]).with_copies(copy_bits))
        return options


def _in_turn(stage: Affine, source: Layout, grid: Grid, cell_bits: int, setting: Setting) -> Lowering:
    n, plane = setting.n, grid.plane(stage.shape)
    channel_cells, replicated = cell_bits & ~source.copy_bits, source.period <= plane
    target = on_grid(stage.kept, stage.shape, n, grid, cells=source.copy_bits, spacing=0 if replicated else n)
    folds = BitFolds(channel_cells | (0 if replicated else (source.period - 1) & -plane), aligned=True)
    split: Split = "giants" if target.ciphertexts < source.ciphertexts else "babies"
    first = schedule(stage, [source], target, setting, [folds], split)
    if not channel_cells:
        return first
    return Repaired.of(stage, first, replace(target, period=first.layout.period), channel_cells)
