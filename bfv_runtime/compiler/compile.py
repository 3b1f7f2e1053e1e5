"""The passes, in order."""

import hashlib
from collections.abc import Callable
from typing import Literal

from numpy.typing import ArrayLike

from bfv_runtime.compiler.draft import Draft
from bfv_runtime.compiler.latency import latency_drafts
from bfv_runtime.compiler.parameters import Fit, fit
from bfv_runtime.compiler.stages import Stages, to_stages
from bfv_runtime.compiler.throughput import throughput_drafts
from bfv_runtime.compiler.width import choose_width, miss_chance
from bfv_runtime.errors import NoiseError, ParameterError
from bfv_runtime.params import MAX_Q_BITS
from bfv_runtime.plan import ClientSpec, Plan
from bfv_runtime.program import key_levels
from fiw.network import Network

Goal = Literal["latency", "throughput"]

_DRAFTS: dict[str, Callable[[Stages, int], list[Draft]]] = {"latency": latency_drafts, "throughput": throughput_drafts}


def compile(
    net: Network,
    goal: Goal = "latency",
    *,
    width: Literal["proven", "observed"] = "proven",
    sample: ArrayLike | None = None,
    headroom_bits: int = 2,
    check_bits: int = 10,
) -> Plan:
    """Lay out `net` on ciphertexts, and choose 128-bit parameters under which it decrypts exactly.

    goal="latency" runs one input at a time, and goal="throughput" thousands at once. width="observed" sizes the
    plaintext moduli by the integer inputs in `sample` and not by the proof. That can save instances, but an input
    whose logits pass the sample's by more than `headroom_bits` is then refused at decryption, and one that wraps
    slips through with `plan.miss_chance`, at most 2^-check_bits.
    """
    if not isinstance(net, Network):
        raise ParameterError(f"compile() takes an integer network, not a {type(net).__name__}; see from_torch()")
    if not isinstance(goal, str) or goal not in _DRAFTS:
        raise ParameterError(f"goal={goal!r} is unknown; pick one of {', '.join(_DRAFTS)}")
    chosen = choose_width(net, width, sample, headroom_bits, check_bits)
    best = _best_fit(to_stages(net), goal, chosen.modulus_bits)

    packing, keys = best.draft.packing, key_levels(best.steps)
    digest = hashlib.sha256(net.to_bytes())
    digest.update(repr((goal, best.params, chosen, keys, [step.level for step in best.steps])).encode())
    digest.update(packing.inputs.tobytes() + packing.outputs.tobytes())
    spec = ClientSpec(
        plan_id=digest.hexdigest()[:16],
        params=best.params,
        key_levels=keys,
        packing=packing,
        response_level=best.steps[-1].level,
        input=net.input,
        output=net.output,
        width=chosen,
        logit_dtype=net.logit_dtype,
    )
    return Plan(spec, best.steps, best.budget_bits, miss_chance(chosen, best.params.moduli))


def _best_fit(stages: Stages, goal: str, width_bits: int) -> Fit:
    """The smallest ring that works, or the next one if that saves enough instances to be faster."""
    fits: list[Fit] = []
    for n in MAX_Q_BITS:
        last = bool(fits)
        for draft in _DRAFTS[goal](stages, n):
            try:
                fits.append(fit(draft, width_bits))
            except NoiseError as error:
                refusal = error
        # A batch twice the size needs twice the memory, so a larger ring is for throughput only when it must be.
        if last or (fits and (goal == "throughput" or min(len(option.params.moduli) for option in fits) == 1)):
            break
    if not fits:
        raise refusal
    return min(fits, key=lambda option: option.cost)
