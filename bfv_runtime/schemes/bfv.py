"""BFV: its parameters, checked once, and the form of its ciphertexts."""

import math
from dataclasses import dataclass

from bfv_runtime.errors import ParameterError
from bfv_runtime.schemes.base import Rlwe, Scheme
from bfv_runtime.schemes.geometry import SlotGeometry
from bfv_runtime.schemes.keyswitch import KeySwitchBasis
from bfv_runtime.schemes.security import check_degree, check_security
from fiw.crt import MAX_MODULUS_BITS
from fiw.primes import is_prime

NATIVE_PRIME_BITS = 48
"""The native core takes primes under 2^48, so the compiler picks no others."""
RESIDUE_BYTES = NATIVE_PRIME_BITS // 8
"""The core packs each residue of a key or a diagonal into so many bytes. Any other residue takes 8."""

FLOODED_BUDGET_BITS = 6
"""The noise budget that flooding leaves at least, and less than one bit more at most."""


def bfv_geometry(n: int) -> SlotGeometry:
    """BFV's slots at ring degree `n`."""
    return SlotGeometry(degree=n, rows=2)


def bfv_basis(q: tuple[int, ...]) -> KeySwitchBasis:
    """The primes of key switching, as SEAL has them: the last of q is the special one."""
    return KeySwitchBasis(primes=q[:-1], special=q[-1:], digit_size=1)


def check_primes(primes: tuple[int, ...], n: int) -> None:
    """Refuse numbers that cannot be the moduli of one ring."""
    for prime in primes:
        if prime >> MAX_MODULUS_BITS or prime % (2 * n) != 1 or not is_prime(prime):
            raise ParameterError(f"{prime} cannot be a modulus; pick a prime under 2^60 that is 1 mod {2 * n}")
    if len(set(primes)) < len(primes):
        raise ParameterError("a prime occurs twice in q and the plaintext moduli; pick distinct ones")


@dataclass(frozen=True)
class BfvParams:
    """One ring, and the plaintext moduli that share it and its keys.

    A ciphertext "at level l" lives modulo the first l primes of q.
    """

    n: int  # ring degree; the slots form 2 rows of n // 2
    q: tuple[int, ...]  # the primes themselves, the special (key-switching) one last
    moduli: tuple[int, ...]  # one instance of the program runs for each

    def __post_init__(self) -> None:
        check_degree(self.n)
        if len(self.q) < 2 or not self.moduli:
            raise ParameterError("give at least one data prime, the special prime, and one plaintext modulus")
        check_primes((*self.q, *self.moduli), self.n)
        check_security(self.n, self.q)

    @property
    def scheme(self) -> Scheme:
        return BFV

    @property
    def instances(self) -> int:
        """How many times the program runs for one batch."""
        return len(self.moduli)

    @property
    def geometry(self) -> SlotGeometry:
        """How the slots are arranged."""
        return bfv_geometry(self.n)

    @property
    def basis(self) -> KeySwitchBasis:
        """The primes of key switching."""
        return bfv_basis(self.q)

    @property
    def q_bits(self) -> int:
        """The size of q, special prime included."""
        return math.prod(self.q).bit_length()

    @property
    def prime_bits(self) -> int:
        """The size of the largest prime, of q or of the plaintext moduli."""
        return max(*self.q, *self.moduli).bit_length()

    @property
    def top_level(self) -> int:
        """The level of a fresh ciphertext."""
        return len(self.q) - 1

    @property
    def public_level(self) -> int:
        """The level of the public key among the evaluation keys. It serves the responses of any plan."""
        return self.top_level

    def public_primes(self, level: int) -> tuple[int, ...]:
        """The primes of a public key that encrypts at `level`."""
        return self.basis.key_primes(level)

    def flood_bits(self, level: int, t: int) -> int:
        """Flooding adds noise from -2^this to 2^this, whatever the weights are."""
        return (math.prod(self.q[:level]) // t).bit_length() - 2 - FLOODED_BUDGET_BITS

    def ciphertext_bytes(self, level: int) -> int:
        """The memory of one ciphertext. On the wire it takes less: see plan/sizes.py."""
        return 2 * level * self.n * 8

    def key_bytes(self, levels: dict[int, int]) -> int:
        """The memory of evaluation keys, each for ciphertexts up to its level."""
        return 8 * sum(math.prod(self.basis.key_shape(level, self.n)) for level in levels.values())


class Bfv(Rlwe):
    """Its polynomials travel in coefficient form."""


BFV = Bfv()
