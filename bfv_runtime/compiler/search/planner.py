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
from bfv_runtime.compiler.lowering.base import FEW_KEYS, USUAL_KEYS, Context, KeyPolicy
from bfv_runtime.compiler.lowering.draft import Sketch
from bfv_runtime.compiler.methods.base import Drafted, attempt
from bfv_runtime.compiler.options import Needs, Options, over_the_limits
from bfv_runtime.compiler.search.encoding import with_less_memory
from bfv_runtime.compiler.search.limits import needs_of
from bfv_runtime.errors import NoiseError
from bfv_runtime.schemes.bfv import bfv_geometry
from fewbits_base.errors import CapacityError
from fiw.network import Network

DEFAULT_MEMORY = 12e9
"""Without a limit, a plan that would take more than this encodes weights as they are needed, as far as that helps."""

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
        if options.goal == "latency" and options.limits.keys() & {"max_key_bytes", "max_memory"}:
            return self._search(rings, USUAL_KEYS, FEW_KEYS)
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
                    yield from self._ranked(_candidates(self._in_full(sketch), rings[outcome.params.n]))

    def _next_rings(self, rings: Iterator[RingChoices], policies: Sequence[KeyPolicy]) -> list[Candidate | Refused]:
        """The candidates of the first ring that has any, and of the ring after it if that could save instances."""
        found, is_last = list[Candidate | Refused](), False
        for ring in rings:
            for keys in policies:
                found += [each for program in self._programs(ring.n, keys) for each in _candidates(program, ring)]
            instances = {len(each.params.moduli) for each in found if isinstance(each, Candidate)}
            # A batch twice the size needs twice the memory, so throughput takes a larger ring only when it must.
            if is_last or 1 in instances or (instances and self.options.goal == "throughput"):
                break
            is_last = bool(instances)
        return found

    def _ranked(self, found: Sequence[Candidate | Refused]) -> Iterator[Outcome]:
        """The refusals; then the candidates from the cheapest on, each as its needs if those pass a limit."""
        yield from (each for each in found if not isinstance(each, Candidate))
        limits, most_memory, tie = self.options.limits, self.options.limits.get("max_memory", DEFAULT_MEMORY), count()
        queue = sorted((each.cost, next(tie), each) for each in found if isinstance(each, Candidate))
        while queue:
            needs = needs_of(candidate := heapq.heappop(queue)[2])
            if needs["max_memory"] > most_memory and (smaller := with_less_memory(candidate)):
                heapq.heappush(queue, (smaller.cost, next(tie), smaller))
            else:
                yield needs if any(needs[name] > limit for name, limit in limits.items()) else candidate


def _programs(frontend: Frontend, options: Options, n: int, keys: KeyPolicy) -> list[Drafted]:
    found = list[Drafted]()
    for method in options.chosen_method.entrants(frontend, keys):
        hoisting = options.hoisting or method.hoisting
        context = Context(bfv_geometry(n), BfvCosts.typical(n), hoisting, keys, options.copies)
        programs = attempt(method.programs, frontend, context)
        found += [programs] if isinstance(programs, CapacityError) else programs
    return found


def _candidates(program: Drafted, ring: RingChoices) -> Sequence[Candidate | Refused]:
    return [program] if isinstance(program, CapacityError) else with_parameters(program, ring)
