"""The quantisers of QCDQ (QuantizeLinear, Clip, DequantizeLinear) and of QONNX (Quant, BipolarQuant, Trunc)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from fewbits_base.errors import NetworkError
from fiw.real.activations import ROUNDINGS, Quantiser, Rounding
from qat.importing.quantisers import integer_range, rounding_named

Array = NDArray[Any]
Attributes = Mapping[str, Any]

QONNX = ("Quant", "IntQuant", "BipolarQuant", "Trunc")
QUANTISERS = ("QuantizeLinear", "DequantizeLinear", *QONNX)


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
        case "Quant" | "IntQuant" | "Trunc":
            ends, unrounded = limits(kind, inputs, attributes), x / scale + zero.astype(scale.dtype)
            if kind == "Trunc":
                unrounded = np.rint(x / inputs[1] + inputs[2]) / (scale / inputs[1])
            rounding = _rounding(kind, ends, attributes)
            steps = ROUNDINGS[rounding](x if rounding == "sign" else unrounded).astype(np.float64)
            steps = steps if rounding == "sign" else np.clip(steps, *ends) - zero
        case _:
            raise NotImplementedError(kind)
    return np.asarray(steps * scale)


def quantiser(kind: str, inputs: Sequence[Array], attributes: Attributes, ends: tuple[float, float]) -> Quantiser:
    """What a QONNX node does, or a DequantizeLinear with the nodes that gave it integers between `ends`.

    QONNX rounds x / scale + zero point. QuantizeLinear adds its zero point after rounding, so that ties go otherwise.
    """
    scale, zero = (values.astype(np.float64) for values in grid(kind, inputs, attributes))
    if kind not in QONNX:
        return Quantiser(scale, np.zeros(1), np.asarray(ends[0] - zero), np.asarray(ends[1] - zero))
    if (rounding := _rounding(kind, ends, attributes)) == "sign":
        return Quantiser(scale, np.zeros(1), -np.ones(1), np.ones(1), rounding)
    own_grid = inputs[1].astype(np.float64) if kind == "Trunc" else None
    return Quantiser(scale, zero, np.full(1, ends[0]), np.full(1, ends[1]), rounding, grid=own_grid)


def grid(kind: str, inputs: Sequence[Array], attributes: Attributes) -> tuple[Array, Array]:
    """The step and the zero point, shaped to broadcast against the first input."""
    scale, zero = inputs[1], inputs[2].astype(np.float64) if len(inputs) > 2 else np.zeros(1)
    if kind == "Trunc":
        if len(inputs) < 6:
            raise NetworkError("a Trunc node names no output scale; export the model again with a current Brevitas")
        return inputs[4], np.asarray(zero * scale / inputs[4])
    if kind in QONNX:
        return scale, zero
    if block := attributes.get("block_size"):
        axis = attributes.get("axis", 1)
        blocks = np.arange(inputs[0].shape[axis]) // block
        return scale.take(blocks, axis), zero.take(blocks, axis) if zero.size > 1 else zero
    trailing = inputs[0].ndim - 1 - attributes.get("axis", 1) % max(1, inputs[0].ndim)
    scale, zero = (values.reshape((-1, *[1] * trailing) if values.size > 1 else ()) for values in (scale, zero))
    return scale, zero


def limits(kind: str, inputs: Sequence[Array], attributes: Attributes) -> tuple[float, float]:
    """The least and the greatest integer that a node gives."""
    if kind == "BipolarQuant":
        return -1, 0  # the range of one signed bit, which stands for -1 and +1
    if kind == "QuantizeLinear":
        declared = onnx.helper.tensor_dtype_to_np_dtype(attributes.get("output_dtype") or onnx.TensorProto.UINT8)
        name = (inputs[2].dtype if len(inputs) > 2 else declared).name
        if "int" not in name:
            raise NetworkError(f"it rounds to {name}, which has no fixed step; quantise to an integer type")
        return integer_range(int(name.removeprefix("u").removeprefix("int")), signed=name[0] != "u", narrow=False)
    bits = round(inputs[5 if kind == "Trunc" else 3].item())
    return integer_range(bits, signed=bool(attributes.get("signed", 1)), narrow=bool(attributes.get("narrow", 0)))


def _rounding(kind: str, ends: tuple[float, float], attributes: Attributes) -> Rounding:
    if kind != "Trunc" and ends in ((-1, 0), (0, 0)):  # one signed bit means -1 and +1
        return "sign"
    return rounding_named(attributes.get("rounding_mode", "FLOOR" if kind == "Trunc" else "ROUND"))
