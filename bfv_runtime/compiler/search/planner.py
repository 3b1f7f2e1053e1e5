"""The search for the cheapest plan that keeps to the limits.

1. Take the smallest ring. Have the method draft or sketch its programs, and give each the parameters that suit it.
2. If that gives no candidate, go on to the next ring. Try one ring more if that could save instances.
3. Take the candidates in the order of their cost. Write a sketch out in full, and choose its parameters again.
4. The first full program that keeps to the limits wins. If there is none, go back to 1 with the rings that are left.

A refusal is a value until the end, where the last one is the answer.
"""

import heapq
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import count

from bfv_runtime.compiler.bfv.costs import BfvCosts
from bfv_runtime.compiler.bfv.parameters import Candidate, RingChoices, usable_rings, with_parameters
from bfv_runtime.compiler.frontend import Frontend
from bfv_runtime.compiler.lowering.base import FEW_KEYS, UNPAIRED_KEYS, USUAL_KEYS, Context, KeyPolicy
from bfv_runtime.compiler.lowering.batches import interleaved
from bfv_runtime.compiler.lowering.detours import no_fit
from bfv_runtime.compiler.lowering.draft import Draft, Sketch
from bfv_runtime.compiler.methods.automatic import SmallRequest
from bfv_runtime.compiler.methods.base import Drafted, attempt
from bfv_runtime.compiler.methods.throughput import Throughput
from bfv_runtime.compiler.objective import KEY_USES, link_seconds
from bfv_runtime.compiler.options import Needs, Options, over_the_limits
from bfv_runtime.compiler.search.earlier_keys import on_earlier_keys
from bfv_runtime.compiler.search.encoding import with_less_memory
from bfv_runtime.compiler.search.limits import needs_of, ranks_of, seconds_of
from bfv_runtime.errors import NoiseError
from bfv_runtime.plan import speed
from bfv_runtime.schemes.bfv import NATIVE_PRIME_BITS, bfv_geometry
from fewbits_base.errors import CapacityError
from fiw.network import Network

DEFAULT_MEMORY = 12e9
"""Without a limit, a plan that would take more than this encodes weights as they are needed, as far as that helps."""

_FEW_LANES = 256  # with no more slots than this for each input, the program for a full batch competes too

Refused = NoiseError | CapacityError
Outcome = Candidate | Needs | Refused


class Planner:
    """Plans one network under one set of options. For planning at several widths, it can keep what it drafts."""

    def __init__(self, net: Network, options: Options, keeps_programs: bool = False) -> None:
        keep = lru_cache(maxsize=None if keeps_programs else 0)
        self.options, self._in_full = options, keep(lambda sketch: attempt(sketch.in_full))
        self._programs = keep(partial(_programs, Frontend(net, options.zero_skipping), options))

    def best(self, width_bits: int) -> Candidate | Refused:
        """The cheapest full program with parameters for logits of this width, or why there is none."""
        options, rings = self.options, usable_rings(width_bits, self.options)
        if options.link_mbit or options.keys_of:
            fewer = (UNPAIRED_KEYS, *_priced_keys(options), FEW_KEYS) if options.goal == "latency" else ()
            found = self._search(rings, USUAL_KEYS, *fewer)
            is_unfit = options.keys_of and isinstance(found, NoiseError)
            return no_fit("it is too noisy for their parameters") if is_unfit else found
        if options.goal == "latency" and options.limits.keys() & {"max_key_bytes", "max_memory"}:
            unpaired = (UNPAIRED_KEYS,) if "max_key_bytes" in options.limits else ()
            return self._search(rings, USUAL_KEYS, *unpaired, FEW_KEYS)
        found = self._search(rings, USUAL_KEYS)
        is_automatic = (options.goal, options.method) == ("latency", "auto")
        if isinstance(found, NoiseError) and is_automatic and (options.q or options.moduli):
            # Fixed parameters cannot give way. The programs with few keys are slower, but one may be quiet enough.
            return slower if isinstance(slower := self._search(rings, FEW_KEYS), Candidate) else found
        return found

    def _search(self, rings: dict[int, RingChoices], *policies: KeyPolicy) -> Candidate | Refused:
        refusals, rejected = list[Refused](), list[Needs]()
        for outcome in self._outcomes(rings, policies):
            if isinstance(outcome, Candidate):
                return outcome
            if isinstance(outcome, dict):
                rejected.append(outcome)
            else:
                refusals.append(outcome)
        return over_the_limits(self.options.limits, rejected) if rejected else refusals[-1]

    def _outcomes(self, rings: dict[int, RingChoices], policies: Sequence[KeyPolicy]) -> Iterator[Outcome]:
        """What becomes of each program, in the order in which they are tried."""
        remaining, written = iter(rings.values()), set[Sketch]()
        while found := self._next_rings(remaining, policies):
            for outcome in self._ranked(found):
                if not (isinstance(outcome, Candidate) and isinstance(sketch := outcome.outline, Sketch)):
                    yield outcome
                elif sketch not in written:
                    written.add(sketch)
                    yield from self._ranked(self._candidates(self._in_full(sketch), rings[outcome.params.n]))

    def _candidates(self, program: Drafted, ring: RingChoices) -> Sequence[Candidate | Refused]:
        if isinstance(program, CapacityError):
            return [program]
        if self.options.keys_of and isinstance(program, Draft):
            return on_earlier_keys(program, ring, self.options.keys_of.key_levels)
        return with_parameters(program, ring)

    def _next_rings(self, rings: Iterator[RingChoices], policies: Sequence[KeyPolicy]) -> list[Candidate | Refused]:
        """The candidates of the first ring that has any, and of the ring after it if that could save instances."""
        found, is_last = list[Candidate | Refused](), False
        for ring in rings:
            for keys in policies:
                found += (each for program in self._programs(ring.n, keys) for each in self._candidates(program, ring))
            instances = {len(each.params.moduli) for each in found if isinstance(each, Candidate)}
            # A batch twice the size needs twice the memory, so throughput takes a larger ring only when it must.
            is_full = self.options.goal == "throughput" or self.options.side_by_side >= ring.n
            if is_last or 1 in instances or (instances and is_full):
                break
            is_last = bool(instances)
        return found

    def _ranked(self, found: Sequence[Candidate | Refused]) -> Iterator[Outcome]:
        """The refusals; then the candidates from the cheapest on, each as its needs if those pass a limit."""
        yield from (each for each in found if not isinstance(each, Candidate))
        limits, most_memory, tie = self.options.limits, self.options.limits.get("max_memory", DEFAULT_MEMORY), count()
        candidates = [each for each in found if isinstance(each, Candidate)]
        queue = sorted(zip(ranks_of(candidates, self.options), tie, candidates, strict=False))
        while queue:
            needs = needs_of(candidate := heapq.heappop(queue)[2], self.options)
            if (excess := needs["max_memory"] - most_memory) > 0 and (smaller := with_less_memory(candidate, excess)):
                heapq.heappush(queue, (seconds_of(smaller, self.options), next(tie), smaller))
            else:
                yield needs if any(needs[name] > limit for name, limit in limits.items()) else candidate


def _programs(frontend: Frontend, options: Options, n: int, keys: KeyPolicy) -> list[Drafted]:
    """The programs that lay each input over n / batch_size slots. Where those are few, so does one for a full batch."""
    found, costs, lanes = list[Drafted](), BfvCosts.typical(n, _limb_cost(options, n)), n // options.side_by_side
    entrants = [(method, lanes) for method in options.chosen_method.entrants(frontend, keys) if lanes > 1]
    if (options.method, options.goal) == ("auto", "latency") and (options.link_mbit or 1 < lanes < n) and lanes > 1:
        entrants.append((SmallRequest(), lanes))
    if options.batch_size and (lanes <= 1 or (lanes <= _FEW_LANES and options.method == "auto" and keys == USUAL_KEYS)):
        entrants.append((Throughput(), n))
    for method, slots in entrants:
        context = Context(bfv_geometry(slots), costs, options.hoisting or method.hoisting, keys, options.copies)
        if slots == n or method.takes_batches:
            programs = attempt(method.programs, frontend, context)
            for each in [programs] if isinstance(programs, CapacityError) else programs:
                is_done = slots == n or isinstance(each, CapacityError)
                found.append(each if is_done else attempt(interleaved, each, n // slots))
    return found


def _limb_cost(options: Options, n: int) -> float:
    """The time of one limb on the link, in NTTs."""
    return link_seconds(n * NATIVE_PRIME_BITS / 8, options) / speed.reference_seconds(1, n)


def _priced_keys(options: Options) -> list[KeyPolicy]:
    """The policy that counts a key's time on the link, if there is one. A usual key has five limbs for each level."""
    price = 5 * _limb_cost(options, speed.REFERENCE_DEGREE) / KEY_USES
    return [KeyPolicy(each, bitwise=False) for each in (price, price / 8) if each > USUAL_KEYS.price]
