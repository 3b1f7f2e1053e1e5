"""Which rings are secure."""

import math

from bfv_runtime.errors import InsecureError, ParameterError

MAX_Q_BITS = {4096: 106, 8192: 214, 16384: 430, 32768: 868}
"""Ring degree -> the largest q, special primes included, at 128-bit security (ePrint 2024/463)."""

CKKS_DEGREE = 2**16
"""The ring degree of networks with staircases."""

CKKS_Q_BITS = {n: bits for n, bits in MAX_Q_BITS.items() if n > 4096} | {CKKS_DEGREE: 1746}
"""CKKS's ring degrees, and their largest q by the same table. SEAL has no check of its own at the last."""

SPARSE_WEIGHT, SPARSE_DEGREE, SPARSE_Q_BITS = 32, 2**15, 162
"""A secret with so few non-zero coefficients, among so many, may hide nothing under a larger q than this (after
ePrint 2026/279). The largest ring has it in its even coefficients. Smaller ones take none, and so no bootstrap.
"""


def check_degree(n: int) -> None:
    """Refuse a ring degree that the table does not cover."""
    if n not in MAX_Q_BITS:
        raise ParameterError(f"n={n} is unsupported; pick one of {sorted(MAX_Q_BITS)}")


def check_security(n: int, q: tuple[int, ...]) -> None:
    """Refuse primes whose product is too large for 128-bit security at ring degree `n`."""
    if (bits := math.prod(q).bit_length()) > (cap := MAX_Q_BITS[n]):
        raise InsecureError(
            f"q has {bits} bits and n={n} allows {cap} at 128-bit security; shrink q"
            + (" or raise n" if n < max(MAX_Q_BITS) else "")
        )


def check_ckks_security(n: int, q: tuple[int, ...]) -> None:
    """The same for CKKS, whose sparse secret is used under the first two primes."""
    if n not in CKKS_Q_BITS:
        raise ParameterError(f"n={n} is unsupported under CKKS; pick one of {sorted(CKKS_Q_BITS)}")
    for primes, cap in ((q, CKKS_Q_BITS[n]), (q[:2], SPARSE_Q_BITS)):
        if (bits := math.prod(primes).bit_length()) > cap:
            raise InsecureError(f"q has {bits} bits and n={n} allows {cap} at 128-bit security; shrink q")


def bars_bootstraps(n: int) -> bool:
    """Whether this is one of CKKS's rings in which no sparse secret is safe."""
    return n in CKKS_Q_BITS and n < SPARSE_DEGREE


def sparse_spacing(n: int) -> int:
    """How far apart the coefficients lie that a sparse secret may have."""
    return 1 if n == SPARSE_DEGREE else 2
