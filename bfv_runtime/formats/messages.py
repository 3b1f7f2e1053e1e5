"""Requests and responses as streams of parts. The client spec says what each part must hold."""

from collections.abc import Iterator
from functools import partial
from typing import TypeVar

from bfv_runtime.formats import parts
from bfv_runtime.formats.frames import Bytes, FrameReader, Header, Stream, write_frames
from bfv_runtime.formats.sources import Source, load
from bfv_runtime.plan import ClientSpec
from bfv_runtime.plan.messages import Message, Part, Request, Response, part_members
from bfv_runtime.plan.sizes import EAGER_REQUEST_BYTES
from fewbits_base.container import Chunk, Format
from fewbits_base.files import PathLike

REQUEST = Format("request", version=2)
RESPONSE = Format("response", version=2)

M = TypeVar("M", bound=Message)


def message_chunks(message: Message) -> Iterator[Chunk]:
    def packed(part: Part) -> Bytes:
        level, params = part.residues.shape[-2], message.params
        if message.form is None:
            return parts.pack_whole(part.residues, message.origin.scheme.limb_widths(params, level))
        return parts.pack(message.form, params.q[:level], part.seed, part.residues)

    header = Header(message.origin, message.count, message.nbytes, message.request_id, message.form)
    return write_frames(RESPONSE if isinstance(message, Response) else REQUEST, header, map(packed, message))


def read_request(stream: Stream, spec: ClientSpec, source: str) -> Request:
    """A request for the plan of `spec`. Up to EAGER_REQUEST_BYTES, it is read and checked here.

    A larger one is read as its parts are asked for: only once, and `stream` must stay open until then.
    """
    return _read(Request, Source(stream, REQUEST, spec, source))


def read_response(stream: Stream, spec: ClientSpec, source: str) -> Response:
    """A response, in the way of `read_request`."""
    return _read(Response, Source(stream, RESPONSE, spec, source))


def load_request(path: PathLike, spec: ClientSpec) -> Request:
    """The request in a file, which must be for the plan of `spec`. A large one stays there, and is read by parts."""
    return load(partial(_read, Request), path, REQUEST, spec)


def load_response(path: PathLike, spec: ClientSpec) -> Response:
    """The response in a file, in the way of `load_request`."""
    return load(partial(_read, Response), path, RESPONSE, spec)


def _read(kind: type[M], source: Source) -> M:
    reader, spec, header = source.reader, source.spec, source.reader.header
    header.origin.check_plan(spec.plan_id, source.name)
    size = partial(kind.size, spec, header.count, header.origin.scheme)
    if header.nbytes != size(header.form):
        raise reader.damaged(f"{header.count:,} input(s) do not take {header.nbytes:,} bytes")
    read = partial(_parts, kind, spec=spec)
    found = partial(iter, list(read(reader))) if size(None) <= EAGER_REQUEST_BYTES else source.later(read)
    return kind(header.origin, header.count, header.nbytes, found, spec.params, header.request_id, header.form)


def _parts(kind: type[Message], reader: FrameReader, spec: ClientSpec) -> Iterator[Part]:
    (ciphertexts, level), params = kind.extent(spec), spec.params
    scheme, form = reader.header.origin.scheme, reader.header.form
    shape, widths = scheme.ciphertext_shape(params, level), scheme.limb_widths(params, level)
    for batch in range(spec.packing.batches(reader.header.count)):
        for modulus in range(params.instances):
            for index, members in enumerate(part_members(ciphertexts)):
                if form is None:
                    yield Part(batch, modulus, index, parts.read_whole(reader, (len(members), *shape), widths))
                else:
                    seed, residues = parts.read_both(reader, form, params.q[:level], len(members), params.n)
                    yield Part(batch, modulus, index, residues, seed)
    reader.finish()
