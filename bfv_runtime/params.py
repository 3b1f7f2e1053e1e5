"""BFV parameters, checked once."""

import math
from dataclasses import dataclass

from bfv_runtime.errors import InsecureError, ParameterError
from fiw.crt import MAX_MODULUS_BITS
from fiw.primes import is_prime

MAX_Q_BITS = {4096: 106, 8192: 214, 16384: 430, 32768: 868}
"""Ring degree -> the largest q, special prime included, at 128-bit security (ePrint 2024/463)."""

NATIVE_PRIME_BITS = 48
"""The native core takes primes under 2^48, so the compiler picks no others."""


EAGER_REQUEST_BYTES = 2**26
"""A request up to this size is complete when `encrypt` returns. A larger one is encrypted as it is read."""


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
        if self.n not in MAX_Q_BITS:
            raise ParameterError(f"n={self.n} is unsupported; pick one of {sorted(MAX_Q_BITS)}")
        if len(self.q) < 2 or not self.moduli:
            raise ParameterError("give at least one data prime, the special prime, and one plaintext modulus")
        check_primes((*self.q, *self.moduli), self.n)
        if self.q_bits > (cap := MAX_Q_BITS[self.n]):
            raise InsecureError(
                f"q has {self.q_bits} bits and n={self.n} allows {cap} at 128-bit security; shrink q"
                + (" or raise n" if self.n < max(MAX_Q_BITS) else "")
            )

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

    def key_primes(self, level: int) -> tuple[int, ...]:
        """The primes of an evaluation key for ciphertexts up to `level`."""
        return (*self.q[:level], self.q[-1])

    def ciphertext_bytes(self, level: int) -> int:
        """The memory of one ciphertext. On the wire it takes less: see sizes.py."""
        return 2 * level * self.n * 8

    def message_bytes(self, ciphertexts: int, level: int) -> int:
        """The memory of one batch's request or response, which has that many ciphertexts for each modulus."""
        return len(self.moduli) * ciphertexts * self.ciphertext_bytes(level)

    def key_bytes(self, levels: dict[int, int]) -> int:
        """The memory of evaluation keys, each for ciphertexts up to its level."""
        return sum(level * self.ciphertext_bytes(level + 1) for level in levels.values())

    def galois_element(self, rotation: int) -> int:
        """The exponent of a rotation's automorphism. See program.Rotation."""
        return 2 * self.n - 1 if rotation == self.n // 2 else pow(3, rotation, 2 * self.n)
