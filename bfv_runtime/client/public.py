"""A client that holds only a public key: it encrypts, and cannot decrypt."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import seal
from numpy.typing import NDArray

from bfv_runtime.adapters.seal_ckks import SealCkks
from bfv_runtime.adapters.seal_public import public_key_in
from bfv_runtime.client.ciphers import contexts_for
from bfv_runtime.client.sender import Sender, within_memory
from bfv_runtime.errors import ParameterError
from bfv_runtime.formats.public_keys import StoredPublicKey, load_public_key, save_public_key
from bfv_runtime.plan import ClientSpec
from bfv_runtime.plan.messages import Origin
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.ckks import CkksParams
from bfv_runtime.schemes.forms import Form
from fewbits_base.files import PathLike


class PublicClient(Sender):
    """What `Client.public_client()` gives, for a device. Only that client reads the responses to its requests."""

    def __init__(self, stored: StoredPublicKey) -> None:
        self._stored, self.spec, params = stored, stored.spec, stored.spec.params
        self._origin, self._form = Origin(self.spec.plan_id, stored.key_id, params.scheme), public_form(self.spec)
        if isinstance(params, CkksParams):
            self._reals = SealCkks(params, params.top_level, stored.key)
        else:
            self._contexts = contexts_for(params)
            keys = (public_key_in(each.context, stored.key.residues) for each in self._contexts)
            self._encryptors = [seal.Encryptor(each.context, next(keys)) for each in self._contexts]

    @classmethod
    @within_memory
    def load(cls, path: PathLike) -> Self:
        """The client that `save` wrote."""
        return cls(load_public_key(path))

    def save(self, path: PathLike) -> None:
        """Write the public key and the spec to a file. It holds no secret."""
        save_public_key(self._stored, path)

    def __reduce__(self) -> tuple[type[Self], tuple[StoredPublicKey]]:
        return type(self), (self._stored,)

    def _encrypt_into(self, ciphertexts: Residues, rows: Iterable[NDArray[np.int64]], modulus: int) -> None:
        for each, slots in zip(ciphertexts, rows, strict=True):
            each[:] = self._encrypted(slots, modulus)

    def _encrypted(self, slots: NDArray[np.int64], modulus: int) -> Residues:
        if isinstance(self.spec.params, CkksParams):
            return self._reals.encrypt(slots.astype(np.float64))
        context = self._contexts[modulus]
        return context.residues(self._encryptors[modulus].encrypt(context.encode(slots)))


def public_form(spec: ClientSpec) -> Form:
    """The form of a request under a public key. Refuses a plan whose noise has no room for one."""
    if spec.transport is None or spec.transport.public_trims is None:
        raise ParameterError(
            "a public key adds noise that this plan has no room for; compile it with public_key=True (--public-key)"
        )
    return Form(trims=spec.transport.public_trims)
