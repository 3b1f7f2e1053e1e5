"""Count a program's operations on ciphertexts. They are those that the clear back end counts while it runs."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from bfv_runtime import program
from bfv_runtime.tasks import Task


def count_operations(steps: tuple[program.Step, ...], tasks: Iterable[Task]) -> dict[str, int]:
    """For one batch under one plaintext modulus. Operations that do not occur are left out."""
    counts: Counter[str] = Counter()
    for task in tasks:
        counts.update(_of_task(steps[task.step], task))
    return dict(sorted((+counts).items()))


def _of_task(step: program.Step, task: Task) -> dict[str, int]:
    start, stop, outputs = task.rows.start, task.rows.stop, len(task.rows)
    match step:
        case program.Diagonals():
            return {
                "rotations": sum(step.babies[baby][1] != 0 for each in step.rounds[start] for baby in each.babies),
                "plaintext products": sum(map(len, step.rows[start:stop])),
                "additions": _additions(map(len, step.rows[start:stop])),
            }
        case program.RotateSum():
            rows = step.rows[start:stop]
            rotations = sum(rotation != 0 for row in rows for _, rotation in row)
            return {"rotations": rotations, "additions": _additions(map(len, rows))}
        case program.Combine():
            starts, squares = step.starts[start : stop + 1], isinstance(step, program.SquareSums)
            return {
                "scalar products": int(np.count_nonzero(np.abs(step.weights[starts[0] : starts[-1]]) != 1)),
                "additions": _additions(np.diff(starts).tolist()),
                "squares": len(task.reads) * squares,
                "relinearisations": outputs * squares,
            }
        case program.Square():
            return {"squares": outputs, "relinearisations": outputs}
    return {"plaintext additions": outputs}


def _additions(lengths: Iterable[int]) -> int:
    return sum(max(length - 1, 0) for length in lengths)
