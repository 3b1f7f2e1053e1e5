"""What a client does with CKKS's real slots: SEAL's encryption, or none at all in a simulation."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.adapters.seal_ckks import SealCkks, fresh_secret
from bfv_runtime.client import seeding
from bfv_runtime.client.key_making import ckks_keys
from bfv_runtime.plan.keys import SeededKey
from bfv_runtime.plan.messages import PublicKey
from bfv_runtime.plan.spec import Finish
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.ckks import RESPONSE_LEVEL, CkksParams, KeyName
from bfv_runtime.schemes.clear import from_reals, to_reals
from bfv_runtime.schemes.security import CKKS_DEGREE
from fewbits_base.resources import check_memory

_CLIENT_BYTES = 15 * 10**8  # as measured, with room to spare: SEAL's tables, and the largest key in all its forms


class SealReals:
    """One secret key: a fresh one, or else `secret`. Each ciphertext and each key has fresh randomness."""

    def __init__(self, params: CkksParams, secret: Residues | None = None) -> None:
        self._params = params
        check_memory(
            _CLIENT_BYTES * params.n // CKKS_DEGREE, "a client under CKKS", "make its keys on a larger machine"
        )
        self._secret = fresh_secret(params) if secret is None else secret

    def secret(self) -> Residues:
        """The secret key: [primes of q, n], in NTT form."""
        return self._secret

    def keys(self, names: Iterable[KeyName]) -> Iterator[SeededKey]:
        return ckks_keys(self._params, self._secret, names)

    def seeded_public_key(self, level: int) -> PublicKey:
        sample = SealCkks(self._params, level, self._secret).make_public_key()
        return seeding.seeded_public_key(sample, self._secret[: level + 1], self._params.public_primes(level))

    def encrypt_with_mask(self, slots: NDArray[Any], mask: Residues) -> Residues:
        sample, level = self._encrypting.encrypt(slots.astype(np.float64)), len(mask)
        return seeding.with_mask(sample, mask, self._secret[:level], self._params.q[:level])

    def decrypt(self, residues: Residues) -> NDArray[np.float64]:
        return self._decrypting.decrypt(residues)

    @cached_property
    def _encrypting(self) -> SealCkks:
        return SealCkks(self._params, self._params.top_level, self._secret)

    @cached_property
    def _decrypting(self) -> SealCkks:
        return SealCkks(self._params, RESPONSE_LEVEL, self._secret)


class ClearReals:
    """Real slots in the clear."""

    def keys(self, names: Iterable[KeyName]) -> Iterator[SeededKey]:
        return iter(())

    def encrypt(self, slots: NDArray[Any]) -> Residues:
        return from_reals(slots.astype(np.float64))

    def decrypt(self, residues: Residues) -> NDArray[np.float64]:
        return to_reals(residues)


def rounded(values: NDArray[np.float64]) -> tuple[NDArray[np.int64], int]:
    """The nearest integers, and how often the largest error could double before it reached one half.

    >>> rounded(np.array([2.01, -7.0]))
    (array([ 2, -7]), 5)
    """
    nearest = np.rint(values)
    return nearest.astype(np.int64), math.floor(-math.log2(2 * np.abs(values - nearest).max(initial=2.0**-48)))


def finished(integers: NDArray[np.int64], finish: Finish) -> tuple[NDArray[np.object_], bool]:
    """The logits [input, logit] for decrypted integers, and whether each of those stands for a logit."""
    if not len(finish.levels):
        return np.asarray(integers.astype(object) * finish.factors + finish.offsets), True
    places = integers.clip(0, finish.levels.shape[1] - 1)
    return np.take_along_axis(finish.levels, places.T, axis=1).T.astype(object), bool((places == integers).all())
