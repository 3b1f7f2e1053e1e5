"""The part of a plan that a client needs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.plan import sizes
from bfv_runtime.plan.storage import Saved
from bfv_runtime.program.packing import Packing
from bfv_runtime.schemes import CLEAR, Params
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.schemes.ckks import CkksParams, KeyName
from bfv_runtime.schemes.forms import Form, Trims
from bfv_runtime.schemes.geometry import Rotation
from fiw.bounds import Range
from fiw.processing import InputSpec, OutputSpec

ALARM = 0.5
"""From this size on, an approximate plan's alarm flags its input."""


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


@dataclass(frozen=True)
class Approximation:
    """What a client must know of an approximate plan.

    With an alarm, the response has one value more than the logits. It is near 0 unless an input has left a range.
    """

    score_error: float  # the root mean square that is predicted, in the units of the scores
    step: int  # logits are rounded to multiples of this
    input_unit: float  # the integer input for which a slot of the request holds 1
    logit_unit: float  # the logit for which a slot of the response does
    has_alarm: bool

    def rounded(self, logits: NDArray[np.float64], flagged: NDArray[np.bool_]) -> NDArray[np.int64]:
        """The logits as a client gives them, with zeros for the inputs that are flagged."""
        return np.rint(np.where(flagged[:, None], 0, logits) / self.step).astype(np.int64) * self.step


@dataclass(frozen=True)
class Transport:
    """What a plan's noise leaves room for on the wire. Its keys and requests are seeded, and its responses hidden."""

    request_trim: int = 0
    public_trims: Trims | None = (0, 0)  # of a request under the public key; None if the noise has no room for one
    response_trims: Trims = (0, 0)
    flooding_bits: int = 0  # the statistical level to which a response's noise is hidden


@dataclass(frozen=True, eq=False)
class ClientSpec(Saved):
    """All that a client needs in order to make keys, encrypt and decrypt. It holds no weights.

    Its plan sets `program_id`, the fingerprint of the steps and their weights, and `plan_id`. That covers all
    but `transport`, `keys_of` and the look of images, so that a client of version 1, which never sees those, has the
    same plan.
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
    transport: Transport | None = field(default=None, repr=False)  # None in a file of version 1
    keys_of: str = field(default="", repr=False)  # the earlier plan whose keys this one was compiled to fit
    approximation: Approximation | None = None

    @property
    def exact(self) -> bool:
        """Whether the decrypted logits are the network's, bit for bit."""
        return self.approximation is None

    @property
    def outputs(self) -> int:
        """The number of logits for one input."""
        return len(self.packing.outputs) - bool(self.approximation and self.approximation.has_alarm)

    @property
    def keys_id(self) -> str:
        """The fingerprint that evaluation keys carry. Plans that have the same one run on the same keys."""
        return self.keys_of or self.plan_id

    @property
    def request_form(self) -> Form | None:
        """The form of a request under the secret key."""
        return Form(seeded=True, trims=(self.transport.request_trim, 0)) if self.transport else None

    @property
    def response_form(self) -> Form | None:
        """The form of the response to a request that has one."""
        return Form(trims=self.transport.response_trims) if self.transport else None

    @property
    def bfv(self) -> BfvParams:
        """The parameters, for code that only a plan under BFV reaches."""
        assert isinstance(self.params, BfvParams)
        return self.params

    @property
    def key_bytes(self) -> int:
        """The size of the evaluation keys on the wire."""
        if isinstance(self.params, CkksParams):
            return sizes.stream_size(self.params, self.key_names)
        return sizes.keys_size(self.params, self.key_levels.values(), sizes.SEEDED if self.transport else None)

    @property
    def most_key_bytes(self) -> int:
        """The size of the evaluation keys in the largest form that a client may send."""
        if isinstance(self.params, CkksParams):
            return self.key_bytes
        levels = self.key_levels.values()
        return max(sizes.keys_size(self.params, levels, form) for form in (None, Form()))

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
        extent = self.packing.request_ciphertexts, self.params.top_level
        return self._size(extent, count, encrypted, self.request_form)

    def response_size(self, count: int, encrypted: bool = True) -> int:
        """The size on the wire of the response for `count` inputs."""
        extent = self.packing.response_ciphertexts, self.response_level
        return self._size(extent, count, encrypted, self.response_form)

    def tree(self) -> dict[str, Any]:
        """The fields that `plan_id` covers, as a file holds them."""
        return self.codec.fingerprinted_tree(self)

    def fingerprint(self) -> str:
        """What `plan_id` must be. A client can work it out, so an edited spec cannot pose as the plan's own."""
        return self.codec.plan_id(self)

    def _size(self, extent: tuple[int, int], count: int, encrypted: bool, form: Form | None) -> int:
        scheme, form = (self.params.scheme, form) if encrypted else (CLEAR, None)
        return sizes.message_size(self.params, *extent, self.packing.batches(count), scheme, form)
