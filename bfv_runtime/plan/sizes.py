"""Exact sizes on the wire, where a residue takes whole bytes, and as few as its prime needs. See docs/formats.md."""

from collections.abc import Iterable

from bfv_runtime.schemes import BFV, Scheme
from bfv_runtime.schemes.base import residue_widths
from bfv_runtime.schemes.bfv import BfvParams

HEADER_BYTES = 85
FRAME_BYTES = 24
"""What each part has besides its residues: a length before them, and a checksum after."""

PART_CIPHERTEXTS = 32
"""The most ciphertexts in one part."""

EAGER_REQUEST_BYTES = 2**26
"""A request up to this size is complete when `encrypt` returns. A larger one is encrypted as it is read."""


def keys_size(params: BfvParams, levels: Iterable[int]) -> int:
    """The size of evaluation keys, each for ciphertexts up to its level."""
    basis = params.basis
    payloads = (basis.digits(level) * 2 * params.n * sum(residue_widths(basis.key_primes(level))) for level in levels)
    return HEADER_BYTES + sum(FRAME_BYTES + payload for payload in payloads)


def message_size(params: BfvParams, ciphertexts: int, level: int, batches: int = 1, scheme: Scheme = BFV) -> int:
    """The size of a request or a response that has that many ciphertexts for each batch and plaintext modulus."""
    polynomials, _, n = scheme.ciphertext_shape(params, level)
    each = polynomials * n * sum(scheme.limb_widths(params, level))
    instance = ciphertexts * each + -(-ciphertexts // PART_CIPHERTEXTS) * FRAME_BYTES
    return HEADER_BYTES + batches * len(params.moduli) * instance
