"""The compiler's entry: check the options, choose the width, have the planner search, and assemble the plan."""

import math
from collections.abc import Iterable
from itertools import groupby
from typing import Any, Literal

from numpy.typing import ArrayLike

from bfv_runtime.compiler.approximate import simulation
from bfv_runtime.compiler.approximate.planner import Planned, plan_approximate
from bfv_runtime.compiler.bfv.parameters import Candidate
from bfv_runtime.compiler.ckks.planner import plan_tables
from bfv_runtime.compiler.frontend.stages import MAX_PRODUCTS, products
from bfv_runtime.compiler.frontend.width import choose_width, miss_chance
from bfv_runtime.compiler.lowering.detours import no_fit
from bfv_runtime.compiler.lowering.draft import AS_SENT, Draft
from bfv_runtime.compiler.methods import Method
from bfv_runtime.compiler.options import SERIES, Goal, Options
from bfv_runtime.compiler.search.planner import Planner
from bfv_runtime.errors import ParameterError
from bfv_runtime.plan import ClientSpec, Plan, PlannedLayer, Width
from bfv_runtime.program import Hoisting, key_levels
from bfv_runtime.program.schedule import count_operations
from bfv_runtime.schemes.ckks import CkksParams
from bfv_runtime.schemes.security import CKKS_DEGREE
from fewbits_base.resources import check_memory, memory_guard
from fiw.accumulators import table_nodes
from fiw.network import Network
from fiw.real.network import AnyNetwork, ApproximateNetwork

SMALLER = "give its largest layers fewer channels or a larger stride, or compile where there is more memory"


@memory_guard("compiling this network", SMALLER)
def compile(
    net: AnyNetwork,
    goal: Goal = Options.goal,
    *,
    method: str | Method = Options.method,
    hoisting: Hoisting | None = None,
    zero_skipping: bool = Options.zero_skipping,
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
    batch_size: int | None = None,
    link_mbit: float | None = None,
    keys_of: Plan | ClientSpec | None = None,
    public_key: bool = Options.public_key,
    flooding_bits: int | None = None,
    precision: float | None = None,
) -> Plan:
    """Lay out `net` on ciphertexts, and choose 128-bit parameters under which it decrypts exactly.

    An exact network with staircases or max pools runs under CKKS, and any other exact one under BFV. Of the two, only
    BFV takes a method, fixed parameters, a width or flooding.

    goal="latency" runs one input at a time, and goal="throughput" thousands at once. The planner chooses all the
    rest, unless a `method`, by name or of your own, or `n`, `q` and `moduli` are fixed. Limits are in bytes.

    `batch_size` asks for the least time for that many inputs, and `link_mbit` counts the transfers over such a link.
    `keys_of`, an earlier plan or its spec, makes this one run on the same secret and evaluation keys. `public_key`
    makes sure of room for the noise of `Client.public_client()`. `flooding_bits`, such as 40, hides the noise of each
    response to that statistical level.

    width="observed" sizes the plaintext moduli by the integer inputs in `sample` and not by the proof. That can save
    instances, but an input whose logits pass the sample's by more than `headroom_bits` is then refused at decryption,
    and one that wraps slips through with `plan.miss_chance`, at most 2^-check_bits.

    An ApproximateNetwork gets a plan whose `exact` is False: the fastest in which a score is off by `precision` at
    most, as a root mean square. By default that is 1% of the scores' standard deviation.
    """
    if isinstance(net, ApproximateNetwork):
        if width != "proven" or sample is not None:
            raise ParameterError("an approximate network has its ranges already; leave out width and sample")
        return _approximate(net, Options.among(locals())).plan
    if not isinstance(net, Network):
        raise ParameterError(f"compile() takes an integer network, not a {type(net).__name__}; see from_torch()")
    check_compilable(net, options := Options.among(locals()))
    if options.keys_of and bool(table_nodes(net)) != isinstance(options.keys_of.params, CkksParams):
        raise no_fit("one has staircases, and the other has none")
    if table_nodes(net):
        if width != "proven" or sample is not None:
            raise ParameterError("a table takes every value of its proven range; leave out width and sample")
        return plan_tables(net, options)
    return plan_at(net, Planner(net, options), choose_width(net, width, sample, headroom_bits, check_bits))


@memory_guard("simulating this network", SMALLER)
def simulate(net: ApproximateNetwork, x: ArrayLike, **options: Any) -> simulation.Simulation:
    """Predict in the clear what the plan of `compile(net, **options)` gives for the integer inputs `x`."""
    if not isinstance(net, ApproximateNetwork):
        raise ParameterError(
            f"simulate() takes an approximate network, not a {type(net).__name__}; an exact one gives net(x)"
        )
    if unknown := sorted(options.keys() - vars(Options()).keys()):
        raise ParameterError(f"{unknown[0]}: no such option; pick from {', '.join(vars(Options()))}")
    x = net.input.check(x)
    return simulation.run(net, _approximate(net, Options(**options)), x)


def _approximate(net: ApproximateNetwork, options: Options) -> Planned:
    if options.keys_of and options.keys_of.exact:
        raise no_fit("one is exact, and the other approximate")
    return plan_approximate(net, options)


def check_compilable(net: Network, options: Options) -> None:
    """Refuse the options of approximate networks, and a network whose search would not fit this machine's memory."""
    for name, is_set in (
        ("precision", options.precision),
        ("method", options.method == SERIES),
        ("n", options.n == CKKS_DEGREE),
    ):
        if is_set:
            raise ParameterError(
                f"{name}={getattr(options, name)!r} is for approximate networks, and this one is exact; leave it out"
            )
    if options.keys_of and not options.keys_of.exact:
        raise no_fit("one is exact, and the other approximate")
    counts = [products(net, node, options.zero_skipping) for node in net.nodes]
    if options.chosen_method.product_per_weight and max(counts) <= MAX_PRODUCTS:  # or else no products are listed
        held = 24 if table_nodes(net) else 64
        needed = held * sum(counts) + 120 * max(counts)  # bytes, as measured: to hold all layers, and to lower one
        check_memory(needed, f"compiling this network, with its {sum(counts):,} products,", SMALLER)


def plan_at(net: Network, planner: Planner, width: Width) -> Plan:
    """The best plan for logits of this width. Raises the planner's refusal if there is none."""
    if not isinstance(best := planner.best(width.modulus_bits), Candidate):
        raise best
    draft, earlier = best.outline, planner.options.keys_of
    assert isinstance(draft, Draft)
    spec = ClientSpec(
        plan_id="",  # the plan sets it
        params=best.params,
        key_levels=earlier.key_levels if earlier else key_levels(best.steps),
        packing=draft.packing,
        response_level=best.steps[-1].level,
        input=net.input,
        output=net.output,
        width=width,
        logit_dtype=net.logit_dtype,
        transport=best.transport,
        keys_of=earlier.keys_id if earlier else "",
    )
    layers = []
    for name, members in groupby(range(len(best.steps)), key=lambda index: best.steps[index].layer):
        steps, note = list(members), draft.notes.get(name, AS_SENT)
        operations = count_operations(best.steps, (task for task in draft.schedule.tasks if task.step in steps))
        cost = sum(best.step_costs[index] for index in steps) * len(best.params.moduli)
        budget_bits, level = math.floor(best.budgets[steps[-1]]), best.steps[steps[-1]].level
        layers.append(PlannedLayer(name, *note, operations, level, budget_bits, cost, best.params.n))
    return Plan(spec, best.steps, draft.schedule, tuple(layers), miss_chance(width, best.params.moduli))
