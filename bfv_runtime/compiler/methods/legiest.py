"""The baseline of Legiest et al.: a channel in each ciphertext, and a rotation for each weight of a convolution."""

from collections.abc import Iterable, Sequence

from bfv_runtime.compiler.frontend.stages import Affine
from bfv_runtime.compiler.layouts import Grid, Layout, all_kept, compact, following_grid, on_grid
from bfv_runtime.compiler.lowering.base import Lowering, Setting
from bfv_runtime.compiler.lowering.diagonals import schedule
from bfv_runtime.compiler.lowering.folds import BitFolds
from bfv_runtime.compiler.lowering.scalars import with_scalars
from bfv_runtime.compiler.methods.base import Method
from bfv_runtime.compiler.methods.lola import halevi_shoup
from fewbits_base.arrays import Shape


class Legiest(Method):
    hoisting = "none"

    def inputs(self, shape: Shape, setting: Setting) -> Iterable[Layout]:
        every, n = all_kept(shape), setting.n
        return [on_grid(every, shape, n, Grid.of(shape), spacing=n) if len(shape) == 3 else compact(every, n)]

    def options(self, stage: Affine, sources: Sequence[Layout], setting: Setting) -> Iterable[Lowering]:
        if len(stage.shape) != 3:
            return [halevi_shoup(stage, sources, setting)]
        grid = following_grid(stage, sources[0], setting.n) or Grid.of(stage.shape)
        target = on_grid(stage.kept, stage.shape, setting.n, grid, spacing=setting.n)
        per_weight = schedule(stage, sources, target, setting, [BitFolds()], "unshared")
        return with_scalars(stage, sources, setting) or [per_weight]
