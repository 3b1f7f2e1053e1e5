"""Polynomials modulo X^n + 1 as arrays of Python ints: what the native core must compute, with none of its tricks."""

import math
from functools import cache
from itertools import islice

import numpy as np

from fiw.primes import primes_below, primes_from


def largest_primes(count, n, bits=48):
    return list(islice(primes_below(2**bits, n), count))


def smallest_primes(count, n):
    return list(islice(primes_from(2, n), count))


def edges(p):
    """The residues at which a representation changes its sign or wraps."""
    return [0, 1, p - 1, (p - 1) // 2, (p + 1) // 2]


def residues(rng, style, primes, n, *shape):
    """[*shape, prime, n]: "random" residues, a mix of "edges", or all on the "high" or the "low" end once centred."""

    def limb(p):
        choices = {"edges": edges(p), "high": [(p - 1) // 2], "low": [(p + 1) // 2]}
        return rng.integers(p, size=(*shape, n)) if style == "random" else rng.choice(choices[style], (*shape, n))

    return np.stack([limb(p) for p in primes], axis=-2).astype(np.uint64)


def centred(x, modulus):
    return (x + modulus // 2) % modulus - modulus // 2


def rounded(x, divisor):
    """x / divisor to the nearest integer. The divisor is odd, so there are no ties."""
    return (x + divisor // 2) // divisor


def joined(limbs, primes):
    """[..., prime, n] residues -> [..., n] integers nearest zero."""
    whole = math.prod(primes)
    parts = (limbs[..., i, :].astype(object) * (whole // p * pow(whole // p, -1, p)) for i, p in enumerate(primes))
    return centred(sum(parts), whole)


def split(x, primes):
    """[..., n] integers -> [..., prime, n] residues."""
    return np.stack([np.asarray(x, dtype=object) % p for p in primes], axis=-2).astype(np.uint64)


def times(a, b):
    """The product of two polynomials."""
    full = np.append(np.convolve(np.asarray(a, dtype=object), np.asarray(b, dtype=object)), 0)
    return full[: len(a)] - full[len(a) :]


def substituted(a, galois):
    """a(X^galois)."""
    out = np.zeros(len(a), dtype=object)
    for i, coefficient in enumerate(a):
        wraps, place = divmod(i * galois, len(a))
        out[place] = -coefficient if wraps % 2 else coefficient
    return out


@cache
def least_root(p, n):
    """The least primitive 2n-th root of unity."""
    root = next(r for base in range(2, p) if pow(r := pow(base, (p - 1) // (2 * n), p), n, p) == p - 1)
    powers, square = [root], root * root % p
    while len(powers) < n:
        powers.append(powers[-1] * square % p)
    return min(powers)


def value_at(a, exponent, p):
    """a(psi^exponent) modulo p, by Horner's rule."""
    point, value = pow(least_root(p, len(a)), exponent, p), 0
    for coefficient in reversed(np.asarray(a).tolist()):
        value = (value * point + coefficient) % p
    return value


def ntt_exponent(index, n):
    """The power of psi whose value lies at `index` in NTT form."""
    return 2 * int(f"{index:0{n.bit_length() - 1}b}"[::-1], 2) + 1


@cache
def _inverse_powers(p, n):
    return np.array([pow(least_root(p, n), -k, p) for k in range(2 * n)], dtype=object)


def interpolated(values, exponents, p):
    """The polynomial with these values at these n odd powers of psi, centred modulo p."""
    n = len(values)
    matrix = _inverse_powers(p, n)[np.outer(np.arange(n), exponents) % (2 * n)]
    return centred(matrix @ np.asarray(values).astype(object) * pow(n, -1, p), p)


def from_ntt(limbs, primes):
    """[prime, n] residues in NTT form -> n integer coefficients."""
    exponents = [ntt_exponent(i, limbs.shape[-1]) for i in range(limbs.shape[-1])]
    return joined(np.array([interpolated(limb, exponents, p) for limb, p in zip(limbs, primes, strict=True)]), primes)


def encoded(slots, t):
    """The plaintext with these slots: the first row at the powers 3^i of psi, and the second at their inverses."""
    powers = [pow(3, i, 2 * len(slots)) for i in range(len(slots) // 2)]
    return interpolated(slots, powers + [-power for power in powers], t)
