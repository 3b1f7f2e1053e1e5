"""The two transforms between slots and coefficients, each as a few sparse factors of a fast Fourier transform.

A factor mixes slots whose numbers differ only in a run of bits, so its diagonals repeat with the highest of those.
Coefficients are left in bit-reversed order, which the way back undoes.

A factor's diagonals lie to both sides of the main one. Its output is left rotated, so that they all lie to one side,
and one key does for all giant steps. The way back rotates the other way, and ends where it began.

Real slots fill only half of the coefficients. A folded transform puts them into the even ones: it takes the upper half
of the slots as the imaginary parts of the lower, and so has one stage less.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.schemes.embedding import exponents


@dataclass(frozen=True)
class Factor:
    """The stages of the transform on `slots` slots that mix the bits from `low` up to `high`. No entry is scaled."""

    slots: int
    low: int
    high: int
    to_slots: bool
    folds: bool = False  # whether it is the top factor of a folded transform, in a ring with twice the slots

    @property
    def period(self) -> int:
        return 1 << self.high + self.folds

    @property
    def count(self) -> int:
        """How many diagonals it has. Those of the top factor wrap around, and so meet in pairs."""
        radix = 1 << (self.high - self.low)
        return radix if self.period >= self.slots else 2 * radix - 1

    @property
    def stride(self) -> int:
        """Diagonal i multiplies the input under a rotation by i times this."""
        return -(1 << self.low) if self.to_slots else 1 << self.low

    def diagonals(self, babies: int) -> NDArray[np.complex128]:
        """[count, period], each shifted against the giant step that follows its product, with `babies` in a row."""
        block = 1 << self.high
        shift = 0 if block == self.slots else (block - (1 << self.low)) * (-1 if self.to_slots else 1)
        rotated = (1 << self.low) - 1 + (0 if self.to_slots else shift)  # how far the output is, to the left
        index = np.arange(self.count)[:, None]
        output = (np.arange(self.period) + rotated - index // babies * babies * self.stride) % self.period
        source = output + index * self.stride - shift
        is_entry = (block == self.slots) | ((source >= 0) & (source < block))
        slot, coefficient = (source, output) if self.to_slots else (output, source)
        power = sum((coefficient >> bit & 1) << (self.high - 1 - bit) for bit in range(self.low, self.high))
        quarters = exponents(block)[slot % block] * power + coefficient % self.period // block * block
        roots = np.exp((-0.5j if self.to_slots else 0.5j) * np.pi * np.arange(4 * block) / block)
        return np.asarray(is_entry * roots[quarters % (4 * block)])


def factors(slots: int, to_slots: bool) -> list[Factor]:
    """The factors of a transform, in the order in which they are applied. There and back multiplies by `slots`.

    >>> [(each.count, each.stride) for each in factors(2**15, to_slots=True)]
    [(32, -1024), (63, -32), (63, -1)]
    """
    bits = slots.bit_length() - 1
    found = [Factor(slots, bits * part // 3, bits * (part + 1) // 3, to_slots) for part in range(3)]
    return found[::-1] if to_slots else found


def folded_factors(slots: int, to_slots: bool) -> list[Factor]:
    """The same for a folded transform. The way to the coefficients runs on so few primes that two factors will do.

    Between the two ways, the odd coefficients are dropped. The way back then gives `slots` / 4 times each value, as a
    real part.

    >>> [[each.count for each in folded_factors(2**15, to_slots)] for to_slots in (False, True)]
    [[255, 128], [32, 31, 63]]
    """
    bits = slots.bit_length() - 2
    ends = (0, bits * 5 // 14, bits * 9 // 14, bits) if to_slots else (0, bits // 2, bits)
    found = [Factor(slots // 2, low, high, to_slots, folds=high == bits) for low, high in pairwise(ends)]
    return found[::-1] if to_slots else found
