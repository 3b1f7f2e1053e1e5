"""Samples whose public half comes from a seed. Besides ckks_keys.py, no arithmetic of ours touches a secret key.

SEAL's sample (c0, c1) becomes (c0 + (c1 - a) s, a) for a seeded a, with the same error and the same message. Or, for
speed, the core works out e - a s from an error of SEAL's. No sample, error or seed is used twice.
"""

import secrets
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.adapters.seal import ErrorSampler, SealContext
from bfv_runtime.plan.messages import PublicKey
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.bfv import NATIVE_PRIME_BITS, BfvParams
from bfv_runtime.schemes.residues import multiply
from bfv_runtime.schemes.seeds import SEED_BYTES, public_half

MaskedEncryption = Callable[[NDArray[np.int64], int, Residues], Residues]
"""A ciphertext of some slots, under the plaintext modulus of an index, whose second polynomial is the one given."""


def fresh_seed() -> bytes:
    return secrets.token_bytes(SEED_BYTES)


def with_mask(sample: Residues, mask: Residues, secret: Residues, primes: tuple[int, ...]) -> Residues:
    """The sample [2, primes, n] with `mask` as its second polynomial. All are in NTT form."""
    first, second, a, s = (each.astype(np.int64) for each in (*sample, mask, secret))
    for index, prime in enumerate(primes):
        first[index] = (first[index] + multiply(second[index] - a[index], s[index], prime)) % prime
    return np.stack([first.view(np.uint64), mask])


def seeded(samples: Residues, secret: Residues, primes: tuple[int, ...]) -> tuple[bytes, Residues]:
    """A fresh seed, and the samples [count, 2, primes, n] with the second polynomials that it gives."""
    seed, n = fresh_seed(), samples.shape[-1]
    return seed, np.stack(
        [with_mask(x, public_half(seed, at, primes, n), secret, primes) for at, x in enumerate(samples)]
    )


def seeded_public_key(sample: Residues, secret: Residues, primes: tuple[int, ...]) -> PublicKey:
    seed, (residues,) = seeded(sample[None], secret, primes)
    return PublicKey(residues, seed)


def masked_encryption(
    params: BfvParams, secret: Residues, context: SealContext, encrypt: Callable[[NDArray[np.int64], int], Residues]
) -> MaskedEncryption:
    """BFV's, on the core where that is built and takes the primes. Otherwise it is made of SEAL's `encrypt`."""
    primes, key = params.basis.primes, np.array(secret[: params.top_level])

    def on_seal(slots: NDArray[np.int64], modulus: int, mask: Residues) -> Residues:
        turned, _ = context.transformed(np.stack([mask, mask]))
        return context.transformed(with_mask(context.transformed(encrypt(slots, modulus)), turned, key, primes), True)

    if params.prime_bits <= NATIVE_PRIME_BITS:
        with suppress(ImportError):
            return _on_the_core(params, key)
    return on_seal


def _on_the_core(params: BfvParams, key: Residues) -> MaskedEncryption:
    _core = import_module("bfv_runtime._core")
    ring, fresh_error = _core.Ring(params.n, params.q, _core.instruction_sets()[0]), ErrorSampler(params.n, params.q[0])
    encoders = [_core.Encoder(ring, t) for t in params.moduli]

    def encrypt(slots: NDArray[np.int64], modulus: int, mask: Residues) -> Residues:
        residues = np.empty((2, *mask.shape), dtype=np.uint64)
        encoders[modulus].add_plain(ring.encrypt_zero(key, mask, fresh_error()), slots).store(residues)
        return residues

    return encrypt
