"""Replace the activations and max pools that a module's `forward` calls as functions."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from torch import fx, nn
from torch.overrides import TorchFunctionMode

from fiw.graph import unused
from qat.importing.modules import is_brevitas, is_layer, submodules
from qat.importing.nonlinearities import Role, Step
from qat.importing.refusals import ACTIVATION, plain_name
from qat.layers import Square, SumPool2d

_POOL_ARGUMENTS = ("input", "kernel_size", "stride", "padding", "dilation", "ceil_mode")
_RESHAPES = ("view", "reshape", "flatten", "squeeze", "unsqueeze", "getitem", "output")
_RESHAPERS = (nn.Flatten, nn.Unflatten, nn.Identity)


class _ShallowTracer(fx.Tracer):
    """Follows one `forward`, and enters none of the modules that it calls."""

    def is_leaf_module(self, module: nn.Module, path: str) -> bool:
        return True


class _LayerTracer(fx.Tracer):
    """Follows a whole model, down to its layers."""

    def is_leaf_module(self, module: nn.Module, path: str) -> bool:
        return is_layer(module)


class _Swap(TorchFunctionMode):
    """Replaces calls while a `forward` that cannot be rewritten runs.

    It cannot tell which tensors depend on the input, so it leaves alone what also serves parameters, such as clamp.
    """

    _CALLS = re.compile(r"(leaky)?relu6?|[cgs]?elu|silu|mish|hardswish|(adaptive)?maxpool[12]d")

    @staticmethod
    def begin(*_: object) -> None:
        _Swap().__enter__()

    @staticmethod
    def end(*_: object) -> None:
        _Swap().__exit__(None, None, None)

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        layer = _layer_called(plain_name(name), args, kwargs) if self._CALLS.fullmatch(plain_name(name)) else None
        if layer is None:
            return func(*args, **kwargs)
        x = args[0] if args else kwargs["input"]
        return x.square_() if _works_in_place(name, kwargs) else layer(x)


def sum_pool(axes: int, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: bool = False) -> nn.Module:
    """The pool that replaces a max pool. Over one axis it is an average, which the integer network holds as a sum."""
    if axes == 1:
        return nn.AvgPool1d(kernel_size, stride or kernel_size, padding, ceil_mode)
    return SumPool2d(kernel_size, stride or None, padding, ceil_mode)


def closing_modules(module: nn.Module) -> set[nn.Module]:
    """The module, and the submodules whose result it returns. Any may, if `forward` cannot be followed."""
    if is_layer(module):
        return {module}
    if (graph := _graph_of(module)) is None:
        ends = list(module.children())
    else:
        calls = (node for node in graph.nodes if node.op == "call_module" and _closes(node, module))
        ends = [module.get_submodule(_spelling(node)) for node in calls]
    return {module}.union(*map(closing_modules, ends))


def module_steps(model: nn.Module) -> list[Step]:
    """How a model's layers and quantisers are wired. If `forward` cannot be followed, they form a chain as defined."""
    calls: list[tuple[Hashable, nn.Module | str | None, Sequence[Hashable]]]
    if not any(is_brevitas(layer, "QuantLayerMixin") for layer in model.modules()):
        return []
    try:
        nodes = _LayerTracer().trace(model).nodes
        calls = [
            (node, _module_called(node, model) if node.op == "call_module" else _name(node), node.all_input_nodes)
            for node in nodes
        ]
    except Exception:  # a forward that needs real tensors may raise anything
        layers = [layer for _, layer in submodules(model) if is_layer(layer)]
        calls = [(index, layer, [index - 1]) for index, layer in enumerate(layers)]
    steps = []
    for key, what, inputs in calls:
        is_weighted = isinstance(what, nn.Conv1d | nn.Conv2d | nn.Linear)
        name = what if isinstance(what, str) else plain_name(type(what).__name__).removeprefix("quant")
        parts: list[tuple[Hashable, Role]] = [(what, "quantiser")]
        if not is_brevitas(what, "QuantIdentity"):
            is_activation = ACTIVATION.fullmatch(name) or name in ("square", "pow")
            parts = [((key, "layer"), "weights" if is_weighted else "activation" if is_activation else "other")]
        for role, place in (("input_quant", 0), ("output_quant", 2)):
            if is_weighted and getattr(getattr(what, role, None), "is_quant_enabled", False):
                parts.insert(place, ((what, role), "quantiser"))
        for part, role_of_part in (*parts, (key, "other")):
            steps.append(Step(part, role_of_part, inputs))
            inputs = [part]
    return steps


def swaps_calls(module: nn.Module) -> bool:
    """Whether a module's calls are replaced as it runs."""
    return getattr(module, "swaps_calls", False) is True


def with_calls_replaced(module: nn.Module, *, is_last: bool) -> nn.Module:
    """`module`, or one with the same layers and a rewritten `forward`. If it `is_last`, a closing sigmoid stays."""
    if type(module).__module__.startswith(("torch.", "brevitas.")) and not isinstance(module, fx.GraphModule):
        return module
    graph = _graph_of(module)
    if graph is None or any(_has_computed_window(node) for node in graph.nodes):
        module.register_forward_pre_hook(_Swap.begin)
        module.register_forward_hook(_Swap.end, always_call=True)
        vars(module)["swaps_calls"] = True
        return module
    changes = {node: layer for node in graph.nodes if (layer := _layer_for(node, module, is_last)) is not None}
    if all(isinstance(layer, nn.Dropout | nn.Dropout2d) for layer in changes.values()):
        return module
    bare = is_layer(module) and not list(module.parameters())
    if bare and [type(layer) for layer in changes.values()] == [Square] and _is_pointwise(graph):
        return Square()
    for node, layer in changes.items():
        name, x = unused(type(layer).__name__.lower(), dir(module)), node.all_input_nodes[0]
        if _works_in_place(_spelling(node), node.kwargs):
            for reader in [user for user in x.users if user > node]:
                reader.replace_input_with(x, node)
        module.add_module(name, layer)
        node.op, node.target, node.args, node.kwargs = "call_module", name, (x,), {}
    return fx.GraphModule(module, graph, type(module).__name__)


def _graph_of(module: nn.Module) -> fx.Graph | None:
    try:
        return _ShallowTracer().trace(module.eval())
    except Exception:  # a forward that needs real tensors, if only for len(x), may raise anything
        return None


def _module_called(node: fx.Node, module: nn.Module) -> nn.Module | None:
    return module.get_submodule(_spelling(node)) if node.op == "call_module" else None


def _has_computed_window(node: fx.Node) -> bool:
    return node.op == "call_function" and "maxpool" in _name(node) and len(node.all_input_nodes) > 1


def _is_pointwise(graph: fx.Graph) -> bool:
    """Whether a graph is a home-made activation, such as x * sigmoid(x)."""
    names = (_name(node) for node in graph.nodes if node.op.startswith("call"))
    return all(name in ("add", "sub", "mul", "truediv") or ACTIVATION.fullmatch(name) for name in names)


def _name(node: fx.Node) -> str:
    return plain_name(_spelling(node))


def _spelling(node: fx.Node) -> str:
    return node.target if isinstance(node.target, str) else node.target.__name__


def _works_in_place(spelling: str, kwargs: Mapping[str, Any]) -> bool:
    return spelling.endswith("_") or bool(kwargs.get("inplace"))


def _layer_for(node: fx.Node, module: nn.Module, is_last: bool) -> nn.Module | None:
    if isinstance(_module_called(node, module), nn.Sigmoid):  # one layer may serve at the end and before it
        return None if _closes(node, module) else Square()
    if node.op not in ("call_function", "call_method") or not _reads_input(node):
        return None
    name = _name(node)
    if name == "sigmoid" and is_last and _closes(node, module):
        return None
    return _layer_called(name, node.args, node.kwargs)


def _layer_called(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> nn.Module | None:
    """The layer that stands in for a call."""
    if ACTIVATION.fullmatch(name):
        return Square()
    if name in ("dropout", "dropout2d"):  # as a layer it follows train() and eval(), which a traced flag would not
        rate = args[1] if len(args) > 1 else kwargs.get("p", 0.5)
        return nn.Dropout(rate) if name == "dropout" else nn.Dropout2d(rate)
    given = dict(zip(_POOL_ARGUMENTS, args, strict=False)) | dict(kwargs)
    if given.get("dilation", 1) not in (1, (1, 1)) or given.get("return_indices"):
        return None
    if name in ("maxpool1d", "maxpool2d"):
        window = {key: given[key] for key in ("kernel_size", "stride", "padding", "ceil_mode") if key in given}
        return sum_pool(int(name[-2]), **window)
    if name in ("adaptivemaxpool1d", "adaptivemaxpool2d"):
        size = args[1] if len(args) > 1 else kwargs["output_size"]
        return nn.AdaptiveAvgPool1d(size) if name.endswith("1d") else nn.AdaptiveAvgPool2d(size)
    return None


def _reads_input(node: fx.Node) -> bool:
    seen, ahead = set(), [node]
    while ahead:
        if (current := ahead.pop()) not in seen:
            seen.add(current)
            ahead += current.all_input_nodes
    return any(each.op == "placeholder" for each in seen)


def _closes(node: fx.Node, module: nn.Module) -> bool:
    """Whether a result is at most reshaped before `module` returns it."""
    return all(
        (_name(user) in _RESHAPES if (child := _module_called(user, module)) is None else isinstance(child, _RESHAPERS))
        and _closes(user, module)
        for user in node.users
    )
