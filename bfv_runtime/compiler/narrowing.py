"""How narrow the logits must get before the planner runs fewer instances. The planner itself is asked."""

import math
from dataclasses import dataclass, field

from bfv_runtime.compiler.bfv.parameters import Candidate
from bfv_runtime.compiler.compile import SMALLER, check_compilable, plan_at
from bfv_runtime.compiler.options import Options
from bfv_runtime.compiler.search.planner import Planner
from bfv_runtime.plan import Plan, Width, speed
from bfv_runtime.schemes.bfv import BfvParams
from fewbits_base.resources import memory_guard
from fiw.network import Network


@dataclass(frozen=True)
class NarrowerPlan:
    """What the planner would choose for the same layers, if their logits were only `width_bits` wide."""

    width_bits: int
    params: BfvParams
    batch_size: int
    cost: float = field(repr=False)  # of all instances, in NTTs of the ring's degree

    @property
    def predicted_seconds(self) -> float:
        """The server's time for one batch, on one thread of this machine's native core."""
        return speed.seconds(self.cost, self.params.n)


@memory_guard("planning this network", SMALLER)
def plan_and_narrower(net: Network, options: Options) -> tuple[Plan, NarrowerPlan | None]:
    """The plan, and the width at which the planner takes fewer instances and less time, though not at one bit more.

    There is no such width if the plan has one instance, if the moduli are fixed, or if one bit needs as many.
    """
    check_compilable(net, options)
    planner, too_wide, found = Planner(net, options, keeps_programs=True), net.proven_range.bits, None
    plan = plan_at(net, planner, Width(net.proven_range, too_wide, proven=True))
    if (instances := len(plan.params.moduli)) == 1 or options.moduli is not None:
        return plan, None
    share = math.ceil(too_wide / instances)  # step down by one modulus's share until an instance goes, and then bisect
    while too_wide > (found.width_bits if found else 0) + 1:
        width_bits = (found.width_bits + too_wide) // 2 if found else max(too_wide - share, 1)
        best = planner.best(width_bits)
        if isinstance(best, Candidate) and (count := len(best.params.moduli)) < instances:
            fewer = NarrowerPlan(width_bits, best.params, best.outline.packing.batch_size, sum(best.step_costs) * count)
            if fewer.predicted_seconds / fewer.batch_size < plan.predicted_seconds / plan.batch_size:
                found = fewer
                continue
        too_wide = width_bits
    return plan, found
