"""SEAL's CKKS on our arrays of residues: its secret keys, fresh samples, encryption and decryption."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import seal
from numpy.typing import NDArray

from bfv_runtime.adapters.seal_bytes import (
    PARMS_ID,
    ciphertext_bytes,
    read_secret_key,
    read_transformed,
    secret_key_bytes,
)
from bfv_runtime.adapters.seal_public import public_key_in
from bfv_runtime.plan.messages import PublicKey
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.ckks import CkksParams
from bfv_runtime.schemes.embedding import exponents

_AT_A_TIME = 3  # primes that a Transformer takes in one call of SEAL


def _context(n: int, primes: tuple[int, ...]) -> seal.SEALContext:
    """SEAL knows no security level for the largest ring, so its check is off, and that of CkksParams is the only one.

    Keys have all the primes, and ciphertexts all but the last.
    """
    settings = seal.EncryptionParameters(seal.scheme_type.ckks)
    settings.set_poly_modulus_degree(n)
    settings.set_coeff_modulus([seal.Modulus(prime) for prime in primes])
    return seal.SEALContext(settings, False, seal.sec_level_type.none)


def _secret_key(context: seal.SEALContext, residues: Residues) -> seal.SecretKey:
    return context.from_secret_str(secret_key_bytes(PARMS_ID.pack(*context.key_context_data().parms_id()), residues))


def _ciphertext(context: seal.SEALContext, residues: Residues, ntt_form: bool, scale: float = 1.0) -> seal.Ciphertext:
    return context.from_cipher_str(
        ciphertext_bytes(PARMS_ID.pack(*context.first_parms_id()), residues, ntt_form, scale)
    )


def fresh_secret(params: CkksParams) -> Residues:
    """[primes of q, n]: a uniform ternary secret in NTT form."""
    return read_secret_key(seal.KeyGenerator(_context(params.n, params.q)).secret_key().to_string(), params)


class Sampler:
    """SEAL's uniform randomness: the a of fresh samples (e - a s, a), whose secret is zero."""

    def __init__(self, params: CkksParams) -> None:
        self._n, self._context = params.n, _context(params.n, params.q[:2])
        zero = _secret_key(self._context, np.zeros((2, params.n), dtype=np.uint64))
        self._generator = seal.KeyGenerator(self._context, zero)

    def uniform(self) -> NDArray[np.int64]:
        """n fresh residues, uniform below the first prime."""
        return np.array(read_transformed(self._generator.create_public_key().to_string(), 2, self._n)[1, 0], np.int64)


class Transformer:
    """SEAL's NTT. It works on a few primes at a time, which keeps the bytes that it passes in the cache."""

    def __init__(self, n: int, q: tuple[int, ...]) -> None:
        self._most = min(_AT_A_TIME, len(q) - 1)
        keep = lru_cache(maxsize=len(q) // self._most + 2)  # those of one key; each takes megabytes
        self._context_of = keep(lambda primes: _context(n, (*primes, min(set(q) - set(primes)))))

    def __call__(self, pair: NDArray[np.int64], primes: tuple[int, ...]) -> Iterator[NDArray[np.int64]]:
        """For each of some primes of q, two small polynomials [2, n] in NTT form."""
        for start in range(0, len(primes), self._most):
            context = self._context_of(own := primes[start : start + self._most])
            limbs = pair[:, None] + np.array(own)[:, None] * (pair < 0)[:, None]
            seal.Evaluator(context).transform_to_ntt_inplace(both := _ciphertext(context, limbs.view(np.uint64), False))
            yield from read_transformed(both.to_string(), *limbs.shape[1:]).view(np.int64).swapaxes(0, 1)


class SealCkks:
    """Encryption and decryption for ciphertexts at one level. With a public key, encryption alone."""

    def __init__(self, params: CkksParams, level: int, key: Residues | PublicKey) -> None:
        self._n, self._level, self._context = params.n, level, _context(params.n, params.public_primes(level))
        self._encoder, self._scale = seal.CKKSEncoder(self._context), params.scale
        if isinstance(key, PublicKey):
            self._encrypt = seal.Encryptor(self._context, public_key_in(self._context, key.residues)).encrypt
        else:
            self._key = _secret_key(self._context, key[: level + 1])
            self._encrypt = seal.Encryptor(self._context, self._key).encrypt_symmetric

    def make_public_key(self) -> Residues:
        """A new public key, [2, level + 1, n] in NTT form."""
        raw = seal.KeyGenerator(self._context, self._key).create_public_key().to_string()
        return read_transformed(raw, self._level + 1, self._n)

    def encrypt(self, slots: NDArray[np.float64]) -> Residues:
        ordered = np.empty(len(slots))
        ordered[self._seal_slots()] = slots
        raw = self._encrypt(self._encoder.encode(ordered, self._scale)).to_string()
        return read_transformed(raw, self._level, self._n, self._scale)

    def decrypt(self, residues: Residues) -> NDArray[np.float64]:
        """The real part of each slot."""
        plaintext = seal.Decryptor(self._context, self._key).decrypt(
            _ciphertext(self._context, residues, True, self._scale)
        )
        return np.asarray(self._encoder.decode(plaintext))[self._seal_slots()]

    def _seal_slots(self) -> NDArray[np.int64]:
        """SEAL's number for each of our slots. It goes by powers of 3, each of which is plus or minus one of 5."""
        count = self._n // 2
        ours = np.argsort(exponents(count))
        power = int(ours[(4 * count - 3) // 4])  # -3 = 5^power
        return np.arange(count) * pow(power, -1, count) % count
