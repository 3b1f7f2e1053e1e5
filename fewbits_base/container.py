"""The envelope of our files: a JSON tree whose integer arrays lie beside it, under a version and a checksum.

docs/formats.md gives the bytes. Nothing in a file is ever executed.
"""

import hashlib
import json
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fewbits_base.arrays import Integers, signed_bits
from fewbits_base.errors import FileError
from fewbits_base.records import check_version

Chunk = bytes | memoryview

SIGNATURE = struct.Struct("<8s16sI")
"""How every file of ours starts: the magic, the kind and the version."""

SECRET_KEY = "secret key"
KINDS = (
    "network",
    "approximate net",
    "plan",
    "client spec",
    SECRET_KEY,
    "public key",
    "evaluation keys",
    "request",
    "response",
    "input names",
)

_MAGIC = b"\x89fewbits"
_TREE_BYTES = struct.Struct("<Q")
_TREE_OFFSET = SIGNATURE.size + _TREE_BYTES.size
_DIGEST_BYTES = hashlib.sha256().digest_size
_ARRAY = "$array"


@dataclass(frozen=True)
class Format:
    """A kind of file, and the newest version of it that this release knows."""

    kind: str
    version: int

    @property
    def signature(self) -> bytes:
        return SIGNATURE.pack(_MAGIC, self.kind.encode(), self.version)

    def check(self, head: bytes, source: str) -> None:
        """Refuse a file that starts with `head`, unless it is of this kind and of a version that we read."""
        if not head.startswith(_MAGIC):
            raise FileError(f"{source} is not a fewbits file; give the {self.kind} file that fewbits saved")
        if (found := format_of(head)) is None or not found.version:
            raise FileError(f"{source} is damaged or cut short; copy or save it again")
        if found.kind != self.kind:
            doubt = "" if found.kind in KINDS else ", which is damaged or from a newer release"
            article = "an" if found.kind.startswith(tuple("aeiou")) else "a"
            raise FileError(f"{source} is {article} {found.kind!r} file{doubt}; give the {self.kind} file")
        check_version(self.kind, source, found.version, self.version)


def format_of(head: bytes) -> Format | None:
    """The kind and the version that a file's first bytes claim, if it is one of ours."""
    if len(head) < SIGNATURE.size or not head.startswith(_MAGIC):
        return None
    _, kind, version = SIGNATURE.unpack_from(head)
    return Format(kind.rstrip(b"\0").decode("ascii", "replace"), version)


def pack(form: Format, content: Any) -> bytes:
    """Serialise a tree of JSON values and integer arrays."""
    return b"".join(pieces(form, content))


def pieces(form: Format, content: Any) -> Iterator[Chunk]:
    """What `pack` gives, piece by piece. The last piece is the checksum."""
    arrays: list[Chunk] = []
    used = 0

    def describe(value: Integers | np.generic) -> Any:
        nonlocal used
        if isinstance(value, np.generic):
            return value.item()
        width, encoded = _encode(value)
        arrays.append(encoded)
        start, used = used, used + len(encoded)
        return {_ARRAY: {"shape": value.shape, "width": width, "offset": start}}

    tree = json.dumps(content, default=describe, sort_keys=True, allow_nan=False).encode()
    digest = hashlib.sha256()
    for piece in (form.signature + _TREE_BYTES.pack(len(tree)) + tree, *arrays):
        digest.update(piece)
        yield piece
    yield digest.digest()


def fingerprint(form: Format, content: Any) -> str:
    """The checksum of the file that would hold `content`, in hexadecimal."""
    *_, checksum = pieces(form, content)
    return checksum.hex()


def unpack(form: Format, raw: bytes, source: str) -> Any:
    """The tree that `pack` wrote. `source` names the file in errors."""
    form.check(raw[: SIGNATURE.size], source)
    body = memoryview(raw)[:-_DIGEST_BYTES]
    if len(body) < _TREE_OFFSET or hashlib.sha256(body).digest() != raw[-_DIGEST_BYTES:]:
        raise FileError(f"{source} is damaged or cut short: its checksum does not match; copy or save it again")
    end = _TREE_OFFSET + _TREE_BYTES.unpack_from(body, SIGNATURE.size)[0]
    data = body[end:]
    used = 0

    def restore(entry: dict[str, Any]) -> Any:
        nonlocal used
        if not isinstance(array := entry.get(_ARRAY), dict):
            return entry
        (rows, *row_shape), width = array["shape"], array["width"]
        is_sound = all(type(v) is int and 0 < v <= 2**40 for v in (rows + 1, *row_shape, width))
        if not is_sound or len(row_shape) >= 32 or array["offset"] != used:
            raise ValueError("an array is out of place, or runs past the end")
        start, used = used, used + rows * math.prod(row_shape) * width
        if used > len(data):
            raise ValueError("an array runs past the end")
        return _decode(data[start:used], width).reshape(rows, *row_shape)

    try:
        return json.loads(bytes(body[_TREE_OFFSET:end]), object_hook=restore)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        cause = "its tree is not UTF-8" if isinstance(error, UnicodeError) else repr(error)  # that would quote the file
        raise FileError(f"{source} is malformed ({cause}); save it again") from None


def _encode(array: Integers) -> tuple[int, Chunk]:
    if not array.size:
        return 1, b""
    if array.dtype.kind not in "biu" and not all(isinstance(value, int | np.integer) for value in array.flat):
        raise FileError(f"this format stores arrays of integers only, and not of {array.dtype}; round the values first")
    width = math.ceil(signed_bits(int(array.min()), int(array.max())) / 8)
    if width > 8:
        return width, b"".join(int(v).to_bytes(width, "little", signed=True) for v in array.flat)
    width = 1 << (width - 1).bit_length()
    return width, np.ascontiguousarray(array, dtype=f"<i{width}").reshape(-1).view(np.uint8).data


def _decode(data: memoryview, width: int) -> Integers:
    if width in (1, 2, 4, 8):
        return np.frombuffer(data, dtype=f"<i{width}")
    values = [int.from_bytes(data[at : at + width], "little", signed=True) for at in range(0, len(data), width)]
    return np.array(values, dtype=object)
