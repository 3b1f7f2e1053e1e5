"""How narrow the logits must get before the planner runs fewer instances. The planner itself is asked."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial

from bfv_runtime.compiler.bfv.parameters import Candidates, Fit, fits
from bfv_runtime.compiler.compile import assemble
from bfv_runtime.compiler.lowering.draft import Draft
from bfv_runtime.compiler.options import Options
from bfv_runtime.compiler.search.drafter import Drafter
from bfv_runtime.compiler.search.planner import Planner
from bfv_runtime.errors import NoiseError
from bfv_runtime.plan import Plan, Width, speed
from bfv_runtime.schemes.bfv import BfvParams
from fewbits_base.errors import CapacityError
from fiw.network import Network


@dataclass(frozen=True)
class Narrower:
    """What the planner would choose for the same layers, if their logits were only `width_bits` wide."""

    width_bits: int
    params: BfvParams
    batch_size: int
    cost: float = field(repr=False)  # of all instances, in NTTs of the ring's degree

    @property
    def predicted_seconds(self) -> float:
        """The server's time for one batch, on one thread of this machine's native core."""
        return speed.seconds(self.cost, self.params.n)


def plan_and_narrower(net: Network, options: Options) -> tuple[Plan, Narrower | None]:
    """The plan, and the width at which the planner takes fewer instances, though not at one bit more.

    There is no such width if the plan has one instance, if the moduli are fixed, or if one bit needs as many.
    """
    best_at, proven = partial(_best, _KeepingDrafter(net, options)), net.proven_range
    plan = assemble(net, Width(proven, proven.bits, proven=True), best_at(proven.bits))
    instances = len(plan.params.moduli)
    if instances == 1 or options.moduli is not None:
        return plan, None
    return plan, _narrower(best_at, proven.bits, instances)


def _best(drafter: Drafter, width_bits: int) -> Fit:
    return Planner(drafter.net, width_bits, drafter.options, drafter).best()


def _narrower(best_at: Callable[[int], Fit], too_wide: int, instances: int) -> Narrower | None:
    """Step down by one modulus's share of the width until an instance goes, and then bisect."""

    def with_fewer(width_bits: int) -> Narrower | None:
        try:
            fit = best_at(width_bits)
        except (NoiseError, CapacityError):
            return None
        if (count := len(fit.params.moduli)) >= instances:
            return None
        return Narrower(width_bits, fit.params, fit.draft.packing.batch_size, sum(fit.step_costs) * count)

    found, share = None, math.ceil(too_wide / instances)
    while too_wide > (found.width_bits if found else 0) + 1:
        width_bits = (found.width_bits + too_wide) // 2 if found else max(too_wide - share, 1)
        if attempt := with_fewer(width_bits):
            found = attempt
        else:
            too_wide = width_bits
    return found


class _KeepingDrafter(Drafter):
    """For planning one network at several widths: each program is drafted only once."""

    def __init__(self, net: Network, options: Options) -> None:
        super().__init__(net, options)
        self._kept: dict[tuple[int, bool], list[Draft]] = {}

    def drafts(self, n: int, few_keys: bool) -> Iterator[Draft]:
        if (n, few_keys) in self._kept:
            yield from self._kept[n, few_keys]
            return
        kept = []
        for draft in super().drafts(n, few_keys):
            shared = replace(draft, in_full=cache(draft.in_full) if draft.in_full else None)
            if self._fits_some_width(shared):  # the others can take a gigabyte
                kept.append(shared)
            yield shared
        self._kept[n, few_keys] = kept

    def _fits_some_width(self, draft: Draft) -> bool:
        """One bit takes the smallest modulus, and so leaves the most noise budget."""
        try:
            return bool(fits(draft, Candidates.of(draft.n, 1, self.options)))
        except NoiseError:
            return False
