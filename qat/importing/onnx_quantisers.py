"""The quantisers of QCDQ (QuantizeLinear, Clip, DequantizeLinear) and of QONNX (Quant, BipolarQuant), in NumPy."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Array = NDArray[Any]
Attributes = Mapping[str, Any]

QONNX = ("Quant", "IntQuant", "BipolarQuant")
QUANTISERS = ("QuantizeLinear", "DequantizeLinear", *QONNX)

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "ROUND": np.rint,
    "HALF_EVEN": np.rint,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "DOWN": np.trunc,
    "ROUND_TO_ZERO": np.trunc,
}


def run(kind: str, inputs: Sequence[Array], attributes: Attributes) -> Array:
    """The output of a quantiser node."""
    x, (scale, zero) = inputs[0], grid(kind, inputs, attributes)
    steps: Array
    match kind:
        case "DequantizeLinear":
            steps = x.astype(np.float64) - zero
        case "BipolarQuant":
            steps = np.where(x >= 0, 1.0, -1.0)
        case "QuantizeLinear":
            steps = np.rint(x / scale).astype(np.float64) + zero
            return steps.clip(*limits(kind, inputs, attributes))
        case "Quant" | "IntQuant":
            low, high = limits(kind, inputs, attributes)
            steps = _ROUNDINGS[attributes.get("rounding_mode", "ROUND").upper()](x / scale + zero.astype(scale.dtype))
            binary = (low, high) in ((-1, 0), (0, 0))  # one signed bit means -1 and +1
            steps = np.where(x >= 0, 1.0, -1.0) if binary else np.clip(steps.astype(np.float64), low, high) - zero
        case _:
            raise NotImplementedError(kind)
    return np.asarray(steps * scale)


def grid(kind: str, inputs: Sequence[Array], attributes: Attributes) -> tuple[Array, Array]:
    """The step and the zero point, shaped to broadcast against the first input."""
    scale, zero = inputs[1], inputs[2].astype(np.float64) if len(inputs) > 2 else np.zeros(1)
    if kind in QONNX:
        return scale, zero
    trailing = inputs[0].ndim - 1 - attributes.get("axis", 1) % max(1, inputs[0].ndim)
    scale, zero = (values.reshape((-1, *[1] * trailing) if values.size > 1 else ()) for values in (scale, zero))
    return scale, zero


def limits(kind: str, inputs: Sequence[Array], attributes: Attributes) -> tuple[float, float]:
    """The least and the greatest integer that a node gives."""
    if kind == "BipolarQuant":
        return -1, 0
    if kind == "QuantizeLinear":
        declared = onnx.helper.tensor_dtype_to_np_dtype(attributes.get("output_dtype") or onnx.TensorProto.UINT8)
        name = (inputs[2].dtype if len(inputs) > 2 else declared).name
        bits, signed, narrow = int(name.removeprefix("u").removeprefix("int")), name[0] != "u", 0
    else:
        bits, signed, narrow = round(inputs[3].item()), attributes.get("signed", 1), attributes.get("narrow", 0)
    return (narrow - 2.0 ** (bits - 1), 2.0 ** (bits - 1) - 1) if signed else (0, 2.0**bits - 1 - narrow)
