"""Trace an ONNX model, by running it node by node on ONNX's reference evaluator.

Nodes that do not depend on the input (shapes, weight quantisers) thus need no rules of their own.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import dropwhile
from typing import Any, cast

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from fewbits_base.errors import FewbitsError, FileError, NetworkError
from fewbits_base.files import PathLike
from qat.channels import by_channel
from qat.floatnet import Floats
from qat.importing import onnx_ops, onnx_quantisers, quantisers
from qat.importing.graph import Graph, Keep, Place, Symbol, Traced
from qat.importing.onnx_file import load_model, model_input
from qat.importing.onnx_quantisers import QONNX, QUANTISERS, Array, Attributes, limits
from qat.importing.probe import checked_trace
from qat.importing.refusals import UnsupportedModelError, no_integer_form

_READS_ONLY_THE_SHAPE = ("Shape", "Size")
_KEEPS_STEPS = ("Transpose", "Identity", "Cast", "Reshape", "Unsqueeze")
_HAS_SUBGRAPHS = ("If", "Loop", "Scan", "SequenceMap")
_FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)


def trace_onnx(
    source: PathLike | onnx.ModelProto,
    input_shape: Iterable[int] | None,
    *,
    convert: bool = False,
    keep_activations: bool = False,
) -> Traced:
    """What the model computes. With `convert`, what it computes with squares, sum pools and no quantisers.

    With `keep_activations`, activations, max pools, concatenations and shortcuts need no quantiser to stay.
    """
    model, stored = load_model(source)
    name, shape, batch = model_input(model, input_shape)
    keep: Keep = "squares" if convert else "all" if keep_activations else "quantised"

    def run(x: Floats) -> tuple[Traced, Floats]:
        with np.errstate(all="ignore"):
            return _OnnxTracer(model, stored | {name: x}, name, keep).finish()

    if convert:
        return run(np.zeros((batch or 2, *shape)))[0]
    (declared,) = (value.type.tensor_type.elem_type for value in model.graph.input if value.name == name)
    traced = checked_trace(run, shape, batches=(batch or 2, batch or 1))
    return replace(traced, dtype=np.float64 if declared == onnx.TensorProto.DOUBLE else np.float32)


class _OnnxTracer:
    """One pass over the nodes. Values that depend on the input are computed in float64, and have a symbol too."""

    def __init__(self, model: onnx.ModelProto, values: dict[str, Array], input_name: str, keep: Keep) -> None:
        self._model, self._values, self._keep = model, values, keep
        self._convert = keep == "squares"
        self._opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=1)
        self._graph = Graph(values[input_name].shape[1:], len(values[input_name]))
        self._symbols = {input_name: self._graph.input}
        self._ahead_of_sigmoid: dict[str, Array] = {}  # by the sigmoid's node, as a last one is dropped
        self._steps: dict[str, Floats] = {}
        self._limits: dict[str, tuple[float, float]] = {}  # of the integers between QuantizeLinear and DequantizeLinear

    def finish(self) -> tuple[Traced, Floats]:
        for index, node in enumerate(self._model.graph.node):
            kind = _printable(node.op_type)
            self._graph.place = place = Place(_printable(node.name).strip("/") or f"{kind}_{index}", kind)
            try:
                self._visit(node, kind)
            except Exception as error:  # a malformed node can make the evaluator raise anything
                if self._graph.refusals:  # the shapes after an unknown operator are guesses
                    self._graph.finish(self._graph.refusals[-1], self._keep)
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
        return self._graph.finish(symbol, self._keep), self._ahead_of_sigmoid.get(symbol.node, self._values[output])

    def _visit(self, node: onnx.NodeProto, kind: str) -> None:
        attributes = {entry.name: _value_of(entry) for entry in node.attribute}
        inputs = {name: self._values[name] for name in node.input if name}
        sources = [self._symbols[name] for name in inputs if name in self._symbols]
        reads_no_value = kind in _READS_ONLY_THE_SHAPE or (kind == "CastLike" and node.input[0] not in self._symbols)
        if kind in _HAS_SUBGRAPHS or (node.domain not in ("", "ai.onnx") and kind not in QONNX):
            first = next(iter(inputs.values()), np.zeros(1))
            symbol = self._graph.refuse(no_integer_form(kind), sources, first.shape[1:], fatal=True)
            self._values |= dict.fromkeys(node.output, first)
            self._symbols |= dict.fromkeys(node.output, symbol)
        elif not sources or reads_no_value:
            self._evaluate(node, kind, inputs, attributes)
            if kind in QUANTISERS:
                self._steps[node.output[0]] = self._values[node.input[1]].astype(np.float64).ravel()
            elif kind in _KEEPS_STEPS and node.input[0] in self._steps:
                self._steps[node.output[0]] = self._steps[node.input[0]]
        else:
            if kind in ("Softmax", "LogSoftmax", "Cast", "CastLike", "Dropout"):  # each is dropped or refused
                self._values |= dict.fromkeys(node.output, inputs[node.input[0]])
            else:
                self._evaluate(node, kind, {name: _widened(value) for name, value in inputs.items()}, attributes)
            for name in filter(None, node.output):
                shape = self._values[name].shape
                translate = partial(self._translate, node, kind, attributes, shape)
                self._symbols[name] = self._graph.record(translate, sources, shape)
                if kind == "Sigmoid":
                    self._ahead_of_sigmoid[self._symbols[name].node] = inputs[node.input[0]]

    def _evaluate(self, node: onnx.NodeProto, kind: str, inputs: dict[str, Array], attributes: Attributes) -> None:
        if kind in QUANTISERS:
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

    def _translate(self, node: onnx.NodeProto, kind: str, attributes: Attributes, shape: tuple[int, ...]) -> Symbol:
        operands = [self._symbols.get(n) or self._values[n].astype(np.float64) if n else None for n in node.input]
        step = self._steps.get(node.input[1]) if len(node.input) > 1 else None
        call = onnx_ops.OnnxCall(kind, operands, attributes, shape, step)
        if kind in QUANTISERS or (kind == "Clip" and node.input[0] in self._limits):
            return self._quantise(node, call)
        if kind == "Cast" and attributes["to"] not in _FLOAT_TYPES:
            call = replace(call, kind="Round")
        later = dropwhile(lambda other: other != node, self._model.graph.node)
        last = kind == "Sigmoid" and not any(other.op_type in ("Conv", "Gemm", "MatMul") for other in later)
        return (onnx_ops.substitute if self._convert and not last else onnx_ops.translate)(self._graph, call)

    def _quantise(self, node: onnx.NodeProto, call: onnx_ops.OnnxCall) -> Symbol:
        kind, inputs = call.kind, [self._values[name] for name in node.input if name]
        if kind in ("QuantizeLinear", *QONNX):
            self._graph.observe(call.x, inputs[0])
        if kind == "Clip":
            low, high = self._limits[node.input[0]]
            least, most = call.constant(1, "min", low).item(), call.constant(2, "max", high).item()
            self._limits[node.output[0]] = max(low, least), min(high, most)
            return call.x
        if kind == "QuantizeLinear":
            self._limits[node.output[0]] = limits(kind, inputs, call.attributes)
            return call.x
        if self._convert:
            return call.x
        ends = limits(kind, inputs, call.attributes) if kind in QONNX else self._limits.get(node.input[0])
        if ends is None:
            raise NetworkError("its integers do not come straight from a QuantizeLinear; export the model as QCDQ")
        op = onnx_quantisers.quantiser(kind, inputs, call.attributes, ends)
        return quantisers.quantise(self._graph, call.x, op, self._values[node.output[0]])


def _widened(value: Array) -> Array:
    return value.astype(np.float64) if "float" in value.dtype.name else value


def _value_of(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value


def _printable(text: str | bytes) -> str:
    return "".join(c if c.isprintable() else "?" for c in str(text))  # a name that is not UTF-8 comes as bytes
