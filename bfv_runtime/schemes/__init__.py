"""The schemes, and what they are built from: slot geometry, the key-switching basis and the security table."""

from bfv_runtime.errors import ParameterError
from bfv_runtime.schemes.base import Scheme
from bfv_runtime.schemes.bfv import BFV, BfvParams
from bfv_runtime.schemes.ckks import CKKS, CkksParams
from bfv_runtime.schemes.clear import CLEAR
from fewbits_base.checks import check_one_of

__all__ = ["BACKENDS", "BFV", "CKKS", "CLEAR", "Params", "Scheme", "check_backend", "scheme_of"]

Params = BfvParams | CkksParams

BACKENDS = ("native", "seal", "pyfhel", "clear")
"""Their names are all that a client knows of back ends."""


def check_backend(name: str) -> None:
    check_one_of("backend", name, BACKENDS, ParameterError)


def scheme_of(backend: str, params: Params) -> Scheme:
    """The scheme in which the back end of this name runs a plan."""
    check_backend(backend)
    return CLEAR if backend == "clear" else params.scheme
