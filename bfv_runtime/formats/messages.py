"""Evaluation keys, requests and responses as streams of parts. The client spec says what each part must hold."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from bfv_runtime.errors import MessageError, ParameterError
from bfv_runtime.formats.frames import FrameReader, Header, Stream, write_frames
from bfv_runtime.formats.v2.keys import key_parts, keys_in
from bfv_runtime.plan import ClientSpec, sizes
from bfv_runtime.plan.keys import Keys, KeyStream
from bfv_runtime.plan.messages import EvaluationKeys, Message, Part, Request, Response, part_members
from bfv_runtime.plan.sizes import EAGER_REQUEST_BYTES
from bfv_runtime.schemes import CLEAR, Params
from bfv_runtime.schemes.base import residue_widths
from bfv_runtime.schemes.ckks import CkksParams
from fewbits_base.container import Chunk, Format
from fewbits_base.files import PathLike, as_path, reading

KEYS = Format("evaluation keys", version=2)
REQUEST = Format("request", version=2)
RESPONSE = Format("response", version=2)

M = TypeVar("M", bound=Message)
T = TypeVar("T")


def keys_chunks(keys: Keys) -> Iterator[Chunk]:
    form = _oldest(KEYS, keys.params)
    if isinstance(keys, KeyStream):
        return write_frames(form, Header(keys.origin, len(keys.names), keys.nbytes), key_parts(keys))
    primes, levels = keys.params.basis.key_primes, keys.levels
    parts = ((keys.keys[rotation], residue_widths(primes(levels[rotation]))) for rotation in sorted(levels))
    return write_frames(form, Header(keys.origin, len(keys.keys), keys.nbytes), parts)


def message_chunks(message: Message) -> Iterator[Chunk]:
    header = Header(message.origin, message.count, message.nbytes, message.request_id)
    widths = partial(message.origin.scheme.limb_widths, message.params)
    parts = ((part.residues, widths(part.residues.shape[-2])) for part in message)
    return write_frames(_oldest(_format(type(message)), message.params), header, parts)


def read_keys(stream: Stream, spec: ClientSpec, source: str) -> Keys:
    """Evaluation keys for the plan of `spec`. `source` names the stream in errors.

    Those for staircases are read as a server loads them: only once, and `stream` must stay open until then.
    """
    return _read_keys(_Source(stream, KEYS, spec, source))


def read_request(stream: Stream, spec: ClientSpec, source: str) -> Request:
    """A request for the plan of `spec`. Up to EAGER_REQUEST_BYTES, it is read and checked here.

    A larger one is read as its parts are asked for: only once, and `stream` must stay open until then.
    """
    return _read(Request, _Source(stream, REQUEST, spec, source))


def read_response(stream: Stream, spec: ClientSpec, source: str) -> Response:
    """A response, in the way of `read_request`."""
    return _read(Response, _Source(stream, RESPONSE, spec, source))


def load_keys(path: PathLike, spec: ClientSpec) -> Keys:
    """The evaluation keys in a file, which must be for the plan of `spec`. Those for staircases stay there."""
    return _load(_read_keys, path, KEYS, spec)


def load_request(path: PathLike, spec: ClientSpec) -> Request:
    """The request in a file, which must be for the plan of `spec`. A large one stays there, and is read by parts."""
    return _load(partial(_read, Request), path, REQUEST, spec)


def load_response(path: PathLike, spec: ClientSpec) -> Response:
    """The response in a file, in the way of `load_request`."""
    return _load(partial(_read, Response), path, RESPONSE, spec)


class _Source:
    """A stream whose header has been read. If it is that of `file`, its parts can be read more than once."""

    def __init__(self, stream: Stream, form: Format, spec: ClientSpec, name: str, file: PathLike | None = None) -> None:
        if not isinstance(spec, ClientSpec):
            raise ParameterError(f"a {type(spec).__name__} is no client spec; pass plan.client_spec or client.spec")
        self.reader, self.spec, self._form, self._name = FrameReader(stream, form, name), spec, form, name
        self._file = None if file is None else as_path(file).absolute()
        self.reader.header.origin.check_plan(spec.plan_id, name)
        if self.reader.header.origin.scheme not in (CLEAR, spec.params.scheme):
            raise self.reader.damaged("its header names another scheme than the plan's")

    def later(self, read: Callable[[FrameReader], Iterator[T]]) -> Callable[[], Iterable[T]]:
        """What gives the items of `read` when they are asked for."""
        unread = [self.reader]

        def once() -> Iterator[T]:
            if not unread:
                raise MessageError(f"{self._name} is a stream, and has been read already; send it again")
            return read(unread.pop())

        def again(file: PathLike) -> Iterator[T]:
            with reading(file) as stream:
                reader = FrameReader(stream, self._form, self._name)
                if reader.header != self.reader.header:
                    raise MessageError(f"{self._name} was replaced while it was in use; load it again")
                yield from read(reader)

        return once if self._file is None else partial(again, self._file)


def _oldest(form: Format, params: Params) -> Format:
    return form if isinstance(params, CkksParams) else replace(form, version=1)


def _format(kind: type[Message]) -> Format:
    return RESPONSE if issubclass(kind, Response) else REQUEST


def _load(read: Callable[[_Source], T], path: PathLike, form: Format, spec: ClientSpec) -> T:
    with reading(path) as stream:
        item = read(source := _Source(stream, form, spec, str(path), path))
        size, nbytes = os.fstat(stream.fileno()).st_size, source.reader.header.nbytes
        if size != nbytes:  # now, and not after hours of work
            fault = "cut short" if size < nbytes else "damaged"
            raise MessageError(f"{path} is {fault}: it has {size:,} bytes and not {nbytes:,}; copy it again")
        return item


def _read_keys(source: _Source) -> Keys:
    reader, spec, params = source.reader, source.spec, source.spec.params
    origin = reader.header.origin

    def check_header(count: int, nbytes: int) -> None:
        if (reader.header.count, reader.header.nbytes) != (count, nbytes):
            raise reader.damaged(f"the plan has {count} key(s), and its header states another number or size")

    if isinstance(params, CkksParams):
        names = spec.key_names if origin.scheme.encrypts else ()
        check_header(len(names), sizes.seeded_keys_size(params, names))
        return KeyStream(origin, names, source.later(partial(keys_in, params=params, names=names)), params)
    levels = origin.scheme.keys_needed(spec.key_levels)
    check_header(len(levels), sizes.keys_size(params, levels.values()))
    found = {
        rotation: reader.part(params.basis.key_shape(level, params.n), residue_widths(params.basis.key_primes(level)))
        for rotation, level in sorted(levels.items())
    }
    reader.finish()
    keys = EvaluationKeys(origin, found, params)
    keys.check(spec)
    return keys


def _read(kind: type[M], source: _Source) -> M:
    reader, spec, header = source.reader, source.spec, source.reader.header
    if header.nbytes != kind.size(spec, header.count, header.origin.scheme):
        raise reader.damaged(f"{header.count:,} input(s) do not take {header.nbytes:,} bytes")
    read = partial(_parts, kind, spec=spec)
    parts = partial(iter, list(read(reader))) if header.nbytes <= EAGER_REQUEST_BYTES else source.later(read)
    return kind(header.origin, header.count, header.nbytes, parts, spec.params, header.request_id)


def _parts(kind: type[Message], reader: FrameReader, spec: ClientSpec) -> Iterator[Part]:
    (ciphertexts, level), scheme = kind.extent(spec), reader.header.origin.scheme
    shape, widths = scheme.ciphertext_shape(spec.params, level), scheme.limb_widths(spec.params, level)
    for batch in range(spec.packing.batches(reader.header.count)):
        for modulus in range(spec.params.instances):
            for index, members in enumerate(part_members(ciphertexts)):
                yield Part(batch, modulus, index, reader.part((len(members), *shape), widths))
    reader.finish()
