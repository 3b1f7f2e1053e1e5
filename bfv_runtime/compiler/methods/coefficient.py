"""Kim and Guyot's batch convolution, for networks that are linear throughout.

The input lies in the coefficients of a polynomial, with the B channels of a pixel side by side. One product with a
polynomial of weights then gives a whole output channel, at every B-th coefficient, whatever the kernel's size:

    input   a00 b00 a01 b01 ...      times      w[a, tap] X^-(tap B)  +  w[b, tap] X^-(tap B + 1)  +  ...

PackLWEs (Chen et al.) interleaves the channels again, two ciphertexts at a time. For even e and odd o, and the
automorphism f that turns X^s into -X^s, (e + X^s o) + f(e - X^s o) has twice the coefficients of e at the multiples of
2s, and twice those of o between them. The client divides its input by those factors of two.
"""

import numpy as np

from bfv_runtime.compiler.frontend import Frontend
from bfv_runtime.compiler.frontend.convolution import Convolution
from bfv_runtime.compiler.layouts import power_of_two
from bfv_runtime.compiler.lowering.base import Context
from bfv_runtime.compiler.lowering.draft import Draft, Note, Writer
from bfv_runtime.compiler.methods.base import BaseMethod
from bfv_runtime.program import Combine, Diagonals, RotateSum
from bfv_runtime.program.packing import EMPTY, Packing
from bfv_runtime.schemes.geometry import SlotGeometry
from fewbits_base.arrays import Integers
from fewbits_base.errors import CapacityError

_MAX_COEFFICIENTS = 2**27  # of all polynomials of weights


class Coefficient(BaseMethod):
    takes_batches = product_per_weight = False

    def programs(self, frontend: Frontend, context: Context) -> list[Draft]:
        return [_draft(frontend.convolution, context.geometry)]


def _draft(conv: Convolution, geometry: SlotGeometry) -> Draft:
    """Raises CapacityError if a channel of the input does not fit a polynomial."""
    n, (outputs, channels, *_), (_, height, width) = geometry.degree, conv.kernel.shape, conv.pixels.shape
    lanes = n // max(power_of_two(height * width), 4)  # with fewer pixels, PackLWEs would have to swap the rows
    groups = -(-channels // max(lanes, 1))
    if not lanes or outputs * groups * n > _MAX_COEFFICIENTS:
        raise CapacityError(
            f"{conv.label}: {outputs:,} outputs from {channels:,} channels of {height}x{width} values are too many "
            f"for method='coefficient' at n={n}; pick another method"
        )
    channel, y, x = np.indices(conv.pixels.shape).reshape(3, -1)
    inputs = np.full((groups, n), EMPTY)
    inputs[channel // lanes, (y * width + x) * lanes + channel % lanes] = conv.pixels.ravel()

    output, channel, y, x = np.nonzero(conv.kernel)
    exponent, weights = (y * width + x) * lanes + channel % lanes, conv.kernel[output, channel, y, x]
    pairs, pair = np.unique(output * groups + channel // lanes, return_inverse=True)
    writer, signed = Writer(groups, geometry), np.where(exponent, -weights, weights)  # X^n = -1
    polynomials = writer.plaintexts((len(pairs), n), (pair, -exponent % n), signed)
    packed = min(lanes, power_of_two(outputs))
    rows: list[list[tuple[int, int]]] = [[] for _ in range(-(-outputs // packed) * packed)]
    for index, key in enumerate(pairs.tolist()):
        rows[key // groups].append((key % groups, index))
    value = _products(writer, conv.label, 0, list(range(groups)), rows, polynomials)
    for level in range(1, packed.bit_length()):
        value = _interleave(writer, conv.label, value, packed >> level, lanes >> level)

    output, y, x = np.indices(conv.bias.shape).reshape(3, -1)
    place = (y * conv.stride[0] * width + x * conv.stride[1]) * lanes + output % packed * (lanes // packed)
    bias = np.zeros((writer.ciphertexts[value], n), dtype=object)
    bias[output // packed, place] = conv.bias.ravel()
    writer.value[conv.label] = writer.bias(conv.label, value, bias)
    writer.notes[conv.label] = Note(f"{len(bias)} ct, coefficients", outputs * groups - len(pairs))
    return writer.finish(conv.label, Packing(1, inputs, output // packed * n + place, True, packed))


def _interleave(writer: Writer, label: str, value: int, apart: int, shift: int) -> int:
    """A level of PackLWEs: each ciphertext takes in the one that is `apart` further on, times X^shift."""
    geometry, n = writer.geometry, writer.geometry.degree
    evens = [i for i in range(writer.ciphertexts[value]) if not i & apart]
    monomial, count = (np.arange(n) == shift).astype(np.int8)[None], len(evens)
    odds = _products(writer, label, value, [i + apart for i in evens], [[(i, 0)] for i in range(count)], monomial)
    terms = [
        term
        for i, even in enumerate(evens)
        for row, sign in ((2 * i, 1), (2 * i + 1, -1))
        for term in ((row, even, 1), (row, 2 * count + i, sign))
    ]
    both = writer.add(Combine.of(np.array(terms).T, np.zeros(2 * count, np.int64), label, (value, odds)))
    rotation = next(r for r in range(geometry.row_length) if geometry.galois_element(r) == n // shift + 1)
    rows = tuple(((2 * i, 0), (2 * i + 1, rotation)) for i in range(count))
    return writer.add(RotateSum(layer=label, sources=(both,), rows=rows))


def _products(
    writer: Writer, label: str, value: int, reads: list[int], rows: list[list[tuple[int, int]]], factors: Integers
) -> int:
    """Add a step of sums of products. A term of a row names one of the ciphertexts `reads`, and one of `factors`."""
    babies, terms = tuple((source, 0) for source in reads), tuple(map(tuple, rows))
    step = Diagonals(layer=label, sources=(value,), babies=babies, rows=terms, diagonals=factors, polynomials=True)
    return writer.add(step)
