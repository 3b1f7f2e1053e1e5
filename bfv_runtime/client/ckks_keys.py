"""CKKS's evaluation keys, from SEAL's fresh samples. Besides seeding.py, no arithmetic of ours touches a secret key.

SEAL draws the secret s, and a fresh error e for each digit of each key. A public seed gives a uniform a, and the digit
is (e - a s + P t, a), where t is the secret that the key switches away from. No error and no seed is used twice.
"""

import math
import secrets
from collections.abc import Iterable, Iterator
from functools import cache
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.adapters.seal import ErrorSampler
from bfv_runtime.adapters.seal_ckks import Sampler, Transformer
from bfv_runtime.plan.keys import SeededKey
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.ckks import CkksParams, KeyName
from bfv_runtime.schemes.embedding import bit_reversal
from bfv_runtime.schemes.residues import multiply
from bfv_runtime.schemes.security import SPARSE_WEIGHT, sparse_spacing
from bfv_runtime.schemes.seeds import SEED_BYTES, public_limb


def make_keys(params: CkksParams, secret: Residues, names: Iterable[KeyName]) -> Iterator[SeededKey]:
    """The keys for `secret`, with a sparse secret of their own, which is then forgotten."""
    sampler, transform, dense = Sampler(params), Transformer(params), secret.view(np.int64)
    fresh_error = ErrorSampler(params.n, params.q[0])
    sparse = np.stack([limb for limb, _ in transform(np.stack([sparse_secret(sampler, params.n)] * 2), len(params.q))])

    @cache
    def errors(primes: int) -> Iterator[NDArray[np.int64]]:
        while True:
            yield from np.stack(list(transform(np.stack([fresh_error(), fresh_error()]), primes)), axis=1)

    for name in names:
        basis, under = params.basis_of(name), sparse if name.kind == "to sparse" else dense
        primes, seed = basis.key_primes(name.level), secrets.token_bytes(SEED_BYTES)
        hidden, special = _hidden(params, name, dense, sparse), math.prod(basis.special)
        key = np.empty(params.half_shape(name), dtype=np.uint64)
        for digit, limbs in enumerate(key):
            for index, (prime, error) in enumerate(zip(primes, next(errors(len(primes))), strict=True)):
                limb = error - multiply(public_limb(seed, digit, prime, params.n).view(np.int64), under[index], prime)
                if index < name.level and index // basis.digit_size == digit:
                    limb += multiply(hidden[index], special % prime, prime)
                limbs[index] = limb - limb // prime * prime
        yield SeededKey(name, seed, key)


def sparse_secret(sampler: Sampler, n: int) -> NDArray[np.int64]:
    """Coefficients of which SPARSE_WEIGHT are 1 or -1, at places that uniform residues pick.

    A prime is 1 modulo 2n, so a residue's low bits are uniform but for a share of 2^-31.
    """
    words, coefficients = sampler.uniform(), np.zeros(n, dtype=np.int64)
    places = words * sparse_spacing(n) % n
    chosen = np.sort(np.unique(places, return_index=True)[1])[:SPARSE_WEIGHT]
    coefficients[places[chosen]] = 1 - 2 * (words[chosen] // n % 2).astype(np.int64)
    return coefficients


def _hidden(
    params: CkksParams, name: KeyName, dense: NDArray[np.int64], sparse: NDArray[np.int64]
) -> NDArray[np.int64]:
    """The secret that a key switches away from, on the primes of its level."""
    secret = (sparse if name.kind == "from sparse" else dense)[: name.level]
    match name.kind:
        case "square":
            return np.stack([multiply(limb, limb, prime) for limb, prime in zip(secret, params.q, strict=False)])
        case "rotation" | "from sparse" | "to sparse":
            reverse = bit_reversal(params.n)  # index i holds the value at psi^(2 reverse[i] + 1)
            exponents = (2 * reverse + 1) * params.geometry.galois_element(name.rotation) % (2 * params.n)
            return secret.take(reverse[exponents // 2], axis=1)
        case _:
            assert_never(name.kind)
