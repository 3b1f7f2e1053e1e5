"""The public half of a key or of a fresh ciphertext is uniform, so a short seed can stand for it."""

import hashlib

import numpy as np

from bfv_runtime.schemes.base import Residues

SEED_BYTES = 32


def public_limb(seed: bytes, index: int, prime: int, n: int) -> Residues:
    """The first n words below `prime` that SHAKE128 gives, once each is cut to the bits of the prime."""
    bits = prime.bit_length()
    width, count = -(-bits // 8), n + 64
    stream = hashlib.shake_128(b"fewbits key" + seed + index.to_bytes(1) + prime.to_bytes(width, "little"))
    while True:
        words = np.ndarray((count,), "<u8", stream.digest(width * count + 8), strides=(width,))
        cut: Residues = words & np.uint64(2**bits - 1)
        if len(kept := cut if cut.max() < prime else cut[cut < prime]) >= n:
            return kept[:n]
        count += count // 2


def public_half(seed: bytes, index: int, primes: tuple[int, ...], n: int) -> Residues:
    """[primes, n]: the second polynomial of the ciphertext, or of the key's digit, that has this index under a seed."""
    return np.stack([public_limb(seed, index, prime, n) for prime in primes])


def with_public_halves(seed: bytes, firsts: Residues, primes: tuple[int, ...]) -> Residues:
    """[count, 2, primes, n], from the first polynomials [count, primes, n]."""
    whole = np.empty((len(firsts), 2, *firsts.shape[1:]), dtype=np.uint64)
    whole[:, 0] = firsts
    fill_public_halves(seed, whole, primes)
    return whole


def fill_public_halves(seed: bytes, whole: Residues, primes: tuple[int, ...]) -> None:
    """Write the second polynomials of `whole`, [count, 2, primes, n]."""
    for index, limbs in enumerate(whole[:, 1]):
        for limb, prime in zip(limbs, primes, strict=True):
            limb[:] = public_limb(seed, index, prime, len(limb))
