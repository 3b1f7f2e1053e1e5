"""The two transforms between slots and coefficients, each as three sparse factors of a fast Fourier transform.

A factor mixes slots whose numbers differ only in a run of bits, so its diagonals repeat with the highest of those.
Coefficients are left in bit-reversed order, which the way back undoes.

A factor's diagonals lie to both sides of the main one. Its output is left rotated, so that they all lie to one side,
and one key does for all giant steps. The way back rotates the other way, and ends where it began.
"""

from dataclasses import dataclass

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

    @property
    def period(self) -> int:
        return 1 << self.high

    @property
    def count(self) -> int:
        """How many diagonals it has. Those of the top factor wrap around, and so meet in pairs."""
        radix = 1 << (self.high - self.low)
        return radix if self.period == self.slots else 2 * radix - 1

    @property
    def stride(self) -> int:
        """Diagonal i multiplies the input under a rotation by i times this."""
        return -(1 << self.low) if self.to_slots else 1 << self.low

    def diagonals(self, babies: int) -> NDArray[np.complex128]:
        """[count, period], each shifted against the giant step that follows its product, with `babies` in a row."""
        mixed = self.period - (1 << self.low)
        shift = 0 if self.period == self.slots else -mixed if self.to_slots else mixed
        rotated = (1 << self.low) - 1 + (0 if self.to_slots else shift)  # how far the output is, to the left
        index = np.arange(self.count)[:, None]
        output = (np.arange(self.period) + rotated - index // babies * babies * self.stride) % self.period
        source = output + index * self.stride - shift
        is_entry = (self.period == self.slots) | ((source >= 0) & (source < self.period))
        slot, coefficient = (source, output) if self.to_slots else (output, source)
        power = sum((coefficient >> bit & 1) << (self.high - 1 - bit) for bit in range(self.low, self.high))
        turns = exponents(self.period)[slot % self.period] * power % (4 * self.period) / (4 * self.period)
        return np.asarray(is_entry * np.exp((-2j if self.to_slots else 2j) * np.pi * turns))


def factors(slots: int, to_slots: bool) -> list[Factor]:
    """The factors of a transform, in the order in which they are applied. There and back multiplies by `slots`.

    >>> [(each.count, each.stride) for each in factors(2**15, to_slots=True)]
    [(32, -1024), (63, -32), (63, -1)]
    """
    bits = slots.bit_length() - 1
    found = [Factor(slots, bits * part // 3, bits * (part + 1) // 3, to_slots) for part in range(3)]
    return found[::-1] if to_slots else found
