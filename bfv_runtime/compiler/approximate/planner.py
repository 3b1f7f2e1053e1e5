"""The plan for an approximate network: the fastest ring, primes and ways that meet the precision asked for."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from bfv_runtime.compiler.approximate import alarm
from bfv_runtime.compiler.approximate.coefficient import InCoefficients
from bfv_runtime.compiler.approximate.placement import Ladders, Placement, place
from bfv_runtime.compiler.approximate.stages import Stages, to_stages
from bfv_runtime.compiler.approximate.styles import AlwaysInSeries, ByMethod, InTurns, OnGrids, Style
from bfv_runtime.compiler.approximate.ways import Bootstrapped
from bfv_runtime.compiler.approximate.writing import Linear
from bfv_runtime.compiler.ckks.assembly import SAVINGS, best_within_limits, seconds, spec_for, tiers_for, with_layers
from bfv_runtime.compiler.lowering.detours import no_fit
from bfv_runtime.compiler.lowering.draft import Draft
from bfv_runtime.compiler.methods.base import attempt
from bfv_runtime.compiler.options import Needs, Options, over_the_limits
from bfv_runtime.errors import ParameterError
from bfv_runtime.plan import ClientSpec, Width, speed
from bfv_runtime.plan.ckks import ApproximatePlan
from bfv_runtime.plan.spec import Approximation
from bfv_runtime.program import Diagonals, RotateSum
from bfv_runtime.program.expansion import MAX_CALLS, with_levels
from bfv_runtime.schemes.ckks import CkksParams, chain, max_level
from bfv_runtime.schemes.security import CKKS_Q_BITS
from fewbits_base.errors import CapacityError
from fiw.real.network import ApproximateNetwork

STYLES: dict[str, type[Style]] = {
    "auto": OnGrids,
    "series": AlwaysInSeries,
    **dict.fromkeys(("orion-square", "orion-hybrid", "orion-partitioned"), ByMethod),
    "hyphen": InTurns,
    "coefficient": InCoefficients,
}
PRECISION = 0.01
"""Unless one is asked for: the error of a score, as a share of the scores' standard deviation."""

_PRIME_BITS = (48, 44, 40, 37, 35, 33, 32, 31, 30)
_SPREAD = 0.98  # the least prime against the greatest; powers would magnify a wider gap
_SMALL = 2**21  # products; on such a network Orion's copies may beat our grids, and are quick to try
_LAXEST, _NEARLY = 10, 1.1  # where the default is out of reach, about the best will do, up to so many times it
_TIER_STEP = 3  # the least distance between two levels that have keys for the layers' rotations
_MUCH_KEY_BYTES = 2e9  # keys that would take more are made for the highest of those levels alone


class Planned(NamedTuple):
    """A plan, with what the simulation needs to know of it."""

    plan: ApproximatePlan
    stages: Stages
    placement: Placement


def plan_approximate(net: ApproximateNetwork, options: Options) -> Planned:
    """The fastest plan within the limits."""
    _check_options(options)
    stages, entrants = to_stages(net), [options]
    products = sum(len(each.rows) for stage in stages.stages for each in stage.sum.matrices)
    if options.method == "auto" and options.goal == "latency" and options.side_by_side == 1 and products <= _SMALL:
        entrants.append(replace(options, method="orion-partitioned"))
    found = [attempt(_planned, net, stages, each) for each in entrants]
    if not (plans := [each for each in found if isinstance(each, Planned)]):
        assert isinstance(found[0], CapacityError)
        raise found[0]
    for_one = replace(options, batch_size=options.batch_size or 1) if options.goal == "latency" else options
    return min(plans, key=lambda each: seconds(each.plan, for_one))


def _check_options(options: Options) -> None:
    if options.method not in STYLES:
        raise ParameterError(f"method={options.method!s} runs no approximate network; pick one of {', '.join(STYLES)}")
    if stray := [name for name, value in vars(options.for_approximation()).items() if value != getattr(options, name)]:
        raise ParameterError(
            f"{stray[0]} is for exact networks with squares, and this one is approximate; leave it out"
        )
    if options.n is not None and options.n not in CKKS_Q_BITS:
        raise ParameterError(
            f"n={options.n} is too small for an approximate network; pick one of {sorted(CKKS_Q_BITS)}"
        )
    if options.side_by_side > 1 and not issubclass(STYLES[str(options.method)], OnGrids):
        raise ParameterError(f"method={options.method!r} runs one approximate input at a time; leave out batch_size")


def _planned(net: ApproximateNetwork, stages: Stages, options: Options) -> Planned:
    """The sums are laid out for the smallest ring, which tells the cost in the others; and again if one wins."""
    style, precision = STYLES[str(options.method)], options.precision or PRECISION * net.survey.score_deviation
    fixed = options.keys_of.params.n if options.keys_of else options.n
    span = style.span(stages, options)
    rings = [fixed] if fixed else [n for n in sorted(CKKS_Q_BITS) if n // 2 >= span]
    rings, ladders = rings or [max(CKKS_Q_BITS)], None
    while True:
        linear = Linear.of(stages, style(stages, rings[0], options))
        ladders = ladders or Ladders(linear)
        placements = [
            place(stages, linear, ladders, params, precision) for n in rings for params in _params(n, options)
        ]
        best = _fastest([each for each in placements if each], precision, options)
        if best.params.n == rings[0]:
            break
        rings = [n for n in rings if n >= best.params.n]
    draft, rejected = linear.draft(best.ways, net.input_order), list[Needs]()
    if (plan := best_within_limits(_plans(net, stages, draft, best, options.keys_of), options, rejected)) is None:
        raise over_the_limits(options.limits, rejected)
    so_far = accumulate(best.squared_errors.get(stage.name, 0) for stage in stages.stages)
    errors = {stage.label: math.sqrt(each) for stage, each in zip(stages.stages, so_far, strict=True)}

    def bits(indices: Sequence[int]) -> int:
        error = errors.get(plan.steps[indices[0]].layer, best.score_error)
        return math.floor(math.log2(net.survey.score_deviation / max(error, net.output.scale)))

    return Planned(with_layers(plan, draft.notes, bits), stages, best)


def _params(n: int, options: Options) -> Iterator[CkksParams]:
    """Each chain that is worth trying, the largest primes first, with keys at every level."""
    if options.keys_of and isinstance(old := options.keys_of.params, CkksParams):
        yield replace(old, tiers=tuple(range(1, max(old.tiers) + 1)))
        return
    for bits in _PRIME_BITS:
        if (q := chain(n, bits, CKKS_Q_BITS[n] // bits))[-1] > _SPREAD * q[0]:
            yield CkksParams(n, q, 1, tuple(range(1, max_level(q) + 1)), *SAVINGS[0])


def _fastest(placements: list[Placement], precision: float, options: Options) -> Placement:
    def time(each: Placement) -> float:
        n = each.params.n
        return speed.reference_seconds(each.cost, n) / (n if options.goal == "throughput" else 1)

    least = min((each.score_error for each in placements), default=math.inf)
    if options.precision is None and precision < least < _LAXEST * precision:
        precision = least * _NEARLY
    if precise := [each for each in placements if each.score_error <= precision]:
        return min(precise, key=time)
    if options.keys_of:
        raise no_fit("they have too few levels for this precision")
    freer = "leave out n, or " * bool(options.n) + "pick another method, or " * (options.method != "auto")
    if not placements:
        raise CapacityError(f"this network needs more levels than there are; {freer}use fewer linear layers in a row")
    raise CapacityError(
        f"precision={precision:.2g} cannot be met: the least error of a score that the planner found is "
        f"{least:.2g}; {freer}ask for less, or import with less headroom"
    )


def _plans(
    net: ApproximateNetwork, stages: Stages, draft: Draft, placement: Placement, earlier: ClientSpec | None
) -> Iterator[ApproximatePlan]:
    """The plans for one program, without their layers: the fastest first, and then those with less keys and memory."""
    steps, request_level = with_levels(draft.steps)
    draft, params = replace(draft, steps=steps), replace(placement.params, top_level=request_level)
    if earlier and isinstance(old := earlier.params, CkksParams):
        for stored in (True, False):
            yield _plan(net, stages, draft, placement, replace(old, top_level=request_level, stored=stored), earlier)
        return
    levels = sorted({step.level for step in steps if isinstance(step, Diagonals | RotateSum)}, reverse=True)
    fine: list[int] = []
    for level in levels:
        fine += [level] if not fine or level <= fine[-1] - _TIER_STEP else []
    choices = [(fine, *SAVINGS[0]), *((fine[:1], *each) for each in SAVINGS)]
    for linear, babies, stored in choices[len(fine) == 1 :]:
        chosen = replace(params, tiers=tiers_for(steps, linear), babies=babies, stored=stored)
        plan = _plan(net, stages, draft, placement, chosen, None)
        if len(linear) == 1 or plan.client_spec.key_bytes <= _MUCH_KEY_BYTES:
            yield plan


def _plan(
    net: ApproximateNetwork,
    stages: Stages,
    draft: Draft,
    placement: Placement,
    params: CkksParams,
    earlier: ClientSpec | None,
) -> ApproximatePlan:
    periods = [way.basis.period for way in placement.ways.values() if isinstance(way, Bootstrapped)]
    error, unit, accepted = placement.score_error, net.output.scale, net.accepted
    step = 2 ** max(math.ceil(math.log2(2 * error / unit)), 0)
    spec = replace(
        spec_for(net, draft, params, Width(accepted, accepted.bits, proven=False), earlier),
        approximation=Approximation(error, step, stages.input_unit, stages.score_unit / unit, bool(periods)),
    )
    overflow = 2 * accepted.high * unit / stages.score_unit / params.scale  # leaves a score anywhere in its room
    plan = ApproximatePlan(spec, draft.steps, draft.schedule, (), max([overflow, *map(alarm.miss_chance, periods)]))
    if plan.bootstraps > MAX_CALLS:
        raise CapacityError(
            f"it takes {plan.bootstraps:,} bootstraps and the limit is {MAX_CALLS:,}; use a smaller network or batch"
        )
    return plan
