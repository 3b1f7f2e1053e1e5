"""The schemes, and what they are built from: slot geometry, the key-switching basis and the security table."""

from bfv_runtime.errors import ParameterError
from bfv_runtime.schemes.base import Scheme
from bfv_runtime.schemes.bfv import BFV
from bfv_runtime.schemes.clear import CLEAR
from fewbits_base.checks import check_one_of

__all__ = ["BFV", "BY_BACKEND", "CLEAR", "Scheme", "scheme_of"]

BY_BACKEND: dict[str, Scheme] = {"native": BFV, "seal": BFV, "pyfhel": BFV, "clear": CLEAR}
"""The scheme that each back end runs. That is all that a client knows of back ends."""


def scheme_of(backend: str) -> Scheme:
    """The scheme of the back end with this name."""
    check_one_of("backend", backend, tuple(BY_BACKEND), ParameterError)
    return BY_BACKEND[backend]
