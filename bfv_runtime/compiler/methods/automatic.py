"""The default: the layouts of all the papers that can pay, each with its cheapest folds and giant steps."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from bfv_runtime.compiler import layouts
from bfv_runtime.compiler.frontend import Frontend
from bfv_runtime.compiler.frontend.convolution import nonlinear_nodes
from bfv_runtime.compiler.frontend.stages import Affine
from bfv_runtime.compiler.layouts import Layout
from bfv_runtime.compiler.lowering.base import FEW_KEYS, Context, KeyPolicy, Lowering
from bfv_runtime.compiler.lowering.client_packing import Packed, Patches, Taps, Windows
from bfv_runtime.compiler.lowering.diagonals import SplitRule, by_diagonals
from bfv_runtime.compiler.lowering.folds import BitFolds
from bfv_runtime.compiler.lowering.scalars import by_scalars
from bfv_runtime.compiler.methods.base import BaseMethod
from bfv_runtime.compiler.methods.beam import Method
from bfv_runtime.compiler.methods.coefficient import Coefficient
from bfv_runtime.compiler.methods.lola import HaleviShoup
from fewbits_base.arrays import Shape
from fiw.graph import INPUT
from fiw.layers import Conv, SumPool

_PHASES = ((1, 1), (2, 2))
_HOPELESS = 3  # times the cost of the cheapest lowering


class Automatic(Method):
    fuses = pairs_folds = True

    def entrants(self, frontend: Frontend, keys: KeyPolicy) -> Iterator[BaseMethod]:
        has_conv = any(isinstance(node.layer, Conv) for node in frontend.net.nodes)
        if has_conv and frontend.zero_skipping and not nonlinear_nodes(frontend.net):
            yield Coefficient()
        yield self
        if keys == FEW_KEYS:  # all layers share the few keys of Halevi and Shoup's product
            yield HaleviShoup()

    def inputs(self, shape: Shape, context: Context) -> Iterable[Layout]:
        return layouts.fresh_layouts(layouts.all_kept(shape), shape, context.slots)

    def packed(self, stage: Affine, context: Context) -> Iterator[tuple[Packed, Lowering]]:
        targets = list(layouts.fresh_layouts(stage.kept, stage.shape, context.slots))
        if len(stage.shape) == 3:
            targets.append(layouts.in_tight_phases(stage.kept, stage.shape, context.slots, _PHASES[-1]))
        for target in targets:
            if (windows := Windows.pack(stage, target, context.slots)) is not None:
                yield windows, by_diagonals(stage, [windows], target, context)
        if (taps := Taps.pack(stage, context)) is not None:
            yield taps, taps
        for phases in _PHASES if len(stage.shape) == 3 else ():
            lay_out = partial(layouts.in_phases, slots=context.slots, phases=phases)
            if (patches := Patches.pack(stage, lay_out, context.slots)) is not None:
                yield patches, by_diagonals(stage, [patches], lay_out(stage.kept, stage.shape), context)

    def options(self, stage: Affine, sources: Sequence[Layout], context: Context) -> Iterator[Lowering]:
        yield from by_scalars(stage, sources, context)
        yield from _copied(stage, sources, context)
        bound = math.inf
        for target in dict.fromkeys(_targets(stage, sources[0], context.slots)):
            yield (found := by_diagonals(stage, sources, target, context, split=self.split(stage), bound=bound))
            bound = min(bound, _HOPELESS * found.cost)

    def split(self, stage: Affine) -> SplitRule:
        return "best"


class SmallRequest(Automatic):
    """The client sends each value, or each window, once. The first layer rotates only after its products.

    A rotation of a fresh ciphertext would multiply its noise, which a small ring has no room for.
    """

    def packed(self, stage: Affine, context: Context) -> Iterator[tuple[Packed, Lowering]]:
        if len(stage.shape) == 3:
            patches = Patches.pack(
                stage, lambda kept, _: layouts.compact(kept, context.slots), context.slots, tight=True
            )
            if patches is not None:
                target = layouts.compact(stage.kept, context.slots)
                yield patches, by_diagonals(stage, [patches], target, context, split="giants")

    def split(self, stage: Affine) -> SplitRule:
        return "giants" if INPUT in stage.sources else "best"


def _copied(stage: Affine, sources: Sequence[Layout], context: Context) -> Iterator[Lowering]:
    """A pool that fills the gaps which it leaves with copies. The next convolution then has fewer diagonals."""
    grid = layouts.following_grid(stage, sources[0], context.slots) if isinstance(stage.layer, SumPool) else None
    if grid is not None and grid.cell_bits and grid.plane(stage.shape) <= context.slots:
        target = layouts.on_grid(stage.kept, stage.shape, context.slots, grid)
        yield by_diagonals(stage, sources, target, context, [BitFolds()]).with_copies(grid.cell_bits)


def _targets(stage: Affine, source: Layout, slots: int) -> Iterator[Layout]:
    """The layouts to try for a stage's output, the likeliest first."""
    bases = list(layouts.fresh_layouts(stage.kept, stage.shape, slots))
    if (grid := layouts.following_grid(stage, source, slots)) is not None:
        bases.insert(0, layouts.multiplexed(stage.kept, stage.shape, slots, grid))
    for base in bases:
        yield base
        yield from layouts.over_copies(base, source.period, slots).values()
