"""SEAL's objects to our arrays of residues and back, by way of SEAL's own serialisation.

Our arrays name no plaintext modulus: in SEAL's objects only the 32-byte `parms_id` depends on it. That is why one
key set serves every instance.
"""

from collections.abc import Mapping

import numpy as np
import seal
from numpy.typing import NDArray

from bfv_runtime.adapters.seal_bytes import (
    COUNT,
    PARMS_ID,
    ciphertext_bytes,
    framed,
    read_ciphertext,
    read_lone_key,
    read_secret_key,
    read_transformed,
    secret_key_bytes,
)
from bfv_runtime.adapters.seal_public import public_key_in
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.schemes.geometry import Rotation
from bfv_runtime.schemes.keyswitch import RELINEARISATION
from bfv_runtime.schemes.residues import centred


class SealContext:
    """SEAL's context for one plaintext modulus, with its own check of 128-bit security left on."""

    def __init__(self, params: BfvParams, t: int) -> None:
        settings = seal.EncryptionParameters(seal.scheme_type.bfv)
        settings.set_poly_modulus_degree(params.n)
        settings.set_coeff_modulus([seal.Modulus(prime) for prime in params.q])
        settings.set_plain_modulus(t)
        self.params, self.context = params, seal.SEALContext(settings, True, seal.sec_level_type.tc128)
        self.t, self.encoder = t, seal.BatchEncoder(self.context)
        self.parms_ids: dict[int, list[int]] = {}  # by the number of primes
        data: seal.ContextData | None = self.context.key_context_data()
        while data is not None:
            self.parms_ids[len(data.parms().coeff_modulus())] = list(data.parms_id())
            data = data.next_context_data()

    def encode(self, slots: NDArray[np.int64]) -> seal.Plaintext:
        """The plaintext of n integers modulo t. SEAL's encoder itself takes only those within t / 2 of zero."""
        is_centred = -(self.t // 2) <= int(slots.min()) and int(slots.max()) <= self.t // 2
        return self.encoder.encode(slots if is_centred else centred(slots % self.t, self.t))

    def ciphertext(self, residues: Residues) -> seal.Ciphertext:
        """A ciphertext from residues [2, level, n] in coefficient form."""
        return self.context.from_cipher_str(self.ciphertext_bytes(residues, ntt_form=False))

    def residues(self, ciphertext: seal.Ciphertext) -> Residues:
        """The residues [2, level, n] of a ciphertext."""
        return read_ciphertext(ciphertext.to_string(), self.params.n)

    def transformed(self, residues: Residues, inverse: bool = False) -> Residues:
        """Residues [2, level, n] in NTT form; or with `inverse`, out of it."""
        both = self.context.from_cipher_str(self.ciphertext_bytes(residues, inverse))
        evaluator = seal.Evaluator(self.context)
        if inverse:
            return self.residues(evaluator.transform_from_ntt(both))
        return read_transformed(evaluator.transform_to_ntt(both).to_string(), *residues.shape[1:])

    def secret_key(self, key: seal.SecretKey) -> seal.SecretKey:
        """A key of another plaintext modulus, relabelled for this one."""
        return self.secret_key_from(self.secret_residues(key))

    def secret_residues(self, key: seal.SecretKey) -> Residues:
        """The residues [primes of q, n] of a secret key, in NTT form."""
        return read_secret_key(key.to_string(), self.params)

    def secret_key_from(self, residues: Residues) -> seal.SecretKey:
        """A secret key from residues [primes of q, n] in NTT form."""
        return self.context.from_secret_str(secret_key_bytes(self.parms_id(len(self.params.q)), residues))

    def make_key(self, generator: seal.KeyGenerator, rotation: Rotation, level: int) -> Residues:
        """A new key, cut down to the digits and the primes that ciphertexts up to `level` need."""
        if rotation == RELINEARISATION:
            raw = generator.create_relin_keys().to_string()
        else:
            keys = seal.GaloisKeys()
            generator.create_galois_keys([rotation % (self.params.n // 2)], keys)  # to SEAL, 0 swaps the rows
            raw = keys.to_string()
        return read_lone_key(raw, self.params, self.key_index(rotation), level)

    def make_public_key(self, generator: seal.KeyGenerator) -> Residues:
        """A new public key, [2, primes of q, n] in NTT form."""
        return read_transformed(generator.create_public_key().to_string(), len(self.params.q), self.params.n)

    def relin_keys(self, keys: Mapping[Rotation, Residues]) -> seal.RelinKeys:
        """The relinearisation key among `keys`, if any."""
        chosen = {rotation: key for rotation, key in keys.items() if rotation == RELINEARISATION}
        return self.context.from_relin_str(self.key_table_bytes(chosen, len(chosen)))

    def galois_keys(self, keys: Mapping[Rotation, Residues]) -> seal.GaloisKeys:
        """The rotation keys among `keys`."""
        chosen = {rotation: key for rotation, key in keys.items() if rotation != RELINEARISATION}
        return self.context.from_galois_str(self.key_table_bytes(chosen, self.params.n))

    def key_index(self, rotation: Rotation) -> int:
        """The place of a key in SEAL's table."""
        return self.params.geometry.galois_element(rotation) // 2

    def parms_id(self, primes: int) -> bytes:
        """SEAL's name for the parameters that have this many primes."""
        return PARMS_ID.pack(*self.parms_ids[primes])

    def ciphertext_bytes(self, residues: Residues, ntt_form: bool) -> bytes:
        """A ciphertext as SEAL serialises it."""
        return ciphertext_bytes(self.parms_id(residues.shape[1]), residues, ntt_form)

    def key_table_bytes(self, keys: Mapping[Rotation, Residues], places: int) -> bytes:
        """A table of keys as SEAL serialises it. SEAL wants every level there, so those that a key lacks are zeros."""
        top, table = self.params.top_level, [[COUNT.pack(0)] for _ in range(places)]
        for rotation, key in keys.items():
            whole = np.zeros((top, 2, top + 1, self.params.n), dtype=np.uint64)
            whole[: len(key), :, [*range(len(key)), -1]] = key
            table[self.key_index(rotation)] = [
                COUNT.pack(top),
                *(self.ciphertext_bytes(d, ntt_form=True) for d in whole),
            ]
        return framed(self.parms_id(top + 1), COUNT.pack(places), *(piece for entry in table for piece in entry))


class ErrorSampler:
    """SEAL's errors, two at a time: an encryption of zero under a public key of zeros is nothing else."""

    def __init__(self, n: int, prime: int) -> None:
        settings = seal.EncryptionParameters(seal.scheme_type.bfv)
        settings.set_poly_modulus_degree(n)
        settings.set_coeff_modulus([seal.Modulus(prime)])
        settings.set_plain_modulus(2)
        context = seal.SEALContext(settings, False, seal.sec_level_type.none)
        self._n, self._prime = n, prime
        self._encryptor = seal.Encryptor(context, public_key_in(context, np.zeros((2, 1, n), dtype=np.uint64)))

    def __call__(self) -> NDArray[np.int64]:
        """[2, n]: the coefficients of two fresh errors."""
        errors = read_ciphertext(self._encryptor.encrypt_zero().to_string(), self._n)[:, 0].view(np.int64)
        return np.asarray(errors - (errors > self._prime // 2) * self._prime)
