"""Exact sizes on the wire. See docs/formats.md."""

from collections.abc import Iterable

from bfv_runtime.schemes import BFV, Params, Scheme
from bfv_runtime.schemes.base import residue_widths
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.schemes.ckks import CkksParams, KeyName
from bfv_runtime.schemes.forms import Form

HEADER_BYTES, FORM_BYTES = 85, 3
FRAME_BYTES = 24
"""What each part has besides its residues: a length before them, and a checksum after."""

PART_CIPHERTEXTS = 32
"""The most ciphertexts in one part."""

EAGER_REQUEST_BYTES = 2**26
"""A request that version 1 holds in so many bytes is made at once. A larger one is encrypted as it is read."""

SEEDED = Form(seeded=True)


def header_size(form: Form | None) -> int:
    return HEADER_BYTES + (form is not None) * FORM_BYTES


def keys_size(params: BfvParams, levels: Iterable[int], form: Form | None = None) -> int:
    """The size of evaluation keys, each for ciphertexts up to its level. With a form, a public key is among them."""
    shapes = [(params.basis.digits(level), params.basis.key_primes(level)) for level in levels]
    if form is not None:
        return _keys_size(params, shapes, form)
    return HEADER_BYTES + sum(FRAME_BYTES + digits * 2 * params.n * sum(residue_widths(q)) for digits, q in shapes)


def stream_size(params: CkksParams, names: Iterable[KeyName]) -> int:
    """The size of CKKS's evaluation keys."""
    return _keys_size(params, [], SEEDED) + sum(FRAME_BYTES + key_size(params, name) for name in names)


def key_size(params: CkksParams, name: KeyName) -> int:
    """The size of one of CKKS's keys."""
    basis = params.basis_of(name)
    return SEEDED.nbytes(basis.digits(name.level), basis.key_primes(name.level), params.n)


def message_size(
    params: Params, ciphertexts: int, level: int, batches: int = 1, scheme: Scheme = BFV, form: Form | None = None
) -> int:
    """The size of a request or a response that has that many ciphertexts for each batch and plaintext modulus."""
    polynomials, _, n = scheme.ciphertext_shape(params, level)
    lead, each = 0, polynomials * n * sum(scheme.limb_widths(params, level))
    if form is not None:
        lead = form.nbytes(0, params.q[:level], n)
        each = form.nbytes(1, params.q[:level], n) - lead
    instance = ciphertexts * each + -(-ciphertexts // PART_CIPHERTEXTS) * (FRAME_BYTES + lead)
    return header_size(form) + batches * params.instances * instance


def _keys_size(params: Params, shapes: list[tuple[int, tuple[int, ...]]], form: Form) -> int:
    parts = [(1, params.public_primes(params.public_level)), *shapes]
    return header_size(form) + sum(FRAME_BYTES + form.nbytes(digits, primes, params.n) for digits, primes in parts)
