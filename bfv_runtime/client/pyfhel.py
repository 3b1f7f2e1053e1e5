"""A client whose keys are made and held by Pyfhel. Any back end serves it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.adapters.pyfhel import UNCOMPRESSED, Pyfhel, PyfhelContext, context_arguments
from bfv_runtime.client.client import Client, check_takes_ciphers
from bfv_runtime.errors import ParameterError
from bfv_runtime.plan import ClientSpec
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.schemes.geometry import Rotation
from bfv_runtime.schemes.keyswitch import RELINEARISATION

_NEW_KEYS = "call he.contextGen(**pyfhel_context(spec)) and then he.keyGen()"


def pyfhel_context(spec: ClientSpec) -> dict[str, Any]:
    """The arguments of `Pyfhel.contextGen` for keys that suit `spec`."""
    params = _params_of(spec)
    return context_arguments(params, params.moduli[0])


def pyfhel_client(spec: ClientSpec, he: Pyfhel) -> Client:
    """A client on the key pair of `he`. Its relinearisation and rotation keys are made in `he`, if that has none."""
    return Client.with_cipher(spec, PyfhelCipher(_params_of(spec), he))


class PyfhelCipher:
    """A Pyfhel object has one plaintext modulus, so each further modulus gets an object with a copy of the key pair."""

    def __init__(self, params: BfvParams, he: Pyfhel) -> None:
        _check_has_keys(he)
        first, *others = params.moduli
        self._contexts = [PyfhelContext(params, first, he), *(PyfhelContext(params, t) for t in others)]
        if not self._contexts[0].keys_fit():
            raise ParameterError(f"the Pyfhel object's keys have other parameters than the client spec; {_NEW_KEYS}")
        self._check_works("public key", lambda x: None)
        for context in self._contexts[1:]:
            context.take_key_pair(he)

    def evaluation_keys(self, levels: dict[Rotation, int]) -> dict[Rotation, Residues]:
        rotations = {rotation: level for rotation, level in levels.items() if rotation != RELINEARISATION}
        keys = self._rotation_keys(rotations) if rotations else {}
        if RELINEARISATION in levels:
            keys |= self._relinearisation_key(levels[RELINEARISATION])
        return {rotation: keys[rotation] for rotation in levels}

    def public_key(self) -> Residues:
        return self._contexts[0].public_key()

    def encrypt(self, slots: NDArray[np.int64], modulus: int) -> Residues:
        context = self._contexts[modulus]
        return context.residues(context.he.encryptPtxt(context.encode(slots)))

    def decrypt(self, residues: Residues, modulus: int) -> NDArray[np.int64]:
        context = self._contexts[modulus]
        return np.asarray(context.he.decryptInt(context.ciphertext(residues)), dtype=np.int64)

    def noise_budget_bits(self, residues: Residues, modulus: int) -> int:
        context = self._contexts[modulus]
        return int(context.he.noise_level(context.ciphertext(residues)))

    def _relinearisation_key(self, level: int) -> dict[Rotation, Residues]:
        context = self._contexts[0]
        he = context.he
        if he.is_relin_key_empty():
            he.relinKeyGen()
        self._check_works("relinearisation key", lambda x: he.relinearize(he.square(x)))
        return context.keys_in(he.to_bytes_relin_key(UNCOMPRESSED), {RELINEARISATION: level})

    def _rotation_keys(self, levels: dict[Rotation, int]) -> dict[Rotation, Residues]:
        context = self._contexts[0]
        he, steps = context.he, [rotation % (context.params.n // 2) for rotation in levels]  # 0 swaps the rows
        if he.is_rotate_key_empty():
            he.rotateKeyGen(steps)
        keys = context.keys_in(he.to_bytes_rotate_key(UNCOMPRESSED), levels)
        if len(keys) < len(levels):
            raise ParameterError(f"the Pyfhel object lacks rotation keys of this plan; call he.rotateKeyGen({steps})")
        self._check_works("rotation keys", lambda x: he.rotate(x, steps[0]) if steps[0] else he.flip(x))
        return keys

    def _check_works(self, what: str, operation: Callable[[Any], object]) -> None:
        """After `load_secret_key`, Pyfhel makes evaluation keys for another secret key, and gives no sign of it."""
        he = self._contexts[0].he
        operation(probe := he.encryptInt(np.ones(1, dtype=np.int64)))
        if he.noise_level(probe) <= 0:
            raise ParameterError(
                f"the Pyfhel object's secret key does not match its {what}; load all the keys that were made with "
                "it, or call he.keyGen(), he.relinKeyGen() and he.rotateKeyGen() on a new object"
            )


def _params_of(spec: object) -> BfvParams:
    if not isinstance(spec, ClientSpec):
        raise ParameterError(f"a client takes a client spec, not a {type(spec).__name__}; pass plan.client_spec")
    check_takes_ciphers(spec)
    return spec.bfv


def _check_has_keys(he: Pyfhel) -> None:
    if not isinstance(he, Pyfhel):
        raise ParameterError(f"a {type(he).__name__} is no Pyfhel object; make he = Pyfhel(), {_NEW_KEYS}")
    if he.is_context_empty() or he.is_secret_key_empty() or he.is_public_key_empty():
        raise ParameterError(f"the Pyfhel object has no key pair; {_NEW_KEYS}")
