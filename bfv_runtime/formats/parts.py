"""Ciphertexts, or the digits of a key, as the bytes of one part: limb after limb, each a string of bits."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.formats.frames import SLACK_BYTES, Bytes, FrameReader
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.forms import Form
from bfv_runtime.schemes.seeds import SEED_BYTES, fill_public_halves

_Limbs = list[tuple[Residues, int, int]]
"""Views of residues, each with its trim and its bits."""


def pack_whole(residues: Residues, widths: tuple[int, ...]) -> Bytes:
    """[..., primes, n] as version 1 has it, where `widths` gives the bytes of a residue of each prime."""
    return _pack(b"", _whole_limbs(residues, widths))


def read_whole(reader: FrameReader, shape: tuple[int, ...], widths: tuple[int, ...]) -> Residues:
    """The inverse of `pack_whole`, for the next part."""
    residues = np.empty(shape, dtype=np.uint64)
    _read(reader, 0, _whole_limbs(residues, widths))
    return residues


def pack(form: Form, primes: tuple[int, ...], seed: bytes, residues: Residues) -> Bytes:
    """[count, polynomials, primes, n] in a form. One that is seeded reads only the first polynomial."""
    return _pack(seed if form.seeded else b"", _limbs(form, primes, residues))


def read_sent(reader: FrameReader, form: Form, primes: tuple[int, ...], count: int, n: int) -> tuple[bytes, Residues]:
    """The inverse of `pack`, for the next part: the seed if there is one, and the polynomials that were sent."""
    residues = np.empty((count, 1 if form.seeded else 2, len(primes), n), dtype=np.uint64)
    return _read(reader, SEED_BYTES * form.seeded, _limbs(form, primes, residues)), residues


def read_both(reader: FrameReader, form: Form, primes: tuple[int, ...], count: int, n: int) -> tuple[bytes, Residues]:
    """The same, with the polynomials that the seed gives."""
    residues = np.empty((count, 2, len(primes), n), dtype=np.uint64)
    if seed := _read(reader, SEED_BYTES * form.seeded, _limbs(form, primes, residues)):
        fill_public_halves(seed, residues, primes)
    return seed, residues


def _whole_limbs(residues: Residues, widths: tuple[int, ...]) -> _Limbs:
    return [(residues[..., index, :], 0, 8 * width) for index, width in enumerate(widths)]


def _limbs(form: Form, primes: tuple[int, ...], residues: Residues) -> _Limbs:
    return [(residues[:, polynomial, index], trim, bits) for polynomial, index, trim, bits in form.limbs(primes)]


def _size(limbs: _Limbs) -> int:
    return sum(limb.size * bits // 8 for limb, _, bits in limbs)


def _pack(lead: bytes, limbs: _Limbs) -> Bytes:
    data = np.zeros(len(lead) + _size(limbs) + SLACK_BYTES, dtype=np.uint8)
    data[: len(lead)] = list(lead)
    for words, values, trim, shift, _ in _lanes(data, len(lead), limbs):
        bits = values >> trim if trim else values
        words |= bits << shift if shift else bits
    return data[:-SLACK_BYTES]


def _read(reader: FrameReader, lead_bytes: int, limbs: _Limbs) -> bytes:
    data = reader.part(lead_bytes + _size(limbs))
    for words, values, trim, shift, mask in _lanes(data, lead_bytes, limbs):
        np.bitwise_and(words >> shift if shift else words, mask, out=values)
        if trim:
            values <<= trim
    return data[:lead_bytes].tobytes()


def _lanes(data: Bytes, start: int, limbs: _Limbs) -> Iterator[tuple[NDArray[Any], Residues, int, int, int]]:
    """Eight residues fill whole bytes, so every eighth lies at the same shift in words that are evenly spaced."""
    for limb, trim, bits in limbs:
        for lane in range(8):
            values, (offset, shift) = limb[..., lane::8], divmod(lane * bits, 8)
            words = np.ndarray((values.size,), "<u8", data, start + offset, (bits,)).reshape(values.shape)
            yield words, values, trim, shift, 2**bits - 1
        start += limb.size * bits // 8
