"""Orion's methods, by Ebel et al. Every layer is a Toeplitz matrix, cut into diagonals in baby and giant steps."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from bfv_runtime.compiler import layouts
from bfv_runtime.compiler.frontend.stages import Affine
from bfv_runtime.compiler.layouts import Layout
from bfv_runtime.compiler.lowering.base import Context, Lowering
from bfv_runtime.compiler.lowering.diagonals import DiagonalProduct, Repaired, by_diagonals
from bfv_runtime.compiler.lowering.folds import BitFolds, bits_above
from bfv_runtime.compiler.methods.beam import Method
from fewbits_base.arrays import Shape


class Toeplitz(Method):
    """The partitioned method, on tensors in plain raster order. A stride then multiplies the diagonals."""

    def inputs(self, shape: Shape, context: Context) -> Iterable[Layout]:
        return [layouts.compact(layouts.all_kept(shape), context.slots)]

    def options(self, stage: Affine, sources: Sequence[Layout], context: Context) -> Iterable[Lowering]:
        return [_partitioned(stage, sources, layouts.compact(stage.kept, context.slots), context)]


class SquareMethod(Method):
    """The matrix in the corner of one that has a row and a column for every slot. No copies, and no folds."""

    def inputs(self, shape: Shape, context: Context) -> Iterable[Layout]:
        return [replace(layout, period=context.slots) for layout in super().inputs(shape, context)]

    def options(self, stage: Affine, sources: Sequence[Layout], context: Context) -> Iterable[Lowering]:
        return [by_diagonals(stage, sources, _target(stage, sources[0], context.slots), context, [BitFolds()])]


class Partitioned(Method):
    """Square blocks along the diagonal: a source that repeats, or an output that is folded."""

    def options(self, stage: Affine, sources: Sequence[Layout], context: Context) -> Iterable[Lowering]:
        return [_partitioned(stage, sources, _target(stage, sources[0], context.slots), context)]


class Hybrid(Method):
    """Hybrid++: each copy of the source serves a share of the rows, and a second product packs the outputs again."""

    takes_copies = True

    def options(self, stage: Affine, sources: Sequence[Layout], context: Context) -> Iterable[Lowering]:
        period, target = max(source.period for source in sources), _target(stage, sources[0], context.slots)
        spread = layouts.over_copies(target, period, context.slots)
        if context.copies is not None:  # that many, or as near to it as there is room for
            fitting = sorted(copies for copies in spread if copies <= context.copies)
            spread = {copies: spread[copies] for copies in fitting[-1:]}
        options: list[Lowering] = []
        for copies, layout in spread.items():
            folds = BitFolds((period - 1) & -(target.period // copies))
            options.append(Repaired.of(stage, by_diagonals(stage, sources, layout, context, [folds]), target))
        return options or [_partitioned(stage, sources, target, context)]


def _partitioned(stage: Affine, sources: Sequence[Layout], target: Layout, context: Context) -> DiagonalProduct:
    above = bits_above(target, max(source.period for source in sources))
    return by_diagonals(stage, sources, target, context, [BitFolds(above)])


def _target(stage: Affine, source: Layout, slots: int) -> Layout:
    """The layout of a stage's output. After a stride, other channels fill the gaps."""
    if (grid := layouts.following_grid(stage, source, slots)) is not None:
        return layouts.multiplexed(stage.kept, stage.shape, slots, grid)
    return layouts.natural_layout(stage.kept, stage.shape, slots)
