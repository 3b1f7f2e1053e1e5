"""Copy a user's module, and tell its layers apart. Brevitas is never imported: a model that uses it has done so."""

import copy
from collections.abc import Iterator

import torch
from torch import nn

from fewbits_base.errors import InputError
from qat.importing.torch_adapter import children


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
