"""The primes that key switching works in, and with them the shape of an evaluation key."""

import math
from dataclasses import dataclass

RELINEARISATION = 0
"""Stands for the relinearisation key, where keys are listed by their rotation."""


@dataclass(frozen=True)
class KeySwitchBasis:
    """A key switch cuts a ciphertext into digits of `digit_size` primes, and raises each to the special primes too
    (ModUp). It multiplies the digits by the key, and divides the sum by the special primes (ModDown).

    SEAL's BFV is the case of one special prime, and one prime in each digit.

    >>> KeySwitchBasis(primes=(17, 97, 113), special=(193, 241), digit_size=2).key_shape(level=3, degree=8)
    (2, 2, 5, 8)
    """

    primes: tuple[int, ...]  # a ciphertext at level l lives modulo the first l of them
    special: tuple[int, ...]
    digit_size: int

    def digits(self, level: int) -> int:
        """How many digits a ciphertext at `level` is cut into."""
        return -(-level // self.digit_size)

    def digit_moduli(self, level: int) -> list[int]:
        """The product of the primes of each digit."""
        return [math.prod(self.primes[:level][i : i + self.digit_size]) for i in range(0, level, self.digit_size)]

    def raised_limbs(self, level: int) -> int:
        """How many primes a digit has after ModUp."""
        return level + len(self.special)

    def key_primes(self, level: int) -> tuple[int, ...]:
        """The primes of a key for ciphertexts up to `level`."""
        return (*self.primes[:level], *self.special)

    def key_shape(self, level: int, degree: int) -> tuple[int, int, int, int]:
        """[digits, 2, primes, degree]: the residues of such a key."""
        return self.digits(level), 2, self.raised_limbs(level), degree
