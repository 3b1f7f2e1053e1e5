"""The native core, for work that is faster on it and is also done without it."""

from importlib import import_module
from types import ModuleType


def built_core() -> ModuleType | None:
    """None in an install that had no compiler."""
    try:
        return import_module("bfv_runtime._core")
    except ImportError:
        return None
