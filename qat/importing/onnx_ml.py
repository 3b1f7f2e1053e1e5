"""Write the linear operators of ai.onnx.ml, which skl2onnx uses, as ONNX's own."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from qat.importing.onnx_file import attributes_of

_LAST_STEPS = {"NONE": "Identity", "LOGISTIC": "Sigmoid", "SOFTMAX": "Softmax"}


def as_standard(node: onnx.NodeProto, outputs: Collection[str]) -> Iterator[onnx.NodeProto]:
    """Nodes that do the same, or the node itself. Two classes whose scores are among `outputs` get one logit."""
    given, kind, result = attributes_of(node), node.op_type, node.output[-1] if node.output else ""
    last = _LAST_STEPS.get(given.get("post_transform", "NONE"))

    def constant(role: str, values: Any) -> onnx.NodeProto:
        value = numpy_helper.from_array(np.asarray(values, dtype=np.float32))
        return helper.make_node("Constant", [], [f"{result} {role}"], value=value)

    def step(op_type: str, inputs: list[str], output: str, **attributes: Any) -> onnx.NodeProto:
        return helper.make_node(op_type, inputs, [output], node.name or kind, **attributes)

    if node.domain != "ai.onnx.ml" or last is None:
        yield node
    elif kind == "Scaler":
        yield from (constant("offset", given.get("offset", 0)), constant("scale", given.get("scale", 1)))
        yield step("Sub", [node.input[0], f"{result} offset"], f"{result} centred")
        yield step("Mul", [f"{result} centred", f"{result} scale"], result)
    elif kind == "ArrayFeatureExtractor":
        yield step("Flatten", [node.input[1]], f"{result} row", axis=0)
        yield step("Gather", [node.input[0], f"{result} row"], f"{result} picked", axis=1)
        yield step("Flatten", [f"{result} picked"], result)
    elif kind in ("LinearClassifier", "LinearRegressor"):
        labels = given.get("classlabels_ints") or given.get("classlabels_strings", ())
        bias = np.array(given.get("intercepts") or [0.0] * (len(labels) or given.get("targets", 1)))
        rows = np.column_stack([np.reshape(given.get("coefficients", ()), (len(bias), -1)), bias])
        if len(labels) == len(rows) == 2 and result in outputs:
            is_mirrored = last != "Softmax" and np.array_equal(rows[0], -rows[1])
            rows = rows[1:] if is_mirrored else rows[1:] - rows[:1]
            last = "Sigmoid" if last == "Softmax" or (last == "Sigmoid" and is_mirrored) else "Identity"
        yield from (constant("weight", rows[:, :-1]), constant("bias", rows[:, -1]))
        yield step("Gemm", [node.input[0], f"{result} weight", f"{result} bias"], f"{result} scores", transB=1)
        yield step(last, [f"{result} scores"], result, **({"axis": 1} if last == "Softmax" else {}))
    else:
        yield node
