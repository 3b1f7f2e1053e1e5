"""What travels between a client and a server. None of it holds a secret key.

Ciphertexts and keys are arrays of residues, which adapters/seal.py turns into SEAL's objects and back without loss.
Each message names its plan and its key, so that a mix-up is refused and never decrypts to a plausible answer.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from bfv_runtime.errors import MessageError
from bfv_runtime.plan.sizes import PART_CIPHERTEXTS, keys_size, message_size
from bfv_runtime.plan.spec import ClientSpec
from bfv_runtime.plan.storage import Saved
from bfv_runtime.schemes import Params
from bfv_runtime.schemes.base import Residues, Scheme
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.schemes.forms import Form
from bfv_runtime.schemes.geometry import Rotation
from bfv_runtime.schemes.seeds import SeededKeys

NO_REQUEST = "0" * 16

Watch = Callable[[str], None]
"""Told the layer's name before each operation of a long run. It ends the run by raising."""


def unwatched(layer: str) -> None:
    """The Watch that does nothing."""


@dataclass(frozen=True)
class Origin:
    """The plan, the key and the scheme that a message belongs to."""

    plan_id: str
    key_id: str
    scheme: Scheme

    def check(self, other: "Origin", what: str) -> None:
        """Refuse `what`, a message that comes from `other`, unless that is this origin."""
        other.check_plan(self.plan_id, what)
        if other.scheme != self.scheme:
            raise MessageError(
                f"{what} is {'encrypted' if other.scheme.encrypts else 'in the clear'}, unlike this side; "
                "for a simulation give backend='clear' to both Client and Server, and otherwise to neither"
            )
        if other.key_id != self.key_id:
            raise MessageError(
                f"{what} is for key {other.key_id} and not for key {self.key_id}; "
                "use one secret key, or one Client, for the evaluation keys, for encrypting and for decrypting"
            )

    def check_keys(self, spec: ClientSpec, what: str) -> None:
        """Refuse `what`, keys that come from here, unless they are for that plan or for the one whose keys it fits."""
        if self.plan_id != spec.keys_id:
            self.check_plan(spec.plan_id, what)

    def check_plan(self, plan_id: str, what: str) -> None:
        """Refuse `what`, a message that comes from here, unless it is for that plan."""
        if self.plan_id != plan_id:
            raise MessageError(
                f"{what} is for plan {self.plan_id} and not for plan {plan_id}; "
                "make the keys from the client spec of the plan that the server runs"
            )


@dataclass(frozen=True, eq=False)
class PublicKey:
    """An encryption of zero, [2, primes, n] in NTT form. It encrypts at the level below its number of primes."""

    residues: Residues = field(repr=False)
    seed: bytes = b""  # that gives its second polynomial, if one does

    @property
    def level(self) -> int:
        return int(self.residues.shape[1]) - 1

    def check(self, params: Params, level: int) -> None:
        check_shape(self.residues, (2, level + 1, params.n), "the public key")
        check_ranges(self.residues, params.public_primes(level), "the public key")
        if not self.residues[1].any(axis=-1).all():
            raise MessageError("the public key hides nothing; make the keys again")


@dataclass(frozen=True, eq=False)
class EvaluationKeys(Saved):
    """The public keys that a plan uses. Each has the shape that `params.basis` gives, in NTT form."""

    origin: Origin
    keys: Mapping[Rotation, Residues] = field(repr=False)
    params: BfvParams = field(repr=False)
    public: PublicKey | None = field(default=None, repr=False)  # which hides responses; keys of version 1 have none

    @property
    def sent(self) -> Mapping[Rotation, Residues]:
        """What travels of each key: both its polynomials, or where a seed gives the second, only the first."""
        if isinstance(self.keys, SeededKeys):
            return {rotation: firsts[:, None] for rotation, firsts in self.keys.firsts.items()}
        return self.keys

    @property
    def form(self) -> Form | None:
        return Form(seeded=isinstance(self.keys, SeededKeys)) if self.public else None

    @property
    def nbytes(self) -> int:
        """The size on the wire."""
        return keys_size(self.params, self.levels.values(), self.form)

    @property
    def levels(self) -> dict[Rotation, int]:
        """The highest level that each key serves."""
        return {rotation: key.shape[2] - len(self.params.basis.special) for rotation, key in self.sent.items()}

    def check(self, spec: ClientSpec) -> None:
        """Refuse keys that are missing or damaged."""
        basis, sent, what = spec.bfv.basis, self.sent, "an evaluation key"
        for rotation, level in self.origin.scheme.keys_needed(spec.key_levels).items():
            digits, polynomials, *rest = basis.key_shape(level, spec.params.n)
            check_shape(sent.get(rotation), (digits, polynomials - isinstance(self.keys, SeededKeys), *rest), what)
            check_ranges(sent[rotation], basis.key_primes(level), what)
        if self.public is not None:
            self.public.check(spec.params, spec.params.public_level)


@dataclass(frozen=True, eq=False)
class Part:
    """Up to PART_CIPHERTEXTS of the ciphertexts of one batch under one plaintext modulus, in the scheme's shape."""

    batch: int
    modulus: int  # an index into the plan's moduli
    index: int  # among the parts of that batch and modulus
    residues: Residues = field(repr=False)
    seed: bytes = field(default=b"", repr=False)  # that gives their second polynomials, in a seeded form


@dataclass(frozen=True, eq=False)
class Message(Saved):
    """A stream of parts for `count` inputs, in the order of batch, modulus and index.

    It can be read more than once, unless it is large and comes from a socket.
    """

    origin: Origin
    count: int
    nbytes: int
    """The size on the wire."""
    parts: Callable[[], Iterable[Part]] = field(repr=False)
    params: Params = field(repr=False)
    request_id: str = NO_REQUEST
    """Drawn at random for each request, and repeated by its response."""
    form: Form | None = field(default=None, repr=False)

    def __iter__(self) -> Iterator[Part]:
        return iter(self.parts())

    @staticmethod
    def extent(spec: ClientSpec) -> tuple[int, int]:
        """The number of ciphertexts for one batch under one modulus, and their level."""
        raise NotImplementedError

    @classmethod
    def size(cls, spec: ClientSpec, count: int, scheme: Scheme, form: Form | None = None) -> int:
        """The size on the wire for `count` inputs."""
        return message_size(spec.params, *cls.extent(spec), spec.packing.batches(count), scheme, form)

    @classmethod
    def most_bytes(cls, spec: ClientSpec, count: int) -> int:
        """The size for `count` inputs in the largest form."""
        return max(cls.size(spec, count, spec.params.scheme, form) for form in (None, Form()))


class Request(Message):
    """Encrypted inputs."""

    @staticmethod
    def extent(spec: ClientSpec) -> tuple[int, int]:
        return spec.packing.request_ciphertexts, spec.params.top_level

    def answered_by(self, parts: list[Part], spec: ClientSpec) -> "Response":
        """The response that holds `parts`, and names this request. It is of version 1 if the request is."""
        form = self.form and (spec.response_form or Form())
        nbytes = Response.size(spec, self.count, self.origin.scheme, form)
        return Response(self.origin, self.count, nbytes, partial(iter, parts), self.params, self.request_id, form)


class Response(Message):
    """Encrypted logits."""

    @staticmethod
    def extent(spec: ClientSpec) -> tuple[int, int]:
        return spec.packing.response_ciphertexts, spec.response_level

    def check_answers(self, request_id: str, count: int) -> None:
        """Refuse a response to any other request than that one, which had `count` inputs."""
        if (self.request_id, self.count) != (request_id, count):
            raise MessageError(
                f"the response answers request {self.request_id} of {self.count:,} input(s), and not request "
                f"{request_id} of {count:,}; give the response and the request that belong together"
            )


@dataclass(frozen=True, eq=False)
class Instance:
    """All ciphertexts of one batch of `count` inputs under one plaintext modulus: the unit of work."""

    batch: int
    modulus: int
    count: int
    residues: list[Residues] = field(repr=False)  # of each part
    watch: Watch = field(default=unwatched, repr=False)

    def parts(self) -> Iterator[Part]:
        return (Part(self.batch, self.modulus, index, residues) for index, residues in enumerate(self.residues))


def check_request(request: object) -> None:
    if not isinstance(request, Request):
        raise MessageError(f"a {type(request).__name__} is no request; pass what client.encrypt() returned")


def part_members(ciphertexts: int) -> list[range]:
    """The ciphertexts of each part of an instance."""
    return [range(at, min(at + PART_CIPHERTEXTS, ciphertexts)) for at in range(0, ciphertexts, PART_CIPHERTEXTS)]


def instances(message: Message, spec: ClientSpec) -> Iterator[Instance]:
    """Read a request or a response, and refuse any part that is missing, out of place or misshapen.

    Whoever takes the residues checks their ranges: the native core does that as it loads them, in the same pass.
    """
    params, scheme = spec.params, message.origin.scheme
    what, (ciphertexts, level) = "response" if isinstance(message, Response) else "request", message.extent(spec)
    stream = iter(message)
    for batch, count in enumerate(spec.packing.batch_sizes(message.count)):
        for modulus in range(params.instances):
            found = []
            for index, members in enumerate(part_members(ciphertexts)):
                part = next(stream, None)
                if part is None or (part.batch, part.modulus, part.index) != (batch, modulus, index):
                    raise MessageError(
                        f"the {what} lacks part {index} of batch {batch}, modulus {modulus}; send it again"
                    )
                check_shape(part.residues, (len(members), *scheme.ciphertext_shape(params, level)), f"the {what}")
                if what == "request" and scheme.any_unmasked(part.residues):
                    raise MessageError("the request holds a ciphertext that hides nothing; encrypt the inputs again")
                found.append(part.residues)
            yield Instance(batch, modulus, count, found)
    if next(stream, None) is not None:
        raise MessageError(f"the {what} has more parts than its {message.count} input(s) need; send it again")


def with_ranges_checked(instance: Instance, params: Params, scheme: Scheme, what: str) -> Instance:
    """`instance`, if each of its residues lies below its modulus."""
    for residues in instance.residues:
        check_ranges(residues, scheme.limb_moduli(params, residues.shape[-2], instance.modulus), what)
    return instance


def check_ranges(residues: Residues, moduli: tuple[int, ...], what: str) -> None:
    """Refuse residues [..., limbs, n] unless those of each limb lie below its modulus."""
    if (residues.max(axis=-1) >= np.array(moduli, dtype=np.uint64)).any():
        raise out_of_range(what)


def out_of_range(what: str) -> MessageError:
    return MessageError(f"{what} is damaged: a residue is not below its modulus; send it again")


def check_shape(residues: object, shape: tuple[int, ...], what: str) -> None:
    if not isinstance(residues, np.ndarray) or residues.dtype != np.uint64 or residues.shape != shape:
        raise MessageError(f"{what} is damaged: it should hold uint64 residues of shape {shape}; send it again")
