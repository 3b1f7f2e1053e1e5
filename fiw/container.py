"""The envelope of our files: a JSON tree whose integer arrays lie beside it, under a version and a checksum.

docs/network-format.md gives the bytes. Nothing in a file is ever executed.
"""

import hashlib
import json
import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from fiw.checks import Integers
from fiw.errors import FileError
from fiw.wide import signed_bits

_MAGIC = b"\x89fewbits"
_PREFIX = struct.Struct("<8s16sIQ")  # magic, kind, version, bytes of JSON
_DIGEST_BYTES = hashlib.sha256().digest_size
_ARRAY = "$array"


@dataclass(frozen=True)
class Format:
    """A kind of file, and the newest version of it that this release knows."""

    kind: str
    version: int


def pack(form: Format, content: Any) -> bytes:
    """Serialise a tree of JSON values and integer arrays."""
    data = bytearray()

    def describe(array: Integers) -> dict[str, Any]:
        width, encoded = _encode(array)
        entry = {"shape": array.shape, "width": width, "offset": len(data)}
        data.extend(encoded)
        return {_ARRAY: entry}

    tree = json.dumps(content, default=describe, sort_keys=True, allow_nan=False).encode()
    body = _PREFIX.pack(_MAGIC, form.kind.encode(), form.version, len(tree)) + tree + data
    return body + hashlib.sha256(body).digest()


def unpack(form: Format, raw: bytes, source: str) -> Any:
    """The tree that `pack` wrote. `source` names the file in errors."""
    if not raw.startswith(_MAGIC):
        raise FileError(f"{source} is not a fewbits file; give a {form.kind} that fewbits saved")
    body, digest = raw[:-_DIGEST_BYTES], raw[-_DIGEST_BYTES:]
    if len(body) < _PREFIX.size or hashlib.sha256(body).digest() != digest:
        raise FileError(f"{source} is damaged or cut short: its checksum does not match; copy or save it again")
    _, kind, version, tree_bytes = _PREFIX.unpack_from(body)
    if (found := kind.rstrip(b"\0").decode("ascii", "replace")) != form.kind:
        raise FileError(f"{source} is a {found!r} file; give a {form.kind} file")
    if version > form.version:
        raise FileError(
            f"{source} has {form.kind} format {version}, and this release reads up to {form.version}; upgrade fewbits"
        )
    data = memoryview(body)[_PREFIX.size + tree_bytes :]
    used = 0

    def restore(entry: dict[str, Any]) -> Any:
        nonlocal used
        if not isinstance(array := entry.get(_ARRAY), dict):
            return entry
        shape, width = array["shape"], array["width"]
        if not all(isinstance(v, int) and v > 0 for v in (*shape, width)) or array["offset"] != used:
            raise ValueError("an array is out of place")
        start, used = used, used + math.prod(shape) * width
        if used > len(data):
            raise ValueError("an array runs past the end")
        return _decode(data[start:used], width).reshape(shape)

    try:
        return json.loads(body[_PREFIX.size : _PREFIX.size + tree_bytes], object_hook=restore)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise FileError(f"{source} is malformed ({error!r}); save it again") from error


def _encode(array: Integers) -> tuple[int, bytes]:
    width = math.ceil(signed_bits(int(array.min()), int(array.max())) / 8)
    if width > 8:
        return width, b"".join(int(v).to_bytes(width, "little", signed=True) for v in array.flat)
    width = 1 << (width - 1).bit_length()
    return width, array.astype(f"<i{width}").tobytes()


def _decode(data: memoryview, width: int) -> Integers:
    if width in (1, 2, 4, 8):
        return np.frombuffer(data, dtype=f"<i{width}")
    values = [int.from_bytes(data[at : at + width], "little", signed=True) for at in range(0, len(data), width)]
    return np.array(values, dtype=object)
