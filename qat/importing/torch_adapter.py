"""The only module that uses PyTorch's private names. pyproject.toml caps PyTorch's version for its sake.

PyTorch has no public way to watch its basic operations as they run, or to read their signatures.
"""

from collections.abc import Sequence
from typing import Any

from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes as unwatched
from torch.utils._pytree import tree_leaves, tree_map_only

__all__ = ["TorchDispatchMode", "by_name", "children", "tree_leaves", "tree_map_only", "unwatched", "writes"]


def by_name(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All arguments of a call to a basic operation, with the defaults of those left out."""
    formal = func._schema.arguments
    return {a.name: a.default_value for a in formal} | {a.name: v for a, v in zip(formal, args, strict=False)} | kwargs


def writes(func: Any) -> bool:
    """Whether a basic operation changes an argument in place."""
    return bool(func._schema.is_mutable)


def children(module: nn.Module) -> list[tuple[str, nn.Module]]:
    """Like `named_children`, but a child that has several names comes under each."""
    return [(name, child) for name, child in module._modules.items() if child is not None]
