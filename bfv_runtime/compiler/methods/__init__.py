"""The methods for one input, by name. Each says which layouts and schedules the search may pick from."""

from bfv_runtime.compiler.methods.automatic import Automatic
from bfv_runtime.compiler.methods.base import Method
from bfv_runtime.compiler.methods.hyphen import Hyphen
from bfv_runtime.compiler.methods.legiest import Legiest
from bfv_runtime.compiler.methods.lola import HaleviShoup, LolaDense, LolaStacked
from bfv_runtime.compiler.methods.orion import Hybrid, Partitioned, SquareMethod, Toeplitz

METHODS: dict[str, Method] = {
    "auto": Automatic(),
    "legiest": Legiest(),
    "lola-dense": LolaDense(),
    "lola-stacked": LolaStacked(),
    "halevi-shoup": HaleviShoup(),
    "toeplitz": Toeplitz(),
    "orion-square": SquareMethod(),
    "orion-hybrid": Hybrid(),
    "orion-partitioned": Partitioned(),
    "hyphen": Hyphen(),
}
