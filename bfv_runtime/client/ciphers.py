"""What a client does with slots: SEAL's encryption, or none at all in a simulation."""

from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np
import seal
from numpy.typing import NDArray

from bfv_runtime.adapters.seal import SealContext
from bfv_runtime.client import seeding
from bfv_runtime.client.key_making import bfv_keys
from bfv_runtime.plan.messages import PublicKey
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.schemes.geometry import Rotation
from bfv_runtime.schemes.seeds import SeededKeys
from fewbits_base.resources import check_memory

_TABLE_BYTES = 48  # that SEAL keeps, roughly, for each plaintext modulus, pair of primes of q, and slot


class Cipher(Protocol):
    """The holder of a secret key, and what it does with it. `modulus` is an index into the plaintext moduli."""

    def evaluation_keys(self, levels: dict[Rotation, int]) -> dict[Rotation, Residues]: ...

    def encrypt(self, slots: NDArray[np.int64], modulus: int) -> Residues: ...

    def decrypt(self, residues: Residues, modulus: int) -> NDArray[np.int64]: ...

    def noise_budget_bits(self, residues: Residues, modulus: int) -> int: ...


@runtime_checkable
class HasPublicKey(Protocol):
    """A cipher whose responses a server can hide."""

    def public_key(self) -> Residues:
        """[2, primes of q, n], in NTT form."""


class SealCipher:
    """One secret key for all plaintext moduli: a fresh one, or else `secret`. Each ciphertext has fresh randomness."""

    def __init__(self, params: BfvParams, secret: Residues | None = None) -> None:
        self._params, self._contexts = params, contexts_for(params)
        first = self._contexts[0]
        self._generator = seal.KeyGenerator(first.context, *([] if secret is None else [first.secret_key_from(secret)]))
        keyed = [(each.context, each.secret_key(self._generator.secret_key())) for each in self._contexts]
        self._encryptors = [seal.Encryptor(context, key) for context, key in keyed]
        self._decryptors = [seal.Decryptor(context, key) for context, key in keyed]

    def secret(self) -> Residues:
        """The secret key, as `SealContext.secret_residues` gives it."""
        return self._contexts[0].secret_residues(self._generator.secret_key())

    def evaluation_keys(self, levels: dict[Rotation, int]) -> dict[Rotation, Residues]:
        _check_memory(self._params.key_bytes(levels), "its evaluation keys")
        make = self._contexts[0].make_key
        return {rotation: make(self._generator, rotation, level) for rotation, level in levels.items()}

    def seeded_keys(self, levels: dict[Rotation, int]) -> SeededKeys:
        _check_memory(self._params.key_bytes(levels), "its evaluation keys")
        return bfv_keys(self._params, self.secret(), levels)

    def seeded_public_key(self, level: int) -> PublicKey:
        sample, limbs = self._contexts[0].make_public_key(self._generator), [*range(level), -1]
        return seeding.seeded_public_key(sample[:, limbs], self.secret()[limbs], self._params.public_primes(level))

    @cached_property
    def encrypt_with_masks(self) -> seeding.MaskedEncryption:
        return seeding.masked_encryption(self._params, self.secret(), self._contexts[0], self.encrypt)

    def encrypt(self, slots: NDArray[np.int64], modulus: int) -> Residues:
        context = self._contexts[modulus]
        plaintext = context.encode(slots)
        return context.residues(self._encryptors[modulus].encrypt_symmetric(plaintext))

    def decrypt(self, residues: Residues, modulus: int) -> NDArray[np.int64]:
        context = self._contexts[modulus]
        return np.asarray(context.encoder.decode(self._decryptors[modulus].decrypt(context.ciphertext(residues))))

    def noise_budget_bits(self, residues: Residues, modulus: int) -> int:
        return int(self._decryptors[modulus].invariant_noise_budget(self._contexts[modulus].ciphertext(residues)))


class NoCipher:
    """Slots modulo t, in the clear. They have no noise, so their budget is all of q."""

    def __init__(self, params: BfvParams) -> None:
        self._params = params

    def evaluation_keys(self, levels: dict[Rotation, int]) -> dict[Rotation, Residues]:
        return {}

    def encrypt(self, slots: NDArray[np.int64], modulus: int) -> Residues:
        return (slots % self._params.moduli[modulus]).astype(np.uint64)[None, None]

    def decrypt(self, residues: Residues, modulus: int) -> NDArray[np.int64]:
        return residues.ravel().astype(np.int64)

    def noise_budget_bits(self, residues: Residues, modulus: int) -> int:
        return self._params.q_bits


def contexts_for(params: BfvParams) -> list[SealContext]:
    """SEAL's context for each plaintext modulus."""
    _check_memory(len(params.moduli) * len(params.q) ** 2 * params.n * _TABLE_BYTES, "its parameters")
    return [SealContext(params, t) for t in params.moduli]


def _check_memory(needed: int, what: str) -> None:
    """Refuse a spec that would take more memory than there is, as even a small one can."""
    check_memory(needed, f"this client spec, for {what},", "ask for a smaller plan")
