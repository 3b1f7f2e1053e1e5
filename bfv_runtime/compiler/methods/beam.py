"""The methods that spread one input over the slots, and the search among the lowerings that they offer.

A beam search walks the stages, fuses them or not, and picks a lowering for each. Fewer plaintext products in a row
allow larger plaintext moduli and so fewer instances, which shows only once the parameters are chosen. So the search
keeps the best choices for each number of them, and for each kind of request.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeVar, assert_never

import numpy as np

from bfv_runtime.compiler.frontend import Frontend
from bfv_runtime.compiler.frontend.stages import Affine, Squared, Stages, with_zeros
from bfv_runtime.compiler.layouts import Layout, all_kept, compact, natural_layout
from bfv_runtime.compiler.lowering.base import Context, Costs, Lowering, Source
from bfv_runtime.compiler.lowering.client_packing import Packed, Patches, Windows, sole_reader
from bfv_runtime.compiler.lowering.diagonals import by_diagonals
from bfv_runtime.compiler.lowering.draft import Draft, Note, Sketch, SketchWriter, Writer
from bfv_runtime.compiler.lowering.verify import check_steps
from bfv_runtime.compiler.methods.base import BaseMethod, Drafted, attempt
from bfv_runtime.errors import ParameterError
from bfv_runtime.program.packing import Packing
from fewbits_base.arrays import Shape
from fiw.graph import INPUT

_BEAM = 2  # for each depth and kind of request
_HOPELESS = 4  # times the cost of the cheapest choice with the same kind of request
_NEAR = 1.05  # within so many times that cost, each kind of grid stays
_Offer = TypeVar("_Offer")


class Method(BaseMethod):
    """A packing for one input. A subclass offers layouts and lowerings, and the planner picks among them."""

    fuses = False  # whether adjacent linear layers may become one
    pairs_folds = False  # whether two folds may be one step, where keys are cheap and rotations share work
    always_packs = False  # whether the client packs its input for the first layer wherever it can

    def inputs(self, shape: Shape, context: Context) -> Iterable[Layout]:
        """The layouts in which the client may send its input. By default an image keeps its rows and columns."""
        return [natural_layout(all_kept(shape), shape, context.slots)]

    def packed(self, stage: Affine, context: Context) -> Iterable[tuple[Packed, Lowering]]:
        """The requests that the client may pack for the first layer, each with the lowering that reads it."""
        return ()

    @abstractmethod
    def options(self, stage: Affine, sources: Sequence[Layout], context: Context) -> Iterable[Lowering]:
        """One or more lowerings for a stage whose sources have these layouts."""

    def programs(self, frontend: Frontend, context: Context) -> list[Drafted]:
        def sketch(choice: _Choice) -> Sketch:
            write = partial(_write, choice, frontend.stages, context)
            sampled = write(in_full=False)
            return Sketch(sampled.packing, sampled.steps, partial(write, in_full=True, checked=not is_ours))

        pairs = self.pairs_folds and context.keys.pairs and context.hoisting != "none"
        context = replace(context, keys=context.keys._replace(pairs=pairs))
        is_ours = type(self).__module__.startswith(f"{__package__}.")  # the tests check those once and for all
        found = [attempt(sketch, choice) for choice in _search(self, frontend, context)]
        return [each for each in found if isinstance(each, Sketch)] or [found[-1]]


@dataclass(frozen=True)
class _Choice:
    """The lowerings of the stages so far, and the layouts that they give."""

    request: Layout | Packed
    layouts: dict[str, Layout]
    cost: float
    moves: tuple[Squared | tuple[Affine, Lowering], ...] = ()
    depth: int = 0

    def then(self, stage: Affine, lowering: Lowering) -> "_Choice":
        layouts, moves = self.layouts | {stage.name: lowering.layout}, (*self.moves, (stage, lowering))
        return _Choice(self.request, layouts, self.cost + lowering.cost, moves, self.depth + lowering.depth)

    def squared(self, stage: Squared, costs: Costs) -> "_Choice":
        layout = self.layouts[stage.source]
        cost = self.cost + costs.squares(layout.ciphertexts, layout.ciphertexts)
        return _Choice(self.request, self.layouts | {stage.name: layout}, cost, (*self.moves, stage), self.depth)

    def sources(self, stage: Affine) -> Sequence[Source]:
        if INPUT in stage.sources and isinstance(self.request, Packed):
            return [self.request] if isinstance(self.request, Windows | Patches) else []
        return [self.layouts[name] for name in stage.sources]


def _search(method: Method, frontend: Frontend, context: Context) -> list[_Choice]:
    stages, costs, slots = frontend.stages, context.costs, context.slots

    @cache
    def options(stage: Affine, sources: tuple[Layout, ...]) -> list[Lowering]:
        if not sources:  # its outputs are its bias
            return [by_diagonals(stage, (), compact(stage.kept, slots), context)]
        return _offered(method.options(stage.sample, sources, context), Lowering, f"{stage.label}: {method}.options()")

    beams, packed = [list[_Choice]()], []
    if (reader := sole_reader(stages)) is not None:
        for request, lowering in method.packed(reader.sample, context):
            packed.append(_Choice(request, {}, costs.transfer(request.ciphertexts)).then(reader, lowering))
    if not (packed and method.always_packs):
        for layout in _offered(method.inputs(stages.input_shape, context), Layout, f"{method}.inputs()"):
            layout.check(INPUT, all_kept(stages.input_shape), slots)
            beams[0].append(_Choice(layout, {INPUT: layout}, costs.transfer(layout.ciphertexts)))
    for index, stage in enumerate(stages.stages):
        match stage:
            case Squared():
                beams.append([choice.squared(stage, costs) for choice in beams[-1]])
            case Affine():
                choices = [] if index else packed
                for first, run in frontend.runs[index] if method.fuses else [(index, stage)]:
                    for choice in beams[first]:
                        sources = tuple(choice.layouts[name] for name in run.sources)
                        choices += [choice.then(run, lowering) for lowering in options(run, sources)]
                beams.append(_best(choices, stage.name))
            case _:
                assert_never(stage)

    finalists: dict[type, list[_Choice]] = {}
    for choice in sorted(beams[-1], key=lambda c: c.cost + costs.transfer(c.layouts[stages.result].ciphertexts)):
        rivals = finalists.setdefault(type(choice.request), [])
        if all(choice.depth < rival.depth for rival in rivals):
            rivals.append(choice)
    return [choice for rivals in finalists.values() for choice in rivals]


def _offered(offers: Iterable[_Offer], kind: type, call: str) -> list[_Offer]:
    found = list(offers) if isinstance(offers, Iterable) else []
    if not found or not all(isinstance(each, kind) for each in found):
        raise ParameterError(f"{call} offers nothing usable; return a list of one or more {kind.__name__} objects")
    return found


def _best(choices: list[_Choice], name: str) -> list[_Choice]:
    """The cheapest choices that differ in their last layout. One on a grid stays too, and one with copies in its cells:
    they pay off in later layers.
    """
    kept: list[_Choice] = []
    for choice in sorted(choices, key=lambda choice: choice.cost):
        layout, kin = choice.layouts[name], [other for other in kept if type(other.request) is type(choice.request)]
        rivals = [other.layouts[name] for other in kin if other.depth <= choice.depth]
        first_grid = layout.image is not None and all(rival.image is None for rival in rivals)
        is_near = layout.image and kin and choice.cost < _NEAR * kin[0].cost
        first_grid |= bool(is_near) and all(rival.image != layout.image for rival in rivals)
        first_copies = layout.copy_bits and not any(rival.copy_bits for rival in rivals)
        in_beam = len(rivals) < _BEAM and (not rivals or choice.cost < _HOPELESS * kin[0].cost)
        if layout not in rivals and (in_beam or first_grid or first_copies):
            kept.append(choice)
    return kept


def _write(choice: _Choice, stages: Stages, context: Context, in_full: bool, checked: bool = False) -> Draft:
    request, slots = choice.request, context.slots
    inputs = request.contents(slots) if isinstance(request, Layout) else request.inputs
    writer = (Writer if in_full else SketchWriter)(len(inputs), context.geometry, context.keys.pairs)
    for move in choice.moves:
        if isinstance(move, Squared):
            writer.square(move, choice.layouts[move.name].describe(slots))
            continue
        (stage, lowering), first = move, len(writer.steps)
        layout, sources = lowering.layout, choice.sources(stage)
        values = tuple(writer.value[source] for source in stage.sources)
        writer.value[stage.name] = lowering.write(writer, stage if in_full else stage.sample, sources, values)
        if checked:
            check_steps(writer, first, stage, choice.layouts, inputs)
        if in_full:
            bias = np.zeros((layout.ciphertexts, layout.period), dtype=object)
            bias[layout.places(slots)] = stage.bias[stage.kept]
            writer.value[stage.name], skipped = writer.bias(stage.label, writer.value[stage.name], bias), 0
            if stage.zero_products:
                skipped = lowering.products(with_zeros(stage), sources) - lowering.products(stage, sources)
            writer.notes[stage.label] = Note(layout.describe(slots), skipped, int((~stage.kept).sum()))
    return writer.finish(stages.result, Packing(1, inputs, choice.layouts[stages.result].address))
