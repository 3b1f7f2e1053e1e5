"""The native core, for work that is faster on it and is also done without it."""

import os
from importlib import import_module
from types import ModuleType

from bfv_runtime.errors import ParameterError


def built_core() -> ModuleType | None:
    """None in an install that had no compiler."""
    try:
        return import_module("bfv_runtime._core")
    except ImportError:
        return None


def instruction_set() -> str:
    """The fastest kernels that this processor runs, unless the environment variable FEWBITS_SIMD names others."""
    available: list[str] = import_module("bfv_runtime._core").instruction_sets()
    name = os.environ.get("FEWBITS_SIMD") or available[0]
    if name not in available:
        raise ParameterError(f"FEWBITS_SIMD={name!r} does not run here; unset it, or pick from {', '.join(available)}")
    return name
