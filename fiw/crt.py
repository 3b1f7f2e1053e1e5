"""Plaintext moduli that together hold a width, and the way back from their residues."""

import math
from collections.abc import Sequence
from itertools import count as count_from
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbits_base.arrays import python_ints, whole_numbers
from fewbits_base.errors import InputError
from fiw.bounds import MAX_WIDTH_BITS
from fiw.primes import primes_below, primes_from

MAX_MODULUS_BITS = 60  # SEAL's limit


def choose_moduli(width_bits: int, n: int, count: int | None = None) -> tuple[int, ...]:
    """Batching primes for ring degree `n` whose product exceeds 2^width_bits, so that it holds every signed value.

    They are `count` neighbouring primes, as small as will do, since the largest one sets the noise.
    Without `count`, they are as few as the limit of 60 bits each allows.

    >>> choose_moduli(40, n=8192, count=2)
    (1032193, 1097729)
    """
    if not 1 <= width_bits <= MAX_WIDTH_BITS:
        raise InputError(f"a width of {width_bits} bits is unsupported; give 1 to {MAX_WIDTH_BITS}")
    if not 2 <= n <= 2**20 or n & (n - 1):
        raise InputError(f"n={n} is no ring degree; give a power of two such as 8192")
    if count is None:
        counts = count_from(width_bits // MAX_MODULUS_BITS + 1)
        return next(m for m in (_smallest_run(width_bits, n, k) for k in counts) if m[-1] < 2**MAX_MODULUS_BITS)
    if (
        count * MAX_MODULUS_BITS <= width_bits
        or (moduli := _smallest_run(width_bits, n, count))[-1] >> MAX_MODULUS_BITS
    ):
        raise InputError(f"{count} moduli under 2^{MAX_MODULUS_BITS} cannot hold {width_bits} bits; allow more")
    return moduli


def reconstruct(residues: Sequence[ArrayLike], moduli: Sequence[int]) -> NDArray[np.object_]:
    """The integers nearest zero that have these residues, one array of residues per modulus.

    >>> reconstruct([[2, 1], [4, 1]], moduli=[3, 5]).tolist()
    [-1, 1]
    """
    moduli = [int(modulus) for modulus in moduli]
    product = math.prod(moduli)
    if not moduli or len(residues) != len(moduli) or min(moduli) < 2 or math.lcm(*moduli) != product:
        raise InputError(f"there are {len(residues)} residues for moduli {moduli}; give one per coprime modulus")
    arrays = [python_ints(whole_numbers(residue, "a residue", "give integers")) for residue in residues]
    if len({array.shape for array in arrays}) != 1:
        raise InputError("the residues differ in shape; give one array of the same shape per modulus")
    total = sum(array * (product // m * pow(product // m, -1, m)) for array, m in zip(arrays, moduli, strict=True))
    return np.asarray((total + product // 2) % product - product // 2, dtype=object)


def _smallest_run(width_bits: int, n: int, count: int) -> tuple[int, ...]:
    root = math.ceil(2 ** (width_bits / count))
    run = sorted(islice(primes_below(root, n), count))
    rising = primes_from(root, n)
    while len(run) < count or math.prod(run) >> width_bits == 0:
        run = [*run, next(rising)][-count:]
    return tuple(run)
