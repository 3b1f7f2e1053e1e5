"""Export a network of whole numbers with no rounding at all.

Each real tensor is its integers over one whole denominator, which only averages and divisions raise above 1.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import assert_never

import numpy as np

from fewbits_base.errors import NetworkError, WidthError
from fiw.bounds import MAX_WIDTH_BITS
from fiw.graph import INPUT
from fiw.layers import MAX_FAN_IN, Add, Concat, MaxPool, Reshape, Shortcut, Square
from fiw.network import Network
from fiw.processing import InputSpec, OutputSpec
from fiw.real.activations import Activation, Quantiser
from fiw.real.floatnet import FloatNet, FloatNode, FloatPool, Floats, Op, Quadratic, ScaleShift, Weighted
from fiw.real.formula import Formula
from qat.export.builder import Builder, Exact
from qat.export.integer import composed
from qat.export.scaled import exact, rounded


@dataclass(frozen=True)
class _Quotient:
    node: str
    denominator: int = 1
    private: bool = True  # no other tensor is made of the same node


def is_whole(op: Op) -> bool:
    """Whether an operation holds only whole numbers and divisions by one. A bias is judged on export."""
    match op:
        case Weighted():
            return op.step is None and all_whole(op.weight)
        case FloatPool():
            return _as_ratio(np.array([op.factor])) is not None
        case ScaleShift():
            return _as_ratio(op.scale) is not None and all_whole(op.shift)
        case Quadratic():
            return _as_ratio(op.a) is not None and all_whole(op.b) and all_whole(op.c)
        case Add() | Reshape():
            return True
        case Activation() | Quantiser() | MaxPool() | Concat() | Shortcut() | Formula():
            return False
        case _:
            assert_never(op)


def all_whole(values: Floats) -> bool:
    """Whether no value has a fractional part."""
    return bool((values == np.rint(values)).all())


def export_whole(net: FloatNet, spec: InputSpec, output: OutputSpec, notes: Mapping[str, str]) -> Network:
    """The integer form of a network on the integers of `spec`, all of whose operations pass `is_whole`."""
    net.check_input(spec.shape)
    net.check_parameters()
    net = net.pruned()
    builder, readers = Builder(spec.shape, (node.name for node in net.nodes)), net.readers
    tensors = {INPUT: _Quotient(INPUT)}
    for node in net.nodes:
        x = _apply(builder, node, *(tensors[name] for name in node.inputs))
        if x.denominator.bit_length() > MAX_WIDTH_BITS:
            raise WidthError(f"{node.name}: values here pass {MAX_WIDTH_BITS:,} bits; remove a square before it")
        tensors[node.name] = replace(x, private=x.private and readers[node.name] <= 1)
    scale = Fraction(1, tensors[net.output].denominator)
    return Network(spec, builder.finish(), composed(output, scale, net.output), notes)


def _apply(builder: Builder, node: FloatNode, *inputs: _Quotient) -> _Quotient:
    name, op, x, zero = node.name, node.op, inputs[0], np.zeros(1)
    match op:
        case Weighted():
            layer = op.layer(op.weight, _whole_bias(name, op.bias, x.denominator))
            return _Quotient(builder.add(name, layer, x.node), x.denominator)
        case ScaleShift():
            return _affine(builder, x, op.scale, op.shift)
        case Add():
            return _sum(builder, name, *inputs)
        case Quadratic():
            square = _Quotient(builder.add(name, Square(), x.node), x.denominator**2)
            curved = _affine(builder, square, op.a, op.c)
            if not op.b.any():
                return curved
            linear = _affine(builder, replace(x, private=False), op.b, zero)
            return _sum(builder, builder.name_after(name, "add"), curved, linear)
        case FloatPool():
            sums = _Quotient(builder.add(name, op.layer(), x.node), x.denominator)
            return _affine(builder, sums, np.array([op.factor]), zero)
        case Reshape():
            return _Quotient(builder.add(name, op, x.node), x.denominator)
        case Activation() | Quantiser() | MaxPool() | Concat() | Shortcut() | Formula():
            raise AssertionError(f"{name} does not pass is_whole")
        case _:
            assert_never(op)


def _affine(builder: Builder, x: _Quotient, scale: Floats, shift: Floats) -> _Quotient:
    channels = builder.shapes[x.node][0]
    numerators, divisor = _as_ratio(scale) or (scale, 1)
    denominator = x.denominator * divisor
    multipliers, addends = rounded(exact(numerators, channels)), rounded(exact(shift, channels) * denominator)
    common = math.gcd(denominator, *multipliers)
    node = builder.rescale(x.node, multipliers // common, addends // common, in_place=x.private)
    return _Quotient(node, denominator // common, x.private or node != x.node)


def _sum(builder: Builder, name: str, *terms: _Quotient) -> _Quotient:
    denominator = math.lcm(*(x.denominator for x in terms))
    ones = np.ones(builder.shapes[terms[0].node][0], dtype=object)
    nodes = [
        builder.rescale(x.node, ones * (denominator // x.denominator), ones * 0, in_place=x.private) for x in terms
    ]
    return _Quotient(builder.add(name, Add(), *nodes), denominator)


def _whole_bias(name: str, bias: Floats, denominator: int) -> Exact:
    scaled = exact(bias, len(bias)) * denominator
    for value, steps in zip(bias, scaled, strict=True):
        if steps.denominator != 1:
            raise NetworkError(
                f"{name}: the weights are whole numbers but the bias holds {value:g}, so no integer network is exact; "
                "round the bias, or pass weight_bits to have it rounded for you"
            )
    return rounded(scaled)


def _as_ratio(scale: Floats) -> tuple[Floats, int] | None:
    """Whole numerators and their divisor, for a scale that is whole or is one over a whole number."""
    if all_whole(scale):
        return scale, 1
    if 1 / MAX_FAN_IN <= abs(scale[0]) < 1 and (np.abs(scale) == 1 / (divisor := round(1 / abs(scale[0])))).all():
        return np.sign(scale), divisor
    return None
