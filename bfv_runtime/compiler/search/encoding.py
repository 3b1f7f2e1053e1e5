"""Trade a server's time for its memory, by encoding weights as they are needed and not ahead of all requests."""

from dataclasses import replace

from bfv_runtime.compiler.bfv.parameters import Candidate
from bfv_runtime.plan import memory
from bfv_runtime.program import Diagonals, Step

_ROUND_SIZES = (512, 64, 16)  # diagonals that are encoded at a time


def with_less_memory(candidate: Candidate, excess: float) -> Candidate | None:
    """The candidate with one more layer's weights encoded as needed: the least that save `excess` bytes, or else the
    largest. Once none is stored, with fewer at a time; and then None.
    """
    products = [step for step in candidate.steps if isinstance(step, Diagonals) and len(step.diagonals)]
    changed: dict[Step, Step]
    if stored := {step: memory.encoded_bytes(step, candidate.params) for step in products if step.stored}:
        wanted = min(excess, max(stored.values()))
        step = min((step for step in stored if stored[step] >= wanted), key=stored.__getitem__)
        changed = {step: replace(step, stored=False, round_size=step.round_size or _ROUND_SIZES[0])}
    else:
        now = max((step.round_size or 0 for step in products), default=0)
        if (size := next((size for size in _ROUND_SIZES if size < now), None)) is None:
            return None
        changed = {step: replace(step, round_size=min(size, step.round_size or size)) for step in products}
    return replace(candidate, steps=tuple(changed.get(step, step) for step in candidate.steps))
