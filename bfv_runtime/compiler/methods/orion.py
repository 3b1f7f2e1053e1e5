"""Orion's methods, by Ebel et al. Every layer is a Toeplitz matrix, cut into diagonals in baby and giant steps."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from bfv_runtime.compiler.frontend.stages import Affine
from bfv_runtime.compiler.layouts import (
    Layout,
    all_kept,
    compact,
    following_grid,
    multiplexed,
    natural_layout,
    over_copies,
)
from bfv_runtime.compiler.lowering.base import Lowering, Setting
from bfv_runtime.compiler.lowering.diagonals import Schedule, schedule
from bfv_runtime.compiler.lowering.folds import BitFolds, bits_above
from bfv_runtime.compiler.methods.base import Method, Repaired
from fewbits_base.arrays import Shape


class Toeplitz(Method):
    """Partitioned, on tensors in plain raster order. A stride then multiplies the diagonals."""

    def inputs(self, shape: Shape, setting: Setting) -> Iterable[Layout]:
        return [compact(all_kept(shape), setting.n)]

    def options(self, stage: Affine, sources: Sequence[Layout], setting: Setting) -> Iterable[Lowering]:
        return [_partitioned(stage, sources, compact(stage.kept, setting.n), setting)]


class SquareMethod(Method):
    """The matrix in the corner of one that has a row and a column for every slot. No copies, and no folds."""

    def inputs(self, shape: Shape, setting: Setting) -> Iterable[Layout]:
        return [replace(layout, period=setting.n) for layout in super().inputs(shape, setting)]

    def options(self, stage: Affine, sources: Sequence[Layout], setting: Setting) -> Iterable[Lowering]:
        return [schedule(stage, sources, _target(stage, sources[0], setting.n), setting, [BitFolds()])]


class Partitioned(Method):
    """Square blocks along the diagonal: a source that repeats, or an output that is folded."""

    def options(self, stage: Affine, sources: Sequence[Layout], setting: Setting) -> Iterable[Lowering]:
        return [_partitioned(stage, sources, _target(stage, sources[0], setting.n), setting)]


class Hybrid(Method):
    """Hybrid++: each copy of the source serves a share of the rows, and a second product packs the outputs again."""

    def options(self, stage: Affine, sources: Sequence[Layout], setting: Setting) -> Iterable[Lowering]:
        period, target = max(source.period for source in sources), _target(stage, sources[0], setting.n)
        spread = over_copies(target, period, setting.n)
        if setting.copies is not None:  # that many, or as near to it as there is room for
            fitting = sorted(copies for copies in spread if copies <= setting.copies)
            spread = {copies: spread[copies] for copies in fitting[-1:]}
        options: list[Lowering] = []
        for copies, layout in spread.items():
            folds = BitFolds((period - 1) & -(target.period // copies))
            options.append(Repaired.of(stage, schedule(stage, sources, layout, setting, [folds]), target))
        return options or [_partitioned(stage, sources, target, setting)]


def _partitioned(stage: Affine, sources: Sequence[Layout], target: Layout, setting: Setting) -> Schedule:
    above = bits_above(target, max(source.period for source in sources))
    return schedule(stage, sources, target, setting, [BitFolds(above)])


def _target(stage: Affine, source: Layout, n: int) -> Layout:
    """After a stride, other channels fill the gaps."""
    if (grid := following_grid(stage, source, n)) is not None:
        return multiplexed(stage.kept, stage.shape, n, grid)
    return natural_layout(stage.kept, stage.shape, n)
