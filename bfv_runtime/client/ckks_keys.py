"""CKKS's evaluation keys, from SEAL's fresh samples. This is all the arithmetic of ours that touches a secret key.

SEAL draws the secret s, and for each digit of each key a sample (e - a s, a). Adding (a - a') s moves the sample to an
a' that a public seed gives, with the same error e; adding a multiple of another secret then makes it a key.
No sample and no seed is used twice.
"""

import math
import secrets
from collections.abc import Iterable, Iterator
from functools import cache
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.adapters.seal_ckks import SealCkks
from bfv_runtime.plan.keys import SeededKey
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.ckks import SEED_BYTES, CkksParams, KeyName, public_limb
from bfv_runtime.schemes.residues import multiply
from bfv_runtime.schemes.security import SPARSE_WEIGHT

_FEW_PRIMES = 12  # keys with no more than this get samples of their own size; the others cut them from the largest


def make_keys(params: CkksParams, whole: SealCkks, names: Iterable[KeyName]) -> Iterator[SeededKey]:
    """The keys for the secret of `whole`, with a sparse secret of their own, which is then forgotten."""
    dense, sparse = whole.secret(), whole.transform(sparse_secret(whole, params.n))
    smaller = cache(lambda primes: SealCkks(params, primes, dense))
    for name in names:
        basis = params.basis_of(name)
        primes, seed = basis.key_primes(name.level), secrets.token_bytes(SEED_BYTES)
        under, sampler = dense, whole if len(primes) > _FEW_PRIMES else smaller(len(primes))
        if name.kind == "to sparse":
            under, sampler = sparse, SealCkks(params, len(primes), sparse)
        hidden, special = _hidden(params, name, dense, sparse), math.prod(basis.special)
        key = np.empty(params.half_shape(name), dtype=np.uint64)
        for digit, limbs in enumerate(key):
            first, second = sampler.sample().view(np.int64)
            for index, prime in enumerate(primes):
                moved = second[index] - public_limb(seed, digit, prime, params.n).view(np.int64)
                limb = first[index] + multiply(moved, under[index].view(np.int64), prime)
                if index < name.level and index // basis.digit_size == digit:
                    limb += multiply(hidden[index], special % prime, prime)
                limbs[index] = limb - limb // prime * prime
        yield SeededKey(name, seed, key)


def sparse_secret(sampler: SealCkks, n: int) -> NDArray[np.int64]:
    """Coefficients of which SPARSE_WEIGHT are 1 or -1, by the uniform half of a sample that is used for nothing else.

    Each prime is 1 modulo 2n, so a residue's low bits are uniform but for a share of 2^-31.
    """
    words = sampler.sample()[1, 0].view(np.int64)
    chosen = words[np.sort(np.unique(words % n, return_index=True)[1])[:SPARSE_WEIGHT]]
    coefficients = np.zeros(n, dtype=np.int64)
    coefficients[chosen % n] = 1 - 2 * (chosen // n % 2)
    return coefficients


def _hidden(params: CkksParams, name: KeyName, dense: Residues, sparse: Residues) -> NDArray[np.int64]:
    """The secret that a key switches away from, on the primes of its level."""
    secret = (sparse if name.kind == "from sparse" else dense)[: name.level].view(np.int64)
    match name.kind:
        case "square":
            return np.stack([multiply(limb, limb, prime) for limb, prime in zip(secret, params.q, strict=False)])
        case "rotation" | "from sparse" | "to sparse":
            reverse = _bit_reversal(params.n)  # index i holds the value at psi^(2 reverse[i] + 1)
            exponents = (2 * reverse + 1) * params.geometry.galois_element(name.rotation) % (2 * params.n)
            return secret.take(reverse[exponents // 2], axis=1)
        case _:
            assert_never(name.kind)


@cache
def _bit_reversal(n: int) -> NDArray[np.int64]:
    return np.arange(n).reshape([2] * (n.bit_length() - 1)).transpose().ravel()
