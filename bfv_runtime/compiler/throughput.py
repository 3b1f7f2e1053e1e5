"""The program for goal="throughput": a ciphertext for each value, and an input in each slot. Weights are scalars."""

import math

import numpy as np

from bfv_runtime.compiler.draft import Draft, Writer
from bfv_runtime.compiler.stages import Squared, Stages
from bfv_runtime.packing import Packing
from bfv_runtime.program import Combine
from fiw.graph import INPUT


def throughput_drafts(stages: Stages, n: int) -> list[Draft]:
    """There is no layout to choose, so there is one draft."""
    size = math.prod(stages.input_shape)
    writer = Writer(size)
    place = {INPUT: np.arange(size)}  # the ciphertext of each value that is kept
    for stage in stages.stages:
        if isinstance(stage, Squared):
            place[stage.name] = place[stage.source]
            writer.square(stage)
            continue
        place[stage.name] = np.cumsum(stage.kept) - 1
        entries, first = [np.zeros((3, 0), dtype=np.int64)], 0
        for matrix in stage.matrices:
            columns = first + place[matrix.source][matrix.columns]
            entries.append(np.stack([place[stage.name][matrix.rows], columns, matrix.weights]))
            first += writer.ciphertexts[matrix.source]
        rows, columns, weights = np.concatenate(entries, axis=1)
        order = np.argsort(rows, kind="stable")
        starts = np.searchsorted(rows[order], np.arange(stage.kept.sum() + 1))
        sources = tuple(writer.value[source] for source in stage.sources)
        writer.add(
            Combine(layer=stage.name, sources=sources, starts=starts, columns=columns[order], weights=weights[order])
        )
        writer.bias(stage.name, stage.bias[stage.kept, None])
    return [writer.finish(stages.result, n, Packing(n, np.arange(size)[:, None], place[stages.result]))]
