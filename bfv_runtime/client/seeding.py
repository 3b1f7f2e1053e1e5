"""Samples whose public half comes from a seed. Besides key_making.py, no arithmetic of ours touches a secret key.

SEAL's sample (c0, c1) becomes (c0 + (c1 - a) s, a) for a seeded a, with the same error and the same message. Or, for
speed, the core works out e - a s from an error of SEAL's. No sample, error or seed is used twice.
"""

import secrets
from collections.abc import Callable, Iterable
from itertools import count
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.adapters.seal import ErrorSampler, SealContext
from bfv_runtime.plan.messages import PublicKey
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.bfv import NATIVE_PRIME_BITS, BfvParams
from bfv_runtime.schemes.core import built_core, instruction_set
from bfv_runtime.schemes.residues import multiply
from bfv_runtime.schemes.seeds import SEED_BYTES, public_half

MaskedEncryption = Callable[[Iterable[NDArray[np.int64]], int, Residues], None]
"""Completes ciphertexts [count, 2, primes, n], whose second polynomials are given, to hold one row of slots each under
the plaintext modulus of an index.
"""


def fresh_seed() -> bytes:
    return secrets.token_bytes(SEED_BYTES)


def with_mask(sample: Residues, mask: Residues, secret: Residues, primes: tuple[int, ...]) -> Residues:
    """The sample [2, primes, n] with `mask` as its second polynomial. All are in NTT form."""
    first, second, a, s = (each.astype(np.int64) for each in (*sample, mask, secret))
    for index, prime in enumerate(primes):
        first[index] = (first[index] + multiply(second[index] - a[index], s[index], prime)) % prime
    return np.stack([first.view(np.uint64), mask])


def seeded_public_key(sample: Residues, secret: Residues, primes: tuple[int, ...]) -> PublicKey:
    seed = fresh_seed()
    return PublicKey(with_mask(sample, public_half(seed, 0, primes, sample.shape[-1]), secret, primes), seed)


def masked_encryption(
    params: BfvParams, secret: Residues, context: SealContext, encrypt: Callable[[NDArray[np.int64], int], Residues]
) -> MaskedEncryption:
    """BFV's, on the core where that is built and takes the primes. Otherwise it is made of SEAL's `encrypt`."""
    primes, key = params.basis.primes, np.array(secret[: params.top_level])

    def on_seal(rows: Iterable[NDArray[np.int64]], modulus: int, ciphertexts: Residues) -> None:
        for slots, each in zip(rows, ciphertexts, strict=True):
            turned, sample = context.transformed(each[[1, 1]])[0], context.transformed(encrypt(slots, modulus))
            each[:] = context.transformed(with_mask(sample, turned, key, primes), inverse=True)

    core = built_core()
    return _on_the_core(core, params, key) if core and params.prime_bits <= NATIVE_PRIME_BITS else on_seal


def _on_the_core(core: ModuleType, params: BfvParams, key: Residues) -> MaskedEncryption:
    ring, fresh_errors = core.Ring(params.n, params.q, instruction_set()), ErrorSampler(params.n, params.q[0])
    encoders = [core.Encoder(ring, t) for t in params.moduli]

    def encrypt(rows: Iterable[NDArray[np.int64]], modulus: int, ciphertexts: Residues) -> None:
        errors = (error for _ in count() for error in fresh_errors())  # a spare one ends with this call
        for slots, each, error in zip(rows, ciphertexts, errors, strict=False):
            encoders[modulus].add_plain(ring.encrypt_zero(key, each[1], error), slots).store(each)

    return encrypt
