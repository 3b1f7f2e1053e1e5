"""What a user may ask of the planner, checked once."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, get_args

from bfv_runtime.errors import ParameterError
from bfv_runtime.program import Hoisting
from bfv_runtime.schemes.security import MAX_Q_BITS
from fewbits_base.checks import check_one_of

Goal = Literal["latency", "throughput"]
MethodName = Literal[
    "auto",
    "legiest",
    "lola-dense",
    "lola-stacked",
    "halevi-shoup",
    "toeplitz",
    "orion-square",
    "orion-hybrid",
    "orion-partitioned",
    "hyphen",
    "coefficient",
]


@dataclass(frozen=True)
class Options:
    """docs/planner.md explains each. None leaves a choice to the planner, or sets no limit."""

    goal: Goal = "latency"
    method: MethodName = "auto"
    hoisting: Hoisting | None = None
    zero_skipping: bool = True
    copies: int | None = None
    n: int | None = None
    q: tuple[int, ...] | None = None
    moduli: tuple[int, ...] | None = None
    max_memory: float | None = None
    max_key_bytes: float | None = None
    max_request_bytes: float | None = None

    def __post_init__(self) -> None:
        hoisting = "double" if self.hoisting is None else self.hoisting
        check_one_of("goal", self.goal, get_args(Goal), ParameterError)
        check_one_of("method", self.method, get_args(MethodName), ParameterError)
        check_one_of("hoisting", hoisting, get_args(Hoisting), ParameterError)
        check_one_of("zero_skipping", self.zero_skipping, (True, False), ParameterError)
        if self.n is not None:
            check_one_of("n", self.n, tuple(MAX_Q_BITS), ParameterError)
            object.__setattr__(self, "n", int(self.n))
        if self.goal == "throughput" and (self.method != "auto" or self.hoisting):
            raise ParameterError("goal='throughput' has one packing and no rotations; leave out method and hoisting")
        if self.method == "coefficient" and not self.zero_skipping:
            raise ParameterError("method='coefficient' has no product for each weight; leave out zero_skipping")
        if self.copies is not None:
            if self.method not in ("orion-hybrid", "hyphen"):
                raise ParameterError("copies is for the methods orion-hybrid and hyphen; leave it out")
            if not _is_whole(self.copies) or self.copies & (self.copies - 1):
                raise ParameterError(f"copies={self.copies!r} is unusable; give a power of two")
        for name in ("max_memory", "max_key_bytes", "max_request_bytes"):
            limit = getattr(self, name)
            if isinstance(limit, bool) or not (
                limit is None or (isinstance(limit, Real) and 0 <= float(limit) < math.inf)
            ):
                raise ParameterError(f"{name}={limit!r} is unusable; give a number of bytes, such as 2e9")


def as_tuple(name: str, given: Iterable[int] | None) -> tuple[int, ...] | None:
    """The primes, or the bits of primes, that a user fixed."""
    if given is None:
        return None
    values = tuple(given) if isinstance(given, Iterable) else ()
    if not values or not all(map(_is_whole, values)):
        raise ParameterError(f"{name}={given!r} is unusable; give a list of primes, or of their bits")
    return tuple(map(int, values))


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0
