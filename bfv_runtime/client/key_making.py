"""Seeded evaluation keys, from SEAL's fresh samples. Besides seeding.py, no arithmetic of ours touches a secret key.

SEAL draws the secret s, and a fresh error e for each digit of each key. A public seed gives a uniform a, and the digit
is (e - a s + P t, a), where t is the secret that the key switches away from. No error and no seed is used twice.
"""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.adapters.seal import ErrorSampler
from bfv_runtime.adapters.seal_ckks import Sampler, Transformer
from bfv_runtime.client.seeding import fresh_seed
from bfv_runtime.plan.keys import SeededKey
from bfv_runtime.schemes import Params
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.schemes.ckks import CkksParams, KeyName
from bfv_runtime.schemes.embedding import bit_reversal
from bfv_runtime.schemes.geometry import Rotation
from bfv_runtime.schemes.keyswitch import RELINEARISATION, KeySwitchBasis
from bfv_runtime.schemes.residues import multiply
from bfv_runtime.schemes.security import SPARSE_WEIGHT, sparse_spacing
from bfv_runtime.schemes.seeds import SeededKeys, public_half

Secret = NDArray[np.int64]
"""[primes, n], in NTT form."""


class _Halves:
    """Makes the half of a key that depends on the secret."""

    def __init__(self, params: Params) -> None:
        self._params, self.transform = params, Transformer(params.n, params.q)
        self._fresh, self._errors = ErrorSampler(params.n, params.q[0]), lru_cache(1)(self._transformed_errors)

    def __call__(self, basis: KeySwitchBasis, level: int, under: Secret, hidden: Secret) -> tuple[bytes, Residues]:
        """A fresh seed and [digits, primes, n], for a key that takes the secret `hidden` to the secret `under`."""
        primes, seed, n = basis.key_primes(level), fresh_seed(), self._params.n
        key, special = np.empty((basis.digits(level), len(primes), n), dtype=np.uint64), math.prod(basis.special)
        for digit, limbs in enumerate(key):
            masks = public_half(seed, digit, primes, n).view(np.int64)
            for index, (prime, error) in enumerate(zip(primes, next(self._errors(primes)), strict=True)):
                limb = error - multiply(masks[index], under[self._params.q.index(prime)], prime)
                if index < level and index // basis.digit_size == digit:
                    limb += multiply(hidden[index], special % prime, prime)
                limbs[index] = limb - limb // prime * prime
        return seed, key

    def _transformed_errors(self, primes: tuple[int, ...]) -> Iterator[NDArray[np.int64]]:
        while True:
            yield from np.stack(list(self.transform(self._fresh(), primes)), axis=1)


def bfv_keys(params: BfvParams, secret: Residues, levels: dict[Rotation, int]) -> SeededKeys:
    """The keys for `secret`, as SEAL would make them, each with only the primes of its level."""
    keys, half, dense = SeededKeys(params.basis), _Halves(params), secret.view(np.int64)
    for rotation, level in levels.items():
        own = dense[:level]
        hidden = _squared(params, own) if rotation == RELINEARISATION else _rotated(params, own, rotation)
        keys.seeds[rotation], keys.firsts[rotation] = half(params.basis, level, dense, hidden)
    return keys


def ckks_keys(params: CkksParams, secret: Residues, names: Iterable[KeyName]) -> Iterator[SeededKey]:
    """The keys for `secret`, with a sparse secret of their own, which is then forgotten."""
    half, dense = _Halves(params), secret.view(np.int64)
    twice = np.stack([sparse_secret(Sampler(params), params.n)] * 2)
    sparse = np.stack([limb for limb, _ in half.transform(twice, params.q)])
    for name in names:
        own = (sparse if name.kind == "from sparse" else dense)[: name.level]
        hidden = _squared(params, own) if name.kind == "square" else _rotated(params, own, name.rotation)
        under = sparse if name.kind == "to sparse" else dense
        yield SeededKey(name, *half(params.basis_of(name), name.level, under, hidden))


def sparse_secret(sampler: Sampler, n: int) -> NDArray[np.int64]:
    """Coefficients of which SPARSE_WEIGHT are 1 or -1, at places that uniform residues pick.

    A prime is 1 modulo 2n, so a residue's low bits are uniform but for a share of 2n / prime.
    """
    words, coefficients = sampler.uniform(), np.zeros(n, dtype=np.int64)
    places = words * sparse_spacing(n) % n
    chosen = np.sort(np.unique(places, return_index=True)[1])[:SPARSE_WEIGHT]
    coefficients[places[chosen]] = 1 - 2 * (words[chosen] // n % 2).astype(np.int64)
    return coefficients


def _squared(params: Params, secret: Secret) -> Secret:
    return np.stack([multiply(limb, limb, prime) for limb, prime in zip(secret, params.q, strict=False)])


def _rotated(params: Params, secret: Secret, rotation: Rotation) -> Secret:
    reverse = bit_reversal(params.n)  # index i holds the value at psi^(2 reverse[i] + 1)
    exponents = (2 * reverse + 1) * params.geometry.galois_element(rotation) % (2 * params.n)
    return secret.take(reverse[exponents // 2], axis=1)
