"""From a traced model to an integer network, with a report of what changed on the way."""

import warnings
from dataclasses import replace

import numpy as np

from fewbits_base.errors import NetworkError
from fiw.graph import unused
from fiw.layers import Conv, Dense, Staircase
from fiw.network import Network
from fiw.processing import InputSpec, OutputSpec
from fiw.real.floatnet import FloatNet, FloatNode, ScaleShift, Weighted
from qat.export.fold import after, on_integers
from qat.export.integer import export
from qat.export.layouts import with_channels_last
from qat.export.lowering import Precision
from qat.export.ptq import PtqScale, WeightBits, bits_by_layer
from qat.export.whole import all_whole, export_whole, is_whole
from qat.importing.first_quantiser import first_quantiser, split, with_own_edges
from qat.importing.graph import Traced
from qat.importing.inputs import InputRange, RawInput
from qat.importing.notes import agreement_note, dropped_note, input_note, output_spec, raw_sample, report
from qat.importing.obstacles import check_obstacles
from qat.importing.options import ImportOptions, given_among
from qat.importing.refusals import RoundingWarning

_TRIALS = 32  # random inputs, which show how large a regression's targets are
_UNLIKE = 8  # the ratio of sizes from which targets get units of their own
_CLOSER = "raise weight_bits or input_bits, check input_range, mean and std, or fine-tune the model with fb.train"
_TIES = (
    "sums often lie right on a step of {layers}, where the model's own float errors decide, so its scores will differ "
    "from the network's on many inputs; use scales that are powers of two, or put a bias or a BatchNorm ahead, or for "
    "a truncating pool import the module or its QONNX export"
)
_SCORE_BITS = 24  # float32's own precision, so that a network with the model's activations has its scores too


def to_network(traced: Traced, input_range: InputRange | None, options: ImportOptions) -> Network:
    """The integer network. Its notes hold the report, which is empty where nothing was changed or measured."""
    raw = RawInput(traced.net.input_shape, input_range, **given_among(options, RawInput.__annotations__))
    output, notes = output_spec(traced, options), dropped_note(traced)
    route = _with_staircases if traced.net.has_staircase_ops else _with_squares
    network = route(traced, raw, output, options)
    network = with_channels_last(network) if traced.channels_last else network
    notes |= network.notes
    if (sample := options.get("sample")) is not None:
        has_quantiser = traced.quantiser or first_quantiser(traced.complete, traced.dtype)
        given = raw_sample(network.input, sample, is_whole=raw.input_bits is None and not has_quantiser)
        notes["agreement"] = agreement_note(network, given, traced, raw, _CLOSER)
        network = replace(network, input=replace(network.input, look=network.input.look_of(given)))
    report(notes, options)
    return replace(network, notes=notes)


def _with_squares(traced: Traced, raw: RawInput, output: OutputSpec, options: ImportOptions) -> Network:
    spec, original = raw.spec(traced.quantiser), after(raw.normalisation, "input.normalise", traced.net)
    if traced.quantiser is not None and (first := first_quantiser(traced.complete, traced.dtype)):
        spec = with_own_edges(spec, first, raw)
    net, notes = on_integers(original, spec), dict[str, str]()
    weight_bits, ptq_scale = options.get("weight_bits"), options.get("ptq_scale", "max")
    stepped = _with_unit_steps(net, weight_bits, ptq_scale)
    if weight_bits is None and all(is_whole(node.op) for node in net.nodes):
        network = export_whole(net, spec, output, notes)
    else:
        balanced, output = _with_units(stepped, spec, output)
        result = export(balanced, spec, output=output, **given_among(options, Precision.__annotations__))
        network = result.network
        _check_weights_are_left(stepped, network)
        notes["input"] = input_note(spec, is_whole=raw.is_whole(traced.quantiser))
        notes["rounded"] = _what_was_rounded(stepped)
        own = {node.name for node in traced.net.nodes}
        if costs := [f"{c.name} +{c.bits:g} bits" for c in result.fold_costs if c.bits or c.name in own]:
            notes["fold costs"] = ", ".join(costs)
        notes["agreement"] = "not measured; pass raw inputs as sample= (--sample) to see what the rounding changed"
    return replace(network, notes=notes)


def _with_units(net: FloatNet, spec: InputSpec, output: OutputSpec) -> tuple[FloatNet, OutputSpec]:
    """Bring targets of very different sizes to one, so that a step for the largest does not erase the others."""
    if output.task != "regression" or len(shape := net.shapes[net.output]) > 1 or shape == (1,):
        return net, output
    with np.errstate(all="ignore"):
        sizes = net(np.random.default_rng(0).integers(*spec.range, (_TRIALS, *spec.shape), endpoint=True)).std(axis=0)
    if not (np.isfinite(sizes) & (sizes > 0)).all() or sizes.max() < _UNLIKE * sizes.min():
        return net, output
    factors = 2.0 ** np.rint(np.log2(sizes))
    name = unused("output.units", {node.name for node in net.nodes})
    last = FloatNode(name, ScaleShift(1 / factors, np.zeros(1)), (net.output,))
    return replace(net, nodes=(*net.nodes, last)), replace(output, units=tuple((each, 0.0) for each in factors))


def _with_staircases(traced: Traced, raw: RawInput, output: OutputSpec, options: ImportOptions) -> Network:
    original = after(raw.normalisation, "input.normalise", traced.complete)
    if first := first_quantiser(traced.complete, traced.dtype):
        spec, net = split(traced.complete, first, raw)
    else:
        spec = raw.spec(None)
        net = on_integers(original, spec)
    net = _with_unit_steps(net, options.get("weight_bits"), options.get("ptq_scale", "max"))
    precision = given_among({"fold_bits": _SCORE_BITS, "bias_bits": _SCORE_BITS, **options}, Precision.__annotations__)
    result = export(net, spec, output=output, dtype=traced.dtype, **precision)
    network = result.network
    _check_weights_are_left(net, network)
    check_obstacles(result, traced.places, options.get("too_wide", "refuse"))
    notes = {"input": input_note(spec, is_whole=first is None and raw.is_whole(None))}
    notes["staircases"] = ", ".join(node.name for node in network.nodes if isinstance(node.layer, Staircase)) or "none"
    if layers := _with_float_weights(net):
        notes["rounded"] = f"the weights of {', '.join(layers)}, so the activations can differ from the model's"
    if result.tied:
        notes["ties"] = _TIES.format(layers=", ".join(traced.places[name].name for name in result.tied))
        warnings.warn(RoundingWarning(notes["ties"]), stacklevel=4)
    return replace(network, notes=notes)


def _with_unit_steps(net: FloatNet, weight_bits: WeightBits, ptq_scale: PtqScale) -> FloatNet:
    """Mark whole-number weights as quantised already, unless they are wider than the bits asked for."""

    def marked(node: FloatNode, bits: int | None) -> FloatNode:
        op = node.op
        if not isinstance(op, Weighted) or op.step is not None or not all_whole(op.weight):
            return node
        if bits is not None and np.abs(op.weight).max() > max(1, 2 ** (bits - 1) - 1):
            return node
        return replace(node, op=replace(op, step=np.ones(1)))

    asked = bits_by_layer(replace(net, nodes=tuple(marked(n, None) for n in net.nodes)), weight_bits, ptq_scale)
    return replace(net, nodes=tuple(marked(node, asked.get(node.name)) for node in net.nodes))


def _check_weights_are_left(net: FloatNet, network: Network) -> None:
    had = {node.name for node in net.nodes if isinstance(node.op, Weighted) and node.op.weight.any()}
    empty = (n.name for n in network.nodes if isinstance(n.layer, Conv | Dense) and not n.layer.weight.any())
    if lost := [name for name in empty if name in had]:
        raise NetworkError(
            f"{', '.join(lost)}: every weight rounds to zero; raise weight_bits, use ptq_scale='max', "
            "or fine-tune the model with fb.train"
        )


def _with_float_weights(net: FloatNet) -> list[str]:
    return [node.name for node in net.nodes if isinstance(node.op, Weighted) and node.op.step is None]


def _what_was_rounded(net: FloatNet) -> str:
    layers = _with_float_weights(net)
    return "biases and folded scales" + (f", and the weights of {', '.join(layers)}" if layers else "")
