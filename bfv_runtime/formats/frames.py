"""A header and a stream of parts, each under a checksum that also covers all that came before it."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from bfv_runtime.errors import MessageError
from bfv_runtime.plan.messages import NO_REQUEST, Origin
from bfv_runtime.plan.sizes import FRAME_BYTES, HEADER_BYTES, header_size
from bfv_runtime.schemes import BFV, CKKS, CLEAR
from bfv_runtime.schemes.forms import Form
from fewbits_base.container import SIGNATURE, Chunk, Format, format_of
from fewbits_base.errors import FileError

_FIELDS = struct.Struct("<8s8s8sBQQ")  # plan, key, request, scheme, count, bytes in all
_FORM = struct.Struct("<BBB")  # from version 2 on: whether it is seeded, and the two trims
_SCHEMES = (CLEAR, BFV, CKKS)  # by their number in a header
_LENGTH = struct.Struct("<Q")
_CHECKSUM_BYTES = FRAME_BYTES - _LENGTH.size
_BLOCK_BYTES = 2**22

SLACK_BYTES = 8
"""The room after the bytes of a part, so that its last residue can be read as a whole word."""

Bytes = NDArray[np.uint8]


class Stream(Protocol):
    """A source of bytes. `read` may give fewer than asked for, and none only at the end. `readinto` is optional."""

    def read(self, size: int, /) -> bytes: ...


@dataclass(frozen=True)
class Header:
    origin: Origin
    count: int  # of inputs, or of keys
    nbytes: int
    request_id: str = NO_REQUEST
    form: Form | None = None  # None in version 1


def write_frames(kind: Format, header: Header, parts: Iterable[Bytes]) -> Iterator[Chunk]:
    """The header, and then each part between its length and its checksum."""
    origin, form = header.origin, header.form
    names = map(bytes.fromhex, (origin.plan_id, origin.key_id, header.request_id))
    head = replace(kind, version=1 if form is None else 2).signature
    head += _FIELDS.pack(*names, _SCHEMES.index(origin.scheme), header.count, header.nbytes)
    head += b"" if form is None else _FORM.pack(form.seeded, *form.trims)
    checksum, written = xxh3_128(head).digest(), header_size(form)
    yield head + checksum
    for part in parts:
        chain = xxh3_128(checksum + (length := _LENGTH.pack(len(part))))
        chain.update(part.data)
        checksum = chain.digest()
        written += FRAME_BYTES + len(part)
        yield from (length, part.data, checksum)
    if written != header.nbytes:
        raise MessageError(f"this {kind.kind} has {written:,} bytes and should have {header.nbytes:,}; make it again")


class FrameReader:
    """Reads the header at once, and then the parts in turn. No size in the stream ever sizes an allocation."""

    def __init__(self, stream: Stream, kind: Format, source: str) -> None:
        self._stream, self._source = stream, source
        self._buffer: Bytes = np.empty(0, dtype=np.uint8)
        raw = self._read_some(HEADER_BYTES).tobytes()
        try:
            kind.check(raw, source)
        except FileError as error:
            raise MessageError(str(error)) from None
        has_form = format_of(raw) != replace(kind, version=1)
        raw += self._read_some(_FORM.size * has_form).tobytes()
        if len(raw) < HEADER_BYTES + _FORM.size * has_form:
            raise self._cut_short()
        self._checksum = raw[-_CHECKSUM_BYTES:]
        plan, key, request, scheme, count, nbytes = _FIELDS.unpack_from(raw, SIGNATURE.size)
        seeded, first, second = _FORM.unpack_from(raw, SIGNATURE.size + _FIELDS.size) if has_form else (0, 0, 0)
        if xxh3_128(raw[:-_CHECKSUM_BYTES]).digest() != self._checksum or scheme >= len(_SCHEMES) or seeded > 1:
            raise self.damaged("the checksum of its header does not match")
        form = Form(bool(seeded), (first, second)) if has_form else None
        self.header = Header(Origin(plan.hex(), key.hex(), _SCHEMES[scheme]), count, nbytes, request.hex(), form)
        self._left_bytes = nbytes - len(raw)

    def part(self, size: int) -> Bytes:
        """The next part, once its checksum is seen to match, and SLACK_BYTES more. It lasts until the next call."""
        chain, stated = self._start_part()
        if stated != size:
            raise self.damaged(f"a part has {stated:,} bytes and not {size:,}")
        found = self._read(size + _CHECKSUM_BYTES)
        chain.update(found[:size])
        self._end_part(chain, found[size:])
        return self._buffer[: size + SLACK_BYTES]

    def skip_parts(self) -> int:
        """Check all remaining parts, which needs no client spec, and count them."""
        count = 0
        while self._left_bytes > 0:
            chain, length = self._start_part()
            for start in range(0, length, _BLOCK_BYTES):
                chain.update(self._read(min(_BLOCK_BYTES, length - start)))
            self._end_part(chain, self._read(_CHECKSUM_BYTES))
            count += 1
        self.finish()
        return count

    def finish(self) -> None:
        """Refuse anything after the last part."""
        if self._left_bytes or self._stream.read(1):
            raise self.damaged(f"it does not end after {self.header.nbytes:,} bytes")

    def damaged(self, cause: str) -> MessageError:
        return MessageError(f"{self._source} is damaged or altered: {cause}; copy or send it again")

    def _cut_short(self) -> MessageError:
        return MessageError(f"{self._source} is cut short; copy or send it again")

    def _start_part(self) -> tuple[xxh3_128, int]:
        length = self._read(_LENGTH.size).tobytes()
        return xxh3_128(self._checksum + length), _LENGTH.unpack(length)[0]

    def _end_part(self, chain: xxh3_128, stated: memoryview) -> None:
        self._checksum = chain.digest()
        if stated != self._checksum:
            raise self.damaged("the checksum of a part does not match")

    def _read(self, size: int) -> memoryview:
        """The next bytes, at the start of a buffer that is reused."""
        if size > self._left_bytes:
            raise self.damaged("a part runs past its end")
        self._left_bytes -= size
        if len(found := self._read_some(size)) < size:
            raise self._cut_short()
        return found

    def _read_some(self, size: int) -> memoryview:
        """The next `size` bytes, or fewer if the stream ends first."""
        if len(self._buffer) < size:
            self._buffer = np.empty(size, dtype=np.uint8)
        view, filled = self._buffer.data[:size], 0
        readinto = getattr(self._stream, "readinto", self._copy_into)
        while filled < len(view) and (count := readinto(view[filled:])):
            filled += count
        return view[:filled]

    def _copy_into(self, view: memoryview) -> int:
        data = self._stream.read(len(view))
        view[: len(data)] = data
        return len(data)
