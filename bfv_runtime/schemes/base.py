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


@dataclass(frozen=True)
class Scheme(ABC):
    """A ciphertext is an array of residues: [polynomials, limbs, n]."""

    encrypts: ClassVar[bool]

    @abstractmethod
    def ciphertext_shape(self, ring: RingParams, level: int) -> tuple[int, int, int]: ...

    @abstractmethod
    def limb_moduli(self, ring: RingParams, level: int, t: int) -> tuple[int, ...]:
        """What the residues of each limb lie below, under the plaintext modulus `t`."""

    @abstractmethod
    def limb_widths(self, ring: RingParams, level: int) -> tuple[int, ...]:
        """The bytes that a residue of each limb takes on the wire."""

    @abstractmethod
    def keys_needed(self, levels: dict[Rotation, int]) -> dict[Rotation, int]:
        """Which of a program's keys, given with their levels, a server must have."""

    @abstractmethod
    def any_unmasked(self, ciphertexts: Residues) -> bool:
        """Whether one of these should hide its plaintext, and plainly does not."""


def residue_widths(primes: Iterable[int]) -> tuple[int, ...]:
    """The fewest whole bytes that hold a residue modulo each prime.

    >>> residue_widths([2**48 - 59, 65537])
    (6, 3)
    """
    return tuple(-(-prime.bit_length() // 8) for prime in primes)
