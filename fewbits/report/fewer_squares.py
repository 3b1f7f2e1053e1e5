"""What one square fewer would bring. The proof and the planner are asked about the same layers without it."""

from contextlib import suppress
from dataclasses import dataclass

from bfv_runtime.compiler.compile import compile
from bfv_runtime.compiler.options import Options
from bfv_runtime.errors import NoiseError, ParameterError
from bfv_runtime.plan import Plan
from fewbits_base.errors import CapacityError
from fiw.network import Network
from fiw.squares import over_budget, square_nodes, without_square

REFUSALS = (NoiseError, CapacityError, ParameterError)
"""What the compiler raises for a network that it cannot plan."""


@dataclass(frozen=True)
class FewerSquares:
    """The network without the square `dropped`, which leaves it `squares`. The planner may still give no `plan`."""

    dropped: str
    squares: int
    proven_bits: int
    plan: Plan | None


def one_square_fewer(net: Network, options: Options) -> FewerSquares | None:
    """None for a network with fewer than two squares, which would be linear without one."""
    if len(squares := square_nodes(net)) < 2:
        return None
    (dropped,) = over_budget(squares, len(squares) - 1)
    shallower, plan = without_square(net, dropped), None
    with suppress(*REFUSALS):
        plan = compile(shallower, **vars(options))
    return FewerSquares(dropped, len(squares) - 1, shallower.proven_range.bits, plan)
