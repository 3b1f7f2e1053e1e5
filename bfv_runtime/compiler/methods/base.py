"""What the planner needs of any way to make a network into programs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from bfv_runtime.compiler.frontend import Frontend
from bfv_runtime.compiler.lowering.base import Context, KeyPolicy
from bfv_runtime.compiler.lowering.draft import Draft, Sketch
from bfv_runtime.program import Hoisting
from fewbits_base.errors import CapacityError

Drafted = Draft | Sketch | CapacityError
_Result = TypeVar("_Result")


def attempt(work: Callable[..., _Result], *arguments: object) -> _Result | CapacityError:
    """The result of some work, or its refusal."""
    try:
        return work(*arguments)
    except CapacityError as error:
        return error.with_traceback(None)  # its frames would keep all their arrays alive


class BaseMethod(ABC):
    hoisting: Hoisting = "double"  # unless the user asks for another
    takes_copies = False  # whether it heeds `context.copies`
    takes_batches = True  # whether several inputs can lie beside each other in its slots
    product_per_weight = True  # whether it works from the stages, which list each product of a weight and a value

    @abstractmethod
    def programs(self, frontend: Frontend, context: Context) -> Sequence[Drafted]:
        """One or more programs that may turn out best. A CapacityError is raised if it holds for them all."""

    def entrants(self, frontend: Frontend, keys: KeyPolicy) -> "Iterable[BaseMethod]":
        """The methods whose programs compete when this one is asked for."""
        return [self]

    def __str__(self) -> str:
        return type(self).__name__
