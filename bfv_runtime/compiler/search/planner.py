"""The one search: over ring degrees, programs and parameters, for the cheapest plan that keeps to the limits."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from bfv_runtime.compiler.bfv.parameters import Candidates, Fit, fits
from bfv_runtime.compiler.lowering.draft import Draft
from bfv_runtime.compiler.options import Options
from bfv_runtime.compiler.search.drafter import Drafter
from bfv_runtime.compiler.search.limits import Limits
from bfv_runtime.errors import InsecureError, NoiseError, ParameterError
from bfv_runtime.schemes.security import MAX_Q_BITS
from fewbits_base.errors import CapacityError, FewbitsError
from fiw.network import Network


class Planner:
    def __init__(self, net: Network, width_bits: int, options: Options, drafter: Drafter | None = None) -> None:
        self.net, self.width_bits, self.options = net, width_bits, options
        self.limits, self._drafter = Limits(options), drafter or Drafter(net, options)
        self._refusal: FewbitsError | None = None  # why the last attempt gave no fit

    def best(self) -> Fit:
        options = self.options
        is_latency = options.goal == "latency"
        saves_keys = is_latency and bool({"max_key_bytes", "max_memory"} & self.limits.given.keys())
        try:
            return self._search((False, True) if saves_keys else (False,))
        except NoiseError:
            # Fixed parameters cannot give way. The programs with few keys are slower, but one may be quiet enough.
            if is_latency and not saves_keys and options.method == "auto" and (options.q or options.moduli):
                with suppress(NoiseError, CapacityError):
                    return self._search((True,))
            raise

    def _search(self, few_keys: tuple[bool, ...]) -> Fit:
        """Sketches are ranked first. Only the best is written out in full, unless it then fails."""
        tried: set[Draft] = set()
        rings = iter(self._rings.values())
        while sketches := self._sketches(rings, few_keys):
            for fit in self.limits.admit(sketches):
                if fit.draft.in_full is None:
                    return fit
                if fit.draft not in tried:
                    tried.add(fit.draft)
                    with self._attempt():
                        for written in self.limits.admit(fits(fit.draft.in_full(), self._rings[fit.draft.n])):
                            return written
        if self.limits.rejected:
            raise self.limits.refusal()
        assert self._refusal is not None
        raise self._refusal

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        try:
            yield
        except (NoiseError, CapacityError) as error:
            self._refusal = error.with_traceback(None)  # its frames would keep every draft alive

    def _sketches(self, rings: Iterator[Candidates], few_keys: tuple[bool, ...]) -> list[Fit]:
        """Those of the first of `rings` that works, and of the next if that could save instances."""
        found: list[Fit] = []
        is_batch = self.options.goal == "throughput"
        for candidates in rings:
            is_last = bool(found)
            for few in few_keys:
                with self._attempt():
                    for draft in self._drafter.drafts(candidates.n, few):
                        with self._attempt():
                            found += fits(draft, candidates)
            # A batch twice the size needs twice the memory, so a larger ring is for throughput only when it must be.
            if is_last or any(is_batch or len(fit.params.moduli) == 1 for fit in found):
                break
        return found

    @cached_property
    def _rings(self) -> dict[int, Candidates]:
        rings, refusals = {}, []
        for n in MAX_Q_BITS if self.options.n is None else [self.options.n]:
            try:
                rings[n] = Candidates.of(n, self.width_bits, self.options)
            except ParameterError as error:
                refusals.append(error)
        if not rings:
            # Primes that suit a small ring may not suit a large one. Otherwise the largest ring has the most to allow.
            raise next((error for error in reversed(refusals) if isinstance(error, InsecureError)), refusals[0])
        return rings
