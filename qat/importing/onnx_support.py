"""Which operator sets and attributes the ONNX importer implements. Any other is refused, and never ignored."""

from collections.abc import Mapping
from typing import Any

import onnx

from fewbits_base.errors import NetworkError
from qat.importing.onnx_quantisers import QONNX

NEWEST_OPSET = 29
OWN_DOMAINS = ("", "ai.onnx")  # both names of the domain of ONNX's own operators
_ANY = None
_FLOATS = (0, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
_WINDOW = {
    "auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),
    **dict.fromkeys(("kernel_shape", "pads", "strides", "dilations")),
}
_REDUCTION = {"axes": _ANY, "keepdims": _ANY, "noop_with_empty_axes": (0,)}
_BROADCAST, _AXIS, _AXES = ({name: _ANY} for name in ("broadcast", "axis", "axes"))
_QONNX_ATTRIBUTES = dict.fromkeys(("narrow", "signed", "rounding_mode"))
_CAST = dict.fromkeys(("to", "saturate", "round_mode"))  # the last two are for float types of 8 bits, which are refused

_ATTRIBUTES: dict[str, Mapping[str, tuple[Any, ...] | None]] = {
    "Conv": {**_WINDOW, "group": _ANY},
    "AveragePool": {**_WINDOW, "ceil_mode": _ANY, "count_include_pad": _ANY},
    "MaxPool": {**_WINDOW, "ceil_mode": _ANY, "storage_order": _ANY},
    "Gemm": dict.fromkeys(("alpha", "beta", "broadcast", "transA", "transB")),
    "BatchNormalization": {"spatial": (1,), **dict.fromkeys(("epsilon", "momentum", "is_test", "training_mode"))},
    **dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceMax"), _REDUCTION),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow"), _BROADCAST),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Concat", "Gather", "Flatten"), _AXIS),
    **dict.fromkeys(("Squeeze", "Unsqueeze"), _AXES),
    **dict.fromkeys(("Cast", "CastLike"), _CAST),
    **dict.fromkeys(QONNX, _QONNX_ATTRIBUTES),
    "QuantizeLinear": {"precision": _FLOATS, **dict.fromkeys(("axis", "block_size", "output_dtype", "saturate"))},
    "DequantizeLinear": {"axis": _ANY, "block_size": _ANY, "output_dtype": _FLOATS},
    "Pad": dict.fromkeys(("mode", "pads", "value")),
    "Reshape": dict.fromkeys(("allowzero", "shape")),
    "Dropout": dict.fromkeys(("ratio", "seed", "is_test")),
    "Slice": dict.fromkeys(("axes", "starts", "ends")),
    "Split": dict.fromkeys(("axis", "split", "num_outputs")),
    "Transpose": {"perm": _ANY},
    "Clip": dict.fromkeys(("min", "max")),
    **{kind: {"alpha": _ANY} for kind in ("LeakyRelu", "Elu", "Celu", "Swish")},
    "Selu": dict.fromkeys(("alpha", "gamma")),
    "HardSigmoid": dict.fromkeys(("alpha", "beta")),
    "Gelu": {"approximate": ("none", "tanh")},
}


def opset_of(model: onnx.ModelProto) -> int:
    """The version of ONNX's own operators that a model uses."""
    opset = max((entry.version for entry in model.opset_import if entry.domain in OWN_DOMAINS), default=13)
    if opset > (newest := min(NEWEST_OPSET, onnx.defs.onnx_opset_version())):
        raise NetworkError(
            f"the model has opset {opset}, and {newest} is the newest that is known; export it with that one"
        )
    return opset


def check_attributes(kind: str, attributes: Mapping[str, Any]) -> None:
    """Refuse an attribute that is not implemented, of an operator that the importer translates or runs itself."""
    known = _ATTRIBUTES.get(kind, {})
    for name, value in attributes.items():
        if name != "consumed_inputs" and (name not in known or value not in (known[name] or (value,))):
            raise NetworkError(
                f"its attribute {name}={str(value)[:40]} is not implemented; export the model without it"
            )
