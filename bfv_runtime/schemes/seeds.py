"""The public half of a key or of a fresh ciphertext is uniform, so a short seed can stand for it."""

import hashlib
from collections.abc import Iterator, Mapping

import numpy as np

from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.core import built_core, instruction_set
from bfv_runtime.schemes.geometry import Rotation
from bfv_runtime.schemes.keyswitch import KeySwitchBasis

SEED_BYTES = 32


def public_limb(seed: bytes, index: int, prime: int, n: int) -> Residues:
    """The first n words below `prime` that SHAKE128 gives, once each is cut to the bits of the prime."""
    bits = prime.bit_length()
    width, count = -(-bits // 8), n + 64
    stream = hashlib.shake_128(_message(seed, index, prime))
    while True:
        words = np.ndarray((count,), "<u8", stream.digest(width * count + 8), strides=(width,))
        cut: Residues = words & np.uint64(2**bits - 1)
        if len(kept := cut if cut.max() < prime else cut[cut < prime]) >= n:
            return kept[:n]
        count += count // 2


def public_half(seed: bytes, index: int, primes: tuple[int, ...], n: int) -> Residues:
    """[primes, n]: the second polynomial of the ciphertext, or of the key's digit, that has this index under a seed."""
    _fill(seed, index, primes, limbs := np.empty((len(primes), n), dtype=np.uint64))
    return limbs


def with_public_halves(seed: bytes, firsts: Residues, primes: tuple[int, ...]) -> Residues:
    """[count, 2, primes, n], from the first polynomials [count, primes, n]."""
    whole = np.empty((len(firsts), 2, *firsts.shape[1:]), dtype=np.uint64)
    whole[:, 0] = firsts
    fill_public_halves(seed, whole, primes)
    return whole


def fill_public_halves(seed: bytes, whole: Residues, primes: tuple[int, ...]) -> None:
    """Write the second polynomials of `whole`, [count, 2, primes, n]."""
    for index, limbs in enumerate(whole[:, 1]):
        _fill(seed, index, primes, limbs)


class SeededKeys(Mapping[Rotation, Residues]):
    """BFV's keys, held as their first halves. Each is made whole when it is read, so they take half the memory."""

    def __init__(self, basis: KeySwitchBasis) -> None:
        self._basis, self.seeds, self.firsts = basis, dict[Rotation, bytes](), dict[Rotation, Residues]()

    def __getitem__(self, rotation: Rotation) -> Residues:
        firsts = self.firsts[rotation]
        return with_public_halves(self.seeds[rotation], firsts, self._basis.key_primes(len(firsts)))

    def __iter__(self) -> Iterator[Rotation]:
        return iter(self.firsts)

    def __len__(self) -> int:
        return len(self.firsts)


def _fill(seed: bytes, index: int, primes: tuple[int, ...], limbs: Residues) -> None:
    if core := built_core():
        core.expand(instruction_set(), [_message(seed, index, prime) for prime in primes], primes, limbs)
    else:
        limbs[:] = [public_limb(seed, index, prime, limbs.shape[1]) for prime in primes]


def _message(seed: bytes, index: int, prime: int) -> bytes:
    return b"fewbits key" + seed + index.to_bytes(1) + prime.to_bytes(-(-prime.bit_length() // 8), "little")
