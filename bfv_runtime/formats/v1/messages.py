"""Evaluation keys, requests and responses as streams of parts. The client spec says what each part must hold."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from bfv_runtime.errors import MessageError, ParameterError
from bfv_runtime.formats.frames import FrameReader, Header, Stream, write_frames
from bfv_runtime.plan import ClientSpec, sizes
from bfv_runtime.plan.messages import EvaluationKeys, Message, Part, Request, Response, part_members
from bfv_runtime.plan.sizes import EAGER_REQUEST_BYTES
from bfv_runtime.schemes.base import residue_widths
from fewbits_base.container import Chunk, Format
from fewbits_base.files import PathLike, as_path, reading

KEYS = Format("evaluation keys", version=1)
REQUEST = Format("request", version=1)
RESPONSE = Format("response", version=1)

M = TypeVar("M", bound=Message)


def keys_chunks(keys: EvaluationKeys) -> Iterator[Chunk]:
    primes, levels = keys.params.basis.key_primes, keys.levels
    parts = ((keys.keys[rotation], residue_widths(primes(levels[rotation]))) for rotation in sorted(levels))
    return write_frames(KEYS, Header(keys.origin, len(keys.keys), keys.nbytes), parts)


def message_chunks(message: Message) -> Iterator[Chunk]:
    header = Header(message.origin, message.count, message.nbytes, message.request_id)
    widths = partial(message.origin.scheme.limb_widths, message.params)
    parts = ((part.residues, widths(part.residues.shape[-2])) for part in message)
    return write_frames(_format(type(message)), header, parts)


def read_keys(stream: Stream, spec: ClientSpec, source: str) -> EvaluationKeys:
    """Evaluation keys for the plan of `spec`. `source` names the stream in errors."""
    reader, params = _open(stream, KEYS, spec, source), spec.params
    header = reader.header
    levels = header.origin.scheme.keys_needed(spec.key_levels)
    if (header.count, header.nbytes) != (len(levels), sizes.keys_size(params, levels.values())):
        raise reader.damaged(f"the plan has {len(levels)} key(s), and its header states another number or size")
    found = {
        rotation: reader.part(params.basis.key_shape(level, params.n), residue_widths(params.basis.key_primes(level)))
        for rotation, level in sorted(levels.items())
    }
    reader.finish()
    keys = EvaluationKeys(header.origin, found, params)
    keys.check(spec)
    return keys


def read_request(stream: Stream, spec: ClientSpec, source: str) -> Request:
    """A request for the plan of `spec`. Up to EAGER_REQUEST_BYTES, it is read and checked here.

    A larger one is read as its parts are asked for: only once, and `stream` must stay open until then.
    """
    return _read(Request, stream, spec, source)


def read_response(stream: Stream, spec: ClientSpec, source: str) -> Response:
    """A response, in the way of `read_request`."""
    return _read(Response, stream, spec, source)


def load_keys(path: PathLike, spec: ClientSpec) -> EvaluationKeys:
    """The evaluation keys in a file, which must be for the plan of `spec`."""
    with reading(path) as stream:
        return read_keys(stream, spec, str(path))


def load_request(path: PathLike, spec: ClientSpec) -> Request:
    """The request in a file, which must be for the plan of `spec`. A large one stays there, and is read by parts."""
    return _load(Request, path, spec)


def load_response(path: PathLike, spec: ClientSpec) -> Response:
    """The response in a file, in the way of `load_request`."""
    return _load(Response, path, spec)


def _format(kind: type[Message]) -> Format:
    return RESPONSE if issubclass(kind, Response) else REQUEST


def _open(stream: Stream, form: Format, spec: ClientSpec, source: str) -> FrameReader:
    if not isinstance(spec, ClientSpec):
        raise ParameterError(f"a {type(spec).__name__} is no client spec; pass plan.client_spec or client.spec")
    reader = FrameReader(stream, form, source)
    reader.header.origin.check_plan(spec.plan_id, source)
    return reader


def _read(
    kind: type[M],
    stream: Stream,
    spec: ClientSpec,
    source: str,
    again: Callable[[Header], Iterable[Part]] | None = None,
) -> M:
    """`again` gives the parts of a large message anew, each time that they are asked for."""
    reader = _open(stream, _format(kind), spec, source)
    header = reader.header
    if header.nbytes != kind.size(spec, header.count, header.origin.scheme):
        raise reader.damaged(f"{header.count:,} input(s) do not take {header.nbytes:,} bytes")
    unread = [_parts(kind, reader, spec)]

    def parts() -> Iterable[Part]:
        if again is not None:
            return again(header)
        if not unread:
            raise MessageError(f"{source} is a stream, and has been read already; send it again")
        return unread.pop()

    found = partial(iter, list(unread.pop())) if header.nbytes <= EAGER_REQUEST_BYTES else parts
    return kind(header.origin, header.count, header.nbytes, found, spec.params, header.request_id)


def _load(kind: type[M], path: PathLike, spec: ClientSpec) -> M:
    def again(header: Header) -> Iterator[Part]:
        with reading(file) as stream:
            reader = FrameReader(stream, _format(kind), str(path))
            if reader.header != header:
                raise MessageError(f"{path} was replaced while it was in use; load it again")
            yield from _parts(kind, reader, spec)

    with reading(path) as stream:
        file = as_path(path).absolute()
        message = _read(kind, stream, spec, str(path), again)
        if (size := os.fstat(stream.fileno()).st_size) != message.nbytes:  # now, and not after hours of work
            fault = "cut short" if size < message.nbytes else "damaged"
            raise MessageError(f"{path} is {fault}: it has {size:,} bytes and not {message.nbytes:,}; copy it again")
        return message


def _parts(kind: type[Message], reader: FrameReader, spec: ClientSpec) -> Iterator[Part]:
    (ciphertexts, level), scheme = kind.extent(spec), reader.header.origin.scheme
    shape, widths = scheme.ciphertext_shape(spec.params, level), scheme.limb_widths(spec.params, level)
    for batch in range(spec.packing.batches(reader.header.count)):
        for modulus in range(len(spec.params.moduli)):
            for index, members in enumerate(part_members(ciphertexts)):
                yield Part(batch, modulus, index, reader.part((len(members), *shape), widths))
    reader.finish()
