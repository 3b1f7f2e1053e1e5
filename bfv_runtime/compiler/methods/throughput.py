"""The program for goal="throughput": a ciphertext for each value, and an input in each slot. Weights are scalars.

Values are numbered position by position, so a tile holds the channels of a few positions, which read the same window.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, assert_never

import numpy as np

from bfv_runtime.compiler.frontend import Frontend
from bfv_runtime.compiler.frontend.stages import Affine, Indices, Squared, Stages, inputs_in_reach
from bfv_runtime.compiler.layouts import distinct
from bfv_runtime.compiler.lowering.base import Context, Costs
from bfv_runtime.compiler.lowering.draft import Draft, Note, Writer
from bfv_runtime.compiler.methods.base import BaseMethod
from bfv_runtime.program import Combine, SquareSums
from bfv_runtime.program.packing import Packing
from fiw.graph import INPUT

_LEVEL = 3  # at which the ways to run a layer are compared
_TILE = range(32, 257)  # outputs
_MAX_GAIN = 2**31  # of a sum of squares; half of the native core's limit
_LAYOUT = "a ciphertext per value"


class _Move(NamedTuple):
    """A stage. If the square that feeds it is given, that is relinearised only after the stage's sums."""

    first: int  # the index of the first stage that it covers
    cost: float
    stage: Affine | Squared
    square: Squared | None = None


class Throughput(BaseMethod):
    def programs(self, frontend: Frontend, context: Context) -> list[Draft]:
        result, size = frontend.stages.result, math.prod(frontend.stages.input_shape)
        sent = reached if len(reached := inputs_in_reach(frontend.net)) else np.arange(1)  # a request is never empty
        writer, place = Writer(len(sent), context.geometry), {INPUT: np.searchsorted(sent, np.arange(size))}
        tile_starts = {INPUT: tuple(range(_TILE.start, len(sent), _TILE.start))}
        for *_, stage, square in _cheapest(frontend, context.costs.at(_LEVEL)):
            if isinstance(stage, Squared):
                place[stage.name], tile_starts[stage.name] = place[stage.source], tile_starts[stage.source]
                writer.square(stage, _LAYOUT, tile_starts[stage.name])
                continue
            place[stage.name], tile_starts[stage.name] = _numbering(stage)
            sources = (square.source,) if square else stage.sources
            entries, first, values = [np.zeros((3, 0), np.int64)], 0, tuple(writer.value[each] for each in sources)
            for source, matrix in zip(sources, stage.matrices, strict=True):
                columns = first + place[source][matrix.columns]
                entries.append(np.stack([place[stage.name][matrix.rows], columns, matrix.weights]))
                first += writer.ciphertexts[writer.value[source]]
            biases = np.zeros(stage.kept.sum(), dtype=object)
            biases[place[stage.name][stage.kept]] = stage.bias[stage.kept]
            kind, label = (SquareSums, f"{square.name}+{stage.label}") if square else (Combine, stage.label)
            step = kind.of(np.concatenate(entries, axis=1), biases, label, values)
            writer.value[stage.name] = writer.add(replace(step, tile_starts=tile_starts[stage.name]))
            writer.notes[label] = Note(_LAYOUT, stage.zero_products, int((~stage.kept).sum()))
        return [writer.finish(result, Packing(context.slots, sent[:, None], place[result]))]


def _cheapest(frontend: Frontend, costs: Costs) -> tuple[_Move, ...]:
    """The cheapest way to fuse the layers, and to place the relinearisations."""
    stages, values = frontend.stages, {INPUT: math.prod(frontend.stages.input_shape)}
    best: list[tuple[float, tuple[_Move, ...]]] = [(0.0, ())]  # for each number of stages
    for index, stage in enumerate(stages.stages):
        match stage:
            case Squared():
                values[stage.name] = count = values[stage.source]
                moves = [_Move(index, costs.squares(count, count), stage)]
            case Affine():
                values[stage.name] = int(stage.kept.sum())
                moves = [move for first, run in frontend.runs[index] for move in _moves(stages, first, run, costs)]
            case _:
                assert_never(stage)
        totals = [(best[move.first][0] + move.cost, (*best[move.first][1], move)) for move in moves]
        best.append(min(totals, key=lambda total: total[0]))
    return best[-1][1]


def _moves(stages: Stages, first: int, stage: Affine, costs: Costs) -> Iterator[_Move]:
    """The stage alone, and together with the square before it where that is possible."""
    (place, tile_starts), outputs, weights = _numbering(stage), int(stage.kept.sum()), stage.weights
    tile, size = np.searchsorted(tile_starts, place, side="right"), math.prod(stage.input_shape)
    reads = sum(len(distinct(tile[matrix.rows] * size + matrix.columns)) for matrix in stage.matrices)
    yield _Move(first, costs.scalars(weights, reads + outputs), stage)
    if first and isinstance(square := stages.stages[first - 1], Squared) and stages.feeds_only(first - 1, stage):
        gain = np.bincount(stage.matrices[0].rows, np.abs(weights)).max()
        if gain < _MAX_GAIN:
            yield _Move(first - 1, costs.square_sums(reads, weights, outputs), stage, square)


def _numbering(stage: Affine) -> tuple[Indices, tuple[int, ...]]:
    """The ciphertext of each kept value, and the first ciphertext of each tile but the first."""
    kept = stage.kept.reshape(stage.shape[0], -1).T
    tile_starts, start = [], 0
    for end in np.cumsum(kept.sum(axis=1)).tolist():
        while end - start >= _TILE.start:
            tile_starts.append(start := min(end, start + _TILE[-1]))
    return (np.cumsum(kept) - 1).reshape(kept.shape).T.ravel(), tuple(cut for cut in tile_starts if cut < kept.sum())
