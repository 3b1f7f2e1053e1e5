"""A report's sentences, which are the same in the terminal, on the page and in JSON."""

from typing import NamedTuple

from bfv_runtime.compiler.options import Options
from bfv_runtime.plan import ClientSpec, Plan
from fewbits.report.findings import Findings
from fewbits.text import duration, size
from fiw.analysis import LayerReport, Report
from fiw.graph import INPUT
from fiw.layers import Add, SumPool


class Advice(NamedTuple):
    headline: str
    detail: str


def counted(count: int, noun: str) -> str:
    """A number and its noun.

    >>> counted(1, "bit"), counted(4096, "input")
    ('1 bit', '4,096 inputs')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def observed_on(findings: Findings) -> str:
    return counted(findings.observed_count, "input") + (f" from {findings.origin}" if findings.origin else "")


def planner_settings(options: Options) -> str:
    """The goal, and whatever else differs from the default."""
    default = vars(Options()) | {"goal": None}
    given = vars(options) | {"keys_of": options.keys_of and options.keys_of.plan_id}
    return ", ".join(f"{name}={value}" for name, value in given.items() if value != default[name])


def batch_time(seconds: float, batch_size: int) -> str:
    return f"{duration(seconds)} for {counted(batch_size, 'input')}"


def wire_sizes(spec: ClientSpec) -> str:
    return f"keys {size(spec.key_bytes)}, request {size(spec.request_bytes)}, response {size(spec.response_bytes)}"


def table_calls(plan: Plan) -> str:
    return f"{plan.table_calls:,} for {counted(plan.batch_size, 'input')}"


def precision(spec: ClientSpec) -> str:
    """How far an approximate plan's scores are off."""
    assert spec.approximation is not None
    step = spec.approximation.step * spec.output.scale
    return f"a score is off by about {spec.approximation.score_error:.2g}, and is rounded to steps of {step:.2g}"


def approximation_facts(spec: ClientSpec) -> list[tuple[str, str]]:
    return [] if spec.exact else [("Approximate", precision(spec))]


def _flagging(plan: Plan) -> str:
    if not plan.bootstraps:
        return f"scores that overflow are flagged, but for a chance of {plan.miss_chance:.1g}"
    return f"a value just past its range is flagged; one far past it is missed with a chance of {plan.miss_chance:.2g}"


def parameter_facts(plan: Plan) -> list[tuple[str, str]]:
    params, sizes = plan.params, [str(prime.bit_length()) for prime in plan.params.q]
    if plan.scheme == "ckks":
        ring = (
            "Parameters",
            f"N = {params.n}, q of {params.q_bits} bits ({len(sizes)} x {sizes[0]}), 128-bit security",
        )
        if plan.exact:
            return [("Scheme", f"CKKS, exact; table calls: {table_calls(plan)}"), ring]
        return [
            ("Scheme", f"CKKS, APPROXIMATE; bootstraps: {plan.bootstraps:,} for {counted(plan.batch_size, 'input')}"),
            ring,
            ("Precision", precision(plan.client_spec)),
            ("Out of range", _flagging(plan)),
        ]
    return [
        ("Moduli", f"{', '.join(map(str, params.moduli))}, for {plan.client_spec.width.modulus_bits} proven bits"),
        ("Parameters", f"N = {params.n}, q of {params.q_bits} bits ({' + '.join(sizes)}), 128-bit security"),
    ]


def plan_facts(plan: Plan) -> list[tuple[str, str]]:
    instances = [("Instances", str(plan.params.instances))] if plan.scheme == "bfv" else []
    return [*instances, *parameter_facts(plan), *predictions(plan)]


def predictions(plan: Plan) -> list[tuple[str, str]]:
    return [
        ("Predicted time", f"{batch_time(plan.predicted_seconds, plan.batch_size)}, on one thread of the server"),
        ("Predicted sizes", wire_sizes(plan.client_spec)),
        ("Predicted memory", f"{size(plan.peak_bytes())} for a server with one worker"),
    ]


def advice(findings: Findings) -> list[Advice]:
    """What to change, and what not to rely on."""
    widths = findings.widths
    found = _costliest(widths), _instances(findings), _fewer_squares(findings), _beyond_the_inputs(widths)
    return [each for each in found if each is not None]


def _costliest(widths: Report) -> Advice | None:
    layer = widths.costliest
    assert layer.cost is not None
    if not 0 < layer.cost.bits < widths.proven_bits:  # as where a later layer has only zeros
        return None
    name, verb = ("The input", "has") if layer.kind == INPUT else (layer.name, "adds")
    detail = f"Halving its range saves about {counted(layer.cost.leverage, 'bit')}: {_remedy(layer)}."
    if squares := layer.cost.leverage.bit_length() - 1:
        doubling = "the square after it doubles" if squares == 1 else f"each of the {squares} squares after it doubles"
        detail = f"It {verb} {layer.cost.added_bits:.1f} bits, and {doubling} that. {detail}"
    return Advice(f"{name} costs most: {layer.cost.bits:.1f} of the {widths.proven_bits} proven bits.", detail)


def _remedy(layer: LayerReport) -> str:
    if layer.weights is None:
        remedies = {INPUT: "use fewer input bits", SumPool.kind: "use a smaller window", Add.kind: "drop a branch"}
        return remedies[layer.kind]
    if max(-layer.weights.range.low, layer.weights.range.high) > 1:
        return "give its weights fewer bits"
    return "give it more zero weights, fewer inputs for each output, or smaller biases"


def _instances(findings: Findings) -> Advice | None:
    plan, narrower, bits = findings.plan, findings.narrower, findings.bits_to_drop_an_instance
    if plan is None:
        return None
    count = len(plan.params.moduli)
    if count == 1:
        return Advice("There is no instance to drop.", "One plaintext modulus holds the whole width.")
    if findings.options.moduli is not None:
        return Advice("The moduli are fixed.", "Leave them to the planner to see which width drops an instance.")
    if narrower is None or bits is None:
        return Advice("No narrower width drops an instance.", "Under these settings the planner keeps them all.")
    ring = "" if narrower.params.n == plan.params.n else f", at N = {narrower.params.n}"
    now = duration(plan.predicted_seconds)
    if narrower.batch_size != plan.batch_size:
        now = batch_time(plan.predicted_seconds, plan.batch_size)
    detail = (
        f"At {counted(narrower.width_bits, 'proven bit')} the planner takes "
        f"{counted(len(narrower.params.moduli), 'instance')} and not {count}{ring}: a predicted "
        f"{batch_time(narrower.predicted_seconds, narrower.batch_size)}, against {now} now. "
        f"To train for that, set quant.max_fiw={narrower.width_bits}."
    )
    return Advice(f"{counted(bits, 'bit')} must go to drop an instance.", detail)


def _fewer_squares(findings: Findings) -> Advice | None:
    fewer, now = findings.fewer_squares, findings.plan
    if fewer is None or (fewer.proven_bits >= findings.widths.proven_bits and (now or not fewer.plan)):
        return None
    gain = "The planner would still refuse it." if now is None else "The planner refuses that under these settings."
    if fewer.plan is not None:
        gain = f"That is a predicted {_cost(fewer.plan)}" + ("." if now is None else f", against {_cost(now)} now.")
    return Advice(
        f"Without {fewer.dropped}, the width would be about {counted(fewer.proven_bits, 'bit')}.",
        f"{gain} It may cost accuracy. Take that square out of the model, or pass squares={fewer.squares} to "
        "fb.convert, and train again.",
    )


def _cost(plan: Plan) -> str:
    return f"{batch_time(plan.predicted_seconds, plan.batch_size)} with keys of {size(plan.client_spec.key_bytes)}"


def _beyond_the_inputs(widths: Report) -> Advice | None:
    found, observed = widths.found_bits, widths.observed_bits
    if found is None or observed is None or found == observed:
        return None
    return Advice(
        "The observed width is not safe.",
        f"The inputs reach {observed} bits, but the search found a valid one that needs {found}.",
    )
