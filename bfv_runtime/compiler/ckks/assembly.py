"""From a program at its levels to a plan under CKKS: its keys, the user's limits, and what it says of its layers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from bfv_runtime.compiler.lowering.detours import no_fit
from bfv_runtime.compiler.lowering.draft import AS_SENT, Draft, Note
from bfv_runtime.compiler.objective import waited_seconds
from bfv_runtime.compiler.options import LIMITS, Needs, Options
from bfv_runtime.plan import ClientSpec, PlannedLayer, Width, speed
from bfv_runtime.plan.circuit_costs import gate_cost
from bfv_runtime.plan.ckks import CkksPlan
from bfv_runtime.plan.spec import Transport
from bfv_runtime.program import Lookup, Step
from bfv_runtime.program.bootstrap import Bootstraps, TableBootstraps
from bfv_runtime.program.expansion import circuit_of, highest_level
from bfv_runtime.program.schedule import count_operations
from bfv_runtime.schemes.ckks import RESPONSE_LEVEL, CkksParams, KeyName
from fiw.real.network import AnyNetwork

SAVINGS = ((11, True), (11, False), (8, False), (4, False), (2, False))
"""The `babies` and `stored` of the parameters, the fastest first."""

_MIDDLE_TIERS = (8, 10, 12, 14, 18, 22, 24, 27)
_Plan = TypeVar("_Plan", bound=CkksPlan)


def tiers_for(steps: tuple[Step, ...], linear: Iterable[int]) -> tuple[int, ...]:
    """The levels that get keys: `linear` for the layers' rotations, and above those some for the bootstraps."""
    linear, raised = set(linear), highest_level(steps)
    top = max(raised - 1, *linear, *(step.level for step in steps))
    low = (TableBootstraps if any(isinstance(step, Lookup) for step in steps) else Bootstraps).LEVEL
    others = {low, raised - 2, *(tier for tier in _MIDDLE_TIERS if max(linear) < tier < top)} if raised else ()
    return tuple(sorted({*linear, top, *others}))


def spec_for(net: AnyNetwork, draft: Draft, params: CkksParams, width: Width, earlier: ClientSpec | None) -> ClientSpec:
    """The client spec of a program, but for its `finish` or its `approximation`."""
    return ClientSpec(
        plan_id="",  # the plan sets it
        params=params,
        key_levels={},
        packing=draft.packing,
        response_level=RESPONSE_LEVEL,
        input=net.input,
        output=net.output,
        width=width,
        logit_dtype=net.logit_dtype,
        key_names=_key_names(draft, params, earlier),
        transport=Transport(),
        keys_of=earlier.keys_id if earlier else "",
    )


def _key_names(draft: Draft, params: CkksParams, earlier: ClientSpec | None) -> tuple[KeyName, ...]:
    """The keys that a program needs, or those of an `earlier` plan if they serve it."""
    held = earlier.key_names if earlier else ()
    needed = circuit_of(draft.steps, draft.schedule, params, held).keys()
    if earlier and (lacking := set(needed) - set(held)):
        raise no_fit(f"it needs {len(lacking)} more, or at higher levels")
    return held or needed


def best_within_limits(plans: Iterator[_Plan], options: Options, rejected: list[Needs]) -> _Plan | None:
    """Of plans that come fastest first. What those over a limit need is added to `rejected`."""
    fitting = []
    for plan in plans:
        spec = plan.client_spec
        needs = dict(zip(LIMITS, (spec.key_bytes, spec.request_bytes, plan.peak_bytes()), strict=True))
        if any(needs[name] > limit for name, limit in options.limits.items()):
            rejected.append(needs)
            continue
        fitting.append(plan)
        if not options.link_mbit:
            break
    return min(fitting, key=partial(seconds, options=options), default=None)


def seconds(plan: CkksPlan, options: Options) -> float:
    spec, cost = plan.client_spec, sum(gate_cost(gate, plan.params) for gate in plan.circuit.gates)
    work_seconds, message_bytes = speed.reference_seconds(cost, plan.params.n), spec.request_bytes + spec.response_bytes
    return waited_seconds(work_seconds, plan.batch_size, message_bytes, spec.key_bytes, options)


def with_layers(plan: _Plan, notes: Mapping[str, Note], bits_of: Callable[[Sequence[int]], int]) -> _Plan:
    """The plan with what it predicts of each layer. `bits_of` gives the budget of the steps with these indices."""
    steps, members, costs = plan.steps, defaultdict(list), defaultdict[str, float](float)
    for index, step in enumerate(steps):
        members[step.layer].append(index)
    for gate in plan.circuit.gates:
        costs[gate.layer] += gate_cost(gate, plan.params)
    layers = []
    for name, indices in members.items():
        operations = count_operations(steps, (task for task in plan.schedule.tasks if task.step in indices))
        level = last.out_level if isinstance(last := steps[indices[-1]], Lookup) else last.level
        note = notes.get(name, AS_SENT)
        layers.append(PlannedLayer(name, *note, operations, level, bits_of(indices), costs[name], plan.params.n))
    return replace(plan, layers=tuple(layers))
