"""Translate ONNX's operators."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from fewbits_base.arrays import Shape
from fewbits_base.errors import NetworkError
from fiw.real import formula
from fiw.real.activations import RELU, Activation
from fiw.real.floatnet import Floats
from fiw.real.formula import Formula, X
from qat.importing import arranging, linear, pointwise, selecting
from qat.importing.graph import Graph, Symbol
from qat.importing.linear import Window
from qat.importing.onnx_support import check_attributes
from qat.importing.pointwise import Operand
from qat.importing.refusals import ACTIVATION, no_integer_form, plain_name

SQUASHES = ("Softmax", "LogSoftmax", "Sigmoid")
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Cast", "CastLike")


@dataclass(frozen=True)
class OnnxCall:
    """A node. Inputs that depend on the model's input are Symbols, the others arrays, and those left out None."""

    kind: str
    inputs: Sequence[Operand | None]
    attributes: Mapping[str, Any]
    full_shape: Shape
    step: Floats | None  # of the quantiser that gave the second input
    start: int = 0  # of a Split: how far along its axis this output begins

    @property
    def x(self) -> Symbol:
        """The first input, as the only one that depends on the model's."""
        first, *others = self.inputs
        if not isinstance(first, Symbol) or any(isinstance(other, Symbol) for other in others):
            raise NetworkError("its parameters depend on the input; put the data first, and fixed parameters after it")
        return first

    def operand(self, index: int) -> Operand:
        """An input, or zero if it is left out."""
        value = self.inputs[index] if index < len(self.inputs) else None
        return np.zeros(()) if value is None else value

    def constant(self, index: int, attribute: str = "", default: Any = 0) -> Floats:
        """A fixed input. Earlier operator sets hold some of them as attributes."""
        value = self.inputs[index] if index < len(self.inputs) else None
        if isinstance(value, Symbol):
            raise NetworkError("its parameters depend on the input; use fixed ones")
        return np.asarray(self.attributes.get(attribute, default) if value is None else value, dtype=np.float64)


def translate(graph: Graph, call: OnnxCall) -> Symbol:
    """Record a node. Raises NetworkError if it has no integer form."""
    if graph.keep == "real" and call.kind in (*_FORMULAS, "PRelu"):
        check_attributes(call.kind, call.attributes)
        if call.kind == "PRelu":
            return pointwise.parametric_relu(graph, call.x, call.constant(1))
        return pointwise.apply_formula(graph, call.x, _FORMULAS[call.kind](call.attributes.get))
    if call.kind not in (*RESHAPES, *SQUASHES, *_TRANSLATIONS):
        raise NetworkError(no_integer_form(call.kind))
    check_attributes(call.kind, call.attributes)
    if call.kind == "Dropout" and call.constant(2).any():
        raise NetworkError("it drops values at random; export the model in evaluation mode")
    if call.kind in RESHAPES and isinstance(first := call.inputs[0], Symbol):
        return graph.reshape(first, call.full_shape)
    if call.kind in SQUASHES:
        return graph.squash(call.x, call.kind, None if call.kind == "Sigmoid" else call.attributes["axis"])
    if call.kind in RESHAPES:
        raise NetworkError("its shape depends on the input's values; give it a fixed one")
    return _TRANSLATIONS[call.kind](graph, call)


def substitute(graph: Graph, call: OnnxCall) -> Symbol:
    """Like `translate`, with squares for activations and sums for the pools that have no integer form."""
    if ACTIVATION.fullmatch(plain_name(call.kind)) or call.kind == "Erf":
        return pointwise.multiply(graph, call.x, call.x)
    if call.kind == "Mul" and (square := pointwise.gate_as_square(graph, call.operand(0), call.operand(1))):
        return square
    if call.kind == "GlobalMaxPool":
        return linear.adaptive_pool(graph, call.x, call.full_shape[2:], average=False)
    if call.kind == "ReduceMax":
        return _reduce(graph, call)
    if call.kind == "MaxPool":
        return _pool(graph, call, divisor=1)
    if call.kind == "AveragePool":
        return _pool(graph, call, divisor=int(np.prod(call.attributes["kernel_shape"])))
    return translate(graph, call)


def _total(graph: Graph, call: OnnxCall) -> Symbol:
    """A Sum or a Mean of any number of tensors."""
    first, *others = sorted(map(call.operand, range(len(call.inputs))), key=lambda x: not isinstance(x, Symbol))
    assert isinstance(first, Symbol)
    total = reduce(partial(pointwise.add, graph), others, first)
    return pointwise.multiply(graph, total, np.array(1 / len(call.inputs) if call.kind == "Mean" else 1.0))


def _split(graph: Graph, call: OnnxCall) -> Symbol:
    axis = call.attributes.get("axis", 0)
    return arranging.take(graph, call.x, axis, call.start + np.arange(call.full_shape[axis]))


def _transpose(graph: Graph, call: OnnxCall) -> Symbol:
    return arranging.transpose(graph, call.x, call.attributes.get("perm", range(len(call.full_shape))[::-1]))


def _window(call: OnnxCall, kernel: Sequence[int]) -> tuple[Window, Sequence[int]]:
    """The window of a convolution or a pool, and its dilation."""
    axes, mode = len(kernel), call.attributes.get("auto_pad", "NOTSET")
    stride, dilation = (call.attributes.get(name, [1] * axes) for name in ("strides", "dilations"))
    pads = call.attributes.get("pads", [0] * 2 * axes)
    if mode.startswith("SAME"):
        per_axis = zip(call.full_shape[2:], stride, kernel, dilation, call.x.shape[1:], strict=True)
        totals = [max(0, (count - 1) * s + (k - 1) * d + 1 - size) for count, s, k, d, size in per_axis]
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        pads = less + more if mode == "SAME_UPPER" else more + less
    return Window(kernel, stride, pads[:axes], pads[axes:]), dilation


def _convolution(graph: Graph, call: OnnxCall) -> Symbol:
    weight = call.constant(1)
    window, dilation = _window(call, weight.shape[2:])
    operands = call.x, weight, call.constant(2)
    return linear.convolve(graph, operands, window, dilation, call.attributes.get("group", 1), call.step)


def _dense(graph: Graph, call: OnnxCall) -> Symbol:
    get = call.attributes.get
    if get("transA"):
        raise NetworkError("it transposes the batch; keep the batch first")
    weight = call.constant(1) if get("transB") else np.atleast_2d(call.constant(1).T)
    result = linear.dense(graph, call.x, weight * get("alpha", 1), call.constant(2) * get("beta", 1), call.step)
    return graph.reshape(result, call.full_shape)


def _pool(graph: Graph, call: OnnxCall, divisor: int | None = None) -> Symbol:
    window, dilation = _window(call, call.attributes["kernel_shape"])
    if max(dilation) > 1:
        raise NetworkError("a dilated pool is unsupported; use a convolution with one group for each channel")
    counts_padding = bool(call.attributes.get("count_include_pad"))
    return linear.sliding_pool(graph, call.x, window, call.full_shape[2:], divisor, counts_padding=counts_padding)


def _axes(call: OnnxCall) -> Sequence[int]:
    return [int(axis) for axis in call.constant(1, "axes", ()).flat]


def _reduce(graph: Graph, call: OnnxCall) -> Symbol:
    return linear.reduce(graph, call.x, _axes(call), call.full_shape, average=call.kind == "ReduceMean")


def _max_pool(graph: Graph, call: OnnxCall) -> Symbol:
    window, dilation = _window(call, call.attributes["kernel_shape"])
    return selecting.max_pool(graph, call.x, window, dilation, call.full_shape[2:], call.kind)


def _greatest(graph: Graph, call: OnnxCall) -> Symbol:
    axes = _axes(call) if call.kind == "ReduceMax" else range(2, len(call.full_shape))
    return selecting.greatest(graph, call.x, axes, call.full_shape, call.kind)


def _slice(graph: Graph, call: OnnxCall) -> Symbol:
    starts, ends = call.constant(1, "starts"), call.constant(2, "ends")
    axes, steps = call.constant(3, "axes", range(len(starts))), call.constant(4, default=[1] * len(starts))
    per_axis = zip(axes, starts, ends, steps, strict=True)
    slices = {int(axis) % len(call.full_shape): slice(*map(int, bounds)) for axis, *bounds in per_axis}
    return selecting.sliced(graph, call.x, slices)


def _activation(graph: Graph, call: OnnxCall) -> Symbol:
    if call.kind == "Clip":
        op = pointwise.clip(call.constant(1, "min", -np.inf), call.constant(2, "max", np.inf))
    elif call.kind == "LeakyRelu":
        op = Activation("leaky_relu", slope=call.attributes.get("alpha", float(np.float32(0.01))))
    else:
        op = RELU if call.kind == "Relu" else Activation("tanh")
    return pointwise.activate(graph, call.x, op, call.kind)


def _pad(graph: Graph, call: OnnxCall) -> Symbol:
    if call.attributes.get("mode", "constant") != "constant":
        raise NetworkError(f"it pads in mode {call.attributes['mode']!r}; pad with zeros")
    rank = len(call.full_shape)
    pads = np.zeros((2, rank), dtype=int)
    pads[:, call.constant(3, default=range(rank)).astype(int)] = call.constant(1, "pads").reshape(2, -1)
    return selecting.pad(graph, call.x, pads[0].tolist(), pads[1].tolist(), call.constant(2, "value").item())


def _batch_norm(graph: Graph, call: OnnxCall) -> Symbol:
    if call.attributes.get("training_mode"):
        raise NetworkError("it normalises by statistics of the batch; export the model in evaluation mode")
    gain, bias, mean, variance = map(call.constant, (1, 2, 3, 4))
    return pointwise.batch_norm(graph, call.x, gain, bias, mean, variance + call.attributes.get("epsilon", 1e-5))


def _binary(operation: Callable[[Graph, Operand, Operand], Symbol]) -> Callable[[Graph, OnnxCall], Symbol]:
    return lambda graph, call: operation(graph, call.operand(0), call.operand(1))


_TRANSLATIONS: dict[str, Callable[[Graph, OnnxCall], Symbol]] = {
    "Add": _binary(pointwise.add),
    "Sub": _binary(pointwise.subtract),
    "Mul": _binary(pointwise.multiply),
    "Div": _binary(pointwise.divide),
    "Pow": _binary(pointwise.power),
    "Neg": lambda graph, call: pointwise.multiply(graph, call.x, np.array(-1.0)),
    "Conv": _convolution,
    "Gemm": _dense,
    "MatMul": _dense,
    "AveragePool": _pool,
    "GlobalAveragePool": lambda graph, call: linear.adaptive_pool(graph, call.x, call.full_shape[2:]),
    "ReduceMean": _reduce,
    "ReduceSum": _reduce,
    "Pad": _pad,
    "BatchNormalization": _batch_norm,
    **dict.fromkeys(("Relu", "LeakyRelu", "Tanh", "Clip"), _activation),
    **dict.fromkeys(("GlobalMaxPool", "ReduceMax"), _greatest),
    "MaxPool": _max_pool,
    "Concat": lambda graph, call: selecting.concatenate(graph, call.inputs, call.attributes["axis"]),
    "Transpose": _transpose,
    "Split": _split,
    "Gather": lambda graph, call: arranging.take(graph, call.x, call.attributes.get("axis", 0), call.constant(1)),
    **dict.fromkeys(("Sum", "Mean"), _total),
    "Slice": _slice,
}
_FORMULAS: dict[str, Callable[[Callable[[str, Any], Any]], Formula]] = {
    "Swish": lambda get: X * (X * get("alpha", 1.0)).then("sigmoid"),
    "Mish": lambda _: formula.MISH,
    "Gelu": lambda get: formula.TANH_GELU if get("approximate", "none") == "tanh" else formula.GELU,
    "Erf": lambda _: X.then("erf"),
    "Elu": lambda get: formula.elu(get("alpha", 1.0)),
    "Selu": lambda get: formula.elu(get("alpha", 1.67326319), get("gamma", 1.05070102)),
    "Celu": lambda get: formula.elu(get("alpha", 1.0), input_gain=1 / get("alpha", 1.0)),
    "Softplus": lambda _: X.then("softplus"),
    "HardSigmoid": lambda get: formula.hard_sigmoid(get("alpha", 0.2), get("beta", 0.5)),
    "HardSwish": lambda _: X * formula.hard_sigmoid(),
}
