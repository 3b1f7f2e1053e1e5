"""What travels between a client and a server. None of it holds a secret key.

Ciphertexts and keys are arrays of residues, which seal_format.py turns into SEAL's objects and back without loss.
Each message names its plan and its key, so that a mix-up is refused and never decrypts to a plausible answer.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.errors import MessageError
from bfv_runtime.params import BfvParams
from bfv_runtime.plan import ClientSpec
from bfv_runtime.program import Rotation
from bfv_runtime.sizes import TILE_CIPHERTEXTS, keys_size
from bfv_runtime.storage import Saved

Residues = NDArray[np.uint64]

NO_REQUEST = "0" * 16


@dataclass(frozen=True)
class Origin:
    """The plan and the key that a message belongs to. `encrypted` is False in a simulation on clear slots."""

    plan_id: str
    key_id: str
    encrypted: bool

    def check(self, other: "Origin", what: str) -> None:
        """Refuse `what`, a message that comes from `other`, unless that is this origin."""
        other.check_plan(self.plan_id, what)
        if other.encrypted != self.encrypted:
            raise MessageError(
                f"{what} is {'encrypted' if other.encrypted else 'in the clear'}, unlike this side; "
                "for a simulation give backend='clear' to both Client and Server, and otherwise to neither"
            )
        if other.key_id != self.key_id:
            raise MessageError(
                f"{what} is for key {other.key_id} and not for key {self.key_id}; "
                "use one secret key, or one Client, for the evaluation keys, for encrypting and for decrypting"
            )

    def check_plan(self, plan_id: str, what: str) -> None:
        """Refuse `what`, a message that comes from here, unless it is for that plan."""
        if self.plan_id != plan_id:
            raise MessageError(
                f"{what} is for plan {self.plan_id} and not for plan {plan_id}; "
                "make the keys from the client spec of the plan that the server runs"
            )


@dataclass(frozen=True, eq=False)
class EvaluationKeys(Saved):
    """The public keys that a plan uses. A key for level l is [l digits, 2, l + 1 primes, n], in NTT form."""

    origin: Origin
    keys: dict[Rotation, Residues] = field(repr=False)
    params: BfvParams = field(repr=False)

    @property
    def nbytes(self) -> int:
        """The size on the wire."""
        return keys_size(self.params, map(len, self.keys.values()))

    def check(self, spec: ClientSpec) -> None:
        """Refuse keys that are missing or damaged."""
        for rotation, level in spec.key_levels.items() if self.origin.encrypted else ():
            shape = (level, 2, level + 1, spec.params.n)
            _check_shape(self.keys.get(rotation), shape, "an evaluation key")
            _check_ranges(self.keys[rotation], spec.params.key_primes(level), "an evaluation key")


@dataclass(frozen=True, eq=False)
class Part:
    """A tile of the ciphertexts of one batch under one plaintext modulus.

    `residues` is [ciphertexts, 2, level, n] in coefficient form. In a simulation it is [ciphertexts, 1, 1, n] slots.
    """

    batch: int
    modulus: int  # an index into the plan's moduli
    tile: int
    residues: Residues = field(repr=False)


@dataclass(frozen=True, eq=False)
class Message(Saved):
    """A stream of parts for `count` inputs, in the order of batch, modulus and tile.

    It can be read more than once, unless it is large and comes from a socket.
    """

    origin: Origin
    count: int
    nbytes: int
    """The size on the wire."""
    parts: Callable[[], Iterable[Part]] = field(repr=False)
    params: BfvParams = field(repr=False)
    request_id: str = NO_REQUEST
    """Drawn at random for each request, and repeated by its response."""

    def __iter__(self) -> Iterator[Part]:
        return iter(self.parts())

    @staticmethod
    def extent(spec: ClientSpec) -> tuple[int, int]:
        """The number of ciphertexts for one batch under one modulus, and their level."""
        raise NotImplementedError


class Request(Message):
    """Encrypted inputs."""

    @staticmethod
    def extent(spec: ClientSpec) -> tuple[int, int]:
        return spec.packing.request_ciphertexts, spec.params.top_level

    def answered_by(self, parts: list[Part], spec: ClientSpec) -> "Response":
        """The response that holds `parts`, and names this request."""
        nbytes = spec.response_size(self.count, self.origin.encrypted)
        return Response(self.origin, self.count, nbytes, parts.copy, self.params, self.request_id)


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
    tiles: list[Residues] = field(repr=False)

    def parts(self) -> Iterator[Part]:
        return (Part(self.batch, self.modulus, tile, residues) for tile, residues in enumerate(self.tiles))


def tiles(ciphertexts: int) -> list[range]:
    """The ciphertexts of each tile."""
    return [range(at, min(at + TILE_CIPHERTEXTS, ciphertexts)) for at in range(0, ciphertexts, TILE_CIPHERTEXTS)]


def ciphertext_shape(spec: ClientSpec, level: int, encrypted: bool) -> tuple[int, int, int]:
    """The shape of one ciphertext's residues."""
    return (2, level, spec.params.n) if encrypted else (1, 1, spec.params.n)


def instances(message: Message, spec: ClientSpec, check_ranges: bool = True) -> Iterator[Instance]:
    """Read a request or a response, and refuse any part that is missing, out of place or damaged.

    Without `check_ranges`, whoever takes the residues must see that each is below its modulus.
    """
    params, packing, encrypted = spec.params, spec.packing, message.origin.encrypted
    what, (ciphertexts, level) = "response" if isinstance(message, Response) else "request", message.extent(spec)
    stream = iter(message)
    for batch, count in enumerate(packing.batch_sizes(message.count)):
        for modulus, t in enumerate(params.moduli):
            found = []
            for tile, members in enumerate(tiles(ciphertexts)):
                part = next(stream, None)
                if part is None or (part.batch, part.modulus, part.tile) != (batch, modulus, tile):
                    raise MessageError(
                        f"the {what} lacks tile {tile} of batch {batch}, modulus {modulus}; send it again"
                    )
                shape = (len(members), *ciphertext_shape(spec, level, encrypted))
                _check_shape(part.residues, shape, f"the {what}")
                if check_ranges:
                    _check_ranges(part.residues, params.q[:level] if encrypted else (t,), f"the {what}")
                if encrypted and what == "request" and not all(c1[0, 0] or c1.any() for c1 in part.residues[:, 1]):
                    raise MessageError("the request holds a ciphertext that hides nothing; encrypt the inputs again")
                found.append(part.residues)
            yield Instance(batch, modulus, count, found)
    if next(stream, None) is not None:
        raise MessageError(f"the {what} has more parts than its {message.count} input(s) need; send it again")


def out_of_range(what: str) -> MessageError:
    return MessageError(f"{what} is damaged: a residue is not below its modulus; send it again")


def _check_shape(residues: object, shape: tuple[int, ...], what: str) -> None:
    if not isinstance(residues, np.ndarray) or residues.dtype != np.uint64 or residues.shape != shape:
        raise MessageError(f"{what} is damaged: it should hold uint64 residues of shape {shape}; send it again")


def _check_ranges(residues: Residues, primes: tuple[int, ...], what: str) -> None:
    if (residues.max(axis=-1) >= np.array(primes, dtype=np.uint64)).any():
        raise out_of_range(what)
