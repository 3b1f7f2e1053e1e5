"""Check a lowering that is not ours by running its steps on random numbers, modulo 2^64.

The steps are linear, so a wrong one shows on all but a vanishing share of inputs. Unused slots hold random leftovers.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import assert_never

import numpy as np

from bfv_runtime.compiler.frontend.stages import Affine, Indices
from bfv_runtime.compiler.layouts import Layout
from bfv_runtime.compiler.lowering.draft import Writer
from bfv_runtime.errors import ParameterError
from bfv_runtime.program import AddPlain, CkksOnly, Combine, Conceal, Diagonals, RotateSum, Square, SquareSums, Step
from bfv_runtime.program.packing import EMPTY
from bfv_runtime.schemes.geometry import SlotGeometry
from fewbits_base.arrays import within
from fiw.graph import INPUT

_REMEDY = "give by_diagonals() the stage, sources and context that options() got, and let it choose the folds"


def check_steps(writer: Writer, first: int, stage: Affine, layouts: dict[str, Layout], request: Indices) -> None:
    """Refuse the steps from `first` on, unless they leave the stage's outputs, less the bias, in its layout."""
    geometry, slots, rng = writer.geometry, writer.geometry.slots, np.random.default_rng(0)
    layouts[stage.name].check(stage.label, stage.kept, slots)
    error = ParameterError(f"{stage.label}: the method's lowering does not compute this layer; {_REMEDY}")
    expected, held = np.zeros(len(stage.kept), dtype=np.int64), {}
    for matrix in stage.matrices:
        places = request if matrix.source == INPUT else layouts[matrix.source].contents(slots)
        tensor = rng.integers(2**63, size=max(places.max(), matrix.columns.max()) + 1)
        np.add.at(expected, matrix.rows, matrix.weights * tensor[matrix.columns])
        unused = 0 if matrix.source == INPUT else rng.integers(2**63, size=places.shape)
        held[writer.value[matrix.source]] = np.where(places == EMPTY, unused, tensor[places])
    for value, step in enumerate(writer.steps[first:], start=first + 1):
        operands = [each for source in step.sources for each in held.get(source, ())]
        is_sound = step.is_sound(len(operands)) and within(step.keys, 1, min(geometry.swap + 1, slots))
        rows = _terms(step, operands, geometry) if is_sound and held.keys() >= set(step.sources) else []
        if not rows:
            raise error
        held[value] = np.array([sum(row, np.zeros(slots, np.int64)) for row in rows])
    found, places = held.get(writer.value[stage.name], expected[:0]), layouts[stage.name].contents(slots)
    if found.shape != places.shape or (found != expected[places])[places != EMPTY].any():
        raise error


def _terms(step: Step, operands: list[Indices], geometry: SlotGeometry) -> list[Iterator[Indices]]:
    """The terms of each output of a step. A step that no linear layer may have gives no outputs."""
    match step:
        case Diagonals() if not step.polynomials and geometry.slots % step.diagonals.shape[1] == 0:
            babies = [geometry.rotated(operands[source], rotation) for source, rotation in step.babies]
            copies = geometry.slots // step.diagonals.shape[1]
            return [(babies[baby] * np.tile(step.diagonals[at], copies) for baby, at in row) for row in step.rows]
        case RotateSum():
            return [(geometry.rotated(operands[source], rotation) for source, rotation in row) for row in step.rows]
        case Combine() if not step.biases.any():
            return [(operands[step.columns[k]] * step.weights[k] for k in range(*r)) for r in pairwise(step.starts)]
        case Diagonals() | Combine() | SquareSums() | AddPlain() | Square() | Conceal():
            return []
        case CkksOnly():
            raise AssertionError("that step is CKKS's alone")
        case _:
            assert_never(step)
