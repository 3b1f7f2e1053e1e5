"""A client: it makes keys, encrypts inputs and decrypts logits."""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bfv_runtime.client.approximate import approximate_logits
from bfv_runtime.client.ciphers import Cipher, HasPublicKey, NoCipher, SealCipher
from bfv_runtime.client.public import PublicClient, public_form
from bfv_runtime.client.reals import ClearReals, SealReals, finished, rounded
from bfv_runtime.client.sender import Sender, within_memory
from bfv_runtime.errors import MessageError, NoiseError, ParameterError, WrapError
from bfv_runtime.formats.public_keys import StoredPublicKey
from bfv_runtime.formats.secret_keys import SecretKey, key_id, load_secret_key, save_secret_key
from bfv_runtime.plan import ClientSpec
from bfv_runtime.plan.keys import Keys, KeyStream
from bfv_runtime.plan.messages import (
    EvaluationKeys,
    Instance,
    Origin,
    PublicKey,
    Request,
    Response,
    check_request,
    instances,
    with_ranges_checked,
)
from bfv_runtime.schemes import CLEAR, Params, scheme_of
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.ckks import CkksParams
from bfv_runtime.schemes.forms import Form
from fewbits_base.arrays import Integers
from fewbits_base.files import PathLike
from fiw.crt import reconstruct

# Not "send it again": a retry would tell the server that decryption failed, and that leaks the key.
_NOT_THE_PLAN = (
    "the server did not run the plan, or the response was altered; "
    "unless you trust the server, keep this from it, and make a new key before you try again"
)

_Reals = SealReals | ClearReals
_OnSeal = SealCipher | SealReals


class Client(Sender):
    """Makes a fresh secret key, which leaves this object only by `save`.

    With `backend="clear"` it encrypts nothing, and suits only a server on that back end.
    """

    @within_memory
    def __init__(self, spec: ClientSpec, backend: str = "native") -> None:
        _check_spec(spec, "Client()")
        if scheme_of(backend, params := spec.params).encrypts:
            self._start(spec, _new_seal_cipher(params))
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
    @within_memory
    def load(cls, path: PathLike) -> Self:
        """The client that `save` wrote. Evaluation keys that it made before still serve."""
        (spec, secret), client = load_secret_key(path), cls.__new__(cls)
        client._start(spec, _new_seal_cipher(spec.params, secret))
        return client

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the secret key and the spec to a file that only its owner can read. Never send that file."""
        save_secret_key(SecretKey(self.spec, self._seal_cipher().secret()), path, overwrite)

    def fits(self, spec: ClientSpec) -> bool:
        """Whether the secret key serves that plan too. It belongs to the ring and its primes, and not to weights."""
        ours, theirs = self.spec.params, spec.params
        return (ours.n, ours.q) == (theirs.n, theirs.q) and (ours == theirs or isinstance(self._cipher, _OnSeal))

    @within_memory
    def for_spec(self, spec: ClientSpec) -> Self:
        """A client with the same secret key, for another plan that it `fits`.

        If that was compiled with `keys_of` this one, the evaluation keys that a server has already serve it too.
        """
        _check_spec(spec, "for_spec()")
        if not self.fits(spec):
            raise ParameterError(
                f"plan {spec.plan_id} has other parameters than this key, which is for plan {self.spec.plan_id}; "
                "make a new key, or compile that plan with keys_of= (--keys-of) this one"
            )
        client, is_same = type(self).__new__(type(self)), spec.params == self.spec.params
        client._start(spec, self._cipher if is_same else _new_seal_cipher(spec.params, self._seal_cipher().secret()))
        client._origin = replace(self._origin, plan_id=spec.plan_id)
        return client

    @within_memory
    def public_client(self) -> PublicClient:
        """A client for devices, which encrypts under a public key and cannot decrypt. This one reads the responses."""
        public_form(self.spec)
        key = self._seal_cipher().seeded_public_key(self.spec.params.top_level)
        return PublicClient(StoredPublicKey(self.spec, self.key_id, key))

    @within_memory
    def evaluation_keys(self) -> Keys:
        """The public keys that the server needs: only those that the plan uses.

        Those under CKKS take gigabytes, so they are made one at a time, whenever they are saved, sent or loaded.
        """
        return self._keys

    @within_memory
    def decrypt(self, response: Response, request: Request | None = None) -> Integers:
        """The exact logits [batch, outputs], as the integer network gives them.

        An approximate plan's are rounded to its precision, and it raises RangeError for inputs that left its ranges.
        With `request`, a response to any other request is refused. An error that depends on the secret key is raised
        only once all the work is done, so that the time does not show it.
        """
        spec, found_instances = self.spec, self._instances(response)
        if request is not None:
            check_request(request)
            response.check_answers(request.request_id, request.count)
        if not spec.exact:
            values = [np.zeros((0, len(spec.packing.outputs))), *map(self._reals, found_instances)]
            return approximate_logits(spec, np.concatenate(values))
        found = [[np.zeros((0, len(spec.packing.outputs)), dtype=np.int64)] for _ in range(spec.params.instances)]
        least_bits = spec.params.q_bits
        for instance in found_instances:
            integers, budget_bits = self._decrypted(instance)
            least_bits = min(least_bits, budget_bits)
            found[instance.modulus].append(integers)
        self._measured_bits[response] = least_bits
        joined, accepted = [np.concatenate(each) for each in found], spec.width.accepted
        if spec.finish is None:
            logits, are_logits = reconstruct(joined, spec.params.moduli), True
        else:
            logits, are_logits = finished(joined[0], spec.finish)
        outside = np.flatnonzero(((logits < accepted.low) | (logits > accepted.high)).any(axis=1))
        result: Integers = logits.clip(accepted.low, accepted.high).astype(spec.logit_dtype)
        if least_bits <= 0:
            raise NoiseError(f"the response has no noise budget left: {_NOT_THE_PLAN}")
        if not are_logits:
            raise WrapError(f"a logit is outside the proven range: {_NOT_THE_PLAN}")
        if len(outside):
            raise self._wrapped(outside)
        return result

    def dequantize(self, logits: ArrayLike) -> NDArray[np.float64]:
        """Logits -> floats on the scale of the trained model, as the network's own `dequantize` gives them."""
        return self.spec.output.dequantize(logits)

    def noise_budget_bits(self, response: Response) -> int:
        """How often the noise in `response` could double before a logit is lost. Like the logits, it is private."""
        if not self.spec.exact:
            raise ParameterError("an approximate plan has no noise budget; see spec.approximation.score_error")
        found_instances = self._instances(response)
        if response in self._measured_bits:
            return self._measured_bits[response]
        return min((self._decrypted(each)[1] for each in found_instances), default=self.spec.params.q_bits)

    def __reduce__(self) -> str:
        raise ParameterError("a client holds a secret key and cannot be copied; send its evaluation_keys() instead")

    def _start(self, spec: ClientSpec, cipher: Cipher | _Reals) -> None:
        name = key_id(cipher.secret()) if isinstance(cipher, _OnSeal) else secrets.token_hex(8)
        scheme = CLEAR if isinstance(cipher, NoCipher | ClearReals) else spec.params.scheme
        self.spec, self._cipher = spec, cipher
        self._measured_bits: WeakKeyDictionary[Response, int] = WeakKeyDictionary()  # the budgets that decrypt found
        self._origin = Origin(spec.plan_id, name, scheme)
        whole = Form() if spec.transport and isinstance(cipher, HasPublicKey) else None
        self._form = spec.request_form if isinstance(cipher, _OnSeal) else whole

    def _seal_cipher(self) -> _OnSeal:
        if not isinstance(self._cipher, _OnSeal):
            raise ParameterError("this client has no secret key of SEAL's to save or share; make it with Client(spec)")
        return self._cipher

    @cached_property
    def _keys(self) -> Keys:
        spec, cipher, public = self.spec, self._cipher, None
        origin = replace(self._origin, plan_id=spec.keys_id)
        if self._form is not None and isinstance(cipher, _OnSeal):
            public = cipher.seeded_public_key(spec.params.public_level)
        elif self._form is not None and isinstance(cipher, HasPublicKey):
            public = PublicKey(cipher.public_key())
        if not isinstance(cipher, _Reals):
            make = cipher.seeded_keys if public and isinstance(cipher, SealCipher) else cipher.evaluation_keys
            return EvaluationKeys(origin, make(spec.key_levels), spec.bfv, public)
        assert isinstance(spec.params, CkksParams)
        names = spec.key_names if origin.scheme.encrypts else ()
        return KeyStream(origin, names, partial(cipher.keys, names), spec.params, public)

    def _encrypt_into(self, ciphertexts: Residues, rows: Iterable[NDArray[np.int64]], modulus: int) -> None:
        cipher = self._cipher
        if isinstance(cipher, SealCipher) and self._form is not None:
            cipher.encrypt_with_masks(rows, modulus, ciphertexts)
            return
        for each, slots in zip(ciphertexts, rows, strict=True):
            if isinstance(cipher, SealReals):
                each[:] = cipher.encrypt_with_mask(slots, each[1])
            else:
                each[:] = cipher.encrypt(slots) if isinstance(cipher, ClearReals) else cipher.encrypt(slots, modulus)

    def _instances(self, response: Response) -> Iterator[Instance]:
        if not isinstance(response, Response):
            raise MessageError(f"a {type(response).__name__} is no response; pass what server.run() returned")
        self._origin.check(response.origin, "the response")
        params, scheme = self.spec.params, self._origin.scheme
        return (with_ranges_checked(each, params, scheme, "the response") for each in instances(response, self.spec))

    def _decrypted(self, instance: Instance) -> tuple[NDArray[np.int64], int]:
        """An instance's integers [input, logit], and its noise budget."""
        packing, cipher, modulus = self.spec.packing, self._cipher, instance.modulus
        if isinstance(cipher, _Reals):
            return rounded(self._reals(instance))
        ciphertexts = [each for part in instance.residues for each in part]
        budget_bits = min(cipher.noise_budget_bits(each, modulus) for each in ciphertexts)
        slots = [cipher.decrypt(each, modulus) for each in ciphertexts]
        return packing.unpack(slots, instance.count, self.spec.params.moduli[modulus]), budget_bits

    def _reals(self, instance: Instance) -> NDArray[np.float64]:
        """What an instance under CKKS holds for each input."""
        assert isinstance(self._cipher, _Reals)
        slots = np.concatenate([self._cipher.decrypt(each) for part in instance.residues for each in part])
        return slots[self.spec.packing.logit_slots(instance.count)]

    def _wrapped(self, outside: NDArray[np.intp]) -> WrapError:
        width = self.spec.width
        if width.proven:
            return WrapError(f"a logit of input {outside[0]} is outside the proven range: {_NOT_THE_PLAN}")
        return WrapError(
            f"{len(outside)} input(s), the first at index {outside[0]}, have logits wider than the "
            f"{width.accepted.bits} bits that width='observed' allows, and may have wrapped; "
            "compile with width='proven', or with more headroom_bits"
        )


def _check_spec(spec: object, call: str) -> None:
    if not isinstance(spec, ClientSpec):
        raise ParameterError(f"{call} takes a client spec, not a {type(spec).__name__}; pass plan.client_spec")


def check_takes_ciphers(spec: ClientSpec) -> None:
    """Refuse a spec for which no other library can be the client."""
    if isinstance(spec.params, CkksParams):
        raise ParameterError(
            "this plan has staircases or is approximate, and only Client(spec) makes keys for it; use that"
        )


def _new_seal_cipher(params: Params, secret: Residues | None = None) -> _OnSeal:
    return SealReals(params, secret) if isinstance(params, CkksParams) else SealCipher(params, secret)
