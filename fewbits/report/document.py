"""A report as JSON. Integers that can pass 2^53 are decimal strings, since many readers hold numbers in floats."""

from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from bfv_runtime.plan import Plan, PlannedLayer
from bfv_runtime.schemes import Params
from fewbits.report.advice import what_to_change
from fewbits.report.findings import Findings
from fewbits.report.table_wording import overall_fill
from fiw.analysis import LayerReport, Report
from fiw.bounds import Range
from fiw.histogram import Histogram
from fiw.savings import savings
from fiw.tables import Table

FORMAT, VERSION = "fewbits-width-report", 1

Json = dict[str, Any]


def document(findings: Findings) -> Json:
    widths = findings.widths
    return {
        "format": FORMAT,
        "version": VERSION,
        "fewbits": version("fewbits"),
        "name": findings.name,
        "notes": dict(findings.notes),
        "inputs": {"count": findings.observed_count, "origin": findings.origin},
        "observed_bits": widths.observed_bits,
        "found_bits": widths.found_bits,
        "proven_bits": widths.proven_bits,
        "interval_bits": widths.interval_bits,
        "layers": [_layer(layer) for layer in widths.layers],
        "planner": _planner(findings),
        "plan": None if findings.plan is None else _plan(findings.plan),
        "refusal": findings.refusal,
        "costliest_layer": widths.costliest.name,
        "drop_an_instance": _narrower(findings),
        "one_square_fewer": _fewer_squares(findings),
        "tables": _tables(widths) if widths.tables else None,
        "advice": [f"{each.headline} {each.detail}" for each in what_to_change(findings)],
    }


def _range(span: Range | None) -> Json | None:
    return None if span is None else {"low": str(span.low), "high": str(span.high), "bits": span.bits}


def _layer(layer: LayerReport) -> Json:
    return {
        "name": layer.name,
        "kind": layer.kind,
        "shape": layer.shape,
        **{measure: _range(getattr(layer, measure)) for measure in ("observed", "found", "proven", "interval")},
        "cost": None if layer.cost is None else {"bits": layer.cost.bits, **asdict(layer.cost)},
        "zero_share": layer.zero_share,
        "weights": None if layer.weights is None else _weights(layer.weights),
    }


def _weights(weights: Histogram) -> Json:
    bins = [
        {"low": str(span.low), "high": str(span.high), "count": count}
        for span, count in zip(weights.bins, weights.counts, strict=True)
    ]
    return {"count": sum(weights.counts), "range": _range(weights.range), "histogram": bins}


def _tables(widths: Report) -> Json:
    return {
        "calls": widths.table_calls,
        "fill": overall_fill(widths),
        "layers": [_table(table) for table in widths.tables],
        "obstacles": dict(widths.obstacles),
        "savings": [asdict(saving) for table in widths.tables for saving in savings(table)],
    }


def _table(table: Table) -> Json:
    accumulator = table.accumulator
    return {
        "name": accumulator.name,
        "kind": accumulator.kind,
        "values": sum(accumulator.rounds),
        "proven": _range(accumulator.proven),
        "bits": accumulator.bits,
        "span": str(accumulator.span),
        "table": table.kind,
        "degree": table.degree,
        "calls": table.calls,
        "fill": table.fill,
        "estimated_error": table.error,
    }


def _planner(findings: Findings) -> Json:
    options = findings.options
    fixed = {name: primes and list(map(str, primes)) for name, primes in (("q", options.q), ("moduli", options.moduli))}
    limits = {name: float(limit) for name, limit in options.limits.items()}
    plain: dict[str, Any] = {"method": str(options.method), "copies": options.copies and int(options.copies)}
    plain |= {
        "keys_of": options.keys_of and options.keys_of.plan_id,
        "link_mbit": options.link_mbit and float(options.link_mbit),
    }
    return vars(options) | fixed | limits | plain


def _params(params: Params) -> Json:
    return {
        "n": params.n,
        "q": list(map(str, params.q)),
        "q_bits": params.q_bits,
        "moduli": list(map(str, params.moduli)),
        "instances": params.instances,
    }


def _plan(plan: Plan) -> Json:
    spec = plan.client_spec
    return {
        "id": spec.plan_id,
        "scheme": plan.scheme,
        "table_calls": plan.table_calls,
        **_params(plan.params),
        "batch_size": plan.batch_size,
        "predicted_seconds": plan.predicted_seconds,
        "predicted_budget_bits": plan.predicted_budget_bits,
        "predicted_peak_bytes": plan.peak_bytes(),
        "key_bytes": spec.key_bytes,
        "request_bytes": spec.request_bytes,
        "response_bytes": spec.response_bytes,
        "layers": [_planned_layer(layer) for layer in plan.layers],
    }


def _planned_layer(layer: PlannedLayer) -> Json:
    return {
        "name": layer.name,
        "layout": layer.layout,
        "level": layer.level,
        "operations": {name: int(count) for name, count in layer.operations.items()},
        "predicted_budget_bits": layer.budget_bits,
        "predicted_seconds": layer.predicted_seconds,
    }


def _fewer_squares(findings: Findings) -> Json | None:
    if (fewer := findings.fewer_squares) is None:
        return None
    return vars(fewer) | {"plan": None if fewer.plan is None else _plan(fewer.plan)}


def _narrower(findings: Findings) -> Json | None:
    if (narrower := findings.narrower) is None:
        return None
    return {
        "bits_to_go": findings.bits_to_drop_an_instance,
        "width_bits": narrower.width_bits,
        **_params(narrower.params),
        "batch_size": narrower.batch_size,
        "predicted_seconds": narrower.predicted_seconds,
    }
