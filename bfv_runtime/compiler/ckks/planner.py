"""The plan for a network with staircases: how many inputs share a call, the levels, the keys, and the margin."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from bfv_runtime.compiler.ckks.assembly import SAVINGS, best_within_limits, spec_for, tiers_for, with_layers
from bfv_runtime.compiler.ckks.grids import padded_size
from bfv_runtime.compiler.ckks.tables import grouped
from bfv_runtime.compiler.ckks.writing import ProgramWriter
from bfv_runtime.compiler.frontend.lookups import Stage, to_lookups
from bfv_runtime.compiler.frontend.sums import image_shape
from bfv_runtime.compiler.lowering.detours import no_fit, with_detours
from bfv_runtime.compiler.lowering.draft import Draft
from bfv_runtime.compiler.options import Needs, Options, over_the_limits
from bfv_runtime.errors import NoiseError, ParameterError
from bfv_runtime.plan import ClientSpec, Width
from bfv_runtime.plan.ckks import CkksPlan
from bfv_runtime.plan.spec import Finish
from bfv_runtime.program import Lookup, Step
from bfv_runtime.program.expansion import MAX_CALLS, raised_level, with_levels
from bfv_runtime.schemes.ckks import RESPONSE_LEVEL, CkksParams, chain, max_level
from bfv_runtime.schemes.embedding import LEAST_PERIOD
from bfv_runtime.schemes.security import CKKS_DEGREE
from fewbits_base.errors import CapacityError
from fiw.network import Network
from fiw.tables import MAX_ERROR, MAX_LOGIT_ERROR, TAIL, obstacles, too_noisy

_TOO_LARGE = "the values ahead of it are too large to hold precisely; use smaller inputs or weights, or fewer squares"
_OWN_KEYS = 4  # each level up to this has keys of its own, which are small
_NEARLY = 1.15  # a batch is doubled only while that saves more calls for each input than this


def plan_tables(net: Network, options: Options) -> CkksPlan:
    """The fastest plan within the limits."""
    _check_options(options)
    if causes := obstacles(net):
        raise CapacityError(_listed(causes))
    n, (stages, finish) = CKKS_DEGREE, to_lookups(net)
    rejected: list[Needs] = []
    for lanes in _lanes(stages, net, n // 2, options):
        groups = list(grouped(stages, lanes))
        if (calls := sum(group.calls(lanes) for group in groups)) > MAX_CALLS:
            remedy = "use a smaller network" + " or batch" * bool(options.batch_size)
            raise CapacityError(f"it takes {calls:,} table calls and the limit is {MAX_CALLS:,}; {remedy}")
        draft = ProgramWriter(n, lanes).write(groups, net.input.shape)
        if plan := best_within_limits(_plans(net, draft, finish, options.keys_of), options, rejected):
            return _with_layers(plan, draft)
    raise over_the_limits(options.limits, rejected)


def _plans(net: Network, draft: Draft, finish: Finish, earlier: ClientSpec | None) -> Iterator[CkksPlan]:
    """The plans for one program, without their layers: the fastest first, and then those with less keys and memory."""
    n, (steps, request_level) = CKKS_DEGREE, with_levels(draft.steps)
    tiers = _tiers(steps, request_level)
    if earlier is None:
        for babies, stored in SAVINGS:
            params = CkksParams(n, chain(n), request_level, tiers, babies, stored)
            yield _plan(net, replace(draft, steps=steps), params, finish)
        return
    old = earlier.params
    assert isinstance(old, CkksParams)
    if tiers[-1] > old.tiers[-1]:
        raise no_fit("its tables need more levels than they serve")

    def rotations(compare: Callable[[int, int], bool], step: int) -> list[int]:
        """One operation takes the keys of one tier. A rotation on its own can take the key of any higher one."""
        tier = old.tier(steps[step].level)
        return [key.rotation for key in earlier.key_names if key.kind == "rotation" and compare(key.level, tier)]

    draft = with_detours(draft, partial(rotations, operator.eq), old.geometry, partial(rotations, operator.gt))
    draft = replace(draft, steps=with_levels(draft.steps)[0])
    for stored in (True, False):
        params = replace(old, top_level=request_level, stored=stored)
        yield _plan(net, draft, params, finish, earlier)


def _check_options(options: Options) -> None:
    if stray := [name for name, value in vars(options.for_tables()).items() if value != getattr(options, name)]:
        raise ParameterError(
            f"{stray[0]} is for networks with squares alone, and this one has staircases; leave it out"
        )


def _lanes(stages: Sequence[Stage], net: Network, slots: int, options: Options) -> Iterator[int]:
    """The slots to give each input: first the best for the goal, and then more, which takes less memory.

    For latency that is what the largest tensor spans, or a share of `batch_size` if that is less. Further inputs fit
    beside a small one at no cost.
    """
    sizes = [padded_size(group.image, group.spacing) for group in grouped(stages, slots)]
    most = min(max(*sizes, padded_size(image_shape(net.input.shape), 1), LEAST_PERIOD), slots)
    most = min(most, max(slots // options.side_by_side, LEAST_PERIOD))
    halvings = (most // LEAST_PERIOD).bit_length() if options.goal == "throughput" else 1
    choices = [most >> bits for bits in range(halvings)]
    per_input = [lanes * sum(group.calls(lanes) for group in grouped(stages, lanes)) for lanes in choices]
    best = next(index for index, calls in enumerate(per_input) if calls <= _NEARLY * min(per_input))
    return reversed(choices[: best + 1])


def _tiers(steps: tuple[Step, ...], request_level: int) -> tuple[int, ...]:
    """The levels that get keys. Refuses a program that needs more levels between two tables than there are."""
    most = max_level(chain(CKKS_DEGREE))
    deep = [step for step in steps if raised_level(step) > most + 1]
    if deep or request_level > most:
        raise CapacityError(
            f"{deep[0].layer if deep else steps[0].layer}: too many squares and linear layers follow it before the "
            "next staircase; put a quantised activation among them"
        )
    linear = max(step.level for step in steps if not isinstance(step, Lookup))
    return tiers_for(steps, {linear, *range(RESPONSE_LEVEL, min(linear, _OWN_KEYS + 1))})


def _plan(
    net: Network, draft: Draft, params: CkksParams, finish: Finish, earlier: ClientSpec | None = None
) -> CkksPlan:
    spec = spec_for(net, draft, params, Width(net.proven_range, net.proven_range.bits, proven=True), earlier)
    return CkksPlan(replace(spec, finish=finish), draft.steps, draft.schedule, (), miss_chance=0.0)


def _with_layers(plan: CkksPlan, draft: Draft) -> CkksPlan:
    """The plan with what it predicts of each layer, if its errors leave the margin."""
    steps, errors = plan.steps, plan.deviations
    for index, step in enumerate(steps):
        limit, reader = (MAX_ERROR, "it") if isinstance(step, Lookup) else (MAX_LOGIT_ERROR, "the logits")
        if (error := TAIL * errors.read[index]) > limit:  # later errors would only follow from this one
            is_first = not any(isinstance(earlier, Lookup) for earlier in steps[:index])
            raise NoiseError(_listed({step.layer: _TOO_LARGE if is_first else too_noisy(error, limit, reader)}))
    return with_layers(plan, draft.notes, lambda indices: min(map(errors.budget_bits, indices)))


def _listed(causes: dict[str, str]) -> str:
    return "this network cannot run exactly under encryption:\n" + "\n".join(
        f"  {name}: {cause}" for name, cause in causes.items()
    )
