"""The program for goal="throughput": a ciphertext for each value, and an input in each slot. Weights are scalars.

Values are numbered position by position, so a tile holds the channels of a few positions, which read the same window.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from bfv_runtime.compiler.frontend.fusion import Fusions
from bfv_runtime.compiler.frontend.stages import Affine, Indices, Squared, Stages
from bfv_runtime.compiler.lowering import costs
from bfv_runtime.compiler.lowering.draft import Draft, Note, Writer
from bfv_runtime.program import Combine, SquareSums
from bfv_runtime.program.packing import Packing
from fiw.graph import INPUT

_LEVEL = 3  # at which the ways to run a layer are compared
_TILE = range(32, 257)  # outputs
_MAX_GAIN = 2**31  # of a sum of squares; half of the native core's limit


@dataclass(frozen=True)
class _Move:
    """A stage. If the square that feeds it is given, that is relinearised only after the stage's sums."""

    stage: Affine | Squared
    square: Squared | None = None


def throughput_draft(fusions: Fusions, n: int) -> Draft:
    """The cheapest way to fuse the layers, and to place the relinearisations."""
    stages, size = fusions.stages, math.prod(fusions.stages.input_shape)
    writer = Writer(size)
    place, tile_starts = {INPUT: np.arange(size)}, {INPUT: tuple(range(_TILE.start, size, _TILE.start))}
    for move in _cheapest(fusions):
        stage = move.stage
        if isinstance(stage, Squared):
            place[stage.name], tile_starts[stage.name] = place[stage.source], tile_starts[stage.source]
            writer.value[stage.name] = writer.square(stage.name, writer.value[stage.source], tile_starts[stage.name])
            writer.notes[stage.name] = Note("a ciphertext per value")
            continue
        place[stage.name], tile_starts[stage.name] = _numbering(stage)
        sources = (move.square.source,) if move.square else stage.sources
        entries, first = [np.zeros((3, 0), dtype=np.int64)], 0
        for source, matrix in zip(sources, stage.matrices, strict=True):
            columns = first + place[source][matrix.columns]
            entries.append(np.stack([place[stage.name][matrix.rows], columns, matrix.weights]))
            first += writer.ciphertexts[writer.value[source]]
        biases = np.zeros(stage.kept.sum(), dtype=object)
        biases[place[stage.name][stage.kept]] = stage.bias[stage.kept]
        kind, label = (SquareSums, f"{move.square.name}+{stage.label}") if move.square else (Combine, stage.label)
        step = kind.of(np.concatenate(entries, axis=1), biases, label, tuple(writer.value[each] for each in sources))
        writer.value[stage.name] = writer.add(replace(step, tile_starts=tile_starts[stage.name]))
        writer.notes[label] = Note("a ciphertext per value", stage.zero_products, int((~stage.kept).sum()))
    return writer.finish(stages.result, n, Packing(n, np.arange(size)[:, None], place[stages.result]))


def _cheapest(fusions: Fusions) -> tuple[_Move, ...]:
    stages = fusions.stages
    best: list[tuple[float, tuple[_Move, ...]]] = [(0.0, ())]  # for each number of stages
    for index, stage in enumerate(stages.stages):
        if isinstance(stage, Squared):
            count = _values(stages, stage.source)
            options = [(index, costs.squares(count, count, _LEVEL), _Move(stage))]
        else:
            options = [option for first, run in fusions.ending_at(index) for option in _options(stages, first, run)]
        totals = [(best[first][0] + cost, (*best[first][1], move)) for first, cost, move in options]
        best.append(min(totals, key=lambda total: total[0]))
    return best[-1][1]


def _options(stages: Stages, first: int, stage: Affine) -> list[tuple[int, float, _Move]]:
    """(the first stage that a move covers, its cost, the move)."""
    (place, tile_starts), outputs = _numbering(stage), int(stage.kept.sum())
    tile = np.searchsorted(tile_starts, place, side="right")
    reads = sum(len(np.unique(tile[matrix.rows] << 32 | matrix.columns)) for matrix in stage.matrices)
    sizes = np.abs(np.concatenate([np.zeros(0), *(matrix.weights for matrix in stage.matrices)]))
    small, large = int((sizes <= costs.SMALL_WEIGHT).sum()), int((sizes > costs.SMALL_WEIGHT).sum())
    options = [(first, costs.scalars(small, large, reads + outputs, _LEVEL), _Move(stage))]
    square = stages.stages[first - 1]
    follows = first and isinstance(square, Squared) and stages.feeds_only(first - 1, stage)
    if follows and np.bincount(stage.matrices[0].rows, sizes).max() < _MAX_GAIN:
        assert isinstance(square, Squared)
        options.append((first - 1, costs.square_sums(reads, small, large, outputs, _LEVEL), _Move(stage, square)))
    return options


def _values(stages: Stages, name: str) -> int:
    stage = next((stage for stage in stages.stages if stage.name == name), None)
    if stage is None:
        return math.prod(stages.input_shape)
    return _values(stages, stage.source) if isinstance(stage, Squared) else int(stage.kept.sum())


def _numbering(stage: Affine) -> tuple[Indices, tuple[int, ...]]:
    """The ciphertext of each kept value, and the first ciphertext of each tile but the first."""
    kept = stage.kept.reshape(stage.shape[0], -1).T
    tile_starts, start = [], 0
    for end in np.cumsum(kept.sum(axis=1)).tolist():
        while end - start >= _TILE.start:
            tile_starts.append(start := min(end, start + _TILE[-1]))
    return (np.cumsum(kept) - 1).reshape(kept.shape).T.ravel(), tuple(cut for cut in tile_starts if cut < kept.sum())
