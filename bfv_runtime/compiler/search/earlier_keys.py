"""The candidates of a program that run on the keys of an earlier plan."""

from collections.abc import Sequence
from functools import partial

from bfv_runtime.compiler.bfv.parameters import Candidate, RingChoices, with_parameters
from bfv_runtime.compiler.lowering.detours import no_fit, with_detours
from bfv_runtime.compiler.lowering.draft import Draft
from bfv_runtime.compiler.methods.base import attempt
from bfv_runtime.program import has_keys
from bfv_runtime.schemes.geometry import Rotation
from fewbits_base.errors import CapacityError


def on_earlier_keys(
    draft: Draft, ring: RingChoices, held: dict[Rotation, int]
) -> Sequence[Candidate] | Sequence[CapacityError]:
    """A key serves only up to its level, and detours add noise, which may raise levels. So each is tried higher too."""

    def usable(levels: list[int], raised: int, step: int) -> list[Rotation]:
        return [rotation for rotation, level in held.items() if level >= min(levels[step] + raised, levels[0])]

    found: list[Candidate] = []
    refusal = no_fit("it is too noisy for their parameters, or for the levels that they serve")
    direct = [each for each in with_parameters(draft, ring) if isinstance(each, Candidate)]
    for levels in dict.fromkeys(tuple(step.level for step in each.steps) for each in direct):
        for raised in (0, 1):
            rerouted = attempt(with_detours, draft, partial(usable, list(levels), raised), direct[0].params.geometry)
            if isinstance(rerouted, CapacityError):
                refusal = rerouted
            else:
                found += (each for each in with_parameters(rerouted, ring) if isinstance(each, Candidate))
    return [each for each in found if has_keys(each.steps, held)] or [refusal]
