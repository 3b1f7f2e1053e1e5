"""Arithmetic modulo a plaintext modulus on arrays, and the way between a plaintext's coefficients and its slots."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbits_base.arrays import Integers

Array = NDArray[np.int64]


def centred(values: Integers, t: int) -> Array:
    """The residues nearest zero.

    >>> centred(np.array([3, 4, -4]), 7).tolist()
    [3, -3, 3]
    """
    if values.dtype != object and values.size and -(t // 2) <= int(values.min()) <= int(values.max()) <= t // 2:
        return np.asarray(values, dtype=np.int64)
    wide = values if values.dtype == object else values.astype(np.int64)
    return np.asarray((wide + t // 2) % t - t // 2, dtype=np.int64)


def multiply(a: Array, b: ArrayLike, t: int) -> Array:
    """a * b in [0, t), for operands within t of zero."""
    factor = np.asarray(b, dtype=np.int64)
    if t < 2**50:  # the quotient in floats is then off by at most 1, and int64 wraps back to the small rest
        rest = a * factor - (a / t * factor).astype(np.int64) * t
        return np.asarray(rest - rest // t * t)  # several times faster than %
    return np.asarray(a.astype(object) * factor.astype(object) % t, dtype=np.int64)


def to_slots(coefficients: Array, t: int) -> Array:
    """A polynomial's slots, in SEAL's order: row 0 has its values at psi^(3^i), and row 1 at their inverses."""
    powers, index = _tables(len(coefficients), t)
    return centred(_transform(multiply(coefficients % t, powers[: len(index)], t), powers[::2], t)[index], t)


def to_coefficients(slots: Array, t: int) -> Array:
    """The inverse of to_slots."""
    (powers, index), n = _tables(len(slots), t), len(slots)
    inverse = np.roll(powers[::-1], 1)
    values = _transform(slots[np.argsort(index)] % t, inverse[::2], t)
    return centred(multiply(multiply(values, inverse[:n], t), pow(n, -1, t), t), t)


@cache
def _tables(n: int, t: int) -> tuple[Array, Array]:
    """All powers of psi, the least primitive 2n-th root of unity; and for each slot the k of its point psi^(2k + 1)."""
    root = next(r for base in range(2, t) if pow(r := pow(base, (t - 1) // (2 * n), t), n, t) == t - 1)
    psi = int(_powers(root, 2 * n, t)[1::2].min())
    exponents = _powers(3, n // 2, 2 * n)
    return _powers(psi, 2 * n, t), np.concatenate([exponents, 2 * n - exponents]) // 2


def _powers(base: int, count: int, modulus: int) -> Array:
    powers = np.ones(1, dtype=np.int64)
    while len(powers) < count:
        powers = np.concatenate([powers, multiply(powers, pow(base, len(powers), modulus), modulus)])
    return powers


def _transform(values: Array, roots: Array, t: int) -> Array:
    """The sum of values[j] * roots[j * k % n] for each k, by Cooley and Tukey's method."""
    table = values[None]
    while len(table) < len(values):
        even, odd = np.hsplit(table, 2)
        turned = multiply(odd, roots[: len(values) // 2 : odd.shape[1], None], t)
        table = np.vstack([even + turned, even - turned]) % t
    return table.ravel()
