"""Turn each real operation into integer layers, carrying scales and shifts along for as long as that is free."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from fewbits_base.errors import NetworkError, WidthError
from fiw.bounds import MAX_WIDTH_BITS
from fiw.graph import INPUT, Node
from fiw.layers import MAX_WEIGHT, Add, Concat, MaxPool, Reshape, Shortcut, Square
from fiw.real.activations import Activation, Quantiser
from fiw.real.channels import by_channel, by_input, regrouped, response
from fiw.real.floatnet import FloatNet, FloatNode, FloatPool, Quadratic, ScaleShift, Weighted
from fiw.real.formula import Formula
from qat.export.builder import Builder, Exact, fits
from qat.export.ptq import PtqScale, quantise
from qat.export.scaled import Scaled, common_scale, exact, rounded, whole_shift

_FRACTION_BITS = 64  # of an anchor, so that weights multiply ints and not Fractions


@dataclass(frozen=True)
class Precision:
    """How finely to round weights (by layer name), per-channel scales and biases."""

    weight_bits: Mapping[str, int]
    ptq_scale: PtqScale
    fold_bits: int
    bias_bits: int


def lower(net: FloatNet, input_range: tuple[int, int], precision: Precision) -> tuple[tuple[Node, ...], Scaled]:
    """The integer nodes of a network whose every Quadratic is a plain square, and its output: one scale, no shift."""
    rounder = Rounder(Builder(net.input_shape, (node.name for node in net.nodes)), precision)
    tensors, readers = {INPUT: input_tensor(net, input_range)}, net.readers
    for node in net.nodes:
        x = rounder.apply(node, *(tensors[name] for name in node.inputs))
        if (bits := int(max(-x.low.min(), x.high.max())).bit_length()) > MAX_WIDTH_BITS:
            raise WidthError(
                f"{node.name}: values here can be {bits:,} bits wide and the limit is {MAX_WIDTH_BITS:,}; "
                "use fewer weight bits, or remove a square at or before this layer"
            )
        tensors[node.name] = replace(x, private=x.private and readers[node.name] <= 1)
    output = rounder.centred(rounder.levelled(tensors[net.output]), net.output)
    return rounder.builder.finish(), output


def input_tensor(net: FloatNet, input_range: tuple[int, int]) -> Scaled:
    """The network's input, whose integers stand for themselves."""
    channels = net.input_shape[0]
    low, high = (np.full(channels, end, dtype=object) for end in input_range)
    return Scaled(INPUT, exact(np.ones(1), channels), exact(np.zeros(1), channels), low, high)


@dataclass(frozen=True)
class Rounder:
    """Adds integer layers to `builder`, and rounds scales and shifts where they can be carried no further."""

    builder: Builder
    precision: Precision

    def apply(self, node: FloatNode, *inputs: Scaled) -> Scaled:
        """The output of a node of a network of squares."""
        name, op, x = node.name, node.op, inputs[0]
        if isinstance(op, Weighted | FloatPool) and any(op.padding):  # an integer zero must then stand for a real one
            x = (self.centred(x, name) if x.shift.any() else x).padded()
        match op:
            case Weighted():
                return self._weighted(name, op, x)
            case ScaleShift():
                scale, shift = exact(op.scale, len(x.scale)), exact(op.shift, len(x.scale))
                sources = x.sources if len(set(np.abs(scale))) == 1 else (*x.sources, name)
                return replace(x, scale=x.scale * scale, shift=x.shift * scale + shift, sources=sources)
            case FloatPool():
                taps, scale = math.prod(op.kernel), x.scale * Fraction(op.factor)
                shift, pooled = x.shift * Fraction(op.factor) * taps, self.builder.add(name, op.layer(), x.node)
                return Scaled(pooled, scale, shift, x.low * taps, x.high * taps, sources=x.sources, costs=x.costs)
            case Add():
                return self._add(name, *inputs)
            case Reshape():
                return self._reshape(name, op, x)
            case Quadratic():
                assert op.is_square, "fold_for_export leaves no other quadratic"
                return self._square(name, x)
            case Activation() | Quantiser() | MaxPool() | Concat() | Shortcut() | Formula():
                raise AssertionError(f"{name} is for qat.export.staircases")
            case _:
                assert_never(op)

    def centred(self, x: Scaled, blame: str) -> Scaled:
        """With the shift rounded into the integers. What is left in `shift` is the rounding error."""
        # A channel of scale 0 is about to get another scale, under which its integers must no longer vary.
        kept = np.where((x.scale == 0) & (x.span > 0), 0, 1).astype(object)
        x = self.rescaled(x, kept, kept * 0)
        gain, addends, scale = whole_shift(x, self.precision.bias_bits)
        rest = x.shift + (x.scale - scale * gain) * x.low - scale * addends
        x = self.rescaled(x, np.full(len(scale), gain, dtype=object), addends)
        return replace(x, scale=scale, shift=rest).charged([blame], math.log2(gain))

    def levelled(self, x: Scaled) -> Scaled:
        """With one positive scale for all channels."""
        unit, (multipliers,) = common_scale([x], self.precision.fold_bits)
        result = self._at_scale(x, unit, multipliers)
        return result.charged(x.sources, _growth_bits(x.span.max(), result.span.max()))

    def _at_scale(self, x: Scaled, unit: Fraction, multipliers: Exact) -> Scaled:
        shift = x.shift + (x.scale - unit * multipliers) * x.anchor
        x = self.rescaled(x, multipliers, multipliers * 0)
        return replace(x, scale=np.full(len(shift), unit, dtype=object), shift=shift, sources=())

    def rescaled(self, x: Scaled, multipliers: Exact, addends: Exact) -> Scaled:
        """With multipliers * x + addends as its integers. The caller puts the scale and the shift right."""
        node = self.builder.rescale(x.node, multipliers, addends, in_place=x.private)
        ends = x.low * multipliers + addends, x.high * multipliers + addends
        return replace(x, node=node, low=np.minimum(*ends), high=np.maximum(*ends), private=x.private or node != x.node)

    def _weighted(self, name: str, op: Weighted, x: Scaled) -> Scaled:
        if op.step is None:
            weight, scale = self.quantised(name, op, x)
        else:
            weight = whole_weights(name, op.weight / by_channel(op.step, op.weight.ndim))
            unit, (multipliers,) = common_scale([x], self.precision.fold_bits)
            scale = exact(op.step, len(weight)) * unit
            x = x.charged(x.sources, _growth_bits(x.span.sum(), (np.abs(multipliers) * x.span).sum()))
            if fits(weight, multipliers):
                weight = weight * by_input(multipliers.astype(np.int64), weight.shape, op.groups)
            else:
                x = self._at_scale(x, unit, multipliers)
        # The real weights act on the real values at the anchor, and the integer ones on the distance from it.
        whole, anchor = weight.astype(object), x.anchor
        bias = op.bias + response(op.weight, op.groups, (x.scale * anchor + x.shift).astype(np.float64))
        at_anchor = response(whole, op.groups, rounded(anchor * 2**_FRACTION_BITS))
        shift = exact(bias, len(weight)) - at_anchor * scale / 2**_FRACTION_BITS
        middle, spread = response(whole, op.groups, x.high + x.low), response(np.abs(whole), op.groups, x.span)
        node = self.builder.add(name, op.layer(weight, np.zeros(1)), x.node)
        result = Scaled(node, scale, shift, (middle - spread) // 2, (middle + spread) // 2, costs=x.costs)
        result = self.centred(result, name)
        kept = result.shift * (result.span == 0)  # a BatchNorm magnifies the rounding of a constant channel
        return replace(result, shift=kept, sources=() if result.uniform else (name,))

    def quantised(self, name: str, op: Weighted, x: Scaled) -> tuple[NDArray[np.int64], Exact]:
        """PTQ, once the weights have taken on the differences between their inputs' scales."""
        scale = x.scale if x.uniform else x.scale * (x.span > 0)
        unit = np.abs(scale).max() or Fraction(1)
        weight = op.weight * by_input((scale / unit).astype(np.float64), op.weight.shape, op.groups)
        integers, step = quantise(weight, self.precision.weight_bits[name], self.precision.ptq_scale)
        return integers, exact(np.array([step]), len(weight)) * unit

    def _square(self, name: str, x: Scaled) -> Scaled:
        x = self.centred(x, name) if x.shift.any() else x
        low, high = np.maximum(np.maximum(x.low, -x.high), 0) ** 2, np.maximum(-x.low, x.high) ** 2
        costs = {source: 2 * bits for source, bits in x.costs.items()}
        node = self.builder.add(name, Square(), x.node)
        return Scaled(node, x.scale**2, x.shift * 0, low, high, sources=x.sources, costs=costs)

    def _add(self, name: str, *terms: Scaled) -> Scaled:
        unit, multipliers = common_scale(terms, self.precision.fold_bits)
        a, b = (self._at_scale(x, unit, m) for x, m in zip(terms, multipliers, strict=True))
        wider = max(terms, key=lambda x: x.span.max())
        node = self.builder.add(name, Add(), a.node, b.node)
        result = Scaled(node, a.scale, a.shift + b.shift, a.low + b.low, a.high + b.high, costs=wider.costs)
        return result.charged([name], _growth_bits(wider.span.max(), result.span.max()))

    def _reshape(self, name: str, op: Reshape, x: Scaled) -> Scaled:
        old = self.builder.shapes[x.node]
        if regrouped(x.scale, old, op.shape) is None:
            x = self.levelled(x)
        if regrouped(x.shift, old, op.shape) is None:
            x = replace(self.centred(self.levelled(x), name), shift=x.shift * 0)
        scale, shift, low, high = (
            np.broadcast_to(by_channel(values, len(old)), old).reshape(op.shape[0], -1)
            for values in (x.scale, x.shift, x.low, x.high)
        )
        x = replace(x, scale=scale[:, 0], shift=shift[:, 0], low=low.min(axis=1), high=high.max(axis=1))
        return replace(x, node=self.builder.add(name, op, x.node), private=True)


def whole_weights(name: str, steps: NDArray[np.float64]) -> NDArray[np.int64]:
    """The integers of layer `name`, whose weights are these multiples of their steps."""
    if not (np.abs(steps) <= MAX_WEIGHT).all():
        raise NetworkError(f"{name}: a weight is more than 2^53 steps, or a step is zero; quantise to fewer bits")
    integers: NDArray[np.int64] = np.rint(steps).astype(np.int64)
    return integers


def _growth_bits(before: int, after: int) -> float:
    return math.log2(after) - math.log2(before) if before and after else 0.0
