"""The baseline of Legiest et al.: a channel in each ciphertext, and a rotation for each weight of a convolution."""

from collections.abc import Iterable, Sequence

from bfv_runtime.compiler.frontend.stages import Affine
from bfv_runtime.compiler.layouts import Layout, PixelGrid, all_kept, compact, following_grid, on_grid
from bfv_runtime.compiler.lowering.base import Context, Lowering
from bfv_runtime.compiler.lowering.diagonals import by_diagonals
from bfv_runtime.compiler.lowering.folds import BitFolds
from bfv_runtime.compiler.lowering.scalars import by_scalars
from bfv_runtime.compiler.methods.beam import Method
from bfv_runtime.compiler.methods.lola import HaleviShoup
from fewbits_base.arrays import Shape


class Legiest(Method):
    hoisting = "none"

    def inputs(self, shape: Shape, context: Context) -> Iterable[Layout]:
        every, slots = all_kept(shape), context.slots
        if len(shape) != 3:
            return [compact(every, slots)]
        return [on_grid(every, shape, slots, PixelGrid.of(shape), spacing=slots)]

    def options(self, stage: Affine, sources: Sequence[Layout], context: Context) -> Iterable[Lowering]:
        if len(stage.shape) != 3:
            return HaleviShoup().options(stage, sources, context)
        grid = following_grid(stage, sources[0], context.slots) or PixelGrid.of(stage.shape)
        target = on_grid(stage.kept, stage.shape, context.slots, grid, spacing=context.slots)
        per_weight = by_diagonals(stage, sources, target, context, [BitFolds()], "unshared")
        return by_scalars(stage, sources, context) or [per_weight]
