"""What a user may ask of the planner: the one list of its options, their defaults and their checks."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Literal, get_args

from bfv_runtime.compiler.layouts import power_of_two
from bfv_runtime.compiler.methods import METHODS, BaseMethod, Method
from bfv_runtime.compiler.methods.throughput import Throughput
from bfv_runtime.errors import ParameterError
from bfv_runtime.plan import ClientSpec, Plan
from bfv_runtime.program import Hoisting
from bfv_runtime.schemes.security import CKKS_DEGREE, MAX_Q_BITS
from fewbits_base.checks import check_one_of, check_within, store_checked
from fewbits_base.errors import CapacityError

Goal = Literal["latency", "throughput"]
LIMITS = {"max_key_bytes": "keys", "max_request_bytes": "a request", "max_memory": "memory"}
MAX_BATCH, MAX_FLOODING_BITS = 2**30, 128
_FOR_TABLES = ("batch_size", "link_mbit", "keys_of", "public_key")
_FOR_APPROXIMATION = ("method", "copies", "n", "precision")
SERIES = "series"
"""The one method that is for approximate networks alone."""

Needs = dict[str, int]
"""Bytes, by the name of the option that limits them."""


@dataclass(frozen=True)
class Options:
    """The planner's options, which docs/planner.md explains. None leaves a choice to the planner, or sets no limit."""

    goal: Goal = "latency"
    method: str | Method = "auto"
    hoisting: Hoisting | None = None
    zero_skipping: bool = True
    copies: int | None = None
    n: int | None = None
    q: tuple[int, ...] | None = None
    moduli: tuple[int, ...] | None = None
    max_memory: float | None = None
    max_key_bytes: float | None = None
    max_request_bytes: float | None = None
    batch_size: int | None = None
    link_mbit: float | None = None
    keys_of: ClientSpec | None = None  # a plan stands for its spec
    public_key: bool = False
    flooding_bits: int | None = None
    precision: float | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Options":
        """The options among the arguments of a call, a command or a sweep."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls) if field.name in arguments})

    def __post_init__(self) -> None:
        store_checked(self, q=_as_tuple("q", self.q), moduli=_as_tuple("moduli", self.moduli))
        check_one_of("goal", self.goal, get_args(Goal), ParameterError)
        if not (
            isinstance(self.method, Method) or (isinstance(self.method, str) and self.method in (*METHODS, SERIES))
        ):
            choices = f"{', '.join([*METHODS, SERIES])}, or pass an instance of Method"
            raise ParameterError(f"method={self.method!r} is unknown; pick one of {choices}")
        method = self.chosen_method
        hoisting = method.hoisting if self.hoisting is None else self.hoisting
        check_one_of("hoisting", hoisting, get_args(Hoisting), ParameterError)
        check_one_of("zero_skipping", self.zero_skipping, (True, False), ParameterError)
        if self.n is not None:
            check_one_of("n", self.n, (*MAX_Q_BITS, CKKS_DEGREE), ParameterError)
            store_checked(self, n=int(self.n))
        if self.goal == "throughput" and (self.method != "auto" or self.hoisting):
            raise ParameterError("goal='throughput' has one packing and no rotations; leave out method and hoisting")
        if not (self.zero_skipping or method.product_per_weight):
            raise ParameterError(f"method={self.method!r} has no product for each weight; leave out zero_skipping")
        if self.copies is not None:
            if not method.takes_copies:
                names = " and ".join(name for name, each in METHODS.items() if each.takes_copies)
                raise ParameterError(f"copies is for the methods {names}; leave it out")
            if not _is_count(self.copies) or self.copies & (self.copies - 1):
                raise ParameterError(f"copies={self.copies!r} is unusable; give a power of two")
        for name, limit in self.limits.items():
            if isinstance(limit, bool) or not (isinstance(limit, Real) and 0 <= float(limit) < math.inf):
                raise ParameterError(f"{name}={limit!r} is unusable; give a number of bytes, such as 2e9")
        if self.precision is not None:
            check_within("precision", self.precision, 1e-30, 1e30, ParameterError)
        self._check_deployment()

    def _check_deployment(self) -> None:
        check_one_of("public_key", self.public_key, (True, False), ParameterError)
        for name, most in (("batch_size", MAX_BATCH), ("flooding_bits", MAX_FLOODING_BITS)):
            if (value := getattr(self, name)) is not None:
                if not _is_count(value) or value > most:
                    raise ParameterError(f"{name}={value!r} is unusable; give a whole number from 1 to {most:,}")
                store_checked(self, **{name: int(value)})
        if self.link_mbit is not None:
            check_within("link_mbit", self.link_mbit, 0.001, 1e9, ParameterError)
        if self.batch_size is not None and self.goal == "throughput":
            raise ParameterError("goal='throughput' fills the ring with inputs; leave out either that or batch_size")
        if (self.batch_size or 1) > 1 and not self.chosen_method.takes_batches:
            raise ParameterError(f"method={self.method!r} runs one input at a time; leave out batch_size")
        if isinstance(self.keys_of, Plan):
            store_checked(self, keys_of=self.keys_of.client_spec)
        if not isinstance(self.keys_of, ClientSpec | None):
            raise ParameterError(f"keys_of takes a plan or its client spec, not a {type(self.keys_of).__name__}")
        if self.keys_of and self.keys_of.transport and self.flooding_bits is None:  # a retraining must not drop it
            store_checked(self, flooding_bits=self.keys_of.transport.flooding_bits or None)
        if self.keys_of and (self.n or self.q):
            raise ParameterError("keys_of fixes the ring and q; leave out n and q")

    @property
    def side_by_side(self) -> int:
        """How many inputs share a ciphertext at least: `batch_size`, up to the next power of two."""
        return power_of_two(self.batch_size or 1)

    @property
    def chosen_method(self) -> BaseMethod:
        """The method that the goal and `method` ask for."""
        if self.goal == "throughput":
            return Throughput()
        return METHODS.get(self.method, METHODS["auto"]) if isinstance(self.method, str) else self.method

    def for_tables(self) -> "Options":
        """Only the options that a network with staircases takes."""
        return Options(self.goal, **{name: getattr(self, name) for name in (*LIMITS, *_FOR_TABLES)})

    def for_approximation(self) -> "Options":
        """Only the options that an approximate network takes."""
        return replace(self.for_tables(), **{name: getattr(self, name) for name in _FOR_APPROXIMATION})

    @property
    def limits(self) -> dict[str, float]:
        """The limits that are set, by their names."""
        return {name: limit for name in LIMITS if (limit := getattr(self, name)) is not None}


def _as_tuple(name: str, given: Iterable[int] | None) -> tuple[int, ...] | None:
    """The primes, or the bits of primes, that a user fixed."""
    if given is None:
        return None
    values = tuple(given) if isinstance(given, Iterable) else ()
    if not values or not all(map(_is_count, values)):
        raise ParameterError(f"{name}={given!r} is unusable; give a list of primes, or of their bits")
    return tuple(map(int, values))


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def over_the_limits(limits: dict[str, float], rejected: list[Needs]) -> CapacityError:
    """The refusal that names the limits which no candidate met, or else all of them."""
    causes = [
        f"{name}={limit:,.0f} cannot be met: the least that the planner found for {LIMITS[name]} is {least:,} bytes"
        for name, limit in limits.items()
        if (least := min(needs[name] for needs in rejected)) > limit
    ]
    if not causes:
        return CapacityError(f"the planner found no plan that keeps to {' and '.join(limits)}; raise a limit")
    return CapacityError(f"{'; '.join(causes)}; raise the limit, or use a smaller or narrower network")
