"""The back ends, by name. Each is imported only when it is asked for."""

import warnings
from functools import cache
from importlib import import_module

from bfv_runtime.backends.base import Backend
from bfv_runtime.errors import ParameterError
from fewbits_base.checks import check_one_of
from fewbits_base.extras import require_extra

_CLASSES = {"native": "NativeBackend", "seal": "SealBackend", "pyfhel": "PyfhelBackend", "clear": "ClearBackend"}
NAMES = tuple(_CLASSES)


def backend_named(name: str) -> type[Backend]:
    """The back end `name`; or stock SEAL in place of a native core that this install lacks."""
    check_one_of("backend", name, NAMES, ParameterError)
    if name == "native" and not native_is_built():
        name = "seal"
    if name == "pyfhel":
        require_extra("pyfhel", "backend='pyfhel'")
    found: type[Backend] = getattr(import_module(f"{__name__}.{name}"), _CLASSES[name])
    return found


@cache
def native_is_built() -> bool:
    """Whether the C++ core loads. Warns, once, if it does not."""
    try:
        import_module("bfv_runtime._core")
    except ImportError:
        warnings.warn(
            "this install lacks the native core, so fewbits runs on the slower 'seal' back end; "
            "to get the core, install a C++20 compiler and then fewbits again",
            stacklevel=4,
        )
        return False
    return True
