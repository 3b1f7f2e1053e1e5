"""A CKKS program as the operations that the core runs, each with its level, its keys and its scale.

A ciphertext stands for real slots times a scale. A product multiplies scales, and dropping the last prime of a level
divides by that prime. The core knows nothing of this: the circuit is the one place that keeps track.

A plan's keys, time and memory are all read off its circuit, so they cannot drift from what the server does.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, final

from bfv_runtime.schemes.ckks import CkksParams, KeyName
from bfv_runtime.schemes.embedding import LEAST_PERIOD, Slots


class Wire(NamedTuple):
    """A ciphertext of a circuit."""

    number: int
    level: int
    scale: float
    part: complex = 0  # where slots hold two values (see pairing.py), the factor that makes ours their real part


@dataclass(frozen=True, eq=False)
class Plaintexts:
    """`count` rows of `period` slots, with their scale in them. They are worked out only when a server needs them."""

    count: int
    period: int
    slots: Callable[[], Slots] = field(repr=False)
    stored: int = 0  # for how many primes they are encoded ahead of all requests

    @property
    def coefficients(self) -> int:
        """How many each has."""
        return 2 * max(self.period, LEAST_PERIOD)


@dataclass(frozen=True, eq=False)
class BaseOperation:
    """It reads `operands` at `level`. core/ckks/ explains each kind."""

    level: int
    operands: Sequence[Wire]


@final
@dataclass(frozen=True, eq=False)
class Combine(BaseOperation):
    factors: Sequence[float]
    constant: float = 0


@final
@dataclass(frozen=True, eq=False)
class AddPlain(BaseOperation):
    plaintexts: Plaintexts


@final
@dataclass(frozen=True, eq=False)
class RotateSum(BaseOperation):
    keys: Sequence[KeyName | None]
    drops: int = 0


@final
@dataclass(frozen=True, eq=False)
class Products(BaseOperation):
    keys: Sequence[KeyName | None]
    rows: Sequence[Sequence[int]]
    plaintexts: Plaintexts
    giant: KeyName | None = None
    drops: int = 1


@final
@dataclass(frozen=True, eq=False)
class Multiply(BaseOperation):
    """The operands come in pairs, but for the last few, which are added times their `factors`."""

    key: KeyName
    factors: Sequence[float] = ()
    constant: float = 0


@final
@dataclass(frozen=True, eq=False)
class Series(BaseOperation):
    """The operands are the `low` powers, and then the middle ones."""

    key: KeyName
    low: int
    plaintexts: Plaintexts


@final
@dataclass(frozen=True, eq=False)
class Raise(BaseOperation):
    """Its operand is at level 1, and `level` is that of its result."""

    even: bool = False  # whether the odd coefficients are dropped


@final
@dataclass(frozen=True, eq=False)
class Conceal(BaseOperation):
    """Ciphertext `index` of the response times a mask of its logits, plus noise in all other slots."""

    index: int
    mask_scale: float


Operation = Combine | AddPlain | RotateSum | Products | Multiply | Series | Raise | Conceal


class Gate(NamedTuple):
    """An operation, the layer that it belongs to, and what it makes."""

    operation: Operation
    layer: str
    results: list[Wire]


class Circuit:
    """Gates in the order in which they run. `held` are the keys that exist, if those are settled already."""

    def __init__(self, params: CkksParams, held: Sequence[KeyName] = ()) -> None:
        self.params, self.held, self.layer, self._wires = params, held, "", 0
        self.gates: list[Gate] = []
        self.request: list[Wire] = []
        self.response: list[Wire] = []

    def wire(self, level: int, scale: float) -> Wire:
        self._wires += 1
        return Wire(self._wires - 1, level, scale)

    def add(self, operation: Operation, scale: float, drops: int = 0, count: int = 1) -> list[Wire]:
        """Append an operation, whose results have `scale` before they are divided by `drops` primes."""
        level = operation.level - drops
        results = [self.wire(level, scale / self.dropped(operation.level, drops)) for _ in range(count)]
        self.gates.append(Gate(operation, self.layer, results))
        return results

    def dropped(self, level: int, drops: int = 1) -> float:
        """The product of the last primes of a level."""
        return float(math.prod(self.params.q[level - drops : level]))

    def rotation_key(self, rotation: int, level: int) -> KeyName | None:
        """The key that moves the slots to the left, if they move at all."""
        rotation %= self.params.geometry.slots
        return self._lowest(KeyName(self.params.tier(level), "rotation", rotation)) if rotation else None

    def rotate_sum(self, terms: Sequence[tuple[Wire, int]], level: int, scale: float) -> Wire:
        keys = [self.rotation_key(rotation, level) for _, rotation in terms]
        return self.add(RotateSum(level, [x for x, _ in terms], keys), scale)[0]

    def twice_real(self, x: Wire, tier: int = 0, drops: int = 0) -> Wire:
        """x plus its complex conjugate, by the key of `tier` if that is higher than x needs."""
        key = self._lowest(KeyName(self.params.tier(max(x.level, tier)), "rotation", self.params.geometry.swap))
        return self.add(RotateSum(x.level, [x, x], [None, key], drops), x.scale, drops)[0]

    def add_plain(self, x: Wire, values: Slots, level: int) -> Wire:
        """x plus one row of slots."""
        plaintexts = Plaintexts(1, len(values), lambda: values[None] * x.scale)
        return self.add(AddPlain(level, [x], plaintexts), x.scale)[0] if values.any() else x

    def multiply(self, a: Wire, b: Wire, level: int, minus: Wire | None = None, constant: float = 0) -> Wire:
        """a b - minus + constant."""
        scale, taken = a.scale * b.scale, [] if minus is None else [minus]
        factors = [-float(round(scale / each.scale)) for each in taken]
        product = Multiply(level, [a, b, *taken], self.square_key(level), factors, float(round(constant * scale)))
        return self.add(product, scale, drops=1)[0]

    def square_key(self, level: int) -> KeyName:
        return self._lowest(KeyName(self.params.tier(level), "square"))

    def _lowest(self, key: KeyName) -> KeyName:
        """The lowest of the keys that exist that does the work of `key`; or else `key`."""
        return min((each for each in self.held if each[1:] == key[1:] and each.level >= key.level), default=key)

    def keys(self) -> tuple[KeyName, ...]:
        """Every key that a gate uses, in the order in which they are sent."""
        return tuple(sorted({key for gate in self.gates for key in keys_of(gate.operation)}))

    def plaintexts(self) -> list[Plaintexts]:
        """Every set of plaintexts that a gate uses, each once."""
        users = (gate.operation for gate in self.gates)
        return list(dict.fromkeys(each.plaintexts for each in users if isinstance(each, AddPlain | Products | Series)))

    def last_uses(self) -> list[list[Wire]]:
        """For each gate, the wires that nothing needs after it."""
        last = {
            x.number: (at, x) for at, gate in enumerate(self.gates) for x in (*gate.operation.operands, *gate.results)
        }
        freed: list[list[Wire]] = [[] for _ in self.gates]
        for number in last.keys() - {x.number for x in self.response}:
            freed[last[number][0]].append(last[number][1])
        return freed


def keys_of(operation: Operation) -> list[KeyName]:
    """The key of each key switch, though a giant key only once."""
    if isinstance(operation, Multiply | Series):
        return [operation.key]
    keys = operation.keys if isinstance(operation, RotateSum | Products) else ()
    return [key for key in (*keys, operation.giant if isinstance(operation, Products) else None) if key]
