"""The memory that a program takes on the native core."""

from typing import assert_never

from bfv_runtime import program
from bfv_runtime.plan.sizes import EAGER_REQUEST_BYTES
from bfv_runtime.program.schedule import Schedule, Task, held_levels
from bfv_runtime.schemes.bfv import RESIDUE_BYTES, BfvParams
from bfv_runtime.schemes.keyswitch import KeySwitchBasis

_TENSORS = 16  # products of two ciphertexts that a sum of squares holds at a time
_TABLES = 60  # limbs that SEAL and the core keep for each pair of a plaintext modulus and a prime of q


def encoded_bytes(step: program.Diagonals, params: BfvParams) -> int:
    """The memory of all diagonals of a step, encoded under every plaintext modulus."""
    return len(step.diagonals) * params.basis.raised_limbs(step.level) * params.n * RESIDUE_BYTES * len(params.moduli)


def weight_bytes(steps: tuple[program.Step, ...], params: BfvParams) -> int:
    """The memory of the diagonals that are encoded ahead of all requests."""
    return sum(encoded_bytes(step, params) for step in steps if isinstance(step, program.Diagonals) and step.stored)


def peak_bytes(
    steps: tuple[program.Step, ...], schedule: Schedule, params: BfvParams, workers: int, seeded: bool = True
) -> int:
    """The memory of a server and its request. It holds the keys as they came, which is only their first halves if they
    are `seeded`, and all of them as the core wants them.
    """
    request = len(params.moduli) * int(schedule.offsets[1]) * params.ciphertext_bytes(params.top_level)
    if request > EAGER_REQUEST_BYTES:  # it comes instance by instance, and several workers have one more waiting
        request = request // len(params.moduli) * (workers + (workers > 1))
    tables = _TABLES * len(params.moduli) * len(params.q) * params.n * 8
    keys = params.key_bytes(program.key_levels(steps)) // 8 * ((4 if seeded else 8) + RESIDUE_BYTES)
    return tables + weight_bytes(steps, params) + keys + request + workers * working_bytes(steps, schedule, params)


def working_bytes(steps: tuple[program.Step, ...], schedule: Schedule, params: BfvParams) -> int:
    """The most memory that one running instance takes at a time, besides its part of the request."""
    running = [_limbs(steps[task.step], task, params.basis) * params.n * 8 for task in schedule.tasks]
    first, *levels = held_levels(steps)
    held = (_output_limbs(step) if at == step.level else 2 * at for step, at in zip(steps, levels, strict=True))
    return schedule.peak([limbs * params.n * 8 for limbs in (2 * first, *held)], running)


def _output_limbs(step: program.Step) -> int:
    """A rotation's result also holds its first polynomial raised, until another kind of step reads it."""
    return 2 * step.level + (step.level + 1) * isinstance(step, program.Diagonals | program.RotateSum)


def _limbs(step: program.Step, task: Task, basis: KeySwitchBasis) -> int:
    """The limbs that a task takes besides its sources."""
    level, outputs = step.level, len(task.tile)
    tensor = 3 * (2 * level + 1)
    scratch = 2 * tensor
    match step:
        case program.SquareSums():
            scratch = tensor * (_TENSORS + (outputs if len(task.uses) > len(task.reads) else 1))
        case program.Diagonals():
            for babies, rows in step.rounds[task.tile.start]:
                encoded = 0 if step.stored else sum(map(len, rows.values())) * (8 + RESIDUE_BYTES) // 8
                scratch = max(scratch, _baby_limbs(step, babies, basis) + 2 * len(rows) + encoded)
        case program.RotateSum() | program.Combine() | program.AddPlain() | program.Square() | program.Conceal():
            pass
        case program.CkksOnly():
            raise AssertionError("that step is CKKS's alone")
        case _:
            assert_never(step)
    return outputs * _output_limbs(step) + scratch


def _baby_limbs(step: program.Diagonals, babies: list[int], basis: KeySwitchBasis) -> int:
    """With double hoisting no rotation is ever whole: only the digits of its source are, for one prime at a time."""
    if step.hoisting != "double":
        return len(babies) * (3 * step.level + 4)
    rotated = [step.babies[baby][0] for baby in babies if step.babies[baby][1]]
    return len(set(rotated)) * (basis.digits(step.level) + 1) + 2 * (len(babies) - len(rotated))
