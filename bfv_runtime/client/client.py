"""A client: it makes keys, encrypts inputs and decrypts logits."""

import math
import secrets
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bfv_runtime.client.ciphers import Cipher, NoCipher, SealCipher
from bfv_runtime.client.reals import ClearReals, SealReals, finished, rounded
from bfv_runtime.errors import MessageError, NoiseError, ParameterError, WrapError
from bfv_runtime.formats.secret_keys import SecretKey, key_id, load_secret_key, save_secret_key
from bfv_runtime.plan import ClientSpec
from bfv_runtime.plan.keys import Keys, KeyStream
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
from bfv_runtime.schemes import CLEAR, Params, scheme_of
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.ckks import CkksParams
from fewbits_base.arrays import Integers
from fewbits_base.files import PathLike
from fewbits_base.resources import memory_guard
from fiw.crt import reconstruct

# Not "send it again": a retry would tell the server that decryption failed, and that leaks the key.
_NOT_THE_PLAN = (
    "the server did not run the plan, or the response was altered; "
    "unless you trust the server, keep this from it, and make a new key before you try again"
)

_Reals = SealReals | ClearReals
_within_memory = memory_guard("the client", "use fewer inputs at a time, or ask for a smaller plan")


class Client:
    """Makes a fresh secret key, which leaves this object only by `save`.

    With `backend="clear"` it encrypts nothing, and suits only a server on that back end.
    """

    @_within_memory
    def __init__(self, spec: ClientSpec, backend: str = "native") -> None:
        if not isinstance(spec, ClientSpec):
            raise ParameterError(f"Client() takes a client spec, not a {type(spec).__name__}; pass plan.client_spec")
        if scheme_of(backend, params := spec.params).encrypts:
            self._start(spec, _sealed(params))
        else:
            self._start(spec, ClearReals() if isinstance(params, CkksParams) else NoCipher(params))

    @classmethod
    def with_cipher(cls, spec: ClientSpec, cipher: Cipher) -> Self:
        """A client for BFV whose secret key lies in `cipher`, which may be built on another library."""
        check_takes_ciphers(spec)
        client = cls.__new__(cls)
        client._start(spec, cipher)
        return client

    @classmethod
    @_within_memory
    def load(cls, path: PathLike) -> Self:
        """The client that `save` wrote. Evaluation keys that it made before still serve."""
        (spec, secret), client = load_secret_key(path), cls.__new__(cls)
        client._start(spec, _sealed(spec.params, secret))
        return client

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the secret key and the spec to a file that only its owner can read. Never send that file."""
        if not isinstance(self._cipher, SealCipher | SealReals):
            raise ParameterError("this client has no secret key of SEAL's to save; make it with Client(spec)")
        save_secret_key(SecretKey(self.spec, self._cipher.secret()), path, overwrite)

    @property
    def key_id(self) -> str:
        """The public fingerprint of the secret key, which every message of this client carries."""
        return self._origin.key_id

    @_within_memory
    def evaluation_keys(self) -> Keys:
        """The public keys that the server needs: only those that the plan uses.

        Those for staircases take gigabytes, so they are made one at a time, whenever they are saved, sent or loaded.
        """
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
        found = [[np.zeros((0, len(spec.packing.outputs)), dtype=np.int64)] for _ in range(spec.params.instances)]
        least_bits = spec.params.q_bits
        for instance in found_instances:
            integers, budget_bits = self._decrypted(instance)
            if (least_bits := min(least_bits, budget_bits)) <= 0:
                raise NoiseError(f"the response has no noise budget left: {_NOT_THE_PLAN}")
            found[instance.modulus].append(integers)
        self._measured_bits[response] = least_bits
        joined = [np.concatenate(each) for each in found]
        logits = reconstruct(joined, spec.params.moduli) if spec.finish is None else finished(joined[0], spec.finish)
        if logits is None:
            raise WrapError(f"a logit is outside the proven range: {_NOT_THE_PLAN}")
        self._check_range(logits)
        return logits.astype(spec.logit_dtype)

    def dequantize(self, logits: ArrayLike) -> NDArray[np.float64]:
        """Logits -> floats on the scale of the trained model, as the network's own `dequantize` gives them."""
        return self.spec.output.dequantize(logits)

    def noise_budget_bits(self, response: Response) -> int:
        """How often the noise in `response` could double before a logit is lost. Like the logits, it is private."""
        found_instances = self._instances(response)
        if response in self._measured_bits:
            return self._measured_bits[response]
        return min((self._decrypted(each)[1] for each in found_instances), default=self.spec.params.q_bits)

    def __repr__(self) -> str:
        return f"Client(plan={self._origin.plan_id}, key={self._origin.key_id})"

    def __reduce__(self) -> str:
        raise ParameterError("a client holds a secret key and cannot be copied; send its evaluation_keys() instead")

    def _start(self, spec: ClientSpec, cipher: Cipher | _Reals) -> None:
        name = key_id(cipher.secret()) if isinstance(cipher, SealCipher | SealReals) else secrets.token_hex(8)
        scheme = CLEAR if isinstance(cipher, NoCipher | ClearReals) else spec.params.scheme
        self.spec, self._cipher = spec, cipher
        self._measured_bits: WeakKeyDictionary[Response, int] = WeakKeyDictionary()  # the budgets that decrypt found
        self._origin = Origin(spec.plan_id, name, scheme)

    @cached_property
    def _keys(self) -> Keys:
        spec, cipher = self.spec, self._cipher
        if not isinstance(cipher, _Reals):
            return EvaluationKeys(self._origin, cipher.evaluation_keys(spec.key_levels), spec.bfv)
        assert isinstance(spec.params, CkksParams)
        names = spec.key_names if self._origin.scheme.encrypts else ()
        return KeyStream(self._origin, names, partial(cipher.keys, names), spec.params)

    def _parts(self, inputs: NDArray[np.int64]) -> Iterator[Part]:
        packing, params = self.spec.packing, self.spec.params
        shape = self._origin.scheme.ciphertext_shape(params, params.top_level)
        for batch, start in enumerate(range(0, len(inputs), packing.batch_size)):
            values = inputs[start : start + packing.batch_size]
            for modulus in range(params.instances):
                for index, members in enumerate(part_members(packing.request_ciphertexts)):
                    residues = np.empty((len(members), *shape), dtype=np.uint64)
                    for place, each in enumerate(members):
                        residues[place] = self._encrypted(values, each, modulus)
                    yield Part(batch, modulus, index, residues)

    def _encrypted(self, batch: NDArray[np.int64], ciphertext: int, modulus: int) -> Residues:
        packing, cipher = self.spec.packing, self._cipher
        if isinstance(cipher, _Reals):
            return cipher.encrypt(packing.slots(batch, ciphertext))
        return cipher.encrypt(packing.pack(batch, ciphertext, self.spec.params.moduli[modulus]), modulus)

    def _instances(self, response: Response) -> Iterator[Instance]:
        if not isinstance(response, Response):
            raise MessageError(f"a {type(response).__name__} is no response; pass what server.run() returned")
        self._origin.check(response.origin, "the response")
        params, scheme = self.spec.params, self._origin.scheme
        return (with_ranges_checked(each, params, scheme, "the response") for each in instances(response, self.spec))

    def _decrypted(self, instance: Instance) -> tuple[NDArray[np.int64], int]:
        """An instance's integers [input, logit], and its noise budget."""
        packing, cipher, modulus = self.spec.packing, self._cipher, instance.modulus
        ciphertexts = [each for part in instance.residues for each in part]
        if isinstance(cipher, _Reals):
            return rounded(np.concatenate(list(map(cipher.decrypt, ciphertexts)))[packing.logit_slots(instance.count)])
        budget_bits = min(cipher.noise_budget_bits(each, modulus) for each in ciphertexts)
        slots = [cipher.decrypt(each, modulus) for each in ciphertexts]
        return packing.unpack(slots, instance.count, self.spec.params.moduli[modulus]), budget_bits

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


def check_takes_ciphers(spec: ClientSpec) -> None:
    """Refuse a spec for which no other library can be the client."""
    if isinstance(spec.params, CkksParams):
        raise ParameterError("this plan has staircases, and only Client(spec) makes keys for those; use that")


def _sealed(params: Params, secret: Residues | None = None) -> SealCipher | SealReals:
    return SealReals(params, secret) if isinstance(params, CkksParams) else SealCipher(params, secret)
