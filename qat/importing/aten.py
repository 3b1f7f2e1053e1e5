"""Translate PyTorch's basic operations. Every module, function and operator comes down to these."""

import math
from collections.abc import Callable
from dataclasses import dataclass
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
from qat.importing.pointwise import Operand
from qat.importing.refusals import no_integer_form

SOFTMAXES = {"_softmax", "_log_softmax"}
SQUASHES = {*SOFTMAXES, "sigmoid"}
_RESHAPES = {"view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze", "clone", "detach", "alias", "_to_copy"}
_ARRANGEMENTS = ("permute", "transpose", "select", "index", "index_select", "flip")
_SMOOTH_THRESHOLD = 15  # from here on, a softplus and its input are one in float32
SPLITS = {"split", "split_with_sizes", "unbind"}


@dataclass(frozen=True)
class AtenCall:
    """An operation with its arguments by name. Tensors that depend on the input are Symbols, the others arrays."""

    name: str
    args: dict[str, Any]
    full_shape: Shape
    step: Floats | None  # of the weight quantiser that ran last
    start: int = 0  # of a split: how far along its axis this result begins

    def operand(self, name: str, default: float = 0.0) -> Operand:
        """An argument that may be a tensor, a number or None."""
        value = self.args.get(name)
        return value if isinstance(value, Symbol) else np.asarray(default if value is None else value, dtype=np.float64)

    def constant(self, name: str, default: float = 0.0) -> Floats:
        """An argument that must not depend on the input."""
        if isinstance(value := self.operand(name, default), Symbol):
            raise NetworkError(f"its {name} depends on the input; use a fixed one")
        return value

    def per_axis(self, name: str, axes: int) -> list[int]:
        """A size for each spatial axis. PyTorch lets one stand for all."""
        sizes = np.ravel(self.args[name]).tolist()
        return list(sizes * axes if len(sizes) == 1 else sizes)


def translate(graph: Graph, call: AtenCall) -> Symbol:
    """Record a call. Raises NetworkError if it has no integer form."""
    x = call.args.get("self")
    if call.name in _RESHAPES and isinstance(x, Symbol):
        return graph.reshape(x, call.full_shape)
    if call.name == "expand" and isinstance(x, Symbol) and x.shape == call.full_shape[1:]:
        return x
    if call.name == "as_strided" and isinstance(x, Symbol) and _only_restrides(x, call):
        return x
    if call.name in (*SPLITS, *_ARRANGEMENTS) and isinstance(x, Symbol):
        return _arrange(graph, x, call)
    if call.name in SQUASHES and isinstance(x, Symbol):
        return graph.squash(x, call.name, call.args.get("dim"))
    if graph.keep == "real" and call.name in _FORMULAS and isinstance(x, Symbol):
        return pointwise.apply_formula(graph, x, _FORMULAS[call.name](call.args))
    if graph.keep == "real" and call.name == "_prelu_kernel" and isinstance(x, Symbol):
        return pointwise.parametric_relu(graph, x, call.constant("weight"))
    if call.name not in _TRANSLATIONS or call.args.get("rounding_mode"):
        raise NetworkError(no_integer_form(call.args.get("rounding_mode") or call.name))
    return _TRANSLATIONS[call.name](graph, call)


def _only_restrides(x: Symbol, call: AtenCall) -> bool:
    """As a global pool does with its axes of length 1, where the channels lie last in memory."""
    is_vector = x.shape == call.full_shape[1:] and math.prod(x.shape) == x.shape[0]
    return is_vector and list(call.args["stride"][:2]) == [x.shape[0], 1] and not call.args["storage_offset"]


def _arrange(graph: Graph, x: Symbol, call: AtenCall) -> Symbol:
    args, order = call.args, list(range(len(x.shape) + 1))
    match call.name:
        case "permute":
            return arranging.transpose(graph, x, args["dims"])
        case "transpose":
            order[args["dim0"]], order[args["dim1"]] = order[args["dim1"]], order[args["dim0"]]
            return arranging.transpose(graph, x, order)
        case "flip":
            return selecting.sliced(graph, x, {order[axis]: slice(None, None, -1) for axis in args["dims"]})
        case "select" | "index_select":
            return arranging.take(graph, x, args["dim"], call.constant("index"))
        case "unbind":
            return arranging.take(graph, x, args["dim"], call.start)
        case "index":
            given = [(axis, each) for axis, each in enumerate(args["indices"]) if each is not None]
            if len(given) > 1 or isinstance(given[0][1], Symbol):
                raise NetworkError(
                    "it indexes by the input, or along several axes at once; use one list of fixed indices"
                )
            return arranging.take(graph, x, *given[0])
        case _:
            return arranging.take(graph, x, args["dim"], call.start + np.arange(call.full_shape[args["dim"]]))


def _stack(graph: Graph, call: AtenCall) -> Symbol:
    axis = call.args["dim"] % len(call.full_shape)
    shape = (*call.full_shape[:axis], 1, *call.full_shape[axis + 1 :])
    parts = [graph.reshape(x, shape) if isinstance(x, Symbol) else x for x in call.args["tensors"]]
    return selecting.concatenate(graph, parts, axis)


def _add(graph: Graph, call: AtenCall) -> Symbol:
    x, y, alpha = call.operand("self"), call.operand("other"), call.args["alpha"]
    x, y = (y, x) if call.name == "rsub" else (x, y)
    return pointwise.add(graph, x, pointwise.times(graph, y, alpha if call.name == "add" else -alpha))


def _dense(graph: Graph, call: AtenCall) -> Symbol:
    weight = call.constant("mat2").T * call.args.get("alpha", 1)
    if call.name == "mm":
        return linear.dense(graph, call.operand("self"), weight, np.zeros(1), call.step)
    return linear.dense(graph, call.operand("mat1"), weight, call.constant("self") * call.args["beta"], call.step)


def _dot(graph: Graph, call: AtenCall) -> Symbol:
    result = linear.dense(graph, call.operand("self"), call.constant("vec")[None], np.zeros(1), call.step)
    return graph.reshape(result, call.full_shape)


def _convolution(graph: Graph, call: AtenCall) -> Symbol:
    if call.args["transposed"]:
        raise NetworkError("a transposed convolution is unsupported; use a plain convolution or a dense layer")
    weight = call.constant("weight")
    stride, padding, dilation = (call.per_axis(name, weight.ndim - 2) for name in ("stride", "padding", "dilation"))
    operands = call.operand("input"), weight, call.operand("bias")
    window = Window(weight.shape[2:], stride, padding, padding)
    return linear.convolve(graph, operands, window, dilation, call.args["groups"], call.step)


def _image(call: AtenCall) -> Symbol:
    x: Symbol = call.args["self"]
    if len(x.shape) != 3:
        raise NetworkError(f"it pools shape {x.shape} as an image; give it (channels, height, width)")
    return x


def _average_pool(graph: Graph, call: AtenCall) -> Symbol:
    kernel, stride, padding = (call.per_axis(name, 2) for name in ("kernel_size", "stride", "padding"))
    window, divisor = Window(kernel, stride or kernel, padding, padding), call.args["divisor_override"]
    counts_padding = call.args["count_include_pad"]
    return linear.sliding_pool(graph, _image(call), window, call.full_shape[2:], divisor, counts_padding=counts_padding)


def _reduce(graph: Graph, call: AtenCall) -> Symbol:
    axes = call.args.get("dim") or ()
    return linear.reduce(graph, call.args["self"], axes, call.full_shape, average=call.name == "mean")


def _pad(graph: Graph, call: AtenCall) -> Symbol:
    last_first = [*call.args["pad"], *[0] * (2 * len(call.full_shape) - len(call.args["pad"]))]
    return selecting.pad(graph, call.args["self"], last_first[-2::-2], last_first[::-2], call.args["value"])


def _max_pool(graph: Graph, call: AtenCall) -> Symbol:
    kernel, stride, padding, dilation = (call.per_axis(n, 2) for n in ("kernel_size", "stride", "padding", "dilation"))
    window = Window(kernel, stride or kernel, padding, padding)
    return selecting.max_pool(graph, _image(call), window, dilation, call.full_shape[2:], call.name)


def _adaptive_max_pool(graph: Graph, call: AtenCall) -> Symbol:
    x, counts = _image(call), call.full_shape[2:]
    return selecting.max_pool(graph, x, linear.adaptive_window(x, counts), [1], counts, call.name)


def _slice(graph: Graph, call: AtenCall) -> Symbol:
    axis = call.args["dim"] % len(call.full_shape)
    return selecting.sliced(graph, call.args["self"], {axis: slice(*map(call.args.get, ("start", "end", "step")))})


def _activation(graph: Graph, call: AtenCall) -> Symbol:
    if call.name in ("relu", "tanh"):
        op = RELU if call.name == "relu" else Activation("tanh")
    elif call.name == "leaky_relu":
        op = Activation("leaky_relu", slope=call.args["negative_slope"])
    else:
        names = ("min_val", "max_val") if call.name == "hardtanh" else ("min", "max")
        op = pointwise.clip(call.constant(names[0], -math.inf), call.constant(names[1], math.inf))
    return pointwise.activate(graph, call.args["self"], op, call.name)


def _softplus(args: dict[str, Any]) -> Formula:
    if args["threshold"] < _SMOOTH_THRESHOLD:
        raise NetworkError(f"it jumps at its threshold of {args['threshold']:g}; leave that at its default")
    beta = float(args["beta"])
    return (X * beta).then("softplus") * (1 / beta)


def _batch_norm(graph: Graph, call: AtenCall) -> Symbol:
    if call.args.get("training") or call.args.get("running_mean") is None:
        raise NetworkError("it normalises by statistics of the data; use BatchNorm with track_running_stats=True")
    mean, variance = call.constant("running_mean"), call.constant("running_var") + call.args["eps"]
    gain, bias = call.constant("weight", 1), call.constant("bias")
    return pointwise.batch_norm(graph, call.args["input"], gain, bias, mean, variance)


def _add_product(graph: Graph, call: AtenCall) -> Symbol:
    x, y = call.operand("tensor1"), call.operand("tensor2")
    product = pointwise.multiply(graph, x, y) if isinstance(x, Symbol) or isinstance(y, Symbol) else x * y
    return pointwise.add(graph, call.operand("self"), pointwise.times(graph, product, call.args["value"]))


_TRANSLATIONS: dict[str, Callable[[Graph, AtenCall], Symbol]] = {
    **dict.fromkeys(("add", "sub", "rsub"), _add),
    **dict.fromkeys(("mm", "addmm"), _dense),
    **dict.fromkeys(("mean", "sum"), _reduce),
    **dict.fromkeys(("native_batch_norm", "_native_batch_norm_legit_no_training"), _batch_norm),
    "mul": lambda graph, call: pointwise.multiply(graph, call.operand("self"), call.operand("other")),
    "div": lambda graph, call: pointwise.divide(graph, call.operand("self"), call.operand("other")),
    "pow": lambda graph, call: pointwise.power(graph, call.operand("self"), call.operand("exponent")),
    "neg": lambda graph, call: pointwise.multiply(graph, call.operand("self"), np.array(-1.0)),
    "mv": _dot,
    "addcmul": _add_product,
    "convolution": _convolution,
    "avg_pool2d": _average_pool,
    "_adaptive_avg_pool2d": lambda graph, call: linear.adaptive_pool(graph, _image(call), call.full_shape[2:]),
    "constant_pad_nd": _pad,
    **dict.fromkeys(("relu", "leaky_relu", "tanh", "hardtanh", "clamp", "clamp_min", "clamp_max"), _activation),
    "max_pool2d_with_indices": _max_pool,
    "adaptive_max_pool2d": _adaptive_max_pool,
    "amax": lambda graph, call: selecting.greatest(
        graph, call.args["self"], call.args["dim"], call.full_shape, call.name
    ),
    "cat": lambda graph, call: selecting.concatenate(graph, call.args["tensors"], call.args["dim"]),
    "stack": _stack,
    "slice": _slice,
}
_FORMULAS: dict[str, Callable[[dict[str, Any]], Formula]] = {
    "silu": lambda _: formula.SILU,
    "mish": lambda _: formula.MISH,
    "gelu": lambda args: formula.TANH_GELU if args["approximate"] == "tanh" else formula.GELU,
    "erf": lambda _: X.then("erf"),
    "elu": lambda args: formula.elu(args["alpha"], args["scale"], args["input_scale"]),
    "celu": lambda args: formula.elu(args["alpha"], input_gain=1 / args["alpha"]),
    "softplus": _softplus,
    "hardsigmoid": lambda _: formula.hard_sigmoid(),
    "hardswish": lambda _: X * formula.hard_sigmoid(),
    "rrelu_with_noise": lambda args: formula.leaky_relu((args["lower"] + args["upper"]) / 2),
}
TRANSLATED = frozenset(_TRANSLATIONS)
