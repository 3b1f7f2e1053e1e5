"""Exact integer arrays of any width, on NumPy's fast paths.

An array of shape S is held as int64 limbs of shape [limbs, *S], worth sum(limbs[i] << 16 * i). The top limb lies in
[-2^16, 2^16) and the others in [0, 2^16), so limbs order their values as digits do. A sum of up to 2^20 products of
two limbs stays under 2^53: float64 matrix products of limbs are exact, in whatever order BLAS adds them up.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Integers, signed_bits

LIMB_BITS = 16
_MASK = (1 << LIMB_BITS) - 1

Wide = NDArray[np.int64]


def from_ints(values: Integers) -> Wide:
    """Split an array of int64 or of Python ints into limbs."""
    magnitude_bits = signed_bits(int(values.min()), int(values.max())) - 1
    top = max(magnitude_bits - 1, 0) // LIMB_BITS
    limbs = [(values >> (LIMB_BITS * i)) & _MASK for i in range(top)]
    return np.array([*limbs, values >> (LIMB_BITS * top)], dtype=np.int64)


def to_ints(x: Wide) -> NDArray[np.object_]:
    """Join limbs into Python ints."""
    values: NDArray[np.object_] = x[-1].astype(object)
    for limb in x[-2::-1]:
        values = (values << LIMB_BITS) + limb.astype(object)
    return values


def to_narrowest(x: Wide) -> Integers:
    """Join limbs into int64 where that is sure to hold them, and otherwise into Python ints."""
    if len(x) * LIMB_BITS >= 63:
        return to_ints(x)
    values: NDArray[np.int64] = x[-1]
    for limb in x[-2::-1]:
        values = (values << LIMB_BITS) + limb
    return values


def concatenate(parts: Sequence[Wide]) -> Wide:
    """The arrays joined along their first axis."""
    limbs = max(map(len, parts))
    padded = [np.concatenate([part, np.zeros((limbs - len(part), *part.shape[1:]), np.int64)]) for part in parts]
    return _carry(np.concatenate(padded, axis=1))


def add(a: Wide, b: Wide) -> Wide:
    """a + b, where `b` broadcasts to the shape of `a`."""
    total = np.zeros((max(len(a), len(b)), *a.shape[1:]), dtype=np.int64)
    total[: len(a)] = a
    total[: len(b)] += b
    return _carry(total)


def square(x: Wide) -> Wide:
    """x * x."""
    total = np.zeros((2 * len(x) - 1, *x.shape[1:]), dtype=np.int64)
    for i, limb in enumerate(x):
        total[i : i + len(x)] += limb * x
    return _carry(total)


def matmul(matrix: Wide, x: Wide, arrange: Callable[[NDArray[Any]], NDArray[Any]]) -> Wide:
    """matrix @ arrange(x), where `arrange` only moves values and fills in zeros. `matrix` has at most 4 limbs."""
    rows = matrix.astype(np.float64)
    sums: dict[int, NDArray[np.int64]] = {}
    for j, limb in enumerate(x):
        columns = arrange(limb.astype(np.float64))
        for i, part in enumerate(rows):
            sums[i + j] = (part @ columns).astype(np.int64) + sums.get(i + j, 0)
    return _carry(np.stack([sums[place] for place in sorted(sums)]))


def extremes(x: Wide) -> tuple[int, int]:
    """The least and the greatest value."""

    def extreme(pick: Callable[[NDArray[np.int64]], np.int64]) -> int:
        tied, value = x.reshape(len(x), -1), 0
        while len(tied):
            digit = pick(tied[-1])
            value = (value << LIMB_BITS) + int(digit)
            tied = tied[:-1, tied[-1] == digit]
        return value

    return extreme(np.min), extreme(np.max)


def _carry(sums: NDArray[np.int64]) -> Wide:
    """Bring limbs of up to 2^62 back into range, with as few limbs as the values allow. Overwrites `sums`."""
    limbs, carry = [], sums[0]
    for limb in sums[1:]:
        limb += carry >> LIMB_BITS
        limbs.append(carry & _MASK)
        carry = limb
    while carry.min() < ~_MASK or carry.max() > _MASK:
        limbs.append(carry & _MASK)
        carry = carry >> LIMB_BITS
    while limbs and carry.min() >= -1 and carry.max() <= 0:
        carry = (carry << LIMB_BITS) + limbs.pop()
    return np.stack([*limbs, carry])
