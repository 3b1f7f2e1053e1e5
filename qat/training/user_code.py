"""A user's own module or quantiser, which a config names."""

import hashlib
import inspect
import os
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qat.training.errors import ConfigError

MODULE = "module"
"""The type of the one layer that stands for a whole module."""


def look_here_too() -> None:
    """Let imports find the user's files in the working folder. They hide no installed package."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def named(name: object, key: str) -> Any:
    """What a dotted name such as my_models.Net stands for."""
    look_here_too()
    try:
        return pkgutil.resolve_name(str(name))
    except Exception as error:  # importing runs the user's code
        raise ConfigError(
            f"{key} is {name!r}, which cannot be imported ({error!r}); give a name such as my_models.Net, "
            "for a file in the working folder or an installed package"
        ) from error


def as_layer(module: object) -> dict[str, Any]:
    """`model.module` as the one entry of a list of layers. Its `source` changes whenever its file does."""
    if not isinstance(module, Mapping) or "_target_" not in module:
        raise ConfigError(f"model.module is {module!r}; give a class as _target_, and its arguments beside that")
    target = named(module["_target_"], "model.module._target_")
    path = getattr(inspect.getmodule(target), "__file__", None)
    return {
        "type": MODULE,
        MODULE: dict(module),
        "source": path and hashlib.sha256(Path(path).read_bytes()).hexdigest(),
    }


def code_named_by(layers: object, quant: Mapping[str, Any]) -> list[object]:
    """All that building a model would import and call."""
    entries = layers if isinstance(layers, list) else []
    found = [each.get(MODULE) for each in entries if isinstance(each, Mapping) and each.get("type") == MODULE]
    return found + ([quant["quantiser"]] if quant.get("quantiser") is not None else [])
