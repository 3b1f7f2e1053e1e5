"""The default: the layouts of all the papers that can pay, each under its cheapest schedule."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from bfv_runtime.compiler.frontend.stages import Affine
from bfv_runtime.compiler.layouts import (
    Layout,
    all_kept,
    following_grid,
    fresh_layouts,
    in_phases,
    multiplexed,
    over_copies,
)
from bfv_runtime.compiler.lowering.base import Lowering, Setting
from bfv_runtime.compiler.lowering.client_packing import Packed, Patches, Taps, Windows
from bfv_runtime.compiler.lowering.diagonals import schedule
from bfv_runtime.compiler.lowering.scalars import with_scalars
from bfv_runtime.compiler.methods.base import Method
from fewbits_base.arrays import Shape

_PHASES = ((1, 1), (2, 2))
_HOPELESS = 3  # times the cost of the cheapest lowering


class Automatic(Method):
    fuses = True

    def inputs(self, shape: Shape, setting: Setting) -> Iterable[Layout]:
        return fresh_layouts(all_kept(shape), shape, setting.n)

    def packed(self, stage: Affine, setting: Setting) -> Iterator[tuple[Packed, Lowering]]:
        for target in fresh_layouts(stage.kept, stage.shape, setting.n):
            if (windows := Windows.pack(stage, target, setting.n)) is not None:
                yield windows, schedule(stage, [windows], target, setting)
        if (taps := Taps.pack(stage, setting)) is not None:
            yield taps, taps
        for phases in _PHASES if len(stage.shape) == 3 else ():
            lay_out = partial(in_phases, n=setting.n, phases=phases)
            if (patches := Patches.pack(stage, lay_out, setting.n)) is not None:
                yield patches, schedule(stage, [patches], lay_out(stage.kept, stage.shape), setting)

    def options(self, stage: Affine, sources: Sequence[Layout], setting: Setting) -> Iterator[Lowering]:
        yield from with_scalars(stage, sources, setting)
        bound = math.inf
        for target in dict.fromkeys(_targets(stage, sources[0], setting.n)):
            yield (found := schedule(stage, sources, target, setting, bound=bound))
            bound = min(bound, _HOPELESS * found.cost)


def _targets(stage: Affine, source: Layout, n: int) -> Iterator[Layout]:
    """The likeliest first."""
    bases = list(fresh_layouts(stage.kept, stage.shape, n))
    if (grid := following_grid(stage, source, n)) is not None:
        bases.insert(0, multiplexed(stage.kept, stage.shape, n, grid))
    for base in bases:
        yield base
        yield from over_copies(base, source.period, n).values()
