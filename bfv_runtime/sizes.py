"""Exact sizes on the wire, where a residue takes whole bytes, and as few as its prime needs. See docs/formats.md."""

from collections.abc import Iterable

from bfv_runtime.params import BfvParams

HEADER_BYTES = 85
FRAME_BYTES = 24
"""What each part has besides its residues: a length before them, and a checksum after."""

TILE_CIPHERTEXTS = 32
"""The most ciphertexts in one part."""

CLEAR_WIDTHS = (8,)
"""The bytes of a slot in a simulation."""


def residue_widths(primes: Iterable[int]) -> tuple[int, ...]:
    """The bytes of a residue modulo each prime.

    >>> residue_widths([2**48 - 59, 65537])
    (6, 3)
    """
    return tuple(-(-prime.bit_length() // 8) for prime in primes)


def keys_size(params: BfvParams, levels: Iterable[int]) -> int:
    """Evaluation keys, each for ciphertexts up to its level."""
    payloads = (level * 2 * params.n * sum(residue_widths(params.key_primes(level))) for level in levels)
    return HEADER_BYTES + sum(FRAME_BYTES + payload for payload in payloads)


def message_size(params: BfvParams, ciphertexts: int, level: int, batches: int = 1, encrypted: bool = True) -> int:
    """A request or a response that has that many ciphertexts for each batch and plaintext modulus."""
    each = params.n * (2 * sum(residue_widths(params.q[:level])) if encrypted else sum(CLEAR_WIDTHS))
    instance = ciphertexts * each + -(-ciphertexts // TILE_CIPHERTEXTS) * FRAME_BYTES
    return HEADER_BYTES + batches * len(params.moduli) * instance
