"""The methods for one input, by the names that `method=`, the command line and sweeps take."""

from bfv_runtime.compiler.methods.automatic import Automatic
from bfv_runtime.compiler.methods.base import BaseMethod
from bfv_runtime.compiler.methods.beam import Method
from bfv_runtime.compiler.methods.coefficient import Coefficient
from bfv_runtime.compiler.methods.hyphen import Hyphen
from bfv_runtime.compiler.methods.legiest import Legiest
from bfv_runtime.compiler.methods.lola import ByRows, HaleviShoup
from bfv_runtime.compiler.methods.orion import Hybrid, Partitioned, SquareMethod, Toeplitz

__all__ = ["METHODS", "BaseMethod", "Method"]

METHODS: dict[str, BaseMethod] = {
    "auto": Automatic(),
    "legiest": Legiest(),
    "lola-dense": ByRows(stacked=False),
    "lola-stacked": ByRows(stacked=True),
    "halevi-shoup": HaleviShoup(),
    "toeplitz": Toeplitz(),
    "orion-square": SquareMethod(),
    "orion-hybrid": Hybrid(),
    "orion-partitioned": Partitioned(),
    "hyphen": Hyphen(),
    "coefficient": Coefficient(),
}
