"""Run an ONNX model on onnxruntime, which shares no code with the importer."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fewbits_base.errors import NetworkError
from fiw.real.floatnet import Floats
from qat.importing.graph import Runtime
from qat.importing.onnx_file import attributes_of, input_type, with_graph
from qat.importing.onnx_quantisers import QONNX
from qat.importing.onnx_support import OWN_DOMAINS, opset_of

_ROUNDING_OPSET = 11  # the first with Round
_IR_VERSION = 10  # onnxruntime refuses a newer number than it knows, whatever the file holds


def runtime_of(
    model: onnx.ModelProto, input_name: str, batch: int | None, outputs: Sequence[str], columns: int | None
) -> Runtime:
    """Gives the last `columns` of the tensors `outputs`, side by side. `batch` is the size, if that is fixed."""

    @cache
    def session() -> Any:
        import onnxruntime

        runnable = with_graph(model, (each for node in model.graph.node for each in _written_out(node)), outputs)
        runnable.ir_version = min(runnable.ir_version, _IR_VERSION)
        if any(node.op_type in QONNX for node in model.graph.node):
            for entry in (entry for entry in runnable.opset_import if entry.domain in OWN_DOMAINS):
                entry.version = max(opset_of(model), _ROUNDING_OPSET)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # it would round anew
        return onnxruntime.InferenceSession(runnable.SerializeToString(), options, ["CPUExecutionProvider"])

    def run(x: Floats) -> Floats:
        dtype = helper.tensor_dtype_to_np_dtype(input_type(model, input_name))
        size = batch or len(x)
        filled = np.resize(x, (-(-len(x) // size), size, *x.shape[1:])).astype(dtype)
        try:
            results = [session().run(None, {input_name: each}) for each in filled]
        except Exception as error:  # its own kinds have no common base
            raise NetworkError(f"onnxruntime cannot run the model ({' '.join(str(error).split())[:300]!r})") from error
        rows = np.vstack([np.hstack([each.reshape(size, -1) for each in result]) for result in results])
        return rows[: len(x), -(columns or 0) :].astype(np.float64)

    return run


def _written_out(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """A node, or for one of QONNX's quantisers the formula of its specification in ONNX's own operators."""
    if node.op_type not in QONNX:
        yield node
        return
    nodes: list[onnx.NodeProto] = []

    def op(kind: str, *operands: str | float, **attributes: Any) -> str:
        inputs = [
            each if isinstance(each, str) else op("Constant", value=numpy_helper.from_array(np.array(each, np.float32)))
            for each in operands
        ]
        nodes.append(helper.make_node(kind, inputs, [name := f"{node.output[0]} {len(nodes)}"], **attributes))
        return name

    def bipolar(x: str) -> str:
        return op("Where", op("Less", x, 0), -1, 1)

    def rounded(x: str, mode: str) -> str:
        if simple := {"ROUND": "Round", "HALF_EVEN": "Round", "FLOOR": "Floor", "CEIL": "Ceil"}.get(mode):
            return op(simple, x)
        if mode == "DPU":
            return op("Where", op("Equal", op("Mod", x, 1, fmod=1), -0.5), op("Ceil", x), op("Round", x))
        on_magnitude = {"UP": ("Ceil", 0), "HALF_UP": ("Floor", 0.5), "HALF_DOWN": ("Ceil", -0.5)}
        kind, shift = on_magnitude.get(mode, ("Floor", 0))
        return op("Mul", op("Sign", x), op(kind, op("Add", op("Abs", x), shift)))

    (x, scale, *others), given = node.input, attributes_of(node)
    if node.op_type == "BipolarQuant":
        steps = bipolar(x)
    else:
        zero, bits = others[0], op("Cast", others[-1], to=onnx.TensorProto.FLOAT)
        unrounded, is_trunc = op("Add", op("Div", x, scale), zero), node.op_type == "Trunc"
        if is_trunc:
            ratio, scale = op("Div", others[2], scale), others[2]
            unrounded, zero = op("Div", op("Round", unrounded), ratio), op("Div", zero, ratio)
        signed, narrow = given.get("signed", 1), given.get("narrow", 0)
        count = op("Pow", 2, op("Sub", bits, signed))
        low, high = (op("Sub", narrow, count), op("Sub", count, 1)) if signed else (0, op("Sub", count, 1 + narrow))
        whole = rounded(unrounded, given.get("rounding_mode", "FLOOR" if is_trunc else "ROUND").upper())
        steps = op("Sub", op("Min", op("Max", whole, low), high), zero)
        if (signed or narrow) and not is_trunc:
            steps = op("Where", op("Less", bits, 1.5), bipolar(x), steps)
    op("Mul", steps, scale)
    nodes[-1].output[0] = node.output[0]
    yield from nodes
