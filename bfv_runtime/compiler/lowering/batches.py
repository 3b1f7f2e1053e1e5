"""Several inputs in each ciphertext. A program for one input in a small ring becomes one for a batch in a large ring.

Each slot of the small ring becomes a lane, with one slot for each input. A rotation by whole lanes keeps them apart:

    small    | x0          | x1          | ...
    large    | a0 b0 c0 d0 | a1 b1 c1 d1 | ...
"""

from dataclasses import replace
from typing import assert_never

import numpy as np

from bfv_runtime import program
from bfv_runtime.compiler.lowering.diagonals import MAX_DIAGONAL_SLOTS
from bfv_runtime.compiler.lowering.draft import Draft, Sketch
from fewbits_base.errors import CapacityError


def interleaved(outline: Draft | Sketch, batch_size: int) -> Draft | Sketch:
    """The program for `batch_size` inputs, in a ring of that many times the slots."""
    return _draft(outline, batch_size) if isinstance(outline, Draft) else _sketch(outline, batch_size)


def _draft(draft: Draft, batch_size: int) -> Draft:
    steps = tuple(_with_plaintexts(_with_rotations(step, batch_size), batch_size) for step in draft.steps)
    return Draft(replace(draft.packing, batch_size=batch_size), steps, draft.notes)


def _sketch(sketch: Sketch, batch_size: int) -> Sketch:
    steps = tuple(_with_rotations(step, batch_size) for step in sketch.steps)
    return Sketch(replace(sketch.packing, batch_size=batch_size), steps, lambda: _draft(sketch.in_full(), batch_size))


def _with_rotations(step: program.Step, factor: int) -> program.Step:
    match step:
        case program.Diagonals():
            if step.diagonals.size * factor > MAX_DIAGONAL_SLOTS:
                raise CapacityError(
                    f"{step.layer}: it needs {len(step.diagonals):,} diagonals for such a batch, too many to store; "
                    "give a smaller batch_size, or goal='throughput'"
                )
            return replace(step, babies=tuple((source, rotation * factor) for source, rotation in step.babies))
        case program.RotateSum():
            rows = tuple(tuple((source, rotation * factor) for source, rotation in row) for row in step.rows)
            return replace(step, rows=rows)
        case program.Combine() | program.SquareSums() | program.AddPlain() | program.Square() | program.Conceal():
            return step
        case program.CkksOnly():
            raise AssertionError("that step is CKKS's alone")
        case _:
            assert_never(step)


def _with_plaintexts(step: program.Step, factor: int) -> program.Step:
    if isinstance(step, program.Diagonals):
        return replace(step, diagonals=np.repeat(step.diagonals, factor, axis=1))
    if isinstance(step, program.AddPlain):
        return replace(step, plaintexts=np.repeat(step.plaintexts, factor, axis=1))
    return step
