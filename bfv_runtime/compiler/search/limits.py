"""A user's limits on memory, keys and requests: what a candidate needs, and the refusal if none keeps to them."""

from bfv_runtime.compiler.bfv.parameters import Candidate
from bfv_runtime.compiler.options import LIMITS
from bfv_runtime.plan import memory, sizes
from bfv_runtime.program import key_levels
from fewbits_base.errors import CapacityError

Needs = dict[str, int]
"""Bytes, by the name of the option that limits them."""


def needs_of(candidate: Candidate) -> Needs:
    params, outline = candidate.params, candidate.outline
    return {
        "max_key_bytes": sizes.keys_size(params, key_levels(candidate.steps).values()),
        "max_request_bytes": sizes.message_size(params, outline.packing.request_ciphertexts, params.top_level),
        "max_memory": memory.peak_bytes(candidate.steps, outline.schedule, params, workers=1),
    }


def over_the_limits(limits: dict[str, float], rejected: list[Needs]) -> CapacityError:
    """The refusal that names the limits which no candidate met, or else all of them."""
    causes = [
        f"{name}={limit:,.0f} cannot be met: the least that the planner found for {LIMITS[name]} is {least:,} bytes"
        for name, limit in limits.items()
        if (least := min(needs[name] for needs in rejected)) > limit
    ]
    if not causes:
        return CapacityError(f"the planner found no plan that keeps to {' and '.join(limits)}; raise a limit")
    return CapacityError(f"{'; '.join(causes)}; raise the limit, or use a smaller or narrower network")
