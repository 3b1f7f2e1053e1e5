"""The part of a plan that a client needs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.plan import sizes
from bfv_runtime.plan.storage import Saved
from bfv_runtime.program.packing import Packing
from bfv_runtime.schemes import CLEAR, Params, Scheme
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.schemes.ckks import CkksParams, KeyName
from bfv_runtime.schemes.geometry import Rotation
from fiw.bounds import Range
from fiw.processing import InputSpec, OutputSpec


@dataclass(frozen=True)
class Width:
    """The logits that a client accepts, and the width that the plaintext moduli are chosen to hold."""

    accepted: Range
    modulus_bits: int
    proven: bool  # whether every valid input gives accepted logits


@dataclass(frozen=True, eq=False)
class Finish:
    """The last steps of a network, which the client takes. Each is one to one, so it shows no more than the logits do.

    A decrypted integer z gives the logit factor * z + offset; or `levels[logit, z]`, where there are levels.
    """

    factors: NDArray[np.int64]
    offsets: NDArray[np.int64]
    levels: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class ClientSpec(Saved):
    """All that a client needs in order to make keys, encrypt and decrypt. It holds no weights.

    Its plan sets `program_id`, the fingerprint of the steps and their weights, and `plan_id`, which covers all fields.
    """

    plan_id: str
    params: Params
    key_levels: dict[Rotation, int] = field(repr=False)
    packing: Packing = field(repr=False)
    response_level: int
    input: InputSpec = field(repr=False)
    output: OutputSpec = field(repr=False)
    width: Width
    logit_dtype: type = field(repr=False)
    program_id: str = field(default="", repr=False)
    key_names: tuple[KeyName, ...] = field(default=(), repr=False)  # CKKS's keys; BFV's are in `key_levels`
    finish: Finish | None = field(default=None, repr=False)  # CKKS's alone

    @property
    def bfv(self) -> BfvParams:
        """The parameters, for code that only a plan under BFV reaches."""
        assert isinstance(self.params, BfvParams)
        return self.params

    @property
    def key_bytes(self) -> int:
        """The size of the evaluation keys on the wire."""
        if isinstance(self.params, CkksParams):
            return sizes.seeded_keys_size(self.params, self.key_names)
        return sizes.keys_size(self.params, self.key_levels.values())

    @property
    def request_bytes(self) -> int:
        """The size of the request for one batch."""
        return self.request_size(1)

    @property
    def response_bytes(self) -> int:
        """The size of the response for one batch."""
        return self.response_size(1)

    def request_size(self, count: int, encrypted: bool = True) -> int:
        """The size on the wire of the request for `count` inputs."""
        ciphertexts, batches = self.packing.request_ciphertexts, self.packing.batches(count)
        return sizes.message_size(self.params, ciphertexts, self.params.top_level, batches, self._scheme(encrypted))

    def response_size(self, count: int, encrypted: bool = True) -> int:
        """The size on the wire of the response for `count` inputs."""
        ciphertexts, batches = self.packing.response_ciphertexts, self.packing.batches(count)
        return sizes.message_size(self.params, ciphertexts, self.response_level, batches, self._scheme(encrypted))

    def tree(self) -> dict[str, Any]:
        """All fields but `plan_id`, as a file holds them."""
        return self.codec.fingerprinted_tree(self)

    def fingerprint(self) -> str:
        """What `plan_id` must be. A client can work it out, so an edited spec cannot pose as the plan's own."""
        return self.codec.plan_id(self)

    def _scheme(self, encrypted: bool) -> Scheme:
        return self.params.scheme if encrypted else CLEAR
