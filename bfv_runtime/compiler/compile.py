"""The passes, in order."""

import math
from collections.abc import Iterable
from itertools import groupby
from typing import Literal

from numpy.typing import ArrayLike

from bfv_runtime.compiler.bfv.parameters import Fit
from bfv_runtime.compiler.frontend.width import choose_width, miss_chance
from bfv_runtime.compiler.lowering.draft import Note
from bfv_runtime.compiler.options import Goal, MethodName, Options, as_tuple
from bfv_runtime.compiler.search.planner import Planner
from bfv_runtime.errors import ParameterError
from bfv_runtime.plan import ClientSpec, Plan, PlannedLayer, Width
from bfv_runtime.program import Hoisting, key_levels
from bfv_runtime.program.counts import count_operations
from fiw.network import Network


def compile(
    net: Network,
    goal: Goal = "latency",
    *,
    method: MethodName = "auto",
    hoisting: Hoisting | None = None,
    zero_skipping: bool = True,
    copies: int | None = None,
    n: int | None = None,
    q: Iterable[int] | None = None,
    moduli: Iterable[int] | None = None,
    max_memory: float | None = None,
    max_key_bytes: float | None = None,
    max_request_bytes: float | None = None,
    width: Literal["proven", "observed"] = "proven",
    sample: ArrayLike | None = None,
    headroom_bits: int = 2,
    check_bits: int = 10,
) -> Plan:
    """Lay out `net` on ciphertexts, and choose 128-bit parameters under which it decrypts exactly.

    goal="latency" runs one input at a time, and goal="throughput" thousands at once. The planner chooses all the
    rest, unless a paper's `method` or the parameters `n`, `q` and `moduli` are fixed. Limits are in bytes.

    width="observed" sizes the plaintext moduli by the integer inputs in `sample` and not by the proof. That can save
    instances, but an input whose logits pass the sample's by more than `headroom_bits` is then refused at decryption,
    and one that wraps slips through with `plan.miss_chance`, at most 2^-check_bits.
    """
    if not isinstance(net, Network):
        raise ParameterError(f"compile() takes an integer network, not a {type(net).__name__}; see from_torch()")
    limits = max_memory, max_key_bytes, max_request_bytes
    options = Options(
        goal, method, hoisting, zero_skipping, copies, n, as_tuple("q", q), as_tuple("moduli", moduli), *limits
    )
    chosen = choose_width(net, width, sample, headroom_bits, check_bits)
    return assemble(net, chosen, Planner(net, chosen.modulus_bits, options).best())


def assemble(net: Network, chosen: Width, best: Fit) -> Plan:
    """The plan for what a planner chose."""
    spec = ClientSpec(
        plan_id="",  # the plan sets it
        params=best.params,
        key_levels=key_levels(best.steps),
        packing=best.draft.packing,
        response_level=best.steps[-1].level,
        input=net.input,
        output=net.output,
        width=chosen,
        logit_dtype=net.logit_dtype,
    )
    return Plan(spec, best.steps, best.draft.schedule, _layers(best), miss_chance(chosen, best.params.moduli))


def _layers(fit: Fit) -> tuple[PlannedLayer, ...]:
    layers = []
    for name, members in groupby(range(len(fit.steps)), key=lambda index: fit.steps[index].layer):
        steps, note = list(members), fit.draft.notes.get(name, Note("as it is sent"))
        operations = count_operations(fit.steps, (task for task in fit.draft.schedule.tasks if task.step in steps))
        cost = sum(fit.step_costs[index] for index in steps) * len(fit.params.moduli)
        budget_bits, level = math.floor(fit.budgets[steps[-1]]), fit.steps[steps[-1]].level
        layers.append(PlannedLayer(name, *note, operations, level, budget_bits, cost, fit.params.n))
    return tuple(layers)
