"""Kim and Guyot's batch convolution, for networks that are linear throughout.

The input lies in the coefficients of a polynomial, with the B channels of a pixel side by side. One product with a
polynomial of weights then gives a whole output channel, at every B-th coefficient, whatever the kernel's size:

    input   a00 b00 a01 b01 ...      times      w[a, tap] X^-(tap B)  +  w[b, tap] X^-(tap B + 1)  +  ...

PackLWEs (Chen et al.) interleaves the channels again, two ciphertexts at a time. For even e and odd o, and the
automorphism f that turns X^s into -X^s, (e + X^s o) + f(e - X^s o) has twice the coefficients of e at the multiples of
2s, and twice those of o between them. The client divides its input by those factors of two.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.compiler.layouts import power_of_two
from bfv_runtime.compiler.lowering.draft import Draft, Note, Writer, blank_plaintexts
from bfv_runtime.errors import ParameterError
from bfv_runtime.program import Combine, Diagonals, RotateSum
from bfv_runtime.program.packing import EMPTY, Packing
from fewbits_base.arrays import Shape
from fewbits_base.errors import CapacityError
from fiw import layers
from fiw.graph import INPUT
from fiw.network import Network

_MAX_ENTRIES = 2**24  # of the kernel
_MAX_COEFFICIENTS = 2**27  # of all polynomials of weights


@dataclass(frozen=True, eq=False)
class Convolution:
    """A whole network as one convolution."""

    label: str
    pixels: NDArray[np.int64]  # [channel, y, x] -> input value, or EMPTY on the padding
    kernel: NDArray[np.int64]  # [output channel, channel, y, x]
    stride: Shape
    bias: NDArray[np.object_]  # [output channel, y, x]


def as_convolution(net: Network) -> Convolution:
    """Refuses a network with a square. One that is no convolution becomes a dense layer, which is a special one."""
    if squares := [node.name for node in net.nodes if isinstance(node.layer, layers.Square)]:
        raise ParameterError(
            f"{squares[0]}: a square acts on slots, and method='coefficient' keeps values in coefficients; "
            "it takes only networks that are linear throughout, so pick another method"
        )
    label = "+".join(node.name for node in net.nodes if not isinstance(node.layer, layers.Reshape)) or INPUT
    low, size = net.input.range[0], math.prod(net.input.shape)
    pixels, kernel, stride, shape = _composed(net) or (np.arange(size).reshape(-1, 1, 1), _matrix(net), (1, 1), (1, 1))

    # The bias is what is left of the logits of one input.
    corner = np.array(net(np.full((1, *net.input.shape), low)).tolist(), dtype=object).reshape(-1, *shape)
    for y, x in product(*map(range, kernel.shape[2:])):
        inside = (pixels[0, y :: stride[0], x :: stride[1]] != EMPTY)[: shape[0], : shape[1]]
        corner -= low * kernel[:, :, y, x].astype(object).sum(axis=1)[:, None, None] * inside
    return Convolution(label, pixels, kernel, stride, corner)


def coefficient_draft(conv: Convolution, n: int) -> Draft:
    """Raises CapacityError if a channel of the input does not fit a polynomial."""
    (outputs, channels, *_), (_, height, width) = conv.kernel.shape, conv.pixels.shape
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
    polynomials = blank_plaintexts(len(pairs), n, weights)
    polynomials[pair, -exponent % n] = np.where(exponent, -weights, weights)  # X^n = -1
    packed = min(lanes, power_of_two(outputs))
    rows: list[list[tuple[int, int]]] = [[] for _ in range(-(-outputs // packed) * packed)]
    for index, key in enumerate(pairs.tolist()):
        rows[key // groups].append((key % groups, index))
    writer = Writer(groups)
    value = _products(writer, conv.label, 0, list(range(groups)), rows, polynomials)
    for level in range(1, packed.bit_length()):
        value = _interleave(writer, conv.label, value, packed >> level, lanes >> level, n)

    output, y, x = np.indices(conv.bias.shape).reshape(3, -1)
    place = (y * conv.stride[0] * width + x * conv.stride[1]) * lanes + output % packed * (lanes // packed)
    bias = np.zeros((writer.ciphertexts[value], n), dtype=object)
    bias[output // packed, place] = conv.bias.ravel()
    writer.value[conv.label] = writer.bias(conv.label, value, bias)
    writer.notes[conv.label] = Note(f"{len(bias)} ct, coefficients", outputs * groups - len(pairs))
    return writer.finish(conv.label, n, Packing(1, inputs, output // packed * n + place, True, packed))


def _interleave(writer: Writer, label: str, value: int, apart: int, shift: int, n: int) -> int:
    """A level of PackLWEs: each ciphertext takes in the one that is `apart` further on, times X^shift."""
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
    rotation = next(r for r in range(n // 2) if pow(3, r, 2 * n) == n // shift + 1)
    rows = tuple(((2 * i, 0), (2 * i + 1, rotation)) for i in range(count))
    return writer.add(RotateSum(layer=label, sources=(both,), rows=rows))


def _products(
    writer: Writer,
    label: str,
    value: int,
    operands: list[int],
    rows: list[list[tuple[int, int]]],
    polynomials: NDArray[np.int8],
) -> int:
    babies, terms = tuple((source, 0) for source in operands), tuple(map(tuple, rows))
    step = Diagonals(layer=label, sources=(value,), babies=babies, rows=terms, diagonals=polynomials, polynomials=True)
    return writer.add(step)


def _composed(net: Network) -> tuple[NDArray[np.int64], NDArray[np.int64], Shape, Shape] | None:
    """The padded pixels, the kernel, the stride and the output's size, if the layers compose to one convolution."""
    shape, stride, last = net.input.shape, (1, 1), INPUT
    if len(shape) != 3:
        return None
    pixels, kernel = np.arange(math.prod(shape)).reshape(shape), np.eye(shape[0])[:, :, None, None]
    step: Shape
    dilation: Shape
    padding: Shape
    for node in net.nodes:
        layer, given, is_first = node.layer, net.shapes[last], last == INPUT
        if node.inputs != (last,):
            return None
        last = node.name
        if isinstance(layer, layers.Reshape):
            continue
        if isinstance(layer, layers.Dense):
            weight, step, dilation, padding = layer.weight.reshape(-1, *shape), (1, 1), (1, 1), (0, 0, 0, 0)
        elif isinstance(layer, layers.Conv | layers.SumPool) and given == shape:
            weight, step, padding = _full_weight(layer, shape[0]), layer.stride, layer.padding
            dilation = layer.dilation if isinstance(layer, layers.Conv) else (1, 1)
        else:
            return None
        if any(padding) and not is_first:
            return None
        pixels = np.pad(pixels, ((0, 0), padding[:2], padding[2:]), constant_values=EMPTY)
        (dy, dx), (height, width) = np.multiply(stride, dilation), kernel.shape[2:]
        size = (len(weight), kernel.shape[1], height + dy * (weight.shape[2] - 1), width + dx * (weight.shape[3] - 1))
        if math.prod(size) > _MAX_ENTRIES or np.abs(weight).sum(dtype=float) * np.abs(kernel).max() >= 2**52:
            return None
        inner, kernel = kernel, np.zeros(size)
        for y, x in product(*map(range, weight.shape[2:])):
            kernel[:, :, y * dy : y * dy + height, x * dx : x * dx + width] += np.tensordot(
                weight[:, :, y, x], inner, 1
            )
        stride, shape = (stride[0] * step[0], stride[1] * step[1]), (*net.shapes[last], 1, 1)[:3]
    return pixels, kernel.astype(np.int64), stride, shape[1:]


def _full_weight(layer: layers.Conv | layers.SumPool, channels: int) -> NDArray[np.int64]:
    """With zeros between the groups."""
    if isinstance(layer, layers.SumPool):
        return np.eye(channels, dtype=np.int64)[:, :, None, None] * np.ones(layer.kernel, dtype=np.int64)
    outputs, per_group = layer.weight.shape[:2]
    same_group = (np.arange(outputs) // (outputs // layer.groups))[:, None] == np.arange(channels) // per_group
    return np.where(same_group[:, :, None, None], np.tile(layer.weight, (1, layer.groups, 1, 1)), 0)


def _matrix(net: Network) -> NDArray[np.int64]:
    """[logit, input, 1, 1], found by raising each input by one."""
    size = math.prod(net.input.shape)
    if size * max(size, net.outputs) <= _MAX_ENTRIES:
        logits = net(net.input.range[0] + np.eye(size + 1, size, dtype=np.int64).reshape(-1, *net.input.shape))
        if np.abs(matrix := logits[:-1].astype(object) - logits[-1]).max() < 2**62:
            return np.array(matrix.T[:, :, None, None], dtype=np.int64)
    raise CapacityError(
        "these layers make no single convolution, and their matrix is too large for method='coefficient'; "
        "pad only the first layer and use no adds, or pick another method"
    )
