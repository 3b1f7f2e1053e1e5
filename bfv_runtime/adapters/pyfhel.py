"""Pyfhel's objects to our arrays of residues and back.

Pyfhel bundles SEAL 4.1, whose bytes are those of 4.4 but for the version in each header. It refuses a later version.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.adapters.seal import SealContext
from bfv_runtime.adapters.seal_bytes import CIPHERTEXT, COUNT, DATA_OFFSET, HEADER, PARMS_ID, SECRET_OFFSET
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.schemes.geometry import Rotation
from bfv_runtime.schemes.keyswitch import RELINEARISATION
from bfv_runtime.schemes.residues import centred
from fewbits_base.extras import require_extra

require_extra("pyfhel", "running on Pyfhel")

from Pyfhel import PyCtxt, Pyfhel, PyPtxt  # noqa: E402

__all__ = ["UNCOMPRESSED", "PyCtxt", "PyPtxt", "Pyfhel", "PyfhelContext", "context_arguments", "drop_prime"]

UNCOMPRESSED = "none"
"""Pyfhel's default is zstd, which an offline build lacks."""

_MINOR_VERSION_OFFSET = 4
_FIELDS_OFFSET = HEADER.size + PARMS_ID.size
_INNER_HEADER_OFFSET = _FIELDS_OFFSET + CIPHERTEXT.size


def context_arguments(params: BfvParams, t: int) -> dict[str, Any]:
    """The arguments of `Pyfhel.contextGen`. Given only the sizes of the primes, it would pick another order."""
    return {"scheme": "bfv", "n": params.n, "t": t, "sec": 128, "qi": list(params.q)}


class PyfhelContext:
    """A Pyfhel object for one plaintext modulus: `he`, or else a new one with no keys."""

    def __init__(self, params: BfvParams, t: int, he: Pyfhel | None = None) -> None:
        self.params, self.t, self._seal = params, t, SealContext(params, t)
        self.he = Pyfhel(context_arguments(params, t)) if he is None else he

    def encode(self, slots: NDArray[np.int64]) -> PyPtxt:
        """The plaintext of n integers of any size, taken modulo t."""
        return self.he.encodeInt(centred(slots % self.t, self.t))

    def coefficients(self, plaintext: PyPtxt) -> Residues:
        return np.frombuffer(plaintext.to_bytes(UNCOMPRESSED), np.uint64, offset=SECRET_OFFSET)

    def ciphertext(self, residues: Residues) -> PyCtxt:
        """A ciphertext from residues [2, level, n] in coefficient form."""
        raw = self._seal.ciphertext_bytes(residues, ntt_form=False)
        return PyCtxt(pyfhel=self.he, bytestring=_as_version_4_1(raw, [0, _INNER_HEADER_OFFSET]))

    def residues(self, ciphertext: PyCtxt) -> Residues:
        """The residues [2, level, n] of a ciphertext."""
        raw = ciphertext.to_bytes(UNCOMPRESSED)
        return np.frombuffer(raw, np.uint64, offset=DATA_OFFSET).reshape(2, -1, self.params.n)

    def level(self, ciphertext: PyCtxt) -> int:
        """How many primes a ciphertext has. Pyfhel's own `mod_level` counts products instead."""
        words = (ciphertext.sizeof_ciphertext(UNCOMPRESSED) - DATA_OFFSET) // 8
        return int(words // (ciphertext.size() * self.params.n))

    def load_keys(self, keys: Mapping[Rotation, Residues]) -> None:
        """Give `he` our evaluation keys."""
        rotations = {rotation: key for rotation, key in keys.items() if rotation != RELINEARISATION}
        if RELINEARISATION in keys:
            self.he.from_bytes_relin_key(self._table({RELINEARISATION: keys[RELINEARISATION]}, 1))
        if rotations:
            self.he.from_bytes_rotate_key(self._table(rotations, self.params.n))

    def keys_in(self, table: bytes, levels: Mapping[Rotation, int]) -> dict[Rotation, Residues]:
        """The keys named in `levels` that one of Pyfhel's tables of keys holds, each cut down to its level."""
        n, primes, starts, found = self.params.n, len(self.params.q), dict(_digits(table)), {}
        for rotation, level in levels.items():
            if digits := starts.get(self._seal.key_index(rotation)):
                whole = [np.frombuffer(table, np.uint64, 2 * primes * n, at + DATA_OFFSET) for at in digits[:level]]
                found[rotation] = np.reshape(whole, (level, 2, primes, n)).take([*range(level), -1], axis=2)
        return found

    def public_key(self) -> Residues:
        """The residues [2, primes of q, n] of the public key, in NTT form."""
        raw = self.he.to_bytes_public_key(UNCOMPRESSED)
        return np.frombuffer(raw, np.uint64, offset=DATA_OFFSET).reshape(2, -1, self.params.n)

    def keys_fit(self) -> bool:
        """Whether the public key is for these parameters. `he.qi` cannot tell: `load_context` leaves it empty."""
        parms_id: bytes = self.he.to_bytes_public_key(UNCOMPRESSED)[HEADER.size : _FIELDS_OFFSET]
        return parms_id == self._seal.parms_id(len(self.params.q))

    def take_key_pair(self, owner: Pyfhel) -> None:
        """Give `he` the key pair that `owner` has under another plaintext modulus. Only its `parms_id` changes."""
        parms_id = self._seal.parms_id(len(self.params.q))
        for write, read in (
            (owner.to_bytes_public_key, self.he.from_bytes_public_key),
            (owner.to_bytes_secret_key, self.he.from_bytes_secret_key),
        ):
            raw = write(UNCOMPRESSED)
            read(raw[: HEADER.size] + parms_id + raw[_FIELDS_OFFSET:])

    def _table(self, keys: Mapping[Rotation, Residues], places: int) -> bytes:
        raw = self._seal.key_table_bytes(keys, places)
        starts = [start for _, digits in _digits(raw) for start in digits]
        return _as_version_4_1(raw, [0, *starts, *(start + _INNER_HEADER_OFFSET for start in starts)])


def drop_prime(x: PyCtxt) -> None:
    """Drop a ciphertext's last prime. Pyfhel has no public way to, as it skips that for what it has tagged as BFV."""
    x.scheme = "bgv"
    try:
        x._pyfhel.mod_switch_to_next(x)
    finally:
        x.scheme = "bfv"


def _digits(table: bytes) -> Iterator[tuple[int, list[int]]]:
    """Each place of a table of keys that is taken, and the offsets of its key's digits. A digit is a ciphertext."""
    (places,), at = COUNT.unpack_from(table, _FIELDS_OFFSET), _FIELDS_OFFSET + COUNT.size
    for place in range(places):
        (count,), at = COUNT.unpack_from(table, at), at + COUNT.size
        starts = []
        for _ in range(count):
            starts.append(at)
            at += HEADER.unpack_from(table, at)[-1]
        if starts:
            yield place, starts


def _as_version_4_1(raw: bytes, header_offsets: list[int]) -> bytes:
    patched = bytearray(raw)
    for offset in header_offsets:
        patched[offset + _MINOR_VERSION_OFFSET] = 1
    return bytes(patched)
