"""Give the client a model's first quantiser, with all that comes ahead of it, as the edges of its InputSpec."""

import sys
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fewbits_base.errors import InputError, NetworkError
from fiw.graph import INPUT
from fiw.layers import MAX_STEPS, Reshape, check_size
from fiw.processing import InputSpec
from fiw.real.activations import Activation, Quantiser
from fiw.real.channels import by_channel, regrouped
from fiw.real.floatnet import FloatNet, FloatNode, Floats, ScaleShift
from qat.export.thresholds import Chain, FloatType, Ints, Pointwise, least_where, picked
from qat.importing.inputs import RawInput

_LARGEST = sys.float_info.max
_MOST_EDGES = 2**21


@dataclass(frozen=True)
class FirstQuantiser:
    """The chain from a model's input to node `name`, with an entry for each channel of the input."""

    name: str
    chain: Chain


def first_quantiser(net: FloatNet, dtype: FloatType) -> FirstQuantiser | None:
    """The last quantiser that the input reaches value by value, before it branches or is summed."""
    shapes, readers, source, found = net.shapes, net.readers, INPUT, None
    ops: list[Pointwise] = []
    for node in net.nodes:
        if readers[source] > 1 or not isinstance(node.op, Pointwise | Reshape):
            break
        if not isinstance(node.op, Reshape):
            if (op := picked(node.op, partial(regrouped, old=shapes[node.name], new=net.input_shape))) is None:
                break
            if isinstance(op, Quantiser):
                found = FirstQuantiser(node.name, Chain(tuple(ops), op, dtype))
            ops.append(op)
        source = node.name
    return found


def split(net: FloatNet, first: FirstQuantiser, raw: RawInput) -> tuple[InputSpec, FloatNet]:
    """The spec that does the first quantiser's work, and the rest of the network, on that spec's integers."""
    if raw.input_bits is not None:
        raise InputError(f"{first.name} quantises the input already; leave out input_bits, or remove it")
    chain, real = _from_raw(first, raw)
    names = [node.name for node in net.nodes]
    rest = net.nodes[names.index(first.name) + 1 :]
    nodes = [FloatNode(first.name, real, (INPUT,))]
    if (shape := net.shapes[first.name]) != net.input_shape:
        reshape = next(node.name for node in net.nodes if isinstance(node.op, Reshape))
        nodes.append(FloatNode(reshape, Reshape(shape), (first.name,)))
        rest = tuple(replace(n, inputs=tuple(reshape if i == first.name else i for i in n.inputs)) for n in rest)
    return _spec(first.name, chain, real, raw), FloatNet(net.input_shape, (*nodes, *rest))


def with_own_edges(spec: InputSpec, first: FirstQuantiser, raw: RawInput) -> InputSpec:
    """`spec`, with ties broken as the model's quantiser breaks them, unless it has too many steps."""
    if (steps := spec.range[1] - spec.range[0]) > MAX_STEPS or steps * raw.shape[0] > _MOST_EDGES:
        return spec
    edged = _spec(first.name, *_from_raw(first, raw), raw)
    return replace(spec, range=edged.range, edges=edged.edges)


def _from_raw(first: FirstQuantiser, raw: RawInput) -> tuple[Chain, ScaleShift]:
    """The chain from raw values on, and what makes the model's values of its integers."""
    mean, std = raw.mean_and_std
    chain = first.chain.behind(ScaleShift(1 / std, np.zeros(1))).behind(ScaleShift(np.ones(1), -mean))
    quantiser, signs = chain.quantiser, chain.directions(raw.shape[0])
    zero = np.rint(quantiser.zero_point)
    return chain, ScaleShift(quantiser.scale * signs, quantiser.scale * (zero - quantiser.zero_point))


def _spec(name: str, chain: Chain, real: ScaleShift, raw: RawInput) -> InputSpec:
    channels, zero = raw.shape[0], np.rint(chain.quantiser.zero_point).astype(np.int64)

    def integers(values: Floats) -> Ints:
        """They never fall, and 0 stands for a real zero."""
        result: Ints = (chain.integers(values) - zero[:, None]) * chain.directions(channels)[:, None]
        return result

    widest = np.array([-1, 1]) * float(np.finfo(np.float32).max)
    ends = np.broadcast_to(widest if raw.range is None else np.stack(raw.ends, axis=1), (channels, 2))
    low, high = int(integers(ends).min()), int(integers(ends).max())
    if low == high:
        raise InputError(f"{name} rounds all of input_range to one value; check the range and its units")
    if high - low > MAX_STEPS:
        raise NetworkError(f"{name}: it has {high - low:,} steps and an input takes {MAX_STEPS:,}; use fewer bits")
    levels = np.arange(low, high + 2)
    check_size((channels, len(levels)))
    least, most = (np.full((channels, len(levels)), end) for end in _ordinals(widest))
    edges = _floats(least_where(lambda at: integers(_floats(at)) >= levels, least, most))

    gain, shift = np.ones(channels), np.zeros(channels)
    for op in chain.ops:
        if isinstance(op, ScaleShift):
            gain, shift = gain * op.scale, shift * op.scale + op.shift
    gain = np.where(gain == 0, np.sign(real.scale), gain)
    scale, offset = real.scale / gain, (real.shift - shift) / gain

    # Where the model itself saturates, the range ends where the user says, or else one step past the outer thresholds.
    inner = np.abs(edges) < widest[1]
    if raw.range is not None:
        first, last = ends[:, 0], np.nextafter(ends[:, 1], np.inf)
    elif chain.quantiser.rounding == "sign" or any(isinstance(op, Activation) for op in chain.ops):
        first, last = np.full(channels, -_LARGEST), np.full(channels, _LARGEST)
    else:
        first = edges.min(axis=1, where=inner, initial=_LARGEST) - scale
        last = edges.max(axis=1, where=inner, initial=-_LARGEST) + scale
    first, last = np.where(inner[:, 0], edges[:, 0], first), np.where(inner[:, -1], edges[:, -1], last)
    edges = np.where(inner, edges, np.sign(edges) * _LARGEST).clip(by_channel(first, 2), by_channel(last, 2))
    spec = raw.spec_of((low, high), scale, offset, "refuse" if inner[:, [0, -1]].all() else "clip")
    return replace(spec, edges=tuple(map(tuple, edges[:1] if (edges == edges[0]).all() else edges)))


def _ordinals(values: Floats) -> Ints:
    """Integers in the order of the floats, with no gaps, so that bisection ends on neighbouring floats."""
    return np.asarray(np.sign(values).astype(np.int64) * np.abs(values).view(np.int64))


def _floats(ordinals: Ints) -> Floats:
    return np.asarray(np.sign(ordinals) * np.abs(ordinals).view(np.float64))
