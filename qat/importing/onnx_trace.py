"""Trace an ONNX model, by running it node by node on ONNX's reference evaluator.

Nodes that do not depend on the input (shapes, weight quantisers) thus need no rules of their own.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from fewbits_base.arrays import Shape
from fewbits_base.errors import FewbitsError, FileError, NetworkError
from fewbits_base.files import PathLike
from fiw.real.channels import by_channel
from fiw.real.floatnet import Floats
from qat.importing import onnx_ops, onnx_quantisers, pointwise, quantisers
from qat.importing.graph import Choice, Graph, Keep, Place, Runtime, Symbol, Traced
from qat.importing.nonlinearities import Role, Step, lone_quantisers
from qat.importing.onnx_file import attributes_of, input_type, load_model, model_input, with_graph
from qat.importing.onnx_ml import as_standard
from qat.importing.onnx_outputs import Scores, find_scores
from qat.importing.onnx_quantisers import QONNX, QUANTISERS, Array, Attributes, limits
from qat.importing.onnx_runtime import runtime_of
from qat.importing.onnx_support import OWN_DOMAINS, check_attributes, opset_of
from qat.importing.probe import checked_trace, in_its_layout
from qat.importing.refusals import ACTIVATION, UnsupportedModelError, no_integer_form, plain_name

_READS_ONLY_THE_SHAPE = ("Shape", "Size")
_KEEPS_STEPS = ("Transpose", "Identity", "Cast", "Reshape", "Unsqueeze")
_HAS_SUBGRAPHS = ("If", "Loop", "Scan", "SequenceMap")
_WEIGHTED = ("Conv", "Gemm", "MatMul")
_SECOND_OUTPUT = "the model reads a further output of it, such as indices or a mask; use only its first"
_FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)


def trace_onnx(
    source: PathLike | onnx.ModelProto,
    input_shape: Iterable[int] | None,
    *,
    convert: bool = False,
    keep_activations: bool = False,
    exact: bool = True,
    output: Choice = None,
) -> Traced:
    """What the model computes. With `convert`, what it computes with squares, sum pools and no quantisers.

    With `keep_activations`, activations, max pools, concatenations and shortcuts need no quantiser to stay.
    Unless the trace is to be `exact`, any other function of a value stays too.
    """
    original, stored = load_model(source)
    scores = find_scores(original, stored, output)
    model = _for_tracing(original, [each.tensor for each in scores])
    name, shape, batch = model_input(model, input_shape)
    keep: Keep = "squares" if convert else "real" if not exact else "all" if keep_activations else "quantised"

    def run(x: Floats, channels_last: bool) -> tuple[Traced, Floats]:
        with np.errstate(all="ignore"):
            return _OnnxTracer(model, stored | {name: x}, name, keep, channels_last).finish()

    if convert:
        traced = in_its_layout(lambda channels_last: run(np.zeros((batch or 2, *shape)), channels_last)[0], shape)
    else:
        traced = checked_trace(run, shape, batches=(batch or 2, batch or 1))
    columns, first = math.prod(traced.net.shapes[traced.net.output]), scores[0] if len(scores) == 1 else Scores("")
    kinds = {node.op_type for node in original.graph.node}
    is_svm = not traced.dropped and (
        "LinearClassifier" in kinds or (original.producer_name == "skl2onnx" and first.is_classifier)
    )
    return replace(
        traced,
        dtype=np.float64 if input_type(model, name) == onnx.TensorProto.DOUBLE else np.float32,
        runtime=runtime_of(original, name, batch, [each.tensor for each in scores], columns),
        is_regression=("LinearRegressor" in kinds or original.producer_name == "skl2onnx") and not first.is_classifier,
        is_classifier=first.is_classifier,
        class_names=first.class_names,
        has_probabilities=not is_svm,
        is_changed=convert and _has_replaced(model, stored, has_last_step=traced.dropped is not None),
    )


def runtime_for(source: PathLike | onnx.ModelProto, *, is_binary: bool) -> tuple[Runtime, Shape]:
    """What runs a model as it is, whatever it holds; and the shape of its input."""
    model, stored = load_model(source)
    tensors = [each.tensor for each in find_scores(model, stored, None)]
    name, shape, batch = model_input(with_graph(model, model.graph.node, tensors), None)
    return runtime_of(model, name, batch, tensors, 1 if is_binary else None), shape


def _for_tracing(model: onnx.ModelProto, tensors: list[str]) -> onnx.ModelProto:
    """The model with one output, with ONNX's own operators where it can, and without the nodes that nothing reads."""
    try:
        nodes = [
            each
            for node in with_graph(model, model.graph.node, tensors).graph.node
            for each in as_standard(node, tensors)
        ]
    except (ValueError, IndexError, TypeError) as error:
        raise FileError(f"an operator of ai.onnx.ml is malformed ({error}); export the model again") from error
    if len(tensors) == 1:
        return with_graph(model, nodes, tensors)
    flat = [onnx.helper.make_node("Flatten", [name], [f"{name} flat"], "outputs") for name in tensors]
    joined = onnx.helper.make_node("Concat", [node.output[0] for node in flat], ["all outputs"], "outputs", axis=1)
    return with_graph(model, [*nodes, *flat, joined], joined.output)


def _has_replaced(model: onnx.ModelProto, stored: Mapping[str, Array], *, has_last_step: bool) -> bool:
    kinds = [plain_name(node.op_type) for node in model.graph.node]
    replaced = [kind for kind in kinds if ACTIVATION.fullmatch(kind) or "max" in kind.removesuffix("softmax")]
    return bool(lone_quantisers(list(_steps(model, stored)))) or (
        bool(replaced) and (replaced != ["sigmoid"] or not has_last_step)
    )


def _steps(model: onnx.ModelProto, stored: Mapping[str, Array]) -> Iterator[Step]:
    integers: set[str] = set()
    for node in model.graph.node:
        kind, zero = node.op_type, stored.get(node.input[2]) if len(node.input) > 2 else np.zeros((), np.uint8)
        role: Role = "weights" if kind in _WEIGHTED else "other"
        is_square = kind == "Pow" or (kind == "Mul" and len(set(node.input)) == 1)
        is_clip_of_integers = kind == "Clip" and node.input[0] in integers
        integers.update(node.output if kind == "QuantizeLinear" else ())
        if (
            is_square
            or kind in onnx_ops.SQUASHES
            or (ACTIVATION.fullmatch(plain_name(kind)) and not is_clip_of_integers)
        ):
            role = "activation"
        elif kind == "QuantizeLinear":
            is_unsigned = (
                zero is not None and zero.dtype.kind in "iu" and bool(np.all(zero == np.iinfo(zero.dtype).min))
            )
            role = "rectifier" if is_unsigned else "quantiser"
        elif kind in QONNX:
            is_unsigned = zero is not None and not zero.any() and not attributes_of(node).get("signed", 1)
            role = "rectifier" if is_unsigned else "quantiser"
        yield from (Step(name, role, () if kind in _READS_ONLY_THE_SHAPE else node.input) for name in node.output)


class _OnnxTracer:
    """One pass over the nodes. Values that depend on the input are computed in float64, and have a symbol too."""

    def __init__(
        self, model: onnx.ModelProto, values: dict[str, Array], input_name: str, keep: Keep, channels_last: bool
    ) -> None:
        self._model, self._values = model, values
        self._convert, self._opset = keep == "squares", opset_of(model)
        self._lone = lone_quantisers(list(_steps(model, values))) if self._convert else set()
        self._graph = Graph(values[input_name].shape[1:], len(values[input_name]), channels_last, keep)
        self._symbols = {input_name: self._graph.input}
        self._ahead_of_sigmoid: dict[str, Array] = {}  # by the sigmoid's node, as a last one is dropped
        self._weight_steps: dict[str, Floats] = {}
        self._limits: dict[str, tuple[float, float]] = {}  # of the integers between QuantizeLinear and DequantizeLinear

    def finish(self) -> tuple[Traced, Floats]:
        for index, node in enumerate(self._model.graph.node):
            kind = _printable(node.op_type)
            self._graph.place = place = Place(_printable(node.name).strip("/") or f"{kind}_{index}", kind)
            try:
                self._visit(node, kind)
            except Exception as error:  # a malformed node can make the evaluator raise anything
                if self._graph.refusals:  # the shapes after an unknown operator are guesses
                    self._graph.finish(self._graph.refusals[-1])
                if isinstance(error, NetworkError):
                    raise UnsupportedModelError([(place.name, kind, str(error))]) from None
                if isinstance(error, FewbitsError):
                    raise
                raise FileError(
                    f"{place.name} ({kind}): the node cannot be run ({error.__cause__ or error!r}); "
                    "check any input_shape that you gave, or export the model again"
                ) from error
        if (output := self._model.graph.output[0].name) not in self._symbols:
            raise NetworkError("the model's output does not come from its input; export the model again")
        symbol = self._symbols[output]
        return self._graph.finish(symbol), self._ahead_of_sigmoid.get(symbol.node, self._values[output])

    def _visit(self, node: onnx.NodeProto, kind: str) -> None:
        attributes = attributes_of(node)
        inputs = {name: self._values[name] for name in node.input if name}
        sources = [self._symbols[name] for name in inputs if name in self._symbols]
        reads_no_value = kind in _READS_ONLY_THE_SHAPE or (kind == "CastLike" and node.input[0] not in self._symbols)
        is_foreign = node.domain not in OWN_DOMAINS or not onnx.defs.has(kind)
        if kind in _HAS_SUBGRAPHS or (is_foreign and kind not in QONNX):
            first = next(iter(inputs.values()), np.zeros(1))
            symbol = self._graph.refuse(no_integer_form(kind), sources, first.shape[1:], fatal=True)
            self._values |= dict.fromkeys(node.output, first)
            self._symbols |= dict.fromkeys(node.output, symbol)
        elif not sources or reads_no_value:
            self._evaluate(node, kind, inputs, attributes)
            if kind in QUANTISERS:
                self._weight_steps[node.output[0]] = self._values[node.input[1]].astype(np.float64).ravel()
            elif kind in _KEEPS_STEPS and node.input[0] in self._weight_steps:
                self._weight_steps[node.output[0]] = self._weight_steps[node.input[0]]
        else:
            if kind in ("Softmax", "LogSoftmax", "Cast", "CastLike", "Dropout"):  # each is dropped or refused
                self._values |= dict.fromkeys(node.output, inputs[node.input[0]])
            else:
                self._evaluate(node, kind, {name: _widened(value) for name, value in inputs.items()}, attributes)
            start, heads = 0, [self._ahead_of_sigmoid.get(x.node) for x in sources]
            for name in filter(None, node.output):
                shape = self._values[name].shape
                translate = partial(self._translate, node, kind, attributes, shape, start)
                self._symbols[name] = symbol = self._graph.record(translate, sources, shape)
                if kind == "Split":
                    start += shape[attributes.get("axis", 0)]
                elif name != node.output[0]:
                    self._symbols[name] = self._graph.refuse(_SECOND_OUTPUT, sources, shape[1:])
                elif kind == "Sigmoid":
                    self._ahead_of_sigmoid[symbol.node] = inputs[node.input[0]]
                elif kind == "Concat" and all(head is not None for head in heads):
                    self._ahead_of_sigmoid[symbol.node] = np.hstack(
                        [self._graph.values_of(x, h) for x, h in zip(sources, heads, strict=True) if h is not None]
                    )

    def _evaluate(self, node: onnx.NodeProto, kind: str, inputs: dict[str, Array], attributes: Attributes) -> None:
        if kind in QUANTISERS:
            check_attributes(kind, attributes)
            results = [onnx_quantisers.run(kind, [inputs[name] for name in node.input if name], attributes)]
        elif kind == "BatchNormalization":  # below operator set 14, the evaluator mixes in the batch's statistics
            x, *parameters = (inputs[name] for name in node.input)
            gain, bias, mean, variance = (by_channel(values, x.ndim - 1) for values in parameters)
            results = [(x - mean) / np.sqrt(variance + attributes.get("epsilon", 1e-5)) * gain + bias, mean, variance]
        else:
            reads, writes = ([onnx.ValueInfoProto(name=n) for n in names if n] for names in (inputs, node.output))
            alone = onnx.helper.make_graph([node], kind, reads, writes)
            results = cast(list[Array], ReferenceEvaluator(alone, opsets={"": self._opset}).run(None, inputs))
        self._values |= zip(filter(None, node.output), map(np.asarray, results), strict=False)

    def _translate(self, node: onnx.NodeProto, kind: str, attributes: Attributes, shape: Shape, start: int) -> Symbol:
        operands = [self._symbols.get(n) or self._values[n].astype(np.float64) if n else None for n in node.input]
        step = self._weight_steps.get(node.input[1]) if len(node.input) > 1 else None
        if kind in ("Softmax", "LogSoftmax"):
            attributes = {"axis": -1 if self._opset >= 13 else 1, **attributes}
            if self._opset < 13 and isinstance(x := operands[0], Symbol):  # it then covers all later axes too
                flat = (*shape[: attributes["axis"]], math.prod(shape[attributes["axis"] :]))
                return self._graph.reshape(self._graph.squash(self._graph.reshape(x, flat), kind, -1), shape)
        call = onnx_ops.OnnxCall(kind, operands, attributes, shape, step, start)
        if kind in QUANTISERS or (kind == "Clip" and node.input[0] in self._limits):
            return self._quantise(node, call)
        if kind == "Cast" and attributes["to"] not in _FLOAT_TYPES:
            call = replace(call, kind="Round")
        last = kind == "Sigmoid" and not self._feeds_weights(node)
        return (onnx_ops.substitute if self._convert and not last else onnx_ops.translate)(self._graph, call)

    def _feeds_weights(self, node: onnx.NodeProto) -> bool:
        later = set(node.output)
        for other in (other for other in self._model.graph.node if later.intersection(other.input)):
            if other.op_type in _WEIGHTED:
                return True
            later.update(other.output)
        return False

    def _quantise(self, node: onnx.NodeProto, call: onnx_ops.OnnxCall) -> Symbol:
        kind, inputs = call.kind, [self._values[name] for name in node.input if name]
        if kind in ("QuantizeLinear", *QONNX) and not self._convert:
            self._graph.observe(call.x, inputs[0])
        if kind == "Clip":
            low, high = self._limits[node.input[0]]
            least, most = call.constant(1, "min", low).item(), call.constant(2, "max", high).item()
            self._limits[node.output[0]] = max(low, least), min(high, most)
            return call.x
        if kind == "QuantizeLinear":
            self._limits[node.output[0]] = limits(kind, inputs, call.attributes)
        if node.output[0] in self._lone:
            return pointwise.multiply(self._graph, call.x, call.x)
        if self._convert or kind == "QuantizeLinear":
            return call.x
        ends = limits(kind, inputs, call.attributes) if kind in QONNX else self._limits.get(node.input[0])
        if ends is None:
            raise NetworkError("its integers do not come straight from a QuantizeLinear; export the model as QCDQ")
        op = onnx_quantisers.quantiser(kind, inputs, call.attributes, ends)
        return quantisers.quantise(self._graph, call.x, op, self._values[node.output[0]])


def _widened(value: Array) -> Array:
    return value.astype(np.float64) if "float" in value.dtype.name else value


def _printable(text: str | bytes) -> str:
    return "".join(c if c.isprintable() else "?" for c in str(text))  # a name that is not UTF-8 comes as bytes
