"""The last work on a response, so that it shows as little as it can of the weights.

Its second polynomial is a fixed function of the request's, from which anyone who sees both could solve for a linear
model. A fresh encryption of zero hides that. Flooding also hides its noise, which only the key's owner can see.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.adapters.seal_public import ZeroEncryptor
from bfv_runtime.errors import MessageError
from bfv_runtime.plan import ClientSpec
from bfv_runtime.plan.keys import Keys
from bfv_runtime.plan.messages import Part, PublicKey
from bfv_runtime.schemes import Params
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.bfv import NATIVE_PRIME_BITS, BfvParams
from bfv_runtime.schemes.core import built_core, instruction_set
from bfv_runtime.schemes.forms import Form
from bfv_runtime.schemes.residues import multiply

_DIGIT_BITS = 32


class Hiding:
    """For the responses under one key set. Keys of version 1 have no public key, so nothing hides theirs."""

    def __init__(self, spec: ClientSpec, keys: Keys) -> None:
        self._spec, self._primes = spec, spec.params.q[: spec.response_level]
        self._floods = bool(spec.transport and spec.transport.flooding_bits) and keys.origin.scheme.encrypts
        if self._floods and keys.public is None:
            raise MessageError(
                "this plan floods its responses, and these evaluation keys lack the public key for that; "
                "make them again with the newest fewbits, from the newest client spec"
            )
        self._zero = _zeros(spec.params, keys.public, spec.response_level) if keys.public else None

    def __call__(self, part: Part, form: Form | None) -> Part:
        """The part as it may leave the server, in that form."""
        residues, primes = np.array(part.residues), np.array(self._primes, dtype=np.uint64)[:, None]
        if self._zero is not None:
            for ciphertext in residues:
                ciphertext += self._zero()
                if self._floods:
                    bits = self._spec.bfv.flood_bits(len(primes), self._spec.params.moduli[part.modulus])
                    ciphertext[0] += flood(bits, self._primes, self._spec.params.n)
            residues %= primes
        if form is not None:
            form.trim(residues, self._primes)
        return replace(part, residues=residues)


def _zeros(params: Params, key: PublicKey, level: int) -> Callable[[], Residues]:
    """What gives fresh encryptions of zero. Under BFV the core does that in a fifth of SEAL's time."""
    core = built_core()
    if core is None or not isinstance(params, BfvParams) or params.prime_bits > NATIVE_PRIME_BITS:
        return ZeroEncryptor(params, key, level)
    ring, own = _ring(params.n, params.public_primes(level)), np.ascontiguousarray(key.residues[:, [*range(level), -1]])

    def zero() -> Residues:
        out = np.empty((2, level, params.n), np.uint64)
        ring.encrypt_zero_publicly(own, small_polynomials(params.n)).store(out)
        return out

    return zero


@lru_cache(maxsize=8)
def _ring(n: int, primes: tuple[int, ...]) -> Any:
    core = built_core()
    assert core is not None
    return core.Ring(n, primes, instruction_set())


def small_polynomials(n: int) -> NDArray[np.int64]:
    """[3, n]: a uniform ternary polynomial, and two errors. Like SEAL's, an error is 21 coins less 21 others."""
    words = np.frombuffer(os.urandom(16 * n), dtype=np.uint64).reshape(2, n)
    heads, (high, low) = np.bitwise_count(words << 22), (words >> 42).view(np.int64)
    return np.vstack([(high << 22 | low) % 3 - 1, heads.astype(np.int64) - 21])


def flood(bits: int, primes: tuple[int, ...], n: int) -> Residues:
    """[primes, n]: the residues of n integers that are uniform from -2^bits up to 2^bits."""
    count = bits // _DIGIT_BITS + 1
    digits = np.frombuffer(os.urandom(4 * count * n), dtype=np.uint32).reshape(count, n).astype(np.int64)
    digits[-1] &= 2 ** (bits % _DIGIT_BITS + 1) - 1
    limbs = np.array([[-(2**bits) % prime] for prime in primes]).repeat(n, axis=1)
    for limb, prime in zip(limbs, primes, strict=True):
        for place, digit in enumerate(digits):
            limb[:] = (limb + multiply(digit % prime, pow(2, _DIGIT_BITS * place, prime), prime)) % prime
    return limbs.astype(np.uint64)
