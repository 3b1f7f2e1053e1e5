"""What a method provides, and the pieces that several share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bfv_runtime.compiler.frontend.stages import Affine, identity
from bfv_runtime.compiler.layouts import Layout, all_kept, compact, natural_layout
from bfv_runtime.compiler.lowering.base import Lowering, Setting, Source
from bfv_runtime.compiler.lowering.client_packing import Packed
from bfv_runtime.compiler.lowering.diagonals import Schedule, schedule
from bfv_runtime.compiler.lowering.draft import Writer
from bfv_runtime.compiler.lowering.folds import BitFolds
from bfv_runtime.program import Hoisting
from fewbits_base.arrays import Shape


class Method(ABC):
    hoisting: Hoisting = "double"
    fuses = False  # whether adjacent linear layers may become one
    always_packs = False  # whether the client packs its input for the first layer wherever it can

    def inputs(self, shape: Shape, setting: Setting) -> Iterable[Layout]:
        """The layouts in which the client may send its input. By default an image keeps its geometry."""
        return [natural_layout(all_kept(shape), shape, setting.n)]

    def packed(self, stage: Affine, setting: Setting) -> Iterable[tuple[Packed, Lowering]]:
        """The requests that the client may pack for the first layer, each with the lowering that reads it."""
        return ()

    @abstractmethod
    def options(self, stage: Affine, sources: Sequence[Layout], setting: Setting) -> Iterable[Lowering]:
        """One or more lowerings for a stage that has sources."""


def cheapest_form(stage: Affine, setting: Setting) -> list[Lowering]:
    """For a stage with no source: its outputs are its bias."""
    return [schedule(stage, (), compact(stage.kept, setting.n), setting)]


@dataclass(frozen=True, eq=False)
class Repaired:
    """A Lowering followed by a second product, which masks its leftovers and moves its outputs."""

    first: Schedule
    repair: Schedule
    depth: int = 2

    @classmethod
    def of(cls, stage: Affine, first: Schedule, target: Layout, copy_bits: int = 0) -> "Repaired":
        repair = schedule(identity(stage), [first.layout], target, first.setting, [BitFolds()] if copy_bits else None)
        return cls(first, repair.with_copies(copy_bits))

    @property
    def layout(self) -> Layout:
        return self.repair.layout

    @property
    def cost(self) -> float:
        return self.first.cost + self.repair.cost

    def products(self, stage: Affine, sources: Sequence[Source]) -> int:
        return self.first.products(stage, sources)

    def write(self, writer: Writer, stage: Affine, sources: Sequence[Source], values: tuple[int, ...]) -> int:
        value = self.first.write(writer, stage, sources, values)
        return self.repair.write(writer, identity(stage), [self.first.layout], (value,))
