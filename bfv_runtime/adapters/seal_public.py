"""SEAL's encryption of zero under a public key, for either scheme. It takes no secret."""

from functools import lru_cache

import seal

from bfv_runtime.adapters.seal_bytes import PARMS_ID, ciphertext_bytes, read_ciphertext, read_transformed
from bfv_runtime.plan.messages import PublicKey
from bfv_runtime.schemes import Params
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.ckks import CkksParams


class ZeroEncryptor:
    """Fresh encryptions of zero at `level`, which is at most the key's. Their noise is that of one rounding."""

    def __init__(self, params: Params, key: PublicKey, level: int) -> None:
        self._n, self._level, self._is_ckks = params.n, level, isinstance(params, CkksParams)
        primes, held = params.public_primes(level), params.public_primes(key.level)
        context = _context(params.n, primes, self._is_ckks)
        self._encryptor = seal.Encryptor(
            context, public_key_in(context, key.residues[:, list(map(held.index, primes))])
        )

    def __call__(self) -> Residues:
        """[2, level, n], in the form in which the scheme's ciphertexts travel."""
        raw = self._encryptor.encrypt_zero().to_string()
        return read_transformed(raw, self._level, self._n) if self._is_ckks else read_ciphertext(raw, self._n)


def public_key_in(context: seal.SEALContext, residues: Residues) -> seal.PublicKey:
    """A public key from residues [2, all primes of the context, n] in NTT form."""
    parms_id = PARMS_ID.pack(*context.key_context_data().parms_id())
    return context.from_public_str(ciphertext_bytes(parms_id, residues, ntt_form=True))


@lru_cache(maxsize=8)
def _context(n: int, primes: tuple[int, ...], is_ckks: bool) -> seal.SEALContext:
    """The primes are some of a set whose security has been checked. A zero is the same under any plaintext modulus."""
    settings = seal.EncryptionParameters(seal.scheme_type.ckks if is_ckks else seal.scheme_type.bfv)
    settings.set_poly_modulus_degree(n)
    settings.set_coeff_modulus([seal.Modulus(prime) for prime in primes])
    if not is_ckks:
        settings.set_plain_modulus(2)
    return seal.SEALContext(settings, False, seal.sec_level_type.none)
