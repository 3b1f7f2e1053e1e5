"""A header and a stream of parts, each under a checksum that also covers all that came before it."""

import math
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from bfv_runtime.errors import MessageError
from bfv_runtime.plan.messages import NO_REQUEST, Origin
from bfv_runtime.plan.sizes import FRAME_BYTES, HEADER_BYTES
from bfv_runtime.schemes import BFV, CKKS, CLEAR
from bfv_runtime.schemes.base import Residues
from fewbits_base.container import SIGNATURE, Chunk, Format
from fewbits_base.errors import FileError

_FIELDS = struct.Struct("<8s8s8sBQQ")  # plan, key, request, scheme, count, bytes in all
_SCHEMES = (CLEAR, BFV, CKKS)  # by their number in a header
_LENGTH = struct.Struct("<Q")
_CHECKSUM_BYTES = FRAME_BYTES - _LENGTH.size
_BLOCK_BYTES = 2**22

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


def write_frames(form: Format, header: Header, parts: Iterable[tuple[Residues, tuple[int, ...]]]) -> Iterator[Chunk]:
    """One chunk for the header, and one for each part: its residues, and the bytes that those of each prime take."""
    origin = header.origin
    names = map(bytes.fromhex, (origin.plan_id, origin.key_id, header.request_id))
    head = form.signature + _FIELDS.pack(*names, _SCHEMES.index(origin.scheme), header.count, header.nbytes)
    checksum, written = xxh3_128(head).digest(), HEADER_BYTES
    yield head + checksum
    for residues, widths in parts:
        length = residues[..., 0, :].size * sum(widths)
        frame = np.empty(FRAME_BYTES + length, dtype=np.uint8)
        _LENGTH.pack_into(frame.data, 0, length)
        _pack(residues, widths, frame[_LENGTH.size :])
        chain = xxh3_128(checksum)
        chain.update(frame[:-_CHECKSUM_BYTES].data)
        frame.data[-_CHECKSUM_BYTES:] = checksum = chain.digest()
        written += len(frame)
        yield frame.data
    if written != header.nbytes:
        raise MessageError(f"this {form.kind} has {written:,} bytes and should have {header.nbytes:,}; make it again")


class FrameReader:
    """Reads the header at once, and then the parts in turn. No size in the stream ever sizes an allocation."""

    def __init__(self, stream: Stream, form: Format, source: str) -> None:
        self._stream, self._source = stream, source
        self._buffer: Bytes = np.empty(0, dtype=np.uint8)
        raw = self._read_some(HEADER_BYTES).tobytes()
        try:
            form.check(raw, source)
        except FileError as error:
            raise MessageError(str(error)) from None
        if len(raw) < HEADER_BYTES:
            raise self._cut_short()
        self._checksum = raw[-_CHECKSUM_BYTES:]
        plan, key, request, scheme, count, nbytes = _FIELDS.unpack_from(raw, SIGNATURE.size)
        if xxh3_128(raw[:-_CHECKSUM_BYTES]).digest() != self._checksum or scheme >= len(_SCHEMES):
            raise self.damaged("the checksum of its header does not match")
        self.header = Header(Origin(plan.hex(), key.hex(), _SCHEMES[scheme]), count, nbytes, request.hex())
        self._left_bytes = nbytes - HEADER_BYTES

    def part(self, shape: tuple[int, ...], widths: tuple[int, ...]) -> Residues:
        """The next part, [..., primes, n], once its checksum is seen to match. `widths` has the bytes of each prime."""
        count = math.prod(shape) // len(widths)
        chain, stated = self._start_part()
        if stated != count * sum(widths):
            raise self.damaged(f"a part has {stated:,} bytes and not {count * sum(widths):,}")
        residues = np.empty(shape, dtype=np.uint64)
        for prime, width in enumerate(widths):
            chain.update(self._read(count * width))
            limbs = residues[..., prime, :]
            np.bitwise_and(_spaced(self._buffer, 0, limbs.shape, 8, width), np.uint64(2 ** (8 * width) - 1), out=limbs)
        self._end_part(chain)
        return residues

    def skip_parts(self) -> int:
        """Check all remaining parts, which needs no client spec, and count them."""
        count = 0
        while self._left_bytes > 0:
            chain, length = self._start_part()
            for start in range(0, length, _BLOCK_BYTES):
                chain.update(self._read(min(_BLOCK_BYTES, length - start)))
            self._end_part(chain)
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

    def _end_part(self, chain: xxh3_128) -> None:
        self._checksum = chain.digest()
        if self._read(_CHECKSUM_BYTES) != self._checksum:
            raise self.damaged("the checksum of a part does not match")

    def _read(self, size: int) -> memoryview:
        """The next bytes, at the start of a buffer that is reused. It has room for a whole word at its last residue."""
        if size > self._left_bytes:
            raise self.damaged("a part runs past its end")
        self._left_bytes -= size
        if len(found := self._read_some(size)) < size:
            raise self._cut_short()
        return found

    def _read_some(self, size: int) -> memoryview:
        """The next `size` bytes, or fewer if the stream ends first."""
        if len(self._buffer) < size + 8:
            self._buffer = np.empty(size + 8, dtype=np.uint8)
        view, filled = self._buffer.data[:size], 0
        readinto = getattr(self._stream, "readinto", self._copy_into)
        while filled < len(view) and (count := readinto(view[filled:])):
            filled += count
        return view[:filled]

    def _copy_into(self, view: memoryview) -> int:
        data = self._stream.read(len(view))
        view[: len(data)] = data
        return len(data)


def _pack(residues: Residues, widths: tuple[int, ...], out: Bytes) -> None:
    """Prime after prime, the low bytes of each residue. They move as pieces of 8, 4, 2 and 1 bytes."""
    start = 0
    for prime, width in enumerate(widths):
        limbs, done = residues[..., prime, :], 0
        for size in (8, 4, 2, 1):
            if width & size:
                pieces = _spaced(out, start + done, limbs.shape, size, width)
                np.copyto(pieces, limbs >> np.uint64(8 * done) if done else limbs, casting="unsafe")
                done += size
        start += limbs.size * width


def _spaced(data: Bytes, start: int, shape: tuple[int, ...], size: int, step: int) -> NDArray[Any]:
    """A view of integers of `size` bytes, one at every `step` bytes from `start`."""
    return np.ndarray((math.prod(shape),), f"<u{size}", data, start, (step,)).reshape(shape)
