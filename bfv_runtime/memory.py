"""The memory that a program takes on the native core."""

import os

from bfv_runtime import program
from bfv_runtime.params import EAGER_REQUEST_BYTES, BfvParams
from bfv_runtime.tasks import Agenda, Task, held_levels

_PACKED = 6  # bytes of a residue of a key or a diagonal; any other takes 8
_TENSORS = 16  # that a sum of squares holds at a time
_TABLES = 60  # limbs that SEAL and the core keep for each pair of a plaintext modulus and a prime of q


def installed_bytes() -> int:
    """This machine's memory."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def encoded_bytes(step: program.Diagonals, params: BfvParams) -> int:
    """All diagonals of a step, encoded under every plaintext modulus."""
    return len(step.diagonals) * (step.level + 1) * params.n * _PACKED * len(params.moduli)


def weight_bytes(steps: tuple[program.Step, ...], params: BfvParams) -> int:
    """The diagonals that are encoded ahead of all requests."""
    return sum(encoded_bytes(step, params) for step in steps if isinstance(step, program.Diagonals) and step.stored)


def peak_bytes(steps: tuple[program.Step, ...], agenda: Agenda, params: BfvParams, workers: int) -> int:
    """A server and the request that it runs. It holds the keys as they came, and as the core wants them."""
    request = params.message_bytes(int(agenda.firsts[1]), params.top_level)
    if request > EAGER_REQUEST_BYTES:  # it comes instance by instance, and several workers have one more waiting
        request = request // len(params.moduli) * (workers + (workers > 1))
    tables = _TABLES * len(params.moduli) * len(params.q) * params.n * 8
    keys = params.key_bytes(program.key_levels(steps)) // 8 * (8 + _PACKED)
    return tables + weight_bytes(steps, params) + keys + request + workers * working_bytes(steps, agenda, params)


def working_bytes(steps: tuple[program.Step, ...], agenda: Agenda, params: BfvParams) -> int:
    """The most that one running instance takes at a time, besides its part of the request."""
    running = [_limbs(steps[task.step], task) * params.n * 8 for task in agenda.tasks]
    return agenda.peak([params.ciphertext_bytes(level) for level in held_levels(steps)], running)


def _limbs(step: program.Step, task: Task) -> int:
    """What a task takes besides its sources."""
    level, outputs = step.level, len(task.rows)
    tensor = 3 * (2 * level + 1)
    scratch = 2 * tensor
    if isinstance(step, program.SquareSums):
        scratch = tensor * (_TENSORS + (outputs if len(task.uses) > len(task.reads) else 1))
    if isinstance(step, program.Diagonals):
        for babies, rows in step.rounds[task.rows.start]:
            encoded = 0 if step.stored else sum(map(len, rows.values())) * (level + 1) * _PACKED // 8
            scratch = max(scratch, _baby_limbs(step, babies) + 2 * len(rows) + encoded)
    return outputs * 2 * level + scratch


def _baby_limbs(step: program.Diagonals, babies: list[int]) -> int:
    """With double hoisting no rotation is ever whole: only the digits of its source are, for one prime at a time."""
    if step.hoisting != "double":
        return len(babies) * (2 * step.level + 4)
    rotated = [step.babies[baby][0] for baby in babies if step.babies[baby][1]]
    return len(set(rotated)) * (step.level + 1) + 2 * (len(babies) - len(rotated))
