"""SEAL's objects to our arrays of residues and back, by way of SEAL's own serialisation.

Our arrays name no plaintext modulus: in SEAL's objects only the 32-byte `parms_id` depends on it. That is why one
key set serves every instance.
"""

import math
import struct
from collections.abc import Mapping

import numpy as np
import seal
from numpy.typing import NDArray

from bfv_runtime.errors import MessageError
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.schemes.geometry import Rotation
from bfv_runtime.schemes.keyswitch import RELINEARISATION
from bfv_runtime.schemes.residues import centred

_MAGIC = 0xA15E
_HEADER = struct.Struct("<HBBBBHQ")  # magic, header size, major and minor version, compression, reserved, total size
_PARMS_ID = struct.Struct("<4Q")
_CIPHERTEXT = struct.Struct("<?QQQdQ")  # NTT form, polynomials, n, primes, scale, correction factor
_PLAINTEXT = struct.Struct("<Qd")  # coefficients, scale
_COUNT = struct.Struct("<Q")
_DATA_OFFSET = 2 * _HEADER.size + _PARMS_ID.size + _CIPHERTEXT.size + _COUNT.size
_SECRET_OFFSET = 2 * _HEADER.size + _PARMS_ID.size + _PLAINTEXT.size + _COUNT.size


class SealContext:
    """SEAL's context for one plaintext modulus, with its own check of 128-bit security left on."""

    def __init__(self, params: BfvParams, t: int) -> None:
        settings = seal.EncryptionParameters(seal.scheme_type.bfv)
        settings.set_poly_modulus_degree(params.n)
        settings.set_coeff_modulus([seal.Modulus(prime) for prime in params.q])
        settings.set_plain_modulus(t)
        self.params, self.context = params, seal.SEALContext(settings, True, seal.sec_level_type.tc128)
        self.t, self.encoder = t, seal.BatchEncoder(self.context)
        self.parms_ids: dict[int, list[int]] = {}  # by the number of primes
        data: seal.ContextData | None = self.context.key_context_data()
        while data is not None:
            self.parms_ids[len(data.parms().coeff_modulus())] = list(data.parms_id())
            data = data.next_context_data()

    def encode(self, slots: NDArray[np.int64]) -> seal.Plaintext:
        """n integers of any size, taken modulo t. SEAL's encoder itself takes only those within t / 2 of zero."""
        is_centred = -(self.t // 2) <= int(slots.min()) and int(slots.max()) <= self.t // 2
        return self.encoder.encode(slots if is_centred else centred(slots % self.t, self.t))

    def ciphertext(self, residues: Residues) -> seal.Ciphertext:
        """From [2, level, n] in coefficient form."""
        return self.context.from_cipher_str(self._ciphertext_bytes(residues, ntt_form=False))

    def residues(self, ciphertext: seal.Ciphertext) -> Residues:
        """To [2, level, n]."""
        return read_ciphertext(ciphertext.to_string(), self.params.n)

    def secret_key(self, key: seal.SecretKey) -> seal.SecretKey:
        """A key of another plaintext modulus, relabelled for this one."""
        return self.secret_key_from(self.secret_residues(key))

    def secret_residues(self, key: seal.SecretKey) -> Residues:
        """To [primes of q, n], in NTT form."""
        return read_secret_key(key.to_string(), self.params)

    def secret_key_from(self, residues: Residues) -> seal.SecretKey:
        """From [primes of q, n], in NTT form."""
        fields = self._id(len(self.params.q)), _PLAINTEXT.pack(residues.size, 1.0)
        return self.context.from_secret_str(_framed(*fields, _framed(_COUNT.pack(residues.size), residues.tobytes())))

    def make_key(self, generator: seal.KeyGenerator, rotation: Rotation, level: int) -> Residues:
        """A new key, cut down to the digits and the primes that ciphertexts up to `level` need."""
        if rotation == RELINEARISATION:
            raw = generator.create_relin_keys().to_string()
        else:
            keys = seal.GaloisKeys()
            generator.create_galois_keys([rotation % (self.params.n // 2)], keys)  # to SEAL, 0 swaps the rows
            raw = keys.to_string()
        return read_lone_key(raw, self.params, self._index(rotation), level)

    def relin_keys(self, keys: Mapping[Rotation, Residues]) -> seal.RelinKeys:
        """The relinearisation key among `keys`, if any."""
        chosen = {rotation: key for rotation, key in keys.items() if rotation == RELINEARISATION}
        return self.context.from_relin_str(self._key_bytes(chosen, len(chosen)))

    def galois_keys(self, keys: Mapping[Rotation, Residues]) -> seal.GaloisKeys:
        """The rotation keys among `keys`."""
        chosen = {rotation: key for rotation, key in keys.items() if rotation != RELINEARISATION}
        return self.context.from_galois_str(self._key_bytes(chosen, self.params.n))

    def _index(self, rotation: Rotation) -> int:
        """The place of a key in SEAL's table."""
        return self.params.geometry.galois_element(rotation) // 2

    def _id(self, primes: int) -> bytes:
        return _PARMS_ID.pack(*self.parms_ids[primes])

    def _ciphertext_bytes(self, residues: Residues, ntt_form: bool) -> bytes:
        polynomials, primes, n = residues.shape
        fields = _CIPHERTEXT.pack(ntt_form, polynomials, n, primes, 1.0, 1)
        return _framed(self._id(primes), fields, _framed(_COUNT.pack(residues.size), residues.tobytes()))

    def _key_bytes(self, keys: Mapping[Rotation, Residues], places: int) -> bytes:
        """What a key was cut down by is filled with zeros: SEAL wants it there, and never reads it at those levels."""
        top, table = self.params.top_level, [[_COUNT.pack(0)] for _ in range(places)]
        for rotation, key in keys.items():
            whole = np.zeros((top, 2, top + 1, self.params.n), dtype=np.uint64)
            whole[: len(key), :, [*range(len(key)), -1]] = key
            table[self._index(rotation)] = [
                _COUNT.pack(top),
                *(self._ciphertext_bytes(d, ntt_form=True) for d in whole),
            ]
        return _framed(self._id(top + 1), _COUNT.pack(places), *(piece for entry in table for piece in entry))


def read_ciphertext(raw: bytes, n: int) -> Residues:
    """[2, level, n], from SEAL's bytes for a ciphertext in coefficient form. It is a view of `raw`."""
    level = (len(raw) - _DATA_OFFSET) // (16 * n)
    _check_frame(raw, 0, len(raw))
    return _ciphertext_at(raw, 0, (2, level, n), ntt_form=False)


def read_secret_key(raw: bytes, params: BfvParams) -> Residues:
    """[primes of q, n], from SEAL's bytes for a secret key."""
    _check_frame(raw, 0, len(raw))
    return _words_at(raw, _SECRET_OFFSET, (len(params.q), params.n))


def read_lone_key(raw: bytes, params: BfvParams, index: int, level: int) -> Residues:
    """[level, 2, level + 1, n], from SEAL's bytes for a table that holds just one key, at place `index`."""
    shape = (2, len(params.q), params.n)
    start = _HEADER.size + _PARMS_ID.size + _COUNT.size * (2 + index)
    _check_frame(raw, 0, len(raw))
    _expect(raw[start - _COUNT.size : start] == _COUNT.pack(params.top_level))
    starts = (start + digit * (_DATA_OFFSET + 8 * math.prod(shape)) for digit in range(level))
    return np.stack([_ciphertext_at(raw, at, shape, ntt_form=True).take([*range(level), -1], axis=1) for at in starts])


def _ciphertext_at(raw: bytes, start: int, shape: tuple[int, int, int], ntt_form: bool) -> Residues:
    polynomials, primes, n = shape
    _check_frame(raw, start, _DATA_OFFSET + 8 * math.prod(shape))
    _expect(primes > 0)
    fields = _CIPHERTEXT.pack(ntt_form, polynomials, n, primes, 1.0, 1)
    _expect(raw.startswith(fields, start + _HEADER.size + _PARMS_ID.size))
    return _words_at(raw, start + _DATA_OFFSET, shape)


def _words_at(raw: bytes, start: int, shape: tuple[int, ...]) -> Residues:
    """An array of SEAL's, which has a header and a count just before `start`."""
    words, lead = math.prod(shape), _HEADER.size + _COUNT.size
    _check_frame(raw, start - lead, lead + 8 * words)
    _expect(_COUNT.unpack_from(raw, start - _COUNT.size) == (words,))
    return np.frombuffer(raw, np.uint64, words, start).reshape(shape)


def _check_frame(raw: bytes, start: int, size: int) -> None:
    """That an uncompressed object of SEAL 4, of `size` bytes, lies at `start`."""
    _expect(size >= _HEADER.size and start + size <= len(raw))
    magic, header_size, major, _, compression, _, stated = _HEADER.unpack_from(raw, start)
    _expect((magic, header_size, major, compression, stated) == (_MAGIC, _HEADER.size, 4, 0, size))


def _expect(condition: bool) -> None:
    if not condition:
        raise MessageError("SEAL gave bytes of a layout that fewbits does not know; install seal-python 4.4")


def _framed(*pieces: bytes) -> bytes:
    """Under the header of format 4.4, which every later SEAL reads too."""
    header = _HEADER.pack(_MAGIC, _HEADER.size, 4, 4, 0, 0, _HEADER.size + sum(map(len, pieces)))
    return b"".join([header, *pieces])
