"""For one program, the plaintext moduli, q and levels under which its noise stays within the budget."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice

from bfv_runtime.compiler.bfv.noise import MARGIN_BITS, NoiseModel
from bfv_runtime.compiler.lowering import costs
from bfv_runtime.compiler.lowering.draft import Draft
from bfv_runtime.compiler.options import Options
from bfv_runtime.errors import NoiseError, ParameterError
from bfv_runtime.program import Step
from bfv_runtime.program.schedule import held_levels
from bfv_runtime.schemes.bfv import NATIVE_PRIME_BITS, BfvParams, check_primes
from bfv_runtime.schemes.security import MAX_Q_BITS
from fiw.crt import MAX_MODULUS_BITS, choose_moduli
from fiw.primes import primes_below, primes_from

_SMALLEST_MODULUS_BITS = 16  # the first batching primes lie near 2^16
_SMALLEST_SPECIAL_BITS = 20
_QUIETER = {"n": "a larger n", "q": "a longer q", "moduli": "smaller moduli"}  # by the option that a user fixed

Primes = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Fit:
    """A draft with its parameters, its steps with their levels, and the budget that is left after each."""

    draft: Draft
    params: BfvParams
    steps: tuple[Step, ...]
    budgets: list[float]

    @cached_property
    def step_costs(self) -> list[float]:
        """The server's work on each step of one instance."""
        held, request = held_levels(self.steps), self.draft.packing.request_ciphertexts
        found = [
            costs.by_level(step, reads)(step.level) + costs.switching(step.outputs, step.level, level)
            for step, reads, level in zip(self.steps, self.draft.reads, held[1:], strict=True)
        ]
        found[0] += costs.loading(request, self.params.top_level)
        return found

    @property
    def cost(self) -> float:
        """The server's and the client's work per input, comparable between ring degrees."""
        params, packing = self.params, self.draft.packing
        client = costs.transfer(packing.request_ciphertexts, params.top_level)
        client += costs.transfer(packing.response_ciphertexts, self.steps[-1].level)
        return (
            len(params.moduli) * (sum(self.step_costs) + client) * params.n * math.log2(params.n) / packing.batch_size
        )


@dataclass(frozen=True)
class Candidates:
    """The parameters that are open to a ring degree: the sets of plaintext moduli, and q if a user fixed it."""

    n: int
    modulus_sets: list[Primes]
    q: Primes | None
    fixed: tuple[str, ...] = ()  # the names of the parameters that a user fixed

    @classmethod
    def of(cls, n: int, width_bits: int, options: Options) -> "Candidates":
        """Raises ParameterError if what the user fixed is unusable, insecure or too narrow at this degree."""
        q = None if options.q is None else _as_primes(options.q, n, options.moduli or ())
        if options.moduli is None:
            sets = [_beside(moduli, q or (), n) for moduli in _modulus_sets(width_bits, n)]
        else:
            sets = [tuple(sorted(_as_primes(options.moduli, n, q or ())))]
            check_primes(sets[0], n)
            if math.prod(sets[0]) <= 2**width_bits:
                raise ParameterError(
                    f"the plaintext moduli hold {math.prod(sets[0]).bit_length() - 1} bits and the logits need "
                    f"{width_bits}, so they could wrap; add a modulus, or pick larger ones"
                )
        if q is not None:
            BfvParams(n, q, sets[0])
        return cls(n, sets, q, tuple(name for name in _QUIETER if getattr(options, name)))


def fits(draft: Draft, candidates: Candidates) -> list[Fit]:
    """One or two for each set of moduli. Raises NoiseError if there is none."""
    model, found = NoiseModel(draft.n, draft.steps), list[Fit]()
    fewest = 1  # data primes; a larger t never does with fewer
    for moduli in candidates.modulus_sets:
        try:
            chains = _quiet_chains(model, moduli, fewest, candidates)
        except NoiseError:
            if not found:
                raise
            break
        fewest = len(chains[0]) - 1
        for q in chains:
            levels = _lowest_levels(model, q, moduli[-1])
            steps = tuple(replace(step, level=level) for step, level in zip(draft.steps, levels, strict=True))
            found.append(Fit(draft, BfvParams(draft.n, q, moduli), steps, model.budgets(q, moduli[-1], levels)))
    return found


def _as_primes(given: Primes, n: int, taken: Primes) -> Primes:
    """A number up to 60 stands for the largest unused batching prime with that many bits."""
    primes: list[int] = []
    for value in given:
        if value <= MAX_MODULUS_BITS:
            free = (p for p in primes_below(2**value, n) if p not in (*given, *taken, *primes))
            if (prime := next(free, 0)).bit_length() != value:
                raise ParameterError(f"there is no further prime of {value} bits for n={n}; ask for more bits")
            value = prime
        primes.append(value)
    return tuple(primes)


def _beside(moduli: Primes, q: Primes, n: int) -> Primes:
    return tuple(islice((p for p in primes_from(moduli[0], n) if p not in q), len(moduli)))


@cache
def _modulus_sets(width_bits: int, n: int) -> list[Primes]:
    """From many small moduli, which each cost an instance, to a few large ones, which leave little noise budget.

    Small batching primes are scarce, so past some count more moduli are no smaller. Such sets are left out.
    """
    sets: list[Primes] = []
    for count in sorted({math.ceil(width_bits / bits) for bits in range(_SMALLEST_MODULUS_BITS, NATIVE_PRIME_BITS)}):
        moduli = choose_moduli(width_bits, n, count)
        if not sets or moduli[-1] < sets[-1][-1]:
            sets.append(moduli)
    return sets[::-1]


def _quiet_chains(model: NoiseModel, moduli: Primes, fewest: int, candidates: Candidates) -> list[Primes]:
    """The shortest q, of `fewest` data primes or more, under which the noise stays within the budget, and the next.

    One prime more can pay, by allowing a larger special one; two cannot.
    """
    n, fixed, chains = model.n, candidates.q, []
    nearest = [-math.inf] * len(model.steps)  # the budgets of the quietest attempt
    for top in [len(fixed) - 1] if fixed else range(fewest, math.ceil(MAX_Q_BITS[n] / NATIVE_PRIME_BITS) + 1):
        tried = [fixed] if fixed else _chains(n, top, moduli)
        attempts = ((model.budgets(q, moduli[-1], [top] * len(nearest)), q) for q in tried)
        budgets, q = max(attempts, key=lambda attempt: attempt[0][-1])
        nearest = max(nearest, budgets, key=lambda candidate: sum(bits >= MARGIN_BITS for bits in candidate))
        if budgets[-1] >= MARGIN_BITS:
            chains.append(q)
        if len(chains) == 2:
            break
    if not chains:
        step = next(step for step, bits in zip(model.steps, nearest, strict=True) if bits < MARGIN_BITS)
        raise _too_deep(step.layer, candidates)
    return chains


def _too_deep(layer: str, candidates: Candidates) -> NoiseError:
    """Where a user fixed parameters, the remedy lies in those and not in the network."""
    q_bits = math.prod(candidates.q).bit_length() if candidates.q else MAX_Q_BITS[candidates.n]
    which, remedy = "128-bit", "remove a square or another layer before it"
    if candidates.fixed:
        changes = " or ".join(_QUIETER[name] for name in candidates.fixed)
        which, remedy = "these", f"give {changes}, or fix no parameters"
    return NoiseError(
        f"{layer}: the network is too deep for {which} parameters: at n={candidates.n} with {q_bits} bits of q, "
        f"less than {MARGIN_BITS} bits of noise budget are left here; {remedy}"
    )


def _chains(n: int, count: int, moduli: Primes) -> Iterator[Primes]:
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
def _largest_primes(bits: int, n: int, count: int) -> Primes:
    return tuple(islice(primes_below(2**bits, n), count))


def _lowest_levels(model: NoiseModel, q: Primes, t: int) -> list[int]:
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
