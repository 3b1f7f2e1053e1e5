"""The programs for goal="latency": one input, spread over the slots.

A beam search walks the stages, fuses them or not, and picks a lowering for each from those that the method offers.
Fewer plaintext products in a row allow larger plaintext moduli and so fewer instances, which shows only once the
parameters are chosen. So the search keeps the best choices for each number of them, and for each kind of request.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from bfv_runtime.compiler.frontend.fusion import Fusions
from bfv_runtime.compiler.frontend.stages import Affine, Squared, Stages, with_zeros
from bfv_runtime.compiler.layouts import Layout
from bfv_runtime.compiler.lowering import costs
from bfv_runtime.compiler.lowering.base import Lowering, Setting, Source
from bfv_runtime.compiler.lowering.client_packing import Packed, Taps, as_laid_out, sole_reader
from bfv_runtime.compiler.lowering.draft import Draft, Note, Writer
from bfv_runtime.compiler.methods.base import Method, cheapest_form
from bfv_runtime.program.packing import Packing
from fewbits_base.errors import CapacityError
from fiw.graph import INPUT

_BEAM = 2  # for each depth and kind of request
_HOPELESS = 4  # times the cost of the cheapest choice with the same kind of request


@dataclass(frozen=True)
class _Choice:
    """The lowerings of the stages so far, and the layouts that they give."""

    request: Layout | Packed
    layouts: dict[str, Layout]
    cost: float
    moves: tuple[tuple[Affine | Squared, Lowering | None], ...] = ()
    depth: int = 0

    def then(self, stage: Affine, lowering: Lowering) -> "_Choice":
        layouts, moves = self.layouts | {stage.name: lowering.layout}, (*self.moves, (stage, lowering))
        return _Choice(self.request, layouts, self.cost + lowering.cost, moves, self.depth + lowering.depth)

    def squared(self, stage: Squared, level: int) -> "_Choice":
        layout = self.layouts[stage.source]
        cost = self.cost + costs.squares(layout.ciphertexts, layout.ciphertexts, level)
        return replace(self, layouts=self.layouts | {stage.name: layout}, cost=cost, moves=(*self.moves, (stage, None)))

    def sources(self, stage: Affine) -> Sequence[Source]:
        if INPUT in stage.sources and not isinstance(self.request, Layout):
            return [] if isinstance(self.request, Taps) else [self.request]
        return [self.layouts[name] for name in stage.sources]


def latency_drafts(fusions: Fusions, method: Method, setting: Setting) -> list[Draft]:
    """Sketches of the programs that may turn out best."""
    stages, drafts = fusions.stages, []
    for choice in _search(fusions, method, setting):
        try:
            sketch = _write(stages, choice, setting.n, in_full=False)
        except CapacityError as error:
            refusal = error
        else:
            drafts.append(replace(sketch, in_full=partial(_write, stages, choice, setting.n, in_full=True)))
    if not drafts:
        raise refusal
    return drafts


def _search(fusions: Fusions, method: Method, setting: Setting) -> list[_Choice]:
    stages, level = fusions.stages, setting.level

    @cache
    def options(stage: Affine, sources: tuple[Layout, ...]) -> list[Lowering]:
        return list(method.options(stage.sample, sources, setting) if sources else cheapest_form(stage, setting))

    sent = method.inputs(stages.input_shape, setting)
    beams = [[_Choice(layout, {INPUT: layout}, costs.transfer(layout.ciphertexts, level)) for layout in sent]]
    packed = []
    if (reader := sole_reader(stages)) is not None:
        for request, lowering in method.packed(reader.sample, setting):
            packed.append(_Choice(request, {}, costs.transfer(request.ciphertexts, level)).then(reader, lowering))
    if packed and method.always_packs:
        beams = [[]]
    for index, stage in enumerate(stages.stages):
        if isinstance(stage, Squared):
            beams.append([choice.squared(stage, level) for choice in beams[-1]])
            continue
        choices = [] if index else packed
        for first, run in fusions.ending_at(index) if method.fuses else [(index, stage)]:
            for choice in beams[first]:
                sources = tuple(choice.layouts[name] for name in run.sources)
                choices += [choice.then(run, lowering) for lowering in options(run, sources)]
        beams.append(_best(choices, stage.name))

    finalists: dict[type, list[_Choice]] = {}
    for choice in sorted(beams[-1], key=lambda c: c.cost + costs.transfer(c.layouts[stages.result].ciphertexts, level)):
        rivals = finalists.setdefault(type(choice.request), [])
        if all(choice.depth < rival.depth for rival in rivals):
            rivals.append(choice)
    return [choice for rivals in finalists.values() for choice in rivals]


def _best(choices: list[_Choice], name: str) -> list[_Choice]:
    """The cheapest choices that differ in their last layout. One on a grid stays too: it pays off in later layers."""
    kept: list[_Choice] = []
    for choice in sorted(choices, key=lambda choice: choice.cost):
        layout, kin = choice.layouts[name], [other for other in kept if type(other.request) is type(choice.request)]
        rivals = [other.layouts[name] for other in kin if other.depth <= choice.depth]
        first_grid = layout.image is not None and all(rival.image is None for rival in rivals)
        in_beam = len(rivals) < _BEAM and (not rivals or choice.cost < _HOPELESS * kin[0].cost)
        if layout not in rivals and (in_beam or first_grid):
            kept.append(choice)
    return kept


def _write(stages: Stages, choice: _Choice, n: int, in_full: bool) -> Draft:
    request = choice.request
    inputs = as_laid_out(request, n) if isinstance(request, Layout) else request.inputs
    writer = Writer(len(inputs))
    for stage, lowering in choice.moves:
        layout = choice.layouts[stage.name]
        if isinstance(stage, Squared):
            writer.value[stage.name] = writer.square(stage.name, writer.value[stage.source])
            writer.notes[stage.name] = Note(layout.describe(n))
            continue
        assert lowering is not None
        sources, values = choice.sources(stage), tuple(writer.value[source] for source in stage.sources)
        value = lowering.write(writer, stage if in_full else stage.sample, sources, values)
        if in_full:
            bias = np.zeros((layout.ciphertexts, layout.period), dtype=object)
            bias[layout.places(n)] = stage.bias[stage.kept]
            value = writer.bias(stage.label, value, bias)
            skipped = 0
            if stage.zero_products:
                skipped = lowering.products(with_zeros(stage), sources) - lowering.products(stage, sources)
            writer.notes[stage.label] = Note(layout.describe(n), skipped, int((~stage.kept).sum()))
        writer.value[stage.name] = value
    return writer.finish(stages.result, n, Packing(1, inputs, choice.layouts[stages.result].address))
