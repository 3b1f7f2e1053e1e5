"""Read what one of Brevitas's quantisers of activations or of sums does, from a call to it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn

from fewbits_base.errors import NetworkError
from fiw.real.activations import RELU, Activation, Quantiser
from fiw.real.floatnet import Floats
from qat.importing import pointwise, quantisers
from qat.importing.graph import Graph, Symbol
from qat.importing.modules import is_brevitas
from qat.importing.refusals import no_integer_form

VALUE_QUANTISERS = ("ActQuantProxyFromInjectorBase", "TruncQuantProxyFromInjector", "ClampQuantProxyFromInjector")


def record(graph: Graph, x: Symbol, proxy: Any, given: Any, result: Any, array: Callable[[Tensor], Floats]) -> Symbol:
    """Record a call that made `result` of `given`, for which `x` stands. `array` reads a tensor's values."""
    if not is_brevitas(result, "IntQuantTensor") or is_brevitas(proxy, "DynamicActQuantProxyFromInjector"):
        raise NetworkError("it does not round to integers of a fixed scale; use a quantiser such as QuantReLU's own")
    if is_brevitas(proxy, "ClampQuantProxyFromInjector"):
        raise NetworkError("it clamps an accumulator; use QuantIdentity in its place")
    scale, zero_point, one = array(result.scale), array(result.zero_point), np.ones(1)
    fused = getattr(proxy, "fused_activation_quant_proxy", None)
    if fused is not None and (activation := _activation(fused.activation_impl)):
        x = pointwise.activate(graph, x, activation, type(fused.activation_impl).__name__)
    core = proxy.tensor_quant if fused is None else fused.tensor_quant
    if is_brevitas(core, "BinaryQuant", "ClampedBinaryQuant", "TernaryQuant"):
        op = Quantiser(scale, zero_point, -one, one, "sign", dead_zone=getattr(core, "threshold", None))
    else:
        bits, narrow = round(float(result.bit_width)), bool(proxy.is_narrow_range)
        low, high = quantisers.integer_range(bits, signed=result.signed, narrow=narrow)
        rounding = quantisers.rounding_named(proxy.rounding_mode or "ROUND")
        grid = array(given.scale) if fused is None else None
        op = Quantiser(scale, zero_point, low * one, high * one, rounding, grid=grid)
    return quantisers.quantise(graph, x, op, array(result.value))


def _activation(module: nn.Module) -> Activation | None:
    match module:
        case nn.ReLU():
            return RELU
        case nn.Tanh():
            return Activation("tanh")
        case nn.Sigmoid():
            return Activation("sigmoid")
        case nn.LeakyReLU():
            return Activation("leaky_relu", slope=module.negative_slope)
        case _ if type(module).__name__ == "Identity":  # PyTorch's or Brevitas's own
            return None
        case _:
            raise NetworkError(no_integer_form(type(module).__name__))
