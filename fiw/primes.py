"""Primes that are 1 modulo 2n: the ones for which a ring of degree n has an NTT, and so has slots."""

from collections.abc import Iterator
from functools import lru_cache

_WITNESSES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)  # make Miller-Rabin exact below 2^64


@lru_cache(maxsize=2**16)
def is_prime(value: int) -> bool:
    """Whether `value` is prime. Exact for values below 2^64.

    >>> [v for v in (1, 2, 561, 65537) if is_prime(v)]
    [2, 65537]
    """
    if value < 2 or any(value % witness == 0 for witness in _WITNESSES):
        return value in _WITNESSES
    twos = ((value - 1) & (1 - value)).bit_length() - 1
    for witness in _WITNESSES:
        power = pow(witness, (value - 1) >> twos, value)
        if power != 1 and all(pow(power, 1 << i, value) != value - 1 for i in range(twos)):
            return False
    return True


def primes_from(start: int, n: int) -> Iterator[int]:
    """The primes of at least `start` that are 1 mod 2n, rising."""
    return filter(is_prime, range(start + (1 - start) % (2 * n), 2**64, 2 * n))


def primes_below(limit: int, n: int) -> Iterator[int]:
    """The primes under `limit` that are 1 mod 2n, falling."""
    return filter(is_prime, range(limit - 1 - (limit - 2) % (2 * n), 1, -2 * n))
