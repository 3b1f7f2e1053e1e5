"""Make a model with ReLUs, max pools or quantisers between its layers fit for fine-tuning and import."""

import sys
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import nn

from fewbits_base.checks import check_within
from fewbits_base.errors import InputError
from fewbits_base.extras import require_extra
from fewbits_base.files import PathLike
from fiw.real.floatnet import FloatNet, Quadratic
from fiw.squares import bypassed, over_budget
from qat.importing.convert_calls import closing_modules, module_steps, sum_pool, swaps_calls, with_calls_replaced
from qat.importing.float_module import FloatModule
from qat.importing.graph import Choice
from qat.importing.modules import UNTRAINED_MARK, copy_of, digest, in_normal_mode, is_brevitas, is_layer, submodules
from qat.importing.nonlinearities import lone_quantisers
from qat.importing.refusals import ACTIVATION, UnsupportedModelError, no_integer_form, plain_name
from qat.importing.torch_adapter import children
from qat.importing.trace import trace_module
from qat.layers import Square

if TYPE_CHECKING:
    import onnx

MOST_SQUARES = 1000

_SUPPORTED = (
    *(nn.Conv1d, nn.Conv2d, nn.Linear, nn.BatchNorm1d, nn.BatchNorm2d, nn.Flatten, nn.Unflatten, nn.Identity),
    *(nn.AvgPool1d, nn.AvgPool2d, nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.ConstantPad1d, nn.ConstantPad2d),
    *(nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.AlphaDropout, nn.Softmax, nn.LogSoftmax, nn.Sigmoid),
    *(nn.ParameterList, nn.ParameterDict),
)


@in_normal_mode
def convert(
    model: "nn.Module | PathLike | onnx.ModelProto",
    input_shape: Iterable[int] | None = None,
    *,
    squares: int | None = None,
    output: Choice = None,
) -> nn.Module:
    """A copy of a module or an ONNX model with squares for activations, sums for max pools, and no inner quantisers.

    It keeps the weights but computes another function, so fine-tune it before you import it. A module keeps its
    layers' names and its quantisers on weights and on the input; an ONNX model becomes a plain float module.
    A quantiser that was the only non-linearity between two layers becomes a square too.
    Layers with no replacement are refused. With `input_shape`, the copy is traced to make sure that none is left.

    With a budget of `squares`, the first activations to run become squares, and the others are dropped; which ones
    is printed. A module then needs `input_shape`, and becomes a plain float module too.

    >>> convert(nn.Sequential(nn.ReLU(), nn.MaxPool2d(2)))
    Sequential(
      (0): Square()
      (1): SumPool2d(kernel_size=2, stride=2, padding=0)
    )
    """
    if squares is not None:
        check_within("squares", squares, 0, MOST_SQUARES, InputError)
    if not isinstance(model, nn.Module):
        require_extra("onnx", "converting an ONNX model")
        from qat.importing.onnx_trace import trace_onnx

        traced = trace_onnx(model, input_shape, convert=True, output=output)
        result: nn.Module = FloatModule(_within_budget(traced.net, squares), traced.channels_last)
        return _marked(result) if traced.is_changed or squares is not None else result
    if squares is not None and input_shape is None:
        raise InputError("a budget of squares follows the order in which the layers run; pass input_shape too")
    if output is not None:
        raise InputError("output picks among an ONNX model's outputs; have a module return the one that you want")
    result = copy_of(model)
    layers = [layer for _, layer in submodules(result) if is_layer(layer)]
    first = next((x for x in layers if is_brevitas(x, "QuantLayerMixin") or any(True for _ in x.parameters())), None)
    roles = _Roles(first, closing_modules(result), lone_quantisers(module_steps(result)))
    result = _converted(result, roles, done={}).train(model.training)
    if input_shape is not None:
        traced = trace_module(result, input_shape)
        if squares is not None:
            result = FloatModule(_within_budget(traced.net, squares), traced.channels_last).train(model.training)
    elif left := [(path, type(x).__name__) for path, x in submodules(result) if _is_unsupported(x)]:
        raise UnsupportedModelError((path or kind, kind, no_integer_form(kind)) for path, kind in left)
    is_changed = repr(result) != repr(model) or any(map(swaps_calls, result.modules()))
    return _marked(result) if is_changed else result


class _Roles(NamedTuple):
    first: nn.Module | None  # the layer that may quantise the input
    last: set[nn.Module]
    lone: set[Hashable]  # the quantisers that become squares: a layer, or a layer with "input_quant" or "output_quant"


def _marked(module: nn.Module) -> nn.Module:
    setattr(module, UNTRAINED_MARK, digest(module))
    return module


def _within_budget(net: FloatNet, squares: int | None) -> FloatNet:
    if squares is None:
        return net
    names = [node.name for node in net.nodes if isinstance(node.op, Quadratic)]
    dropped = over_budget(names, squares)
    kept = [name for name in names if name not in dropped]
    print(f"squares: {', '.join(kept) or 'none'}\ndropped activations: {', '.join(dropped) or 'none'}", file=sys.stderr)
    return FloatNet(net.input_shape, tuple(bypassed(net.nodes, dropped)))


def _converted(module: nn.Module, roles: _Roles, done: dict[nn.Module, nn.Module]) -> nn.Module:
    """Convert the submodules in place, then the module. `done` keeps sharing."""
    if module not in done:
        for name, child in [] if is_layer(module) else children(module):
            module.add_module(name, _converted(child, roles, done))
        is_last = module in roles.last
        if module in roles.lone and module is not roles.first:
            done[module] = Square()
        elif is_brevitas(module, "QuantLayerMixin"):
            layer = _without_quantisers(module, on_input=module is roles.first, is_last=is_last)
            before, after = ([Square()] * ((module, role) in roles.lone) for role in ("input_quant", "output_quant"))
            done[module] = nn.Sequential(*before, layer, *after) if before or after else layer
        else:
            done[module] = with_calls_replaced(_replacement(module, is_last), is_last=is_last)
    return done[module]


def _replacement(layer: Any, is_last: bool) -> nn.Module:
    kinds = [plain_name(base.__name__) for base in type(layer).__mro__ if base.__module__.startswith("torch.nn")]
    if any(map(ACTIVATION.fullmatch, kinds)) and not (is_last and isinstance(layer, nn.Sigmoid)):
        return Square()
    if isinstance(layer, nn.MaxPool1d | nn.MaxPool2d) and layer.dilation in (1, (1, 1)) and not layer.return_indices:
        axes = 1 if isinstance(layer, nn.MaxPool1d) else 2
        return sum_pool(axes, layer.kernel_size, layer.stride, layer.padding, layer.ceil_mode)
    if "adaptivemaxpool1d" in kinds or "adaptivemaxpool2d" in kinds:
        return (nn.AdaptiveAvgPool1d if "adaptivemaxpool1d" in kinds else nn.AdaptiveAvgPool2d)(layer.output_size)
    if isinstance(layer, nn.AvgPool2d) and layer.ceil_mode:
        return sum_pool(2, layer.kernel_size, layer.stride, layer.padding, ceil_mode=True)
    if isinstance(layer, nn.AvgPool1d | nn.AvgPool2d):
        layer.count_include_pad = True
    if isinstance(layer, nn.Conv1d | nn.Conv2d):
        layer.padding_mode = "zeros"
    result: nn.Module = layer
    return result


def _without_quantisers(layer: Any, *, on_input: bool, is_last: bool) -> nn.Module:
    if is_brevitas(layer, "QuantReLU", "QuantTanh", "QuantSigmoid", "QuantHardTanh", "QuantIdentity"):
        if on_input and is_brevitas(layer, "QuantIdentity", "QuantHardTanh"):
            result: nn.Module = layer
            return result
        if is_last and is_brevitas(layer, "QuantSigmoid"):
            return nn.Sigmoid()
        return nn.Identity() if is_brevitas(layer, "QuantIdentity") else Square()
    if is_brevitas(layer, "TruncAvgPool2d"):
        return nn.AvgPool2d(layer.kernel_size, layer.stride, layer.padding)
    if is_brevitas(layer, "TruncAdaptiveAvgPool2d"):
        return nn.AdaptiveAvgPool2d(layer.output_size)
    layer.return_quant_tensor = False
    for name, quantiser in layer.named_children():
        needs_input_step = name == "bias_quant" and quantiser.requires_input_scale
        if name == "output_quant" or (not on_input and (name == "input_quant" or needs_input_step)):
            quantiser.disable_quant = True
    return _replacement(layer, is_last)


def _is_unsupported(module: nn.Module) -> bool:
    stock = type(module).__module__.startswith("torch.nn.modules")
    container = type(module) in (nn.Module, nn.Sequential, nn.ModuleList, nn.ModuleDict)
    return stock and not container and not isinstance(module, _SUPPORTED)
