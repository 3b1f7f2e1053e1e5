"""Exact sizes on the wire, where a residue takes whole bytes, and as few as its prime needs. See docs/formats.md."""

import math
from collections.abc import Iterable

from bfv_runtime.schemes import BFV, Params, Scheme
from bfv_runtime.schemes.base import residue_widths
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.schemes.ckks import RESIDUE_BYTES, SEED_BYTES, CkksParams, KeyName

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


def seeded_keys_size(params: CkksParams, names: Iterable[KeyName]) -> int:
    """The size of CKKS's evaluation keys. Each is two parts: its seed, and the half that the seed does not give."""
    halves = (math.prod(params.half_shape(name)) * RESIDUE_BYTES for name in names)
    return HEADER_BYTES + sum(2 * FRAME_BYTES + SEED_BYTES + half for half in halves)


def message_size(params: Params, ciphertexts: int, level: int, batches: int = 1, scheme: Scheme = BFV) -> int:
    """The size of a request or a response that has that many ciphertexts for each batch and plaintext modulus."""
    polynomials, _, n = scheme.ciphertext_shape(params, level)
    each = polynomials * n * sum(scheme.limb_widths(params, level))
    instance = ciphertexts * each + -(-ciphertexts // PART_CIPHERTEXTS) * FRAME_BYTES
    return HEADER_BYTES + batches * params.instances * instance
