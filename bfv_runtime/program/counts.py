"""Count a program's operations on ciphertexts."""

from collections import Counter
from collections.abc import Iterable

from bfv_runtime.program.schedule import Task
from bfv_runtime.program.steps import Step


def count_operations(steps: tuple[Step, ...], tasks: Iterable[Task]) -> dict[str, int]:
    """The operations of `tasks`, for one batch under one plaintext modulus. Those that do not occur are left out."""
    counts: Counter[str] = Counter()
    for task in tasks:
        counts.update(steps[task.step].counts(task.tile))
    return dict(sorted((+counts).items()))
