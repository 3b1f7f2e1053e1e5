"""Write an approximate program: first its sums, which no parameter changes, and then its activations among them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bfv_runtime.compiler.approximate import alarm
from bfv_runtime.compiler.approximate.stages import Stage, Stages
from bfv_runtime.compiler.approximate.styles import Style, Written
from bfv_runtime.compiler.approximate.ways import WEIGHT_BITS, Bootstrapped, Slots, Way
from bfv_runtime.compiler.ckks.grids import lane_addresses
from bfv_runtime.compiler.ckks.sums import spread
from bfv_runtime.compiler.frontend.stages import Indices
from bfv_runtime.compiler.layouts import Layout
from bfv_runtime.compiler.lowering.draft import Draft, Note, Writer
from bfv_runtime.program import AddPlain, Bootstrap, Conceal, Diagonals, Square, Step
from bfv_runtime.program.approximate_steps import fixed_point
from bfv_runtime.program.packing import EMPTY, Packing
from bfv_runtime.schemes.ckks import ckks_geometry


@dataclass(frozen=True, eq=False)
class Block:
    """A stage's linear steps, by the values that they make. `result` is the value that its readers name."""

    stage: Stage
    steps: dict[int, Step]
    written: Written
    result: int


@dataclass(frozen=True, eq=False)
class Linear:
    """All of a program but its activations."""

    style: Style
    request: Layout
    blocks: list[Block]

    @classmethod
    def of(cls, stages: Stages, style: Style) -> "Linear":
        request, blocks = style.request(), []
        writer = Writer(request.ciphertexts, ckks_geometry(2 * style.slots))
        for stage in stages.stages:
            first, written = len(writer.steps), _write_sum(writer, stage, style)
            steps = dict(enumerate(writer.steps[first:], first + 1))
            place_holder = Square(layer=stage.label, sources=(written.value,), count=written.layout.ciphertexts)
            writer.value[stage.name] = writer.add(place_holder)
            blocks.append(Block(stage, steps, written, writer.value[stage.name]))
        return cls(style, request, blocks)

    def draft(self, ways: Mapping[str, Way], input_order: Indices) -> Draft:
        """The program with a way for each stage that has a curve."""
        style, new, phases = self.style, {0: 0}, []  # `new` renumbers the values
        slots, lanes = style.slots, style.lanes
        writer = Writer(self.request.ciphertexts, ckks_geometry(2 * slots))
        for block in self.blocks:
            for old, step in block.steps.items():
                new[old] = writer.add(replace(step, sources=tuple(new[source] for source in step.sources)))
            stage, layout, value = block.stage, block.written.layout, new[block.written.value]
            note = f"{layout.ciphertexts} ct"
            if way := ways.get(stage.name):
                channel = np.arange(stage.sum.shape[0]).repeat(len(stage.sum.bias) // stage.sum.shape[0])
                slot_channels = np.append(channel, EMPTY)[layout.contents(slots)[:, :lanes]]
                own = Slots(writer, stage.label, slot_channels, style.clears)
                if isinstance(way, Bootstrapped):
                    period = way.basis.period
                    value = writer.add(Bootstrap(**own.fields(value), period=period, **block.written.convolution))
                    phases.append((value, period, spread(layout, channel, EMPTY, slots, lanes)))
                value, note = way.write(own, value), f"{note}, {way}"
            new[block.result], writer.notes[stage.label] = value, Note(note)
        outputs, ends = lane_addresses(layout, slots, lanes), [value]
        if phases:
            ends.append(alarm.write_total(writer, [alarm.write_powers(writer, *each) for each in phases], lanes))
            outputs, writer.notes[alarm.LABEL] = np.append(outputs, layout.ciphertexts * lanes), Note("1 ct")
        writer.add(Conceal(layer=writer.steps[-1].layer, sources=tuple(ends), count=layout.ciphertexts + bool(phases)))
        inputs = np.append(input_order.ravel(), EMPTY)[self.request.contents(slots)[:, :lanes]]
        return Draft(Packing(slots // lanes, inputs, outputs, side_by_side=True), tuple(writer.steps), writer.notes)


def _write_sum(writer: Writer, stage: Stage, style: Style) -> Written:
    """The lowerings take integers. The first product of their steps is the one that holds the weights."""
    x, first = stage.sum, len(writer.steps)
    integers, shift = fixed_point(np.concatenate([each.weights for each in x.matrices]), WEIGHT_BITS)
    parts = np.split(integers, np.cumsum([len(each.rows) for each in x.matrices])[:-1])
    matrices = tuple(replace(each, weights=part) for each, part in zip(x.matrices, parts, strict=True))
    written = style.write(writer, stage, replace(x, matrices=matrices))
    if written.convolution:
        return written
    product = writer.steps[first]
    assert isinstance(product, Diagonals)
    writer.steps[first], layout = replace(product, shift=shift), written.layout
    bias, shift = fixed_point(np.append(x.bias, 0)[layout.contents(style.slots)[:, : min(layout.period, style.lanes)]])
    step = AddPlain(layer=stage.label, sources=(written.value,), plaintexts=bias, shift=shift)
    return replace(written, value=writer.add(step)) if bias.any() else written
