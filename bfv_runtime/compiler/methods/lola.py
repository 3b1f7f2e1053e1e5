"""LoLa's products, by Brutzkus et al., and Halevi and Shoup's as Xuanyuan et al. pad it.

In all three the client packs the first convolution, and each later run of linear layers is one flat matrix.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from bfv_runtime.compiler.frontend.stages import Affine
from bfv_runtime.compiler.layouts import Layout, all_kept, compact, spaced
from bfv_runtime.compiler.lowering.base import Lowering, Setting
from bfv_runtime.compiler.lowering.client_packing import Packed, Taps
from bfv_runtime.compiler.lowering.diagonals import Schedule, schedule
from bfv_runtime.compiler.lowering.folds import BitFolds, BlockFolds, bits_above
from bfv_runtime.compiler.methods.base import Method
from fewbits_base.arrays import Shape


class _Lola(Method):
    hoisting = "none"
    fuses = always_packs = True

    def inputs(self, shape: Shape, setting: Setting) -> Iterable[Layout]:
        return [compact(all_kept(shape), setting.n)]

    def packed(self, stage: Affine, setting: Setting) -> Iterable[tuple[Packed, Lowering]]:
        taps = Taps.pack(stage, setting)
        return [] if taps is None else [(taps, taps)]


class LolaDense(_Lola):
    """A product and a full rotate-and-sum for each row. That leaves each output in all slots of a ciphertext."""

    def options(self, stage: Affine, sources: Sequence[Layout], setting: Setting) -> Iterable[Lowering]:
        return [_by_rows(stage, sources, setting, stacked=False)]


class LolaStacked(_Lola):
    """The same, with a row for each copy of the source that a ciphertext holds."""

    def options(self, stage: Affine, sources: Sequence[Layout], setting: Setting) -> Iterable[Lowering]:
        return [_by_rows(stage, sources, setting, stacked=True)]


class HaleviShoup(_Lola):
    def options(self, stage: Affine, sources: Sequence[Layout], setting: Setting) -> Iterable[Lowering]:
        return [halevi_shoup(stage, sources, setting)]


def halevi_shoup(stage: Affine, sources: Sequence[Layout], setting: Setting) -> Schedule:
    """A rotation for each diagonal, and then folds. Where the diagonals would wrap, their number is a power of two."""
    n, target = setting.n, compact(stage.kept, setting.n)
    m, period = int(stage.kept.sum()), max(source.period for source in sources)
    padded = BitFolds(bits_above(target, period))
    blocks = BlockFolds.of(m, np.concatenate([source.address[source.address >= 0] for source in sources]), n)
    if blocks is None or min(target.period, period) + len(padded.rotations) < m + len(blocks.rotations):
        return schedule(stage, sources, target, setting, [padded], "tree")
    return schedule(stage, sources, Layout(target.address, n, 1), setting, [blocks], "tree")


def _by_rows(stage: Affine, sources: Sequence[Layout], setting: Setting, stacked: bool) -> Schedule:
    n, period = setting.n, max(source.period for source in sources)
    target = compact(stage.kept, n)
    if period > 1:  # or else each source fills a ciphertext, and multiplies its column with no rotation
        target = spaced(target, n, block=1, spacing=period if stacked else n)
    return schedule(stage, sources, target, setting, [BitFolds(period - 1)], "tree")
