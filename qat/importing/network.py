"""From a traced model to an integer network, with a report of what changed on the way."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from fewbits_base.arrays import finite_numbers, whole_numbers
from fewbits_base.checks import name_tuple
from fewbits_base.errors import InputError, NetworkError
from fiw.layers import Conv, Dense
from fiw.network import Network
from fiw.processing import OutOfRange, OutputSpec, Task
from qat.export.fold import after, on_integers
from qat.export.integer import BIAS_BITS, FOLD_BITS, check_precision, export
from qat.export.lowering import Precision
from qat.export.ptq import PtqScale, WeightBits, bits_by_layer
from qat.export.whole import all_whole, export_whole, is_whole
from qat.floatnet import FloatNet, FloatNode, Weighted
from qat.importing.graph import Traced
from qat.importing.inputs import InputRange, RawInput
from qat.metrics import predicted_classes

_SAMPLE_CHUNK = 64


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
    sample: ArrayLike | None  # raw inputs on which to compare the integer network with the model
    task: Task | None
    class_names: Iterable[str] | None
    feature_names: Iterable[str] | None
    verbose: bool  # whether the report goes to standard error, besides the network's notes


def check_options(options: ImportOptions) -> None:
    """Refuse unknown options."""
    if unknown := sorted(options.keys() - ImportOptions.__annotations__.keys()):
        raise InputError(f"{', '.join(unknown)}: no such option; pick from {', '.join(ImportOptions.__annotations__)}")
    check_precision(options.get("fold_bits", FOLD_BITS), options.get("bias_bits", BIAS_BITS))


def to_network(traced: Traced, input_range: InputRange | None, options: ImportOptions) -> Network:
    """The integer network. Its notes hold the report, which is empty where nothing was changed or measured."""
    raw = RawInput(traced.net.input_shape, input_range, **_given(options, RawInput.__annotations__))
    spec, output = raw.spec(traced.quantiser), _output_spec(traced, options)
    original = after(raw.normalisation, "input.normalise", traced.net)
    net, notes = on_integers(original, spec), {}
    if traced.dropped:
        notes["dropped"] = f"{traced.dropped.name}, a last {traced.dropped.kind}; the scores are those ahead of it"
    weight_bits, ptq_scale = options.get("weight_bits"), options.get("ptq_scale", "max")
    stepped = _with_unit_steps(net, weight_bits, ptq_scale)
    if weight_bits is None and all(is_whole(node.op) for node in net.nodes):
        network = export_whole(net, spec, output, notes)
    else:
        result = export(stepped, spec, output=output, **_given(options, Precision.__annotations__))
        network = result.network
        _check_weights_are_left(stepped, network)
        span = f"from {spec.range[0]} to {spec.range[1]}"
        if raw.is_whole(traced.quantiser):
            notes["input"] = f"whole numbers {span}; if the inputs are real values, pass input_bits"
        else:
            notes["input"] = f"rounded to integers {span}"
        notes["rounded"] = _what_was_rounded(stepped)
        own = {node.name for node in traced.net.nodes}
        if costs := [f"{c.name} +{c.bits:g} bits" for c in result.fold_costs if c.bits or c.name in own]:
            notes["fold costs"] = ", ".join(costs)
        notes["agreement"] = "not measured; pass raw inputs as sample= to see what the rounding changed"
    if (sample := options.get("sample")) is not None:
        if raw.is_whole(traced.quantiser):
            whole_numbers(sample, "the sample", "pass input_bits if the inputs are real values")
        notes["agreement"] = _agreement(network, original, sample, rounds_input=traced.quantiser is not None)
    if options.get("verbose", True):
        sys.stderr.writelines(f"{topic}: {text}\n" for topic, text in notes.items())
    return replace(network, notes=notes)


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


def _what_was_rounded(net: FloatNet) -> str:
    layers = [node.name for node in net.nodes if isinstance(node.op, Weighted) and node.op.step is None]
    return "biases and folded scales" + (f", and the weights of {', '.join(layers)}" if layers else "")


def _agreement(network: Network, original: FloatNet, sample: ArrayLike, *, rounds_input: bool) -> str:
    """Compare with the model on raw inputs. One that `rounds_input` itself sees what the integers stand for."""
    x = network.quantize(sample)
    if not len(x):
        raise InputError("the sample is empty; give at least one input, or leave it out")
    if rounds_input:
        original = on_integers(original, network.input)
    given = x if rounds_input else finite_numbers(sample, "the sample")
    theirs = np.concatenate([original(given[i : i + _SAMPLE_CHUNK]) for i in range(0, len(x), _SAMPLE_CHUNK)])
    ours, unit = network.dequantize(logits := network(x)), np.abs(theirs).max() or 1.0
    error, size = (unit * np.sqrt(np.mean((values / unit) ** 2)) for values in (ours - theirs, theirs))
    scores = f"the scores differ by {error:.3g} RMS, against a size of {size:.3g}"
    if network.output.task == "regression":
        return f"on {len(x):,} sample inputs {scores}"
    same = network.output.classify(logits) == predicted_classes(network.output.task, theirs)
    return f"{same.mean():.2%} of {len(x):,} sample inputs get the model's class; {scores}"
