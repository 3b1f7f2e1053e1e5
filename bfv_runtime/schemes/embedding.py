"""The way from CKKS's slots to a plaintext's coefficients."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

LEAST_PERIOD = 64
"""A shorter row of slots is repeated up to this length before it is encoded."""
COEFFICIENT_BITS = 47
"""The core takes coefficients of this size at most."""
_BLOCK = 2**20  # slots that are transformed at a time

Slots = NDArray[np.float64] | NDArray[np.complex128]


@cache
def exponents(count: int) -> NDArray[np.int64]:
    """5^j modulo 4 * count, for each of `count` slots.

    >>> exponents(4).tolist()
    [1, 5, 9, 13]
    """
    powers = np.ones(1, dtype=np.int64)
    while len(powers) < count:
        powers = np.concatenate([powers, powers * pow(5, len(powers), 4 * count) % (4 * count)])
    return powers


@cache
def bit_reversal(count: int) -> NDArray[np.int64]:
    """Each number below a power of two, with its bits in the opposite order.

    >>> bit_reversal(8).tolist()
    [0, 4, 2, 6, 1, 5, 3, 7]
    """
    return np.arange(count).reshape([2] * (count.bit_length() - 1)).transpose().ravel()


def to_coefficients(slots: Slots) -> tuple[NDArray[np.float64], float]:
    """Each row of slots, which repeats to fill the ring, as a polynomial with twice as many coefficients.

    They are whole numbers that the core can take, and the polynomial is the returned power of two times them.
    """
    rows = np.tile(slots, math.ceil(LEAST_PERIOD / slots.shape[1])) if slots.shape[1] < LEAST_PERIOD else slots
    count, period = rows.shape
    order, twist = np.argsort(exponents(period)), np.exp(-0.5j * np.pi * np.arange(period) / period) / period
    coefficients, step = np.empty((count, 2 * period)), max(_BLOCK // period, 1)
    for start in range(0, count, step):
        block = np.s_[start : start + step]
        halves = np.fft.fft(rows[block, order]) * twist
        coefficients[block, :period], coefficients[block, period:] = halves.real, halves.imag
    largest = max(coefficients.max(initial=1), -coefficients.min(initial=0))
    factor = 2.0 ** max(math.frexp(largest)[1] - COEFFICIENT_BITS, 0)
    coefficients /= factor
    return np.rint(coefficients, out=coefficients), factor
