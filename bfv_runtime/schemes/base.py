"""What messages and files need to know of a scheme: the form of its ciphertexts, and which keys it takes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.schemes.geometry import Rotation

Residues = NDArray[np.uint64]


class RingParams(Protocol):
    """The degree and the primes of a set of parameters."""

    @property
    def n(self) -> int: ...

    @property
    def q(self) -> tuple[int, ...]: ...

    @property
    def moduli(self) -> tuple[int, ...]:
        """The plaintext moduli. CKKS has none."""


@dataclass(frozen=True)
class Scheme(ABC):
    """A ciphertext is an array of residues: [polynomials, limbs, n]."""

    encrypts: ClassVar[bool]

    @abstractmethod
    def ciphertext_shape(self, ring: RingParams, level: int) -> tuple[int, int, int]: ...

    @abstractmethod
    def limb_moduli(self, ring: RingParams, level: int, instance: int) -> tuple[int, ...]:
        """What the residues of each limb lie below, in that instance of the program."""

    @abstractmethod
    def limb_widths(self, ring: RingParams, level: int) -> tuple[int, ...]:
        """The bytes that a residue of each limb takes on the wire."""

    @abstractmethod
    def keys_needed(self, levels: dict[Rotation, int]) -> dict[Rotation, int]:
        """Which of a program's keys, given with their levels, a server must have."""

    @abstractmethod
    def any_unmasked(self, ciphertexts: Residues) -> bool:
        """Whether one of these should hide its plaintext, and plainly does not."""


class Rlwe(Scheme):
    """A ciphertext is two polynomials, with a limb for each prime of its level."""

    encrypts = True

    def ciphertext_shape(self, ring: RingParams, level: int) -> tuple[int, int, int]:
        return 2, level, ring.n

    def limb_moduli(self, ring: RingParams, level: int, instance: int) -> tuple[int, ...]:
        return ring.q[:level]

    def limb_widths(self, ring: RingParams, level: int) -> tuple[int, ...]:
        return residue_widths(ring.q[:level])

    def keys_needed(self, levels: dict[Rotation, int]) -> dict[Rotation, int]:
        return levels

    def any_unmasked(self, ciphertexts: Residues) -> bool:
        return not all(mask[0, 0] or mask.any() for mask in ciphertexts[:, 1])


def residue_widths(primes: Iterable[int]) -> tuple[int, ...]:
    """The fewest whole bytes that hold a residue modulo each prime.

    >>> residue_widths([2**48 - 59, 65537])
    (6, 3)
    """
    return tuple(-(-prime.bit_length() // 8) for prime in primes)
