"""SEAL's CKKS on our arrays of residues: its secret keys, fresh samples, encryption and decryption."""

from typing import NamedTuple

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
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.ckks import SCALE, CkksParams
from bfv_runtime.schemes.embedding import exponents


class _Ring(NamedTuple):
    n: int
    q: tuple[int, ...]
    moduli: tuple[int, ...] = ()


class SealCkks:
    """A secret under the first `primes` primes of q: a fresh one, or else the first limbs of `secret`.

    Samples have all those primes, and ciphertexts all but the last. SEAL knows no security level at this ring degree,
    so its check is off, and that of CkksParams is the only one.
    """

    def __init__(self, params: CkksParams, primes: int, secret: Residues | None = None) -> None:
        self._ring = _Ring(params.n, params.q[:primes])
        settings = seal.EncryptionParameters(seal.scheme_type.ckks)
        settings.set_poly_modulus_degree(params.n)
        settings.set_coeff_modulus([seal.Modulus(prime) for prime in self._ring.q])
        self._context = context = seal.SEALContext(settings, False, seal.sec_level_type.none)
        self._data_id = PARMS_ID.pack(*context.first_parms_id())
        key_id = PARMS_ID.pack(*context.key_context_data().parms_id())
        given = [] if secret is None else [context.from_secret_str(secret_key_bytes(key_id, secret[:primes]))]
        self._generator = seal.KeyGenerator(context, *given)

    def secret(self) -> Residues:
        """[primes, n], in NTT form."""
        return read_secret_key(self._generator.secret_key().to_string(), self._ring)

    def sample(self) -> Residues:
        """[2, primes, n]: (e - a s, a) in NTT form, with a fresh error e and a fresh uniform a."""
        return read_transformed(self._generator.create_public_key().to_string(), len(self._ring.q), self._ring.n)

    def transform(self, coefficients: NDArray[np.int64]) -> Residues:
        """[primes - 1, n]: a polynomial in NTT form."""
        limbs = (coefficients % np.array(self._ring.q[:-1])[:, None]).astype(np.uint64)
        pair = self._context.from_cipher_str(ciphertext_bytes(self._data_id, np.stack([limbs, limbs]), ntt_form=False))
        seal.Evaluator(self._context).transform_to_ntt_inplace(pair)
        return read_transformed(pair.to_string(), *limbs.shape)[0]

    def encrypt(self, slots: NDArray[np.float64]) -> Residues:
        ordered = np.empty(len(slots))
        ordered[self._seal_slots()] = slots
        plaintext = seal.CKKSEncoder(self._context).encode(ordered, SCALE)
        ciphertext = seal.Encryptor(self._context, self._generator.secret_key()).encrypt_symmetric(plaintext)
        return read_transformed(ciphertext.to_string(), len(self._ring.q) - 1, self._ring.n, SCALE)

    def decrypt(self, residues: Residues) -> NDArray[np.float64]:
        """The real part of each slot."""
        ciphertext = self._context.from_cipher_str(ciphertext_bytes(self._data_id, residues, True, SCALE))
        plaintext = seal.Decryptor(self._context, self._generator.secret_key()).decrypt(ciphertext)
        return np.asarray(seal.CKKSEncoder(self._context).decode(plaintext))[self._seal_slots()]

    def _seal_slots(self) -> NDArray[np.int64]:
        """SEAL's number for each of our slots. It goes by powers of 3, each of which is plus or minus one of 5."""
        count = self._ring.n // 2
        ours = np.argsort(exponents(count))
        power = int(ours[(4 * count - 3) // 4])  # -3 = 5^power
        return np.arange(count) * pow(power, -1, count) % count
