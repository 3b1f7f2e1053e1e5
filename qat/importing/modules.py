"""Copy a user's module, and tell its layers apart. Brevitas is never imported: a model that uses it has done so."""

import copy
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from fewbits_base.errors import InputError, NetworkError
from qat.importing.graph import Choice
from qat.importing.torch_adapter import children

UNTRAINED_MARK = "fewbits_converted"
"""The attribute in which a converted module keeps its `digest`, so that an import can tell that it has not changed."""

in_normal_mode = torch.inference_mode(False)
"""Decorates what must work, with gradients, whatever mode its caller has put PyTorch in."""


def copy_of(module: nn.Module) -> nn.Module:
    """A deep copy, on the same device."""
    if not isinstance(module, nn.Module):
        raise InputError(f"a {type(module).__name__} is no torch.nn.Module; build the model and load its weights first")
    values = (value for layer in module.modules() for value in vars(layer).values())
    # Pruning and weight normalisation keep computed weights, which deepcopy refuses.
    computed = {id(v): v.detach().clone() for v in values if isinstance(v, torch.Tensor) and not v.is_leaf}
    try:
        return copy.deepcopy(module, computed)
    except (TypeError, RuntimeError) as error:
        raise InputError(f"the module cannot be copied ({error}); remove what it holds besides its layers") from error


def is_brevitas(value: object, *classes: str) -> bool:
    """Whether `value` is an instance of a Brevitas class of one of these names."""
    return any(base.__module__.startswith("brevitas.") and base.__name__ in classes for base in type(value).__mro__)


def is_layer(module: nn.Module) -> bool:
    """Whether a module is one layer, though it may hold quantisers or parametrisations."""
    whole = isinstance(module, nn.Conv1d | nn.Conv2d | nn.Linear) or is_brevitas(module, "QuantLayerMixin")
    return whole or not (isinstance(module, nn.Sequential | nn.ModuleList | nn.ModuleDict) or children(module))


def submodules(module: nn.Module, path: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The module and all its submodules down to single layers, by path. A shared one comes once for each path."""
    yield path, module
    if not is_layer(module):
        for name, child in children(module):
            yield from submodules(child, f"{path}.{name}" if path else name)


def digest(module: nn.Module) -> str:
    """A name for a module's layers and weights."""
    found = hashlib.sha256(repr(module).encode())
    for tensor in module.state_dict().values():
        if not is_lazy(tensor):
            found.update(tensor.detach().cpu().double().numpy().tobytes())
    return found.hexdigest()


def failing_quantisers(module: nn.Module) -> list[tuple[str, Any]]:
    """The layers whose quantiser makes NaN of finite weights, as Brevitas's default one does at one bit."""
    layers: list[tuple[str, Any]] = [(path, x) for path, x in submodules(module) if is_brevitas(x, "QuantWeightMixin")]
    with torch.no_grad():
        found = [(path, x, x.quant_weight()) for path, x in layers if x.weight.isfinite().all()]
    return [(path, x) for path, x, weight in found if not unwrapped(weight).isfinite().all()]


def unwrapped(value: Any) -> Any:
    """A tensor in place of one of Brevitas's."""
    return value.value if is_brevitas(value, "QuantTensor") else value


def chosen_output(result: Any, output: Choice) -> torch.Tensor:
    """The tensor that counts, of what a model returns."""
    if isinstance(output, list | tuple):
        return torch.cat([chosen_output(result, each).flatten(1) for each in output], 1)
    keys = list(result) if isinstance(result, Mapping) else list(range(len(result))) if _is_row(result) else []
    if output is not None and output not in keys:
        raise InputError(
            f"the model has no output {output!r}; " + (f"pick from {keys}" if keys else "leave output out")
        )
    if output is not None or len(keys) == 1:
        return chosen_output(result[keys[0] if output is None else output], None)
    if keys:
        raise NetworkError(
            f"the model returns a {type(result).__name__} of {len(keys)}; "
            f"set output to one of {keys}, or to a list of those to join"
        )
    if not isinstance(tensor := unwrapped(result), torch.Tensor):
        raise NetworkError(f"the model returns a {type(result).__name__}; make it return one tensor")
    return tensor


def _is_row(result: object) -> bool:
    return isinstance(result, tuple | list) and not is_brevitas(result, "QuantTensor")
