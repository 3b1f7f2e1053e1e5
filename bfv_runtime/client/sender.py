"""The making of requests, which the holder of a secret key and that of a public key share."""

import math
import secrets
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bfv_runtime.client.approximate import request_slots
from bfv_runtime.client.seeding import fresh_seed
from bfv_runtime.errors import BatchWarning
from bfv_runtime.plan import ClientSpec
from bfv_runtime.plan.messages import Origin, Part, Request, part_members
from bfv_runtime.plan.sizes import EAGER_REQUEST_BYTES
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.forms import Form
from bfv_runtime.schemes.seeds import fill_public_halves
from fewbits_base.resources import memory_guard

within_memory = memory_guard("the client", "use fewer inputs at a time, or ask for a smaller plan")

_WASTEFUL = 512  # times the inputs that a request holds


class Sender(ABC):
    spec: ClientSpec
    _origin: Origin
    _form: Form | None

    @property
    def key_id(self) -> str:
        """The public fingerprint of the secret key, which every message under it carries."""
        return self._origin.key_id

    def quantize(self, raw: ArrayLike) -> NDArray[np.int64]:
        """Raw inputs -> the integers to encrypt, as the network's own `quantize` gives them."""
        return self.spec.input.quantize(raw)

    def request_size(self, count: int) -> int:
        """The size on the wire of what `encrypt` gives for `count` inputs."""
        return Request.size(self.spec, count, self._origin.scheme, self._form)

    @within_memory
    def encrypt(self, x: ArrayLike) -> Request:
        """A request for any number of integer inputs [batch, *shape]. Bad input is refused here, before any work."""
        spec, origin = self.spec, self._origin
        inputs = spec.input.check(x).reshape(-1, math.prod(spec.input.shape))
        count, nbytes = len(inputs), self.request_size(len(inputs))
        if origin.scheme.encrypts and 0 < count * _WASTEFUL <= spec.packing.batch_size:
            warnings.warn(
                f"this plan runs {spec.packing.batch_size:,} inputs at once, so {count} cost(s) as much as that many: "
                f"a request of {nbytes / 1e6:,.1f} MB, and the server's time for all; send more at a time, or use a "
                f"plan compiled with batch_size={count}",
                BatchWarning,
                stacklevel=3,
            )
        is_large = Request.size(spec, count, origin.scheme) > EAGER_REQUEST_BYTES
        parts = partial(self._parts, inputs) if is_large else partial(iter, list(self._parts(inputs)))
        return Request(origin, count, nbytes, parts, spec.params, secrets.token_hex(8), self._form)

    def __repr__(self) -> str:
        mark = "" if self.spec.exact else ", approximate"
        return f"{type(self).__name__}(plan={self._origin.plan_id}, key={self._origin.key_id}{mark})"

    @abstractmethod
    def _encrypt_into(self, ciphertexts: Residues, rows: Iterable[NDArray[np.int64]], modulus: int) -> None:
        """Write a ciphertext for each row of slots. In a seeded form, their second polynomials are there already."""

    def _parts(self, inputs: NDArray[np.int64]) -> Iterator[Part]:
        packing, params = self.spec.packing, self.spec.params
        for batch, start in enumerate(range(0, len(inputs), packing.batch_size)):
            values = inputs[start : start + packing.batch_size]
            for modulus in range(params.instances):
                for index, members in enumerate(part_members(packing.request_ciphertexts)):
                    seed = fresh_seed() if self._form and self._form.seeded else b""
                    yield Part(batch, modulus, index, self._ciphertexts(values, modulus, members, seed), seed)

    def _ciphertexts(self, batch: NDArray[np.int64], modulus: int, members: range, seed: bytes) -> Residues:
        packing, params = self.spec.packing, self.spec.params
        primes, shape = params.q[: params.top_level], self._origin.scheme.ciphertext_shape(params, params.top_level)
        residues = np.empty((len(members), *shape), dtype=np.uint64)
        if seed:
            fill_public_halves(seed, residues, primes)
        rows = (
            packing.pack(batch, each, params.moduli[modulus])
            if params.moduli
            else request_slots(self.spec, batch, each)
            for each in members
        )
        self._encrypt_into(residues, rows, modulus)
        if self._form is not None:
            for each in residues:  # one at a time, which stays in the cache
                self._form.trim(each, primes)
        return residues
