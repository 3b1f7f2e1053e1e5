"""The program for goal="latency": one input, spread over the slots. A beam search picks each layer's layout."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bfv_runtime.compiler import costs
from bfv_runtime.compiler.client_packing import Windows, as_laid_out, sole_reader
from bfv_runtime.compiler.diagonals import Schedule, Wires, lower, schedule
from bfv_runtime.compiler.draft import Draft, Writer
from bfv_runtime.compiler.layouts import Layout, compact, following_layouts, fresh_layouts
from bfv_runtime.compiler.stages import Affine, Indices, Squared, Stages
from bfv_runtime.packing import Packing
from fiw.graph import INPUT
from fiw.layers import Conv, SumPool

_BEAM = 3
_SAMPLE = 2**16  # weights per layer by which layouts are compared


@dataclass(frozen=True)
class _Choice:
    """The layouts and schedules of the stages so far."""

    inputs: Indices
    windows: Windows | None
    layouts: dict[str, Layout]
    schedules: dict[str, Schedule]
    cost: float

    def then(self, name: str, plan: Schedule) -> "_Choice":
        layouts, schedules = self.layouts | {name: plan.layout}, self.schedules | {name: plan}
        return replace(self, layouts=layouts, schedules=schedules, cost=self.cost + plan.cost)


def latency_drafts(stages: Stages, n: int) -> list[Draft]:
    """The best program for an input sent as it is, and the best for one sent as windows.

    The second has a larger request but less noise, so which one wins shows only with the parameters.
    """
    starts = [list(_plain_starts(stages, n)), list(_window_starts(stages, n))]
    return [_write(stages, _search(stages, beam, n), n) for beam in starts if beam]


def _plain_starts(stages: Stages, n: int) -> Iterator[_Choice]:
    for layout in fresh_layouts(np.ones(math.prod(stages.input_shape), dtype=bool), stages.input_shape, n):
        yield _Choice(as_laid_out(layout, n), None, {INPUT: layout}, {}, costs.transfer(layout.ciphertexts))


def _window_starts(stages: Stages, n: int) -> Iterator[_Choice]:
    if (stage := sole_reader(stages)) is not None:
        for target in fresh_layouts(stage.kept, stage.shape, n):
            if (windows := Windows.pack(stage, target, n)) is not None:
                start = _Choice(windows.inputs, windows, {}, {}, costs.transfer(len(windows.inputs)))
                yield start.then(stage.name, schedule(windows.wires, target, n))


def _search(stages: Stages, beam: list[_Choice], n: int) -> _Choice:
    for stage in stages.stages:
        if isinstance(stage, Squared):
            beam = [_squared(choice, stage) for choice in beam]
        elif stage.name not in beam[0].schedules:
            sample = _sampled(stage)
            beam = _best([option for choice in beam for option in _options(choice, sample, n)], stage.name)
    return min(beam, key=lambda choice: choice.cost + costs.transfer(choice.layouts[stages.result].ciphertexts))


def _squared(choice: _Choice, stage: Squared) -> _Choice:
    layout = choice.layouts[stage.source]
    cost = choice.cost + costs.squares(layout.ciphertexts)
    return replace(choice, layouts=choice.layouts | {stage.name: layout}, cost=cost)


def _options(choice: _Choice, stage: Affine, n: int) -> Iterator[_Choice]:
    targets: Iterator[Layout] = iter([compact(stage.kept, n)])
    if stage.sources:
        stride = stage.layer.stride if isinstance(stage.layer, Conv | SumPool) else (1, 1)
        source = choice.layouts[stage.sources[0]]
        targets = following_layouts(stage.kept, stage.shape, n, source, stage.input_shape, stride)
    for target in targets:
        yield choice.then(stage.name, schedule(_wires(stage, choice, target, n), target, n))


def _best(options: list[_Choice], name: str) -> list[_Choice]:
    """The cheapest choices that differ in their last layout. One on a grid stays too: it pays off in later layers."""
    distinct: dict[object, _Choice] = {}
    for option in sorted(options, key=lambda choice: choice.cost):
        layout = option.layouts[name]
        distinct.setdefault((layout.address.tobytes(), layout.period, layout.image), option)
    ranked = list(distinct.values())
    on_grids = [place for place, choice in enumerate(ranked) if choice.layouts[name].image is not None]
    return [choice for place, choice in enumerate(ranked) if place < _BEAM or place in on_grids[:1]]


def _sampled(stage: Affine) -> Affine:
    rng, matrices = np.random.default_rng(0), []
    for matrix in stage.matrices:
        chosen = rng.integers(len(matrix.rows), size=_SAMPLE) if len(matrix.rows) > _SAMPLE else slice(None)
        matrices.append(replace(matrix, rows=matrix.rows[chosen], columns=matrix.columns[chosen]))
    return replace(stage, matrices=tuple(matrices))


def _wires(stage: Affine, choice: _Choice, target: Layout, n: int) -> Wires:
    if choice.windows is not None and stage.sources == (INPUT,):
        return choice.windows.wires
    parts, first = [np.zeros((3, 0), dtype=np.int64)], 0
    for matrix in stage.matrices:
        source = choice.layouts[matrix.source]
        periods = np.full(len(matrix.rows), source.period)
        parts.append(np.stack([first * n + source.address[matrix.columns], target.address[matrix.rows], periods]))
        first += source.ciphertexts
    return Wires(*np.concatenate(parts, axis=1))


def _write(stages: Stages, choice: _Choice, n: int) -> Draft:
    writer = Writer(len(choice.inputs))
    for stage in stages.stages:
        if isinstance(stage, Squared):
            writer.square(stage)
            continue
        plan = choice.schedules[stage.name]
        sources = tuple(writer.value[source] for source in stage.sources)
        weights = np.concatenate([np.zeros(0, dtype=np.int64), *(matrix.weights for matrix in stage.matrices)])
        wires = _wires(stage, choice, plan.target, n)
        for step in lower(stage.name, sources, len(writer.steps) + 1, wires, weights, plan, n):
            writer.add(step)
        layout = plan.layout
        bias = np.zeros((layout.ciphertexts, layout.period), dtype=object)
        bias[np.divmod(layout.address[stage.kept], n)] = stage.bias[stage.kept]
        writer.bias(stage.name, bias)
    return writer.finish(stages.result, n, Packing(1, choice.inputs, choice.layouts[stages.result].address))
