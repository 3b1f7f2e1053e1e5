"""Replace the activations and max pools that a module's `forward` calls as functions."""

from collections.abc import Sequence
from typing import Any

from torch import fx, nn

from qat.export.fold import unused
from qat.importing.modules import is_layer
from qat.importing.refusals import ACTIVATION, plain_name
from qat.layers import Square, SumPool2d

_POOL_ARGUMENTS = ("input", "kernel_size", "stride", "padding", "dilation", "ceil_mode")
_RESHAPES = ("view", "reshape", "flatten", "squeeze", "output")


class _Tracer(fx.Tracer):
    """Follows one `forward`, and enters none of the modules that it calls."""

    def is_leaf_module(self, module: nn.Module, path: str) -> bool:
        return True


def sum_pool(axes: int, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: bool = False) -> nn.Module:
    """The pool that replaces a max pool. Over one axis it is an average, which the integer network holds as a sum."""
    if axes == 1:
        return nn.AvgPool1d(kernel_size, stride or None, padding, ceil_mode)
    return SumPool2d(kernel_size, stride or None, padding, ceil_mode)


def with_calls_replaced(module: nn.Module, *, is_last: bool) -> nn.Module:
    """`module`, or one with the same layers and a rewritten `forward`. If it `is_last`, a closing sigmoid stays."""
    if type(module).__module__.startswith(("torch.", "brevitas.")) and not isinstance(module, fx.GraphModule):
        return module
    try:
        graph = _Tracer().trace(module)
    except Exception:  # such a forward stays as it is, and tracing names whatever in it is unsupported
        return module
    changes = {node: layer for node in graph.nodes if (layer := _layer_for(node, is_last)) is not None}
    if all(isinstance(layer, nn.Dropout | nn.Dropout2d) for layer in changes.values()):
        return module
    if (
        is_layer(module)
        and not any(True for _ in module.parameters())
        and len(changes) == 1
        and isinstance(*changes.values(), Square)
        and _is_pointwise(graph)
    ):
        return Square()
    for node, layer in changes.items():
        name = unused(type(layer).__name__.lower(), dir(module))
        module.add_module(name, layer)
        node.op, node.target, node.args, node.kwargs = "call_module", name, (node.all_input_nodes[0],), {}
    graph.eliminate_dead_code()
    return fx.GraphModule(module, graph, type(module).__name__)


def _is_pointwise(graph: fx.Graph) -> bool:
    """Whether a graph is a home-made activation, such as x * sigmoid(x)."""
    names = (_name(node) for node in graph.nodes if node.op.startswith("call"))
    return all(name in ("add", "sub", "mul", "truediv") or ACTIVATION.fullmatch(name) for name in names)


def _name(node: fx.Node) -> str:
    return plain_name(node.target if isinstance(node.target, str) else node.target.__name__)


def _layer_for(node: fx.Node, is_last: bool) -> nn.Module | None:
    if node.op not in ("call_function", "call_method") or not _reads_input(node):
        return None
    name = _name(node)
    if name == "sigmoid" and is_last and _only_reshaped(list(node.users)):
        return None
    if ACTIVATION.fullmatch(name):
        return Square()
    if name in ("dropout", "dropout2d"):  # as a layer it follows train() and eval(), which a traced flag would not
        rate: Any = node.args[1] if len(node.args) > 1 else node.kwargs.get("p", 0.5)
        return nn.Dropout(rate) if name == "dropout" else nn.Dropout2d(rate)
    given: dict[str, Any] = dict(zip(_POOL_ARGUMENTS, node.args, strict=False)) | dict(node.kwargs)
    if len(node.all_input_nodes) > 1 or given.get("dilation", 1) not in (1, (1, 1)) or given.get("return_indices"):
        return None
    if name in ("maxpool1d", "maxpool2d"):
        return sum_pool(
            int(name[-2]), **{k: given[k] for k in ("kernel_size", "stride", "padding", "ceil_mode") if k in given}
        )
    if name in ("adaptivemaxpool1d", "adaptivemaxpool2d"):
        size: Any = node.args[1] if len(node.args) > 1 else node.kwargs["output_size"]
        return nn.AdaptiveAvgPool1d(size) if name.endswith("1d") else nn.AdaptiveAvgPool2d(size)
    return None


def _reads_input(node: fx.Node) -> bool:
    seen, ahead = set(), [node]
    while ahead:
        if (current := ahead.pop()) not in seen:
            seen.add(current)
            ahead += current.all_input_nodes
    return any(each.op == "placeholder" for each in seen)


def _only_reshaped(users: Sequence[fx.Node]) -> bool:
    return all(_name(user) in _RESHAPES and _only_reshaped(list(user.users)) for user in users)
