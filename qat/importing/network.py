"""From a traced model to an integer network, with a report of what changed on the way."""

import sys
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypedDict, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbits_base.arrays import finite_numbers, whole_numbers
from fewbits_base.checks import check_one_of, name_tuple
from fewbits_base.errors import InputError, NetworkError
from fiw.layers import Conv, Dense, Staircase
from fiw.network import Network
from fiw.processing import InputSpec, OutOfRange, OutputSpec, Task
from qat.export.fold import after, on_integers
from qat.export.integer import BIAS_BITS, FOLD_BITS, check_precision, export
from qat.export.lowering import Precision
from qat.export.ptq import PtqScale, WeightBits, bits_by_layer
from qat.export.whole import all_whole, export_whole, is_whole
from qat.floatnet import FloatNet, FloatNode, Floats, Weighted
from qat.importing.first_quantiser import first_quantiser, split
from qat.importing.graph import Traced
from qat.importing.inputs import InputRange, RawInput
from qat.importing.obstacles import TooWide, check_obstacles
from qat.importing.refusals import RoundingWarning
from qat.metrics import predicted_classes

_SAMPLE_CHUNK = 64
_TIES = (
    "sums often lie right on a step of {layers}, where the model's own float errors decide, so its scores will differ "
    "from the network's on many inputs; use scales that are powers of two, or put a bias or a BatchNorm ahead, or for "
    "a truncating pool import the module or its QONNX export"
)
_SCORE_BITS = 24  # float32's own precision, so that a network with the model's activations has its scores too


class ImportOptions(TypedDict, total=False):
    """The options of both importers."""

    weight_bits: WeightBits  # for float weights: 1 to 8, 16 or 32, or those by layer name
    ptq_scale: PtqScale
    fold_bits: int
    bias_bits: int
    input_bits: int | None  # makes input_range a range of real values, cut into 2^input_bits levels
    mean: ArrayLike  # the model takes (raw - mean) / std
    std: ArrayLike
    out_of_range: OutOfRange | None
    too_wide: TooWide  # what to do about staircases that no table takes
    sample: ArrayLike | None  # raw inputs on which to compare the integer network with the model
    task: Task | None
    class_names: Iterable[str] | None
    feature_names: Iterable[str] | None
    verbose: bool  # whether the report goes to standard error, besides the network's notes


def check_options(options: ImportOptions) -> None:
    """Refuse unknown options."""
    if unknown := sorted(options.keys() - ImportOptions.__annotations__.keys()):
        raise InputError(f"{', '.join(unknown)}: no such option; pick from {', '.join(ImportOptions.__annotations__)}")
    check_one_of("too_wide", options.get("too_wide", "refuse"), get_args(TooWide), InputError)
    check_precision(options.get("fold_bits", FOLD_BITS), options.get("bias_bits", BIAS_BITS))


def to_network(traced: Traced, input_range: InputRange | None, options: ImportOptions) -> Network:
    """The integer network. Its notes hold the report, which is empty where nothing was changed or measured."""
    raw = RawInput(traced.net.input_shape, input_range, **_given(options, RawInput.__annotations__))
    output, notes = _output_spec(traced, options), {}
    if traced.dropped:
        notes["dropped"] = f"{traced.dropped.name}, a last {traced.dropped.kind}; the scores are those ahead of it"
    route = _with_staircases if traced.net.has_staircase_ops else _with_squares
    network = route(traced, raw, output, options)
    notes |= network.notes
    if options.get("verbose", True):
        sys.stderr.writelines(f"{topic}: {text}\n" for topic, text in notes.items())
    return replace(network, notes=notes)


def _with_squares(traced: Traced, raw: RawInput, output: OutputSpec, options: ImportOptions) -> Network:
    spec, original = raw.spec(traced.quantiser), after(raw.normalisation, "input.normalise", traced.net)
    net, notes = on_integers(original, spec), dict[str, str]()
    weight_bits, ptq_scale = options.get("weight_bits"), options.get("ptq_scale", "max")
    stepped = _with_unit_steps(net, weight_bits, ptq_scale)
    if weight_bits is None and all(is_whole(node.op) for node in net.nodes):
        network = export_whole(net, spec, output, notes)
    else:
        result = export(stepped, spec, output=output, **_given(options, Precision.__annotations__))
        network = result.network
        _check_weights_are_left(stepped, network)
        notes["input"] = _input_note(spec, is_whole=raw.is_whole(traced.quantiser))
        notes["rounded"] = _what_was_rounded(stepped)
        own = {node.name for node in traced.net.nodes}
        if costs := [f"{c.name} +{c.bits:g} bits" for c in result.fold_costs if c.bits or c.name in own]:
            notes["fold costs"] = ", ".join(costs)
        notes["agreement"] = "not measured; pass raw inputs as sample= to see what the rounding changed"
    if (sample := options.get("sample")) is not None:
        x, given = _sample(network, sample, is_whole=raw.is_whole(traced.quantiser))
        if traced.quantiser is not None:  # the model sees what the integers stand for
            original, given = net, x
        notes["agreement"] = _agreement(network, x, _scores(original, given))
    return replace(network, notes=notes)


def _with_staircases(traced: Traced, raw: RawInput, output: OutputSpec, options: ImportOptions) -> Network:
    original = after(raw.normalisation, "input.normalise", traced.complete)
    if first := first_quantiser(traced.complete, traced.dtype):
        spec, net = split(traced.complete, first, raw)
    else:
        spec = raw.spec(None)
        net = on_integers(original, spec)
    net = _with_unit_steps(net, options.get("weight_bits"), options.get("ptq_scale", "max"))
    precision = _given({"fold_bits": _SCORE_BITS, "bias_bits": _SCORE_BITS, **options}, Precision.__annotations__)
    result = export(net, spec, output=output, dtype=traced.dtype, **precision)
    network, is_whole = result.network, first is None and raw.is_whole(None)
    _check_weights_are_left(net, network)
    check_obstacles(result, traced.places, options.get("too_wide", "refuse"))
    notes = {"input": _input_note(spec, is_whole=is_whole)}
    notes["staircases"] = ", ".join(node.name for node in network.nodes if isinstance(node.layer, Staircase)) or "none"
    if layers := _with_float_weights(net):
        notes["rounded"] = f"the weights of {', '.join(layers)}, so the activations can differ from the model's"
    if result.tied:
        notes["ties"] = _TIES.format(layers=", ".join(traced.places[name].name for name in result.tied))
        warnings.warn(RoundingWarning(notes["ties"]), stacklevel=4)
    if (sample := options.get("sample")) is not None:
        x, given = _sample(network, sample, is_whole=is_whole)
        notes["agreement"] = _agreement(network, x, _scores(original, given))
    return replace(network, notes=notes)


def _input_note(spec: InputSpec, *, is_whole: bool) -> str:
    span = f"from {spec.range[0]} to {spec.range[1]}"
    if is_whole:
        return f"whole numbers {span}; if the inputs are real values, pass input_bits"
    return f"rounded to integers {span}"


def _given(options: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}


def _output_spec(traced: Traced, options: ImportOptions) -> OutputSpec:
    names, task = name_tuple(options.get("class_names"), "class names"), options.get("task")
    if task is None and np.prod(traced.net.shapes[traced.net.output]) == 1:
        task = "binary" if traced.dropped or names else "regression"
    return OutputSpec(task=task or "classes", class_names=names)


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


def _sample(network: Network, sample: ArrayLike, *, is_whole: bool) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """The sample as the network's integers, and as raw values."""
    if is_whole:
        whole_numbers(sample, "the sample", "pass input_bits if the inputs are real values")
    x = network.quantize(sample)
    if not len(x):
        raise InputError("the sample is empty; give at least one input, or leave it out")
    return x, finite_numbers(sample, "the sample")


def _scores(net: FloatNet, x: NDArray[Any]) -> Floats:
    return np.concatenate([net(x[i : i + _SAMPLE_CHUNK]) for i in range(0, len(x), _SAMPLE_CHUNK)])


def _agreement(network: Network, x: NDArray[np.int64], theirs: Floats) -> str:
    """Compare the network's scores for the integers `x` with the model's."""
    ours, unit = network.dequantize(logits := network(x)), np.abs(theirs).max() or 1.0
    error, size = (unit * np.sqrt(np.mean((values / unit) ** 2)) for values in (ours - theirs, theirs))
    scores = f"the scores differ by {error:.3g} RMS, against a size of {size:.3g}"
    if network.output.task == "regression":
        return f"on {len(x):,} sample inputs {scores}"
    same = network.output.classify(logits) == predicted_classes(network.output.task, theirs)
    return f"{same.mean():.2%} of {len(x):,} sample inputs get the model's class; {scores}"
