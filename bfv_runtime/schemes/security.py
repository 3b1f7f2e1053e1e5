"""Which rings are secure."""

import math

from bfv_runtime.errors import InsecureError, ParameterError

MAX_Q_BITS = {4096: 106, 8192: 214, 16384: 430, 32768: 868}
"""Ring degree -> the largest q, special primes included, at 128-bit security (ePrint 2024/463)."""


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
