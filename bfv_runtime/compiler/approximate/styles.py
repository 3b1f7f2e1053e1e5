"""The methods for an approximate network: how each lays out its sums, and which ways it has for an activation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from bfv_runtime.compiler.approximate.fitting import bases
from bfv_runtime.compiler.approximate.stages import Curve, Stage, Stages
from bfv_runtime.compiler.approximate.ways import Bootstrapped, InSeries, Refreshed
from bfv_runtime.compiler.ckks.grids import padded_size
from bfv_runtime.compiler.ckks.sums import KEY_PRICE, LinearCosts, Placed, SumWriter, sampled, typical_costs
from bfv_runtime.compiler.frontend.stages import Affine
from bfv_runtime.compiler.frontend.sums import Sum, image_shape
from bfv_runtime.compiler.layouts import Layout
from bfv_runtime.compiler.lowering.base import Context, Costs, KeyPolicy, Lowering
from bfv_runtime.compiler.lowering.draft import Writer
from bfv_runtime.compiler.methods import Method
from bfv_runtime.compiler.options import Options
from bfv_runtime.program.approximate_steps import TERMS
from bfv_runtime.schemes.ckks import ckks_geometry
from bfv_runtime.schemes.embedding import LEAST_PERIOD
from fiw.graph import INPUT
from fiw.layers import Conv


@dataclass(frozen=True)
class Written:
    """Where a stage's sum lies, without its bias. With a `convolution`, that is so only after its bootstrap."""

    layout: Layout
    value: int
    convolution: dict[str, Any] = field(default_factory=dict)  # the fields of the Bootstrap step


class Style(ABC):
    """Writes the sums of one network, in order, for ring degree `n`. `writer.value` has each source's value."""

    may_level = True  # whether a quadratic can do without a bootstrap
    clears = False  # whether the slots between an activation's values must hold zeros

    def __init__(self, stages: Stages, n: int, options: Options) -> None:
        self.slots = self.lanes = n // 2
        self._stages = stages
        self._shapes = stages.shapes
        costs = cast(Costs, LinearCosts(typical_costs(n), self.slots))  # the rest is for scalar sums, which none offers
        self._context = Context(ckks_geometry(n), costs, keys=KeyPolicy(KEY_PRICE, False), copies=options.copies)

    @classmethod
    def span(cls, stages: Stages, options: Options) -> int:
        """The slots that would hold any tensor of a batch in one ciphertext."""
        images = [image_shape(stages.input_shape), *(stage.sum.image for stage in stages.stages)]
        return max(LEAST_PERIOD, *(padded_size(image, 1) for image in images)) * options.side_by_side

    @staticmethod
    def ladder(curve: Curve) -> Iterator[list[Bootstrapped]]:
        """The ways with a bootstrap. Those of a rung cost the same, and less than those of the next."""
        return ([InSeries(curve, basis) for basis in bases(terms)] for terms in TERMS)

    @abstractmethod
    def request(self) -> Layout: ...

    @abstractmethod
    def write(self, writer: Writer, stage: Stage, x: Sum) -> Written:
        """`x` is the stage's sum with its weights in fixed point."""


class OnGrids(Style):
    """Our own layouts, as a network with staircases has them."""

    def __init__(self, stages: Stages, n: int, options: Options) -> None:
        super().__init__(stages, n, options)
        inputs = options.side_by_side
        self.lanes = max(min(self.span(stages, options), self.slots) // inputs, LEAST_PERIOD)
        self._sums, self._placed = SumWriter(n, self.lanes), dict[str, Placed]()

    def request(self) -> Layout:
        reader = next(stage.sum for stage in self._stages.stages if INPUT in stage.sum.strides)
        self._placed[INPUT] = self._sums.place_input(self._stages.input_shape, reader)
        return self._placed[INPUT].layout

    def write(self, writer: Writer, stage: Stage, x: Sum) -> Written:
        sources = [self._placed[each.source]._replace(value=writer.value[each.source]) for each in x.matrices]
        self._placed[stage.name] = placed = self._sums.write(writer, x, stage.label, sources)
        return Written(placed.layout, placed.value)


class AlwaysInSeries(OnGrids):
    may_level = False


class ByMethod(Style):
    """The layouts of one of Orion's methods. A quadratic is a product, with a plain bootstrap ahead where that pays."""

    def __init__(self, stages: Stages, n: int, options: Options) -> None:
        super().__init__(stages, n, options)
        self._method, self._layouts = cast(Method, options.chosen_method), dict[str, Layout]()

    @staticmethod
    def ladder(curve: Curve) -> Iterator[list[Bootstrapped]]:
        if curve.offset is None:
            return Style.ladder(curve)
        return ([Refreshed(curve, basis) for basis in bases(terms)] for terms in TERMS if terms <= 32)

    def request(self) -> Layout:
        self._layouts[INPUT] = next(iter(self._method.inputs(self._stages.input_shape, self._context)))
        return self._layouts[INPUT]

    def write(self, writer: Writer, stage: Stage, x: Sum) -> Written:
        first = x.matrices[0].source
        whole = replace(
            x.as_stage(stage.label), shape=x.shape, input_shape=self._shapes[first], stride=x.strides[first]
        )
        sources = [self._layouts[name] for name in whole.sources]
        lowering = self._lowering(stage, sampled(whole), sources)
        self._layouts[stage.name] = lowering.layout
        values = tuple(writer.value[name] for name in whole.sources)
        return Written(lowering.layout, lowering.write(writer, whole, sources, values))

    def _lowering(self, stage: Stage, sample: Affine, sources: list[Layout]) -> Lowering:
        return min(self._method.options(sample, sources, self._context), key=lambda each: each.cost)


class InTurns(ByMethod):
    """HyPHEN: a CAConv and an RAConv in turn. Between them lie many ciphertexts, so no shortcut may start there.

    Any other convolution gives the packing of a CAConv's input, with as many copies as fit its ciphertexts.
    """

    def __init__(self, stages: Stages, n: int, options: Options) -> None:
        super().__init__(stages, n, options)
        self._replicated = set[str]()

    def _lowering(self, stage: Stage, sample: Affine, sources: list[Layout]) -> Lowering:
        readers = [each.sum for each in self._stages.stages if stage.name in each.sum.strides]
        is_second = sample.sources[0] in self._replicated
        is_first = not is_second and len(readers) == 1 and _keeps_the_image(stage.sum) and _keeps_the_image(readers[0])
        if is_first or is_second:
            self._replicated.update([stage.name] * is_first)
            return super()._lowering(stage, replace(sample, layer=Conv(np.ones((1, 1, 1, 1), np.int64))), sources)
        options = self._method.options(sample, sources, self._context)
        return min(options, key=lambda each: (each.layout.ciphertexts, -each.layout.copy_bits.bit_count()))


def _keeps_the_image(x: Sum) -> bool:
    return len(x.shape) == 3 and x.strides[x.matrices[0].source] == (1, 1)
