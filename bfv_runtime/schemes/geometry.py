"""How a plaintext's slots are arranged, and how rotations move them."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Rotation = int
"""0 is none; r < row_length moves every row of slots left by r; row_length swaps the two rows."""

Addresses = TypeVar("Addresses", int, NDArray[np.int64])
"""Slots by their number, row * row_length + column; or amounts to rotate by, in the same form.

The compiler adds ciphertext * slots to a slot's number. The methods of SlotGeometry ignore that part.
"""


@dataclass(frozen=True)
class SlotGeometry:
    """One or two rows of degree / 2 slots, each of which is a cycle. BFV has two; at degree 8:

        row 0   0 1 2 3        left by 1:   1 2 3 0        swapped:   4 5 6 7
        row 1   4 5 6 7                     5 6 7 4                   0 1 2 3

    >>> geometry = SlotGeometry(degree=8, rows=2)
    >>> geometry.rotated(np.arange(8), 1).tolist(), geometry.rotate(3, by=1), geometry.distance(3, 4)
    ([1, 2, 3, 0, 5, 6, 7, 4], 0, 5)
    """

    degree: int
    rows: int
    generator: int = 3  # of the automorphisms that move slots along a row; SEAL has 3

    @property
    def row_length(self) -> int:
        return self.degree // 2

    @property
    def slots(self) -> int:
        return self.rows * self.row_length

    @property
    def swap(self) -> Rotation:
        """The rotation that swaps the rows. Where there is one row, its automorphism conjugates the slots."""
        return self.row_length

    def column(self, address: Addresses) -> Addresses:
        """The place of a slot within its row."""
        column: Addresses = address & (self.row_length - 1)
        return column

    def row_start(self, address: Addresses) -> Addresses:
        """The first slot of a slot's row."""
        start: Addresses = address & (self.slots - self.row_length)
        return start

    def rotate(self, address: Addresses, by: Addresses | int) -> Addresses:
        """The slot whose value a rotation `by` brings to `address`. An amount past a row's length also swaps rows."""
        return self.row_start(address ^ by) + self.column(address + by)

    def distance(self, landing: Addresses, source: Addresses) -> Addresses:
        """The amount that brings the value of slot `source` to slot `landing`: the inverse of `rotate`."""
        return self.row_start(source ^ landing) + self.column(source - landing)

    def inverse(self, amount: Addresses) -> Addresses:
        """The amount that undoes this one."""
        return self.row_start(amount) + self.column(-amount)

    def split(self, amount: int, bitwise: bool = False) -> list[Rotation]:
        """The rotations that make up an amount, zeros included: a shift and a swap, for no key does both.

        With `bitwise` there is one for each bit, so that all amounts together need few keys.
        """
        if bitwise:
            return [amount & (1 << bit) for bit in range(self.slots.bit_length() - 1)]
        return [self.column(amount), self.row_start(amount)]

    def rotated(self, slots: NDArray[Any], rotation: Rotation) -> NDArray[Any]:
        """A plaintext's slots after one rotation."""
        rows = slots.reshape(self.rows, self.row_length)
        return (rows[::-1] if rotation == self.swap else np.roll(rows, -rotation, axis=1)).ravel()

    def galois_element(self, rotation: Rotation) -> int:
        """The exponent g of the automorphism X -> X^g that does a rotation."""
        return 2 * self.degree - 1 if rotation == self.swap else pow(self.generator, rotation, 2 * self.degree)
