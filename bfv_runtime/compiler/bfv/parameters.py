"""For one program, the plaintext moduli, q and levels under which its noise stays within the budget."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import islice

from bfv_runtime.compiler.bfv.costs import BfvCosts
from bfv_runtime.compiler.bfv.noise import MARGIN_BITS, Ends, NoiseModel
from bfv_runtime.compiler.bfv.trims import transport_for
from bfv_runtime.compiler.lowering.draft import Outline
from bfv_runtime.compiler.options import Options
from bfv_runtime.errors import InsecureError, NoiseError, ParameterError
from bfv_runtime.plan.spec import Transport
from bfv_runtime.program import Step
from bfv_runtime.program.schedule import held_levels
from bfv_runtime.schemes.bfv import NATIVE_PRIME_BITS, BfvParams, bfv_basis, check_primes
from bfv_runtime.schemes.security import MAX_Q_BITS
from fiw.crt import MAX_MODULUS_BITS, choose_moduli
from fiw.primes import primes_below, primes_from

_SMALLEST_MODULUS_BITS = 16  # the first batching primes lie near 2^16
_SMALLEST_SPECIAL_BITS = 20
_QUIETER = {"n": "a larger n", "q": "a longer q", "moduli": "smaller moduli"}  # by the option that a user fixed

Primes = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A program with its parameters, and its steps with their levels."""

    outline: Outline
    params: BfvParams
    steps: tuple[Step, ...]
    model: NoiseModel
    flooding_bits: int = 0

    @cached_property
    def _trimmed(self) -> tuple[Transport, list[float]]:
        return transport_for(self.model, self.params, [step.level for step in self.steps], self.flooding_bits)

    @property
    def transport(self) -> Transport:
        return self._trimmed[0]

    @property
    def budgets(self) -> list[float]:
        """The noise budget that is left after each step."""
        return self._trimmed[1]

    @cached_property
    def step_costs(self) -> list[float]:
        """The server's work on each step of one instance."""
        top, found = BfvCosts(self.params.basis, self.params.top_level), []
        for step, reads, held in zip(self.steps, self.outline.reads, held_levels(self.steps)[1:], strict=True):
            costs = top.at(step.level)
            found.append(costs.step(step, reads) + costs.switching(step.outputs, held))
        found[0] += top.loading(self.outline.packing.request_ciphertexts)
        return found

    @property
    def cost(self) -> float:
        """The server's and the client's work on one batch, in NTTs of the ring's degree."""
        top, packing = BfvCosts(self.params.basis, self.params.top_level), self.outline.packing
        client = top.transfer(packing.request_ciphertexts)
        client += top.at(self.steps[-1].level).transfer(packing.response_ciphertexts)
        return len(self.params.moduli) * (sum(self.step_costs) + client)


@dataclass(frozen=True)
class RingChoices:
    """The parameters that are open to a ring degree: the sets of plaintext moduli, and q if a user fixed it."""

    n: int
    modulus_sets: list[Primes]
    q: Primes | None
    fixed: tuple[str, ...]  # the names of the parameters that a user fixed
    public_key: bool = False
    flooding_bits: int = 0

    @classmethod
    def of(cls, n: int, width_bits: int, options: Options) -> "RingChoices":
        """Raises ParameterError if what the user fixed is unusable, insecure or too narrow at this degree."""
        given = options.keys_of.params.q if options.keys_of else options.q
        q = None if given is None else _as_primes(given, n, options.moduli or ())
        if options.moduli is None:
            sets = [_avoiding(q or (), moduli, n) for moduli in _modulus_sets(width_bits, n)]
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
        fixed = tuple(name for name in _QUIETER if getattr(options, name))
        return cls(n, sets, q, fixed, options.public_key, options.flooding_bits or 0)


def usable_rings(width_bits: int, options: Options) -> dict[int, RingChoices]:
    """The choices at each ring degree that suits what the user fixed, the smallest first."""
    rings, errors, degree = {}, [], options.keys_of.params.n if options.keys_of else options.n
    for n in MAX_Q_BITS if degree is None else [degree]:
        try:
            rings[n] = RingChoices.of(n, width_bits, options)
        except ParameterError as error:
            errors.append(error)
    if not rings:
        # Primes that suit a small ring may not suit a large one. Otherwise the largest ring has the most to allow.
        raise next((error for error in reversed(errors) if isinstance(error, InsecureError)), errors[0])
    return rings


def with_parameters(outline: Outline, ring: RingChoices) -> list[Candidate] | list[NoiseError]:
    """One or two candidates for each set of moduli that leaves enough noise budget, or else the refusal."""
    unflooded, found = NoiseModel(ring.n, outline.steps, Ends(ring.public_key)), list[Candidate]()
    fewest = 1  # data primes; a larger t never does with fewer
    for moduli in ring.modulus_sets:
        model = unflooded.flooded(ring.flooding_bits, len(moduli))
        if isinstance(choices := _shortest_q(model, moduli, fewest, ring), NoiseError):
            return found or [choices]
        fewest = len(choices[0]) - 1
        for params in (BfvParams(ring.n, q, moduli) for q in choices):
            levels = _lowest_levels(model, params)
            steps = tuple(replace(step, level=level) for step, level in zip(outline.steps, levels, strict=True))
            found.append(Candidate(outline, params, steps, model, ring.flooding_bits))
    return found


def _as_primes(given: Primes, n: int, taken: Primes) -> Primes:
    """The given primes, where a number up to 60 stands for the largest unused batching prime with that many bits."""
    primes: list[int] = []
    for value in given:
        if value <= MAX_MODULUS_BITS:
            free = (p for p in primes_below(2**value, n) if p not in (*given, *taken, *primes))
            if (prime := next(free, 0)).bit_length() != value:
                raise ParameterError(f"there is no further prime of {value} bits for n={n}; ask for more bits")
            value = prime
        primes.append(value)
    return tuple(primes)


def _avoiding(q: Primes, moduli: Primes, n: int) -> Primes:
    """The moduli, moved up past any that are primes of q."""
    return tuple(islice((p for p in primes_from(moduli[0], n) if p not in q), len(moduli)))


@cache
def _modulus_sets(width_bits: int, n: int) -> list[Primes]:
    """Sets of moduli, from many small ones, which each cost an instance, to a few large ones, which add much noise.

    Small batching primes are scarce, so past some count more moduli are no smaller. Such sets are left out.
    """
    sets: list[Primes] = []
    for count in sorted({math.ceil(width_bits / bits) for bits in range(_SMALLEST_MODULUS_BITS, NATIVE_PRIME_BITS)}):
        moduli = choose_moduli(width_bits, n, count)
        if not sets or moduli[-1] < sets[-1][-1]:
            sets.append(moduli)
    return sets[::-1]


def _shortest_q(model: NoiseModel, moduli: Primes, fewest: int, ring: RingChoices) -> list[Primes] | NoiseError:
    """The shortest q, of `fewest` data primes or more, under which the noise stays within the budget, and the next.

    One prime more can pay, by allowing a larger special one; two cannot.
    """
    n, fixed, chains = model.n, ring.q, []
    nearest = [-math.inf] * len(model.steps)  # the budgets of the quietest attempt
    for top in [len(fixed) - 1] if fixed else range(fewest, math.ceil(MAX_Q_BITS[n] / NATIVE_PRIME_BITS) + 1):
        tried = [fixed] if fixed else _prime_chains(n, top, moduli)
        attempts = ((model.budgets(bfv_basis(q), moduli[-1], [top] * len(nearest)), q) for q in tried)
        budgets, q = max(attempts, key=lambda attempt: attempt[0][-1])
        nearest = max(nearest, budgets, key=lambda candidate: sum(bits >= MARGIN_BITS for bits in candidate))
        if budgets[-1] >= MARGIN_BITS:
            chains.append(q)
        if len(chains) == 2:
            break
    too_noisy = (step for step, bits in zip(model.steps, nearest, strict=True) if bits < MARGIN_BITS)
    return chains or _too_deep(next(too_noisy), ring)


def _too_deep(step: Step, ring: RingChoices) -> NoiseError:
    """The refusal at a step. Where a user fixed parameters, the remedy lies in those and not in the network."""
    q_bits = math.prod(ring.q).bit_length() if ring.q else MAX_Q_BITS[ring.n]
    which, remedy = "128-bit", "remove a square or another layer before it"
    if ring.fixed:
        changes = " or ".join(_QUIETER[name] for name in ring.fixed)
        which, remedy = "these", f"give {changes}, or fix no parameters"
    if ring.flooding_bits:
        remedy = f"lower flooding_bits, or {remedy}"
    return NoiseError(
        f"{step.layer}: the network is too deep for {which} parameters: at n={ring.n} with {q_bits} bits of q, "
        f"less than {MARGIN_BITS} bits of noise budget are left here; {remedy}"
    )


def _prime_chains(n: int, count: int, moduli: Primes) -> Iterator[Primes]:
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


def _lowest_levels(model: NoiseModel, params: BfvParams) -> list[int]:
    """Drop each prime at the earliest step that the noise allows: all later steps then run on fewer limbs."""
    count, basis, start = len(model.steps), params.basis, 0
    levels = [params.top_level] * count

    def can_drop(level: int, first: int) -> bool:
        return model.budgets(basis, params.moduli[-1], levels[:first] + [level] * (count - first))[-1] >= MARGIN_BITS

    for level in reversed(range(1, params.top_level)):
        start = bisect_left(range(count), True, start, key=partial(can_drop, level))
        levels[start:] = [level] * (count - start)
    return levels
