"""The layout of SEAL's own serialisation: its headers and fields, and reading residues out of it."""

import math
import struct

import numpy as np

from bfv_runtime.errors import MessageError
from bfv_runtime.schemes.base import Residues, RingParams
from bfv_runtime.schemes.bfv import BfvParams

_MAGIC = 0xA15E
HEADER = struct.Struct("<HBBBBHQ")  # magic, header size, major and minor version, compression, reserved, total size
PARMS_ID = struct.Struct("<4Q")
CIPHERTEXT = struct.Struct("<?QQQdQ")  # NTT form, polynomials, n, primes, scale, correction factor
PLAINTEXT = struct.Struct("<Qd")  # coefficients, scale
COUNT = struct.Struct("<Q")
DATA_OFFSET = 2 * HEADER.size + PARMS_ID.size + CIPHERTEXT.size + COUNT.size
SECRET_OFFSET = 2 * HEADER.size + PARMS_ID.size + PLAINTEXT.size + COUNT.size


def read_ciphertext(raw: bytes, n: int) -> Residues:
    """[2, level, n], from SEAL's bytes for a ciphertext in coefficient form. It is a view of `raw`."""
    level = (len(raw) - DATA_OFFSET) // (16 * n)
    _check_frame(raw, 0, len(raw))
    return _ciphertext_at(raw, 0, (2, level, n), ntt_form=False)


def read_transformed(raw: bytes, primes: int, n: int, scale: float = 1.0) -> Residues:
    """[2, primes, n], from SEAL's bytes for a public key, or for a ciphertext in NTT form."""
    _check_frame(raw, 0, len(raw))
    return _ciphertext_at(raw, 0, (2, primes, n), ntt_form=True, scale=scale)


def read_secret_key(raw: bytes, params: RingParams) -> Residues:
    """[primes of q, n], from SEAL's bytes for a secret key."""
    _check_frame(raw, 0, len(raw))
    return _words_at(raw, SECRET_OFFSET, (len(params.q), params.n))


def secret_key_bytes(parms_id: bytes, residues: Residues) -> bytes:
    """A secret key [primes of q, n] in NTT form, as SEAL serialises it."""
    return framed(parms_id, PLAINTEXT.pack(residues.size, 1.0), framed(COUNT.pack(residues.size), residues.tobytes()))


def ciphertext_bytes(parms_id: bytes, residues: Residues, ntt_form: bool, scale: float = 1.0) -> bytes:
    """A ciphertext as SEAL serialises it."""
    polynomials, primes, n = residues.shape
    fields = CIPHERTEXT.pack(ntt_form, polynomials, n, primes, scale, 1)
    return framed(parms_id, fields, framed(COUNT.pack(residues.size), residues.tobytes()))


def read_lone_key(raw: bytes, params: BfvParams, index: int, level: int) -> Residues:
    """[level, 2, level + 1, n], from SEAL's bytes for a table that holds just one key, at place `index`."""
    shape = (2, len(params.q), params.n)
    start = HEADER.size + PARMS_ID.size + COUNT.size * (2 + index)
    _check_frame(raw, 0, len(raw))
    _expect(raw[start - COUNT.size : start] == COUNT.pack(params.top_level))
    starts = (start + digit * (DATA_OFFSET + 8 * math.prod(shape)) for digit in range(level))
    return np.stack([_ciphertext_at(raw, at, shape, ntt_form=True).take([*range(level), -1], axis=1) for at in starts])


def _ciphertext_at(raw: bytes, start: int, shape: tuple[int, int, int], ntt_form: bool, scale: float = 1.0) -> Residues:
    polynomials, primes, n = shape
    _check_frame(raw, start, DATA_OFFSET + 8 * math.prod(shape))
    _expect(primes > 0)
    fields = CIPHERTEXT.pack(ntt_form, polynomials, n, primes, scale, 1)
    _expect(raw.startswith(fields, start + HEADER.size + PARMS_ID.size))
    return _words_at(raw, start + DATA_OFFSET, shape)


def _words_at(raw: bytes, start: int, shape: tuple[int, ...]) -> Residues:
    """An array of SEAL's, which has a header and a count just before `start`."""
    words, lead = math.prod(shape), HEADER.size + COUNT.size
    _check_frame(raw, start - lead, lead + 8 * words)
    _expect(COUNT.unpack_from(raw, start - COUNT.size) == (words,))
    return np.frombuffer(raw, np.uint64, words, start).reshape(shape)


def _check_frame(raw: bytes, start: int, size: int) -> None:
    """Refuse `raw` unless an uncompressed object of SEAL 4, of `size` bytes, lies at `start`."""
    _expect(size >= HEADER.size and start + size <= len(raw))
    magic, header_size, major, _, compression, _, stated = HEADER.unpack_from(raw, start)
    _expect((magic, header_size, major, compression, stated) == (_MAGIC, HEADER.size, 4, 0, size))


def _expect(condition: bool) -> None:
    if not condition:
        raise MessageError("SEAL gave bytes of a layout that fewbits does not know; install seal-python 4.4")


def framed(*pieces: bytes) -> bytes:
    """`pieces` under the header of format 4.4, which every later SEAL reads too."""
    header = HEADER.pack(_MAGIC, HEADER.size, 4, 4, 0, 0, HEADER.size + sum(map(len, pieces)))
    return b"".join([header, *pieces])
