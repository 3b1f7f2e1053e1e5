"""CKKS: its parameters, checked once, and the keys that it takes. docs/tables.md has the method."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Literal, NamedTuple

from bfv_runtime.errors import ParameterError
from bfv_runtime.schemes.base import Rlwe, Scheme
from bfv_runtime.schemes.bfv import NATIVE_PRIME_BITS
from bfv_runtime.schemes.geometry import Rotation, SlotGeometry
from bfv_runtime.schemes.keyswitch import KeySwitchBasis
from bfv_runtime.schemes.security import bars_bootstraps, check_ckks_security
from fiw.primes import primes_below

PRIMES = 36
"""How many primes of the largest size fit the largest ring."""

LEAST_PRIME_BITS = 28

_ONE_DIGIT = 4  # up to this level, one digit makes a key smaller and no slower

RESPONSE_LEVEL = 2

KeyKind = Literal["rotation", "square", "to sparse", "from sparse"]


class KeyName(NamedTuple):
    """An evaluation key for ciphertexts up to `level`. With s for the secret key and s' for a sparse one, it takes

    rotation     s, rotated, to s           to sparse      s to s'
    square       s squared to s             from sparse    s', rotated, to s
    """

    level: int
    kind: KeyKind
    rotation: Rotation = 0


@cache
def chain(n: int, bits: int = NATIVE_PRIME_BITS, count: int = PRIMES) -> tuple[int, ...]:
    """The largest primes of so many bits. They lie so near each other that dividing by any one keeps a scale."""
    return tuple(islice(primes_below(2**bits, n), count))


def max_level(q: tuple[int, ...]) -> int:
    """The highest level at which a key is switched. Above it so few special primes are left that keys grow huge.

    >>> max_level(chain(2**16))
    32
    """
    return len(q) - max(len(q) // 9, 1)


@dataclass(frozen=True)
class CkksParams:
    """A ciphertext "at level l" lives modulo the first l primes of q. A key takes the next ones as its special primes,
    so keys for low levels are small.
    """

    n: int  # ring degree; there are n // 2 slots
    q: tuple[int, ...]
    top_level: int  # of a fresh ciphertext
    tiers: tuple[int, ...]  # the levels that have keys; an operation takes those of the first that reaches it
    babies: int  # the keys for each of the two costliest transforms; fewer take more time
    stored: bool  # whether the largest transform is encoded ahead of all requests

    def __post_init__(self) -> None:
        check_ckks_security(self.n, self.q)
        is_chain = len(self.q) > RESPONSE_LEVEL and LEAST_PRIME_BITS <= self.prime_bits <= NATIVE_PRIME_BITS
        is_chain = is_chain and self.q == chain(self.n, self.prime_bits, len(self.q))
        if not (
            is_chain
            and all(0 < level <= max_level(self.q) for level in (self.top_level, *self.tiers))
            and 1 < self.babies <= 32
        ):
            raise ParameterError("these are no parameters that fewbits picks under CKKS; compile the network again")

    @property
    def scale(self) -> float:
        """Between steps, a slot holds its value times this: the middle prime, to twelve bits."""
        unit = 2.0 ** (self.prime_bits - 12)
        return round(self.q[len(self.q) // 2] / unit) * unit

    @property
    def scheme(self) -> Scheme:
        return CKKS

    @property
    def moduli(self) -> tuple[int, ...]:
        """CKKS has no plaintext modulus."""
        return ()

    @property
    def instances(self) -> int:
        """How many times the program runs for one batch."""
        return 1

    @property
    def geometry(self) -> SlotGeometry:
        """How the slots are arranged."""
        return ckks_geometry(self.n)

    @property
    def q_bits(self) -> int:
        """The size of q, special primes included."""
        return math.prod(self.q).bit_length()

    @property
    def prime_bits(self) -> int:
        """The size of the largest prime."""
        return max(self.q).bit_length()

    @property
    def public_level(self) -> int:
        """The level of the public key among the evaluation keys. It serves the responses of any plan."""
        return RESPONSE_LEVEL

    def public_primes(self, level: int) -> tuple[int, ...]:
        """The primes of a public key that encrypts at `level`."""
        return self.q[: level + 1]

    def tier(self, level: int) -> int:
        """The level of the keys that serve an operation at `level`."""
        if not (reaching := [tier for tier in self.tiers if tier >= level]):
            raise ParameterError(f"no key reaches level {level}; compile the network again")
        return min(reaching)

    def basis_of(self, key: KeyName) -> KeySwitchBasis:
        """The primes of a key. Refuses one that no circuit has: a larger key to the sparse secret would expose that."""
        most = max_level(self.q)
        sparse = {"to sparse": 1, "from sparse": min(most + 1, len(self.q) - 1)}
        highest = 0 if key.kind in sparse and bars_bootstraps(self.n) else sparse.get(key.kind, most)
        farthest = 0 if key.kind in ("to sparse", "square") else self.geometry.swap
        if not (0 < key.level <= highest and 0 <= key.rotation <= farthest):
            raise ParameterError(f"{key} is no key that fewbits makes; compile the network again")
        if key.kind in sparse:  # what they multiply is no larger than one prime
            return KeySwitchBasis(self.q[: key.level], self.q[key.level : key.level + 1], key.level)
        return hybrid_basis(self.q, key.level)

    def half_shape(self, key: KeyName) -> tuple[int, int, int]:
        """[digits, primes, n]: the residues of either half of a key. Only one half is sent."""
        digits, _, primes, n = self.basis_of(key).key_shape(key.level, self.n)
        return digits, primes, n


def ckks_geometry(n: int) -> SlotGeometry:
    """CKKS's slots at ring degree `n`: one row, whose slot j holds a polynomial's value at exp(pi i 5^j / n)."""
    return SlotGeometry(degree=n, rows=1, generator=5)


def hybrid_basis(q: tuple[int, ...], level: int) -> KeySwitchBasis:
    """One digit at the lowest levels, two where q has primes enough above `level`, and otherwise as few as it allows.

    >>> [hybrid_basis(tuple(range(36)), level).key_shape(level, 8)[:3] for level in (4, 6, 24, 28)]
    [(1, 2, 8), (2, 2, 9), (2, 2, 36), (4, 2, 35)]
    """
    digits = max(1 if level <= _ONE_DIGIT else 2, math.ceil(level / (len(q) - level)))
    size = math.ceil(level / digits)
    return KeySwitchBasis(q[:level], q[level : level + size], size)


class Ckks(Rlwe):
    """Its polynomials travel in NTT form."""


CKKS = Ckks()
