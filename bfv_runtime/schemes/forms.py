"""How much of a ciphertext travels: both polynomials or a seed for the second, and which of their bits."""

from dataclasses import dataclass

import numpy as np

from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.seeds import SEED_BYTES

Trims = tuple[int, int]
"""For each polynomial, how many low bits of its first limb are zeros, and are not sent."""

KEPT_BITS = 8
"""A trim leaves at least so many bits of its limb."""


@dataclass(frozen=True)
class Form:
    """The form of a message of version 2. One of version 1 has none: it sends all, in whole bytes."""

    seeded: bool = False
    trims: Trims = (0, 0)

    def fits(self, primes: tuple[int, ...]) -> bool:
        """Whether ciphertexts on these primes can take this form."""
        most = primes[0].bit_length() - KEPT_BITS
        return all(0 <= trim <= most for trim in self.trims) and not (self.seeded and self.trims[1])

    def limbs(self, primes: tuple[int, ...]) -> list[tuple[int, int, int, int]]:
        """The polynomial, the prime's index, the trim and the bits of each limb that is sent.

        >>> Form(seeded=True, trims=(3, 0)).limbs((65537, 12289))
        [(0, 0, 3, 14), (0, 1, 0, 14)]
        """
        return [
            (polynomial, index, trim * (index == 0), _packed(prime.bit_length() - trim * (index == 0)))
            for polynomial, trim in enumerate(self.trims[: 1 if self.seeded else 2])
            for index, prime in enumerate(primes)
        ]

    def nbytes(self, count: int, primes: tuple[int, ...], n: int) -> int:
        """The size of `count` ciphertexts, or digits of a key, that share a seed."""
        return SEED_BYTES * self.seeded + count * n // 8 * sum(bits for *_, bits in self.limbs(primes))

    def trim(self, ciphertexts: Residues, primes: tuple[int, ...]) -> None:
        """Round ciphertexts [..., 2, primes, n] in coefficient form in place, so that this form holds them.

        A coefficient moves by a small integer, which is added noise. Its first limb then ends in zeros.
        """
        for polynomial, bits in enumerate(self.trims):
            if bits:
                limbs = ciphertexts[..., polynomial, :, :].view(np.int64)
                first = limbs[..., 0, :]
                step = (np.minimum(first + (1 << bits - 1), primes[0] - 1) & -(1 << bits)) - first
                for index, prime in enumerate(primes):
                    moved = limbs[..., index, :] + step
                    limbs[..., index, :] = moved - moved // prime * prime


def _packed(bits: int) -> int:
    """A residue is read as one word from any byte on, so one of over 57 bits takes a whole word."""
    return bits if bits <= 57 else 64
