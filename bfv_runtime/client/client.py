"""A client: it makes keys, encrypts inputs and decrypts logits."""

import math
import secrets
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bfv_runtime.client.ciphers import Cipher, NoCipher, SealCipher
from bfv_runtime.errors import MessageError, NoiseError, ParameterError, WrapError
from bfv_runtime.formats.v1.secret_keys import SecretKey, key_id, load_secret_key, save_secret_key
from bfv_runtime.plan import ClientSpec
from bfv_runtime.plan.messages import (
    EvaluationKeys,
    Instance,
    Origin,
    Part,
    Request,
    Response,
    check_request,
    instances,
    part_members,
    with_ranges_checked,
)
from bfv_runtime.plan.sizes import EAGER_REQUEST_BYTES
from bfv_runtime.schemes import BFV, CLEAR, Scheme, scheme_of
from bfv_runtime.schemes.bfv import BfvParams
from fewbits_base.arrays import Integers
from fewbits_base.files import PathLike
from fewbits_base.resources import memory_guard
from fiw.crt import reconstruct

# Not "send it again": a retry would tell the server that decryption failed, and that leaks the key.
_NOT_THE_PLAN = (
    "the server did not run the plan, or the response was altered; "
    "unless you trust the server, keep this from it, and make a new key before you try again"
)

_CIPHERS: dict[Scheme, Callable[[BfvParams], Cipher]] = {BFV: SealCipher, CLEAR: NoCipher}
_within_memory = memory_guard("the client", "use fewer inputs at a time, or ask for a smaller plan")


class Client:
    """Makes a fresh secret key, which leaves this object only by `save`.

    With `backend="clear"` it encrypts nothing, and suits only a server on that back end.
    """

    @_within_memory
    def __init__(self, spec: ClientSpec, backend: str = "native") -> None:
        if not isinstance(spec, ClientSpec):
            raise ParameterError(f"Client() takes a client spec, not a {type(spec).__name__}; pass plan.client_spec")
        scheme = scheme_of(backend)
        self._start(spec, _CIPHERS[scheme](spec.params), scheme)

    @classmethod
    def with_cipher(cls, spec: ClientSpec, cipher: Cipher) -> Self:
        """A client whose secret key lies in `cipher`, which may be built on another library."""
        client = cls.__new__(cls)
        client._start(spec, cipher, CLEAR if isinstance(cipher, NoCipher) else BFV)
        return client

    @classmethod
    @_within_memory
    def load(cls, path: PathLike) -> Self:
        """The client that `save` wrote. Evaluation keys that it made before still serve."""
        spec, secret = load_secret_key(path)
        return cls.with_cipher(spec, SealCipher(spec.params, secret))

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the secret key and the spec to a file that only its owner can read. Never send that file."""
        if not isinstance(self._cipher, SealCipher):
            raise ParameterError("this client has no secret key of SEAL's to save; make it with Client(spec)")
        save_secret_key(SecretKey(self.spec, self._cipher.secret()), path, overwrite)

    @property
    def key_id(self) -> str:
        """The public fingerprint of the secret key, which every message of this client carries."""
        return self._origin.key_id

    @_within_memory
    def evaluation_keys(self) -> EvaluationKeys:
        """The public keys that the server needs: only those that the plan uses."""
        return self._keys

    def quantize(self, raw: ArrayLike) -> NDArray[np.int64]:
        """Raw inputs -> the integers to encrypt, as the network's own `quantize` gives them."""
        return self.spec.input.quantize(raw)

    @_within_memory
    def encrypt(self, x: ArrayLike) -> Request:
        """A request for any number of integer inputs [batch, *shape]. Bad input is refused here, before any work."""
        spec = self.spec
        inputs = spec.input.check(x).reshape(-1, math.prod(spec.input.shape))
        nbytes = Request.size(spec, len(inputs), self._origin.scheme)
        parts = (
            partial(self._parts, inputs) if nbytes > EAGER_REQUEST_BYTES else partial(iter, list(self._parts(inputs)))
        )
        return Request(self._origin, len(inputs), nbytes, parts, spec.params, request_id=secrets.token_hex(8))

    @_within_memory
    def decrypt(self, response: Response, request: Request | None = None) -> Integers:
        """The exact logits [batch, outputs], as the integer network gives them.

        With `request`, a response to any other request is refused.
        """
        spec, found_instances = self.spec, self._instances(response)
        if request is not None:
            check_request(request)
            response.check_answers(request.request_id, request.count)
        residues = [[np.zeros((0, len(spec.packing.outputs)), dtype=np.int64)] for _ in spec.params.moduli]
        least_bits = spec.params.q_bits
        for instance in found_instances:
            if (least_bits := min(least_bits, self._budget(instance))) <= 0:
                raise NoiseError(f"the response has no noise budget left: {_NOT_THE_PLAN}")
            slots = [self._cipher.decrypt(each, instance.modulus) for part in instance.residues for each in part]
            residues[instance.modulus].append(
                spec.packing.unpack(slots, instance.count, spec.params.moduli[instance.modulus])
            )
        self._measured_bits[response] = least_bits
        logits = reconstruct([np.concatenate(found) for found in residues], spec.params.moduli)
        self._check_range(logits)
        return logits.astype(spec.logit_dtype)

    def dequantize(self, logits: ArrayLike) -> NDArray[np.float64]:
        """Logits -> floats on the scale of the trained model, as the network's own `dequantize` gives them."""
        return self.spec.output.dequantize(logits)

    def noise_budget_bits(self, response: Response) -> int:
        """The least budget that SEAL measures in any ciphertext of `response`. Like the logits, it is private."""
        found_instances = self._instances(response)
        if response in self._measured_bits:
            return self._measured_bits[response]
        return min(map(self._budget, found_instances), default=self.spec.params.q_bits)

    def __repr__(self) -> str:
        return f"Client(plan={self._origin.plan_id}, key={self._origin.key_id})"

    def __reduce__(self) -> str:
        raise ParameterError("a client holds a secret key and cannot be copied; send its evaluation_keys() instead")

    def _start(self, spec: ClientSpec, cipher: Cipher, scheme: Scheme) -> None:
        name = key_id(cipher.secret()) if isinstance(cipher, SealCipher) else secrets.token_hex(8)
        self.spec, self._cipher = spec, cipher
        self._measured_bits: WeakKeyDictionary[Response, int] = WeakKeyDictionary()  # the budgets that decrypt found
        self._origin = Origin(spec.plan_id, name, scheme)

    @cached_property
    def _keys(self) -> EvaluationKeys:
        return EvaluationKeys(self._origin, self._cipher.evaluation_keys(self.spec.key_levels), self.spec.params)

    def _parts(self, inputs: NDArray[np.int64]) -> Iterator[Part]:
        packing, params = self.spec.packing, self.spec.params
        shape = self._origin.scheme.ciphertext_shape(params, params.top_level)
        for batch, start in enumerate(range(0, len(inputs), packing.batch_size)):
            values = inputs[start : start + packing.batch_size]
            for modulus, t in enumerate(params.moduli):
                for index, members in enumerate(part_members(packing.request_ciphertexts)):
                    residues = np.empty((len(members), *shape), dtype=np.uint64)
                    for place, each in enumerate(members):
                        residues[place] = self._cipher.encrypt(packing.pack(values, each, t), modulus)
                    yield Part(batch, modulus, index, residues)

    def _instances(self, response: Response) -> Iterator[Instance]:
        if not isinstance(response, Response):
            raise MessageError(f"a {type(response).__name__} is no response; pass what server.run() returned")
        self._origin.check(response.origin, "the response")
        params, scheme = self.spec.params, self._origin.scheme
        return (with_ranges_checked(each, params, scheme, "the response") for each in instances(response, self.spec))

    def _budget(self, instance: Instance) -> int:
        return min(
            self._cipher.noise_budget_bits(each, instance.modulus) for part in instance.residues for each in part
        )

    def _check_range(self, logits: NDArray[np.object_]) -> None:
        width = self.spec.width
        outside = np.flatnonzero(((logits < width.accepted.low) | (logits > width.accepted.high)).any(axis=1))
        if len(outside) and width.proven:
            raise WrapError(f"a logit of input {outside[0]} is outside the proven range: {_NOT_THE_PLAN}")
        if len(outside):
            raise WrapError(
                f"{len(outside)} input(s), the first at index {outside[0]}, have logits wider than the "
                f"{width.accepted.bits} bits that width='observed' allows, and may have wrapped; "
                "compile with width='proven', or with more headroom_bits"
            )
