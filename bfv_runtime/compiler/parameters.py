"""For one program, the cheapest plaintext moduli, q and levels under which its noise stays within the budget."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

from bfv_runtime.compiler import costs
from bfv_runtime.compiler.draft import Draft
from bfv_runtime.compiler.noise import MARGIN_BITS, NoiseModel
from bfv_runtime.errors import NoiseError
from bfv_runtime.params import MAX_Q_BITS, NATIVE_PRIME_BITS, BfvParams
from bfv_runtime.program import Step
from fiw.crt import choose_moduli
from fiw.primes import primes_below

_SMALLEST_MODULUS_BITS = 16  # the first batching primes lie near 2^16
_SMALLEST_SPECIAL_BITS = 20


@dataclass(frozen=True)
class Fit:
    """A draft with its parameters, and its steps with their levels."""

    draft: Draft
    params: BfvParams
    steps: tuple[Step, ...]
    budget_bits: int
    cost: float  # per input, comparable between ring degrees


def fit(draft: Draft, width_bits: int) -> Fit:
    """Raises NoiseError if no secure parameters of the draft's ring degree will do."""
    n, model = draft.n, NoiseModel(draft.n, draft.steps)
    step_costs = [costs.by_level(step) for step in draft.steps]
    best: tuple[float, tuple[int, ...], tuple[int, ...], list[int]] | None = None
    fewest = 1  # data primes; a larger t never does with fewer
    for moduli in _modulus_sets(width_bits, n):
        try:
            chains = _quiet_chains(model, moduli, fewest)
        except NoiseError:
            if best is None:
                raise
            break
        fewest = len(chains[0]) - 1
        for q in chains:
            levels = _lowest_levels(model, q, moduli[-1])
            work = sum(cost(level) for cost, level in zip(step_costs, levels, strict=True))
            total = len(moduli) * (work + costs.transfer(draft.packing.request_ciphertexts, len(q) - 1))
            if best is None or total < best[0]:
                best = total, q, moduli, levels
    assert best is not None
    total, q, moduli, levels = best
    steps = tuple(replace(step, level=level) for step, level in zip(draft.steps, levels, strict=True))
    budget_bits = math.floor(model.budgets(q, moduli[-1], levels)[-1])
    return Fit(draft, BfvParams(n, q, moduli), steps, budget_bits, total * n * math.log2(n) / draft.packing.batch_size)


@cache
def _modulus_sets(width_bits: int, n: int) -> list[tuple[int, ...]]:
    """From many small moduli, which each cost an instance, to a few large ones, which leave little noise budget.

    Small batching primes are scarce, so past some count more moduli are no smaller. Such sets are left out.
    """
    sets: list[tuple[int, ...]] = []
    for count in sorted({math.ceil(width_bits / bits) for bits in range(_SMALLEST_MODULUS_BITS, NATIVE_PRIME_BITS)}):
        moduli = choose_moduli(width_bits, n, count)
        if not sets or moduli[-1] < sets[-1][-1]:
            sets.append(moduli)
    return sets[::-1]


def _quiet_chains(model: NoiseModel, moduli: tuple[int, ...], fewest: int) -> list[tuple[int, ...]]:
    """The shortest q, of `fewest` data primes or more, under which the noise stays within the budget, and the next.

    One prime more can pay, by allowing a larger special one; two cannot.
    """
    n, chains = model.n, []
    nearest = [-math.inf] * len(model.steps)  # the budgets of the quietest attempt
    for top in range(fewest, math.ceil(MAX_Q_BITS[n] / NATIVE_PRIME_BITS) + 1):
        attempts = ((model.budgets(q, moduli[-1], [top] * len(nearest)), q) for q in _chains(n, top, moduli))
        budgets, q = max(attempts, key=lambda attempt: attempt[0][-1])
        nearest = max(nearest, budgets, key=lambda candidate: sum(bits >= MARGIN_BITS for bits in candidate))
        if budgets[-1] >= MARGIN_BITS:
            chains.append(q)
        if len(chains) == 2:
            break
    if not chains:
        step = next(step for step, bits in zip(model.steps, nearest, strict=True) if bits < MARGIN_BITS)
        raise NoiseError(
            f"{step.layer}: the network is too deep for 128-bit parameters: at n={n} with {MAX_Q_BITS[n]} bits of q, "
            f"less than {MARGIN_BITS} bits of noise budget are left here; remove a square or another layer before it"
        )
    return chains


def _chains(n: int, count: int, moduli: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Ways to share the bits that security allows between `count` equal data primes and the special one.

    Larger data primes leave more budget at first, and a larger special prime makes rotations spend less of it.
    """
    largest = min(NATIVE_PRIME_BITS, (MAX_Q_BITS[n] - _SMALLEST_SPECIAL_BITS) // count)
    for bits in range(largest, _SMALLEST_SPECIAL_BITS, -1):
        special_bits = min(NATIVE_PRIME_BITS, MAX_Q_BITS[n] - count * bits)
        data = [p for p in _largest_primes(bits, n, count + len(moduli)) if p not in moduli][:count]
        specials = _largest_primes(special_bits, n, count + len(moduli) + 1)
        if special := next((p for p in specials if p not in moduli and p not in data), None):
            yield *data, special
            if special_bits >= bits:
                return


@cache
def _largest_primes(bits: int, n: int, count: int) -> tuple[int, ...]:
    return tuple(islice(primes_below(2**bits, n), count))


def _lowest_levels(model: NoiseModel, q: tuple[int, ...], t: int) -> list[int]:
    """Drop each prime at the earliest step that the noise allows: all later steps then run on fewer limbs."""
    levels, start = [len(q) - 1] * len(model.steps), 0
    for level in range(len(q) - 2, 0, -1):

        def lowered(first: int, level: int = level, levels: list[int] = levels) -> list[int]:
            return levels[:first] + [level] * (len(levels) - first)

        start = bisect_left(
            range(len(levels)), True, start, key=lambda i: model.budgets(q, t, lowered(i))[-1] >= MARGIN_BITS
        )
        levels = lowered(start)
    return levels
