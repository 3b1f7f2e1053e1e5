"""Trace a PyTorch or Brevitas module, by running a copy of it and watching the basic operations that result.

Hooks, subclasses and Python control flow thus need no rules of their own: they show in the operations that run.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from fewbits_base.checks import int_tuple
from fewbits_base.errors import FewbitsError, NetworkError
from fiw.graph import unused
from fiw.layers import check_size
from fiw.real.floatnet import Floats
from qat.importing import aten, brevitas_quantisers
from qat.importing.graph import Choice, Graph, Keep, Place, Runtime, Symbol, Traced
from qat.importing.modules import (
    chosen_output,
    copy_of,
    failing_quantisers,
    in_normal_mode,
    is_brevitas,
    is_layer,
    submodules,
    unwrapped,
)
from qat.importing.probe import checked_trace
from qat.importing.refusals import UnsupportedModelError, no_integer_form
from qat.importing.torch_adapter import TorchDispatchMode, by_name, tree_leaves, tree_map_only, unwatched, writes

_READS_ONLY_THE_SHAPE = {"zeros_like", "ones_like", "full_like", "empty_like", "new_zeros", "new_ones", "new_full"}
_READS_VALUES = {"_local_scalar_dense", "equal", "is_nonzero"}
_READ_INTO_PYTHON = "it reads a value into Python; keep all that depends on the input in tensors"
_REFUSED_CALLS = {
    **dict.fromkeys(("tolist", "numpy", "__array__"), _READ_INTO_PYTHON),
    "instance_norm": no_integer_form("instance_norm"),
}
_GIVES_NAN = (
    "its quantiser makes NaN of its weights, as Brevitas's default one does at weight_bit_width=1; "
    "for one bit, use weight_quant=SignedBinaryWeightPerTensorConst"
)
_DENSE = dict.fromkeys(("addmm", "mm", "mv"), "dense")
_SHORT_NAMES = {"convolution": "conv", "view": "reshape", "constant_pad_nd": "pad", **_DENSE}


@in_normal_mode
def trace_module(
    module: nn.Module,
    input_shape: Iterable[int],
    *,
    keep_activations: bool = False,
    keep_quantised: bool = False,
    exact: bool = True,
    output: Choice = None,
) -> Traced:
    """What `module` computes in evaluation mode, with any quantiser on its input and a last softmax or sigmoid apart.

    Nodes are named after the module's layers. Refuses a module with unsupported layers, and names them all.
    With `keep_quantised`, a module that has quantisers between its layers keeps them, with the activations that they
    round, and its max pools, concatenations and shortcuts. With `keep_activations`, all those stay in any module.
    Unless the trace is to be `exact`, so does any other function of a value.
    """
    shape = int_tuple(input_shape, "input_shape", least=1)
    check_size(shape)
    model = copy_of(module).cpu()
    with suppress(NotImplementedError):  # torch.export has fixed the mode of its modules
        model.eval()
    if failing := failing_quantisers(model):
        raise UnsupportedModelError((path or "the layer", type(layer).__name__, _GIVES_NAN) for path, layer in failing)
    for child in model.modules():
        if isinstance(child, torch.jit.ScriptModule):  # its calls do not pass through _Calls
            child.double()
    keep: Keep = "real" if not exact else "all" if keep_activations else "quantised" if keep_quantised else "squares"
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        traced = checked_trace(partial(_run, model, keep, output), shape, batches=(2, 3))
    is_double = any(parameter.dtype == torch.float64 for parameter in module.parameters())
    return replace(traced, dtype=np.float64 if is_double else np.float32, runtime=runtime_of(module, output))


def runtime_of(module: nn.Module, output: Choice = None) -> Runtime:
    """Runs a copy of the module as it is, in evaluation mode, in its own float type and on its own device."""
    copied = cache(partial(copy_of, module))

    @in_normal_mode
    def run(x: Floats) -> Floats:
        model = copied()
        like = next((each for each in model.parameters() if each.is_floating_point()), torch.zeros(()))
        with suppress(NotImplementedError):
            model.eval()
        with torch.no_grad():
            result = chosen_output(model(torch.tensor(x).to(like)), output)
        return _array(result.cpu()).reshape(len(x), -1)

    return run


def _run(model: nn.Module, keep: Keep, choice: Choice, x: Floats, channels_last: bool) -> tuple[Traced, Floats]:
    batch = torch.tensor(x)
    tracer = _Tracer(batch, channels_last, keep)
    hooks = list(tracer.hook_into(model))
    try:
        with _Calls(tracer), tracer:
            output = chosen_output(model(batch), choice)
    except FewbitsError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise NetworkError(
            f"{tracer.layer or type(model).__name__}: the model fails on a batch of shape {x.shape} ({error}); "
            "give input_shape without the batch axis, and let the model take batches of any size"
        ) from error
    finally:
        for hook in hooks:
            hook.remove()
    if (symbol := tracer.symbol(output)) is None:
        raise NetworkError("the model's output does not come from its input by PyTorch operations; use only those")
    return tracer.graph.finish(symbol), tracer.ahead_of_sigmoid.get(symbol.node, _array(output))


class _Calls(TorchFunctionMode):
    """Sees each function before PyTorch breaks it into the basic operations that _Tracer sees.

    Some functions compare their operands' types first, so these are widened here. The model as a whole stays in its
    own type, so that its quantisers round the weights as they always do.
    """

    def __init__(self, tracer: "_Tracer") -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        first = next((leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)), None)
        if (name := getattr(func, "__name__", "")) in _REFUSED_CALLS and (x := self._tracer.symbol(first)):
            self._tracer.refuse(name, _REFUSED_CALLS[name], [x])
        if first is not None and first.dtype == torch.float64:
            args, kwargs = tree_map_only(torch.Tensor, _widened, (args, kwargs))
        return func(*args, **(kwargs or {}))


class _Tracer(TorchDispatchMode):
    """Runs each operation that depends on the input in float64, and records it. The others just run."""

    def __init__(self, batch: torch.Tensor, channels_last: bool, keep: Keep) -> None:
        super().__init__()
        self.graph = Graph(tuple(batch.shape[1:]), len(batch), channels_last, keep)
        self._symbols = {id(batch): (batch, self.graph.input)}  # holding a tensor keeps its id from being reused
        self._scopes: list[tuple[str, nn.Module]] = []
        self._call_names: set[str] = set()
        self._step: Floats | None = None
        self._in_quantiser = False
        self.ahead_of_sigmoid: dict[str, Floats] = {}  # by the sigmoid's node, as a last one is dropped

    @property
    def layer(self) -> str:
        return self._scopes[-1][0] if self._scopes else ""

    def symbol(self, tensor: object) -> Symbol | None:
        return self._symbols[id(tensor)][1] if id(tensor) in self._symbols else None

    def refuse(self, operation: str, cause: str, sources: Sequence[Symbol]) -> None:
        """Note an operation that counts against the model even if the output is not seen to depend on it."""
        self._locate(operation)
        self.graph.refuse(cause, sources, fatal=True)

    def hook_into(self, model: nn.Module) -> Iterator[torch.utils.hooks.RemovableHandle]:
        named = {id(child): (path, child) for path, child in reversed(list(submodules(model)))}
        self._call_names.update(path for path, _ in named.values())
        for path, child in named.values():
            if not isinstance(child, torch.jit.ScriptModule):
                yield child.register_forward_pre_hook(partial(self._enter, path), prepend=True)
                yield child.register_forward_hook(self._leave)
        for child in model.modules():
            if is_brevitas(child, "WeightQuantProxyFromInjectorBase"):
                yield child.register_forward_hook(self._note_step)
            elif is_brevitas(child, *brevitas_quantisers.VALUE_QUANTISERS) and child.is_quant_enabled:
                yield child.register_forward_pre_hook(self._enter_quantiser)
                yield child.register_forward_hook(self._leave_quantiser)

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__.removesuffix("_")
        sources = [symbol for leaf in tree_leaves((args, kwargs)) if (symbol := self.symbol(leaf))]
        if torch.Tag.nondeterministic_seeded in func.tags and name != "rrelu_with_noise":
            self.refuse(name, no_integer_form(name), sources)
        if not sources or self._in_quantiser or name in _READS_ONLY_THE_SHAPE:
            return func(*args, **kwargs)
        arguments = tree_map_only(torch.Tensor, lambda t: self.symbol(t) or _array(t), by_name(func, args, kwargs))
        ahead = _array(args[0]) if name == "sigmoid" else None
        if name == "cat" and all(x.node in self.ahead_of_sigmoid for x in sources):
            ahead = np.hstack([self.graph.values_of(x, self.ahead_of_sigmoid[x.node]) for x in sources])
        if name == "index" and any(getattr(each, "dtype", None) == torch.bool for each in args[1]):
            arguments["indices"] = [
                np.flatnonzero(each) if isinstance(each, np.ndarray) else each for each in arguments["indices"]
            ]
        result = _in_float64(func, name, args, kwargs)
        if name in _READS_VALUES and not any(is_brevitas(child, "QuantLayerMixin") for _, child in self._scopes):
            self.refuse(name, _READ_INTO_PYTHON, sources)
        self._locate(name)
        if name == "_to_copy" and not result.is_floating_point():
            name = "round"
        start = 0
        for index, tensor in enumerate(leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)):
            is_result = index == 0 or name not in aten.TRANSLATED
            call = aten.AtenCall(name if is_result else "statistics", arguments, tuple(tensor.shape), self._step, start)
            if name in aten.SPLITS:
                start += 1 if name == "unbind" else tensor.shape[arguments["dim"]]
            symbol = self.graph.record(partial(aten.translate, self.graph, call), sources, call.full_shape)
            self._symbols[id(tensor)] = tensor, symbol
            if ahead is not None:
                self.ahead_of_sigmoid[symbol.node] = ahead
        return result

    def _locate(self, operation: str) -> None:
        """Name an operation after its layer. One that `forward` calls as a function gets a name of its own."""
        path, child = self._scopes[-1] if self._scopes else ("", nn.Sequential())
        short = _SHORT_NAMES.get(operation, operation.strip("_").removesuffix("_with_indices"))
        if not (path and is_layer(child)):
            path = unused(f"{path}.{short}" if path else short, self._call_names)
            self._call_names.add(path)
        self.graph.place = Place(path, type(child).__name__ if is_layer(child) else f"in {type(child).__name__}")

    def _enter(self, path: str, child: nn.Module, _: object) -> None:
        self._scopes.append((path, child))

    def _leave(self, *_: object) -> None:
        self._scopes.pop()
        self._step = None

    def _note_step(self, _: nn.Module, __: object, weight: Any) -> None:
        self._step = _array(weight.scale).ravel() if is_brevitas(weight, "IntQuantTensor") else None

    def _enter_quantiser(self, *_: object) -> None:
        self._in_quantiser = True

    def _leave_quantiser(self, quantiser: nn.Module, inputs: tuple[Any, ...], result: Any) -> None:
        if x := self.symbol(unwrapped(inputs[0])):
            self._locate("quantiser")
            self.graph.observe(x, _array(unwrapped(inputs[0])))
            for role in ("input_quant", "output_quant"):
                if self._scopes and getattr(self._scopes[-1][1], role, None) is quantiser:
                    self.graph.place = replace(self.graph.place, name=f"{self.graph.place.name}.{role}")
            tensor = unwrapped(result)
            translate = partial(brevitas_quantisers.record, self.graph, x, quantiser, inputs[0], result, _array)
            self._symbols[id(tensor)] = tensor, self.graph.record(translate, [x], tuple(tensor.shape))
        self._in_quantiser = False


def _in_float64(func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Run an operation without float32's rounding. A softmax is skipped: it is dropped or refused."""
    if name in aten.SOFTMAXES or (name == "_to_copy" and kwargs.get("dtype", args[0].dtype).is_floating_point):
        return args[0] if writes(func) else args[0].clone()
    if name not in aten.TRANSLATED and not any(getattr(a, "dtype", None) == torch.float64 for a in tree_leaves(args)):
        return func(*args, **kwargs)
    kept = 1 if writes(func) else 0
    wider = tree_map_only(torch.Tensor, torch.Tensor.double if name in aten.TRANSLATED else _widened, args[kept:])
    return func(*args[:kept], *wider, **kwargs)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor


def _array(tensor: torch.Tensor) -> Floats:
    with unwatched():
        return np.array(tensor.detach().double().numpy(), dtype=np.float64)
