"""Export a network with quantised activations, so that the integer network gives those very activations.

Scales and shifts stay real until a quantiser takes them into its thresholds. Integer multipliers appear only where
values of unequal scales are summed: in an add, or in a layer that reads channels of unequal scales.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from fewbits_base.errors import NetworkError, WidthError
from fiw.graph import INPUT, Node
from fiw.layers import MAX_THRESHOLD, Add, Concat, MaxPool, Reshape, Shortcut, Staircase
from fiw.real.activations import RELU, Activation, Quantiser
from fiw.real.channels import by_channel, by_input, regrouped, response
from fiw.real.floatnet import FloatNet, FloatNode, FloatPool, Floats, Quadratic, ScaleShift, Weighted
from fiw.real.formula import Formula
from qat.export.builder import Builder, Exact, fits
from qat.export.lowering import Precision, Rounder, input_tensor, whole_weights
from qat.export.scaled import Scaled, common_scale, exact, rounded
from qat.export.thresholds import Chain, FloatType, Ints, has_ties, staircase

NO_QUANTISER = "no quantiser follows it, so its outputs are no integers; put one behind it, as QuantReLU has"

_NOISE_BITS = 21  # scales that agree to this many bits differ only by float32's rounding
_FINE_BITS = 26  # the precision of multipliers that stand in for a ratio which is no simple fraction
_SIMPLE = 255  # the most that the lesser term of a simple fraction is


@dataclass(frozen=True)
class Lowered:
    """The integer nodes, and their output: one scale and one shift for all logits.

    `uneven` names the layers that sum values whose scales are in no simple ratio, and so have long multipliers.
    `tied` names the quantisers whose sums often lie right on a step, where a float model's own errors decide.
    """

    nodes: tuple[Node, ...]
    output: Scaled
    offset: float
    uneven: tuple[str, ...]
    tied: tuple[str, ...]


def lower_staircases(net: FloatNet, input_range: tuple[int, int], precision: Precision, dtype: FloatType) -> Lowered:
    """The integer form of a network whose every Quadratic is a plain square. `dtype` is that of its arithmetic."""
    rounder = Rounder(Builder(net.input_shape, (node.name for node in net.nodes)), precision)
    lowering = _Lowering(net, rounder, input_tensor(net, input_range), dtype)
    for node in net.nodes:  # no chain passes through these, and taking them in order keeps the recursion shallow
        if isinstance(node.op, Weighted | FloatPool | Add | Quadratic):
            lowering.value(node.name)
    x = rounder.levelled(lowering.value(net.output))
    offset = x.shift[0] if (x.shift == x.shift[0]).all() else Fraction(0)
    x = rounder.centred(replace(x, shift=x.shift - offset), net.output)
    uneven, tied = (tuple(dict.fromkeys(names)) for names in (lowering.uneven, lowering.tied))
    return Lowered(rounder.builder.finish(), x, float(offset), uneven, tied)


def unquantised(net: FloatNet) -> list[str]:
    """The activations whose values are summed, or end the network, before a quantiser has rounded them."""
    nodes = {node.name: node for node in net.nodes}
    summed = {net.output}
    for node in reversed(net.nodes):
        if isinstance(node.op, Weighted | FloatPool | Add | Quadratic | Shortcut) or (
            node.name in summed and not isinstance(node.op, Quantiser)
        ):
            summed.update(node.inputs)
    found = (node for node in net.nodes if isinstance(node.op, Activation) and node.name in summed)
    return [node.name for node in found if not _as_quantiser(node, nodes)]


def _as_quantiser(node: FloatNode, nodes: dict[str, FloatNode]) -> Quantiser | None:
    """The node as a quantiser. A ReLU right behind one keeps the values on its steps, so it counts as one too."""
    if isinstance(node.op, Quantiser):
        return node.op
    source = nodes[node.inputs[0]].op if node.op == RELU and node.inputs[0] in nodes else None
    if isinstance(source, Quantiser) and not (source.zero_point % 1).any():
        high = np.maximum(source.high - source.zero_point, 0)
        return Quantiser(source.scale, np.zeros(1), np.zeros(1), high)
    return None


class _Lowering:
    """Builds each node's integers when they are first needed, so that those inside a chain are never built."""

    def __init__(self, net: FloatNet, rounder: Rounder, start: Scaled, dtype: FloatType) -> None:
        self._nodes, self._shapes, self._readers = {node.name: node for node in net.nodes}, net.shapes, net.readers
        self._rounder, self._builder, self._dtype = rounder, rounder.builder, dtype
        self._values = {INPUT: start}
        self.uneven: list[str] = []
        self.tied: list[str] = []

    def value(self, name: str) -> Scaled:
        if name not in self._values:
            x = self._lowered(self._nodes[name])
            self._values[name] = replace(x, private=x.private and self._readers[name] <= 1)
        return self._values[name]

    def _lowered(self, node: FloatNode) -> Scaled:
        name, op = node.name, node.op
        if quantiser := _as_quantiser(node, self._nodes):
            return self._through(node.inputs[0], Chain((), quantiser, self._dtype), name)
        x, *others = map(self.value, node.inputs)
        if isinstance(op, MaxPool | Reshape):  # a chain may pass through it, and read the same integers
            x = replace(x, private=False)
        match op:
            case Weighted():
                return self._weighted(name, op, x)
            case Add():
                return self._add(name, x, *others)
            case MaxPool():
                return self._max_pool(name, op, x, np.ones(len(x.scale), dtype=np.int64))
            case Concat():
                return self._concat(name, [x, *others])
            case Shortcut():
                return self._shortcut(name, op, x)
            case Reshape():
                return self._reshape(name, op, x)
            case ScaleShift() | FloatPool() | Quadratic():
                return self._rounder.apply(node, x)
            case Activation() | Quantiser() | Formula():
                raise NetworkError(f"{name}: {NO_QUANTISER}")
            case _:
                assert_never(op)

    def _through(self, source: str, chain: Chain, name: str) -> Scaled:
        """What `chain`, which ends in node `name`, makes of node `source`.

        The chain grows backwards as far as an accumulator. On its way it overtakes max pools, which then compare a few
        levels in place of wide sums. It stops at integers that other nodes read too, where a small table will do.
        """
        node = self._nodes.get(source)
        if node is None or (self._readers[source] > 1 and self._is_rounded(source)):
            return self._staircase(name, source, chain)
        op, first, shape = node.op, node.inputs[0], self._shapes[source]
        if isinstance(op, ScaleShift | Activation | Quantiser):
            return self._through(first, chain.behind(op), name)
        if isinstance(op, MaxPool):
            x = self._through(first, chain, name)
            return self._max_pool(source, op, x, chain.directions(shape[0]))
        if isinstance(op, Reshape) and (
            moved := chain.for_channels(lambda v: regrouped(v, shape, self._shapes[first]))
        ):
            return self._reshape(source, op, self._through(first, moved, name))
        if isinstance(op, Concat):
            return self._concat(source, list(self._branches(node, chain, name)))
        return self._staircase(name, source, chain)

    def _branches(self, concat: FloatNode, chain: Chain, name: str) -> Iterator[Scaled]:
        start = 0
        for source in concat.inputs:
            channels = np.arange(start, start := start + self._shapes[source][0])
            own = chain.for_channels(partial(np.take, indices=channels))
            assert own is not None
            yield self._through(source, own, name)

    def _is_rounded(self, name: str) -> bool:
        """Whether a node gives a quantiser's values, at most pooled or rearranged."""
        if (node := self._nodes.get(name)) is None or _as_quantiser(node, self._nodes):
            return True
        return isinstance(node.op, MaxPool | Reshape | Concat) and all(map(self._is_rounded, node.inputs))

    def _has_float_errors(self, name: str) -> NDArray[np.bool_]:
        """For each channel, whether a float model errs in this node's sums. Multiples of a power of two sum exactly."""
        node = self._nodes.get(name)
        summed = self.value(node.inputs[0] if node and isinstance(node.op, FloatPool) else name)
        mantissas, _ = np.frexp(summed.scale.astype(np.float64))
        return np.asarray((np.abs(mantissas) != 0.5) & (not self._is_rounded(name)))

    def _unused(self, name: str) -> str:
        """A node's own name, unless it is built already for another chain."""
        return self._builder.name_after(name, "again") if name in self._builder.shapes else name

    def _staircase(self, name: str, source: str, chain: Chain) -> Scaled:
        x = self.value(source)
        if max(-x.low.min(), x.high.max()) > MAX_THRESHOLD:
            raise WidthError(f"{name}: its input can pass 2^60; use fewer bits, or remove a square before it")
        channels, low, high = len(x.scale), x.low.astype(np.int64), x.high.astype(np.int64)
        gain, bias = (by_channel(values.astype(np.float64), 2) for values in (x.scale, x.shift))
        zero = np.rint(chain.quantiser.zero_point)  # the level 0 then stands for a real zero, as padding needs

        def level(sums: Ints | Floats) -> Ints:
            return chain.integers(sums * gain + bias) - zero.astype(np.int64)[:, None]

        try:
            found = staircase(level, low, high)
        except NetworkError as error:
            raise NetworkError(f"{name}: {error}") from None
        if (has_ties(level, found, low, high) & self._has_float_errors(source)).any():
            self.tied.append(name)
        scale = exact(chain.quantiser.scale, channels)
        shift = scale * exact(zero - chain.quantiser.zero_point, channels)
        if line := _as_line(found, low, high):
            slope, intercept = line
            return replace(x, scale=scale * slope, shift=shift + scale * intercept, private=False)
        common = math.gcd(*found.levels.ravel().tolist()) or 1
        levels = found.levels // common
        node = self._builder.add(self._unused(name), Staircase(found.thresholds, levels), x.node)
        return Scaled(node, scale * common, shift, levels.min(axis=1).astype(object), levels.max(axis=1).astype(object))

    def _weighted(self, name: str, op: Weighted, x: Scaled) -> Scaled:
        if any(op.padding):
            centred = self._rounder.centred(x, name) if x.shift.any() else x
            if centred.span.max() > _SIMPLE * x.span.max():
                self.uneven.append(name)
            x = centred.padded()
        if op.step is None:
            weight, scale = self._rounder.quantised(name, op, x)
            left_out = x.shift + x.scale * x.low * (x.span == 0) * (0 if x.uniform else 1)
        else:
            weight = whole_weights(name, op.weight / by_channel(op.step, op.weight.ndim))
            units, multipliers = self._units(name, x, op.groups)
            if not fits(weight, multipliers):
                raise WidthError(f"{name}: the scales of its input's channels lie too far apart; give them one scale")
            left_out = x.shift + (x.scale - np.repeat(units, weight.shape[1]) * multipliers) * x.anchor
            weight = weight * by_input(multipliers.astype(np.int64), weight.shape, op.groups)
            scale = exact(op.step, len(weight)) * np.repeat(units, len(weight) // op.groups)
        shift = exact(op.bias + response(op.weight, op.groups, left_out.astype(np.float64)), len(weight))
        whole = weight.astype(object)
        middle, spread = response(whole, op.groups, x.high + x.low), response(np.abs(whole), op.groups, x.span)
        node = self._builder.add(name, op.layer(weight, np.zeros(1)), x.node)
        return Scaled(node, scale, shift, (middle - spread) // 2, (middle + spread) // 2)

    def _units(self, name: str, x: Scaled, groups: int) -> tuple[Exact, Exact]:
        """One unit for each group of channels, and each channel's scale as a whole multiple of its group's."""
        units, multipliers = [], []
        for channels in np.split(np.arange(len(x.scale)), groups):
            group = Scaled(x.node, x.scale[channels], x.shift[channels], x.low[channels], x.high[channels])
            unit, (whole,) = common_scale([group], _NOISE_BITS)
            if np.abs(whole).max() > _SIMPLE**2:
                unit, (whole,) = common_scale([group], _FINE_BITS)
                self.uneven.append(name)
            units.append(unit)
            multipliers.append(whole)
        return np.array(units, dtype=object), np.concatenate(multipliers)

    def _add(self, name: str, *terms: Scaled) -> Scaled:
        """Each channel gets its own unit, of which both scales are whole multiples."""
        # A term counts as constant where all of its range is lost beside one step of the other.
        steps = [np.abs(x.scale) * (x.span > 0) for x in terms]
        first, second = (
            x.scale * (np.abs(x.scale) * x.span * 2**_FINE_BITS > other)
            for x, other in zip(terms, steps[::-1], strict=True)
        )
        units = np.array(list(map(_common_unit, first, second)), dtype=object)
        multipliers = [rounded(scale / units) for scale in (first, second)]
        if np.minimum(*np.abs(multipliers)).max() > _SIMPLE:
            self.uneven.append(name)
        shift = sum(x.shift + (x.scale - units * m) * x.anchor for x, m in zip(terms, multipliers, strict=True))
        # A channel that is always 0 takes any multiplier, and 1 may spare a layer.
        multipliers = [np.where((x.low == 0) & (x.high == 0), 1, m) for x, m in zip(terms, multipliers, strict=True)]
        a, b = (self._rounder.rescaled(x, m, m * 0) for x, m in zip(terms, multipliers, strict=True))
        node = self._builder.add(name, Add(), a.node, b.node)
        return Scaled(node, units, np.asarray(shift), a.low + b.low, a.high + b.high)

    def _max_pool(self, name: str, op: MaxPool, x: Scaled, directions: Ints) -> Scaled:
        """The greatest real value of each window or, in channels whose direction is -1, the least."""
        signs = (np.where(x.scale < 0, -1, 1) * directions).astype(object)
        x = self._rounder.rescaled(x, signs, signs * 0)
        return Scaled(self._builder.add(self._unused(name), op, x.node), x.scale * signs, x.shift, x.low, x.high)

    def _concat(self, name: str, xs: Sequence[Scaled]) -> Scaled:
        columns = zip(*((x.scale, x.shift, x.low, x.high) for x in xs), strict=True)
        scale, shift, low, high = map(np.concatenate, columns)
        return Scaled(self._builder.add(self._unused(name), Concat(), *(x.node for x in xs)), scale, shift, low, high)

    def _shortcut(self, name: str, op: Shortcut, x: Scaled) -> Scaled:
        before, after = (np.zeros(count, dtype=object) for count in op.padding)
        shift, low, high = (np.concatenate([before, values, after]) for values in (x.shift, x.low, x.high))
        scale = np.concatenate([before + x.scale[0], x.scale, after + x.scale[0]])
        return Scaled(self._builder.add(name, op, x.node), scale, shift, low, high)

    def _reshape(self, name: str, op: Reshape, x: Scaled) -> Scaled:
        return self._rounder.apply(FloatNode(self._unused(name), op, (x.node,)), x)


def _as_line(found: Staircase, low: Ints, high: Ints) -> tuple[Exact, Exact] | None:
    """A slope and an intercept per channel, if the staircase only rescales its integers, as requantising often does."""
    length = int((high - low).max())
    if length > found.thresholds.shape[1]:
        return None
    x = np.minimum(low[:, None] + np.arange(length + 2), high[:, None])
    y = found.look_up(x)
    slope = np.where(high > low, y[:, 1] - y[:, 0], (y[:, 1] - y[:, 0]).max())
    intercept = y[:, 0] - slope * low
    is_line = (y == slope[:, None] * x + intercept[:, None]).all()
    return (slope.astype(object), intercept.astype(object)) if is_line else None


def _common_unit(a: Fraction, b: Fraction) -> Fraction:
    """The coarsest unit of which both are whole multiples, up to float32's rounding or else to _FINE_BITS bits."""
    lesser, greater = sorted((abs(a), abs(b)))
    if not lesser:
        return greater or Fraction(1)
    ratio, limit = greater / lesser, 1
    while True:
        near, bits = ratio.limit_denominator(limit), _NOISE_BITS if limit < 32 else _FINE_BITS
        if abs(near - ratio) * 2**bits <= ratio:
            return lesser / near.denominator
        limit *= 2
